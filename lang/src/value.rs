//! The evaluator's values. They are plain copies, and what they point to lives in an arena until the
//! function is compiled, so cycles and deep nesting cost nothing to drop.

use std::cell::RefCell;
use std::sync::LazyLock;

use ruff_python_ast as ast;
use wavetile_ir::builder::{self, Array, Index};
use wavetile_ir::{DType, Schedule};

use crate::evaluator::ScopeId;
use crate::library::Builtin;
use crate::module::Module;

/// The contents of a list or a dict.
pub struct Items<'a, T> {
    /// The evaluator's clock when it was made, or zero if that was outside every run-time block.
    pub born: u32,
    pub items: RefCell<bumpalo::collections::Vec<'a, T>>,
}

impl<'a, T> std::ops::Deref for Items<'a, T> {
    type Target = RefCell<bumpalo::collections::Vec<'a, T>>;

    fn deref(&self) -> &Self::Target {
        &self.items
    }
}

#[derive(Clone, Copy)]
pub enum Value<'a> {
    None,
    Ellipsis,
    Bool(bool),
    Int(i128),
    Float(f64),
    /// A string. An element type is the string that names it.
    Str(&'a str),
    Tuple(&'a [Value<'a>]),
    /// Distinct items, which never change. They are in Python's order only if the host has made it.
    Set(&'a [Value<'a>]),
    List(&'a Items<'a, Value<'a>>),
    Dict(&'a Items<'a, (Value<'a>, Value<'a>)>),
    /// `keys()`, `values()` or `items()` of a dict.
    View(&'a Value<'a>, crate::iterator::Shown),
    Iterator(&'a crate::iterator::Iterator<'a>),
    /// `start:stop:step`.
    Slice(&'a [Value<'a>; 3]),
    /// An object with fixed attributes.
    Record(&'a [(&'a str, Value<'a>)]),
    /// A typed number, which is usually known only at run time.
    Scalar(builder::Value),
    /// Two or more of one type.
    Vector(&'a [builder::Value]),
    /// A tensor or a tile.
    Array(Array),
    /// What `T.alloc_var` gives: naming it reads it, and assigning to it writes it.
    Variable(Array),
    /// A slice of an array, or an element that has not been read.
    Place(Array, &'a [Index]),
    /// A tile expression, or a view that is no plain slice.
    Tile(builder::Tile),
    TensorType(&'a TensorType<'a>),
    /// What a `for` can run at run time, `range` included.
    Loop(&'a Loop<'a>),
    /// What `T.Kernel` gives: a grid and a workgroup's threads.
    Launch(&'a [builder::Value], &'a [u32]),
    /// What `T.wave` and its like give: the threads in each group of a scope.
    Group(u32),
    Pool(builder::Pool),
    /// A `T.Params` argument.
    Weights,
    /// A parameter whose annotation in the body has yet to be reached.
    Pending(&'a str),
    Function(&'a Function<'a>),
    Builtin(&'static Builtin),
    /// A builtin with its first argument given.
    Method(&'static Builtin, &'a Value<'a>),
    /// A closure of the Rust function that has called the script, by its number.
    Closure(usize),
    /// A library, or something in one, by its dotted path. It need not exist until it is used.
    Path(&'a str),
    /// An imported script.
    Script(&'a Module<'a>),
    Foreign(&'a Foreign<'a>),
}

/// An object of the host's.
pub struct Foreign<'a> {
    pub handle: crate::host::Handle,
    /// Its class's name, or a class's own.
    pub name: &'a str,
    /// What `T` takes it for, as it takes a named tuple for a tuple.
    pub plain: Option<Value<'a>>,
    /// As [a list's](Items::born).
    pub born: u32,
}

#[derive(Clone, Copy)]
pub struct TensorType<'a> {
    pub dtype: DType,
    pub shape: &'a [builder::Value],
    pub strides: Option<&'a [builder::Value]>,
}

#[derive(Clone, Copy)]
pub enum Loop<'a> {
    /// Python's `range`: start, stop and step.
    Range([Value<'a>; 3]),
    Serial([builder::Value; 3], Schedule),
    /// Serial loops, one inside another.
    Grid(&'a [builder::Value]),
    Parallel(&'a [builder::Value]),
    /// A domain, and the first tile, the step and the group size.
    Persistent(&'a [builder::Value], [builder::Value; 3]),
}

/// What a function's decorator makes of it.
#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Plain,
    Macro,
    /// `@T.jit`: a kernel function, or a factory of one.
    Jit,
    Program,
    PrimFunc,
}

#[derive(Clone, Copy)]
pub enum Body<'a> {
    Def(&'a ast::StmtFunctionDef),
    Lambda(&'a ast::ExprLambda),
}

#[derive(Clone, Copy)]
pub struct Function<'a> {
    pub body: Body<'a>,
    pub module: &'a Module<'a>,
    /// Where it was defined.
    pub scope: ScopeId,
    /// Each named parameter's default. In a module's own functions they are evaluated when needed.
    pub defaults: Option<&'a [Option<Value<'a>>]>,
    pub role: Role,
    /// `out_idx`: the parameters that the runtime allocates and returns.
    pub outputs: Option<&'a [i128]>,
    pub configs: Option<Configs<'a>>,
    /// Under `functools.cache`, a dict from its arguments to its results.
    pub cache: Option<Value<'a>>,
}

/// What `autotune` was given as `configs`.
#[derive(Clone, Copy)]
pub enum Configs<'a> {
    /// In a decorator, among its other arguments, and not yet evaluated.
    Written(&'a ast::Expr, &'a ast::Arguments),
    Given(Value<'a>),
}

impl<'a> Function<'a> {
    pub fn name(&self) -> &'a str {
        match self.body {
            Body::Def(def) => def.name.as_str(),
            Body::Lambda(_) => "lambda",
        }
    }

    pub fn signature(&self) -> Option<&'a ast::Parameters> {
        match self.body {
            Body::Def(def) => Some(&def.parameters),
            Body::Lambda(lambda) => lambda.parameters.as_deref(),
        }
    }

    /// The parameters other than `*args` and `**kwargs`.
    pub fn parameters(&self) -> Vec<&'a ast::ParameterWithDefault> {
        self.signature().into_iter().flat_map(|all| all.iter_non_variadic_params()).collect()
    }

    /// Whether it defines a kernel function, to return it.
    pub fn is_factory(&self) -> bool {
        self.role != Role::PrimFunc && crate::syntax::defines_kernel(self.statements())
    }

    pub fn statements(&self) -> &'a [ast::Stmt] {
        match self.body {
            Body::Def(def) => &def.body,
            Body::Lambda(_) => &[],
        }
    }
}

impl Value<'_> {
    /// What kind of thing this is, for a message.
    pub fn kind(&self) -> &'static str {
        match self {
            Value::None => "None",
            Value::Ellipsis => "`...`",
            Value::Bool(_) => "a bool",
            Value::Int(_) => "an integer",
            Value::Float(_) => "a float",
            Value::Str(_) => "a string",
            Value::Tuple(_) => "a tuple",
            Value::Set(_) => "a set",
            Value::List(_) => "a list",
            Value::Dict(_) => "a dict",
            Value::View(..) => "a view of a dict",
            Value::Iterator(_) => "an iterator",
            Value::Slice(_) | Value::Place(..) => "a slice",
            Value::Record(_) | Value::Foreign(_) => "an object",
            Value::Scalar(_) | Value::Variable(_) => "a run-time value",
            Value::Vector(_) => "a vector",
            Value::Array(_) => "a buffer",
            Value::Tile(_) => "a tile",
            Value::TensorType(_) => "a tensor type",
            Value::Loop(_) => "a range",
            Value::Launch(..) => "a `T.Kernel`",
            Value::Group(_) => "an execution scope",
            Value::Pool(_) => "a pool",
            Value::Weights => "a `T.Params`",
            Value::Pending(_) => "a parameter whose annotation comes later",
            Value::Function(_) | Value::Builtin(_) | Value::Method(..) | Value::Closure(..) => "a function",
            Value::Path(_) | Value::Script(_) => "a module",
        }
    }

    /// What tells one list or dict from another.
    pub fn address(&self) -> Option<usize> {
        match *self {
            Value::List(items) => Some(std::ptr::from_ref(items).addr()),
            Value::Dict(entries) => Some(std::ptr::from_ref(entries).addr()),
            _ => None,
        }
    }

    /// When a list, a dict or an object was [made](Items::born).
    pub fn born(&self) -> u32 {
        match self {
            Value::List(items) => items.born,
            Value::Dict(entries) => entries.born,
            Value::Foreign(foreign) => foreign.born,
            Value::Iterator(iterator) => iterator.born,
            _ => 0,
        }
    }

    /// The value that an omitted or `None` argument has.
    pub fn or(self, default: Self) -> Self {
        if self.is_none() { default } else { self }
    }

    pub fn is_none(&self) -> bool {
        matches!(self, Value::None)
    }

    pub fn is_foreign(&self) -> bool {
        matches!(self, Value::Foreign(_))
    }

    /// The [plain value](Foreign::plain) that it is like, or else itself.
    pub fn plain(self) -> Self {
        if let Value::Foreign(Foreign { plain: Some(plain), .. }) = self { *plain } else { self }
    }

    pub fn is_run_time(&self) -> bool {
        matches!(
            self,
            Value::Scalar(_) | Value::Vector(_) | Value::Variable(_) | Value::Place(..) | Value::Tile(_)
        )
    }

    pub fn as_int(&self) -> Option<i128> {
        match *self {
            Value::Bool(value) => Some(value.into()),
            Value::Int(value) => Some(value),
            _ => None,
        }
    }

    pub fn as_float(&self) -> Option<f64> {
        if let Value::Float(value) = *self { Some(value) } else { self.as_int().map(|value| value as f64) }
    }
}

impl From<builder::Value> for Value<'_> {
    fn from(value: builder::Value) -> Self {
        value.literal().map_or(Value::Scalar(value), Value::from)
    }
}

impl From<wavetile_ir::bind::Number> for Value<'_> {
    fn from(number: wavetile_ir::bind::Number) -> Self {
        use wavetile_ir::bind::Number;
        match number {
            Number::Bool(value) => Value::Bool(value),
            Number::Int(value) => Value::Int(value),
            Number::Float(value) => Value::Float(value),
        }
    }
}

/// The strings that are element types themselves, and do not only name one.
static TYPES: LazyLock<Vec<String>> =
    LazyLock::new(|| DType::ALL.iter().map(|dtype| dtype.name().to_owned()).collect());

pub fn is_type(text: &str) -> bool {
    TYPES.iter().any(|own| std::ptr::eq(own.as_str(), text))
}

impl From<DType> for Value<'_> {
    fn from(dtype: DType) -> Self {
        Value::Str(TYPES.iter().find(|own| *own == dtype.name()).expect("all are there"))
    }
}

impl From<()> for Value<'_> {
    fn from((): ()) -> Self {
        Value::None
    }
}

impl From<Array> for Value<'_> {
    fn from(array: Array) -> Self {
        Value::Array(array)
    }
}

/// The element type that a name means. `tfloat32` only permits less precision, so it is `float32`.
pub fn dtype_named(name: &str) -> Option<DType> {
    DType::from_name(name).or(Some(match name {
        "float" | "tfloat32" => DType::F32,
        "half" => DType::F16,
        "double" => DType::F64,
        "int" => DType::I32,
        "uint" => DType::U32,
        "short" => DType::I16,
        "long" | "ptr" => DType::I64,
        "boolean" => DType::Bool,
        "float8_e4m3" => DType::F8E4M3,
        _ => return DType::from_name(name),
    }))
}
