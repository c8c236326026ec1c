//! From a request to a unit: choosing the functions, and giving each its compile-time arguments.

use std::cell::OnceCell;
use std::collections::BTreeSet;

use ruff_python_ast::{self as ast, Expr, Stmt};
use ruff_text_size::Ranged;
use wavetile_ir::builder::{self, Builder, Result};
use wavetile_ir::{DType, Diagnostic, Span, Unit, bind, unused_definition};

use crate::call::Bound;
use crate::evaluator::{Evaluator, suggest};
use crate::host::Term;
use crate::launch::Passing;
use crate::module::{MAX_MODULES, Modules, Shelf};
use crate::value::{Body, Function, Role, Value};
use crate::{Configuration, Definition, Failure, Outline, Parameter, Request, syntax};

/// The most factories that may stand between the named function and its kernel function.
const MAX_FACTORIES: usize = 8;

pub fn compile(
    request: &Request,
    mut unit: Unit,
    mut definable: BTreeSet<String>,
) -> std::result::Result<Unit, Failure> {
    let names: Vec<Option<&str>> = if request.functions.is_empty() {
        vec![None]
    } else {
        request.functions.iter().map(|name| Some(name.as_str())).collect()
    };
    for (index, name) in names.iter().enumerate() {
        if !names[..index].contains(name) {
            unit = evaluate(request, unit, |evaluator| {
                let result = evaluator.compile(name.map(|name| &*evaluator.arena.alloc_str(name)));
                definable.extend(evaluator.definable.keys().map(|&name| name.to_owned()));
                result
            })?;
        }
    }
    match unused_definition(request.definitions.iter().map(|(name, _)| name), &definable) {
        Some(diagnostic) => Err(Failure { diagnostic, sources: unit.sources }),
        None => Ok(unit),
    }
}

pub fn configurations(request: &Request) -> std::result::Result<Vec<Configuration>, Failure> {
    evaluate(request, Unit::default(), |evaluator| {
        evaluator.configurations(evaluator.request.functions.first().map(String::as_str))
    })
}

pub fn outline(request: &Request) -> std::result::Result<Outline, Failure> {
    evaluate(request, Unit::default(), |evaluator| {
        evaluator.outline(evaluator.request.functions.first().map(String::as_str))
    })
}

pub fn packed_parameters(request: &Request) -> std::result::Result<Vec<(String, DType)>, Failure> {
    evaluate(request, Unit::default(), |evaluator| {
        let function = evaluator.prepare(evaluator.request.functions.first().map(String::as_str))?;
        evaluator.activation.probed = Some(Vec::new());
        _ = evaluator.enter_outermost(function);
        let packed = |(name, annotation): (&str, Value)| match annotation {
            Value::TensorType(tensor) if tensor.dtype.bits() == 4 => Some((name.to_owned(), tensor.dtype)),
            _ => None,
        };
        Ok(evaluator.activation.probed.take().into_iter().flatten().filter_map(packed).collect())
    })
}

fn evaluate<T>(
    request: &Request,
    unit: Unit,
    work: impl for<'a> FnOnce(&mut Evaluator<'a>) -> Result<T>,
) -> std::result::Result<T, Failure> {
    let mut builder = Builder::new(unit, "");
    let result = with_evaluator(request, &mut builder, work);
    result.map_err(|diagnostic| Failure { diagnostic, sources: builder.sources().clone() })
}

/// Lends a builder to an evaluator of the request's script.
pub fn with_evaluator<T>(
    request: &Request,
    builder: &mut Builder,
    work: impl for<'a> FnOnce(&mut Evaluator<'a>) -> Result<T>,
) -> Result<T> {
    let scripts: Vec<OnceCell<_>> = (0..MAX_MODULES).map(|_| OnceCell::new()).collect();
    let (arena, shelf) = (bumpalo::Bump::new(), Shelf { scripts: &scripts, used: 0 });
    let modules = Modules::new(shelf, builder, &arena, request)?;
    let lent = std::mem::replace(builder, Builder::new(Unit::default(), ""));
    let mut evaluator = Evaluator::new(request, &arena, lent, modules);
    evaluator.renew_steps();
    let result = work(&mut evaluator);
    *builder = evaluator.builder;
    result
}

/// Whether a parameter is `None` by default, and is annotated only inside a block such as `if bias is not None`.
fn is_optional(function: &Function, parameter: &ast::ParameterWithDefault) -> bool {
    let mut annotated = function.statements().iter().filter_map(|statement| statement.as_ann_assign_stmt());
    parameter.default().is_some_and(Expr::is_none_literal_expr)
        && !annotated
            .any(|line| line.target.as_name_expr().is_some_and(|name| name.id == parameter.name().id))
}

impl<'a> Evaluator<'a> {
    /// Finds the function, and the sizes that the known tensors settle.
    fn prepare(&mut self, name: Option<&'a str>) -> Result<&'a Function<'a>> {
        for (name, definition) in &self.request.definitions {
            let value = self.definition(definition)?;
            self.definitions.push((name, value));
        }
        let name = name.map_or_else(|| self.only_function(), Ok)?;
        let function = match self.request.host {
            Some(host) => self.hosted_entry(host.entry())?,
            None => self.named_function(name)?,
        };
        self.activation.name = name;
        if !self.request.tensors.is_empty() {
            let exchange = self.exchange.clone();
            self.activation.solved = self.probe(
                |this| this.enter_outermost(function),
                |this, name| {
                    let known = this.request.tensors.iter().find(|known| known.name == name)?;
                    let strides =
                        known.strides.clone().unwrap_or_else(|| bind::contiguous_strides(&known.shape));
                    Some(
                        [&known.shape, &strides].map(|sizes| sizes.iter().map(|&size| size.into()).collect()),
                    )
                },
            );
            self.exchange = exchange;
            self.modules.forget_members();
            self.request.host.inspect(|host| host.restart());
        }
        Ok(function)
    }

    /// The host's function. Its arguments become definitions.
    fn hosted_entry(&mut self, [function, arguments]: &[Term; 2]) -> Result<&'a Function<'a>> {
        for (name, value) in self.receive(arguments).and_then(|arguments| self.entries(arguments))? {
            self.definitions.push((self.str(name)?, value));
        }
        let function = self.receive(function).and_then(|function| self.function(function))?;
        Ok(self.arena.alloc(function))
    }

    pub fn named_function(&mut self, name: &'a str) -> Result<&'a Function<'a>> {
        match self.global(self.modules.main, name, usize::MAX)? {
            Some(Value::Function(function)) => Ok(function),
            Some(other) => {
                Err(self.error(format!("`{name}` is {}, and not a kernel function", other.kind())))
            }
            None => {
                let known: Vec<&str> = self.functions().into_iter().map(|(name, _)| name).collect();
                let error = self.error(format!("{} has no function `{name}`", self.request.path));
                let error =
                    if known.is_empty() { error } else { error.help(format!("it has {}", known.join(", "))) };
                Err(suggest(error, name, known))
            }
        }
    }

    fn outline(&mut self, name: Option<&'a str>) -> Result<Outline> {
        let function = self.prepare(name)?;
        let passing = self.passing(function)?;
        let in_order = passing.len() - function.signature().map_or(0, |all| all.kwonlyargs.len());
        let outputs =
            if function.role == Role::PrimFunc { self.output_positions(function)? } else { Vec::new() };
        let mut parameters = Vec::new();
        for (index, (parameter, passing)) in
            passing.into_iter().enumerate().filter(|(index, _)| !outputs.contains(index))
        {
            let is_run_time = !matches!(passing, Passing::CompileTime);
            let default = if is_run_time { self.default(function, index)? } else { None };
            let default = default.map(|value| self.repr(value)).transpose()?;
            parameters.push(Parameter {
                name: parameter.name().to_string(),
                is_run_time,
                is_named: index >= in_order,
                default,
            });
        }
        Ok(Outline { parameters, is_factory: function.is_factory(), is_tuned: function.configs.is_some() })
    }

    fn configurations(&mut self, name: Option<&'a str>) -> Result<Vec<Configuration>> {
        let function = self.prepare(name)?;
        self.at_name(function);
        if function.configs.is_none() {
            let error = self.error(format!("`{}` has no configurations to choose from", function.name()));
            return Err(error.help("give it `@T.autotune(configs=[{\"block\": 64}, {\"block\": 128}])`"));
        }
        let checks = ["ref_prog", "manual_check_prog", "supply_prog", "rtol", "atol", "max_mismatched_ratio"];
        if let Some(crate::value::Configs::Written(_, all)) = function.configs
            && let Some(keyword) = checks.iter().find_map(|name| all.find_keyword(name))
        {
            self.at(keyword);
            let error = self.error("only Python can check candidates as this asks");
            return Err(
                error.help("tune from Python, or remove it: candidates are then compared with the first")
            );
        }
        // If arguments are missing only because the configurations failed to evaluate, report that failure.
        let bound = self.outermost_arguments(function);
        let configs = self.configs(function, bound.as_ref().unwrap_or(&Bound::default()))?;
        bound?;
        let mut all = Vec::new();
        for config in self.items(configs)? {
            let entries = self.entries(config)?.into_iter();
            all.push(
                entries
                    .map(|(name, value)| Ok((self.str(name)?.to_owned(), self.repr(value)?)))
                    .collect::<Result<_>>()?,
            );
        }
        if all.is_empty() { Err(self.error("`configs` is empty")) } else { Ok(all) }
    }

    fn compile(&mut self, name: Option<&'a str>) -> Result<Unit> {
        let function = self.prepare(name)?;
        let (name, returned) = (self.activation.name, self.enter_outermost(function)?);
        let results = match returned {
            Value::None => Vec::new(),
            Value::Tuple(_) | Value::List(_) => self.items(returned)?,
            _ => vec![returned],
        };
        self.at_name(function);
        let tensor = |result: Value<'a>| {
            self.array(result).map_err(|_| {
                self.error(format!("`{name}` can only return tensors, and returns {}", result.kind()))
            })
        };
        let results = results.into_iter().map(tensor).collect::<Result<Vec<_>>>()?;
        let span = self.builder.span();
        let mut unit = self.builder.finish(&results)?;
        let plan = unit.plans.last_mut().expect("a function has just been added");
        plan.name = name.to_owned();
        if plan.steps.is_empty() && plan.results.is_empty() {
            self.builder = Builder::new(unit, "");
            return Err(Diagnostic::new(span, format!("`{name}` launches no kernel"))
                .help("a kernel is a `with T.Kernel(...):` block"));
        }
        Ok(unit)
    }

    fn at_name(&mut self, function: &Function<'a>) {
        let range = match function.body {
            Body::Def(def) => def.name.range(),
            Body::Lambda(lambda) => lambda.range(),
        };
        self.builder.at(function.module.span(range));
    }

    /// The script's kernel functions, each with its role; a factory without a decorator is plain.
    fn functions(&mut self) -> Vec<(&'a str, Role)> {
        let mut defs = Vec::new();
        syntax::walk(self.modules.main.statements(), &mut |statement| {
            defs.extend(Stmt::as_function_def_stmt(statement))
        });
        let mut found: Vec<(&'a str, Role)> = Vec::new();
        for def in defs {
            let role = def.decorator_list.iter().find_map(|decorator| {
                let head = self.eval(syntax::head(&decorator.expression));
                // A decorator that cannot be found is taken for ours, so that compiling it says what is wrong.
                match syntax::last_name(&decorator.expression) {
                    _ if matches!(head, Ok(Value::Path(_))) => None,
                    "program" => Some(Role::Program),
                    "jit" | "lazy_jit" | "prim_func" => Some(Role::Jit),
                    _ => head.is_err().then_some(Role::Plain),
                }
            });
            if let Some(role) = role.or(syntax::defines_kernel(&def.body).then_some(Role::Plain))
                && found.iter().all(|(name, _)| *name != def.name.as_str())
            {
                found.push((&def.name, role));
            }
        }
        self.builder.at(Span::default());
        found
    }

    fn only_function(&mut self) -> Result<&'a str> {
        let (all, path) = (self.functions(), self.request.path);
        let programs: Vec<_> = all.iter().filter(|(_, role)| *role == Role::Program).collect();
        match (&programs[..], &all[..]) {
            (&[&(name, _)], _) | (_, &[(name, _)]) => Ok(name),
            (_, []) => Err(self
                .error(format!("{path} has no kernel function"))
                .help("mark one with `@T.jit` or `@T.program`")),
            _ => {
                let names: Vec<&str> = all.iter().map(|&(name, _)| name).collect();
                Err(self
                    .error(format!("{path} has several functions: {}", names.join(", ")))
                    .help(format!("name one, as in `{path}:{}`", names[0])))
            }
        }
    }

    /// Runs the function being compiled, and then the one that it returns, if it is a factory.
    fn enter_outermost(&mut self, mut function: &'a Function<'a>) -> Result<Value<'a>> {
        for _ in 0..MAX_FACTORIES {
            self.at_name(function);
            let bound = self.outermost_arguments(function)?;
            let outputs =
                if function.role == Role::PrimFunc { self.output_positions(function)? } else { Vec::new() };
            // Without a decorator, the function that was asked for is still a kernel function.
            let staged = Function {
                role: if function.role == Role::Plain { Role::Jit } else { function.role },
                ..*function
            };
            let returned = self.run_kernel_function(&staged, &bound, &outputs)?;
            match self.adopt(function, returned) {
                Value::Function(made) => function = made,
                result => {
                    let names: Vec<&str> =
                        function.parameters().iter().map(|parameter| parameter.name().as_str()).collect();
                    self.builder.order_parameters(&names);
                    return Ok(result);
                }
            }
        }
        Err(self.error(format!("this returns a function more than {MAX_FACTORIES} times over")))
    }

    fn outermost_arguments(&mut self, function: &Function<'a>) -> Result<Bound<'a>> {
        let mut bound = self.match_arguments(function, &[], Default::default())?;
        let (dry, is_factory) =
            (self.activation.probed.is_some(), syntax::defines_kernel(function.statements()));
        for (parameter, passing) in self.passing(function)? {
            let name = parameter.name().as_str();
            let is_tensor = !is_factory && self.request.tensors.iter().any(|known| known.name == name);
            let value = match passing {
                Passing::Body
                    if function.role != Role::PrimFunc
                        && matches!(self.stands_for(name), Some(Value::None)) =>
                {
                    Some(Value::None)
                }
                Passing::CompileTime
                    if !is_factory && let Some(Value::Str(first)) = self.stands_for(name) =>
                {
                    let first = bound.iter().find(|(known, _)| *known == first).copied();
                    if let Some((first, Value::Array(array))) = first {
                        self.builder.alias(array, [first, name]);
                    }
                    first.map(|(_, tensor)| tensor)
                }
                Passing::CompileTime if is_tensor && !dry => Some(self.declare_as_known(name)?),
                Passing::CompileTime if !is_tensor => self.defined(name),
                Passing::Body if !is_tensor && is_optional(function, parameter) => {
                    let wanted = self.defined(name).map_or(Ok(false), |value| self.truth(value))?;
                    wanted.then_some(Value::Pending(name))
                }
                _ => Some(Value::Pending(name)),
            };
            bound.extend(value.map(|value| (name, value)));
        }
        let tensors = if is_factory { &[][..] } else { &self.request.tensors };
        let dtype_of = |_: &Self, name: &str| Some(tensors.iter().find(|known| known.name == name)?.dtype);
        self.infer_types(function, &mut bound, dtype_of)?;
        let mut missing = Vec::new();
        for parameter in self.fill_defaults(function, &mut bound)? {
            // A factory's sizes, like `T.const` ones, can be read from the tensors that will be passed.
            let symbol = self.builder.symbol(parameter.name(), DType::I64)?;
            let solved =
                self.activation.solved.iter().find(|(known, _)| *known == symbol).map(|&(_, size)| size);
            match solved.and_then(|size: builder::Value| self.builder.constant(size)) {
                _ if dry => bound.push((parameter.name(), symbol.into())),
                Some(size) => bound.push((parameter.name(), size.into())),
                None => missing.push(parameter),
            }
        }
        let Some(first) = missing.first() else { return Ok(bound) };
        let names: Vec<&str> = missing.iter().map(|parameter| parameter.name().as_str()).collect();
        let flags: Vec<String> = names.iter().map(|name| format!("-D {name}=...")).collect();
        let message = format!("`{}` needs a value for `{}`", function.name(), names.join("`, `"));
        let tensor = if is_factory {
            String::new()
        } else {
            format!("; a tensor needs an annotation, as in `{}: T.Tensor(shape, dtype)`", names[0])
        };
        Err(Diagnostic::new(function.module.span(first.name().range()), message)
            .help(format!("give `{}`{tensor}", flags.join(" "))))
    }

    fn definition(&mut self, definition: &'a Definition) -> Result<Value<'a>> {
        Ok(match definition {
            Definition::Bool(value) => Value::Bool(*value),
            Definition::Int(value) => Value::Int(*value),
            Definition::Float(value) => Value::Float(*value),
            Definition::Str(text) => Value::Str(text),
            Definition::Tuple(items) => {
                let items = items
                    .iter()
                    .map(|item| self.nested(|this| this.definition(item)))
                    .collect::<Result<Vec<_>>>()?;
                self.tuple(&items)
            }
            Definition::Text(text) => {
                syntax::check_size(text).map_err(|message| self.error(message))?;
                let parsed = ruff_python_parser::parse_expression(text.trim()).ok();
                parsed.and_then(|parsed| self.literal(parsed.expr())).unwrap_or(Value::Str(text))
            }
        })
    }

    /// A literal's value. A word is a string, and so is `T.float16`.
    fn literal(&mut self, expr: &Expr) -> Option<Value<'a>> {
        let all = |this: &mut Self, items: &[Expr]| {
            items.iter().map(|item| this.literal(item)).collect::<Option<Vec<_>>>()
        };
        match expr {
            Expr::NoneLiteral(_) => Some(Value::None),
            Expr::BooleanLiteral(literal) => Some(Value::Bool(literal.value)),
            Expr::NumberLiteral(literal) => self.number(&literal.value).ok(),
            Expr::StringLiteral(literal) => self.text(literal.value.to_str()).ok(),
            // As a string, `false` would be true.
            Expr::Name(name) if name.id == "true" || name.id == "false" => {
                Some(Value::Bool(name.id == "true"))
            }
            Expr::Name(name) => self.text(&name.id).ok(),
            Expr::Attribute(attribute) => crate::value::dtype_named(&attribute.attr).map(Value::from),
            Expr::UnaryOp(unary) => {
                self.literal(&unary.operand).and_then(|operand| self.unary(unary.op, operand).ok())
            }
            Expr::Tuple(tuple) => all(self, &tuple.elts).map(|items| self.tuple(&items)),
            Expr::List(list) => all(self, &list.elts).map(|items| self.list(items)),
            Expr::Dict(dict) => {
                let entry = |item: &ast::DictItem| {
                    Some((self.literal(item.key.as_ref()?)?, self.literal(&item.value)?))
                };
                dict.items.iter().map(entry).collect::<Option<_>>().map(|entries| self.dict(entries))
            }
            _ => None,
        }
    }
}
