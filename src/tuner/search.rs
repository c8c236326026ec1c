//! One tuning run: tries the candidates, or finds their records, and ranks them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;

use wavetile_lower::Observer;
use wavetile_runtime::internal::error;
use wavetile_target_tags::Target;

use super::entries::Entry;
use super::knobs::{Chosen, Settings};
use super::records::{Key, Outcome, Record, Records, Store};
use super::trial::{self, Bench, Trials};
use super::{Basis, Candidate, Tuner, Tuning};
use crate::compiler::{self, on_large_stack};
use crate::inputs::Inputs;
use crate::{Compilation, Device, ErrorKind, Result};

/// The device of the records that the emulator's model gave.
pub(super) const EMULATOR: &str = "emulator";
/// The largest call, by its estimate's size, that the emulator runs whole. That takes about a second.
const MOST_EMULATED: f64 = 2e6;
/// The estimate is rough, so it overrules the script's first configuration only by a margin.
const MARGIN: f64 = 0.9;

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
    let (pending, done) = (Mutex::new(items.iter().enumerate()), Mutex::new(BTreeMap::new()));
    let next = || pending.lock().expect("no worker panics").next();
    let worker = || {
        for (index, item) in std::iter::from_fn(next) {
            let result = on_large_stack(|| work(item));
            done.lock().expect("no worker panics").insert(index, result);
        }
    };
    std::thread::scope(|scope| {
        // With fewer threads it is only slower.
        (1..cores().min(items.len()))
            .for_each(|_| _ = std::thread::Builder::new().spawn_scoped(scope, worker));
        worker();
    });
    done.into_inner().expect("no worker panics").into_values().collect()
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
        let can_run = self.gpu.is_some() || self.target.architecture.name.starts_with("gfx9");
        let mut caveat = "";
        if let (true, true, [first, ..]) = (knobs.benchmarking, can_run, &entries[..]) {
            let whole = first.estimate.as_ref().is_none_or(|estimate| estimate.size <= MOST_EMULATED);
            if self.gpu.is_none() && !whole {
                caveat = "; the call is too large to emulate whole, so no output was checked";
            }
            let bench = self.gpu.map_or(Bench::Emulator { target: self.target.id(), whole }, Bench::Gpu);
            trial::refuse_invented_integers(&first.unit, &self.inputs)?;
            self.inputs.complete(&first.unit.plans[0], true)?;
            records =
                self.try_all(&entries, reference.as_ref().unwrap_or(first), bench, records, progress)?;
        }
        let (basis, costs, used) = self.costs(&entries, &records, knobs.benchmarking && can_run);
        if used.all().any(|record| entries.iter().all(|entry| entry.key.kernel != record.key.kernel)) {
            caveat = "; the records are of other code from the same script, such as an earlier release's";
        }
        self.choose(entries, costs, basis, caveat, used)
    }

    pub fn reject(&mut self, settings: &Settings, reason: String) {
        self.rejected.push(Candidate { settings: settings.clone(), cost: None, rejection: Some(reason) });
    }

    fn compile(&self, entry: &Entry) -> Result<Compilation> {
        compiler::lower(&[(self.target.clone(), entry.unit.clone())], &mut Observer::default())
    }

    /// Tries each candidate that has no record, and saves each result as it comes.
    fn try_all(
        &self,
        entries: &[Entry],
        reference: &Entry,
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
        let mut trials = Trials::new(bench, &self.inputs, self.tuner.compiler.checkpoint.as_ref())?;
        // A run that resumes, or whose knobs leave the first configuration out, compares with that all the same.
        let has_failed = |entry: &&Entry| known.get(&entry.key).is_some_and(Record::is_rejection);
        for entry in [reference].into_iter().chain(entries).filter(|entry| !has_failed(entry)) {
            if entry.key == pending[0].key || !trials.lacks_reference() {
                break;
            }
            if let Ok(compilation) = self.compile(entry) {
                trials
                    .run(&entry.unit, compilation.module(), None)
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
                let tried = compiled.and_then(|(module, loaded)| trials.run(&entry.unit, &module, loaded));
                let outcome = match &tried {
                    Ok(outcome) => outcome.clone(),
                    // Until one has passed, a fault is more likely that of the inputs, which the records must not keep.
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
                let (key, settings) = (entry.key.clone(), entry.settings.clone());
                let record = Record {
                    key,
                    outcome,
                    source: entry.source.clone(),
                    function: entry.unit.plans[0].name.clone(),
                    settings,
                };
                self.store.add(&record)?;
                records.push(record);
                progress(records.len(), entries.len());
                if let (Err(failure), Some(_)) = (tried, self.gpu)
                    && matches!(failure.kind(), ErrorKind::Fault | ErrorKind::Timeout)
                {
                    let candidate = super::describe(&entry.settings);
                    let message = format!(
                        "the candidate with {candidate} lost the device; tune again to go on without it\n{failure}"
                    );
                    return Err(error(failure.kind(), message));
                }
            }
        }
        Ok(records.into_iter().collect())
    }

    /// The best evidence that there is for each candidate, and the records that it comes from.
    fn costs(
        &self,
        entries: &[Entry],
        records: &Records,
        tried: bool,
    ) -> (Basis, Vec<Option<Outcome>>, Records) {
        // Times from this GPU, then times from another with the same target, and last the model's cycles.
        let own = self.gpu.map_or(EMULATOR, Device::name);
        let others: BTreeSet<&str> = records.all().map(|record| record.key.device.as_str()).collect();
        let mut devices: Vec<&str> = others.into_iter().filter(|device| !tried || *device == own).collect();
        devices.sort_by_key(|&device| (device == EMULATOR, device != own));
        // Of each device, the records of this very code, and else those that the same script left under another release.
        for (device, is_exact) in devices.into_iter().flat_map(|device| [(device, true), (device, false)]) {
            let find = |entry: &Entry| {
                let key = Key { device: device.to_owned(), ..entry.key.clone() };
                if is_exact { records.get(&key) } else { records.of_source(&entry.source, &key) }
            };
            let used: Records = entries.iter().filter_map(find).cloned().collect();
            if used.len() > 0 {
                let basis =
                    if device == EMULATOR { Basis::Modelled } else { Basis::Timed(device.to_owned()) };
                return (
                    basis,
                    entries.iter().map(|entry| Some(find(entry)?.outcome.clone())).collect(),
                    used,
                );
            }
        }
        let estimated = |entry: &Entry| Some(Outcome::Cycles(entry.estimate.as_ref()?.cycles as u64));
        match entries.iter().map(|entry| estimated(entry).map(Some)).collect() {
            Some(costs) => (Basis::Estimated, costs, Records::default()),
            None => (Basis::Order, vec![None; entries.len()], Records::default()),
        }
    }

    /// Ranks the candidates, and compiles the best that compiles.
    fn choose(
        mut self,
        entries: Vec<Entry>,
        costs: Vec<Option<Outcome>>,
        basis: Basis,
        caveat: &'static str,
        records: Records,
    ) -> Result<Tuning> {
        let mut ranked = Vec::new();
        for (entry, outcome) in entries.into_iter().zip(costs) {
            let favour = if ranked.is_empty() && basis == Basis::Estimated { MARGIN } else { 1.0 };
            match outcome {
                Some(Outcome::Rejected(reason)) => self.reject(&entry.settings, reason),
                Some(Outcome::Nanoseconds(cost) | Outcome::Cycles(cost)) => {
                    ranked.push((cost as f64 * favour, Some(cost), entry))
                }
                None => ranked.push((f64::INFINITY, None, entry)),
            }
        }
        ranked.sort_by(|a, b| a.0.total_cmp(&b.0));
        let mut ranked = ranked.into_iter().peekable();
        while let Some((_, cost, entry)) = ranked.next() {
            match self.compile(&entry) {
                // The estimate knows nothing of spills. A time or the model's cycles already count them.
                Ok(compilation)
                    if basis == Basis::Estimated && compilation.spills() && ranked.peek().is_some() =>
                {
                    self.reject(&entry.settings, "it spills registers".into());
                }
                Ok(compilation) => {
                    let rest = ranked.map(|(_, cost, entry)| (cost, entry));
                    let candidate = |(cost, entry): (_, Entry)| Candidate {
                        settings: entry.settings,
                        cost,
                        rejection: None,
                    };
                    let candidates =
                        [(cost, entry)].into_iter().chain(rest).map(candidate).chain(self.rejected).collect();
                    return Ok(Tuning { compilation, candidates, basis, caveat, records });
                }
                Err(failure) => self.reject(&entry.settings, first_line(&failure)),
            }
        }
        let reasons: String =
            self.rejected.iter().take(20).map(|candidate| format!("\n  {candidate}")).collect();
        let remedy = self.store.path.iter().filter(|_| records.len() > 0);
        let remedy: String =
            remedy.map(|path| format!("\nTo try them afresh, delete `{}`", path.display())).collect();
        Err(error(
            ErrorKind::Compile,
            format!("none of the {} candidates is left:{reasons}{remedy}", self.rejected.len()),
        ))
    }
}

fn first_faulted(entry: &Entry, failure: &crate::Error) -> crate::Error {
    let candidate = super::describe(&entry.settings);
    error(failure.kind(), format!("the first candidate, with {candidate}, fails on these inputs\n{failure}"))
}

/// Whether a failure would come again. Others, such as a full device, must not go in the records.
fn is_the_candidates(kind: ErrorKind) -> bool {
    matches!(
        kind,
        ErrorKind::Compile | ErrorKind::Target | ErrorKind::Argument | ErrorKind::Fault | ErrorKind::Timeout
    )
}
