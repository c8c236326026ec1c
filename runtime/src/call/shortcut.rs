//! A shorter way for a call of one kernel that differs from the call before only in where its tensors lie.
//!
//! Binding, choosing a variant and packing depend on nothing but types, shapes, strides, alignments and scalars.
//! While those repeat, the last launch is sent again with new addresses. Devices and overlaps are checked anew.

use std::sync::Arc;

use smallvec::SmallVec;
use wavetile_ir::host::{Launch, Operand, Parameter, Plan, Step, Storage};
use wavetile_ir::launch::{Argument, Code};

use super::args::Scalar;
use super::check::Sorted;
use super::{Choice, Function, Outputs, execute};
use crate::driver::Packed;
use crate::memory::Block;
use crate::stream::Queue;
use crate::tensor::{Geometry, Place};
use crate::{Result, Tensor};

/// Every driver's allocations are aligned to this.
const ALIGN: u64 = 256;

#[derive(Default)]
pub(super) struct Shortcut {
    /// All but the addresses of the last call's arguments.
    key: Vec<u64>,
    known: Option<Box<Known>>,
}

/// The launch for a key.
struct Known {
    choice: Choice,
    arguments: Packed,
    /// Where in `arguments` each address goes.
    pointers: Vec<(usize, Source)>,
    /// With whether it is written.
    touched: Vec<(Source, bool)>,
    /// Each is given, or allocated with this geometry.
    results: Vec<Result<usize, Geometry>>,
}

/// A tensor, by its place among those given or among the results.
#[derive(Clone, Copy)]
enum Source {
    Given(usize),
    Result(usize),
}

fn only_launch(plan: &Plan) -> Option<&Launch> {
    match plan.steps.split_last()? {
        (Step::Launch(launch), before) if before.iter().all(|step| matches!(step, Step::Allocate(_))) => {
            Some(launch)
        }
        _ => None,
    }
}

impl Shortcut {
    /// Whether the function is one launch, on whole arguments and results, that passes them as plain addresses.
    pub fn suits(plan: &Plan, code: &Code) -> bool {
        let is_plain = |argument: &Argument| match argument {
            Argument::Pointer { align, .. } => u64::from(*align) <= ALIGN,
            other => matches!(other, Argument::Scalar { .. }),
        };
        let is_whole = |(index, tensor): (u32, &wavetile_ir::host::Tensor)| {
            tensor.storage == Storage::Argument
                || (tensor.storage == Storage::Allocated && plan.results.contains(&index))
        };
        let variants = only_launch(plan).map(|launch| &code.kernels[launch.kernel as usize]);
        variants.is_some_and(|variants| variants.iter().flat_map(|entry| &entry.arguments).all(is_plain))
            && (0..).zip(&plan.tensors).all(is_whole)
            && !plan.parameters.iter().any(|parameter| matches!(parameter, Parameter::Weights(_)))
    }

    /// Makes the key that of these arguments, and tells whether it was already.
    fn repeats(&mut self, sorted: &Sorted) -> bool {
        let (key, mut length, mut is_same) = (&mut self.key, 0, true);
        let mut note = |word: u64| {
            match key.get_mut(length) {
                Some(old) => is_same &= std::mem::replace(old, word) == word,
                None => (is_same, ()) = (false, key.push(word)),
            }
            length += 1;
        };
        note(sorted.tensors.len() as u64);
        for (index, tensor) in &sorted.tensors {
            let (align, rank) = ((tensor.address() | ALIGN).trailing_zeros(), tensor.shape().len());
            note(
                u64::from(*index) << 32
                    | (tensor.dtype() as u64) << 24
                    | u64::from(align) << 16
                    | rank as u64,
            );
            tensor.shape().iter().for_each(|extent| note(*extent));
            tensor.strides().iter().for_each(|stride| note(*stride));
        }
        for (index, scalar) in &sorted.scalars {
            let (kind, bits) = match *scalar {
                Scalar::Bool(value) => (0, value.into()),
                Scalar::Signed(value) => (1, value as u64),
                Scalar::Unsigned(value) => (2, value),
                Scalar::Vast(value) => (3, value.to_bits()),
                Scalar::Float(value) => (4, value.to_bits()),
            };
            note(u64::from(*index) << 32 | kind);
            note(bits);
        }
        is_same &= key.len() == length;
        key.truncate(length);
        is_same
    }

    /// Makes the call, unless it must go the long way, which also words most errors.
    pub fn call(
        &mut self,
        function: &Function,
        sorted: &Sorted,
        queue: &Arc<Queue>,
    ) -> Option<Result<Outputs>> {
        if !self.repeats(sorted) {
            self.known = None;
            return None;
        }
        if self.known.is_none() {
            self.known = Known::of(function, sorted, queue).map(Box::new);
        }
        let (known, loaded) = (self.known.as_mut()?, &function.loaded);
        sorted.check_writes().ok()?;
        let mut results = Outputs(SmallVec::new());
        for result in &known.results {
            results.0.push(match result {
                Ok(given) => sorted.tensors[*given].1.clone(),
                Err(geometry) => {
                    let memory = loaded.device.pool().allocate(geometry.span, queue).ok()?;
                    Tensor::new(&loaded.device, Place::whole(memory), geometry.clone())
                }
            });
        }
        let place = |source| match source {
            Source::Given(at) => &sorted.tensors[at].1.place,
            Source::Result(at) => &results[at].place,
        };
        for (offset, source) in &known.pointers {
            known.arguments.bytes[*offset..][..8].copy_from_slice(&place(*source).address.to_le_bytes());
        }
        let mut touched: SmallVec<[(&Block, bool); 12]> = SmallVec::new();
        known.touched.iter().for_each(|(source, writes)| touched.push((&place(*source).memory, *writes)));
        let launched = loaded.launch(known.choice, &known.arguments, &touched, queue);
        drop(touched);
        Some(
            launched
                .map(|()| results)
                .map_err(|error| error.during(format_args!("in the call of `{}`", function.plan().name))),
        )
    }
}

impl Known {
    /// Goes the long way once, as far as the launch.
    #[cold]
    fn of(function: &Function, sorted: &Sorted, queue: &Arc<Queue>) -> Option<Known> {
        let (plan, launch) = (function.plan(), only_launch(function.plan())?);
        let (recording, outputs) = execute::rehearse(function, sorted, &sorted.bind().ok()?, queue).ok()?;
        let (choice, arguments) = recording.launches.iter().next()?;
        let given = |index: u32| sorted.tensors.iter().position(|(at, _)| *at == index);
        let source = |index: u32| {
            let result = || plan.results.iter().position(|result| *result == index).map(Source::Result);
            given(index).map(Source::Given).or_else(result).expect("every tensor is given or returned")
        };
        let tensor =
            |operand: &Operand| if let Operand::Tensor(index) = operand { Some(*index) } else { None };
        let declared = function.loaded.variants(choice.kernel)[choice.variant].arguments.iter();
        let pointers = declared.zip(&arguments.offsets).filter_map(|(argument, offset)| match argument {
            Argument::Pointer { index, .. } => {
                Some((*offset, source(tensor(&launch.arguments[*index as usize])?)))
            }
            _ => None,
        });
        let touched = launch
            .arguments
            .iter()
            .filter_map(tensor)
            .map(|index| (source(index), execute::is_written(plan, index)));
        let results = plan
            .results
            .iter()
            .zip(&*outputs)
            .map(|(index, own)| given(*index).ok_or_else(|| own.geometry.clone()));
        Some(Known {
            choice,
            pointers: pointers.collect(),
            arguments,
            touched: touched.collect(),
            results: results.collect(),
        })
    }
}
