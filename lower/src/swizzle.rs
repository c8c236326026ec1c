//! Arranges each shared buffer for the fewest bank conflicts over all of its readers and writers.
//!
//! ```text
//! xs[row * 64 + chunk * 8]    ->    xs[row * 64 + (chunk ^ row % 8) * 8]
//! ```
//!
//! The search tries the forms that keep every vector whole: XORs of higher address bits into lower ones where
//! rows are a power of two long, and padding after each row where they are not.

use rustc_hash::FxHashMap;
use wavetile_ir::{
    Axis, Binary, BufferId, DType, Diagnostic, Expr, ExprId, Exprs, Layout, Op, Space, Stmt, number, visit,
};
use wavetile_target_tags::Banks;

use crate::Context;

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
    let lanes = cx.kernel.threads.min(cx.target.architecture.wave_size);
    collect(cx, &cx.kernel.body, 1, &mut Lanes { count: lanes, known: FxHashMap::default() }, &mut patterns);
    let mut paddings = FxHashMap::default();
    for (buffer, patterns) in patterns {
        let banks = &cx.target.architecture.banks;
        let search = Search { banks, patterns, element: cx.element_type(buffer).bits().div_ceil(8) };
        let layout = cx.kernel.buffers[buffer].layout.as_mut().expect("a shared buffer has a layout");
        let Some(pitch) = row_pitch(layout) else { continue };
        if pitch.is_power_of_two() {
            layout.swizzle = search.swizzle(layout.span(Axis::Address));
        } else {
            let padding = search.padding(pitch);
            for digit in layout.dims.iter_mut().flatten().filter(|digit| digit.stride >= pitch) {
                digit.stride += digit.stride / pitch * padding;
            }
            paddings.insert(buffer, (pitch, padding));
        }
    }
    let mut body = std::mem::take(&mut cx.kernel.body);
    visit::walk_mut(&mut body, &mut |stmt| {
        for access in stmt.op.accesses_mut() {
            if cx.space(access.buffer) == Space::Shared {
                let mut offset = access.indices[0];
                if let Some(&(pitch, padding)) = paddings.get(&access.buffer) {
                    let row = cx.binary_int(Binary::Div, offset, pitch);
                    offset = cx.add_scaled(offset, row, padding);
                }
                access.indices[0] = swizzled(cx, offset, &cx.layout(access.buffer).swizzle.clone());
            }
        }
    });
    cx.kernel.body = body;
    Ok(())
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
            if cx.space(access.buffer) == Space::Shared && !cx.pinned.contains_key(&access.buffer) {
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

struct Search<'a> {
    banks: &'a Banks,
    patterns: FxHashMap<Pattern, u64>,
    /// The bytes of an element.
    element: u32,
}

impl Search<'_> {
    /// The elements that must stay together: the widest vector, and at least one word.
    fn granule(&self) -> u32 {
        self.patterns.keys().map(|pattern| pattern.bytes).fold(4, u32::max) / self.element
    }

    /// The cycles that all the instructions take when offsets are moved by `place`.
    fn cycles(&self, place: impl Fn(u32) -> u32) -> u64 {
        let mut total = 0;
        for (pattern, weight) in &self.patterns {
            let unit = pattern.bytes.max(4);
            let size = self.banks.count * 4 / unit;
            let mut groups: Vec<u64> =
                (0..64).step_by(size as usize).map(|first| u64::MAX >> (64 - size) << first).collect();
            if pattern.reads && unit == 16 && !self.banks.wide_read_groups.is_empty() {
                groups = self.banks.wide_read_groups.to_vec();
            }
            for group in groups {
                let lanes = (0..).zip(&pattern.offsets).filter(|(lane, _)| group >> lane & 1 == 1);
                let mut units: Vec<u32> =
                    lanes.map(|(_, &offset)| place(offset) * self.element / unit).collect();
                units.sort_by_key(|&unit| (unit % size, unit));
                units.dedup();
                total += weight
                    * units.chunk_by(|a, b| a % size == b % size).map(<[u32]>::len).max().unwrap_or(0) as u64;
            }
        }
        total
    }

    /// Adds, one at a time, the XOR of one bit into another that helps most.
    fn swizzle(&self, span: u32) -> Vec<(u32, u32)> {
        // A swizzle permutes aligned blocks, so they must tile the buffer.
        let bank_bits = (self.banks.count * 4 / self.element).ilog2();
        let targets = self.granule().ilog2()..bank_bits.min(span.trailing_zeros());
        let pairs = (bank_bits..span.next_power_of_two().ilog2())
            .flat_map(|from| targets.clone().map(move |to| (from, to)));
        let mut layout = Layout::new(&[]);
        let mut least = self.cycles(|offset| offset);
        loop {
            let with = |pair| {
                let mut tried = layout.clone();
                tried.swizzle.push(pair);
                (self.cycles(|offset| tried.swizzled(offset)), pair)
            };
            match pairs.clone().map(with).min() {
                Some((cycles, pair)) if cycles < least => {
                    least = cycles;
                    layout.swizzle.push(pair);
                }
                _ => return layout.swizzle,
            }
        }
    }

    /// The elements to leave after each row, which cost a quarter of the buffer at most.
    fn padding(&self, pitch: u32) -> u32 {
        let granule = self.granule();
        let choices = (0..4)
            .map(|count| count * granule)
            .filter(|&padding| padding == 0 || pitch.is_multiple_of(granule) && padding * 4 <= pitch);
        choices.min_by_key(|padding| self.cycles(|offset| offset + offset / pitch * padding)).unwrap_or(0)
    }
}
