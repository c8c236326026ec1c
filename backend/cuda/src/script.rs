//! `T.cuda` and `T.ptx`: the instructions that a script can name, a row for each.

use wavetile_ir::intrinsic::{Kind, Namespace, Registers, Row};
use wavetile_ir::visit::Effect::{Read, Write};
use wavetile_ir::{Binary, DType, Intrinsic, Space};
use wavetile_lower::Context;

fn llvm(name: &str) -> Intrinsic {
    Intrinsic::Llvm(format!("llvm.nvvm.{name}").into())
}

/// An instruction that PTX and scripts spell alike, with the text of its operands and their constraints.
fn ptx(name: &str, kind: Kind, operands: &str, constraints: &'static str) -> Row {
    let template = format!("{name} {operands};").into();
    Row::new(name, kind, Intrinsic::Assembly { template, constraints: constraints.into() })
}

pub fn namespaces() -> Vec<Namespace> {
    use DType::*;
    use Kind::*;
    let cuda = vec![
        Row::new("nanosleep", Hint, llvm("nanosleep")).takes("nanoseconds", U32),
        Row::new("ballot_sync", Effect, llvm("vote.ballot.sync"))
            .takes("mask", U32)
            .takes("predicate", Bool)
            .gives(U32),
        Row::new("clock64", Effect, llvm("read.ptx.sreg.clock64")).gives(I64),
    ];
    let ptx = vec![
        ptx("prmt.b32", Pure, "$0, $1, $2, $3", "=r,r,r,r")
            .takes("a", U32)
            .takes("b", U32)
            .takes("selector", U32)
            .gives(U32),
        ptx("cp.async.cg.shared.global", Effect, "[$0], [$1], 16", "r,l,~{memory}")
            .address("dst", Space::Shared, Write)
            .address("src", Space::Global, Read),
        ptx("cp.async.commit_group", Effect, "", "~{memory}"),
        ptx("cp.async.wait_group", Wait, "$0", "n,~{memory}").immediate("pending", I32, 0..=63),
        ptx(
            "ldmatrix.sync.aligned.m8n8.x4.shared.b16",
            Effect,
            "{$0, $1, $2, $3}, [$4]",
            "=r,=r,=r,=r,r,~{memory}",
        )
        .address("row", Space::Shared, Read)
        .gives(Registers::packed(F16, 8, U32)),
    ];
    [("cuda", cuda), ("ptx", ptx)].map(|(name, rows)| Namespace { name: name.to_owned(), rows }).into()
}

/// `bar.warp.sync`, for the lanes of the thread's own group. It orders all their memory.
pub fn wave_barrier(cx: &mut Context, lanes: u32) {
    let (thread, group) = (cx.thread(), cx.i32(u32::MAX >> (32 - lanes)));
    let first = cx.binary_int(Binary::And, thread, 32 - lanes);
    let members = cx.binary(Binary::Shl, group, first);
    cx.call(llvm("bar.warp.sync"), &[members], &[]);
}
