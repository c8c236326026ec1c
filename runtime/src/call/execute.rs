//! Runs the steps of a plan: finds memory for its tensors, brings in its weights, and launches its kernels.

use std::cell::RefCell;
use std::sync::Arc;

use smallvec::{SmallVec, smallvec};
use wavetile_ir::bind::{Bound, tuple};
use wavetile_ir::host::{self, Launch, Plan, Step, Storage};

use super::Outputs;
use super::check::Checked;
use super::graphs::GraphCache;
use super::launch::{MAP_ALIGN, Operands, Packed, PreparedLaunch};
use super::prepare::Prepared;
use super::recording::Recording;
use crate::error::error;
use crate::lender::Lender;
use crate::memory::Block;
use crate::stream::Queue;
use crate::tensor::{Geometry, Place};
use crate::weights::{Cache, Lease, Store, WeightId};
use crate::{Args, Device, Error, ErrorKind, Function, Params, Result, Tensor};

#[inline]
pub(super) fn run(checked: &Checked, args: &Args, queue: &Arc<Queue>, results: &mut Outputs) -> Result<()> {
    let mut execution = Execution::new(checked, args.lender, queue);
    if let Some(params) = checked.params {
        args.store.iter().try_for_each(|path| params.checkpoint().spare(path))?;
        execution.bind_weights(params)?;
    }
    if args.store.is_some() || checked.prepared.stores {
        execution.open_store(args.store)?;
    }
    match &checked.function.graphs {
        Some(graphs) => execution.replay(graphs)?,
        None => execution.steps(None)?,
    }
    if let Some(store) = execution.store.take() {
        // What a failed call computed must not take the old file's place.
        if queue.context.assertions.own().is_some() {
            queue.drain().and_then(|()| queue.context.assertions.check())?;
        }
        store.finish().map_err(|error| execution.in_call(error))?;
    }
    execution.results(results)
}

/// The launches of a call that has no weights and never waits.
pub(super) fn record(checked: &Checked, queue: &Arc<Queue>) -> Result<Recording> {
    Execution::new(checked, None, queue).record(None)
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
struct Execution<'a> {
    function: &'a Function,
    prepared: &'a Prepared,
    bound: &'a Bound<'a>,
    given: &'a [Option<&'a Tensor>],
    plan: &'a Plan,
    device: &'a Device,
    queue: &'a Arc<Queue>,
    /// For each allocation among the steps so far, its memory while that is needed.
    places: SmallVec<[Option<Place>; 8]>,
    weights: Option<Weights<'a>>,
    recording: Option<RefCell<Recording>>,
    store: Option<Box<Store>>,
    lender: Option<&'a dyn Lender>,
    /// Small blocks of the lender's, for later steps.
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

impl<'a> Execution<'a> {
    #[inline]
    fn new(checked: &'a Checked, lender: Option<&'a dyn Lender>, queue: &'a Arc<Queue>) -> Execution<'a> {
        Execution {
            function: checked.function,
            prepared: checked.prepared,
            bound: &checked.bound,
            given: &checked.given,
            plan: checked.plan,
            device: &checked.function.loaded.device,
            queue,
            places: SmallVec::new(),
            weights: None,
            recording: None,
            store: None,
            lender,
            kept: Spare::default(),
        }
    }

    #[inline]
    fn results(&mut self, results: &mut Outputs) -> Result<()> {
        for (position, &index) in (1..).zip(&self.plan.results) {
            if let Some(given) = self.given[index as usize] {
                results.0.push(given.clone());
            } else if position == self.plan.results.len()
                && let Some(place) = self.take(index)
            {
                // No later result can be a view of the last, so move its memory in place of cloning the reference.
                results.0.push(Tensor::new(self.device, place, self.geometry(self.declared(index))?));
            } else {
                results.0.push(self.result(index)?);
            }
        }
        Ok(())
    }

    #[inline]
    fn declared(&self, index: u32) -> &'a host::Tensor {
        &self.plan.tensors[index as usize]
    }

    /// The memory of an argument or an allocated tensor.
    #[inline]
    fn found(&self, index: u32) -> Option<&Place> {
        let given = self.given[index as usize].map(|tensor| &tensor.place);
        given.or_else(|| self.places.get(self.prepared.slots[index as usize])?.as_ref())
    }

    #[inline]
    fn take(&mut self, index: u32) -> Option<Place> {
        self.places.get_mut(self.prepared.slots[index as usize])?.take()
    }

    fn in_call(&self, error: Error) -> Error {
        super::in_call(self.plan, error)
    }

    #[inline]
    fn geometry(&self, tensor: &host::Tensor) -> Result<Geometry> {
        Geometry::declared(tensor, self.bound)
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
    fn replay(&mut self, graphs: &GraphCache) -> Result<()> {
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
        let recording = self.record(held.as_ref())?;
        graphs.launch(recording, self.queue).map_err(|error| self.in_call(error))
    }

    fn record(&mut self, held: Option<&Lease>) -> Result<Recording> {
        self.recording = Some(RefCell::default());
        self.steps(held)?;
        Ok(self.recording.take().expect("it was just made").into_inner())
    }

    /// `held` has all the weights, so that prefetches and releases have nothing to do.
    #[inline(always)]
    fn steps(&mut self, held: Option<&Lease>) -> Result<()> {
        let prepared = self.prepared;
        let last_steps = &prepared.last_steps;
        let mut launches = prepared.launches.iter().enumerate();
        let mut prefetches = Vec::new();
        for (position, step) in self.plan.steps.iter().enumerate() {
            match step {
                Step::Allocate(index) => {
                    let is_needed =
                        self.given[*index as usize].is_none() && last_steps[*index as usize] != position;
                    let place = if is_needed { Some(self.allocate(self.declared(*index))?) } else { None };
                    self.places.push(place);
                }
                Step::Launch(launch) => {
                    let mut lease = None;
                    if held.is_none() && self.weights.is_some() {
                        lease = self.lease(self.plan.owners(launch))?;
                    }
                    let (number, ready) = launches.next().expect("each was prepared");
                    self.launch(number, ready, held.or(lease.as_ref()))?;
                    prepared.retired[number].iter().for_each(|owner| self.retire(*owner));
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
                    // Consecutive prefetches go as one batch, so that one does not evict what the next wants.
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
        let Some(place) = self.take(owner) else { return };
        match (self.lender, &mut self.recording) {
            (Some(lender), _) if place.memory.bytes > MOST_KEPT_BYTES => lender.take_back(place.address),
            (Some(_), _) => self.kept.0.push(place.memory),
            (None, Some(recording)) => recording.get_mut().spare.0.push(place.memory),
            (None, None) => {}
        }
    }

    #[inline]
    fn allocate(&mut self, tensor: &host::Tensor) -> Result<Place> {
        let bytes = Geometry::declared_span(tensor, self.bound)?;
        let spare =
            self.recording.as_mut().map_or(&mut self.kept, |recording| &mut recording.get_mut().spare);
        if let Some(place) = spare.take(bytes) {
            return Ok(place);
        }
        self.fresh(bytes, &tensor.name)
    }

    #[inline]
    fn fresh(&self, bytes: u64, name: &str) -> Result<Place> {
        let pool = self.device.pool();
        let attempt = || match self.lender {
            Some(lender) => pool.borrow(lender.lend(bytes)?, bytes, None),
            None => pool.allocate(bytes, self.queue),
        };
        let memory = attempt().or_else(|error| match &self.weights {
            Some(weights) if error.kind() == ErrorKind::OutOfMemory => weights.cache.make_room_for(attempt),
            _ => Err(error),
        });
        let in_context = |error: Error| self.in_call(error.during(format_args!("allocating `{name}`")));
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
        // A derived weight needs room for its sources too, so obtain those first, while the lease holds least.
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
        for (number, launch) in self.prepared.derivations.get(&index).into_iter().flatten().enumerate() {
            self.launch(number, launch, Some(lease))?;
        }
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
            _ => Ok(self.found(index).expect("plans are validated").clone()),
        }
    }

    /// `number` is its place among the steps' launches, for a recording. Nothing is derived while one is made.
    #[inline(always)]
    fn launch(&self, number: usize, launch: &PreparedLaunch, lease: Option<&Lease>) -> Result<()> {
        if launch.transient.is_empty() {
            return self.launch_with(number, launch, &[]);
        }
        let transient = launch.transient.iter().map(|index| self.place(*index, lease));
        self.launch_with(number, launch, &transient.collect::<Result<SmallVec<[Place; 8]>>>()?)
    }

    fn launch_with(&self, number: usize, launch: &PreparedLaunch, transient: &[Place]) -> Result<()> {
        let mut transient = transient.iter();
        let mut stand_in = None;
        let scratch;
        let mut places = SmallVec::<[(&Place, bool); 16]>::new();
        for &(index, is_written) in &launch.tensors {
            places.push((self.found(index).or_else(|| transient.next()).expect("it was placed"), is_written));
        }
        let context = &self.queue.context;
        let record = launch.failure_record(context).map_err(|error| self.in_call(error))?;
        let operands = Operands { bound: self.bound, places: &places, record };
        let mut packed = Packed::default();
        let choice = launch.pack(&operands, context, &mut packed, || self.stand_in(&mut stand_in));
        let Some(choice) = choice.map_err(|error| self.in_call(error))? else { return Ok(()) };
        if let Some(place) = &stand_in {
            places.push((place, true));
        }
        scratch = match launch.scratch_bytes(choice) {
            0 => None,
            bytes => Some(self.scratch(bytes)?),
        };
        if let Some(place) = &scratch {
            launch.put_scratch(choice, &mut packed, place.address);
            places.push((place, true));
        }
        if let Some(recording) = &self.recording {
            let mut recording = recording.borrow_mut();
            recording.touched.extend(places.iter().map(|(place, writes)| (place.memory.clone(), *writes)));
            recording.spare.0.extend(scratch.iter().map(|place| place.memory.clone()));
            return launch.in_parts(choice, &mut packed, |part, packed| {
                recording.launches.push(number, part, packed);
                Ok(())
            });
        }
        launch.in_parts(choice, &mut packed, |part, packed| {
            let dispatch = launch.dispatch(part, packed.bytes());
            let ticket = self.queue.submit(&places, |driver| driver.launch(&dispatch, self.queue.raw));
            let ticket = ticket.map_err(|error| self.in_call(launch.in_kernel(part, error)))?;
            self.function.loaded.uses.note(self.queue, ticket, false);
            Ok(())
        })?;
        if let Some((lender, place)) = self.lender.zip(scratch.as_ref()) {
            lender.take_back(place.address);
        }
        Ok(())
    }

    /// Memory for the tiles that a kernel has spilled.
    #[cold]
    fn scratch(&self, bytes: u64) -> Result<Place> {
        let spare = self.recording.as_ref().and_then(|recording| recording.borrow_mut().spare.take(bytes));
        spare.map_or_else(|| self.fresh(bytes, "scratch"), Ok)
    }

    /// The address of some zeros, for the tensor maps of empty tensors.
    #[cold]
    fn stand_in(&self, made: &mut Option<Place>) -> Result<u64> {
        if made.is_none() {
            made.insert(Place::whole(self.device.pool().allocate(MAP_ALIGN, self.queue)?))
                .memory
                .clear(self.queue)?;
        }
        Ok(made.as_ref().map_or(0, |place| place.address))
    }

    fn open_store(&mut self, path: Option<&std::path::Path>) -> Result<()> {
        let tensors =
            self.plan.stores().map(|(index, name)| Ok((name, self.geometry(self.declared(index))?)));
        let tensors = tensors.collect::<Result<Vec<_>>>()?;
        let store = match (path, tensors.first()) {
            (Some(path), Some(_)) => Store::create(self.device, path, &tensors),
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
        let (mut tensor, pool) = (self.result(index)?, self.device.pool());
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
        report.failure.map_or(Ok(()), |failure| Err(Error::placed(ErrorKind::Assertion, &failure)))
    }

    fn result(&self, index: u32) -> Result<Tensor> {
        let lease = self.lease([self.plan.owner(index)].into_iter())?;
        let place = self.place(index, lease.as_ref())?;
        Ok(Tensor::new(self.device, place, self.geometry(self.declared(index))?))
    }
}
