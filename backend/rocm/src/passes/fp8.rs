//! Converts to and from the GPU's own 8-bit floats with its instructions, two at a time. Other families are left to the
//! integer arithmetic that works everywhere.

use rustc_hash::FxHashMap;
use wavetile_ir::{Binary, DType, Diagnostic, Expr, ExprId, Type, Unary, number};
use wavetile_lower::Context;

use crate::op;
use crate::target_tags::Features;

const PAIR: Type = Type { dtype: DType::F32, length: 2 };

struct Converter {
    /// The types with 4 and with 5 bits of exponent.
    own: [DType; 2],
    done: FxHashMap<ExprId, ExprId>,
}

pub fn run(cx: &mut Context) -> Result<(), Diagnostic> {
    let Some(own) = Features::of(cx.target()).fp8 else { return Ok(()) };
    if !cx.ids().any(|id| own.contains(&cx.dtype(id))) {
        return Ok(());
    }
    cx.rewrite(|cx, mut op| {
        // The calls are pure, so LLVM merges those that statements repeat.
        let mut converter = Converter { own, done: FxHashMap::default() };
        op.exprs_mut(|expr| *expr = converter.convert(cx, *expr));
        cx.emit(op);
        Ok(())
    })
}

impl Converter {
    fn form(&self, dtype: DType) -> Option<usize> {
        self.own.iter().position(|&own| own == dtype)
    }

    /// What a cast narrows, if the instruction can do it.
    fn narrowed(&self, cx: &Context, id: ExprId) -> Option<ExprId> {
        let Expr::Cast(from) = cx[id] else { return None };
        self.form(cx.dtype(id))
            .filter(|_| matches!(cx.dtype(from), DType::F32 | DType::F16 | DType::BF16))
            .and(Some(from))
    }

    fn convert(&mut self, cx: &mut Context, id: ExprId) -> ExprId {
        if let Some(&known) = self.done.get(&id) {
            return known;
        }
        let (node, ty) = (cx[id].clone(), cx.ty(id));
        let sources = match &node {
            Expr::Vector(items) if items.len().is_multiple_of(4) => {
                items.iter().map(|&item| self.narrowed(cx, item)).collect()
            }
            _ => self.narrowed(cx, id).map(|from| vec![from]),
        };
        let result = match (sources, node) {
            (Some(sources), _) => {
                let words: Vec<_> = sources.chunks(4).map(|four| self.narrow(cx, four, ty.dtype)).collect();
                let bits = if ty.length == 1 { cx.cast(words[0], DType::U8) } else { cx.vector(&words) };
                cx.reinterpret(bits, ty)
            }
            (None, Expr::Cast(from)) if self.form(cx.dtype(from)).is_some() => {
                let from = self.convert(cx, from);
                let wide = self.widen(cx, from);
                if ty.dtype == DType::BF16 {
                    wavetile_lower::thread::math::upper_half(cx, wide)
                } else {
                    cx.cast(wide, ty.dtype)
                }
            }
            (None, node) => {
                let node = node.map(|operand| self.convert(cx, operand));
                if node == cx[id] { id } else { cx.fold(node, ty) }
            }
        };
        self.done.insert(id, result);
        result
    }

    fn widen(&self, cx: &mut Context, value: ExprId) -> ExprId {
        let form = self.form(cx.dtype(value)).expect("it is the GPU's own");
        let (word, index) = match cx[value] {
            Expr::Extract(vector, index) if cx.ty(vector).length.is_multiple_of(4) => {
                let length = cx.ty(vector).length / 4;
                let words = cx.reinterpret(vector, Type { dtype: DType::U32, length });
                (cx.extract(words, index / 4), index % 4)
            }
            _ => {
                let byte = cx.reinterpret(value, DType::U8);
                (cx.cast(byte, DType::U32), 0)
            }
        };
        let is_high = cx.bool(index >= 2);
        let pair = cx.call(op::WIDEN[form].clone(), &[word, is_high], &[PAIR])[0];
        cx.extract(pair, index % 2)
    }

    /// A word of up to four numbers. Casts of finite numbers saturate, where the instruction would overflow to NaN or infinity.
    fn narrow(&mut self, cx: &mut Context, sources: &[ExprId], to: DType) -> ExprId {
        let largest = number::decode_float(to, number::format(to).expect("it is a float").largest);
        let bounded = |&source: &ExprId| {
            let source = self.convert(cx, source);
            let (value, [low, high]) =
                (cx.cast(source, DType::F32), [-largest, largest].map(|end| cx.float(DType::F32, end)));
            let above = cx.binary(Binary::Max, value, low);
            let within = cx.binary(Binary::Min, above, high);
            // A NaN stays, and so does an infinity if the type has one.
            let (magnitude, infinity) = (cx.unary(Unary::Abs, value), cx.float(DType::F32, f64::INFINITY));
            let is_bounded =
                cx.binary(if to == DType::F8E5M2 { Binary::Lt } else { Binary::Le }, magnitude, infinity);
            cx.select(is_bounded, within, value)
        };
        let values: Vec<_> = sources.iter().map(bounded).collect();
        let (form, mut word) = (self.form(to).expect("it is the GPU's own"), cx.int(DType::U32, 0));
        for (half, pair) in values.chunks(2).enumerate() {
            let arguments = [pair[0], pair[pair.len() - 1], word, cx.bool(half == 1)];
            word = cx.call(op::NARROW[form].clone(), &arguments, &[DType::U32.into()])[0];
        }
        word
    }
}
