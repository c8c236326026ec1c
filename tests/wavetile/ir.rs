//! The IR as text that is read back, and as a JSON file.

use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::Value;
use wavetile_ir::interpret::{Argument, Array, Interpreter, Output};
use wavetile_ir::{DType, Kernel, Op, SourceFile, Sources, Stage, Stmt, Unit, json, parse, verify, visit};
use wavetile_lower::{Config, Context, Observer, pass};
use wavetile_target_tags::Target;

use crate::cases::Case;
use crate::harness::{self, Function, in_parallel};
use crate::passes::{backend, pipeline};

/// A file as version 1 of the format was first written. It must stay readable, and mean the same.
const GOLDEN: &str = include_str!("../golden/ir-v1.json");

/// The middle case of each function in `tests/kernels`, or with `WAVETILE_CASES` all that it chooses.
fn sample() -> Vec<Case> {
    let all = crate::kernels::all();
    if std::env::var_os("WAVETILE_CASES").is_some() {
        return all;
    }
    let function = |case: &Case| case.to_string().split(' ').next().map(str::to_owned);
    all.chunk_by(|a, b| function(a) == function(b)).map(|cases| cases[cases.len() / 2].clone()).collect()
}

/// Reads a kernel's text back, and checks that it then prints the same.
fn read_back(kernel: &Kernel, stage: Stage) -> Result<Kernel, String> {
    let text = kernel.to_string();
    let sources = Sources { files: vec![SourceFile { path: "text".to_owned(), text: text.clone() }] };
    let read = parse::kernel(&text, stage).map_err(|fault| fault.render(&sources))?;
    let again = read.to_string();
    match text.lines().zip(again.lines()).find(|(old, new)| old != new) {
        None if text == again => Ok(read),
        lines => Err(format!("the text changed when it was read back: {lines:#?}")),
    }
}

#[test]
fn tile_ir_that_is_read_back_computes_the_same() {
    in_parallel(&sample(), |case| {
        let unit = case.function().translate()?;
        let kernels = unit.kernels.iter().map(|kernel| read_back(kernel, Stage::Tile));
        let kernels = kernels.collect::<Result<_, _>>().map_err(|fault| format!("{case}: {fault}"))?;
        let arguments = case.first_arguments(&unit.plans[0])?;
        let results = |unit: &Unit| {
            let bits = |output: &Output| (output.array.bits().collect::<Vec<_>>(), output.defined.clone());
            harness::interpret(unit, &arguments).map(|outputs| outputs.iter().map(bits).collect::<Vec<_>>())
        };
        let is_same = results(&unit)? == results(&Unit { kernels, ..unit.clone() })?;
        is_same.then_some(()).ok_or(format!("{case}: the results differ"))
    });
}

/// Takes a kernel through the pipeline and `between` after each pass, unless it does not fit with the fastest plan.
fn lower(
    mut kernel: Kernel,
    target: &Target,
    between: fn(Kernel) -> Result<Kernel, String>,
) -> Result<Option<Kernel>, String> {
    let vendor = target.architecture.vendor;
    for pass in pipeline(vendor) {
        let mut cx = Context::new(kernel, Config::new(target, backend(vendor)));
        if pass::run(&mut cx, std::slice::from_ref(pass), &mut Observer::default()).is_err() {
            return Ok(None);
        }
        kernel = between(cx.kernel).map_err(|fault| format!("after `{}`: {fault}", pass.name))?;
    }
    Ok(Some(kernel))
}

/// What a kernel in thread IR does, less its expressions, since the order of a sum's terms follows their ids.
fn outline(kernel: &Kernel) -> Vec<String> {
    let mut lines = vec![format!("{:?} {:?}", kernel.execution, kernel.tensor_maps)];
    visit::walk(&kernel.body, &mut |stmt| {
        lines.push(match &stmt.op {
            Op::Call(call) => format!("{:?}", call.intrinsic),
            op => format!("{:?}", std::mem::discriminant(op)),
        })
    });
    lines.sort();
    lines
}

/// Each pass gets only what was read from the text that the pass before it left, and must still do the same.
#[test]
fn the_text_holds_all_that_the_passes_need() {
    let targets = ["gfx942", "sm_90a", "gfx950", "sm_100a", "gfx1201", "sm_80"];
    let lowerings: Vec<_> = sample().into_iter().zip(targets.into_iter().cycle()).collect();
    let finished = AtomicUsize::new(0);
    in_parallel(&lowerings, |(case, name)| {
        let target = name.parse().unwrap();
        let kernel =
            case.function().translate_for(name).or_else(|_| case.function().translate())?.kernels.remove(0);
        let on = |fault: String| format!("{case} on {name}: {fault}");
        let direct = lower(kernel.clone(), &target, Ok)?;
        let through_text = lower(kernel, &target, |kernel| read_back(&kernel, Stage::Mixed)).map_err(on)?;
        finished.fetch_add(through_text.is_some().into(), Ordering::Relaxed);
        let is_same = direct.as_ref().map(outline) == through_text.as_ref().map(outline);
        is_same.then_some(()).ok_or_else(|| on("the passes made other statements of the text".to_owned()))
    });
    let finished = finished.into_inner();
    assert!(finished * 10 >= lowerings.len() * 9, "only {finished} of {} were lowered", lowerings.len());
}

fn golden_arguments() -> harness::Arguments {
    [(
        "x".to_owned(),
        Argument::Tensor(Array::from_values(DType::F16, &[3, 16], (0..).map(|n| f64::from(n % 5 - 1)))),
    )]
    .into()
}

#[test]
fn the_first_version_of_the_json_still_runs() {
    let unit = json::read(GOLDEN).unwrap();
    assert_eq!(json::read(&json::write(&unit)).unwrap(), unit);
    let x = |i: usize, k: usize| ((i * 16 + k) % 5) as f64 - 1.0;
    let row = |i| (0..3).flat_map(|j| (0..16).map(move |k| x(i, k) * x(j, k))).sum::<f64>();
    let outputs = harness::interpret(&unit, &golden_arguments()).unwrap();
    assert_eq!(
        outputs[0].array.values().collect::<Vec<_>>(),
        [row(0), row(0) + row(1), row(0) + row(1) + row(2)]
    );
}

/// Changes one part of a JSON value, chosen at random.
fn mutate(value: &mut Value, rng: &mut fastrand::Rng) {
    match value {
        Value::Array(items) if !items.is_empty() => {
            let (a, b) = (rng.usize(..items.len()), rng.usize(..items.len()));
            match rng.u32(..16) {
                0 => drop(items.remove(a)),
                1 => items.swap(a, b),
                2 => items.insert(a, items[b].clone()),
                _ => mutate(&mut items[a], rng),
            }
        }
        Value::Object(fields) => {
            let parts =
                fields.iter_mut().filter(|(key, _)| !["span", "name", "sources"].contains(&key.as_str()));
            let weighted =
                parts.map(|(_, part)| (rng.f64() * (part.to_string().len() as f64).powf(0.2), part));
            if let Some((_, part)) = weighted.max_by(|a, b| a.0.total_cmp(&b.0)) {
                mutate(part, rng);
            }
        }
        Value::Bool(flag) => *flag = !*flag,
        Value::String(word) if DType::from_name(word).is_some() => {
            *word = DType::ALL[rng.usize(..DType::ALL.len())].to_string()
        }
        _ => {
            *value = [rng.u64(..4), rng.u64(..40), 1 << rng.u32(..64), u32::MAX.into()][rng.usize(..4)].into()
        }
    }
}

/// Has the parts of the IR that the golden file lacks.
const LOWER_LEVEL: &str = "import wavetile.language as T
@T.jit
def f(x: T.Tensor((3, 16), T.float16)):
    with T.Kernel(1, threads=128):
        s = T.Pool().alloc((3, 16), T.float16, layout='[3@addr, 16@addr] xor(4>3)')
        T.copy(x, s)
        T.rocm.s_setprio(1)
        assert s[0, 0] < 9
        with T.wave() as w:
            f, top = T.alloc_fragment((16,), layout='[8@lane 2@reg]'), T.alloc_shared((1,))
            T.copy(s[w, :], f)
            T.reduce_max(f, top)
            x[w, 0] = top[0]
";

/// `WAVETILE_MUTATIONS=FROM..TO` chooses which files are tried, and has those that verify compiled too.
#[test]
fn a_damaged_json_file_is_refused_or_runs() {
    let lower_level = json::write(&Function::new("f.py", LOWER_LEVEL, "f", &[]).translate().unwrap());
    let files = [GOLDEN, &lower_level].map(|text| serde_json::from_str::<Value>(text).unwrap());
    let asked = std::env::var("WAVETILE_MUTATIONS").ok();
    let (from, to) = asked.as_deref().unwrap_or("0..600").split_once("..").expect("it is FROM..TO");
    let seeds: std::ops::Range<u64> = from.parse().unwrap()..to.parse().unwrap();
    let runs = seeds.clone().filter(|&seed| {
        let (mut file, mut rng) = (files[seed as usize % 2].clone(), fastrand::Rng::with_seed(seed));
        (0..rng.u32(1..3)).for_each(|_| mutate(&mut file["unit"], &mut rng));
        let Ok(unit) = json::read(&file.to_string()) else { return false };
        assert!(unit.to_string().contains("kernel") || unit.kernels.is_empty());
        if asked.is_some() {
            println!("compiling {seed}");
            wavetile_lower::compile(
                &wavetile_rocm::Rocm,
                &unit,
                &"gfx942".parse().unwrap(),
                &mut Observer::default(),
            )
            .ok();
        }
        unit.plans
            .iter()
            .any(|plan| Interpreter::new(&unit).step_limit(10_000).run(plan, &golden_arguments()).is_ok())
    });
    let (runs, count) = (runs.count(), seeds.count());
    assert!(0 < runs && runs < count / 2, "{runs} of {count} damaged files ran");
}

#[test]
fn a_json_file_with_an_expression_twice_is_refused() {
    let mut file: Value = serde_json::from_str(GOLDEN).unwrap();
    let nodes = file["unit"]["kernels"][0]["exprs"]["nodes"]["elems"].as_array_mut().unwrap();
    nodes.push(nodes[0].clone());
    let fault = format!("{:?}", json::read(&file.to_string()).unwrap_err());
    assert!(fault.contains("repeats an earlier one"), "{fault}");
}

#[test]
fn the_interpreter_ends_an_endless_loop_at_its_line() {
    let text = "import wavetile.language as T\n@T.jit\ndef spin(x: T.Tensor((3, 16), T.float16)):\n    with T.Kernel(1):\n        while x[0, 0] < 0:\n            x[0, 1] = 1\n";
    let unit = Function::new("spin.py", text, "spin", &[]).translate().unwrap();
    let fault =
        Interpreter::new(&unit).step_limit(1000).run(&unit.plans[0], &golden_arguments()).unwrap_err();
    assert!(
        fault.message.contains("limit of 1000 steps") && (5..=6).contains(&fault.labels[0].0.line),
        "{fault:?}"
    );
}

#[test]
fn the_verifier_names_each_broken_invariant() {
    let refused = |expected: &str, change: fn(&mut Kernel)| {
        let mut unit = json::read(GOLDEN).unwrap();
        change(&mut unit.kernels[0]);
        let fault = verify::unit(&unit).expect_err(expected).message;
        assert!(fault.contains(expected), "{fault}");
    };
    fn add(kernel: &mut Kernel, op: Op) {
        kernel.body.push(Stmt { op, span: kernel.span });
    }
    fn last_block(kernel: &mut Kernel) -> &mut Vec<Stmt> {
        kernel.body.last_mut().unwrap().op.blocks_mut().next().unwrap()
    }
    refused("no serial loop to leave", |kernel| add(kernel, Op::Break));
    refused("defined twice", |kernel| kernel.body.extend(kernel.body.clone()));
    refused("used after its block has ended", |kernel| {
        let inner = last_block(kernel).remove(0);
        kernel.body.push(inner);
    });
    refused("holds a barrier", |kernel| last_block(kernel)[0].op = Op::Barrier { global: false });
    refused("scheduling statement", |kernel| add(kernel, Op::NoBarrier { body: vec![] }));
    refused("a condition is int32", |kernel| {
        add(kernel, Op::If { condition: kernel.grid[0], then: vec![], otherwise: vec![] })
    });
    refused("the grid depends on the thread", |kernel| kernel.grid[0] = kernel.exprs.thread());
    refused("nest more than", |kernel| {
        for _ in 0..=verify::MAX_NESTING {
            let body = std::mem::take(&mut kernel.body);
            add(kernel, Op::Loop { body });
        }
    });
    let fault = verify::kernel(&json::read(GOLDEN).unwrap().kernels[0], Stage::Thread).unwrap_err();
    assert!(fault.message.contains("left in thread IR"), "{fault:?}");
}
