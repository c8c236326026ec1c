//! One tuning run: tries the candidates, or finds their records, and ranks them.

use std::collections::BTreeSet;

use rayon::prelude::*;
use rayon::{ThreadBuilder, ThreadPoolBuilder};
use wavetile_ir::Unit;
use wavetile_ir::host::Step;
use wavetile_runtime::internal::error;
use wavetile_target_tags::{Target, Vendor};

use super::choice::{Checker, Costs};
use super::entries::Entry;
use super::knobs::{Chosen, Settings};
use super::records::{Key, Outcome, Record, Records, Store};
use super::trial::{self, Bench, Trials};
use super::{Basis, Candidate, Tuner, Tuning};
use crate::compilation::lower;
use crate::compiler::{STACK_BYTES, on_large_stack};
use crate::inputs::Inputs;
use crate::{Compilation, Device, ErrorKind, Result};

/// The device of the records that the emulator's model gave.
pub(super) const EMULATOR: &str = "emulator";
/// The largest call, by its estimate's size, that the emulator runs whole. That takes about a second.
const MOST_EMULATED: f64 = 2e6;

pub(super) struct Search<'a> {
    pub tuner: &'a Tuner,
    pub target: Target,
    pub gpu: Option<&'a Device>,
    pub store: Store,
    pub inputs: Inputs,
    pub rejected: Vec<Candidate>,
}

/// Maps over all cores, in order.
pub(super) fn in_parallel<T: Sync, U: Send>(
    items: &[T],
    work: impl Fn(&T) -> Result<U> + Sync,
) -> Vec<Result<U>> {
    // The pool is this call's own, since the global one would have no threads in a child of `fork`.
    let pool = ThreadPoolBuilder::new().num_threads(items.len().clamp(1, cores())).stack_size(STACK_BYTES);
    let mapped = pool.build_scoped(ThreadBuilder::run, |pool| {
        pool.install(|| items.par_iter().with_max_len(1).map(&work).collect())
    });
    mapped.unwrap_or_else(|cause| {
        items
            .iter()
            .map(|_| Err(error(ErrorKind::OutOfMemory, format!("cannot start a thread: {cause}"))))
            .collect()
    })
}

fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

pub(super) fn first_line(failure: &crate::Error) -> String {
    failure.to_string().lines().next().unwrap_or_default().to_owned()
}

impl Search<'_> {
    pub fn run(
        mut self,
        space: &[Settings],
        knobs: &Chosen,
        progress: &mut dyn FnMut(usize, usize),
    ) -> Result<Tuning> {
        let (entries, reference) = self.entries(space, knobs)?;
        let mut records = self.store.read()?;
        // The emulator's cycle model is one of CDNA.
        let can_model = cfg!(feature = "emulator") && self.target.architecture.name.starts_with("gfx9");
        let can_time = knobs.benchmarking && (self.gpu.is_some() || can_model);
        let is_small = entries
            .first()
            .is_none_or(|first| first.estimate.as_ref().is_none_or(|it| it.size <= MOST_EMULATED));
        let emulator = |whole| Bench::Emulator { target: self.target.id(), whole };
        let timer = self.gpu.map_or(emulator(is_small), Bench::Gpu);
        let mut bench = match self.gpu {
            Some(gpu) if knobs.benchmarking => Ok(Bench::Gpu(gpu)),
            _ if self.target.architecture.vendor != Vendor::Amd || cfg!(not(feature = "emulator")) => {
                Err("that takes benchmarking, on its GPU".to_owned())
            }
            _ if !knobs.benchmarking && !is_small => Err("a call of this size takes benchmarking".to_owned()),
            _ => Ok(emulator(true)),
        };
        if let Some(first) = entries.first().filter(|_| can_time || bench.is_ok() && !self.tuner.is_trusted) {
            match self.complete_inputs(&first.unit) {
                Err(failure) if knobs.benchmarking => return Err(failure),
                Err(failure) => bench = Err(first_line(&failure)),
                Ok(()) => {}
            }
        }
        let in_order = || reference.iter().chain(&entries);
        if can_time && !entries.is_empty() {
            records = self.try_all(&entries, in_order(), timer, records, progress)?;
        }
        let mut costs = self.costs(&entries, &records, can_time);
        if costs.records.all().any(|record| entries.iter().all(|entry| entry.key.kernel != record.key.kernel))
        {
            costs.caveat +=
                "; the records are of other code from the same script, such as an earlier release's";
        } else if can_time && self.gpu.is_none() && !is_small {
            let checked = if self.tuner.is_trusted { "no output" } else { "only the best" };
            costs.caveat += &format!("; the call is too large to emulate whole, so {checked} was checked");
        }
        let is_compared = !self.tuner.is_trusted && self.tuner.judge.is_none();
        let first = in_order()
            .filter(|entry| is_compared && !records.get(&entry.key).is_some_and(Record::is_rejection))
            .find_map(|entry| Some((entry, self.compile(entry).ok()?)));
        self.choose(&entries, costs, &Checker { bench, first, remembers: knobs.benchmarking })
    }

    /// Makes up the inputs that are not given.
    fn complete_inputs(&mut self, unit: &Unit) -> Result<()> {
        trial::refuse_invented_integers(unit, &self.inputs)?;
        self.inputs.complete(&unit.plans[0], true)?;
        // The user's check expects the outputs of the given inputs, and an assertion may hold only for those.
        let asserts = unit.plans[0].failures().is_some()
            || unit.plans[0].steps.iter().any(|step| matches!(step, Step::Report { .. }));
        if self.tuner.judge.is_some() || asserts { Ok(()) } else { self.inputs.vary_constants() }
    }

    pub fn reject(&mut self, settings: &Settings, reason: String) {
        self.rejected.push(Candidate { settings: settings.clone(), cost: None, rejection: Some(reason) });
    }

    pub fn compile(&self, entry: &Entry) -> Result<Compilation> {
        self.lower(entry.unit.clone())
    }

    pub fn lower(&self, unit: Unit) -> Result<Compilation> {
        self.tuner.go_on()?;
        on_large_stack(|| lower([(self.target.clone(), unit)]))
    }

    /// Tries each candidate that has no record, and saves each result as it comes. They are compared with the first of
    /// the `references` that runs.
    fn try_all<'e>(
        &self,
        entries: &[Entry],
        references: impl Iterator<Item = &'e Entry>,
        bench: Bench,
        known: Records,
        progress: &mut dyn FnMut(usize, usize),
    ) -> Result<Records> {
        let mut records: Vec<Record> =
            entries.iter().filter_map(|entry| known.get(&entry.key).cloned()).collect();
        let mut pending: Vec<&Entry> =
            entries.iter().filter(|entry| known.get(&entry.key).is_none()).collect();
        progress(records.len(), entries.len());
        if pending.is_empty() {
            return Ok(known);
        }
        let mut trials = Trials::new(bench, &self.inputs, self.tuner)?;
        // A run that resumes, or whose knobs leave the first configuration out, compares with that all the same.
        let has_failed = |entry: &&Entry| known.get(&entry.key).is_some_and(Record::is_rejection);
        for entry in references.filter(|entry| !has_failed(entry)) {
            if entry.key == pending[0].key || !trials.lacks_reference() {
                break;
            }
            if let Ok(compilation) = self.compile(entry) {
                trials
                    .check(&entry.unit, compilation.module())
                    .map_err(|failure| first_faulted(entry, &failure))?;
            }
        }
        // Nothing compiles while a candidate is timed.
        while !pending.is_empty() {
            let batch: Vec<&Entry> = pending.drain(..pending.len().min(2 * cores())).collect();
            let compiled = in_parallel(&batch, |entry| {
                let module = self.compile(entry)?.into_module();
                let loaded =
                    self.gpu.map(|gpu| gpu.load(&module)?.function(&entry.unit.plans[0].name)).transpose()?;
                Ok((module, loaded))
            });
            for (entry, compiled) in batch.into_iter().zip(compiled) {
                self.tuner.go_on()?;
                let tried = compiled.and_then(|(module, loaded)| trials.run(&entry.unit, &module, loaded));
                // A run that was cut short says nothing of its candidate.
                self.tuner.go_on()?;
                let outcome = match &tried {
                    Ok(outcome) => outcome.clone(),
                    // Until some candidate has passed, the inputs are the likelier cause of a fault, so it is not recorded.
                    Err(failure)
                        if failure.kind() == ErrorKind::Fault && records.iter().all(Record::is_rejection) =>
                    {
                        return Err(first_faulted(entry, failure));
                    }
                    Err(failure) if is_the_candidates(failure.kind()) => {
                        Outcome::Rejected(first_line(failure))
                    }
                    Err(failure) => return Err(failure.clone()),
                };
                let record = entry.record(outcome, trials.compares());
                // The user's check may answer differently next time.
                if self.tuner.judge.is_none() || !matches!(tried, Ok(Outcome::Rejected(_))) {
                    self.store.add(&record)?;
                }
                records.push(record);
                progress(records.len(), entries.len());
                if let (Err(failure), Some(_)) = (&tried, self.gpu) {
                    self.survive(entry, failure)?;
                }
            }
        }
        Ok(records.into_iter().collect())
    }

    /// Fails if a candidate's failure on the GPU has lost it.
    pub fn survive(&self, entry: &Entry, failure: &crate::Error) -> Result<()> {
        if !matches!(failure.kind(), ErrorKind::Fault | ErrorKind::Timeout) {
            return Ok(());
        }
        let candidate = super::describe(&entry.settings);
        let message = format!(
            "the candidate with {candidate} lost the device; tune again to go on without it\n{failure}"
        );
        Err(error(failure.kind(), message))
    }

    fn costs(&self, entries: &[Entry], records: &Records, tried: bool) -> Costs {
        let costs = |basis, outcomes, records| Costs { basis, outcomes, records, caveat: String::new() };
        // Times from this GPU, then times from another with the same target, and last the model's cycles.
        let own = self.gpu.map_or(EMULATOR, Device::name);
        let others: BTreeSet<&str> = records.all().map(|record| record.key.device.as_str()).collect();
        let mut devices: Vec<&str> = others.into_iter().filter(|device| !tried || *device == own).collect();
        devices.sort_by_key(|&device| (device == EMULATOR, device != own));
        // For each device, prefer records of this exact code to those of the same script under another release.
        for (device, is_exact) in devices.into_iter().flat_map(|device| [(device, true), (device, false)]) {
            let find = |entry: &Entry| {
                let key = Key { device: device.to_owned(), ..entry.key.clone() };
                if is_exact { records.get(&key) } else { records.of_source(&entry.source, &key) }
            };
            let used: Records = entries.iter().filter_map(find).cloned().collect();
            if used.len() > 0 {
                let basis =
                    if device == EMULATOR { Basis::Modelled } else { Basis::Timed(device.to_owned()) };
                return costs(
                    basis,
                    entries.iter().map(|entry| Some(find(entry)?.outcome.clone())).collect(),
                    used,
                );
            }
        }
        let estimated = |entry: &Entry| Some(Outcome::Cycles(entry.estimate.as_ref()?.cycles as u64));
        match entries.iter().map(|entry| estimated(entry).map(Some)).collect() {
            Some(outcomes) => costs(Basis::Estimated, outcomes, Records::default()),
            None => costs(Basis::Order, vec![None; entries.len()], Records::default()),
        }
    }
}

pub(super) fn first_faulted(entry: &Entry, failure: &crate::Error) -> crate::Error {
    let candidate = super::describe(&entry.settings);
    error(failure.kind(), format!("the first candidate, with {candidate}, fails on these inputs\n{failure}"))
}

/// Whether a failure would come again. Others, such as a full device, must not go in the records.
pub(super) fn is_the_candidates(kind: ErrorKind) -> bool {
    matches!(
        kind,
        ErrorKind::Compile | ErrorKind::Target | ErrorKind::Argument | ErrorKind::Fault | ErrorKind::Timeout
    )
}
