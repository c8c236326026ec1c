//! The tools of a `Compilation`, on a script and on the same function built in Rust, and the parts of an error.

use std::error::Error as _;
use std::panic::{RefUnwindSafe, UnwindSafe};

use serde_json::Value;
use wavetile::builder::Builder;
use wavetile::report::{Check, Explanation, Profile, Resources};
use wavetile::{
    Checkpoint, Compilation, Compiler, DType, Device, Error, ErrorKind, HostTensor, Module, Params, Script,
    Tensor, Tuner, args,
};

const SCRIPT: &str = r#"import wavetile.language as T

@T.jit
def product(x, w, scale: T.float32):
    M = T.dynamic("M")
    x: T.Tensor((M, 32), T.float16)
    w: T.Tensor((32, 32), T.float16)
    y = T.empty((M, 32), T.float32)
    with T.Kernel(T.ceildiv(M, 32), threads=64) as block:
        xs, ws = T.alloc_shared((32, 32), T.float16), T.alloc_shared((32, 32), T.float16)
        acc = T.alloc_fragment((32, 32), T.float32)
        T.clear(acc)
        T.copy(x[block * 32, 0], xs)
        T.copy(w, ws)
        T.gemm(xs, ws, acc)
        for i, j in T.Parallel(32, 32):
            y[block * 32 + i, j] = acc[i, j] * scale
    return y

@T.jit
def bump(x):
    M, N, S, R = T.dynamic("M, N, S, R")
    x: T.StridedTensor((M, N), (S, R), T.float32)
    with T.Kernel(M, N, threads=64) as (row, column):
        for i in T.Parallel(1):
            x[row, column] = x[row, column] * 1.5

@T.jit
def race(x):
    x: T.Tensor((4,), T.int32)
    y = T.empty((4,), T.int32)
    with T.Kernel(4, threads=64) as block:
        for i in T.Parallel(1):
            y[x[block]] = block
    return y

@T.jit
def positive(x):
    x: T.Tensor((1,), T.int32)
    with T.Kernel(1, threads=64):
        assert x[0] > 0, "it is not"

@T.jit
def crowded(x):
    x: T.Tensor((64,), T.int32)
    with T.Kernel(1, threads=64):
        thread, own = T.get_thread_binding(), T.alloc_local((512,), T.int32)
        for i in T.serial(512):
            own[i] = x[i % 64] + i
        x[thread] = own[x[thread] % 512]
"#;

fn product(f: &Builder) {
    let (m, zero, width) = (f.size("M"), f.constant(0), f.constant(32));
    let (x, w) = (f.tensor("x", DType::F16, [m, width]), f.tensor("w", DType::F16, [32, 32]));
    let (scale, y) = (f.scalar("scale", DType::F32), f.output("y", DType::F32, [m, width]));
    f.kernel([m.ceil_div(32)], 64, |[block]| {
        let (xs, ws) = (f.shared("xs", DType::F16, [32, 32]), f.shared("ws", DType::F16, [32, 32]));
        let acc = f.fragment("acc", DType::F32, [32, 32]);
        acc.fill(0);
        x.at([block * 32, zero]).copy_to(xs);
        w.copy_to(ws);
        acc.add_product(xs, ws, [false, false]);
        f.parallel([32, 32], |[i, j]| y.store([block * 32 + i, j], acc.load([i, j]) * scale));
    });
}

fn compiler() -> Compiler {
    Compiler::new().target("amd/mi300x").unwrap()
}

fn scripted(functions: &[&str]) -> Compilation {
    compiler().compile_all(&Script::new("tools.py", SCRIPT), functions).unwrap()
}

/// `product` from each source, for AMD and then NVIDIA, with the file that its lines are in.
fn products() -> [(Compilation, &'static str); 2] {
    let compiler = compiler().target("nvidia/h100").unwrap();
    let scripted = compiler.compile_all(&Script::new("tools.py", SCRIPT), &["product"]);
    [(scripted.unwrap(), "tools.py"), (compiler.build("product", product).unwrap(), file!())]
}

fn emulator() -> Device {
    wavetile::emulator("amd/mi300x").unwrap()
}

/// A tensor that holds 0, 1, 2, 3, 4 and so on again.
fn counting(device: &Device, dtype: DType, shape: &[u64]) -> Tensor {
    let values = Vec::from_iter((0..shape.iter().product()).map(|n: u64| (n % 5) as f64));
    device.upload(&HostTensor::from_f64(dtype, shape, &values).unwrap()).unwrap()
}

fn operands(device: &Device) -> [Tensor; 2] {
    [40, 32].map(|rows| counting(device, DType::F16, &[rows, 32]))
}

#[test]
fn listings_and_explanations_are_of_the_chosen_target() {
    // The second round comes from the compile cache.
    for (amd, file) in products().into_iter().chain(products()) {
        let nvidia = amd.for_target("sm_90a").unwrap();
        assert!(amd.ir().unwrap().contains("gemm"));
        assert!(amd.llvm().unwrap().contains("llvm.amdgcn.mfma") && nvidia.llvm().unwrap().contains("nvptx"));
        assert!(amd.assembly().unwrap().contains("v_mfma"));
        assert_eq!(nvidia.assembly().unwrap().as_bytes(), amd.module().code("sm_90a").unwrap());

        let explanation = amd.explain().unwrap();
        let text = explanation.to_string();
        assert!(text.contains(file) && text.contains("gemm by the variant `mfma"), "{text}");
        assert!(explanation.to_html().contains("<h1>product</h1>"));
        let json: Value = serde_json::from_str(&nvidia.explain().unwrap().to_json()).unwrap();
        assert_eq!([&json["target"], &json["kernels"][0]["file"]], ["nvidia/h100", file]);

        let refusal = amd.for_target("amd/mi355x").unwrap_err();
        assert_eq!(
            refusal.to_string(),
            "this was compiled for amd/mi300x, nvidia/h100, and not for amd/mi355x"
        );
    }
}

#[test]
fn resources_agree_with_what_the_emulator_reads() {
    let [x, w] = operands(&emulator());
    for (compilation, _) in products() {
        let profile = compilation.profile("product", args![&x, &w, 1.0]).unwrap();
        let json: Value = serde_json::from_str(&profile.to_json()).unwrap();
        let (all, launch) = (compilation.resources(), &json["launches"][0]);
        let own = all.iter().find(|it| launch["kernel"] == it.name()).unwrap();
        let figures = [
            ("vgprs", own.vector_registers()),
            ("agprs", own.accumulation_registers()),
            ("sgprs", own.scalar_registers()),
            ("spills", own.vector_spills()),
            ("scratch_bytes", own.scratch_bytes()),
            ("lds_bytes", Some(own.shared_bytes())),
        ];
        for (name, figure) in figures {
            assert_eq!(launch["occupancy"][name], figure.unwrap(), "{name} of {own}");
        }
        assert!(
            own.threads() == 64 && own.shared_bytes() >= 4096 && own.vector_registers() > Some(0),
            "{own}"
        );

        let ptx = &compilation.for_target("nvidia/h100").unwrap().resources()[0];
        assert!(ptx.shared_bytes() >= 4096 && ptx.vector_registers().is_none(), "{ptx}");
    }
    let crowded = &scripted(&["crowded"]).resources()[0];
    assert!(crowded.scratch_bytes() >= Some(2048), "{crowded}");
}

#[test]
fn the_interpreter_the_check_and_the_profile_take_a_calls_arguments() {
    let device = emulator();
    let [x, w] = operands(&device);
    for (compilation, file) in products() {
        let function = device.load(compilation.module()).unwrap().function("product").unwrap();
        let y = function.call(args![&x, &w, 0.5]).unwrap()[0].download().unwrap();
        let nvidia = compilation.for_target("nvidia/h100").unwrap();
        assert_eq!(nvidia.interpret("product", args![&x, scale = 0.5, w = &w]).unwrap(), [("y".into(), y)]);

        // The device decides the target, and need not be the one that holds the arguments.
        let check = nvidia.check(&emulator(), "product", args![&x, &w, 0.5]).unwrap();
        let (name, comparison) = check.outputs().next().unwrap();
        assert_eq!((name, comparison.compared(), comparison.largest_error()), ("y", 40 * 32, 0.0));
        assert!(check.to_string().starts_with("y matches the interpreter in 1280 elements"));

        let profile = compilation.profile("product", args![&x, &w, 0.5]).unwrap();
        let [launch] = Vec::from_iter(profile.launches())[..] else { panic!("{profile}") };
        assert_eq!((launch.workgroups(), launch.matrix_flops()), (2, 2 * 2 * 32 * 32 * 32));
        assert!(profile.modelled_cycles() > Some(0) && profile.to_trace().unwrap().contains("modelled"));
        assert!(profile.to_string().contains(file.rsplit('/').next().unwrap()), "{profile}");
        assert_eq!(nvidia.profile("product", args![&x, &w, 0.5]).unwrap_err().kind(), ErrorKind::Target);
    }
}

#[test]
fn the_tools_refuse_arguments_as_a_call_does() {
    let (device, compilation) = (emulator(), scripted(&["product"]));
    let function = device.load(compilation.module()).unwrap().function("product").unwrap();
    let [x, w] = operands(&device);
    let turned = w.transpose(0, 1).unwrap();
    for wrong in [
        args![&x],
        args![&x, &w],
        args![&x, &w, 1.0, 2],
        args![&x, &x, 1.0],
        args![&x, &turned, 1.0],
        args![&x, 1, 1.0],
        args![&x, &w, &w],
        args![&x, &w, scal = 1.0],
        args![&x, &w, 1.0, x = &x],
    ] {
        let expected = function.call(wrong.clone()).unwrap_err();
        assert_eq!(compilation.interpret("product", wrong.clone()).unwrap_err(), expected);
        assert_eq!(compilation.check(&device, "product", wrong.clone()).unwrap_err(), expected);
        assert_eq!(compilation.profile("product", wrong).unwrap_err(), expected);
    }
    assert!(
        compilation.interpret("produce", args![]).unwrap_err().to_string().contains("nearest is `product`")
    );
    let other = wavetile::emulator("gfx950").unwrap();
    assert_eq!(
        compilation.check(&other, "product", args![&x, &w, 1.0]).unwrap_err().kind(),
        ErrorKind::Target
    );
}

#[test]
fn a_check_runs_one_function_of_several_on_strided_copies() {
    let (device, compilation) = (emulator(), scripted(&["product", "bump"]));
    let x = counting(&device, DType::F32, &[2, 3]).transpose(0, 1).unwrap();
    let before = x.download().unwrap();
    let check = compilation.check(&device, "bump", args![&x]).unwrap();
    assert_eq!(Vec::from_iter(check.outputs().map(|(name, it)| (name, it.tolerance()))), [("x", 1e-4)]);
    let written = compilation.interpret("bump", args![&x]).unwrap();
    assert_eq!(written[0].1.to_f64(), [0.0, 4.5, 1.5, 6.0, 3.0, 0.0]);
    assert_eq!(x.download().unwrap(), before);
}

#[test]
fn a_check_reads_the_weights_that_are_passed() {
    let (folder, device) = (tempfile::tempdir().unwrap(), emulator());
    let w = HostTensor::from_slice(&[3], &[2f32, -1.0, 10.0]).unwrap();
    let view = safetensors::tensor::TensorView::new(safetensors::Dtype::F32, vec![3], w.bytes()).unwrap();
    safetensors::serialize_to_file([("w", view)], None, &folder.path().join("model.safetensors")).unwrap();
    let checkpoint = Checkpoint::open(&folder).unwrap();
    let script = Script::load("bindings/c/examples/layer.py").unwrap();
    let compilation = compiler().params(&checkpoint).compile_all(&script, &["layer"]).unwrap();
    let (x, weights) = (counting(&device, DType::F32, &[1, 3]), Params::new(&device, &checkpoint).unwrap());
    let args = args![&x, &weights, shift = 0.5];
    assert_eq!(compilation.interpret("layer", args.clone()).unwrap()[0].1.to_f64(), [0.5, -0.5, 20.5]);
    assert_eq!(compilation.check(&device, "layer", args.clone()).unwrap().outputs().len(), 1);
    assert!(compilation.profile("layer", args).unwrap().launches().all(|it| it.loaded_bytes() > 0));
}

#[test]
fn a_tuned_function_has_the_tools_too() {
    let folder = tempfile::tempdir().unwrap();
    let tuner = Tuner::new(&compiler().define("N", 64).define("K", 64), &Script::library(), "gemm");
    let tuning = tuner.scalar("M", 16).records(folder.path().join("records")).run(|_, _| {}).unwrap();
    let (compilation, device) = (tuning.compilation(), emulator());
    let [a, b] = [16, 64].map(|rows| counting(&device, DType::F16, &[rows, 64]));
    assert_eq!(compilation.check(&device, "gemm", args![&a, &b]).unwrap().outputs().len(), 1);
    assert!(compilation.assembly().unwrap().contains(compilation.resources()[0].name()));
}

#[test]
fn a_check_fails_where_the_device_differs() {
    let text = "import wavetile.language as T

@T.jit
def cancel(x):
    x: T.Tensor((256,), T.float32)
    y = T.empty((1,), T.float32)
    with T.Kernel(1, threads=64):
        tile, total = T.alloc_fragment((256,), T.float32), T.alloc_fragment((1,), T.float32)
        T.copy(x, tile)
        T.reduce_sum(tile, total, dim=0)
        T.copy(total, y)
    return y
";
    // What is left of this sum depends on the order of its terms.
    let mut values = [1f32; 256];
    (values[0], values[129]) = (1e30, -1e30);
    let device = emulator();
    let x = device.upload(&HostTensor::from_slice(&[256], &values).unwrap()).unwrap();
    let compilation = compiler().compile_all(&Script::new("cancel.py", text), &[]).unwrap();
    let failure = compilation.check(&device, "cancel", args![&x]).unwrap_err();
    assert_eq!(failure.kind(), ErrorKind::Fault);
    assert!(failure.message().starts_with("y differs from the interpreter in 1 of 1"), "{failure}");
}

#[test]
fn a_race_between_workgroups_is_found_with_its_line() {
    let device = emulator();
    let x = device.zeros(DType::I32, &[4]).unwrap();
    let line = line!() + 3;
    let built = compiler().build("race", |f| {
        let (x, y) = (f.tensor("x", DType::I32, [4]), f.output("y", DType::I32, [4]));
        f.kernel([4], 64, |[block]| f.parallel([1], |_| y.store([x.load([block])], block)));
    });
    for (compilation, place) in [(scripted(&["race"]), ("tools.py", 34)), (built.unwrap(), (file!(), line))] {
        let failure = compilation.check(&device, "race", args![&x]).unwrap_err();
        let span = failure.span().unwrap();
        assert_eq!((failure.kind(), (span.file(), span.line())), (ErrorKind::Fault, place), "{failure}");
        assert!(failure.help().unwrap().contains("WAVETILE_NO_CHECK"));
        assert_eq!(compilation.interpret("race", args![&x]).unwrap_err(), failure);
    }
}

#[test]
fn a_compile_error_has_its_parts() {
    let script = Script::new("folder/tools.py", &SCRIPT.replace("T.clear(acc)", "T.clear(acd)"));
    let error = compiler().compile(&script, "product").unwrap_err();
    let span = error.span().unwrap();
    assert_eq!((span.file(), span.line(), span.column(), span.length()), ("folder/tools.py", 12, 17, 3));
    assert_eq!(span.line_text(), Some("        T.clear(acd)"));
    assert!(error.message().contains("acd") && !error.message().contains('\n'), "{error}");
    assert!(error.to_string().starts_with(error.message()) && error.to_string().contains("^^^"));
    assert!(error.help().unwrap().contains("acc") && error.source().is_none(), "{error}");
}

#[test]
fn a_failed_assertion_has_its_place() {
    let (device, compilation) = (emulator(), scripted(&["positive"]));
    let x = device.zeros(DType::I32, &[1]).unwrap();
    let interpreted = compilation.interpret("positive", args![&x]).unwrap_err();
    device.load(compilation.module()).unwrap().function("positive").unwrap().call(args![&x]).unwrap();
    for failure in [interpreted, device.synchronize().unwrap_err()] {
        let span = failure.span().unwrap();
        assert_eq!((span.file(), span.line(), span.column()), ("tools.py", 41, 16));
        assert!(failure.message().ends_with("it is not"), "{failure}");
    }
}

#[test]
fn an_error_keeps_its_cause_and_its_traits() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("missing");
    for error in [Script::load(&path).unwrap_err(), Module::load(&path).unwrap_err()] {
        let cause = error.source().unwrap().downcast_ref::<std::io::Error>().unwrap();
        assert_eq!((error.kind(), cause.kind()), (ErrorKind::Io, std::io::ErrorKind::NotFound));
        assert_eq!((error.message(), error.span(), error.help()), (&*error.to_string(), None, None));
        assert_eq!(error.clone(), error);
    }
    assert_ne!(Error::other("one"), Error::other("two"));
    assert_eq!(size_of::<wavetile::Result<()>>(), size_of::<usize>());
    fn is_plain<T: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe + 'static>() {}
    is_plain::<(Error, Compilation, Check, Explanation, Profile, Resources)>();
}
