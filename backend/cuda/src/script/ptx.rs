//! The rows of `T.ptx` for arithmetic, memory and synchronisation.

use wavetile_ir::DType::*;
use wavetile_ir::Space::{Global, Shared};
use wavetile_ir::intrinsic::Kind::*;
use wavetile_ir::intrinsic::{Registers, Row};
use wavetile_ir::visit::Effect::{Read, Write};

use super::{assembly, only, spelt};
use crate::op::{self, Reach, placeholders};
use crate::target_tags::Generation;

pub fn rows() -> Vec<Row> {
    let mut rows = [arithmetic(), memory()].concat();
    rows.extend(only(
        |generation| generation.has_tma,
        [synchronisation(), tensor_copies(), bulk_copies()].concat(),
    ));
    rows.extend(only(|generation| generation.steals_work, launch_control()));
    rows
}

fn arithmetic() -> Vec<Row> {
    let words = |row: Row, last| row.takes("a", U32).takes("b", U32).takes(last, U32);
    let mut rows = vec![
        words(spelt("prmt.b32", Pure, "$0, $1, $2, $3", "=r,r,r,r"), "selector").gives(U32),
        words(spelt("lop3.b32", Pure, "$0, $1, $2, $3, $4", "=r,r,r,r,n"), "c")
            .immediate("table", I32, 0..=255)
            .gives(U32),
    ];
    for name in [
        "ex2.approx.ftz",
        "lg2.approx.ftz",
        "rcp.approx.ftz",
        "rsqrt.approx.ftz",
        "sin.approx.ftz",
        "cos.approx.ftz",
        "tanh.approx",
    ] {
        rows.push(spelt(&format!("{name}.f32"), Pure, "$0, $1", "=f,f").takes("x", F32).gives(F32));
    }
    for (name, dtype) in [
        ("add.s32", I32),
        ("min.s32", I32),
        ("max.s32", I32),
        ("and.b32", U32),
        ("or.b32", U32),
        ("xor.b32", U32),
    ] {
        let row = spelt(&format!("redux.sync.{name}"), Effect, "$0, $1, $2", "=r,r,r");
        rows.push(row.takes("value", dtype).takes("mask", U32).gives(dtype));
    }
    let pair = |name: &str, register: &str, result| {
        spelt(name, Pure, "$0, $1, $2", &format!("={register},f,f"))
            .takes("high", F32)
            .takes("low", F32)
            .gives(result)
    };
    rows.extend([pair("cvt.rn.f16x2.f32", "r", U32), pair("cvt.rn.bf16x2.f32", "r", U32)]);
    let bytes = ["e4m3", "e5m2"].map(|format| pair(&format!("cvt.rn.satfinite.{format}x2.f32"), "h", U16));
    rows.extend(only(|generation| generation.converts_fp8, bytes.into()));
    rows
}

fn memory() -> Vec<Row> {
    let load =
        |name| spelt(name, Effect, "$0, [$1]", "=r,l,~{memory}").address("src", Global, Read).gives(I32);
    let store = |name| {
        spelt(name, Effect, "[$0], $1", "l,r,~{memory}").address("dst", Global, Write).takes("value", I32)
    };
    let barrier = |name, intrinsic| {
        Row::new(name, Effect, intrinsic)
            .synchronising()
            .immediate("barrier", I32, 0..=15)
            .takes("threads", I32)
    };
    let mut rows = vec![
        load("ld.global.nc.b32"),
        load("ld.acquire.gpu.global.b32"),
        store("st.release.gpu.global.b32"),
        store("red.release.gpu.global.add.s32"),
        spelt("prefetch.global.L2", Effect, "[$0]", "l").address("src", Global, Read),
        spelt("cp.async.cg.shared.global", Effect, "[$0], [$1], 16", "r,l,~{memory}")
            .address("dst", Shared, Write)
            .address("src", Global, Read),
        Row::new("cp.async.commit_group", Effect, op::ASYNC_COPY_COMMIT),
        Row::new("cp.async.wait_group", Wait, op::ASYNC_COPY_WAIT).immediate("pending", I32, 0..=63),
        barrier("bar.sync", op::ROLE_BARRIER),
        barrier("bar.arrive", op::BARRIER_ARRIVE),
    ];
    for (count, turned) in [1, 2, 4].into_iter().flat_map(|count| [(count, false), (count, true)]) {
        let (form, numbers) = (op::matrices(count, turned), Registers::packed(F16, 2 * count, U32));
        let load = Row::new(&format!("ldmatrix.{form}"), Effect, op::load_matrices(count, turned));
        let store = Row::new(&format!("stmatrix.{form}"), Effect, op::store_matrices(count, turned));
        rows.push(load.address("row", Shared, Read).gives(numbers));
        let store = store.address("row", Shared, Write).takes("values", numbers);
        rows.extend(only(|generation| generation.has_tma, vec![store]));
    }
    rows
}

fn synchronisation() -> Vec<Row> {
    let on =
        |name, intrinsic| Row::new(name, Effect, intrinsic).synchronising().address("barrier", Shared, Write);
    let try_wait = assembly("mbarrier.try_wait.parity.shared::cta.b64 $0, [$1], $2;", "=b,r,r,~{memory}");
    vec![
        on("mbarrier.init", op::MBARRIER_INIT).takes("arrivals", I32),
        on("mbarrier.arrive", op::MBARRIER_ARRIVE).fixed(Bool, 1),
        on("mbarrier.arrive.expect_tx", op::MBARRIER_EXPECT).takes("bytes", I32),
        on("mbarrier.arrive.cluster", op::MBARRIER_ARRIVE_AT).takes("rank", I32).fixed(Bool, 1),
        on("mbarrier.try_wait.parity", try_wait).takes("parity", I32).gives(Bool),
        Row::new("fence.proxy.async", Effect, op::ASYNC_FENCE),
        Row::new("fence.mbarrier_init", Effect, op::MBARRIER_INIT_FENCE),
        spelt("barrier.cluster.arrive", Effect, "", "~{memory}").synchronising(),
        spelt("barrier.cluster.wait", Effect, "", "~{memory}").synchronising(),
        Row::new("setmaxnreg.inc", Effect, op::CLAIM_REGISTERS).immediate("registers", I32, 24..=256),
        Row::new("setmaxnreg.dec", Effect, op::YIELD_REGISTERS).immediate("registers", I32, 24..=256),
    ]
}

/// Plain runs of bytes, and the shared memory of another workgroup of the cluster, which `rank` names.
fn bulk_copies() -> Vec<Row> {
    const LANDS: &str = "mbarrier::complete_tx::bytes";
    let far = |operand: u32, rank: u32| {
        format!(".reg .b32 far{operand};\n\tmapa.shared::cluster.u32 far{operand}, ${operand}, ${rank};\n\t")
    };
    let row = |name, text: String, constraints| {
        Row::new(name, Effect, assembly(&format!("{{\n\t{text};\n\t}}"), constraints))
    };
    let copy = |name, text, constraints, [to, from]: [_; 2]| {
        row(name, text, constraints).address("dst", to, Write).address("src", from, Read).takes("bytes", I32)
    };
    let to_rank = format!(
        "{}{}cp.async.bulk.shared::cluster.shared::cta.{LANDS} [far0], [$1], $2, [far3]",
        far(0, 4),
        far(3, 4)
    );
    vec![
        copy(
            "cp.async.bulk.load",
            format!("cp.async.bulk.shared::cluster.global.{LANDS} [$0], [$1], $2, [$3]"),
            "r,l,r,r,~{memory}",
            [Shared, Global],
        )
        .address("barrier", Shared, Write),
        copy(
            "cp.async.bulk.store",
            "cp.async.bulk.global.shared::cta.bulk_group [$0], [$1], $2".to_owned(),
            "l,r,r,~{memory}",
            [Global, Shared],
        ),
        copy("cp.async.bulk.cluster", to_rank, "r,r,r,r,r,~{memory}", [Shared, Shared])
            .address("barrier", Shared, Write)
            .takes("rank", I32),
        row("ld.shared.cluster.b32", far(1, 2) + "ld.shared::cluster.b32 $0, [far1]", "=r,r,r,~{memory}")
            .address("src", Shared, Read)
            .takes("rank", I32)
            .gives(I32),
        row("st.shared.cluster.b32", far(0, 1) + "st.shared::cluster.b32 [far0], $2", "r,r,r,~{memory}")
            .address("dst", Shared, Write)
            .takes("rank", I32)
            .takes("value", I32),
    ]
}

/// Taking over a workgroup that has not started. The response is 16 bytes.
fn launch_control() -> Vec<Row> {
    let cancel =
        "clusterlaunchcontrol.try_cancel.async.shared::cta.mbarrier::complete_tx::bytes.b128 [$0], [$1];";
    let query = [
        "{",
        ".reg .b128 response;",
        ".reg .pred taken;",
        "ld.shared.b128 response, [$1];",
        "clusterlaunchcontrol.query_cancel.is_canceled.pred.b128 taken, response;",
        "mov.b32 $0, -1;",
        "@taken clusterlaunchcontrol.query_cancel.get_first_ctaid::x.b32.b128 $0, response;",
        "}",
    ];
    vec![
        Row::new("clusterlaunchcontrol.try_cancel", Effect, assembly(cancel, "r,r,~{memory}"))
            .address("response", Shared, Write)
            .address("barrier", Shared, Write),
        Row::new(
            "clusterlaunchcontrol.query_cancel",
            Effect,
            assembly(&query.join("\n\t"), "=r,r,~{memory}"),
        )
        .address("response", Shared, Read)
        .gives(I32),
    ]
}

/// Coordinates come innermost first, as in PTX.
fn tensor_copies() -> Vec<Row> {
    let mut rows = vec![
        Row::new("prefetch.tensormap", Effect, op::PREFETCH_TENSOR_MAP).takes("map", I64),
        Row::new("cp.async.bulk.commit_group", Effect, op::BULK_COMMIT),
        spelt("cp.async.bulk.wait_group", Effect, "$0", "n,~{memory}").immediate("pending", I32, 0..=63),
        Row::new("cp.async.bulk.wait_group.read", Effect, op::BULK_WAIT_FOR_READS).immediate(
            "pending",
            I32,
            0..=63,
        ),
    ];
    for rank in 1..=5 {
        let row =
            |kind, intrinsic| Row::new(&format!("cp.async.bulk.tensor.{kind}_{rank}d"), Effect, intrinsic);
        let at = Registers::packed(I32, rank as u32, I32);
        let load = |row: Row| {
            row.address("dst", Shared, Write)
                .takes("map", I64)
                .address("barrier", Shared, Write)
                .takes("at", at)
        };
        for reach in [Reach::Own, Reach::Cluster] {
            let has = |generation: &Generation| generation.has_tma && generation.reach() == reach;
            rows.extend(only(has, vec![load(row("load", op::tensor_load(rank, reach)))]));
        }
        rows.push(load(row("multicast", op::tensor_load(rank, Reach::Multicast))).takes("ranks", U16));
        for (kind, text) in [
            ("store", "cp.async.bulk.tensor.#d.global.shared::cta"),
            ("add", "cp.reduce.async.bulk.tensor.#d.global.shared::cta.add"),
        ] {
            let template = format!(
                "{}.bulk_group [$1, {{{}}}], [$0];",
                text.replace('#', &rank.to_string()),
                placeholders(2, rank)
            );
            let store = row(kind, assembly(&template, &format!("r,l,{}~{{memory}}", "r,".repeat(rank))));
            rows.push(store.address("src", Shared, Read).takes("map", I64).takes("at", at));
        }
    }
    rows
}
