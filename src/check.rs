//! Random inputs, and how near one result must come to another, for the checks and the tuner.

use std::fmt;

use serde_json::{Value, json};
use wavetile_ir::interpret::{Array, Output};
use wavetile_ir::{DType, Expr, Kernel, Op, Primitive, number, visit};

/// A number from the standard normal distribution.
pub fn normal(rng: &mut fastrand::Rng) -> f64 {
    (-2.0 * (1.0 - rng.f64()).ln()).sqrt() * (std::f64::consts::TAU * rng.f64()).cos()
}

/// The relative error that these kernels' results may have. It follows the narrowest type that the kernels round to,
/// since a difference in the last bit of a sum can tip such a rounding. Reading a narrow type costs nothing.
pub fn tolerance<'a>(kernels: impl IntoIterator<Item = &'a Kernel>) -> f64 {
    let mut rounded = Vec::new();
    for kernel in kernels {
        let exprs = &kernel.exprs;
        let computed =
            exprs.ids().filter(|&id| matches!(exprs[id], Expr::Unary(..) | Expr::Binary(..) | Expr::Cast(_)));
        rounded.extend(computed.map(|id| exprs.dtype(id)));
        visit::walk(&kernel.body, &mut |stmt| {
            let dtype = |region: &wavetile_ir::Region| kernel.buffers[region.buffer].dtype;
            match &stmt.op {
                Op::Atomic { value, .. } => rounded.push(exprs.dtype(*value)),
                Op::Tile { primitive: Primitive::Fill { .. }, .. } => {}
                Op::Tile { primitive: Primitive::Copy { from, to }, .. } if dtype(from) == dtype(to) => {}
                op => rounded.extend(op.regions().last().map(dtype)),
            }
        });
    }
    let allowed = |dtype: DType| match (dtype, number::format(dtype)) {
        (DType::F64, _) => 1e-11,
        (DType::F32, _) => 1e-4,
        (_, Some(format)) => {
            f64::from(if dtype.bits() > 8 { 4 } else { 1 }) / f64::from(1 << format.mantissa)
        }
        (_, None) => 0.0,
    };
    rounded.into_iter().map(allowed).fold(0.0, f64::max)
}

/// How a call's outputs compare with the interpreter's. It prints as a line for each.
#[derive(Clone, Debug)]
pub struct Check(pub(crate) Vec<(String, Comparison)>);

impl Check {
    /// Each output by its name: the results, then the arguments that the function writes, and then what it stores.
    pub fn outputs(&self) -> impl ExactSizeIterator<Item = (&str, &Comparison)> {
        self.0.iter().map(|(name, comparison)| (name.as_str(), comparison))
    }

    pub(crate) fn has_passed(&self) -> bool {
        self.0.iter().all(|(_, comparison)| comparison.wrong == 0)
    }
}

impl fmt::Display for Check {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lines: Vec<_> = self.outputs().map(|(name, comparison)| format!("{name} {comparison}")).collect();
        f.write_str(&lines.join("\n"))
    }
}

/// How a tensor compares with the interpreter's, over the elements that the interpreter wrote.
#[derive(Clone, Debug)]
pub struct Comparison {
    pub(crate) wrong: usize,
    compared: usize,
    /// The first wrong element: its indices, the value found and the value expected.
    first: Option<(Vec<u64>, f64, f64)>,
    largest_error: f64,
    relative_l2: f64,
    tolerance: f64,
}

impl Comparison {
    /// Integers must be equal. A float may be off by `tolerance` times the sum of its own magnitude and the
    /// tensor's root mean square, which makes room for sums that cancel.
    pub(crate) fn new(found: &Array, expected: &Output, tolerance: f64) -> Comparison {
        let tolerance = if found.dtype.is_float() { tolerance } else { 0.0 };
        let defined = || expected.defined.iter();
        let compared = defined().filter(|is_defined| **is_defined).count();
        let finite = || {
            let values = expected.array.values().zip(defined());
            values.filter_map(|(value, is_defined)| (*is_defined && value.is_finite()).then_some(value))
        };
        // `hypot` is many times slower, and only a sum that overflows or vanishes needs it.
        let squares: f64 = finite().map(|value| value * value).sum();
        let norm = if squares.is_normal() { squares.sqrt() } else { finite().fold(0.0, f64::hypot) };
        let typical = norm / (compared.max(1) as f64).sqrt();
        let mut comparison =
            Comparison { wrong: 0, compared, first: None, largest_error: 0.0, relative_l2: 0.0, tolerance };
        let mut error_norm = 0f64;
        for (n, (bits, reference_bits)) in (0u64..).zip(found.bits().zip(expected.array.bits())) {
            if bits == reference_bits || !expected.defined[n as usize] {
                continue;
            }
            let (value, reference) = (found.value_of(bits), expected.array.value_of(reference_bits));
            if value.is_nan() && reference.is_nan() {
                continue;
            }
            let error = (value - reference).abs();
            comparison.largest_error = comparison.largest_error.max(error);
            error_norm = error_norm.hypot(error);
            if !(found.dtype.is_float()
                && error.is_finite()
                && error <= tolerance * (reference.abs() + typical))
            {
                let strides = wavetile_ir::bind::contiguous_strides(&found.shape);
                let indices =
                    || strides.iter().zip(&found.shape).map(|(stride, extent)| n / stride % extent).collect();
                comparison.first.get_or_insert_with(|| (indices(), value, reference));
                comparison.wrong += 1;
            }
        }
        Comparison { relative_l2: if error_norm == 0.0 { 0.0 } else { error_norm / norm }, ..comparison }
    }

    /// How many elements were compared.
    pub fn compared(&self) -> usize {
        self.compared
    }

    /// The largest absolute difference of an element.
    pub fn largest_error(&self) -> f64 {
        self.largest_error
    }

    /// The norm of the differences, over the norm of the interpreter's tensor.
    pub fn relative_l2(&self) -> f64 {
        self.relative_l2
    }

    /// How far off an element may be, as a part of the sum of its magnitude and the tensor's root mean square. It
    /// follows the narrowest type that the kernels round to, and is 0 for integers.
    pub fn tolerance(&self) -> f64 {
        self.tolerance
    }

    pub(crate) fn json(&self) -> Value {
        json!({
            "passed": self.wrong == 0,
            "compared": self.compared,
            "wrong": self.wrong,
            "largest_error": self.largest_error,
            "relative_l2": self.relative_l2,
            "tolerance": self.tolerance,
        })
    }
}

impl fmt::Display for Comparison {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Comparison { wrong, compared, largest_error, relative_l2, tolerance, .. } = self;
        match &self.first {
            None => write!(f, "matches the interpreter in {compared} elements")?,
            Some((indices, found, expected)) => write!(
                f,
                "differs from the interpreter in {wrong} of {compared} elements, first at {indices:?}: {found}, not {expected}"
            )?,
        }
        write!(
            f,
            " (largest error {largest_error:.1e}, relative L2 {relative_l2:.1e}, tolerance {tolerance:.1e})"
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn wrong(dtype: DType, found: [f64; 3], expected: [f64; 3]) -> usize {
        let [found, array] = [found, expected].map(|values| Array::from_values(dtype, &[3], values));
        Comparison::new(&found, &Output { tensor: 0, array, defined: vec![true, true, false] }, 1e-3).wrong
    }

    #[test]
    fn only_near_floats_and_equal_integers_pass() {
        let (nan, infinity) = (f64::NAN, f64::INFINITY);
        assert_eq!(wrong(DType::F32, [1.001, -0.0, 9.0], [1.0, 0.0, 0.0]), 0);
        assert_eq!(wrong(DType::F32, [nan, infinity, 0.0], [-nan, infinity, 0.0]), 0);
        assert_eq!(wrong(DType::F32, [1.01, nan, 0.0], [1.0, 1.0, 0.0]), 2);
        assert_eq!(wrong(DType::F32, [1.0, 1e30, 0.0], [nan, infinity, 0.0]), 2);
        assert_eq!(wrong(DType::F64, [1e200, 1e196, 0.0], [1.1e200, 0.0, 0.0]), 1);
        assert_eq!(wrong(DType::F64, [1e-200, 1e-204, 0.0], [1.1e-200, 0.0, 0.0]), 1);
        assert_eq!(wrong(DType::I32, [100_001.0, 5.0, 0.0], [100_000.0, 5.0, 0.0]), 1);
    }
}
