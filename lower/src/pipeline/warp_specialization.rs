//! Warp specialization: gives the copies that TMA does, and the gathers of matrix operands, to a producer's waves.
//!
//! ```text
//!                                   producer:                          consumers:
//! for k in Pipelined(n, 3):           for k in serial(n):                for k in serial(n):
//!     copy(x[k], xs)           ->         acquire(stage)                     await(stage)
//!     gemm(xs, ...)                       copy(x[k], xs[stage]) later        gemm(xs[stage], ...)
//!                                                                            release(stage)
//! ```
//!
//! The producer repeats the kernel's [`Slice`](super::Slice): its loops, branches, `break`s, variables and scalar loads.
//! Each side counts its own uses of a ring, so a loop may be entered many times, with any number of iterations, and a
//! later loop may carry on with the ring of an earlier one.

use rustc_hash::FxHashMap;
use wavetile_ir::analysis::before_jumps;
use wavetile_ir::{
    Axis, Binary, Block, BufferId, DType, Layout, Op, Primitive, Purpose, Schedule, Signal, Space, Span,
    Stmt, Token, visit,
};

use super::Streams;
use super::async_gemms::accumulator;
use super::transport::{Copier, add_stages, async_copies, use_stage};
use crate::tile::boxes::{rename, written};
use crate::{Context, Remark, remove_dead_code};

/// The threads that a producer adds to a workgroup: four waves of 32, the least that can give up registers.
pub const PRODUCER_THREADS: u32 = 128;
/// More stages than this hide no more latency.
const STAGE_LIMIT: u32 = 16;

/// The most stages that any ring of a scheduled kernel has.
pub fn deepest_ring(cx: &Context) -> Option<u32> {
    cx.rings().into_iter().map(|(ring, _)| cx.kernel.shape(ring)[0]).max()
}

/// What a statement fills, if it is a producer's work. After dispatch, the only copies left are those that TMA does.
fn streamed(stmt: &Stmt) -> Option<BufferId> {
    match &stmt.op {
        Op::Tile { primitive: Primitive::Copy { to, .. }, .. } => Some(to.buffer),
        Op::AsyncCopy { body } => Some(body.last()?.op.accesses().next()?.buffer),
        _ => None,
    }
}

/// Makes asynchronous copies of the parallel loops that fill a matrix instruction's operands, where TMA could not.
fn choose_gathers(cx: &mut Context, streams: &Streams) {
    let mut chosen = FxHashMap::default();
    let mut tiles = Vec::from_iter(streams.in_loops.iter().copied());
    tiles.sort();
    for tile in tiles {
        let Some(parts) = streams.parts(tile).ok().filter(|_| cx.is_pinned(tile)) else { continue };
        let copies = parts.iter().map(|part| async_copies(cx, part, &streams.slice, Copier::Producer));
        if let Ok(copies) = copies.collect::<Result<Vec<_>, _>>() {
            chosen.insert(tile, copies.into_iter().flatten());
        }
    }
    let mut body = std::mem::take(&mut cx.kernel.body);
    visit::walk_mut(&mut body, &mut |stmt| {
        let tile = (!chosen.is_empty()).then(|| written(cx, stmt)).flatten();
        if let Some(copies) = tile.and_then(|region| chosen.get_mut(&region.buffer)) {
            *stmt = copies.next().expect("each part has become one statement");
            let chosen = "loaded ahead by a producer's asynchronous copies".to_owned();
            cx.report.remarks.push((stmt.span, Remark::Pipelining { chosen, declined: Vec::new() }));
        }
    });
    cx.kernel.body = body;
}

/// What must be equal for two sets of tiles to take turns in one ring: the stages, and each tile's type and layout, and
/// whether it is gathered.
type Shape = (u32, Vec<(DType, Layout, bool)>);

struct Ring {
    shape: Shape,
    tokens: BufferId,
    tiles: Vec<BufferId>,
}

/// A loop that asks for stages.
#[derive(Clone, Copy)]
struct Pipelined {
    stages: u32,
    span: Span,
}

struct Split {
    streams: Streams,
    rings: Vec<Ring>,
    /// The rings of which the statements being split may hold a stage.
    held: Vec<BufferId>,
}

pub fn run(cx: &mut Context) {
    let gathers = !cx.is_partial() && cx.config.backend.has_gathering_producer(cx);
    if !gathers && !visit::any(&cx.kernel.body, &mut |stmt| streamed(stmt).is_some()) {
        return;
    }
    let streams = Streams::of(cx);
    if gathers {
        choose_gathers(cx, &streams);
    }
    let mut split = Split { streams, rings: Vec::new(), held: Vec::new() };
    let (mut producer, consumers) = split.block(cx, cx.kernel.body.clone(), None);
    if split.rings.is_empty() {
        return;
    }
    remove_dead_code(cx, &mut producer);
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
}

impl Split {
    /// The producer's and the consumers' parts of a block, which may stand in a pipelined loop.
    fn block(&mut self, cx: &mut Context, mut block: Block, around: Option<Pipelined>) -> (Block, Block) {
        let (mut producer, mut consumers) = (Vec::new(), Vec::new());
        let held = self.held.len();
        block.reverse();
        while let Some(mut stmt) = block.pop() {
            cx.span = stmt.span;
            if streamed(&stmt).is_some() {
                // Copies that stand together share a ring. The loads that place them go first.
                let is_near = |next: &&Stmt| streamed(next).is_some() || self.streams.is_lookup(cx, next);
                let near = block.iter().rev().take_while(is_near).count();
                let end =
                    block[block.len() - near..].iter().take_while(|next| streamed(next).is_none()).count();
                let run = block.split_off(block.len() - near + end).into_iter().chain([stmt]).rev();
                let (copies, lookups): (Block, Block) = run.partition(|stmt| streamed(stmt).is_some());
                let stages = ring_stages(cx, around, &consumers, &block);
                let (produce, consume) = self.ring(cx, copies, &mut block, stages);
                producer.extend(lookups.iter().cloned().chain(produce));
                consumers.extend(lookups.into_iter().chain(consume));
                continue;
            }
            if self.streams.slice.follows(cx, &stmt) {
                let around = match stmt.op {
                    Op::For { schedule: Schedule::Pipelined(stages), .. } => {
                        Some(Pipelined { stages, span: stmt.span })
                    }
                    Op::If { .. } => around,
                    _ => None,
                };
                let blocks: Vec<Block> = stmt.op.blocks_mut().map(std::mem::take).collect();
                let mut copy = stmt.clone();
                for ((own, other), inner) in stmt.op.blocks_mut().zip(copy.op.blocks_mut()).zip(blocks) {
                    (*other, *own) = self.block(cx, inner, around);
                }
                producer.push(copy);
            } else if self.streams.slice.holds(cx, &stmt) {
                producer.push(stmt.clone());
            }
            consumers.push(stmt);
        }
        self.held.truncate(held);
        (producer, consumers)
    }

    /// The tokens and the tiles of a ring for these copies: one that is free, or else a new one.
    fn find_ring(
        &mut self,
        cx: &mut Context,
        copies: &[Stmt],
        own: &[BufferId],
        stages: u32,
    ) -> (BufferId, Vec<BufferId>) {
        let describe = |&tile: &BufferId| {
            let gathers =
                |copy: &Stmt| streamed(copy) == Some(tile) && matches!(copy.op, Op::AsyncCopy { .. });
            (cx.element_type(tile), cx.layout(tile).clone(), copies.iter().any(gathers))
        };
        let shape: Shape = (stages, own.iter().map(describe).collect());
        let is_movable = own.iter().all(|&tile| cx.kernel.buffers[tile].settled.is_none());
        let free = self
            .rings
            .iter()
            .find(|ring| is_movable && ring.shape == shape && !self.held.contains(&ring.tokens));
        if let Some(ring) = free {
            return (ring.tokens, ring.tiles.clone());
        }
        let tokens = cx.kernel.allocate("tokens", cx.span, Space::Shared, DType::U64, &[stages, 2]);
        cx.pin(tokens, Layout::row_major(&[stages, 2], Axis::Address), 8);
        let counter = cx.kernel.allocate("uses", cx.span, Space::Local, DType::I32, &[1]);
        cx.kernel.buffers[tokens].purpose = Purpose::Tokens(counter);
        own.iter().for_each(|&tile| add_stages(cx, tile, stages, Purpose::RingStages(tokens)));
        self.rings.push(Ring { shape, tokens, tiles: own.to_vec() });
        (tokens, own.to_vec())
    }

    /// Sends copies into a ring, and returns what each side does in their place. `later` is the rest of the block, last
    /// statement first; it gets the stage, and the release.
    fn ring(
        &mut self,
        cx: &mut Context,
        mut copies: Block,
        later: &mut Block,
        stages: u32,
    ) -> (Block, Block) {
        let mut own = Vec::new();
        copies
            .iter()
            .filter_map(streamed)
            .for_each(|tile| own.extend((!own.contains(&tile)).then_some(tile)));
        let (ring, buffers) = self.find_ring(cx, &copies, &own, stages);
        self.held.push(ring);
        for (&old, &new) in own.iter().zip(&buffers) {
            rename(&mut copies, old, new);
            rename(later, old, new);
        }
        copies.sort_by_key(|copy| matches!(copy.op, Op::AsyncCopy { .. }));
        let bits = copies.iter().filter_map(|copy| copy.op.regions().last()).map(|to| {
            to.extents.iter().map(|&extent| u64::from(extent)).product::<u64>()
                * u64::from(cx.element_type(to.buffer).bits())
        });
        let bytes = (bits.sum::<u64>() / 8).try_into().unwrap_or(u32::MAX);
        let Purpose::Tokens(counter) = cx.purpose(ring) else { unreachable!("it is a ring") };
        let counter = cx.register(counter, 0);

        // The counter holds twice the stage plus the parity, so it needs no division.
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
        use_stage(cx, &mut copies, &buffers, token.stage);
        use_stage(cx, later, &buffers, token.stage);
        let signal = |signal| Stmt { op: Op::Signal { signal, token }, span };
        let uses = |stmt: &Stmt| {
            visit::effects(std::slice::from_ref(stmt)).iter().any(|(buffer, _)| buffers.contains(buffer))
        };
        let last_use = later.iter().position(uses).unwrap_or(later.len());
        for side in later[last_use..]
            .iter_mut()
            .filter(|stmt| matches!(stmt.op, Op::If { .. }))
            .flat_map(|stmt| stmt.op.blocks_mut())
        {
            before_jumps(side, &signal(Signal::Release));
        }
        later.insert(last_use, signal(Signal::Release));
        let produce =
            [signal(Signal::Acquire(bytes)), Stmt { op: Op::FillStage { token, body: copies }, span }];
        ([&advance[..], &produce].concat(), [advance, vec![signal(Signal::Await)]].concat())
    }
}

/// The stages of a ring that stands between the `earlier` statements of its block and the `later` ones, which are last
/// first.
fn ring_stages(cx: &mut Context, around: Option<Pipelined>, earlier: &[Stmt], later: &[Stmt]) -> u32 {
    let stages = around.map_or(0, |asked| asked.stages.min(cx.config.plan.ring_stages));
    if let Some(asked) = around.filter(|asked| stages < asked.stages.min(STAGE_LIMIT)) {
        super::say_fewer_stages(cx, asked.span, stages);
    }
    // A GEMM that runs on into the next iteration holds its stage meanwhile, so it gets one more. So does a copy outside
    // the loops, which the producer can then make for the next tile.
    let is_gemm = |stmt: &&Stmt| accumulator(cx, &stmt.op).is_some();
    let holds = later.first().is_some_and(|last| is_gemm(&last))
        && !later.iter().skip_while(is_gemm).chain(earlier).any(|stmt| is_gemm(&stmt));
    let gains = if stages == 0 { cx.config.plan.persistent } else { holds && stages > 1 };
    (stages.max(1) + u32::from(gains && cx.config.plan.extra_stage)).min(STAGE_LIMIT)
}
