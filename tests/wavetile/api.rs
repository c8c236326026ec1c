//! The library, through its public names alone.

use wavetile::builder::Builder;
use wavetile::{Checkpoint, Compiler, DType, ErrorKind, HostTensor, Module, Params, Script, args};

fn compiler() -> Compiler {
    Compiler::new().target("amd/mi300x").unwrap()
}

/// The largest element of each row of `x · wᵀ`, in two kernels.
fn row_maxima(f: &Builder) {
    let m = f.size("M");
    let x = f.tensor("x", DType::F16, [m, f.constant(48)]);
    let w = f.weight("w").cast(DType::F16);
    let product = f.scratch("product", DType::F32, [m, f.constant(32)]);
    let y = f.output("y", DType::F32, [m]);
    w.prefetch();
    f.kernel([m.ceil_div(32)], 64, |[block]| {
        let (xs, ws) = (f.shared("xs", DType::F16, &[32, 16]), f.shared("ws", DType::F16, &[32, 16]));
        let acc = f.fragment("acc", DType::F32, &[32, 32]);
        acc.fill(0);
        f.pipelined(3, 2, |k| {
            x.at([block * 32, k * 16]).copy_to(&xs);
            w.at([f.constant(0), k * 16]).copy_to(&ws);
            acc.add_product(&xs, &ws, [false, true]);
        });
        acc.copy_to(&product.at([block * 32, f.constant(0)]));
    });
    w.release();
    f.kernel([m], 64, |[row]| {
        let (line, peak) = (f.fragment("line", DType::F32, &[32]), f.fragment("peak", DType::F32, &[1]));
        f.parallel([32], |[j]| line.store([j], product.load([row, j])));
        line.max_to(0, &peak);
        f.when(f.thread().equals(0), || y.store([row], peak.load([0])));
    });
}

#[test]
fn a_program_built_in_rust_runs_from_its_bundle() {
    let mut rng = fastrand::Rng::with_seed(0);
    let mut random = |count| (0..count).map(|_| f64::from(rng.i8(-7..8))).collect::<Vec<_>>();
    let (x, w) = (random(37 * 48), random(32 * 48));
    let dot = |a: &[f64], b: &[f64]| a.iter().zip(b).map(|(a, b)| a * b).sum();
    let expected: Vec<f64> =
        x.chunks(48).map(|row| w.chunks(48).map(|w| dot(row, w)).fold(f64::MIN, f64::max)).collect();

    let folder = tempfile::tempdir().unwrap();
    let w = HostTensor::from_f64(DType::F32, &[32, 48], &w).unwrap();
    let view =
        safetensors::tensor::TensorView::new(safetensors::Dtype::F32, vec![32, 48], w.bytes()).unwrap();
    safetensors::serialize_to_file([("w", view)], None, &folder.path().join("model.safetensors")).unwrap();
    let checkpoint = Checkpoint::open(&folder).unwrap();
    let compilation = compiler().params(&checkpoint).build("row_maxima", row_maxima).unwrap();
    assert!(compilation.matrix_instructions().any(|name| name.contains("mfma")));

    let (device, module) =
        (wavetile::emulator("amd/mi300x").unwrap(), compilation.module().to_bytes().unwrap());
    let function =
        device.load(&Module::from_bytes(&module).unwrap()).unwrap().function("row_maxima").unwrap();
    let x = device.upload(&HostTensor::from_f64(DType::F16, &[37, 48], &x).unwrap()).unwrap();
    let y = function.call(args![&x, &Params::new(&device, &checkpoint).unwrap()]).unwrap();
    assert_eq!(y[0].download().unwrap().to_f64(), expected);
}

#[test]
fn errors_of_built_functions_point_at_their_rust() {
    let refusal = |body: fn(&Builder)| compiler().build("f", body).unwrap_err().to_string();
    let place = |lines: u32| format!("{}:{}:", file!(), lines);
    let first = line!();
    let shifted = refusal(|f| drop(f.output("y", DType::F32, [f.scalar("a", DType::F32) << 2])));
    let crowded = refusal(|f| {
        let y = f.output("y", DType::F32, [256, 256]);
        f.kernel([1], 64, |_| {
            let tile = f.shared("tile", DType::F32, &[256, 256]);
            tile.fill(1);
            tile.copy_to(&y);
        });
    });
    let smuggled = refusal(|outer| {
        let size = outer.size("n");
        let inner = compiler().build("g", |f| drop(f.tensor("x", DType::F32, [size]))).unwrap_err();
        assert!(inner.to_string().contains("another function's builder"), "{inner}");
        outer.thread();
    });
    for (message, line) in [(shifted, 1), (crowded, 5), (smuggled, 14)] {
        assert!(message.contains(&place(first + line)), "{message}");
    }
}

#[test]
fn each_refusal_has_its_kind() {
    let script = Script::load("tests/scripts/files.py").unwrap();
    assert_eq!(Script::load("tests/scripts/none.py").unwrap_err().kind(), ErrorKind::Io);
    assert_eq!(Compiler::new().target("gfx1").unwrap_err().kind(), ErrorKind::Target);
    assert_eq!(Compiler::new().compile(&script, "cancel").unwrap_err().kind(), ErrorKind::Target);
    assert_eq!(compiler().compile(&script, "add").unwrap_err().kind(), ErrorKind::Compile);
    assert_eq!(wavetile::emulator("nvidia/h100").unwrap_err().kind(), ErrorKind::NoDevice);
}

#[test]
fn a_pipeline_that_gets_fewer_stages_says_so() {
    let compiler = Compiler::new()
        .target("nvidia/h100")
        .unwrap()
        .define("N", 512)
        .define("K", 4096)
        .define("stages", 12);
    let compilation =
        compiler.compile_all(&Script::load("tests/kernels/linear.py").unwrap(), &["linear"]).unwrap();
    let notes: Vec<&str> = compilation.notes().collect();
    assert!(notes.iter().any(|note| note.starts_with("note: ") && note.contains("T.Pipelined")), "{notes:?}");
}
