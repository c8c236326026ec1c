//! Tiles whose place the script chooses: explicit layouts, a thread's own registers of a fragment, and pools.

use super::array::{ArrayData, Backing};
use super::{Array, Builder, Result};
use crate::visit::{self, Effect};
use crate::{Access, Axis, Binary, BufferId, Diagnostic, ExprId, Layout, Op, Space, Stmt};

/// The bytes that a pool's tiles are aligned to at least, which is the widest vector.
const POOL_ALIGNMENT: u32 = 16;
/// Far more shared memory than any target has.
const MAX_POOL_BYTES: u64 = 1 << 28;

/// A stretch of shared memory in which the script places tiles.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pool(usize);

#[derive(Clone)]
pub(super) struct PoolData {
    /// The scope of the kernel that it belongs to.
    kernel: super::Scope,
    /// Where the next tile goes, in bytes.
    next: u32,
    align: u32,
    /// Each tile, with where it starts and ends.
    tiles: Vec<(BufferId, u32, u32)>,
}

impl Builder {
    /// Fixes where each element of a new shared tile or fragment is, from the text of a [`Layout`].
    pub fn set_layout(&mut self, array: Array, text: &str) -> Result<()> {
        let (buffer, space) = (self.data(array).buffer, self.space(array));
        let shape: Vec<u32> = self
            .data(array)
            .shape
            .iter()
            .filter_map(|&extent| Some(self.exprs.as_int(extent)? as u32))
            .collect();
        let layout = Layout::parse(text, &shape).and_then(|layout| match space {
            Space::Shared => layout.check_shared(self.element_type(array)).map(|()| layout),
            Space::Fragment => layout.over_threads(self.holders(array)),
            Space::Global | Space::Local => Err("only a shared tile or a fragment has a layout".to_owned()),
        });
        let example = match space {
            Space::Shared => "[16:72@addr, 64:1@addr]",
            _ => "[2@wave 4@lane, 16@lane 4@reg]",
        };
        let refuse = |why| {
            self.error(format!("this layout cannot be used: {why}"))
                .help(format!("a layout gives each dimension's digits, as in \"{example}\""))
        };
        self.buffers[buffer].layout = Some(layout.map_err(refuse)?);
        self.annotate(array);
        Ok(())
    }

    /// Notes that the script has said which threads hold a fragment. It may then count on one thread running the
    /// iterations that meet, in order.
    pub fn annotate(&mut self, array: Array) {
        if self.space(array) == Space::Fragment {
            self.kernel.annotated.insert(self.data(array).buffer);
        }
    }

    /// The elements that each thread holds of a fragment with an explicit layout, as an array of its registers.
    pub fn registers(&mut self, array: Array) -> Result<Array> {
        let ArrayData { buffer, dtype, backing, .. } = *self.data(array);
        let whole = backing == Backing::Direct && self.space(array) == Space::Fragment;
        let Some(layout) = self.buffers[buffer].layout.as_ref().filter(|_| whole) else {
            return Err(self
                .error(format!("`{}` is not a fragment with an explicit layout", self.name(array)))
                .help("allocate it with `T.alloc_fragment(shape, dtype, layout=...)`"));
        };
        let shape = vec![self.exprs.i32(layout.span(Axis::Register))];
        self.add_array(ArrayData { buffer, dtype, shape, backing: Backing::Registers })
    }

    /// The element in one of this thread's registers, masked where that is padding.
    pub(super) fn held(&mut self, buffer: BufferId, register: ExprId, mask: Option<ExprId>) -> Access {
        let layout =
            self.buffers[buffer].layout.clone().expect("only a fragment with a layout has registers");
        let (thread, register) = (self.exprs.thread(), self.exprs.cast(register, crate::DType::I32));
        let indices = layout.element_exprs(&mut self.exprs, thread, register);
        let inside = self.inside(&indices, &self.buffers[buffer].shape.clone());
        let mask = mask.into_iter().chain(inside).reduce(|a, b| self.exprs.binary(Binary::And, a, b));
        Access { buffer, indices, mask }
    }

    /// A new, empty pool.
    pub fn pool(&mut self) -> Result<Pool> {
        self.need_kernel("a pool")?;
        let kernel = self.open[0].scope;
        self.pools.push(PoolData { kernel, next: 0, align: POOL_ALIGNMENT, tiles: Vec::new() });
        Ok(Pool(self.pools.len() - 1))
    }

    /// Where the next tile of a pool may start, in bytes.
    pub fn pool_offset(&self, pool: Pool) -> u32 {
        self.pools[pool.0].next
    }

    /// Makes the next tile of a pool start here, or at the first aligned place after it.
    pub fn move_pool(&mut self, pool: Pool, offset: u32) {
        self.pools[pool.0].next = offset;
    }

    /// Puts a new shared tile next in a pool.
    pub fn place(&mut self, pool: Pool, array: Array, align: u32) -> Result<()> {
        if self.pools[pool.0].kernel != self.open[0].scope {
            return Err(self.error("this pool belongs to a kernel that has ended"));
        }
        if self.in_scope() {
            return Err(
                self.error("a pool's tiles belong to the workgroup, so they cannot be made in a scope")
            );
        }
        if !align.is_power_of_two() || align > 1024 {
            return Err(self.error(format!("an alignment is a power of two up to 1024, not {align}")));
        }
        let (buffer, align) = (self.data(array).buffer, align.max(POOL_ALIGNMENT));
        let start = u64::from(self.pools[pool.0].next).next_multiple_of(align.into());
        let end = start + self.buffers[buffer].shared_bytes(&self.exprs);
        if end > MAX_POOL_BYTES {
            return Err(self.error(format!("this tile would end {end} bytes into its pool")));
        }
        let pool = &mut self.pools[pool.0];
        (pool.next, pool.align) = (end as u32, pool.align.max(align));
        pool.tiles.push((buffer, start as u32, end as u32));
        Ok(())
    }

    /// Gives a buffer the place that another has in a pool, if it has one.
    pub(super) fn take_place(&mut self, old: BufferId, new: BufferId) {
        let places = self.pools.iter_mut().flat_map(|pool| &mut pool.tiles);
        places.filter(|(tile, ..)| *tile == old).for_each(|(tile, ..)| *tile = new);
    }

    /// Lays the pools of a kernel out one after another, and refuses a statement that needs two tiles to keep
    /// their contents in the same bytes.
    pub(super) fn settle_pools(&mut self, kernel: super::Scope, body: &[Stmt]) -> Result<()> {
        let (mut base, mut tiles) = (0u32, Vec::new());
        for pool in &self.pools[self.pools.partition_point(|pool| pool.kernel < kernel)..] {
            base = base.min(MAX_POOL_BYTES as u32).next_multiple_of(pool.align);
            tiles.extend(pool.tiles.iter().map(|&(buffer, start, end)| (buffer, base + start..base + end)));
            base += pool.tiles.iter().map(|&(.., end)| end).max().unwrap_or(0);
        }
        if tiles.is_empty() {
            return Ok(());
        }
        tiles.iter().for_each(|(buffer, bytes)| self.buffers[*buffer].address = Some(bytes.start));
        let tiles: rustc_hash::FxHashMap<_, _> = tiles.into_iter().collect();
        let mut outcome = Ok(());
        visit::walk(body, &mut |stmt| {
            if !matches!(stmt.op, Op::Tile { .. } | Op::Parallel { .. } | Op::Scope { .. } | Op::Invoke(_)) {
                return;
            }
            let mut effects = visit::effects(std::slice::from_ref(stmt));
            effects.retain(|(buffer, _)| tiles.contains_key(buffer));
            effects.sort();
            effects.dedup();
            for (written, _) in effects.iter().filter(|(_, effect)| *effect != Effect::Read) {
                let own = &tiles[written];
                let overlaps =
                    |other: &BufferId| tiles[other].start < own.end && own.start < tiles[other].end;
                if let Some((other, _)) =
                    effects.iter().find(|(other, _)| other != written && overlaps(other))
                {
                    let [written, other] = [written, other].map(|&buffer| &self.buffers[buffer]);
                    let message = format!(
                        "this writes `{}` while it uses `{}`, and they overlap",
                        written.name, other.name
                    );
                    outcome = Err(Diagnostic::new(stmt.span, message)
                        .label(written.span, "one is placed here")
                        .label(other.span, "and the other here")
                        .help("go through a fragment"));
                }
            }
        });
        outcome
    }
}
