//! The library, through its public names alone.

// The builder is called here as its first release had it, with references.
#![allow(clippy::needless_borrows_for_generic_args)]

use wavetile::builder::{Builder, Primitive, Variant};
use wavetile::{
    Checkpoint, Compiler, DType, ErrorKind, HostTensor, Intrinsic, Module, Params, Script, Tag, args,
};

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
fn reductions_built_in_rust_take_a_combiner_and_find_indices() {
    let compilation = compiler().build("extremes", |f| {
        let x = f.tensor("x", DType::I32, [3, 50]);
        let outputs =
            ["least", "count", "first_least", "first_most"].map(|name| f.output(name, DType::I32, [3]));
        f.kernel([1], 128, |_| {
            let ones = f.fragment("ones", DType::I32, &[3, 50]);
            ones.fill(1);
            // The least value, and how often it comes.
            f.reduce([&x, &ones], 1, [&outputs[0], &outputs[1]], |[a, m], [b, n]| {
                [a.min(b), a.at_most(b).select(m, 0) + b.at_most(a).select(n, 0)]
            });
            x.argmin_to(1, &outputs[2]);
            x.argmax_to(1, &outputs[3]);
        });
    });
    let mut rng = fastrand::Rng::with_seed(0);
    let x: Vec<f64> = (0..150).map(|_| rng.i8(-9..9).into()).collect();
    let device = wavetile::emulator("amd/mi300x").unwrap();
    let function = device.load(compilation.unwrap().module()).unwrap().function("extremes").unwrap();
    let given = device.upload(&HostTensor::from_f64(DType::I32, &[3, 50], &x).unwrap()).unwrap();
    let found: Vec<_> =
        function.call(args![&given]).unwrap().iter().map(|y| y.download().unwrap().to_f64()).collect();
    for (row, line) in x.chunks(50).enumerate() {
        let [least, most] = [f64::min, f64::max].map(|pick| line.iter().copied().reduce(pick).unwrap());
        let first = |wanted| line.iter().position(|&value| value == wanted).unwrap() as f64;
        let count = line.iter().filter(|&&value| value == least).count() as f64;
        assert_eq!(Vec::from_iter(found.iter().map(|y| y[row])), [least, count, first(least), first(most)]);
    }
}

#[test]
fn errors_of_built_functions_point_at_their_rust() {
    let refusal = |body: fn(&Builder)| compiler().build("f", body).unwrap_err().to_string();
    let place = |lines: u32| format!("{}:{}:", file!(), lines);
    let first = line!();
    let shifted = refusal(|f| _ = f.output("y", DType::F32, [f.scalar("a", DType::F32) << 2]));
    let crowded = refusal(|f| {
        let y = f.output("y", DType::F32, [512, 512]);
        f.kernel([1], 64, |_| {
            let tile = f.fragment("tile", DType::F32, &[512, 512]);
            tile.fill(1);
            tile.copy_to(&y);
        });
    });
    let smuggled = refusal(|outer| {
        let size = outer.size("n");
        let inner = compiler().build("g", |f| _ = f.tensor("x", DType::F32, [size])).unwrap_err();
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

/// Calls the only function of a module on the emulator.
fn call(module: &Module, x: HostTensor) -> Vec<f64> {
    let device = wavetile::emulator("gfx942").unwrap();
    let function = device.load(module).unwrap().function("f").unwrap();
    function.call(args![&device.upload(&x).unwrap()]).unwrap()[0].download().unwrap().to_f64()
}

#[test]
fn the_example_crate_counts_and_ranks() {
    use wavetile_extension::{WORDS, compiler, kernel, mistake, program};
    let words: Vec<u32> = (0..70 * WORDS).map(|n| n.wrapping_mul(2_654_435_761)).collect();
    let counts: Vec<f64> = words
        .chunks(WORDS as usize)
        .map(|row| row.iter().map(|word| f64::from(word.count_ones())).sum())
        .collect();
    let ranks: Vec<f64> =
        counts.iter().map(|own| counts.iter().filter(|&other| other < own).count() as f64).collect();
    let compiler = compiler().unwrap().target("example/mi300x-cpx").unwrap().target("nvidia/h100").unwrap();
    for (body, expected) in [(kernel as fn(&Builder), counts), (program, ranks)] {
        let module = compiler.build("f", body).unwrap().into_module();
        assert_eq!(call(&module, HostTensor::from_slice(&[70, WORDS.into()], &words).unwrap()), expected);
        let ptx = String::from_utf8_lossy(module.code("sm_90a").unwrap()).into_owned();
        // The built-in sum would be a butterfly.
        assert!(ptx.contains("popc.b32") && !ptx.contains("shfl.sync.bfly"), "{ptx}");
    }
    let source = include_str!("../../examples/extension/src/lib.rs");
    let line = source.lines().position(|line| line.contains("&[x.load([0])]")).unwrap() + 1;
    let error = compiler.build("f", mistake).unwrap_err().to_string();
    assert!(
        error.contains("must be uint32") && error.contains(&format!("extension/src/lib.rs:{line}:")),
        "{error}"
    );
}

const EXTENDED: &str = "
import wavetile.language as T

@T.jit
def f(x: T.Tensor((4, 40), T.int32), width=8, variant=None):
    y = T.empty((4,), T.int32)
    with T.Kernel(1):
        tile, sums = T.alloc_shared((2, 4, 40), T.int32), T.alloc_fragment((4,), T.int32)
        for i, j in T.Parallel(4, 40):
            tile[1, i, j] = T.ext.popcount(x[i, j]) + T.target().compute_units
        T.reduce_sum(tile[1, :, 3 : 3 + width], sums, dispatch=variant)
        T.copy(sums, y)
    return y
";

/// The cache is on, so each change also shows that it is part of the key.
#[test]
fn scripts_use_what_a_compiler_is_given() {
    let compiler = wavetile_extension::compiler().unwrap();
    let run = |compiler: Compiler| {
        let module = compiler.target("example/mi300x-cpx")?.compile(&Script::new("f.py", EXTENDED), "f")?;
        Ok::<_, wavetile::Error>(call(&module, HostTensor::from_slice(&[4, 40], &Vec::from_iter(0..160))?))
    };
    let sums = |width: u32, term: fn(u32) -> u32| {
        Vec::from_iter((0..4).map(|row| (3..3 + width).map(|j| f64::from(term(row * 40 + j))).sum::<f64>()))
    };
    assert_eq!(run(compiler.clone()).unwrap(), sums(8, |x| x.count_ones() + 38));
    assert_eq!(run(compiler.clone().define("width", 30)).unwrap(), sums(30, |x| x.count_ones() + 38));
    let smaller = Tag::new("example/mi300x-cpx", "gfx942").compute_units(2);
    assert_eq!(run(compiler.clone().tag(smaller).unwrap()).unwrap(), sums(8, |x| x.count_ones() + 2));
    let intrinsic =
        |text| Intrinsic::new("popcount").input("x", DType::I32).output("y", DType::I32).per_lane().amd(text);
    let doubling = compiler.clone().intrinsic(intrinsic("v_add_u32 {y}, {x}, {x}")).unwrap();
    assert_eq!(run(doubling).unwrap(), sums(8, |x| 2 * x + 38));
    let sevens = Variant::new("sevens", Primitive::Sum, |_, site| site.operand(1).fill(7));
    assert_eq!(run(compiler.clone().variant(sevens.clone())).unwrap(), [7.0; 4]);
    assert_eq!(
        run(compiler.clone().variant(sevens).define("variant", "butterfly")).unwrap(),
        sums(8, |x| x.count_ones() + 38)
    );

    let refusal = |compiler: wavetile::Result<Compiler>| compiler.and_then(run).unwrap_err().to_string();
    let line = line!() + 1;
    let faulty = Variant::new("faulty", Primitive::Sum, |_, site| site.operand(1).store([0, 0], 1));
    for (message, expected) in [
        (
            refusal(Ok(compiler.clone().define("width", 30).define("variant", "short_rows"))),
            "rows of 16 or fewer, not [4, 30]",
        ),
        (refusal(Ok(compiler.clone().variant(faulty.clone()))), &format!("{}:{line}:", file!())),
        (refusal(Ok(compiler.clone().variant(faulty))), "`faulty` was doing this"),
        (refusal(compiler.clone().intrinsic(intrinsic("v_nonsense {y}, $5"))), "invalid instruction"),
        (refusal(compiler.clone().intrinsic(intrinsic("v_mov_b32 {y}, {z}"))), "no operand `z`"),
        (refusal(compiler.clone().intrinsic(intrinsic("v_mov_b32 {y}, far@rel32@lo"))), "defines `far`"),
        (refusal(compiler.clone().intrinsic(intrinsic(".data\n.long 1\n.text"))), "`.data` is writable"),
        (
            refusal(compiler.clone().intrinsic(intrinsic("s_nop 0").input("half", DType::F16))),
            "no register holds",
        ),
        (refusal(compiler.clone().tag(Tag::new("gfx942", "gfx942"))), "`maker/product`"),
    ] {
        assert!(message.contains(expected), "{message}");
    }
}
