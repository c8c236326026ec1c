//! What a block of the script changes: names, and the items of lists and dicts.
//!
//! A run-time block is evaluated once, however often it will run. So its changes are recorded and taken back, and the
//! block's owner puts in their place what holds after it: see `branches` and `carry`.

use rustc_hash::{FxHashMap, FxHashSet};
use wavetile_ir::Span;
use wavetile_ir::builder::Result;

use crate::evaluator::{Binding, Evaluator, ScopeId};
use crate::loops::Remedy;
use crate::value::Value;

/// Something that can be assigned to.
#[derive(Clone, Copy)]
pub enum Slot<'a> {
    Name(ScopeId, &'a str),
    /// A position in a list, or among a dict's entries.
    Item(Value<'a>, usize),
}

pub type Key<'a> = (usize, usize, &'a str);

impl<'a> Slot<'a> {
    /// A name of the evaluator's own, which every function sees.
    pub fn hidden(name: &'a str) -> Slot<'a> {
        Slot::Name(ScopeId(0), name)
    }

    pub fn key(self) -> Key<'a> {
        match self {
            Slot::Name(scope, name) => (0, scope.0, name),
            Slot::Item(container, place) => (container.address().expect("it is a list or a dict"), place, ""),
        }
    }

    /// The name of the variable that carries it.
    pub fn name(self) -> &'a str {
        if let Slot::Name(_, name) = self { name } else { "item" }
    }

    /// What messages call it.
    pub fn describe(self) -> String {
        match self {
            Slot::Name(_, name) => format!("`{name}`"),
            Slot::Item(container, _) => format!("an item of {}", container.kind()),
        }
    }
}

/// A slot with what it holds, if anything.
pub type Entry<'a> = (Slot<'a>, Option<Binding<'a>>);

/// The changes of one block.
pub struct Journal<'a> {
    pub began: u32,
    /// How many scopes there were then.
    scopes: usize,
    /// Whether the block runs exactly once, and is recorded only in case it must be taken back.
    is_tentative: bool,
    /// Whether a list or a dict has changed its length, which cannot be taken back.
    is_final: bool,
    /// Each slot that has been changed, with what it held before.
    pub old: Vec<Entry<'a>>,
    changed: FxHashSet<Key<'a>>,
    /// The names that have been read while they might still hold what they did before, with that value and where.
    pub reads: FxHashMap<Key<'a>, (Value<'a>, Span)>,
}

impl<'a> Journal<'a> {
    pub fn is_younger_than(&self, slot: Slot) -> bool {
        match slot {
            Slot::Name(scope, _) => scope.0 < self.scopes,
            Slot::Item(container, _) => container.born() < self.began,
        }
    }

    fn record(&mut self, entry: Entry<'a>) {
        if self.is_younger_than(entry.0) && self.changed.insert(entry.0.key()) {
            self.old.push(entry);
        }
    }
}

impl<'a> Evaluator<'a> {
    pub fn tick(&mut self) -> u32 {
        self.clock += 1;
        self.clock
    }

    /// What a slot holds.
    pub fn get(&self, slot: Slot<'a>) -> Option<Binding<'a>> {
        let value = match slot {
            Slot::Name(scope, name) => return self.scopes[scope.0].names.get(name).copied(),
            Slot::Item(Value::List(items), place) => items.borrow()[place],
            Slot::Item(Value::Dict(entries), place) => entries.borrow()[place].1,
            Slot::Item(..) => unreachable!("only lists and dicts have items"),
        };
        Some(Binding {
            value,
            block: self.builder.scope(),
            span: self.builder.span(),
            undecided: false,
            since: 0,
        })
    }

    fn put(&mut self, slot: Slot<'a>, binding: Option<Binding<'a>>) {
        if let Slot::Item(container, _) = slot {
            self.exchange.touch(container);
        }
        match (slot, binding) {
            (Slot::Name(scope, name), Some(binding)) => _ = self.scopes[scope.0].names.insert(name, binding),
            (Slot::Name(scope, name), None) => _ = self.scopes[scope.0].names.remove(name),
            (Slot::Item(Value::List(items), place), Some(new)) => items.borrow_mut()[place] = new.value,
            (Slot::Item(Value::Dict(entries), place), Some(new)) => entries.borrow_mut()[place].1 = new.value,
            _ => unreachable!("an item always has a value"),
        }
    }

    /// Changes a slot, and records that if it is older than the innermost block.
    pub fn set(&mut self, slot: Slot<'a>, binding: Option<Binding<'a>>) {
        if let Some(innermost) = self.journals.len().checked_sub(1) {
            let old = self.get(slot);
            self.journals[innermost].record((slot, old));
        }
        self.put(slot, binding);
    }

    /// Notes that a name is read.
    pub fn note_use(&mut self, slot: Slot<'a>, binding: Binding<'a>) {
        let span = self.builder.span();
        for journal in self.journals.iter_mut().rev().take_while(|journal| binding.since < journal.began) {
            journal.reads.entry(slot.key()).or_insert((binding.value, span));
        }
    }

    /// Called before a list or a dict changes its length or its order, or an object changes, which they cannot at run time.
    pub fn will_resize(&mut self, container: Value<'a>) -> Result<()> {
        let first = self.journals.partition_point(|journal| journal.began <= container.born());
        if self.journals[first..].iter().all(|journal| journal.is_tentative) {
            self.journals[first..].iter_mut().for_each(|journal| journal.is_final = true);
            self.exchange.touch(container);
            return Ok(());
        }
        let (change, home) = match container {
            Value::Foreign(_) | Value::Iterator(_) => ("change", "the number in a `T.alloc_var`"),
            _ => ("change its length or order", "the numbers in a `T.alloc_local` array"),
        };
        let error = self
            .error(format!("{} cannot {change} under a run-time loop or condition", container.kind()))
            .help(format!("keep {home}, or make the loop's length a constant"));
        Err(self.with_remedy(error, Remedy::Unrolling))
    }

    fn open_journal(&mut self, is_tentative: bool) {
        let (began, scopes, (old, changed, reads)) = (self.tick(), self.scopes.len(), Default::default());
        self.journals.push(Journal { began, scopes, is_tentative, is_final: false, old, changed, reads });
    }

    /// Takes back the innermost block's changes. Gives its journal, and what each slot in it held at the end.
    fn close_journal(&mut self) -> (Journal<'a>, Vec<Entry<'a>>) {
        let journal = self.journals.pop().expect("a journal is open");
        let new = journal.old.iter().map(|&(slot, _)| (slot, self.get(slot))).collect();
        journal.old.iter().for_each(|&(slot, old)| self.put(slot, old));
        (journal, new)
    }

    /// Evaluates a run-time block, and takes back its changes, also after an error: its loop may be tried another way.
    pub fn recorded<T>(
        &mut self,
        run: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<(T, Journal<'a>, Vec<Entry<'a>>)> {
        self.open_journal(false);
        let result = run(self);
        let (journal, new) = self.close_journal();
        result.map(|value| (value, journal, new))
    }

    /// Runs `run`. If `keep` says no to its result, takes back all that it did, and gives that result as an error.
    pub fn tentatively<T>(
        &mut self,
        run: impl FnOnce(&mut Self) -> T,
        keep: impl FnOnce(&T) -> bool,
    ) -> std::result::Result<T, T> {
        let mark = self.builder.mark();
        self.open_journal(true);
        let result = run(self);
        let is_final = self.journals.last().is_some_and(|journal| journal.is_final);
        if !is_final && !keep(&result) && self.builder.rewind(&mark) {
            self.close_journal();
            return Err(result);
        }
        // Merge this journal's records into the enclosing one.
        let journal = self.journals.pop().expect("it was opened");
        if let Some(outer) = self.journals.last_mut() {
            journal.old.into_iter().for_each(|entry| outer.record(entry));
        }
        Ok(result)
    }

    /// Whether two values are sure to be the same.
    pub fn is_same(&mut self, a: Value<'a>, b: Value<'a>) -> bool {
        match (a, b) {
            (Value::Float(a), Value::Float(b)) => a.to_bits() == b.to_bits(),
            (Value::Scalar(a), Value::Scalar(b)) => a == b,
            (Value::Variable(a), Value::Variable(b)) => a == b,
            (Value::Foreign(a), Value::Foreign(b)) => a.handle == b.handle,
            (Value::Vector(a), Value::Vector(b)) => a == b,
            (Value::Place(a, at), Value::Place(b, other)) => (a, at) == (b, other),
            _ => {
                std::mem::discriminant(&a) == std::mem::discriminant(&b) && self.equal(a, b).unwrap_or(false)
            }
        }
    }

    /// The number that a binding holds, if it holds one that a kernel can.
    pub fn number_in(&mut self, binding: Binding<'a>) -> Option<wavetile_ir::builder::Value> {
        match binding.value.plain() {
            _ if !self.is_usable(binding) => None,
            Value::Int(int) if !(i64::MIN.into()..=u64::MAX.into()).contains(&int) => None,
            Value::Bool(_) | Value::Int(_) | Value::Float(_) | Value::Scalar(_) => {
                self.scalar(binding.value).ok()
            }
            _ => None,
        }
    }
}
