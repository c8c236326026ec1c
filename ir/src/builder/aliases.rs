//! One tensor that a program gives a kernel function for two of its parameters.
//!
//! Within a workgroup that means what it does in Python. Workgroups have no order, so if the kernel writes the tensor,
//! each must read only what it writes itself.

use std::collections::BTreeMap;

use super::{Array, Builder, Result};
use crate::visit::{self, Effect};
use crate::{BufferId, Diagnostic, Expr, ExprId, Span, Stmt};

pub(super) struct Alias {
    /// How many calls were under way when it was given.
    pub depth: usize,
    buffer: BufferId,
    names: [String; 2],
}

/// Where a workgroup touches one dimension: from an offset that its index decides, between two constants.
type Reach = (BTreeMap<ExprId, i128>, i128, i128);

/// A read or a write of a tensor.
struct Touch {
    buffer: BufferId,
    writes: bool,
    /// Its indices, if it is of one element.
    element: Option<Vec<ExprId>>,
    reach: Vec<Reach>,
    span: Span,
}

impl Touch {
    /// Whether a workgroup reads here only what it writes there.
    fn is_within(&self, write: &Touch) -> bool {
        let is_within =
            |(read, write): (&Reach, &Reach)| read.0 == write.0 && write.1 <= read.1 && read.2 <= write.2;
        let is_placed = write.reach.iter().any(|reach| !reach.0.is_empty());
        self.element.is_some() && self.element == write.element
            || is_placed && self.reach.iter().zip(&write.reach).all(is_within)
    }
}

impl Builder {
    /// Notes that the innermost call has one tensor for two parameters.
    pub fn alias(&mut self, tensor: Array, names: [&str; 2]) {
        let (depth, buffer) = (self.sizes.calls.len(), self.data(tensor).buffer);
        self.aliases.push(Alias { depth, buffer, names: names.map(str::to_owned) });
    }

    fn reach(&mut self, start: ExprId, extent: u32) -> Reach {
        let sum = self.sum(start);
        let mut reach = (BTreeMap::new(), sum.constant, sum.constant + i128::from(extent) - 1);
        for (term, factor) in sum.terms {
            if self.exprs.any(term, |node| matches!(node, Expr::Workgroup(_))) {
                reach.0.insert(term, factor);
            } else {
                let ends = <[i128; 2]>::from(self.range(term)).map(|end| end.saturating_mul(factor));
                (reach.1, reach.2) = (
                    reach.1.saturating_add(ends[0].min(ends[1])),
                    reach.2.saturating_add(ends[0].max(ends[1])),
                );
            }
        }
        reach
    }

    pub(super) fn check_aliases(&mut self, body: &[Stmt]) -> Result<()> {
        if self.aliases.is_empty()
            || self.kernel.grid.clone().into_iter().all(|count| self.range(count).1 <= 1)
        {
            return Ok(());
        }
        let mut touches: Vec<Touch> = Vec::new();
        visit::walk(body, &mut |stmt| {
            let boxes = stmt.op.accesses().map(|access| (access.buffer, &access.indices, None));
            let boxes: Vec<_> = boxes
                .chain(stmt.op.regions().map(|region| (region.buffer, &region.start, Some(&region.extents))))
                .collect();
            let writes = stmt.op.effects().last().is_some_and(|&(_, effect)| effect != Effect::Read);
            for (place, &(buffer, start, extents)) in boxes.iter().enumerate() {
                let each =
                    |(dim, &start)| self.reach(start, extents.map_or(1, |extents: &Vec<u32>| extents[dim]));
                let reach = start.iter().enumerate().map(each).collect();
                let (element, writes) =
                    (extents.is_none().then(|| start.clone()), writes && place + 1 == boxes.len());
                touches.push(Touch { buffer, writes, element, reach, span: stmt.span });
            }
        });
        for Alias { buffer, names: [first, second], .. } in &self.aliases {
            let own = |writes| {
                touches.iter().filter(move |touch| touch.buffer == *buffer && touch.writes == writes)
            };
            let Some(write) = own(true).next() else { continue };
            if let Some(read) = own(false).find(|read| !own(true).any(|write| read.is_within(write))) {
                return Err(Diagnostic::new(read.span, format!("`{first}` and `{second}` are one tensor, and another workgroup may write what this reads"))
                    .label(write.span, "written here")
                    .help("give the function a new tensor from `T.empty` to write"));
            }
        }
        Ok(())
    }
}
