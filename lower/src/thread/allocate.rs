//! Shared memory allocation: packs buffers by lifetime. Two that are never live together may have the same addresses.
//!
//! ```text
//! xs  |-- K loop --|                       xs at 0
//! ws  |-- K loop --|                 ->    ws at 16384
//! out               |- epilogue -|         out at 0
//! ```

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use wavetile_ir::{BufferId, Diagnostic, Op, Space, Stmt, visit};
use wavetile_target_tags::TAGS;

use crate::{Context, Failure};

/// Every buffer suits the widest vector.
const ALIGNMENT: u32 = 16;

/// When each buffer of one space is live, counted in statements.
pub struct Lifetimes {
    space: Space,
    now: usize,
    /// The source of each statement, the first being statement 1.
    pub places: Vec<wavetile_ir::Span>,
    pub of: BTreeMap<BufferId, RangeInclusive<usize>>,
}

impl Lifetimes {
    pub fn of(cx: &Context, space: Space) -> Lifetimes {
        let mut lifetimes = Lifetimes { space, now: 0, places: Vec::new(), of: BTreeMap::new() };
        lifetimes.scan(cx, &cx.kernel.body);
        lifetimes
    }

    /// The buffers that are live at the moment when their sizes add up to the most.
    pub fn fullest(&self, size: impl Fn(BufferId) -> u64) -> Vec<BufferId> {
        let live_at = |time: usize| {
            self.of.iter().filter(move |(_, life)| life.contains(&time)).map(|(&buffer, _)| buffer)
        };
        let fullest = self
            .of
            .values()
            .map(|life| *life.start())
            .max_by_key(|&time| live_at(time).map(&size).sum::<u64>());
        fullest.into_iter().flat_map(live_at).collect()
    }

    fn include(&mut self, buffer: BufferId, times: RangeInclusive<usize>) {
        let life = self.of.entry(buffer).or_insert(times.clone());
        *life = *life.start().min(times.start())..=*life.end().max(times.end());
    }

    fn scan(&mut self, cx: &Context, block: &[Stmt]) {
        for stmt in block {
            self.now += 1;
            self.places.push(stmt.span);
            let start = self.now;
            if !matches!(stmt.op, Op::NoBarrier { .. }) {
                stmt.op.blocks().for_each(|inner| self.scan(cx, inner));
            }
            let is_loop = matches!(stmt.op, Op::For { .. } | Op::Loop { .. });
            let whole = is_loop || matches!(stmt.op, Op::NoBarrier { .. });
            for (buffer, _) in
                if whole { visit::effects(std::slice::from_ref(stmt)) } else { stmt.op.effects() }
            {
                // What a loop touches may be carried round to its next iteration, unless it is one statement's scratch.
                let stays_inside = is_loop
                    && cx.purpose(buffer).is_temporary()
                    && self.of.get(&buffer).is_some_and(|life| *life.start() > start);
                if cx.space(buffer) == self.space && !stays_inside {
                    // The hardware may still touch a ring's tokens after their last statement.
                    self.include(
                        buffer,
                        start..=if matches!(stmt.op, Op::Signal { .. }) { usize::MAX } else { self.now },
                    );
                }
            }
        }
    }
}

fn overlap<T: Ord>(a: &RangeInclusive<T>, b: &RangeInclusive<T>) -> bool {
    a.start() <= b.end() && b.start() <= a.end()
}

/// The bytes that each buffer gets.
pub fn place(cx: &Context, lifetimes: &Lifetimes) -> Vec<(BufferId, RangeInclusive<u64>)> {
    let mut buffers: Vec<_> = lifetimes.of.iter().collect();
    // What the script has placed goes first.
    buffers
        .sort_by_key(|&(&id, _)| (cx.kernel.buffers[id].address.is_none(), std::cmp::Reverse(cx.bytes(id))));
    let mut placed: Vec<(BufferId, RangeInclusive<u64>)> = Vec::new();
    for (&buffer, life) in buffers {
        if let Some(start) = cx.kernel.buffers[buffer].address.map(u64::from) {
            placed.push((buffer, start..=start + cx.bytes(buffer) - 1));
            continue;
        }
        let align = cx.kernel.buffers[buffer].pinned.unwrap_or(ALIGNMENT).into();
        let taken =
            || placed.iter().filter(|(other, _)| overlap(&lifetimes.of[other], life)).map(|(_, bytes)| bytes);
        let starts = taken().map(|bytes| (bytes.end() + 1).next_multiple_of(align)).chain([0]);
        let ranges = starts.map(|start| start..=start + cx.bytes(buffer).max(1) - 1);
        let lowest = ranges
            .filter(|range| !taken().any(|bytes| overlap(bytes, range)))
            .min_by_key(|range| *range.start());
        placed.push((buffer, lowest.expect("there is room after the last buffer")));
    }
    placed
}

/// The bytes that placed buffers need in all.
pub fn extent(placed: &[(BufferId, RangeInclusive<u64>)]) -> u64 {
    placed.iter().map(|(_, bytes)| bytes.end() + 1).max().unwrap_or(0)
}

pub fn run(cx: &mut Context) -> Result<(), Failure> {
    let lifetimes = Lifetimes::of(cx, Space::Shared);
    let placed = place(cx, &lifetimes);
    let needed = extent(&placed);
    if needed > cx.target().architecture.shared_bytes.into() {
        return Err(Failure::SharedMemory(too_large(cx, &lifetimes, needed)));
    }
    // LLVM may widen a read to the whole of its aligned vector.
    cx.kernel.execution.shared_bytes = (needed as u32).next_multiple_of(ALIGNMENT);
    for (buffer, bytes) in placed {
        cx.kernel.buffers[buffer].address = Some(*bytes.start() as u32);
    }
    Ok(())
}

/// `65536` as `65,536`.
pub fn grouped(number: u64) -> String {
    if number < 1000 {
        number.to_string()
    } else {
        format!("{},{:03}", grouped(number / 1000), number % 1000)
    }
}

/// Shows the buffers that are live at the fullest moment.
fn too_large(cx: &Context, lifetimes: &Lifetimes, needed: u64) -> Diagnostic {
    let live = lifetimes.fullest(|buffer| cx.bytes(buffer));
    let (target, available) = (cx.target(), cx.target().architecture.shared_bytes.into());
    let message = format!(
        "this kernel needs {} bytes of shared memory, and {target} has {}",
        grouped(needed),
        grouped(available)
    );
    let mut diagnostic = Diagnostic::new(cx.kernel.buffers[live[0]].span, message);
    for (place, &buffer) in live.iter().enumerate() {
        let data = &cx.kernel.buffers[buffer];
        let purpose =
            if cx.purpose(buffer).is_temporary() { format!(" for {}", data.name) } else { String::new() };
        let together = if place == 0 { "" } else { ", live at the same time" };
        diagnostic =
            diagnostic.label(data.span, format!("{} bytes{purpose}{together}", grouped(cx.bytes(buffer))));
    }
    let roomier = TAGS.iter().find(|tag| {
        tag.architecture.vendor == target.architecture.vendor
            && u64::from(tag.architecture.shared_bytes) >= needed
    });
    diagnostic.help(match roomier {
        Some(tag) => format!(
            "use smaller tiles, or compile for {} ({} bytes)",
            tag.name,
            grouped(tag.architecture.shared_bytes.into())
        ),
        None => "use smaller tiles".to_owned(),
    })
}
