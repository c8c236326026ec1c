//! Script text to IR: an evaluator for compile-time Python, which calls the IR's builder.
//!
//! This crate is internal to `wavetile`, and may change in any release. It does no I/O.
//!
//! ```
//! use wavetile_lang::{Definition, Request, compile};
//!
//! let text = r#"
//! import wavetile.language as T
//!
//! @T.jit
//! def ones(n):
//!     y = T.empty((n,), T.float32)
//!     with T.Kernel(1):
//!         T.fill(y, 1)
//!     return y
//! "#;
//! let target = "amd/mi300x".parse().unwrap();
//! let mut request = Request::new("ones.py", text, &target);
//! request.definitions.push(("n".into(), Definition::Text("100".into())));
//! let unit = compile(&request).unwrap_or_else(|failure| panic!("{failure}"));
//! assert_eq!((unit.plans[0].name.as_str(), unit.kernels.len()), ("ones", 1));
//! ```

mod attribute;
mod branches;
mod call;
mod carry;
mod config;
mod entry;
mod evaluator;
mod exception;
mod exchange;
mod exits;
mod expression;
mod foreign;
mod format;
mod guest;
pub mod host;
mod iterator;
mod journal;
mod launch;
mod library;
mod loops;
mod module;
mod operator;
mod report;
mod statement;
mod subscript;
mod syntax;
mod tile;
mod touches;
mod value;
mod vector;
mod vendor;

use std::cell::Cell;
use std::collections::BTreeSet;
use std::fmt;

use wavetile_ir::builder::{Builder, Datum};
use wavetile_ir::host::Checkpoint;
use wavetile_ir::intrinsic::Namespace;
use wavetile_ir::{Diagnostic, SourceFile, Sources, Unit};
use wavetile_target_tags::{Target, Vendor};

pub use library::{Operation, PYTHON_NAMES, REFUSED, operations, own_names, refused_names};
pub use value::dtype_named;
pub use vector::vector_named;
pub use wavetile_ir::{Definition, KnownTensor};

/// The stack that the evaluator runs on. Only the part that it reaches is ever backed by memory.
const STACK_BYTES: usize = 256 << 20;

/// Finds a script that another imports. It is given a relative path made of Python names, such as
/// `layers.py` or `ops/norm.py` beside the main script, or `wavetile/kernels/gemm.py` in the kernel library.
pub type Loader<'r> = &'r dyn Fn(&str) -> Option<SourceFile>;

/// What to compile.
#[derive(Clone)]
pub struct Request<'r> {
    /// The script's path, as messages should show it.
    pub path: &'r str,
    /// The script.
    pub text: &'r str,
    /// What a script's questions about the device are answered from.
    pub target: &'r Target,
    /// The functions. None means the script's only program, or else its only kernel.
    pub functions: Vec<String>,
    /// Compile-time arguments and `T.const` sizes. One that no function uses is an error. `x is` says of the tensor
    /// parameter `x` that it is `None`, or names the parameter whose tensor it is too.
    pub definitions: Vec<(String, Definition)>,
    /// Tensors that will be passed. They settle the sizes that no definition gives.
    pub tensors: Vec<KnownTensor>,
    /// What a `T.Params` parameter holds.
    pub checkpoint: Option<&'r Checkpoint>,
    /// The instructions that a script may name. Those of other vendors than the target's are known only to be refused.
    pub namespaces: &'r [(Vendor, Namespace)],
    /// The user's own variants of the primitives.
    pub variants: Option<wavetile_ir::builder::UserVariants<'r>>,
    /// The closures among the arguments of a [`call`].
    pub closures: Option<wavetile_ir::builder::Closures<'r>>,
    /// Finds imported scripts.
    pub loader: Loader<'r>,
    /// The dotted name of the script's package with a final dot, or nothing.
    pub package: &'r str,
    /// The Python that has defined the function. The script is then empty.
    pub host: Option<&'r dyn host::Host>,
    /// Whether each float that a kernel names is also stored in a variable, so that the interpreter meets it on that line.
    pub stores_names: bool,
    /// Set if the script reads a known tensor's shape before its annotation, so that even a dynamic size may be compiled in.
    pub has_peeked: Cell<bool>,
}

impl<'r> Request<'r> {
    /// A request for a script's only function, with nothing defined and nothing to import.
    pub fn new(path: &'r str, text: &'r str, target: &'r Target) -> Request<'r> {
        let (functions, definitions, tensors) = Default::default();
        Request {
            path,
            text,
            target,
            functions,
            definitions,
            tensors,
            checkpoint: None,
            namespaces: &[],
            variants: None,
            closures: None,
            loader: &|_| None,
            package: "",
            host: None,
            stores_names: false,
            has_peeked: Cell::new(false),
        }
    }
}

/// Why a script was refused. It displays as the rendered diagnostic.
#[derive(Clone, Debug, PartialEq)]
pub struct Failure {
    /// What is wrong.
    pub diagnostic: Diagnostic,
    /// The files that it points into.
    pub sources: Sources,
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.diagnostic.render(&self.sources))
    }
}

impl std::error::Error for Failure {}

/// Compiles functions of a script to tile IR: a plan for each, in the order asked, and their kernels.
pub fn compile(request: &Request) -> Result<Unit, Failure> {
    compile_into(Unit::default(), BTreeSet::new(), request)
}

/// The same, after the functions that a unit has, which take the definitions of these names.
pub fn compile_into(unit: Unit, definable: BTreeSet<String>, request: &Request) -> Result<Unit, Failure> {
    stacker::grow(STACK_BYTES, || entry::compile(request, unit, definable))
}

/// Calls the request's one function from the function that a builder is in the middle of.
pub fn call(
    request: &Request,
    builder: &mut Builder,
    arguments: &[(Option<String>, Datum)],
) -> Result<Datum, Diagnostic> {
    let name = request.functions.first().map_or("", String::as_str);
    stacker::grow(STACK_BYTES, || {
        entry::with_evaluator(request, builder, |evaluator| evaluator.call_as_guest(name, arguments))
    })
}

/// How a function is called.
#[derive(Clone, Debug, PartialEq)]
pub struct Outline {
    /// Its parameters, but for `*args` and `**kwargs`.
    pub parameters: Vec<Parameter>,
    /// Whether it defines a kernel function, and returns that.
    pub is_factory: bool,
    /// Whether it has `@autotune`.
    pub is_tuned: bool,
}

/// One parameter in an [`Outline`].
#[derive(Clone, Debug, PartialEq)]
pub struct Parameter {
    /// Its name.
    pub name: String,
    /// Whether an annotation makes it a tensor, a scalar or weights.
    pub is_run_time: bool,
    /// Whether it must be given by name.
    pub is_named: bool,
    /// A run-time parameter's default, as a Python literal.
    pub default: Option<String>,
}

/// How the request's one function is called.
pub fn outline(request: &Request) -> Result<Outline, Failure> {
    stacker::grow(STACK_BYTES, || entry::outline(request))
}

/// The parameters of the request's one function that hold 4-bit elements, each with its type.
pub fn packed_parameters(request: &Request) -> Result<Vec<(String, wavetile_ir::DType)>, Failure> {
    stacker::grow(STACK_BYTES, || entry::packed_parameters(request))
}

/// Compile-time arguments by name, each as a Python literal.
pub type Configuration = Vec<(String, String)>;

/// The configurations that `@autotune` gives the request's one function.
pub fn configurations(request: &Request) -> Result<Vec<Configuration>, Failure> {
    stacker::grow(STACK_BYTES, || entry::configurations(request))
}
