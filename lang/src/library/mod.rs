//! What a script can call: Python's builtins, `math`, and the `T` namespace, as tables.

/// Rows of the [table of operations](operations()). Each has a line on what it means, and then what Rust has for it.
macro_rules! operations {
    ($(#[doc = $meaning:literal] #[rust = $rust:literal] $row:expr,)*) => {
        &[$(Builtin { meaning: $meaning, rust: $rust, ..$row }),*]
    };
}

mod atomics;
mod composed;
mod device;
mod explicit;
mod expressions;
mod methods;
mod python;
mod reducers;
mod refused;
mod scalars;
mod structure;
mod synchronization;
mod tiles;
mod vectors;
mod warps;

use wavetile_ir::DType;
use wavetile_ir::builder::Result;
use wavetile_ir::spelling::misspelt;

pub use composed::SCRIPT as COMPOSED;
pub use expressions::permuted;
pub use methods::{methods, update};
pub use python::apply;
pub use refused::{REFUSED, names as refused_names};

use crate::call::Arguments;
use crate::evaluator::{Evaluator, suggest};
use crate::value::{Value, dtype_named};

type Run = for<'a> fn(&mut Evaluator<'a>, &[Value<'a>]) -> Result<Value<'a>>;

/// A function that is written in Rust.
pub struct Builtin {
    /// Its names, between bars.
    pub name: &'static str,
    /// Its parameters, between spaces: `needed`, `optional=`, `one|other` for two spellings, `*rest` and
    /// `**named`. One that starts with `&` gets an element or a variable unread. A final `~` accepts
    /// the keywords in [`HINTS`]. An optional parameter that is omitted is `None`.
    parameters: &'static str,
    run: Run,
    /// These two are empty for what is Python's own.
    meaning: &'static str,
    rust: &'static str,
}

const fn row(name: &'static str, parameters: &'static str, run: Run) -> Builtin {
    Builtin { name, parameters, run, meaning: "", rust: "" }
}

/// Keywords that ask for a way of doing something, and cannot change what is computed.
const HINTS: &[&str] = &[
    "annotations",
    "batch",
    "coalesced_width",
    "disable_tma",
    "eviction_policy",
    "explicit",
    "group",
    "k_pack",
    "loop_layout",
    "memory_order",
    "name",
    "order",
    "prefer_async",
    "prefer_instruction",
    "prelude",
    "stage",
    "sync",
    "unroll_factor",
    "use_tma",
    "wg_wait",
];

/// The names in `T` that the Python package has, and the evaluator does not.
pub const PYTHON_NAMES: &[&str] = &[
    "AnyDType",
    "BaseTileScheduler",
    "JITFunc",
    "PersistentTileScheduler",
    "PrimExpr",
    "PrimFunc",
    "Var",
    "get_tvm_dtype",
    "is_float4",
    "is_float4_e2m1fn",
    "meta_class",
];

/// The packages whose names are all found in one place, however they are reached.
const OWN_ROOTS: &[&str] = &["wavetile", "tilelang", "tvm"];
const OTHER_ROOTS: &[&str] =
    &["builtins", "math", "itertools", "functools", "types", "typing", "torch", "numpy", "triton"];
const OWN: &[&[Builtin]] = &[
    structure::TABLE,
    tiles::TABLE,
    atomics::TABLE,
    reducers::TABLE,
    expressions::TABLE,
    expressions::REDUCTIONS,
    scalars::TABLE,
    composed::TABLE,
    vectors::TABLE,
    device::TABLE,
    warps::TABLE,
    explicit::TABLE,
    synchronization::TABLE,
];

impl Builtin {
    pub fn is_called(&self, name: &str) -> bool {
        self.name.split('|').any(|own| own == name)
    }

    /// Its first name.
    pub fn title(&self) -> &'static str {
        self.name.split('|').next().unwrap_or_default()
    }

    /// Whether it is one of Python's, which the host has too.
    pub fn is_pythons(&self) -> bool {
        self.meaning.is_empty()
    }

    /// Whether it makes a tensor's annotation.
    pub fn is_type(&self) -> bool {
        self.is_called("Tensor") || self.is_called("StridedTensor")
    }

    pub fn takes_places(&self) -> bool {
        self.parameters.contains('&')
    }

    pub fn call<'a>(&self, evaluator: &mut Evaluator<'a>, arguments: Arguments<'a>) -> Result<Value<'a>> {
        // Looking up a builtin and matching its arguments counts as several steps towards the limit.
        evaluator.spend(8)?;
        let title = self.title();
        let words: Vec<&str> = self.parameters.split_whitespace().filter(|&word| word != "~").collect();
        let spellings = |word: &'static str| word.trim_matches(['&', '=']).split('|');
        let mut values: Vec<Option<Value<'a>>> = vec![None; words.len()];
        let room = words.iter().take_while(|word| !word.starts_with('*')).count();
        let (given, extra) = arguments.positional.split_at(room.min(arguments.positional.len()));
        values.iter_mut().zip(given).for_each(|(slot, &value)| *slot = Some(value));
        match words.get(room) {
            Some(word) if !word.starts_with("**") => values[room] = Some(evaluator.tuple(extra)),
            _ if extra.is_empty() => {}
            _ => {
                return Err(evaluator.error(format!(
                    "`{title}` takes at most {room} arguments, and is given {}",
                    room + extra.len()
                )));
            }
        }
        let (catch_all, mut others) = (words.iter().position(|word| word.starts_with("**")), Vec::new());
        for (name, value) in arguments.named {
            match words.iter().position(|word| spellings(word).any(|own| own == name)) {
                Some(index) if values[index].replace(value).is_none() => {}
                Some(_) => return Err(evaluator.error(format!("`{title}` is given `{name}` twice"))),
                None if catch_all.is_some() => others.push((Value::Str(name), value)),
                None if self.parameters.ends_with('~') && HINTS.contains(&name) => {}
                None => {
                    let error = evaluator.error(format!("`{title}` has no parameter `{name}`"));
                    return Err(suggest(error, name, words.iter().flat_map(|word| spellings(word))));
                }
            }
        }
        if let Some(index) = catch_all {
            values[index] = Some(evaluator.dict(others));
        }
        let mut complete = Vec::with_capacity(words.len());
        for (word, value) in words.into_iter().zip(values) {
            complete.push(match value {
                Some(value) if word.starts_with('&') => value,
                Some(value) => evaluator.read(value)?,
                None if word.ends_with('=') => Value::None,
                None => {
                    let name = spellings(word).next().unwrap_or_default();
                    return Err(evaluator.error(format!("`{title}` needs the argument `{name}`")));
                }
            });
        }
        (self.run)(evaluator, &complete)
    }
}

fn find<'a>(table: &'static [Builtin], name: &str) -> Option<Value<'a>> {
    table.iter().find(|builtin| builtin.is_called(name)).map(Value::Builtin)
}

fn names(table: &'static [Builtin]) -> impl Iterator<Item = &'static str> {
    table.iter().flat_map(|builtin| builtin.name.split('|'))
}

/// One of Python's builtins.
pub fn python_name<'a>(name: &str) -> Option<Value<'a>> {
    find(python::BUILTINS, name)
}

pub fn python_names() -> impl Iterator<Item = &'static str> {
    names(python::BUILTINS)
}

/// The dotted name by which Python knows a function of its own.
pub fn python_path(builtin: &Builtin) -> Option<String> {
    let module = python::MODULES
        .iter()
        .chain(device::MODULES)
        .find(|(_, table)| table.iter().any(|own| std::ptr::eq(own, builtin)));
    Some(format!("{}.{}", module?.0, builtin.title()))
}

/// The names in `T`, but for the vendors' namespaces.
pub fn own_names() -> impl Iterator<Item = &'static str> {
    let dtypes = DType::ALL.iter().map(|dtype| dtype.name());
    OWN.iter().flat_map(|table| names(table)).chain(dtypes).chain(["GemmWarpPolicy", "io"])
}

/// A row of the table of operations, from which the reference and the Python stubs are made.
#[derive(Clone, Copy, Debug)]
pub struct Operation {
    /// Its names, between bars.
    pub names: &'static str,
    /// Its parameters, between spaces: `needed`, `optional=`, `one|other`, `*rest`, `**named`, and `~` for hints. A `&`
    /// before one means nothing to a caller.
    pub parameters: &'static str,
    /// What it does, in a line.
    pub meaning: &'static str,
    /// What Rust has for it, with each item in brackets.
    pub rust: &'static str,
}

/// The table of operations, by subject. Each has a title, and what a script writes before the names' dot.
pub fn operations() -> Vec<(&'static str, &'static str, Vec<Operation>)> {
    let subject = |title, owner, tables: &[&[Builtin]]| {
        let rows = tables.iter().copied().flatten();
        let operation = |&Builtin { name, parameters, meaning, rust, .. }| Operation {
            names: name,
            parameters,
            meaning: meaning.trim(),
            rust,
        };
        (title, owner, rows.map(operation).collect())
    };
    vec![
        subject("Functions, tensors and loops", "T", &[structure::TABLE]),
        subject("Tiles", "T", &[tiles::TABLE, atomics::TABLE, reducers::TABLE]),
        subject("Tile expressions", "T", &[expressions::TABLE, expressions::REDUCTIONS]),
        subject("Numbers", "T", &[scalars::TABLE]),
        subject("Rounding, random numbers and CUDA's functions", "T", &[composed::TABLE]),
        subject("Vectors", "T", &[vectors::TABLE]),
        subject("Threads and the device", "T", &[device::TABLE, warps::TABLE]),
        subject("Scopes and pools", "T", &[explicit::TABLE]),
        subject("Roles, barriers and asynchronous work", "T", &[synchronization::TABLE]),
        subject("Weights", "T.io", &[structure::IO]),
        subject("Methods of tensors and tiles", "x", &methods::OF_ARRAYS),
        subject("Methods of numbers", "n", &[methods::NUMBER]),
        subject("Methods of pools", "pool", &[explicit::POOL]),
        subject("Methods of checkpoints", "weights", &[methods::WEIGHTS]),
    ]
}

fn root(path: &str) -> &str {
    path.split('.').next().unwrap_or_default()
}

fn is_own(path: &str) -> bool {
    let is_script = ["wavetile.cuda", "wavetile.rocm", "wavetile.schedulers"].contains(&path);
    OWN_ROOTS.contains(&root(path)) && !path.starts_with("wavetile.kernels") && !is_script
}

/// Whether a dotted path is one that no script can stand for.
pub fn is_library(path: &str) -> bool {
    is_own(path) || OTHER_ROOTS.contains(&root(path))
}

/// Whether calling this gives a tensor of which a script may ask only the shape.
pub fn is_random_tensor(path: &str) -> bool {
    matches!(path.strip_prefix("torch."), Some("rand" | "randn" | "zeros" | "ones" | "empty"))
}

/// `name` in the library at `path`, if it is something that we have.
pub fn member<'a>(evaluator: &Evaluator<'a>, path: &str, name: &'a str) -> Option<Value<'a>> {
    let dtype = || dtype_named(name).map(Value::from);
    match path {
        _ if let Some((_, table)) =
            python::MODULES.iter().chain(device::MODULES).find(|(own, _)| *own == path)
            && let Some(function) = find(table, name) =>
        {
            Some(function)
        }
        "math" => python::constant(name),
        "torch" | "numpy" => dtype().or_else(|| python::constant(name)),
        "typing" if name == "TYPE_CHECKING" => Some(Value::Bool(false)),
        "torch.version" => device::version(evaluator, name),
        _ if !is_own(path) => None,
        _ if path.ends_with(".io") => find(structure::IO, name),
        _ if path.ends_with(".PassConfigKey") => Some(Value::Str(name)),
        _ if name == "GemmWarpPolicy" => {
            Some(evaluator.record(&tiles::POLICIES.map(|(name, _)| (name, Value::Str(name)))))
        }
        _ if crate::vector::vector_named(name).is_some() => Some(Value::Str(name)),
        "wavetile.language" | "tilelang.language" if name == "tfloat32" => Some(Value::Str(name)),
        _ => OWN.iter().find_map(|table| find(table, name)).or_else(dtype),
    }
}

/// Refuses a name that is not in a namespace of which we have the whole.
pub fn refuse_unknown(evaluator: &Evaluator, path: &str, name: &str) -> Result<()> {
    let (prefix, known): (&str, Vec<&str>) = match path {
        "math" => ("math", names(python::MATH).collect()),
        _ if is_own(path) && path.ends_with(".io") => ("T.io", names(structure::IO).collect()),
        "wavetile.language" | "tilelang.language" if name != "io" => {
            let vendors = evaluator.request.namespaces.iter().map(|(_, namespace)| namespace.name.as_str());
            ("T", own_names().map(|name| -> &str { name }).chain(vendors).collect())
        }
        _ => return Ok(()),
    };
    if let Some(error) = refused::refusal(evaluator, name).filter(|_| prefix == "T") {
        return Err(error);
    }
    if prefix == "T" && PYTHON_NAMES.contains(&name) {
        return Err(evaluator
            .error(format!("`T.{name}` needs Python"))
            .help("call the function from Python"));
    }
    let error = evaluator.error(format!("unknown name `{prefix}.{name}`"));
    Err(match misspelt(name, known) {
        Some(known) => error.help(format!("did you mean `{prefix}.{known}`?")),
        None => error,
    })
}
