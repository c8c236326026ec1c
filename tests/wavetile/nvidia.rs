//! The NVIDIA back end: what it chooses for each generation, whether `ptxas` takes it, and kernels written by hand.

use std::collections::BTreeSet;

use half::f16;
use wavetile::{HostTensor, Module, args};

use crate::harness::{self, Function, in_parallel};
use crate::rows;

const TARGETS: [&str; 5] = ["sm_80", "sm_89", "sm_90a", "sm_100a", "sm_120a"];

pub fn ptx(module: &Module, target: &str) -> String {
    String::from_utf8_lossy(module.code(target).unwrap()).into_owned()
}

/// What NVIDIA's assembler says of a function's PTX, if it takes it.
fn assemble(function: &Function, target: &str, level: &str) -> Result<String, String> {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("in.ptx"), ptx(&function.compile(target)?, target)).unwrap();
    let mut ptxas = harness::tool("WAVETILE_PTXAS");
    ptxas.args(["-arch", target, level, "-v", "in.ptx", "-o", "out.cubin"]).current_dir(&folder);
    let done = ptxas.output().map_err(|error| error.to_string())?;
    let said = String::from_utf8_lossy(&done.stderr).into_owned();
    if done.status.success() { Ok(said) } else { Err(said) }
}

fn benchmark(name: &str, defines: &str) -> Function {
    Function::load("benches/gpu/scripts.py", name, defines)
}

const LARGE: &str = "M=4096 N=4096 K=4096";

#[test]
fn a_plain_loop_gets_each_generations_best_instructions() {
    let wanted: [(&str, &str, &[&str]); 7] = [
        ("sm_80", "", &["cp.async.cg", "cp.async.wait_group 1", "ldmatrix", "mma.sync"]),
        (
            "sm_90a",
            "",
            &["m64n256k16", "multicast", ".reqnctapercluster 2", "setmaxnreg", "stmatrix", "bulk_group"],
        ),
        ("sm_90a", "dtype=float8_e4m3fn", &["m64n128k32.f32.e4m3.e4m3", "add.f32"]),
        ("sm_90a", "dtype=float8_e4m3fn dispatch=wgmma_fp8_fast", &["m64n256k32.f32.e4m3.e4m3"]),
        (
            "sm_89",
            "dtype=float8_e4m3fn block_n=128 dispatch=mma_fp8",
            &["m16n8k32.row.col.f32.e4m3", ".version 8.4"],
        ),
        ("sm_100a", "", &["tcgen05.alloc", "tcgen05.mma", "tcgen05.ld", "tcgen05.dealloc", "bulk_group"]),
        ("sm_120a", "block_n=128", &["tensor.2d.shared::cta", "ldmatrix", "mma.sync"]),
    ];
    for (target, defines, words) in wanted {
        let text = ptx(&benchmark("gemm", &format!("{LARGE} {defines}")).compile(target).unwrap(), target);
        for word in words {
            assert!(text.contains(word), "{target} {defines} has no `{word}`");
        }
    }
}

#[test]
fn on_hopper_the_producer_gathers_and_the_copy_engine_adds() {
    let wanted: [(&str, &str, &[&str]); 2] = [
        ("gathered", "step=0", &["cp.async.cg", "cp.async.mbarrier.arrive", "multicast", "st.shared.v2.b32"]),
        ("scattered", "", &["cp.reduce.async.bulk", "tensor.1d", "stmatrix", "wait_group.sync.aligned \t1"]),
    ];
    for (name, defines, words) in wanted {
        let text = ptx(
            &Function::load("tests/kernels/streams.py", name, defines).compile("sm_90a").unwrap(),
            "sm_90a",
        );
        for word in words {
            assert!(text.contains(word), "{name} has no `{word}`");
        }
    }
}

/// TMA writes through the async proxy, so it could overtake the loads of a warp that releases a stage with no fence.
#[test]
fn a_stage_that_threads_load_from_is_fenced_before_its_release() {
    for (name, loads_a_stage) in [("scattered", true), ("product", false)] {
        let text =
            ptx(&Function::load("tests/kernels/streams.py", name, "").compile("sm_90a").unwrap(), "sm_90a");
        let kinds = ["fence.proxy.async", "mbarrier.arrive.shared", "cp.", "ld.", "st", "wgmma", "bar.sync"];
        let kind = |line: &str| {
            kinds.into_iter().find(|kind| line.split_whitespace().any(|word| word.starts_with(kind)))
        };
        let order: Vec<_> = text.lines().filter_map(kind).collect();
        assert_eq!(order.windows(2).any(|pair| pair == &kinds[..2]), loads_a_stage, "{name}");
    }
}

#[test]
fn a_launch_after_another_waits_for_it_before_any_load_and_has_no_load_that_could_pass_the_wait() {
    let text = |name, target| {
        ptx(&Function::load("tests/scripts/runtime.py", name, "").compile(target).unwrap(), target)
    };
    let chained = text("mirrors", "sm_90a");
    let (wait, load) = (chained.find("griddepcontrol.wait").unwrap(), chained.find("ld.global").unwrap());
    assert!(wait < load && !chained.contains(".nc"), "{chained}");
    for alone in [text("mirror", "sm_90a"), text("mirrors", "sm_80")] {
        assert!(!alone.contains("griddepcontrol") && alone.contains("ld.global.nc"), "{alone}");
    }
}

#[test]
fn clearing_an_accumulator_costs_a_wgmma_nothing() {
    let cleared =
        ptx(&Function::load("tests/kernels/gemm.py", "dynamic", "").compile("sm_90a").unwrap(), "sm_90a");
    assert!(cleared.contains("wgmma.wait_group.sync.aligned \t1"), "the GEMM is not left in flight");
    let masked = ptx(
        &Function::load("tests/kernels/attention.py", "attention", "").compile("sm_90a").unwrap(),
        "sm_90a",
    );
    assert!(masked.lines().any(|line| line.contains("mov.pred") && line.ends_with(" 0;")), "every GEMM adds");
}

/// Every case for Hopper, or for `WAVETILE_TARGET`, and each function's first case for every target.
#[test]
#[ignore = "needs WAVETILE_PTXAS, the path of NVIDIA's assembler"]
fn ptxas_assembles_the_test_kernels() {
    let (chosen, mut seen) =
        (std::env::var("WAVETILE_TARGET").unwrap_or("sm_90a".to_owned()), BTreeSet::new());
    let mut jobs = Vec::new();
    for case in crate::kernels::all() {
        let is_first = seen.insert(case.to_string().split(' ').next().map(str::to_owned));
        jobs.extend(
            TARGETS
                .into_iter()
                .filter(|&target| is_first || target == chosen)
                .map(|target| (case.clone(), target)),
        );
    }
    in_parallel(&jobs, |(case, target)| {
        assemble(&case.function(), target, "-O0")
            .map(drop)
            .map_err(|why| format!("{case} for {target}: {why}"))
    });
}

#[test]
#[ignore = "needs WAVETILE_PTXAS, the path of NVIDIA's assembler"]
fn the_fast_kernels_neither_spill_nor_serialise() {
    let by_hand = |name| Function::load("examples/by_hand.py", name, LARGE);
    let kernels = [
        (benchmark("gemm", LARGE), "sm_90a"),
        (benchmark("gemm", &format!("{LARGE} dtype=float8_e4m3fn block_k=128")), "sm_90a"),
        (benchmark("gemm", &format!("{LARGE} block_n=128 stages=2")), "sm_120a"),
        (benchmark("attention", "H=128 S=4096 D=128 causal=True"), "sm_90a"),
        (by_hand("hopper"), "sm_90a"),
        (by_hand("blackwell"), "sm_100a"),
    ];
    in_parallel(&kernels, |(function, target)| match assemble(function, target, "-O3")? {
        said if said.contains(" 0 bytes spill stores") && !said.contains("Performance Loss") => Ok(()),
        said => Err(said),
    });
}

#[test]
#[ignore = "needs WAVETILE_PTXAS, the path of NVIDIA's assembler"]
fn ptxas_assembles_every_instruction() {
    in_parallel(&TARGETS, |&target| {
        let alone = rows::all(wavetile_cuda::Cuda, target, |name| !name.contains(".pair."));
        assemble(&alone, target, "-O0").map(drop)
    });
    // One kernel cannot have both forms.
    let paired =
        rows::all(wavetile_cuda::Cuda, "sm_100a", |name| name.contains(".pair.") || name == "cluster_size");
    assemble(&paired, "sm_100a", "-O0").unwrap();
    for (name, target) in [("passed_on", "sm_90a"), ("stealing", "sm_100a"), ("stealing", "sm_120a")] {
        assemble(&Function::load("tests/scripts/clusters.py", name, ""), target, "-O3").unwrap();
    }
}

#[test]
fn requests_that_the_hardware_cannot_meet_are_refused() {
    for (statement, reason) in [
        ("T.cuda.tensor_map(x[1, 0], 8, 64, 0)", "first element"),
        ("T.cuda.tensor_map(x[0, 0], 8, 24, 0)", "multiple of 16 bytes"),
        ("T.cuda.tensor_map(x[0, 0], 8, 64, 32)", "as wide as the tile"),
        ("T.cuda.cluster_size(4)", "multiple of 4"),
        ("T.cuda.cluster_size(2); T.cuda.cluster_size(1)", "another size"),
        ("T.ptx.setmaxnreg.dec(41)", "in eights"),
        ("T.ptx.tcgen05.alloc(s[0], 96)", "powers of two"),
    ] {
        let error = rows::kernel(&[statement.to_owned()]).compile("sm_100a").expect_err(statement);
        assert!(error.contains(reason) && error.contains("f.py:7"), "{error}");
    }
}

#[test]
#[ignore = "needs WAVETILE_DEVICE=cuda, and an H100 or H200"]
fn by_hand_workgroups_pass_rows_to_each_other() {
    let (x, device): (Vec<i32>, _) =
        (std::iter::repeat_with(|| fastrand::i32(..)).take(512).collect(), harness::device());
    let upload = |shape: &[u64], values: &[i32]| {
        device.upload(&HostTensor::from_slice(shape, values).unwrap()).unwrap()
    };
    let (rows, counter, y) = (upload(&[4, 128], &x), upload(&[1], &[0]), upload(&[4, 4, 128], &[0; 2048]));
    let function = Function::load("tests/scripts/clusters.py", "passed_on", "").load_on(&device);
    function.call(args![&rows, &counter].output(&y)).unwrap();
    let expected: Vec<i32> = (0..2048).map(|at| x[(at % 512) ^ 128]).collect();
    assert_eq!(y.download().unwrap().to_vec::<i32>().unwrap(), expected);
}

#[test]
#[ignore = "needs WAVETILE_DEVICE=cuda, and an H100 or H200"]
fn by_hand_a_gemm_gives_the_product() {
    let (m, n, k) = (700, 520, 328);
    let random = |rows: usize| {
        std::iter::repeat_with(|| f16::from(fastrand::i8(-2..=2))).take(rows * k).collect::<Vec<_>>()
    };
    let (x, w, device) = (random(m), random(n), harness::device());
    let upload = |rows: usize, values: &[f16]| {
        device
            .upload(&HostTensor::from_slice(&[rows as u64, (values.len() / rows) as u64], values).unwrap())
            .unwrap()
    };
    let [left, right, y] = [upload(m, &x), upload(n, &w), upload(m, &vec![f16::NAN; m * n])];
    let function = Function::load("examples/by_hand.py", "hopper", &format!("M={m} N={n} K={k} clusters=2"));
    function.load_on(&device).call(args![&left, &right].output(&y)).unwrap();
    let [x, w] = [x, w].map(|values| values.into_iter().map(f16::to_f32).collect::<Vec<_>>());
    let dot = |a: &[f32], b: &[f32]| f16::from_f32(a.iter().zip(b).map(|(a, b)| a * b).sum());
    let expected = x.chunks(k).flat_map(|a| w.chunks(k).map(move |b| dot(a, b)));
    assert!(y.download().unwrap().to_vec::<f16>().unwrap().into_iter().eq(expected));
}
