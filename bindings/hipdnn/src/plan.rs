//! An execution context: each stage of a graph tuned, compiled and loaded, and what each of its arguments is.

use std::ffi::c_void;
use std::sync::Arc;

use smallvec::SmallVec;
use wavetile::{Arg, Args, Compiler, DType, Device, Extent, Function, HostTensor, Stream, Tensor, Tuner};

use crate::knobs::{BENCHMARKING, Settings, WORKSPACE};
use crate::stages::Stages;
use crate::status::{INFO, Result, failure, log};
use crate::tensor::Kind;
use crate::writer::{Stage, View};

/// `hipdnnPluginDeviceBuffer_t`.
#[repr(C)]
pub struct Buffer {
    uid: i64,
    pointer: *mut c_void,
}

pub struct Plan {
    device: Device,
    steps: Vec<Step>,
    pub workspace: u64,
}

struct Step {
    function: Function,
    /// Its parameters, and then its scratch tensors.
    slots: Vec<Slot>,
}

struct Slot {
    source: Source,
    dtype: DType,
    shape: Vec<u64>,
    strides: Option<Vec<u64>>,
}

/// A uid, or an offset into the workspace.
#[derive(Clone, Copy)]
enum Source {
    Buffer(i64),
    Scalar(i64),
    Virtual(u64),
    Scratch(u64),
}

/// The most workspace that a plan with these settings can take. It compiles nothing.
pub fn most_workspace(stages: &Stages, settings: &Settings) -> u64 {
    let scratch = stages.stages.iter().map(|stage| stage.scratch).max().unwrap_or(0);
    stages.least_workspace + scratch.min(settings.scratch_limit)
}

impl Plan {
    pub fn new(device: &Device, compiler: &Compiler, stages: &Stages, settings: &Settings) -> Result<Plan> {
        let mut plan = Plan { device: device.clone(), steps: Vec::new(), workspace: stages.least_workspace };
        stages.stages.iter().try_for_each(|stage| plan.add(compiler, stages, stage, settings))?;
        if settings.benchmarking {
            device.trim_memory()?;
        }
        Ok(plan)
    }

    fn add(
        &mut self,
        compiler: &Compiler,
        stages: &Stages,
        stage: &Arc<Stage>,
        settings: &Settings,
    ) -> Result<()> {
        let mut tuner = Tuner::new(compiler, &stage.source(), "")
            .trusted()
            .device(&self.device)
            .knob(BENCHMARKING, i64::from(settings.benchmarking))
            .knob(WORKSPACE, stage.scratch.min(settings.scratch_limit));
        let mut slots = Vec::new();
        for (place, View { id, dtype, shape, strides }) in stage.views.iter().enumerate() {
            let tensor = &stages.graph.tensors[*id];
            let source = match stages.offsets[*id] {
                Some(offset) => Source::Virtual(offset),
                None if tensor.kind == Kind::Scalar => Source::Scalar(tensor.uid),
                None => Source::Buffer(tensor.uid),
            };
            // The tuner invents float inputs but not integer ones, which could be indices or sizes. Here they never are.
            match (dtype.is_float(), shape.is_empty()) {
                (false, true) => tuner = tuner.scalar(&View::name(place), 0),
                (false, false) if settings.benchmarking => {
                    tuner = tuner.tensor(&View::name(place), HostTensor::zeros(*dtype, shape)?);
                }
                _ => {}
            }
            slots.push(Slot {
                source,
                dtype: tensor.dtype,
                shape: shape.clone(),
                strides: Some(strides.clone()),
            });
        }
        let tuning = tuner.run(|_, _| {})?;
        let module = tuning.compilation().module().returning_scratch()?;
        let signature = module.signatures().first().expect("a stage has its function");
        log(INFO, format_args!("for `{}`, chose {}, {}", stage.callee.0, tuning.best(), tuning.basis()));
        let mut end = stages.least_workspace;
        for scratch in signature.results() {
            let fixed =
                |extent: &Extent| if let Extent::Fixed(extent) = extent { Some(*extent) } else { None };
            let shape: Vec<u64> =
                scratch.shape().iter().map(fixed).collect::<Option<_>>().expect("all sizes are known");
            let (dtype, source) = (scratch.dtype().expect("a result is a tensor"), Source::Scratch(end));
            end += shape.iter().product::<u64>() * u64::from(dtype.bits() / 8);
            slots.push(Slot { source, dtype, shape, strides: None });
        }
        self.workspace = self.workspace.max(end);
        self.steps.push(Step { function: self.device.load(&module)?.function(signature.name())?, slots });
        Ok(())
    }

    /// # Safety
    /// Each buffer must hold its tensor, and the workspace must have the plan's size, until the work is done.
    pub unsafe fn execute(&self, stream: &Stream, workspace: *mut c_void, buffers: &[Buffer]) -> Result<()> {
        let address = |source| match source {
            Source::Buffer(uid) | Source::Scalar(uid) => {
                let found = buffers.iter().find(|buffer| buffer.uid == uid && !buffer.pointer.is_null());
                let missing = || failure!(BadParam, "the pointer for tensor {uid} is missing or null");
                found.map(|buffer| buffer.pointer).ok_or_else(missing)
            }
            _ if workspace.is_null() => {
                Err(failure!(BadParam, "the workspace is null, and needs {} bytes", self.workspace))
            }
            Source::Virtual(offset) | Source::Scratch(offset) => {
                Ok(workspace.wrapping_byte_add(offset as usize))
            }
        };
        // Nothing is launched unless all can be.
        self.steps.iter().flat_map(|step| &step.slots).try_for_each(|slot| address(slot.source).map(drop))?;
        for Step { function, slots } in &self.steps {
            let mut tensors = SmallVec::<[Tensor; 16]>::new();
            for Slot { source, dtype, shape, strides } in slots.iter().filter(|slot| !slot.shape.is_empty()) {
                let address = address(*source)? as u64;
                // SAFETY: the caller's promise.
                tensors.push(unsafe {
                    self.device.borrow_tensor(address, *dtype, shape, strides.as_deref(), ())
                }?);
            }
            let (mut listed, mut tensors) = (SmallVec::<[Arg; 32]>::new(), tensors.iter());
            for slot in slots {
                listed.push(match slot.source {
                    // SAFETY: the caller's promise.
                    Source::Scalar(_) => unsafe { scalar(address(slot.source)?, slot.dtype) },
                    Source::Scratch(_) => break,
                    Source::Buffer(_) | Source::Virtual(_) => {
                        tensors.next().expect("each was borrowed").into()
                    }
                });
            }
            function.call_on(stream, tensors.fold(Args::listed(&listed), Args::output))?;
        }
        Ok(())
    }
}

/// # Safety
/// It must point to an element of this type, on the host.
unsafe fn scalar(pointer: *const c_void, dtype: DType) -> Arg<'static> {
    // SAFETY: the caller's promise.
    let number: f32 = unsafe {
        match dtype {
            DType::I32 => return pointer.cast::<i32>().read_unaligned().into(),
            DType::F16 => pointer.cast::<half::f16>().read_unaligned().into(),
            DType::BF16 => pointer.cast::<half::bf16>().read_unaligned().into(),
            DType::F64 => pointer.cast::<f64>().read_unaligned() as f32,
            DType::I64 => pointer.cast::<i64>().read_unaligned() as f32,
            DType::I8 => pointer.cast::<i8>().read().into(),
            DType::U8 => pointer.cast::<u8>().read().into(),
            DType::Bool => (pointer.cast::<u8>().read() != 0).into(),
            _ => pointer.cast::<f32>().read_unaligned(),
        }
    };
    number.into()
}
