//! Which thread and workgroup this is, and where threads meet.

use wavetile_ir::Binary;

use super::{Builder, Operand, Value};

impl Builder {
    /// The thread's index along the first dimension of its workgroup.
    #[track_caller]
    pub fn thread(&self) -> Value<'_> {
        self.thread_along(0)
    }

    /// The same along any of the three.
    #[track_caller]
    pub fn thread_along(&self, dim: usize) -> Value<'_> {
        self.value(|inner| inner.thread(dim))
    }

    /// How many threads the workgroup has along a dimension.
    #[track_caller]
    pub fn threads_along(&self, dim: usize) -> usize {
        self.make(|inner| inner.thread_extent(dim)).unwrap_or(1) as usize
    }

    /// The workgroup's index along a dimension of the grid.
    #[track_caller]
    pub fn workgroup(&self, dim: usize) -> Value<'_> {
        self.value(|inner| Ok(inner.workgroup(dim)?.0))
    }

    /// How many workgroups the grid has along a dimension.
    #[track_caller]
    pub fn workgroups(&self, dim: usize) -> Value<'_> {
        self.value(|inner| Ok(inner.workgroup(dim)?.1))
    }

    /// The threads in a wave of the target.
    pub fn wave_size(&self) -> usize {
        self.target().wave_size() as usize
    }

    /// The thread's wave.
    #[track_caller]
    pub fn wave(&self) -> Value<'_> {
        self.value(|inner| inner.flat_thread()).floor_div(self.wave_size())
    }

    /// The thread's lane in its wave.
    #[track_caller]
    pub fn lane(&self) -> Value<'_> {
        self.value(|inner| inner.flat_thread()) % self.wave_size()
    }

    /// Makes all the threads of the workgroup, or of the scope, meet. The compiler adds the barriers that memory needs.
    #[track_caller]
    pub fn sync_threads(&self) {
        self.make(|inner| inner.barrier(false));
    }

    /// The same, under a condition that only some of them meet.
    #[track_caller]
    pub fn sync_some_threads(&self) {
        self.make(|inner| inner.barrier(true));
    }

    /// Makes the whole grid meet, by ending the launch and starting another. Tiles and variables keep their contents.
    #[track_caller]
    pub fn sync_grid(&self) {
        self.make(|inner| inner.grid_barrier());
    }

    /// Asks that this many workgroups of the kernel fit on a compute unit.
    #[track_caller]
    pub fn occupancy(&self, workgroups: u32) {
        self.make(|inner| inner.residency(workgroups));
    }
}

macro_rules! shuffles {
    ($($name:ident($lane:ident) $op:expr, $doc:literal;)*) => {
        impl<'b> Value<'b> {$(
            #[doc = $doc]
            #[track_caller]
            pub fn $name(self, $lane: impl Operand, width: u32) -> Value<'b> {
                let (value, lane) = (self.builder.constant(self).inner, $lane.size(self.builder));
                self.builder.value(|inner| inner.shuffle_by($op, value, lane, width))
            }
        )*}
    };
}

macro_rules! butterflies {
    ($($name:ident $op:ident, $doc:literal;)*) => {
        impl<'b> Value<'b> {$(
            #[doc = $doc]
            #[track_caller]
            pub fn $name(self, width: u32) -> Value<'b> {
                let value = self.builder.constant(self).inner;
                self.builder.value(|inner| inner.butterfly(Binary::$op, value, width))
            }
        )*}
    };
}

butterflies! {
    shuffle_sum Add, "The sum over each group of `width` threads, in all of them. Each must take part.";
    shuffle_max Max, "Their maximum.";
    shuffle_min Min, "Their minimum.";
    shuffle_and And, "The bits that they all have.";
    shuffle_or Or, "The bits that any of them has.";
}

impl<'b> Value<'b> {
    /// A `u32` with a bit for each thread of a group of 32 where this is true. Each must take part.
    #[track_caller]
    pub fn ballot(self) -> Value<'b> {
        let holds = self.builder.constant(self).inner;
        self.builder.value(|inner| inner.ballot(holds))
    }
}

shuffles! {
    shuffle(lane) None, "The value that another lane has, in groups of `width` threads.";
    shuffle_xor(mask) Some(Binary::Xor), "That of this lane XOR `mask`.";
    shuffle_up(delta) Some(Binary::Sub), "That of an earlier lane, or this one's own if the group has none.";
    shuffle_down(delta) Some(Binary::Add), "That of a later lane, or this one's own if the group has none.";
}
