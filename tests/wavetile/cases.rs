//! The cases that a script's header asks for, and the check of each against the interpreter.
//!
//! ```text
//! # case FUNCTION: N=64,72 dtype=float16 | M=1 | M=77
//! # tolerance: 1e-5
//! # range index: -2 40
//! # data: bits
//! # targets: all
//! ```
//!
//! Before the first `|` are compile-time values, with a case for every combination. After each `|` are the dynamic
//! sizes and scalars of one call. Tensors hold integers from -7 to 7, or from a `range`, and results must be
//! equal. With a `tolerance`, floats hold real numbers, and results must be that near. With `data: bits`,
//! tensors hold random bit patterns.
//!
//! Unless `WAVETILE_DEVICE` says otherwise, a case runs on one of AMD's five instruction sets, chosen by its text, or with
//! `targets: all` on each.

use std::collections::BTreeMap;
use std::fmt;

use fastrand::Rng;
use wavetile_ir::bind::{self, Number};
use wavetile_ir::host::{Parameter, Plan, Tensor};
use wavetile_ir::interpret::{Argument, Array, Output};
use wavetile_ir::{DType, number};

use crate::harness::{self, Arguments, Function, MARKER};

/// How far a case got.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stage {
    /// The front end or the interpreter refused the script.
    Reference,
    Compile,
    Run,
    Compare,
}

pub struct Failure {
    pub stage: Stage,
    message: String,
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {}", self.stage, self.message)
    }
}

type Assignments = Vec<(String, String)>;

#[derive(Clone)]
pub struct Case {
    path: String,
    text: String,
    function: String,
    defines: Assignments,
    calls: Vec<Assignments>,
}

pub fn assignments(text: &str) -> Assignments {
    let pair = |word: &str| word.split_once('=').map(|(name, value)| (name.to_owned(), value.to_owned()));
    text.split_whitespace().map(|word| pair(word).expect("a header has NAME=VALUE")).collect()
}

pub fn parse(path: &str, text: &str) -> Vec<Case> {
    let mut cases = Vec::new();
    for line in text.lines().filter_map(|line| line.strip_prefix("# case ")) {
        let (function, rest) = line.split_once(':').expect("a colon follows the function");
        let (defines, calls) = rest.split_once('|').unwrap_or((rest, ""));
        let calls = calls.split('|').map(assignments).collect();
        let mut combinations = vec![Case {
            path: path.into(),
            text: text.into(),
            function: function.into(),
            defines: vec![],
            calls,
        }];
        for (name, values) in assignments(defines) {
            let with = |case: &Case, value: &str| Case {
                defines: [&case.defines[..], &[(name.clone(), value.into())]].concat(),
                ..case.clone()
            };
            combinations = combinations
                .iter()
                .flat_map(|case| values.split(',').map(|value| with(case, value)))
                .collect();
        }
        cases.extend(combinations);
    }
    cases
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.path, self.function)?;
        self.defines.iter().try_for_each(|(name, value)| write!(f, " -D {name}={value}"))
    }
}

impl Case {
    fn setting(&self, key: &str) -> Option<&str> {
        self.text.lines().find_map(|line| line.strip_prefix("# ")?.strip_prefix(key)?.strip_prefix(": "))
    }

    pub fn function(&self) -> Function {
        Function::new(&self.path, &self.text, &self.function, &self.defines)
    }

    /// Runs a step, with a panic as one more way to fail.
    fn stage<T>(&self, stage: Stage, work: impl FnOnce() -> Result<T, String>) -> Result<T, Failure> {
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work));
        let outcome = outcome.unwrap_or_else(|panic| {
            let text =
                panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
            Err(format!("panicked: {}", text.unwrap_or_default()))
        });
        outcome.map_err(|message| Failure { stage, message: format!("{self}\n{message}") })
    }

    /// The emulated GPUs that it runs on.
    fn architectures(&self) -> &'static [&'static str] {
        let hash = self
            .to_string()
            .bytes()
            .chain(self.text.bytes())
            .fold(0usize, |hash, byte| hash.wrapping_mul(31) ^ usize::from(byte));
        let is_all = self.setting("targets") == Some("all") && std::env::var_os("WAVETILE_DEVICE").is_none();
        let one = hash % harness::AMD.len();
        if is_all { &harness::AMD } else { &harness::AMD[one..=one] }
    }

    /// Makes each call on the interpreter and on the device, and compares.
    pub fn check(&self) -> Result<(), Failure> {
        self.check_against(&self.function(), self.architectures())
    }

    /// The same, with another function of the same signature for the interpreter, and on these emulated GPUs.
    pub fn check_against(&self, reference: &Function, architectures: &[&str]) -> Result<(), Failure> {
        let function = self.function();
        let (unit, calls) = self.stage(Stage::Reference, || {
            let unit = reference.translate_for(architectures[0])?;
            let call = |values| {
                let arguments = self.arguments(&unit.plans[0], values)?;
                Ok((harness::interpret(&unit, &arguments)?, arguments))
            };
            let calls = self.calls.iter().map(call).collect::<Result<Vec<_>, String>>()?;
            Ok((unit, calls))
        })?;
        for device in architectures.iter().map(|architecture| harness::device_or(architecture)) {
            // A GPU of NVIDIA's also runs the PTX of an older one.
            let target = std::env::var("WAVETILE_TARGET").unwrap_or(device.target().to_owned());
            let module = self.stage(Stage::Compile, || function.compile(&target))?;
            self.stage(Stage::Run, || harness::require_no_hazard(&module, &target))?;
            for ((expected, arguments), values) in calls.iter().zip(&self.calls) {
                let during = |message| format!("on {target} with {values:?}: {message}");
                let found = self.stage(Stage::Run, || {
                    harness::execute(&device, &module, &unit.plans[0], arguments).map_err(during)
                })?;
                for (found, expected) in found.iter().zip(expected) {
                    let name = &unit.plans[0].tensors[expected.tensor as usize].name;
                    self.stage(Stage::Compare, || {
                        let inexact = harness::wmma_tolerance(&module, &target, found.dtype);
                        self.compare(found, expected, inexact)
                            .map_err(|fault| during(format!("`{name}` {fault}")))
                    })?;
                }
            }
        }
        Ok(())
    }

    /// The arguments of its first call.
    pub fn first_arguments(&self, plan: &Plan) -> Result<Arguments, String> {
        self.arguments(plan, &self.calls[0])
    }

    fn arguments(&self, plan: &Plan, values: &Assignments) -> Result<Arguments, String> {
        let number = |index: u32| {
            let (_, text) = values.iter().find(|(name, _)| *name == plan.scalars[index as usize].name)?;
            Some(text.parse().map_or_else(|_| Number::Float(text.parse().unwrap()), Number::Int))
        };
        let sized = Plan {
            parameters: (0..plan.scalars.len() as u32).map(Parameter::Scalar).collect(),
            ..plan.clone()
        };
        let bound = bind::bind(&sized, |_| None, number).map_err(|error| error.0)?;
        let mut arguments = BTreeMap::new();
        for parameter in &plan.parameters {
            match *parameter {
                Parameter::Tensor(index) => {
                    let tensor = &plan.tensors[index as usize];
                    let array = self.random(tensor, &bound.shape(tensor).map_err(|error| error.0)?);
                    arguments.insert(tensor.name.clone(), Argument::Tensor(array))
                }
                Parameter::Scalar(index) => arguments
                    .insert(plan.scalars[index as usize].name.clone(), Argument::Scalar(bound.value(index))),
                Parameter::Weights(_) => return Err("a case takes no weights".to_owned()),
            };
        }
        Ok(arguments)
    }

    fn random(&self, Tensor { name, dtype, .. }: &Tensor, shape: &[u64]) -> Array {
        // Seeded by name, so that cutting a script down leaves its other tensors as they were.
        let mut rng =
            Rng::with_seed(name.bytes().fold(1, |seed: u64, byte| seed.wrapping_mul(257) ^ u64::from(byte)));
        if self.setting("data") == Some("bits") {
            return Array::from_bits(*dtype, shape, std::iter::repeat_with(|| pattern(&mut rng, *dtype)));
        }
        let range = self.setting(&format!("range {name}")).unwrap_or("-7 7");
        let (least, most): (i32, i32) = range
            .split_once(' ')
            .map(|(least, most)| (least.parse().unwrap(), most.parse().unwrap()))
            .unwrap();
        let is_real = dtype.is_float() && self.setting("tolerance").is_some();
        let value = || if is_real { rng.f64() * 4.0 - 2.0 } else { rng.i32(least..=most).into() };
        Array::from_values(*dtype, shape, std::iter::repeat_with(value))
    }

    fn compare(&self, found: &Array, expected: &Output, inexact: f64) -> Result<(), String> {
        let tolerance = self.setting("tolerance").map_or(inexact, |text| inexact.max(text.parse().unwrap()));
        let Output { array, defined, .. } = expected;
        if found.shape != array.shape {
            return Err(format!("has shape {:?}, not {:?}", found.shape, array.shape));
        }
        let typical = (array.values().map(|value| value * value).sum::<f64>() / defined.len() as f64).sqrt();
        let marker = u64::from_le_bytes([MARKER; 8]) >> (64 - array.dtype.bits());
        let elements =
            found.values().zip(array.values()).zip(found.bits().zip(array.bits())).zip(defined).enumerate();
        let mut wrong =
            elements.filter_map(|(n, (((value, reference), (bits, reference_bits)), &is_defined))| {
                let is_near =
                    value == reference || (value - reference).abs() < tolerance * (reference.abs() + typical);
                let is_right = match (is_defined, array.dtype.is_float()) {
                    (false, _) => bits == marker,
                    (true, false) => bits == reference_bits,
                    (true, true) => is_near || (value.is_nan() && reference.is_nan()),
                };
                let reference = if is_defined { format!("{reference:?}") } else { "untouched".to_owned() };
                (!is_right).then(|| format!("[{n}] is {value:?} ({bits:#x}), not {reference}"))
            });
        let first: Vec<String> = wrong.by_ref().take(4).collect();
        match first.len() + wrong.count() {
            0 => Ok(()),
            count => {
                Err(format!("of shape {:?} is wrong in {count} elements: {}", array.shape, first.join("; ")))
            }
        }
    }
}

/// Random bits, often those of a number at an edge or near a tie.
fn pattern(rng: &mut Rng, dtype: DType) -> u64 {
    let bits = dtype.bits();
    let any = rng.u64(..) >> (64 - bits);
    match rng.u32(..4) {
        _ if dtype == DType::Bool => any & 1,
        0 => any,
        1 if dtype.is_float() => {
            let edges =
                [0.0, 0.5, 1.0, 448.0, 65520.0, 2f64.powi(31), 2f64.powi(63), 1e-40, f64::INFINITY, f64::NAN];
            number::encode_float(dtype, edges[rng.usize(..edges.len())] * if rng.bool() { 1.0 } else { -1.0 })
        }
        _ if dtype.is_float() => {
            let tie = f64::from(rng.i32(-4096..4096) >> rng.u32(..9)) * 2f64.powi(rng.i32(-20..8));
            number::encode_float(dtype, tie).saturating_add_signed(rng.i64(-1..=1)) & u64::MAX >> (64 - bits)
        }
        1 => number::encode_int(dtype, (1 << rng.u32(..=bits)) + rng.i128(-2..=1)),
        _ => any >> rng.u32(..bits),
    }
}
