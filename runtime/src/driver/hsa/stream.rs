//! A stream, made of a hardware queue for kernels and of ROCR's copies, which no queue orders.
//!
//! Signals chain the two. A copy waits for the signals at the stream's end, and the next kernel waits behind a
//! barrier for the copy's. Kernels in a row need no signal at all.

use std::collections::VecDeque;
use std::ptr::null;
use std::sync::Arc;

use super::agent::{Agent, Signal};
use super::ring::{Kernel, Ring};
use crate::driver::Dispatch;
use crate::{ErrorKind, Result};

/// An address, and whose memory it is.
#[derive(Clone, Copy)]
pub(super) enum Side {
    Host(u64),
    Device(u64),
}

pub(super) struct Stream {
    /// Made for the first packet, since a GPU has few queues and many streams only copy.
    ring: Option<Ring>,
    agent: Arc<Agent>,
    /// What later work must follow, beside the kernels in the queue.
    last: Vec<Arc<Signal>>,
    /// If kernels were launched since the last marker, the signals that their barriers read.
    unmarked: Option<Vec<Arc<Signal>>>,
    /// The signal of each marker and copy that is not known to be done, with those that it keeps alive.
    pending: VecDeque<(Arc<Signal>, Vec<Arc<Signal>>)>,
}

impl Stream {
    pub fn new(agent: &Arc<Agent>) -> Stream {
        Stream {
            ring: None,
            agent: agent.clone(),
            last: Vec::new(),
            unmarked: None,
            pending: VecDeque::new(),
        }
    }

    fn ring(&mut self) -> Result<&mut Ring> {
        let ring = self.ring.take().map_or_else(|| Ring::new(&self.agent), Ok)?;
        Ok(self.ring.insert(ring))
    }

    /// Makes `signal` the end of the stream.
    fn end_with(&mut self, signal: &Arc<Signal>) {
        let mut kept = std::mem::replace(&mut self.last, vec![signal.clone()]);
        kept.extend(self.unmarked.take().into_iter().flatten());
        while self.pending.pop_front_if(|(signal, _)| signal.has_passed()).is_some() {}
        self.pending.push_back((signal.clone(), kept));
    }

    /// A signal behind all the work so far, from a packet, which therefore has a time.
    pub fn mark(&mut self) -> Result<Arc<Signal>> {
        let (queue, after) = (self.ring()?.id(), self.last.clone());
        let signal = Signal::new(&self.agent, queue)?;
        self.ring()?.barrier(&after, Some(&signal))?;
        self.end_with(&signal);
        Ok(signal)
    }

    /// Signals that between them lie behind all the work so far.
    pub fn frontier(&mut self) -> Result<Vec<Arc<Signal>>> {
        if self.unmarked.is_some() {
            self.mark()?;
        }
        self.last.retain(|signal| !signal.has_passed());
        Ok(self.last.clone())
    }

    pub fn follow(&mut self, signals: Vec<Arc<Signal>>) {
        self.last.retain(|signal| !signal.has_passed());
        self.last.extend(signals);
    }

    pub fn launch(&mut self, kernel: &Kernel, dispatch: &Dispatch) -> Result<()> {
        if !self.ring()?.has_room_for(kernel) {
            let marker = self.mark()?;
            self.ring()?.turn(marker)?;
        }
        let ring = self.ring.as_mut().expect("it was just made");
        ring.barrier(&self.last, None)?;
        self.unmarked.get_or_insert_default().append(&mut self.last);
        ring.launch(kernel, dispatch)
    }

    pub fn copy(&mut self, from: Side, to: Side, bytes: u64) -> Result<()> {
        if bytes == 0 {
            return Ok(());
        }
        let after: Vec<_> = self.frontier()?.iter().map(|signal| signal.raw).collect();
        let [(from, source), (to, target)] = [from, to].map(|side| match side {
            Side::Host(address) => (address, self.agent.cpu),
            Side::Device(address) => (address, self.agent.gpu),
        });
        let (done, count) = (Signal::new(&self.agent, 0)?, after.len() as u32);
        let after = if after.is_empty() { null() } else { after.as_ptr() };
        call!(
            self.agent.api,
            "copying",
            async_copy(to as _, target, from as _, source, bytes as usize, count, after, done.raw)
        )?;
        self.end_with(&done);
        Ok(())
    }

    /// Waits until nothing of this stream's is in use. A fault ends its work too.
    pub fn retire(&mut self) -> Result<()> {
        if self.agent.is_forked() || self.agent.check().is_err() {
            return Ok(());
        }
        let limit = *self.agent.timeout.lock();
        let waited =
            self.frontier().and_then(|_| self.pending.iter().try_for_each(|(signal, _)| signal.wait(limit)));
        waited.or_else(|error| if error.kind() == ErrorKind::Fault { Ok(()) } else { Err(error) })
    }
}
