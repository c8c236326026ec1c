//! Carries what a run-time loop changes from each iteration to the next, and out of the loop.
//!
//! The body is built as if nothing changed. If it has read a name that it goes on to change, it is built again, with
//! that name read from a variable, until the variables and their types are settled.
//!
//! ```text
//! s = 0.0                          variable = 0.0
//! for t in range(n):       ->      for t in range(n):
//!     s += x[t]                        variable = variable + x[t]
//! ```

use rustc_hash::FxHashMap;
use wavetile_ir::builder::{Array, Carrier, Kind, Mark, Result, TileKind};
use wavetile_ir::{Diagnostic, Span};

use crate::evaluator::{Binding, Evaluator};
use crate::journal::{Entry, Journal, Key, Slot};
use crate::loops::Remedy;
use crate::statement::Flow;
use crate::value::Value;

/// A slot that a loop changes.
struct Change<'a> {
    slot: Slot<'a>,
    before: Option<Binding<'a>>,
    /// What it holds wherever an iteration ends after changing it.
    values: Vec<Option<Binding<'a>>>,
    carrier: Option<Carrier>,
    /// Whether each iteration starts by reading the carrier.
    is_carried: bool,
    /// The kind that holds its values, while they are all numbers.
    kind: Option<Kind>,
    /// The same two, where its values are new tiles.
    tile_carrier: Option<Array>,
    tile_kind: Option<TileKind>,
}

/// What a slot is carried as.
#[derive(Clone, PartialEq)]
enum Carried {
    Number(Kind),
    Tile(TileKind),
}

/// A run-time loop whose body is being built.
pub struct Building<'a> {
    mark: Mark,
    /// The position of its journal.
    journal: usize,
    began: u32,
    is_parallel: bool,
    /// Whether its body is sure to be run to its end at least once.
    is_sure: bool,
    has_jumps: bool,
    changes: Vec<Change<'a>>,
    places: FxHashMap<Key<'a>, usize>,
}

impl<'a> Evaluator<'a> {
    /// Builds a run-time loop. `begin` opens its blocks and gives its indices, and `body` builds what is in them.
    pub fn build_loop<I>(
        &mut self,
        is_parallel: bool,
        begin: impl Fn(&mut Self) -> Result<I>,
        body: impl Fn(&mut Self, I) -> Result<Flow<'a>>,
    ) -> Result<()> {
        let (mut carried, span, nesting) =
            (Vec::<(Slot<'a>, Carried)>::new(), self.builder.span(), self.builder.nesting());
        loop {
            let mark = self.builder.at(span).mark();
            let (building, journal, _) = self.recorded(|this| {
                this.loops.push(Building {
                    mark,
                    journal: this.journals.len() - 1,
                    began: this.clock,
                    is_parallel,
                    is_sure: false,
                    has_jumps: false,
                    changes: Vec::new(),
                    places: FxHashMap::default(),
                });
                let built = this.tile_carriers(&carried).and_then(|tiles| {
                    let indices = begin(this)?;
                    this.start_iteration(&carried, tiles)?;
                    if matches!(body(this, indices)?, Flow::Jumped) {
                        Ok(())
                    } else {
                        this.end_iteration(false)
                    }
                });
                let building = this.loops.pop().expect("it was pushed");
                built.map(|()| building)
            })?;
            let needed = self.needed(&building, &journal)?;
            let is_settled = needed.iter().map(|new| &new.1).eq(carried.iter().map(|old| &old.1));
            if is_settled && !self.builder.is_outdated(&building.mark) {
                (nesting..self.builder.nesting()).try_for_each(|_| self.builder.end())?;
                return building.changes.iter().try_for_each(|change| self.leave_loop(&building, change));
            }
            carried = needed;
            self.builder.rewind(&building.mark);
        }
    }

    /// Before a loop, makes a carrier for each slot that is carried as a tile.
    fn tile_carriers(&mut self, carried: &[(Slot<'a>, Carried)]) -> Result<Vec<Option<Array>>> {
        let each = |(slot, carried): &(Slot<'a>, Carried)| {
            let Carried::Tile(kind) = carried else { return Ok(None) };
            let first = self.get(*slot).and_then(|before| self.operand_in(before));
            self.builder.tile_carrier(slot.name(), kind, first.as_ref()).map(Some)
        };
        carried.iter().map(each).collect()
    }

    fn start_iteration(&mut self, carried: &[(Slot<'a>, Carried)], tiles: Vec<Option<Array>>) -> Result<()> {
        let mut building = self.loops.pop().expect("a loop is being built");
        building.is_sure = self.builder.is_sure_to_run(&building.mark);
        let outcome = carried.iter().zip(tiles).try_for_each(|(&(slot, ref carried), tile_carrier)| {
            let mut change = Change { is_carried: true, tile_carrier, ..Change::new(slot, self.get(slot)) };
            let value = match carried {
                &Carried::Number(kind) => {
                    let first = change.before.and_then(|before| self.number_in(before)).unwrap_or(0.into());
                    let carrier = self.builder.carrier(slot.name(), kind, first, &building.mark)?;
                    (change.carrier, change.kind) = (Some(carrier), Some(kind));
                    self.builder.get(carrier).into()
                }
                Carried::Tile(kind) => {
                    change.tile_kind = Some(kind.clone());
                    Value::Tile(self.builder.get_tile(tile_carrier.expect("it has been made"))?)
                }
            };
            self.bind_slot(slot, value);
            building.places.insert(slot.key(), building.changes.len());
            building.changes.push(change);
            Ok(())
        });
        self.loops.push(building);
        outcome
    }

    /// Stores what the innermost loop has changed so far, where an iteration ends or `jumps`.
    pub fn end_iteration(&mut self, jumps: bool) -> Result<()> {
        let Some(mut building) = self.loops.pop() else { return Ok(()) };
        (building.is_sure, building.has_jumps) = (building.is_sure && !jumps, building.has_jumps || jumps);
        let (own, mut seen) = (&self.journals[building.journal], rustc_hash::FxHashSet::default());
        let entries = self.journals[building.journal..].iter().flat_map(|journal| &journal.old);
        let entries: Vec<Entry<'a>> = entries
            .filter(|(slot, _)| own.is_younger_than(*slot) && seen.insert(slot.key()))
            .copied()
            .collect();
        let outcome = self
            .spend(entries.len())
            .and_then(|()| entries.into_iter().try_for_each(|entry| self.store_change(&mut building, entry)));
        self.loops.push(building);
        outcome
    }

    fn store_change(&mut self, building: &mut Building<'a>, (slot, before): Entry<'a>) -> Result<()> {
        let (now, next) = (self.get(slot), building.changes.len());
        let place = *building.places.entry(slot.key()).or_insert(next);
        if place == next {
            building.changes.push(Change::new(slot, before));
        }
        let change = &mut building.changes[place];
        change.values.push(now);
        self.store_tile(change, now.filter(|_| !building.is_parallel))?;
        let is_number = change.kind.is_some() || change.values.len() == 1;
        let Some(number) =
            now.and_then(|now| self.number_in(now)).filter(|_| is_number && !building.is_parallel)
        else {
            change.kind = None;
            return Ok(());
        };
        let first = change.before.and_then(|before| self.number_in(before));
        let is_replaced = building.is_sure && !self.reads_before(building.journal, change);
        let first = first.filter(|_| !is_replaced);
        let kind = self.builder.kind(&Vec::from_iter(first.into_iter().chain([number])), change.kind);
        change.kind = kind.ok().map(|kind| self.builder.kind_under(kind, &building.mark));
        let Some(kind) = change.kind else { return Ok(()) };
        if change.carrier.is_none() {
            change.carrier =
                Some(self.builder.carrier(slot.name(), kind, first.unwrap_or(0.into()), &building.mark)?);
        }
        self.builder.set(change.carrier.expect("it has been made"), number)
    }

    /// Follows a slot for as long as it holds new tiles of one shape.
    fn store_tile(&mut self, change: &mut Change<'a>, now: Option<Binding<'a>>) -> Result<()> {
        let known = change.tile_kind.take();
        let tile =
            now.and_then(|now| self.new_tile_in(now)).filter(|_| known.is_some() || change.values.len() == 1);
        let (Some(tile), Some(first)) = (tile, change.before.and_then(|before| self.operand_in(before)))
        else {
            return Ok(());
        };
        change.tile_kind = self.builder.tile_kind(&[first, tile.clone()], known.as_ref());
        match change.tile_carrier.filter(|_| change.tile_kind == known) {
            Some(carrier) => self.builder.set_tile(carrier, &tile),
            None => Ok(()),
        }
    }

    /// Whether an iteration may see what a slot held before it.
    fn reads_before(&self, journal: usize, change: &Change<'a>) -> bool {
        let journal = &self.journals[journal];
        change.is_carried || journal.reads.contains_key(&change.slot.key()) || change.inherits(journal.began)
    }

    /// Whether a slot holds this value at the end of every iteration, and the value is the same in all.
    fn always_holds(&mut self, building: &Building<'a>, change: &Change<'a>, value: Value<'a>) -> bool {
        let is_fixed =
            !matches!(value, Value::Scalar(number) if !self.builder.reaches(number, &building.mark));
        is_fixed
            && change
                .values
                .iter()
                .all(|each| each.is_some_and(|each| !each.undecided && self.is_same(each.value, value)))
    }

    /// The slots that each iteration must read from a carrier, now that the body has been seen.
    fn needed(&mut self, building: &Building<'a>, journal: &Journal<'a>) -> Result<Vec<(Slot<'a>, Carried)>> {
        let mut needed = Vec::new();
        for change in &building.changes {
            let read = match (change.slot, change.before) {
                (Slot::Item(..), Some(before)) => Some((before.value, before.span)),
                _ => journal.reads.get(&change.slot.key()).copied(),
            };
            let is_stale = read.is_some_and(|(value, _)| !self.always_holds(building, change, value));
            let was_number = change.before.is_some_and(|before| self.number_in(before).is_some());
            let has_grown = change.carrier.is_some_and(|carrier| Some(carrier.kind()) != change.kind);
            match change.kind.filter(|_| was_number || change.before.is_none()) {
                Some(_)
                    if is_stale
                        && self.frame.module.imports_tilelang
                        && change.before.is_some_and(|before| self.known(before.value).is_run_time()) =>
                {
                    let error = change.refusal("TileLang would start each iteration from the old value, and Python from the new", read)
                        .help("to carry it, keep it in `T.alloc_var`; otherwise give the new value another name");
                    return Err(self.with_remedy(error, Remedy::None));
                }
                Some(kind)
                    if is_stale
                        || change.is_carried
                        || has_grown
                        || was_number && change.inherits(journal.began) =>
                {
                    needed.push((change.slot, Carried::Number(kind)));
                }
                _ if let Some(kind) = &change.tile_kind
                    && (is_stale
                        || change.is_carried
                        || !building.is_sure
                        || change.inherits(journal.began)) =>
                {
                    needed.push((change.slot, Carried::Tile(kind.clone())));
                }
                // TileLang reads a body once, so a buffer's name may be borrowed for a number in a block inside it.
                _ if self.frame.module.imports_tilelang && change.is_borrowed() => {}
                _ if is_stale && building.is_parallel => {
                    return Err(change
                        .refusal("the iterations of `T.Parallel` have no order", read)
                        .help("accumulate into a tile from `T.alloc_reducer`, loop with `T.serial`, or give the new value another name"));
                }
                _ if is_stale || change.is_carried => {
                    let error = change
                        .refusal("only a number, or a new tile of one shape, can be carried through a run-time loop", read)
                        .help("make the loop's length a constant, or give one tile another dimension and index that");
                    return Err(self.with_remedy(error, Remedy::Unrolling));
                }
                _ => {}
            }
        }
        Ok(needed)
    }

    /// Puts in a slot what it holds after the loop.
    fn leave_loop(&mut self, building: &Building<'a>, change: &Change<'a>) -> Result<()> {
        let Some(&Some(last)) = change.values.last() else {
            if !change.values.is_empty() {
                self.set(change.slot, None);
            }
            return Ok(());
        };
        let before = change
            .before
            .filter(|&before| !self.is_usable(before) || !self.always_holds(building, change, before.value));
        if before.is_none() && change.before.is_some() {
            return Ok(());
        }
        let is_replaced = building.is_sure && !change.is_carried && !change.inherits(building.began);
        let since = if is_replaced { last.since } else { before.map_or(0, |before| before.since) };
        let mut after = Binding { since, block: self.builder.scope(), ..last };
        // A list that was left early may not have all the items that it has here.
        let is_whole = !matches!(last.value, Value::List(_) | Value::Dict(_)) || !building.has_jumps;
        let is_one_value =
            is_whole && (is_replaced || before.is_none()) && self.always_holds(building, change, last.value);
        let is_stored = change.is_carried
            || !change.inherits(building.began)
                && (is_replaced || before.is_none_or(|before| self.number_in(before).is_some()));
        match change.carrier.filter(|_| change.kind.is_some() && is_stored) {
            _ if let Some(carrier) = change.tile_carrier => {
                after.value = Value::Tile(self.builder.get_tile(carrier)?)
            }
            _ if is_one_value => {
                after.block = if matches!(last.value, Value::Place(..)) { last.block } else { after.block }
            }
            Some(carrier) => after.value = self.builder.get(carrier).into(),
            None => after.undecided = true,
        }
        self.set(change.slot, Some(after));
        Ok(())
    }
}

impl<'a> Change<'a> {
    fn new(slot: Slot<'a>, before: Option<Binding<'a>>) -> Change<'a> {
        let (values, carrier, is_carried, kind, tile_carrier, tile_kind) = Default::default();
        Change { slot, before, values, carrier, is_carried, kind, tile_carrier, tile_kind }
    }

    /// Whether an iteration that began then may leave the slot as it found it, under a condition.
    fn inherits(&self, began: u32) -> bool {
        self.values.iter().flatten().any(|value| value.since < began)
    }

    /// Whether it named a buffer, and blocks that have ended have made it name a number.
    fn is_borrowed(&self) -> bool {
        let is_spent = |now: &Binding| now.undecided && matches!(now.value, Value::Scalar(_));
        self.before.is_some_and(|before| matches!(before.value, Value::Array(_)))
            && self.values.iter().all(|now| now.as_ref().is_some_and(is_spent))
    }

    fn refusal(&self, reason: &str, read: Option<(Value<'a>, Span)>) -> Diagnostic {
        let changed =
            self.values.iter().flatten().next().map(|value| value.span).or(read.map(|(_, span)| span));
        let error = Diagnostic::new(
            changed.unwrap_or_default(),
            format!("{} changes in this loop, and {reason}", self.slot.describe()),
        );
        match (self.slot, read) {
            (Slot::Name(..), Some((_, span))) => error.label(span, "the next iteration reads it here"),
            _ => error,
        }
    }
}
