//! Matches the arguments of one call with a [`Plan`]: solves the dynamic sizes, then checks everything
//! that the plan says of types, shapes, strides and values. The runtime and the interpreter share it.

use std::fmt;

use smallvec::SmallVec;

use crate::host::{Parameter, Plan, Scalar, Tensor};
use crate::number::int_range;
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

/// The value of every scalar and dynamic size of a plan, for one call.
#[derive(Clone, Debug)]
pub struct Bound<'p> {
    plan: &'p Plan,
    values: SmallVec<[Option<Number>; 8]>,
}

/// Solves and checks one call.
///
/// `tensor` is asked for each index into [`Plan::tensors`], and `scalar` for each index into
/// [`Plan::scalars`] that is a parameter. A tensor that is not given is not checked: whether it may be left
/// out is the caller's affair, and [`Bound::shape`] tells how large to make it.
pub fn bind<'p, 'a>(
    plan: &'p Plan,
    tensor: impl Fn(u32) -> Option<Given<'a>>,
    scalar: impl Fn(u32) -> Option<Number>,
) -> Result<Bound<'p>, BindError> {
    let mut bound = Bound { plan, values: SmallVec::new() };
    plan.scalars.iter().for_each(|_| bound.values.push(None));
    for parameter in &plan.parameters {
        if let Parameter::Scalar(index) = *parameter {
            let declared = &plan.scalars[index as usize];
            match scalar(index) {
                Some(value) => bound.values[index as usize] = Some(bound.convert(declared, value)?),
                None if declared.is_size => {}
                None => return Err(bound.error(format!("argument `{}` is missing", declared.name))),
            }
        }
    }
    let mut tensors: SmallVec<[(&Tensor, Given); 8]> = SmallVec::new();
    for (index, declared) in (0..).zip(&plan.tensors) {
        if let Some(given) = tensor(index) {
            bound.check_kind(declared, &given)?;
            tensors.push((declared, given));
        }
    }
    let is_open = |bound: &Bound| bound.values.iter().any(Option::is_none);
    for evidence in [Evidence::Alone, Evidence::Inverted, Evidence::IdleStride] {
        let mut progress = true;
        while std::mem::take(&mut progress) {
            for (declared, given) in &tensors {
                progress |= is_open(&bound) && bound.solve(declared, given, evidence)?;
            }
        }
        if !is_open(&bound) {
            break;
        }
    }
    if let Some(index) = bound.values.iter().position(Option::is_none) {
        let name = &plan.scalars[index].name;
        return Err(bound.error(format!("no argument that was given fixes the dynamic size `{name}`")));
    }
    for (declared, given) in &tensors {
        bound.check_geometry(declared, given)?;
    }
    match plan.requires.iter().find(|requirement| bound.eval(&requirement.holds).unwrap_or(0) == 0) {
        Some(broken) => {
            let values = bound.where_clause([&broken.holds]);
            Err(bound.error(format!("the call must meet `{}`, and does not{values}", broken.text)))
        }
        None => Ok(bound),
    }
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

/// What may fix a dynamic size, most trusted first.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Evidence {
    /// An extent or stride that is the size itself.
    Alone,
    /// One like `B + 1` or `2 * D`.
    Inverted,
    /// The stride of an axis that is never stepped along, which frameworks fill as they please.
    IdleStride,
}

impl Given<'_> {
    fn stride(&self, axis: usize) -> u64 {
        self.strides.map_or_else(|| contiguous_stride(self.shape, axis), |strides| strides[axis])
    }

    fn steps_along(&self, axis: usize) -> bool {
        self.shape[axis] > 1 && !self.shape.contains(&0)
    }
}

impl Bound<'_> {
    /// The value of `plan.scalars[index]`: a `Bool`, `Int` or `Float` as its type says, and within its range.
    #[inline]
    pub fn value(&self, index: u32) -> Number {
        self.values[index as usize].expect("binding leaves no scalar unknown")
    }

    /// The value of `plan.scalars[index]` as a [`Size::Var`] sees it, or `None` for a float.
    #[inline]
    pub fn integer(&self, index: u32) -> Option<i64> {
        match (*self.values.get(index as usize)?)? {
            Number::Bool(value) => Some(value.into()),
            Number::Int(value) => value.try_into().ok(),
            Number::Float(_) => None,
        }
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
    pub fn count(&self, size: &Size, what: &str, tensor: &Tensor) -> Result<u64, BindError> {
        let value = self.eval(size);
        value.and_then(|value| u64::try_from(value).ok()).ok_or_else(|| {
            let fault =
                value.map_or("overflows or divides by zero".to_owned(), |value| format!("is {value}"));
            let (text, values) = (size_text(self.plan, size), self.where_clause([size]));
            self.error(format!("{what} of `{}`, {text}, {fault}{values}", tensor.name))
        })
    }

    #[inline]
    fn eval(&self, size: &Size) -> Option<i64> {
        size.eval(&|index| self.integer(index))
    }

    #[cold]
    fn error(&self, message: String) -> BindError {
        BindError(format!("in the call of `{}`, {message}", self.plan.name))
    }

    fn convert(&self, declared: &Scalar, value: Number) -> Result<Number, BindError> {
        let dtype = declared.dtype;
        let (least, most) = range(declared);
        let expected = match value {
            Number::Bool(_) | Number::Int(0 | 1) if dtype == DType::Bool => {
                return Ok(Number::Bool(matches!(value, Number::Bool(true) | Number::Int(1))));
            }
            Number::Float(_) if dtype.is_float() => return Ok(value),
            Number::Int(value) if dtype.is_float() => return Ok(Number::Float(value as f64)),
            Number::Int(int) if dtype.is_int() && (least..=most).contains(&int) => return Ok(value),
            Number::Int(_) if dtype.is_int() => format!("{dtype} from {least} to {most}"),
            _ => dtype.to_string(),
        };
        Err(self.error(format!("argument `{}` must be {expected}, but is {value}", declared.name)))
    }

    #[inline]
    fn check_kind(&self, declared: &Tensor, given: &Given) -> Result<(), BindError> {
        if given.dtype != declared.dtype {
            let (name, expected, found) = (&declared.name, declared.dtype, given.dtype);
            return Err(self.error(format!("argument `{name}` must hold {expected}, but holds {found}")));
        }
        if given.shape.len() != declared.shape.len() {
            return Err(self.mismatch(declared, "shape", &declared.shape, given.shape));
        }
        Ok(())
    }

    /// Fixes the sizes that this tensor gives away, and tells whether there were any.
    fn solve(&mut self, declared: &Tensor, given: &Given, evidence: Evidence) -> Result<bool, BindError> {
        let extents = declared.shape.iter().zip(given.shape.iter().copied());
        let strides = declared.strides.iter().flatten().enumerate();
        let strides = strides
            .filter(|(axis, _)| evidence == Evidence::IdleStride || given.steps_along(*axis))
            .map(|(axis, size)| (size, given.stride(axis)));
        let mut progress = false;
        for (size, value) in extents.chain(strides) {
            if evidence == Evidence::Alone && !matches!(size, Size::Var(_)) {
                continue;
            }
            let Some((index, value)) = self.invert(size, value.into()) else { continue };
            let scalar = &self.plan.scalars[index];
            let (least, most) = range(scalar);
            if !(least..=most).contains(&value) {
                return Err(self.error(format!(
                    "argument `{}` of shape {} makes the dynamic size `{}` {value}, \
                     but it must be from {least} to {most}",
                    declared.name,
                    tuple(given.shape),
                    scalar.name
                )));
            }
            self.values[index] = Some(Number::Int(value));
            progress = true;
        }
        Ok(progress)
    }

    /// The one unknown in `size`, and what it must be for `size` to equal `value`. An inexact quotient is
    /// left for the later check to report, with the whole shape.
    fn invert(&self, size: &Size, value: i128) -> Option<(usize, i128)> {
        match size {
            Size::Const(_) => None,
            Size::Var(index) => self.values[*index as usize].is_none().then_some((*index as usize, value)),
            Size::Op(op, a, b) => {
                let (unknown, known, unknown_is_first) = match (self.eval(a), self.eval(b)) {
                    (None, Some(b)) => (a, i128::from(b), true),
                    (Some(a), None) => (b, i128::from(a), false),
                    _ => return None,
                };
                let value = match op {
                    SizeOp::Add => value - known,
                    SizeOp::Sub if unknown_is_first => value + known,
                    SizeOp::Sub => known - value,
                    SizeOp::Mul => value.checked_div(known)?,
                    _ => return None,
                };
                self.invert(unknown, value)
            }
        }
    }

    fn check_geometry(&self, declared: &Tensor, given: &Given) -> Result<(), BindError> {
        // Most tensors are plainly contiguous, and this is part of every launch.
        if let (None, Some(strides)) = (&declared.strides, given.strides) {
            let mut axes = declared.shape.iter().zip(given.shape).zip(strides).rev();
            let dense = axes.try_fold(1u64, |dense, ((size, extent), stride)| {
                (*stride == dense && self.eval(size) == Some(i64::try_from(*extent).ok()?))
                    .then(|| dense.saturating_mul(*extent.max(&1)))
            });
            if dense.is_some() {
                return Ok(());
            }
        }
        let equals = |size, value: u64| self.eval(size).is_some_and(|size| u64::try_from(size) == Ok(value));
        if !declared.shape.iter().zip(given.shape).all(|(size, extent)| equals(size, *extent)) {
            return Err(self.mismatch(declared, "shape", &declared.shape, given.shape));
        }
        let fits = |axis: usize| match &declared.strides {
            Some(strides) => equals(&strides[axis], given.stride(axis)),
            None => contiguous_stride(given.shape, axis) == given.stride(axis),
        };
        let axes = 0..given.shape.len();
        if axes.clone().all(|axis| fits(axis) || !given.steps_along(axis)) {
            return Ok(());
        }
        let found: Vec<u64> = axes.map(|axis| given.stride(axis)).collect();
        Err(match &declared.strides {
            Some(strides) => self.mismatch(declared, "strides", strides, &found),
            None => self.error(format!(
                "argument `{}` must be contiguous, with strides {}, but has strides {}",
                declared.name,
                tuple(contiguous_strides(given.shape)),
                tuple(found)
            )),
        })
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
        let mut stack: Vec<&Size> = sizes.into_iter().collect();
        let mut used = vec![false; self.values.len()];
        while let Some(size) = stack.pop() {
            match size {
                Size::Const(_) => {}
                Size::Var(index) => used[*index as usize] = true,
                Size::Op(_, a, b) => stack.extend([&**a, &**b]),
            }
        }
        let known: Vec<String> = (0..used.len())
            .filter(|index| used[*index])
            .filter_map(|index| Some(format!("{} = {}", self.plan.scalars[index].name, self.values[index]?)))
            .collect();
        if known.is_empty() { String::new() } else { format!(" with {}", known.join(", ")) }
    }
}

/// The least and greatest values of an integer scalar.
fn range(scalar: &Scalar) -> (i128, i128) {
    match (scalar.is_size, scalar.dtype) {
        (true, DType::I32) => (0, MAX_DYNAMIC_SIZE.into()),
        (true, dtype) => (0, int_range(dtype).1),
        (false, dtype) => int_range(dtype),
    }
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
    use crate::host::Storage;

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

    type Call = ([Option<Given<'static>>; 3], Option<Number>);

    fn given(shape: &'static [u64], strides: Option<&'static [u64]>) -> Option<Given<'static>> {
        Some(Given { dtype: DType::F16, shape, strides })
    }

    fn call(change: impl FnOnce(&mut Call)) -> Result<Vec<i64>, String> {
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
    fn the_stride_of_a_single_row_is_free() {
        let one_row = |call: &mut Call| {
            call.0[0] = given(&[1, 24], Some(&[7, 1]));
            call.0[2] = given(&[1, 6], Some(&[99, 1]));
        };
        assert_eq!(call(one_row), Ok(vec![1, 7, 3, -128]));
    }

    #[test]
    fn each_misfit_names_the_argument() {
        let refused =
            |change: fn(&mut Call), message: &str| assert_eq!(call(change), Err(message.to_owned()));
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
