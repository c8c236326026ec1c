//! The types of expressions, and the scopes of their variables.

use super::{Checked, MAX_EXPR_DEPTH, Stage, Verifier, ensure, is_index};
use crate::{Binary, DType, Expr, ExprId, Space, Type, Unary};

/// What a checked expression is made of.
#[derive(Clone, Copy, Default)]
pub(super) struct Facts {
    /// The place of its last-defined variable. Blocks nest, so wherever that one is visible, all are.
    latest: usize,
    depth: u32,
    /// Its size as a tree, saturating.
    pub nodes: u32,
    /// Whether it reads the thread or workgroup index.
    pub varies: bool,
}

impl Verifier<'_> {
    /// Checks an expression where it is used. Each node is visited once in a whole kernel.
    pub(super) fn expr(&mut self, root: ExprId) -> Checked<Facts> {
        let exprs = &self.kernel.exprs;
        let at = |id: ExprId| id.as_u32() as usize;
        ensure!(at(root) < self.facts.len(), "there is no expression {root}");
        let mut pending = vec![(root, false)];
        while let Some((id, operands_done)) = pending.pop() {
            if operands_done {
                let mut facts = Facts { depth: 1, nodes: 1, ..Facts::default() };
                match exprs[id] {
                    Expr::Var(var) => {
                        let undefined =
                            || format!("variable {var} `{}` is not defined yet", exprs.vars[var].name);
                        facts.latest = self.order[var.as_u32() as usize].ok_or_else(undefined)?;
                    }
                    Expr::Thread | Expr::Workgroup(_) => facts.varies = true,
                    _ => {}
                }
                exprs[id].for_each(|operand| {
                    let operand = self.facts[at(operand)].expect("operands come first");
                    facts.latest = facts.latest.max(operand.latest);
                    facts.depth = facts.depth.max(operand.depth + 1);
                    facts.nodes = facts.nodes.saturating_add(operand.nodes);
                    facts.varies |= operand.varies;
                });
                let is_shallow = self.stage != Stage::Tile || facts.depth <= MAX_EXPR_DEPTH;
                ensure!(is_shallow, "an expression is more than {MAX_EXPR_DEPTH} operations deep");
                self.facts[at(id)] = Some(facts);
            }
            match self.facts[at(id)] {
                Some(facts) if self.visible[facts.latest] => {}
                Some(facts) => {
                    let (var, data) = (exprs.vars.iter().zip(&self.order))
                        .find_map(|(var, place)| (*place == Some(facts.latest)).then_some(var))
                        .expect("a place belongs to a variable");
                    return Err(format!("variable {var} `{}` is used after its block has ended", data.name));
                }
                None => {
                    self.node(id)?;
                    pending.push((id, true));
                    exprs[id].for_each(|operand| pending.push((operand, false)));
                }
            }
        }
        Ok(self.facts[at(root)].expect("it has just been checked"))
    }

    /// Checks an expression, and gives its type.
    pub(super) fn typed(&mut self, id: ExprId) -> Checked<Type> {
        self.expr(id)?;
        Ok(self.kernel.exprs.ty(id))
    }

    pub(super) fn expect(&mut self, id: ExprId, expected: impl Into<Type>, what: &str) -> Checked {
        let (found, expected) = (self.typed(id)?, expected.into());
        ensure!(found == expected, "{what} is {found}, and must be {expected}");
        Ok(())
    }

    pub(super) fn index(&mut self, id: ExprId, what: &str) -> Checked<Type> {
        let found = self.typed(id)?;
        ensure!(found.length == 1 && is_index(found.dtype), "{what} is {found}, and must be int32 or int64");
        Ok(found)
    }

    pub(super) fn allowed(&self, ty: Type) -> Checked {
        ensure!(
            ty.length == 1 || (ty.length > 1 && self.stage != Stage::Tile),
            "{ty} is not a type of this stage"
        );
        Ok(())
    }

    /// Checks one node against the types of its operands.
    pub(super) fn node(&self, id: ExprId) -> Checked {
        let exprs = &self.kernel.exprs;
        let (node, ty) = (&exprs[id], exprs.ty(id));
        let mut operands = Vec::new();
        node.for_each(|operand| operands.push(operand));
        ensure!(operands.iter().all(|&operand| operand < id), "{id} comes before one of its operands");
        self.allowed(ty)?;
        let types: Vec<Type> = operands.iter().map(|&operand| exprs.ty(operand)).collect();
        let (dtype, is_scalar, lowered) = (ty.dtype, ty.length == 1, self.stage != Stage::Tile);
        let bits = |ty: Type| u64::from(ty.dtype.bits()) * u64::from(ty.length);
        let is_sound = match *node {
            Expr::Const(value) if dtype == DType::Bool => is_scalar && value <= 1,
            Expr::Const(value) => is_scalar && value.checked_shr(dtype.bits()).unwrap_or(0) == 0,
            Expr::Var(var) => exprs.vars.get(var).is_some_and(|data| data.ty == ty),
            Expr::Thread => ty == DType::I32.into(),
            Expr::Workgroup(axis) => ty == DType::I32.into() && axis < 3,
            Expr::Unary(op, _) => {
                let applies = match op {
                    Unary::Neg | Unary::Abs => dtype != DType::Bool,
                    Unary::Not => !dtype.is_float(),
                    Unary::Popcount => dtype.is_int() && !dtype.is_signed(),
                    _ => dtype.is_float(),
                };
                applies && is_scalar && types == [ty]
            }
            Expr::Binary(op, ..) => {
                let operand = types[0].dtype;
                let applies = match op {
                    Binary::Add | Binary::Sub | Binary::Mul | Binary::Div | Binary::Mod => {
                        operand != DType::Bool
                    }
                    Binary::Shl | Binary::Shr => operand.is_int(),
                    Binary::And | Binary::Or | Binary::Xor => !operand.is_float(),
                    _ => true,
                };
                let result = if op.compares() { DType::Bool } else { operand };
                applies && types == [operand.into(); 2] && ty == result.into()
            }
            Expr::Select(..) => types == [DType::Bool.into(), ty, ty],
            Expr::Cast(_) => types[0].length == ty.length,
            Expr::Reinterpret(_) => bits(types[0]) == bits(ty),
            Expr::Fma(..) => (lowered || dtype.bits() >= 32) && dtype.is_float() && types == [ty; 3],
            Expr::Vector(_) => {
                lowered && types.len() == ty.length as usize && types.iter().all(|item| *item == dtype.into())
            }
            Expr::Extract(_, index) => lowered && index < types[0].length && ty == types[0].dtype.into(),
            Expr::Address(buffer) => match self.buffer(buffer)?.space {
                Space::Global => lowered && ty == DType::I64.into(),
                Space::Shared => lowered && ty == DType::I32.into(),
                Space::Fragment | Space::Local => false,
            },
            Expr::TensorMap(index) => {
                (index as usize) < self.kernel.tensor_maps.len() && ty == DType::I64.into()
            }
        };
        ensure!(is_sound, "{node:?} on {} cannot give {ty}", crate::bind::tuple(&types));
        Ok(())
    }
}
