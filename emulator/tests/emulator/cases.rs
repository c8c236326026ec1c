//! Launches that a Python script has prepared, each with the results that NumPy expects.
//!
//! The scripts are in `tests/witnesses`, and `case.py` there describes the files.

use std::path::{Path, PathBuf};
use std::process::Command;

use serde::Deserialize;
use wavetile_emulator::{Argument, CodeObject, Error, Launch};

#[derive(Deserialize)]
pub struct Case {
    pub name: String,
    pub arch: String,
    pub object: PathBuf,
    pub kernel: String,
    grid: [u32; 3],
    block: [u32; 3],
    lds: u32,
    args: Vec<Given>,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Given {
    Value(Vec<u8>),
    Buffer { file: PathBuf, written: bool, expected: Option<Expected> },
}

#[derive(Deserialize)]
struct Expected {
    file: PathBuf,
    dtype: String,
    rtol: f64,
    atol: f64,
}

/// Runs a script, unless its output is there already from the same sources, and reads the cases that it wrote.
pub fn prepared_by(script: &str) -> Vec<Case> {
    let python =
        std::env::var_os("WAVETILE_PYTHON").expect("WAVETILE_PYTHON names a Python with numpy and triton");
    let script = Path::new(file!()).with_file_name(format!("../witnesses/{script}.py"));
    let script = Path::new(env!("CARGO_MANIFEST_DIR"))
        .ancestors()
        .map(|root| root.join(&script))
        .find(|path| path.exists());
    let output = Command::new(python).arg(script.unwrap()).arg(env!("CARGO_TARGET_TMPDIR")).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice(&output.stdout).unwrap()
}

impl Case {
    pub fn bytes(&self) -> Vec<u8> {
        std::fs::read(&self.object).unwrap()
    }

    /// These compilers are older than the errata, which `hazards.rs` finds in their code.
    pub fn launch(&self) -> Launch {
        Launch::new(self.grid, self.block).lds_bytes(self.lds).errata(false)
    }

    /// Hands the arguments to `run`, and returns its result and each argument's bytes afterwards.
    pub fn with_arguments<T>(
        &self,
        run: impl FnOnce(&mut [Argument]) -> Result<T, Error>,
    ) -> Result<(T, Vec<Vec<u8>>), Error> {
        let read = |given: &Given| match given {
            Given::Value(bytes) => bytes.clone(),
            Given::Buffer { file, .. } => std::fs::read(file).unwrap(),
        };
        let mut contents: Vec<_> = self.args.iter().map(read).collect();
        let arguments = self.args.iter().zip(&mut contents).map(|(given, bytes)| match given {
            Given::Value(_) => Argument::Value(bytes.clone()),
            Given::Buffer { written: true, .. } => Argument::Buffer(bytes),
            Given::Buffer { .. } => Argument::Output(bytes),
        });
        let result = run(&mut arguments.collect::<Vec<_>>())?;
        Ok((result, contents))
    }

    /// Says how the results differ from NumPy's, if they do.
    pub fn compare(&self, results: &[Vec<u8>]) -> Result<(), String> {
        for (index, (given, bytes)) in self.args.iter().zip(results).enumerate() {
            if let Given::Buffer { expected: Some(expected), .. } = given {
                expected.compare(bytes).map_err(|difference| format!("argument {index}: {difference}"))?;
            }
        }
        Ok(())
    }
}

impl Expected {
    fn compare(&self, bytes: &[u8]) -> Result<(), String> {
        let wanted = std::fs::read(&self.file).unwrap();
        if bytes == wanted {
            return Ok(());
        }
        assert_eq!(bytes.len(), wanted.len());
        let size = self.dtype[1..].parse().unwrap();
        let bits = |bytes: &[u8]| bytes.iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte));
        let float = |bits: u64| match self.dtype.as_str() {
            "f2" => Some(half::f16::from_bits(bits as u16).to_f64()),
            "f4" => Some(f32::from_bits(bits as u32).into()),
            "f8" => Some(f64::from_bits(bits)),
            _ => None,
        };
        for (index, (got, want)) in
            bytes.chunks(size).map(bits).zip(wanted.chunks(size).map(bits)).enumerate()
        {
            let (agree, values) = match float(got).zip(float(want)) {
                Some((got, want)) => {
                    let close = want.is_finite() && (got - want).abs() < self.atol + self.rtol * want.abs();
                    (close || (got.is_nan() && want.is_nan()), Some((got, want)))
                }
                None => (false, None),
            };
            if got != want && !agree {
                return Err(format!("element {index} is {got:#x}, not {want:#x} {values:?}"));
            }
        }
        Ok(())
    }
}

/// Has `run` launch each case with the sanitizer on, and requires NumPy's answers and no report.
pub fn check_all<'a>(
    cases: impl IntoIterator<Item = &'a Case>,
    mut run: impl FnMut(&CodeObject, &str, &Launch, &mut [Argument]) -> Result<(), Error>,
) {
    let (mut failures, mut count) = (Vec::new(), 0);
    let mut loaded: Option<(&Path, CodeObject)> = None;
    for case in cases {
        let kept = loaded.take().filter(|(path, _)| *path == case.object);
        let (_, code) =
            loaded.insert(kept.unwrap_or_else(|| (&case.object, CodeObject::parse(&case.bytes()).unwrap())));
        let results = case.with_arguments(|arguments| run(code, &case.kernel, &case.launch(), arguments));
        if let Err(problem) =
            results.map_err(|error| error.to_string()).and_then(|((), results)| case.compare(&results))
        {
            failures.push(format!("{} on {}: {problem}", case.name, case.arch));
        }
        count += 1;
    }
    assert!(
        count > 0 && failures.is_empty(),
        "{} of {count} failed:\n{}",
        failures.len(),
        failures.join("\n")
    );
}
