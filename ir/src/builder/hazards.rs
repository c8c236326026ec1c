//! Faults that can be seen in a kernel's text: parallel iterations that depend on each other, and reads of a
//! tile that nothing has written. Only what is sure to happen is refused; the interpreter finds the rest.

use rustc_hash::{FxHashMap, FxHashSet};

use super::{Builder, Result};
use crate::visit::{self, Effect};
use crate::{Access, Block, BufferId, Diagnostic, Expr, ExprId, Op, Space, Stmt, Var};

/// The most statements of one `Parallel` that are compared with each other.
const MAX_COMPARED: usize = 256;

impl Builder {
    /// Checks the body of a `Parallel`.
    pub(super) fn check_races(&mut self, vars: &[Var], extents: &[ExprId], body: &Block) -> Result<()> {
        let is_sure = |stmt: &&Stmt| {
            stmt.op
                .accesses()
                .any(|access| access.mask.is_none() && self.buffers[access.buffer].space != Space::Local)
        };
        let sure: Vec<&Stmt> = body.iter().filter(is_sure).take(MAX_COMPARED).collect();
        let sources: FxHashMap<Var, &Access> = body
            .iter()
            .filter_map(
                |stmt| if let Op::Load { result, from } = &stmt.op { Some((*result, from)) } else { None },
            )
            .collect();
        for (&var, &extent) in vars.iter().zip(extents) {
            let Some(extent) = self.exprs.as_int(extent).filter(|&extent| extent > 1) else { continue };
            for store in &sure {
                let Op::Store { to, value } = &store.op else { continue };
                let (name, index) = (self.buffers[to.buffer].name.clone(), self.exprs.vars[var].name.clone());
                let (place, written) = (self.leaves(&to.indices, &sources), self.leaves(&[*value], &sources));
                let reads = |leaves: &FxHashSet<Var>, test: &dyn Fn(&Access) -> bool| {
                    leaves.iter().filter_map(|var| sources.get(var)).any(|from| test(from))
                };
                // A place that comes from a variable or an atomic may differ in ways that cannot be seen.
                let hidden = reads(&place, &|from| self.buffers[from.buffer].space == Space::Local)
                    || body.iter().any(|stmt| matches!(stmt.op, Op::Atomic { result: Some(old), .. } if place.contains(&old)));
                if !hidden
                    && !place.contains(&var)
                    && (written.contains(&var) || reads(&written, &|from| from == to))
                {
                    return Err(Diagnostic::new(
                        store.span,
                        format!("iterations with different `{index}` write the same element of `{name}`"),
                    )
                    .help(format!(
                        "reduce with `T.reduce_sum` or `T.atomic_add`, or loop over `{index}` with `T.serial`"
                    )));
                }
                for load in &sure {
                    if let Op::Load { from, .. } = &load.op
                        && let Some(distance) =
                            self.distance(from, to, var, vars).filter(|distance| distance.abs() < extent)
                    {
                        let message =
                            format!("this reads an element of `{name}` that another iteration writes");
                        return Err(Diagnostic::new(load.span, message)
                            .label(store.span, format!("written here, where `{index}` differs by {distance}"))
                            .help(
                                "the iterations of `T.Parallel` have no order; read from a copy of the tile",
                            ));
                    }
                }
            }
        }
        Ok(())
    }

    /// The variables that some expressions depend on, through the indices of loads too.
    fn leaves(&self, roots: &[ExprId], sources: &FxHashMap<Var, &Access>) -> FxHashSet<Var> {
        let (mut pending, mut seen, mut leaves) =
            (roots.to_vec(), FxHashSet::default(), FxHashSet::default());
        while let Some(id) = pending.pop() {
            match &self.exprs[id] {
                _ if !seen.insert(id) => {}
                Expr::Var(var) => {
                    leaves.insert(*var);
                    pending.extend(sources.get(var).into_iter().flat_map(|from| &from.indices));
                }
                other => other.for_each(|operand| pending.push(operand)),
            }
        }
        leaves
    }

    /// How many steps of `var` take a write to the element that a read reads, if that is a constant but zero.
    fn distance(&mut self, from: &Access, to: &Access, var: Var, vars: &[Var]) -> Option<i128> {
        if from.buffer != to.buffer || from.indices == to.indices {
            return None;
        }
        let (index, mut distance) = (self.exprs.var(var), None);
        for (&read, &write) in from.indices.iter().zip(&to.indices) {
            let gap = self.difference(read, write);
            let (gap, mut sum) = (self.exprs.as_int(gap)?, self.sum(write));
            let step = sum.terms.remove(&index);
            let inner = |term: ExprId| {
                self.exprs.any(term, |expr| matches!(*expr, Expr::Var(other) if other == var || (other > var && !vars.contains(&other))))
            };
            match step {
                _ if sum.terms.keys().copied().any(inner) => return None,
                None if gap == 0 => {}
                Some(step) if gap % step == 0 && distance.is_none() => distance = Some(gap / step),
                _ => return None,
            }
        }
        distance.filter(|&distance| distance != 0)
    }

    /// Checks a kernel's body for a read of a tile that comes before every write to it.
    pub(super) fn check_written(
        &self,
        block: &[Stmt],
        written: &mut FxHashSet<BufferId>,
        mut sure: bool,
    ) -> Result<()> {
        for stmt in block {
            let masked = stmt.op.accesses().any(|access| access.mask.is_some());
            for (buffer, effect) in stmt.op.effects() {
                let data = &self.buffers[buffer];
                let unwritten =
                    effect != Effect::Write && data.space != Space::Global && !written.contains(&buffer);
                if unwritten && self.kernel.relaunched {
                    return Err(Diagnostic::new(
                        stmt.span,
                        format!("`{}` does not keep its contents across a grid barrier", data.name),
                    )
                    .help("only tensors do"));
                }
                if unwritten && sure && !masked {
                    return Err(Diagnostic::new(
                        stmt.span,
                        format!("this reads `{}`, which nothing has written", data.name),
                    )
                    .label(data.span, "a new tile is not initialised")
                    .help(format!("`T.clear({})` sets it to zero", data.name)));
                }
                written.extend((effect != Effect::Read).then_some(buffer));
            }
            // A loop's first trip is sure, unless its count depends on another loop, which may have written since.
            let first = match &stmt.op {
                Op::If { .. } => false,
                Op::For { count, .. } => !self.exprs.any(
                    *count,
                    |expr| matches!(expr, Expr::Var(var) if !self.sizes.scalars.contains_key(var)),
                ),
                _ => true,
            };
            for inner in stmt.op.blocks() {
                self.check_written(inner, written, sure && first)?;
            }
            sure &= !matches!(stmt.op, Op::If { .. })
                || !visit::any(std::slice::from_ref(stmt), &mut |stmt| {
                    matches!(stmt.op, Op::Break | Op::Continue)
                });
        }
        Ok(())
    }
}
