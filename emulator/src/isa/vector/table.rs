//! The table of vector instructions: a row holds operand types and a function over all lanes.
//!
//! A function sees only 32-bit and 64-bit values. Narrower operands are widened on the way in and
//! rounded on the way out, so `add_f16`, `add_f32` and both packed forms share one function.

use std::collections::HashMap;
use std::sync::LazyLock;

use super::{conversions, floats, integers};
use crate::isa::syntax::Type;
use crate::wave::{Lanes, Mode, join, vectorised};

/// The values that one function reads and writes. Each has a low and a high word.
#[repr(align(64))]
pub(crate) struct Frame {
    pub sources: [[Lanes; 2]; 3],
    pub result: [Lanes; 2],
    /// The bit of a lane mask, as 0 or 1: it comes in as a carry or a choice, and goes out as a carry or a verdict.
    pub flags: Lanes,
    pub mode: Mode,
    pub extra: u32,
}

impl Default for Frame {
    fn default() -> Self {
        Self { sources: [[[0; 64]; 2]; 3], result: [[0; 64]; 2], flags: [0; 64], mode: Mode(0), extra: 0 }
    }
}

/// What a function may know besides its sources.
#[derive(Clone, Copy)]
pub(super) struct Context {
    pub lane: u32,
    pub flag: bool,
    pub mode: Mode,
    /// What [`Row::extra`] asks for.
    pub extra: u32,
}

/// A number that a frame can hold.
pub(super) trait Value: Copy + 'static {
    fn load(words: &[Lanes; 2], lane: usize) -> Self;
    fn store(self, words: &mut [Lanes; 2], lane: usize);
}

macro_rules! values {
    ($($type:ty: $bits:ty),*) => {$(
        impl Value for $type {
            #[inline(always)]
            fn load(words: &[Lanes; 2], lane: usize) -> Self {
                Self::from_ne_bytes((join(words[0][lane], words[1][lane]) as $bits).to_ne_bytes())
            }

            #[inline(always)]
            fn store(self, words: &mut [Lanes; 2], lane: usize) {
                let bits = u64::from(<$bits>::from_ne_bytes(self.to_ne_bytes()));
                words[0][lane] = bits as u32;
                if size_of::<Self>() == 8 {
                    words[1][lane] = (bits >> 32) as u32;
                }
            }
        }
    )*};
}
values!(u32: u32, i32: u32, f32: u32, u64: u64, i64: u64, f64: u64);

/// A function over the lanes of a frame, and the number of its sources.
#[derive(Clone, Copy)]
pub(super) struct Function {
    pub run: &'static (dyn Fn(&mut Frame) + Sync),
    arity: usize,
}

#[inline(always)]
fn each_lane<A: Value, B: Value, C: Value, D: Value>(
    frame: &mut Frame,
    function: &impl Fn(A, B, C, Context) -> (D, Option<bool>),
) {
    let Frame { sources: [a, b, c], result, flags, mode, extra } = frame;
    for (lane, flag) in flags.iter_mut().enumerate() {
        let context = Context { lane: lane as u32, flag: *flag != 0, mode: *mode, extra: *extra };
        let (value, verdict) = function(A::load(a, lane), B::load(b, lane), C::load(c, lane), context);
        value.store(result, lane);
        if let Some(verdict) = verdict {
            *flag = verdict.into();
        }
    }
}

/// The most general function: it ignores the sources past `arity`, and may give a flag.
pub(super) fn general<A: Value, B: Value, C: Value, D: Value>(
    arity: usize,
    function: impl Fn(A, B, C, Context) -> (D, Option<bool>) + Sync + 'static,
) -> Function {
    Function { run: Box::leak(Box::new(move |frame: &mut Frame| each_lane(frame, &function))), arity }
}

/// A function that needs more than the oldest x86-64 has: fused multiply-add, or shifts that differ by lane.
pub(super) fn wide<A: Value, B: Value, C: Value, D: Value>(
    arity: usize,
    function: impl Fn(A, B, C) -> D + Sync + 'static,
) -> Function {
    let run = move |frame: &mut Frame| {
        vectorised(
            #[inline(always)]
            || each_lane(frame, &|a, b, c, _| (function(a, b, c), None)),
        );
    };
    Function { run: Box::leak(Box::new(run)), arity }
}

pub(super) fn unary<A: Value, D: Value>(function: impl Fn(A) -> D + Sync + 'static) -> Function {
    general(1, move |a, _: u32, _: u32, _| (function(a), None))
}

pub(super) fn binary<A: Value, B: Value, D: Value>(
    function: impl Fn(A, B) -> D + Sync + 'static,
) -> Function {
    general(2, move |a, b, _: u32, _| (function(a, b), None))
}

pub(super) fn ternary<A: Value, B: Value, C: Value, D: Value>(
    function: impl Fn(A, B, C) -> D + Sync + 'static,
) -> Function {
    general(3, move |a, b, c, _| (function(a, b, c), None))
}

/// A function of two sources that gives only a flag.
pub(super) fn test<A: Value, B: Value>(function: impl Fn(A, B, u32) -> bool + Sync + 'static) -> Function {
    general(2, move |a, b, _: u32, context| (0u32, Some(function(a, b, context.extra))))
}

/// The part of an instruction's text that its function gets as [`Context::extra`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Extra {
    Fixed(u32),
    /// The value of this modifier.
    Number(&'static str),
    /// The bits of `neg_lo`, which say which sources are signed.
    Signs,
    /// Whether the architecture's 8-bit floats are the FNUZ ones.
    Fnuz,
}

#[derive(Clone)]
pub(super) struct Row {
    pub function: Function,
    /// A comparison has no result but its flag.
    pub result: Option<Type>,
    pub sources: Vec<Type>,
    /// The last source is the destination's old value.
    pub accumulates: bool,
    /// Reads a lane mask: the last operand, or `VCC` if there is none left.
    pub reads_flag: bool,
    /// Writes a lane mask to the operand after the result.
    pub writes_flag: bool,
    /// It runs on the transcendental unit, which flushes single-precision denormals whatever the mode says.
    pub transcendental: bool,
    /// The floating-point additions and multiplications in it.
    pub flops: u64,
    /// Two bits of `op_sel` pick a byte of the first source, or of the result.
    pub byte_source: bool,
    pub byte_result: bool,
    pub extra: Extra,
}

#[derive(Default)]
pub(super) struct Table {
    rows: HashMap<String, Row>,
    /// The names that the last call added.
    latest: Vec<String>,
}

impl Table {
    /// Adds rows whose operands all have the type that ends the name. `names` are separated by spaces,
    /// and `add_{u32,u16}` stands for two. A name that ends in `+clamp` is the saturating form.
    pub fn row(&mut self, names: &str, function: Function) -> &mut Self {
        self.latest = names.split(' ').flat_map(expand).collect();
        for name in &self.latest {
            let of = Type::of_suffix(name.trim_end_matches("+clamp")).unwrap_or(Type::U32);
            let row = Row {
                function,
                result: Some(of),
                sources: vec![of; function.arity],
                accumulates: false,
                reads_flag: false,
                writes_flag: false,
                transcendental: false,
                flops: 0,
                byte_source: false,
                byte_result: false,
                extra: Extra::Fixed(0),
            };
            self.rows.insert(name.clone(), row);
        }
        self
    }

    /// Changes the rows that were just added.
    pub fn with(&mut self, change: impl Fn(&mut Row)) -> &mut Self {
        for name in &self.latest {
            change(self.rows.get_mut(name).expect("the row was just added"));
        }
        self
    }

    pub fn typed(&mut self, result: Type, sources: &[Type]) -> &mut Self {
        self.with(|row| (row.result, row.sources) = (Some(result), sources.to_vec()))
    }

    pub fn flops(&mut self, flops: u64) -> &mut Self {
        self.with(|row| row.flops = flops)
    }

    pub fn transcendental(&mut self) -> &mut Self {
        self.with(|row| row.transcendental = true)
    }

    pub fn accumulating(&mut self) -> &mut Self {
        self.with(|row| row.accumulates = true)
    }

    /// Adds the comparisons `cmp_{NAME}_{TYPE}`. The bits of a name's position say which of less, equal,
    /// greater and unordered satisfy it.
    pub fn comparisons<A: Value + PartialOrd>(&mut self, types: &str, names: &[&str]) {
        let function = test(|a: A, b: A, wanted| {
            let ordered = u32::from(a < b) | u32::from(a == b) << 1 | u32::from(a > b) << 2;
            (ordered | u32::from(ordered == 0) << 3) & wanted != 0
        });
        for (wanted, name) in names.iter().enumerate() {
            self.row(&format!("cmp_{{{name}}}_{{{types}}}"), function);
            self.with(|row| {
                (row.result, row.writes_flag, row.extra) = (None, true, Extra::Fixed(wanted as u32))
            });
        }
    }
}

fn expand(pattern: &str) -> Vec<String> {
    let Some((before, rest)) = pattern.split_once('{') else { return vec![pattern.to_owned()] };
    let (choices, after) = rest.split_once('}').expect("braces are balanced");
    choices.split(',').flat_map(|choice| expand(&format!("{before}{choice}{after}"))).collect()
}

pub(super) fn find(name: &str) -> Option<&'static Row> {
    static TABLE: LazyLock<Table> = LazyLock::new(|| {
        let mut table = Table::default();
        integers::add_rows(&mut table);
        floats::add_rows(&mut table);
        conversions::add_rows(&mut table);
        table
    });
    TABLE.rows.get(name)
}
