//! Gives each die neighbouring tiles, so that they share operands in its own L2 cache.
//!
//! The hardware deals workgroups to the dies in turn. With two dies and runs of three, it is undone like this:
//!
//! ```text
//! workgroup    0 1 2 3 4 5    6 7 8 9 10
//! die          0 1 0 1 0 1    0 1 0 1 0
//! tile         0 3 1 4 2 5    6 8 7 9 10
//! ```

use rustc_hash::FxHashMap;
use wavetile_ir::{Binary, DType, Diagnostic, Expr, visit};
use wavetile_lower::Context;

/// The tiles that a die takes in a row: about as many as it works on at once. Longer runs would unbalance the dies
/// where tiles differ in cost.
const RUN: u32 = 32;

pub fn run(cx: &mut Context) -> Result<(), Diagnostic> {
    let (dies, grid) = (cx.target().dies(), cx.kernel.grid);
    let most = grid.map(|count| cx.facts(count).high.max(1)).into_iter().fold(1, i128::saturating_mul);
    if dies == 1 || cx.kernel.execution.matrix_instructions.is_empty() || most < (2 * dies).into() {
        return Ok(());
    }
    // A launch of 2³¹ workgroups would take hours, but it stays right: it keeps its order.
    let wide = grid.map(|count| cx.cast(count, DType::I64));
    let plane = cx.binary(Binary::Mul, wide[0], wide[1]);
    let plane = cx.binary_int(Binary::Min, plane, 1i64 << 31);
    let total = cx.binary(Binary::Mul, plane, wide[2]);
    let is_small = cx.binary_int(Binary::Lt, total, 1i64 << 31);
    let is_small = cx.simplify(is_small);

    let old = [0, 1, 2].map(|axis| cx.intern(Expr::Workgroup(axis), DType::I32));
    let [x, y, z, columns, rows, total] = [old[0], old[1], old[2], grid[0], grid[1], total].map(|value| {
        let value = cx.simplify(value);
        cx.cast(value, DType::U32)
    });
    let number = [(rows, y), (columns, x)].into_iter().fold(z, |outer, (count, index)| {
        let before = cx.binary(Binary::Mul, outer, count);
        cx.add(before, index)
    });
    let within = cx.binary_int(Binary::Mod, number, RUN * dies);
    let start = cx.binary(Binary::Sub, number, within);
    let left = cx.binary(Binary::Sub, total, start);
    let run = cx.binary_int(Binary::Div, left, dies);
    let run = cx.binary_int(Binary::Min, run, RUN);
    let (die, turn) = (cx.binary_int(Binary::Mod, within, dies), cx.binary_int(Binary::Div, within, dies));
    let (first, is_moved) = (cx.binary(Binary::Mul, die, run), cx.binary(Binary::Lt, turn, run));
    let moved = cx.add(first, turn);
    let within = cx.select(is_moved, moved, within);
    let mut rest = cx.add(start, within);

    let mut replaced = FxHashMap::default();
    for (axis, count) in [columns, rows].map(Some).into_iter().chain([None]).enumerate() {
        let is_last = grid[axis + 1..].iter().all(|&count| cx.as_int(count) == Some(1));
        let index = match count.filter(|_| !is_last) {
            Some(count) => {
                let index = cx.binary(Binary::Mod, rest, count);
                rest = cx.binary(Binary::Div, rest, count);
                index
            }
            None => std::mem::replace(&mut rest, cx.int(DType::U32, 0)),
        };
        let index = cx.cast(index, DType::I32);
        let index = cx.select(is_small, index, old[axis]);
        // This changes nothing, but tells later passes that the index still has its range.
        let bits = (cx.facts(old[axis]).high as u128 + 1).next_power_of_two() - 1;
        replaced.insert(old[axis], cx.binary_int(Binary::And, index, bits as i128));
    }
    let mut body = std::mem::take(&mut cx.kernel.body);
    visit::walk_mut(&mut body, &mut |stmt| {
        stmt.op.exprs_mut(|expr| *expr = cx.substitute(*expr, &mut replaced))
    });
    cx.kernel.body = body;
    Ok(())
}
