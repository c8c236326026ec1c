//! Parallel iterations that meet in one element. Each such loop is given the result that Python's would have, or is
//! refused:
//!
//! | what the iterations do to the element | what becomes of it |
//! |---|---|
//! | add to it, or take a maximum or a minimum | an atomic |
//! | accumulate in another way, or update it where data or an annotated layout decides who meets | those that may meet run in order, in one thread |
//! | anything else that is sure to depend on their order | an error |
//!
//! What is left, such as a scatter whose indices repeat, only running it shows.

use rustc_hash::{FxHashMap, FxHashSet};

use super::trial::Race;
use super::{Builder, Result};
use crate::visit::{self, Effect};
use crate::{
    Access, Binary, Block, BufferId, Diagnostic, Expr, ExprId, Op, Schedule, Space, Span, Stmt, Unary, Var,
};

/// The most different elements of one buffer that are compared with each other.
const MAX_COMPARED: usize = 64;

/// A parallel loop.
pub(super) struct Nest {
    pub vars: Vec<Var>,
    pub extents: Vec<ExprId>,
    pub body: Block,
}

/// The variables that may differ between iterations, each with whether data decides it.
pub(super) type Varying = FxHashMap<Var, bool>;

fn is_unchanged(effects: &FxHashSet<(BufferId, Effect)>, buffer: BufferId) -> bool {
    [Effect::Write, Effect::Atomic].iter().all(|&effect| !effects.contains(&(buffer, effect)))
}

impl Builder {
    /// Makes a loop safe to run in any order, or refuses it.
    pub(super) fn settle_races(&mut self, nest: &mut Nest, span: Span) -> Result<()> {
        let effects: FxHashSet<_> = visit::effects(&nest.body).into_iter().collect();
        let mut elements = std::collections::BTreeMap::<BufferId, Vec<Vec<ExprId>>>::new();
        let mut reloaded = self.reloaded(&nest.body, &effects);
        visit::walk(&nest.body, &mut |stmt| {
            let is_stored = |access: &&Access| effects.contains(&(access.buffer, Effect::Write));
            for access in stmt
                .op
                .accesses()
                .filter(is_stored)
                .filter(|access| self.buffers[access.buffer].space != Space::Local)
            {
                let known = elements.entry(access.buffer).or_default();
                let indices: Vec<_> =
                    access.indices.iter().map(|&index| self.exprs.substitute(index, &mut reloaded)).collect();
                if known.len() <= MAX_COMPARED && !known.contains(&indices) {
                    known.push(indices);
                }
            }
        });
        let varying = self.varying(nest, &effects);
        elements.retain(|_, all| !self.is_each_iterations_own(nest, all, &varying));
        if elements.is_empty() {
            return Ok(());
        }
        self.drop_unused_loads(&mut nest.body);
        let findings =
            self.try_out((&nest.vars, &nest.extents), &nest.body, &elements.keys().copied().collect());
        let is_annotated = effects.iter().any(|(buffer, _)| self.kernel.annotated.contains(buffer));
        let (mut apart, mut takes_turns) = (nest.vars.clone(), false);
        for (&buffer, all) in &elements {
            let is_irregular = all.iter().flatten().any(|&index| self.is_irregular(index, &varying));
            let may_meet = findings.met.contains(&buffer)
                || findings.unsettled.contains(&buffer) && (is_irregular || all.len() > 1);
            let accumulations = self.accumulations(&nest.body, buffer);
            if !may_meet
                || accumulations.as_ref().is_some_and(|all| self.make_atomic(&mut nest.body, buffer, all))
            {
                continue;
            }
            let race = findings.races.iter().find(|race| race.buffer == buffer);
            let is_data = |node: &Expr| matches!(node, Expr::Var(var) if varying.get(var) == Some(&true));
            let is_update = effects.contains(&(buffer, Effect::Read))
                && (all.len() == 1
                    || findings.met.contains(&buffer)
                    || all.iter().flatten().any(|&index| self.exprs.any(index, is_data)));
            match race {
                Some(race) if accumulations.is_none() && !(is_annotated && all.len() == 1) => {
                    return Err(self.refusal(nest, race));
                }
                _ => takes_turns |= race.is_some() || is_update || accumulations.is_some(),
            }
            self.keep_apart(&mut apart, all, &varying);
        }
        if takes_turns {
            self.serialise(nest, &apart, span);
        }
        Ok(())
    }

    /// A load that nothing uses, such as that of `x[i] &= 0`, would be reported as a race when the loop runs.
    fn drop_unused_loads(&self, body: &mut Block) {
        let mut roots = Vec::new();
        visit::walk(body, &mut |stmt| roots.extend(stmt.op.exprs()));
        let var = |id| if let Expr::Var(var) = self.exprs[id] { Some(var) } else { None };
        let used: FxHashSet<Var> = self.exprs.reachable(roots).filter_map(var).collect();
        visit::retain(body, &|op| !matches!(op, Op::Load { result, .. } if !used.contains(result)));
    }

    /// For each value that a loop loads again from what it does not change, the first such value.
    fn reloaded(
        &mut self,
        body: &Block,
        effects: &FxHashSet<(BufferId, Effect)>,
    ) -> FxHashMap<ExprId, ExprId> {
        let (mut first, mut same) = (FxHashMap::default(), FxHashMap::default());
        visit::walk(body, &mut |stmt| {
            if let Op::Load { result, from } = &stmt.op
                && is_unchanged(effects, from.buffer)
            {
                let parts = from.indices.iter().chain(&from.mask);
                let parts: Vec<_> = parts.map(|&part| self.exprs.substitute(part, &mut same)).collect();
                let value = self.exprs.var(*result);
                same.insert(value, *first.entry((from.buffer, parts)).or_insert(value));
            }
        });
        same
    }

    fn refusal(&self, nest: &Nest, race: &Race) -> Diagnostic {
        let name = &self.buffers[race.buffer].name;
        let [writer, other] = race.iterations.each_ref().map(|indices| {
            let each = nest
                .vars
                .iter()
                .zip(indices)
                .map(|(&var, index)| format!("{} = {index}", self.exprs.vars[var].name));
            each.collect::<Vec<_>>().join(", ")
        });
        match race.read {
            Some(read) => Diagnostic::new(read, format!("this reads an element of `{name}` that another iteration writes"))
                .label(read, format!("read with {other}"))
                .label(race.write, format!("written with {writer}"))
                .help("the iterations of `T.Parallel` have no order; read from a copy, or loop with `T.serial`"),
            None => Diagnostic::new(race.write, format!("iterations write different values to one element of `{name}`"))
                .label(race.write, format!("with {other}, and with {writer}"))
                .help("the iterations of `T.Parallel` have no order; write it under a condition, or loop with `T.serial`"),
        }
    }

    fn varying(&self, nest: &Nest, effects: &FxHashSet<(BufferId, Effect)>) -> Varying {
        let mut varying: Varying = nest.vars.iter().map(|&var| (var, false)).collect();
        visit::walk(&nest.body, &mut |stmt| {
            let is_fixed = matches!(&stmt.op, Op::Load { from, .. }
                if is_unchanged(effects, from.buffer)
                    && !stmt.op.exprs().into_iter().any(|id| self.varies(id, &varying)));
            let is_data = !matches!(stmt.op, Op::For { .. });
            varying.extend(stmt.op.defines().iter().filter(|_| !is_fixed).map(|&var| (var, is_data)));
        });
        varying
    }

    fn varies(&self, id: ExprId, varying: &Varying) -> bool {
        self.exprs.any(id, |node| {
            *node == Expr::Thread || matches!(node, Expr::Var(var) if varying.contains_key(var))
        })
    }

    /// Whether an index comes from data, or from an operation that takes several numbers to one.
    fn is_irregular(&self, id: ExprId, varying: &Varying) -> bool {
        self.exprs.any(id, |node| match *node {
            Expr::Var(var) => varying.get(&var) == Some(&true),
            Expr::Binary(Binary::Add | Binary::Sub | Binary::Mul, ..)
            | Expr::Unary(Unary::Neg, _)
            | Expr::Cast(_) => false,
            ref node => {
                let mut varies = false;
                node.for_each(|operand| varies |= self.varies(operand, varying));
                varies
            }
        })
    }

    /// Whether no two iterations can touch the same one of these elements.
    fn is_each_iterations_own(&mut self, nest: &Nest, all: &[Vec<ExprId>], varying: &Varying) -> bool {
        let mut apart = nest.vars.clone();
        self.keep_apart(&mut apart, all, varying);
        nest.vars
            .iter()
            .zip(&nest.extents)
            .all(|(var, &extent)| apart.contains(var) || self.range(extent).1 <= 1)
    }

    /// Keeps the loop's indices that are equal in any two iterations that touch the same one of these elements.
    fn keep_apart(&mut self, apart: &mut Vec<Var>, all: &[Vec<ExprId>], varying: &Varying) {
        if all.len() > MAX_COMPARED {
            return apart.clear();
        }
        for (place, indices) in all.iter().enumerate() {
            for other in &all[..=place] {
                let pairs = || indices.iter().zip(other);
                if !pairs().any(|(&a, &b)| self.never_equal(a, b, varying)) {
                    let common: Vec<_> = pairs().filter(|(a, b)| a == b).map(|(&index, _)| index).collect();
                    let known = self.determined(&common, varying);
                    apart.retain(|&var| known.contains(&self.exprs.var(var)));
                }
            }
        }
    }

    /// Whether two indices differ, whichever iterations they are of.
    pub(super) fn never_equal(&mut self, a: ExprId, b: ExprId, varying: &Varying) -> bool {
        let (a, b) = (self.sum(a), self.sum(b));
        let (mut low, mut high, mut step) = (a.constant - b.constant, a.constant - b.constant, 0);
        for (sum, other, sign) in [(&a, &b, 1), (&b, &a, -1)] {
            for &(term, factor) in &sum.terms {
                if other.coefficient(term) != factor || self.varies(term, varying) {
                    let ends =
                        <[i128; 2]>::from(self.range(term)).map(|end| end.saturating_mul(sign * factor));
                    (low, high) =
                        (low.saturating_add(ends[0].min(ends[1])), high.saturating_add(ends[0].max(ends[1])));
                    step = num_integer::gcd(step, u32::try_from(factor.unsigned_abs()).unwrap_or(1));
                }
            }
        }
        low > 0 || high < 0 || step > 1 && (a.constant - b.constant) % i128::from(step) != 0
    }

    /// The expressions that are equal in any two iterations in which these indices are.
    fn determined(&mut self, indices: &[ExprId], varying: &Varying) -> FxHashSet<ExprId> {
        let (mut known, mut pending) = (FxHashSet::default(), indices.to_vec());
        while let Some(id) = pending.pop() {
            if !known.insert(id) {
                continue;
            }
            let mut terms: Vec<(i128, ExprId, i128)> = Vec::new();
            for (term, factor) in self.sum(id).terms {
                if self.varies(term, varying) {
                    let (low, high) = self.range(term);
                    terms.push((factor.abs(), term, (high - low).saturating_mul(factor.abs())));
                }
            }
            terms.sort();
            // As with the digits of a number, a term is known if those under it cannot make up for a step of it.
            while let Some((factor, term, _)) = terms.pop()
                && terms.iter().fold(0, |span: i128, term| span.saturating_add(term.2)) < factor
            {
                pending.push(term);
            }
            match self.exprs[id] {
                Expr::Binary(Binary::Xor, a, b) if !self.varies(b, varying) => pending.push(a),
                Expr::Binary(op @ (Binary::Div | Binary::Mod), a, b) if !self.varies(b, varying) => {
                    let rest =
                        self.exprs.binary(if op == Binary::Div { Binary::Mod } else { Binary::Div }, a, b);
                    pending.extend(known.contains(&rest).then_some(a));
                }
                _ => {}
            }
        }
        known
    }

    /// Leaves only these dimensions parallel. Each iteration of those runs the others in order.
    fn serialise(&mut self, nest: &mut Nest, apart: &[Var], span: Span) {
        for dim in (0..nest.vars.len()).rev() {
            if !apart.contains(&nest.vars[dim]) {
                let (var, count, body) =
                    (nest.vars.remove(dim), nest.extents.remove(dim), std::mem::take(&mut nest.body));
                nest.body = vec![Stmt { op: Op::For { var, count, schedule: Schedule::Serial, body }, span }];
            }
        }
        if nest.vars.is_empty() {
            nest.vars.push(self.define("", crate::DType::I32).0);
            nest.extents.push(self.exprs.i32(1));
        }
    }

    /// Refuses an index that is sure to pass the end of a tile. A fragment that the loop fills grows instead, as
    /// TileLang's do, whose registers are counted from the loops over them.
    pub(super) fn check_tile_ends(&mut self, nest: &Nest) -> Result<()> {
        let loop_extent = |id: ExprId, builder: &Builder| {
            let place = nest.vars.iter().position(|&var| builder.exprs[id] == Expr::Var(var))?;
            builder.exprs.as_int(nest.extents[place])
        };
        for stmt in &nest.body {
            let Some(access) = stmt.op.accesses().find(|access| access.mask.is_none()) else { continue };
            let data = self.buffers[access.buffer].clone();
            for (dim, (&index, &extent)) in access.indices.iter().zip(&data.shape).enumerate() {
                let is_exact =
                    self.sum(index).terms.iter().all(|&(term, _)| loop_extent(term, self).is_some());
                if data.space == Space::Global || !is_exact || self.always_inside(index, extent) {
                    continue;
                }
                let can_grow = data.space == Space::Fragment && data.layout.is_none() && dim == 0;
                match loop_extent(index, self).filter(|_| can_grow && matches!(stmt.op, Op::Store { .. })) {
                    Some(count) => self.buffers[access.buffer].shape[0] = self.exprs.i32(count),
                    None if self.is_conditional() => {}
                    None => {
                        let ((low, high), shape) = (self.range(index), self.shape_text(&data.shape));
                        let message = format!(
                            "index {} is outside `{}`, whose shape is {shape}",
                            if low < 0 { low } else { high },
                            data.name
                        );
                        return Err(Diagnostic::new(stmt.span, message)
                            .help("put it under a condition, or make the tile larger"));
                    }
                }
            }
        }
        Ok(())
    }
}
