//! `if`, and the expressions that choose. After a run-time choice, a name holds what the side that ran left in it.

use ruff_python_ast::{self as ast, Expr, Stmt};
use rustc_hash::{FxHashMap, FxHashSet};
use wavetile_ir::DType;
use wavetile_ir::builder::{self, Carrier, Mark, Result};

use crate::evaluator::{Binding, Evaluator};
use crate::journal::Slot;
use crate::loops::Remedy;
use crate::statement::Flow;
use crate::value::Value;

/// What one side of a run-time `if` leaves in the slots that it changes. A number that only exists in there is put
/// in a carrier.
type Side<'a> = Vec<(Slot<'a>, Option<Binding<'a>>, Option<Carrier>)>;

impl<'a> Evaluator<'a> {
    /// Evaluates an expression of which only the truth matters.
    pub fn eval_truth(&mut self, expr: &'a Expr) -> Result<Value<'a>> {
        match expr {
            Expr::BoolOp(chain) => self.nested(|this| this.eval_logic(chain, 0, true)),
            _ => self.eval(expr),
        }
    }

    /// The truth of a condition, or the condition itself if it is not known until run time.
    pub fn condition(&mut self, test: &'a Expr) -> Result<std::result::Result<bool, Value<'a>>> {
        self.eval_truth(test).and_then(|value| self.as_condition(value))
    }

    fn as_condition(&mut self, value: Value<'a>) -> Result<std::result::Result<bool, Value<'a>>> {
        match self.decided(value)? {
            Some(truth) => Ok(Ok(truth)),
            None if self.builder.in_kernel() => Ok(Err(value)),
            None => Err(self
                .error("outside a kernel, a condition must be known at compile time")
                .help("make the size a `T.const`, or move the test into `T.Kernel`")),
        }
    }

    pub fn branch(
        &mut self,
        test: &'a Expr,
        body: &'a [Stmt],
        others: &'a [ast::ElifElseClause],
    ) -> Result<Flow<'a>> {
        let otherwise = |this: &mut Self| match others.split_first() {
            Some((ast::ElifElseClause { test: Some(test), body, .. }, rest)) => {
                this.nested(|this| this.branch(test, body, rest))
            }
            Some((last, _)) => this.execute_all(&last.body),
            None => Ok(Flow::Next),
        };
        self.eval_truth(test).and_then(|value| self.run_sides(test, value, body, otherwise))
    }

    /// `with T.If(...)`, whose condition has this value.
    pub fn branch_by_with(
        &mut self,
        test: &'a Expr,
        value: Value<'a>,
        sides: &'a [Stmt],
    ) -> Result<Flow<'a>> {
        let side = |statement: &'a Stmt| match statement
            .as_with_stmt()
            .map(|with| (&with.items[..], &with.body[..]))
        {
            Some(([only], body)) => (crate::syntax::last_name(&only.context_expr), body),
            _ => ("", &[][..]),
        };
        match Vec::from_iter(sides.iter().map(side))[..] {
            [("Then", body)] => self.run_sides(test, value, body, |_| Ok(Flow::Next)),
            [("Then", body), ("Else", other)] => {
                self.run_sides(test, value, body, |this| this.execute_all(other))
            }
            _ => {
                Err(self
                    .error("`T.If` holds a `with T.Then():`, perhaps a `with T.Else():`, and nothing more"))
            }
        }
    }

    pub fn run_sides(
        &mut self,
        test: &'a Expr,
        value: Value<'a>,
        body: &'a [Stmt],
        otherwise: impl FnOnce(&mut Self) -> Result<Flow<'a>>,
    ) -> Result<Flow<'a>> {
        let condition = match self.as_condition(value)? {
            Ok(true) => return self.execute_all(body),
            Ok(false) => return otherwise(self),
            Err(condition) => self.scalar(condition)?,
        };
        let mark = self.builder.mark();
        self.builder.begin_if(condition)?;
        let mut first = self.side(&mark, |this| this.execute_all(body))?;
        self.builder.otherwise()?;
        let mut second = self.side(&mark, otherwise)?;
        self.at(test);
        if let (Some(first), Some(second)) = (&mut first, &mut second) {
            self.merge_tiles([first, second])?;
        }
        self.builder.end()?;
        match [first, second].map(|side| side.map(|side| self.outside(side))) {
            [None, None] => return Ok(Flow::Jumped),
            [Some(only), None] | [None, Some(only)] => {
                only.into_iter().for_each(|(slot, new)| self.set(slot, new))
            }
            [Some(first), Some(second)] => {
                let slots: Vec<Slot<'a>> = first.iter().chain(&second).map(|&(slot, _)| slot).collect();
                let mut sides = [first, second]
                    .map(|side| FxHashMap::from_iter(side.into_iter().map(|(slot, new)| (slot.key(), new))));
                for slot in slots {
                    let news = sides.each_mut().map(|side| side.remove(&slot.key()));
                    if news.iter().any(Option::is_some) {
                        let merged =
                            self.merge(condition, slot, news.map(|new| new.unwrap_or(self.get(slot))))?;
                        self.set(slot, merged);
                    }
                }
            }
        }
        Ok(Flow::Next)
    }

    /// Builds one side, and takes back its changes. None if it always ends in a `break` or a `continue`.
    fn side(
        &mut self,
        mark: &Mark,
        run: impl FnOnce(&mut Self) -> Result<Flow<'a>>,
    ) -> Result<Option<Side<'a>>> {
        let (flow, _, changes) = self.recorded(run)?;
        if matches!(flow, Flow::Jumped) {
            return Ok(None);
        }
        self.spend(changes.len())?;
        let mut side = Side::new();
        for (slot, mut new) in changes {
            let number = new.and_then(|new| self.number_in(new));
            let carrier = match number.filter(|&number| !self.builder.reaches(number, mark)) {
                Some(number) => Some(self.builder.carry_out(slot.name(), number, mark)?),
                None => None,
            };
            if let Some(new) = &mut new
                && let Some(tile) = self.new_tile_in(*new)
                && self.builder.tile_kind(std::slice::from_ref(&tile), None).is_some()
            {
                new.value = self.builder.stored_tile(&tile).map(|stored| self.value_of(stored))?;
            }
            let block =
                if number.is_some() { mark.scope() } else { new.map_or(mark.scope(), |new| new.block) };
            side.push((slot, new.map(|new| Binding { block, ..new }), carrier));
        }
        Ok(Some(side))
    }

    /// Where a side leaves a new tile in a slot, has both leave one that holds what the side that ran made.
    fn merge_tiles(&mut self, mut sides: [&mut Side<'a>; 2]) -> Result<()> {
        let changes: Vec<_> =
            sides.iter().flat_map(|side| side.iter()).map(|&(slot, new, _)| (slot, new)).collect();
        let mut seen = FxHashSet::default();
        for (slot, new) in changes {
            let Some(new) = new.filter(|&new| self.new_tile_in(new).is_some() && seen.insert(slot.key()))
            else {
                continue;
            };
            let places = sides.each_ref().map(|side| side.iter().position(|own| own.0.key() == slot.key()));
            let held = [0, 1].map(|nth| places[nth].map_or(self.get(slot), |place| sides[nth][place].1));
            let [Some(first), Some(second)] = held.map(|held| self.operand_in(held?)) else { continue };
            let Some(tile) = self.builder.merge_tiles(slot.name(), &[first, second])? else { continue };
            for ((side, place), held) in sides.iter_mut().zip(places).zip(held) {
                let merged = (
                    slot,
                    held.map(|held| Binding { value: Value::Tile(tile), span: new.span, ..held }),
                    None,
                );
                match place {
                    Some(place) => side[place] = merged,
                    None => side.push(merged),
                }
            }
        }
        Ok(())
    }

    /// A side's changes as they can be used after the `if`.
    fn outside(&mut self, side: Side<'a>) -> Vec<(Slot<'a>, Option<Binding<'a>>)> {
        let fetch = |(slot, new, carrier): (_, Option<Binding<'a>>, Option<Carrier>)| match (new, carrier) {
            (Some(new), Some(carrier)) => {
                (slot, Some(Binding { value: self.builder.get(carrier).into(), ..new }))
            }
            _ => (slot, new),
        };
        side.into_iter().map(fetch).collect()
    }

    fn merge(
        &mut self,
        condition: builder::Value,
        slot: Slot<'a>,
        sides: [Option<Binding<'a>>; 2],
    ) -> Result<Option<Binding<'a>>> {
        let [Some(first), Some(second)] = sides else {
            // Where the name is not set, a correct script does not read it, unless an earlier iteration has set it.
            return Ok(sides[0].or(sides[1]).map(|only| Binding { since: 0, ..only }));
        };
        let latest = if first.since > second.since { first } else { second };
        let merged = Binding { since: first.since.min(second.since), ..latest };
        if self.is_usable(first) && self.is_usable(second) && self.is_same(first.value, second.value) {
            return Ok(Some(merged));
        }
        let numbers = self.number_in(first).zip(self.number_in(second));
        match numbers.and_then(|(first, second)| self.builder.select(condition, first, second).ok()) {
            Some(chosen) => {
                let value = self.builder.settled(chosen, slot.name())?.into();
                Ok(Some(Binding { value, block: self.builder.scope(), ..merged }))
            }
            None if matches!(slot, Slot::Name(..)) => Ok(Some(Binding { undecided: true, ..merged })),
            None => {
                let error = self
                    .error(format!(
                        "{} depends on this run-time condition, and only a number can",
                        slot.describe()
                    ))
                    .help("do the work that uses it under the condition");
                Err(self.with_remedy(error, Remedy::Unrolling))
            }
        }
    }

    /// A choice on a run-time condition, of which only the chosen side is computed.
    pub fn choose(
        &mut self,
        condition: Value<'a>,
        first: impl FnOnce(&mut Self) -> Result<Value<'a>>,
        second: impl FnOnce(&mut Self) -> Result<Value<'a>>,
    ) -> Result<Value<'a>> {
        let (condition, span, lazy) =
            (self.scalar(condition)?, self.builder.span(), self.builder.in_kernel());
        if lazy {
            self.builder.begin_choice(condition)?;
        }
        let first = self.chosen(first)?;
        if lazy {
            self.builder.otherwise()?;
        }
        let second = self.chosen(second)?;
        let builder = self.builder.at(span);
        if lazy { builder.end_choice(first, second) } else { builder.select(condition, first, second) }
            .map(Value::from)
    }

    /// One side of a choice, which may give a number and change nothing.
    fn chosen(&mut self, run: impl FnOnce(&mut Self) -> Result<Value<'a>>) -> Result<builder::Value> {
        let (value, _, changes) = self.recorded(|this| run(this).and_then(|value| this.scalar(value)))?;
        match changes.first() {
            None => Ok(value),
            Some((slot, _)) => Err(self
                .error(format!(
                    "this changes {}, and whether it is evaluated is not known until run time",
                    slot.describe()
                ))
                .help("write the choice as an `if` statement")),
        }
    }

    /// `and` or `or`, from one operand on. It gives one of them, or with `as_truth` something as true as that.
    pub fn eval_logic(
        &mut self,
        chain: &'a ast::ExprBoolOp,
        place: usize,
        as_truth: bool,
    ) -> Result<Value<'a>> {
        let (and, operand) = (chain.op == ast::BoolOp::And, &chain.values[place]);
        let first = if as_truth { self.eval_truth(operand) } else { self.eval(operand) }?;
        if place + 1 == chain.values.len() {
            return Ok(first);
        }
        let others = |this: &mut Self| this.nested(|this| this.eval_logic(chain, place + 1, as_truth));
        match self.decided(first)? {
            Some(truth) if truth == and => others(self),
            Some(_) => Ok(first),
            None => {
                let first = self.scalar(first)?;
                let is_truth = as_truth || self.builder.dtype(first) == DType::Bool;
                let settled = |_: &mut Self| Ok(if is_truth { Value::Bool(!and) } else { first.into() });
                let others = |this: &mut Self| {
                    let value = others(this).and_then(|value| this.scalar(value))?;
                    if as_truth { this.builder.cast(value, DType::Bool) } else { Ok(value) }.map(Value::from)
                };
                if and {
                    self.choose(first.into(), others, settled)
                } else {
                    self.choose(first.into(), settled, others)
                }
            }
        }
    }
}
