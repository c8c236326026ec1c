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
        for statement in statements {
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
            Stmt::Raise(raise) => {
                let raised =
                    raise.exc.as_deref().ok_or_else(|| self.error("the script raised an exception"))?;
                let arguments = raised.as_call_expr().map_or(&[][..], |call| &call.arguments.args);
                let message = arguments
                    .first()
                    .map(|message| self.eval(message).and_then(|message| self.display(message)));
                let message = message.transpose()?.map_or(String::new(), |message| format!(": {message}"));
                self.at(statement);
                let name =
                    Some(syntax::last_name(raised)).filter(|name| !name.is_empty()).unwrap_or("an exception");
                return Err(self.error(format!("the script raised {name}{message}")));
            }
            Stmt::Import(import) => {
                for alias in &import.names {
                    let name = syntax::imported_name(alias);
                    self.bind(name, Value::Path(if alias.asname.is_some() { &alias.name } else { name }));
                }
            }
            Stmt::ImportFrom(import) => {
                let path = self.import_path(self.frame.module, import);
                for alias in &import.names {
                    let path = self.arena.alloc_str(format!("{path}.{}", alias.name).trim_start_matches('.'));
                    self.bind(syntax::imported_name(alias), Value::Path(path));
                }
            }
            Stmt::Nonlocal(statement) => {
                self.scopes[self.frame.scope.0]
                    .outer
                    .extend(statement.names.iter().map(|name| name.as_str()));
            }
            Stmt::Delete(delete) if delete.targets.iter().all(Expr::is_name_expr) => {
                for name in delete.targets.iter().filter_map(Expr::as_name_expr) {
                    self.set(Slot::Name(self.frame.scope, &name.id), None);
                }
            }
            Stmt::ClassDef(class) => {
                self.at(&class.name);
                return Err(self
                    .error("classes are not supported in a script")
                    .help("use a function, a tuple or a dict"));
            }
            _ => return Err(self.error("this kind of statement is not supported in a script")),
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
                    return Err(self.error(format!(
                        "{} values cannot be given to {} names",
                        items.len(),
                        targets.len()
                    )));
                }
                targets.iter().zip(items).try_for_each(|(target, item)| self.destructure(target, item, write))
            }
            Expr::Starred(starred) => self.destructure(&starred.value, value, write),
            Expr::Subscript(subscript) => {
                let (object, index) = (self.eval_object(&subscript.value)?, self.eval(&subscript.slice)?);
                self.at(target);
                self.set_item(object, index, value)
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
        self.at(&*update.target);
        let target = match item {
            Some((object, index)) => self.subscript(object, index)?,
            None => self.eval_place(&update.target)?,
        };
        let (old, operand) = (self.read(target)?, self.eval(&update.value)?);
        self.at(update);
        if let (Value::List(list), ast::Operator::Add) = (old, update.op) {
            self.will_resize(old)?;
            return self.items(operand).map(|items| list.borrow_mut().extend(items));
        }
        if self.is_tile(old) {
            let (to, operand) = (self.operand(old)?, self.operand(operand)?);
            let formula = crate::operator::formula(update.op);
            let formula = formula.ok_or_else(|| self.error("`@=` is not supported; write `a = a @ b`"))?;
            return self.builder.update(&to, formula, &operand);
        }
        let new = self.binary(update.op, old, operand)?;
        match (target, item) {
            (Value::Variable(_) | Value::Place(..) | Value::Tile(_), _) => self.write(target, new),
            (_, Some((object, index))) => self.set_item(object, index, new),
            (_, None) => self.assign(&update.target, new),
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
                let indices = if let [only] = indices[..] { only.into() } else { self.tuple_of(indices) };
                item.optional_vars.iter().try_for_each(|target| self.rebind(target, indices))?;
                let flow = self.enter(rest, body)?;
                self.at(&item.context_expr);
                self.builder.end()?;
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
            Value::Record(&[("role", condition)]) if rest.is_empty() => {
                self.run_sides(&item.context_expr, condition, body, |_| Ok(Flow::Next))
            }
            Value::Record(&[("reducer", Value::Function(function))]) => {
                let outer = self.reducer.replace(function);
                let flow = self.nested(|this| this.enter(rest, body));
                self.reducer = outer;
                flow
            }
            other => Err(self.expected("`T.Kernel(...)` or an execution scope", other)),
        }
    }

    fn leave(&mut self, statement: &'a ast::StmtReturn) -> Result<Flow<'a>> {
        if self.builder.nesting() > self.frame.nesting.max(1) {
            return Err(self
                .error("`return` cannot be inside a run-time loop or condition")
                .help("put the rest under an `else`, or keep the result in `T.alloc_var`"));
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
