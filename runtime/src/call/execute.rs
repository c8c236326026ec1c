//! Runs the steps of a plan: finds memory for its tensors, brings in its weights, and launches its kernels.

use std::cell::RefCell;
use std::sync::Arc;

use smallvec::{SmallVec, smallvec};
use wavetile_ir::bind::{Bound, tuple};
use wavetile_ir::host::{self, Launch, Operand, Plan, Step, Storage};

use super::Outputs;
use super::check::Sorted;
use super::launch::{Actual, Launcher};
use super::replay::{Recording, Replays};
use crate::assertions::RECORD_BYTES;
use crate::error::error;
use crate::lender::Lender;
use crate::memory::Block;
use crate::stream::Queue;
use crate::tensor::{Geometry, Place};
use crate::weights::{Cache, Lease, Store, WeightId};
use crate::{Error, ErrorKind, Function, Params, Result, Tensor};

pub(super) fn run(
    function: &Function,
    checked: &Sorted,
    bound: &Bound,
    queue: &Arc<Queue>,
) -> Result<Outputs> {
    let mut call = Call::new(function, checked, bound, queue);
    if let Some(params) = checked.params {
        checked.store.iter().try_for_each(|path| params.checkpoint().spare(path))?;
        call.bind_weights(params)?;
    }
    if checked.store.is_some() || !function.signature().stores().is_empty() {
        call.open_store(checked.store)?;
    }
    match &function.replays {
        Some(replays) if replays.are_possible => call.replay(replays)?,
        _ => call.steps(None)?,
    }
    if let Some(store) = call.store.take() {
        // What a failed call computed must not take the old file's place.
        if queue.context.assertions.own().is_some() {
            queue.drain().and_then(|()| queue.context.assertions.check())?;
        }
        store.finish().map_err(|error| call.in_call(error))?;
    }
    call.results()
}

/// Whether a launch among the steps may write the tensor that owns this memory.
pub(super) fn is_written(plan: &Plan, owner: u32) -> bool {
    match &plan.tensors[owner as usize] {
        host::Tensor { storage: Storage::Argument, written, .. } => *written,
        host::Tensor { storage, .. } => matches!(storage, Storage::Allocated),
    }
}

/// Asking a lender takes as long as a launch, so a call keeps blocks up to this size for its later steps.
const MOST_KEPT_BYTES: u64 = 1 << 20;

/// Scratch memory that is past its last launch.
#[derive(Default)]
pub(super) struct Spare(pub Vec<Block>);

impl Spare {
    /// The block that fits best, unless most of it would be wasted.
    fn take(&mut self, bytes: u64) -> Option<Place> {
        let fitting = (0..self.0.len()).filter(|at| (bytes..=2 * bytes).contains(&self.0[*at].bytes));
        let best = fitting.min_by_key(|at| self.0[*at].bytes)?;
        Place::whole(self.0.swap_remove(best)).part(0, bytes)
    }
}

/// One call, part of the way through its steps.
struct Call<'a> {
    function: &'a Function,
    plan: &'a Plan,
    bound: &'a Bound<'a>,
    queue: &'a Arc<Queue>,
    /// The arguments and supplied results.
    given: &'a [(u32, &'a Tensor)],
    /// The memory of each allocated tensor, while it is needed. It ends at the last so far.
    places: SmallVec<[Option<Place>; 8]>,
    weights: Option<Weights<'a>>,
    recording: Option<RefCell<Recording>>,
    store: Option<Box<Store>>,
    lender: Option<&'a dyn Lender>,
    /// What is kept of the lender's.
    kept: Spare,
}

struct Weights<'a> {
    cache: &'a Cache,
    /// For each of the plan's tensors.
    ids: Vec<Option<WeightId>>,
}

impl Weights<'_> {
    fn id(&self, index: u32) -> WeightId {
        self.ids[index as usize].expect("every weight is bound")
    }
}

impl<'a> Call<'a> {
    #[inline]
    fn new(function: &'a Function, checked: &'a Sorted, bound: &'a Bound, queue: &'a Arc<Queue>) -> Call<'a> {
        let (plan, given, places) = (function.plan(), &checked.tensors, SmallVec::new());
        Call {
            function,
            plan,
            bound,
            queue,
            given,
            places,
            weights: None,
            recording: None,
            store: None,
            lender: checked.lender,
            kept: Spare::default(),
        }
    }

    fn results(&self) -> Result<Outputs> {
        let mut results = SmallVec::new();
        for index in &self.plan.results {
            results.push(match self.given.iter().find(|(at, _)| at == index) {
                Some((_, given)) => (*given).clone(),
                None => self.result(*index)?,
            });
        }
        Ok(Outputs(results))
    }

    fn declared(&self, index: u32) -> &'a host::Tensor {
        &self.plan.tensors[index as usize]
    }

    /// The memory of an argument or an allocated tensor.
    #[inline]
    fn found(&self, index: u32) -> Option<&Place> {
        let given = || self.given.iter().find(|(at, _)| *at == index).map(|(_, tensor)| &tensor.place);
        self.places.get(index as usize).and_then(Option::as_ref).or_else(given)
    }

    fn in_call(&self, error: Error) -> Error {
        super::in_call(self.plan, error)
    }

    fn geometry(&self, tensor: &host::Tensor) -> Result<Geometry> {
        Geometry::declared(tensor, |size, what| self.bound.count(size, what, tensor))?
            .map_err(|error| self.in_call(error))
    }

    /// Checks every weight against the checkpoint before any work starts.
    fn bind_weights(&mut self, params: &'a Params) -> Result<()> {
        params.checkpoint().check_fits(self.plan).map_err(|error| self.in_call(error))?;
        let cache = params.cache();
        let ids = self.plan.tensors.iter().map(|tensor| {
            let id = match &tensor.storage {
                Storage::Weight => cache.stored(&tensor.name, tensor.dtype, &self.geometry(tensor)?.shape),
                Storage::Derived { key, .. } => cache.derived(key, &tensor.name, self.geometry(tensor)?.span),
                _ => return Ok(None),
            };
            id.map(Some).map_err(|error| self.in_call(error))
        });
        self.weights = Some(Weights { cache, ids: ids.collect::<Result<_>>()? });
        Ok(())
    }

    /// Runs the steps as one graph, if every weight is resident and so can be held throughout.
    fn replay(&mut self, replays: &Replays) -> Result<()> {
        let plan = self.plan;
        let mut held = None;
        if let Some(weights) = &self.weights {
            let launched = plan.launches().flat_map(|launch| plan.owners(launch));
            let ids: Vec<WeightId> = launched.filter_map(|owner| weights.ids[owner as usize]).collect();
            held = weights.cache.lease_resident(ids.into_iter());
            if held.is_none() {
                return self.steps(None);
            }
        }
        self.recording = Some(RefCell::default());
        let outcome = self.steps(held.as_ref());
        let recording = self.recording.take().expect("it was just made").into_inner();
        outcome?;
        replays.launch(recording, self.queue).map_err(|error| self.in_call(error))
    }

    /// `held` has all the weights, which makes hints needless.
    fn steps(&mut self, held: Option<&Lease>) -> Result<()> {
        let last_steps = &self.function.loaded.last_steps[self.function.index];
        let mut prefetches = Vec::new();
        for (position, step) in self.plan.steps.iter().enumerate() {
            match step {
                Step::Allocate(index) => {
                    if self.found(*index).is_none() && last_steps[*index as usize] != position {
                        while self.places.len() <= *index as usize {
                            self.places.push(None);
                        }
                        self.places[*index as usize] = Some(self.allocate(self.declared(*index))?);
                    }
                }
                Step::Launch(launch) => {
                    let mut lease = None;
                    if held.is_none() && self.weights.is_some() {
                        lease = self.lease(self.plan.owners(launch))?;
                    }
                    self.launch(launch, held.or(lease.as_ref()), |owner| is_written(self.plan, owner))?;
                    for owner in self.plan.owners(launch) {
                        if last_steps[owner as usize] == position {
                            self.retire(owner);
                        }
                    }
                }
                Step::Report { tensor, messages } => {
                    self.report(*tensor, messages)?;
                    if last_steps[*tensor as usize] == position {
                        self.retire(*tensor);
                    }
                }
                Step::Store { tensor, .. } => {
                    let owner = self.plan.owner(*tensor);
                    let is_last = last_steps[owner as usize] == position;
                    self.store(*tensor, !is_last || self.plan.is_weight(owner))?;
                    if is_last {
                        self.retire(owner);
                    }
                }
                Step::Prefetch(_) | Step::Release(_) if held.is_some() => {}
                Step::Prefetch(index) => {
                    self.list_prefetches(self.plan.owner(*index), &mut prefetches);
                    // A run of them goes as one, so that the first does not evict what the next asks for.
                    if let Some(weights) = &self.weights
                        && !matches!(self.plan.steps.get(position + 1), Some(Step::Prefetch(_)))
                    {
                        weights.cache.prefetch(prefetches.drain(..));
                    }
                }
                Step::Release(index) => {
                    if let Some(weights) = &self.weights
                        && let Some(id) = weights.ids[self.plan.owner(*index) as usize]
                    {
                        weights.cache.release(id);
                    }
                }
            }
        }
        Ok(())
    }

    /// Lets go of a tensor after its last step.
    fn retire(&mut self, owner: u32) {
        let Some(place) = self.places.get_mut(owner as usize).and_then(Option::take) else { return };
        match (self.lender, &mut self.recording) {
            (Some(lender), _) if place.memory.bytes > MOST_KEPT_BYTES => lender.take_back(place.address),
            (Some(_), _) => self.kept.0.push(place.memory),
            (None, Some(recording)) => recording.get_mut().spare.0.push(place.memory),
            (None, None) => {}
        }
    }

    fn allocate(&mut self, tensor: &host::Tensor) -> Result<Place> {
        let bytes = self.geometry(tensor)?.span;
        let spare =
            self.recording.as_mut().map_or(&mut self.kept, |recording| &mut recording.get_mut().spare);
        if let Some(place) = spare.take(bytes) {
            return Ok(place);
        }
        let pool = self.function.loaded.device.pool();
        let attempt = || match self.lender {
            Some(lender) => pool.borrow(lender.lend(bytes)?, bytes, None),
            None => pool.allocate(bytes, self.queue),
        };
        let memory = attempt().or_else(|error| match &self.weights {
            Some(weights) if error.kind() == ErrorKind::OutOfMemory => weights.cache.make_room_for(attempt),
            _ => Err(error),
        });
        let in_context =
            |error: Error| self.in_call(error.during(format_args!("allocating `{}`", tensor.name)));
        memory.map(Place::whole).map_err(in_context)
    }

    /// The weights that a derived one is computed from.
    fn sources(&self, index: u32, launches: &'a [Launch]) -> impl Iterator<Item = u32> {
        let plan = self.plan;
        launches.iter().flat_map(|launch| plan.owners(launch)).filter(move |source| *source != index)
    }

    /// A weight, or the sources of a derived one that is yet to be computed.
    fn list_prefetches(&self, index: u32, ids: &mut Vec<WeightId>) {
        let Some(weights) = self.weights.as_ref().filter(|_| self.plan.is_weight(index)) else { return };
        let mut wanted: SmallVec<[u32; 8]> = smallvec![index];
        let mut next = 0;
        while let Some(&index) = wanted.get(next) {
            next += 1;
            match &self.declared(index).storage {
                Storage::Derived { launches, .. } if !weights.cache.is_resident(weights.id(index)) => {
                    for source in self.sources(index, launches) {
                        if !wanted.contains(&source) {
                            wanted.push(source);
                        }
                    }
                }
                _ => ids.push(weights.id(index)),
            }
        }
    }

    /// Holds the weights among `owners` in device memory, if there are any.
    fn lease(&self, owners: impl Iterator<Item = u32>) -> Result<Option<Lease<'a>>> {
        let Some(weights) = &self.weights else { return Ok(None) };
        let mut needed: SmallVec<[u32; 8]> = owners.filter(|owner| self.plan.is_weight(*owner)).collect();
        if let Some(lease) = weights.cache.lease_resident(needed.iter().map(|index| weights.id(*index))) {
            return Ok(Some(lease));
        }
        // Deriving takes room for the sources too, so it goes first, while least is held.
        needed.sort_by_key(|index| self.declared(*index).storage == Storage::Weight);
        let mut lease = weights.cache.lease_with_turn();
        needed.iter().try_for_each(|index| self.obtain(weights, &mut lease, *index))?;
        lease.end_turn();
        Ok(Some(lease))
    }

    fn obtain(&self, weights: &Weights, lease: &mut Lease, index: u32) -> Result<()> {
        let id = weights.id(index);
        let Storage::Derived { launches, .. } = &self.declared(index).storage else {
            return lease.load(id).map_err(|error| self.in_call(error));
        };
        if lease.hold_if_resident(id) {
            return Ok(());
        }
        let held_before = lease.held();
        self.sources(index, launches).try_for_each(|source| self.obtain(weights, lease, source))?;
        lease.reserve(id).map_err(|error| self.in_call(error))?;
        launches.iter().try_for_each(|launch| self.launch(launch, Some(lease), |owner| owner == index))?;
        lease.publish(id, held_before);
        Ok(())
    }

    fn place(&self, index: u32, lease: Option<&Lease>) -> Result<Place> {
        let tensor = self.declared(index);
        match (&tensor.storage, &self.weights, lease) {
            (Storage::View { base, offset }, ..) => {
                let (offset, geometry) =
                    (self.bound.count(offset, "the offset", tensor)?, self.geometry(tensor)?);
                let whole = self.place(*base, lease)?;
                whole.part(offset, geometry.span).ok_or_else(|| {
                    let (shape, base) = (tuple(&geometry.shape), &self.declared(*base).name);
                    let (name, bytes) = (&tensor.name, whole.bytes);
                    self.in_call(error!(
                        Argument,
                        "the view `{name}` of shape {shape} at byte {offset} passes the end of `{base}`, which has {bytes}"
                    ))
                })
            }
            (Storage::Weight | Storage::Derived { .. }, Some(weights), Some(lease)) => {
                lease.memory(weights.id(index)).map(Place::whole).map_err(|error| self.in_call(error))
            }
            (Storage::Failures { .. }, ..) => {
                let context = &self.queue.context;
                let record = context.assertions.claim(context).map_err(|error| self.in_call(error))?;
                self.function.loaded.device.pool().borrow(record, RECORD_BYTES, None).map(Place::whole)
            }
            _ => Ok(self.found(index).expect("plans are validated").clone()),
        }
    }

    fn launch(&self, launch: &Launch, lease: Option<&Lease>, is_written: impl Fn(u32) -> bool) -> Result<()> {
        // Views, weights and the failure record get their places now. The rest have them.
        let mut made: SmallVec<[Place; 8]> = SmallVec::new();
        for operand in &launch.arguments {
            if let Operand::Tensor(index) = *operand
                && !matches!(self.declared(index).storage, Storage::Argument | Storage::Allocated)
            {
                made.push(self.place(index, lease)?);
            }
        }
        let (mut actuals, mut made) = (SmallVec::<[Actual; 12]>::new(), made.iter());
        for operand in &launch.arguments {
            actuals.push(match *operand {
                Operand::Scalar(index) => Actual::Scalar(index),
                Operand::Tensor(index) => Actual::Tensor {
                    index,
                    place: self.found(index).or_else(|| made.next()).expect("it was made"),
                    is_written: is_written(self.plan.owner(index)),
                },
            });
        }
        let (loaded, plan, bound, queue) = (&*self.function.loaded, self.plan, self.bound, self.queue);
        let recording = self.recording.as_ref();
        let launcher = Launcher { loaded, plan, bound, queue, actuals: &actuals, recording };
        launcher.launch(launch.kernel as usize).map_err(|error| self.in_call(error))
    }

    fn open_store(&mut self, path: Option<&std::path::Path>) -> Result<()> {
        let tensors =
            self.plan.stores().map(|(index, name)| Ok((name, self.geometry(self.declared(index))?)));
        let tensors = tensors.collect::<Result<Vec<_>>>()?;
        let store = match (path, tensors.first()) {
            (Some(path), Some(_)) => Store::create(&self.function.loaded.device, path, &tensors),
            (None, Some((name, _))) => {
                Err(error!(Argument, "`{name}` is stored, so name a file with `store_in`"))
            }
            (_, None) => Err(error!(Argument, "a file is named, but nothing is stored")),
        };
        self.store = Some(Box::new(store.map_err(|error| self.in_call(error))?));
        Ok(())
    }

    /// If later steps need the tensor's memory, a copy is written instead, so that they need not wait for the disk.
    fn store(&mut self, index: u32, is_needed: bool) -> Result<()> {
        let (mut tensor, pool) = (self.result(index)?, self.function.loaded.device.pool());
        let copy = is_needed.then(|| pool.allocate(tensor.place.bytes, self.queue).ok()).flatten();
        let must_wait = is_needed && copy.is_none();
        if let Some(copy) = copy {
            copy.copy_from(&tensor.place.memory, tensor.address(), self.queue)?;
            tensor.place = Place::whole(copy);
        }
        let store = self.store.as_mut().expect("a function that stores has a file");
        let outcome = store.push(tensor).and_then(|()| if must_wait { store.settle() } else { Ok(()) });
        outcome.map_err(|error| self.in_call(error))
    }

    /// Prints a kernel's log. The call has then waited, so it reports a failed assertion too.
    fn report(&self, index: u32, messages: &[wavetile_ir::log::Message]) -> Result<()> {
        let log = self.result(index)?;
        let words = log.place.memory.settle(false).and_then(|()| log.read()?.to_vec::<u64>());
        let report = wavetile_ir::log::read(messages, &words.map_err(|error| self.in_call(error))?);
        // A closed output is no reason for a call to fail.
        _ = std::io::Write::write_all(&mut std::io::stdout(), report.printed.as_bytes());
        self.queue.context.assertions.check()?;
        report.failure.map_or(Ok(()), |failure| Err(Error::new(ErrorKind::Assertion, failure)))
    }

    fn result(&self, index: u32) -> Result<Tensor> {
        let lease = self.lease([self.plan.owner(index)].into_iter())?;
        let place = self.place(index, lease.as_ref())?;
        Ok(Tensor::new(&self.function.loaded.device, place, self.geometry(self.declared(index))?))
    }
}
