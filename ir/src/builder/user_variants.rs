//! User variants: Rust closures that write tile IR in place of a primitive while it is built, as a macro would.
//!
//! So the interpreter and the compile cache see what they do, and no later stage knows of them. A primitive that none
//! takes keeps its `dispatch=` name for the `dispatch` pass, which chooses among the compiler's own variants.

use super::array::{ArrayData, Backing};
use super::{Builder, Index, Place, Result, Value};
use crate::{Combine, Op, Primitive, Region, Space};

/// A kind of primitive.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Work {
    /// A copy.
    Copy,
    /// A fill.
    Fill,
    /// A GEMM.
    Gemm,
    /// A reduction.
    Reduce(Combine),
    /// A scan.
    Scan,
}

/// A primitive, as a user's variant sees it.
pub struct Offer {
    /// Its operands, the destination last. Each has a range for the dimensions that count, and a position for
    /// the others.
    pub places: Vec<Place>,
    /// The extents of those ranges.
    pub shapes: Vec<Vec<u32>>,
    /// A fill's value.
    pub value: Option<Value>,
    /// Whether a GEMM's A and B are stored as their transposes.
    pub transposed: [bool; 2],
}

/// Gets a primitive, or why no user's variant can take it, and the name that `dispatch=` gives. It builds
/// something in the primitive's place and says so, or else builds nothing.
pub type UserVariants<'v> =
    &'v dyn Fn(&mut Builder, Work, std::result::Result<Offer, &str>, Option<&str>) -> Result<bool>;

fn work(primitive: &Primitive) -> Work {
    match primitive {
        Primitive::Copy { .. } => Work::Copy,
        Primitive::Fill { .. } => Work::Fill,
        Primitive::Gemm(_) => Work::Gemm,
        Primitive::Reduce(reduce) => Work::Reduce(reduce.combine),
        Primitive::Scan { .. } => Work::Scan,
    }
}

impl Builder {
    /// Calls `make`, and chooses who does the last primitive of this kind that it makes: one of `variants`, or else
    /// the compiler's variant of this name, or else its best.
    pub fn dispatch(
        &mut self,
        wanted: Work,
        (name, variants): (Option<&str>, Option<UserVariants>),
        make: impl FnOnce(&mut Builder) -> Result<()>,
    ) -> Result<()> {
        let (span, before) = (self.span, self.open.last().map_or(0, |open| open.body.len()));
        make(self)?;
        let body = self.open.last().map_or(&[][..], |open| &open.body);
        let is_wanted = |op: &Op| matches!(op, Op::Tile { primitive, .. } if work(primitive) == wanted);
        let made = (before..body.len()).rfind(|&place| is_wanted(&body[place].op));
        let Some(place) = made else {
            let refusal = |name| {
                format!("`dispatch=\"{name}\"` cannot be honoured, since this becomes a loop over elements")
            };
            return name.map_or(Ok(()), |name| Err(self.error(refusal(name))));
        };
        let mut rest = self.open.last_mut().expect("it has a statement").body.split_off(place);
        if let Op::Tile { variant, .. } = &mut rest[0].op {
            *variant = name.map(str::to_owned);
        }
        if let Some(variants) = variants {
            let offer = self.offer(&rest[0].op)?;
            let taken = variants(self, wanted, offer, name)?;
            self.span = span;
            rest.drain(..usize::from(taken));
        }
        self.open.last_mut().expect("a variant ends only the blocks that it begins").body.extend(rest);
        Ok(())
    }

    fn offer(&mut self, op: &Op) -> Result<std::result::Result<Offer, &'static str>> {
        let Op::Tile { primitive, .. } = op else { unreachable!("only a primitive has variants") };
        let mut offer = Offer { places: Vec::new(), shapes: Vec::new(), value: None, transposed: [false; 2] };
        match primitive {
            Primitive::Fill { value, .. } => offer.value = Some(Value::of(*value)),
            Primitive::Gemm(gemm) if !gemm.scales.is_empty() => return Ok(Err("it has block scales")),
            Primitive::Gemm(gemm) => offer.transposed = [gemm.transpose_a, gemm.transpose_b],
            Primitive::Reduce(reduce)
                if reduce.absolute || reduce.accumulate || reduce.dim + 1 < reduce.from.extents.len() =>
            {
                return Ok(Err("it is not a plain reduction of the last dimension"));
            }
            _ => {}
        }
        for (nth, Region { buffer, start, extents }) in op.regions().enumerate() {
            let data = self.buffers[*buffer].clone();
            let (mut indices, mut shape) = (Vec::new(), Vec::new());
            for (dim, (&first, &extent)) in start.iter().zip(extents).enumerate() {
                let last = self.exprs.binary_int(crate::Binary::Add, first, extent - 1);
                let is_inside =
                    self.always_inside(first, data.shape[dim]) && self.always_inside(last, data.shape[dim]);
                if work(primitive) == Work::Copy && data.space != Space::Global && !is_inside {
                    return Ok(Err("it may reach outside a tile"));
                }
                let always = match primitive {
                    Primitive::Gemm(_) => 2,
                    Primitive::Reduce(_) if nth == 0 => 1,
                    _ => 0,
                };
                if extent == 1 && dim + always < extents.len() {
                    indices.push(Index::At(Value::of(first)));
                } else {
                    let end = self.exprs.binary_int(crate::Binary::Add, first, extent);
                    indices.push(Index::Range(Some(Value::of(first)), Some(Value::of(end))));
                    shape.push(extent);
                }
            }
            let array =
                ArrayData { buffer: *buffer, dtype: data.dtype, shape: data.shape, backing: Backing::Direct };
            offer.places.push(Place { array: self.add_array(array)?, indices });
            offer.shapes.push(shape);
        }
        Ok(Ok(offer))
    }
}
