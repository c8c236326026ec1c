//! Ways to do a tile primitive that a user adds.

use std::fmt;
use std::sync::Arc;

use wavetile_ir::Combine;
use wavetile_ir::builder::{self as inner, Builder as Inner, Offer, Work};

use super::{Array, Builder, Fault, Setting, Value};
use crate::DType;

/// A kind of tile primitive, with the operands that its [`Site`] has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Primitive {
    /// The source and the destination, of one shape. It casts.
    Copy,
    /// The destination, and a [value](Site::value).
    Fill,
    /// A, B and C, which gains their product. A and B may be [transposed](Site::transposed).
    Gemm,
    /// A tile, and the tile that is set to its sums along the last dimension.
    Sum,
    /// Likewise for the maxima.
    Max,
}

impl Primitive {
    fn work(self) -> Work {
        match self {
            Primitive::Copy => Work::Copy,
            Primitive::Fill => Work::Fill,
            Primitive::Gemm => Work::Gemm,
            Primitive::Sum => Work::Reduce(Combine::Sum),
            Primitive::Max => Work::Reduce(Combine::Max),
        }
    }
}

/// One use of a primitive. An operand's dimensions of extent 1 are left out, unless it is a matrix's, or is reduced.
pub struct Site<'b> {
    builder: &'b Builder,
    offer: Offer,
}

impl<'b> Site<'b> {
    /// An operand, whose indices count from its own first element.
    ///
    /// # Panics
    /// This and the next two panic if the [`Primitive`] has no such operand.
    pub fn operand(&self, index: usize) -> Array<'b> {
        self.builder.handle(Some(inner::Operand::Place(self.offer.places[index].clone())))
    }

    /// An operand's extents.
    pub fn shape(&self, index: usize) -> &[u32] {
        &self.offer.shapes[index]
    }

    /// The type of an operand's elements.
    pub fn dtype(&self, index: usize) -> DType {
        self.builder.state.borrow().inner.element_type(self.offer.places[index].array)
    }

    /// A fill's value.
    pub fn value(&self) -> Option<Value<'b>> {
        self.offer.value.map(|inner| self.builder.wrap(inner))
    }

    /// Whether a GEMM's A and B are stored as their transposes.
    pub fn transposed(&self) -> [bool; 2] {
        self.offer.transposed
    }
}

type Predicate = dyn Fn(&Site) -> Result<(), String> + Send + Sync;
type Body = dyn for<'b> Fn(&'b Builder, &Site<'b>) + Send + Sync;

/// A way to do a primitive, which [`Compiler::variant`](crate::Compiler::variant) adds for scripts and builders alike.
///
/// It goes before the compiler's own variants wherever it accepts, and `dispatch=` takes its name. The primitives
/// in its own body are done by the compiler's.
#[derive(Clone)]
#[must_use]
pub struct Variant {
    name: String,
    primitive: Primitive,
    predicate: Arc<Predicate>,
    body: Arc<Body>,
}

impl Variant {
    /// A variant whose `body` writes statements that do the work.
    pub fn new(
        name: &str,
        primitive: Primitive,
        body: impl for<'b> Fn(&'b Builder, &Site<'b>) + Send + Sync + 'static,
    ) -> Variant {
        Variant { name: name.to_owned(), primitive, predicate: Arc::new(|_| Ok(())), body: Arc::new(body) }
    }

    /// Keeps it to the sites that `predicate` accepts. Its reason is shown where `dispatch=` names the variant.
    pub fn when(self, predicate: impl Fn(&Site) -> Result<(), String> + Send + Sync + 'static) -> Variant {
        Variant { predicate: Arc::new(predicate), ..self }
    }
}

impl fmt::Debug for Variant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Variant").field(&self.name).field(&self.primitive).finish()
    }
}

impl Setting {
    /// Has the latest variant that accepts a primitive do it, as [`inner::UserVariants`] describes.
    pub(crate) fn dispatch(
        &self,
        inner: &mut Inner,
        work: Work,
        offer: Result<Offer, &str>,
        forced: Option<&str>,
    ) -> inner::Result<bool> {
        let is_candidate =
            |own: &&Variant| own.primitive.work() == work && forced.is_none_or(|name| name == own.name);
        let candidates: Vec<&Variant> = self.variants.iter().rev().filter(is_candidate).collect();
        if candidates.is_empty() {
            return Ok(false);
        }
        let (site, stand_in) = (inner.span(), Inner::new(Default::default(), ""));
        let builder = Builder::around(
            std::mem::replace(inner, stand_in),
            "",
            Setting { variants: Vec::new(), ..self.clone() },
        );
        let chosen = offer.map_err(str::to_owned).and_then(|offer| {
            let site = Site { builder: &builder, offer };
            let verdicts = candidates.iter().map(|variant| (variant.predicate)(&site).map(|()| variant));
            let variant = verdicts.reduce(Result::or).expect("there is a candidate")?;
            (variant.body)(&builder, &site);
            Ok(variant)
        });
        let state = builder.state.into_inner();
        *inner = state.inner;
        match (chosen, state.fault, forced) {
            (Ok(variant), Some(fault), _) => {
                let fault = match fault {
                    Fault::Refused(fault) => fault,
                    Fault::Returned(error) => inner.error(error.to_string()),
                };
                Err(fault.label(site, format!("`{}` was doing this", variant.name)))
            }
            (Err(reason), _, Some(name)) => {
                Err(inner.at(site).error(format!("the variant `{name}` declined: {reason}")))
            }
            (chosen, ..) => Ok(chosen.is_ok()),
        }
    }
}
