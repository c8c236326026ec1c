//! What hipDNN's pointwise modes compute for one element.

use std::f64::consts::{FRAC_1_SQRT_2, PI};

use wavetile::builder::{Operand, Value};

use self::Mode::{Binary, Index, Select, Unary};

/// The numbers that a node gives its activation.
#[derive(Clone, Copy)]
pub struct Settings {
    /// ReLU's clips, and its slope below the lower one.
    pub low: f32,
    pub high: Option<f32>,
    pub slope: f32,
    /// ELU's alpha, or the beta of swish or softplus.
    pub factor: f32,
}

#[derive(Clone, Copy)]
pub enum Mode {
    Unary(for<'b> fn(Value<'b>, Settings) -> Value<'b>),
    Binary(for<'b> fn(Value<'b>, Value<'b>, Settings) -> Value<'b>),
    Select,
    Index,
}

/// `PointwiseMode` from 1 on. A gradient takes that of the output, and then the input of the forward operation.
pub const MODES: [(&str, Mode); 47] = [
    ("ABS", Unary(|x, _| x.abs())),
    ("ADD", Binary(|x, y, _| x + y)),
    ("ADD_SQUARE", Binary(|x, y, _| x + y * y)),
    ("BINARY_SELECT", Select),
    ("CEIL", Unary(|x, _| x.ceil())),
    ("CMP_EQ", Binary(|x, y, _| x.equals(y))),
    ("CMP_GE", Binary(|x, y, _| x.at_least(y))),
    ("CMP_GT", Binary(|x, y, _| x.greater_than(y))),
    ("CMP_LE", Binary(|x, y, _| x.at_most(y))),
    ("CMP_LT", Binary(|x, y, _| x.less_than(y))),
    ("CMP_NEQ", Binary(|x, y, _| x.differs(y))),
    ("DIV", Binary(|x, y, _| x / y)),
    ("ELU_BWD", Binary(|dy, x, s| x.greater_than(0).select(dy, dy * s.factor * x.exp()))),
    ("ELU_FWD", Unary(|x, s| x.greater_than(0).select(x, s.factor * (x.exp() - 1)))),
    ("ERF", Unary(|x, _| x.erf())),
    ("EXP", Unary(|x, _| x.exp())),
    ("FLOOR", Unary(|x, _| x.floor())),
    ("GELU_APPROX_TANH_BWD", Binary(|dy, x, _| dy * gelu_tanh_slope(x))),
    ("GELU_APPROX_TANH_FWD", Unary(|x, _| x * gelu_gate(x).0.sigmoid())),
    ("GELU_BWD", Binary(|dy, x, _| dy * gelu_slope(x))),
    ("GELU_FWD", Unary(|x, _| x * 0.5 * ((x * FRAC_1_SQRT_2).erf() + 1))),
    ("GEN_INDEX", Index),
    ("IDENTITY", Unary(|x, _| x)),
    ("LOG", Unary(|x, _| x.ln())),
    ("LOGICAL_AND", Binary(|x, y, _| x.differs(0) & y.differs(0))),
    ("LOGICAL_NOT", Unary(|x, _| x.equals(0))),
    ("LOGICAL_OR", Binary(|x, y, _| x.differs(0) | y.differs(0))),
    ("MAX_OP", Binary(|x, y, _| (x.greater_than(y) | x.is_nan()).select(x, y))),
    ("MIN_OP", Binary(|x, y, _| (x.less_than(y) | x.is_nan()).select(x, y))),
    ("MUL", Binary(|x, y, _| x * y)),
    ("NEG", Unary(|x, _| -x)),
    ("RECIPROCAL", Unary(|x, _| 1 / x)),
    ("RELU_BWD", Binary(relu_gradient)),
    ("RELU_FWD", Unary(relu)),
    ("RSQRT", Unary(|x, _| x.rsqrt())),
    ("SIGMOID_BWD", Binary(|dy, x, _| dy * sigmoid_slope(x))),
    ("SIGMOID_FWD", Unary(|x, _| x.sigmoid())),
    ("SIN", Unary(|x, _| x.sin())),
    ("SOFTPLUS_BWD", Binary(|dy, x, s| dy * (s.factor * x).sigmoid())),
    ("SOFTPLUS_FWD", Unary(|x, s| softplus(s.factor * x) / s.factor)),
    ("SQRT", Unary(|x, _| x.sqrt())),
    ("SUB", Binary(|x, y, _| x - y)),
    ("SWISH_BWD", Binary(|dy, x, s| dy * gate_slope(x, s.factor * x, s.factor))),
    ("SWISH_FWD", Unary(|x, s| x * (s.factor * x).sigmoid())),
    ("TAN", Unary(|x, _| x.tan())),
    ("TANH_BWD", Binary(|dy, x, _| dy * 4 * sigmoid_slope(x * 2))),
    ("TANH_FWD", Unary(|x, _| x.tanh())),
];

fn relu(x: Value, Settings { low, high, slope, .. }: Settings) -> Value {
    let clipped = high.map_or(x, |high| x.at_least(high).select(high, x));
    match slope {
        0.0 => x.at_most(low).select(low, clipped),
        _ => x.at_most(low).select(low + slope * (x - low), clipped),
    }
}

fn relu_gradient<'b>(dy: Value<'b>, x: Value<'b>, Settings { low, high, slope, .. }: Settings) -> Value<'b> {
    let clipped = high.map_or(dy, |high| x.greater_than(high).select(0.0, dy));
    match slope {
        0.0 => x.at_most(low).select(0.0, clipped),
        _ => x.at_most(low).select(dy * slope, clipped),
    }
}

fn sigmoid_slope(x: Value) -> Value {
    x.sigmoid() * (-x).sigmoid()
}

/// The slope of `x * sigmoid(gate)`, where `slope` is that of the gate.
fn gate_slope<'b>(x: Value<'b>, gate: Value<'b>, slope: impl Operand) -> Value<'b> {
    gate.sigmoid() + x * slope * sigmoid_slope(gate)
}

fn gelu_slope(x: Value) -> Value {
    ((x * FRAC_1_SQRT_2).erf() + 1) * 0.5 + x * (x * -0.5 * x).exp() * (2.0 * PI).powf(-0.5)
}

/// GELU's approximation is `x * sigmoid(gate)`. This gives the gate, and its slope.
fn gelu_gate(x: Value) -> (Value, Value) {
    let square = x * 0.044715 * x;
    let scale = (8.0 / PI).sqrt();
    (x * (square + 1) * scale, (square * 3 + 1) * scale)
}

fn gelu_tanh_slope(x: Value) -> Value {
    let (gate, slope) = gelu_gate(x);
    gate_slope(x, gate, slope)
}

fn softplus(x: Value) -> Value {
    x.max(0.0) + (-x.abs()).exp().ln_1p()
}
