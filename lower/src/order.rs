//! Chooses which workgroup takes which tile of the grid, in a kernel with matrix instructions.
//!
//! Tiles that run at the same time should share operands in the L2 cache, so a two-dimensional grid is walked
//! down bands of a few rows rather than along whole rows:
//!
//! ```text
//!  0  1  2  3         0  2  4  6
//!  4  5  6  7   ->    1  3  5  7
//!  8  9 10 11         8  9 10 11
//! ```
//!
//! A kernel with a producer also becomes *persistent*: one workgroup stays on each compute unit and takes tile
//! after tile, so that the producer fetches the next while the consumers finish this one.

use rustc_hash::FxHashMap;
use wavetile_ir::{Binary, Block, DType, Diagnostic, Expr, ExprId, Op, Stmt, visit};

use crate::Context;

/// The rows of a band.
const BAND: i32 = 8;
/// No driver launches a grid with more rows than this.
const ROW_LIMIT: i128 = 1 << 16;

/// Whether every tile takes as long as the next, so that dealing them out in advance is fair.
fn is_even(cx: &Context) -> bool {
    let is_parameter = |node: &Expr| match node {
        Expr::Var(var) => cx.kernel.parameter_index(*var).is_some(),
        node => !matches!(node, Expr::Workgroup(_)),
    };
    !visit::any(&cx.kernel.body, &mut |stmt| {
        let streams =
            visit::any(std::slice::from_ref(stmt), &mut |inner| matches!(inner.op, Op::Async { .. }));
        let chooses = matches!(stmt.op, Op::For { .. } | Op::If { .. });
        streams && chooses && stmt.op.exprs().into_iter().any(|expr| cx.any(expr, |node| !is_parameter(node)))
    })
}

pub fn run(cx: &mut Context) -> Result<(), Diagnostic> {
    let persistent = cx.may_persist && cx.launch_threads() > cx.kernel.threads && is_even(cx);
    let grid = cx.kernel.grid;
    let is_flat = grid[..2].iter().any(|&count| cx.facts(count).high <= 1);
    if cx.instructions.is_empty() || is_flat && !persistent {
        cx.may_persist = false;
        return Ok(());
    }
    cx.may_persist = persistent;
    cx.span = cx.kernel.span;
    // A band's tiles, and a persistent grid's, are counted in 32 bits if they are known to fit.
    let [columns, rows, layers] = grid.map(|count| cx.facts(count).high.clamp(1, i64::MAX.into()));
    let planes = if persistent { rows.saturating_mul(layers) } else { rows.min(ROW_LIMIT) };
    let most = columns.saturating_mul(planes.max(BAND.into()));
    let dtype = if most < 1 << 31 { DType::I32 } else { DType::I64 };
    let [columns, rows, layers] = grid.map(|count| cx.cast(count, dtype));
    let [x, y, z] = [0, 1, 2].map(|axis| cx.intern(Expr::Workgroup(axis), DType::I32));
    let (mut body, first) = (std::mem::take(&mut cx.kernel.body), cx.cast(x, dtype));
    if persistent {
        let plane = cx.binary(Binary::Mul, columns, rows);
        let (total, units) = (cx.binary(Binary::Mul, plane, layers), cx.target.compute_units());
        let left = cx.binary(Binary::Sub, total, first);
        let left = cx.binary_int(Binary::Sub, left, 1);
        let more = cx.binary_int(Binary::Div, left, units);
        let turns = cx.binary_int(Binary::Add, more, 1);
        for Stmt { op, .. } in &mut body {
            let Op::Role { body, .. } = op else { continue };
            let once = std::mem::take(body);
            *body = cx.block(|cx| {
                cx.serial(turns, |cx, turn| {
                    let tile = cx.add_scaled(first, turn, units);
                    let (place, layer) =
                        (cx.binary(Binary::Mod, tile, plane), cx.binary(Binary::Div, tile, plane));
                    let (place, layer) =
                        if cx.as_int(layers) == Some(1) { (tile, cx.i32(0)) } else { (place, layer) };
                    let [column, row] = banded(cx, place, columns, rows);
                    let moved = moved(cx, once, &[(x, column), (y, row), (z, layer)]);
                    cx.emit_all(moved);
                });
            });
        }
        let (one, used) = (cx.i32(1), cx.binary_int(Binary::Min, total, units));
        // A grid with two negative extents is as empty as one with one.
        let least = cx.binary(Binary::Min, columns, rows);
        let least = cx.binary(Binary::Min, least, layers);
        let (is_empty, none) = (cx.binary_int(Binary::Le, least, 0), cx.int(dtype, 0));
        let is_empty = cx.simplify(is_empty);
        cx.kernel.grid = [cx.select(is_empty, none, used), one, one];
    } else {
        let above = cx.widened(Binary::Mul, y, columns);
        let place = cx.add(above, first);
        let [column, row] = banded(cx, place, columns, rows);
        body = moved(cx, body, &[(x, column), (y, row)]);
    }
    cx.kernel.body = body;
    cx.learn();
    Ok(())
}

/// The column and the row of the tile that comes at this place.
fn banded(cx: &mut Context, place: ExprId, columns: ExprId, rows: ExprId) -> [ExprId; 2] {
    let size = cx.binary_int(Binary::Mul, columns, BAND);
    let (band, within) = (cx.binary(Binary::Div, place, size), cx.binary(Binary::Mod, place, size));
    let top = cx.binary_int(Binary::Mul, band, BAND);
    let below = cx.binary(Binary::Sub, rows, top);
    let height = cx.binary_int(Binary::Min, below, BAND);
    // Stating that it is positive spares the division its other cases.
    let height = cx.binary_int(Binary::Max, height, 1);
    let down = cx.binary(Binary::Mod, within, height);
    [cx.binary(Binary::Div, within, height), cx.add(top, down)]
}

/// The block with other values for the workgroup's indices. They have the same ranges, so all that was proved
/// of the old ones holds.
fn moved(cx: &mut Context, mut block: Block, indices: &[(ExprId, ExprId)]) -> Block {
    let mut replaced: FxHashMap<_, _> =
        indices.iter().map(|&(old, new)| (old, cx.cast(new, DType::I32))).collect();
    visit::walk_mut(&mut block, &mut |stmt| {
        stmt.op.exprs_mut(|expr| *expr = cx.substitute(*expr, &mut replaced))
    });
    block
}
