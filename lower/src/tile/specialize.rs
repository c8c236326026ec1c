//! Gives a kernel whose rows have a dynamic length, or that gathers from a tensor of dynamic size, a
//! *specialization* for the usual case: a second copy of its code, which a launch takes if its sizes allow.
//!
//! ```text
//! x: float16[M, K]    ->    1. if K % 8 == 0 and K <= 2**20: 16-byte accesses, 32-bit offsets within a tile
//!                           2. otherwise: any K
//! ```

use wavetile_ir::{Binary, BufferId, DType, Expr, ExprId, Kernel, Op, Requirement, Schedule, Space, visit};

/// With rows no longer than this, 512 rows of 4-byte elements span 2 GiB at most.
const USUAL_STRIDE: i128 = 1 << 20;

/// In a tensor of no more bytes than this, any element has a 32-bit offset.
const USUAL_GATHER: i128 = 2_000_000_000;

/// The tensors of which a parallel loop in a pipelined one reads rows that its own loads choose.
fn gathered(kernel: &Kernel) -> Vec<BufferId> {
    let mut found = Vec::new();
    visit::walk(&kernel.body, &mut |stmt| {
        let Op::For { schedule: Schedule::Pipelined(_), body, .. } = &stmt.op else { return };
        for body in body
            .iter()
            .filter(|stmt| matches!(stmt.op, Op::Parallel { .. }))
            .flat_map(|stmt| stmt.op.blocks())
        {
            let is_loaded = |node: &Expr| matches!(node, Expr::Var(var) if body.iter().any(|stmt| stmt.op.defines().contains(var)));
            let accesses = body.iter().flat_map(|stmt| stmt.op.accesses());
            let gathers = accesses
                .filter(|access| access.indices.first().is_some_and(|&row| kernel.exprs.any(row, is_loaded)));
            found.extend(gathers.map(|access| access.buffer));
        }
    });
    found
}

/// The kernel's specializations with what each requires, the most demanding first.
pub fn specializations(kernel: &Kernel) -> Vec<(Kernel, Vec<Requirement>)> {
    let mut usual = kernel.clone();
    let mut requires: Vec<Requirement> = Vec::new();
    let gathered = gathered(kernel);
    for (id, buffer) in kernel.buffers.iter().filter(|(_, buffer)| buffer.space == Space::Global) {
        let strides = buffer.strides.as_deref().unwrap_or(buffer.shape.get(1..).unwrap_or_default());
        let rows = buffer
            .shape
            .last()
            .into_iter()
            .chain(buffer.strides.iter().flat_map(|all| all.iter().rev().skip(1)));
        let vector = 128 / buffer.dtype.bits();
        let mut require = |size: ExprId, op, bound: i128| {
            let Expr::Var(var) = kernel.exprs[size] else { return };
            let (exprs, name) = (&mut usual.exprs, &kernel.exprs.vars[var].name);
            let (condition, text) = match op {
                Binary::Mod => {
                    let remainder = exprs.binary_int(op, size, bound);
                    (exprs.binary_int(Binary::Eq, remainder, 0), format!("{name} % {bound} == 0"))
                }
                _ => (exprs.binary_int(op, size, bound), format!("{name} <= {bound}")),
            };
            if matches!(exprs.dtype(size), DType::I32 | DType::I64) && !usual.assumptions.contains(&condition)
            {
                usual.assumptions.push(condition);
                requires.extend(usual.to_size(condition).map(|holds| Requirement { holds, text }));
            }
        };
        rows.for_each(|&size| require(size, Binary::Mod, vector.into()));
        strides.iter().for_each(|&size| require(size, Binary::Le, USUAL_STRIDE));
        let row: Option<i128> =
            buffer.shape.iter().skip(1).map(|&extent| kernel.exprs.as_int(extent)).product();
        if let Some(row @ 1..) = row.filter(|_| buffer.strides.is_none() && gathered.contains(&id)) {
            require(
                buffer.shape[0],
                Binary::Le,
                (USUAL_GATHER * 8 / i128::from(buffer.dtype.bits()) / row).max(1),
            );
        }
    }
    let general = (kernel.clone(), Vec::new());
    if requires.is_empty() { vec![general] } else { vec![(usual, requires), general] }
}
