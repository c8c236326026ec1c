//! Gives the copies that TMA does, and gathers, to waves of their own.
//!
//! ```text
//!                                   producer:                          consumers:
//! for k in Pipelined(n, 3):           for k in serial(n):                for k in serial(n):
//!     copy(x[k], xs)           ->         acquire(stage)                     await(stage)
//!     gemm(xs, ...)                       copy(x[k], xs[stage]) later        gemm(xs[stage], ...)
//!                                                                            release(stage)
//! ```
//!
//! Each side counts its own uses of a ring, so a loop may be entered many times, with any number of iterations.

use rustc_hash::FxHashMap;
use wavetile_ir::{
    Axis, Binary, Block, BufferId, DType, Diagnostic, Layout, Op, Primitive, Schedule, Signal, Space, Stmt,
    Token, visit,
};

use super::Streams;
use super::overlap::accumulator;
use crate::Context;

/// The threads that a producer adds to a workgroup: four waves of 32, the least that can give up registers.
pub const PRODUCER_THREADS: u32 = 128;
/// More stages than this hide no more latency.
const STAGE_LIMIT: u32 = 16;

/// The most stages that any ring of a scheduled kernel has.
pub fn deepest_ring(cx: &Context) -> Option<u32> {
    cx.rings().into_iter().map(|(ring, _)| cx.kernel.shape(ring)[0]).max()
}

/// What a statement fills, if it is a producer's work. After dispatch, the only copies left are those that a copy
/// engine does, and only gathers fetch to a buffer that is pinned.
pub(super) fn streamed(cx: &Context, stmt: &Stmt) -> Option<BufferId> {
    match &stmt.op {
        Op::Tile { primitive: Primitive::Copy { to, .. }, .. } => Some(to.buffer),
        Op::AsyncCopy { body } => {
            Some(body.last()?.op.accesses().next()?.buffer).filter(|to| cx.is_pinned(*to))
        }
        _ => None,
    }
}

struct Split {
    streams: Streams,
}

pub fn run(cx: &mut Context) -> Result<(), Diagnostic> {
    if !visit::any(&cx.kernel.body, &mut |stmt| streamed(cx, stmt).is_some()) {
        return Ok(());
    }
    let split = Split { streams: Streams::of(&cx.kernel) };
    let (producer, consumers) = split.block(cx, cx.kernel.body.clone(), 0);
    let producer = visit::instantiate(&producer, cx, &mut FxHashMap::default());
    cx.span = cx.kernel.span;
    cx.kernel.body = cx.block(|cx| {
        let zero = cx.i32(0);
        for (ring, counter) in cx.rings() {
            let to = cx.register(counter, 0);
            cx.emit(Op::Store { to, value: zero });
            for stage in 0..cx.kernel.shape(ring)[0] {
                let token = Token { ring, stage: cx.i32(stage), parity: zero };
                cx.emit(Op::Signal { signal: Signal::Open(cx.waves()), token });
            }
        }
        cx.emit(Op::Barrier { global: false });
        let threads = cx.kernel.threads;
        cx.emit(Op::WaveRole { threads: threads..threads + PRODUCER_THREADS, body: producer });
        cx.emit(Op::WaveRole { threads: 0..threads, body: consumers });
    });
    Ok(())
}

impl Split {
    /// The producer's and the consumers' parts of a block, which is the body of a loop with this many stages,
    /// or of no pipelined loop if that is 0.
    fn block(&self, cx: &mut Context, mut block: Block, stages: u32) -> (Block, Block) {
        let (mut producer, mut consumers) = (Vec::new(), Vec::new());
        block.reverse();
        while let Some(mut stmt) = block.pop() {
            cx.span = stmt.span;
            if streamed(cx, &stmt).is_some() {
                // Copies that stand together share a ring.
                let mut copies = vec![stmt];
                copies.extend(std::iter::from_fn(|| block.pop_if(|next| streamed(cx, next).is_some())));
                if stages > cx.config.plan.ring_stages && cx.config.plan.ring_stages < STAGE_LIMIT {
                    let (stages, target) = (cx.config.plan.ring_stages, cx.target());
                    let message = format!(
                        "this loop has {stages} stage(s), since more do not fit in the shared memory of {target}"
                    );
                    cx.report.notes.push(cx.error(message));
                }
                let stages = stages.min(cx.config.plan.ring_stages);
                // A GEMM that runs on into the next iteration holds its stage meanwhile, so it gets one more. So does a
                // copy outside the loops, which the producer can then make for the next tile.
                let is_gemm = |stmt: &&Stmt| accumulator(cx, &stmt.op).is_some();
                let holds = block.first().is_some_and(|last| is_gemm(&last))
                    && !block.iter().skip_while(is_gemm).chain(&consumers).any(|stmt| is_gemm(&stmt));
                let gains = if stages == 0 { cx.config.plan.persistent } else { holds && stages > 1 };
                let stages = stages
                    .max(1)
                    .saturating_add((gains && cx.config.plan.extra_stage).into())
                    .min(STAGE_LIMIT);
                let (produce, consume) = self.ring(cx, copies, &mut block, stages);
                producer.extend(produce);
                consumers.extend(consume);
                continue;
            }
            let is_known = stmt.op.defines().iter().all(|var| !self.streams.private.contains(var));
            if matches!(stmt.op, Op::Load { .. }) && is_known {
                producer.push(stmt.clone());
            } else if visit::any(std::slice::from_ref(&stmt), &mut |inner| streamed(cx, inner).is_some()) {
                let stages = if let Op::For { schedule: Schedule::Pipelined(stages), .. } = stmt.op {
                    stages
                } else {
                    0
                };
                let mut twin = stmt.clone();
                for (own, other) in stmt.op.blocks_mut().zip(twin.op.blocks_mut()) {
                    (*other, *own) = self.block(cx, std::mem::take(own), stages);
                }
                producer.push(twin);
            }
            consumers.push(stmt);
        }
        (producer, consumers)
    }

    /// Gives the copies' destinations a dimension of stages, and returns what each side does in the copies' place.
    /// `later` is the rest of the iteration, last statement first; it gets the stage, and the release.
    fn ring(&self, cx: &mut Context, copies: Block, later: &mut Block, stages: u32) -> (Block, Block) {
        let buffers: Vec<BufferId> = copies.iter().filter_map(|copy| streamed(cx, copy)).collect();
        let (mut gathers, mut copies): (Block, Block) =
            copies.into_iter().partition(|copy| matches!(copy.op, Op::AsyncCopy { .. }));
        let bytes = copies.iter().filter_map(|copy| Some(cx.bytes(streamed(cx, copy)?)));
        let bytes = bytes.sum::<u64>().try_into().unwrap_or(u32::MAX);
        for &buffer in &buffers {
            let dims: Vec<_> =
                std::iter::once(None).chain((0..cx.layout(buffer).shape.len()).map(Some)).collect();
            let mut layout = cx.layout(buffer).select(&dims).with(0, Axis::Address, stages);
            layout.shape[0] = stages;
            let count = cx.i32(stages);
            let data = &mut cx.kernel.buffers[buffer];
            data.shape.insert(0, count);
            data.layout = Some(layout);
        }
        let ring = cx.kernel.allocate("tokens", cx.span, Space::Shared, DType::U64, &[stages, 2]);
        cx.pin(ring, Layout::row_major(&[stages, 2], Axis::Address), 8);
        let counter = cx.kernel.allocate("uses", cx.span, Space::Local, DType::I32, &[1]);
        cx.kernel.buffers[ring].purpose = wavetile_ir::Purpose::Tokens(counter);
        let counter = cx.register(counter, 0);

        // The counter holds twice the stage plus the lap's parity, so it needs no division.
        let mut token = None;
        let advance = cx.block(|cx| {
            let state = cx.load(counter.clone(), 1);
            let state = cx.binary_int(Binary::And, state, 2 * STAGE_LIMIT - 1);
            let (stage, parity) =
                (cx.binary_int(Binary::Div, state, 2), cx.binary_int(Binary::Mod, state, 2));
            let more = cx.binary_int(Binary::Lt, state, 2 * (stages - 1));
            let (next, again) = (cx.binary_int(Binary::Add, state, 2), cx.binary_int(Binary::Xor, parity, 1));
            let value = cx.select(more, next, again);
            cx.emit(Op::Store { to: counter, value });
            token = Some(Token { ring, stage, parity });
        });
        let (token, span) = (token.expect("it was just set"), cx.span);
        let mut into_stage = |stmt: &mut Stmt| {
            for access in stmt.op.accesses_mut().filter(|access| buffers.contains(&access.buffer)) {
                access.indices.insert(0, token.stage);
            }
            for region in stmt.op.regions_mut().filter(|region| buffers.contains(&region.buffer)) {
                region.start.insert(0, token.stage);
                region.extents.insert(0, 1);
            }
        };
        visit::walk_mut(&mut copies, &mut into_stage);
        visit::walk_mut(later, &mut into_stage);
        visit::walk_mut(&mut gathers, &mut |stmt| {
            if let Op::Store { to, .. } = &mut stmt.op {
                let size = cx.layout(to.buffer).span(Axis::Address) / stages;
                to.indices[0] = cx.add_scaled(to.indices[0], token.stage, size);
            }
        });
        copies.extend(gathers);
        let signal = |signal| Stmt { op: Op::Signal { signal, token }, span };
        let uses = |stmt: &Stmt| {
            visit::effects(std::slice::from_ref(stmt)).iter().any(|(buffer, _)| buffers.contains(buffer))
        };
        later.insert(later.iter().position(uses).unwrap_or(later.len()), signal(Signal::Release));
        let produce =
            [signal(Signal::Acquire(bytes)), Stmt { op: Op::FillStage { token, body: copies }, span }];
        ([&advance[..], &produce].concat(), [advance, vec![signal(Signal::Await)]].concat())
    }
}
