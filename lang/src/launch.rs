//! Kernel functions: their annotations, and calls of them from a program.
//!
//! A call is evaluated inline. Sizes such as `T.const("N")` are used before the annotations that tie them to
//! the arguments, so the body first has a *dry run*, which builds nothing and only collects the annotations.

use ruff_python_ast::{self as ast, Expr};
use wavetile_ir::builder::{self, Result};
use wavetile_ir::{DType, bind};

use crate::call::{Arguments, Bound};
use crate::evaluator::{Activation, Evaluator};
use crate::syntax;
use crate::value::{Function, Role, TensorType, Value};

/// How a parameter gets its value.
#[derive(Clone, Copy)]
pub enum Passing<'a> {
    CompileTime,
    /// At run time, as this annotation in the signature says.
    Signature(&'a Expr),
    /// At run time, as an annotation in the body says, or as the argument itself does.
    Body,
}

impl<'a> Evaluator<'a> {
    /// Whether an annotation is of something that exists at run time. Others, such as `int`, are only remarks.
    fn is_run_time_annotation(&mut self, annotation: &'a Expr) -> Result<bool> {
        let head = syntax::head(annotation);
        // Only a name or a dotted name can be ours, and a dotted one that is ours but misspelt is an error.
        let head = match head {
            Expr::Attribute(_) => self.eval(head)?,
            Expr::Name(_) | Expr::StringLiteral(_) => self.eval(head).unwrap_or(Value::None),
            _ => Value::None,
        };
        Ok(match head {
            Value::Builtin(builtin) => builtin.is_type() || builtin.name == "Params",
            Value::Str(name) => crate::value::dtype_named(name).is_some(),
            Value::TensorType(_) => true,
            _ => false,
        })
    }

    pub fn passing(
        &mut self,
        function: &Function<'a>,
    ) -> Result<Vec<(&'a ast::ParameterWithDefault, Passing<'a>)>> {
        let (body, parameters) = (function.statements(), function.parameters());
        let is_factory = function.is_factory();
        let annotated = syntax::annotated_names(body);
        let classify = |this: &mut Self, parameter: &'a ast::ParameterWithDefault| -> Result<Passing<'a>> {
            let in_body = |(name, annotation): &(&str, &Expr)| {
                *name == parameter.name().as_str()
                    && !matches!(annotation, Expr::Name(name) if crate::library::python_name(&name.id).is_some())
            };
            Ok(match parameter.annotation() {
                _ if is_factory => Passing::CompileTime,
                _ if annotated.iter().any(in_body) || syntax::is_made_a_tensor(body, parameter.name()) => {
                    Passing::Body
                }
                Some(annotation) if function.role == Role::PrimFunc => Passing::Signature(annotation),
                Some(annotation) if this.is_run_time_annotation(annotation)? => {
                    Passing::Signature(annotation)
                }
                _ if function.role == Role::PrimFunc => Passing::Body,
                _ => Passing::CompileTime,
            })
        };
        self.in_function(function, &[], |this| {
            parameters.into_iter().map(|parameter| Ok((parameter, classify(this, parameter)?))).collect()
        })
    }

    /// Gives a parameter that has no argument, and that annotations name as their element type, that of the first such tensor.
    pub fn infer_types(
        &mut self,
        function: &Function<'a>,
        bound: &mut Bound<'a>,
        dtype_of: impl Fn(&Self, &str) -> Option<DType>,
    ) -> Result<()> {
        let parameters = function.parameters();
        for (tensor, annotation) in syntax::annotated_names(function.statements()) {
            if let Some((name, dtype)) = syntax::element_type_name(annotation).zip(dtype_of(self, tensor))
                && let Some(index) = parameters.iter().position(|parameter| parameter.name().as_str() == name)
                && bound.iter().all(|(known, _)| *known != name)
            {
                // Files hold 4-bit integers in bytes.
                let default = self.default(function, index)?.and_then(|value| self.as_dtype(value));
                if !default.is_some_and(|default| default.bits() < 8 && dtype.is_int()) {
                    bound.push((name, Value::from(dtype)));
                }
            }
        }
        Ok(())
    }

    /// `name: annotation` in a body.
    pub fn annotate(&mut self, declaration: &'a ast::StmtAnnAssign) -> Result<()> {
        let Expr::Name(name) = &*declaration.target else { return Ok(()) };
        let scope = &mut self.scopes[self.frame.scope.0];
        let argument = scope.undeclared.extract_if(.., |(known, _)| name.id == **known).next();
        let is_bound = scope.names.contains_key(name.id.as_str());
        if argument.is_some() || (is_bound && self.is_run_time_annotation(&declaration.annotation)?) {
            let annotation = self.eval(&declaration.annotation)?;
            self.at(declaration);
            argument.into_iter().for_each(|(name, value)| self.bind(name, value));
            self.declare(&name.id, annotation)?;
        }
        Ok(())
    }

    /// `T.make_tensor` of a parameter, outside a kernel.
    pub fn declare_pointer(&mut self, pointer: Value<'a>, annotation: Value<'a>) -> Result<Value<'a>> {
        let undeclared = self.scopes[self.frame.scope.0].undeclared.clone();
        let is_it = |&(_, given): &(_, Value)| match (given, pointer) {
            (Value::Pending(a), Value::Pending(b)) => a == b,
            (Value::Array(a), Value::Array(b)) => a == b,
            _ => false,
        };
        let (name, _) = undeclared.into_iter().find(is_it).ok_or_else(|| {
            self.error("outside a kernel, `T.make_tensor` takes only a parameter")
                .help("put it under `with T.Kernel(...):`")
        })?;
        self.declare(name, annotation).and_then(|()| self.lookup(name))
    }

    /// Makes a parameter of the function being compiled, or checks the argument that a caller gave.
    fn declare(&mut self, name: &'a str, annotation: Value<'a>) -> Result<()> {
        let given = self.lookup(name)?;
        if let Some(probed) = &mut self.activation.probed {
            probed.push((name, annotation));
            if let (Value::Pending(_), Value::TensorType(_)) = (given, annotation) {
                self.bind(name, annotation);
            }
            return Ok(());
        }
        let value = match (given, annotation) {
            (Value::Pending(_), Value::TensorType(_)) if let Some(Value::None) = self.stands_for(name) => {
                annotation
            }
            (Value::Pending(_), Value::TensorType(tensor))
                if let Some(Value::Str(first)) = self.stands_for(name) =>
            {
                let array = self.lookup(first).and_then(|first| self.array(first))?;
                self.builder.expect(array, name, tensor.dtype, tensor.shape, tensor.strides)?;
                self.builder.alias(array, [first, name]);
                array.into()
            }
            (Value::Pending(_), Value::TensorType(tensor)) => {
                self.check_known(name, tensor)?;
                self.builder.tensor_argument(name, tensor.dtype, tensor.shape, tensor.strides)?.into()
            }
            (Value::None, Value::TensorType(_)) => given,
            (_, Value::TensorType(tensor)) => {
                let Value::Array(array) = given else {
                    return Err(
                        self.error(format!("argument `{name}` must be a tensor, and is {}", given.kind()))
                    );
                };
                if !self.builder.in_kernel() {
                    self.builder.expect(array, name, tensor.dtype, tensor.shape, tensor.strides)?;
                }
                given
            }
            (Value::Pending(_), Value::Builtin(builtin)) if builtin.name == "Params" => {
                self.builder.weights_argument(name).map(|()| Value::Weights)?
            }
            (Value::Pending(_), Value::Builtin(builtin)) if builtin.is_type() => {
                self.declare_as_known(name)?
            }
            (_, Value::Builtin(builtin)) if builtin.is_type() || builtin.name == "Params" => given,
            (Value::Pending(_), _) => {
                self.dtype(annotation).map(|dtype| self.builder.scalar_argument(name, dtype))?.into()
            }
            _ => {
                let (dtype, value) = (self.dtype(annotation)?, self.scalar(given)?);
                self.builder.expect_number(value, name, dtype)?.into()
            }
        };
        self.bind(name, value);
        Ok(())
    }

    /// Makes a tensor parameter with the very type and shape of the tensor that will be passed.
    pub fn declare_as_known(&mut self, name: &'a str) -> Result<Value<'a>> {
        let Some(known) = self.request.tensors.iter().find(|known| known.name == name) else {
            return Err(self
                .error(format!("`{name}` has no shape or type"))
                .help(format!("write `{name}: T.Tensor(shape, dtype)`")));
        };
        let values = |sizes: &[u64]| sizes.iter().map(|&size| size.into()).collect::<Vec<builder::Value>>();
        let strides = known.strides.as_deref().map(values);
        self.builder
            .tensor_argument(name, known.dtype, &values(&known.shape), strides.as_deref())
            .map(Value::from)
    }

    /// Refuses an annotation that the tensor which will be passed cannot meet.
    fn check_known(&mut self, name: &str, tensor: &TensorType<'a>) -> Result<()> {
        let Some(known) = self.request.tensors.iter().find(|known| known.name == name) else { return Ok(()) };
        // Files hold 4-bit types in wider ones.
        if known.dtype != tensor.dtype && tensor.dtype.bits() >= 8 {
            return Err(self
                .error(format!("argument `{name}` must hold {}, but holds {}", tensor.dtype, known.dtype)));
        }
        let differs = |(&declared, &found): (&builder::Value, &u64)| {
            self.known(declared.into()).as_int().is_some_and(|declared| declared != found.into())
        };
        if tensor.shape.len() != known.shape.len() || tensor.shape.iter().zip(&known.shape).any(differs) {
            let declared = bind::tuple(tensor.shape.iter().map(|&extent| self.builder.text(extent)));
            return Err(self.error(format!(
                "argument `{name}` must have shape {declared}, but has shape {}",
                bind::tuple(&known.shape)
            )));
        }
        Ok(())
    }

    /// The positions of the parameters that `out_idx` names.
    pub fn output_positions(&self, function: &Function<'a>) -> Result<Vec<usize>> {
        let count = function.parameters().len();
        let outside = |index| {
            self.error(format!("`out_idx` names parameter {index}, and `{}` has {count}", function.name()))
        };
        function
            .outputs
            .unwrap_or(&[])
            .iter()
            .map(|&index| self.offset(index, count).map_err(|_| outside(index)))
            .collect()
    }

    /// Applies the signature's annotations and runs the body. Parameters that are `outputs` are allocated,
    /// and are then the result.
    pub fn run_kernel_function(
        &mut self,
        function: &Function<'a>,
        bound: &Bound<'a>,
        outputs: &[usize],
    ) -> Result<Value<'a>> {
        let passing = self.passing(function)?;
        self.in_function(function, bound, |this| {
            let mut results = vec![Value::None; outputs.len()];
            for (position, &(parameter, passing)) in passing.iter().enumerate() {
                if let Passing::Body = passing {
                    let argument = bound.iter().find(|(name, _)| *name == parameter.name().as_str());
                    this.scopes[this.frame.scope.0].undeclared.extend(argument);
                }
                let Passing::Signature(annotation) = passing else { continue };
                let (name, annotation) = (parameter.name().as_str(), this.eval(annotation)?);
                this.at(&parameter.parameter);
                match outputs.iter().position(|&output| output == position) {
                    Some(index) if this.activation.probed.is_none() => {
                        let Value::TensorType(tensor @ TensorType { strides: None, .. }) = annotation else {
                            return Err(this.error(format!(
                                "`out_idx` names `{name}`, which is not a contiguous tensor"
                            )));
                        };
                        results[index] = this.builder.empty(name, tensor.dtype, tensor.shape)?.into();
                        this.bind(name, results[index]);
                    }
                    _ => this.declare(name, annotation)?,
                }
            }
            if this.activation.probed.is_some()
                && passing.iter().all(|(_, passing)| !matches!(passing, Passing::Body))
                && function.role == Role::PrimFunc
            {
                return Ok(Value::None);
            }
            // As in TileLang, a size that only absent tensors have is 0.
            if this.activation.probed.is_none() && passing.iter().all(|(_, it)| !matches!(it, Passing::Body))
            {
                for (parameter, _) in passing.iter().filter(|(_, it)| matches!(it, Passing::Signature(_))) {
                    if let Value::TensorType(absent) = this.lookup(parameter.name().as_str())? {
                        this.builder.zero_open_sizes(absent.shape);
                    }
                }
            }
            let returned = this.run(function)?;
            Ok(match results[..] {
                [] => returned,
                [only] => only,
                _ => this.tuple(&results),
            })
        })
    }

    /// Runs `run` dry, and finds the sizes that its annotations and these shapes and strides give.
    pub fn probe(
        &mut self,
        run: impl FnOnce(&mut Self) -> Result<Value<'a>>,
        actual: impl Fn(&mut Self, &str) -> Option<[Vec<builder::Value>; 2]>,
    ) -> Vec<(builder::Value, builder::Value)> {
        self.activation.probed = Some(Vec::new());
        // Whatever is wrong, the real run meets it again and reports it.
        let number = self.tick();
        let outer = std::mem::replace(&mut self.dry_run, number);
        let _ = run(self);
        self.dry_run = outer;
        let mut pairs = Vec::new();
        for (name, annotation) in self.activation.probed.take().unwrap_or_default() {
            if let (Value::TensorType(tensor), Some([shape, strides])) = (annotation, actual(self, name)) {
                pairs.extend(tensor.shape.iter().copied().zip(shape));
                pairs.extend(tensor.strides.unwrap_or(&[]).iter().copied().zip(strides));
            }
        }
        self.builder.solve(&pairs)
    }

    /// Gives a factory's `out_idx` and name to the kernel function that it returned.
    pub fn adopt(&mut self, factory: &Function<'a>, made: Value<'a>) -> Value<'a> {
        match made {
            Value::Function(made) => Value::Function(
                self.arena.alloc(Function { outputs: factory.outputs.or(made.outputs), ..*made }),
            ),
            other => other,
        }
    }

    pub fn call_kernel_function(
        &mut self,
        function: &'a Function<'a>,
        arguments: Arguments<'a>,
    ) -> Result<Value<'a>> {
        if self.builder.in_kernel() {
            return Err(self
                .error(format!("`{}` launches kernels, so it cannot be called inside one", function.name()))
                .help("a function that is inlined into a kernel is a `@T.macro`"));
        }
        let mut parameters = function.parameters();
        if function.is_factory() {
            let mut bound = self.match_arguments(function, &parameters, arguments)?;
            self.complete(function, &mut bound)?;
            let plain = Function { role: Role::Plain, ..*function };
            return self
                .in_function(&plain, &bound, |this| this.run(function))
                .map(|made| self.adopt(function, made));
        }
        self.host()?;
        let all_given = arguments.positional.len() + arguments.named.len() == parameters.len();
        let outputs = if all_given || function.role != Role::PrimFunc {
            Vec::new()
        } else {
            self.output_positions(function)?
        };
        let made: Vec<_> = outputs.iter().map(|&position| parameters[position].name().as_str()).collect();
        parameters.retain(|parameter| !made.contains(&parameter.name().as_str()));
        let mut bound = self.match_arguments(function, &parameters, arguments)?;
        bound.extend(made.into_iter().map(|name| (name, Value::Pending(name))));
        let given = bound.clone();
        self.infer_types(function, &mut bound, |this, name| {
            match given.iter().find(|(known, _)| *known == name)?.1 {
                Value::Array(array) => Some(this.builder.element_type(array)),
                _ => None,
            }
        })?;
        self.complete(function, &mut bound)?;
        for (_, value) in &mut bound {
            *value = self.settle(*value)?;
        }

        let outer = std::mem::replace(
            &mut self.activation,
            Activation { name: function.name(), ..Activation::default() },
        );
        let solved = self.probe(
            |this| this.run_kernel_function(function, &bound, &outputs),
            |this, name| match bound.iter().find(|(known, _)| *known == name)?.1 {
                Value::Array(array) => Some([this.builder.shape(array), this.builder.strides(array)]),
                _ => None,
            },
        );
        let result = self.builder.begin_call(&solved).and_then(|()| {
            self.activation.solved = solved;
            for (place, &(name, value)) in bound.iter().enumerate() {
                let is_same = |other: &&(_, Value)| matches!((value, other.1), (Value::Array(a), Value::Array(b)) if a == b);
                if let (Value::Array(tensor), Some(&(first, _))) = (value, bound[..place].iter().find(is_same)) {
                    self.builder.alias(tensor, [first, name]);
                }
            }
            let result =
                self.run_kernel_function(function, &bound, &outputs).and_then(|result| self.settle(result));
            self.builder.end_call();
            result
        });
        self.activation = outer;
        result
    }

    /// A value in a form that means the same on the other side of a call.
    fn settle(&mut self, value: Value<'a>) -> Result<Value<'a>> {
        match value {
            Value::Scalar(scalar) => Ok(self.builder.settle(scalar).into()),
            Value::Tuple(_) | Value::List(_) => {
                let items = self.items(value)?;
                let settled = items
                    .iter()
                    .map(|&item| self.nested(|this| this.settle(item)))
                    .collect::<Result<Vec<_>>>()?;
                let plain = items
                    .iter()
                    .all(|item| !matches!(item, Value::Scalar(_) | Value::Tuple(_) | Value::List(_)));
                Ok(if plain { value } else { self.sequence_like(value, settled) })
            }
            _ => Ok(value),
        }
    }

    /// A definition's value, if the function being compiled is the one that asks.
    pub fn defined(&mut self, name: &'a str) -> Option<Value<'a>> {
        if !self.activation.outermost {
            return None;
        }
        self.definable.insert(name, true);
        self.definitions.iter().rev().find(|(known, _)| *known == name).map(|&(_, value)| value)
    }

    /// `None`, or another parameter's name, if that is what the call gives for a tensor.
    pub fn stands_for(&mut self, name: &str) -> Option<Value<'a>> {
        let key =
            self.definitions.iter().map(|&(key, _)| key).find(|key| key.strip_suffix(" is") == Some(name))?;
        self.defined(key)
    }

    /// A definition's value as a name of the main script, unless an argument or a size has taken it.
    pub fn defined_global(&mut self, name: &'a str) -> Option<Value<'a>> {
        let &(_, value) = self.definitions.iter().rev().find(|(known, _)| *known == name)?;
        (!*self.definable.entry(name).or_insert(false)).then_some(value)
    }

    /// The value of one name in `T.const` or `T.dynamic`.
    pub fn size(&mut self, name: &'a str, dtype: DType, is_const: bool) -> Result<Value<'a>> {
        if let Some(value) = self.defined(name) {
            let wrong = || {
                self.error(format!(
                    "the size `{name}` must be a whole number, and is defined as {}",
                    value.kind()
                ))
            };
            return value.as_int().filter(|&size| size >= 0).map(Value::Int).ok_or_else(wrong);
        }
        // A constant may be of any size, and only a dry run sees its symbol.
        let symbol = self.builder.symbol(name, if is_const { DType::I64 } else { dtype })?;
        if !is_const || self.activation.probed.is_some() {
            return Ok(symbol.into());
        }
        match self.activation.solved.iter().find(|(known, _)| *known == symbol).map(|&(_, size)| size) {
            Some(size) => self.builder.constant(size).map(Value::from).ok_or_else(|| {
                let size = self.builder.text(size);
                self.error(format!(
                    "`{name}` is compiled in, but the caller's size, `{size}`, is not known until run time"
                ))
                .help(format!("declare it with `T.dynamic(\"{name}\")`"))
            }),
            None if self.activation.outermost => Err(self
                .error(format!("the size `{name}` has no value"))
                .help(format!("give it with `-D {name}=...`, or pass an input whose shape has it"))),
            None => Err(self.error(format!("no argument's shape gives the size `{name}`"))),
        }
    }
}
