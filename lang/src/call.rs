//! Functions: defining them, and matching a call's arguments with their parameters.

use ruff_python_ast::{self as ast, Expr};
use wavetile_ir::builder::{Formula, Result};

use crate::evaluator::{Evaluator, Frame, Parent, suggest};
use crate::statement::Flow;
use crate::syntax;
use crate::value::{Body, Configs, Foreign, Function, Role, Value, dtype_named};

/// The deepest chain of calls.
const MAX_CALLS: u32 = 100;
/// The most places that an error shows.
const MAX_LABELS: usize = 4;
/// Other libraries' decorators that change nothing that a kernel computes.
const INERT_DECORATORS: &[&str] = &["wraps", "no_grad", "inference_mode", "simplify_prim_func"];

#[derive(Clone, Default)]
pub struct Arguments<'a> {
    pub positional: Vec<Value<'a>>,
    pub named: Vec<(&'a str, Value<'a>)>,
}

/// Each parameter's name and value.
pub type Bound<'a> = Vec<(&'a str, Value<'a>)>;

impl<'a> Evaluator<'a> {
    /// A function that sees the names around this point.
    pub fn close(&mut self, body: Body<'a>) -> Result<Function<'a>> {
        let (module, lazy) = (self.frame.module, self.at_module_level() && matches!(body, Body::Def(_)));
        let mut scope = self.frame.scope;
        if lazy {
            // It sees the module's later names too.
            scope = self.new_scope(Parent::Module(module, usize::MAX));
        }
        self.kept_scopes = self.scopes.len();
        let mut function = Function {
            body,
            module,
            scope,
            defaults: None,
            role: Role::Plain,
            outputs: None,
            configs: None,
            cache: None,
        };
        if !lazy {
            let default = |parameter: &'a ast::ParameterWithDefault| {
                parameter.default().map(|expr| self.eval(expr)).transpose()
            };
            let defaults = function.parameters().into_iter().map(default).collect::<Result<Vec<_>>>()?;
            function.defaults = Some(self.keep(&defaults));
        }
        Ok(function)
    }

    /// A `def`, decorated. Of our own decorators' arguments, only those that matter here are evaluated.
    pub fn define(&mut self, def: &'a ast::StmtFunctionDef) -> Result<Value<'a>> {
        let function = self.close(Body::Def(def))?;
        let mut value = Value::Function(self.arena.alloc(function));
        for decorator in def.decorator_list.iter().rev().map(|decorator| &decorator.expression) {
            let arguments = decorator.as_call_expr().map(|call| &call.arguments);
            let argument = |name| arguments?.find_argument_value(name, 0);
            let head = syntax::head(decorator);
            let name = if head.is_name_expr() || self.library_of(head).is_some() {
                syntax::last_name(head)
            } else {
                ""
            };
            let is_inert = INERT_DECORATORS.contains(&name);
            value = match (self.eval(head)?, value) {
                (Value::Path(_) | Value::Foreign(_), Value::Function(function))
                    if matches!(name, "cache" | "lru_cache") =>
                {
                    Value::Function(
                        self.arena.alloc(Function { cache: Some(self.dict(Vec::new())), ..*function }),
                    )
                }
                (Value::Path(_) | Value::Foreign(_), _) if is_inert => value,
                (Value::Path(path), _) if crate::library::is_library(path) => value,
                (Value::Builtin(builtin), Value::Function(function)) if builtin.name == "autotune" => {
                    let configs =
                        argument("configs").zip(arguments).map(|(own, all)| Configs::Written(own, all));
                    Value::Function(self.arena.alloc(Function { configs, ..*function }))
                }
                (Value::Builtin(builtin), _) if builtin.name.starts_with("jit") => {
                    let outputs =
                        argument("out_idx").map_or(Ok(Value::None), |outputs| self.eval(outputs))?;
                    self.with_role(value, Role::Jit, outputs)?
                }
                (head @ Value::Builtin(_), _) => {
                    self.call(head, Arguments { positional: vec![value], named: Vec::new() })?
                }
                _ => {
                    let decorator = self.eval(decorator)?;
                    self.call(decorator, Arguments { positional: vec![value], named: Vec::new() })?
                }
            };
        }
        Ok(value)
    }

    pub fn function(&self, value: Value<'a>) -> Result<Function<'a>> {
        if let Value::Function(function) = value {
            Ok(*function)
        } else {
            Err(self.expected("a function", value))
        }
    }

    /// `functools.partial` with named arguments: the same function, with those as its defaults.
    pub fn partial(&mut self, function: Value<'a>, named: Value<'a>) -> Result<Value<'a>> {
        let function = self.function(function)?;
        let parameters = function.parameters();
        let mut defaults = vec![None; parameters.len()];
        let names = || parameters.iter().map(|parameter| parameter.name().as_str());
        for (name, value) in self.entries(named)? {
            let name = self.str(name)?;
            let unknown = || {
                suggest(self.error(format!("`{}` has no parameter `{name}`", function.name())), name, names())
            };
            defaults[names().position(|known| known == name).ok_or_else(unknown)?] = Some(value);
        }
        for (index, default) in defaults.iter_mut().enumerate().filter(|(_, default)| default.is_none()) {
            *default = self.default(&function, index)?;
        }
        Ok(Value::Function(self.arena.alloc(Function { defaults: Some(self.keep(&defaults)), ..function })))
    }

    /// The default of the parameter at a position.
    pub fn default(&mut self, function: &Function<'a>, index: usize) -> Result<Option<Value<'a>>> {
        let written = |this: &mut Self| {
            let expr = function.parameters()[index].default();
            expr.map(|expr| this.module_default(function.module, expr)).transpose()
        };
        function.defaults.map_or_else(|| written(self), |defaults| Ok(defaults[index]))
    }

    /// A function with a role, and with `out_idx` if that is not `None`.
    pub fn with_role(&mut self, function: Value<'a>, role: Role, outputs: Value<'a>) -> Result<Value<'a>> {
        let mut function = self.function(function)?;
        if function.role != Role::PrimFunc {
            function.role = role;
        }
        if !outputs.is_none() {
            let outputs = if outputs.as_int().is_some() { vec![outputs] } else { self.items(outputs)? };
            let outputs = outputs.into_iter().map(|index| self.int(index)).collect::<Result<Vec<_>>>()?;
            function.outputs = Some(self.keep(&outputs));
        }
        Ok(Value::Function(self.arena.alloc(function)))
    }

    /// A call, whose result may not be needed.
    pub fn eval_call(&mut self, call: &'a ast::ExprCall, is_discarded: bool) -> Result<Value<'a>> {
        let callee = self.eval(&call.func)?;
        let lazy = match callee {
            Value::Foreign(Foreign { name: "super", .. }) if call.arguments.is_empty() => {
                return self.superclass(callee);
            }
            Value::Str(_)
                if !self.builder.in_kernel()
                    && !self.has_python()
                    && self.library_of(&call.func) == Some("numpy") =>
            {
                return Err(self
                    .error("without Python, there are no scalars of NumPy's")
                    .help("use Python's own numbers"));
            }
            Value::Builtin(builtin) if builtin.name == "if_then_else" => {
                return self.if_then_else(callee, call);
            }
            Value::Builtin(builtin)
                if builtin.is_called("print") && (self.builder.in_kernel() || builtin.name != "print") =>
            {
                return self.print(call, builtin.name == "print");
            }
            Value::Builtin(builtin) if builtin.name == "device_assert" => {
                let test = call.arguments.find_argument_value("condition", 0);
                let test =
                    test.ok_or_else(|| self.error("`device_assert` needs the argument `condition`"))?;
                return self.check(test, call.arguments.find_argument_value("msg", 1)).map(Value::from);
            }
            Value::Path(path) if self.is_instruction(path) => true,
            Value::Path(path) if !crate::library::is_random_tensor(path) => {
                return Err(self.unavailable(path));
            }
            Value::Builtin(builtin) => builtin.takes_places(),
            Value::Function(function) => function.role == Role::Macro,
            _ => false,
        };
        let arguments = self.eval_arguments(&call.arguments, lazy)?;
        self.at(call);
        if callee.is_foreign() {
            return self.call_python(callee, arguments, is_discarded);
        }
        if let (Value::Builtin(builtin), Some(condition)) = (callee, call.arguments.args.first())
            && builtin.name == "assume"
        {
            let positional = vec![
                arguments.positional.first().copied().unwrap_or(Value::None),
                Value::Str(self.frame.module.source(condition)),
            ];
            return self.call(callee, Arguments { positional, named: Vec::new() });
        }
        self.call(callee, arguments)
    }

    /// The library that an expression is a member of, if it is one.
    fn library_of(&mut self, expr: &'a Expr) -> Option<&'a str> {
        let owner =
            expr.as_attribute_expr().filter(|it| it.value.is_name_expr() || it.value.is_attribute_expr())?;
        if let Ok(Value::Path(path)) = self.eval(&owner.value) { Some(path) } else { None }
    }

    /// With `lazy`, variables and elements are left unread.
    fn eval_arguments(&mut self, written: &'a ast::Arguments, lazy: bool) -> Result<Arguments<'a>> {
        let mut arguments = Arguments::default();
        let one = |this: &mut Self, expr| if lazy { this.eval_place(expr) } else { this.eval(expr) };
        for expr in &written.args {
            match expr {
                Expr::Starred(_) => arguments.positional.extend(self.eval_all(std::slice::from_ref(expr))?),
                _ => arguments.positional.push(one(self, expr)?),
            }
        }
        for keyword in &written.keywords {
            match &keyword.arg {
                Some(name) => arguments.named.push((name, one(self, &keyword.value)?)),
                None => {
                    for (name, value) in self.eval(&keyword.value).and_then(|dict| self.entries(dict))? {
                        arguments.named.push((self.str(name)?, value));
                    }
                }
            }
        }
        Ok(arguments)
    }

    /// `T.if_then_else`, which evaluates only the side that is chosen.
    fn if_then_else(&mut self, callee: Value<'a>, call: &'a ast::ExprCall) -> Result<Value<'a>> {
        let [condition, first, second] = &call.arguments.args[..] else {
            let arguments = self.eval_arguments(&call.arguments, false)?;
            self.at(call);
            return self.call(callee, arguments);
        };
        let condition = self.eval_truth(condition)?;
        if self.is_tile(condition) {
            let operands = [condition, self.eval(first)?, self.eval(second)?];
            self.at(call);
            return self.formula(Formula::Select, &operands);
        }
        self.at(call);
        match self.decided(condition)? {
            Some(truth) => self.eval(if truth { first } else { second }),
            None => self.choose(condition, |this| this.eval(first), |this| this.eval(second)),
        }
    }

    pub fn call(&mut self, callee: Value<'a>, mut arguments: Arguments<'a>) -> Result<Value<'a>> {
        match callee {
            Value::Builtin(builtin) if builtin.is_pythons() => self.call_builtin(builtin, None, arguments),
            Value::Method(builtin, &object) if builtin.is_pythons() => {
                self.call_builtin(builtin, Some(object), arguments)
            }
            Value::Builtin(builtin) | Value::Method(builtin, _) => {
                let named = arguments.named.iter_mut().map(|(_, value)| value);
                arguments.positional.iter_mut().chain(named).for_each(|value| *value = value.plain());
                if let Value::Method(_, &object) = callee {
                    arguments.positional.insert(0, object);
                }
                builtin.call(self, arguments)
            }
            Value::Foreign(_) => self.call_python(callee, arguments, false),
            Value::Function(function) => self.call_function(function, arguments),
            Value::Closure(number) => self.call_back(number, arguments),
            Value::Str(_)
                if self.exchange.handle(callee).is_some()
                    && self.is_data(self.tuple(&arguments.positional)) =>
            {
                self.call_python(callee, arguments, false)
            }
            Value::Str(name) if let Some(dtype) = dtype_named(name) => match arguments.positional[..] {
                [Value::Str(text)] => self
                    .parse_float(text)
                    .and_then(|value| self.builder.cast(value.into(), dtype))
                    .map(Value::from),
                [value] => self.formula(Formula::Cast(dtype), &[value]),
                _ => Err(self.error(format!("`T.{name}` takes one number"))),
            },
            Value::Str(name) if let Some(kind) = crate::vector::vector_named(name) => {
                self.make_vector(kind, &arguments.positional)
            }
            Value::Path(path) if self.is_instruction(path) => self.invoke(path, arguments),
            Value::Path(path) if crate::library::is_random_tensor(path) => {
                let shape = match arguments.positional[..] {
                    [shape @ (Value::Tuple(_) | Value::List(_))] => shape,
                    _ => self.tuple(&arguments.positional),
                };
                Ok(self.record(&[("shape", shape)]))
            }
            _ => Err(self.expected("a function", callee)),
        }
    }

    pub fn parse_float(&self, text: &str) -> Result<f64> {
        text.trim().parse().map_err(|_| self.error(format!("'{text}' is not a number")))
    }

    fn call_function(&mut self, function: &'a Function<'a>, arguments: Arguments<'a>) -> Result<Value<'a>> {
        if self.calls >= MAX_CALLS {
            return Err(self
                .error(format!("calls are nested more than {MAX_CALLS} deep"))
                .help("look for a recursion that never ends"));
        }
        let site = self.builder.span();
        self.calls += 1;
        let result = match function.role {
            Role::Plain if let Some(cache) = function.cache => self.call_cached(function, cache, arguments),
            Role::Plain | Role::Macro => self.call_inline(function, arguments),
            Role::Jit | Role::Program | Role::PrimFunc => self.call_kernel_function(function, arguments),
        };
        self.calls -= 1;
        result.map_err(|error| {
            let shown =
                error.labels.len() >= MAX_LABELS || error.labels.iter().any(|&(span, _)| span == site);
            if shown { error } else { error.label(site, format!("in this call of `{}`", function.name())) }
        })
    }

    fn call_cached(
        &mut self,
        function: &'a Function<'a>,
        cache: Value<'a>,
        arguments: Arguments<'a>,
    ) -> Result<Value<'a>> {
        let named =
            Vec::from_iter(arguments.named.iter().flat_map(|&(name, value)| [Value::Str(name), value]));
        // As in CPython, a lone `int` is a key of its own kind.
        let key = match (&arguments.positional[..], &named[..]) {
            (&[only @ Value::Int(_)], []) => only,
            (positional, named) => self.tuple(&[self.tuple(positional), self.tuple(named)]),
        };
        let is_plain = self.is_data(key);
        if is_plain && let Some(known) = self.get_item(cache, key)? {
            return Ok(known);
        }
        let result = self.call_inline(function, arguments)?;
        if let (Value::Dict(entries), true) = (cache, is_plain && self.dry_run == 0 && self.is_data(result)) {
            entries.borrow_mut().push((key, result));
        }
        Ok(result)
    }

    fn call_inline(&mut self, function: &'a Function<'a>, arguments: Arguments<'a>) -> Result<Value<'a>> {
        let bound = self.match_arguments(function, &function.parameters(), arguments);
        let bound = bound.and_then(|mut bound| self.complete(function, &mut bound).map(|()| bound));
        let mut bound = bound.map_err(|error| self.raising_builtin(error, "TypeError", None))?;
        for parameter in function.parameters() {
            let by_reference =
                parameter.annotation().is_some_and(|annotation| syntax::last_name(annotation) == "Ref");
            if let Some((_, value)) =
                bound.iter_mut().find(|(name, _)| *name == parameter.name().as_str() && !by_reference)
            {
                *value = self.read(*value)?;
            }
        }
        self.in_function(function, &bound, |this| {
            this.frame.is_inline = true;
            this.run(function)
        })
    }

    /// Runs in a new scope inside a function, with some of its parameters bound.
    pub fn in_function<T>(
        &mut self,
        function: &Function<'a>,
        bound: &[(&'a str, Value<'a>)],
        run: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let scope = self.new_scope(Parent::Scope(function.scope));
        let (module, staged) = (function.module, function.role != Role::Plain);
        let frame = Frame {
            module,
            scope,
            staged,
            is_inline: false,
            nesting: self.builder.nesting(),
            innermost_loop: None,
        };
        self.in_frame(frame, |this| {
            bound.iter().for_each(|&(name, value)| this.bind(name, value));
            run(this)
        })
    }

    /// Runs a function's body in the current frame.
    pub fn run(&mut self, function: &Function<'a>) -> Result<Value<'a>> {
        match function.body {
            Body::Lambda(lambda) => self.eval(&lambda.body),
            Body::Def(def) => {
                if !matches!(def.body[..], [ast::Stmt::Return(_)]) {
                    self.allow_returns();
                }
                if let Flow::Return(value) = self.execute_all(&def.body)? {
                    Ok(value)
                } else {
                    self.early_result()
                }
            }
        }
    }

    /// Gives each argument to one of `parameters`, or to the function's `*args` or `**kwargs`.
    pub fn match_arguments(
        &mut self,
        function: &Function<'a>,
        parameters: &[&'a ast::ParameterWithDefault],
        arguments: Arguments<'a>,
    ) -> Result<Bound<'a>> {
        let (signature, title) = (function.signature(), function.name());
        self.spend(parameters.len() * (1 + parameters.len() / 16))?;
        let names: Vec<&'a str> = parameters.iter().map(|parameter| parameter.name().as_str()).collect();
        let room = names.len().saturating_sub(signature.map_or(0, |all| all.kwonlyargs.len()));
        let mut bound: Bound<'a> =
            names[..room].iter().copied().zip(arguments.positional.iter().copied()).collect();
        let extra = &arguments.positional[bound.len()..];
        match signature.and_then(|all| all.vararg.as_deref()) {
            Some(rest) => {
                let extra = extra.iter().map(|&value| self.read(value)).collect::<Result<Vec<_>>>()?;
                bound.push((&rest.name, self.tuple(&extra)));
            }
            None if extra.is_empty() => {}
            None => {
                return Err(self.error(format!(
                    "`{title}` takes {room} arguments, and is given {}",
                    arguments.positional.len()
                )));
            }
        }
        let (catch_all, mut others) = (signature.and_then(|all| all.kwarg.as_deref()), Vec::new());
        let names = names[signature.map_or(0, |all| all.posonlyargs.len()).min(names.len())..].to_vec();
        for (name, value) in arguments.named {
            if others.iter().any(|&(known, _)| matches!(known, Value::Str(known) if known == name)) {
                return Err(self.error(format!("`{title}` is given `{name}` twice")));
            } else if !names.contains(&name) && catch_all.is_some() {
                others.push((Value::Str(name), self.read(value)?));
            } else if !names.contains(&name) {
                return Err(suggest(self.error(format!("`{title}` has no parameter `{name}`")), name, names));
            } else if bound.iter().any(|(known, _)| *known == name) {
                return Err(self.error(format!("`{title}` is given `{name}` twice")));
            } else {
                bound.push((name, value));
            }
        }
        bound.extend(catch_all.map(|rest| (rest.name.as_str(), self.dict(others))));
        Ok(bound)
    }

    /// Gives every parameter that has no argument its default.
    pub fn complete(&mut self, function: &Function<'a>, bound: &mut Bound<'a>) -> Result<()> {
        match self.fill_defaults(function, bound)?.first() {
            Some(missing) => {
                Err(self.error(format!("`{}` needs the argument `{}`", function.name(), missing.name())))
            }
            None => Ok(()),
        }
    }

    /// Fills in defaults, and gives the parameters that still have no value. If there would be any,
    /// or a default is `None`, the first of `@autotune`'s configurations supplies what it can.
    pub fn fill_defaults(
        &mut self,
        function: &Function<'a>,
        bound: &mut Bound<'a>,
    ) -> Result<Vec<&'a ast::ParameterWithDefault>> {
        let mut open: Vec<_> = function.parameters().into_iter().enumerate().collect();
        open.retain(|(_, parameter)| bound.iter().all(|(name, _)| *name != parameter.name().as_str()));
        let mut config = self.dict(Vec::new());
        if function.configs.is_some()
            && open.iter().any(|(_, parameter)| parameter.default().is_none_or(Expr::is_none_literal_expr))
        {
            // Configurations often need what is not here; then the error is that an argument is missing.
            let first =
                self.configs(function, bound).and_then(|configs| self.subscript(configs, Value::Int(0)));
            config = first.and_then(|first| self.entries(first).map(|_| first)).unwrap_or(config);
        }
        let mut missing = Vec::new();
        for (index, parameter) in open {
            let value = match self.get_item(config, Value::Str(parameter.name()))? {
                None => self.default(function, index)?,
                tuned => tuned,
            };
            match value {
                Some(value) => bound.push((parameter.name(), value)),
                None => missing.push(parameter),
            }
        }
        Ok(missing)
    }

    /// What `@autotune` was given, or what the function that it was given returns.
    pub fn configs(&mut self, function: &Function<'a>, bound: &Bound<'a>) -> Result<Value<'a>> {
        let plain = Function { role: Role::Plain, ..*function };
        let mut configs = match function.configs.expect("the caller has checked") {
            Configs::Written(expr, _) => self.in_function(&plain, &[], |this| this.eval(expr))?,
            Configs::Given(value) => value,
        };
        if let Value::Foreign(Foreign { plain: None, .. }) = configs
            && self.ask("callable", &[configs]).and_then(|is_function| self.truth(is_function))?
        {
            configs = self.call(configs, Arguments::default())?;
        }
        if let Value::Function(maker) = configs {
            let wanted = |name| maker.parameters().iter().any(|parameter| parameter.name().as_str() == name);
            let named = bound.iter().copied().filter(|&(name, _)| wanted(name)).collect();
            configs = self.call(configs, Arguments { positional: Vec::new(), named })?;
        }
        self.items(configs).map(|configs| self.tuple(&configs))
    }
}
