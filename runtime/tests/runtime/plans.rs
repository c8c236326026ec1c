//! Plans for the mock GPU's kernels, and the tensors and files that tests pass to them.

use std::path::{Path, PathBuf};

use wavetile_ir::host::{self, Launch, Operand, Parameter, Plan, Scalar, Step, Storage};
use wavetile_ir::launch::{Argument, Code, Entry};
use wavetile_ir::{Requirement, Size, SizeOp};
use wavetile_runtime::{DType, Device, Function, HostTensor, Module, Tensor, internal};

/// The numbers of the kernels in [`code`].
pub const AFFINE: u32 = 0;
pub const ADD: u32 = 1;
pub const DOUBLE: u32 = 2;
pub const ROWS: u32 = 3;

pub fn entry(symbol: &str, workgroups: Size, arguments: Vec<Argument>) -> Entry {
    let grid = [workgroups, Size::Const(1), Size::Const(1)];
    Entry {
        symbol: symbol.into(),
        requires: vec![],
        grid,
        threads: 256,
        dynamic_shared_bytes: 0,
        arguments,
        starts_early: false,
    }
}

/// `pointers` tensors and then `scalars` scalars.
fn arguments(pointers: u32, align: u32, scalars: u32) -> Vec<Argument> {
    let scalars = (pointers..pointers + scalars).map(|index| Argument::Scalar { index });
    (0..pointers).map(|index| Argument::Pointer { index, align }).chain(scalars).collect()
}

/// `affine` has a wide variant, for aligned tensors with a multiple of 4 elements. `double` covers 4 elements.
pub fn code(target: &str) -> Code {
    let tiles =
        |n| Size::op(SizeOp::Div, Size::op(SizeOp::Add, Size::Var(n), Size::Const(1023)), Size::Const(1024));
    let holds = Size::op(SizeOp::Eq, Size::op(SizeOp::Mod, Size::Var(2), Size::Const(4)), Size::Const(0));
    let requires = vec![Requirement { holds, text: "n % 4 == 0".into() }];
    let kernels = vec![
        vec![
            Entry { requires, ..entry("affine_wide", tiles(2), arguments(2, 16, 3)) },
            entry("affine", tiles(2), arguments(2, 4, 3)),
        ],
        vec![entry("add", tiles(3), arguments(3, 4, 1))],
        vec![entry("double", Size::Const(4), arguments(2, 16, 0))],
        vec![entry("rows", Size::Const(5), arguments(2, 4, 1))],
    ];
    let mut elf = b"\x7FELF\x02\x01".to_vec();
    elf.resize(64, 0);
    Code {
        target: target.into(),
        bytes: if target.starts_with("sm_") { b".version 8.0".into() } else { elf },
        kernels,
    }
}

/// Writes a plan as a script would, a line at a time.
pub struct Builder(pub Plan);

impl Builder {
    pub fn new(name: &str) -> Builder {
        Builder(Plan { name: name.into(), ..Plan::default() })
    }

    pub fn size(&mut self, name: &str) -> u32 {
        self.0.scalars.push(Scalar { name: name.into(), dtype: DType::I32, is_size: true });
        self.0.scalars.len() as u32 - 1
    }

    pub fn scalar(&mut self, name: &str, dtype: DType) -> u32 {
        let index = self.size(name);
        self.0.scalars[index as usize] = Scalar { name: name.into(), dtype, is_size: false };
        self.0.parameters.push(Parameter::Scalar(index));
        index
    }

    pub fn tensor(&mut self, name: &str, shape: &[Size], storage: Storage) -> u32 {
        let (index, written) = (self.0.tensors.len() as u32, storage == Storage::Allocated);
        match storage {
            Storage::Argument => self.0.parameters.push(Parameter::Tensor(index)),
            Storage::Allocated => self.0.steps.push(Step::Allocate(index)),
            _ => {}
        }
        let (name, shape) = (name.into(), shape.to_vec());
        self.0.tensors.push(host::Tensor { name, dtype: DType::F32, shape, strides: None, storage, written });
        index
    }

    pub fn launch(&mut self, kernel: u32, tensors: &[u32], scalars: &[u32]) {
        self.0.steps.push(Step::Launch(launch(kernel, tensors, scalars)));
    }

    pub fn returning(mut self, result: u32) -> Plan {
        self.0.results.push(result);
        self.0
    }
}

pub fn launch(kernel: u32, tensors: &[u32], scalars: &[u32]) -> Launch {
    let scalars = scalars.iter().copied().map(Operand::Scalar);
    Launch { kernel, arguments: tensors.iter().copied().map(Operand::Tensor).chain(scalars).collect() }
}

/// `affine(x, a, b)` applies `a * x + b` this many times, each into new memory.
pub fn affine(times: usize) -> Plan {
    let mut plan = Builder::new("affine");
    let n = plan.size("n");
    let mut x = plan.tensor("x", &[Size::Var(n)], Storage::Argument);
    let scalars = [n, plan.scalar("a", DType::F32), plan.scalar("b", DType::F32)];
    for _ in 0..times {
        let y = plan.tensor("y", &[Size::Var(n)], Storage::Allocated);
        plan.launch(AFFINE, &[x, y], &scalars);
        x = y;
    }
    plan.returning(x)
}

/// `stack(x, weights)` adds the weights `w0`, `w1`, ... of `length` elements. With hints, it prefetches them all.
pub fn stack(layers: usize, length: usize, with_hints: bool) -> Plan {
    let mut plan = Builder::new("stack");
    let n = plan.size("n");
    let mut x = plan.tensor("x", &[Size::Var(n)], Storage::Argument);
    plan.0.parameters.push(Parameter::Weights("weights".into()));
    let weight = |layer| plan.tensor(&format!("w{layer}"), &[Size::Const(length as i64)], Storage::Weight);
    let weights: Vec<u32> = (0..layers).map(weight).collect();
    plan.0.steps.extend(weights.iter().filter(|_| with_hints).map(|w| Step::Prefetch(*w)));
    for w in weights {
        let y = plan.tensor("y", &[Size::Var(n)], Storage::Allocated);
        plan.launch(ADD, &[x, w, y], &[n]);
        plan.0.steps.extend(with_hints.then_some(Step::Release(w)));
        x = y;
    }
    plan.returning(x)
}

/// `derive(x, weights)` is `x + 4 * w0`, through a weight that is derived from a derived one.
pub fn derive() -> Plan {
    let mut plan = Builder::new("derive");
    let (n, four) = (plan.size("n"), [Size::Const(4)]);
    let x = plan.tensor("x", &[Size::Var(n)], Storage::Argument);
    plan.0.parameters.push(Parameter::Weights("weights".into()));
    let mut w = plan.tensor("w0", &four, Storage::Weight);
    for key in ["2*w0", "4*w0"] {
        w = plan.tensor(
            key,
            &four,
            Storage::Derived { key: key.into(), launches: vec![launch(DOUBLE, &[w, w + 1], &[])] },
        );
    }
    plan.0.steps.push(Step::Prefetch(w));
    let y = plan.tensor("y", &[Size::Var(n)], Storage::Allocated);
    plan.launch(ADD, &[x, w, y], &[n]);
    plan.0.steps.push(Step::Release(w));
    plan.returning(y)
}

pub fn module(plan: Plan) -> Module {
    internal::module(vec![plan], vec![code("gfx942"), code("sm_90a")]).unwrap()
}

pub fn function(device: &Device, plan: Plan) -> Function {
    let name = plan.name.clone();
    device.load(&module(plan)).unwrap().function(&name).unwrap()
}

/// The plan's function, after `change` has had its way with the kernels.
pub fn function_with(device: &Device, plan: Plan, change: impl FnOnce(&mut Vec<Vec<Entry>>)) -> Function {
    let (name, mut code) = (plan.name.clone(), code(device.target()));
    change(&mut code.kernels);
    device.load(&internal::module(vec![plan], vec![code]).unwrap()).unwrap().function(&name).unwrap()
}

/// `affine`, but launching this symbol.
pub fn impostor(device: &Device, symbol: &str) -> Function {
    function_with(device, affine(1), |kernels| {
        kernels[0].iter_mut().for_each(|entry| entry.symbol = symbol.into())
    })
}

/// `start`, `start + 1`, ...
pub fn counting(start: usize, length: usize) -> Vec<f32> {
    (start..start + length).map(|value| value as f32).collect()
}

pub fn upload(device: &Device, values: &[f32]) -> Tensor {
    device.upload(&HostTensor::from_slice(&[values.len() as u64], values).unwrap()).unwrap()
}

pub fn values(tensor: &Tensor) -> Vec<f32> {
    tensor.download().unwrap().to_vec().unwrap()
}

pub fn bytes(values: &[f32]) -> Vec<u8> {
    values.iter().flat_map(|value| value.to_le_bytes()).collect()
}

/// A safetensors file of these names, types, shapes and bytes, whose data starts at `start`.
pub fn safetensors(start: usize, tensors: &[(&str, &str, &[usize], &[u8])]) -> Vec<u8> {
    let (mut header, mut data) = (r#"{"__metadata__":{"format":"pt"}"#.to_owned(), Vec::new());
    for (name, dtype, shape, bytes) in tensors {
        let offsets = [data.len(), data.len() + bytes.len()];
        header += &format!(r#","{name}":{{"dtype":"{dtype}","shape":{shape:?},"data_offsets":{offsets:?}}}"#);
        data.extend_from_slice(bytes);
    }
    let header = format!("{:1$}", header + "}", start - 8);
    assert_eq!(header.len(), start - 8);
    [&(header.len() as u64).to_le_bytes(), header.as_bytes(), &data].concat()
}

pub fn write(folder: impl AsRef<Path>, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
    let path = folder.as_ref().join(name);
    std::fs::write(&path, contents).unwrap();
    path
}

/// The weights of [`stack`] at an odd offset: layer `l` counts up from `l`.
pub fn stack_weights(folder: impl AsRef<Path>, layers: usize, length: usize) -> PathBuf {
    let weights: Vec<_> =
        (0..layers).map(|layer| (format!("w{layer}"), bytes(&counting(layer, length)))).collect();
    let shape = [length];
    let tensors: Vec<_> =
        weights.iter().map(|(name, bytes)| (&**name, "F32", &shape[..], &bytes[..])).collect();
    write(folder, "model.safetensors", safetensors(4001, &tensors))
}

/// What [`stack`] gives for `x = 0, 1, ...`.
pub fn stack_result(layers: usize, length: usize) -> Vec<f32> {
    (0..length).map(|index| (index * (layers + 1) + layers * (layers - 1) / 2) as f32).collect()
}
