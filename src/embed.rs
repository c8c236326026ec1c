//! For build scripts: a bundle in the program itself, behind a Rust method for each function.

use std::path::{Path, PathBuf};

use wavetile_runtime::internal::{self, error, write_whole};

use crate::{AsSource, Compiler, DType, ErrorKind, Parameter, ParameterKind, Result, Signature};

impl Compiler {
    /// In a build script: compiles functions into `NAME.wtb` in cargo's `OUT_DIR`, and writes `NAME.rs` beside it.
    /// That file holds the bundle and a type `Kernels`, with a typed method for each function. It needs only the
    /// `wavetile-runtime` crate, so the program links no compiler.
    ///
    /// ```no_run
    /// // build.rs, with `wavetile` among the build dependencies
    /// # use wavetile::{Compiler, Script};
    /// let compiler = Compiler::new().target("amd/mi300x")?.target("nvidia/h100")?;
    /// compiler.define("N", 1536).define("K", 384).embed(&Script::load("linear.py")?, &["linear"], "kernels")?;
    /// # Ok::<(), wavetile::Error>(())
    /// ```
    ///
    /// ```text
    /// // main.rs
    /// include!(concat!(env!("OUT_DIR"), "/kernels.rs"));
    ///
    /// let kernels = Kernels::load(&device)?;
    /// let y = kernels.linear(&x, &w, &bias)?;
    /// let z = kernels.on(&stream).linear(&x, &w, &bias)?;
    /// ```
    ///
    /// Cargo is told to run the script again when a script, an import or the checkpoint changes, and is given the
    /// compiler's notes as warnings.
    pub fn embed(&self, source: &impl AsSource, functions: &[&str], name: &str) -> Result<()> {
        let refusal = |message: String| error(ErrorKind::Argument, message);
        if name.is_empty() || !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte))
        {
            return Err(refusal(format!("{name:?} is not a name of letters, digits, `_` and `-`")));
        }
        let folder = std::env::var_os("OUT_DIR").map(PathBuf::from);
        let folder =
            folder.ok_or_else(|| refusal("`embed` is for build scripts, and OUT_DIR is not set".into()))?;
        let compilation = self.compile_all(source, functions)?;
        let files = compilation.units().iter().flat_map(|(_, unit)| &unit.sources.files);
        let scripts = files.map(|file| Path::new(&file.path));
        // Cargo runs a script every time for a file that is not there, as those of the kernel library are not.
        for path in
            scripts.chain(self.checkpoint.iter().map(internal::checkpoint_path)).filter(|path| path.exists())
        {
            println!("cargo::rerun-if-changed={}", path.display().to_string().replace('\n', " "));
        }
        compilation.notes().flat_map(str::lines).for_each(|line| println!("cargo::warning={line}"));
        compilation.module().save(folder.join(format!("{name}.wtb")))?;
        write_whole(
            &folder.join(format!("{name}.rs")),
            wrapper(name, compilation.module().signatures()).as_bytes(),
        )
    }
}

/// Rust's names for some of Python's, none of them `taken` or like another.
fn identifiers<'a>(names: impl Iterator<Item = &'a str>, taken: &[&str]) -> Vec<String> {
    // Python's own keywords cannot come up.
    const KEYWORDS: &str = "abstract become box const do dyn enum extern false final fn gen impl let loop macro match mod \
                            move mut override priv pub ref static struct trait true type typeof unsafe unsized use virtual where";
    let mut made: Vec<String> = Vec::new();
    for name in names {
        let mut name: String =
            name.chars().map(|letter| if letter.is_alphanumeric() { letter } else { '_' }).collect();
        if KEYWORDS.split(' ').any(|keyword| keyword == name) {
            name.insert_str(0, "r#");
        }
        while ["_", "self", "Self", "super", "crate"].iter().chain(taken).any(|word| *word == name)
            || made.contains(&name)
        {
            name.push('_');
        }
        made.push(name);
    }
    made
}

fn rust_type(parameter: &Parameter) -> String {
    match (parameter.kind(), parameter.dtype()) {
        (ParameterKind::Scalar, Some(DType::Bool)) => "bool".into(),
        (ParameterKind::Scalar, Some(dtype)) if dtype.is_float() => format!("f{}", dtype.bits().max(32)),
        (ParameterKind::Scalar, Some(dtype)) => {
            format!("{}{}", if dtype.is_signed() { 'i' } else { 'u' }, dtype.bits().max(8))
        }
        (ParameterKind::Weights, _) => "&::wavetile_runtime::Params".into(),
        _ => "&::wavetile_runtime::Tensor".into(),
    }
}

fn method(index: usize, name: &str, signature: &Signature) -> String {
    let names = identifiers(signature.parameters().iter().map(Parameter::name), &["store_in"]);
    let mut parameters: String = names
        .iter()
        .zip(signature.parameters())
        .map(|(name, own)| format!(", {name}: {}", rust_type(own)))
        .collect();
    let mut args = format!("::wavetile_runtime::args![{}]", names.join(", "));
    if !signature.stores().is_empty() {
        parameters += ", store_in: &::std::path::Path";
        args += ".store_in(store_in)";
    }
    let count = signature.results().len();
    let tuple =
        |items: Vec<String>| if count == 1 { items.concat() } else { format!("({})", items.join(", ")) };
    let result = tuple(vec!["::wavetile_runtime::Tensor".into(); count]);
    let results = tuple((0..count).map(|at| format!("_results[{at}].clone()")).collect());
    let doc = format!("`{signature}`");
    format!(
        "
    #[doc = {doc:?}]
    pub fn {name}(&self{parameters}) -> ::wavetile_runtime::Result<{result}> {{
        self.call({index}, {args}).map(|_results| {results})
    }}
"
    )
}

fn wrapper(name: &str, signatures: &[Signature]) -> String {
    let names = identifiers(
        signatures.iter().map(Signature::name),
        &["load", "of", "on", "with_graphs", "call", "BUNDLE"],
    );
    let methods: String =
        names.iter().zip(signatures).enumerate().map(|(at, (name, own))| method(at, name, own)).collect();
    let (count, functions) =
        (signatures.len(), signatures.iter().map(|own| format!("module.function({:?})?", own.name())));
    let functions = functions.collect::<Vec<_>>().join(", ");
    format!(
        r#"// Generated by wavetile.

/// The functions of the bundle `{name}`, on one device.
#[derive(Clone, Debug)]
pub struct Kernels {{
    functions: [::wavetile_runtime::Function; {count}],
    stream: ::std::option::Option<::wavetile_runtime::Stream>,
}}

#[allow(dead_code, non_snake_case, clippy::all, clippy::pedantic)]
impl Kernels {{
    /// The bundle.
    pub const BUNDLE: &'static [u8] = include_bytes!("{name}.wtb");

    /// Loads the code that fits a device.
    pub fn load(device: &::wavetile_runtime::Device) -> ::wavetile_runtime::Result<Kernels> {{
        Kernels::of(&device.load(&::wavetile_runtime::Module::from_bytes(Kernels::BUNDLE)?)?)
    }}

    /// The functions of these names in a module that is loaded already.
    pub fn of(module: &::wavetile_runtime::LoadedModule) -> ::wavetile_runtime::Result<Kernels> {{
        Ok(Kernels {{ functions: [{functions}], stream: None }})
    }}

    /// The same functions, enqueued on another stream.
    pub fn on(&self, stream: &::wavetile_runtime::Stream) -> Kernels {{
        Kernels {{ functions: self.functions.clone(), stream: Some(stream.clone()) }}
    }}

    /// The same functions, each replayed as a graph.
    pub fn with_graphs(&self) -> Kernels {{
        Kernels {{ functions: self.functions.each_ref().map(|own| own.with_graphs()), stream: self.stream.clone() }}
    }}

    fn call(&self, index: usize, args: ::wavetile_runtime::Args<'_>) -> ::wavetile_runtime::Result<::wavetile_runtime::Outputs> {{
        match &self.stream {{
            Some(stream) => self.functions[index].call_on(stream, args),
            None => self.functions[index].call(args),
        }}
    }}
{methods}}}
"#
    )
}
