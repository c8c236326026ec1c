//! Takes the best candidate that is right at this very call's sizes, and keeps its code to those sizes.
//!
//! A record ranks a candidate for a whole bucket, but a check says nothing of any size but its own: `n // block`
//! workgroups are right for 1,024 elements and wrong for 1,016.

use std::collections::VecDeque;

use wavetile_ir::host::{Operand, Plan};
use wavetile_ir::{Requirement, Size, SizeOp, Unit};
use wavetile_runtime::internal::{self, error};

use super::entries::Entry;
use super::records::{Outcome, Records};
use super::search::{Search, first_faulted, first_line, is_the_candidates};
use super::trial::{Bench, Trials};
use super::{Basis, Candidate, Tuning};
use crate::{Compilation, ErrorKind, Result};

/// The estimate is rough, so it overrules the script's first configuration only by a margin.
const MARGIN: f64 = 0.9;

/// The best evidence that there is of each candidate's speed.
pub(super) struct Costs {
    pub basis: Basis,
    pub outcomes: Vec<Option<Outcome>>,
    /// Those that it comes from.
    pub records: Records,
    pub caveat: String,
}

/// How a candidate is checked.
pub(super) struct Checker<'a> {
    /// Where it can run, or why it can run nowhere.
    pub bench: Result<Bench<'a>, String>,
    /// The configuration that the others are compared with.
    pub first: Option<(&'a Entry, Compilation)>,
    /// Whether the records are told of one that is wrong.
    pub remembers: bool,
}

impl Search<'_> {
    /// Ranks the candidates, and compiles the best that compiles and is right.
    pub fn choose(&self, entries: &[Entry], costs: Costs, checker: &Checker) -> Result<Tuning> {
        let Costs { basis, outcomes, records, mut caveat } = costs;
        let (mut ranked, mut rejected) = (Vec::new(), self.rejected.clone());
        let candidate =
            |entry: &Entry, cost, rejection| Candidate { settings: entry.settings.clone(), cost, rejection };
        for (entry, outcome) in entries.iter().zip(outcomes) {
            let favour = if ranked.is_empty() && basis == Basis::Estimated { MARGIN } else { 1.0 };
            match outcome {
                Some(Outcome::Rejected(reason)) => rejected.push(candidate(entry, None, Some(reason))),
                Some(Outcome::Nanoseconds(cost) | Outcome::Cycles(cost)) => {
                    ranked.push((cost as f64 * favour, Some(cost), entry))
                }
                None => ranked.push((f64::INFINITY, None, entry)),
            }
        }
        ranked.sort_by(|a, b| a.0.total_cmp(&b.0));
        // The user's check may answer differently next time, so its rejections are not saved.
        let records: Records =
            records.all().filter(|it| self.tuner.judge.is_none() || !it.is_rejection()).cloned().collect();
        // Each is with whether it has been put off, behind those whose tiles fit in shared memory as they are.
        let mut ranked: VecDeque<_> =
            ranked.into_iter().map(|(_, cost, entry)| (false, cost, entry)).collect();
        let mut trials = None;
        while let Some((is_put_off, cost, entry)) = ranked.pop_front() {
            self.tuner.go_on()?;
            let is_vouched = self.is_vouched(entry, &records, checker);
            let compiled = match &checker.bench {
                Err(why) if !is_vouched => {
                    rejected.push(candidate(
                        entry,
                        cost,
                        Some(format!("it was not checked at these sizes: {why}")),
                    ));
                    continue;
                }
                _ => self.compile(entry).map_err(|failure| first_line(&failure)),
            };
            // The estimate knows nothing of spills. A time or the model's cycles already count them.
            let can_put_off = basis == Basis::Estimated && !is_put_off && !ranked.is_empty();
            let can_pass_over = can_put_off && ranked.iter().any(|(is_put_off, ..)| !is_put_off);
            let is_needed =
                checker.bench.is_err() && checker.first.as_ref().is_some_and(|it| it.0.key == entry.key);
            let verdict = match compiled {
                Ok(compilation) if can_put_off && compilation.is_squeezed => {
                    ranked.push_back((true, cost, entry));
                    continue;
                }
                Ok(compilation) if can_pass_over && !is_needed && compilation.spills() => {
                    Err("it spills registers".to_owned())
                }
                Ok(compilation) if !is_vouched => {
                    self.check(entry, &compilation, checker, &mut trials)?.map_or(Ok(compilation), Err)
                }
                other => other,
            };
            match verdict {
                Ok(compilation) => {
                    let compilation = self.confined(entry, checker, &mut caveat)?.unwrap_or(compilation);
                    let left = [(cost, entry)]
                        .into_iter()
                        .chain(ranked.into_iter().map(|(_, cost, entry)| (cost, entry)));
                    let candidates =
                        left.map(|(cost, entry)| candidate(entry, cost, None)).chain(rejected).collect();
                    return Ok(Tuning { compilation, candidates, basis, caveat, records });
                }
                Err(reason) => rejected.push(candidate(entry, None, Some(reason))),
            }
        }
        let reasons: String = rejected.iter().take(20).map(|candidate| format!("\n  {candidate}")).collect();
        let remedy = self.store.path.iter().filter(|_| records.all().any(|record| record.is_rejection()));
        let remedy: String =
            remedy.map(|path| format!("\nTo try them afresh, delete `{}`", path.display())).collect();
        Err(error(
            ErrorKind::Compile,
            format!("none of the {} candidates is left:{reasons}{remedy}", rejected.len()),
        ))
    }

    /// Whether a candidate needs no check now.
    fn is_vouched(&self, entry: &Entry, records: &Records, checker: &Checker) -> bool {
        let was_checked = || {
            records
                .all()
                .any(|it| it.key.kernel == entry.key.kernel && it.sizes.as_ref() == Some(&entry.sizes))
        };
        let is_first = checker.first.as_ref().is_some_and(|(first, _)| first.key == entry.key);
        self.tuner.is_trusted || self.tuner.judge.is_none() && (is_first || was_checked())
    }

    /// Runs a candidate, and says what is wrong with it.
    fn check<'a>(
        &'a self,
        entry: &Entry,
        compilation: &Compilation,
        checker: &Checker<'a>,
        trials: &mut Option<Trials<'a>>,
    ) -> Result<Option<String>> {
        let trials = match trials {
            Some(trials) => trials,
            None => {
                let bench = checker.bench.clone().expect("the caller has seen that there is one");
                let trials = trials.insert(Trials::new(bench, &self.inputs, self.tuner)?);
                if let Some((first, compilation)) = &checker.first {
                    trials
                        .check(&first.unit, compilation.module())
                        .map_err(|it| first_faulted(first, &it))?;
                }
                trials
            }
        };
        let checked = trials.check(&entry.unit, compilation.module());
        self.tuner.go_on()?;
        let reason = match &checked {
            Ok(None) => return Ok(None),
            Ok(Some(reason)) => reason.clone(),
            Err(failure) if is_the_candidates(failure.kind()) => first_line(failure),
            Err(failure) => return Err(failure.clone()),
        };
        if checker.remembers && self.tuner.judge.is_none() {
            self.store.add(&entry.record(Outcome::Rejected(reason.clone()), false))?;
        }
        if let (Err(failure), Ok(Bench::Gpu(_))) = (&checked, &checker.bench) {
            self.survive(entry, failure)?;
        }
        Ok(Some(reason))
    }

    /// The candidate's code for the sizes where it was checked. At any others the first configuration runs, if
    /// both are one launch with the same arguments, and otherwise the call is refused. `None` if it needs no limit.
    fn confined(&self, entry: &Entry, checker: &Checker, caveat: &mut String) -> Result<Option<Compilation>> {
        let is_needed =
            |first: &Entry| self.tuner.confines && first.key != entry.key && !entry.sizes.is_empty();
        let Some((first, _)) = checker.first.as_ref().filter(|(first, _)| is_needed(first)) else {
            return Ok(None);
        };
        let (plan, fallback) = (&entry.unit.plans[0], &first.unit.plans[0]);
        // That the plan's scalar `index` is as it was, in terms of a variable of the plan or of a launch.
        let pinned = |variable: u32, index: u32| {
            let name = &plan.scalars[index as usize].name;
            let size = *entry.sizes.get(name)?;
            let holds = Size::op(SizeOp::Eq, Size::Var(variable), Size::Const(size));
            Some(Requirement { holds, text: format!("{name} == {size}") })
        };
        let sizes: Vec<_> = (0..plan.scalars.len() as u32).filter_map(|index| pinned(index, index)).collect();
        let place = sizes.iter().map(|size| size.text.as_str()).collect::<Vec<_>>().join(" and ");
        let is_alike = Plan { requires: fallback.requires.clone(), ..plan.clone() } == *fallback
            && entry.unit.sources == first.unit.sources;
        let launches: Vec<_> = plan.all_launches().collect();
        let (true, [(launch, _)], [own], [other]) =
            (is_alike, &launches[..], &entry.unit.kernels[..], &first.unit.kernels[..])
        else {
            *caveat += &format!(
                "; the best was checked only where {place}, so it refuses other calls unless it is trusted"
            );
            let mut unit = entry.unit.clone();
            unit.plans[0].requires.extend(sizes);
            return self.lower(unit).map(Some);
        };
        *caveat += &format!(
            "; the best was checked only where {place}, so the first runs elsewhere unless it is trusted"
        );
        let both = self.lower(Unit { kernels: vec![other.clone(), own.clone()], ..first.unit.clone() })?;
        let mut code = internal::codes(both.module())[0].clone();
        let mut entries = code.kernels.pop().expect("there are two");
        for (variable, operand) in (0..).zip(&launch.arguments) {
            if let Operand::Scalar(index) = *operand {
                entries.iter_mut().for_each(|entry| entry.requires.extend(pinned(variable, index)));
            }
        }
        // A launch takes the first specialization whose conditions hold.
        code.kernels[0].splice(..0, entries);
        Ok(Some(both.with_module(internal::module(vec![fallback.clone()], vec![code])?)))
    }
}
