//! Makes the candidates of a tuning run, and rules out those that need not be compiled.

use std::collections::{BTreeMap, BTreeSet};

use wavetile_ir::Unit;

use super::knobs::{Chosen, Settings};
use super::records::{Key, Outcome, Record};
use super::search::{EMULATOR, Search, first_line, in_parallel};
use super::{Tuner, estimate, identity, resources};
use crate::compiler::on_large_stack;
use crate::{Constant, Device, Result};

/// A candidate that has not been ruled out.
pub(super) struct Entry {
    pub settings: Settings,
    pub unit: Unit,
    pub key: Key,
    /// As in a [`Record`].
    pub source: String,
    /// The call's dynamic sizes and integer scalars.
    pub sizes: BTreeMap<String, i64>,
    pub estimate: Option<estimate::Estimate>,
    workspace: u64,
    /// Why its tiles, as they are written, are too large for the device.
    excess: Option<String>,
}

impl Entry {
    pub fn record(&self, outcome: Outcome, is_checked: bool) -> Record {
        Record {
            key: self.key.clone(),
            sizes: (is_checked && !matches!(outcome, Outcome::Rejected(_))).then(|| self.sizes.clone()),
            outcome,
            source: self.source.clone(),
            function: self.unit.plans[0].name.clone(),
            settings: self.settings.clone(),
        }
    }
}

impl Search<'_> {
    fn translate(&self, settings: &Settings) -> Result<Unit> {
        self.tuner.go_on()?;
        let Tuner { compiler, source, .. } = self.tuner;
        let define = |compiler: crate::Compiler, (name, text): (&String, &String)| {
            compiler.define(name, Constant::parse(text))
        };
        let compiler = settings.iter().fold(compiler.clone(), define);
        compiler.translate(source, &self.tuner.functions(), &self.target, self.inputs.known())
    }

    /// A candidate that suits the inputs. With no `reference`, it is its own.
    fn entry(&mut self, settings: &Settings, unit: Unit, reference: Option<&Entry>) -> Result<Entry> {
        let plan = &unit.plans[0];
        self.inputs.admit(plan, true)?;
        let (workspace, sizes, estimate) = self.inputs.with_bound(plan, |bound| {
            let sizes = (0..)
                .zip(&plan.scalars)
                .filter_map(|(n, scalar)| Some((scalar.name.clone(), bound.integer(n)?)));
            Ok((
                resources::workspace_bytes(plan, bound)?,
                sizes.collect::<BTreeMap<_, _>>(),
                estimate::of_call(&unit, bound, &self.target),
            ))
        })?;
        let excess =
            unit.kernels.iter().find_map(|kernel| resources::excess(kernel, self.target.architecture));
        let rounded =
            |size: i64| (size.unsigned_abs().next_power_of_two() as i64).wrapping_mul(size.signum());
        let bucket = sizes.iter().map(|(name, &size)| (name.clone(), rounded(size))).collect();
        let kernel =
            identity::kernel(self.tuner, &unit, reference.map_or(&unit, |reference| &reference.unit));
        let device = self.gpu.map_or(EMULATOR, Device::name).to_owned();
        let (key, settings) = (Key { kernel, target: self.target.id(), bucket, device }, settings.clone());
        let source = identity::source(self.tuner, &settings, &unit);
        Ok(Entry { settings, unit, key, source, sizes, estimate, workspace, excess })
    }

    /// The distinct candidates that could fit, and the first configuration that could, whatever the knobs say.
    pub fn entries(&mut self, space: &[Settings], knobs: &Chosen) -> Result<(Vec<Entry>, Option<Entry>)> {
        let mut space: Vec<Settings> = space.to_vec();
        space
            .iter_mut()
            .for_each(|settings| settings.retain(|name, _| !self.tuner.compiler.defines.contains_key(name)));
        let mut first = None;
        let fitting = space.iter().find_map(|settings| {
            let entry = self.entry(settings, on_large_stack(|| self.translate(settings)).ok()?, None).ok()?;
            if entry.excess.is_none() {
                return Some(entry);
            }
            first.get_or_insert(entry);
            None
        });
        let reference = fitting.or(first);
        space.iter_mut().for_each(|settings| settings.extend(knobs.pinned.clone()));
        let mut seen = BTreeSet::new();
        space.retain(|settings| seen.insert(settings.clone()));
        let units = in_parallel(&space, |settings| self.translate(settings));
        let made: Vec<_> = space
            .iter()
            .zip(units)
            .map(|(settings, unit)| self.entry(settings, unit?, reference.as_ref()))
            .collect();
        if let Some(Err(failure)) = made.first().filter(|_| made.iter().all(Result::is_err)) {
            return Err(failure.clone());
        }
        let mut entries = Vec::<Entry>::new();
        // The compiler fits any kernel in, at a cost that is worth paying only if every candidate needs it.
        let any_fits = made.iter().flatten().any(|entry| entry.excess.is_none());
        for (settings, entry) in space.iter().zip(made) {
            match entry {
                Err(failure) => self.reject(settings, first_line(&failure)),
                Ok(Entry { excess: Some(excess), .. }) if any_fits => self.reject(settings, excess),
                Ok(Entry { workspace, .. }) if workspace > knobs.workspace_limit => {
                    self.reject(settings, format!("needs a workspace of {workspace} bytes"))
                }
                Ok(entry) if entries.iter().all(|other| other.key != entry.key) => entries.push(entry),
                Ok(_) => {}
            }
        }
        Ok((entries, reference))
    }
}
