//! Arranges each shared buffer for the fewest bank conflicts over all of its readers and writers.
//!
//! ```text
//! xs[row * 64 + chunk * 8]    ->    xs[row * 64 + (chunk ^ row % 8) * 8]
//! ```
//!
//! The search tries the forms that keep every vector whole: XORs of higher address bits into lower ones where
//! rows are a power of two long, and padding after every so many rows where they are not. An XOR needs a register for
//! each address that differs in its bits, so a back end that is short of registers may allow memory for padding.

use rustc_hash::FxHashMap;
use wavetile_ir::{
    Axis, Binary, BufferId, DType, Diagnostic, Digit, Expr, ExprId, Exprs, Layout, Op, Purpose, Space, Stmt,
    number,
};
use wavetile_target_tags::Banks;

use crate::thread::allocate::Lifetimes;
use crate::{AsyncCopies, Context};

/// For each `(period, gap)`, `gap` elements are left out after every `period`.
type Padding = Vec<(u32, u32)>;
type Paddings = FxHashMap<BufferId, Padding>;

/// One instruction, as the first wave runs it.
#[derive(PartialEq, Eq, Hash)]
struct Pattern {
    /// Each lane's offset in elements.
    offsets: Vec<u32>,
    bytes: u32,
    reads: bool,
}

pub fn run(cx: &mut Context) -> Result<(), Diagnostic> {
    let mut patterns: FxHashMap<BufferId, FxHashMap<Pattern, u64>> = FxHashMap::default();
    let lanes = cx.kernel.threads.min(cx.target().architecture.wave_size);
    collect(cx, &cx.kernel.body, 1, &mut Lanes { count: lanes, known: FxHashMap::default() }, &mut patterns);
    let (mut paddings, mut patterns) = (Paddings::default(), Vec::from_iter(patterns));
    patterns.sort_by_key(|&(buffer, _)| buffer);
    let used = Lifetimes::of(cx, Space::Shared)
        .fullest(|buffer| cx.bytes(buffer))
        .into_iter()
        .map(|buffer| cx.bytes(buffer));
    let mut spare = if cx.config.plan.padding {
        u64::from(cx.config.backend.shared_budget(cx)).saturating_sub(used.sum())
    } else {
        0
    };
    for (buffer, patterns) in patterns {
        let (banks, element) = (&cx.target().architecture.banks, cx.element_type(buffer).bits().div_ceil(8));
        let (search, span) = (Search::new(banks, &patterns, element), cx.layout(buffer).span(Axis::Address));
        let Some(pitch) = row_pitch(cx.layout(buffer)) else { continue };
        let mut digits = cx.layout(buffer).dims.iter().flatten();
        let rows = digits.find(|digit| digit.stride == pitch).map_or(1, |digit| digit.extent);
        let has_room = cx.purpose(buffer) != Purpose::Stages && cx.kernel.buffers[buffer].address.is_none();
        let may_pad = !pitch.is_power_of_two() || spare > 0 && has_room;
        let padding = may_pad.then(|| search.padding(pitch, rows)).filter(|(conflicts, padding)| {
            !pitch.is_power_of_two()
                || *conflicts == 0 && u64::from((padded(span, padding) - span) * element) <= spare
        });
        let layout = cx.kernel.buffers[buffer].layout.as_mut().expect("a shared buffer has a layout");
        let Some((_, padding)) = padding else {
            layout.swizzle = search.swizzle(span);
            continue;
        };
        pad(layout, &padding);
        spare = spare.saturating_sub(((padded(span, &padding) - span) * element).into());
        paddings.insert(buffer, padding);
    }
    let mut body = std::mem::take(&mut cx.kernel.body);
    apply(cx, &mut body, &paddings);
    cx.kernel.body = body;
    Ok(())
}

fn apply(cx: &mut Context, block: &mut [Stmt], paddings: &Paddings) {
    for stmt in block {
        if let Op::AsyncCopy { body } = &mut stmt.op
            && cx.config.backend.async_copies(cx.target()) == Some(AsyncCopies::SideBySide)
        {
            // The lanes cannot choose where they write. A swizzle undoes itself, so each takes over another's source.
            let [load, Stmt { op: Op::Store { to, value }, .. }] = &mut body[..] else { unreachable!() };
            let place = swizzled(cx, to.indices[0], &cx.layout(to.buffer).swizzle.clone());
            let (length, threads) = (cx.ty(*value).length, cx.kernel.threads);
            let other = cx.digit(place, length, threads);
            let mut replaced = FxHashMap::from_iter([(cx.thread(), cx.simplify(other))]);
            load.op.exprs_mut(|expr| {
                let moved = cx.substitute(*expr, &mut replaced);
                *expr = cx.simplify(moved);
            });
            continue;
        }
        for access in stmt.op.accesses_mut() {
            if cx.space(access.buffer) == Space::Shared {
                let mut offset = access.indices[0];
                for &(period, gap) in paddings.get(&access.buffer).into_iter().flatten() {
                    let before = cx.binary_int(Binary::Div, access.indices[0], period);
                    offset = cx.add_scaled(offset, before, gap);
                }
                access.indices[0] = swizzled(cx, offset, &cx.layout(access.buffer).swizzle.clone());
            }
        }
        stmt.op.blocks_mut().for_each(|inner| apply(cx, inner, paddings));
    }
}

fn padded(offset: u32, padding: &[(u32, u32)]) -> u32 {
    padding.iter().fold(offset, |total, (period, gap)| total + offset / period * gap)
}

/// Puts gaps in a layout. A digit that runs across one is split there.
fn pad(layout: &mut Layout, padding: &[(u32, u32)]) {
    for digits in &mut layout.dims {
        for &(period, _) in padding {
            let crosses = |digit: &Digit| digit.stride < period && period < digit.stride * digit.extent;
            if let Some(place) = digits.iter().position(crosses) {
                let (whole, count) = (digits[place], period / digits[place].stride);
                digits[place].extent = count;
                digits.insert(place + 1, Digit { extent: whole.extent / count, stride: period, ..whole });
            }
        }
        digits.iter_mut().for_each(|digit| digit.stride = padded(digit.stride, padding));
    }
}

/// The extent of the contiguous dimension.
fn row_pitch(layout: &Layout) -> Option<u32> {
    layout.dims.iter().flatten().find(|digit| digit.stride == 1).map(|digit| digit.extent)
}

/// Written with digits rather than masks, so that the simplifier can keep constants out of the XOR.
fn swizzled(cx: &mut Context, offset: ExprId, swizzle: &[(u32, u32)]) -> ExprId {
    let targets = || swizzle.iter().map(|&(_, to)| to);
    let Some((low, high)) = targets().min().zip(targets().max()) else { return cx.simplify(offset) };
    let plain = cx.digit(offset, 1 << low, 2 << (high - low));
    let mut shifts: Vec<u32> = swizzle.iter().map(|&(from, to)| from - to).collect();
    shifts.sort();
    shifts.dedup();
    let mut mixed = plain;
    for shift in shifts {
        let mut bits = cx.i32(0);
        for &(from, to) in swizzle.iter().filter(|&&(from, to)| from - to == shift) {
            let bit = cx.digit(offset, 1 << from, 2);
            bits = cx.add_scaled(bits, bit, 1 << (to - low));
        }
        mixed = cx.binary(Binary::Xor, mixed, bits);
    }
    let (below, above) = (cx.digit(offset, 1, 1 << low), cx.binary_int(Binary::Div, offset, 2 << high));
    let result = cx.add_scaled(below, mixed, 1 << low);
    let result = cx.add_scaled(result, above, 2 << high);
    cx.simplify(result)
}

/// Evaluates offsets in the first wave, with zero for every variable.
struct Lanes {
    count: u32,
    known: FxHashMap<ExprId, Vec<i128>>,
}

impl Lanes {
    fn values(&mut self, exprs: &Exprs, id: ExprId) -> Vec<i128> {
        if let Some(known) = self.known.get(&id) {
            return known.clone();
        }
        let values: Vec<i128> = match exprs[id] {
            Expr::Thread => (0..self.count.into()).collect(),
            Expr::Binary(op, a, b) if exprs.dtype(a) == DType::I32 => {
                let pairs = self.values(exprs, a).into_iter().zip(self.values(exprs, b));
                pairs
                    .map(|(a, b)| number::decode_int(DType::I32, op.on_ints(DType::I32, a, b) as u32 as u64))
                    .collect()
            }
            _ => vec![exprs.as_int(id).unwrap_or(0); self.count as usize],
        };
        self.known.insert(id, values.clone());
        values
    }
}

/// Counts the instructions on each buffer that is free to change, those in loops more heavily.
fn collect(
    cx: &Context,
    block: &[Stmt],
    weight: u64,
    lanes: &mut Lanes,
    found: &mut FxHashMap<BufferId, FxHashMap<Pattern, u64>>,
) {
    for stmt in block {
        let ty = match &stmt.op {
            Op::Load { result, .. } => Some(cx.vars[*result].ty),
            Op::Store { value, .. } | Op::Atomic { value, .. } => Some(cx.ty(*value)),
            _ => None,
        };
        for (access, ty) in stmt.op.accesses().zip(ty) {
            if cx.space(access.buffer) == Space::Shared && !cx.is_pinned(access.buffer) {
                let values = lanes.values(cx, access.indices[0]);
                // Instructions that differ by a constant have the same conflicts, near enough.
                let least = values.iter().copied().min().unwrap_or(0);
                let offsets = values.into_iter().map(|value| (value - least) as u32 & 0xFF_FFFF).collect();
                let pattern =
                    Pattern { offsets, bytes: ty.bytes(), reads: matches!(stmt.op, Op::Load { .. }) };
                *found.entry(access.buffer).or_default().entry(pattern).or_default() += weight;
            }
        }
        let weight = if matches!(stmt.op, Op::For { .. } | Op::Loop { .. }) {
            (weight * 16).min(1 << 24)
        } else {
            weight
        };
        stmt.op.blocks().for_each(|inner| collect(cx, inner, weight, lanes, found));
    }
}

/// Lanes that shared memory serves together.
#[derive(PartialEq, Eq, Hash)]
struct Group {
    /// The distinct offsets, in elements.
    offsets: Vec<u32>,
    /// The bytes that each lane moves, and at least one word.
    unit: u32,
}

struct Search {
    /// Each group, and how often it runs.
    groups: FxHashMap<Group, u64>,
    /// The bytes of all the banks, and of an element.
    width: u32,
    element: u32,
}

impl Search {
    fn new(banks: &Banks, patterns: &FxHashMap<Pattern, u64>, element: u32) -> Search {
        let (mut groups, width) = (FxHashMap::default(), banks.count * 4);
        for (pattern, weight) in patterns {
            let unit = pattern.bytes.max(4);
            let size = width / unit;
            let mut masks: Vec<u64> =
                (0..64).step_by(size as usize).map(|first| u64::MAX >> (64 - size) << first).collect();
            if pattern.reads && unit == 16 && !banks.wide_read_groups.is_empty() {
                masks = banks.wide_read_groups.iter().flat_map(|&mask| [mask, mask << 32]).collect();
            }
            for mask in masks {
                let lanes = (0..).zip(&pattern.offsets).filter(|(lane, _)| mask >> lane & 1 == 1);
                let mut offsets: Vec<u32> =
                    lanes.map(|(_, &offset)| offset - offset % (unit / element)).collect();
                offsets.sort();
                offsets.dedup();
                if !offsets.is_empty() {
                    *groups.entry(Group { offsets, unit }).or_default() += weight;
                }
            }
        }
        Search { groups, width, element }
    }

    /// The elements that must stay together: the widest vector, and at least one word.
    fn granule(&self) -> u32 {
        self.groups.keys().map(|group| group.unit).fold(4, u32::max) / self.element
    }

    /// The cycles that conflicts add to all the instructions when offsets are moved by `place`.
    fn conflicts(&self, place: impl Fn(u32) -> u32) -> u64 {
        let of_group = |(group, weight): (&Group, &u64)| {
            let (mut depths, mut deepest) = ([0u8; 64], 1);
            for &offset in &group.offsets {
                let depth = &mut depths[(place(offset) * self.element % self.width / group.unit) as usize];
                *depth += 1;
                deepest = deepest.max(*depth);
            }
            weight * u64::from(deepest - 1)
        };
        self.groups.iter().map(of_group).sum()
    }

    /// Adds the XOR of one bit into another that helps most, again and again. Where no single one helps, two may.
    fn swizzle(mut self, span: u32) -> Vec<(u32, u32)> {
        // A swizzle is linear in the bits, so groups that differ by an XOR have the same conflicts.
        for (Group { mut offsets, unit }, weight) in std::mem::take(&mut self.groups) {
            let first = offsets[0];
            offsets.iter_mut().for_each(|offset| *offset ^= first);
            offsets.sort();
            *self.groups.entry(Group { offsets, unit }).or_default() += weight;
        }
        // A swizzle permutes aligned blocks, so they must tile the buffer.
        let bank_bits = (self.width / self.element).ilog2();
        let targets = self.granule().ilog2()..bank_bits.min(span.trailing_zeros());
        let varying =
            self.groups.keys().flat_map(|group| &group.offsets).fold(0, |bits, offset| bits | offset);
        let sources = (bank_bits..span.next_power_of_two().ilog2()).filter(|from| varying >> from & 1 == 1);
        let pairs: Vec<_> = sources.flat_map(|from| targets.clone().map(move |to| (from, to))).collect();
        let mut layout = Layout::new(&[]);
        let mut least = self.conflicts(|offset| offset);
        while least > 0 {
            let with = |toggled: &[(u32, u32)]| {
                let mut tried = layout.clone();
                tried.swizzle.retain(|pair| !toggled.contains(pair));
                tried.swizzle.extend(toggled.iter().filter(|pair| !layout.swizzle.contains(pair)));
                (self.conflicts(|offset| tried.swizzled(offset)), tried.swizzle)
            };
            let helps = |(conflicts, _): &(u64, _)| *conflicts < least;
            let doubles = (0..pairs.len()).flat_map(|a| (0..a).map(move |b| [a, b]));
            let found = pairs.iter().map(|&pair| with(&[pair])).min().filter(helps);
            match found.or_else(|| doubles.map(|both| with(&both.map(|at| pairs[at]))).find(helps)) {
                Some(better) => (least, layout.swizzle) = better,
                None => break,
            }
        }
        layout.swizzle
    }

    /// The gaps that give the fewest conflicts, for a third of the buffer at most, and those conflicts. They come after
    /// every so many rows, a power of two that divides `rows`.
    fn padding(&self, pitch: u32, rows: u32) -> (u64, Padding) {
        let (granule, size) = (self.granule(), pitch * rows);
        let periods = (0..=rows.trailing_zeros().min(5))
            .map(|bits| pitch << bits)
            .filter(|_| pitch.is_multiple_of(granule));
        let gaps: Vec<_> =
            periods.flat_map(|period| [1, 2, 3, 4].map(|count| (period, count * granule))).collect();
        let doubles =
            gaps.iter().flat_map(|&a| gaps.iter().filter(move |b| a.0 < b.0).map(move |&b| vec![a, b]));
        let mut choices: Vec<Padding> =
            [vec![]].into_iter().chain(gaps.iter().map(|&gap| vec![gap])).chain(doubles).collect();
        choices.retain(|padding| padded(size, padding) <= size + size / 3);
        choices.sort_by_key(|padding| padded(size, padding));
        let mut best = (u64::MAX, Vec::new());
        for padding in choices {
            let conflicts = self.conflicts(|offset| padded(offset, &padding));
            if conflicts < best.0 {
                best = (conflicts, padding);
            }
            if conflicts == 0 {
                break;
            }
        }
        best
    }
}
