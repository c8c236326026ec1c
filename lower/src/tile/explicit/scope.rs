//! Lowers the scopes of each size together, as the kernel of a workgroup that small.
//!
//! ```text
//! scope threads=64:                         for i, j in Parallel(16, 64): ...     as a kernel of 64 threads,
//!     copy(x[thread // 64 * 16], f)   ->    with thread % 64 for its thread, and thread // 64 for a parameter
//! ```
//!
//! So every primitive and variant works at every scope, and a fragment has one layout in all of them.

use rustc_hash::FxHashMap;
use wavetile_ir::analysis::Uniformity;
use wavetile_ir::visit::{self, Effect};
use wavetile_ir::{
    Axis, Binary, Block, Buffer, BufferId, DType, Diagnostic, Digit, Expr, ExprId, Intrinsic, Op, Primitive,
    Purpose, Schedule, Space, Span, Stmt,
};

use super::{free_leaves, outlined_call, substitute};
use crate::thread::barriers;
use crate::{Config, Context, Observer, pass};

pub fn run(cx: &mut Context) -> Result<(), Diagnostic> {
    let (body, mut sizes) = (std::mem::take(&mut cx.kernel.body), Vec::new());
    cx.kernel.body = share_fragments(cx, body);
    visit::walk(&cx.kernel.body, &mut |stmt| {
        if let Op::Scope { threads, .. } = stmt.op {
            sizes.push(threads);
        }
    });
    sizes.sort_unstable();
    sizes.dedup();
    sizes.into_iter().try_for_each(|threads| lower(cx, threads))
}

/// A scope finds the fragments of the threads around it in shared memory.
fn share_fragments(cx: &mut Context, block: Block) -> Block {
    cx.block(|cx| {
        for mut stmt in block {
            cx.span = stmt.span;
            let mut mirrors = Vec::new();
            if let Op::Scope { threads, body } = &mut stmt.op {
                let mut effects = visit::effects(body);
                effects.sort_by_key(|&(buffer, effect)| (buffer, effect == Effect::Read));
                effects.dedup_by_key(|(buffer, _)| *buffer);
                for (fragment, effect) in effects {
                    let (data, shape) = (cx.kernel.buffers[fragment].clone(), || cx.kernel.shape(fragment));
                    if data.space != Space::Fragment || data.group.is_some_and(|group| group <= *threads) {
                        continue;
                    }
                    let mirror = cx.temporary(
                        &format!("{}, in a scope", data.name),
                        Space::Shared,
                        data.dtype,
                        &shape(),
                    );
                    cx.kernel.buffers[mirror.buffer].purpose = Purpose::Conversion(fragment);
                    cx.kernel.buffers[mirror.buffer].group = data.group;
                    crate::tile::boxes::rename(body, fragment, mirror.buffer);
                    mirrors.push((cx.whole(fragment), mirror, effect));
                }
            }
            stmt.op.blocks_mut().for_each(|inner| *inner = share_fragments(cx, std::mem::take(inner)));
            let copy = |from, to| Op::Tile { primitive: Primitive::Copy { from, to }, variant: None };
            mirrors.iter().for_each(|(fragment, mirror, _)| cx.emit(copy(fragment.clone(), mirror.clone())));
            cx.emit(stmt.op);
            for (fragment, mirror, _) in mirrors.into_iter().filter(|(.., effect)| *effect != Effect::Read) {
                cx.emit(copy(mirror, fragment));
            }
        }
    })
}

/// Replaces every scope of this size with a call.
fn lower(cx: &mut Context, threads: u32) -> Result<(), Diagnostic> {
    let ((_, group), thread) = (cx.define("group", DType::I32), cx.thread());
    let whole = if threads == 1 { group } else { cx.add_scaled(thread, group, threads) };
    let mut replaced = FxHashMap::from_iter([(thread, whole)]);
    for id in cx.ids() {
        if let Some(size) = cx.group_size(id).filter(|size| size.is_multiple_of(threads)) {
            replaced.insert(id, cx.binary_int(Binary::Div, group, size / threads));
        }
    }
    let (mut whole, mut bodies) = (cx.kernel.body.clone(), Vec::new());
    substitute(cx, &mut whole, replaced);
    visit::walk(&whole, &mut |stmt| match &stmt.op {
        Op::Scope { threads: own, body } if *own == threads => bodies.push((body.clone(), stmt.span)),
        _ => {}
    });
    let owns = |_, data: &Buffer| data.group == Some(threads);
    let part = Part { threads, group, groups: cx.kernel.threads / threads, shares_tiles: false, owns: &owns };
    let mut small = Small::new(cx, &part, whole, bodies);
    let bodies = small.expand()?;
    small.give_back(cx, &part, &bodies);

    let mut bodies = bodies.into_iter();
    cx.rewrite(|cx, op| {
        if !matches!(op, Op::Scope { threads: own, .. } if own == threads) {
            cx.emit(op);
            return Ok(());
        }
        let body = in_workgroup(cx, bodies.next().expect("one for each scope"), threads, group)?;
        let effects = visit::effects(&body);
        // An empty parallel loop has the next pass check that every thread gets here.
        cx.parallel(&[0], None, |_, _| {});
        let call =
            outlined_call(cx, vec![Stmt { op: Op::NoBarrier { body }, span: cx.span }], &effects, Vec::new());
        cx.emit(call);
        Ok(())
    })?;
    cx.learn();
    Ok(())
}

/// Stands for the code around the scopes, which gives the threads of a group different values.
const OUTSIDE: Intrinsic = Intrinsic::Llvm(std::borrow::Cow::Borrowed("outside"));

/// Threads whose code is lowered apart from the rest: each group of a scope, or a role.
pub(super) struct Part<'a> {
    pub threads: u32,
    /// A variable for the group's index, and how many groups there are.
    pub group: ExprId,
    pub groups: u32,
    /// Whether one copy of each shared tile that it makes is enough.
    pub shares_tiles: bool,
    /// Whether a fragment is in the registers of these threads.
    pub owns: &'a dyn Fn(BufferId, &Buffer) -> bool,
}

/// A kernel that runs the bodies of a [`Part`] any number of times, in any order.
pub(super) struct Small<'a> {
    pub cx: Context<'a>,
    group: ExprId,
    /// The condition that each body stands under.
    selectors: Vec<ExprId>,
}

impl<'a> Small<'a> {
    /// `whole` is the kernel's body as these threads see it, and holds the `bodies`.
    pub fn new(cx: &mut Context<'a>, part: &Part, whole: Block, bodies: Vec<(Block, Span)>) -> Small<'a> {
        let (mut selectors, mut turn, group) = (Vec::new(), Block::new(), part.group);
        for (then, span) in bodies {
            let (_, condition) = cx.define("", DType::Bool);
            selectors.push(condition);
            turn.push(Stmt { op: Op::If { condition, then, otherwise: Block::new() }, span });
        }
        // A group has no producer.
        visit::walk_mut(&mut turn, &mut |stmt| {
            if let Op::Tile { primitive: Primitive::Copy { .. }, variant } = &mut stmt.op {
                variant.get_or_insert("loop".to_owned());
            }
        });

        let mut assumptions = vec![];
        let leaves = free_leaves(cx, &turn);
        for &leaf in leaves.iter().chain([&group]) {
            if !matches!(cx[leaf], Expr::Var(_)) || !matches!(cx.dtype(leaf), DType::I32 | DType::I64) {
                continue;
            }
            let facts = cx.facts(leaf);
            let (low, high) =
                if leaf == group { (0, (part.groups - 1).into()) } else { (facts.low, facts.high) };
            let dtype = cx.dtype(leaf);
            let low = cx.int(dtype, low);
            assumptions.extend([cx.binary(Binary::Le, low, leaf), cx.binary_int(Binary::Le, leaf, high)]);
        }
        let (var, _) = cx.define("", DType::I32);
        let mut kernel = cx.kernel.clone();
        kernel.body = whole;
        let uniformity = Uniformity::of(&kernel);
        let varying = |&leaf: &ExprId| {
            if let Expr::Var(var) = cx[leaf]
                && !uniformity.is_uniform(var)
            {
                Some(var)
            } else {
                None
            }
        };
        let outside = wavetile_ir::Call {
            intrinsic: OUTSIDE,
            arguments: Vec::new(),
            results: leaves.iter().filter_map(varying).collect(),
            reads: Vec::new(),
            writes: uniformity.varying_buffers().filter(|&buffer| cx.space(buffer) == Space::Local).collect(),
        };
        // The count is only something unknown.
        let turns = Op::For { var, count: group, schedule: Schedule::Serial, body: turn };
        kernel.body = [Op::Call(outside), turns].map(|op| Stmt { op, span: kernel.span }).into();
        kernel.assumptions.extend(assumptions);
        kernel.threads = part.threads;
        for (id, data) in &mut kernel.buffers {
            if data.space == Space::Fragment && !(part.owns)(id, data) {
                (data.space, data.layout) = (Space::Local, None);
            }
        }
        Small { cx: Context::new(kernel, Config { is_scope: true, ..cx.config }), group, selectors }
    }

    /// The thread IR of each body, with its barriers.
    pub fn expand(&mut self) -> Result<Vec<Block>, Diagnostic> {
        let Small { cx: small, group, selectors } = self;
        pass::run(small, pass::SCOPE, &mut Observer::default())?;
        // The schedules that come later are for whole workgroups.
        visit::walk_mut(&mut small.kernel.body, &mut |stmt| {
            if let Op::For { schedule, .. } = &mut stmt.op {
                *schedule = Schedule::Serial;
            }
        });

        // What stands outside the scopes' bodies is computed for them all.
        let (mut prologue, mut bodies) = (Block::new(), vec![Block::new(); selectors.len()]);
        let mut pending = std::mem::take(&mut small.kernel.body);
        pending.reverse();
        while let Some(stmt) = pending.pop() {
            match stmt.op {
                Op::If { condition, then, .. }
                    if let Some(place) = selectors.iter().position(|&own| own == condition) =>
                {
                    bodies[place].extend(then);
                }
                Op::For { count, body, .. } if count == *group => pending.extend(body.into_iter().rev()),
                Op::Call(call) if call.intrinsic == OUTSIDE => {}
                _ => prologue.push(stmt),
            }
        }
        for body in &mut bodies {
            small.kernel.body =
                visit::instantiate(&[&prologue[..], body].concat(), small, &mut FxHashMap::default());
            barriers::run(small)?;
            *body = std::mem::take(&mut small.kernel.body);
        }
        Ok(bodies)
    }

    /// Has `cx` take over what this kernel has made and decided, which is nothing of the buffers that it did not use.
    pub fn give_back(self, cx: &mut Context, part: &Part, bodies: &[Block]) {
        let small = self.cx;
        let used: rustc_hash::FxHashSet<BufferId> =
            bodies.iter().flat_map(|body| visit::effects(body)).map(|(id, _)| id).collect();
        for (id, mut data) in small.kernel.buffers {
            let is_used = data.space == Space::Shared && used.contains(&id);
            if is_used {
                data.settled = data.layout.clone();
            }
            match cx.kernel.buffers.get_mut(id) {
                None => {
                    data.group = (data.space == Space::Shared && !part.shares_tiles).then_some(part.threads);
                    cx.kernel.buffers.push(data);
                }
                Some(own) if own.space == Space::Fragment && (part.owns)(id, own) => *own = data,
                Some(own) if is_used => *own = data,
                Some(_) => {}
            }
        }
        cx.kernel.exprs = small.kernel.exprs;
        cx.kernel.outlined = small.kernel.outlined;
        cx.kernel.execution = small.kernel.execution;
        cx.report.append(small.report);
    }
}

/// A group's thread IR, for the threads of the whole workgroup.
fn in_workgroup(cx: &mut Context, mut body: Block, threads: u32, group: ExprId) -> Result<Block, Diagnostic> {
    let (thread, wave_size) = (cx.thread(), cx.target().architecture.wave_size);
    let (own, index) =
        (cx.binary_int(Binary::Mod, thread, threads), cx.binary_int(Binary::Div, thread, threads));
    // Back ends take the first part of a tensor's address from one lane, if it has been through a register.
    let held = cx.temporary("group", Space::Local, DType::I32, &[1]).buffer;
    let mut scalar = index;
    let mut whole = cx.block(|cx| {
        let to = cx.register(held, 0);
        cx.emit(Op::Store { to: to.clone(), value: index });
        scalar = cx.load(to, 1);
    });
    let mut in_bases = FxHashMap::from_iter([(group, scalar)]);
    visit::walk_mut(&mut body, &mut |stmt| {
        for access in stmt.op.accesses_mut().filter(|access| access.indices.len() == 2) {
            if threads.is_multiple_of(wave_size) {
                access.indices[0] = cx.substitute(access.indices[0], &mut in_bases);
            } else {
                // The lanes of a wave are in several groups, so they share nothing.
                access.indices = vec![cx.int(DType::I64, 0), cx.add(access.indices[0], access.indices[1])];
            }
        }
    });
    substitute(cx, &mut body, FxHashMap::from_iter([(thread, own), (group, index)]));
    whole.extend(cx.rebuild(body, &mut |cx, op| {
        match op {
            Op::Barrier { .. } if threads == 1 => {}
            Op::Barrier { global } if wave_size.is_multiple_of(threads) => {
                cx.config.backend.wave_barrier(cx, threads, global || cx.config.plan.spills)
            }
            op => cx.emit(op),
        }
        Ok(())
    })?);
    Ok(whole)
}

/// Gives each group its own copy of the shared buffers that belong to groups.
pub fn multiply_buffers(cx: &mut Context) {
    let (mut starts, mut addresses) = (FxHashMap::default(), FxHashMap::default());
    for buffer in cx.kernel.buffers.keys() {
        let Some(threads) =
            cx.kernel.buffers[buffer].group.take().filter(|_| cx.space(buffer) == Space::Shared)
        else {
            continue;
        };
        let (mut layout, bytes) = (cx.layout(buffer).clone(), cx.element_type(buffer).bits().div_ceil(8));
        let (span, align) = (layout.span(Axis::Address), cx.kernel.buffers[buffer].pinned.unwrap_or(16));
        let period = layout.swizzle.iter().map(|&(from, _)| 2 << from).fold(align / bytes, u32::max);
        let (extent, stride) = (cx.kernel.threads / threads, span.next_multiple_of(period));
        layout.shape.insert(0, extent);
        layout.dims.insert(0, vec![Digit { extent, axis: Axis::Address, stride }]);
        let count = cx.i32(extent);
        cx.kernel.buffers[buffer].shape.insert(0, count);
        if stride == span {
            cx.kernel.buffers[buffer].layout = Some(layout);
        } else {
            cx.pin(buffer, layout, align);
        }
        let (thread, address) = (cx.thread(), cx.intern(Expr::Address(buffer), DType::I32));
        let group = cx.binary_int(Binary::Div, thread, threads);
        starts.insert(buffer, cx.binary_int(Binary::Mul, group, stride));
        addresses.insert(address, cx.add_scaled(address, group, stride * bytes));
    }
    let mut body = std::mem::take(&mut cx.kernel.body);
    substitute(cx, &mut body, addresses);
    visit::walk_mut(&mut body, &mut |stmt| {
        for access in stmt.op.accesses_mut() {
            if let Some(&start) = starts.get(&access.buffer) {
                access.indices[0] = cx.add(start, access.indices[0]);
            }
        }
    });
    cx.kernel.body = body;
}
