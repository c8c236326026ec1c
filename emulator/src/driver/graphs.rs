//! HIP's graphs, as lists of launches that run one after another.

use std::collections::BTreeMap;
use std::ffi::c_int;

use wavetile_runtime::hip as codes;

use super::gpu::{Handle, Prepared, new_handle};
use super::{Failure, Outcome};

type Launches = Vec<Prepared>;

struct Capture {
    launches: Launches,
    mode: c_int,
    is_invalidated: bool,
}

impl Capture {
    fn check(&self) -> Outcome {
        let failure =
            || Failure::new(codes::ERROR_CAPTURE_INVALIDATED, "another call has invalidated the capture");
        if self.is_invalidated { Err(failure()) } else { Ok(()) }
    }
}

#[derive(Default)]
pub(super) struct Graphs {
    /// By stream.
    captures: BTreeMap<Handle, Capture>,
    /// Those that were captured, and those that can be launched.
    graphs: BTreeMap<Handle, Launches>,
}

impl Graphs {
    pub fn count(&self) -> usize {
        self.graphs.len()
    }

    pub fn capturing(&mut self, stream: Handle) -> Outcome<Option<&mut Launches>> {
        self.captures
            .get_mut(&stream)
            .map(|capture| capture.check().map(|()| &mut capture.launches))
            .transpose()
    }

    /// Fails if a stream captures in the global mode, and invalidates that capture.
    pub fn forbid_in_global_capture(&mut self) -> Outcome {
        let mut outcome = Ok(());
        for capture in self.captures.values_mut().filter(|capture| capture.mode == codes::CAPTURE_MODE_GLOBAL)
        {
            capture.is_invalidated = true;
            outcome = Err(Failure::new(codes::ERROR_CAPTURE_UNSUPPORTED, "a stream is being captured"));
        }
        outcome
    }

    pub fn launches(&self, graph: Handle) -> Outcome<&Launches> {
        self.graphs.get(&graph).ok_or_else(|| Failure::no_such("graph"))
    }

    pub fn begin(&mut self, stream: Handle, mode: c_int) -> Outcome {
        match self.captures.insert(stream, Capture { launches: Vec::new(), mode, is_invalidated: false }) {
            Some(_) => Err(Failure::invalid("the stream is capturing already")),
            None => Ok(()),
        }
    }

    pub fn end(&mut self, stream: Handle) -> Outcome<Handle> {
        let capture = self.captures.remove(&stream).ok_or_else(|| Failure::no_such("capturing stream"))?;
        capture.check().map(|()| self.add(capture.launches))
    }

    pub fn instantiate(&mut self, graph: Handle) -> Outcome<Handle> {
        Ok(self.add(self.launches(graph)?.clone()))
    }

    pub fn add(&mut self, launches: Launches) -> Handle {
        let handle = new_handle();
        self.graphs.insert(handle, launches);
        handle
    }

    /// Adds a launch after the nodes `after`, and gives its own node, which is its number from 1.
    pub fn append(&mut self, graph: Handle, after: &[Handle], launch: Prepared) -> Outcome<Handle> {
        let launches = self.graphs.get_mut(&graph).ok_or_else(|| Failure::no_such("graph"))?;
        if !launches.is_empty() && !after.contains(&launches.len()) {
            return Err(Failure::new(codes::ERROR_NOT_SUPPORTED, "the emulator's graphs are single chains"));
        }
        launches.push(launch);
        Ok(launches.len())
    }

    pub fn destroy(&mut self, graph: Handle) -> Outcome {
        self.graphs.remove(&graph).map(drop).ok_or_else(|| Failure::no_such("graph"))
    }
}
