//! What a vendor supplies, and how a unit goes through it.

use wavetile_ir::launch::{Argument, Code, Entry, MAX_GRID_ROWS};
use wavetile_ir::{Diagnostic, Kernel, Op, Parameter, Purpose, Span, Unit, visit};
use wavetile_target_tags::Target;

use crate::tile::dispatch::Variant;
use crate::tile::specialize;
use crate::{Config, Context, Pipeline, fit, launches, pass};

/// Gets a pass's name and the kernel that it left.
pub type PassHook = Box<dyn FnMut(&str, &Kernel)>;

/// What a caller wants to see of a compilation.
#[derive(Default)]
pub struct Observer {
    /// Called after each pass.
    pub after_pass: Option<PassHook>,
    /// If present, gets the optimised LLVM IR.
    pub llvm: Option<String>,
    /// If present, gets the assembly text.
    pub assembly: Option<String>,
}

/// A unit's kernels, compiled for one target.
pub struct Compiled {
    /// The code and its launch facts.
    pub code: Code,
    /// What the user should know of the compiler's choices.
    pub notes: Vec<Diagnostic>,
    /// The matrix instructions used, each once.
    pub instructions: Vec<String>,
    /// Whether a kernel fits only because its own tiles were changed or spilled.
    pub is_squeezed: bool,
}

/// One specialization of a kernel, ready for LLVM.
pub struct Lowered {
    /// Thread IR that holds only what LLVM can take.
    pub kernel: Kernel,
    /// How it is launched.
    pub entry: Entry,
}

/// Where in shared memory the lanes of a wave can put what they copy asynchronously.
#[derive(Clone, Copy, PartialEq)]
pub enum AsyncCopies {
    /// Each lane's piece follows that of the lane before it.
    SideBySide,
    /// Each lane names a place.
    Scattered,
}

/// One vendor's part of the compiler.
pub trait Backend: Sync {
    /// Its variants of the tile primitives, beyond those that work everywhere.
    fn variants(&self) -> &[&'static dyn Variant];

    /// Every pass that it runs.
    fn pipeline(&self) -> &'static Pipeline;

    /// The most bytes of a fragment to treat as one vector.
    fn register_vector_bytes(&self) -> u32;

    /// The target's [asynchronous copies](Op::AsyncCopy) of 16 bytes from global to shared memory, if it has any.
    fn async_copies(&self, target: &Target) -> Option<AsyncCopies>;

    /// Whether a producer can be added to the kernel, whose threads make asynchronous copies.
    fn has_gathering_producer(&self, _: &Context) -> bool {
        false
    }

    /// Up to how many bytes of shared memory a kernel in thread IR should pad its tiles rather than swizzle them. Padding
    /// keeps every address one register plus a constant.
    fn shared_budget(&self, _: &Context) -> u32 {
        0
    }

    /// Whether a launch asks for shared memory, rather than the code declaring it.
    fn has_dynamic_shared(&self) -> bool;

    /// The instructions that scripts can name.
    fn namespaces(&self) -> Vec<wavetile_ir::intrinsic::Namespace>;

    /// Emits a barrier for each group of this many lanes of a wave, which may order their global accesses too.
    fn wave_barrier(&self, cx: &mut Context, lanes: u32, global: bool);

    /// Its part of a script's synchronisation by hand.
    fn synchronizer(&self) -> &dyn crate::thread::synchronization::Synchronizer;

    /// Makes one code object of the kernels, or says why not.
    fn assemble(
        &self,
        kernels: &[Lowered],
        unit: &Unit,
        target: &Target,
        observer: &mut Observer,
    ) -> Result<Vec<u8>, String>;

    /// The bytes of memory that each thread of an assembled kernel uses in place of registers, where the code
    /// shows it.
    fn scratch_bytes(&self, _code: &[u8], _symbol: &str) -> Option<u32> {
        None
    }
}

/// Compiles every kernel of a verified unit.
pub fn compile(
    backend: &dyn Backend,
    unit: &Unit,
    target: &Target,
    observer: &mut Observer,
) -> Result<Compiled, Diagnostic> {
    let (mut lowered, mut kernels) = (Vec::<Lowered>::new(), Vec::new());
    let (mut notes, mut instructions) = (Vec::new(), Vec::new());
    let mut is_squeezed = false;
    for (kernel, launches) in unit.kernels.iter().zip(launches::of(unit)) {
        let mut entries = Vec::new();
        // An instruction that is written by hand may be one that no wait holds back.
        let is_by_hand = visit::any(&kernel.body, &mut |stmt| matches!(stmt.op, Op::Invoke(_)));
        let mut add = |specialized: Kernel, requires| -> Result<Entry, Diagnostic> {
            let may_start_early = launches.follows && !is_by_hand;
            let mut cx = fit::lower(
                &specialized,
                Config { may_start_early, ..Config::new(target, backend) },
                observer,
            )?;
            let mut entry = entry(&mut cx, symbol(&kernel.name, &lowered))?;
            pass::run(&mut cx, backend.pipeline().selection, observer)?;
            entry.requires = requires;
            entry.starts_early = cx.kernel.execution.starts_early;
            // The first specialization is the one that usual sizes take, so it speaks for the kernel.
            if entries.is_empty() {
                is_squeezed |= cx.report.is_squeezed;
                extend_distinct(&mut notes, cx.report.notes);
            }
            extend_distinct(&mut instructions, cx.kernel.execution.matrix_instructions.clone());
            entries.push(entry.clone());
            lowered.push(Lowered { kernel: cx.kernel, entry: entry.clone() });
            Ok(entry)
        };
        let mut last = None;
        for (specialized, requires) in specialize::specializations(kernel) {
            last = Some(add(specialized, requires)?);
        }
        if let Some(specialized) = last.and_then(|last| launches.unaligned_specialization(kernel, &last)) {
            add(specialized, Vec::new())?;
        }
        kernels.push(entries);
    }
    let span = unit.kernels.first().map_or(Span::default(), |kernel| kernel.span);
    let assembled =
        tracing::debug_span!("llvm").in_scope(|| backend.assemble(&lowered, unit, target, observer));
    let bytes = assembled.map_err(|why| Diagnostic::new(span, why))?;
    let is_first = |kernel: &&Lowered| kernels.iter().any(|entries| entries[0] == kernel.entry);
    for Lowered { kernel, entry, .. } in lowered.iter().filter(is_first) {
        if let Some(count @ 1..) = backend.scratch_bytes(&bytes, &entry.symbol) {
            let message = format!(
                "each thread of this kernel keeps {count} bytes in memory rather than registers, which is slow"
            );
            notes.push(
                Diagnostic::new(kernel.span, message)
                    .help("use smaller tiles or more threads, and index local arrays by constants"),
            );
        }
    }
    Ok(Compiled { code: Code { target: target.id(), bytes, kernels }, notes, instructions, is_squeezed })
}

fn extend_distinct<T: PartialEq>(list: &mut Vec<T>, more: Vec<T>) {
    for item in more {
        if !list.contains(&item) {
            list.push(item);
        }
    }
}

/// A name that every assembler takes and no earlier kernel has. The suffix keeps it clear of reserved words.
fn symbol(name: &str, earlier: &[Lowered]) -> String {
    let plain: String = name.chars().filter(|c| c.is_ascii_alphanumeric() || *c == '_').take(100).collect();
    let plain = plain.trim_start_matches(|c: char| !c.is_ascii_alphabetic());
    let stem = if plain.is_empty() { "kernel".to_owned() } else { format!("{plain}_kernel") };
    let mut candidates = std::iter::once(stem.clone()).chain((1..).map(|n| format!("{stem}_{n}")));
    candidates
        .find(|symbol| earlier.iter().all(|kernel| kernel.entry.symbol != *symbol))
        .expect("names never run out")
}

/// The launch facts of a kernel in thread IR.
fn entry(cx: &mut Context, symbol: String) -> Result<Entry, Diagnostic> {
    let is_long = |&axis: &u8| {
        let count = cx.kernel.grid[usize::from(axis)];
        cx.facts(count).high > MAX_GRID_ROWS.into()
    };
    let origins: Vec<_> = [1, 2].into_iter().filter(is_long).map(|axis| Argument::Origin { axis }).collect();
    let kernel = &cx.kernel;
    let size = |expr| {
        kernel.to_size(expr).ok_or_else(|| Diagnostic::new(kernel.span, "the host cannot compute this grid"))
    };
    let argument = |(index, parameter): (u32, &Parameter)| match *parameter {
        Parameter::Scalar(_) | Parameter::Size(_) => Argument::Scalar { index },
        Parameter::Tensor(buffer) if cx.purpose(buffer) == Purpose::Spilled => {
            let bytes = cx.element_type(buffer).bits() / 8;
            Argument::Scratch { index, bytes: u64::from(kernel.shape(buffer)[1]) * u64::from(bytes) }
        }
        Parameter::Tensor(buffer) => {
            let mut length = 1;
            visit::walk(&kernel.body, &mut |stmt| match &stmt.op {
                Op::Load { result, from } if from.buffer == buffer => {
                    length = length.max(cx.vars[*result].ty.length)
                }
                Op::Store { to, value } | Op::Atomic { to, value, .. } if to.buffer == buffer => {
                    length = length.max(cx.ty(*value).length)
                }
                _ => {}
            });
            Argument::Pointer { index, align: (length * cx.element_type(buffer).bits()).div_ceil(8) }
        }
    };
    let maps = kernel.tensor_maps.iter().cloned().map(Argument::TensorMap);
    Ok(Entry {
        symbol,
        requires: Vec::new(),
        grid: [size(kernel.grid[0])?, size(kernel.grid[1])?, size(kernel.grid[2])?],
        threads: cx.launch_threads(),
        dynamic_shared_bytes: if cx.config.backend.has_dynamic_shared() {
            cx.kernel.execution.shared_bytes
        } else {
            0
        },
        arguments: (0..).zip(&kernel.parameters).map(argument).chain(maps).chain(origins).collect(),
        starts_early: false,
    })
}
