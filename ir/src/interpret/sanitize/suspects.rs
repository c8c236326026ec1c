//! The accesses of a kernel that its text does not prove harmless. Indices are read as affine sums, so
//! `tile[i, j]` in a loop over the tile's shape, and `y[b * 256 + i]` for `i` under 256, are never run.

use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::intrinsic::Kind;
use crate::visit::{self, Effect};
use crate::{Binary, BufferId, Expr, ExprId, Kernel, Op, Primitive, Space, Stmt, Var};

/// Expressions share their operands, so a walk of a deep one could take exponential time.
const MAX_DEPTH: u32 = 12;

/// A buffer of which two iterations of a parallel loop, or two workgroups, may use one element.
pub(super) struct Contested<'a> {
    pub kernel: &'a Kernel,
    /// The body of the loop or of the kernel.
    pub body: &'a [Stmt],
    pub buffer: BufferId,
    pub users: Vec<&'a Stmt>,
    /// Whether a read races with another's write. Otherwise only two writes do.
    pub counts_reads: bool,
}

#[derive(Default)]
pub(super) struct Suspects<'a> {
    /// Statements that may index outside a tile.
    pub strays: Vec<&'a Stmt>,
    pub contested: Vec<Contested<'a>>,
}

/// The factor of each term, and a constant.
#[derive(Default)]
struct Sum(BTreeMap<ExprId, i128>, i128);

/// The least and the greatest value.
type Bounds = (i128, i128);

/// What tells iterations or workgroups apart, with how many values it has if that is a constant.
type Axis = (Expr, Option<i128>);

struct Prover<'a> {
    kernel: &'a Kernel,
    /// Of each loop's index, where it is a constant.
    counts: FxHashMap<Var, i128>,
}

/// Each box of elements that a statement names: its buffer, and a start and an extent for each dimension.
fn boxes(stmt: &Stmt) -> impl Iterator<Item = (BufferId, Vec<(ExprId, u32)>)> {
    let elements = stmt.op.accesses().map(|it| (it.buffer, it.indices.iter().map(|&at| (at, 1)).collect()));
    let regions =
        stmt.op.regions().map(|it| (it.buffer, it.start.iter().copied().zip(it.extents.clone()).collect()));
    elements.chain(regions)
}

impl<'a> Suspects<'a> {
    /// Adds a kernel's. Its `logs` are those of `print` and `assert`.
    pub fn add(&mut self, kernel: &'a Kernel, logs: &[BufferId]) {
        let (exprs, mut counts, mut loops) = (&kernel.exprs, FxHashMap::default(), Vec::new());
        visit::walk(&kernel.body, &mut |stmt| {
            if let Op::For { .. } | Op::Parallel { .. } = stmt.op {
                let pairs = stmt.op.defines().iter().zip(stmt.op.exprs());
                counts.extend(pairs.filter_map(|(&var, count)| Some((var, exprs.as_int(count)?))));
            }
            if let Op::Parallel { vars, body, .. } = &stmt.op {
                loops.push((vars, body));
            }
        });
        let prover = Prover { kernel, counts };
        visit::walk(&kernel.body, &mut |stmt| self.strays.extend(prover.may_stray(stmt).then_some(stmt)));

        let is_watched = |id: BufferId| {
            let buffer = &kernel.buffers[id];
            let is_pointer = buffer.space == Space::Global && buffer.address.is_some();
            buffer.space != Space::Local && !is_pointer && !logs.contains(&id)
        };
        for (vars, body) in loops {
            let mut inner: FxHashSet<Var> = vars.iter().copied().collect();
            visit::walk(body, &mut |stmt| inner.extend(stmt.op.defines()));
            let axes: Vec<Axis> =
                vars.iter().map(|var| (Expr::Var(*var), prover.counts.get(var).copied())).collect();
            let varies = |expr: &Expr| matches!(expr, Expr::Var(var) if inner.contains(var));
            self.contested.extend(prover.contested(body, &axes, &varies, &is_watched));
        }
        if !may_synchronize(kernel, logs) {
            let axes: Vec<Axis> = (0..)
                .zip(kernel.grid)
                .map(|(axis, count)| (Expr::Workgroup(axis), exprs.as_int(count)))
                .collect();
            let varies = |expr: &Expr| match expr {
                Expr::Var(var) => kernel.parameter_index(*var).is_none(),
                other => matches!(other, Expr::Workgroup(_)),
            };
            let is_shared = |id: BufferId| is_watched(id) && kernel.buffers[id].space == Space::Global;
            self.contested.extend(prover.contested(&kernel.body, &axes, &varies, &is_shared));
        }
    }
}

/// Whether workgroups may order their accesses: by what an atomic returns, by spinning on one's element, or with a
/// vendor's instruction.
fn may_synchronize(kernel: &Kernel, logs: &[BufferId]) -> bool {
    let is_shared = |id: BufferId| kernel.buffers[id].space == Space::Global && !logs.contains(&id);
    let effects = visit::effects(&kernel.body);
    let is_flag =
        |(id, effect)| effect == Effect::Read && is_shared(id) && effects.contains(&(id, Effect::Atomic));
    visit::any(&kernel.body, &mut |stmt| match &stmt.op {
        Op::Atomic { to, result, .. } => result.is_some() && is_shared(to.buffer),
        Op::Loop { body } => visit::effects(body).into_iter().any(is_flag),
        Op::Invoke(invocation) => matches!(invocation.kind, Kind::Effect | Kind::Wait),
        _ => false,
    })
}

impl<'a> Prover<'a> {
    fn sum(&self, id: ExprId, depth: u32) -> Sum {
        let mut sum = Sum::default();
        self.add(&mut sum, id, 1, depth);
        sum
    }

    fn add(&self, sum: &mut Sum, id: ExprId, factor: i128, depth: u32) {
        let exprs = &self.kernel.exprs;
        // A small factor cannot overflow, however many are multiplied before the depth runs out.
        let scaled = |by| exprs.as_int(by)?.checked_mul(factor).filter(|product| product.abs() < 1 << 40);
        let parts = match exprs[id] {
            Expr::Const(_) if let Some(value) = scaled(id) => return sum.1 += value,
            _ if depth == MAX_DEPTH => vec![],
            Expr::Binary(Binary::Add, a, b) => vec![(a, factor), (b, factor)],
            Expr::Binary(Binary::Sub, a, b) => vec![(a, factor), (b, -factor)],
            Expr::Binary(Binary::Mul, a, b) if let Some(factor) = scaled(b) => vec![(a, factor)],
            Expr::Binary(Binary::Mul, a, b) if let Some(factor) = scaled(a) => vec![(b, factor)],
            Expr::Cast(a) if !exprs.dtype(a).is_float() && exprs.dtype(a).bits() < exprs.dtype(id).bits() => {
                vec![(a, factor)]
            }
            _ => vec![],
        };
        if parts.is_empty() {
            *sum.0.entry(id).or_default() += factor;
        }
        parts.into_iter().for_each(|(part, factor)| self.add(sum, part, factor, depth + 1));
    }

    fn bounds(&self, Sum(terms, constant): &Sum, depth: u32) -> Option<Bounds> {
        let exprs = &self.kernel.exprs;
        let positive = |id| exprs.as_int(id).filter(|&value| value > 0);
        terms.iter().try_fold((*constant, *constant), |(low, high), (&term, &factor)| {
            let (least, most) = match exprs[term] {
                Expr::Var(var) => (0, self.counts.get(&var)? - 1),
                Expr::Thread => (0, i128::from(self.kernel.threads) - 1),
                Expr::Workgroup(axis) => (0, positive(self.kernel.grid[axis as usize])? - 1),
                Expr::Binary(Binary::Mod, _, by) => (0, positive(by)? - 1),
                Expr::Binary(Binary::And, _, mask) => (0, positive(mask)?),
                Expr::Binary(Binary::Div, a, by) if depth < MAX_DEPTH => {
                    let (least, most) = self.bounds(&self.sum(a, depth + 1), depth + 1)?;
                    (least.div_euclid(positive(by)?), most.div_euclid(positive(by)?))
                }
                _ => return None,
            };
            let (a, b) = (least.checked_mul(factor)?, most.checked_mul(factor)?);
            Some((low.checked_add(a.min(b))?, high.checked_add(a.max(b))?))
        })
    }

    fn may_stray(&self, stmt: &Stmt) -> bool {
        // A copy may overhang its tiles.
        if matches!(stmt.op, Op::Tile { primitive: Primitive::Copy { .. }, .. }) {
            return false;
        }
        let is_inside = |((start, extent), size): ((ExprId, u32), u32)| {
            let bounds = self.bounds(&self.sum(start, 0), 0);
            bounds.is_some_and(|(low, high)| low >= 0 && high <= i128::from(size) - i128::from(extent))
        };
        let mut tiles = boxes(stmt).filter(|(id, _)| self.kernel.buffers[*id].space != Space::Global);
        tiles.any(|(id, dims)| !dims.into_iter().zip(self.kernel.shape(id)).all(is_inside))
    }

    /// The buffers that `body` writes, of which two runs that differ along `axes` may use one element. `varies`
    /// tells what else may differ between the runs.
    fn contested(
        &self,
        body: &'a [Stmt],
        axes: &[Axis],
        varies: &dyn Fn(&Expr) -> bool,
        is_watched: &dyn Fn(BufferId) -> bool,
    ) -> Vec<Contested<'a>> {
        let is_written = |&(id, effect): &(BufferId, Effect)| effect == Effect::Write && is_watched(id);
        let mut users: BTreeMap<BufferId, Vec<&Stmt>> =
            visit::effects(body).into_iter().filter(is_written).map(|(id, _)| (id, Vec::new())).collect();
        visit::walk(body, &mut |stmt| {
            boxes(stmt).for_each(|(id, _)| users.get_mut(&id).into_iter().for_each(|all| all.push(stmt)))
        });
        users.retain(|&buffer, users| {
            let used: Vec<_> =
                users.iter().flat_map(|stmt| boxes(stmt)).filter(|(id, _)| *id == buffer).collect();
            let told = |dim: usize| self.told_apart(used.iter().map(|(_, dims)| dims[dim]), axes, varies);
            let told: Vec<&Axis> =
                (0..self.kernel.buffers[buffer].shape.len()).filter_map(told).flatten().collect();
            !users.is_empty() && axes.iter().any(|axis| axis.1 != Some(1) && !told.contains(&axis))
        });
        let kernel = self.kernel;
        users
            .into_iter()
            .map(|(buffer, users)| Contested { kernel, body, buffer, users, counts_reads: true })
            .collect()
    }

    /// The axes whose values can be read back from an index in any of these ranges, as digits are from a number.
    fn told_apart<'x>(
        &self,
        ranges: impl Iterator<Item = (ExprId, u32)>,
        axes: &'x [Axis],
        varies: &dyn Fn(&Expr) -> bool,
    ) -> Option<Vec<&'x Axis>> {
        let exprs = &self.kernel.exprs;
        let axis = |term: ExprId| axes.iter().find(|(expr, _)| *expr == exprs[term]);
        let is_outer = |(term, _): &(ExprId, i128)| {
            axis(*term).is_some() || !exprs.any(*term, |expr| *expr == Expr::Thread || varies(expr))
        };
        let (mut common, mut low, mut high) = (None, i128::MAX, i128::MIN);
        for (start, extent) in ranges {
            let Sum(terms, constant) = self.sum(start, 0);
            let (outer, mut inner): (BTreeMap<_, _>, _) = terms.into_iter().partition(is_outer);
            // A grid-stride loop adds multiples of all that the axes span, which leaves the digits as they are.
            let top = outer.iter().filter_map(|(&term, factor)| Some((factor.abs(), axis(term)?.1))).max();
            if let Some((weight @ 1.., Some(count @ 1..))) = top {
                inner.retain(|_, factor| *factor % (weight * count) != 0);
            }
            let (least, most) = self.bounds(&Sum(inner, constant), 0)?;
            (low, high) = (low.min(least), high.max(most.checked_add(i128::from(extent) - 1)?));
            if *common.get_or_insert_with(|| outer.clone()) != outer {
                return None;
            }
        }
        let mut digits: Vec<_> =
            common?.into_iter().filter_map(|(term, factor)| Some((factor.abs(), axis(term)?))).collect();
        digits.sort_by_key(|(weight, _)| *weight);
        let mut below = high.checked_sub(low);
        for &(weight, (_, count)) in &digits {
            let reach = below.filter(|&reach| reach < weight)?;
            below = count.map(|count| reach + weight * (count - 1));
        }
        Some(digits.into_iter().map(|(_, axis)| axis).collect())
    }
}
