//! Where threads meet: barriers and shuffles.

use super::{Builder, MAX_THREADS, Result, Value};
use crate::{Binary, DType, Op, Space};

impl Builder {
    /// Makes the workgroup's threads meet, and see each other's writes. A `partial` barrier may be under a
    /// condition that only some of them meet.
    pub fn barrier(&mut self, partial: bool) -> Result<()> {
        self.need_workgroup("a barrier")?;
        self.kernel.partial_barriers.extend((partial || self.kernel.has_exits).then_some(self.span));
        self.emit(Op::Barrier { global: true })
    }

    /// Says that some threads may skip the rest of the kernel.
    pub fn allow_exit(&mut self) -> Result<()> {
        self.need_kernel("an early exit")?;
        self.kernel.has_exits = true;
        Ok(())
    }

    /// The `value` of the lane that is given, or of the one that `op` makes of this thread's own and it. Where a sum or
    /// a difference is outside the group, a thread keeps its own.
    pub fn shuffle_by(
        &mut self,
        op: Option<Binary>,
        value: Value,
        mut lane: Value,
        width: u32,
    ) -> Result<Value> {
        if let Some(op @ (Binary::Add | Binary::Sub)) = op {
            let own = self.flat_thread().and_then(|thread| self.binary(Binary::Mod, thread, width.into()))?;
            let source = self.binary(op, own, lane)?;
            let wrapped = self.binary(Binary::Mod, source, width.into())?;
            let inside = self.binary(Binary::Eq, source, wrapped)?;
            lane = self.select(inside, source, own)?;
        }
        self.shuffle(value, lane, op == Some(Binary::Xor), width)
    }

    /// `value` combined over each group of `width` threads, in all of them.
    pub fn butterfly(&mut self, op: Binary, mut value: Value, width: u32) -> Result<Value> {
        self.need_workgroup("a reduction over lanes")?;
        let (threads, dtype) = (self.scope_threads(), self.dtype(value));
        if !width.is_power_of_two() || !threads.is_multiple_of(width) {
            return Err(self.error(format!("this combines groups of {width} threads, which must be a power of two that divides the {threads} here")));
        }
        for step in (0..width.ilog2()).rev() {
            let other = self.shuffle(value, (1u32 << step).into(), true, width)?;
            value = self.binary(op, value, other).and_then(|both| self.cast(both, dtype))?;
        }
        Ok(value)
    }

    /// A `uint32` with a bit for each thread of a group of 32 where `holds` is true.
    pub fn ballot(&mut self, holds: Value) -> Result<Value> {
        let lane = self.flat_thread().and_then(|thread| self.binary(Binary::Mod, thread, 32.into()))?;
        let bit = self.cast(holds, DType::Bool).and_then(|holds| self.cast(holds, DType::U32))?;
        let bit = self.binary(Binary::Shl, bit, lane).and_then(|bit| self.cast(bit, DType::U32))?;
        self.butterfly(Binary::Or, bit, 32)
    }

    /// Another thread's `value`: that of `lane`, or with `xor` of this thread's own lane XOR `lane`, within
    /// groups of `width` threads.
    pub fn shuffle(&mut self, value: Value, lane: Value, xor: bool, width: u32) -> Result<Value> {
        self.need_workgroup("a shuffle")?;
        if !width.is_power_of_two() || width > MAX_THREADS {
            return Err(self.error(format!(
                "a shuffle's width must be a power of two up to {MAX_THREADS}, not {width}"
            )));
        }
        if self.in_scope() && !self.scope_threads().is_multiple_of(width) {
            let threads = self.scope_threads();
            return Err(
                self.error(format!("a shuffle of width {width} does not fit in groups of {threads} threads"))
            );
        }
        let lane = self.integer(lane, "a lane")?;
        let (dtype, mut lane) = (self.dtype(value), self.exprs.cast(lane, DType::I32));
        if width <= 32 {
            let value = self.expr(value)?;
            let (result, id) = self.define("", dtype);
            self.kernel.private.insert(result);
            self.kernel.exchanged.insert(result);
            self.emit(Op::Shuffle { result, value, lane, xor, width })?;
            return self.value(id);
        }
        // Not every target's waves are this wide, so the values go through shared memory.
        let count = self.scope_threads().next_multiple_of(width);
        let exchange = self.allocate("exchange", Space::Shared, dtype, &[count.into()])?;
        let thread = self.thread_in_scope();
        self.store(exchange, &[Value::of(thread)], value)?;
        if xor {
            lane = self.exprs.binary(Binary::Xor, lane, thread);
        }
        let group = self.exprs.binary_int(Binary::Div, thread, width);
        let first = self.exprs.binary_int(Binary::Mul, group, width);
        let lane = self.exprs.binary_int(Binary::Mod, lane, width);
        let source = self.exprs.binary(Binary::Add, first, lane);
        let value = self.load(exchange, &[Value::of(source)])?;
        self.note_exchanged(value);
        Ok(value)
    }
}
