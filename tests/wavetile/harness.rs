//! Runs a script's function on the interpreter and on the device under test.

use std::collections::BTreeMap;
use std::process::Command;
use std::sync::{LazyLock, Mutex};

use wavetile::{Args, Compiler, Constant, Device, HostTensor, Module, Script, Tensor};
use wavetile_ir::bind::Number;
use wavetile_ir::host::Plan;
use wavetile_ir::interpret::{self, Argument, Array, Interpreter, Output};
use wavetile_ir::{DType, Unit};
use wavetile_lang::{Definition, Request};
use wavetile_lower::Backend;
use wavetile_target_tags::{Target, Vendor};

/// The byte that fills each result before a call, and the guards on both sides of each tensor.
pub const MARKER: u8 = 0x55;
const GUARD_BYTES: usize = 256;

/// One of each of AMD's instruction sets.
pub const AMD: [&str; 5] = ["gfx90a", "gfx942", "gfx950", "gfx1100", "gfx1201"];

pub type Arguments = BTreeMap<String, Argument>;

/// The device under test. An emulated one is new each time, since a fault loses it.
pub fn device() -> Device {
    device_or("gfx942")
}

/// The device that `WAVETILE_DEVICE` names, or else this emulated one.
pub fn device_or(architecture: &str) -> Device {
    let device = match std::env::var("WAVETILE_DEVICE").as_deref() {
        Ok("cuda") => Device::cuda(0),
        Ok("hip") => Device::hip(0),
        Ok("hsa") => Device::hsa(0),
        Ok("emulator-hsa") => {
            Ok(wavetile_emulator::controlled_device("gfx942", wavetile_emulator::Interface::Hsa).unwrap().0)
        }
        Err(_) => wavetile::emulator(architecture),
        Ok(emulated) => wavetile::emulator(emulated),
    };
    device.inspect(|device| device.set_timeout(Some(std::time::Duration::from_secs(120)))).unwrap()
}

fn is_real_gpu() -> bool {
    matches!(std::env::var("WAVETILE_DEVICE").as_deref(), Ok("cuda" | "hip" | "hsa"))
}

/// Whether the device under test is an RDNA 3 GPU, whose WMMA on floats is inexact even where every sum is a small integer.
/// The emulator's is exact.
pub fn has_inexact_wmma() -> bool {
    static ANSWER: LazyLock<bool> = LazyLock::new(|| is_real_gpu() && device().target().starts_with("gfx11"));
    *ANSWER
}

/// The relative error that inexact WMMAs of this module may leave in a result of this type. A tie may round the other way.
pub fn wmma_tolerance(module: &Module, target: &str, dtype: DType) -> f64 {
    let has_wmma = |code| {
        let forms = wavetile_emulator::CodeObject::parse(code).unwrap().forms();
        forms.iter().any(|form| form.starts_with("v_wmma_f"))
    };
    if !has_inexact_wmma() || !module.code(target).is_ok_and(has_wmma) {
        return 0.0;
    }
    let narrow = wavetile_ir::number::format(dtype).filter(|_| dtype.bits() < 32);
    narrow.map_or(1e-5, |format| 0.5f64.powi(format.mantissa as i32))
}

/// The program that an environment variable names.
pub fn tool(variable: &str) -> Command {
    Command::new(std::env::var_os(variable).unwrap_or_else(|| panic!("{variable} is not set")))
}

/// What a command that must succeed prints, or its complaint.
pub fn output(command: &mut Command) -> Result<String, String> {
    let output = command.output().map_err(|cause| format!("cannot start {command:?}: {cause}"))?;
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    if output.status.success() {
        Ok(text(&output.stdout))
    } else {
        Err(text(&output.stdout) + &text(&output.stderr))
    }
}

/// Compares a generated file with the one that is kept, which `WAVETILE_BLESS` rewrites.
pub fn assert_kept(path: &str, text: &str) {
    if std::env::var_os("WAVETILE_BLESS").is_some() {
        std::fs::write(path, text).unwrap();
    }
    assert!(
        std::fs::read_to_string(path).unwrap() == text,
        "{path} is out of date; WAVETILE_BLESS=1 rewrites it"
    );
}

/// Checks every item, on all cores, and then fails with every complaint.
pub fn in_parallel<T: Sync>(items: &[T], check: impl Fn(&T) -> Result<(), String> + Sync) {
    assert!(!items.is_empty(), "there is nothing to check");
    let (pending, failures) = (Mutex::new(items.iter()), Mutex::new(Vec::new()));
    let next = || pending.lock().unwrap().next();
    std::thread::scope(|scope| {
        for _ in 0..std::thread::available_parallelism().map_or(1, usize::from) {
            let work = || {
                std::iter::from_fn(next)
                    .filter_map(|item| check(item).err())
                    .for_each(|failure| failures.lock().unwrap().push(failure))
            };
            std::thread::Builder::new().stack_size(64 << 20).spawn_scoped(scope, work).unwrap();
        }
    });
    let failures = failures.into_inner().unwrap();
    assert!(failures.is_empty(), "{}\n\n{} of {} failed", failures.join("\n\n"), failures.len(), items.len());
    println!("{} passed", items.len());
}

/// A function of a script, with its compile-time values.
pub struct Function {
    path: String,
    text: String,
    name: String,
    defines: Vec<(String, String)>,
}

impl Function {
    pub fn new(path: &str, text: &str, name: &str, defines: &[(String, String)]) -> Function {
        Function { path: path.into(), text: text.into(), name: name.into(), defines: defines.to_vec() }
    }

    /// `defines` is `NAME=VALUE`s with spaces between them.
    pub fn load(path: &str, name: &str, defines: &str) -> Function {
        Function::new(
            path,
            &std::fs::read_to_string(path).unwrap(),
            name,
            &crate::cases::assignments(defines),
        )
    }

    pub fn translate(&self) -> Result<Unit, String> {
        self.translate_for("amd/mi300x")
    }

    pub fn translate_for(&self, target: &str) -> Result<Unit, String> {
        let target = target.parse().unwrap();
        let loader = |wanted: &str| {
            let (path, text) = [wavetile_rocm::SCRIPT, wavetile_lower::SCHEDULERS]
                .into_iter()
                .find(|(path, _)| *path == wanted)?;
            Some(wavetile_ir::SourceFile { path: path.to_owned(), text: text.to_owned() })
        };
        let define = |(name, text): &(String, String)| (name.clone(), Definition::Text(text.clone()));
        let namespaces: Vec<_> =
            wavetile_rocm::Rocm.namespaces().into_iter().map(|own| (Vendor::Amd, own)).collect();
        let request = Request {
            namespaces: &namespaces,
            loader: &loader,
            functions: vec![self.name.clone()],
            definitions: self.defines.iter().map(define).collect(),
            ..Request::new(&self.path, &self.text, &target)
        };
        let unit = wavetile_lang::compile(&request).map_err(|failure| failure.to_string())?;
        wavetile_ir::verify::unit(&unit).map_err(|fault| fault.render(&unit.sources))?;
        Ok(unit)
    }

    pub fn compile(&self, target: &str) -> Result<Module, String> {
        let compiler = Compiler::new().target(target).unwrap();
        let compiler = self
            .defines
            .iter()
            .fold(compiler, |compiler, (name, value)| compiler.define(name, Constant::parse(value)));
        compiler.compile(&Script::new(&self.path, &self.text), &self.name).map_err(|error| error.to_string())
    }

    pub fn load_on(&self, device: &Device) -> wavetile::Function {
        let module = self.compile(device.target()).unwrap_or_else(|error| panic!("{error}"));
        device.load(&module).unwrap().function(&self.name).unwrap()
    }

    /// The outputs of the interpreter and of the device, or of each emulated one, with their names.
    pub fn run_on_both(&self, arguments: &[(&str, Argument)]) -> Vec<(String, Vec<Array>)> {
        let arguments = arguments.iter().map(|(name, value)| (name.to_string(), value.clone())).collect();
        let architectures = if std::env::var_os("WAVETILE_DEVICE").is_some() { &AMD[..1] } else { &AMD };
        let attempt = || {
            let unit = self.translate()?;
            let interpreted = interpret(&unit, &arguments)?.into_iter().map(|output| output.array).collect();
            let mut outputs = vec![("the interpreter".to_owned(), interpreted)];
            for device in architectures.iter().map(|architecture| device_or(architecture)) {
                let executed = execute(&device, &self.compile(device.target())?, &unit.plans[0], &arguments)?;
                outputs.push((device.target().to_owned(), executed));
            }
            Ok(outputs)
        };
        attempt().unwrap_or_else(|error: String| panic!("{} {:?}: {error}", self.name, self.defines))
    }
}

pub fn interpret(unit: &Unit, arguments: &Arguments) -> Result<Vec<Output>, String> {
    Interpreter::new(unit).run(&unit.plans[0], arguments).map_err(|fault| fault.render(&unit.sources))
}

/// A tensor that may lie between guards. The emulator needs none: it knows each allocation's bounds.
struct Guarded {
    whole: Tensor,
    tensor: Tensor,
    guard: usize,
}

impl Guarded {
    fn new(device: &Device, array: &Array) -> wavetile::Result<Guarded> {
        let guard = if is_real_gpu() { GUARD_BYTES } else { 0 };
        let elements = |bytes: usize| bytes as u64 * 8 / u64::from(array.dtype.bits());
        let bytes = [&vec![MARKER; guard][..], &array.bytes, &vec![MARKER; guard]].concat();
        let whole = device.upload(&HostTensor::from_bytes(array.dtype, &[elements(bytes.len())], bytes)?)?;
        let tensor = whole.view(
            elements(guard),
            &array.shape,
            &wavetile_ir::bind::contiguous_strides(&array.shape),
        )?;
        Ok(Guarded { whole, tensor, guard })
    }

    fn download(&self) -> Result<Array, String> {
        let bytes = self.whole.download().map_err(|error| error.to_string())?.into_bytes();
        let inside = self.guard..bytes.len() - self.guard;
        if bytes[..inside.start].iter().chain(&bytes[inside.end..]).any(|&byte| byte != MARKER) {
            return Err("bytes beside a tensor were overwritten".to_owned());
        }
        Ok(Array {
            dtype: self.tensor.dtype(),
            shape: self.tensor.shape().to_vec(),
            strides: None,
            bytes: bytes[inside].to_vec(),
        })
    }
}

/// Calls a function with its results full of [`MARKER`], and gives its outputs in the interpreter's order.
pub fn execute(
    device: &Device,
    module: &Module,
    plan: &Plan,
    arguments: &Arguments,
) -> Result<Vec<Array>, String> {
    let tensor = |index: u32| match arguments.get(&plan.tensors[index as usize].name) {
        Some(Argument::Tensor(array))
            if plan.parameters.contains(&wavetile_ir::host::Parameter::Tensor(index)) =>
        {
            Some(array)
        }
        _ => None,
    };
    let given = |index| {
        tensor(index).map(|array| wavetile_ir::bind::Given {
            dtype: array.dtype,
            shape: &array.shape,
            strides: None,
        })
    };
    let scalar = |index: u32| match arguments.get(&plan.scalars[index as usize].name) {
        Some(Argument::Scalar(number)) => Some(*number),
        _ => None,
    };
    let bound = wavetile_ir::bind::bind(plan, given, scalar).map_err(|error| error.0)?;
    let attempt = || {
        let mut tensors = BTreeMap::new();
        for (index, declared) in (0..).zip(&plan.tensors) {
            if let Some(array) = tensor(index) {
                tensors.insert(index, Guarded::new(device, array)?);
            } else if plan.results.contains(&index) {
                let marked = Array::from_bits(
                    declared.dtype,
                    &bound.shape(declared)?,
                    std::iter::repeat(u64::from_le_bytes([MARKER; 8])),
                );
                tensors.insert(index, Guarded::new(device, &marked)?);
            }
        }
        let name = |index: u32| plan.tensors[index as usize].name.as_str();
        let args = tensors
            .iter()
            .fold(Args::new(), |args, (&index, guarded)| args.named(name(index), &guarded.tensor));
        let args = arguments.iter().fold(args, |args, (name, argument)| match *argument {
            Argument::Scalar(Number::Bool(value)) => args.named(name, value),
            Argument::Scalar(Number::Int(value)) => args.named(name, value as i64),
            Argument::Scalar(Number::Float(value)) => args.named(name, value),
            Argument::Tensor(_) => args,
        });
        device.load(module)?.function(&plan.name)?.call(args)?;
        device.synchronize().map(|()| tensors)
    };
    let tensors = attempt().map_err(|error| error.to_string())?;
    interpret::outputs(plan).iter().map(|index| tensors[index].download()).collect()
}

/// Fails if a module's AMD code has a hazard or an erratum, even where no test's data leads.
pub fn require_no_hazard(module: &Module, target: &str) -> Result<(), String> {
    if target.parse::<Target>().unwrap().architecture.vendor != Vendor::Amd {
        return Ok(());
    }
    let code = wavetile_emulator::CodeObject::parse(module.code(target).unwrap())
        .map_err(|error| error.to_string())?;
    code.hazards().first().map_or(Ok(()), |hazard| Err(format!("on {target}: {hazard}")))
}

/// Has NVIDIA's assembler check a module's PTX.
pub fn ptxas(module: &Module) -> Result<(), String> {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("in.ptx"), module.code("sm_90a").unwrap()).unwrap();
    output(
        tool("WAVETILE_PTXAS")
            .args(["-arch=sm_90a", "-O0", "in.ptx", "-o", "out.cubin"])
            .current_dir(&folder),
    )
    .map(drop)
}
