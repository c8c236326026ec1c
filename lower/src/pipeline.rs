//! The order of the passes.
//!
//! | pass | what it leaves |
//! |---|---|
//! | `outline` | scopes lowered apart, and calls in their place until `expand` has run |
//! | `normalize` | loops unrolled as asked; every parallel loop of a constant, modest size |
//! | `dispatch` | a variant for each tile primitive; most have become parallel loops |
//! | `layout` | a layout for each fragment, shared buffer and parallel loop, with conversions where they disagree |
//! | `schedule` | pipelined loops with their copies ahead of their use |
//! | `expand` | thread IR: each thread's own vectorised loads, stores and matrix instructions |
//! | `swizzle` | shared addresses arranged for the fewest bank conflicts |
//! | `order` | tiles dealt out to workgroups so that they share the cache |
//! | `pool` | an address for each shared buffer |
//! | `sync` | barriers |
//! | `split` | loops whose steady trips have no masks |
//! | `math` | only the functions and conversions that hardware has |
//! | `select` | the vendor's own instructions, from [`Backend::select`] |
//!
//! A vendor's [own passes](Backend::passes) go between them.

use wavetile_ir::{Diagnostic, Kernel, Op, Primitive, Schedule, Space, visit};
use wavetile_target_tags::Target;

use crate::{
    Backend, Context, Observer, dispatch, expand, layout, math, normalize, order, pool, schedule, split,
    swizzle, sync,
};

type Pass = fn(&mut Context) -> Result<(), Diagnostic>;

pub(crate) fn passed(name: &str, cx: &Context, observer: &mut Observer) {
    if let Some(hook) = &mut observer.after_pass {
        hook(name, &cx.kernel);
    }
}

fn run(cx: &mut Context, passes: &[(&str, Pass)], observer: &mut Observer) -> Result<(), Diagnostic> {
    for &(shared, pass) in passes {
        let vendors = cx.backend.passes().iter().filter(|own| own.after == shared);
        for (name, pass) in std::iter::once((shared, pass)).chain(vendors.map(|own| (own.name, own.run))) {
            pass(cx)?;
            passed(name, cx, observer);
        }
    }
    Ok(())
}

fn normalized(cx: &mut Context) -> Result<(), Diagnostic> {
    normalize::run(cx).and_then(|()| crate::explicit::registers(cx))
}

fn expanded(cx: &mut Context) -> Result<(), Diagnostic> {
    crate::explain::note_fragments(cx);
    expand::run(cx)
}

/// The passes that the code of a scope goes through by itself.
pub(crate) fn lower_scopes(cx: &mut Context) -> Result<(), Diagnostic> {
    [normalized, dispatch::run, layout::run, schedule::run, expanded].iter().try_for_each(|pass| pass(cx))
}

/// Takes tile IR to thread IR.
pub(crate) fn lower<'a>(
    kernel: &Kernel,
    target: &'a Target,
    backend: &'a dyn Backend,
    observer: &mut Observer,
) -> Result<Context<'a>, Diagnostic> {
    let (original, mut kernel) = (kernel, kernel.clone());
    let mut may_have_rings = true;
    let (mut shortened, mut may_add_stage, mut may_persist) = (None, true, true);
    let (mut may_spend, mut stage_limit) = (true, u32::MAX);
    loop {
        let mut cx = Context::new(kernel.clone(), target, backend);
        (cx.may_spend, cx.stage_limit) = (may_spend, stage_limit);
        (cx.may_have_rings, cx.may_add_stage, cx.may_persist) = (may_have_rings, may_add_stage, may_persist);
        let passes: [(&str, Pass); 7] = [
            ("normalize", |cx| [crate::explicit::outline, normalized].iter().try_for_each(|pass| pass(cx))),
            ("dispatch", dispatch::run),
            ("layout", layout::run),
            ("schedule", schedule::run),
            ("expand", |cx| {
                let is_partial = cx.explicit.is_partial();
                expanded(cx)?;
                crate::explicit::inline(cx)?;
                expand::packed::run(cx, is_partial)
            }),
            ("swizzle", swizzle::run),
            ("order", order::run),
        ];
        run(&mut cx, &passes, observer)?;
        // `num_stages` is a wish: where the stages do not fit, start again with one fewer.
        if let Err(too_large) = run(&mut cx, &[("pool", pool::run)], observer) {
            if let Some(&buffer) =
                cx.fetched.iter().max_by_key(|&&buffer| (cx.kernel.shape(buffer)[0], buffer))
            {
                // With fewer than two stages the copies go through registers, which is a second stage too.
                stage_limit = cx.kernel.shape(buffer)[0] - 1;
                let message = format!(
                    "this tile has {stage_limit} stages, since more do not fit in the shared memory of {target}"
                );
                let note = Diagnostic::new(cx.kernel.buffers[buffer].span, message);
                shortened = (stage_limit > 1).then_some(note).or(shortened);
                continue;
            }
            if cx.has_spent {
                may_spend = false;
                continue;
            }
            // The compiler's own additions go first. A persistent kernel's rings are never free for its epilogue.
            let deepest = schedule::deepest_ring(&cx);
            if deepest > 0
                && (std::mem::take(&mut may_add_stage) || std::mem::take(&mut may_persist) && cx.may_persist)
            {
                continue;
            }
            // Rings live as long as the kernel. The tiles that threads fill can take turns in the same memory.
            if deepest == 1 && std::mem::take(&mut may_have_rings) {
                (kernel, shortened) = (original.clone(), None);
                visit::walk_mut(&mut kernel.body, &mut |stmt| {
                    if let Op::Tile { primitive: Primitive::Copy { to, .. }, variant } = &mut stmt.op
                        && original.buffers[to.buffer].space == Space::Shared
                    {
                        variant.get_or_insert("loop".to_owned());
                    }
                });
                continue;
            }
            if deepest < 2 {
                return Err(too_large);
            }
            visit::walk_mut(&mut kernel.body, &mut |stmt| match &mut stmt.op {
                Op::For { schedule: Schedule::Pipelined(stages), .. } if *stages >= deepest => {
                    *stages = deepest - 1;
                    let message = format!(
                        "this loop has {stages} stage(s), since more do not fit in the shared memory of {target}"
                    );
                    shortened = Some(Diagnostic::new(stmt.span, message));
                }
                _ => {}
            });
            continue;
        }
        cx.notes.extend(shortened);
        run(&mut cx, &[("sync", sync::run), ("split", split::run), ("math", math::run)], observer)?;
        return Ok(cx);
    }
}
