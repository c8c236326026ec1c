//! Grid barriers. A kernel is cut at each into launches, and what a later one needs of an earlier one's tiles and variables
//! goes through a tensor.
//!
//! ```text
//! copy(x[b, :], s)            launch 1: copy(x[b, :], s); copy(s, kept[b, :])
//! sync_grid()           ->
//! copy(s, y[b, :])            launch 2: copy(kept[b, :], s); copy(s, y[b, :])
//! ```

use std::collections::BTreeSet;

use rustc_hash::{FxHashMap, FxHashSet};

use super::{Builder, Result};
use crate::analysis::Uniformity;
use crate::host::{Step, Storage};
use crate::visit::{self, Effect};
use crate::{
    Access, Binary, Block, Buffer, BufferId, DType, Expr, ExprId, Kernel, Op, Primitive, Region, Schedule,
    Space, Span, Stmt,
};

/// What a block does first with the contents that a buffer comes in with.
#[derive(Clone, Copy, PartialEq)]
enum Fate {
    MayBeRead,
    Overwritten,
    Unread,
}

#[derive(Clone, Copy, PartialEq)]
enum Transfer {
    Save,
    Restore,
    /// Sets it to zero, so that saving it reads nothing that is unwritten.
    Clear,
}

/// Where a tile or a thread's array waits for the next launch.
struct Kept {
    tensor: BufferId,
    /// The workgroup's index, and that of the thread or the group where each has its own.
    owner: Vec<ExprId>,
}

impl Builder {
    /// Makes all the workgroups of the grid meet, by ending the launch and beginning another.
    pub fn grid_barrier(&mut self) -> Result<()> {
        self.need_kernel("a grid barrier")?;
        if self.open.len() > 1 {
            return Err(self.error("a grid barrier cannot be inside a run-time loop or condition"));
        }
        self.kernel.grid_barriers.push(self.span);
        self.emit(Op::Barrier { global: true })
    }

    /// The bodies of a kernel's launches, in order.
    pub(super) fn cut_at_grid_barriers(&mut self, body: Block) -> Result<Vec<Block>> {
        if self.kernel.grid_barriers.is_empty() {
            return Ok(vec![body]);
        }
        let is_cut = |stmt: &Stmt| {
            matches!(stmt.op, Op::Barrier { .. }) && self.kernel.grid_barriers.contains(&stmt.span)
        };
        let mut launches: Vec<Block> = body.split(is_cut).map(<[Stmt]>::to_vec).collect();
        self.hold_values(&mut launches);
        let varying = self.varying_arrays(launches.concat());
        let changed: Vec<_> = launches.iter().map(|body| visit::changed(body)).collect();

        let mut tiles: BTreeSet<BufferId> = changed.iter().flatten().copied().collect();
        tiles.retain(|&tile| self.buffers[tile].space != Space::Global);
        let (mut restores, mut saves) =
            (vec![Vec::new(); launches.len()], vec![Block::new(); launches.len()]);
        for tile in tiles {
            let (mut is_live, mut kept) = (false, None);
            for (number, body) in launches.iter().enumerate().rev() {
                let is_saved = is_live && changed[number].contains(&tile);
                let fate = self.fate(body, tile);
                let writer = changed[..number].iter().rposition(|changed| changed.contains(&tile));
                is_live = writer.is_some() && (fate == Fate::MayBeRead || is_live && fate == Fate::Unread);
                let is_restored = is_live && (is_saved || fate == Fate::MayBeRead);
                if kept.is_none() && (is_saved || is_restored) {
                    kept = Some(self.keep(tile, varying.contains(&tile))?);
                }
                let Some(kept) = &kept else { continue };
                if is_saved {
                    saves[number].push(self.transfer(tile, kept, Transfer::Save));
                }
                if is_saved && !is_restored && fate != Fate::Overwritten {
                    restores[number].push((None, self.transfer(tile, kept, Transfer::Clear)));
                }
                if let Some(writer) = writer.filter(|_| is_restored) {
                    let effects = visit::effects(&launches[writer]);
                    let last =
                        effects.iter().rposition(|&(own, effect)| own == tile && effect != Effect::Read);
                    restores[number]
                        .push((Some((writer, last)), self.transfer(tile, kept, Transfer::Restore)));
                }
            }
        }
        for ((body, mut restores), saves) in launches.iter_mut().zip(restores).zip(saves) {
            // Tiles of a pool may overlap, so the one that was written last is restored last.
            restores.sort_by_key(|&(written, _)| written);
            body.splice(..0, restores.into_iter().map(|(_, stmt)| stmt));
            body.extend(saves);
        }
        Ok(launches)
    }

    /// Puts each value that one launch loads and a later one uses in a variable.
    fn hold_values(&mut self, launches: &mut [Block]) {
        let mut holders = FxHashMap::default();
        for number in 1..launches.len() {
            let (earlier, [body, ..]) = launches.split_at_mut(number) else { unreachable!() };
            let mut roots = Vec::new();
            visit::walk(body, &mut |stmt| roots.extend(stmt.op.exprs()));
            let var = |id| if let Expr::Var(var) = self.exprs[id] { Some(var) } else { None };
            let used: BTreeSet<_> = self.exprs.reachable(roots).filter_map(var).collect();
            let (mut loads, mut replaced) = (Block::new(), FxHashMap::default());
            for var in used {
                let source = earlier.iter_mut().find_map(|body| {
                    let span = body.iter().find(|stmt| stmt.op.defines().contains(&var))?.span;
                    Some((body, span))
                });
                let Some((source, span)) = source else { continue };
                let (value, zero) = (self.exprs.var(var), self.exprs.i32(0));
                let dtype = self.exprs.dtype(value);
                let element = |buffer| Access { buffer, indices: vec![zero], mask: None };
                let holder = *holders.entry(var).or_insert_with(|| {
                    let (name, shape) = (self.exprs.vars[var].name.clone(), vec![self.exprs.i32(1)]);
                    let holder = self.buffers.push(Buffer::new(&name, span, Space::Local, dtype, shape));
                    source.push(Stmt { op: Op::Store { to: element(holder), value }, span });
                    holder
                });
                let (result, again) = self.define("", dtype);
                loads.push(Stmt { op: Op::Load { result, from: element(holder) }, span });
                replaced.insert(value, again);
            }
            visit::walk_mut(body, &mut |stmt| {
                stmt.op.exprs_mut(|expr| *expr = self.exprs.substitute(*expr, &mut replaced))
            });
            body.splice(..0, loads);
        }
    }

    /// The threads' own arrays whose contents may differ between them.
    fn varying_arrays(&mut self, body: Block) -> FxHashSet<BufferId> {
        let kernel = Kernel {
            name: String::new(),
            span: Span::default(),
            parameters: Vec::new(),
            assumptions: Vec::new(),
            grid: [self.exprs.i32(1); 3],
            threads: self.thread_count(),
            residency: None,
            exprs: std::mem::take(&mut self.exprs),
            buffers: std::mem::take(&mut self.buffers),
            tensor_maps: Vec::new(),
            outlined: Vec::new(),
            execution: Default::default(),
            body,
        };
        let varying = Uniformity::of(&kernel).varying_buffers().collect();
        (self.exprs, self.buffers) = (kernel.exprs, kernel.buffers);
        varying
    }

    fn fate(&self, block: &[Stmt], tile: BufferId) -> Fate {
        let is_local = self.buffers[tile].space == Space::Local;
        for Stmt { op, .. } in block {
            let reads = op.effects().iter().any(|&(own, effect)| own == tile && effect != Effect::Write);
            if reads || op.blocks().any(|inner| self.fate(inner, tile) == Fate::MayBeRead) {
                return Fate::MayBeRead;
            }
            let is_plain = |op: &Op| op.accesses().all(|to| to.buffer != tile || to.mask.is_none());
            let is_sure = match op {
                Op::Tile { .. } if !is_local => {
                    let mut starts = op.regions().filter(|to| to.buffer == tile).flat_map(|to| &to.start);
                    starts.all(|&start| self.exprs.as_int(start) == Some(0))
                }
                Op::Parallel { body, .. } => !is_local && body.iter().all(|stmt| is_plain(&stmt.op)),
                op => matches!(op, Op::Store { .. }) && is_plain(op),
            };
            if is_sure && self.fills(op).contains(&tile) {
                return Fate::Overwritten;
            }
        }
        Fate::Unread
    }

    /// Allocates the tensor that keeps every workgroup's copies of a tile.
    fn keep(&mut self, tile: BufferId, is_varying: bool) -> Result<Kept> {
        let data = self.buffers[tile].clone();
        let (mut count, mut index) = (self.exprs.int(DType::I64, 1), self.exprs.int(DType::I64, 0));
        for (axis, extent) in self.kernel.grid.clone().into_iter().enumerate().rev() {
            let extent = self.exprs.cast(extent, DType::I64);
            let extent = self.exprs.binary_int(Binary::Max, extent, 0);
            let own = self.exprs.intern(Expr::Workgroup(axis as u8), DType::I32);
            let (own, before) =
                (self.exprs.cast(own, DType::I64), self.exprs.binary(Binary::Mul, index, extent));
            index = self.exprs.binary(Binary::Add, before, own);
            count = self.exprs.binary(Binary::Mul, count, extent);
        }
        let (mut shape, mut owner) = (vec![count], vec![index]);
        let group = if data.space == Space::Local { is_varying.then_some(1) } else { data.group };
        if let Some(group) = group {
            let thread = self.exprs.thread();
            shape.push(self.exprs.i32(self.thread_count() / group));
            owner.push(self.exprs.binary_int(Binary::Div, thread, group));
        }
        shape.extend(data.shape);
        let name = format!("{}, across a grid barrier", data.name);
        self.step(Step::Allocate(self.plan.tensors.len() as u32))?;
        let tensor = Buffer::new(&name, data.span, Space::Global, data.dtype, shape);
        let tensor = self.add_tensor(tensor, Storage::Allocated)?;
        Ok(Kept { tensor: self.data(tensor).buffer, owner })
    }

    /// The statement that saves, restores or clears a tile.
    fn transfer(&mut self, tile: BufferId, kept: &Kept, transfer: Transfer) -> Stmt {
        let Buffer { span, space, dtype, shape, group, .. } = self.buffers[tile].clone();
        let (stmt, zero) = (|op| Stmt { op, span }, self.exprs.i32(0));
        let extents: Vec<u32> = shape.iter().filter_map(|&id| Some(self.exprs.as_int(id)? as u32)).collect();
        if space != Space::Local {
            let own = Region { buffer: tile, start: vec![zero; extents.len()], extents };
            let other = Region {
                buffer: kept.tensor,
                start: [&kept.owner[..], &own.start].concat(),
                extents: [&vec![1; kept.owner.len()][..], &own.extents].concat(),
            };
            let primitive = match transfer {
                Transfer::Save => Primitive::Copy { from: own, to: other },
                Transfer::Restore => Primitive::Copy { from: other, to: own },
                Transfer::Clear => Primitive::Fill { to: own, value: self.exprs.int(dtype, 0) },
            };
            let copy = stmt(Op::Tile { primitive, variant: None });
            return match group {
                Some(threads) => stmt(Op::Scope { threads, body: vec![copy] }),
                None => copy,
            };
        }
        let (vars, indices): (Vec<_>, Vec<_>) = shape.iter().map(|_| self.define("", DType::I32)).unzip();
        let other = Access { buffer: kept.tensor, indices: [&kept.owner[..], &indices].concat(), mask: None };
        let own = Access { buffer: tile, indices, mask: None };
        let (result, value) = self.define("", dtype);
        let ops = match transfer {
            Transfer::Save => vec![Op::Load { result, from: own }, Op::Store { to: other, value }],
            Transfer::Restore => vec![Op::Load { result, from: other }, Op::Store { to: own, value }],
            Transfer::Clear => vec![Op::Store { to: own, value: self.exprs.int(dtype, 0) }],
        };
        let mut body: Block = ops.into_iter().map(stmt).collect();
        // The outermost loop is there even for an array of no dimensions, so that this is one statement.
        let once = (self.define("", DType::I32).0, self.exprs.i32(1));
        for (var, count) in vars.into_iter().zip(shape).rev().chain([once]) {
            body = vec![stmt(Op::For { var, count, schedule: Schedule::Unrolled, body })];
        }
        body.remove(0)
    }
}
