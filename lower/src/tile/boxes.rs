//! Finds the box of elements that a statement touches, and the statements that together overwrite a shared tile.

use rustc_hash::FxHashMap;
use wavetile_ir::{Access, Binary, BufferId, Expr, ExprId, Op, Primitive, Region, Space, Stmt, Var, visit};

use crate::Context;

/// The box that an access of a parallel loop runs over, one element to each iteration.
pub struct Sweep {
    /// The box.
    pub region: Region,
    /// Whether the loop's indices run along the box's dimensions in order, so that nothing is transposed.
    pub is_in_order: bool,
}

impl Sweep {
    /// The sweep of an access in the body of a parallel loop, if each of its indices is a uniform start plus at most one
    /// of the loop's. The access's mask is not looked at.
    pub fn of(cx: &mut Context, parallel: &Op, access: &Access) -> Option<Sweep> {
        let Op::Parallel { vars, extents, body, .. } = parallel else { return None };
        let mut inner = vars.clone();
        visit::walk(body, &mut |stmt| inner.extend(stmt.op.defines()));
        let mut long: Vec<(ExprId, u32)> = Vec::new();
        for (&var, &extent) in vars.iter().zip(extents) {
            let extent = u32::try_from(cx.as_int(extent)?).ok()?;
            long.extend((extent > 1).then(|| (cx.var(var), extent)));
        }
        let mut region = Region { buffer: access.buffer, start: Vec::new(), extents: Vec::new() };
        let mut walked = Vec::new();
        for &index in &access.indices {
            let index = cx.simplify(index);
            let along = long.iter().position(|&(var, _)| cx.any(index, |node| *node == cx[var]));
            let (own, extent) = along.map_or((cx.i32(0), 1), |place| long[place]);
            let start = cx.widened(Binary::Sub, index, own);
            let start = cx.simplify(start);
            if !cx.facts(start).uniform || mentions(cx, start, &inner) {
                return None;
            }
            walked.extend(along);
            region.start.push(start);
            region.extents.push(extent);
        }
        let is_in_order = walked.is_sorted();
        walked.sort_unstable();
        walked.into_iter().eq(0..long.len()).then_some(Sweep { region, is_in_order })
    }
}

/// Whether an expression reads any of these variables.
pub(crate) fn mentions(cx: &Context, expr: ExprId, vars: &[Var]) -> bool {
    cx.any(expr, |node| matches!(node, Expr::Var(var) if vars.contains(var)))
}

/// Where a region starts, if that is a constant and the region lies inside its tile.
pub fn constant_start(cx: &mut Context, region: &Region) -> Option<Vec<u32>> {
    let dims = region.start.iter().zip(&region.extents).zip(cx.kernel.shape(region.buffer));
    dims.map(|((&start, &extent), whole)| {
        let start = cx.simplify(start);
        let start = u32::try_from(cx.as_int(start)?).ok()?;
        (start.checked_add(extent)? <= whole).then_some(start)
    })
    .collect()
}

/// The region of a shared tile that a statement is sure to write, if it does nothing else to that tile and writes
/// nothing else.
pub(crate) fn written(cx: &mut Context, stmt: &Stmt) -> Option<Region> {
    let region = match &stmt.op {
        Op::Tile { primitive: Primitive::Copy { to, .. } | Primitive::Fill { to, .. }, .. } => to.clone(),
        Op::Parallel { body, .. } => {
            let (Stmt { op: Op::Store { to, .. }, .. }, loads) = body.split_last()? else { return None };
            let is_plain = cx.space(to.buffer) == Space::Shared
                && to.mask.is_none()
                && loads.iter().all(|load| matches!(load.op, Op::Load { .. }));
            is_plain.then(|| Sweep::of(cx, &stmt.op, to))??.region
        }
        _ => return None,
    };
    let uses =
        visit::effects(std::slice::from_ref(stmt)).into_iter().filter(|&(used, _)| used == region.buffer);
    (cx.space(region.buffer) == Space::Shared && uses.count() == 1).then_some(region)
}

/// Statements of one block that write each element of a shared tile once, with no other use of it between them.
pub(crate) struct Overwrite {
    pub tile: BufferId,
    /// Their places in the block.
    pub parts: Vec<usize>,
}

/// A part of a tile that has been written: the statement's place, and the box's start and extents.
type Part = (usize, Vec<u32>, Vec<u32>);

fn overlap((_, a, a_extents): &Part, (_, b, b_extents): &Part) -> bool {
    (0..a.len()).all(|dim| a[dim] < b[dim] + b_extents[dim] && b[dim] < a[dim] + a_extents[dim])
}

/// A tile that is written in more parts than this is not followed, since each part is compared with the others.
pub(crate) const PART_LIMIT: usize = 64;

/// The overwrites among the statements of a block, in the order in which they are completed.
pub(crate) fn overwrites(cx: &mut Context, block: &[Stmt]) -> Vec<Overwrite> {
    let mut found = Vec::new();
    let mut begun = FxHashMap::<BufferId, Vec<Part>>::default();
    for (place, stmt) in block.iter().enumerate() {
        let part = written(cx, stmt).and_then(|region| Some((constant_start(cx, &region)?, region)));
        if !begun.is_empty() {
            for (buffer, _) in visit::effects(std::slice::from_ref(stmt)) {
                if part.as_ref().is_none_or(|(_, region)| region.buffer != buffer) {
                    begun.remove(&buffer);
                }
            }
        }
        let Some((start, Region { buffer: tile, extents, .. })) = part else { continue };
        let (part, parts) = ((place, start, extents), begun.entry(tile).or_default());
        if parts.len() == PART_LIMIT || parts.iter().any(|earlier| overlap(earlier, &part)) {
            parts.clear();
        }
        parts.push(part);
        let elements: u32 = parts.iter().map(|(.., extents)| extents.iter().product::<u32>()).sum();
        if elements == cx.kernel.shape(tile).iter().product::<u32>() {
            found.push(Overwrite { tile, parts: parts.iter().map(|&(place, ..)| place).collect() });
            begun.remove(&tile);
        }
    }
    found
}

/// Has a block use one buffer in place of another.
pub(crate) fn rename(block: &mut [Stmt], old: BufferId, new: BufferId) {
    let change = |buffer: &mut BufferId| *buffer = if *buffer == old { new } else { *buffer };
    visit::walk_mut(block, &mut |stmt| {
        stmt.op.accesses_mut().for_each(|access| change(&mut access.buffer));
        stmt.op.regions_mut().for_each(|region| change(&mut region.buffer));
    });
}
