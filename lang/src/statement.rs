//! Statements other than loops.

use ruff_python_ast::{self as ast, Expr, Stmt};
use wavetile_ir::Space;
use wavetile_ir::builder::{self, Result};

use crate::evaluator::{Binding, Evaluator};
use crate::journal::Slot;
use crate::syntax;
use crate::value::Value;

/// How a statement ended.
#[derive(Clone, Copy)]
pub enum Flow<'a> {
    Next,
    Break,
    Continue,
    Return(Value<'a>),
    /// A run-time `break` or `continue` was built, so the rest of its block is never reached.
    Jumped,
}

impl<'a> Evaluator<'a> {
    pub fn execute_all(&mut self, statements: &'a [Stmt]) -> Result<Flow<'a>> {
        for (place, statement) in statements.iter().enumerate() {
            if let Some(exited) = self.exited()? {
                return self.unless_exited(exited, &statements[place..]);
            }
            let flow = match self.execute(statement) {
                // A dry run wants only the annotations, and a statement that it cannot run may not matter to them.
                Err(_) if self.is_dry_run() && !self.exhausted() => Flow::Next,
                other => other?,
            };
            if !matches!(flow, Flow::Next) {
                return Ok(flow);
            }
        }
        Ok(Flow::Next)
    }

    /// Whether this is the body of a kernel function, on a dry run.
    fn is_dry_run(&self) -> bool {
        self.activation.probed.is_some() && self.frame.staged
    }

    pub fn execute(&mut self, statement: &'a Stmt) -> Result<Flow<'a>> {
        self.at(statement);
        self.nested(|this| match statement {
            Stmt::If(choice) => this.branch(&choice.test, &choice.body, &choice.elif_else_clauses),
            Stmt::For(each) => this.run_for(each),
            Stmt::While(repeat) => {
                this.whiles += 1;
                let flow = this.run_while(repeat);
                this.whiles -= 1;
                flow
            }
            Stmt::Break(_) => this.jump(true),
            Stmt::Continue(_) => this.jump(false),
            Stmt::With(with) => this.enter(&with.items, &with.body),
            Stmt::Return(statement) => this.leave(statement),
            Stmt::Try(attempt) => this.attempt(attempt),
            simple => this.simple(simple).map(|()| Flow::Next),
        })
    }

    fn simple(&mut self, statement: &'a Stmt) -> Result<()> {
        match statement {
            Stmt::Pass(_) => {}
            Stmt::Expr(ast::StmtExpr { value, .. }) if let Expr::Call(call) = &**value => {
                self.nested(|this| this.eval_call(call, true)).map(drop)?
            }
            Stmt::Expr(statement) => drop(self.eval(&statement.value)?),
            Stmt::Assign(assign) => {
                let value = self.eval(&assign.value)?;
                assign.targets.iter().try_for_each(|target| self.assign(target, value))?;
            }
            Stmt::AugAssign(update) => self.update(update)?,
            Stmt::AnnAssign(ast::StmtAnnAssign { target, annotation, value: Some(value), .. }) => {
                let mut value = self.eval(value)?;
                if let (Expr::Attribute(_), Value::Scalar(scalar)) = (&**annotation, value)
                    && let Some(dtype) = self.eval(annotation).map(|named| self.as_dtype(named))?
                {
                    value = self.builder.cast(scalar, dtype)?.into();
                }
                self.assign(target, value)?;
            }
            Stmt::AnnAssign(declaration) => self.annotate(declaration)?,
            Stmt::FunctionDef(def) => {
                let function = self.define(def)?;
                self.bind(&def.name, function);
            }
            Stmt::Assert(assertion) => self.check(&assertion.test, assertion.msg.as_deref())?,
            Stmt::Raise(raise) => self.raise(raise)?,
            Stmt::Import(import) => {
                for alias in &import.names {
                    if self.is_pythons(&alias.name) {
                        self.import_by_host(&alias.name, None)?;
                    }
                    let name = syntax::imported_name(alias);
                    self.bind(name, Value::Path(if alias.asname.is_some() { &alias.name } else { name }));
                }
            }
            Stmt::ImportFrom(import) => {
                let path = self.import_path(self.frame.module, import);
                for alias in &import.names {
                    let path = self.arena.alloc_str(format!("{path}.{}", alias.name).trim_start_matches('.'));
                    if self.is_pythons(path) {
                        self.imported(Value::Path(path))?;
                    }
                    self.bind(syntax::imported_name(alias), Value::Path(path));
                }
            }
            Stmt::Nonlocal(statement) => {
                self.scopes[self.frame.scope.0]
                    .outer
                    .extend(statement.names.iter().map(|name| name.as_str()));
            }
            Stmt::Delete(delete) => delete.targets.iter().try_for_each(|target| self.delete(target))?,
            Stmt::ClassDef(class) => {
                self.at(&class.name);
                return Err(self
                    .error("the compiler cannot define a class")
                    .help("from Python, define it outside the function; in a script, use a function, a tuple or a dict"));
            }
            _ => return Err(self.error("this kind of statement is not supported in a script")),
        }
        Ok(())
    }

    fn delete(&mut self, target: &'a Expr) -> Result<()> {
        match target {
            Expr::Name(name) => self.set(Slot::Name(self.frame.scope, &name.id), None),
            Expr::Subscript(item) if self.has_python() => {
                let operands = [self.eval(&item.value)?, self.eval(&item.slice)?];
                self.at(target);
                self.ask("delitem", &operands)?;
            }
            Expr::Attribute(attribute) if self.has_python() => {
                let operands = [self.eval(&attribute.value)?, Value::Str(&attribute.attr)];
                self.at(target);
                self.ask("delattr", &operands)?;
            }
            _ => return Err(self.error("a script can delete only names")),
        }
        Ok(())
    }

    /// The binding that assigning to a name replaces: this function's own, or one that it has made `nonlocal`.
    fn assigned(&self, name: &str) -> Option<Binding<'a>> {
        let (scope, binding) = self.find(name)?;
        (scope == self.frame.scope || self.scopes[self.frame.scope.0].outer.contains(&name))
            .then_some(binding)
    }

    /// The variable that assigning to a name writes, if any.
    fn variable(&mut self, name: &str) -> Option<Value<'a>> {
        let binding = self.assigned(name)?;
        let is_reference = match binding.value {
            Value::Variable(_) => true,
            Value::Place(..) => !self.is_tile(binding.value),
            _ => false,
        };
        (is_reference && self.builder.is_open(binding.block)).then_some(binding.value)
    }

    pub fn assign(&mut self, target: &'a Expr, value: Value<'a>) -> Result<()> {
        self.destructure(target, value, true)
    }

    /// Binds the names of a loop or a `with`, even those that were variables.
    pub fn rebind(&mut self, target: &'a Expr, value: Value<'a>) -> Result<()> {
        self.destructure(target, value, false)
    }

    fn destructure(&mut self, target: &'a Expr, value: Value<'a>, write: bool) -> Result<()> {
        self.at(target);
        match target {
            Expr::Name(name) => {
                match value {
                    Value::Array(array) | Value::Variable(array) => self.builder.name_array(array, &name.id),
                    _ if write && let Some(variable) = self.variable(&name.id) => {
                        return self.write(variable, value);
                    }
                    Value::Scalar(scalar) => self.name_value(scalar, &name.id)?,
                    _ => {}
                }
                if write && self.scopes[self.frame.scope.0].borrowed.contains(name.id.as_str()) {
                    return Err(self
                        .error(format!(
                            "this would make a new `{}`, and leave the outer variable as it is",
                            name.id
                        ))
                        .help(format!("add `nonlocal {}`", name.id)));
                }
                let value = self.held(value, &name.id)?;
                self.bind(&name.id, value);
                Ok(())
            }
            Expr::Tuple(ast::ExprTuple { elts: targets, .. })
            | Expr::List(ast::ExprList { elts: targets, .. }) => {
                let mut items =
                    if targets.len() == 1 && value.is_run_time() { vec![value] } else { self.items(value)? };
                if let Some(star) = targets.iter().position(Expr::is_starred_expr)
                    && let Some(count) = (items.len() + 1).checked_sub(targets.len())
                {
                    let rest = items.drain(star..star + count).collect();
                    items.insert(star, self.list(rest));
                }
                if items.len() != targets.len() {
                    let error = self.error(format!(
                        "{} values cannot be given to {} names",
                        items.len(),
                        targets.len()
                    ));
                    return Err(self.raising_builtin(error, "ValueError", None));
                }
                targets.iter().zip(items).try_for_each(|(target, item)| self.destructure(target, item, write))
            }
            Expr::Starred(starred) => self.destructure(&starred.value, value, write),
            Expr::Subscript(subscript) => {
                let (object, index) = (self.eval_object(&subscript.value)?, self.eval(&subscript.slice)?);
                self.at(target);
                self.set_item(object, index, value)
            }
            Expr::Attribute(attribute) if self.has_python() => {
                let object = self.eval(&attribute.value)?;
                self.at(target);
                self.set_attribute(object, &attribute.attr, value)
            }
            _ => Err(self.error("a script can assign only to names, items and elements")),
        }
    }

    /// A value as a name or a container holds it. TileLang does not rewrite a plain function, whose names are Python's.
    pub fn held(&mut self, value: Value<'a>, name: &str) -> Result<Value<'a>> {
        match value {
            Value::Scalar(scalar) if self.frame.staged || !self.frame.module.imports_tilelang => {
                self.builder.settled(scalar, name).map(Value::from)
            }
            Value::Tile(tile) => self.builder.name_tile(tile, name).map(|()| value),
            _ => Ok(value),
        }
    }

    fn name_value(&mut self, value: builder::Value, name: &str) -> Result<()> {
        self.builder.name_value(value, name);
        let dtype = self.builder.dtype(value);
        if self.request.stores_names && self.builder.in_kernel() && dtype.is_float() {
            let variable = self.builder.allocate(name, Space::Local, dtype, &[1.into()])?;
            self.builder.store(variable, &[0.into()], value)?;
        }
        Ok(())
    }

    /// `target op= value`, with the target evaluated once.
    fn update(&mut self, update: &'a ast::StmtAugAssign) -> Result<()> {
        let item = match &*update.target {
            Expr::Subscript(subscript) => {
                Some((self.eval_object(&subscript.value)?, self.eval(&subscript.slice)?))
            }
            _ => None,
        };
        let field = match &*update.target {
            Expr::Attribute(attribute) => Some((self.eval(&attribute.value)?, attribute.attr.as_str())),
            _ => None,
        };
        self.at(&*update.target);
        let target = match (item, field) {
            (Some((object, index)), _) => self.any_subscript(object, index)?,
            (_, Some((object, name))) => self.attribute(object, name)?,
            _ => self.eval_place(&update.target)?,
        };
        let (old, operand) = (self.read(target)?, self.eval(&update.value)?);
        self.at(update);
        if self.is_tile(old) {
            let (to, operand) = (self.operand(old)?, self.operand(operand)?);
            let formula = crate::operator::formula(update.op);
            let formula = formula.ok_or_else(|| self.error("`@=` is not supported; write `a = a @ b`"))?;
            return self.builder.update(&to, formula, &operand);
        }
        let new = match (old, update.op) {
            (Value::List(list), ast::Operator::Add) => {
                let items = self.items(operand)?;
                self.will_resize(old).map(|()| list.borrow_mut().extend(items)).map(|()| old)
            }
            (Value::List(list), ast::Operator::Mult) => {
                let items =
                    self.any_binary(update.op, old, operand.plain()).and_then(|new| self.items(new))?;
                self.will_resize(old).map(|()| _ = list.borrow_mut().splice(.., items)).map(|()| old)
            }
            (Value::Dict(_), ast::Operator::BitOr) => {
                crate::library::update(self, &[old, operand, Value::Tuple(&[])]).map(|_| old)
            }
            (Value::Set(_), _) if !self.has_python() => {
                Err(self.error("without Python, a set cannot change"))
            }
            (Value::Foreign(_), _) if old.plain().is_foreign() => {
                self.update_foreign(update.op, old, operand)
            }
            _ => self.any_binary(update.op, old, operand),
        }?;
        match (target, item, field) {
            (Value::Variable(_) | Value::Place(..) | Value::Tile(_), ..) => self.write(target, new),
            (_, Some((object, index)), _) => self.set_item(object, index, new),
            (_, _, Some((object, name))) => self.set_attribute(object, name, new),
            _ => self.assign(&update.target, new),
        }
    }

    fn enter(&mut self, items: &'a [ast::WithItem], body: &'a [Stmt]) -> Result<Flow<'a>> {
        let Some((item, rest)) = items.split_first() else { return self.execute_all(body) };
        match self.eval(&item.context_expr)? {
            Value::Launch(grid, threads) => {
                let name = self.activation.name;
                let indices = self.host()?.begin_kernel(name, grid, threads)?;
                if self.frame.module.imports_tilelang {
                    self.builder.written_for_tilelang();
                }
                self.reset_exits();
                let indices = if let [only] = indices[..] { only.into() } else { self.tuple_of(indices) };
                item.optional_vars.iter().try_for_each(|target| self.rebind(target, indices))?;
                let flow = self.enter(rest, body)?;
                self.at(&item.context_expr);
                self.builder.end()?;
                self.reset_exits();
                self.renew_steps();
                Ok(flow)
            }
            Value::Group(threads) => {
                let index = self.builder.begin_scope(threads)?;
                item.optional_vars.iter().try_for_each(|target| self.rebind(target, index.into()))?;
                let flow = self.nested(|this| this.enter(rest, body))?;
                self.at(&item.context_expr);
                self.builder.end().map(|()| flow)
            }
            Value::Record(&[("if", condition)]) if rest.is_empty() => {
                self.branch_by_with(&item.context_expr, condition, body)
            }
            Value::Record(&[("role", condition)]) if rest.is_empty() => self.run_sides(
                &item.context_expr,
                condition,
                |this| this.execute_all(body),
                |_| Ok(Flow::Next),
            ),
            Value::Record(&[("reducer", Value::Function(function))]) => {
                let outer = self.reducer.replace(function);
                let flow = self.nested(|this| this.enter(rest, body));
                self.reducer = outer;
                flow
            }
            manager @ Value::Foreign(_) => {
                self.enter_foreign(manager, item.optional_vars.as_deref(), |this| this.enter(rest, body))
            }
            other => Err(self.expected("`T.Kernel(...)` or an execution scope", other)),
        }
    }

    fn leave(&mut self, statement: &'a ast::StmtReturn) -> Result<Flow<'a>> {
        if self.builder.nesting() > self.frame.nesting.max(1) {
            let value = statement.value.as_deref().map_or(Ok(Value::None), |value| self.eval(value))?;
            self.at(statement);
            return self.return_early(value).map(|()| Flow::Next);
        }
        let Some(expr) = statement.value.as_deref() else { return Ok(Flow::Return(Value::None)) };
        let value = self.eval(expr)?;
        if self.activation.outermost && self.calls == 0 {
            let exprs = expr.as_tuple_expr().map_or(std::slice::from_ref(expr), |tuple| &tuple.elts);
            let values = if let Value::Tuple(items) = value { items } else { &[value] };
            for (expr, value) in exprs.iter().zip(values).filter(|_| exprs.len() == values.len()) {
                if let (Expr::Name(name), &Value::Array(array)) = (expr, value) {
                    self.builder.name_result(array, &name.id);
                }
            }
        }
        Ok(Flow::Return(value))
    }
}
