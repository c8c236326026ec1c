//! The AMD back end: the figures of its loops, what it promises of its output, and kernels written by hand.

use std::collections::BTreeSet;

use wavetile_emulator::{Class, CodeObject, Profile, profiling_device};
use wavetile_ir::host::Parameter;
use wavetile_ir::interpret::{Argument, Array};
use wavetile_lower::Observer;

use crate::harness::{self, AMD, Arguments, Function, in_parallel};
use crate::{cases, rows};

/// For each of [`AMD`], the most vector, scalar and memory instructions in a trip of the hot loop, or all those of a kernel
/// with no loop. All are under Triton's, which `benches/amd/against_triton.py` counts. Zero stands for a tile that does not fit.
const CEILINGS: [(&str, [u32; 5]); 8] = [
    ("A·Bᵀ 128", [36, 36, 39, 100, 68]),
    ("A·B 128", [57, 57, 48, 133, 101]),
    ("A·Bᵀ 256", [44, 44, 47, 0, 0]),
    ("A·B 256", [65, 65, 56, 0, 0]),
    ("attention", [243, 243, 227, 443, 321]),
    ("vector_add", [24, 21, 21, 38, 34]),
    ("softmax", [153, 161, 161, 310, 329]),
    ("rms_norm", [146, 150, 134, 235, 228]),
];

fn function(name: &str, defines: &str) -> Function {
    Function::load("benches/amd/kernels.py", name, defines)
}

/// The kernels of the benchmark, at its tiles, on a few rows.
pub fn benchmarks(target: &str) -> Vec<(&'static str, Function)> {
    let wave = if target.starts_with("gfx9") { 64 } else { 32 };
    let gemm = |tile: u32, turned| {
        let threads = tile / 32 * wave;
        function(
            "gemm",
            &format!(
                "M={tile} N={tile} K=1024 BM={tile} BN={tile} BK=64 TRANSPOSE_B={turned} threads={threads}"
            ),
        )
    };
    let rows = format!("rows=2 cols=4096 threads={}", 4 * wave);
    let functions = [
        gemm(128, "True"),
        gemm(128, "False"),
        gemm(256, "True"),
        gemm(256, "False"),
        function("attention", "heads=1 seq=768 BM=128 BN=64 D=128 threads=256"),
        function("vector_add", &format!("n=2048 BLOCK=1024 threads={}", 4 * wave)),
        function("softmax", &rows),
        function("rms_norm", &rows),
    ];
    let place = AMD.iter().position(|&known| known == target).unwrap();
    let fitting = CEILINGS.iter().zip(functions).filter(|((_, ceilings), _)| ceilings[place] > 0);
    fitting.map(|((name, _), function)| (*name, function)).collect()
}

/// A call with every argument zero, and the instructions that its code holds.
fn profile(function: &Function, target: &str) -> Result<(Profile, BTreeSet<String>), String> {
    let (unit, module) = (function.translate()?, function.compile(target)?);
    let plan = &unit.plans[0];
    let zero = |parameter: &Parameter| match *parameter {
        Parameter::Tensor(index) => {
            let tensor = &plan.tensors[index as usize];
            let constant = |size: &wavetile_ir::Size| {
                if let wavetile_ir::Size::Const(n) = size { *n as u64 } else { unreachable!() }
            };
            let shape: Vec<u64> = tensor.shape.iter().map(constant).collect();
            (
                tensor.name.clone(),
                Argument::Tensor(Array::from_bits(tensor.dtype, &shape, std::iter::repeat(0))),
            )
        }
        Parameter::Scalar(index) => (
            plan.scalars[index as usize].name.clone(),
            Argument::Scalar(wavetile_ir::bind::Number::Float(1.0)),
        ),
        Parameter::Weights(_) => unreachable!(),
    };
    let (device, profiles) = profiling_device(target).unwrap();
    harness::execute(&device, &module, plan, &plan.parameters.iter().map(zero).collect::<Arguments>())?;
    Ok((profiles.take().remove(0), CodeObject::parse(module.code(target).unwrap()).unwrap().forms()))
}

#[test]
fn loops_keep_their_figures() {
    let all = AMD.iter().enumerate().flat_map(|(place, &target)| {
        benchmarks(target).into_iter().map(move |(name, function)| (place, target, name, function))
    });
    in_parallel(&all.collect::<Vec<_>>(), |&(place, target, name, ref function)| {
        let (found, forms) = profile(function, target)?;
        let ceiling = CEILINGS.iter().find(|(known, _)| *known == name).unwrap().1[place];
        let mut faults = Vec::new();
        let mut require = |holds: bool, what: String| faults.extend((!holds).then_some(what));
        let total = found.total;
        require(found.occupancy.scratch_bytes == 0, "it spills".into());
        require(
            total.lds_conflict_cycles == 0,
            format!("{} cycles of bank conflicts", total.lds_conflict_cycles),
        );
        let is_narrow = |form: &&String| {
            ["u16", "b16", "short"].iter().any(|end| form.ends_with(end) && !form.contains("_tr_"))
        };
        let narrow = forms
            .iter()
            .filter(|form| form.starts_with("ds_") || form.starts_with("buffer_"))
            .find(is_narrow);
        require(narrow.is_none(), format!("it has {narrow:?}"));
        let narrower = forms.iter().find(|form| {
            form.starts_with("buffer_")
                && ["dword", "dwordx2", "b32", "b64"].iter().any(|end| form.ends_with(end))
        });
        require(narrower.is_none(), format!("it has {narrower:?}"));
        let count = match &found.hot_loop {
            None => {
                require(
                    total.loaded_bytes <= 2 * total.stored_bytes,
                    "it passes over memory more than once".into(),
                );
                total.instructions as f64 / (found.workgroups * found.occupancy.waves as u64) as f64
            }
            Some(hot) => {
                let free = [Class::Matrix, Class::Wait, Class::Barrier, Class::Nop];
                let is_bare = name.contains('ᵀ') && target.starts_with("gfx9");
                require(
                    !is_bare || !hot.mix.contains_key(&Class::Vector),
                    "its loop has vector arithmetic".into(),
                );
                // With fetches, a GEMM's loop holds a trip for each of its two stages.
                let trips = if target == "gfx950" && name.starts_with('A') { 2.0 } else { 1.0 };
                hot.mix.iter().filter(|(class, _)| !free.contains(class)).map(|(_, count)| count).sum::<f64>()
                    / trips
            }
        };
        require(count <= ceiling.into(), format!("{count} instructions, where {ceiling} were enough"));
        if name.ends_with("256") && target != "gfx90a" {
            let busy = found.modelled.and_then(|model| model.loop_matrix_utilisation).unwrap_or(0.0);
            require(busy >= 0.99, format!("the model has its matrix units {busy} busy"));
        }
        if faults.is_empty() { Ok(()) } else { Err(format!("{name} on {target}: {}", faults.join("; "))) }
    });
}

pub fn assembly(function: &Function, target: &str) -> String {
    let mut observer = Observer { assembly: Some(String::new()), ..Observer::default() };
    wavetile_lower::compile(
        &wavetile_rocm::Rocm,
        &function.translate().unwrap(),
        &target.parse().unwrap(),
        &mut observer,
    )
    .unwrap();
    observer.assembly.unwrap()
}

#[test]
fn fetches_stay_in_flight_across_a_barrier() {
    let gemm =
        function("gemm", "M=128 N=128 K=4096 BM=128 BN=128 BK=64 TRANSPOSE_B=False threads=256 stages=3");
    let text = assembly(&gemm, "gfx950");
    let lines: Vec<_> =
        text.lines().map(str::trim).skip_while(|line| !line.starts_with(".LBB0_1:")).collect();
    let body = &lines[..lines.iter().position(|line| line.starts_with("s_cbranch")).unwrap()];
    let count = |start: &str, end: &str| {
        body.iter().filter(|line| line.starts_with(start) && line.contains(end)).count()
    };
    // Three trips of 8 fetches, of which each barrier leaves one trip's pending.
    assert_eq!([count("buffer_load_dwordx4", " lds"), count("s_barrier", "")], [24, 3]);
    assert_eq!([count("s_waitcnt", "vmcnt(8)"), count("s_waitcnt", "vmcnt")], [3, 3]);
    assert!(count("ds_read_b64_tr_b16", "") > 0 && count("ds_write", "") == 0);
}

#[test]
fn each_generation_gets_its_own_instructions() {
    let kernel =
        |file: &str, name, defines| Function::load(&format!("tests/kernels/{file}.py"), name, defines);
    let attention = function("attention", "heads=1 seq=768 BM=128 BN=64 D=128 threads=256");
    let softmax = function("softmax", "rows=2 cols=4096 threads=256");
    let fp4 = kernel("scales", "scaled", "a_type=float4_e2m1fn b_type=float4_e2m1fn");
    let wanted: [(&Function, &str, &[&str], &[&str]); 9] = [
        (&attention, "gfx942", &["v_mfma_f32_32x32x8_f16", "v_pk_fma_f32", "v_max3_f32"], &["v_accvgpr"]),
        (&attention, "gfx950", &["v_permlane32_swap", "v_cvt_pk_f16_f32"], &["ds_bpermute", "ds_write"]),
        (&softmax, "gfx942", &["v_max_f32_dpp", "row_bcast:31"], &["ds_bpermute", "ds_swizzle"]),
        (&softmax, "gfx1201", &["v_permlanex16"], &["ds_bpermute", "ds_swizzle"]),
        (&fp4, "gfx950", &["v_mfma_scale_f32_16x16x128_f8f6f4", "ds_read_b128"], &["v_perm_b32"]),
        (&kernel("gemm", "tile", "dtype=float8_e4m3fn"), "gfx1201", &["v_wmma_f32_16x16x16_fp8_fp8"], &[]),
        (&kernel("gemm", "tile", "dtype=float8_e4m3fnuz"), "gfx950", &["v_mfma_f32_16x16x32_bf16"], &["fp8"]),
        (
            &kernel("threads", "halves", "dtype=bfloat16"),
            "gfx942",
            &["global_atomic_pk_add_bf16"],
            &["cmpswap"],
        ),
        (
            &kernel("threads", "vectors", "step=8"),
            "gfx942",
            &["buffer_store_dwordx4"],
            &["ushort", "vmcnt(0) lgkmcnt(0)\n\ts_barrier"],
        ),
    ];
    in_parallel(&wanted, |&(function, target, present, absent)| {
        let text = assembly(function, target);
        let missing = present.iter().filter(|word| !text.contains(*word));
        let wrong: Vec<_> = missing.chain(absent.iter().filter(|word| text.contains(*word))).collect();
        if wrong.is_empty() {
            Ok(())
        } else {
            Err(format!("{target}, with {present:?}, is wrong about {wrong:?}"))
        }
    });
}

#[test]
fn a_wish_for_occupancy_limits_the_registers() {
    let waves = |wish: &str| {
        let kernel = rows::kernel(&[wish.to_owned(), "x[t, 0] = 1".to_owned()]);
        let mut observer = Observer { llvm: Some(String::new()), ..Observer::default() };
        let unit = kernel.translate().unwrap();
        wavetile_lower::compile(&wavetile_rocm::Rocm, &unit, &"gfx942".parse().unwrap(), &mut observer)
            .unwrap();
        observer.llvm.unwrap().split("\"amdgpu-waves-per-eu\"=\"").nth(1).unwrap()[..1].to_owned()
    };
    // A workgroup has two waves, and a SIMD has eight slots.
    let wishes = ["pass", "T.annotate_min_blocks_per_sm(8)", "T.annotate_min_blocks_per_sm(1000)"];
    assert_eq!(wishes.map(waves), ["2", "4", "8"]);
}

#[test]
fn threads_that_compile_at_once_get_the_same_bytes() {
    let compile = || {
        let functions =
            benchmarks("gfx950").into_iter().filter(|(name, _)| ["A·B 128", "softmax"].contains(name));
        let build = |(_, function): (_, Function)| {
            let (unit, target) = (function.translate().unwrap(), "gfx950".parse().unwrap());
            wavetile_lower::compile(&wavetile_rocm::Rocm, &unit, &target, &mut Observer::default())
                .unwrap()
                .code
                .bytes
        };
        functions.map(build).collect::<Vec<_>>()
    };
    let all: BTreeSet<_> = std::thread::scope(|scope| {
        [(); 6].map(|()| scope.spawn(compile)).map(|thread| thread.join().unwrap())
    })
    .into();
    assert_eq!(all.len(), 1);
}

#[test]
fn every_architecture_takes_every_instruction_that_it_has() {
    let architectures = wavetile_target_tags::ARCHITECTURES.iter().map(|architecture| architecture.name);
    in_parallel(&architectures.filter(|name| name.starts_with("gfx")).collect::<Vec<_>>(), |&target| {
        let module = rows::all(wavetile_rocm::Rocm, target, |_| true).compile(target)?;
        CodeObject::parse(module.code(target).unwrap())
            .map(drop)
            .map_err(|error| format!("{target}: {error}"))
    });
    let error = rows::kernel(&["T.rocm.dpp(0, t, 0x142, 15, 15)".to_owned()]).compile("gfx1100").unwrap_err();
    assert!(error.contains("no DPP control 0x142") && error.contains("f.py:7"), "{error}");
}

#[test]
fn kernels_by_hand_do_what_plain_ones_do() {
    let (script, cdna) = ("tests/scripts/rocm.py", &AMD[..3]);
    let sizes = "M=300 N=520 K=136";
    let plain_gemm = function("gemm", &format!("{sizes} BM=64 BN=64 BK=64 TRANSPOSE_B=True threads=256"));
    let twins = [
        ("lanes", "", &AMD[..]),
        ("buffers", "", &AMD),
        ("transposed", "", &["gfx950"]),
        ("product", "M=70 N=64 K=320", &["gfx950"]),
    ];
    let twins = twins.map(|(name, sizes, targets)| {
        (
            script,
            format!("{name}: {sizes}"),
            Function::load(script, name, &format!("{sizes} plain=True")),
            targets,
        )
    });
    let example = ("examples/ping_pong.py", format!("gemm: {sizes} workers=4"), plain_gemm, cdna);
    in_parallel(&twins.into_iter().chain([example]).collect::<Vec<_>>(), |(path, case, plain, targets)| {
        let text = format!("{}# case {case}\n", std::fs::read_to_string(path).unwrap());
        let case = cases::parse(path, &text).remove(0);
        targets
            .iter()
            .try_for_each(|&target| case.check_against(plain, &[target]))
            .map_err(|failure| failure.to_string())
    });
}

#[test]
fn products_round_to_the_nearest_even_bfloat() {
    let lower_halves = [0, 1, 0x7FFF, 0x8000, 0x8001, 0xFFFF];
    let x: Vec<_> = (0..1 << 16)
        .flat_map(|upper: u32| lower_halves.map(|lower| f32::from_bits(upper << 16 | lower)))
        .collect();
    for target in AMD {
        let device = wavetile::emulator(target).unwrap();
        let given = device.upload(&wavetile::HostTensor::from_slice(&[x.len() as u64], &x).unwrap()).unwrap();
        let rounded = Function::load("tests/scripts/rocm.py", "rounded", "").load_on(&device);
        let y = rounded
            .call(wavetile::args![&given, 1f32])
            .unwrap()
            .single()
            .unwrap()
            .download()
            .unwrap()
            .into_bytes();
        for (x, y) in x.iter().zip(y.chunks(2)) {
            let found = f32::from_bits(u32::from_le_bytes([0, 0, y[0], y[1]]));
            let nearest = (f64::from(x.to_bits()) / 65536.0).round_ties_even() as u32;
            let is_right = if x.is_nan() { found.is_nan() } else { found.to_bits() == nearest << 16 };
            assert!(is_right, "{:#x} gives {:#x} on {target}", x.to_bits(), found.to_bits());
        }
    }
}
