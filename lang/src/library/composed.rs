//! The names in `T` that `composed.py` writes in terms of the others.

use wavetile_ir::builder::{Formula, Result};

use super::{Builtin, row};
use crate::evaluator::Evaluator;
use crate::journal::Slot;
use crate::value::Value;

/// The script's path and its text.
pub const SCRIPT: [&str; 2] = ["<wavetile>", include_str!("composed.py")];
/// The state that `rng_init` has made.
const GENERATOR: &str = "<generator>";
const SPARSE: &str = "&A_sparse &E &B &C transpose_A= transpose_E= transpose_B= policy= clear_accum= ~";
const ROUNDED: &str = "x y rounding_mode=";

pub const TABLE: &[Builtin] = operations![
    /// `x * y + z`, rounded once.
    #[rust = "[Value::mul_add]"]
    row("fma|fma2", "x y z", |e, a| {
        let is_narrow = |e: &mut Evaluator<'_>, x| e.builder.dtype(x).bits() < 32;
        match e.lanes(a[0]).ok().filter(|lanes| is_narrow(e, lanes[0])) {
            Some(_) => each_lane(e, "fma", a),
            None => e.formula(Formula::MultiplyAdd, a),
        }
    }),
    /// `x * y + z`, rounded once: to nearest (`"rn"`), towards zero (`"rz"`), up (`"ru"`) or down (`"rd"`).
    #[rust = "[Value::mul_add], to nearest"]
    row("ieee_fmaf", "x y z rounding_mode=", |e, a| scripted(e, "ieee_fmaf", a)),
    /// `x + y`, rounded so, and never fused with a product.
    #[rust = "[Value::mul_add] by 1"]
    row("ieee_add", ROUNDED, |e, a| scripted(e, "ieee_add", a)),
    /// `x - y`, likewise.
    #[rust = "[Value::mul_add] by 1"]
    row("ieee_sub", ROUNDED, |e, a| scripted(e, "ieee_sub", a)),
    /// `x * y`, rounded so, and never fused with a sum.
    #[rust = "[Value::mul_add] with -0.0"]
    row("ieee_mul|fmul", ROUNDED, |e, a| each_lane(e, "ieee_mul", a)),
    /// `x / y`, correctly rounded.
    #[rust = "[std::ops::Div] in `float64`"]
    row("ieee_fdiv", ROUNDED, |e, a| scripted(e, "ieee_fdiv", a)),
    /// `1 / x`, correctly rounded.
    #[rust = "[std::ops::Div] in `float64`"]
    row("ieee_frcp", "x rounding_mode=", |e, a| scripted(e, "ieee_frcp", a)),
    /// √x, correctly rounded.
    #[rust = "[Value::sqrt], to nearest"]
    row("ieee_fsqrt", "x rounding_mode=", |e, a| scripted(e, "ieee_fsqrt", a)),
    /// 1/√x, from `float64`.
    #[rust = "[Value::sqrt] in `float64`"]
    row("ieee_frsqrt", "x", |e, a| scripted(e, "ieee_frsqrt", a)),
    /// The nearest number between `-limit` and `limit`, or NaN if either is.
    #[rust = "[Value::clamp]"]
    row("clamp_symmetric", "x limit", |e, a| each_lane(e, "clamp_symmetric", a)),
    /// Starts each thread's stream of random numbers. It is cuRAND's Philox, whichever generator is named.
    #[rust = "a script's function, through [Builder::function]"]
    row("rng_init", "seed seq= off= generator=", |e, a| {
        let generator = scripted(e, "rng_init", a)?;
        for state in e.items(generator)? {
            e.array(state).map(|state| e.builder.keep_per_thread(state))?;
        }
        e.bind_slot(Slot::hidden(GENERATOR), generator);
        Ok(Value::None)
    }),
    /// The stream's next `uint32`.
    #[rust = "a script's function, through [Builder::function]"]
    row("rng_rand", "", |e, a| draw(e, "rng_rand", a)),
    /// Its next float of 32 or 64 bits: `"uniform"` in (0, 1], or `"normal"`.
    #[rust = "a script's function, through [Builder::function]"]
    row("rng_rand_float", "bit= dist=", |e, a| draw(e, "rng_rand_float", a)),
    /// A `gemm` whose A has 2:4 sparsity, with the places of its elements in `E`. A is expanded in shared memory, so it is no faster.
    #[rust = "[Builder::parallel] and [Array::gemm]"]
    row("gemm_sp", SPARSE, |e, a| scripted(e, "gemm_sp", &a[..9])),
    /// The same, as a group of GEMMs.
    #[rust = "[Builder::parallel] and [Array::start_gemm]"]
    row("wgmma_gemm_sp", SPARSE, |e, a| scripted(e, "wgmma_gemm_sp", &a[..9])),
    /// A `uint32` with a bit for each thread of the warp that has the same value.
    #[rust = "[Value::shuffle]"]
    row("match_any_sync", "value mask=", |e, a| scripted(e, "match_any_sync", a)),
    /// All 32 bits if the whole warp has one value, and otherwise none.
    #[rust = "[Value::shuffle]"]
    row("match_all_sync", "value mask=", |e, a| scripted(e, "match_all_sync", a)),
    /// The place of the lowest set bit, counted from 1, or 0.
    #[rust = "[Value::count_ones]"]
    row("__ffs", "value", |e, a| scripted(e, "ffs", a)),
    /// The place of the `offset`th set bit from `base`.
    #[rust = "[Builder::serial]"]
    row("__fns", "mask base offset", |e, a| scripted(e, "fns", a)),
    /// One of CUDA's mathematical, conversion, bit or warp functions by its name, on every target.
    #[rust = "the method of [Value] that it stands for"]
    row("call_extern|call_pure_extern", "dtype func_name *args", |e, a| scripted(e, "call_extern", a)),
];

/// Calls a function of the script.
pub fn scripted<'a>(e: &mut Evaluator<'a>, name: &'a str, arguments: &[Value<'a>]) -> Result<Value<'a>> {
    let function = e.composed_module().and_then(|module| e.script_member(module, name))?;
    super::python::apply(e, function, arguments).map_err(|mut error| {
        error.message = error.message.trim_start_matches("this assertion fails: ").to_owned();
        error
    })
}

/// The same for each lane of the vectors among the arguments.
pub fn each_lane<'a>(e: &mut Evaluator<'a>, name: &'a str, arguments: &[Value<'a>]) -> Result<Value<'a>> {
    let length = |value: &Value| if let Value::Vector(lanes) = value { lanes.len() } else { 1 };
    let lane = |lane: usize| {
        let own = |&value: &Value<'a>| match value {
            Value::Vector(lanes) => lanes[lane % lanes.len()].into(),
            _ => value,
        };
        scripted(e, name, &Vec::from_iter(arguments.iter().map(own))).and_then(|number| e.scalar(number))
    };
    let lanes = (0..arguments.iter().map(length).max().unwrap_or(1)).map(lane).collect::<Result<Vec<_>>>()?;
    Ok(e.vector(&lanes))
}

fn draw<'a>(e: &mut Evaluator<'a>, name: &'a str, arguments: &[Value<'a>]) -> Result<Value<'a>> {
    let generator = e.get(Slot::hidden(GENERATOR)).filter(|generator| !generator.undecided);
    let generator = generator.ok_or_else(|| e.error("`T.rng_init` must come first, once, in this kernel"))?;
    scripted(e, name, &[&[generator.value], arguments].concat())
}
