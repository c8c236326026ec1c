//! The nodes that need a kernel of the library. Each is checked, and gives what writes its call.

mod attention;
mod convolution;
mod matmul;
mod norms;

pub use attention::attention;
pub use convolution::{Direction, convolution};
pub use matmul::matmul;
pub use norms::{layer_norm, rms_norm};

use crate::graph::{Id, Node, Operand, Origin};
use crate::status::{Result, require};
use crate::writer::{Callee, Writer};

/// The most workgroups along a grid's second or third axis.
const MAX_GRID: u64 = 65535;
/// The most rows, columns or pixels whose workgroups fit along its first.
const MAX_LENGTH: u64 = 1 << 28;

pub struct Producer {
    pub result: Id,
    /// The terms of each of its sums, if it can split them among workgroups, and otherwise 0.
    pub terms: u64,
    pub call: Box<dyn Fn(&mut Writer) -> Callee>,
}

fn limit(what: &str, count: u64, most: u64) -> Result<()> {
    require!(count <= most, "{what} is {count}, and the most is {most}");
    Ok(())
}

impl Node<'_> {
    fn result(&mut self, field: usize, dims: &[u64]) -> Result<Id> {
        let id = self.output(field, Origin::Result)?;
        self.expect_dims(id, dims).map(|()| id)
    }

    /// An optional output with a number for each row of `dims`, whose last `reduced` axes it drops or keeps as 1.
    fn statistic(&mut self, field: usize, dims: &[u64], reduced: usize) -> Result<Option<Operand>> {
        if !self.fields.has(field) {
            return Ok(None);
        }
        let (id, mut expected) =
            (self.output(field, Origin::Statistic)?, dims[..dims.len() - reduced].to_vec());
        let rank = self.tensor(id).dims.len().clamp(expected.len(), dims.len());
        expected.resize(rank, 1);
        self.expect_dims(id, &expected).map(|()| Some(Operand { id, trailing: dims.len() - rank }))
    }

    fn produce(
        &mut self,
        result: Id,
        terms: u64,
        call: impl Fn(&mut Writer) -> Callee + 'static,
    ) -> Result<()> {
        self.graph.producers.push(Producer { result, terms, call: Box::new(call) });
        Ok(())
    }
}
