//! Cuts a kernel out of its function's arena: only what it uses, numbered in order of use, so that kernels
//! which differ only in names come out the same and are kept once.

use cranelift_entity::PrimaryMap;
use rustc_hash::FxHashMap;

use super::{Builder, Result};
use crate::host::{Launch, Operand, Step, Storage};
use crate::intrinsic::Passing;
use crate::visit::{self, Effect};
use crate::{
    Asynchronous, Block, BufferId, Diagnostic, Expr, ExprId, Exprs, Kernel, Op, Parameter, Span,
    Synchronization, Var,
};

/// Copies expressions from one arena to another.
struct Copier<'a> {
    from: &'a Exprs,
    to: Exprs,
    exprs: FxHashMap<ExprId, ExprId>,
    vars: FxHashMap<Var, Var>,
}

impl Copier<'_> {
    fn var(&mut self, var: Var) -> Var {
        *self.vars.entry(var).or_insert_with(|| self.to.vars.push(self.from.vars[var].clone()))
    }

    fn expr(&mut self, id: ExprId) -> ExprId {
        if let Some(&known) = self.exprs.get(&id) {
            return known;
        }
        let from = self.from;
        let node = match from[id] {
            Expr::Var(var) => Expr::Var(self.var(var)),
            ref other => other.map(|operand| self.expr(operand)),
        };
        let copy = self.to.intern(node, from.ty(id));
        self.exprs.insert(id, copy);
        copy
    }
}

/// A text that two kernels share exactly when they differ at most in names and places.
pub(super) fn nameless(kernel: &Kernel) -> Vec<u8> {
    let mut kernel = Kernel { name: String::new(), span: Span::default(), ..kernel.clone() };
    kernel.exprs.vars.values_mut().for_each(|var| var.name.clear());
    kernel.buffers.values_mut().for_each(|buffer| (buffer.name, buffer.span) = Default::default());
    visit::walk_mut(&mut kernel.body, &mut |stmt| stmt.span = Span::default());
    serde_json::to_vec(&kernel).expect("a kernel is plain data")
}

impl Builder {
    /// Adds the kernel with this body to the unit, unless it is there, and a launch of it to the plan.
    pub(super) fn launch(&mut self, mut body: Block, span: Span) -> Result<()> {
        let mut used: Vec<BufferId> = visit::effects(&body).into_iter().map(|(buffer, _)| buffer).collect();
        used.sort_by_key(|&buffer| {
            (self.globals.get(&buffer).map_or(u32::MAX, |global| global.declared), buffer)
        });
        used.dedup();
        self.note_writes(&body, &used)?;

        let mut copier = Copier {
            from: &self.exprs,
            to: Exprs::default(),
            exprs: FxHashMap::default(),
            vars: FxHashMap::default(),
        };
        let (mut buffers, mut renamed) = (PrimaryMap::new(), FxHashMap::default());
        let (mut parameters, mut arguments) = (Vec::new(), Vec::new());
        for old in used {
            let mut buffer = self.buffers[old].clone();
            for size in buffer.shape.iter_mut().chain(buffer.strides.iter_mut().flatten()) {
                *size = copier.expr(*size);
            }
            let new = buffers.push(buffer);
            renamed.insert(old, new);
            if let Some(global) = self.globals.get(&old) {
                parameters.push(Parameter::Tensor(new));
                arguments.push(Operand::Tensor(global.tensor));
            }
        }
        let grid = [0, 1, 2].map(|axis| match self.kernel.grid.get(axis) {
            Some(&count) => copier.expr(count),
            None => copier.to.i32(1),
        });
        visit::walk_mut(&mut body, &mut |stmt| {
            stmt.op.exprs_mut(|expr| *expr = copier.expr(*expr));
            stmt.op.defines_mut().iter_mut().for_each(|var| *var = copier.var(*var));
            stmt.op.accesses_mut().for_each(|access| access.buffer = renamed[&access.buffer]);
            stmt.op.regions_mut().for_each(|region| region.buffer = renamed[&region.buffer]);
            if let Op::Sync(Synchronization { barriers: Some(barriers), .. })
            | Op::Async { work: Asynchronous::Load { barriers, .. }, .. } = &mut stmt.op
            {
                *barriers = renamed[barriers];
            }
            if let Op::Invoke(invocation) = &mut stmt.op {
                for passing in &mut invocation.passing {
                    if let Passing::Address(buffer, _) = passing {
                        *buffer = renamed[buffer];
                    }
                }
            }
        });

        let mut scalars: Vec<(u32, Var)> = self
            .sizes
            .scalars
            .iter()
            .filter_map(|(var, &index)| Some((index, *copier.vars.get(var)?)))
            .collect();
        scalars.sort_by_key(|&(index, _)| (self.plan.scalars[index as usize].is_size, index));
        for (index, var) in scalars {
            let is_size = self.plan.scalars[index as usize].is_size;
            parameters.push(if is_size { Parameter::Size(var) } else { Parameter::Scalar(var) });
            arguments.push(Operand::Scalar(index));
        }
        let mut assumptions = Vec::new();
        for &condition in &self.sizes.assumed {
            if !self
                .exprs
                .any(condition, |expr| matches!(expr, Expr::Var(var) if !copier.vars.contains_key(var)))
            {
                assumptions.push(copier.expr(condition));
            }
        }

        let kernel = Kernel {
            name: self.kernel.name.clone(),
            span,
            parameters,
            assumptions,
            grid,
            threads: self.thread_count(),
            residency: self.kernel.residency,
            exprs: copier.to,
            buffers,
            tensor_maps: Vec::new(),
            outlined: Vec::new(),
            execution: Default::default(),
            body,
        };
        let kernel = self.add_kernel(kernel);
        self.step(Step::Launch(Launch { kernel, arguments }))
    }

    /// A kernel's index in the unit, to which it is added if it is new.
    pub(super) fn add_kernel(&mut self, kernel: Kernel) -> u32 {
        let text = nameless(&kernel);
        self.effort += text.len() as u64 / 8 + 200;
        *self.known.entry(text).or_insert_with(|| {
            self.unit.kernels.push(kernel);
            self.unit.kernels.len() as u32 - 1
        })
    }

    /// Marks the tensors that a body writes, and refuses those that it may not.
    fn note_writes(&mut self, body: &Block, used: &[BufferId]) -> Result<()> {
        let mut writes = std::collections::BTreeMap::new();
        visit::walk(body, &mut |stmt| {
            for (buffer, effect) in stmt.op.effects() {
                if effect != Effect::Read && self.globals.contains_key(&buffer) {
                    writes.entry(buffer).or_insert(stmt.span);
                }
            }
        });
        for (buffer, span) in writes {
            let global = self.globals[&buffer];
            let name = &self.buffers[buffer].name;
            let owner = &self.plan.tensors[global.owner as usize];
            if owner.storage == Storage::Weight {
                return Err(Diagnostic::new(span, format!("this writes to the weight `{}`", owner.name))
                    .help("weights are read-only; write to a tensor from `T.empty`"));
            }
            let shares =
                |other: &&BufferId| self.globals.get(other).is_some_and(|other| other.owner == global.owner);
            if let Some(&other) = used.iter().filter(shares).find(|&&other| other != buffer) {
                let other = &self.buffers[other];
                let message =
                    format!("this writes to `{name}`, which shares its memory with `{}`", other.name);
                return Err(Diagnostic::new(span, message)
                    .label(other.span, "the kernel uses this too")
                    .help("a kernel that writes a tensor must reach it through one view"));
            }
            self.plan.tensors[global.tensor as usize].written = true;
            self.plan.tensors[global.owner as usize].written = true;
        }
        Ok(())
    }
}
