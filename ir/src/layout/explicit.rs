//! Layouts that a script gives: their text, which is what [`Layout`] displays, and the rules that they must keep.

use super::{Axis, Digit, Layout};
use crate::{Binary, DType, ExprId, Exprs};

/// The most places that an explicit layout covers along one axis, and in all.
const MAX_SPAN: u64 = 1 << 24;
/// A swizzle moves whole pieces of this many bytes, so that no vector is torn.
const SWIZZLE_BYTES: u32 = 16;

/// What stands in `name(...)` at the start of `rest`, which moves past it.
fn clause<'t>(rest: &mut &'t str, name: &str) -> Option<&'t str> {
    let (inside, after) = rest.trim_start().strip_prefix(name)?.strip_prefix('(')?.split_once(')')?;
    *rest = after;
    Some(inside)
}

impl Layout {
    /// Reads the text of a layout of this shape. A digit without a stride goes just beyond those that stand to
    /// its right on its axis, and replicas come last.
    pub fn parse(text: &str, shape: &[u32]) -> Result<Layout, String> {
        Layout::read(text, shape, false)
    }

    /// The same, for IR text if `is_ir`: that may have an offset, and keeps the digits of extent 1.
    pub(crate) fn read(text: &str, shape: &[u32], is_ir: bool) -> Result<Layout, String> {
        let brackets = text.trim_start().strip_prefix('[').and_then(|rest| rest.split_once(']'));
        let (dims, mut rest) = brackets.ok_or("it does not start with its dimensions, in square brackets")?;
        let dims: Vec<&str> =
            if is_ir && shape.is_empty() && dims.is_empty() { vec![] } else { dims.split(',').collect() };
        if dims.len() != shape.len() {
            return Err(format!("it has {} dimensions, and the tile has {}", dims.len(), shape.len()));
        }
        let mut layout = Layout::new(shape);
        let replicas = (None, clause(&mut rest, "replicas").unwrap_or_default());
        let mut places = 1u64;
        for (dim, words) in (0..shape.len()).map(Some).zip(dims).rev().chain([replicas]) {
            for word in words.split_whitespace().rev() {
                let digit = layout.digit(word).ok_or(format!("`{word}` is not `extent:stride@axis`"))?;
                places *= u64::from(digit.extent);
                if places.max(u64::from(digit.extent) * u64::from(digit.stride)) > MAX_SPAN {
                    return Err(format!("it covers more than {MAX_SPAN} places"));
                }
                let digits = dim.map_or(&mut layout.replicas, |dim| &mut layout.dims[dim]);
                digits.extend((is_ir || digit.extent > 1).then_some(digit));
            }
        }
        if is_ir && let Some(offset) = clause(&mut rest, "offset") {
            layout.offset = offset.parse().map_err(|_| format!("`{offset}` is not an offset"))?;
        }
        for word in clause(&mut rest, "xor").unwrap_or_default().split_whitespace() {
            let pair = word.split_once('>').and_then(|(from, to)| from.parse().ok().zip(to.parse().ok()));
            layout.swizzle.push(pair.ok_or(format!("`{word}` is not `bit>bit`"))?);
        }
        if !rest.trim().is_empty() {
            return Err(format!("`{}` is neither `replicas(...)` nor `xor(...)`", rest.trim()));
        }
        match (0..shape.len()).find(|&dim| layout.padded(dim) < shape[dim]) {
            Some(dim) => Err(format!(
                "the digits of dimension {dim} count to {}, not {}",
                layout.padded(dim),
                shape[dim]
            )),
            None => Ok(layout),
        }
    }

    fn digit(&self, word: &str) -> Option<Digit> {
        let (numbers, axis) = word.split_once('@')?;
        let axis = match axis {
            "lane" | "thread" => Axis::Lane,
            "wave" => Axis::Wave,
            "reg" => Axis::Register,
            "addr" => Axis::Address,
            _ => return None,
        };
        let positive = |text: &str| text.parse().ok().filter(|&number: &u32| number > 0);
        Some(match numbers.split_once(':') {
            Some((extent, stride)) => Digit { extent: positive(extent)?, axis, stride: positive(stride)? },
            None => Digit { extent: positive(numbers)?, axis, stride: self.span(axis) },
        })
    }

    /// The digits on one axis, the smallest stride first.
    fn along(&self, axis: Axis) -> Vec<Digit> {
        let mut digits: Vec<Digit> = self.dims.iter().flatten().chain(&self.replicas).copied().collect();
        digits.retain(|digit| digit.axis == axis);
        digits.sort_by_key(|digit| digit.stride);
        digits
    }

    /// Checks that no two digits on an axis meet, and unless `gaps` that they leave no place out.
    fn check_axis(&self, axis: Axis, gaps: bool) -> Result<(), String> {
        let mut next = 1;
        for digit in self.along(axis) {
            if digit.stride < next || digit.stride > next && !gaps {
                let least = if gaps { "at least " } else { "" };
                return Err(format!("the stride of `{digit}` must be {least}{next}"));
            }
            next = digit.stride * digit.extent;
        }
        Ok(())
    }

    /// Checks that this gives each element of a shared tile an address of its own.
    pub fn check_shared(&self, dtype: DType) -> Result<(), String> {
        let in_memory = self.dims.iter().flatten().all(|digit| digit.axis == Axis::Address);
        if !in_memory || !self.replicas.is_empty() || self.offset != 0 {
            return Err("a shared tile has only `addr` digits, and no replicas".to_owned());
        }
        self.check_axis(Axis::Address, true)?;
        let (least, span) = ((SWIZZLE_BYTES / dtype.bits().div_ceil(8)).ilog2(), self.span(Axis::Address));
        for (place, &(from, to)) in self.swizzle.iter().enumerate() {
            let clashes = self.swizzle.iter().any(|&(other, _)| other == to);
            if from <= to
                || from >= MAX_SPAN.ilog2()
                || clashes
                || self.swizzle[..place].contains(&(from, to))
            {
                return Err(format!(
                    "`{from}>{to}` must come once, and XOR a bit that stays into a lower one"
                ));
            }
            if to < least || to >= span.trailing_zeros() {
                return Err(format!(
                    "`{from}>{to}` must move pieces of {SWIZZLE_BYTES} bytes or more, within the {span} elements"
                ));
            }
        }
        Ok(())
    }

    /// A fragment's layout with its lanes and waves as one axis, of lanes, repeated until it covers these threads.
    /// It then means the same whatever the size of a wave.
    pub fn over_threads(mut self, threads: u32) -> Result<Layout, String> {
        let in_threads = |digit: &Digit| matches!(digit.axis, Axis::Lane | Axis::Wave);
        if !self.along(Axis::Address).is_empty() || !self.swizzle.is_empty() || self.offset != 0 {
            return Err("a fragment has no addresses".to_owned());
        }
        if !self.replicas.iter().all(in_threads) {
            return Err("only threads can repeat an element".to_owned());
        }
        [Axis::Lane, Axis::Wave, Axis::Register]
            .into_iter()
            .try_for_each(|axis| self.check_axis(axis, false))?;
        let (lanes, waves) = (self.span(Axis::Lane), self.span(Axis::Wave));
        if waves > 1 && lanes != 32 && lanes != 64 {
            return Err(format!("beside `wave` digits, the lanes must come to 32 or 64, not {lanes}"));
        }
        if !threads.is_multiple_of(lanes * waves) {
            return Err(format!("it takes {} threads, and {threads} hold this fragment", lanes * waves));
        }
        for digit in self.dims.iter_mut().flatten().chain(&mut self.replicas) {
            if digit.axis == Axis::Wave {
                (digit.axis, digit.stride) = (Axis::Lane, digit.stride * lanes);
            }
        }
        Ok(self.replicate(Axis::Lane, threads / (lanes * waves)))
    }

    /// A layout [over threads](Self::over_threads) in waves of this many lanes, if its digits can be cut there.
    pub fn in_waves(&self, lanes: u32) -> Option<Layout> {
        let cut = |digits: &Vec<Digit>| {
            let mut parts = Vec::new();
            for &digit in digits {
                let Digit { extent, stride, .. } = digit;
                if digit.axis != Axis::Lane || extent * stride <= lanes {
                    parts.push(digit);
                    continue;
                }
                let low = (lanes / stride).max(1);
                if !(low * stride).is_multiple_of(lanes) || !extent.is_multiple_of(low) {
                    return None;
                }
                parts.extend((low > 1).then_some(Digit { extent: low, ..digit }));
                parts.push(Digit { extent: extent / low, axis: Axis::Wave, stride: low * stride / lanes });
            }
            Some(parts)
        };
        let dims = self.dims.iter().map(cut).collect::<Option<_>>()?;
        Some(Layout { dims, replicas: cut(&self.replicas)?, ..self.clone() })
    }

    /// [`element`](Self::element), as `int32` expressions.
    pub fn element_exprs(&self, exprs: &mut Exprs, thread: ExprId, register: ExprId) -> Vec<ExprId> {
        let index = |dim| {
            self.weighted(dim).fold(exprs.i32(0), |index, (digit, weight)| {
                let (whole, stride) =
                    self.thread_stride(digit).map_or((register, digit.stride), |by| (thread, by));
                let term = scaled_digit(exprs, whole, stride, digit.extent, weight);
                exprs.binary(Binary::Add, index, term)
            })
        };
        (0..self.dims.len()).map(index).collect()
    }

    /// The [swizzled](Self::swizzled) address of an element, as an `int32` expression.
    pub fn address_expr(&self, exprs: &mut Exprs, element: &[ExprId]) -> ExprId {
        let mut plain = exprs.i32(self.offset);
        for (dim, &index) in element.iter().enumerate() {
            let index = exprs.cast(index, DType::I32);
            for (digit, weight) in self.weighted(dim) {
                let term = scaled_digit(exprs, index, weight, digit.extent, digit.stride);
                plain = exprs.binary(Binary::Add, plain, term);
            }
        }
        self.swizzle.iter().fold(plain, |address, &(from, to)| {
            let bit = scaled_digit(exprs, plain, 1 << from, 2, 1 << to);
            exprs.binary(Binary::Xor, address, bit)
        })
    }
}

/// `whole // unit % extent * factor`.
fn scaled_digit(exprs: &mut Exprs, whole: ExprId, unit: u32, extent: u32, factor: u32) -> ExprId {
    let steps = [(Binary::Div, unit), (Binary::Mod, extent), (Binary::Mul, factor)];
    steps.into_iter().fold(whole, |value, (op, by)| exprs.binary_int(op, value, by))
}
