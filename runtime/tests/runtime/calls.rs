//! Calls: their arguments, the checks on them, and what reaches the driver.

use std::collections::BTreeSet;

use wavetile_ir::host::{Parameter, Plan, Storage};
use wavetile_ir::launch::Argument;
use wavetile_ir::{Requirement, Size, SizeOp};
use wavetile_runtime::ErrorKind::{Argument as Bad, Driver};
use wavetile_runtime::{Arg, Args, DType, HostTensor, Tensor, args, internal};

use crate::mock::gpu;
use crate::plans::*;
use crate::refused;

#[test]
fn arguments_go_by_position_or_name_and_outputs_can_be_supplied() {
    let (gpu, device) = gpu();
    let (affine, x) = (function(&device, affine(1)), upload(&device, &counting(0, 2049)));
    let expected: Vec<f32> = (0..2049).map(|x| 2.0 * x as f32 - 0.5).collect();
    let [by_name, in_order] = [0; 2].map(|_| device.empty(DType::F32, &[2049]).unwrap());
    let calls = [
        args![&x, 2, -0.5],
        args![b = -0.5f32, a = 2u8, x = &x,],
        args![&x, 2.0, b = -0.5, y = &by_name],
        args![&x, 2.0, -0.5].output(&in_order),
    ];
    for args in calls {
        assert_eq!(values(&affine.call(args).unwrap().single().unwrap()), expected);
    }
    assert_eq!([values(&by_name), values(&in_order)], [expected.clone(), expected]);
    drop((affine, x, by_name, in_order, device));
    gpu.assert_idle();
}

#[test]
fn wrong_arguments_are_named_and_launch_nothing() {
    let (gpu, device) = gpu();
    let (affine, x) = (function(&device, affine(1)), upload(&device, &counting(0, 8)));
    let (halves, short) = (device.empty(DType::F16, &[8]).unwrap(), device.empty(DType::F32, &[7]).unwrap());
    let foreign = upload(&crate::mock::gpu().1, &[0.0; 8]);
    let broadcast = short.view(0, &[8], &[0]).unwrap();
    for (args, message) in [
        (args![], "argument `x` is missing"),
        (args![&x, 1], "argument `b` is missing"),
        (
            args![&x, 1, 2, 3],
            "too many arguments for affine(x: Tensor((n,), float32), a: float32, b: float32)",
        ),
        (args![&x, 1, 2, a = 3], "argument `a` is given twice"),
        (args![&x, 1, bb = 2], "no parameter or result `bb`; the nearest is `b`"),
        (args![1, 1, 2], "`x` must be a tensor, but is 1"),
        (args![&x, &x, 2], "`a` must be a scalar, but is Tensor((8,), float32)"),
        (args![&x, true, 2], "`a` must be float32, but is true"),
        (args![&halves, 1, 2], "`x` must hold float32, but holds float16"),
        (args![&x, 1, 2, y = &short], "`y` must have shape (n,) with n = 8, but has shape (7,)"),
        (args![&x, 1, 2, y = &broadcast], "`y` must be contiguous"),
        (args![&x, 1, 2, y = &x], "`y` is written, but shares memory with argument `x`"),
        (args![&x, 1, 2, y = &short].output(&short), "result `y` is given twice"),
        (args![&x, 1, 2].output(&short).output(&short), "too many outputs"),
        (args![&foreign, 1, 2], "`x` is on hip:"),
    ] {
        refused(affine.call(args), Bad, &["in the call of `affine`", message]);
    }
    refused(affine.call_on(foreign.device().stream(), args![&x, 1, 2]), Bad, &["another device's stream"]);
    refused(
        device.load(&module(stack(1, 1, false))).unwrap().function("stak"),
        Bad,
        &["the nearest is `stack`"],
    );
    assert!(gpu.state().launches.is_empty());
}

#[test]
fn scalars_are_packed_in_their_own_types_at_natural_alignment() {
    let (gpu, device) = gpu();
    let mut plan = Builder::new("mixed");
    let dtypes =
        [DType::Bool, DType::I64, DType::I8, DType::BF16, DType::F16, DType::U32, DType::F64, DType::U64];
    let scalars = dtypes.map(|dtype| plan.scalar(dtype.name(), dtype));
    plan.launch(4, &[], &scalars);
    let entry = entry("mixed", Size::Const(1), (0..8).map(|index| Argument::Scalar { index }).collect());
    let mixed = function_with(&device, plan.0, |kernels| kernels.push(vec![entry]));
    assert!(mixed.call(args![true, -2, -3, 1.5, 65504, u32::MAX, 0.1, u64::MAX]).unwrap().is_empty());
    let expected: [&[u8]; 6] = [
        &[1, 0, 0, 0, 0, 0, 0, 0],
        &(-2i64).to_le_bytes(),
        &[0xFD, 0, 0xC0, 0x3F, 0xFF, 0x7B, 0, 0],
        &[0xFF, 0xFF, 0xFF, 0xFF, 0, 0, 0, 0],
        &0.1f64.to_le_bytes(),
        &[0xFF; 8],
    ];
    assert_eq!(gpu.state().last_arguments, expected.concat());
    refused(
        mixed.call(args![true, 0, 0, 0, 0, -1, 0, 0]),
        Bad,
        &["`uint32` must be uint32 from 0 to 4294967295"],
    );
}

/// `rows(x)` copies a (5, 24) tensor whose rows are `S` apart.
fn rows() -> Plan {
    let mut plan = Builder::new("rows");
    let (stride, shape) = (plan.size("S"), [5, 24].map(Size::Const));
    let tensors = [plan.tensor("x", &shape, Storage::Argument), plan.tensor("y", &shape, Storage::Allocated)];
    plan.0.tensors[0].strides = Some(vec![Size::Var(stride), Size::Const(1)]);
    plan.launch(ROWS, &tensors, &[stride]);
    plan.returning(tensors[1])
}

#[test]
fn s1_strides_are_honoured_or_refused() {
    let (_, device) = gpu();
    let x = upload(&device, &counting(0, 200)).view(0, &[5, 24], &[40, 1]).unwrap();
    let y = values(&function(&device, rows()).call(args![&x]).unwrap()[0]);
    assert_eq!((y[24], y[4 * 24 + 23], y.iter().sum::<f32>()), (40.0, 183.0, 10980.0));
    let mut contiguous = rows();
    contiguous.tensors[0].strides = None;
    contiguous.parameters.push(Parameter::Scalar(0));
    let message = "`x` must be contiguous, with strides (24, 1), but has strides (40, 1)";
    refused(function(&device, contiguous).call(args![&x, 24]), Bad, &[message]);
}

#[test]
fn s2_variants_are_chosen_by_alignment_and_requirements() {
    let (gpu, device) = gpu();
    let (any, buffer) = (function(&device, affine(1)), upload(&device, &counting(0, 300)));
    let slices = [0..256, 3..259, 4..259].map(|range| buffer.slice(0, range).unwrap());
    for (x, start) in slices.iter().zip([0, 3, 4]) {
        assert_eq!(values(&any.call(args![x, 1, 0]).unwrap()[0]), counting(start, x.shape()[0] as usize));
    }
    assert_eq!(gpu.state().launches, ["affine_wide", "affine", "affine"]);
    let wide = function_with(&device, affine(1), |kernels| kernels[0].truncate(1));
    refused(wide.call(args![&slices[1], 1, 0]), Bad, &["needs `x` aligned to 16 bytes", "only 4"]);
    refused(wide.call(args![&slices[2], 1, 0]), Bad, &["needs `n % 4 == 0`, but is given n = 255"]);
}

#[test]
fn s3_an_empty_grid_launches_nothing() {
    let (gpu, device) = gpu();
    let affine = function(&device, affine(1));
    assert_eq!(values(&affine.call(args![&upload(&device, &[]), 1, 1]).unwrap()[0]), [0.0; 0]);
    assert!(gpu.state().launches.is_empty());
    assert_eq!(values(&affine.call(args![&upload(&device, &[4.0; 64]), 1, 1]).unwrap()[0]), [5.0; 64]);
}

#[test]
fn a_grid_past_the_limits_is_refused() {
    let (_, device) = gpu();
    let x = upload(&device, &[0.0; 3]);
    for (axis, most) in [(0, (1 << 24) - 1), (1, 65535), (2, 65535)] {
        let call = |extent| {
            function_with(&device, affine(1), |kernels| kernels[0][1].grid[axis] = Size::Const(extent))
                .call(args![&x, 1, 0])
        };
        call(most).unwrap();
        refused(call(most + 1), Bad, &[&(most + 1).to_string(), "limit is (16777215, 65535, 65535)"]);
    }
}

#[test]
fn columns_of_one_buffer_can_be_read_and_written_together() {
    let (_, device) = gpu();
    let mut plan = rows();
    plan.tensors[1].strides = plan.tensors[0].strides.clone();
    let rows = function_with(&device, plan, |kernels| kernels[ROWS as usize][0].symbol = "nothing".into());
    let buffer = device.zeros(DType::F32, &[5, 48]).unwrap();
    let [x, apart, touching] = [0..24, 24..48, 23..47].map(|columns| buffer.slice(1, columns).unwrap());
    rows.call(args![&x, y = &apart]).unwrap();
    refused(rows.call(args![&x, y = &touching]), Bad, &["shares memory"]);
    let [x, y] = [0, 48].map(|offset| buffer.view(offset, &[5, 24], &[2, 1]).unwrap());
    refused(
        rows.call(args![&x, y = &y]),
        Bad,
        &["`y` is written, but its elements overlap at strides (2, 1)"],
    );
}

#[test]
fn views_in_a_plan_are_checked_against_their_base() {
    let (_, device) = gpu();
    let mut plan = Builder::new("window");
    let (n, four) = (plan.size("n"), [Size::Const(4)]);
    let x = plan.tensor("x", &[Size::Var(n)], Storage::Argument);
    let at = plan.scalar("at", DType::I32);
    let window = plan.tensor("window", &four, Storage::View { base: x, offset: Size::Var(at) });
    let y = plan.tensor("y", &four, Storage::Allocated);
    plan.launch(DOUBLE, &[window, y], &[]);
    plan.0.results.push(window);
    let function = function(&device, plan.returning(y));
    let x = upload(&device, &counting(0, 64)).slice(0, 0..8).unwrap();
    let outputs = function.call(args![&x, 16]).unwrap();
    assert_eq!([values(&outputs[0]), values(&outputs[1])], [[4.0, 5.0, 6.0, 7.0], [8.0, 10.0, 12.0, 14.0]]);
    refused(outputs.single(), Bad, &["returns 2 tensors"]);
    refused(function.call(args![&x, 32]), Bad, &["`window` of shape (4,) at byte 32 passes the end of `x`"]);
    refused(function.call(args![&x, -16]), Bad, &["the offset of `window`, at, is -16"]);
    refused(function.call(args![&x, 0].output(&x)), Bad, &["`window` cannot be supplied"]);
}

#[test]
fn scratch_is_reused_and_later_calls_ask_the_driver_for_nothing() {
    let (gpu, device) = gpu();
    let affine = function(&device, affine(20));
    let x = device.upload(&HostTensor::zeros(DType::F32, &[5000]).unwrap()).unwrap();
    for length in (4900..5000).rev() {
        affine.call(args![&x.slice(0, 0..length).unwrap(), 1, 1]).unwrap();
    }
    assert_eq!(values(&affine.call(args![&x, 1, 1]).unwrap()[0]), [20.0; 5000]);
    assert_eq!(gpu.state().allocations, 3);
    device.trim_memory().unwrap();
    assert_eq!(gpu.state().memory.len(), 1);
}

#[test]
fn a_missing_symbol_is_named_and_its_module_unloaded() {
    let (gpu, device) = gpu();
    let mut code = code("gfx942");
    code.kernels[1][0].symbol = "absent".into();
    refused(
        device.load(&internal::module(vec![], vec![code]).unwrap()),
        Driver,
        &["kernel `absent`", "(500)"],
    );
    drop(device);
    gpu.assert_idle();
}

#[test]
fn a_repeated_call_sees_every_change_in_its_arguments() {
    let (gpu, device) = gpu();
    let (affine, whole) = (function(&device, affine(1)), upload(&device, &counting(0, 64)));
    let (streams, out) =
        ([device.stream().clone(), device.new_stream().unwrap()], upload(&device, &[0.0; 8]));
    let cases = [
        (0, 8, 2.0),
        (4, 8, 2.0),
        (1, 8, 2.0),
        (3, 8, 2.0),
        (4, 8, 2.0),
        (4, 7, 2.0),
        (4, 7, -3.0),
        (0, 0, 1.0),
    ];
    for (start, length, a) in cases {
        let x = whole.slice(0, start as u64..(start + length) as u64).unwrap();
        let results = [0, 1, 0, 1].map(|stream| affine.call_on(&streams[stream], args![&x, a, 1]).unwrap());
        let expected: Vec<f32> = counting(start, length).iter().map(|x| a * x + 1.0).collect();
        results.iter().for_each(|y| assert_eq!(values(&y[0]), expected));
        let is_wide = gpu.state().launches.last().unwrap() == "affine_wide";
        assert_eq!(is_wide, length == 8 && start % 4 == 0);
    }
    let (x, overlapping) = (whole.slice(0, 0..8).unwrap(), whole.slice(0, 0..8).unwrap());
    (0..3).for_each(|_| drop(affine.call(args![&x, 1, 1].output(&out)).unwrap()));
    refused(affine.call(args![&x, 1, 1].output(&overlapping)), Bad, &["shares memory"]);
    for _ in 0..3 {
        refused(affine.call(args![&x, 1, 1].output(&whole)), Bad, &["must have shape"]);
    }
    assert_eq!(values(&out), counting(1, 8));
}

/// `odd(x: (M, 2 * D) strided (S, 1), starts: (B + 1,), n: int8, on: bool, by: float16) -> y: (M, D)`, with M != 3.
fn odd() -> (Plan, Vec<wavetile_ir::launch::Entry>) {
    let mut plan = Builder::new("odd");
    let [m, d, s, b] = ["M", "D", "S", "B"].map(|name| Size::Var(plan.size(name)));
    let c = Size::Const;
    let x = plan.tensor("x", &[m.clone(), Size::op(SizeOp::Mul, c(2), d.clone())], Storage::Argument);
    plan.0.tensors[0].strides = Some(vec![s, c(1)]);
    let starts = plan.tensor("starts", &[Size::op(SizeOp::Add, b, c(1))], Storage::Argument);
    let scalars = [("n", DType::I8), ("on", DType::Bool), ("by", DType::F16)]
        .map(|(name, dtype)| plan.scalar(name, dtype));
    let y = plan.tensor("y", &[m.clone(), d], Storage::Allocated);
    let holds = Size::op(SizeOp::Sub, m, c(3));
    plan.0.requires.push(Requirement { holds, text: "M != 3".into() });
    plan.launch(4, &[starts, x, y], &[&scalars[..], &[0, 1, 3]].concat());
    let variant = |symbol, align| {
        let pointers = [0, 1].map(|index| Argument::Pointer { index, align });
        let scalars = [3, 6, 4, 5, 7, 8].map(|index| Argument::Scalar { index });
        entry(symbol, Size::Var(6), scalars.into_iter().chain(pointers).collect())
    };
    (plan.returning(y), vec![variant("aligned", 16), variant("any", 4)])
}

/// The address of each element of a tensor of `float32`.
fn elements(tensor: &Tensor) -> BTreeSet<u64> {
    let axes = tensor.shape().iter().zip(tensor.strides());
    axes.fold(BTreeSet::from([tensor.address()]), |starts, (extent, stride)| {
        starts.iter().flat_map(|start| (0..*extent).map(move |index| start + 4 * index * stride)).collect()
    })
}

#[test]
fn random_calls_are_refused_or_packed_as_the_manual_says() {
    let (gpu, device) = gpu();
    let (plan, variants) = odd();
    let odd = function_with(&device, plan, |kernels| kernels.push(variants));
    let memory = device.empty(DType::F32, &[4096]).unwrap();
    let (mut state, mut launched) = (1u64, 0);
    let mut below = |bound: u64| {
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (state >> 33) % bound
    };
    for _ in 0..5000 {
        let (m, d) = (below(6), below(4));
        let mut nearly = |right: u64| if below(20) == 0 { below(200) } else { right };
        let [width, step, rows, pitch, at, n, on] = [2 * d, 1, m, d, 2048, 100, 1].map(&mut nearly);
        let x = memory.view(below(5), &[m, width], &[below(12), step.min(3)]).unwrap();
        let starts = memory.view(1024 + 4 * below(2), &[below(5)], &[1]).unwrap();
        let y = memory.view(at, &[rows.min(9), d], &[pitch, 1]).unwrap();
        let halves = [
            (Arg::from(0.3), Some(0x34CD)),
            ((-7).into(), Some(0xC700)),
            (1e9.into(), Some(0x7C00)),
            (true.into(), None),
        ];
        let (by, half): (_, Option<u16>) = halves[below(4) as usize];
        let n = 100 - 2 * n as i64;
        let args = Args::new().arg(&x).arg(&starts).arg(n);
        let y_fits = y.shape() == [m, width / 2]
            && (pitch == d || m <= 1 || d == 0)
            && [&x, &starts].iter().all(|other| elements(other).is_disjoint(&elements(&y)));
        let (args, on, is_whole) = match below(8) {
            0 => (args.arg(on), on, false),
            1 => (args.named("by", by).named("on", on == 1).named("y", &y), (on == 1).into(), y_fits),
            2 => (args.arg(on).arg(by).named("n", 1), on, false),
            3 | 4 => (args.arg(on).arg(by), on, true),
            _ => (args.arg(on).arg(by).output(&y), on, y_fits),
        };
        let x_fits = width % 2 == 0 && (step == 1 || m * width == 0) && m != 3;
        let is_right = is_whole && x_fits && starts.shape()[0] > 0 && n >= -128 && on < 2 && half.is_some();
        let outcome = odd.call(args.clone());
        let (launches, bytes) = {
            let mut state = gpu.state();
            (std::mem::take(&mut state.launches), state.last_arguments.clone())
        };
        assert_eq!(
            (outcome.is_ok(), launches.len()),
            (is_right, (is_right && m > 0).into()),
            "{args:?}: {outcome:?}"
        );
        let [symbol] = &launches[..] else { continue };
        assert_eq!(outcome.unwrap()[0].shape(), [m, width / 2]);
        assert_eq!(symbol, if x.address() % 16 == 0 || width == 0 { "aligned" } else { "any" });
        let expected: [&[u8]; 9] = [
            &[n as u8, 0, 0, 0],
            &(m as u32).to_le_bytes(),
            &[on as u8, 0],
            &half.unwrap().to_le_bytes(),
            &(width as u32 / 2).to_le_bytes(),
            &(starts.shape()[0] as u32 - 1).to_le_bytes(),
            &[0; 4],
            &starts.address().to_le_bytes(),
            &x.address().to_le_bytes(),
        ];
        assert_eq!(bytes, expected.concat(), "{args:?}");
        launched += 1;
    }
    assert!(launched > 500, "{launched}");
}

#[test]
fn a_recorded_call_runs_at_other_addresses_unless_they_need_a_full_call() {
    let (gpu, device) = gpu();
    let mut plan = affine(2);
    plan.results.insert(0, 1);
    let twice = function(&device, plan);
    let buffer = upload(&device, &counting(0, 64));
    let at = |start: u64| buffer.slice(0, start..start + 8).unwrap();
    let (x, between, y) = (at(0), at(8), at(16));
    let record = |args: Args| internal::RecordedCall::of(&twice, &args);
    let recorded = record(args![&x, 2, 1].output(&between).output(&y)).unwrap();
    assert!(record(args![&x, 2, 1].output(&between)).is_none(), "a result would have to be allocated");
    assert!(record(args![&x, 2, 1].output(&between).output(&x)).is_none());
    // SAFETY: the tensors are like the recorded ones, and the buffer outlives the work.
    let launch = |starts: [u64; 3]| unsafe {
        recorded.launch(&starts.map(|start| at(start).address()), device.stream().as_raw())
    };
    for misfit in [[1, 32, 40], [24, 32, 41], [24, 32, 28], [24, 32, 36]] {
        assert!(launch(misfit).is_none());
    }
    assert!(gpu.state().launches.is_empty());
    launch([24, 32, 48]).unwrap().unwrap();
    device.stream().synchronize().unwrap();
    assert_eq!(gpu.state().launches, ["affine_wide"; 2]);
    assert_eq!(values(&at(48)), counting(24, 8).iter().map(|x| 4.0 * x + 3.0).collect::<Vec<_>>());
    assert_eq!(values(&y), counting(16, 8));
}
