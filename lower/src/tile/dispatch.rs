//! Chooses a variant for each tile primitive: the one of highest priority that accepts it.
//!
//! ```text
//! copy(x[m, k], xs)      ->    for i, j in Parallel(128, 64): xs[i, j] = x[m + i, k + j]
//! gemm(xs, ws, acc)      ->    gemm(xs, ws, acc, variant="mfma"), with acc's layout fixed
//! ```

use wavetile_ir::{Diagnostic, Op, Primitive, Stmt};

use super::primitive;
use crate::{Context, pipeline};

/// What a variant may ask about the place of a primitive.
pub struct Site<'a> {
    /// For a copy: the statements that fill its tile, itself among them, or why a producer could not run those.
    pub stream: Result<&'a [Stmt], &'static str>,
    /// Whether the script names the variant, which then declines only what it cannot do.
    pub is_forced: bool,
}

/// One way to do a tile primitive.
pub trait Variant: Sync {
    /// The name that `dispatch=` takes.
    fn name(&self) -> &'static str;

    /// Higher goes first. The variants that always work have 0.
    fn priority(&self) -> i32;

    /// `None` for another kind of primitive; otherwise whether it can do this one, or why not.
    fn accepts(&self, cx: &mut Context, primitive: &Primitive, site: &Site) -> Option<Result<(), String>>;

    /// Emits tile IR that does an accepted primitive, and fixes the layouts that it needs. What it emits with
    /// [`keep`] comes back to [`expand`](Self::expand).
    fn prepare(&self, cx: &mut Context, primitive: Primitive);

    /// Whether it may be offered a GEMM with block scales. If none takes them, they are applied first.
    fn takes_scales(&self) -> bool {
        false
    }

    /// Whether it can do with plain loads and stores, as it must where tiles may be [spilled](crate::Plan::spills).
    fn takes_spilled_tiles(&self) -> bool {
        false
    }

    /// Whether a kept GEMM is only started, and needs an [`Op::MmaWait`].
    fn is_asynchronous(&self) -> bool {
        false
    }

    /// Emits each thread's part of a kept primitive, once layouts are known.
    fn expand(&self, _: &mut Context, _: &Primitive) {
        unreachable!("`{}` keeps no primitive", self.name())
    }
}

/// Emits a primitive that `variant` will expand.
pub fn keep(cx: &mut Context, variant: &dyn Variant, primitive: Primitive) {
    cx.emit(Op::Tile { primitive, variant: Some(variant.name().to_owned()) });
}

/// Every variant of the target, best first.
pub(crate) fn variants(cx: &Context) -> Vec<&'static dyn Variant> {
    let mut all = [cx.config.backend.variants(), primitive::PORTABLE].concat();
    all.sort_by_key(|variant| -variant.priority());
    all
}

/// The variant that kept a primitive.
pub(crate) fn variant(cx: &Context, name: &str) -> &'static dyn Variant {
    variants(cx).into_iter().find(|known| known.name() == name).expect("dispatch leaves known names")
}

pub(crate) fn run(cx: &mut Context) -> Result<(), Diagnostic> {
    let streams = pipeline::Streams::of(cx);
    cx.rewrite(|cx, op| {
        let Op::Tile { primitive, variant: forced } = op else {
            cx.emit(op);
            return Ok(());
        };
        let stream = match &primitive {
            Primitive::Copy { to, .. } => streams.parts(to.buffer),
            _ => Err("it is not a copy"),
        };
        let site = Site { stream, is_forced: forced.is_some() };
        let mut variants = variants(cx);
        if let Primitive::Gemm(gemm) = &primitive
            && !gemm.scales.is_empty()
        {
            let all = variants.clone();
            variants.retain(|variant| {
                let is_allowed = forced.as_ref().is_none_or(|name| name == variant.name());
                is_allowed
                    && (variant.takes_spilled_tiles() || !cx.config.plan.spills)
                    && variant.takes_scales()
                    && variant.accepts(cx, &primitive, &site) == Some(Ok(()))
            });
            if variants.is_empty() {
                cx.report.notes.push(
                    cx.error("no matrix instruction applies these scales, so the operands are scaled first"),
                );
                return primitive::scaled(cx, gemm, |cx, plain| {
                    choose(cx, &all, Primitive::Gemm(plain), &site, forced)
                });
            }
        }
        choose(cx, &variants, primitive, &site, forced)
    })
}

/// Has the first variant that can, or the one named, prepare a primitive.
fn choose(
    cx: &mut Context,
    variants: &[&'static dyn Variant],
    primitive: Primitive,
    site: &Site,
    forced: Option<String>,
) -> Result<(), Diagnostic> {
    let (mut declined, mut names) = (Vec::new(), Vec::new());
    let quote = |(name, reason): &(&str, String)| format!("`{name}` declined: {reason}");
    for variant in variants {
        let Some(verdict) = variant.accepts(cx, &primitive, site) else { continue };
        names.push(variant.name());
        match verdict {
            _ if forced.as_ref().is_some_and(|name| name != variant.name()) => {}
            Err(reason) => declined.push((variant.name(), reason)),
            Ok(()) if cx.config.plan.spills && !variant.takes_spilled_tiles() => {
                declined.push((variant.name(), "the kernel's tiles do not fit in shared memory".to_owned()))
            }
            Ok(()) => {
                let prepare = |cx: &mut Context| variant.prepare(cx, primitive.clone());
                if let Err(reason) = crate::tile::explicit::keep_places(cx, &primitive, prepare) {
                    declined.push((variant.name(), reason));
                    continue;
                }
                if matches!(primitive, Primitive::Gemm(_)) && variant.priority() == 0 && forced.is_none() {
                    let note = cx.error("this GEMM uses no matrix instruction, and will be slow");
                    cx.report
                        .notes
                        .push(note.help(declined.iter().map(quote).collect::<Vec<_>>().join("; ")));
                }
                crate::explain::chose(cx, &primitive, variant.name(), declined);
                return Ok(());
            }
        }
    }
    let name = forced.expect("the last variant of every primitive always works");
    let help = declined
        .last()
        .map(quote)
        .unwrap_or_else(|| format!("on {} there are: {}", cx.target(), names.join(", ")));
    Err(cx.error(format!("no variant named {name:?} can do this")).help(help))
}
