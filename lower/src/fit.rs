//! Fitting: lowers a kernel with one plan after another, until its shared memory fits the target.

use wavetile_ir::{Axis, BufferId, Diagnostic, Kernel, Purpose, Space, visit};

use crate::{Config, Context, Failure, Observer, pass, pipeline};

const SMALLEST_PIECE: u32 = 256;

/// The choices that trade shared memory for speed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Plan {
    /// The most stages that asynchronous copies fill. With fewer than two, copies go through registers.
    pub async_stages: u32,
    /// Whether tiles may be padded, or copied transposed, so that they are faster to read.
    pub padding: bool,
    /// Whether a producer's ring may have one stage more than the script asked for.
    pub extra_stage: bool,
    /// Whether a kernel with a producer may be persistent. Its rings are then never free for the epilogue to use.
    pub persistent: bool,
    /// The most stages of a producer's ring, not counting the extra one. With none, there is no producer.
    pub ring_stages: u32,
    /// Whether each live range of a tile may become a tile of its own.
    pub splits_tiles: bool,
    /// The most bytes that a layout conversion, or an exchange between waves, takes at once. Larger ones go in pieces.
    /// With none, pieces are the smallest there are, and atomics stay atomics.
    pub scratch_bytes: u32,
}

impl Plan {
    /// The plan that is tried first.
    pub const FASTEST: Plan = Plan {
        async_stages: 4,
        padding: true,
        extra_stage: true,
        persistent: true,
        ring_stages: 16,
        splits_tiles: true,
        scratch_bytes: u32::MAX,
    };

    /// The size of a piece: [`scratch_bytes`](Self::scratch_bytes), but never too small to be of use.
    pub fn piece_bytes(self) -> u32 {
        self.scratch_bytes.max(SMALLEST_PIECE)
    }
}

/// What to give up when a kernel does not fit, the cheapest first. Each gets the attempt that failed, and returns the
/// next plan, or `None` if that attempt has nothing of this kind to give up.
const CONCESSIONS: &[fn(&Context, Plan) -> Option<Plan>] = &[
    |cx, plan| Some(Plan { async_stages: deepest_async_copy(cx)? - 1, ..plan }),
    |cx, plan| (plan.padding && is_padded(cx)).then_some(Plan { padding: false, ..plan }),
    |cx, plan| {
        pipeline::deepest_ring(cx).filter(|_| plan.extra_stage).and(Some(Plan { extra_stage: false, ..plan }))
    },
    |cx, plan| cx.kernel.execution.persistent.then_some(Plan { persistent: false, ..plan }),
    // Rings live as long as the kernel, whereas the tiles that threads fill can take turns in the same memory.
    |cx, plan| Some(Plan { ring_stages: pipeline::deepest_ring(cx)? - 1, ..plan }),
    |cx, _| {
        let is_split = shared_buffers(cx).any(|buffer| cx.purpose(buffer) == Purpose::LiveRange);
        is_split.then_some(Plan { splits_tiles: false, ..Plan::FASTEST })
    },
    |cx, plan| Some(Plan { scratch_bytes: smaller_pieces(cx, plan)?, ..plan }),
];

fn shared_buffers(cx: &Context) -> impl Iterator<Item = BufferId> {
    let used = visit::effects(&cx.kernel.body).into_iter().map(|(buffer, _)| buffer);
    used.filter(|&buffer| cx.space(buffer) == Space::Shared)
}

fn deepest_async_copy(cx: &Context) -> Option<u32> {
    let staged = shared_buffers(cx).filter(|&buffer| cx.purpose(buffer) == Purpose::Stages);
    staged.map(|buffer| cx.kernel.shape(buffer)[0]).max()
}

/// A limit that halves the largest of the buffers that can be cut. Those over the old limit have shown that they cannot.
fn smaller_pieces(cx: &Context, plan: Plan) -> Option<u32> {
    let can_be_cut = |&buffer: &BufferId| match cx.purpose(buffer) {
        Purpose::Exchange => true,
        Purpose::Conversion(_) | Purpose::Mirror(_) => cx.bytes(buffer) <= plan.scratch_bytes.into(),
        _ => false,
    };
    let largest = shared_buffers(cx).filter(can_be_cut).map(|buffer| cx.bytes(buffer)).max()?;
    let half = largest.min(plan.scratch_bytes.into()).next_power_of_two() / 2;
    (plan.scratch_bytes > 0).then_some(if half < SMALLEST_PIECE.into() { 0 } else { half as u32 })
}

fn is_padded(cx: &Context) -> bool {
    shared_buffers(cx).any(|buffer| {
        let layout = cx.layout(buffer);
        cx.purpose(buffer) == Purpose::Transposed
            || layout.span(Axis::Address) > layout.shape.iter().product()
    })
}

/// Runs the back end's lowering passes with the fastest plan that fits.
pub(crate) fn lower<'a>(
    kernel: &Kernel,
    mut config: Config<'a>,
    observer: &mut Observer,
) -> Result<Context<'a>, Diagnostic> {
    loop {
        let _span = tracing::debug_span!("lower", kernel = kernel.name).entered();
        let mut cx = Context::new(kernel.clone(), config);
        match pass::run(&mut cx, config.backend.pipeline().lowering, observer) {
            Ok(()) => return Ok(cx),
            Err(Failure::Refused(refusal)) => return Err(refusal),
            Err(Failure::SharedMemory(refusal)) => {
                config.plan = CONCESSIONS.iter().find_map(|next| next(&cx, config.plan)).ok_or(refusal)?;
                tracing::debug!(plan = ?config.plan, "shared memory is short");
            }
        }
    }
}
