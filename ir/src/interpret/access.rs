//! A workgroup's accesses to single elements, and the faults that they can meet.

use super::memory::Window;
use super::race::{self, Races, Use};
use super::sanitize::Finding;
use super::workgroup::{Fault, Value, Workgroup};
use crate::bind::tuple;
use crate::number::decode_int;
use crate::{Access, BufferId, DType, Space, Stmt};

impl<'a> Workgroup<'a> {
    /// Each thread whose access is not dropped, with the offset of its element.
    pub fn locate(&mut self, access: &Access, active: &[usize]) -> Fault<Vec<(usize, usize)>> {
        let mask = access.mask.map_or(Value::Uniform(1), |mask| self.eval(mask, active));
        let evaluate = |&id| (self.kernel.exprs.dtype(id), self.eval(id, active));
        let indices: Vec<(DType, Value)> = access.indices.iter().map(evaluate).collect();
        let window = &self.windows[access.buffer];
        let mut places = Vec::with_capacity(active.len());
        for &thread in active.iter().filter(|&&thread| mask.at(thread) != 0) {
            let element = indices.iter().map(|(dtype, value)| decode_int(*dtype, value.at(thread)) as i64);
            match window.offset(element.clone()) {
                Some(offset) => places.push((thread, self.own(access.buffer, offset, thread))),
                None if self.kernel.buffers[access.buffer].space == Space::Global => {}
                None => return Err(self.outside(access.buffer, &element.collect::<Vec<_>>())),
            }
        }
        Ok(places)
    }

    /// Starts to look for races between the runs of a body, each of which takes this many threads.
    pub fn open_races(&mut self, body: &'a [Stmt], who: &'static str, threads: usize) {
        let watched =
            self.slice.map_or_else(|| race::written(self.kernel, body), |slice| slice.watched(body));
        self.races.push(Races::new(body, watched, who, threads));
    }

    /// Fails if this use of an element races.
    pub fn record(&mut self, buffer: BufferId, offset: usize, thread: usize, used: Use) -> Fault {
        let clash = |races: &mut Races| {
            let clash = races.record(buffer, offset, thread, used)?;
            Some((races.who, Finding::Race { body: races.body.as_ptr(), buffer, clash }))
        };
        let Some((who, finding)) = self.races.iter_mut().find_map(clash) else { return Ok(()) };
        self.slice.inspect(|slice| slice.finding.set(Some(finding)));
        Err(format!("{who} changes {}, and another uses it", self.element(buffer, offset)))
    }

    /// Checks an access, and moves no value.
    pub fn touch(&mut self, access: &Access, active: &[usize], used: Use) -> Fault {
        let places = self.locate(access, active)?;
        places.into_iter().try_for_each(|(thread, offset)| self.record(access.buffer, offset, thread, used))
    }

    /// Reads an element for a thread, unless that races.
    pub fn load(&mut self, buffer: BufferId, offset: usize, thread: usize) -> Fault<u64> {
        let bits = self.read(buffer, offset)?;
        self.watch("read from", buffer, offset, bits);
        self.record(buffer, offset, thread, Use::Read).map(|()| bits)
    }

    /// Writes an element for a thread, unless that races.
    pub fn store(&mut self, buffer: BufferId, offset: usize, thread: usize, bits: u64) -> Fault {
        if !self.races.is_empty() {
            let changes = self.windows[buffer].read(self.memories, offset) != Some(bits);
            self.record(buffer, offset, thread, Use::Write { changes })?;
        }
        self.windows[buffer].write(self.memories, offset, bits);
        self.watch("written to", buffer, offset, bits);
        self.overlaps[buffer].iter().for_each(|&other| self.memories[self.windows[other].memory].forget());
        Ok(())
    }

    pub fn read(&self, buffer: BufferId, offset: usize) -> Fault<u64> {
        let unwritten = || {
            let since =
                if self.overlaps[buffer].is_empty() { "" } else { " since a tile that overlaps it was" };
            format!("this reads {}, which nothing has written{since}", self.element(buffer, offset))
        };
        // Kernels read padding and mask it away. Zero is one of the things that a device may find there.
        self.windows[buffer].read(self.memories, offset).or(self.slice.map(|_| 0)).ok_or_else(unwritten)
    }

    /// The element at an offset, as a script names it.
    pub fn element(&self, buffer: BufferId, offset: usize) -> String {
        let (Window { shape, strides, .. }, offset) =
            (&self.windows[buffer], (offset / self.copies(buffer)) as u64);
        let indices = shape
            .iter()
            .zip(strides)
            .map(|(extent, stride)| offset.checked_div(*stride).unwrap_or(0) % extent);
        format!("`{}{:?}`", self.kernel.buffers[buffer].name, indices.collect::<Vec<_>>())
    }

    pub fn outside(&self, buffer: BufferId, element: &[i64]) -> String {
        let (name, shape) = (&self.kernel.buffers[buffer].name, tuple(&self.windows[buffer].shape));
        self.slice.inspect(|slice| slice.finding.set(Some(Finding::Outside)));
        format!("`{name}{element:?}` is outside the shape {shape}")
    }
}
