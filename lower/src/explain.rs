//! What the passes decided about a kernel, for people to read.

use std::ops::RangeInclusive;

use wavetile_ir::{
    Axis, BufferId, DType, Diagnostic, Intrinsic, Kernel, Layout, Op, Primitive, Purpose, Space, Span, Stmt,
    visit,
};
use wavetile_target_tags::Target;

use crate::thread::allocate::Lifetimes;
use crate::tile::specialize;
use crate::{Backend, Config, Context, Observer, Remark, Report, fit};

/// One specialization of a kernel, after every shared pass.
pub struct Explanation {
    /// What it assumes of the sizes. A launch takes the first whose conditions hold.
    pub requires: Vec<String>,
    /// The threads that are launched.
    pub threads: u32,
    /// The shared memory that the pool came to.
    pub shared_bytes: u32,
    /// Each distinct remark with its place, and how many statements of the code it is true of.
    pub remarks: Vec<(Span, Remark, u32)>,
    /// The fragments, and then the shared tiles by address.
    pub tiles: Vec<Tile>,
    /// The place of each statement that a tile's life is counted in.
    pub timeline: Vec<Span>,
}

/// A fragment or a shared tile.
#[derive(Clone, Debug)]
pub struct Tile {
    /// Its name.
    pub name: String,
    /// Where it was declared, or the statement that the compiler made it for.
    pub span: Span,
    /// The element type.
    pub dtype: DType,
    /// Where its elements are.
    pub layout: Layout,
    /// For a shared tile, its bytes, and the statements of the timeline for which it has them.
    pub place: Option<(RangeInclusive<u64>, RangeInclusive<usize>)>,
}

pub(crate) fn chose(
    cx: &mut Context,
    primitive: &Primitive,
    chosen: &'static str,
    declined: Vec<(&'static str, String)>,
) {
    let primitive = match primitive {
        Primitive::Copy { .. } => "copy",
        Primitive::Fill { .. } => "fill",
        Primitive::Gemm(_) => "gemm",
        Primitive::Reduce(_) => "reduce",
        Primitive::Scan { .. } => "scan",
    };
    cx.report.remarks.push((cx.span, Remark::Variant { primitive, chosen, declined }));
}

fn tile(cx: &Context, buffer: BufferId) -> Tile {
    let data = &cx.kernel.buffers[buffer];
    Tile {
        name: data.name.clone(),
        span: data.span,
        dtype: data.dtype,
        layout: cx.layout(buffer).clone(),
        place: None,
    }
}

/// Keeps the fragments' layouts, before they become each thread's arrays.
pub(crate) fn note_fragments(cx: &mut Context) {
    let used: std::collections::BTreeSet<BufferId> =
        visit::effects(&cx.kernel.body).into_iter().map(|(id, _)| id).collect();
    let tiles: Vec<_> =
        used.into_iter().filter(|&id| cx.space(id) == Space::Fragment).map(|id| tile(cx, id)).collect();
    cx.report.fragments.extend(tiles);
}

/// Explains each specialization of a kernel, the one for usual sizes first.
pub fn explain(
    kernel: &Kernel,
    target: &Target,
    backend: &dyn Backend,
) -> Result<Vec<Explanation>, Diagnostic> {
    let explain_one = |(specialized, requires): (Kernel, Vec<wavetile_ir::Requirement>)| {
        let mut cx = fit::lower(&specialized, Config::new(target, backend), &mut Observer::default())?;
        let Report { notes, remarks: mut all, fragments: mut tiles, .. } = std::mem::take(&mut cx.report);
        let lifetimes = Lifetimes::of(&cx, Space::Shared);
        let mut shared: Vec<_> = lifetimes.of.iter().collect();
        shared.sort_by_key(|&(&id, life)| (cx.kernel.buffers[id].address, *life.start()));
        for (&id, life) in shared {
            let (data, bytes) = (&cx.kernel.buffers[id], cx.bytes(id));
            let start = data.address.unwrap_or(0).into();
            if let Purpose::Conversion(fragment) | Purpose::Mirror(fragment) = data.purpose {
                let tile = cx.kernel.buffers[fragment].name.clone();
                all.push((data.span, Remark::Conversion { tile, bytes }));
            }
            let life = life.start() - 1..=lifetimes.places.len().min(*life.end()) - 1;
            tiles.push(Tile { place: Some((start..=start + bytes.max(1) - 1, life)), ..tile(&cx, id) });
        }
        visit::walk(&cx.kernel.body, &mut |stmt| {
            all.extend(remark(&cx, stmt).map(|remark| (stmt.span, remark)))
        });
        all.extend(notes.iter().map(|note| (note.labels[0].0, Remark::Note(note.message.clone()))));
        all.sort_by_key(|(span, _)| (span.file, span.line));
        let mut remarks: Vec<(Span, Remark, u32)> = Vec::new();
        for (span, remark) in all {
            let mut on_line = remarks
                .iter_mut()
                .rev()
                .take_while(|(own, ..)| (own.file, own.line) == (span.file, span.line));
            match on_line.find(|(_, own, _)| *own == remark) {
                Some((.., count)) => *count += 1,
                None => remarks.push((span, remark, 1)),
            }
        }
        let (requires, threads) =
            (requires.into_iter().map(|condition| condition.text).collect(), cx.launch_threads());
        Ok(Explanation {
            requires,
            threads,
            shared_bytes: cx.kernel.execution.shared_bytes,
            remarks,
            tiles,
            timeline: lifetimes.places,
        })
    };
    specialize::specializations(kernel).into_iter().map(explain_one).collect()
}

fn remark(cx: &Context, stmt: &Stmt) -> Option<Remark> {
    let name = |buffer: BufferId| cx.kernel.buffers[buffer].name.clone();
    let (access, ty) = match &stmt.op {
        Op::Barrier { global } => return Some(Remark::Barrier { global: *global }),
        Op::Call(call) => {
            let text = match &call.intrinsic {
                Intrinsic::Llvm(name) => name.splitn(3, '.').last()?,
                Intrinsic::Assembly { template, .. } => template
                    .split_whitespace()
                    .filter(|word| word.starts_with(char::is_alphabetic))
                    .min_by_key(|word| std::cmp::Reverse(word.matches('.').count()))?,
                Intrinsic::Ballot => "ballot",
                Intrinsic::Fence(_) | Intrinsic::Outlined(_) | Intrinsic::InvariantLoad => return None,
            };
            let buffers = call.reads.iter().chain(&call.writes).copied().map(name).collect();
            return Some(Remark::Instruction { name: text.trim_end_matches(';').to_owned(), buffers });
        }
        Op::Load { result, from } => (from, cx.vars[*result].ty),
        Op::Store { to, value } | Op::Atomic { to, value, .. } => (to, cx.ty(*value)),
        _ => return None,
    };
    let (buffer, effect) = stmt.op.effects()[0];
    let (space, masked) = (cx.space(buffer), access.mask.is_some());
    let remark = Remark::Access {
        buffer: name(buffer),
        space,
        effect,
        elements: ty.length,
        bytes: ty.bytes(),
        masked,
    };
    (space != Space::Local).then_some(remark)
}

impl Tile {
    /// For a fragment, how many elements each thread holds.
    pub fn registers(&self) -> Option<u32> {
        self.place.is_none().then(|| self.layout.span(Axis::Register))
    }
}
