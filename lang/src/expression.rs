//! Expressions. One on Python values is computed now; one on run-time values is built.

use ruff_python_ast::{self as ast, Expr};
use wavetile_ir::Binary;
use wavetile_ir::builder::Result;

use crate::evaluator::{Evaluator, Parent, Scope};
use crate::value::{Body, Value};

impl<'a> Evaluator<'a> {
    pub fn eval(&mut self, expr: &'a Expr) -> Result<Value<'a>> {
        let value = self.eval_place(expr)?;
        self.at(expr);
        // What a call has just allocated is on its way to being named.
        if expr.is_call_expr() && (matches!(value, Value::Variable(_)) || self.lane_places(value).is_some()) {
            Ok(value)
        } else {
            self.read(value)
        }
    }

    /// The value of a variable or an element. Anything else is itself.
    pub fn read(&mut self, value: Value<'a>) -> Result<Value<'a>> {
        match value {
            _ if let Some((array, lanes)) = self.lane_places(value) => {
                let lanes =
                    lanes.iter().map(|at| self.builder.load(array, at)).collect::<Result<Vec<_>>>()?;
                Ok(self.vector(&lanes))
            }
            Value::Place(..) | Value::Tile(_) if self.is_tile(value) => Ok(value),
            Value::Variable(_) | Value::Place(..) | Value::Tile(_) => Ok(self.scalar(value)?.into()),
            _ => Ok(value),
        }
    }

    /// Evaluates, but leaves a variable or an element unread.
    pub fn eval_place(&mut self, expr: &'a Expr) -> Result<Value<'a>> {
        self.at(expr);
        self.nested(|this| this.compute(expr))
    }

    fn compute(&mut self, expr: &'a Expr) -> Result<Value<'a>> {
        match expr {
            Expr::NoneLiteral(_) => Ok(Value::None),
            Expr::EllipsisLiteral(_) => Ok(Value::Ellipsis),
            Expr::BooleanLiteral(literal) => Ok(Value::Bool(literal.value)),
            Expr::NumberLiteral(literal) => self.number(&literal.value),
            Expr::StringLiteral(literal) => Ok(Value::Str(literal.value.to_str())),
            Expr::FString(string) => self.interpolate(string),
            Expr::Name(name) => self.lookup(&name.id),
            Expr::Tuple(tuple) => self.eval_all(&tuple.elts).map(|items| self.tuple(&items)),
            Expr::List(list) => self.eval_all(&list.elts).map(|items| self.list(items)),
            Expr::Set(set) => self.eval_all(&set.elts).and_then(|items| self.set_of(items)),
            Expr::Dict(dict) => self.eval_dict(dict),
            Expr::Slice(slice) => {
                let mut parts = [Value::None; 3];
                for (part, expr) in parts.iter_mut().zip([&slice.lower, &slice.upper, &slice.step]) {
                    *part = expr.as_deref().map_or(Ok(Value::None), |expr| self.eval(expr))?;
                }
                Ok(Value::Slice(self.arena.alloc(parts)))
            }
            Expr::Attribute(attribute) => {
                let object = self.eval(&attribute.value)?;
                self.at(expr);
                self.attribute(object, &attribute.attr)
            }
            Expr::Subscript(subscript) => {
                let (object, index) = (self.eval_object(&subscript.value)?, self.eval(&subscript.slice)?);
                self.at(expr);
                self.any_subscript(object, index)
            }
            Expr::Call(call) => self.eval_call(call, false),
            Expr::UnaryOp(unary) => {
                let operand = if unary.op == ast::UnaryOp::Not {
                    self.eval_truth(&unary.operand)
                } else {
                    self.eval(&unary.operand)
                }?;
                self.at(expr);
                self.any_unary(unary.op, operand)
            }
            Expr::BinOp(binary) => {
                let (left, right) = (self.eval(&binary.left)?, self.eval(&binary.right)?);
                self.at(expr);
                // As an index, `-1 - i` counts from the end, and `N - 2 - i` does not, even where `N` is 1.
                if binary.op == ast::Operator::Sub
                    && binary.left.is_unary_op_expr()
                    && left.as_int().is_some_and(|int| int < 0)
                    && matches!(right, Value::Scalar(index) if self.builder.dtype(index).is_signed() && self.builder.dtype(index).bits() >= 32)
                {
                    return self
                        .unary(ast::UnaryOp::USub, right)
                        .and_then(|negated| self.binary(ast::Operator::Add, negated, left));
                }
                self.any_binary(binary.op, left, right)
            }
            Expr::BoolOp(chain) => self.eval_logic(chain, 0, false),
            Expr::Compare(chain) => self.eval_comparisons(chain),
            Expr::If(choice) => {
                let condition = self.eval_truth(&choice.test)?;
                match self.decided(condition)? {
                    Some(first) => self.eval_place(if first { &choice.body } else { &choice.orelse }),
                    None if let Some([first, second]) =
                        self.named_tiles([&choice.body, &choice.orelse])? =>
                    {
                        self.formula(wavetile_ir::builder::Formula::Select, &[condition, first, second])
                    }
                    None => self.choose(
                        condition,
                        |this| this.eval(&choice.body),
                        |this| this.eval(&choice.orelse),
                    ),
                }
            }
            Expr::Lambda(lambda) => {
                self.close(Body::Lambda(lambda)).map(|function| Value::Function(self.arena.alloc(function)))
            }
            Expr::Named(named) => {
                let value = self.eval(&named.value)?;
                let inner = self.frame.scope;
                while let Scope { is_comprehension: true, parent: Parent::Scope(parent), .. } =
                    self.scopes[self.frame.scope.0]
                {
                    self.frame.scope = parent;
                }
                let assigned = self.assign(&named.target, value);
                self.frame.scope = inner;
                assigned.map(|()| value)
            }
            Expr::Generator(all) => {
                let generator = self.generator(&all.generators, &[&all.elt]);
                self.kept_scopes = self.scopes.len();
                generator
            }
            Expr::ListComp(list) => {
                self.comprehend(&list.generators, &[&list.elt]).map(|items| self.list(items))
            }
            Expr::SetComp(set) => {
                self.comprehend(&set.generators, &[&set.elt]).and_then(|items| self.set_of(items))
            }
            Expr::DictComp(ast::ExprDictComp { key: Some(key), value, generators, .. }) => {
                let (pairs, dict) = (self.comprehend(generators, &[key, value])?, self.dict(Vec::new()));
                crate::library::update(self, &[dict, self.tuple(&pairs), Value::Tuple(&[])]).map(|_| dict)
            }
            _ => Err(self.error("this kind of expression is not supported in a script")),
        }
    }

    /// The two sides of a choice, if both only name or slice a tensor or a tile.
    fn named_tiles(&mut self, sides: [&'a Expr; 2]) -> Result<Option<[Value<'a>; 2]>> {
        let is_slice = |index: &Expr| {
            index.is_slice_expr()
                || index.as_tuple_expr().is_some_and(|all| all.iter().any(Expr::is_slice_expr))
        };
        let is_plain = |side: &&Expr| {
            side.is_name_expr() || side.as_subscript_expr().is_some_and(|it| is_slice(&it.slice))
        };
        if !sides.iter().all(is_plain) {
            return Ok(None);
        }
        let values = [self.eval_place(sides[0])?, self.eval_place(sides[1])?];
        Ok(values.iter().all(|&value| self.is_tile(value)).then_some(values))
    }

    /// Evaluates what is about to be indexed. A variable may be, as `v[0]`.
    pub fn eval_object(&mut self, expr: &'a Expr) -> Result<Value<'a>> {
        Ok(match self.eval_place(expr)? {
            Value::Variable(array) => Value::Array(array),
            other => other,
        })
    }

    pub fn number(&self, number: &ast::Number) -> Result<Value<'a>> {
        match number {
            ast::Number::Int(int) if let Some(small) = int.as_u64() => Ok(Value::Int(small.into())),
            ast::Number::Int(int) => {
                crate::format::parse_int(&int.to_string(), 0).map(Value::Int).ok_or_else(|| self.overflow())
            }
            ast::Number::Float(float) => Ok(Value::Float(*float)),
            ast::Number::Complex { .. } => Err(self.error("complex numbers are not supported in a script")),
        }
    }

    /// Evaluates items, spreading those with a star.
    pub fn eval_all(&mut self, exprs: &'a [Expr]) -> Result<Vec<Value<'a>>> {
        let mut items = Vec::new();
        for expr in exprs {
            match expr {
                Expr::Starred(starred) => {
                    let sequence = self.eval(&starred.value)?;
                    items.extend(self.items(sequence)?);
                }
                _ => items.push(self.eval(expr)?),
            }
        }
        Ok(items)
    }

    /// A new set, which is the host's if there is one.
    fn set_of(&mut self, items: Vec<Value<'a>>) -> Result<Value<'a>> {
        let set = crate::library::python_name("set").expect("it is a builtin");
        crate::library::apply(self, set, &[self.tuple(&items)])
    }

    /// The evaluator's own set of some items.
    pub fn distinct(&mut self, items: Vec<Value<'a>>) -> Result<Value<'a>> {
        let keys = self.dict(Vec::new());
        items.into_iter().try_for_each(|item| self.set_item(keys, item, Value::None))?;
        self.items(keys).map(|items| Value::Set(self.arena.alloc_slice_copy(&items)))
    }

    fn eval_dict(&mut self, literal: &'a ast::ExprDict) -> Result<Value<'a>> {
        let dict = self.dict(Vec::new());
        for item in &literal.items {
            let entries = match &item.key {
                Some(key) => vec![(self.eval(key)?, self.eval(&item.value)?)],
                None => self.eval(&item.value).and_then(|other| self.entries(other))?,
            };
            entries.into_iter().try_for_each(|(key, value)| self.set_item(dict, key, value))?;
        }
        Ok(dict)
    }

    fn eval_comparisons(&mut self, chain: &'a ast::ExprCompare) -> Result<Value<'a>> {
        let (mut left, mut all) = (self.eval(&chain.left)?, Value::Bool(true));
        for (&op, right) in chain.ops.iter().zip(&chain.comparators) {
            let right = match (op, right) {
                (ast::CmpOp::In | ast::CmpOp::NotIn, Expr::Set(set)) if chain.ops.len() == 1 => {
                    self.eval_all(&set.elts).and_then(|items| self.distinct(items))?
                }
                _ => self.eval(right)?,
            };
            self.at(chain);
            all = match (all, self.any_comparison(op, left, right)?) {
                (_, Value::Bool(false)) => return Ok(Value::Bool(false)),
                (_, holds @ Value::Foreign(_)) if chain.ops.len() > 1 && !self.truth(holds)? => {
                    return Ok(holds);
                }
                (Value::Foreign(_), holds) => holds,
                (Value::Bool(_), holds) => holds,
                (all, holds) => self.build(Binary::And, all, holds)?,
            };
            left = right;
        }
        Ok(all)
    }

    /// All the items of a comprehension.
    fn comprehend(
        &mut self,
        clauses: &'a [ast::Comprehension],
        exprs: &[&'a Expr],
    ) -> Result<Vec<Value<'a>>> {
        let count = self.scopes.len();
        let items = self.generator(clauses, exprs).and_then(|generator| self.items(generator));
        self.scopes.truncate(count.max(self.kept_scopes));
        items
    }
}
