//! Ping-pong and interleaving: the schedules that keep CDNA's matrix unit busy through the barriers and LDS reads of a loop that ends in GEMMs.
//!
//! An iteration's matrix instructions are cut into clusters `c0..c3`, with the reads `r0..r3` that each needs. The last
//! cluster is put off into the next iteration, where it covers the copies; the first iteration runs it on zeros.
//!
//! Eight waves, two on each SIMD, play *ping-pong*. Barriers part memory from matrix work, and half of the waves run
//! one barrier behind, so that one wave of a SIMD multiplies while the other moves data:
//!
//! ```text
//! waves 0-3:    copies | c3     | r0 | c0 | r1 | c1 | r2 r3 | c2    |
//! waves 4-7:           | copies | c3 | r0 | c0 | r1 | c1    | r2 r3 | c2
//! ```
//!
//! No two memory regions ever run together, so they keep the order that the loop's own barriers gave them.
//!
//! Any other number of waves *interleaves*: each wave reads one cluster ahead, between its matrix instructions.

use rustc_hash::{FxHashMap, FxHashSet};
use wavetile_ir::analysis::{has_continue, has_jump};
use wavetile_ir::visit::{self, Effect};
use wavetile_ir::{Binary, Block, DType, Diagnostic, ExprId, Op, Schedule, Space, Stmt, Var};
use wavetile_lower::{Context, Remark};

use super::lds_prefetch::{is_read, operands, pin, product};
use crate::op;
use crate::target_tags::{Features, register_limit};

const CLUSTERS: usize = 4;
/// With fewer matrix instructions in a cluster, ping-pong's barriers cost more than they hide.
const LEAST_FOR_PING_PONG: usize = 8;
/// In fewer iterations, the cluster that runs on zeros costs more than is gained.
const LEAST_ITERATIONS: i128 = 6;
/// Registers for addresses and the like.
const SPARE_REGISTERS: u32 = 24;

#[derive(Default)]
struct Cluster {
    reads: Block,
    /// A block for each matrix instruction.
    products: Block,
}

/// An iteration, taken apart.
struct Iteration {
    /// The scalar statements that may end the loop before the iteration has done anything.
    exit: Block,
    /// What comes before the last barrier, and what comes between it and the first read.
    head: Block,
    middle: Block,
    clusters: Vec<Cluster>,
}

pub fn run(cx: &mut Context) -> Result<(), Diagnostic> {
    let room = register_limit(cx).saturating_sub(cx.peak_registers() + SPARE_REGISTERS);
    cx.rewrite(|cx, op| {
        match op {
            Op::For { var, count, schedule: Schedule::Pipelined(stages), body }
                if body.iter().any(|stmt| product(stmt).is_some()) =>
            {
                let mut declined = Vec::new();
                let chosen = schedule(cx, (var, count, stages), body, room, &mut declined).to_owned();
                if Features::of(cx.target()).has_mfma {
                    cx.report.remarks.push((cx.span, Remark::Pipelining { chosen, declined }));
                }
            }
            op => cx.emit(op),
        }
        Ok(())
    })
}

/// Emits a loop, given by its index, count and stages, with the best schedule that it allows, and says which that is.
fn schedule(
    cx: &mut Context,
    (var, count, stages): (Var, ExprId, u32),
    body: Block,
    room: u32,
    declined: &mut Vec<(&'static str, String)>,
) -> &'static str {
    const PLAIN: &str = "each iteration reads its operands a few matrix instructions ahead";
    let is_long = cx.facts(count).high >= LEAST_ITERATIONS;
    let found =
        Iteration::of(cx, &body).and_then(|found| is_long.then_some(found).ok_or("the loop is too short"));
    let mut iteration = match found {
        Ok(iteration) => iteration,
        Err(reason) => {
            declined.extend(["ping-pong", "interleaving"].map(|name| (name, reason.to_owned())));
            cx.emit(Op::For { var, count, schedule: Schedule::Pipelined(stages), body });
            return PLAIN;
        }
    };
    // Unroll by the stage count or peel the masked iterations, but not both, which would triple the code.
    let is_async = visit::any(&body, &mut |stmt| matches!(stmt.op, Op::AsyncCopy { .. }));
    let schedule = Schedule::Steady { unroll: if is_async { stages } else { 1 }, unmasked: !is_async };
    let objection = iteration.objection_to_ping_pong(cx);
    declined.extend(objection.map(|reason| ("ping-pong", reason.to_owned())));
    let is_ping_pong = objection.is_none();
    if !Features::of(cx.target()).has_mfma || !is_ping_pong && iteration.interleaved_registers(cx) > room {
        declined.push(("interleaving", "there are too few registers to read a cluster ahead".to_owned()));
        cx.emit(Op::For { var, count, schedule, body });
        return PLAIN;
    }
    let last = iteration.put_off(cx);
    let again = visit::instantiate(&last, cx, &mut FxHashMap::default());
    let body = cx.block(|cx| {
        cx.emit_all(std::mem::take(&mut iteration.exit));
        if is_ping_pong { iteration.ping_pong(cx, again) } else { iteration.interleave(cx, again) }
    });
    if is_ping_pong {
        barrier(cx);
        lag(cx, true);
    }
    cx.emit(Op::For { var, count, schedule, body });
    if is_ping_pong {
        lag(cx, false);
    }
    cx.emit_all(last);
    if is_ping_pong {
        "ping-pong: half of the waves multiply while the others move data"
    } else {
        "interleaving: LDS reads go between the matrix instructions, a quarter of an iteration ahead"
    }
}

fn touches(cx: &Context, stmt: &Stmt, space: Space, effect: Effect) -> bool {
    visit::effects(std::slice::from_ref(stmt))
        .iter()
        .any(|&(buffer, found)| cx.space(buffer) == space && found == effect)
}

fn is_barrier(stmt: &Stmt) -> bool {
    matches!(stmt.op, Op::Barrier { .. })
}

/// The statements, out of their [`Op::NoBarrier`] blocks.
fn flattened(block: &[Stmt]) -> Block {
    block
        .iter()
        .flat_map(
            |stmt| if let Op::NoBarrier { body } = &stmt.op { flattened(body) } else { vec![stmt.clone()] },
        )
        .collect()
}

fn barrier(cx: &mut Context) {
    pin(cx);
    cx.emit(Op::Barrier { global: false });
    pin(cx);
}

/// Has the second half of the waves fall one barrier behind, or the first half wait for them.
fn lag(cx: &mut Context, begins: bool) {
    let (thread, half) = (cx.thread(), cx.kernel.threads / 2);
    let half = cx.i32(half);
    let first = cx.call(op::FIRST_LANE, &[thread], &[DType::I32.into()])[0];
    let waits = if begins { cx.binary(Binary::Le, half, first) } else { cx.binary(Binary::Lt, first, half) };
    cx.when(waits, |cx| drop(cx.call(op::BARRIER, &[], &[])));
}

/// Emits memory work with these products spread evenly between its accesses, the accesses early.
fn spread(cx: &mut Context, memory: Block, products: Block) {
    let is_access = |cx: &Context, stmt: &Stmt| {
        matches!(stmt.op, Op::AsyncCopy { .. })
            || stmt.op.accesses().any(|access| cx.space(access.buffer) != Space::Local)
    };
    let accesses = memory.iter().filter(|stmt| is_access(cx, stmt)).count();
    let (share, mut products) = ((products.len() / (2 * accesses).max(1)).max(1), products.into_iter());
    for stmt in memory {
        if is_access(cx, &stmt) {
            pin(cx);
            cx.emit_all(products.by_ref().take(share).collect());
            pin(cx);
        }
        cx.emit_all(vec![stmt]);
    }
    pin(cx);
    cx.emit_all(products.collect());
    pin(cx);
}

impl Iteration {
    fn of(cx: &Context, body: &[Stmt]) -> Result<Iteration, &'static str> {
        const NOT_LAST: &str =
            "the loop does not end in 8 or more matrix instructions that read shared tiles";
        let last_barrier = body.iter().rposition(is_barrier).ok_or(NOT_LAST)?;
        let start =
            body.iter().rposition(|stmt| !is_read(cx, stmt) && product(stmt).is_none()).ok_or(NOT_LAST)? + 1;
        let (before, tail) = body.split_at(start);
        let total = tail.iter().filter_map(product).count();
        let sums: FxHashSet<_> = visit::effects(tail)
            .into_iter()
            .filter(|(_, effect)| *effect == Effect::Write)
            .map(|(buffer, _)| buffer)
            .collect();
        let disturbs = |stmt: &Stmt| stmt.op.effects().iter().any(|(buffer, _)| sums.contains(buffer));
        if total < 2 * CLUSTERS {
            return Err(NOT_LAST);
        }
        if visit::any(before, &mut { disturbs })
            || tail.iter().any(|stmt| is_read(cx, stmt) && disturbs(stmt))
        {
            return Err("the next iteration needs the accumulator before its last GEMMs");
        }
        let exits =
            before.iter().rposition(|stmt| has_jump(std::slice::from_ref(stmt))).map_or(0, |place| place + 1);
        let (barriers, exit): (Block, Block) = before[..exits].iter().cloned().partition(is_barrier);
        let is_scalar = |stmt: &Stmt| {
            !is_barrier(stmt)
                && stmt.op.effects().iter().all(|&(buffer, effect)| {
                    cx.space(buffer) == Space::Local
                        || (cx.space(buffer), effect) == (Space::Global, Effect::Read)
                })
        };
        if exits > last_barrier
            || has_continue(&exit)
            || barriers.iter().any(|barrier| barrier.op == Op::Barrier { global: true })
            || visit::any(&exit, &mut |stmt| !is_scalar(stmt))
        {
            return Err("the loop has a `continue`, or a `break` that is not at its top");
        }
        let (mut clusters, mut done) = ((0..CLUSTERS).map(|_| Cluster::default()).collect::<Vec<_>>(), 0);
        for stmt in tail {
            let cluster = &mut clusters[(done * CLUSTERS / total).min(CLUSTERS - 1)];
            if is_read(cx, stmt) { &mut cluster.reads } else { &mut cluster.products }.push(stmt.clone());
            done += usize::from(!is_read(cx, stmt));
        }
        Ok(Iteration {
            exit,
            head: [barriers, flattened(&before[exits..=last_barrier])].concat(),
            middle: flattened(&before[last_barrier + 1..]),
            clusters,
        })
    }

    /// Ping-pong drops the head's barriers, so nothing in the head may need them against the rest of it.
    fn objection_to_ping_pong(&self, cx: &Context) -> Option<&'static str> {
        let orders = |stmt: &Stmt| {
            let holds_barrier = stmt.op.blocks().any(|inner| visit::any(inner, &mut is_barrier));
            holds_barrier || stmt.op == Op::Barrier { global: true }
        };
        let epochs = self.head.split(is_barrier);
        let writing =
            epochs.filter(|epoch| epoch.iter().any(|stmt| touches(cx, stmt, Space::Shared, Effect::Write)));
        let reads = |stmt| {
            [Effect::Read, Effect::Atomic].into_iter().any(|effect| touches(cx, stmt, Space::Shared, effect))
        };
        if cx.kernel.threads != 8 * cx.target().architecture.wave_size {
            Some("it takes 512 threads")
        } else if self.clusters[0].products.len() < LEAST_FOR_PING_PONG {
            Some("a wave has fewer than 32 matrix instructions in an iteration")
        } else if writing.count() > 1
            || self.head.iter().any(reads)
            || self.head.iter().chain(&self.middle).any(orders)
        {
            Some("the work before the GEMMs needs barriers of its own")
        } else {
            None
        }
    }

    /// The most registers that the operands of two neighbouring clusters fill.
    fn interleaved_registers(&self, cx: &Context) -> u32 {
        let pair = |first: usize| {
            let products =
                [first, (first + 1) % CLUSTERS].into_iter().flat_map(|index| &self.clusters[index].products);
            let distinct: FxHashSet<_> = products.flat_map(|stmt| operands(cx, stmt)).collect();
            distinct.into_iter().map(|operand| cx.ty(operand).bytes().div_ceil(4)).sum()
        };
        (0..CLUSTERS).map(pair).max().unwrap_or(0)
    }

    /// Has the last cluster keep its operands, in place of multiplying them. Emits their first values, and returns the
    /// loads and products that finish the work.
    fn put_off(&mut self, cx: &mut Context) -> Block {
        let last = self.clusters.last_mut().expect("there are clusters");
        let (mut products, mut replaced, mut loads) =
            (std::mem::take(&mut last.products), FxHashMap::default(), Vec::new());
        for operand in products.iter().flat_map(|stmt| operands(cx, stmt)).collect::<Vec<_>>() {
            if replaced.contains_key(&operand) {
                continue;
            }
            let ty = cx.ty(operand);
            let held = cx.kernel.allocate("put off", cx.span, Space::Local, ty.dtype, &[ty.length]);
            let (held, zero) = (cx.register(held, 0), cx.zero(ty));
            cx.emit(Op::Store { to: held.clone(), value: zero });
            last.products.push(Stmt { op: Op::Store { to: held.clone(), value: operand }, span: cx.span });
            loads.extend(cx.block(|cx| {
                replaced.insert(operand, cx.load(held, ty.length));
            }));
        }
        visit::walk_mut(&mut products, &mut |stmt| {
            stmt.op.exprs_mut(|expr| *expr = replaced.get(expr).copied().unwrap_or(*expr))
        });
        [loads, products].concat()
    }

    fn ping_pong(mut self, cx: &mut Context, put_off: Block) {
        // The loads from global memory are shared between the first two regions, as far as order allows.
        self.head.retain(|stmt| !is_barrier(stmt));
        let is_copy = |stmt: &Stmt| matches!(stmt.op, Op::AsyncCopy { .. });
        let is_bound = |stmt: &Stmt| {
            let effects = visit::effects(std::slice::from_ref(stmt));
            matches!(stmt.op, Op::AsyncWait { .. })
                || !is_copy(stmt) && effects.iter().any(|&(buffer, _)| cx.space(buffer) == Space::Shared)
        };
        let earliest = self.head.iter().rposition(is_bound).map_or(0, |place| place + 1);
        let latest = self.head.len() + self.middle.iter().position(is_bound).unwrap_or(self.middle.len());
        let mut first = [self.head, self.middle].concat();
        let loads: Vec<_> = (earliest..latest)
            .filter(|&place| touches(cx, &first[place], Space::Global, Effect::Read))
            .collect();
        let second = first.split_off(loads.get(loads.len().div_ceil(2)).copied().unwrap_or(latest));

        let last = self.clusters.pop().expect("there are clusters");
        self.clusters[0].reads.splice(..0, second);
        self.clusters[CLUSTERS - 2].reads.extend([last.reads, last.products].concat());
        for Cluster { reads, products } in
            std::iter::once(Cluster { reads: first, products: put_off }).chain(self.clusters)
        {
            let [low, high] = [0, 1].map(|priority| cx.int(DType::I16, priority));
            cx.call(op::PRIORITY, &[low], &[]);
            cx.emit_all(reads);
            pin(cx);
            cx.call(op::PRIORITY, &[high], &[]);
            barrier(cx);
            cx.emit_all(products);
            pin(cx);
            // Nothing is pending, and a wait would take a turn from the matrix unit.
            cx.call(op::BARRIER, &[], &[]);
            cx.call(op::ORDER, &[], &[]);
            pin(cx);
        }
    }

    fn interleave(mut self, cx: &mut Context, mut put_off: Block) {
        let mut products =
            put_off.split_off(put_off.iter().position(|stmt| product(stmt).is_some()).unwrap_or(0));
        cx.emit_all(put_off);
        // Half of what was put off covers the copies, and half the first reads.
        let writes = self.head.iter().any(|stmt| touches(cx, stmt, Space::Shared, Effect::Write));
        let mut running = products.split_off(if writes { products.len() / 2 } else { 0 });
        let last_barrier = self.head.split_off(self.head.len() - 1);
        spread(cx, self.head, products);
        cx.emit_all(last_barrier);
        pin(cx);
        // Asynchronous copies can wait for the first reads, which the products are waiting for.
        let copies =
            self.middle.iter().rev().take_while(|stmt| matches!(stmt.op, Op::AsyncCopy { .. })).count();
        let mut copies = self.middle.split_off(self.middle.len() - copies);
        cx.emit_all(self.middle);
        for (index, Cluster { mut reads, products }) in self.clusters.into_iter().enumerate() {
            if index == 0 {
                pin(cx);
                cx.emit_all(std::mem::replace(&mut reads, std::mem::take(&mut copies)));
            }
            spread(cx, reads, std::mem::replace(&mut running, products));
        }
        cx.emit_all(running);
    }
}
