//! Expressions, with Python's precedence.

use super::cursor::{Cursor, MAX_LENGTH, case_named, type_named};
use super::{Named, Parser, Result};
use crate::print::Binding;
use crate::{Binary, DType, Expr, ExprId, Space, Type, Unary, number};

/// A longer sign comes before those that it starts with. `>` and `>=` swap their operands.
const OPERATORS: &[(&str, Binary, Binding)] = &[
    ("<<", Binary::Shl, Binding::Shift),
    (">>", Binary::Shr, Binding::Shift),
    ("==", Binary::Eq, Binding::Comparison),
    ("!=", Binary::Ne, Binding::Comparison),
    ("<=", Binary::Le, Binding::Comparison),
    (">=", Binary::Le, Binding::Comparison),
    ("<", Binary::Lt, Binding::Comparison),
    (">", Binary::Lt, Binding::Comparison),
    ("|", Binary::Or, Binding::Or),
    ("^", Binary::Xor, Binding::Xor),
    ("&", Binary::And, Binding::And),
    ("+", Binary::Add, Binding::Sum),
    ("-", Binary::Sub, Binding::Sum),
    ("*", Binary::Mul, Binding::Product),
    ("//", Binary::Div, Binding::Product),
    ("/", Binary::Div, Binding::Product),
    ("%", Binary::Mod, Binding::Product),
];

/// The bits of a number in a type that holds it. Hexadecimal gives the bits themselves.
fn bits(text: &str, dtype: DType) -> Option<u64> {
    if let Some(digits) = text.strip_prefix("0x") {
        let bits = u64::from_str_radix(digits, 16).ok()?;
        return (bits.checked_shr(dtype.bits()).unwrap_or(0) == 0).then_some(bits);
    }
    if dtype == DType::F32 {
        // Going through `f64` would round twice.
        return Some(text.parse::<f32>().ok()?.to_bits().into());
    }
    if dtype.is_float() {
        return Some(number::encode_float(dtype, text.parse().ok()?));
    }
    let (least, most) = number::int_range(dtype);
    text.parse()
        .ok()
        .filter(|value| (least..=most).contains(value))
        .map(|value| number::encode_int(dtype, value))
}

impl<'t> Parser<'t> {
    pub(super) fn expr(&mut self) -> Result<ExprId> {
        self.nested(|parser| {
            let a = parser.operation(Binding::Choice)?;
            let place = parser.at;
            if !parser.at.eat("if") {
                return Ok(a);
            }
            let condition = parser.operation(Binding::Choice)?;
            parser.at.expect("else")?;
            let b = parser.expr()?;
            let ty = parser.common_type(place, a, b)?;
            Ok(parser.kernel.exprs.intern(Expr::Select(condition, a, b), ty))
        })
    }

    /// Reads operands and the operators between them that bind more tightly than `outer`.
    fn operation(&mut self, outer: Binding) -> Result<ExprId> {
        let mut a = self.operand()?;
        while let Some(&(sign, op, binding)) = OPERATORS.iter().find(|(sign, ..)| self.at.sees(sign))
            && binding > outer
        {
            let place = self.at;
            self.at.take(sign.len());
            let b = self.nested(|parser| parser.operation(binding))?;
            let ty = self.common_type(place, a, b)?;
            if op == Binary::Div && ty.dtype.is_float() != (sign == "/") {
                return Err(place
                    .error(format!("`{sign}` cannot divide {ty}"))
                    .help("`/` is for floats, and `//` for integers"));
            }
            let node =
                if matches!(sign, ">" | ">=") { Expr::Binary(op, b, a) } else { Expr::Binary(op, a, b) };
            a = self.kernel.exprs.intern(node, if op.compares() { DType::Bool.into() } else { ty });
        }
        Ok(a)
    }

    fn common_type(&self, place: Cursor, a: ExprId, b: ExprId) -> Result<Type> {
        let (a, b) = (self.kernel.exprs.ty(a), self.kernel.exprs.ty(b));
        if a == b {
            return Ok(a);
        }
        let help = "nothing is promoted: write a cast such as `int64(x)`, or a constant such as `1L` or `float16(1.0)`";
        Err(place.error(format!("the operands are {a} and {b}, and must have one type")).help(help))
    }

    fn operand(&mut self) -> Result<ExprId> {
        if let Some(constant) = self.constant()? {
            return Ok(constant);
        }
        for (sign, op) in [("-", Unary::Neg), ("~", Unary::Not)] {
            if self.at.eat(sign) {
                let a = self.nested(Self::operand)?;
                return Ok(self.like(Expr::Unary(op, a), a));
            }
        }
        let a = self.atom()?;
        if !self.at.eat(".") {
            return Ok(a);
        }
        let dtype = self.kernel.exprs.dtype(a);
        Ok(self.kernel.exprs.intern(Expr::Extract(a, self.at.count()?), dtype))
    }

    /// Adds a node with the type of one of its operands.
    fn like(&mut self, node: Expr, operand: ExprId) -> ExprId {
        let ty = self.kernel.exprs.ty(operand);
        self.kernel.exprs.intern(node, ty)
    }

    /// Reads a number, if one comes next.
    fn constant(&mut self) -> Result<Option<ExprId>> {
        let place = self.at;
        let Some(text) = self.at.literal() else { return Ok(None) };
        let (digits, dtype) = match text.strip_suffix('L') {
            Some(digits) => (digits, DType::I64),
            None if !text.starts_with("0x") && text.contains(['.', 'e', 'n', 'N']) => (text, DType::F32),
            None => (text, DType::I32),
        };
        let bits = bits(digits, dtype).ok_or_else(|| place.error(format!("`{text}` is no {dtype}")))?;
        Ok(Some(self.kernel.exprs.intern(Expr::Const(bits), dtype)))
    }

    fn atom(&mut self) -> Result<ExprId> {
        let place = self.at;
        if self.at.eat("(") {
            let inner = self.expr()?;
            return self.at.expect(")").map(|()| inner);
        }
        if self.at.eat("[") {
            let items = self.list("]", Self::expr)?;
            return self.vector(place, items);
        }
        let word = self.at.name().map_err(|_| place.expected("an expression"))?;
        if self.at.eat("(") {
            let result = self.function(place)?;
            return self.at.expect(")").map(|()| result);
        }
        match (word, self.names.get(word)) {
            ("True" | "False", _) => Ok(self.kernel.exprs.bool(word == "True")),
            ("thread", _) => Ok(self.kernel.exprs.thread()),
            ("workgroup", _) => {
                self.at.expect(".")?;
                let axis = self
                    .at
                    .word("`x`, `y` or `z`", |word| ["x", "y", "z"].iter().position(|&axis| axis == word))?;
                Ok(self.kernel.exprs.intern(Expr::Workgroup(axis as u8), DType::I32))
            }
            (_, Some((Named::Value(value), _))) => Ok(*value),
            (_, Some((Named::Buffer(_), _))) => Err(place
                .error(format!("the buffer `{word}` cannot be read in an expression"))
                .help(format!("a load is a statement of its own, as in `v = {word}[0]`"))),
            (_, None) => Err(place.error(format!("`{word}` is not defined"))),
        }
    }

    fn vector(&mut self, place: Cursor, items: Vec<ExprId>) -> Result<ExprId> {
        if !(2..=MAX_LENGTH as usize).contains(&items.len()) {
            return Err(place.error(format!("a vector has from 2 to {MAX_LENGTH} elements")));
        }
        let ty = Type { dtype: self.kernel.exprs.dtype(items[0]), length: items.len() as u32 };
        Ok(self.kernel.exprs.intern(Expr::Vector(items), ty))
    }

    fn next_argument(&mut self) -> Result<ExprId> {
        self.at.expect(",")?;
        self.expr()
    }

    /// Reads the arguments of the function whose name is at `place`.
    fn function(&mut self, place: Cursor) -> Result<ExprId> {
        let name = place.peek();
        if let Some(ty) = type_named(name) {
            let mut ahead = self.at;
            return match ahead.literal() {
                Some(text) if ty.length == 1 && ahead.sees(")") => {
                    let bits =
                        bits(text, ty.dtype).ok_or_else(|| self.at.error(format!("`{text}` is no {ty}")))?;
                    self.at = ahead;
                    Ok(self.kernel.exprs.intern(Expr::Const(bits), ty))
                }
                _ => self.expr().map(|a| self.kernel.exprs.intern(Expr::Cast(a), ty)),
            };
        }
        match name {
            "min" | "max" => {
                let (a, b) = (self.expr()?, self.next_argument()?);
                let ty = self.common_type(place, a, b)?;
                let op = if name == "min" { Binary::Min } else { Binary::Max };
                Ok(self.kernel.exprs.intern(Expr::Binary(op, a, b), ty))
            }
            "fma" => {
                let (a, b, c) = (self.expr()?, self.next_argument()?, self.next_argument()?);
                Ok(self.like(Expr::Fma(a, b, c), a))
            }
            "reinterpret" => {
                let a = self.expr()?;
                self.at.expect(",")?;
                Ok(self.kernel.exprs.intern(Expr::Reinterpret(a), self.at.ty()?))
            }
            "splat" => {
                let item = self.expr()?;
                self.at.expect(",")?;
                let length = self.at.count::<u16>()?;
                self.vector(place, vec![item; length.into()])
            }
            "address" => {
                let buffer = self.buffer()?;
                let dtype =
                    if self.kernel.buffers[buffer].space == Space::Global { DType::I64 } else { DType::I32 };
                Ok(self.kernel.exprs.intern(Expr::Address(buffer), dtype))
            }
            "tensor_map" => Ok(self.kernel.exprs.intern(Expr::TensorMap(self.at.count()?), DType::I64)),
            _ => {
                let op =
                    case_named(name).ok_or_else(|| place.error(format!("there is no function `{name}`")))?;
                self.expr().map(|a| self.like(Expr::Unary(op, a), a))
            }
        }
    }
}
