//! Graph replay: a call's launches are recorded, and then handed to the driver as one.
//!
//! Every call is checked, allocated and packed afresh, which costs a small part of what the driver takes for a
//! launch. A graph is replayed only for a record that equals its own to the byte, so nothing can be stale.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;

use super::execute::Spare;
use super::{Choice, Loaded};
use crate::driver::{Arguments, Context, Driver, Graphs, Handle, Packed};
use crate::memory::Block;
use crate::stream::{Fence, Queue};
use crate::{ErrorKind, Result};

/// The graphs that a function keeps. Results that the caller holds for a while make a few addresses alternate.
const KEPT: usize = 8;

/// The graphs of one function.
pub(super) struct Replays {
    pub are_possible: bool,
    /// Before `loaded`, so that the graphs go while their code is there.
    state: Mutex<State>,
    loaded: Arc<Loaded>,
}

#[derive(Default)]
struct State {
    /// The most recently used comes first.
    graphs: VecDeque<Graph>,
    /// A stream that only captures, so that no other thread's work is caught.
    recorder: Option<Arc<Queue>>,
}

struct Graph {
    context: Arc<Context>,
    raw: Handle,
    launches: Launches,
    /// The id of its stream. A driver would make one graph's launches on two streams take turns.
    queue: u64,
    last_launch: Option<Fence>,
}

/// Launches, with their arguments end to end.
#[derive(Default, PartialEq)]
struct Launches {
    /// Each with how many `bytes` and `offsets` it has.
    list: Vec<(Choice, usize, usize)>,
    bytes: Vec<u8>,
    offsets: Vec<usize>,
}

/// A call's launches so far, and the memory that they need.
#[derive(Default)]
pub(super) struct Recording {
    launches: Launches,
    /// With whether it is written.
    touched: Vec<(Block, bool)>,
    /// Scratch memory past its last launch. It cannot go back to the pool until the graph is enqueued.
    pub spare: Spare,
}

impl Launches {
    fn iter(&self) -> impl Iterator<Item = (Choice, Arguments<'_>)> {
        let (mut bytes, mut offsets) = (&self.bytes[..], &self.offsets[..]);
        self.list.iter().map(move |&(choice, length, count)| {
            let arguments = (&bytes[..length], &offsets[..count]);
            (bytes, offsets) = (&bytes[length..], &offsets[count..]);
            (choice, arguments)
        })
    }
}

impl Recording {
    pub fn add<'a>(
        &mut self,
        choice: Choice,
        arguments: &Packed,
        touched: impl Iterator<Item = (&'a Block, bool)>,
    ) {
        self.launches.list.push((choice, arguments.bytes.len(), arguments.offsets.len()));
        self.launches.bytes.extend_from_slice(&arguments.bytes);
        self.launches.offsets.extend_from_slice(&arguments.offsets);
        self.touched.extend(touched.map(|(memory, writes)| (memory.clone(), writes)));
    }
}

impl Drop for Recording {
    /// The pool hands out first what it got last, so the next call finds the same addresses.
    fn drop(&mut self) {
        self.spare.0.clear();
        while self.touched.pop().is_some() {}
    }
}

fn graphs(driver: &dyn Driver) -> &dyn Graphs {
    driver.graphs().expect("a call records only where there are graphs")
}

impl Replays {
    pub fn new(loaded: &Arc<Loaded>) -> Replays {
        let are_possible = loaded.device.context().run(|driver| Ok(driver.graphs().is_some())) == Ok(true);
        Replays { are_possible, state: Mutex::default(), loaded: loaded.clone() }
    }

    pub fn launch(&self, mut recording: Recording, queue: &Arc<Queue>) -> Result<()> {
        let launches = std::mem::take(&mut recording.launches);
        if launches.list.is_empty() {
            return Ok(());
        }
        let mut state = self.state.lock();
        let known =
            state.graphs.iter().position(|graph| graph.queue == queue.id && graph.launches == launches);
        let graph = match known.and_then(|at| state.graphs.remove(at)) {
            Some(graph) => graph,
            None => self.capture(&mut state, launches, queue)?,
        };
        state.graphs.push_front(graph);
        let graph = &mut state.graphs[0];
        let ticket =
            queue.submit(&recording.touched, |driver| graphs(driver).launch_graph(graph.raw, queue.raw))?;
        self.loaded.uses.note(queue, ticket, false);
        graph.last_launch = Some(queue.fence(false)?);
        Ok(())
    }

    /// A graph of these launches: a new one, or the one that has gone unused the longest.
    fn capture(&self, state: &mut State, launches: Launches, queue: &Queue) -> Result<Graph> {
        let context = &queue.context;
        let recorder = state.recorder.take().map_or_else(|| Queue::new(context, None), Ok)?;
        let recorder = state.recorder.insert(recorder).raw;
        let mut oldest = None;
        if let Some(graph) = state.graphs.get(KEPT - 1) {
            graph.wait()?;
            oldest = state.graphs.pop_back();
        }
        context.run(|driver| {
            let graphs = graphs(driver);
            graphs.begin_capture(recorder)?;
            let launch =
                |(choice, arguments)| driver.launch(&self.loaded.dispatch(choice, arguments), recorder);
            let recorded = launches.iter().try_for_each(launch);
            let capture =
                graphs.end_capture(recorder).map_err(|error| recorded.clone().err().unwrap_or(error))?;
            let graph = recorded.and_then(|()| {
                match oldest.filter(|graph| graphs.update_graph(graph.raw, capture).is_ok()) {
                    Some(mut graph) => {
                        (graph.launches, graph.queue) = (launches, queue.id);
                        Ok(graph)
                    }
                    None => {
                        let raw = graphs.create_graph(capture)?;
                        Ok(Graph {
                            context: context.clone(),
                            raw,
                            launches,
                            queue: queue.id,
                            last_launch: None,
                        })
                    }
                }
            });
            graphs.destroy_capture(capture).and(graph)
        })
    }
}

impl Graph {
    fn wait(&self) -> Result<()> {
        self.last_launch.iter().try_for_each(Fence::wait)
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        if self.wait().err().is_none_or(|error| error.kind() == ErrorKind::Fault) {
            self.context.dispose(|driver| graphs(driver).destroy_graph(self.raw));
        }
    }
}
