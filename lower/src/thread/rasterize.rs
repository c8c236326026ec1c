//! Rasterization: chooses which workgroup takes which tile of the grid, in a kernel with matrix instructions.
//!
//! Tiles that run at the same time should share operands in the L2 cache, so a grid whose rows read the same
//! data is walked down bands of a few rows rather than along whole rows:
//!
//! ```text
//!  0  1  2  3         0  2  4  6
//!  4  5  6  7   ->    1  3  5  7
//!  8  9 10 11         8  9 10 11
//! ```
//!
//! A kernel with a producer also becomes *persistent*: workgroups stay on their compute units and take tile
//! after tile, so that the producer fetches the next while the consumers finish this one. Where a tile's work
//! grows with its index, every other round is dealt backwards, which evens the shares out.

use rustc_hash::FxHashMap;
use wavetile_ir::analysis::has_jump;
use wavetile_ir::visit::{self, Effect};
use wavetile_ir::{
    Binary, Block, BufferId, DType, Diagnostic, Expr, ExprId, Op, Primitive, Space, Stmt, Var,
};

use crate::Context;

/// The rows of a band.
const BAND: i32 = 8;
/// A grid with more rows than this is launched in parts, and only if it has under 2³¹ workgroups.
const ROW_LIMIT: i128 = 1 << 16;

/// How a value differs from one tile of the grid to another.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Difference {
    #[default]
    None,
    /// By the tile's indices.
    Indices,
    /// By what is loaded from a place that the indices choose.
    Data,
}

/// Which of the values that a producer works out differ along some of the grid's axes.
#[derive(Default)]
pub struct TileDependence {
    axes: Vec<u8>,
    vars: FxHashMap<Var, Difference>,
    variables: FxHashMap<BufferId, Difference>,
}

impl TileDependence {
    /// The dependence on these axes.
    pub fn on(cx: &Context, axes: &[u8]) -> TileDependence {
        let mut found = TileDependence { axes: axes.to_vec(), ..TileDependence::default() };
        let producer = cx.kernel.body.iter().find(|stmt| matches!(stmt.op, Op::WaveRole { .. }));
        loop {
            let before = (found.vars.clone(), found.variables.clone());
            producer
                .into_iter()
                .for_each(|role| found.spread(cx, std::slice::from_ref(role), Difference::None));
            if (&found.vars, &found.variables) == (&before.0, &before.1) {
                return found;
            }
        }
    }

    fn spread(&mut self, cx: &Context, block: &[Stmt], control: Difference) {
        for stmt in block {
            let mut own = self.of(cx, &stmt.op.exprs());
            match &stmt.op {
                Op::Load { from, .. } if cx.space(from.buffer) == Space::Local => {
                    own = own.max(self.variables.get(&from.buffer).copied().unwrap_or_default());
                }
                Op::Load { .. } if own != Difference::None => own = Difference::Data,
                Op::Store { to, .. } if cx.space(to.buffer) == Space::Local => {
                    let variable = self.variables.entry(to.buffer).or_default();
                    *variable = own.max(control).max(*variable);
                }
                _ => {}
            }
            self.vars.extend(stmt.op.defines().iter().map(|&var| (var, own)));
            let inner = control.max(self.of_path(cx, stmt));
            stmt.op.blocks().for_each(|block| self.spread(cx, block, inner));
        }
    }

    fn of(&self, cx: &Context, values: &[ExprId]) -> Difference {
        let mut most = Difference::None;
        for &value in values {
            cx.any(value, |node| {
                most = most.max(match node {
                    Expr::Var(var) => self.vars.get(var).copied().unwrap_or_default(),
                    Expr::Workgroup(axis) if self.axes.contains(axis) => Difference::Indices,
                    _ => Difference::None,
                });
                false
            });
        }
        most
    }

    /// How the way through a branch or a loop differs, which for a loop takes in the tests of its jumps.
    fn of_path(&self, cx: &Context, stmt: &Stmt) -> Difference {
        if !matches!(stmt.op, Op::If { .. } | Op::For { .. } | Op::Loop { .. }) {
            return Difference::None;
        }
        let jumps = stmt.op.blocks().flatten().filter(|inner| has_jump(std::slice::from_ref(inner)));
        jumps.map(|inner| self.of_path(cx, inner)).fold(self.of(cx, &stmt.op.exprs()), Difference::max)
    }

    /// Whether any of these values may differ.
    pub fn reaches(&self, cx: &Context, values: &[ExprId]) -> bool {
        self.of(cx, values) != Difference::None
    }

    /// How the number of copies that a block makes differs.
    fn of_work(&self, cx: &Context, block: &[Stmt]) -> Difference {
        let mut most = Difference::None;
        visit::walk(block, &mut |stmt| {
            if visit::any(std::slice::from_ref(stmt), &mut |inner| matches!(inner.op, Op::FillStage { .. })) {
                most = most.max(self.of_path(cx, stmt));
            }
        });
        most
    }

    /// Whether tiles may make different numbers of copies.
    pub fn changes_work(&self, cx: &Context) -> bool {
        self.of_work(cx, &cx.kernel.body) != Difference::None
    }
}

/// Decides whether a pipelined kernel will be persistent. Tiles whose loops differ by data are left to the hardware.
pub(crate) fn plan(cx: &mut Context) {
    let is_gemm = |stmt: &Stmt| matches!(stmt.op, Op::Tile { primitive: Primitive::Gemm(_), .. });
    let dependence = TileDependence::on(cx, &[0, 1, 2]);
    let varies = |stmt: &Stmt| {
        matches!(stmt.op, Op::For { .. } | Op::Loop { .. })
            && dependence.of_work(cx, std::slice::from_ref(stmt)) == Difference::Data
    };
    cx.kernel.execution.persistent = cx.config.plan.persistent
        && cx.launch_threads() > cx.kernel.threads
        && visit::any(&cx.kernel.body, &mut { is_gemm })
        && !visit::any(&cx.kernel.body, &mut { varies });
}

/// Whether some read of a tensor is the same all down a column of the grid, but not along a row.
fn rows_share_reads(cx: &Context) -> bool {
    visit::any(&cx.kernel.body, &mut |stmt| {
        let is_read =
            |&(buffer, effect): &(_, _)| effect == Effect::Read && cx.space(buffer) == Space::Global;
        let moves_with = |axis| {
            stmt.op.exprs().into_iter().any(|expr| cx.any(expr, |node| *node == Expr::Workgroup(axis)))
        };
        stmt.op.effects().iter().any(is_read) && moves_with(0) && !moves_with(1)
    })
}

pub(crate) fn run(cx: &mut Context) -> Result<(), Diagnostic> {
    let grid = cx.kernel.grid;
    let is_flat = grid[..2].iter().any(|&count| cx.facts(count).high <= 1);
    let band = if !cx.kernel.execution.matrix_instructions.is_empty() && !is_flat && rows_share_reads(cx) {
        BAND
    } else {
        1
    };
    if band == 1 && !cx.kernel.execution.persistent {
        return Ok(());
    }
    cx.span = cx.kernel.span;
    if cx.kernel.execution.persistent {
        persist(cx, grid, band);
    } else {
        // A band's tiles are counted in 32 bits if they are known to fit.
        let [columns, rows, _] = grid.map(|count| cx.facts(count).high.clamp(1, i64::MAX.into()));
        let most = columns.saturating_mul(rows.min(ROW_LIMIT).max(band.into()));
        let grid = grid.map(|count| cx.cast(count, if most < 1 << 31 { DType::I32 } else { DType::I64 }));
        let [x, y] = [0, 1].map(|axis| cx.intern(Expr::Workgroup(axis), DType::I32));
        let above = cx.widened(Binary::Mul, y, grid[0]);
        let place = cx.add(above, x);
        let indices = banded(cx, place, grid[0], grid[1], band);
        let body = std::mem::take(&mut cx.kernel.body);
        cx.kernel.body = moved(cx, body, &indices);
    }
    cx.learn();
    Ok(())
}

/// Puts each role in a loop over its tiles. Paired workgroups count as one, on a grid of half the size.
fn persist(cx: &mut Context, mut grid: [ExprId; 3], band: i32) {
    let together = if cx.kernel.execution.cluster_axis.is_some() { 2 } else { 1 };
    let axis = usize::from(cx.kernel.execution.cluster_axis.unwrap_or(0));
    let snakes = TileDependence::on(cx, &[0, 1, 2]).changes_work(cx);
    let (units, lasts) = (
        cx.target().compute_units() * cx.kernel.execution.workgroups_per_unit.unwrap_or(1) / together,
        grid.map(|count| cx.facts(count).high - 1),
    );
    cx.kernel.grid = launched(cx, grid, units * together);
    let halved = cx.binary_int(Binary::Div, grid[axis], together);
    grid[axis] = cx.simplify(halved);
    // Nothing is launched unless the extents are positive, and their product fits.
    let [columns, rows, layers] = grid.map(|count| cx.cast(count, DType::U32));
    let plane = cx.binary(Binary::Mul, columns, rows);
    let total = cx.binary(Binary::Mul, plane, layers);

    let own = cx.intern(Expr::Workgroup(0), DType::I32);
    let own = cx.cast(own, DType::U32);
    let (first, rank) =
        (cx.binary_int(Binary::Div, own, together), cx.binary_int(Binary::Mod, own, together));
    let seat = |cx: &mut Context, turn| {
        let (odd, last) = (cx.binary_int(Binary::And, turn, u8::from(snakes)), cx.int(DType::U32, units - 1));
        let (forwards, mirrored) = (cx.binary_int(Binary::Eq, odd, 0), cx.binary(Binary::Sub, last, first));
        cx.select(forwards, first, mirrored)
    };
    let (rounds, left) = (cx.binary_int(Binary::Div, total, units), cx.binary_int(Binary::Mod, total, units));
    let last_seat = seat(cx, rounds);
    let one_more = cx.binary(Binary::Lt, last_seat, left);
    let one_more = cx.cast(one_more, DType::U32);
    let turns = cx.add(rounds, one_more);
    let turns = cx.cast(turns, DType::I32);

    let mut body = std::mem::take(&mut cx.kernel.body);
    for Stmt { op, .. } in &mut body {
        let Op::WaveRole { body, .. } = op else { continue };
        let once = std::mem::take(body);
        *body = cx.block(|cx| {
            cx.serial(turns, |cx, turn| {
                let turn = cx.cast(turn, DType::U32);
                let seat = seat(cx, turn);
                let tile = cx.add_scaled(seat, turn, units);
                let (place, layer) = match cx.as_int(layers) {
                    Some(1) => (tile, cx.int(DType::U32, 0)),
                    _ => (cx.binary(Binary::Mod, tile, plane), cx.binary(Binary::Div, tile, plane)),
                };
                let [column, row] = banded(cx, place, columns, rows, band);
                let mut indices = [column, row, layer];
                indices[axis] = cx.add_scaled(rank, indices[axis], together);
                // Later passes prove things from the ranges that the workgroup's own indices had.
                for (index, last) in indices.iter_mut().zip(lasts) {
                    let once = computed_here(cx, *index);
                    *index = cx.binary_int(Binary::Min, once, last.clamp(0, i32::MAX.into()));
                }
                let moved = moved(cx, once, &indices);
                cx.emit_all(moved);
            });
        });
    }
    cx.kernel.body = body;
}

/// An expression is computed where it is first used, and LLVM lifts no division by a variable out of a loop.
pub(super) fn computed_here(cx: &mut Context, value: ExprId) -> ExprId {
    if cx.as_int(value).is_some() {
        return value;
    }
    let held = cx.kernel.allocate("tile", cx.span, Space::Local, cx.dtype(value), &[1]);
    let held = cx.register(held, 0);
    cx.emit(Op::Store { to: held.clone(), value });
    cx.load(held, 1)
}

/// The grid of a persistent kernel. It is empty if the tiles' is. With more tiles than a launch may have workgroups, it
/// is as large as theirs, and so is refused as theirs would be.
pub(super) fn launched(cx: &mut Context, tiles: [ExprId; 3], workgroups: u32) -> [ExprId; 3] {
    let (one, mut total) = (cx.i32(1), cx.int(DType::I64, 1));
    for count in tiles {
        let count = cx.binary_int(Binary::Max, count, 0);
        total = cx.widened(Binary::Mul, total, count);
    }
    let (fits, used) =
        (cx.binary_int(Binary::Le, total, i32::MAX), cx.binary_int(Binary::Min, total, workgroups));
    [cx.select(fits, used, total), one, one]
}

/// The column and the row of the tile that comes at this place.
fn banded(cx: &mut Context, place: ExprId, columns: ExprId, rows: ExprId, band: i32) -> [ExprId; 2] {
    let known = cx.facts(rows);
    let (band, dtype) = (known.high.clamp(1, band.into()), cx.dtype(rows));
    let is_whole = known.multiple % band == 0;
    let mut height = cx.int(dtype, band);
    if !is_whole {
        height = cx.binary(Binary::Min, rows, height);
    }
    let size = cx.binary(Binary::Mul, columns, height);
    let (above, within) = (cx.binary(Binary::Div, place, size), cx.binary(Binary::Mod, place, size));
    let top = cx.binary_int(Binary::Mul, above, band);
    if !is_whole {
        let below = cx.binary(Binary::Sub, rows, top);
        height = cx.binary(Binary::Min, below, height);
        // Stating that it is positive spares the division its other cases.
        height = cx.binary_int(Binary::Max, height, 1);
    }
    let down = cx.binary(Binary::Mod, within, height);
    [cx.binary(Binary::Div, within, height), cx.add(top, down)]
}

/// The block with other values for the workgroup's indices. They have the same ranges, so all that was proved
/// of the old ones holds.
pub(super) fn moved(cx: &mut Context, mut block: Block, indices: &[ExprId]) -> Block {
    let pair = |(axis, &new)| (cx.intern(Expr::Workgroup(axis), DType::I32), cx.cast(new, DType::I32));
    let mut replaced: FxHashMap<_, _> = (0..).zip(indices).map(pair).collect();
    visit::walk_mut(&mut block, &mut |stmt| {
        stmt.op.exprs_mut(|expr| *expr = cx.substitute(*expr, &mut replaced))
    });
    block
}
