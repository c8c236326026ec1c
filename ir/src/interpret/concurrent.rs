//! Runs a workgroup whose threads wait for each other by hand, so that roles make progress side by side.
//!
//! Threads that are at the same statement are a *strand*. A branch splits one, and strands join when they meet again.
//! Of those that can go on, the one that is earliest in the program does, so a kernel in which no thread has to wait
//! runs exactly as in lockstep. If none can, that is a deadlock.

use std::cmp::Ordering;
use std::ops::Range;

use cranelift_entity::SecondaryMap;
use rustc_hash::{FxHashMap, FxHashSet};

use super::workgroup::{Fault, Value, Workgroup};
use crate::number::decode_int;
use crate::synchronization::{MAX_ARRIVALS, NAMED_BARRIERS};
use crate::{BufferId, DType, ExprId, Op, Stmt, SyncKind, Synchronization, Var, visit};

/// An `mbarrier`, or a named barrier.
#[derive(Clone, Copy, Default)]
pub(super) struct Barrier {
    /// The arrivals that end a phase, and those so far.
    wanted: u32,
    arrived: u32,
    /// The bytes that the script has announced. Its copies announce and bring their own, so nothing brings these.
    bytes: u64,
    /// The phases that have ended.
    phases: u64,
}

/// The barriers of a workgroup, by buffer and index. Named ones have no buffer.
pub(super) type Barriers = FxHashMap<(Option<BufferId>, i128), Barrier>;

/// A place in a block.
#[derive(Clone)]
struct Frame<'a> {
    block: &'a [Stmt],
    /// The iteration of a loop, or the side of a branch.
    turn: i128,
    at: usize,
}

#[derive(Clone)]
struct Strand<'a> {
    threads: Vec<usize>,
    /// The outermost first. Each but the last is at the statement that holds the next.
    frames: Vec<Frame<'a>>,
    vars: SecondaryMap<Var, Value>,
}

impl<'a> Strand<'a> {
    fn order(&self, other: &Strand) -> Ordering {
        let place = |frame: &Frame| (frame.turn, frame.at);
        self.frames.iter().map(place).cmp(other.frames.iter().map(place))
    }

    fn top(&mut self) -> &mut Frame<'a> {
        self.frames.last_mut().expect("a strand that has ended is dropped")
    }

    fn stmt(&self) -> Option<&'a Stmt> {
        self.frames.last().and_then(|frame| frame.block.get(frame.at))
    }

    /// The threads of the innermost role, if it is in one.
    fn role(&self) -> Option<&'a Range<u32>> {
        self.frames.iter().rev().skip(1).find_map(|frame| match &frame.block[frame.at].op {
            Op::Role { threads, .. } => Some(threads),
            _ => None,
        })
    }

    /// Moves the threads that pass a test to a strand of their own.
    fn split(&mut self, test: impl Fn(usize) -> bool) -> Option<Strand<'a>> {
        let (threads, rest): (Vec<_>, _) = self.threads.iter().partition(|&&thread| test(thread));
        self.threads = rest;
        if threads.is_empty() {
            return None;
        }
        let vars = if self.threads.is_empty() {
            std::mem::replace(&mut self.vars, SecondaryMap::with_default(Value::Uniform(0)))
        } else {
            self.vars.clone()
        };
        Some(Strand { threads, frames: self.frames.clone(), vars })
    }

    fn enter(mut self, block: &'a [Stmt], turn: i128) -> Strand<'a> {
        self.frames.push(Frame { block, turn, at: 0 });
        self
    }

    fn join(&mut self, other: Strand, count: usize) {
        for (var, theirs) in other.vars.iter() {
            let is_same = match (&self.vars[var], theirs) {
                (Value::Uniform(own), Value::Uniform(theirs)) => own == theirs,
                (Value::Varying(own), Value::Varying(theirs)) => std::rc::Rc::ptr_eq(own, theirs),
                _ => false,
            };
            if !is_same {
                let mut each: Vec<u64> = (0..count).map(|thread| self.vars[var].at(thread)).collect();
                other.threads.iter().for_each(|&thread| each[thread] = theirs.at(thread));
                self.vars[var] = Value::Varying(each.into());
            }
        }
        self.threads.extend(other.threads);
        self.threads.sort_unstable();
    }
}

/// Whether a kernel's threads may have to run out of program order.
pub(super) fn is_concurrent(body: &[Stmt]) -> bool {
    visit::any(body, &mut |stmt| matches!(&stmt.op, Op::Sync(step) if step.kind.blocks()))
}

fn is_collective(op: &Op) -> bool {
    matches!(op, Op::Parallel { .. } | Op::Tile { .. } | Op::Scope { .. } | Op::Barrier { .. })
}

struct Scheduler<'a, 'w> {
    workgroup: &'w mut Workgroup<'a>,
    /// In the order of their places.
    strands: Vec<Strand<'a>>,
    /// The statements with blocks in which a thread may have to wait, or from which it may jump.
    entered: FxHashSet<*const Stmt>,
    /// For each thread that waits at a named barrier: which one, and the phases that had ended when it arrived.
    named: Vec<Option<(i128, u64)>>,
}

pub(super) fn run<'a>(workgroup: &mut Workgroup<'a>, body: &'a [Stmt]) -> Fault {
    let mut entered = FxHashSet::default();
    visit::walk(body, &mut |stmt| {
        let own = std::slice::from_ref(stmt);
        let mut may_wait =
            |inner: &Stmt| is_collective(&inner.op) || matches!(inner.op, Op::Sync(_) | Op::Shuffle { .. });
        if !is_collective(&stmt.op) && (visit::any(own, &mut may_wait) || crate::analysis::has_jump(own)) {
            entered.insert(std::ptr::from_ref(stmt));
        }
    });
    let (count, vars) = (workgroup.threads, workgroup.vars.clone());
    let all = Strand { threads: (0..count).collect(), frames: Vec::new(), vars }.enter(body, 0);
    let mut scheduler = Scheduler { workgroup, strands: vec![all], entered, named: vec![None; count] };
    while !scheduler.strands.is_empty() {
        scheduler.advance()?;
    }
    Ok(())
}

impl<'a> Scheduler<'a, '_> {
    fn add(&mut self, strand: Strand<'a>) {
        if strand.threads.is_empty() || strand.frames.is_empty() {
            return;
        }
        match self.strands.binary_search_by(|known| known.order(&strand)) {
            Ok(place) => self.strands[place].join(strand, self.workgroup.threads),
            Err(place) => self.strands.insert(place, strand),
        }
    }

    /// Takes one step with the earliest strand that can.
    fn advance(&mut self) -> Fault {
        for place in 0..self.strands.len() {
            let mut strand = self.strands.remove(place);
            std::mem::swap(&mut self.workgroup.vars, &mut strand.vars);
            let ready = self.ready(&strand);
            std::mem::swap(&mut self.workgroup.vars, &mut strand.vars);
            let ready = ready?;
            let going = strand
                .split(|thread| ready.as_ref().is_none_or(|ready| ready.binary_search(&thread).is_ok()));
            if !strand.threads.is_empty() {
                self.strands.insert(place, strand);
            }
            if let Some(going) = going {
                return self.step(going);
            }
        }
        Err(self.deadlock())
    }

    /// Those of a strand's threads that can take their next step, or `None` for all.
    fn ready(&mut self, strand: &Strand<'a>) -> Fault<Option<Vec<usize>>> {
        let (Some(stmt), threads) = (strand.stmt(), &strand.threads) else { return Ok(None) };
        self.workgroup.span = stmt.span;
        Ok(match &stmt.op {
            op if is_collective(op) => {
                (threads.len() < strand.role().map_or(self.workgroup.threads, Range::len)).then(Vec::new)
            }
            // The lanes that it reads may be on their way.
            Op::Shuffle { width, .. } => {
                let group = |thread: usize| thread / *width as usize;
                let earlier = self.strands.iter().filter(|other| other.order(strand).is_lt());
                let late: FxHashSet<_> =
                    earlier.flat_map(|other| &other.threads).map(|&thread| group(thread)).collect();
                Some(threads.iter().copied().filter(|&thread| !late.contains(&group(thread))).collect())
            }
            Op::Sync(step @ Synchronization { kind: SyncKind::Wait, .. }) => {
                let mut ready = Vec::new();
                for (thread, [index, parity]) in self.workgroup.operands(step, threads)? {
                    let phases = self.workgroup.barrier(step.barriers, index)?.phases;
                    ready.extend((phases & 1 != parity as u64 & 1).then_some(thread));
                }
                Some(ready)
            }
            Op::Sync(Synchronization { kind: SyncKind::NamedWait, .. }) => {
                let barriers = &self.workgroup.barriers;
                let goes = |&thread: &usize| {
                    self.named[thread].is_none_or(|(id, ended)| barriers[&(None, id)].phases > ended)
                };
                Some(threads.iter().copied().filter(goes).collect())
            }
            _ => None,
        })
    }

    fn eval(&mut self, strand: &mut Strand, id: ExprId) -> Value {
        std::mem::swap(&mut self.workgroup.vars, &mut strand.vars);
        let value = self.workgroup.eval(id, &strand.threads);
        std::mem::swap(&mut self.workgroup.vars, &mut strand.vars);
        value
    }

    fn step(&mut self, mut strand: Strand<'a>) -> Fault {
        let Some(stmt) = strand.stmt() else {
            let turn = strand.top().turn;
            strand.frames.pop();
            return match strand.stmt().map(|stmt| &stmt.op) {
                Some(Op::For { .. } | Op::Loop { .. }) => self.iterate(strand, turn + 1),
                _ => {
                    self.pass(strand);
                    Ok(())
                }
            };
        };
        let is_entered = self.entered.contains(&std::ptr::from_ref(stmt));
        match &stmt.op {
            Op::For { .. } | Op::Loop { .. } if is_entered => return self.iterate(strand, 0),
            Op::If { condition, then, otherwise } if is_entered => {
                let condition = self.eval(&mut strand, *condition);
                if let Some(taken) = strand.split(|thread| condition.at(thread) != 0) {
                    self.add(taken.enter(then, 0));
                }
                self.add(strand.enter(otherwise, 1));
            }
            Op::Role { threads, body } if is_entered => {
                if let Some(inside) = strand.split(|thread| threads.contains(&(thread as u32))) {
                    self.add(inside.enter(body, 0));
                }
                self.pass(strand);
            }
            Op::Async { body, .. } if is_entered => self.add(strand.enter(body, 0)),
            Op::Break | Op::Continue => {
                let is_loop =
                    |frame: &Frame| matches!(frame.block[frame.at].op, Op::For { .. } | Op::Loop { .. });
                let depth = strand.frames.iter().rposition(is_loop).expect("a jump is in a loop");
                strand.frames.truncate(depth + if stmt.op == Op::Break { 1 } else { 2 });
                let top = strand.top();
                top.at = if stmt.op == Op::Break { top.at + 1 } else { top.block.len() };
                self.add(strand);
            }
            Op::Sync(step @ Synchronization { kind: SyncKind::NamedWait, .. }) => {
                if let Some(done) = strand.split(|thread| self.named[thread].is_some()) {
                    done.threads.iter().for_each(|&thread| self.named[thread] = None);
                    self.pass(done);
                }
                if !strand.threads.is_empty() {
                    std::mem::swap(&mut self.workgroup.vars, &mut strand.vars);
                    for (thread, [id, count]) in self.workgroup.operands(step, &strand.threads)? {
                        self.named[thread] = Some((id, self.workgroup.arrive_by_name(id, count)?));
                    }
                    std::mem::swap(&mut self.workgroup.vars, &mut strand.vars);
                    self.add(strand);
                }
            }
            _ => {
                self.workgroup.together = strand.role().map_or(self.workgroup.threads, Range::len);
                std::mem::swap(&mut self.workgroup.vars, &mut strand.vars);
                self.workgroup.block(std::slice::from_ref(stmt), &mut strand.threads, &mut Vec::new())?;
                std::mem::swap(&mut self.workgroup.vars, &mut strand.vars);
                self.pass(strand);
            }
        }
        Ok(())
    }

    /// Moves a strand past its statement.
    fn pass(&mut self, mut strand: Strand<'a>) {
        if let Some(frame) = strand.frames.last_mut() {
            frame.at += 1;
        }
        self.add(strand);
    }

    /// Starts an iteration of the loop that a strand is at, in the threads that have it.
    fn iterate(&mut self, mut strand: Strand<'a>, turn: i128) -> Fault {
        let stmt = strand.stmt().expect("it is at a loop");
        self.workgroup.span = stmt.span;
        self.workgroup.step(1)?;
        if let Op::For { var, count, .. } = stmt.op {
            let (dtype, count) = (self.workgroup.kernel.exprs.dtype(count), self.eval(&mut strand, count));
            if let Some(done) = strand.split(|thread| turn >= decode_int(dtype, count.at(thread))) {
                self.pass(done);
            }
            strand.vars[var] = Value::Uniform(turn as u64);
        }
        self.add(strand.enter(stmt.op.blocks().next().expect("a loop has a body"), turn));
        Ok(())
    }

    /// Says who waits where, and points at the first that waits for a barrier.
    fn deadlock(&mut self) -> String {
        let mut waits = Vec::new();
        for strand in self.strands.clone().into_iter().rev() {
            let stmt = strand.stmt().expect("only a statement can hold up a strand");
            let what = match &stmt.op {
                Op::Sync(step) => {
                    (self.workgroup.span, self.workgroup.vars) = (stmt.span, strand.vars);
                    let index = self.workgroup.operands(step, &strand.threads).map_or(0, |all| all[0].1[0]);
                    let Barrier { wanted, arrived, bytes, .. } =
                        self.workgroup.barriers[&(step.barriers, index)];
                    let name = match step.barriers {
                        Some(buffer) => format!("`{}[{index}]`", self.workgroup.kernel.buffers[buffer].name),
                        None => format!("named barrier {index}"),
                    };
                    let bytes = if bytes > 0 {
                        format!(" and expects {bytes} bytes that no copy brings")
                    } else {
                        String::new()
                    };
                    format!("{name}, which has {arrived} of its {wanted} arrivals{bytes}")
                }
                _ => "the other threads".to_owned(),
            };
            let (first, last) = (strand.threads[0], strand.threads[strand.threads.len() - 1]);
            waits.push(format!("threads {first} to {last} wait in line {} for {what}", stmt.span.line));
        }
        waits.reverse();
        waits.truncate(4);
        format!("deadlock: {}", waits.join("; "))
    }
}

impl Workgroup<'_> {
    /// Each thread with the first two operands of a step.
    fn operands(&mut self, step: &Synchronization, active: &[usize]) -> Fault<Vec<(usize, [i128; 2])>> {
        let values = [0, 1]
            .map(|place| step.operands.get(place).map_or(Value::Uniform(0), |&id| self.eval(id, active)));
        let own = |&thread: &usize| {
            (thread, values.each_ref().map(|value| decode_int(DType::I32, value.at(thread))))
        };
        let all: Vec<_> = active.iter().map(own).collect();
        if let Some(buffer) = step.barriers
            && let Some((_, [index, _])) =
                all.iter().find(|(_, [index, _])| !(0..self.windows[buffer].shape[0].into()).contains(index))
        {
            return Err(self.outside(buffer, &[*index as i64]));
        }
        Ok(all)
    }

    fn barrier(&mut self, buffer: Option<BufferId>, index: i128) -> Fault<&mut Barrier> {
        self.barriers.get_mut(&(buffer, index)).ok_or_else(|| "nothing has started this barrier".to_owned())
    }

    /// Arrives at a named barrier, and gives the phases that had ended.
    fn arrive_by_name(&mut self, id: i128, count: i128) -> Fault<u64> {
        if !(0..NAMED_BARRIERS.into()).contains(&id) || !(1..=self.threads as i128).contains(&count) {
            return Err(format!("there is no named barrier {id} for {count} threads"));
        }
        let barrier = self.barriers.entry((None, id)).or_default();
        if barrier.arrived > 0 && i128::from(barrier.wanted) != count {
            return Err(format!(
                "named barrier {id} is waiting for {} threads, and this says {count}",
                barrier.wanted
            ));
        }
        let ended = barrier.phases;
        barrier.wanted = count as u32;
        barrier.arrive();
        Ok(ended)
    }

    /// Takes a step that need not wait. Asynchronous work is done at once, so waits for that are among them.
    pub(super) fn synchronize(&mut self, step: &Synchronization, active: &[usize]) -> Fault {
        for (_, [first, second]) in self.operands(step, active)? {
            match step.kind {
                SyncKind::Init => {
                    self.barriers.insert(
                        (step.barriers, first),
                        Barrier { wanted: second as u32, ..Barrier::default() },
                    );
                }
                SyncKind::Arrive | SyncKind::ArriveAfterCopies => {
                    self.barrier(step.barriers, first)?.arrive()
                }
                SyncKind::Expect if !(0..=MAX_ARRIVALS.into()).contains(&second) => {
                    return Err(format!("a barrier cannot expect {second} bytes"));
                }
                SyncKind::Expect => self.barrier(step.barriers, first)?.bytes += second as u64,
                SyncKind::NamedArrive => _ = self.arrive_by_name(first, second)?,
                _ => break,
            }
        }
        Ok(())
    }
}

impl Barrier {
    fn arrive(&mut self) {
        self.arrived = self.arrived.saturating_add(1);
        if self.arrived == self.wanted && self.bytes == 0 {
            (self.arrived, self.phases) = (0, self.phases + 1);
        }
    }
}
