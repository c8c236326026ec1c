//! Fitting: lowers a kernel again and again, giving up more each time, until its shared memory fits the target.
//!
//! 1. The compiler gives up what it spends on speed, by one [`Plan`] after another.
//! 2. The script's own [`tiles`] are given up, and the plans are tried again.
//! 3. What is still too much is [spilled](crate::thread::spill) to global memory.

mod fission;
mod registers;
mod rematerialize;
mod tiles;

use tiles::Tiles;
use wavetile_ir::{Axis, BufferId, Diagnostic, Kernel, Op, Purpose, Space, visit};

use crate::thread::allocate::Lifetimes;
use crate::tile::explicit::synchronises;
use crate::{Config, Context, Failure, Observer, pass, pipeline};

const SMALLEST_PIECE: u32 = 256;
/// Once tiles are being given up, one more goes rather than have conversions in smaller pieces than this.
const FAIR_PIECE: u32 = 4096;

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
    /// Whether shared buffers may be spilled to global memory. The compiler then reaches them only by plain accesses.
    pub spills: bool,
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
        spills: false,
    };

    /// The plan that always fits.
    pub const SPILLING: Plan = Plan {
        async_stages: 1,
        padding: false,
        extra_stage: false,
        persistent: false,
        ring_stages: 0,
        splits_tiles: true,
        scratch_bytes: 4 * FAIR_PIECE,
        spills: true,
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
    let size = |buffer| if cx.purpose(buffer) == Purpose::General { cx.bytes(buffer) } else { 0 };
    let fixed: u64 = Lifetimes::of(cx, Space::Shared).fullest(size).into_iter().map(size).sum();
    if fixed > cx.target().architecture.shared_bytes.into() {
        return None;
    }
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

/// Runs the back end's lowering passes, and gives up no more than it must.
pub(crate) fn lower<'a>(
    kernel: &Kernel,
    config: Config<'a>,
    observer: &mut Observer,
) -> Result<Context<'a>, Diagnostic> {
    let mut shortage = match try_plans(kernel, config, 0, observer) {
        Err(Failure::SharedMemory(shortage)) => shortage,
        outcome => return Ok(outcome?),
    };
    let (mut cx, mut reached) = (Context::new(kernel.clone(), config), Vec::new());
    visit::walk(&kernel.body, &mut |stmt| {
        if let Op::Invoke(_) = stmt.op {
            reached.extend(stmt.op.effects().into_iter().map(|(buffer, _)| cx.space(buffer)));
        }
    });
    // A pool's addresses were chosen for a GPU with more memory. Only an instruction could count on them.
    if !reached.contains(&Space::Shared) {
        let tiles = cx.kernel.buffers.values_mut().filter(|data| data.space == Space::Shared);
        tiles.for_each(|data| data.address = None);
    }
    // A vendor's barrier may order only shared memory, and an `mbarrier` instruction's copies reach no other.
    let has_mbarriers = config.backend.synchronizer().instructions(config.target).mbarriers;
    let is_vendors = synchronises(&cx);
    let may_spill = !visit::any(&kernel.body, &mut |stmt| {
        is_vendors(stmt) || has_mbarriers && matches!(stmt.op, Op::Role { .. } | Op::Async { .. })
    });
    shortage.message += "; its tiles cannot move to global memory, since it has barriers of its own";
    let spill = |kernel: &Kernel, observer: &mut Observer| match may_spill {
        true => try_plans(kernel, Config { plan: Plan::SPILLING, ..config }, 0, observer),
        false => Err(Failure::SharedMemory(shortage.clone())),
    };
    let kernel = cx.kernel;
    let mut tiles = Tiles::new(kernel.clone(), config)?;
    let outcome = match give_up_tiles(&mut tiles, config, observer) {
        Ok(Some(cx)) => Ok(cx),
        Ok(None) | Err(Failure::SharedMemory(_)) => spill(tiles.kernel(), observer),
        Err(refusal) => Err(refusal),
    };
    let mut cx = match outcome {
        Ok(mut cx) => {
            cx.report.notes.splice(..0, tiles.note());
            cx
        }
        // The changed kernel may pass a limit that the script's own does not.
        Err(Failure::Refused(_)) => spill(&kernel, observer)?,
        Err(shortage) => return Err(shortage.into()),
    };
    cx.report.is_squeezed = true;
    Ok(cx)
}

/// Lowers a kernel with fewer and fewer of its tiles. `None` if what is left is sure not to fit.
fn give_up_tiles<'a>(
    tiles: &mut Tiles<'a>,
    config: Config<'a>,
    observer: &mut Observer,
) -> Result<Option<Context<'a>>, Failure> {
    let available = config.target.architecture.shared_bytes.into();
    let mut budget = available;
    while tiles.shrink(budget) {
        match try_plans(tiles.kernel(), config, FAIR_PIECE, observer) {
            Err(Failure::SharedMemory(_)) if tiles.peak() > 0 => budget = tiles.peak() - 1,
            Err(Failure::SharedMemory(_)) => break,
            outcome => return outcome.map(Some),
        }
    }
    tiles.shrink(available).then(|| try_plans(tiles.kernel(), config, 0, observer)).transpose()
}

/// Lowers a kernel with the fastest plan that fits, from the configuration's own down to that with these pieces.
fn try_plans<'a>(
    kernel: &Kernel,
    mut config: Config<'a>,
    least_piece: u32,
    observer: &mut Observer,
) -> Result<Context<'a>, Failure> {
    loop {
        let _span = tracing::debug_span!("lower", kernel = kernel.name).entered();
        let mut cx = Context::new(kernel.clone(), config);
        match pass::run(&mut cx, config.backend.pipeline().lowering, observer) {
            Err(shortage @ Failure::SharedMemory(_)) => {
                let next = CONCESSIONS.iter().find_map(|next| next(&cx, config.plan));
                config.plan = next
                    .filter(|plan| plan.scratch_bytes >= least_piece && !cx.config.plan.spills)
                    .ok_or(shortage)?;
                tracing::debug!(plan = ?config.plan, "shared memory is short");
            }
            outcome => return outcome.map(|()| cx),
        }
    }
}
