//! What is compiled: functions in Rust, a script's, or both.

use std::collections::BTreeSet;
use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

use wavetile_ir::builder::{self as inner, Datum};
use wavetile_ir::{SourceFile, Sources, Unit, unused_definition};
use wavetile_runtime::internal::{error, suggestion};

use crate::builder::{Builder, Outcome, Setting, result_of};
use crate::compiler::refused;
use crate::{Constant, ErrorKind, Result};

/// Compile-time parameters by name, each as a Python literal.
pub(crate) type Configuration = Vec<(String, String)>;

/// The most configurations that a function may have.
pub(crate) const MAX_CONFIGURATIONS: usize = 4096;

/// Functions for the [`Compiler`](crate::Compiler), the [`Tuner`](crate::Tuner) and [calls](Builder::function). They are
/// written with [`#[kernel]`](macro@crate::kernel), with the [builder](crate::builder), or in a
/// [`Script`](crate::Script), which is a source too.
///
/// ```
/// use wavetile::{Compiler, DType, Script, Source};
///
/// let ramp = Source::new("ramp", |f| {
///     let block: usize = f.parameter("block");
///     let y = f.output("y", DType::I32, 4096);
///     f.kernel(4096 / block, 256, |b| y.tile(b, block).assign(f.arange(block) + b * block));
/// });
/// let both = ramp.tune(["block"], [[1024], [512]]).and(&Script::load("examples/linear.py")?);
/// let compiler = Compiler::new().target("amd/mi300x")?.define("N", 256).define("K", 64);
/// assert_eq!(compiler.compile_all(&both, &["ramp", "linear"])?.module().signatures().len(), 2);
/// # Ok::<(), wavetile::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Source {
    functions: Vec<Function>,
    scripts: Vec<Arc<dyn Evaluator>>,
}

/// A [`Source`] or a [`Script`](crate::Script), or a reference or a pointer to one.
pub trait AsSource {
    /// The source that it is.
    fn as_source(&self) -> &Source;
}

impl AsSource for Source {
    fn as_source(&self) -> &Source {
        self
    }
}

impl<T: Deref<Target: AsSource>> AsSource for T {
    fn as_source(&self) -> &Source {
        (**self).as_source()
    }
}

/// What a source asks of its script. It is a trait because the parser may be left out of the build.
pub(crate) trait Evaluator: fmt::Debug + Send + Sync {
    fn file(&self) -> &SourceFile;

    /// Adds these functions to a unit, whose own have sought the names in `definable`.
    fn translate(
        &self,
        setting: &Setting,
        functions: &[&str],
        unit: Unit,
        definable: BTreeSet<String>,
    ) -> Result<Unit>;

    fn configurations(&self, setting: &Setting, functions: &[&str]) -> Result<Vec<Configuration>>;

    /// Builds a call of a function in place.
    fn call(
        &self,
        setting: &Setting,
        builder: &mut inner::Builder,
        function: &str,
        arguments: (&[(Option<String>, Datum)], inner::Closures),
    ) -> inner::Result<Datum>;
}

/// A function in Rust.
#[derive(Clone)]
#[expect(clippy::type_complexity)]
pub(crate) struct Function {
    name: String,
    pub body: Arc<dyn Fn(&Builder) -> Result<()> + Send + Sync>,
    /// Each is a list of choices, and the tuner combines one of each.
    axes: Vec<Vec<Configuration>>,
}

impl fmt::Debug for Function {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}

impl Function {
    /// Its configurations, the default first, and at most one more than may be tuned.
    pub fn configurations(&self) -> Vec<Configuration> {
        self.axes.iter().filter(|axis| !axis.is_empty()).fold(vec![Vec::new()], |all, axis| {
            let longer =
                all.iter().flat_map(|earlier| axis.iter().map(move |choice| [&earlier[..], choice].concat()));
            longer.take(MAX_CONFIGURATIONS + 1).collect()
        })
    }
}

impl Source {
    /// The function that `body` writes. That is called for each target and each configuration, on any thread.
    pub fn new<R: Outcome>(name: &str, body: impl Fn(&Builder) -> R + Send + Sync + 'static) -> Source {
        let function =
            Function { name: name.to_owned(), body: Arc::new(move |f| result_of(body(f))), axes: Vec::new() };
        Source { functions: vec![function], scripts: Vec::new() }
    }

    pub(crate) fn of_script(script: Arc<dyn Evaluator>) -> Source {
        Source { functions: Vec::new(), scripts: vec![script] }
    }

    /// The functions of both. Only one of the two may have a script, which can import others.
    pub fn and(&self, other: &impl AsSource) -> Source {
        let other = other.as_source();
        let scripts = [&self.scripts[..], &other.scripts].concat();
        Source { functions: [&self.functions[..], &other.functions].concat(), scripts }
    }

    /// Gives the tuner choices for some [parameters](Builder::parameter) of the Rust functions: each row has a value for
    /// each name. The first row is the default. The tuner tries every combination of the rows of several calls.
    pub fn tune<const N: usize, T: Into<Constant>>(
        mut self,
        names: [&str; N],
        rows: impl IntoIterator<Item = [T; N]>,
    ) -> Source {
        let choice = |row: [T; N]| {
            names.iter().zip(row).map(|(&name, value)| (name.to_owned(), value.into().0.literal())).collect()
        };
        let axis: Vec<Configuration> = rows.into_iter().map(choice).collect();
        self.functions.iter_mut().for_each(|function| function.axes.push(axis.clone()));
        self
    }

    /// The Rust function of this name, or with an empty one the only function.
    pub(crate) fn written(&self, name: &str) -> Option<&Function> {
        match &self.functions[..] {
            [only] if name.is_empty() && self.scripts.is_empty() => Some(only),
            functions => functions.iter().rfind(|function| function.name == name),
        }
    }

    /// The script, which must have the function of this name since Rust does not.
    pub(crate) fn script(&self, function: &str) -> Result<&dyn Evaluator, String> {
        let names = self.functions.iter().map(|function| function.name.as_str());
        match &self.scripts[..] {
            [script] => Ok(&**script),
            [] if function.is_empty() => Err(format!("name one of the functions {:?}", self.functions)),
            [] => Err(format!("there is no function `{function}`{}", suggestion(function, names))),
            _ => Err("a source has at most one script; have that import the others".to_owned()),
        }
    }

    /// The tile IR of some functions, in that order. To name none means all those in Rust, or else the script's only one.
    pub(crate) fn translate(&self, names: &[&str], setting: &Setting) -> Result<Unit> {
        let all: Vec<&str> = self.functions.iter().map(|function| function.name.as_str()).collect();
        let names = if names.is_empty() { &all } else { names };
        let (mut unit, mut definable, mut in_script) = (Unit::default(), BTreeSet::new(), Vec::new());
        for (place, &name) in names.iter().enumerate() {
            match self.written(name) {
                _ if names[..place].contains(&name) => {}
                Some(function) => {
                    let sought;
                    (unit, sought) =
                        Builder::write(unit, &function.name, setting.clone(), &|f| f.run(function))?;
                    definable.extend(sought);
                }
                None => in_script.push(name),
            }
        }
        if in_script.is_empty() && !names.is_empty() {
            let unused = unused_definition(setting.definitions.keys(), &definable);
            return unused.map_or(Ok(unit), |fault| Err(refused(&fault, &Sources::default())));
        }
        let script =
            self.script(in_script.first().unwrap_or(&"")).map_err(|why| error(ErrorKind::Compile, why))?;
        let mut unit = script.translate(setting, &in_script, unit, definable)?;
        unit.plans.sort_by_key(|plan| names.iter().position(|name| *name == plan.name));
        Ok(unit)
    }

    /// What the tuner may choose among for a function, or with an empty name for the only one.
    pub(crate) fn configurations(&self, name: &str, setting: &Setting) -> Result<Vec<Configuration>> {
        if let Some(function) = self.written(name) {
            return Ok(function.configurations());
        }
        let script = self.script(name).map_err(|why| error(ErrorKind::Compile, why))?;
        script.configurations(setting, Some(name).filter(|name| !name.is_empty()).as_slice())
    }
}
