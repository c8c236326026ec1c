//! `T.cuda` and `T.ptx`: the instructions that a script can name, a row for each.

mod matrix;
mod ptx;

use wavetile_ir::intrinsic::{Kind, Namespace, Row};
use wavetile_ir::visit::Effect::{Read, Write};
use wavetile_ir::{Binary, DType, Intrinsic, Space};
use wavetile_lower::Context;

use crate::op;
use crate::passes::intrinsics;
use crate::target_tags::Generation;

fn llvm(name: &str) -> Intrinsic {
    Intrinsic::Llvm(format!("llvm.nvvm.{name}").into())
}

pub fn assembly(template: &str, constraints: &str) -> Intrinsic {
    Intrinsic::Assembly { template: template.to_owned().into(), constraints: constraints.to_owned().into() }
}

/// An instruction that PTX and scripts spell alike, with the text of its operands and their constraints.
fn spelt(name: &str, kind: Kind, operands: &str, constraints: &str) -> Row {
    Row::new(name, kind, assembly(&format!("{name} {operands};"), constraints))
}

/// Keeps rows to the generations that pass a test, unless they already name their own.
fn only(has: impl Fn(&Generation) -> bool, rows: Vec<Row>) -> impl Iterator<Item = Row> {
    let names = Generation::names(has);
    rows.into_iter().map(move |row| if row.architectures.is_empty() { row.only(&names) } else { row })
}

pub fn namespaces() -> Vec<Namespace> {
    let ptx = [ptx::rows(), matrix::rows()].concat();
    [("cuda", cuda()), ("ptx", ptx)].map(|(name, rows)| Namespace { name: name.to_owned(), rows }).into()
}

/// What CUDA C++ has as functions, and what takes more than one instruction or none.
fn cuda() -> Vec<Row> {
    use DType::*;
    use Kind::*;
    let vote = |name, kind: &str, result| {
        Row::new(name, Effect, llvm(&format!("vote.{kind}.sync")))
            .takes("mask", U32)
            .takes("predicate", Bool)
            .gives(result)
    };
    let reduce = |name, kind: &str| {
        let intrinsic = assembly(&format!("bar.red.{kind}.pred $0, 0, $1;"), "=b,b,~{memory}");
        Row::new(name, Effect, intrinsic).takes("predicate", Bool).gives(Bool)
    };
    let map = |name, effect| {
        let row = Row::new(name, Effect, intrinsics::TENSOR_MAP).address("first", Space::Global, effect);
        let tile = row.immediate("rows", I32, 1..=256).immediate("columns", I32, 1..=256);
        tile.immediate("swizzle_bytes", I32, 0..=128).gives(I64)
    };
    let mut rows = vec![
        Row::new("nanosleep", Hint, llvm("nanosleep")).takes("nanoseconds", U32),
        Row::new("clock64", Effect, llvm("read.ptx.sreg.clock64")).gives(I64),
        vote("ballot_sync", "ballot", U32),
        vote("any_sync", "any", Bool),
        vote("all_sync", "all", Bool),
        Row::new("warp_sync", Hint, op::WARP_BARRIER).fixed(I32, -1),
        reduce("syncthreads_and", "and"),
        reduce("syncthreads_or", "or"),
        Row::new("thread_fence", Hint, assembly("fence.acq_rel.gpu;", "~{memory}")),
        Row::new(
            "atomic_cas",
            Effect,
            assembly("atom.relaxed.gpu.global.cas.b32 $0, [$1], $2, $3;", "=r,l,r,r,~{memory}"),
        )
        .address("element", Space::Global, Write)
        .takes("expected", I32)
        .takes("value", I32)
        .gives(I32),
        Row::new("shared_address", Effect, assembly("mov.b32 $0, $1;", "=r,r"))
            .address("element", Space::Shared, Read)
            .gives(I32),
        Row::new("settle", Effect, assembly("", "=f,0,~{memory}")).takes("value", F32).gives(F32),
        Row::new("settle_int", Effect, assembly("", "=r,0,~{memory}")).takes("value", I32).gives(I32),
    ];
    let newer = vec![
        Row::new("elect_sync", Effect, op::ELECT).gives(Bool),
        Row::new("mbarrier_wait", Effect, op::MBARRIER_WAIT)
            .synchronising()
            .address("barrier", Space::Shared, Read)
            .takes("parity", I32),
        Row::new("cluster_size", Effect, intrinsics::CLUSTER_SIZE).immediate("workgroups", I32, 1..=8),
        Row::new("cluster_rank", Effect, op::CLUSTER_RANK).gives(I32),
        Row::new(
            "cluster_sync",
            Effect,
            assembly("barrier.cluster.arrive;\n\tbarrier.cluster.wait;", "~{memory}"),
        )
        .synchronising(),
        map("tensor_map", Read),
        map("tensor_map_for_stores", Write),
    ];
    rows.extend(only(|generation| generation.has_tma, newer));
    rows
}

/// `bar.warp.sync`, for the lanes of the thread's own group. It orders all their memory.
pub fn wave_barrier(cx: &mut Context, lanes: u32) {
    let (thread, group) = (cx.thread(), cx.i32(u32::MAX >> (32 - lanes)));
    let first = cx.binary_int(Binary::And, thread, 32 - lanes);
    let members = cx.binary(Binary::Shl, group, first);
    cx.call(op::WARP_BARRIER, &[members], &[]);
}
