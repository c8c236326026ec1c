//! Sizes that are known at call time, and the conditions on them.
//!
//! `T.dynamic("M")` is a *symbol*: only a name. Inside a call that has bound it, it stands for the caller's
//! size. Elsewhere it becomes one of the plan's scalars, the first time that a tensor or a kernel needs it.

use rustc_hash::FxHashMap;

use super::value::Origin;
use super::{Builder, Result, Scope, Value};
use crate::host::Scalar;
use crate::{Binary, DType, Expr, ExprId, MAX_DYNAMIC_SIZE, Requirement, Size, Span, Unary, Var, bind};

/// The most nodes, and the longest chain, in an expression that the host computes.
const MAX_SIZE_WEIGHT: u32 = 400;
const MAX_SIZE_DEPTH: u32 = 24;
/// The host has no choice operator, and writes one side of each twice, so their count is bounded too.
const MAX_SIZE_CHOICES: usize = 6;

#[derive(Default)]
pub(super) struct Sizes {
    by_name: FxHashMap<(String, DType), ExprId>,
    /// Where each symbol was first made.
    symbols: FxHashMap<Var, Span>,
    /// What symbols stand for in the function itself.
    own: FxHashMap<ExprId, ExprId>,
    /// What they stand for in each call under way, the innermost last.
    pub calls: Vec<FxHashMap<ExprId, ExprId>>,
    /// The index of each of the plan's scalars.
    pub scalars: FxHashMap<Var, u32>,
    /// Where each of those was declared.
    pub spans: Vec<Span>,
    /// The conditions that every call meets.
    pub assumed: Vec<ExprId>,
}

impl Sizes {
    pub fn is_symbol(&self, var: Var) -> bool {
        self.symbols.contains_key(&var)
    }
}

impl Builder {
    /// A size that is read from a tensor's shape or strides at each call. One name is one size.
    pub fn symbol(&mut self, name: &str, dtype: DType) -> Result<Value> {
        if !matches!(dtype, DType::I32 | DType::I64) {
            return Err(self.error(format!("a size must be int32 or int64, not {dtype}")));
        }
        let key = (name.to_owned(), dtype);
        if let Some(&known) = self.sizes.by_name.get(&key) {
            return Ok(Value::count(known));
        }
        let (var, id) = self.define_on_host(name, dtype, true);
        self.sizes.symbols.insert(var, self.span);
        self.sizes.by_name.insert(key, id);
        self.value(id).map(|_| Value::count(id))
    }

    fn define_on_host(&mut self, name: &str, dtype: DType, is_size: bool) -> (Var, ExprId) {
        self.var_scopes.push(Scope::HOST);
        let (var, id) = self.exprs.define(name, dtype);
        if is_size {
            let most = if dtype == DType::I32 { MAX_DYNAMIC_SIZE } else { i64::MAX };
            self.var_ranges.insert(var, (0, most.into()));
        }
        (var, id)
    }

    pub(super) fn add_scalar(&mut self, name: &str, dtype: DType, is_size: bool, span: Span) -> ExprId {
        let (var, id) = self.define_on_host(name, dtype, is_size);
        self.sizes.scalars.insert(var, self.plan.scalars.len() as u32);
        self.sizes.spans.push(span);
        self.plan.scalars.push(Scalar { name: name.to_owned(), dtype, is_size });
        id
    }

    fn symbols_in(&mut self, id: ExprId) -> Vec<(Var, ExprId)> {
        let mut vars = Vec::new();
        if self.facts(id).symbolic {
            self.exprs.any(id, |expr| {
                vars.extend(if let Expr::Var(var) = *expr { Some(var) } else { None });
                false
            });
        }
        vars.retain(|&var| self.sizes.is_symbol(var));
        vars.sort();
        vars.into_iter().map(|var| (var, self.exprs.var(var))).collect()
    }

    /// Replaces the symbols that already stand for something.
    pub(super) fn resolve_known(&mut self, id: ExprId) -> ExprId {
        let mut replaced = FxHashMap::default();
        for (_, symbol) in self.symbols_in(id) {
            let mut levels = self.sizes.calls.iter().rev().chain([&self.sizes.own]);
            replaced.extend(levels.find_map(|bound| bound.get(&symbol)).map(|&size| (symbol, size)));
        }
        if replaced.is_empty() { id } else { self.exprs.substitute(id, &mut replaced) }
    }

    /// Replaces every symbol, making scalars of those that stand for nothing yet.
    pub(super) fn resolve(&mut self, id: ExprId) -> ExprId {
        let id = self.resolve_known(id);
        for (var, symbol) in self.symbols_in(id) {
            let name = self.exprs.vars[var].name.clone();
            let scalar = self.add_scalar(&name, self.exprs.dtype(symbol), true, self.sizes.symbols[&var]);
            self.sizes.own.insert(symbol, scalar);
        }
        self.resolve_known(id)
    }

    /// Makes 0 of each size in these extents that nothing has given a meaning yet.
    pub fn zero_open_sizes(&mut self, extents: &[Value]) {
        for id in extents.iter().filter_map(|extent| extent.id()) {
            let open = self.resolve_known(id);
            for (_, symbol) in self.symbols_in(open) {
                let zero = self.exprs.int(self.exprs.dtype(symbol), 0);
                self.sizes.own.insert(symbol, zero);
            }
        }
    }

    /// Whether two values are one expression, once sizes are replaced by what they stand for.
    pub fn same(&mut self, a: Value, b: Value) -> bool {
        a.id().zip(b.id()).is_some_and(|(a, b)| self.resolve_known(a) == self.resolve_known(b))
    }

    /// What a value means here, in a form that keeps its meaning inside a call or after one.
    pub fn settle(&mut self, value: Value) -> Value {
        if let Some(count) = self.constant_count(value).filter(|_| value.id().is_some()) {
            return Value::count(self.index_const(count));
        }
        let origin = match value.origin() {
            Origin::Provisional(wide) => Origin::Provisional(self.resolve(wide)),
            origin => origin,
        };
        value.id().map_or(value, |id| Value::of(self.resolve(id)).with(origin))
    }

    /// Finds what the symbols in each pair's first value must be for it to equal the second, as far as
    /// the pairs tell. It checks nothing.
    pub fn solve(&mut self, pairs: &[(Value, Value)]) -> Vec<(Value, Value)> {
        let mut found: Vec<(ExprId, ExprId)> = Vec::new();
        let mut alone = true;
        loop {
            let before = found.len();
            for &(pattern, actual) in pairs {
                let (Some(pattern), Ok(actual)) = (pattern.id(), self.integer(actual, "a size")) else {
                    continue;
                };
                let pattern = self.exprs.substitute(pattern, &mut found.iter().copied().collect());
                if let [(_, symbol)] = self.symbols_in(pattern)[..]
                    && (pattern == symbol || !alone)
                    && let Some(size) = self.invert(pattern, symbol, actual)
                {
                    found.push((symbol, size));
                }
            }
            if found.len() == before && !std::mem::take(&mut alone) {
                return found
                    .into_iter()
                    .map(|(symbol, size)| (Value::of(symbol), Value::of(size)))
                    .collect();
            }
        }
    }

    fn invert(&mut self, pattern: ExprId, symbol: ExprId, actual: ExprId) -> Option<ExprId> {
        let sum = self.sum(pattern);
        let factor = Some(sum.coefficient(symbol)).filter(|&factor| factor != 0 && sum.terms.len() == 1)?;
        let (constant, factor) = (self.index_const(sum.constant), self.index_const(factor));
        let rest = self.difference(actual, constant);
        let size = self.index_op(Binary::Div, rest, factor);
        let dtype = self.exprs.dtype(symbol);
        // A size that needs 64 bits keeps them, as a constant, rather than wrap.
        let fits = self.exprs.as_int(size).is_none_or(|size| i32::try_from(size).is_ok());
        Some(if fits || pattern != symbol { self.exprs.cast(size, dtype) } else { size })
    }

    /// Starts a call, in which each symbol stands for the value beside it, as [`solve`](Self::solve) gives them.
    pub fn begin_call(&mut self, bound: &[(Value, Value)]) -> Result<()> {
        let mut level = FxHashMap::default();
        for &(symbol, size) in bound {
            if self.dtype(size) != self.dtype(symbol) {
                let (name, size) = (self.text(symbol), self.text(size));
                return Err(self
                    .error(format!("the size `{name}` is {size} here, which does not fit in int32"))
                    .help(format!("declare it as `T.dynamic(\"{name}\", T.int64)`")));
            }
            level.extend(symbol.id().zip(size.id()));
        }
        self.sizes.calls.push(level);
        Ok(())
    }

    /// Binds more symbols of the innermost call, so that each pair's first value is its second.
    pub fn bind_in_call(&mut self, pairs: &[(Value, Value)]) -> Result<()> {
        let mut known = self.sizes.calls.pop().expect("a call has begun");
        let open = |&(pattern, actual): &(Value, Value)| {
            Some((Value::of(self.exprs.substitute(pattern.id()?, &mut known.clone())), actual))
        };
        let pairs: Vec<_> = pairs.iter().filter_map(open).collect();
        let solved = self.solve(&pairs);
        self.begin_call(&solved)?;
        self.sizes.calls.last_mut().expect("it has just begun").extend(known.drain());
        Ok(())
    }

    /// Ends the innermost call.
    pub fn end_call(&mut self) {
        self.sizes.calls.pop();
        self.aliases.retain(|alias| alias.depth <= self.sizes.calls.len());
    }

    /// An expression as the host computes it. The error calls it `what`.
    pub(super) fn host_size(&mut self, id: ExprId, what: &str) -> Result<Size> {
        self.try_host_size(id).ok_or_else(|| {
            self.error(format!("{what} cannot be computed before the launch")).help(format!(
                "it may use sizes, integer arguments and plain integer arithmetic, \
                 in a chain of at most {MAX_SIZE_DEPTH} operations"
            ))
        })
    }

    pub(super) fn try_host_size(&mut self, id: ExprId) -> Option<Size> {
        let facts = self.facts(id);
        let mut choices = 0;
        if facts.weight > MAX_SIZE_WEIGHT || facts.depth > MAX_SIZE_DEPTH {
            return None;
        }
        self.exprs.any(id, |expr| {
            choices += usize::from(matches!(expr, Expr::Select(..)));
            false
        });
        let scalar = |var| self.sizes.scalars.get(&var).copied();
        (choices <= MAX_SIZE_CHOICES).then(|| self.exprs.to_size(id, &scalar)).flatten()
    }

    /// Promises that a condition holds. Where the host can check that, each call does, and kernels rely on it.
    pub fn assume(&mut self, condition: Value, text: &str) -> Result<()> {
        if self.can_require(condition)? { self.require(condition, text) } else { Ok(()) }
    }

    /// Whether every call is sure to reach this point, and the host could tell whether `condition` holds.
    pub(super) fn can_require(&mut self, condition: Value) -> Result<bool> {
        let id = self.expr_as(condition, DType::Bool)?;
        let id = self.resolve(id);
        Ok(self.open.len() <= 1 && self.try_host_size(id).is_some())
    }

    /// Makes each call check a condition on sizes and scalar arguments, which kernels may then rely on.
    /// `text` is how the error will quote it.
    pub(super) fn require(&mut self, condition: Value, text: &str) -> Result<()> {
        if self.open.len() > 1 {
            return Err(self.error("a requirement cannot be inside a run-time loop or condition"));
        }
        let id = self.expr_as(condition, DType::Bool)?;
        let id = self.resolve(id);
        self.effort += self.sizes.assumed.len() as u64 / 8;
        match self.exprs.as_int(id) {
            Some(0) => return Err(self.error(format!("`{text}` does not hold"))),
            None if !self.sizes.assumed.contains(&id) => {
                let holds = self.host_size(id, "this condition")?;
                self.plan.requires.push(Requirement { holds, text: text.to_owned() });
                self.sizes.assumed.push(id);
            }
            _ => {}
        }
        Ok(())
    }

    /// Makes each call check that two sizes are equal, unless they always are. False if they never are.
    pub(super) fn require_equal(&mut self, a: ExprId, b: ExprId) -> Result<bool> {
        if let Some(equal) = self.equal(a, b) {
            return Ok(equal);
        }
        let id = self.index_op(Binary::Eq, a, b);
        self.require_quietly(id).map(|()| true)
    }

    /// Adds a check that kernels need not hear of.
    pub(super) fn require_quietly(&mut self, id: ExprId) -> Result<()> {
        let holds = self.host_size(id, "this size")?;
        self.effort += self.plan.requires.len() as u64 / 4;
        if self.plan.requires.iter().all(|known| known.holds != holds) {
            self.plan.requires.push(Requirement { holds, text: self.text(Value::of(id)) });
        }
        Ok(())
    }

    /// A value as a script might write it, for a message.
    pub fn text(&self, value: Value) -> String {
        match value.id() {
            Some(id) => self.expr_text(id, 0),
            None => value.literal().map(|number| number.to_string()).unwrap_or_default(),
        }
    }

    pub(super) fn shape_text(&self, shape: &[ExprId]) -> String {
        bind::tuple(shape.iter().map(|&extent| self.expr_text(extent, 0)))
    }

    fn expr_text(&self, id: ExprId, depth: u32) -> String {
        let inner = |id| self.expr_text(id, depth + 1);
        match self.exprs[id] {
            _ if depth > 6 => "...".to_owned(),
            _ if let Some(value) = self.exprs.as_int(id) => value.to_string(),
            Expr::Var(var) if !self.exprs.vars[var].name.is_empty() => self.exprs.vars[var].name.clone(),
            Expr::Cast(a) => self.expr_text(a, depth),
            Expr::Unary(Unary::Neg, a) => format!("-{}", inner(a)),
            Expr::Binary(Binary::Min, a, b) => format!("min({}, {})", inner(a), inner(b)),
            Expr::Binary(Binary::Max, a, b) => format!("max({}, {})", inner(a), inner(b)),
            Expr::Binary(op, a, b) => {
                let sign = match op {
                    Binary::Add => "+",
                    Binary::Sub => "-",
                    Binary::Mul => "*",
                    Binary::Div => "//",
                    Binary::Mod => "%",
                    Binary::Eq => "==",
                    Binary::Le => "<=",
                    _ => return "...".to_owned(),
                };
                let text = format!("{} {sign} {}", inner(a), inner(b));
                if depth == 0 { text } else { format!("({text})") }
            }
            _ => "...".to_owned(),
        }
    }
}
