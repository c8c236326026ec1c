//! Gives a kernel whose rows have a dynamic length a variant for the usual case.
//!
//! ```text
//! x: float16[M, K]    ->    1. if K % 8 == 0 and K <= 2**20: 16-byte accesses, 32-bit offsets within a tile
//!                           2. otherwise: any K
//! ```

use wavetile_ir::{Binary, DType, Expr, ExprId, Kernel, Requirement, Space};

/// With rows no longer than this, 512 rows of 4-byte elements span 2 GiB at most.
const USUAL_STRIDE: i128 = 1 << 20;

/// The kernel's variants with what each requires, the most demanding first.
pub fn variants(kernel: &Kernel) -> Vec<(Kernel, Vec<Requirement>)> {
    let mut usual = kernel.clone();
    let mut requires: Vec<Requirement> = Vec::new();
    for buffer in kernel.buffers.values().filter(|buffer| buffer.space == Space::Global) {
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
    }
    let general = (kernel.clone(), Vec::new());
    if requires.is_empty() { vec![general] } else { vec![(usual, requires), general] }
}
