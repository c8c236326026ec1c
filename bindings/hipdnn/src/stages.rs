//! Cuts a graph into stages, each of which is one call of the kernel library.
//!
//! ```text
//! conv -> batch norm -> relu -> conv -> add        1. conv, with batch norm and relu as its epilogue
//!                                        ^         2. conv, with add as its epilogue
//!                                     residual     The workspace holds what relu gives.
//! ```
//!
//! Each tensor has a *level*. Producer `p` runs at `2p + 1`, with all that can be computed from one element of its
//! result. What else needs it, such as a broadcast to larger dims, runs at `2p + 2`, and what needs no producer at 0.

use std::sync::Arc;

use crate::elements::Element;
use crate::frame::Frame;
use crate::graph::{Graph, Id, Origin};
use crate::spaces::Space;
use crate::status::{Result, require};
use crate::tensor::{Kind, Tensor, outermost_first};
use crate::writer::{Stage, Writer};

/// Each tensor in the workspace starts at a multiple of this.
const ALIGNMENT: u64 = 256;
/// A sum is split only if its results are too few to fill a device, so this much scratch memory is enough.
const MAX_SCRATCH: u64 = 32 << 20;

pub struct Stages {
    pub graph: Graph,
    pub stages: Vec<Arc<Stage>>,
    /// For each virtual tensor that passes from one stage to another, where it lies in the workspace.
    pub offsets: Vec<Option<u64>>,
    /// The bytes that those take.
    pub least_workspace: u64,
}

fn level(graph: &Graph, id: Id, levels: &mut [Option<usize>]) -> usize {
    let found = levels[id].unwrap_or_else(|| match &graph.origins[id] {
        Origin::Result(producer) => 2 * producer + 1,
        Origin::Statistic(producer) => 2 * producer + 2,
        Origin::Element(Element::Formula { operands, .. }) => {
            let last = operands.iter().map(|operand| level(graph, operand.id, levels)).max().unwrap_or(0);
            let dims = |id: Id| &graph.tensors[id].dims;
            last + usize::from(last % 2 == 1 && dims(id) != dims(graph.producers[last / 2].result))
        }
        _ => 0,
    });
    *levels[id].insert(found)
}

/// The bytes for as many partial sums as the library may want, of 128 terms or more each.
fn scratch_for(results: u64, terms: u64) -> u64 {
    let parts = (terms / 128).min(32).min(MAX_SCRATCH / (4 * results));
    if parts > 1 { parts * 4 * results } else { 0 }
}

/// The stage that computes outputs with the dims of `first`, as one row in the order of its memory.
fn elementwise(mut writer: Writer, first: &Tensor) -> Arc<Stage> {
    let mut frame = Frame::new(&first.dims, &[Vec::new(), outermost_first(first.dims.len(), &first.strides)]);
    writer.store_outputs(&mut frame);
    writer.pass("M", 1);
    writer.pass("N", first.count());
    writer.pass_frame("body", frame, None);
    writer.finish(("for_each", Space::Pointwise), 0)
}

impl Stages {
    pub fn of(bytes: &[u8]) -> Result<Stages> {
        let graph = Graph::read(bytes)?;
        let (ids, mut levels) = (0..graph.tensors.len(), vec![None; graph.tensors.len()]);
        let levels: Vec<usize> = ids.clone().map(|id| level(&graph, id, &mut levels)).collect();
        let mut is_stored: Vec<_> = graph.tensors.iter().map(|tensor| tensor.kind == Kind::Buffer).collect();
        let mut stages = Vec::new();
        // Go from the last stage to the first, since each says which virtual tensors the earlier ones must store.
        for now in (0..=2 * graph.producers.len()).rev() {
            let (mut outputs, mut has_statistics) = (Vec::new(), false);
            for id in ids.clone().filter(|&id| is_stored[id]) {
                match graph.origins[id] {
                    Origin::Element(_) | Origin::Result(_) if levels[id] == now => outputs.push(id),
                    Origin::Statistic(_) if levels[id] == now + 1 => has_statistics = true,
                    _ => {}
                }
            }
            if now % 2 == 0 {
                while let Some(first) = outputs.first().map(|&id| &graph.tensors[id]) {
                    let alike = outputs.extract_if(.., |id| graph.tensors[*id].dims == first.dims).collect();
                    stages.push(elementwise(Writer::new(&graph, &levels, now, alike, &mut is_stored), first));
                }
            } else if has_statistics || !outputs.is_empty() {
                let producer = &graph.producers[now / 2];
                // Split-K adds its partial sums in a second launch, so it is offered only where there is no epilogue.
                let terms = if outputs == [producer.result] { producer.terms } else { 0 };
                let mut writer = Writer::new(&graph, &levels, now, outputs, &mut is_stored);
                let callee = (producer.call)(&mut writer);
                stages
                    .push(writer.finish(callee, scratch_for(graph.tensors[producer.result].count(), terms)));
            }
        }
        require!(!stages.is_empty(), "it computes no tensor that is not virtual");
        stages.reverse();
        let mut least_workspace = 0;
        let place = |(tensor, is_stored): (&Tensor, bool)| {
            (is_stored && tensor.kind == Kind::Virtual).then(|| {
                let bytes = tensor.count() * u64::from(tensor.dtype.bits().div_ceil(8));
                let end = least_workspace + bytes.next_multiple_of(ALIGNMENT);
                std::mem::replace(&mut least_workspace, end)
            })
        };
        let offsets = graph.tensors.iter().zip(is_stored).map(place).collect();
        Ok(Stages { graph, stages, offsets, least_workspace })
    }
}
