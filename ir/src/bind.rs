//! Matches the arguments of one call with a [`Plan`]: solves the dynamic sizes, then checks everything
//! that the plan says of types, shapes, strides and values. The runtime, the interpreter and Python share it.

use std::fmt;

use serde::Serialize;
use smallvec::SmallVec;

use crate::host::{Parameter, Plan, Scalar, Storage, Tensor};
use crate::number::{self, int_range};
use crate::{DType, MAX_DYNAMIC_SIZE, Size, SizeOp};

/// What a call knows of one tensor.
#[derive(Clone, Copy, Debug)]
pub struct Given<'a> {
    /// The element type.
    pub dtype: DType,
    /// The extents, outermost first.
    pub shape: &'a [u64],
    /// Strides in elements, one for each extent; `None` is contiguous and row-major.
    pub strides: Option<&'a [u64]>,
}

/// The value of a scalar.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Number {
    /// True or false.
    Bool(bool),
    /// An integer of any of our types.
    Int(i128),
    /// A float, not yet rounded to the scalar's type.
    Float(f64),
}

/// Why a call does not fit its plan. The text names the argument, what was expected and what was given.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BindError(pub String);

/// How a plan's dynamic sizes follow from the tensors of a call. It is worked out once, and serves every call.
#[derive(Clone, Debug, Serialize)]
pub struct Solver {
    /// The most trusted come first. Each size takes its value from the first rule that applies.
    rules: Vec<Rule>,
    inputs: Vec<u32>,
}

/// One way to find a dynamic size. For an extent `2 * D + 1`, it is `D = (extent - 1) // 2`.
#[derive(Clone, Debug, Serialize)]
struct Rule {
    size: u32,
    tensor: u32,
    axis: usize,
    source: Source,
    /// Of other scalars and [`OBSERVED`]. An inexact quotient is left for the check of shapes to report.
    formula: Size,
}

/// The variable that stands for the extent or the stride in a [`Rule`].
const OBSERVED: u32 = u32::MAX;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Source {
    Extent,
    /// The stride of an axis that is stepped along.
    Stride,
    /// Any stride. Frameworks fill those of the other axes as they please, so this is the last resort.
    AnyStride,
}

/// The value of every scalar and dynamic size of a plan, for one call.
#[derive(Clone, Debug)]
pub struct Bound<'p> {
    plan: &'p Plan,
    values: SmallVec<[Value; INLINE_SCALARS]>,
    /// How many of those are not known yet.
    unknown: usize,
}

/// A call with no more scalars than this allocates nothing.
const INLINE_SCALARS: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Value {
    Unknown,
    Integer(i64),
    /// What no size can read: a float, or a `uint64` from 2⁶³ on.
    Bits(u64),
}

/// Solves and checks one call. For many calls, keep a [`Solver`].
///
/// `scalar` is asked for each index into [`Plan::scalars`] that is a parameter, and `tensor` as by [`Bound::solve`].
pub fn bind<'p, 'a>(
    plan: &'p Plan,
    tensor: impl Fn(u32) -> Option<Given<'a>>,
    scalar: impl Fn(u32) -> Option<Number>,
) -> Result<Bound<'p>, BindError> {
    let mut bound = Bound::new(plan);
    for parameter in &plan.parameters {
        if let Parameter::Scalar(index) = *parameter
            && let Some(number) = scalar(index)
        {
            bound.pass(index, number)?;
        }
    }
    bound.solve(&Solver::new(plan), tensor).map(|()| bound)
}

impl Solver {
    /// The solver for a plan that has been verified.
    pub fn new(plan: &Plan) -> Solver {
        let storage = |index: u32| &plan.tensors[index as usize].storage;
        let arguments = (0..plan.tensors.len() as u32).filter(|index| *storage(*index) == Storage::Argument);
        let results = plan.results.iter().copied().filter(|index| *storage(*index) == Storage::Allocated);
        let mut inputs: Vec<u32> = arguments.chain(results).collect();
        inputs.sort_unstable();
        inputs.dedup();
        let mut rules = Vec::new();
        for &tensor in &inputs {
            let Tensor { shape, strides, .. } = &plan.tensors[tensor as usize];
            let strides = strides.as_deref().unwrap_or_default();
            for (source, sizes) in
                [(Source::Extent, &shape[..]), (Source::Stride, strides), (Source::AnyStride, strides)]
            {
                for (axis, size) in sizes.iter().enumerate() {
                    invert(size, Size::Var(OBSERVED), &mut |size, formula| {
                        rules.push(Rule { size, tensor, axis, source, formula })
                    });
                }
            }
        }
        rules.retain(|rule| plan.scalars[rule.size as usize].is_size);
        rules.sort_by_key(|rule| (rule.source == Source::AnyStride, matches!(rule.formula, Size::Op(..))));
        Solver { rules, inputs }
    }

    /// The tensors that a caller can give: the arguments, and the results that have memory of their own.
    #[inline]
    pub fn inputs(&self) -> &[u32] {
        &self.inputs
    }
}

/// Solves `size = value` for each variable that only sums, differences and products lead to.
fn invert(size: &Size, value: Size, found: &mut impl FnMut(u32, Size)) {
    let (op, a, b) = match size {
        Size::Var(index) => return found(*index, value),
        Size::Op(op @ (SizeOp::Add | SizeOp::Sub | SizeOp::Mul), a, b) => (*op, &**a, &**b),
        _ => return,
    };
    let undo = |op, other: &Size| Size::op(op, value.clone(), other.clone());
    let (first, second) = match op {
        SizeOp::Add => (undo(SizeOp::Sub, b), undo(SizeOp::Sub, a)),
        SizeOp::Sub => (undo(SizeOp::Add, b), Size::op(SizeOp::Sub, a.clone(), value.clone())),
        _ => (undo(SizeOp::Div, b), undo(SizeOp::Div, a)),
    };
    invert(a, first, found);
    invert(b, second, found);
}

/// Row-major strides for `shape`, in elements. They saturate where the shape could not be stored.
pub fn contiguous_strides(shape: &[u64]) -> Vec<u64> {
    (0..shape.len()).map(|axis| contiguous_stride(shape, axis)).collect()
}

fn contiguous_stride(shape: &[u64], axis: usize) -> u64 {
    shape[axis + 1..].iter().fold(1, |stride, extent| stride.saturating_mul(*extent.max(&1)))
}

/// Writes numbers or names as Python writes a tuple: `()`, `(3,)`, `(3, 4)`.
pub fn tuple<T: fmt::Display>(items: impl IntoIterator<Item = T>) -> String {
    let items: Vec<String> = items.into_iter().map(|item| item.to_string()).collect();
    format!("({}{})", items.join(", "), if items.len() == 1 { "," } else { "" })
}

impl Given<'_> {
    #[inline]
    fn stride(&self, axis: usize) -> u64 {
        self.strides.map_or_else(|| contiguous_stride(self.shape, axis), |strides| strides[axis])
    }

    /// The extent or stride that a rule reads, if the rule applies.
    #[inline]
    fn observe(&self, rule: &Rule) -> Option<i64> {
        let extent = *self.shape.get(rule.axis)?;
        let observed = match rule.source {
            Source::Extent => extent,
            Source::Stride if extent <= 1 || self.shape.contains(&0) => return None,
            Source::Stride | Source::AnyStride => self.stride(rule.axis),
        };
        Some(observed.try_into().unwrap_or(i64::MAX))
    }
}

impl<'p> Bound<'p> {
    /// A call of which nothing is known yet. [`pass`](Self::pass) its scalars, and then [`solve`](Self::solve) it.
    #[inline]
    pub fn new(plan: &'p Plan) -> Bound<'p> {
        let values = match plan.scalars.len() {
            count @ ..=INLINE_SCALARS => SmallVec::from_buf_and_len([Value::Unknown; INLINE_SCALARS], count),
            count => SmallVec::from_elem(Value::Unknown, count),
        };
        Bound { plan, values, unknown: plan.scalars.len() }
    }

    /// The plan that is called.
    #[inline]
    pub fn plan(&self) -> &'p Plan {
        self.plan
    }

    /// Gives `plan.scalars[index]` the caller's value, converted to its type.
    #[inline]
    pub fn pass(&mut self, index: u32, number: Number) -> Result<(), BindError> {
        let declared = &self.plan.scalars[index as usize];
        let dtype = declared.dtype;
        let value = match number {
            Number::Float(value) if dtype.is_float() => Value::Bits(number::encode_float(dtype, value)),
            Number::Int(value) if dtype.is_float() => Value::Bits(number::encode_float(dtype, value as f64)),
            Number::Bool(value) if dtype == DType::Bool => Value::Integer(value.into()),
            Number::Int(value) if range(declared).contains(&value) => {
                value.try_into().map_or(Value::Bits(value as u64), Value::Integer)
            }
            _ => return Err(self.wrong_scalar(declared, number)),
        };
        if std::mem::replace(&mut self.values[index as usize], value) != Value::Unknown {
            return Err(self.error(format!("argument `{}` is given twice", declared.name)));
        }
        self.unknown -= 1;
        Ok(())
    }

    /// Finds the dynamic sizes that were not passed, and checks the tensors and the plan's assumptions.
    ///
    /// `tensor` is asked for the arguments and the results, by their indices into [`Plan::tensors`]. One that is not
    /// given is not checked: whether it may be left out is the caller's affair, and [`shape`](Self::shape) tells how
    /// large to make it.
    #[inline]
    pub fn solve<'a>(
        &mut self,
        solver: &Solver,
        tensor: impl Fn(u32) -> Option<Given<'a>>,
    ) -> Result<(), BindError> {
        let plan = self.plan;
        // A wrong type or rank is the likelier cause of whatever else goes wrong.
        let blame = |bound: &Bound, error| {
            let wrong = |&index: &u32| bound.wrong_kind(&plan.tensors[index as usize], &tensor(index)?);
            solver.inputs.iter().find_map(wrong).unwrap_or(error)
        };
        self.find_sizes(&solver.rules, &tensor).map_err(|error| blame(self, error))?;
        let values = &self.values[..];
        for &index in &solver.inputs {
            let declared = &plan.tensors[index as usize];
            if let Some(given) = tensor(index)
                && !fits(values, declared, &given)
            {
                return Err(blame(self, self.wrong_geometry(declared, given)));
            }
        }
        match plan.requires.iter().find(|requirement| self.eval(&requirement.holds).unwrap_or(0) == 0) {
            Some(broken) => {
                let values = self.where_clause([&broken.holds]);
                Err(self.error(format!("the call must meet `{}`, and does not{values}", broken.text)))
            }
            None => Ok(()),
        }
    }

    #[inline]
    fn find_sizes<'a>(
        &mut self,
        rules: &[Rule],
        tensor: impl Fn(u32) -> Option<Given<'a>>,
    ) -> Result<(), BindError> {
        let values = &mut self.values[..];
        let mut pending = rules.iter();
        let mut has_skipped = false;
        while self.unknown > 0 {
            let Some(rule) = pending.next() else { return Err(self.unsolved()) };
            let Value::Unknown = values[rule.size as usize] else { continue };
            let Some(given) = tensor(rule.tensor) else { continue };
            let Some(observed) = given.observe(rule) else { continue };
            let variable = |index| if index == OBSERVED { Some(observed) } else { integer(values, index) };
            let Some(value) = rule.formula.eval(&variable) else {
                has_skipped = true;
                continue;
            };
            if !(0..=largest_size(&self.plan.scalars[rule.size as usize])).contains(&value) {
                return Err(self.out_of_range(rule, given.shape, value));
            }
            values[rule.size as usize] = Value::Integer(value);
            self.unknown -= 1;
            // A more trusted rule may have been waiting for this size.
            if std::mem::take(&mut has_skipped) {
                pending = rules.iter();
            }
        }
        Ok(())
    }

    /// The value of `plan.scalars[index]`: a `Bool`, `Int` or `Float` as its type says.
    pub fn value(&self, index: u32) -> Number {
        let bits = self.bits(index);
        match self.plan.scalars[index as usize].dtype {
            DType::Bool => Number::Bool(bits != 0),
            dtype if dtype.is_float() => Number::Float(number::decode_float(dtype, bits)),
            dtype => Number::Int(number::decode_int(dtype, bits)),
        }
    }

    /// The bit pattern of `plan.scalars[index]`. A signed integer's is extended to 64 bits.
    #[inline]
    pub fn bits(&self, index: u32) -> u64 {
        match self.values[index as usize] {
            Value::Integer(value) => value as u64,
            Value::Bits(bits) => bits,
            Value::Unknown => unreachable!("solving leaves no scalar unknown"),
        }
    }

    /// The value of `plan.scalars[index]` as a [`Size::Var`] sees it, or `None` for a float.
    #[inline]
    pub fn integer(&self, index: u32) -> Option<i64> {
        integer(&self.values, index)
    }

    /// The extents of one of the plan's tensors.
    pub fn shape(&self, tensor: &Tensor) -> Result<Vec<u64>, BindError> {
        tensor.shape.iter().map(|size| self.count(size, "an extent", tensor)).collect()
    }

    /// The strides of one of the plan's tensors, in elements.
    pub fn strides(&self, tensor: &Tensor) -> Result<Vec<u64>, BindError> {
        match &tensor.strides {
            Some(strides) => strides.iter().map(|size| self.count(size, "a stride", tensor)).collect(),
            None => Ok(contiguous_strides(&self.shape(tensor)?)),
        }
    }

    /// The value of a size that cannot be negative. The error calls it `what` (such as "the offset") of `tensor`.
    #[inline]
    pub fn count(&self, size: &Size, what: &str, tensor: &Tensor) -> Result<u64, BindError> {
        self.eval(size)
            .and_then(|value| value.try_into().ok())
            .ok_or_else(|| self.no_count(size, what, tensor))
    }

    /// The value of one of the plan's sizes, unless it overflows or divides by zero.
    #[inline(always)]
    pub fn eval(&self, size: &Size) -> Option<i64> {
        eval(&self.values, size)
    }
}

/// The wording of refusals.
impl Bound<'_> {
    #[cold]
    fn error(&self, message: String) -> BindError {
        BindError(format!("in the call of `{}`, {message}", self.plan.name))
    }

    #[cold]
    fn no_count(&self, size: &Size, what: &str, tensor: &Tensor) -> BindError {
        let fault =
            self.eval(size).map_or("overflows or divides by zero".to_owned(), |value| format!("is {value}"));
        let text = size_text(self.plan, size);
        self.error(format!("{what} of `{}`, {text}, {fault}{}", tensor.name, self.where_clause([size])))
    }

    #[cold]
    fn wrong_scalar(&self, declared: &Scalar, number: Number) -> BindError {
        let Scalar { name, dtype, .. } = declared;
        let mut expected = dtype.to_string();
        if dtype.is_int() && matches!(number, Number::Int(_)) {
            let (least, most) = range(declared).into_inner();
            expected += &format!(" from {least} to {most}");
        }
        self.error(format!("argument `{name}` must be {expected}, but is {number}"))
    }

    #[cold]
    fn unsolved(&self) -> BindError {
        let open = self.plan.scalars.iter().zip(&self.values).filter(|(_, value)| **value == Value::Unknown);
        let (Scalar { name, is_size, .. }, _) =
            open.min_by_key(|(scalar, _)| scalar.is_size).expect("one is unknown");
        self.error(match is_size {
            true => format!("no argument that was given fixes the dynamic size `{name}`"),
            false => format!("argument `{name}` is missing"),
        })
    }

    #[cold]
    fn out_of_range(&self, rule: &Rule, shape: &[u64], value: i64) -> BindError {
        let scalar = &self.plan.scalars[rule.size as usize];
        self.error(format!(
            "argument `{}` of shape {} makes the dynamic size `{}` {value}, but it must be from 0 to {}",
            self.plan.tensors[rule.tensor as usize].name,
            tuple(shape),
            scalar.name,
            largest_size(scalar)
        ))
    }

    #[cold]
    fn wrong_kind(&self, declared: &Tensor, given: &Given) -> Option<BindError> {
        let Tensor { name, dtype, shape, .. } = declared;
        if given.dtype != *dtype {
            return Some(
                self.error(format!("argument `{name}` must hold {dtype}, but holds {}", given.dtype)),
            );
        }
        // Sizes that were read from a tensor of the wrong rank would only mislead.
        (given.shape.len() != shape.len())
            .then(|| Bound::new(self.plan).mismatch(declared, "shape", shape, given.shape))
    }

    #[cold]
    fn wrong_geometry(&self, declared: &Tensor, given: Given) -> BindError {
        if !declared.shape.iter().zip(given.shape).all(|(size, extent)| equals(&self.values, size, *extent)) {
            return self.mismatch(declared, "shape", &declared.shape, given.shape);
        }
        let found: Vec<u64> = (0..given.shape.len()).map(|axis| given.stride(axis)).collect();
        match &declared.strides {
            Some(strides) => self.mismatch(declared, "strides", strides, &found),
            None => self.error(format!(
                "argument `{}` must be contiguous, with strides {}, but has strides {}",
                declared.name,
                tuple(contiguous_strides(given.shape)),
                tuple(found)
            )),
        }
    }

    #[cold]
    fn mismatch(&self, declared: &Tensor, what: &str, expected: &[Size], found: &[u64]) -> BindError {
        self.error(format!(
            "argument `{}` must have {what} {}{}, but has {what} {}",
            declared.name,
            tuple(expected.iter().map(|size| size_text(self.plan, size))),
            self.where_clause(expected),
            tuple(found)
        ))
    }

    /// ` with M = 3, K = 5`, for the variables in `sizes` that are known.
    fn where_clause<'s>(&self, sizes: impl IntoIterator<Item = &'s Size>) -> String {
        let used: Vec<&Size> = sizes.into_iter().flat_map(Size::nodes).collect();
        let known: Vec<String> = (0..)
            .zip(&self.plan.scalars)
            .filter(|(index, _)| {
                used.contains(&&Size::Var(*index)) && self.values[*index as usize] != Value::Unknown
            })
            .map(|(index, scalar)| format!("{} = {}", scalar.name, self.value(index)))
            .collect();
        if known.is_empty() { String::new() } else { format!(" with {}", known.join(", ")) }
    }
}

#[inline(always)]
fn integer(values: &[Value], index: u32) -> Option<i64> {
    if let Value::Integer(value) = *values.get(index as usize)? { Some(value) } else { None }
}

#[inline(always)]
fn eval(values: &[Value], size: &Size) -> Option<i64> {
    size.eval(&|index| integer(values, index))
}

#[inline(always)]
fn equals(values: &[Value], size: &Size, value: u64) -> bool {
    eval(values, size).is_some_and(|size| u64::try_from(size) == Ok(value))
}

/// Whether a tensor has the declared type, shape and strides. The stride of an axis that is never stepped along is free.
#[inline(always)]
fn fits(values: &[Value], declared: &Tensor, given: &Given) -> bool {
    if given.dtype != declared.dtype || given.shape.len() != declared.shape.len() {
        return false;
    }
    let mut dense = 1u64;
    for axis in (0..given.shape.len()).rev() {
        let extent = given.shape[axis];
        let stride = given.strides.map_or(dense, |strides| strides[axis]);
        let is_declared = declared
            .strides
            .as_ref()
            .map_or(stride == dense, |strides| equals(values, &strides[axis], stride));
        if !equals(values, &declared.shape[axis], extent)
            || !(is_declared || extent == 1 || given.shape.contains(&0))
        {
            return false;
        }
        dense = dense.wrapping_mul(extent);
    }
    true
}

#[inline]
fn largest_size(size: &Scalar) -> i64 {
    if size.dtype == DType::I32 { MAX_DYNAMIC_SIZE } else { i64::MAX }
}

/// The values that an integer scalar may have.
#[inline]
fn range(scalar: &Scalar) -> std::ops::RangeInclusive<i128> {
    let (least, most) =
        if scalar.is_size { (0, largest_size(scalar).into()) } else { int_range(scalar.dtype) };
    least..=most
}

/// A size of `plan` as a script would write it, such as `(M + 1) * 2`.
pub fn size_text(plan: &Plan, size: &Size) -> String {
    size.text(&|index| plan.scalars[index as usize].name.clone())
}

impl fmt::Display for Number {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Number::Bool(value) => write!(f, "{value}"),
            Number::Int(value) => write!(f, "{value}"),
            Number::Float(value) => write!(f, "{value:?}"),
        }
    }
}

impl fmt::Display for BindError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for BindError {}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Requirement;

    /// `f(x: (M, 24) strided (S, 1), starts: (B + 1,), y: (M, 2 * B), n: int8)`, with `M % 2 == 1`.
    fn plan() -> Plan {
        let [m, s, b] = [0, 1, 2].map(Size::Var);
        let c = Size::Const;
        let scalar = |name: &str, dtype, is_size| Scalar { name: name.into(), dtype, is_size };
        let tensor = |name: &str, shape, strides| Tensor {
            name: name.into(),
            dtype: DType::F16,
            shape,
            strides,
            storage: Storage::Argument,
            written: false,
        };
        Plan {
            name: "f".into(),
            parameters: (0..3).map(Parameter::Tensor).chain([Parameter::Scalar(3)]).collect(),
            scalars: vec![
                scalar("M", DType::I32, true),
                scalar("S", DType::I32, true),
                scalar("B", DType::I32, true),
                scalar("n", DType::I8, false),
            ],
            tensors: vec![
                tensor("x", vec![m.clone(), c(24)], Some(vec![s, c(1)])),
                tensor("starts", vec![Size::op(SizeOp::Add, b.clone(), c(1))], None),
                tensor("y", vec![m.clone(), Size::op(SizeOp::Mul, c(2), b)], None),
            ],
            requires: vec![Requirement { holds: Size::op(SizeOp::Mod, m, c(2)), text: "M % 2 == 1".into() }],
            config: Default::default(),
            names: Default::default(),
            atomics: Default::default(),
            steps: vec![],
            results: vec![],
        }
    }

    type Arguments = ([Option<Given<'static>>; 3], Option<Number>);

    fn given(shape: &'static [u64], strides: Option<&'static [u64]>) -> Option<Given<'static>> {
        Some(Given { dtype: DType::F16, shape, strides })
    }

    fn call(change: impl FnOnce(&mut Arguments)) -> Result<Vec<i64>, String> {
        let tensors = [given(&[5, 24], Some(&[40, 1])), given(&[4], None), given(&[5, 6], None)];
        let mut call = (tensors, Some(Number::Int(-128)));
        change(&mut call);
        let plan = plan();
        let bound = bind(&plan, |index| call.0[index as usize], |_| call.1);
        let bound = bound.map_err(|error| error.0.replace("in the call of `f`, ", ""))?;
        Ok((0..4).map(|index| bound.integer(index).unwrap()).collect())
    }

    #[test]
    fn sizes_come_from_extents_strides_and_simple_sums() {
        assert_eq!(call(|_| ()), Ok(vec![5, 40, 3, -128]));
        assert_eq!(call(|call| call.0[1] = None), Ok(vec![5, 40, 3, -128]));
    }

    #[test]
    fn a_size_may_follow_from_one_that_a_later_tensor_fixes() {
        let mut plan = plan();
        let [m, _, b] = [0, 1, 2].map(Size::Var);
        plan.tensors[0].shape[0] = Size::op(SizeOp::Sub, Size::op(SizeOp::Mul, m, Size::Const(4)), b);
        let tensors = [given(&[17, 24], None), given(&[4], None), None];
        let bound = bind(&plan, |index| tensors[index as usize], |_| Some(Number::Int(0))).unwrap();
        assert_eq!([0, 1, 2].map(|index| bound.integer(index).unwrap()), [5, 24, 3]);
    }

    #[test]
    fn the_stride_of_a_single_row_is_free() {
        let one_row = |call: &mut Arguments| {
            call.0[0] = given(&[1, 24], Some(&[7, 1]));
            call.0[2] = given(&[1, 6], Some(&[99, 1]));
        };
        assert_eq!(call(one_row), Ok(vec![1, 7, 3, -128]));
    }

    #[test]
    fn each_misfit_names_the_argument() {
        let refused =
            |change: fn(&mut Arguments), message: &str| assert_eq!(call(change), Err(message.to_owned()));
        refused(
            |call| call.0[0].as_mut().unwrap().dtype = DType::BF16,
            "argument `x` must hold float16, but holds bfloat16",
        );
        refused(
            |call| call.0[0] = given(&[5], None),
            "argument `x` must have shape (M, 24), but has shape (5,)",
        );
        refused(
            |call| call.0[2] = given(&[7, 6], None),
            "argument `y` must have shape (M, 2 * B) with M = 5, B = 3, but has shape (7, 6)",
        );
        refused(
            |call| call.0[0] = given(&[5, 24], Some(&[1, 5])),
            "argument `x` must have strides (S, 1) with S = 1, but has strides (1, 5)",
        );
        refused(
            |call| call.0[2] = given(&[5, 6], Some(&[8, 1])),
            "argument `y` must be contiguous, with strides (6, 1), but has strides (8, 1)",
        );
        refused(
            |call| call.0[0] = given(&[1 << 31, 24], None),
            "argument `x` of shape (2147483648, 24) makes the dynamic size `M` 2147483648, \
             but it must be from 0 to 2130706432",
        );
        refused(
            |call| (call.0[0], call.0[2]) = (given(&[4, 24], None), None),
            "the call must meet `M % 2 == 1`, and does not with M = 4",
        );
        refused(|call| call.0[0] = None, "no argument that was given fixes the dynamic size `S`");
        refused(|call| call.1 = None, "argument `n` is missing");
        refused(
            |call| call.1 = Some(Number::Int(128)),
            "argument `n` must be int8 from -128 to 127, but is 128",
        );
        refused(|call| call.1 = Some(Number::Float(1.0)), "argument `n` must be int8, but is 1.0");
    }
}
