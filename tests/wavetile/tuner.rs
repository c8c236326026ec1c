//! The tuner, with the emulator's model in place of a GPU.

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::Value;
use wavetile::{Compiler, HostTensor, Module, Script, Tuner, Tuning, args};

use crate::harness::output;

const BENCHMARKING: &str = "global.benchmarking";
const WORKSPACE: &str = "global.workspace_size_limit";

fn tuner(function: &str, defines: &[(&str, i64)], records: &Path) -> Tuner {
    let script =
        if function == "gemm" { Script::library() } else { Script::load("tests/scripts/tuning.py").unwrap() };
    let compiler = Compiler::new().target("amd/mi300x").unwrap();
    let compiler = defines.iter().fold(compiler, |compiler, &(name, value)| compiler.define(name, value));
    Tuner::new(&compiler, &script, function).records(records)
}

/// Tunes, and says how many candidates had to be tried.
fn run(tuner: &Tuner) -> (Tuning, usize) {
    let mut reports = 0usize;
    (tuner.run(|_, _| reports += 1).unwrap(), reports.saturating_sub(1))
}

fn refusal(tuner: Tuner) -> String {
    tuner.run(|_, _| {}).unwrap_err().to_string()
}

fn lines(tuning: &Tuning) -> Vec<String> {
    tuning.candidates().iter().map(ToString::to_string).collect()
}

fn counting(records: &Path, length: i32) -> Tuner {
    let x = HostTensor::from_slice(&[length as u64], &Vec::from_iter(0..length)).unwrap();
    let total = HostTensor::from_slice(&[1], &[10]).unwrap();
    tuner("in_place", &[], records).tensor("x", x).tensor("total", total).knob(BENCHMARKING, 1)
}

#[test]
fn candidates_that_are_wrong_or_do_not_fit_are_ruled_out() {
    let folder = tempfile::tempdir().unwrap();
    let flawed = tuner("flawed", &[("n", 100)], &folder.path().join("records")).knob(BENCHMARKING, 1);
    let (tuning, tried) = run(&flawed);
    assert_eq!(tried, 5, "what does not translate or fit is never compiled");
    assert!(!tuning.is_timed() && tuning.basis().contains("emulator's model"));
    let expected = [
        "fault='none'",
        "fault='scratch'",
        "fault='huge': needs 262144 bytes of shared memory, of 65536",
        "fault='refused': this assertion fails: not this one",
        "fault='wrong': ",
        "fault='short': 1 elements of `y` differ",
        "fault='stray': ",
    ];
    let found = lines(&tuning);
    assert!(
        found.len() == 7 && found.iter().zip(expected).all(|(line, start)| line.starts_with(start)),
        "{found:#?}"
    );
    assert!(found[4].contains("differ from the first") && found[6].contains("out of bounds"), "{found:#?}");
    assert!(
        lines(&run(&flawed.clone().knob(WORKSPACE, 399)).0)
            .contains(&"fault='scratch': needs a workspace of 400 bytes".into())
    );
    assert_eq!(
        lines(&run(&flawed.clone().knob(WORKSPACE, 400).knob("wavetile.fault", "scratch")).0),
        ["fault='scratch'"]
    );
    // Where no candidate fits as it is written, the compiler fits them in.
    assert_eq!(lines(&run(&flawed.clone().knob("wavetile.fault", "huge")).0), ["fault='huge'"]);
    assert!(refusal(flawed.knob("wavetile.fault", "short")).contains("none of the 1 candidates is left"));
}

#[test]
fn a_run_with_fewer_candidates_cannot_make_a_wrong_one_trusted() {
    let folder = tempfile::tempdir().unwrap();
    let records = folder.path().join("records");
    let flawed = tuner("flawed", &[("n", 100)], &records).knob(BENCHMARKING, 1);
    let complaint = refusal(flawed.clone().knob("wavetile.fault", "wrong"));
    assert!(
        complaint.contains("differ from the first") && complaint.contains("afresh, delete"),
        "{complaint}"
    );
    let defined = Compiler::new().target("gfx942").unwrap().define("n", 100).define("fault", "short");
    let defined = Tuner::new(&defined, &Script::load("tests/scripts/tuning.py").unwrap(), "flawed");
    run(&defined.clone().records(&records).knob(BENCHMARKING, 1));
    assert!(refusal(defined.knob("wavetile.fault", "none")).contains("both defined and set by a knob"));
    let (tuning, tried) = run(&flawed);
    assert_eq!(
        (&lines(&tuning)[..2], tried),
        (&["fault='none'", "fault='scratch'"].map(String::from)[..], 4)
    );
    assert_eq!(tuning.candidates().iter().filter_map(|candidate| candidate.cost()).count(), 2);
}

#[test]
fn bad_inputs_leave_no_record_and_assumptions_and_stored_tensors_rule_out_only_their_candidates() {
    let folder = tempfile::tempdir().unwrap();
    let records = folder.path().join("records");
    let gathered = |index: i32| {
        let index = HostTensor::from_slice(&[1], &[index]).unwrap();
        tuner("gathered", &[], &records).scalar("n", 40).tensor("index", index).knob(BENCHMARKING, 1)
    };
    assert!(refusal(gathered(1 << 14)).contains("block=8, fails on these inputs") && !records.exists());
    let found = lines(&run(&gathered(0)).0);
    assert!(
        found[0] == "block=8"
            && found[1].contains("n % block == 0")
            && found[2].contains("40 elements of `y`"),
        "{found:#?}"
    );
}

#[test]
fn each_candidate_gets_the_same_inputs_and_the_winner_runs() {
    let folder = tempfile::tempdir().unwrap();
    let (tuning, _) = run(&counting(&folder.path().join("records"), 1000));
    assert_eq!(tuning.candidates().iter().filter(|candidate| candidate.cost().is_some()).count(), 3);
    let device = wavetile::emulator("gfx942").unwrap();
    let upload = |values: &[i32]| {
        device.upload(&HostTensor::from_slice(&[values.len() as u64], values).unwrap()).unwrap()
    };
    let (x, total) = (upload(&Vec::from_iter(0..1000)), upload(&[10]));
    device
        .load(tuning.compilation().module())
        .unwrap()
        .function("in_place")
        .unwrap()
        .call(args![&x, &total])
        .unwrap();
    assert_eq!(total.download().unwrap().to_vec::<i32>().unwrap(), [499_510]);
    assert_eq!(x.download().unwrap().to_vec::<i32>().unwrap()[999], 1999);
}

/// The last element of `n` ones, after a call of `ragged`.
fn last_after(tuning: &Tuning, n: u64) -> wavetile::Result<f32> {
    let device = wavetile::emulator("gfx942")?;
    let module = Module::from_bytes(&tuning.compilation().module().to_bytes()?)?;
    let x = device.upload(&HostTensor::from_slice(&[n], &vec![1f32; n as usize])?)?;
    device.load(&module)?.function("ragged")?.call(args![&x])?;
    Ok(x.download()?.to_vec::<f32>()?[n as usize - 1])
}

#[test]
fn a_choice_serves_only_the_sizes_where_it_was_checked() {
    const ROUND: u64 = 1 << 17;
    let folder = tempfile::tempdir().unwrap();
    let records = folder.path().join("records");
    let at = |n: u64, passes| tuner("ragged", &[("passes", passes)], &records).scalar("n", n);
    let (round, _) = run(&at(ROUND, 1).knob(BENCHMARKING, 1));
    assert!(round.best().to_string() == "block=256" && round.basis().contains("the first runs elsewhere"));
    assert_eq!([ROUND, ROUND - 8].map(|n| last_after(&round, n).unwrap()), [2.0; 2]);
    // Whoever trusts it gets its code at every size.
    let (trusted, _) = run(&at(ROUND - 8, 1).trusted());
    assert_eq!(last_after(&trusted, ROUND - 8).unwrap(), 1.0);

    for benchmarking in [0, 1] {
        let (ragged, tried) = run(&at(ROUND - 8, 1).knob(BENCHMARKING, benchmarking));
        assert!(tried == 0 && lines(&ragged)[1].starts_with("block=256: 248 elements"), "{ragged:?}");
    }
    assert_eq!(run(&at(ROUND, 1)).0.best().to_string(), "block=8", "the records keep what was found");

    let (twice, _) = run(&at(ROUND, 2).knob(BENCHMARKING, 1));
    assert_eq!(last_after(&twice, ROUND).unwrap(), 4.0);
    assert!(last_after(&twice, ROUND - 8).unwrap_err().to_string().contains("must meet `n == 131072`"));

    let hopper = Compiler::new().target("sm_90a").unwrap();
    let hopper = Tuner::new(&hopper, &Script::load("tests/scripts/tuning.py").unwrap(), "ragged");
    let hopper = hopper.scalar("n", ROUND << 6).records(&records);
    assert!(lines(&run(&hopper).0)[1].starts_with("block=256: it was not checked at these sizes"));
    assert_eq!(run(&hopper.trusted()).0.best().to_string(), "block=256");
}

#[test]
fn records_resume_merge_and_travel_in_a_bundle() {
    let folder = tempfile::tempdir().unwrap();
    let [first, second, third, bundle] =
        ["first", "second", "third", "tuned.wtb"].map(|name| folder.path().join(name));
    let interrupted = std::panic::catch_unwind(|| {
        counting(&first, 1000).run(|done, _| assert!(done < 2, "interrupted")).map(drop)
    });
    assert!(interrupted.is_err());
    let (tuning, tried) = run(&counting(&first, 1000));
    assert_eq!([tried, run(&counting(&first, 600)).1, run(&counting(&second, 300)).1], [1, 0, 3]);

    tuning.save(&bundle).unwrap();
    assert_eq!(Module::load(&bundle).unwrap().code("gfx942"), tuning.compilation().module().code("gfx942"));
    assert_eq!([&second, &bundle].map(|from| Tuner::merge(from, &third).unwrap()), [3, 3]);
    Tuner::merge(&second, &first).unwrap();
    assert_eq!(fs::read(&first).unwrap(), fs::read(&third).unwrap());
    let (remembered, tried) = run(&counting(&bundle, 1000).knob(BENCHMARKING, 0));
    assert_eq!(
        (remembered.candidates(), remembered.basis(), tried),
        (tuning.candidates(), tuning.basis(), 0)
    );
    assert!(refusal(counting(&bundle, 5)).contains("it is a bundle"));
}

#[test]
fn the_golden_records_are_read_and_written_alike_and_others_are_refused() {
    let folder = tempfile::tempdir().unwrap();
    let (golden, copy) = ("tests/golden/tuning-v1.json", folder.path().join("copy"));
    assert_eq!(Tuner::merge(golden, &copy).unwrap(), 4);
    let text = fs::read_to_string(golden).unwrap();
    assert_eq!(fs::read_to_string(&copy).unwrap(), text);
    for (bad, expected) in
        [(text.replace("\"version\":1", "\"version\":2"), "version 2"), (text[..200].into(), "EOF")]
    {
        fs::write(&copy, &bad).unwrap();
        let complaint = refusal(counting(&copy, 10));
        assert!(
            complaint.contains("cannot read tuning records") && complaint.contains(expected),
            "{complaint}"
        );
        assert_eq!(fs::read_to_string(&copy).unwrap(), bad);
    }
}

/// The golden records have made-up kernels, as if an earlier release had compiled them.
#[test]
fn the_golden_records_still_choose_until_their_script_is_edited() {
    let text = "import wavetile.language as T
@T.autotune(configs=[{'block': 64}, {'block': 128}, {'block': 256}])
@T.jit
def fill(x: T.Tensor((T.dynamic('n'),), T.float32), block):
    with T.Kernel(T.ceildiv(x.shape[0], block)) as b:
        T.fill(x[b * block : (b + 1) * block], 1)
";
    let tune = |compiler: Compiler, script: &Script, function, size| {
        let tuner = Tuner::new(&compiler, script, function).scalar(size, 1000);
        run(&tuner.records("tests/golden/tuning-v1.json")).0
    };
    let on = |target| Compiler::new().target(target).unwrap();
    let own = tune(on("gfx942"), &Script::new("anywhere.py", text), "fill", "n");
    assert_eq!((own.best().to_string(), own.best().cost()), ("block=128".into(), Some(9000)));
    assert!(lines(&own)[2].starts_with("block=256: 1 elements") && own.basis().contains("earlier release"));
    let edited = tune(on("gfx942"), &Script::new("anywhere.py", &text.replace("1)\n", "2)\n")), "fill", "n");
    assert!(edited.basis().contains("estimates"));
    let library = |n| tune(on("sm_90a").define("N", n), &Script::library(), "swiglu", "M");
    assert!(library(8192).best().to_string() == "each=8 threads=512" && !library(4096).is_timed());
}

#[test]
fn bad_knobs_and_missing_integers_are_refused() {
    let folder = tempfile::tempdir().unwrap();
    let records = folder.path().join("records");
    let good = || counting(&records, 10);
    for (tuner, expected) in [
        (good().knob(BENCHMARKING, 2), "(int64) may be 0, 1, and not 2"),
        (good().knob(WORKSPACE, -1), "may be 0 to 9223372036854775807, and not -1"),
        (good().knob(WORKSPACE, 1.5), "and not 1.5"),
        (good().knob("wavetile.block", 100), "may be 64, 256, 1024, and not 100"),
        (good().knob("global.benchmark", 1), "the nearest is `global.benchmarking`"),
        (tuner("in_place", &[], &records).scalar("n", 10).knob(BENCHMARKING, 1), "`total` holds integers"),
        (tuner("in_place", &[], &records), "give it with `-i NAME=VALUE`"),
        (tuner("untuned", &[], &records), "has no configurations"),
        (tuner("judged", &[], &records), "only Python can check candidates"),
    ] {
        let complaint = refusal(tuner);
        assert!(complaint.contains(expected), "{complaint}");
    }
    assert!(!records.exists());
}

#[test]
fn without_benchmarking_nothing_runs_and_the_choice_follows_the_shape() {
    let folder = tempfile::tempdir().unwrap();
    let records = folder.path().join("records");
    let skinny = tuner("gemm", &[("N", 1024), ("K", 16384)], &records).scalar("M", 16);
    let splits = |tuner: &Tuner| {
        let (tuning, tried) = run(tuner);
        assert!(tried == 0 && tuning.basis().contains("nothing was launched"));
        tuning.best().settings().any(|(name, _)| name == "split_k")
    };
    assert!(splits(&skinny) && !splits(&skinny.knob(WORKSPACE, 0)) && !records.exists());
}

#[test]
fn the_command_lists_knobs_and_writes_the_winner() {
    let folder = tempfile::tempdir().unwrap();
    let tune = |line: &str| -> Value {
        let mut command = Command::new(env!("CARGO_BIN_EXE_wavetile"));
        command.args(
            "tune wavetile.kernels:swiglu -D N=8192 --device emulator --json --records records".split(' '),
        );
        serde_json::from_str(&output(command.args(line.split(' ')).current_dir(&folder)).unwrap()).unwrap()
    };
    let knobs = tune("--list-knobs")["knobs"].take();
    assert_eq!(
        (&knobs[0]["name"], &knobs[0]["type"], &knobs[0]["default"]),
        (&BENCHMARKING.into(), &"int64".into(), &"0".into())
    );
    assert_eq!(knobs[2]["values"], serde_json::json!(["8", "16", "32"]));
    let report = tune("-i M=2 -k global.benchmarking=1 -k wavetile.each=16 -o best.wtb");
    assert!(
        report["timed"] == false
            && report["best"]["settings"]["each"] == "16"
            && report["best"]["cycles"].is_u64()
    );
    for (line, expected) in [("-o records", "overwrite the records"), ("-o best.ptx", "writes a bundle")] {
        let mut command = Command::new(env!("CARGO_BIN_EXE_wavetile"));
        command.args(format!("tune wavetile.kernels:swiglu --records records {line}").split(' '));
        assert!(output(command.current_dir(&folder)).unwrap_err().contains(expected));
    }
    assert_eq!(Module::load(folder.path().join("best.wtb")).unwrap().signatures()[0].name(), "swiglu");
}
