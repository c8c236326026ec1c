//! A call whose tensors are on the host. It is checked, and then runs on the emulator, on copies.

use std::sync::Mutex;
use std::sync::atomic::AtomicBool;

use pyo3::prelude::*;
use wavetile::{DType, ErrorKind, HostTensor, Result};
use wavetile_ir::host::{self, Storage};
use wavetile_ir::interpret::{self, Argument};

use super::{Launch, Passed, Placed, name};
use crate::array::Array;
use crate::mirror::{Mirror, Stretch};
use crate::view::{Sizes, View};
use crate::weights::Weights;
use crate::{raise, work};

/// Calls take turns, since a fault or an interrupt in one loses the emulator for any other that is under way.
static TURN: Mutex<()> = Mutex::new(());

/// All of a call that the thread which runs it needs.
struct EmulatedCall {
    launch: Py<Launch>,
    passed: Vec<Passed>,
    weights: Option<Py<Weights>>,
    /// Each tensor's index in the plan, element type, shape and strides.
    tensors: Vec<(u32, DType, Sizes, Sizes)>,
    mirror: Mirror,
}

/// The mirror's blocks that are written, and each result that is not one of the call's own tensors.
type Outcome = (Vec<Option<HostTensor>>, Vec<Option<Array>>);

/// Makes a call, and gives each result that is not among the `tensors`. One that fails changes no tensor.
pub(super) fn run(
    launch: &Bound<Launch>,
    passed: &[Passed],
    tensors: &Placed,
    weights: Option<&Bound<Weights>>,
) -> PyResult<Vec<Option<Array>>> {
    let stretch = |(index, view): &(u32, &View)| {
        let host::Tensor { storage, written, .. } = &launch.get().compiled.plan().tensors[*index as usize];
        let bytes = view.address..view.address.saturating_add(view.span());
        Stretch { bytes, has_values: *storage == Storage::Argument, is_written: *written }
    };
    let geometry =
        |(index, view): &(u32, &View)| (*index, view.dtype, view.shape.clone(), view.strides.clone());
    let call = EmulatedCall {
        launch: launch.clone().unbind(),
        passed: passed.to_vec(),
        weights: weights.map(|weights| weights.clone().unbind()),
        tensors: tensors.iter().map(geometry).collect(),
        // SAFETY: each stretch is a view's own.
        mirror: unsafe { Mirror::new(&tensors.iter().map(stretch).collect::<Vec<_>>()) }.map_err(raise)?,
    };
    let (outcome, call) = work::wait_for(launch.py(), move |caller| Ok((call.checked(&caller.stop), call)))?;
    let (written, results) = outcome.map_err(|failure| launch.get().placed(failure))?;
    // SAFETY: the views still live, and none that is written is read-only.
    unsafe { call.mirror.write_back(&written) };
    Ok(results)
}

impl EmulatedCall {
    fn checked(&self, stop: &AtomicBool) -> Result<Outcome> {
        let launch = self.launch.get();
        let plan = launch.compiled.plan();
        let mut tensors = self.tensors.iter().enumerate();
        let argument = |(parameter, passed): (_, &Passed)| {
            let value = match *passed {
                Passed::Number(number) => Argument::Scalar(number),
                Passed::Tensor => {
                    let (position, (_, dtype, shape, strides)) = tensors.next()?;
                    let (shape, strides) = (shape.to_vec(), Some(strides.to_vec()));
                    let bytes = self.mirror.values(position).to_vec();
                    Argument::Tensor(interpret::Array { dtype: *dtype, shape, strides, bytes })
                }
                Passed::Weights => return None,
            };
            Some((name(plan, parameter).to_owned(), value))
        };
        let arguments = || plan.parameters.iter().zip(&self.passed).filter_map(argument).collect();
        let Err(finding) = launch.translation.sanitize(arguments, stop) else { return self.emulate() };
        // A failed `assert` or a wrong argument would explain the finding, so run the call and report that instead.
        match launch.options.store_in.is_none().then(|| self.emulate()) {
            Some(Err(failure)) if matches!(failure.kind(), ErrorKind::Assertion | ErrorKind::Argument) => {
                Err(failure)
            }
            _ => Err(finding),
        }
    }

    fn emulate(&self) -> Result<Outcome> {
        let launch = self.launch.get();
        let _turn = TURN.lock().unwrap_or_else(std::sync::PoisonError::into_inner);
        let device = launch.site.get().device()?;
        let (function, uploaded) = (launch.compiled.on(&device)?, self.mirror.upload(&device)?);
        let borrow = |(position, (_, dtype, shape, strides)): (usize, &(u32, DType, Sizes, Sizes))| {
            let address = self.mirror.address(&uploaded, position);
            // SAFETY: the uploaded blocks outlive the work, which is waited for.
            unsafe { device.borrow_tensor(address, *dtype, shape, Some(strides), ()) }
        };
        let borrowed = self.tensors.iter().enumerate().map(borrow).collect::<Result<Vec<_>>>()?;
        let params = self.weights.as_ref().map(|weights| weights.get().on(&device)).transpose()?;
        let args = launch.args(&self.passed, &borrowed, params.as_ref());
        let outputs = launch.call_and_wait(&function, device.stream(), args)?;
        let result = |(index, output): (&u32, &wavetile::Tensor)| {
            let is_new = self.tensors.iter().all(|(known, ..)| known != index);
            is_new.then(|| Array::of(output.clone(), true)).transpose()
        };
        let results = launch.compiled.plan().results.iter().zip(outputs.iter()).map(result);
        Ok((self.mirror.download(&uploaded)?, results.collect::<Result<_>>()?))
    }
}
