//! The concessions that change a kernel's tiles, for one that no [`Plan`](super::Plan) fits. The cheapest come first.
//!
//! | concession | for a tile that |
//! |---|---|
//! | its live ranges take turns in memory with other tiles' | is overwritten before each use |
//! | it is [left out](super::rematerialize) | only passes a fragment on |
//! | it is kept in registers | is a GEMM's A, and does not change in a loop |
//! | it is [streamed in pieces, or read again](super::rematerialize) | is a copy of a tensor, or computed from one |
//!
//! Such a workgroup has a compute unit to itself. So if its fragments fill its registers, it first gets more threads.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use wavetile_ir::{BufferId, Diagnostic, Kernel, Op, Primitive, Space, Stmt, visit};

use super::rematerialize::{Recipe, is_used_in_loop, live_range};
use super::{fission, registers};
use crate::thread::allocate::{Lifetimes, grouped};
use crate::tile::canonical::live_ranges;
use crate::tile::primitive::wave_grid;
use crate::tile::{if_conversion, whole_waves};
use crate::{Config, Context};

/// The rows and columns of the smallest matrix instructions.
const INSTRUCTION: [u32; 2] = [16, 16];

/// A kernel in tile IR, as its tiles are given up one by one.
pub struct Tiles<'a> {
    cx: Context<'a>,
    /// The shared tiles that may still be given up.
    open: BTreeSet<BufferId>,
    /// Those that will be spilled whatever else is done, and so do not count.
    too_large: BTreeSet<BufferId>,
    /// The threads that the script asked for.
    own_threads: u32,
    /// What has been done to which tile.
    done: Vec<(BufferId, &'static str)>,
}

/// The bytes of a tile, with every group's copy of it.
pub fn bytes(cx: &Context, tile: BufferId) -> u64 {
    let copies = cx.kernel.buffers[tile].group.map_or(1, |group| cx.kernel.threads / group);
    let elements: u64 = cx.kernel.shape(tile).into_iter().map(u64::from).product();
    (elements * u64::from(copies * cx.element_type(tile).bits())).div_ceil(8)
}

/// The shared tiles that no scope, role, instruction or named variant uses.
fn plain_tiles(cx: &Context) -> BTreeSet<BufferId> {
    let used = visit::effects(&cx.kernel.body).into_iter().map(|(buffer, _)| buffer);
    let mut tiles: BTreeSet<_> = used.filter(|&buffer| cx.space(buffer) == Space::Shared).collect();
    visit::walk(&cx.kernel.body, &mut |stmt| {
        if stmt.op.is_by_hand() || matches!(stmt.op, Op::Tile { variant: Some(_), .. }) {
            visit::effects(std::slice::from_ref(stmt)).iter().for_each(|(tile, _)| _ = tiles.remove(tile));
        }
    });
    tiles.retain(|&tile| cx.kernel.buffers[tile].address.is_none());
    tiles
}

impl<'a> Tiles<'a> {
    /// Starts with the concession that costs nothing.
    pub fn new(kernel: Kernel, config: Config<'a>) -> Result<Tiles<'a>, Diagnostic> {
        let mut cx = Context::new(kernel, config);
        // These make a plain loop of each one that fills a tile. They know nothing of scopes and roles.
        if !visit::any(&cx.kernel.body, &mut |stmt| stmt.op.is_by_hand()) {
            if_conversion::run(&mut cx)?;
            fission::run(&mut cx)?;
        }
        let (own_threads, wanted) = (cx.kernel.threads, registers::threads_wanted(&cx));
        if wanted > own_threads && cx.kernel.residency.is_none() {
            whole_waves::add_threads(&mut cx, wanted);
        }
        for tile in plain_tiles(&cx) {
            live_ranges::make_temporaries(&mut cx, tile);
        }
        Ok(Tiles { open: plain_tiles(&cx), too_large: BTreeSet::new(), own_threads, done: Vec::new(), cx })
    }

    pub fn kernel(&self) -> &Kernel {
        &self.cx.kernel
    }

    /// The tiles that are live when they take the most memory, the largest first.
    fn fullest(&self) -> Vec<BufferId> {
        let mut lifetimes = Lifetimes::of(&self.cx, Space::Shared);
        lifetimes.of.retain(|tile, _| !self.too_large.contains(tile));
        let mut tiles = lifetimes.fullest(|tile| bytes(&self.cx, tile));
        tiles.sort_by_key(|&tile| Reverse(bytes(&self.cx, tile)));
        tiles
    }

    /// The most bytes that tiles take at once. Lowering adds buffers of its own.
    pub fn peak(&self) -> u64 {
        self.fullest().into_iter().map(|tile| bytes(&self.cx, tile)).sum()
    }

    /// Gives tiles up until the [peak](Self::peak) is within a budget, or none is left to give. Says whether the kernel
    /// might then fit without spilling.
    pub fn shrink(&mut self, budget: u64) -> bool {
        while self.peak() > budget {
            if !self.concede(budget) {
                return false;
            }
        }
        self.too_large.is_empty()
    }

    fn concede(&mut self, budget: u64) -> bool {
        let fullest = self.fullest();
        let open = fullest.iter().filter(|tile| self.open.contains(tile));
        let mut recipes: Vec<_> =
            open.filter_map(|&tile| Some((tile, Recipe::of(&mut self.cx, tile)?))).collect();
        if recipes.is_empty() {
            // Once the tiles that these are computed from have gone, they too can be computed from tensors.
            let sources = self.sources(&fullest).into_iter();
            recipes.extend(sources.filter_map(|tile| Some((tile, Recipe::of(&mut self.cx, tile)?))));
        }
        let available = self.cx.target().architecture.shared_bytes.into();
        let sources = self.sources(&fullest[..1]);
        let may_go = recipes.iter().any(|(tile, _)| *tile == fullest[0] || sources.contains(tile));
        if bytes(&self.cx, fullest[0]) > available && !may_go {
            return self.hold_operands(budget) || self.too_large.insert(fullest[0]);
        }
        let passes_on = |recipe: &Recipe| recipe.reads_fragment && !recipe.is_operand;
        if !recipes.iter().any(|(_, recipe)| passes_on(recipe)) && self.hold_operands(budget) {
            return true;
        }
        // A tile that cannot stay, however many others go, goes first. One that a loop would read again goes last.
        let fixed = fullest.iter().filter(|&tile| recipes.iter().all(|(own, _)| own != tile));
        let room = budget.saturating_sub(fixed.map(|&tile| bytes(&self.cx, tile)).sum());
        let excess = self.peak() - budget;
        recipes.sort_by_key(|(tile, recipe)| {
            let size = bytes(&self.cx, *tile);
            (!passes_on(recipe), size < room, size < excess / 4, recipe.is_invariant)
        });
        let Some((tile, recipe)) = recipes.first() else { return false };
        recipe.apply(&mut self.cx);
        self.open.remove(tile);
        let what = match (recipe.is_operand, recipe.is_invariant) {
            _ if passes_on(recipe) => "its elements stay in registers",
            (true, false) => "it is streamed in pieces along K",
            (true, true) => "it is read again in each iteration, in pieces along K",
            (false, _) => "its elements are read again where they are used",
        };
        self.done.push((*tile, what));
        true
    }

    /// The open tiles that are read by the loops and primitives which write any of these.
    fn sources(&self, tiles: &[BufferId]) -> BTreeSet<BufferId> {
        let mut sources = BTreeSet::new();
        visit::walk(&self.cx.kernel.body, &mut |stmt| {
            let own = std::slice::from_ref(stmt);
            if matches!(stmt.op, Op::Parallel { .. } | Op::Tile { .. })
                && visit::changed(own).iter().any(|tile| tiles.contains(tile))
            {
                sources.extend(visit::effects(own).into_iter().map(|(buffer, _)| buffer));
            }
        });
        sources.retain(|tile| self.open.contains(tile) && !tiles.contains(tile));
        sources
    }

    /// Keeps GEMMs' operands in registers, if there are enough of those and the rest of the tiles are then within the budget.
    fn hold_operands(&mut self, budget: u64) -> bool {
        let mut spare = registers::spare(&self.cx);
        let mut held = Vec::new();
        while self.peak() > budget {
            let fitting = |tile| Some((tile, spare.checked_sub(self.bytes_in_registers(tile)?)?));
            let Some((tile, left)) = self.fullest().into_iter().find_map(fitting) else {
                held.into_iter().for_each(|tile| self.cx.kernel.buffers[tile].space = Space::Shared);
                return false;
            };
            spare = left;
            self.cx.kernel.buffers[tile].space = Space::Fragment;
            held.push(tile);
        }
        self.done.extend(held.into_iter().map(|tile| (tile, "it is kept in registers")));
        true
    }

    /// What all the threads would hold of a tile, if it is copied in before a loop and then only used whole as a GEMM's A.
    fn bytes_in_registers(&self, tile: BufferId) -> Option<u64> {
        let cx = &self.cx;
        let range = live_range(&cx.kernel.body, tile);
        let (Stmt { op: Op::Tile { primitive: Primitive::Copy { to, .. }, .. }, .. }, rest) =
            range.split_first()?
        else {
            return None;
        };
        let mut is_held = self.open.contains(&tile)
            && to.buffer == tile
            && cx.is_whole(to, Space::Shared)
            && cx.kernel.buffers[tile].layout.is_none()
            && is_used_in_loop(rest, tile);
        let mut copies = 1;
        visit::walk(rest, &mut |stmt| {
            let mut effects = stmt.op.effects();
            if let Op::Tile { primitive: Primitive::Gemm(gemm), .. } = &stmt.op
                && gemm.a.buffer == tile
                && cx.is_whole(&gemm.a, Space::Shared)
            {
                effects.remove(0);
                // The waves that share rows of the result each need those rows of A.
                let grid = wave_grid(cx, gemm, cx.waves(), INSTRUCTION, true, |_| true);
                copies = grid.map_or(copies, |[_, columns]| copies.max(columns));
            }
            is_held &= effects.iter().all(|&(buffer, _)| buffer != tile);
        });
        is_held.then(|| bytes(cx, tile) * u64::from(copies))
    }

    /// Tells the user what was given up, if that costs anything.
    pub fn note(&self) -> Option<Diagnostic> {
        let (cx, mut said) = (&self.cx, Vec::new());
        let message = format!(
            "this kernel's tiles do not all fit in the {} bytes of shared memory of {}",
            grouped(cx.target().architecture.shared_bytes.into()),
            cx.target()
        );
        let mut note = Diagnostic::new(cx.kernel.span, message)
            .help("the result is the same, but smaller tiles may be faster");
        for &(tile, what) in &self.done {
            let span = cx.kernel.buffers[tile].span;
            if !said.contains(&(span, what)) {
                said.push((span, what));
                note = note.label(span, what);
            }
        }
        if cx.kernel.threads != self.own_threads {
            note.message +=
                &format!(", and it has {} threads so that its fragments fit in registers", cx.kernel.threads);
        }
        (!said.is_empty() || cx.kernel.threads != self.own_threads).then_some(note)
    }
}
