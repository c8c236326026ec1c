//! Graph replay: a call's launches are recorded, and then handed to the driver as one.
//!
//! Every call is checked, allocated and packed afresh, which costs a small part of what the driver takes for a
//! launch. A graph is replayed only for a recording that equals its own to the byte, so nothing can be stale.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;

use super::Loaded;
use super::recording::{Launches, Recording};
use crate::driver::{Context, Driver, Graphs, Handle};
use crate::stream::{Fence, Queue};
use crate::{ErrorKind, Result};

/// How many graphs a function keeps. One would not do: while the caller holds a result, the next gets another address.
const KEPT: usize = 8;

/// The graphs of one function.
pub(super) struct GraphCache {
    /// Before `loaded`, so that the graphs go while their code is there.
    state: Mutex<State>,
    loaded: Arc<Loaded>,
    /// Which of the module's functions.
    function: usize,
}

#[derive(Default)]
struct State {
    /// The most recently used comes first.
    graphs: VecDeque<Graph>,
    /// Recent calls that got no graph, by their streams' ids. Where none can be updated, a call earns one by coming again.
    passed_over: VecDeque<(u64, Launches)>,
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

fn graphs(driver: &dyn Driver) -> &dyn Graphs {
    driver.graphs().expect("a call records only where there are graphs")
}

impl GraphCache {
    pub fn new(loaded: &Arc<Loaded>, function: usize) -> GraphCache {
        GraphCache { state: Mutex::default(), loaded: loaded.clone(), function }
    }

    pub fn launch(&self, mut recording: Recording, queue: &Arc<Queue>) -> Result<()> {
        let launches = std::mem::take(&mut recording.launches);
        if launches.is_empty() {
            return Ok(());
        }
        let mut state = self.state.lock();
        let known =
            state.graphs.iter().position(|graph| graph.queue == queue.id && graph.launches == launches);
        let graph = match known.and_then(|at| state.graphs.remove(at)) {
            Some(graph) => graph,
            None => match self.make(&mut state, &launches, queue)? {
                Some(graph) => graph,
                None => {
                    let outcome = self.launch_each(&launches, &recording, queue);
                    state.passed_over.truncate(KEPT - 1);
                    state.passed_over.push_front((queue.id, launches));
                    return outcome;
                }
            },
        };
        state.graphs.push_front(graph);
        let graph = &mut state.graphs[0];
        let ticket =
            queue.submit(&recording.touched, |driver| graphs(driver).launch_graph(graph.raw, queue.raw))?;
        self.loaded.uses.note(queue, ticket, false);
        graph.last_launch = Some(queue.fence(false)?);
        Ok(())
    }

    fn launch_each(&self, launches: &Launches, recording: &Recording, queue: &Arc<Queue>) -> Result<()> {
        // A launch that is refused must not lose the record of those before it.
        let mut outcome = Ok(());
        let ticket = queue.submit(&recording.touched, |driver| {
            let mut dispatches = launches.dispatches(&self.loaded.functions[self.function]);
            outcome = dispatches.try_for_each(|dispatch| driver.launch(&dispatch, queue.raw));
            Ok(())
        })?;
        self.loaded.uses.note(queue, ticket, false);
        // Passing the outcome through the context marks the device if it was a fault.
        queue.context.run(|_| outcome)
    }

    /// A graph of these launches, if they are to have one: a new one, or the one that has gone unused the longest.
    fn make(&self, state: &mut State, launches: &Launches, queue: &Queue) -> Result<Option<Graph>> {
        let context = &queue.context;
        let has_recurred =
            || state.passed_over.iter().any(|(id, known)| (*id, known) == (queue.id, launches));
        if !context.run(|driver| Ok(graphs(driver).can_update()))? && !has_recurred() {
            return Ok(None);
        }
        let mut oldest = None;
        if let Some(graph) = state.graphs.get(KEPT - 1) {
            graph.wait()?;
            oldest = state.graphs.pop_back();
        }
        let dispatches: Vec<_> = launches.dispatches(&self.loaded.functions[self.function]).collect();
        let mut recorder = || {
            let recorder = state.recorder.take().map_or_else(|| Queue::new(context, None), Ok)?;
            Ok(state.recorder.insert(recorder).raw)
        };
        let made = context.run(|driver| {
            let graphs = graphs(driver);
            let template = graphs.describe(&dispatches, &mut recorder)?;
            let (launches, queue) = (launches.clone(), queue.id);
            let graph = match oldest.filter(|graph| graphs.update_graph(graph.raw, template)) {
                Some(mut graph) => {
                    (graph.launches, graph.queue) = (launches, queue);
                    Ok(graph)
                }
                None => graphs.create_graph(template).map(|raw| Graph {
                    context: context.clone(),
                    raw,
                    launches,
                    queue,
                    last_launch: None,
                }),
            };
            graphs.destroy_template(template).and(graph)
        });
        // A graph only saves time. Another thread may have spoilt the capture, and a launch that is itself wrong
        // fails again when it is made.
        Ok(made.ok())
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
