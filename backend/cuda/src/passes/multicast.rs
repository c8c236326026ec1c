//! Cluster multicast: two workgroups on neighbouring tiles run as a cluster. Of a copy that is the same for both, each
//! loads half and TMA writes it to both, which spares the L2 cache that much.
//!
//! ```text
//! workgroup 0:  xs = x[m, k]; ws = w[k, 0]         xs[:64] of both = x[m, k][:64]; ws = w[k, 0]
//! workgroup 1:  xs = x[m, k]; ws = w[k, 1]   ->    xs[64:] of both = x[m, k][64:]; ws = w[k, 1]
//! ```
//!
//! This pass only chooses the axis. TMA's variant halves the copies.

use wavetile_ir::{Diagnostic, Op, visit};
use wavetile_lower::{Context, TileDependence};

use crate::operator::tma::common;
use crate::target_tags::{Generation, TensorCores};

/// Pairs the workgroups of a persistent kernel along the axis of even length that has the most in common.
pub fn run(cx: &mut Context) -> Result<(), Diagnostic> {
    let tiles = cx.kernel.grid.map(|count| cx.facts(count).high).into_iter().fold(1, i128::saturating_mul);
    // A cluster starts a microsecond later, which a single round of tiles does not win back.
    let is_hopper = Generation::of(cx.target()).cores == TensorCores::Warpgroup;
    if !is_hopper || !cx.kernel.execution.persistent || tiles <= cx.target().compute_units().into() {
        return Ok(());
    }
    let can_pair = |&axis: &u8| {
        cx.facts(cx.kernel.grid[usize::from(axis)]).multiple % 2 == 0
            && !TileDependence::on(cx, &[axis]).changes_work(cx)
    };
    let even: Vec<u8> = (0..3).filter(can_pair).collect();
    let common_bits = |axis| {
        let mut bits = 0;
        visit::walk(&cx.kernel.body, &mut |stmt| {
            let Op::For { body, .. } = &stmt.op else { return };
            let copies = body
                .iter()
                .filter(|inner| matches!(inner.op, Op::FillStage { .. }))
                .flat_map(|inner| inner.op.blocks());
            for from in copies.flatten().filter_map(|copy| copy.op.regions().next()) {
                if common(cx, from, axis).is_some() {
                    bits += from.extents.iter().product::<u32>() * cx.element_type(from.buffer).bits();
                }
            }
        });
        (bits, axis)
    };
    cx.kernel.execution.cluster_axis =
        even.into_iter().map(common_bits).max().filter(|&(bits, _)| bits > 0).map(|(_, axis)| axis);
    Ok(())
}
