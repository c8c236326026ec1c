//! What the evaluator leaves to its [host](crate::host): Python's own objects, and any operation on compile-time values
//! that it does not have itself.

use ruff_python_ast::{self as ast, CmpOp, Expr, Operator, UnaryOp};
use wavetile_ir::builder::Result;

use crate::call::Arguments;
use crate::evaluator::{Evaluator, Parent};
use crate::host::{Handle, Term};
use crate::library::Builtin;
use crate::loops::Remedy;
use crate::statement::Flow;
use crate::syntax;
use crate::value::{Body, Function, Role, Value};

/// Each operator with its name in Python's `operator`.
const BINARY: [(Operator, &str); 13] = [
    (Operator::Add, "add"),
    (Operator::Sub, "sub"),
    (Operator::Mult, "mul"),
    (Operator::MatMult, "matmul"),
    (Operator::Div, "truediv"),
    (Operator::FloorDiv, "floordiv"),
    (Operator::Mod, "mod"),
    (Operator::Pow, "pow"),
    (Operator::LShift, "lshift"),
    (Operator::RShift, "rshift"),
    (Operator::BitOr, "or_"),
    (Operator::BitXor, "xor"),
    (Operator::BitAnd, "and_"),
];
const UNARY: [(UnaryOp, &str); 4] =
    [(UnaryOp::USub, "neg"), (UnaryOp::UAdd, "pos"), (UnaryOp::Invert, "invert"), (UnaryOp::Not, "not_")];
const COMPARISONS: [(CmpOp, &str); 6] = [
    (CmpOp::Eq, "eq"),
    (CmpOp::NotEq, "ne"),
    (CmpOp::Lt, "lt"),
    (CmpOp::LtE, "le"),
    (CmpOp::Gt, "gt"),
    (CmpOp::GtE, "ge"),
];
/// The builtins that mean here what they mean in Python, whatever objects they are given.
const GENERIC: &str = "all any enumerate filter getattr hasattr isinstance iter list map max min next print sorted sum tuple zip";

/// The operations besides comparisons that neither keep nor change an operand.
const READS: &str = "contains format isinstance repr str";

fn name_of<T: PartialEq>(table: &[(T, &'static str)], op: T) -> Option<&'static str> {
    table.iter().find(|(own, _)| *own == op).map(|&(_, name)| name)
}

fn named<T: Copy>(table: &[(T, &str)], name: &str) -> Option<T> {
    table.iter().find(|(_, own)| *own == name).map(|&(op, _)| op)
}

impl<'a> Evaluator<'a> {
    pub fn has_python(&self) -> bool {
        self.request.host.is_some()
    }

    /// Has the host do an operation.
    pub fn ask(&mut self, operation: &str, operands: &[Value<'a>]) -> Result<Value<'a>> {
        let may_keep =
            named(&COMPARISONS, operation).is_none() && !READS.split(' ').any(|own| own == operation);
        self.ask_about(operation, operands, may_keep).and_then(|answer| self.receive(&answer.value))
    }

    /// The evaluator's own result, or if it has none the host's. If neither has, the script can catch the exception.
    fn or_else_python(
        &mut self,
        operands: &[Value<'a>],
        own: Result<Value<'a>>,
        python: impl FnOnce(&mut Self) -> Result<Value<'a>>,
    ) -> Result<Value<'a>> {
        let Err(error) = own else { return own };
        let is_foreign = operands.iter().any(Value::is_foreign);
        let is_final = self.exception_of(&error).is_some() || self.remedy_of(&error).is_some();
        if !self.has_python()
            || is_final
            || self.exhausted()
            || !(is_foreign || operands.iter().all(|&operand| self.is_data(operand)))
        {
            return Err(error);
        }
        self.builder.at(error.labels[0].0);
        python(self).map_err(|theirs| match self.exception_of(&theirs) {
            Some(exception) if !is_foreign && !exception.is_none() => self.raising(error, exception),
            _ => theirs,
        })
    }

    /// The same for one operation.
    pub fn or_python(
        &mut self,
        operation: &str,
        operands: &[Value<'a>],
        own: impl FnOnce(&mut Self) -> Result<Value<'a>>,
    ) -> Result<Value<'a>> {
        let own = own(self);
        self.or_else_python(operands, own, |this| this.ask(operation, operands))
    }

    pub fn any_unary(&mut self, op: UnaryOp, value: Value<'a>) -> Result<Value<'a>> {
        self.or_python(name_of(&UNARY, op).expect("all have names"), &[value], |this| this.unary(op, value))
    }

    pub fn any_binary(&mut self, op: Operator, a: Value<'a>, b: Value<'a>) -> Result<Value<'a>> {
        self.or_python(name_of(&BINARY, op).expect("all have names"), &[a, b], |this| this.binary(op, a, b))
    }

    /// `a op= b`, for one of the host's objects.
    pub fn update_foreign(&mut self, op: Operator, a: Value<'a>, b: Value<'a>) -> Result<Value<'a>> {
        self.ask(
            &format!("i{}", name_of(&BINARY, op).expect("all have names").trim_end_matches('_')),
            &[a, b],
        )
    }

    pub fn any_comparison(&mut self, op: CmpOp, a: Value<'a>, b: Value<'a>) -> Result<Value<'a>> {
        let (a, b) = if a.is_run_time() || b.is_run_time() { (a.plain(), b.plain()) } else { (a, b) };
        match name_of(&COMPARISONS, op) {
            Some(name) if a.is_foreign() || b.is_foreign() => self.ask(name, &[a, b]),
            Some(name) => self.or_python(name, &[a, b], |this| this.compare(op, a, b)),
            None if matches!(op, CmpOp::Is | CmpOp::IsNot) || matches!(b, Value::Iterator(_)) => {
                self.compare(op, a, b)
            }
            None => {
                let has = self.or_python("contains", &[b, a], |this| this.compare(CmpOp::In, a, b))?;
                if op == CmpOp::In { Ok(has) } else { self.unary(UnaryOp::Not, has) }
            }
        }
    }

    pub fn any_subscript(&mut self, object: Value<'a>, index: Value<'a>) -> Result<Value<'a>> {
        self.or_python("getitem", &[object, index], |this| this.subscript(object, index))
    }

    /// An operation that Python has left undone, because an operand was the compiler's.
    pub fn apply(&mut self, operation: &str, operands: &[Value<'a>]) -> Result<Value<'a>> {
        match (operation, operands) {
            ("call", &[callee, positional, named]) => {
                let named =
                    self.entries(named)?.into_iter().map(|(name, value)| Ok((self.str(name)?, value)));
                let named = named.collect::<Result<_>>()?;
                self.items(positional)
                    .and_then(|positional| self.call(callee, Arguments { positional, named }))
            }
            ("getattr", &[object, Value::Str(name)]) => self.attribute(object, name),
            ("getitem", &[object, index]) => self.subscript(object, index),
            (_, &[value]) if let Some(op) = named(&UNARY, operation) => self.unary(op, value),
            (_, &[a, b]) if let Some(op) = named(&BINARY, operation) => self.binary(op, a, b),
            (_, &[a, b]) if let Some(op) = named(&COMPARISONS, operation) => {
                self.compare(op, a.plain(), b.plain())
            }
            _ => Err(self.error(format!("the compiler has no operation `{operation}` of these operands"))),
        }
    }

    /// Calls one of Python's builtins, or a method of one of its types.
    pub fn call_builtin(
        &mut self,
        builtin: &'static Builtin,
        object: Option<Value<'a>>,
        mut arguments: Arguments<'a>,
    ) -> Result<Value<'a>> {
        let given = arguments.clone();
        arguments.positional.splice(..0, object);
        let all: Vec<_> =
            arguments.positional.iter().chain(given.named.iter().map(|it| &it.1)).copied().collect();
        let name = builtin.title();
        let python = |this: &mut Self| {
            let callee =
                object.map_or(Ok(Value::Builtin(builtin)), |it| this.ask("getattr", &[it, Value::Str(name)]));
            callee.and_then(|callee| this.call_python(callee, given, false))
        };
        let is_pythons = match object {
            None if all.iter().any(Value::is_foreign) => !GENERIC.split(' ').any(|own| own == name),
            // The evaluator's own sets cannot change.
            None => {
                name.ends_with("set") && self.has_python() && all.iter().all(|&value| self.is_data(value))
            }
            Some(_) => false,
        };
        if is_pythons && !all.iter().any(|value| matches!(value, Value::Function(_))) {
            return python(self);
        }
        let own = builtin.call(self, arguments);
        // What has been taken from an iterator, or done by a function, cannot be done again.
        let is_repeatable = !all.iter().any(|value| matches!(value, Value::Iterator(_) | Value::Function(_)));
        if is_repeatable || matches!(name, "partial" | "isinstance" | "len" | "reversed") {
            self.or_else_python(&all, own, python)
        } else {
            own
        }
    }

    /// Has the host call something, or say what the evaluator is to call in its place.
    pub fn call_python(
        &mut self,
        callee: Value<'a>,
        arguments: Arguments<'a>,
        is_discarded: bool,
    ) -> Result<Value<'a>> {
        let named: Vec<_> =
            arguments.named.iter().flat_map(|&(name, value)| [Value::Str(name), value]).collect();
        let operands = [callee, self.tuple(&arguments.positional), self.tuple(&named)];
        let answer = self.ask_about(if is_discarded { "do" } else { "call" }, &operands, true)?;
        // A run-time loop's body is evaluated once for all its iterations.
        let is_plain = matches!(answer.value, Term::Bool(_) | Term::Int(_) | Term::Float(_) | Term::Str(_));
        if is_plain
            && !self.loops.is_empty()
            && self.ask_about("call", &operands, true)?.value != answer.value
        {
            let error = self
                .error("Python gives another result each time, and this run-time loop would use only one")
                .help("put the results in a list before the loop, and loop over that");
            return Err(self.with_remedy(error, Remedy::None));
        }
        self.receive(&answer.value)
    }

    /// `super()`, in a method of one of the host's classes.
    pub fn superclass(&mut self, callee: Value<'a>) -> Result<Value<'a>> {
        let first = hosted_definition(self.frame.module.statements())
            .and_then(|def| def.parameters.iter_non_variadic_params().next())
            .ok_or_else(|| self.error("`super()` must be in a method"))?;
        let positional = vec![self.lookup("__class__")?, self.lookup(first.name())?];
        self.call_python(callee, Arguments { positional, named: Vec::new() }, false)
    }

    /// `object.name = value`. An attribute that holds a variable is written, as a name is.
    pub fn set_attribute(&mut self, object: Value<'a>, name: &'a str, value: Value<'a>) -> Result<()> {
        if !object.is_foreign() {
            return Err(self.error(format!("the attributes of {} cannot be set", object.kind())));
        }
        if self.exchange.lent.iter().any(|lent| matches!(lent, Value::Variable(_)))
            && (value.as_float().is_some() || matches!(value, Value::Scalar(_)))
            && let Ok(old @ Value::Variable(_)) = self.attribute(object, name)
        {
            return self.write(old, value);
        }
        self.will_resize(object)?;
        if let Value::Array(array) | Value::Variable(array) = value {
            self.builder.name_array(array, name);
        }
        let value = self.held(value, name)?;
        self.ask("setattr", &[object, Value::Str(name), value]).map(drop)
    }

    /// `with` on one of the host's context managers.
    pub fn enter_foreign(
        &mut self,
        manager: Value<'a>,
        target: Option<&'a Expr>,
        body: impl FnOnce(&mut Self) -> Result<Flow<'a>>,
    ) -> Result<Flow<'a>> {
        let entered = self.ask("enter", &[manager])?;
        let flow =
            target.map_or(Ok(()), |target| self.rebind(target, entered)).and_then(|()| self.nested(body));
        let exception = flow.as_ref().err().and_then(|error| self.catchable(error));
        let class = exception.map_or(Ok(Value::None), |exception| self.ask("type", &[exception]))?;
        let is_handled = self.ask("exit", &[manager, class, exception.unwrap_or(Value::None), Value::None]);
        match is_handled.and_then(|is_handled| self.truth(is_handled)) {
            Ok(true) if exception.is_some() => Ok(Flow::Next),
            Err(error) if flow.is_ok() => Err(error),
            _ => flow.map_err(|error| self.raising(error, exception.unwrap_or(Value::None))),
        }
    }

    /// A function that Python has defined, from its text. The host has the names around it.
    pub fn hosted_function(&mut self, handle: Handle) -> Result<Value<'a>> {
        let answer = self.inquire("definition", vec![Term::Function(handle)])?;
        let damaged = self.error("the host's definition of a function is damaged");
        let Term::Tuple(parts) = &answer.value else { return Err(damaged) };
        let [Term::Str(path), Term::Str(text), Term::Str(package), Term::Bool(imports_tilelang), defaults] =
            &parts[..]
        else {
            return Err(damaged);
        };
        let module = self.hosted_module([path, text], package, *imports_tilelang, handle)?;
        let def = hosted_definition(module.statements()).ok_or(damaged)?;
        let scope = self.new_scope(Parent::Module(module, usize::MAX));
        self.kept_scopes = self.scopes.len();
        let (body, role) = (Body::Def(def), Role::Plain);
        let function =
            Function { body, module, scope, defaults: None, role, outputs: None, configs: None, cache: None };
        let (function, defaults) = (Value::Function(self.arena.alloc(function)), self.receive(defaults)?);
        self.partial(function, defaults)
    }
}

/// The `def` that is all of a hosted function's text.
fn hosted_definition(statements: &[ast::Stmt]) -> Option<&ast::StmtFunctionDef> {
    let mut found = None;
    syntax::walk(statements, &mut |statement| found = found.or(statement.as_function_def_stmt()));
    found
}
