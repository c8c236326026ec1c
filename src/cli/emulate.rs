//! `wavetile emulate`: one launch of a kernel from any AMD code object.

use std::path::{Path, PathBuf};

use serde_json::json;
use wavetile_emulator::{Argument, CodeObject, Launch};
use wavetile_ir::number;

use super::{files, print, refusal};
use crate::{DType, HostTensor, Result};

#[derive(clap::Args)]
pub struct Options {
    /// An AMDGPU code object
    #[arg(value_name = "FILE.hsaco")]
    file: PathBuf,
    #[command(flatten)]
    call: LaunchOptions,
    /// Turn the sanitizer off; an access outside every buffer is still an error
    #[arg(long)]
    unchecked: bool,
    /// Write each buffer to DIR/argN.npy afterwards, N counting all ARGs from 0
    #[arg(short, long, value_name = "DIR")]
    output: Option<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

/// One launch of a kernel.
#[derive(clap::Args)]
#[group(requires_all = ["kernel", "grid", "block"])]
pub struct LaunchOptions {
    /// The kernel's name
    #[arg(long, value_name = "NAME")]
    kernel: String,
    /// The number of workgroups
    #[arg(long, value_name = "X[,Y,Z]", value_parser = extents)]
    grid: [u32; 3],
    /// The threads of a workgroup
    #[arg(long, value_name = "X[,Y,Z]", value_parser = extents)]
    block: [u32; 3],
    /// Shared memory beyond what the kernel declares
    #[arg(long, value_name = "BYTES", default_value_t = 0)]
    lds: u32,
    /// Stop a workgroup after this many instructions [default: 100000000]
    #[arg(long, value_name = "COUNT")]
    step_limit: Option<u64>,
    /// FILE.npy, a scalar such as i32:5, i64:5 or f32:0.5, or null
    #[arg(value_name = "ARG")]
    arguments: Vec<String>,
}

fn extents(text: &str) -> Result<[u32; 3], &'static str> {
    let given: Result<Vec<u32>, _> = text.split(',').map(|extent| extent.trim().parse()).collect();
    let mut extents =
        given.ok().filter(|given| given.len() <= 3).ok_or("expected one to three counts, such as 8,4")?;
    extents.resize(3, 1);
    Ok([extents[0], extents[1], extents[2]])
}

/// The type that a scalar's prefix, such as `i32`, stands for.
fn scalar_type(prefix: &str) -> Option<DType> {
    let (kind, bits) = prefix.split_at(prefix.find(|c: char| c.is_ascii_digit())?);
    let (_, kind) = [("i", "int"), ("u", "uint"), ("f", "float"), ("bf", "bfloat")]
        .into_iter()
        .find(|(short, _)| *short == kind)?;
    DType::from_name(&format!("{kind}{bits}")).filter(|dtype| dtype.bits() >= 8)
}

/// The bytes of a scalar.
fn scalar(dtype: DType, text: &str) -> Option<Vec<u8>> {
    let bits = if dtype.is_float() {
        number::encode_float(dtype, text.parse().ok()?)
    } else {
        let (least, most) = number::int_range(dtype);
        number::encode_int(dtype, text.parse().ok().filter(|value| (least..=most).contains(value))?)
    };
    Some(bits.to_le_bytes()[..dtype.bits() as usize / 8].to_vec())
}

/// One ARG, which owns what the emulator borrows.
enum Given {
    Buffer(DType, Vec<u64>, Vec<u8>),
    Value(Vec<u8>),
    Null,
}

fn given(name: &str, text: &str) -> Result<Given> {
    if text == "null" {
        return Ok(Given::Null);
    }
    if let Some((dtype, value)) =
        text.split_once(':').and_then(|(prefix, value)| Some((scalar_type(prefix)?, value)))
    {
        return scalar(dtype, value)
            .map(Given::Value)
            .ok_or_else(|| refusal(format!("`{value}` is not a value of {dtype}")));
    }
    if text.parse::<f64>().is_ok() {
        return Err(refusal(format!("the scalar `{text}` needs a type, as in i32:5 or f32:0.5")));
    }
    let tensor = files::read_tensor(name, Path::new(text))?;
    Ok(Given::Buffer(tensor.dtype(), tensor.shape().to_vec(), tensor.into_bytes()))
}

pub fn load(path: &Path) -> Result<CodeObject> {
    CodeObject::parse(&files::read(path)?).map_err(|error| refusal(format!("`{}`: {error}", path.display())))
}

/// The buffers among a launch's arguments, by the names of their files.
type Buffers = Vec<(String, HostTensor)>;

impl LaunchOptions {
    /// Refuses an output that would take the place of the code object or of a buffer's file.
    pub fn spare(&self, output: &Path, code: &Path) -> Result<()> {
        files::spare(output, self.arguments.iter().map(Path::new).chain([code]))
    }

    /// Has `run` launch the kernel, and gives its result with the buffers as it left them.
    pub fn make<T>(
        &self,
        run: impl FnOnce(&str, Launch, &mut [Argument]) -> Result<T, wavetile_emulator::Error>,
    ) -> Result<(T, Buffers)> {
        let name = |index: usize| format!("arg{index}");
        let texts = self.arguments.iter().enumerate();
        let mut all = texts.map(|(index, text)| given(&name(index), text)).collect::<Result<Vec<Given>>>()?;
        let arguments = all.iter_mut().map(|given| match given {
            Given::Buffer(.., bytes) => Argument::Buffer(bytes),
            Given::Value(bytes) => Argument::Value(bytes.clone()),
            Given::Null => Argument::Null,
        });
        let launch = Launch::new(self.grid, self.block).lds_bytes(self.lds);
        let launch = self.step_limit.into_iter().fold(launch, Launch::step_limit);
        let result = run(&self.kernel, launch, &mut arguments.collect::<Vec<_>>());
        let result = result.map_err(|error| refusal(error.to_string()))?;
        let mut buffers = Vec::new();
        for (index, given) in all.into_iter().enumerate() {
            if let Given::Buffer(dtype, shape, bytes) = given {
                buffers.push((name(index), HostTensor::from_bytes(dtype, &shape, bytes)?));
            }
        }
        Ok((result, buffers))
    }
}

pub fn run(options: Options) -> Result<()> {
    let code = load(&options.file)?;
    let ((), buffers) = options.call.make(|kernel, launch, arguments| {
        code.run(kernel, &launch.sanitize(!options.unchecked), arguments)
    })?;
    let saved = files::save_tensors(options.output.as_deref(), &buffers, |path| {
        options.call.spare(path, &options.file)
    })?;
    if options.json {
        let outputs: Vec<_> = saved.iter().map(files::Saved::json).collect();
        return print(format!("{:#}\n", json!({ "architecture": code.architecture(), "outputs": outputs })));
    }
    print(saved.iter().map(|saved| format!("{saved}\n")).collect::<String>())
}
