//! The layout that a tile gets when only memory has a say: wide accesses, neighbouring lanes on neighbouring
//! addresses, and as little padding as that allows.

use num_integer::gcd;
use wavetile_ir::{Axis, BufferId, DType, Layout, Op, Space, visit};

use crate::Context;

/// A dimension along which accesses are contiguous, and how many elements fill 16 bytes.
#[derive(Clone, Copy)]
struct Run {
    dim: usize,
    elements: u32,
    is_packed: bool,
    is_shared: bool,
}

pub fn of_fragment(cx: &Context, buffer: BufferId) -> Layout {
    let shape = cx.kernel.shape(buffer);
    spread(
        cx,
        &shape,
        &[Run {
            dim: shape.len() - 1,
            elements: 128 / cx.element_type(buffer).bits(),
            is_packed: false,
            is_shared: false,
        }],
    )
}

pub fn of_loop(cx: &mut Context, op: &Op) -> Layout {
    let Op::Parallel { vars, extents, body, .. } = op else {
        unreachable!("only parallel loops have layouts")
    };
    let shape: Vec<u32> =
        extents.iter().filter_map(|&extent| cx.as_int(extent)).map(|extent| extent as u32).collect();
    let mut runs = Vec::new();
    visit::walk(body, &mut |stmt| {
        for access in stmt.op.accesses() {
            let space = cx.space(access.buffer);
            let fastest = match space {
                Space::Global => access.indices.len().checked_sub(1),
                Space::Shared => cx
                    .layout(access.buffer)
                    .dims
                    .iter()
                    .position(|dim| dim.first().is_some_and(|d| d.stride == 1)),
                Space::Fragment | Space::Local => None,
            };
            let Some(fastest) = fastest else { continue };
            let index = cx.simplifier().sum(access.indices[fastest]);
            let Some(dim) = vars.iter().rposition(|&var| index.coefficient(cx.var(var)) == 1) else {
                continue;
            };
            let mut elements = if matches!(stmt.op, Op::Atomic { .. }) {
                // Two 16-bit floats can be added at once.
                1 + u32::from(matches!(cx.element_type(access.buffer), DType::F16 | DType::BF16))
            } else {
                128 / cx.element_type(access.buffer).bits()
            };
            if space == Space::Global {
                let row = cx.kernel.buffers[access.buffer].shape[fastest];
                elements = gcd(elements.into(), cx.facts(row).multiple) as u32;
            }
            let is_packed = cx.element_type(access.buffer).bits() < 8;
            runs.push(Run { dim, elements, is_packed, is_shared: space == Space::Shared });
        }
    });
    // Global memory decides which way the lanes run.
    runs.sort_by_key(|run| (run.is_shared, std::cmp::Reverse((run.dim, run.elements))));
    let plain = [Run { dim: shape.len() - 1, elements: 4, is_packed: false, is_shared: false }];
    spread(cx, &shape, if runs.is_empty() { &plain } else { &runs })
}

/// Every way to write `count` as a product of one factor for each of `dims`, out of `rank` dimensions.
fn factorings(count: u32, dims: &[usize], rank: usize) -> Vec<Vec<u32>> {
    let (&dim, others) = dims.split_first().expect("a tile has a dimension");
    let mut all = Vec::new();
    for factor in (1..=count)
        .rev()
        .filter(|&factor| count.is_multiple_of(factor) && (factor == count || !others.is_empty()))
    {
        let rests =
            if others.is_empty() { vec![vec![1; rank]] } else { factorings(count / factor, others, rank) };
        all.extend(rests.into_iter().map(|mut rest| {
            rest[dim] = factor;
            rest
        }));
    }
    all
}

/// Lanes run along the first of `runs`; the others get consecutive registers where there are any to spare.
fn spread(cx: &Context, shape: &[u32], runs: &[Run]) -> Layout {
    let Run { dim: fastest, elements, .. } = runs[0];
    let mut order: Vec<usize> =
        (0..shape.len()).rev().filter(|&dim| dim != fastest && shape[dim] > 1).collect();
    // Threads go along four dimensions at most, which keeps the search small.
    order.sort_by_key(|&dim| std::cmp::Reverse(shape[dim].min(8)));
    order.truncate(3);
    order.sort_by(|a, b| b.cmp(a));
    order.insert(0, fastest);
    let outermost_first: Vec<usize> = order.iter().rev().copied().collect();
    let (lane_choices, wave_choices) =
        (factorings(cx.lanes(), &order, shape.len()), factorings(cx.waves(), &outermost_first, shape.len()));
    let registers = |vector: u32, lanes: &[u32], waves: &[u32], dim: usize| {
        let vector = if dim == fastest { vector } else { 1 };
        shape[dim].div_ceil(vector * lanes[dim] * waves[dim]) * vector
    };
    let crossing = runs.iter().find(|run| run.dim != fastest && run.is_shared);
    // Threads cannot share a byte.
    let least =
        u32::from(runs.iter().any(|run| run.is_packed) && elements > 1 && shape[fastest].is_multiple_of(2));
    let vectors = (least..=elements.ilog2())
        .rev()
        .map(|bits| 1 << bits)
        .filter(|&vector| shape[fastest].is_multiple_of(vector));
    let choices = vectors.flat_map(|vector| lane_choices.iter().map(move |lanes| (vector, lanes)));
    let choices =
        choices.flat_map(|(vector, lanes)| wave_choices.iter().map(move |waves| (vector, lanes, waves)));
    let cost = |&(vector, lanes, waves): &(u32, &Vec<u32>, &Vec<u32>)| {
        let count: u64 =
            (0..shape.len()).map(|dim| u64::from(registers(vector, lanes, waves, dim))).product();
        // An access costs about four times the arithmetic on an element, and more if lanes share no 64 bytes.
        let scattered = lanes[fastest] * vector < (4 * elements).min(shape[fastest]).min(cx.lanes() * vector);
        let across =
            |run: &Run| count / u64::from(gcd(registers(vector, lanes, waves, run.dim), run.elements)) * 4;
        count + count / u64::from(vector) * if scattered { 12 } else { 4 } + crossing.map_or(0, across)
    };
    let (vector, lanes, waves) = choices.min_by_key(cost).expect("a vector of one element always fits");

    let mut layout = Layout::new(shape).with(fastest, Axis::Register, vector);
    for run in runs {
        if run.dim != fastest && layout.dims[run.dim].is_empty() {
            let spare = gcd(registers(vector, lanes, waves, run.dim), run.elements);
            layout = layout.with(run.dim, Axis::Register, spare);
        }
    }
    // Where a copy transposes, lanes that shared memory serves together must fill whole 16-byte chunks between them.
    let mut lanes = lanes.clone();
    if let Some(run) = crossing {
        let sharing = gcd(lanes[run.dim], run.elements / layout.padded(run.dim).min(run.elements));
        for (dim, count) in [(fastest, lanes[fastest].min(8)), (run.dim, sharing)] {
            layout = layout.with(dim, Axis::Lane, count);
            lanes[dim] /= count;
        }
    }
    for &dim in &order {
        layout = layout.with(dim, Axis::Lane, lanes[dim]).with(dim, Axis::Wave, waves[dim]);
    }
    (0..shape.len()).rev().fold(layout, |layout, dim| {
        let rest = shape[dim].div_ceil(layout.padded(dim));
        layout.with(dim, Axis::Register, rest)
    })
}
