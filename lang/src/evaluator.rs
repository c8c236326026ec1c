//! The evaluator's state: scopes, the arena, its limits, and the conversions that arguments go through.

use std::cell::RefCell;

use bumpalo::Bump;
use ruff_text_size::Ranged;
use rustc_hash::{FxHashMap, FxHashSet};
use wavetile_ir::builder::{self, Builder, Place, Result};
use wavetile_ir::spelling::misspelt;
use wavetile_ir::{DType, Diagnostic, Span};

use crate::Request;
use crate::carry::Building;
use crate::exception::Raised;
use crate::exchange::Exchange;
use crate::journal::{Journal, Slot};
use crate::loops::Remedy;
use crate::module::{Module, Modules};
use crate::value::{Function, Items, Loop, Value, dtype_named};

/// The most steps from one launch to the next, or in one `while`. A step is an expression, a statement or an item,
/// and what the builder does counts for as many as take about as long.
const MAX_STEPS: u64 = 5_000_000;
/// The most in a whole function, which leaves room for a model of hundreds of layers.
const MAX_TOTAL_STEPS: u64 = 100_000_000;
/// The most bytes of compile-time lists, strings and the like.
const MAX_BYTES: usize = 256 << 20;
/// The deepest nesting of expressions, statements and calls together.
const MAX_DEPTH: u32 = 1000;

#[derive(Clone, Copy, PartialEq)]
pub struct ScopeId(pub usize);

#[derive(Clone, Copy)]
pub struct Binding<'a> {
    pub value: Value<'a>,
    /// The run-time block that it was made in, and where.
    pub block: builder::Scope,
    pub span: Span,
    /// Whether what it holds depends on a run-time condition or loop, and cannot be carried.
    pub undecided: bool,
    /// The earliest time at which it may have got its value, on the evaluator's clock.
    pub since: u32,
}

/// Where the names that a scope lacks are found.
#[derive(Clone, Copy)]
pub enum Parent<'a> {
    Scope(ScopeId),
    /// In a module's statements before this one.
    Module(&'a Module<'a>, usize),
}

pub struct Scope<'a> {
    pub names: FxHashMap<&'a str, Binding<'a>>,
    /// Names that `nonlocal` has given to an outer scope.
    pub outer: Vec<&'a str>,
    /// The variables of outer scopes that have been read here.
    pub borrowed: FxHashSet<&'a str>,
    /// Arguments whose annotation in the body is still to come. Their names may be used for other things first.
    pub undeclared: Vec<(&'a str, Value<'a>)>,
    pub parent: Parent<'a>,
    /// Whether it is a comprehension's, so that `:=` assigns in its parent.
    pub is_comprehension: bool,
}

/// The call being evaluated.
#[derive(Clone, Copy)]
pub struct Frame<'a> {
    pub module: &'a Module<'a>,
    pub scope: ScopeId,
    /// Whether `range` inside a kernel is always a run-time loop, as it is not in a plain function.
    pub staged: bool,
    /// Whether it is of a macro or a plain function.
    pub is_inline: bool,
    /// The run-time blocks that were open when it began, not counting a kernel's own.
    pub nesting: usize,
    /// Whether the innermost loop is a run-time one, and the blocks that were open in its body.
    pub innermost_loop: Option<(bool, usize)>,
}

/// The kernel function being evaluated.
#[derive(Default)]
pub struct Activation<'a> {
    pub name: &'a str,
    /// Whether it is the one being compiled, rather than one that a program calls.
    pub outermost: bool,
    /// What the arguments' shapes say that symbols are.
    pub solved: Vec<(builder::Value, builder::Value)>,
    /// On a dry run, which looks for annotations and builds nothing: those found so far.
    pub probed: Option<Vec<(&'a str, Value<'a>)>>,
}

pub struct Evaluator<'a> {
    pub request: &'a Request<'a>,
    pub arena: &'a Bump,
    pub builder: Builder,
    pub modules: Modules<'a>,
    pub scopes: Vec<Scope<'a>>,
    /// Scopes below this may be held by a function or a module.
    pub kept_scopes: usize,
    pub frame: Frame<'a>,
    pub activation: Activation<'a>,
    pub definitions: Vec<(&'a str, Value<'a>)>,
    /// The names that definitions have been sought for, each with whether it is an argument or a size.
    pub definable: FxHashMap<&'a str, bool>,
    pub config: Option<Value<'a>>,
    /// By its address, where each dict of the configuration lies in it, and what it held.
    pub config_objects: FxHashMap<usize, (String, &'a serde_json::Map<String, serde_json::Value>)>,
    /// The function of the `T.comm_reducer` whose `with` block this is.
    pub reducer: Option<&'a Function<'a>>,
    /// The `op` of each `T.alloc_reducer`.
    pub reducers: FxHashMap<builder::Array, wavetile_ir::Binary>,
    /// The lanes of each array of vectors.
    pub vector_arrays: FxHashMap<builder::Array, u32>,
    /// Whether an early exit has been met.
    pub has_exits: bool,
    /// Which dry run this is part of, or zero.
    pub dry_run: u32,
    pub calls: u32,
    /// How many compile-time `while` loops are under way.
    pub whiles: u32,
    /// Orders assignments, containers and blocks.
    pub clock: u32,
    /// One for each open block whose changes may have to be taken back, the innermost last.
    pub journals: Vec<Journal<'a>>,
    pub loops: Vec<Building<'a>>,
    /// The place of the latest error for which it is known what running its loop another way would do.
    pub remedy: Option<(Span, Remedy)>,
    pub exchange: Exchange<'a>,
    pub raised: Option<Raised<'a>>,
    /// The error and the exception of each `except` that is running.
    pub handling: Vec<(Diagnostic, Value<'a>)>,
    steps: u64,
    step_limit: u64,
    depth: u32,
}

/// Adds the nearest match to an error about an unknown name.
pub fn suggest<'n>(
    error: Diagnostic,
    name: &str,
    candidates: impl IntoIterator<Item = &'n str>,
) -> Diagnostic {
    match misspelt(name, candidates) {
        Some(known) => error.help(format!("did you mean `{known}`?")),
        None => error,
    }
}

impl<'a> Evaluator<'a> {
    pub fn new(
        request: &'a Request<'a>,
        arena: &'a Bump,
        builder: Builder,
        modules: Modules<'a>,
    ) -> Evaluator<'a> {
        let module = modules.main;
        let mut evaluator = Evaluator {
            request,
            arena,
            builder,
            modules,
            scopes: Vec::new(),
            kept_scopes: 1,
            frame: Frame {
                module,
                scope: ScopeId(0),
                staged: false,
                is_inline: false,
                nesting: 0,
                innermost_loop: None,
            },
            activation: Activation { outermost: true, ..Activation::default() },
            definitions: Vec::new(),
            definable: FxHashMap::default(),
            config: None,
            config_objects: FxHashMap::default(),
            reducer: None,
            reducers: FxHashMap::default(),
            vector_arrays: FxHashMap::default(),
            has_exits: false,
            dry_run: 0,
            calls: 0,
            whiles: 0,
            clock: 0,
            journals: Vec::new(),
            loops: Vec::new(),
            remedy: None,
            exchange: Exchange::default(),
            raised: None,
            handling: Vec::new(),
            steps: 0,
            step_limit: MAX_STEPS,
            depth: 0,
        };
        evaluator.new_scope(Parent::Module(module, usize::MAX));
        evaluator
    }

    pub fn span(&self, node: &impl Ranged) -> Span {
        if self.frame.module.is_composed { self.builder.span() } else { self.frame.module.span(node.range()) }
    }

    /// Makes a piece of the script the place of what is built or refused next.
    pub fn at(&mut self, node: &impl Ranged) {
        self.builder.at(self.span(node));
    }

    pub fn error(&self, message: impl Into<String>) -> Diagnostic {
        self.builder.error(message)
    }

    /// An error for a value of the wrong kind.
    pub fn expected(&self, wanted: &str, found: Value<'a>) -> Diagnostic {
        match found {
            Value::Path(path) => self.unavailable(path),
            Value::Pending(name) => self
                .error(format!("`{name}` is used before its annotation"))
                .help(format!("move `{name}: T.Tensor(...)` above this line")),
            Value::TensorType(_) if self.activation.probed.is_none() => self
                .error(format!("expected {wanted}, and found a tensor type"))
                .help("a tensor for which the call gives `None` cannot be used"),
            Value::Foreign(foreign) => {
                self.error(format!("expected {wanted}, and found a captured `{}`", foreign.name))
            }
            _ => self.error(format!("expected {wanted}, and found {}", found.kind())),
        }
    }

    pub fn unavailable(&self, path: &str) -> Diagnostic {
        self.error(format!("`{path}` is not available at compile time"))
            .help("without Python, a script can use `T`, `math`, `itertools` and other scripts; pass other values with `-D`")
    }

    /// Counts work, and stops a script that would never finish.
    pub fn spend(&mut self, steps: usize) -> Result<()> {
        self.steps = self.steps.saturating_add(steps as u64);
        if self.steps.saturating_add(self.builder.effort()) > self.step_limit {
            let limit = if self.step_limit == MAX_TOTAL_STEPS { MAX_TOTAL_STEPS } else { MAX_STEPS };
            return Err(self
                .error(format!("compile-time evaluation takes more than {limit} steps"))
                .help("look for a loop that never ends, or a very long list"));
        }
        if self.arena.allocated_bytes() > MAX_BYTES {
            return Err(self.error(format!("compile-time values take more than {} MiB", MAX_BYTES >> 20)));
        }
        Ok(())
    }

    /// Called after a launch, which shows that the script gets somewhere, unless it is in a loop that may not end.
    pub fn renew_steps(&mut self) {
        if self.whiles == 0 {
            self.step_limit = (self.steps + self.builder.effort() + MAX_STEPS).min(MAX_TOTAL_STEPS);
        }
    }

    /// Whether a limit has been passed, so that no error may be set aside.
    pub fn exhausted(&mut self) -> bool {
        self.spend(0).is_err()
    }

    /// Runs one level deeper.
    pub fn nested<T>(&mut self, run: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.spend(1)?;
        if self.depth >= MAX_DEPTH {
            return Err(self
                .error(format!("expressions, statements and calls are nested more than {MAX_DEPTH} deep")));
        }
        self.depth += 1;
        let result = run(self);
        self.depth -= 1;
        result
    }

    pub fn new_scope(&mut self, parent: Parent<'a>) -> ScopeId {
        self.scopes.push(Scope {
            names: FxHashMap::default(),
            outer: Vec::new(),
            borrowed: FxHashSet::default(),
            undeclared: Vec::new(),
            parent,
            is_comprehension: false,
        });
        ScopeId(self.scopes.len() - 1)
    }

    /// Runs in a frame whose scope is the newest, and then frees that scope if nothing holds it.
    pub fn in_frame<T>(&mut self, frame: Frame<'a>, run: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let (outer, span) = (std::mem::replace(&mut self.frame, frame), self.builder.span());
        let result = self.nested(run);
        self.frame = outer;
        self.builder.at(span);
        self.scopes.truncate(frame.scope.0.max(self.kept_scopes));
        result
    }

    pub fn bind(&mut self, name: &'a str, value: Value<'a>) {
        let mut scope = self.frame.scope;
        if self.scopes[scope.0].outer.contains(&name) {
            scope = self.find(name).map_or(scope, |(scope, _)| scope);
        }
        self.bind_slot(Slot::Name(scope, name), value);
    }

    pub fn bind_slot(&mut self, slot: Slot<'a>, value: Value<'a>) {
        let (block, span, since) = (self.builder.scope(), self.builder.span(), self.tick());
        self.set(slot, Some(Binding { value, block, span, undecided: false, since }));
    }

    /// Whether a binding's value is known here.
    pub fn is_usable(&mut self, binding: Binding<'a>) -> bool {
        !binding.undecided
            && match binding.value {
                Value::Scalar(number) => self.builder.is_open(binding.block) && self.builder.can_use(number),
                Value::Place(..) | Value::Vector(_) => self.builder.is_open(binding.block),
                _ => true,
            }
    }

    fn scope_chain(&self) -> impl Iterator<Item = ScopeId> {
        std::iter::successors(Some(self.frame.scope), |scope| match self.scopes[scope.0].parent {
            Parent::Scope(parent) => Some(parent),
            Parent::Module(..) => None,
        })
    }

    /// A name's binding in the functions around this point.
    pub fn find(&self, name: &str) -> Option<(ScopeId, Binding<'a>)> {
        self.scope_chain().find_map(|scope| Some((scope, *self.scopes[scope.0].names.get(name)?)))
    }

    pub fn lookup(&mut self, name: &'a str) -> Result<Value<'a>> {
        if let Some((scope, binding)) = self.find(name) {
            if scope != self.frame.scope && matches!(binding.value, Value::Variable(_)) {
                self.scopes[self.frame.scope.0].borrowed.insert(name);
            }
            self.note_use(Slot::Name(scope, name), binding);
            if !self.is_usable(binding) {
                let error = self
                    .error(format!("what `{name}` holds here depends on a block that has ended"))
                    .label(binding.span, "set here")
                    .help("a number is carried out of a serial loop or a condition, if it has a value before; out of anything else, keep it in a tile");
                return Err(self.with_remedy(error, Remedy::Unrolling));
            }
            return self.imported(binding.value);
        }
        let outermost = self.scope_chain().last().expect("a frame has a scope");
        let Parent::Module(module, before) = self.scopes[outermost.0].parent else {
            unreachable!("the chain ends there")
        };
        if std::ptr::eq(module, self.modules.main)
            && let Some(value) = self.defined_global(name)
        {
            return Ok(value);
        }
        if let Some(function) = module.hosted {
            let operands =
                vec![crate::host::Term::Function(function), crate::host::Term::Str(name.to_owned())];
            return self.inquire("name", operands).and_then(|answer| self.receive(&answer.value));
        }
        if let Some(value) = self.global(module, name, before)?.or_else(|| crate::library::python_name(name))
        {
            return Ok(value);
        }
        let locals = self.scope_chain().flat_map(|scope| self.scopes[scope.0].names.keys().copied());
        let known =
            locals.chain(module.names()).chain(crate::library::python_names().map(|name| -> &str { name }));
        let error = self.error(format!("unknown name `{name}`"));
        // A dry run meets many errors and shows none, so spend no time on their wording.
        Err(if self.activation.probed.is_some() {
            error
        } else if name == "T" {
            error.help("add `import wavetile.language as T`")
        } else {
            suggest(error, name, known)
        })
    }

    pub fn text(&mut self, text: &str) -> Result<Value<'a>> {
        self.spend(text.len() / 8)?;
        Ok(Value::Str(self.arena.alloc_str(text)))
    }

    pub fn keep<T: Copy>(&self, items: &[T]) -> &'a [T] {
        self.arena.alloc_slice_copy(items)
    }

    pub fn tuple(&self, items: &[Value<'a>]) -> Value<'a> {
        Value::Tuple(self.keep(items))
    }

    pub fn tuple_of(&self, values: Vec<builder::Value>) -> Value<'a> {
        Value::Tuple(self.arena.alloc_slice_fill_iter(values.into_iter().map(Value::from)))
    }

    pub fn list(&self, items: Vec<Value<'a>>) -> Value<'a> {
        Value::List(self.container(self.birth(), items))
    }

    /// A dict of entries whose keys differ.
    pub fn dict(&self, entries: Vec<(Value<'a>, Value<'a>)>) -> Value<'a> {
        Value::Dict(self.container(self.birth(), entries))
    }

    /// When something that is made now is [born](Items::born).
    pub fn birth(&self) -> u32 {
        if self.journals.is_empty() { 0 } else { self.clock }
    }

    pub fn container<T>(&self, born: u32, items: Vec<T>) -> &'a Items<'a, T> {
        self.arena.alloc(Items {
            born,
            items: RefCell::new(bumpalo::collections::Vec::from_iter_in(items, self.arena)),
        })
    }

    pub fn record(&self, fields: &[(&'a str, Value<'a>)]) -> Value<'a> {
        Value::Record(self.keep(fields))
    }

    /// A value as a Python number, if it is a typed one whose value is known now.
    pub fn known(&mut self, value: Value<'a>) -> Value<'a> {
        match value {
            Value::Scalar(scalar) => self.builder.constant(scalar).map_or(value, Value::from),
            _ => value,
        }
    }

    /// A number for the builder. A variable or an element is read.
    pub fn scalar(&mut self, value: Value<'a>) -> Result<builder::Value> {
        match value.plain() {
            Value::Bool(value) => Ok(value.into()),
            Value::Int(value) => Ok(value.into()),
            Value::Float(value) => Ok(value.into()),
            Value::Scalar(value) => Ok(value),
            Value::Array(array) if self.builder.shape(array).is_empty() => Err(self
                .expected("a number", value)
                .help("in a kernel, `[()]` is the element of a tensor with no axes")),
            Value::Array(_) if !self.builder.in_kernel() => Err(self.expected("a number", value)),
            Value::Variable(_) | Value::Array(_) | Value::Place(..) | Value::Tile(_) => {
                self.operand(value).and_then(|operand| self.builder.number(&operand))
            }
            _ => Err(self.expected("a number", value)),
        }
    }

    /// The indices of a place that is one element. In a kernel, that is so of a tensor with no axes.
    pub fn element(&self, place: &Place) -> Option<Vec<builder::Value>> {
        let is_lone = self.builder.in_kernel() && self.builder.shape(place.array).is_empty();
        place.element().or(is_lone.then(Vec::new))
    }

    /// A sequence of numbers, or one number alone.
    pub fn scalars(&mut self, value: Value<'a>) -> Result<&'a [builder::Value]> {
        let is_sequence = matches!(
            value.plain(),
            Value::Tuple(_) | Value::List(_) | Value::Iterator(_) | Value::Foreign(_)
        );
        let items = if is_sequence { self.items(value.plain())? } else { vec![value] };
        let scalars = items.into_iter().map(|item| self.scalar(item)).collect::<Result<Vec<_>>>()?;
        Ok(self.keep(&scalars))
    }

    pub fn int(&mut self, value: Value<'a>) -> Result<i128> {
        self.known(value.plain())
            .as_int()
            .ok_or_else(|| self.expected("an integer that is known at compile time", value))
    }

    /// An integer that is small enough for `T`. The error calls it `what`.
    pub fn small<T: TryFrom<i128>>(&mut self, value: Value<'a>, what: &str) -> Result<T> {
        let int = self.int(value)?;
        T::try_from(int).map_err(|_| self.error(format!("{what} cannot be {int}")))
    }

    pub fn float(&mut self, value: Value<'a>) -> Result<f64> {
        self.known(value.plain())
            .as_float()
            .ok_or_else(|| self.expected("a number that is known at compile time", value))
    }

    pub fn str(&self, value: Value<'a>) -> Result<&'a str> {
        if let Value::Str(text) = value.plain() { Ok(text) } else { Err(self.expected("a string", value)) }
    }

    /// Whether a value is true, if that is known now.
    pub fn decided(&mut self, value: Value<'a>) -> Result<Option<bool>> {
        Ok(Some(match self.known(value) {
            Value::None => false,
            Value::Bool(value) => value,
            Value::Int(value) => value != 0,
            Value::Float(value) => value != 0.0,
            Value::Str(text) => !text.is_empty(),
            Value::Tuple(items) | Value::Set(items) => !items.is_empty(),
            Value::List(items) => !items.borrow().is_empty(),
            Value::Dict(entries) => {
                let first = entries.borrow().first().map(|&(key, _)| key);
                self.note_read(value, first);
                first.is_some()
            }
            Value::View(&dict, _) => return self.decided(dict),
            Value::Loop(Loop::Range(range)) => self.range(range)?.1 > 0,
            Value::Place(..) | Value::Tile(_) if self.is_tile(value) => {
                return Err(self
                    .expected("a condition", value)
                    .help("`T.where` chooses for each element, and `.any()` and `.all()` give one truth"));
            }
            Value::Vector(_) => return Err(self.expected("a condition", value)),
            Value::Scalar(_) | Value::Variable(_) | Value::Place(..) | Value::Tile(_) => return Ok(None),
            Value::Foreign(_) => return self.ask("truth", &[value]).and_then(|truth| self.decided(truth)),
            Value::Path(_) if self.has_python() => true,
            Value::Path(_) | Value::Array(_) | Value::Pending(_) => {
                return Err(self.expected("a condition", value));
            }
            _ => true,
        }))
    }

    pub fn truth(&mut self, value: Value<'a>) -> Result<bool> {
        self.decided(value)?.ok_or_else(|| self.expected("a condition that is known at compile time", value))
    }

    /// A value's element type, where it names one.
    pub fn as_dtype(&self, value: Value<'a>) -> Option<DType> {
        match value.plain() {
            Value::Str(name) => dtype_named(name),
            Value::Builtin(builtin) if crate::library::python_name(builtin.name).is_some() => {
                dtype_named(builtin.name)
            }
            _ => None,
        }
    }

    pub fn dtype(&self, value: Value<'a>) -> Result<DType> {
        self.as_dtype(value).ok_or_else(|| match value {
            Value::Str(name) if crate::vector::vector_named(name).is_some() => self
                .error(format!("{name} is a vector, which only a tile, a variable or a value can be"))
                .help("give the tensor its element type, and take a `T.view` of it"),
            Value::Str(name) => {
                let known = DType::ALL.iter().map(|dtype| dtype.name());
                suggest(self.error(format!("unknown element type `{name}`")), name, known)
            }
            _ => self.expected("an element type", value),
        })
    }

    /// A compile-time range's start, length and step.
    pub fn range(&mut self, range: &[Value<'a>; 3]) -> Result<(i128, i128, i128)> {
        let [start, stop, step] =
            range.map(|bound| self.small::<i64>(bound, "a range's bound").map(i128::from));
        let (start, stop, step) = (start?, stop?, step?);
        if step == 0 {
            return Err(self.raising_builtin(
                self.error("a range's step cannot be zero"),
                "ValueError",
                None,
            ));
        }
        Ok((start, ((stop - start + step - step.signum()) / step).max(0), step))
    }

    /// What iterating over a value gives.
    pub fn items(&mut self, value: Value<'a>) -> Result<Vec<Value<'a>>> {
        let items: Vec<Value<'a>> = match value {
            Value::Set([_, _, ..]) if !self.has_python() => {
                return Err(self
                    .error("without Python, the order of a set is not known")
                    .help("use `sorted`, or a tuple"));
            }
            Value::Tuple(items) | Value::Set(items) => items.to_vec(),
            Value::Iterator(_) | Value::View(..) => {
                let iterator = self.iterate(value)?;
                return std::iter::from_fn(|| self.next(iterator).transpose()).collect();
            }
            Value::List(items) => items.borrow().to_vec(),
            Value::Dict(entries) => {
                self.note_read(value, None);
                entries.borrow().iter().map(|&(key, _)| key).collect()
            }
            Value::Str(text) => {
                text.char_indices().map(|(at, char)| Value::Str(&text[at..at + char.len_utf8()])).collect()
            }
            Value::Weights => self.weight_names()?,
            Value::Foreign(_) => {
                let answer = self.ask_about("items", &[value], false)?;
                return self.receive(&answer.value).and_then(|items| self.nested(|this| this.items(items)));
            }
            Value::Loop(Loop::Range(range)) => {
                let (start, count, step) = self.range(range)?;
                self.spend(usize::try_from(count).unwrap_or(usize::MAX))?;
                return Ok((0..count).map(|index| Value::Int(start + index * step)).collect());
            }
            Value::Loop(_) => {
                return Err(self.error("this is a run-time loop, which only a `for` statement can run"));
            }
            _ if self.is_data(value) => {
                return Err(self.raising_builtin(self.expected("a sequence", value), "TypeError", None));
            }
            _ => return Err(self.expected("a sequence", value)),
        };
        self.spend(items.len())?;
        Ok(items)
    }

    /// The same, for a use that does not depend on the order.
    pub fn members(&mut self, value: Value<'a>) -> Result<Vec<Value<'a>>> {
        self.items(if let Value::Set(items) = value { Value::Tuple(items) } else { value })
    }

    /// The builder, for a step that adds to the plan, which a dry run must not.
    pub fn host(&mut self) -> Result<&mut Builder> {
        if self.activation.probed.is_some() {
            return Err(self.error("a tensor's annotation cannot depend on this"));
        }
        Ok(&mut self.builder)
    }
}
