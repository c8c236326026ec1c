//! HIP's graphs, as lists of launches that a stream has captured.

use std::collections::BTreeMap;

use wavetile_runtime::hip as codes;

use super::gpu::{Handle, Prepared, new_handle};
use super::{Failure, Outcome};

type Launches = Vec<Prepared>;

#[derive(Default)]
pub(super) struct Graphs {
    /// By stream.
    captures: BTreeMap<Handle, Launches>,
    /// Those that were captured, and those that can be launched.
    graphs: BTreeMap<Handle, Launches>,
}

impl Graphs {
    pub fn count(&self) -> usize {
        self.graphs.len()
    }

    pub fn capturing(&mut self, stream: Handle) -> Option<&mut Launches> {
        self.captures.get_mut(&stream)
    }

    pub fn launches(&self, graph: Handle) -> Outcome<&Launches> {
        self.graphs.get(&graph).ok_or_else(|| Failure::no_such("graph"))
    }

    pub fn begin(&mut self, stream: Handle) -> Outcome {
        match self.captures.insert(stream, Vec::new()) {
            Some(_) => Err(Failure::invalid("the stream is capturing already")),
            None => Ok(()),
        }
    }

    pub fn end(&mut self, stream: Handle) -> Outcome<Handle> {
        let launches = self.captures.remove(&stream).ok_or_else(|| Failure::no_such("capturing stream"))?;
        Ok(self.add(launches))
    }

    pub fn instantiate(&mut self, graph: Handle) -> Outcome<Handle> {
        Ok(self.add(self.launches(graph)?.clone()))
    }

    fn add(&mut self, launches: Launches) -> Handle {
        let handle = new_handle();
        self.graphs.insert(handle, launches);
        handle
    }

    pub fn update(&mut self, graph: Handle, from: Handle) -> Outcome {
        let launches = self.launches(from)?.clone();
        if launches.len() != self.launches(graph)?.len() {
            return Err(Failure::new(codes::ERROR_GRAPH_UPDATE, "the two graphs differ in shape"));
        }
        self.graphs.insert(graph, launches);
        Ok(())
    }

    pub fn destroy(&mut self, graph: Handle) -> Outcome {
        self.graphs.remove(&graph).map(drop).ok_or_else(|| Failure::no_such("graph"))
    }
}
