//! Writes a function in Rust.
//!
//! A [`Builder`] is handed to a closure, and each call adds to the function what its namesake in a script would, with
//! the same rules and errors. Ranks and types are values, so a graph compiler can choose them.
//! [`#[kernel]`](macro@crate::kernel) writes these calls for Rust's own `for`, `if` and `let mut`.
//!
//! ```
//! use wavetile::{Compiler, DType, HostTensor, args};
//!
//! let compilation = Compiler::new().target("amd/mi300x")?.build("double", |f| {
//!     let n = f.size("n");
//!     let x = f.tensor("x", DType::F32, [n]);
//!     let y = f.output("y", DType::F32, [n]);
//!     f.kernel([n.ceil_div(256)], 128, |[block]| {
//!         y.tile(block, 256).assign(x.tile(block, 256) * 2);
//!     });
//! })?;
//! let device = wavetile::emulator("amd/mi300x")?;
//! let x = device.upload(&HostTensor::from_slice(&[3], &[1.0f32, 2.0, 3.0])?)?;
//! let y = device.load(compilation.module())?.function("double")?.call(args![&x])?.single()?;
//! assert_eq!(y.download()?.to_vec::<f32>()?, [2.0, 4.0, 6.0]);
//! # Ok::<(), wavetile::Error>(())
//! ```
//!
//! The first error ends the function, and comes back from [`Compiler::build`](crate::Compiler::build) with the line of
//! Rust that caused it. Later calls do nothing. Any closure may also [return a `Result`](Outcome).
//!
//! The closure of a loop or a condition describes its body, however often that will run. So it is an `Fn`, and what changes
//! in it is a [`Variable`]:
//!
//! ```compile_fail,E0594
//! # wavetile::Compiler::new().build("f", |f| f.kernel([1], 64, |[_]| {
//! let mut sum = f.constant(0);
//! f.serial(5, |_| sum = sum + 1);
//! # }));
//! ```

mod arithmetic;
mod array;
mod branch;
mod call;
mod closure;
#[doc(hidden)]
#[allow(missing_docs)]
pub mod expansion;
mod function;
mod instruction;
mod list;
mod loops;
mod memory;
mod ordering;
mod parameter;
mod primitive;
mod report;
mod subscript;
mod synchronization;
mod threads;
mod value;
mod variable;
mod variant;

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::panic::{AssertUnwindSafe, Location};
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;

use wavetile_ir::builder::{self as inner, Builder as Inner};
use wavetile_ir::host::Checkpoint;
use wavetile_ir::intrinsic::Namespace;
use wavetile_ir::{Definition, Diagnostic, KnownTensor, Span, Unit};
use wavetile_target_tags::{Target, Vendor};

pub use self::array::{Array, Term};
pub use self::branch::Merge;
pub use self::call::{Argument, Call, Returned};
pub use self::closure::Received;
pub use self::instruction::{Numbers, Results};
pub use self::list::List;
pub use self::loops::{Bounds, Steps};
pub use self::memory::Pool;
pub use self::ordering::Order;
pub use self::parameter::Parameter;
pub use self::primitive::{Combine, Dimensions, Gemm, Reduction, Split};
pub use self::subscript::{Stepped, Subscript, step};
pub use self::synchronization::{Barrier, Work};
pub use self::value::{Operand, Value};
pub use self::variable::Variable;
pub use self::variant::{Primitive, Site, Variant};
use crate::compiler::refused;
use crate::{Error, Result};

/// A function that is being written.
pub struct Builder {
    state: RefCell<State>,
    setting: Setting,
    /// Holds what indexing gives, which must be a reference.
    arena: bumpalo::Bump,
}

/// What a function is written for, and what the user has added to the compiler.
#[derive(Clone)]
pub(crate) struct Setting {
    pub target: Target,
    pub checkpoint: Option<Rc<Checkpoint>>,
    pub namespaces: Arc<[(Vendor, Namespace)]>,
    pub variants: Vec<Variant>,
    pub definitions: BTreeMap<String, Definition>,
    pub tensors: Vec<KnownTensor>,
}

/// What has ended a function early.
enum Fault {
    Refused(Diagnostic),
    /// An error that a closure returned.
    Returned(Error),
}

struct State {
    inner: Inner,
    fault: Option<Fault>,
    /// The function itself, and then each call under way.
    frames: Vec<call::Frame>,
    /// What each [`Array`] stands for.
    arrays: Vec<inner::Operand>,
    /// What each [`Variable`] holds here.
    variables: Vec<variable::Slot>,
    /// The blocks that are open, other than conditions.
    blocks: Vec<loops::Block>,
    /// Whether a `break` or a `continue` has made this place unreachable.
    has_jumped: bool,
    /// The variant that primitives must use here.
    forced: Option<String>,
    /// The values that the message being formatted shows.
    shown: Option<Vec<inner::Piece>>,
    /// The number of each Rust file among the sources.
    files: BTreeMap<&'static str, u32>,
    /// The names that definitions have been sought for.
    definable: BTreeSet<String>,
}

/// What a closure may return: nothing, or a `wavetile::Result<()>`. A method that takes the closure returns the same.
/// An error ends the function, whether or not it is passed on.
pub trait Outcome: sealed::Outcome {}

mod sealed {
    pub trait Outcome {
        fn into_result(self) -> crate::Result<()>;
        fn from_result(result: crate::Result<()>) -> Self;
    }
}

impl Outcome for () {}

impl sealed::Outcome for () {
    fn into_result(self) -> Result<()> {
        Ok(())
    }

    fn from_result(_: Result<()>) {}
}

impl Outcome for Result<()> {}

impl sealed::Outcome for Result<()> {
    fn into_result(self) -> Result<()> {
        self
    }

    fn from_result(result: Result<()>) -> Result<()> {
        result
    }
}

/// An outcome as a result.
pub(crate) fn result_of(outcome: impl Outcome) -> Result<()> {
    outcome.into_result()
}

/// The text of a file that rustc has named, while Cargo runs the program and so says where its package is.
fn text_of(file: &str) -> Option<String> {
    let package = std::env::var_os("CARGO_MANIFEST_DIR")?;
    Path::new(&package).ancestors().find_map(|folder| std::fs::read_to_string(folder.join(file)).ok())
}

impl State {
    fn go_to(&mut self, place: &'static Location<'static>) {
        let source = || self.inner.source(place.file(), &text_of(place.file()).unwrap_or_default());
        let file = *self.files.entry(place.file()).or_insert_with(source);
        self.inner.at(Span { file, line: place.line(), column: place.column() - 1, length: 1 });
    }
}

impl Builder {
    fn around(inner: Inner, name: &str, setting: Setting) -> Builder {
        let (fault, variables, blocks, has_jumped, forced, shown, files, definable) = Default::default();
        // The first array stands for any that a failed step would have made.
        let (frames, arrays) = (vec![call::Frame::outermost(name)], vec![inner::Operand::Number(0.into())]);
        let state = State {
            inner,
            fault,
            frames,
            arrays,
            variables,
            blocks,
            has_jumped,
            forced,
            shown,
            files,
            definable,
        };
        Builder { state: RefCell::new(state), setting, arena: bumpalo::Bump::new() }
    }

    /// Adds the function that `body` writes to a unit, and gives the names that it sought definitions for.
    pub(crate) fn write(
        unit: Unit,
        name: &str,
        setting: Setting,
        body: &dyn Fn(&Builder) -> Result<()>,
    ) -> Result<(Unit, BTreeSet<String>)> {
        let builder = Builder::around(Inner::new(unit, name), name, setting);
        // After an error, questions have empty answers, which the caller's code need not survive.
        match std::panic::catch_unwind(AssertUnwindSafe(|| body(&builder))) {
            Ok(result) => builder.note_failure(&result),
            Err(_) if builder.has_failed() => {}
            Err(panic) => std::panic::resume_unwind(panic),
        }
        let State { mut inner, fault, frames, definable, .. } = builder.state.into_inner();
        let unit = match fault {
            Some(Fault::Returned(error)) => return Err(error),
            Some(Fault::Refused(fault)) => Err(fault),
            None => inner.finish(&frames[0].results),
        };
        unit.map(|unit| (unit, definable)).map_err(|fault| refused(&fault, inner.sources()))
    }

    fn has_failed(&self) -> bool {
        self.state.borrow().fault.is_some()
    }

    /// Ends the function if a closure has returned an error, other than the one that stands for a jump.
    fn note_failure<T>(&self, result: &Result<T>) {
        let mut state = self.state.borrow_mut();
        if let (Err(error), None, false) = (result, &state.fault, state.has_jumped) {
            state.fault = Some(Fault::Returned(error.clone()));
        }
    }

    /// Does one step at the caller's line, unless an earlier one has failed.
    #[track_caller]
    fn step<T>(&self, work: impl FnOnce(&mut State) -> inner::Result<T>) -> Option<T> {
        let mut state = self.state.borrow_mut();
        state.fault.is_none().then_some(())?;
        state.go_to(Location::caller());
        work(&mut state).map_err(|fault| state.fault = Some(Fault::Refused(fault))).ok()
    }

    /// A step that concerns only the IR.
    #[track_caller]
    fn make<T>(&self, work: impl FnOnce(&mut Inner) -> inner::Result<T>) -> Option<T> {
        self.step(|state| work(&mut state.inner))
    }

    /// Ends the function with an error at the caller's line.
    #[track_caller]
    pub fn fail(&self, message: impl std::fmt::Display) {
        let message = message.to_string();
        self.make::<()>(|inner| Err(inner.error(message)));
    }

    /// Fails the function if a handle is another builder's.
    #[track_caller]
    fn admit(&self, owner: &Builder) {
        if !std::ptr::eq(self, owner) {
            self.fail("this uses a value of another function's builder");
        }
    }

    /// The GPU that the function is being written for.
    pub fn target(&self) -> crate::backend::Gpu {
        crate::backend::Gpu::of(&self.setting.target)
    }
}
