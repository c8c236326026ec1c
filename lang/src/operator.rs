//! Python's operators, on compile-time values and on run-time ones.

use std::cmp::Ordering;

use ruff_python_ast::{CmpOp, Operator, UnaryOp};
use wavetile_ir::builder::{Formula, Result};
use wavetile_ir::{Binary, DType, Diagnostic, Unary};

use crate::evaluator::Evaluator;
use crate::value::{Loop, Value, dtype_named, is_type};

/// What an operator computes at run time. `@` is no function of elements.
pub fn formula(op: Operator) -> Option<Formula> {
    Some(Formula::Binary(match op {
        Operator::Add => Binary::Add,
        Operator::Sub => Binary::Sub,
        Operator::Mult => Binary::Mul,
        Operator::Mod => Binary::Mod,
        Operator::LShift => Binary::Shl,
        Operator::RShift => Binary::Shr,
        Operator::BitOr => Binary::Or,
        Operator::BitXor => Binary::Xor,
        Operator::BitAnd => Binary::And,
        Operator::Div => return Some(Formula::Divide),
        Operator::FloorDiv => return Some(Formula::FloorDivide),
        Operator::Pow => return Some(Formula::Power),
        Operator::MatMult => return None,
    }))
}

/// Whether arithmetic on a value is built, and not done now.
fn is_built(value: Value) -> bool {
    value.is_run_time() || matches!(value, Value::Array(_))
}

impl<'a> Evaluator<'a> {
    pub fn overflow(&self) -> Diagnostic {
        self.error("a compile-time integer must fit in 128 bits")
    }

    /// `op(a, b)` at run time.
    pub fn build(&mut self, op: Binary, a: Value<'a>, b: Value<'a>) -> Result<Value<'a>> {
        self.formula(Formula::Binary(op), &[a, b])
    }

    pub fn unary(&mut self, op: UnaryOp, value: Value<'a>) -> Result<Value<'a>> {
        if value.is_run_time() || matches!(value, Value::Array(_)) {
            return match op {
                UnaryOp::UAdd => self.read(value),
                UnaryOp::USub => self.formula(Formula::Unary(Unary::Neg), &[value]),
                UnaryOp::Invert => self.formula(Formula::Unary(Unary::Not), &[value]),
                UnaryOp::Not => {
                    let truth = self.scalar(value).and_then(|value| self.builder.cast(value, DType::Bool))?;
                    self.builder.unary(Unary::Not, truth).map(Value::from)
                }
            };
        }
        match (op, value, value.as_int()) {
            (UnaryOp::Not, ..) => self.truth(value).map(|truth| Value::Bool(!truth)),
            (UnaryOp::UAdd, Value::Float(_), _) => Ok(value),
            (UnaryOp::USub, Value::Float(float), _) => Ok(Value::Float(-float)),
            (UnaryOp::UAdd, _, Some(int)) => Ok(Value::Int(int)),
            (UnaryOp::USub, _, Some(int)) => int.checked_neg().map(Value::Int).ok_or_else(|| self.overflow()),
            (UnaryOp::Invert, _, Some(int)) => Ok(Value::Int(!int)),
            _ => Err(self.expected(if op == UnaryOp::Invert { "an integer" } else { "a number" }, value)),
        }
    }

    pub fn binary(&mut self, op: Operator, a: Value<'a>, b: Value<'a>) -> Result<Value<'a>> {
        use Operator::*;
        let is_sequence = |value| matches!(value, Value::Str(_) | Value::Tuple(_) | Value::List(_));
        match (op, a, b) {
            _ if (a.is_foreign() || b.is_foreign()) && !is_built(a) && !is_built(b) => {
                Err(self.expected("a number", if a.is_foreign() { a } else { b }))
            }
            (Mod, Value::Str(template), _) => self.percent_format(template, b),
            (Mult, ..) if is_sequence(a) => self.repeat(a, b),
            (Mult, ..) if is_sequence(b) => self.repeat(b, a),
            (Add, Value::Str(a), Value::Str(b)) => self.text(&[a, b].concat()),
            (Add, Value::Tuple(_), Value::Tuple(_)) | (Add, Value::List(_), Value::List(_)) => {
                let items = [self.items(a)?, self.items(b)?].concat();
                Ok(self.sequence_like(a, items))
            }
            (BitOr, Value::Dict(_), Value::Dict(_)) => {
                let merged = self.entries(a).map(|entries| self.dict(entries))?;
                self.entries(b)?
                    .into_iter()
                    .try_for_each(|(key, value)| self.set_item(merged, key, value))
                    .map(|()| merged)
            }
            // Arithmetic on a tensor of PyTorch's keeps its shape, which is all that is known of it.
            (_, tensor @ Value::Record([("shape", _)]), number)
            | (_, number, tensor @ Value::Record([("shape", _)]))
                if number.as_float().is_some() =>
            {
                Ok(tensor)
            }
            _ if is_built(a) || is_built(b) => match formula(op) {
                Some(formula) => self.formula(formula, &[a, b]),
                None => {
                    let (a, b) = (self.operand(a)?, self.operand(b)?);
                    self.builder.matrix_product(&a, &b).map(Value::Tile)
                }
            },
            (BitAnd | BitOr | BitXor, Value::Bool(x), Value::Bool(y)) => {
                self.int_binary(op, x.into(), y.into()).and_then(|bit| self.truth(bit)).map(Value::Bool)
            }
            _ if let (Some(x), Some(y)) = (a.as_int(), b.as_int()) => self.int_binary(op, x, y),
            _ if let (Some(x), Some(y)) = (a.as_float(), b.as_float()) => self.float_binary(op, x, y),
            (_, odd @ (Value::Path(_) | Value::Pending(_)), _)
            | (_, _, odd @ (Value::Path(_) | Value::Pending(_))) => self.scalar(odd).map(Value::from),
            _ => Err(self.error(format!(
                "`{}` cannot be applied to {} and {}",
                op.as_str(),
                a.kind(),
                b.kind()
            ))),
        }
    }

    /// A list if `model` is one, and otherwise a tuple.
    pub fn sequence_like(&self, model: Value<'a>, items: Vec<Value<'a>>) -> Value<'a> {
        if matches!(model, Value::List(_)) { self.list(items) } else { self.tuple(&items) }
    }

    fn repeat(&mut self, sequence: Value<'a>, count: Value<'a>) -> Result<Value<'a>> {
        let count = usize::try_from(self.int(count)?.max(0)).unwrap_or(usize::MAX);
        let items = self.items(sequence)?;
        self.spend(items.len().saturating_mul(count))?;
        match sequence {
            Value::Str(text) => self.text(&text.repeat(count)),
            _ => Ok(self.sequence_like(sequence, items.repeat(count))),
        }
    }

    fn int_binary(&self, op: Operator, a: i128, b: i128) -> Result<Value<'a>> {
        use Operator::*;
        let floor =
            || a.checked_div(b).map(|quotient| quotient - i128::from(a % b != 0 && (a < 0) != (b < 0)));
        let result = match op {
            Div if a.unsigned_abs().max(b.unsigned_abs()) > 1 << 53 => {
                return Err(self
                    .error("without Python, `/` takes integers of at most 53 bits")
                    .help("convert them with `float`"));
            }
            Div | MatMult => return self.float_binary(op, a as f64, b as f64),
            Pow if b < 0 => return self.float_binary(op, a as f64, b as f64),
            FloorDiv | Mod if b == 0 => return Err(self.error("division by zero")),
            LShift | RShift if b < 0 => return Err(self.error("a shift's count cannot be negative")),
            Add => a.checked_add(b),
            Sub => a.checked_sub(b),
            Mult => a.checked_mul(b),
            FloorDiv => floor(),
            Mod => floor().map(|floor| a.wrapping_sub(floor.wrapping_mul(b))),
            Pow => u32::try_from(b).ok().and_then(|power| a.checked_pow(power)),
            LShift => (b < 127).then(|| a.checked_mul(1 << b)).flatten(),
            RShift => Some(a >> b.min(127)),
            BitOr => Some(a | b),
            BitXor => Some(a ^ b),
            BitAnd => Some(a & b),
        };
        result.map(Value::Int).ok_or_else(|| self.overflow())
    }

    fn float_binary(&self, op: Operator, a: f64, b: f64) -> Result<Value<'a>> {
        use Operator::*;
        let is_short = a % b != 0.0 && (a % b < 0.0) != (b < 0.0);
        let floor = || {
            let quotient = (a - a % b) / b - f64::from(is_short);
            let below = quotient.floor();
            if quotient == 0.0 { 0f64.copysign(a / b) } else { below + f64::from(quotient - below > 0.5) }
        };
        Ok(Value::Float(match op {
            Div | FloorDiv | Mod if b == 0.0 => return Err(self.error("division by zero")),
            Pow if a == 0.0 && b < 0.0 => return Err(self.error("division by zero")),
            Pow if a < 0.0 && b.fract() != 0.0 => {
                return Err(self.error("a negative number has no fractional power"));
            }
            Add => a + b,
            Sub => a - b,
            Mult => a * b,
            Div => a / b,
            FloorDiv => floor(),
            Mod if a % b == 0.0 => 0f64.copysign(b),
            Mod => {
                if is_short {
                    a % b + b
                } else {
                    a % b
                }
            }
            Pow if a.is_finite() && b.is_finite() && a.powf(b).is_infinite() => {
                return Err(self.error("this power is too large for a float"));
            }
            Pow => a.powf(b),
            _ => return Err(self.error(format!("`{}` cannot be applied to these numbers", op.as_str()))),
        }))
    }

    pub fn compare(&mut self, op: CmpOp, a: Value<'a>, b: Value<'a>) -> Result<Value<'a>> {
        use CmpOp::*;
        let is_number = |value: Value| is_built(value) || value.as_float().is_some();
        if let (Value::Path(_), other) | (other, Value::Path(_)) = (a, b)
            && !matches!(other, Value::Path(_))
            && !self.has_python()
        {
            return Err(self.expected("", if matches!(a, Value::Path(_)) { a } else { b }));
        }
        Ok(Value::Bool(match op {
            Is | IsNot => self.identical(a, b)? == (op == Is),
            In | NotIn if a.is_run_time() && self.known(a).is_run_time() => {
                let mut any = Value::Bool(false);
                for item in self.members(b)? {
                    any = self
                        .build(Binary::Eq, a, item)
                        .and_then(|equal| self.build(Binary::Or, any, equal))?;
                }
                return if op == In { Ok(any) } else { self.unary(UnaryOp::Not, any) };
            }
            In | NotIn => self.contains(b, a)? == (op == In),
            _ if (is_built(a) || is_built(b)) && is_number(a) && is_number(b) => {
                let same = matches!((a, b), (Value::Scalar(x), Value::Scalar(y))
                    if !self.builder.dtype(x).is_float() && self.builder.same(x, y));
                return match op {
                    _ if same => Ok(Value::Bool(matches!(op, Eq | LtE | GtE))),
                    Eq => self.build(Binary::Eq, a, b),
                    NotEq => self.build(Binary::Ne, a, b),
                    Lt => self.build(Binary::Lt, a, b),
                    LtE => self.build(Binary::Le, a, b),
                    Gt => self.build(Binary::Lt, b, a),
                    _ => self.build(Binary::Le, b, a),
                };
            }
            Eq | NotEq => self.equal(a, b)? == (op == Eq),
            _ if let (Value::Set(a), Value::Set(b)) = (a, b) => {
                let (part, whole) = if matches!(op, Lt | LtE) { (a, b) } else { (b, a) };
                (matches!(op, LtE | GtE) || part.len() < whole.len()) && self.is_subset(part, whole)?
            }
            Lt => self.order(a, b)?.is_some_and(Ordering::is_lt),
            LtE => self.order(a, b)?.is_some_and(Ordering::is_le),
            Gt => self.order(a, b)?.is_some_and(Ordering::is_gt),
            GtE => self.order(a, b)?.is_some_and(Ordering::is_ge),
        }))
    }

    fn identical(&mut self, a: Value<'a>, b: Value<'a>) -> Result<bool> {
        match (a, b) {
            (Value::List(a), Value::List(b)) => Ok(std::ptr::eq(a, b)),
            (Value::Dict(a), Value::Dict(b)) => Ok(std::ptr::eq(a, b)),
            (Value::Scalar(a), Value::Scalar(b)) => Ok(a == b),
            (Value::Tuple(x), Value::Tuple(y))
                if !std::ptr::eq(x, y) && !x.is_empty() && self.equal(a, b)? =>
            {
                Err(self
                    .error("whether two equal tuples are one object is not known")
                    .help("compare them with `==`"))
            }
            (Value::Iterator(a), Value::Iterator(b)) => Ok(std::ptr::eq(a, b)),
            (Value::Record(a), Value::Record(b)) => Ok(std::ptr::eq(a, b)),
            (Value::Foreign(_), _) | (_, Value::Foreign(_)) if !(a.is_foreign() && b.is_foreign()) => {
                Ok(false)
            }
            (Value::Foreign(_), Value::Foreign(_)) => self.ask("is_", &[a, b]).and_then(|is| self.truth(is)),
            _ => Ok(std::mem::discriminant(&a) == std::mem::discriminant(&b) && self.is_member(a, b)?),
        }
    }

    pub fn equal(&mut self, a: Value<'a>, b: Value<'a>) -> Result<bool> {
        self.spend(1)?;
        let is_number = |value: Value| value.is_run_time() || value.as_float().is_some();
        Ok(match (self.known(a), self.known(b)) {
            (Value::None, Value::None)
            | (Value::Ellipsis, Value::Ellipsis)
            | (Value::Weights, Value::Weights) => true,
            (Value::Str(a), Value::Str(b)) => {
                self.spend(a.len().min(b.len()) / 256)?;
                let is_own = |text| is_type(text) || self.exchange.handle(Value::Str(text)).is_some();
                a == b
                    || (dtype_named(a).is_some_and(|dtype| dtype_named(b) == Some(dtype))
                        && (is_own(a) || is_own(b)))
            }
            (Value::Foreign(_), _) | (_, Value::Foreign(_)) => {
                self.ask("eq", &[a, b]).and_then(|equal| self.truth(equal))?
            }
            (Value::View(..), _) | (_, Value::View(..)) => {
                return Err(self.error("without Python, a view of a dict cannot be compared"));
            }
            (Value::Loop(Loop::Range(_)), Value::Loop(Loop::Range(_))) => {
                let [a, b] = [self.items(a)?, self.items(b)?];
                self.equal(self.tuple(&a), self.tuple(&b))?
            }
            (Value::Slice(a), Value::Slice(b)) => self.first_difference(a, b)?.is_none(),
            (Value::Iterator(a), Value::Iterator(b)) => std::ptr::eq(a, b),
            (Value::Path(a), Value::Path(b)) => a == b,
            (Value::Array(a), Value::Array(b)) => a == b,
            (Value::Tile(a), Value::Tile(b)) => a == b,
            (Value::Pool(a), Value::Pool(b)) => a == b,
            (Value::Function(a), Value::Function(b)) => std::ptr::eq(a, b),
            (Value::Builtin(a), Value::Builtin(b)) => a.name == b.name,
            (Value::Scalar(a), Value::Scalar(b)) if self.builder.same(a, b) => true,
            (a, b) if (a.is_run_time() || b.is_run_time()) && is_number(a) && is_number(b) => {
                return Err(self
                    .error("whether these are equal is not known until run time")
                    .help("compare them one by one"));
            }
            (Value::Set(a), Value::Set(b)) => {
                a.len() == b.len() && self.nested(|this| this.is_subset(a, b))?
            }
            (Value::Dict(_), Value::Dict(_)) => {
                let entries = self.entries(a)?;
                let mut equal = entries.len() == self.entries(b)?.len();
                for (key, value) in entries {
                    let found = self.get_item(b, key)?;
                    equal = equal
                        && found.map_or(Ok(false), |found| self.nested(|this| this.equal(value, found)))?;
                }
                equal
            }
            (Value::Record(a), Value::Record(b)) => {
                let [a, b] = [a, b].map(|fields| {
                    self.dict(fields.iter().map(|&(name, value)| (Value::Str(name), value)).collect())
                });
                self.equal(a, b)?
            }
            (Value::Tuple(_), Value::Tuple(_)) | (Value::List(_), Value::List(_)) => {
                let (a, b) = (self.items(a)?, self.items(b)?);
                a.len() == b.len() && self.first_difference(&a, &b)?.is_none()
            }
            (a, b) if is_number(a) && is_number(b) => self.order(a, b)? == Some(Ordering::Equal),
            _ => false,
        })
    }

    /// Whether a collection takes two items for the same.
    pub fn is_member(&mut self, a: Value<'a>, b: Value<'a>) -> Result<bool> {
        match (a, b) {
            (Value::Float(a), Value::Float(b)) if a.is_nan() && b.is_nan() => Err(self.raising(
                self.error("whether two NaNs are one object is not known").help("test with `math.isnan`"),
                Value::None,
            )),
            _ => self.equal(a, b),
        }
    }

    fn is_subset(&mut self, part: &[Value<'a>], whole: &[Value<'a>]) -> Result<bool> {
        part.iter().try_fold(true, |holds, &item| Ok(holds && self.position(whole, item)?.is_some()))
    }

    fn first_difference(&mut self, a: &[Value<'a>], b: &[Value<'a>]) -> Result<Option<usize>> {
        for (index, (&a, &b)) in a.iter().zip(b).enumerate() {
            if !self.nested(|this| this.is_member(a, b))? {
                return Ok(Some(index));
            }
        }
        Ok(None)
    }

    /// How two compile-time values compare; `None` if one is a NaN.
    pub fn order(&mut self, a: Value<'a>, b: Value<'a>) -> Result<Option<Ordering>> {
        self.spend(1)?;
        match (self.known(a), self.known(b)) {
            (a, b) if a.is_foreign() || b.is_foreign() => {
                let mut holds = |name| self.ask(name, &[a, b]).and_then(|holds| self.truth(holds));
                Ok(if holds("lt")? {
                    Some(Ordering::Less)
                } else if holds("gt")? {
                    Some(Ordering::Greater)
                } else {
                    holds("eq")?.then_some(Ordering::Equal)
                })
            }
            (a, b) if let (Some(a), Some(b)) = (a.as_int(), b.as_int()) => Ok(Some(a.cmp(&b))),
            (a, b) if let (Some(x), Some(y)) = (a.as_float(), b.as_float()) => {
                // An integer that rounds to the float may still differ from it.
                let exact = |value: Value| value.as_int().unwrap_or(x as i128);
                Ok(x.partial_cmp(&y).map(|order| order.then(exact(a).cmp(&exact(b)))))
            }
            (Value::Str(a), Value::Str(b)) => self.spend(a.len().min(b.len()) / 256).map(|()| Some(a.cmp(b))),
            (Value::Tuple(_), Value::Tuple(_)) | (Value::List(_), Value::List(_)) => {
                let (a, b) = (self.items(a)?, self.items(b)?);
                match self.first_difference(&a, &b)? {
                    Some(index) => self.nested(|this| this.order(a[index], b[index])),
                    None => Ok(Some(a.len().cmp(&b.len()))),
                }
            }
            (a, b) if a.is_run_time() || b.is_run_time() => Err(self
                .error("this compares values that are not known until run time")
                .help("use `T.min` or `T.max`")),
            (Value::Set(_) | Value::View(..), _) => Err(self.error("sets are not in one order")),
            _ => Err(self.raising_builtin(
                self.error(format!("cannot compare {} with {}", a.kind(), b.kind())),
                "TypeError",
                None,
            )),
        }
    }

    fn contains(&mut self, container: Value<'a>, item: Value<'a>) -> Result<bool> {
        match (container, item) {
            (Value::Str(text), _) => {
                self.spend(text.len() / 64).and_then(|()| Ok(text.contains(self.str(item)?)))
            }
            (Value::Dict(_), _) => Ok(self.get_item(container, item)?.is_some()),
            (Value::Foreign(_), _) => {
                self.ask("contains", &[container, item]).and_then(|has| self.truth(has))
            }
            (Value::Weights, _) => self.has_weight(self.str(item)?),
            (Value::Iterator(_), _) => loop {
                match self.next(container)? {
                    Some(other) if !self.is_member(other, item)? => {}
                    found => break Ok(found.is_some()),
                }
            },
            _ => self
                .members(container)
                .and_then(|items| self.position(&items, item))
                .map(|found| found.is_some()),
        }
    }

    pub fn position(&mut self, items: &[Value<'a>], item: Value<'a>) -> Result<Option<usize>> {
        for (index, &other) in items.iter().enumerate() {
            if self.is_member(other, item)? {
                return Ok(Some(index));
            }
        }
        Ok(None)
    }
}
