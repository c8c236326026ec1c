//! What a pass is, how a list of them is run, and the passes that every back end shares.

use wavetile_ir::{Diagnostic, Stage, verify};

use crate::{Context, Observer, pipeline, thread, tile};

/// A step of lowering. It changes the [`Context`]'s kernel, and may add to its report.
pub struct Pass {
    /// Its name in logs and in tests.
    pub name: &'static str,
    /// The pass.
    pub run: fn(&mut Context) -> Result<(), Failure>,
}

/// Why a pass stopped.
#[derive(Debug)]
pub enum Failure {
    /// The kernel cannot be compiled.
    Refused(Diagnostic),
    /// The kernel needs more shared memory than there is, which another [`Plan`](crate::Plan) may change.
    SharedMemory(Diagnostic),
}

impl From<Diagnostic> for Failure {
    fn from(refusal: Diagnostic) -> Failure {
        Failure::Refused(refusal)
    }
}

impl From<Failure> for Diagnostic {
    fn from((Failure::Refused(diagnostic) | Failure::SharedMemory(diagnostic)): Failure) -> Diagnostic {
        diagnostic
    }
}

/// All the passes of a back end, in order.
pub struct Pipeline {
    /// From tile IR to thread IR with its barriers and addresses, which is what `explain` describes.
    pub lowering: &'static [Pass],
    /// From there to thread IR that holds only what LLVM can take.
    pub selection: &'static [Pass],
}

/// A [`Pass`] of a name and a function, whose error may be a plain [`Diagnostic`].
#[macro_export]
macro_rules! pass {
    ($name:literal, $run:path) => {
        $crate::Pass { name: $name, run: |cx| $run(cx).map_err($crate::Failure::from) }
    };
}

/// Rounds a workgroup up to whole waves, for the sake of matrix instructions.
pub const WHOLE_WAVES: Pass = pass!("whole-waves", tile::whole_waves::run);
/// Lowers scopes and vendors' instructions by themselves, and leaves calls in their place.
pub const OUTLINE: Pass = pass!("outline", tile::explicit::outline);
/// Turns branches that only choose values into selects.
pub const IF_CONVERSION: Pass = pass!("if-conversion", tile::if_conversion::run);
/// Unrolls loops, and gives every parallel loop a constant, modest size.
pub const NORMALIZE: Pass = pass!("normalize", tile::normalize::run);
/// Forwards the stores to uniform variables, and substitutes induction variables.
pub const VARIABLES: Pass = pass!("variables", tile::canonical::variables::run);
/// Recognises the copies that loops spell out.
pub const COPIES: Pass = pass!("copies", tile::canonical::copies::run);
/// Gives each live range of a shared tile a tile of its own.
pub const LIVE_RANGES: Pass = pass!("live-ranges", tile::canonical::live_ranges::run);
/// Decides a pipelined loop's skips and exits before it, for many iterations at once.
pub const BALLOT: Pass = pass!("ballot", tile::canonical::ballot::run);
/// Straightens the bodies of pipelined loops.
pub const CONTROL_FLOW: Pass = pass!("control-flow", tile::canonical::control_flow::run);
/// Sends accesses to a fragment with an explicit layout straight to the thread's registers.
pub const OWN_REGISTERS: Pass = pass!("own-registers", tile::explicit::registers);
/// Chooses a variant for each tile primitive.
pub const DISPATCH: Pass = pass!("dispatch", tile::dispatch::run);
/// Gives a layout to each fragment, shared buffer and parallel loop.
pub const LAYOUT: Pass = pass!("layout", tile::layout::run);
/// Software pipelining.
pub const SOFTWARE_PIPELINE: Pass = pass!("pipeline", pipeline::run);
/// Turns tile IR into thread IR.
pub const EXPAND: Pass = pass!("expand", thread::expand::run);
/// Puts back what [`OUTLINE`] took out.
pub const INLINE: Pass = pass!("inline", tile::explicit::inline);
/// Packs 4-bit elements into bytes.
pub const PACK: Pass = pass!("pack", thread::expand::packed::run);
/// Arranges shared buffers for the fewest bank conflicts.
pub const SWIZZLE: Pass = pass!("swizzle", thread::swizzle::run);
/// Orders the grid's tiles for the L2 cache, and makes a persistent kernel's loop over them.
pub const RASTERIZE: Pass = pass!("rasterize", thread::rasterize::run);
/// Moves shared buffers to global memory, if the plan allows that and the rest do not fit otherwise.
pub const SPILL: Pass = pass!("spill", thread::spill::run);
/// Gives each shared buffer an address.
pub const ALLOCATE: Pass = pass!("allocate", thread::allocate::run);
/// Inserts barriers.
pub const BARRIERS: Pass = pass!("barriers", thread::barriers::run);
/// Turns roles into branches, and builds the barriers that the target has no instructions for.
pub const SYNCHRONIZATION: Pass = pass!("synchronization", thread::synchronization::run);
/// Loop peeling, so that the steady iterations of a hot loop have no masks.
pub const PEEL: Pass = pass!("peel", thread::peel::run);
/// Builds the mathematical functions and conversions from those that hardware has.
pub const MATH: Pass = pass!("math", thread::math::run);
/// Turns accesses to a small array at a run-time index into selects.
pub const DYNAMIC_INDEXING: Pass = pass!("dynamic-indexing", thread::dynamic_indexing::run);
/// Store forwarding within each thread's own arrays.
pub const FORWARD: Pass = pass!("forward", thread::forward::run);

/// What the code of a scope goes through by itself.
pub(crate) const SCOPE: &[Pass] =
    &[IF_CONVERSION, NORMALIZE, OWN_REGISTERS, DISPATCH, LAYOUT, SOFTWARE_PIPELINE, EXPAND];

/// Runs passes in order. A build with debug assertions verifies the IR after each.
pub fn run(cx: &mut Context, passes: &[Pass], observer: &mut Observer) -> Result<(), Failure> {
    for pass in passes {
        tracing::debug_span!("pass", name = pass.name).in_scope(|| (pass.run)(cx))?;
        tracing::trace!("after {}:\n{}", pass.name, cx.kernel);
        if let Some(hook) = &mut observer.after_pass {
            hook(pass.name, &cx.kernel);
        }
        if cfg!(debug_assertions)
            && !cx.config.is_scope
            && let Err(fault) = verify::kernel(&cx.kernel, Stage::Mixed)
        {
            panic!("the pass `{}` left invalid IR: {}", pass.name, fault.message);
        }
    }
    Ok(())
}
