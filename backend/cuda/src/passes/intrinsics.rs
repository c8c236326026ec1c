//! What a script's own instructions ask of the compiler: tensor maps, clusters, and no barriers but their own.

use std::borrow::Cow;

use wavetile_ir::{Call, DType, Diagnostic, Expr, Intrinsic, Op, Region, Stmt, visit};
use wavetile_lower::Context;

use crate::op::{self, text};
use crate::operator::tma;

/// Stands for the address of a map: `(the tensor's first element, rows, columns, swizzle)`.
pub const TENSOR_MAP: Intrinsic = Intrinsic::Llvm(Cow::Borrowed("tensor map"));
/// Emits nothing, but gives the kernel clusters: `(workgroups)`.
pub const CLUSTER_SIZE: Intrinsic =
    Intrinsic::Assembly { template: Cow::Borrowed("// clusters of $0"), constraints: Cow::Borrowed("n") };

/// Whether the script counts on having all of the workgroup's threads and registers, or a given place in the grid.
pub fn manages_threads(cx: &Context) -> bool {
    let words = ["bar.red", "bar.arrive", "barrier.c", "setmaxnreg", "clusters", "clusterlaunch"];
    visit::any(&cx.kernel.body, &mut |stmt| match &stmt.op {
        Op::Call(call) => words.iter().any(|word| text(call).contains(word)),
        op => matches!(op, Op::Sync(_) | Op::Role { .. }),
    })
}

/// The workgroups in a cluster, if the kernel has clusters.
pub fn cluster_size(kernel: &wavetile_ir::Kernel) -> Option<i128> {
    let mut size = None;
    visit::walk(&kernel.body, &mut |stmt| match &stmt.op {
        Op::Call(call) if call.intrinsic == CLUSTER_SIZE => {
            size = size.or(kernel.exprs.as_int(call.arguments[0]))
        }
        _ => {}
    });
    size
}

pub fn run(cx: &mut Context) -> Result<(), Diagnostic> {
    let is_call = |stmt: &Stmt| matches!(stmt.op, Op::Call(_));
    if !visit::any(&cx.kernel.body, &mut { is_call }) {
        return Ok(());
    }
    cx.rewrite(|cx, mut op| {
        if let Op::Call(call) = &mut op {
            grant(cx, call)?;
        }
        cx.emit(op);
        Ok(())
    })
}

fn grant(cx: &mut Context, call: &mut Call) -> Result<(), Diagnostic> {
    let number =
        |cx: &Context, index: usize| cx.as_int(call.arguments[index]).expect("it is an immediate") as u32;
    if call.intrinsic == TENSOR_MAP {
        let buffer = *call.reads.iter().chain(&call.writes).next().expect("it names a tensor");
        let ([rows, columns, swizzle], first) = ([1, 2, 3].map(|index| number(cx, index)), call.arguments[0]);
        let (first, rank) = (cx.simplify(first), cx.kernel.buffers[buffer].shape.len());
        let bytes = columns * cx.element_type(buffer).bits() / 8;
        let extents = [&vec![1; rank][..], &[rows, columns]].concat().split_off(2);
        let region = Region { buffer, start: vec![cx.i32(0); rank], extents };
        let map = match () {
            _ if cx[first] != Expr::Address(buffer) || rank == 0 => {
                Err("it must be given the tensor's first element".to_owned())
            }
            _ if rank == 1 && rows > 1 => Err("the tensor has no rows".to_owned()),
            _ if !bytes.is_multiple_of(16) => {
                Err("the tile's rows are not a multiple of 16 bytes".to_owned())
            }
            _ if swizzle > 0 && (swizzle != bytes || ![32, 64, 128].contains(&swizzle)) => {
                Err("a swizzle is 32, 64 or 128 bytes, and as wide as the tile".to_owned())
            }
            _ => tma::map_address(cx, &region, swizzle),
        };
        call.arguments = vec![map.map_err(|why| cx.error(format!("this tensor map cannot be made: {why}")))?];
        call.intrinsic = crate::script::assembly("mov.b64 $0, $1;", "=l,l");
        debug_assert_eq!(cx.vars[call.results[0]].ty.dtype, DType::I64);
    } else if call.intrinsic == CLUSTER_SIZE {
        let (size, [x, y, z]) = (i128::from(number(cx, 0)), cx.kernel.grid.map(|count| cx.facts(count)));
        if x.multiple % size != 0 || y.high > 1 || z.high > 1 {
            return Err(
                cx.error(format!("the grid must have one dimension, known to be a multiple of {size}"))
            );
        } else if cluster_size(&cx.kernel) != Some(size) {
            return Err(cx.error("this kernel already has clusters of another size"));
        }
    } else if [op::CLAIM_REGISTERS, op::YIELD_REGISTERS].contains(&call.intrinsic) {
        if !number(cx, 0).is_multiple_of(8) || !cx.kernel.threads.is_multiple_of(op::WARPGROUP) {
            return Err(cx.error("registers are exchanged in eights, by whole warpgroups of 128 threads"));
        }
    } else if ["tcgen05.alloc", "tcgen05.dealloc"].iter().any(|name| text(call).starts_with(name)) {
        if !number(cx, 1).is_power_of_two() {
            return Err(cx.error("columns of tensor memory are taken in powers of two"));
        }
    } else if text(call).contains("mbarrier") && call.intrinsic != op::MBARRIER_INIT {
        // What an `mbarrier` orders needs no barrier, and one between two roles would stop both for ever.
        call.reads.append(&mut call.writes);
    }
    Ok(())
}
