//! Functions in Rust, through each thing that takes one: launches, calls, the tuner and the reports.

use wavetile::builder::{Gemm, Reduction};
use wavetile::prelude::*;
use wavetile::{Compilation, Error, ErrorKind, Result, Script, Source, Tuner, args};

use crate::harness;

#[allow(dead_code)]
#[path = "../../examples/attention.rs"]
mod attention;
#[allow(dead_code)]
#[path = "../../examples/linear.rs"]
mod linear;
#[allow(dead_code)]
#[path = "../../examples/quantized.rs"]
mod quantized;

fn compiler() -> Compiler {
    Compiler::new().target("gfx942").unwrap()
}

fn upload(device: &Device, dtype: DType, shape: &[u64], value: impl Fn(u64) -> f64) -> Tensor {
    let values: Vec<f64> = (0..shape.iter().product()).map(value).collect();
    device.upload(&HostTensor::from_f64(dtype, shape, &values).unwrap()).unwrap()
}

fn values(tensor: &Tensor) -> Vec<f64> {
    tensor.download().unwrap().to_f64()
}

#[test]
fn the_examples_are_right() {
    for device in [harness::device(), harness::device_or("gfx1201")] {
        assert!(attention::largest_error(&device).unwrap() < 3e-3);
        assert!(quantized::is_right(&device).unwrap());
    }
}

/// The mnemonics of the longest loop with no loop inside it, in alphabetical order.
fn hot_loop(assembly: &str) -> Vec<&str> {
    let lines: Vec<&str> =
        assembly.lines().map(|line| line.split([';', '/']).next().unwrap().trim()).collect();
    let back = |(end, line): (usize, &&str)| {
        let label = line.trim_end_matches(';').rsplit([' ', '\t']).next().filter(|_| line.contains("bra"))?;
        Some(lines[..end].iter().position(|line| line.strip_suffix(':') == Some(label))?..end)
    };
    let loops: Vec<_> = lines.iter().enumerate().filter_map(back).collect();
    let has_products = |range: &&std::ops::Range<usize>| {
        lines[(*range).clone()].iter().any(|line| line.contains("mma") || line.contains("mfma"))
    };
    let body = &lines[loops.iter().filter(has_products).min_by_key(|range| range.len()).unwrap().clone()];
    let mut words: Vec<&str> = body.iter().filter_map(|line| line.split_whitespace().next()).collect();
    words.retain(|word| !word.starts_with(['.', '$', '{', '}']));
    words.sort();
    words
}

fn compiled(target: &str, source: &Source, name: &str, sizes: &[(&str, usize)]) -> Compilation {
    let compiler = sizes
        .iter()
        .fold(Compiler::new().target(target).unwrap(), |all, &(name, size)| all.define(name, size));
    compiler.compile_all(source, &[name]).unwrap()
}

#[test]
fn a_gemm_and_attention_get_their_scripts_loops() {
    let (plain, scripts) =
        (Script::load("examples/linear.py").unwrap(), Script::load("tests/scripts/expressions.py").unwrap());
    for target in ["gfx942", "gfx950", "gfx1201", "sm_90a"] {
        let text =
            |source: &Source, name, sizes: &[_]| compiled(target, source, name, sizes).assembly().unwrap();
        let rust = text(&linear::linear::<f16>::source(), "linear", &[("n", 1024), ("k", 4096)]);
        for script in [&plain, &scripts] {
            assert_eq!(
                hot_loop(&rust),
                hot_loop(&text(script, "linear", &[("N", 1024), ("K", 4096)])),
                "{target}"
            );
        }
        let rust = text(&attention::attention::<f16>::source(), "attention", &[("d", 128)]);
        assert_eq!(hot_loop(&rust), hot_loop(&text(&scripts, "attention", &[("D", 128)])), "{target}");
    }
}

#[test]
fn attention_with_tile_expressions_is_scheduled_as_its_loops_are() {
    let scripts = Script::load("tests/scripts/expressions.py").unwrap();
    let x = upload(&wavetile::emulator("gfx942").unwrap(), DType::F16, &[1, 128, 128], |_| 0.0);
    let [expressions, loops] = ["attention", "attention_by_loops"].map(|name| {
        let explanation = compiled("sm_90a", &scripts, name, &[("D", 128)]).explain().unwrap();
        assert!(explanation.to_string().contains("rotated"), "{explanation}");
        let profile =
            compiled("gfx942", &scripts, name, &[("D", 128)]).profile(name, args![&x, &x, &x]).unwrap();
        profile.modelled_cycles().unwrap()
    });
    assert!(expressions * 100 <= loops * 101, "{expressions} and {loops}");
}

/// Scales the rows, and counts the positive elements of each.
#[kernel(width, rows_at_once = [4, 8, 16], negate = false)]
fn scale<T: Element>(
    f: &Builder,
    #[strides(pitch, 1)] x: Tensor<T, rows, width>,
    by: f32,
) -> (Tensor, Tensor) {
    let (y, counts) = (f.empty(T::DTYPE, (rows, width)), f.empty(DType::I32, rows));
    for block in f.kernel(rows.div_ceil(rows_at_once), 64) {
        let tile = x.tile((block, 0), (rows_at_once, width)) * if negate { -by } else { by };
        y[(block * rows_at_once, 0)] = tile;
        counts[block * rows_at_once] = (tile > 0).sum(1);
    }
    (y, counts)
}

#[test]
fn a_launch_compiles_for_each_type_width_and_setting() {
    let device = harness::device();
    let (plain, halves) = (scale::<f32>::new(&device), scale::<bf16>::new(&device).negate(true));
    for (rows, width) in [(3, 5), (9, 5), (2, 32), (3, 5)] {
        let x = upload(&device, DType::F32, &[rows, width + 4], |at| (at % 7) as f64 - 2.0)
            .slice(1, 0..width)
            .unwrap();
        let (y, counts) = plain.launch(&x, 2.0).unwrap();
        assert_eq!(values(&y), Vec::from_iter(values(&x).iter().map(|value| value * 2.0)));
        let positive = |row: &[f64]| row.iter().filter(|value| **value > 0.0).count() as f64;
        assert_eq!(values(&counts), Vec::from_iter(values(&x).chunks(width as usize).map(positive)));
    }
    let (x, stream) =
        (upload(&device, DType::BF16, &[1, 2], |at| at as f64 + 1.0), device.new_stream().unwrap());
    assert_eq!(values(&halves.on(&stream).launch(&x, 4.0).unwrap().0), [-4.0, -8.0]);
    assert_eq!(plain.launch(&x, 1.0).unwrap_err().kind(), ErrorKind::Argument);
    let error = plain.launch(&upload(&device, DType::F32, &[4], |_| 0.0), 1.0).unwrap_err();
    assert!(error.message().contains("`x` has shape (4,), and needs more dimensions"), "{error}");
}

#[test]
fn the_tuner_varies_the_parameters_and_its_choice_is_launched() {
    let (folder, device) = (tempfile::tempdir().unwrap(), wavetile::emulator("gfx942").unwrap());
    let x = upload(&device, DType::F32, &[32, 64], |at| at as f64);
    let tuner = Tuner::new(&compiler(), &scale::<f32>::source(), "")
        .tensor("x", x.download().unwrap())
        .scalar("by", 3.0);
    let tuning =
        tuner.records(folder.path().join("records")).knob("global.benchmarking", 1).run(|_, _| {}).unwrap();
    assert_eq!(
        tuning.candidates().iter().filter(|candidate| candidate.cost().is_some()).count(),
        3,
        "{tuning:?}"
    );
    let (y, _) = scale::<f32>::of(&device, tuning.compilation().module()).unwrap().launch(&x, 3.0).unwrap();
    assert_eq!(values(&y)[2047], 6141.0);
    tuning.compilation().check(&device, "scale", args![&x, 3.0]).unwrap();
}

const SCRIPT: &str = "
import wavetile.language as T

def poly(x, terms=(1, 2)):
    return sum(term * x**power for power, term in enumerate(terms)), {'degree': len(terms) - 1}

@T.jit
def ones(n):
    return T.ones((n,), T.int32)
";

#[kernel]
fn program(f: &Builder, x: Tensor<f32, rows, 8>) -> Result<Tensor> {
    let mut x = x;
    for _ in 0..2 {
        (x, _) = scale::<f32>::call(f, x, 0.5);
    }
    let x = f
        .function(&scale::<f32>::source(), "scale")
        .arg(x)
        .named("by", 2)
        .named("negate", true)
        .call()
        .get(0)
        .array();
    let y = f.function(&Script::library(), "softmax").arg(x).call().array();
    let terms: i32 = "3".parse().map_err(Error::other)?;
    for row in f.kernel(rows, 64) {
        let result = f
            .function(&Script::new("poly.py", SCRIPT), "poly")
            .arg(y[(row, ..)])
            .named("terms", [1, 0, terms])
            .call();
        y[(row, ..)] = result.get(0).array() + result.get(1).field("degree").value();
    }
    Ok(y)
}

#[test]
fn a_program_calls_rust_scripts_and_the_library() {
    let device = harness::device();
    let x = upload(&device, DType::F32, &[3, 8], |at| (at % 5) as f64);
    let both = program::source().and(&Script::new("poly.py", SCRIPT));
    let compiler = Compiler::new().target(device.target()).unwrap().define("n", 3);
    let module = compiler.compile_all(&both, &["ones", "program"]).unwrap().into_module();
    assert_eq!(Vec::from_iter(module.signatures().iter().map(|it| it.name())), ["ones", "program"]);
    assert_eq!(
        values(&device.load(&module).unwrap().function("ones").unwrap().call(args![]).unwrap()[0]),
        [1.0; 3]
    );
    let y = program::of(&device, &module).unwrap().launch(&x).unwrap();
    for (row, found) in values(&x).chunks(8).zip(values(&y).chunks(8)) {
        let total: f64 = row.iter().map(|value| (-value / 2.0).exp()).sum();
        let expected = row.iter().map(|value| 3.0 + 3.0 * ((-value / 2.0).exp() / total).powi(2));
        assert!(expected.zip(found).all(|(expected, found)| (expected - found).abs() < 1e-5), "{found:?}");
    }
}

/// Adds `addend`, which is broadcast, to a tensor whose rank is known only now.
#[test]
fn ranks_and_types_are_values() {
    let device = harness::device();
    for (dtype, shape) in
        [(DType::I16, vec![70]), (DType::F64, vec![3, 2, 5]), (DType::F16, vec![2, 1, 3, 2, 4])]
    {
        let built = Compiler::new().target(device.target()).unwrap().build("f", |f| {
            let x = f.tensor("x", dtype, &shape);
            let y = f.output("y", x.dtype(), x.dims());
            f.kernel(1, 64, |_| f.parallel(&shape, |at| y.store(&at, x[&at] + at[x.rank() - 1])));
        });
        let x = upload(&device, dtype, &shape, |at| at as f64);
        let y = device.load(built.unwrap().module()).unwrap().function("f").unwrap().call(args![&x]).unwrap();
        let expected = (0..shape.iter().product()).map(|at: u64| (at + at % shape[shape.len() - 1]) as f64);
        assert_eq!(values(&y[0]), Vec::from_iter(expected));
    }
}

#[kernel]
fn tiles(f: &Builder, x: Tensor<i32, 16, 16>, n: usize) -> Tensor {
    let y = f.zeros(DType::I32, (12, 16));
    for _ in f.kernel(1, 64) {
        let pool = f.pool();
        let s = pool.place(f.shared("s", DType::I32, (16, 16)).with_layout("[16@addr, 16@addr]"), 128);
        x.copy_to(s);
        y[(0, ..)] = s.t()[(3, step(.., -1))] + pool.offset();
        y[(1, ..)] = s.scan(Combine::Sum, 0)[(15, ..)];
        y[(2, ..)] = x.reshape((8, 32))[(1, step(1.., 2))];
        y[(3, ..)] = s[(f.arange(16) * 5 % 16, 2)];
        let (mut a, mut b) = (x[(0, ..)] * 1, f.zeros(DType::I32, 16));
        for k in 0..n {
            let old = a;
            a += x[(k, ..)];
            if k % 2 == 1 {
                b = b * 2 + old;
            }
        }
        y[(4, ..)] = a - b;
        y[(5, ..)] = if n > 2 { s[(1, ..)] } else { -s[(2, ..)] };
        let largest = f.fragment("largest", DType::I32, 16);
        largest.fill(200);
        (-s).reduce_to(1, largest, Reduction::new(Combine::Max).of_magnitudes().accumulating());
        y[(6, ..)] = largest;
        y.atomic(Combine::Max, (7, ..), s.argmax(0) + s.sum(..));
        y.fetch(Combine::Sum, (8, f.thread() % 16), 1);
        let beside = f.thread().shuffle_xor(1, 32) + f.thread().shuffle_down(2, 4);
        if f.thread() < 16 {
            y[(9, f.thread())] = beside;
        }
        let least = f.for_each_group(32, || f.zeros(DType::I32, 8));
        for group in f.scope(32) {
            least[..] += s[(group * 8..group * 8 + 8, ..)].reduce_min(1);
        }
        for group in f.scope(32) {
            y[(10, group * 8)] = least;
        }
        let (sums, small) = (f.fragment("sums", DType::I32, (16, 16)), (s % 3) as i8);
        sums.gemm(small, small.t(), Gemm::default().clear_if(f.constant(true)));
        y[(11, ..)] = sums[(1, ..)];
    }
    y
}

#[test]
fn tiles_views_scans_atomics_shuffles_and_scopes() {
    let device = harness::device();
    let x = upload(&device, DType::I32, &[16, 16], |at| at as f64);
    let y = values(&tiles::new(&device).launch(&x, 4).unwrap());
    let rows: [&dyn Fn(i32) -> i32; 12] = [
        &|j| (15 - j) * 16 + 3 + 1024,
        &|j| (0..16).map(|i| i * 16 + j).sum(),
        &|j| 33 + 2 * j,
        &|j| j * 5 % 16 * 16 + 2,
        &|j| (5 * j + 96) - (2 * (2 * j) + 4 * j + 48),
        &|j| 16 + j,
        &|i| (i * 16 + 15).max(200),
        &|_| 15 + 255 * 128,
        &|_| 4,
        &|t| (t ^ 1) + if t % 4 < 2 { t + 2 } else { t },
        &|i| i * 16,
        &|j| (0..16).map(|k| (16 + k) % 3 * ((j * 16 + k) % 3)).sum(),
    ];
    for (nth, (found, row)) in y.chunks(16).zip(rows).enumerate() {
        assert_eq!(found, Vec::from_iter((0..16).map(|at| f64::from(row(at)))), "row {nth}");
    }
}

#[kernel(fault = 0, block = 64)]
fn faulty(f: &Builder, x: Tensor<f32, n>) -> Result<()> {
    assert!(block % 32 == 0, "it is {block}");
    assert!(n % 2 == 0);
    for b in f.kernel(1, 64) {
        let mut total = 0.0;
        for i in f.parallel(block) {
            if fault == 1 {
                total += x[i];
            }
            if fault == 2 {
                f.sync_threads();
            }
            if fault == 3 {
                "three".parse::<u8>().map_err(Error::other)?;
            }
            assert!(x[i] < 100.0, "element {i} is {:.1}", x[i]);
        }
        x[b] = total;
    }
    Ok(())
}

#[test]
fn errors_have_rusts_line_and_names() {
    let device = harness::device();
    let (kernel, x) = (faulty::new(&device), upload(&device, DType::F32, &[4], |at| at as f64 * 40.0));
    let refusal = |kernel: faulty, message: &str, line: &str| {
        let error = kernel.launch(&x).unwrap_err();
        let span = error.span().unwrap();
        assert!(error.message().contains(message) && !error.to_string().contains("T."), "{error}");
        assert_eq!((span.file(), span.line_text().unwrap().trim()), (file!(), line));
    };
    refusal(
        kernel.block(5),
        "`block % 32 == 0` does not hold: it is 5",
        r#"assert!(block % 32 == 0, "it is {block}");"#,
    );
    refusal(kernel.fault(1), "`total` is from outside this parallel loop", "total += x[i];");
    refusal(kernel.fault(2), "cannot be inside `f.parallel`", "f.sync_threads();");
    let error = kernel.fault(3).launch(&x).unwrap_err();
    assert!(std::error::Error::source(&error).unwrap().is::<std::num::ParseIntError>());
    let error = kernel.launch(&x.slice(0, 0..3).unwrap()).unwrap_err();
    assert!(error.to_string().contains("n % 2 == 0"), "{error}");
    let error = kernel.launch(&x).and_then(|()| device.synchronize()).unwrap_err();
    assert!(
        error.kind() == ErrorKind::Assertion && error.to_string().contains("element 3 is 120.0"),
        "{error}"
    );
    let error = compiler().define("blok", 32).compile(&faulty::source(), "faulty").unwrap_err();
    assert_eq!(error.help(), Some("did you mean `block`?"));
}

#[test]
fn every_name_of_a_script_in_a_message_has_one_in_rust() {
    let found = harness::output(
        std::process::Command::new("grep").args(["-rhE", r#"^[^/]*".*`(with )?T\."#]).args([
            "ir/src/builder",
            "ir/src/interpret",
            "lower/src",
            "src/builder",
        ]),
    );
    let sources = wavetile_ir::Sources {
        files: vec![wavetile_ir::SourceFile { path: "a.rs".into(), text: String::new() }],
    };
    // One message is only for scripts that import TileLang.
    for line in
        found.unwrap().replace("\\\"", "\"").lines().filter(|line| !line.contains("say which is meant"))
    {
        let place = wavetile_ir::Span { line: 1, ..Default::default() };
        let spoken = wavetile_ir::Diagnostic::new(place, line).for_its_language(&sources).message;
        assert!(!spoken.contains("T."), "{spoken}");
    }
}
