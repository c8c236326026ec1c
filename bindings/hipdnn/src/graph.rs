//! A serialised graph, read and checked: for each tensor, what computes it.
//!
//! Names are checked for damage and then dropped, so no text of a graph reaches a kernel.

use wavetile::DType;

use crate::elements::{self, Element};
use crate::producers::{self, Producer};
use crate::status::{Result, failure, require};
use crate::tensor::{self, Kind, Tensor};
use crate::wire::Table;

/// The revision of the engine plugin API whose graphs this reads.
const REVISION: [u32; 3] = [1, 4, 0];
const MAX_NODES: usize = 64;
const MAX_TENSORS: usize = 256;

/// A tensor, by its place in the graph.
pub type Id = usize;

#[derive(Default)]
pub struct Graph {
    pub tensors: Vec<Tensor>,
    /// For each tensor.
    pub origins: Vec<Origin>,
    pub producers: Vec<Producer>,
}

pub enum Origin {
    /// No node has named it yet.
    Unused,
    Input,
    Element(Element),
    /// What the producer with this number hands to its epilogue.
    Result(usize),
    /// What it stores by the way, such as a norm's means.
    Statistic(usize),
}

impl Graph {
    pub fn read(bytes: &[u8]) -> Result<Graph> {
        let root = Table::root(bytes)?;
        let (_, tensors, nodes) = (root.text(0)?, root.tables(4)?, root.tables(5)?);
        require!(nodes.len() <= MAX_NODES, "it has {} nodes, and the most is {MAX_NODES}", nodes.len());
        require!(tensors.len() <= MAX_TENSORS, "it has more than {MAX_TENSORS} tensors");
        let mut graph = Graph::default();
        for table in tensors {
            let table = table?;
            let uid: i64 = table.get(0)?;
            require!(graph.tensors.iter().all(|other| other.uid != uid), "two tensors have uid {uid}");
            graph.tensors.push(Tensor::read(&table).map_err(|why| why.about(format_args!("tensor {uid}")))?);
            graph.origins.push(Origin::Unused);
        }
        let compute_type = root.get(1)?;
        for (number, node) in nodes.enumerate() {
            graph.add(&node?, compute_type).map_err(|why| why.about(format_args!("node {number}")))?;
        }
        require!(!root.get::<bool>(7)?, "its shapes may be overridden when it runs");
        let [major, minor, patch] = root.get(8)?;
        require!([major, minor, patch] <= REVISION, "it needs plugin API {major}.{minor}.{patch}");
        Ok(graph)
    }

    fn add(&mut self, table: &Table, default_type: u8) -> Result<()> {
        let (_, tag) = (table.text(0)?, table.get::<u8>(2)?);
        require!(tag != 0, "it has no operation");
        let fields = table.table(3)?;
        table.has_only(4)?;
        let compute_type = Some(table.get(1)?).filter(|&code| code != 0).unwrap_or(default_type);
        let compute_type = if compute_type == 0 { DType::F32 } else { tensor::dtype(compute_type)? };
        let node = &mut Node { graph: self, fields, compute_type };
        if tag != 2 {
            node.computes_floats()?;
        }
        match tag {
            1 | 8 => elements::batch_norm(node, tag == 8),
            2 => elements::pointwise(node),
            5 => producers::convolution(node, producers::Direction::Forward),
            6 => producers::convolution(node, producers::Direction::DataGradient),
            7 => producers::convolution(node, producers::Direction::WeightGradient),
            9 => producers::matmul(node),
            10 => producers::rms_norm(node),
            11 => producers::layer_norm(node),
            12 => producers::attention(node),
            _ => Err(failure!(NotApplicable, "operation {tag} of `NodeAttributes` is not supported")),
        }
    }
}

/// A node that is being added to a graph.
pub struct Node<'a> {
    pub graph: &'a mut Graph,
    /// Its operation's attributes.
    pub fields: Table<'a>,
    pub compute_type: DType,
}

impl Node<'_> {
    /// Everything is computed in `float32`, which serves for the narrower floats too.
    pub fn computes_floats(&self) -> Result<()> {
        require!(is_float(self.compute_type), "computing in {} is not supported", self.compute_type);
        Ok(())
    }

    pub fn tensor(&self, id: Id) -> &Tensor {
        &self.graph.tensors[id]
    }

    fn find(&self, field: usize) -> Result<Id> {
        let uid: i64 = self.fields.get(field)?;
        let found = self.graph.tensors.iter().position(|tensor| tensor.uid == uid);
        found.ok_or_else(|| failure!(NotApplicable, "the graph has no tensor {uid}"))
    }

    pub fn input(&mut self, field: usize) -> Result<Id> {
        let id = self.find(field)?;
        if let Origin::Unused = self.graph.origins[id] {
            let Tensor { uid, kind, .. } = self.tensor(id);
            require!(*kind != Kind::Virtual, "tensor {uid} is virtual, and no earlier node computes it");
            self.graph.origins[id] = Origin::Input;
        }
        Ok(id)
    }

    pub fn optional_input(&mut self, field: usize) -> Result<Option<Id>> {
        self.fields.has(field).then(|| self.input(field)).transpose()
    }

    pub fn scalar(&mut self, field: usize, name: &str) -> Result<Id> {
        let id = self.input(field)?;
        require!(self.tensor(id).count() == 1, "`{name}` must have one element");
        Ok(id)
    }

    /// Inputs that are multiplied as matrices, and so lie in memory and have one type.
    pub fn factors<const N: usize>(&mut self, fields: [usize; N]) -> Result<[Id; N]> {
        let mut ids = [0; N];
        for (at, field) in fields.into_iter().enumerate() {
            ids[at] = self.input(field)?;
            let (Tensor { uid, dtype, kind, .. }, first) = (self.tensor(ids[at]), self.tensor(ids[0]).dtype);
            require!(matches!(kind, Kind::Buffer | Kind::Virtual), "tensor {uid} cannot be passed by value");
            require!(is_float(*dtype), "tensor {uid} holds {dtype}, and not float32, float16 or bfloat16");
            require!(*dtype == first, "it multiplies {first} by {dtype}");
        }
        Ok(ids)
    }

    /// Claims an output. The node's inputs come first, so that none can be its own.
    pub fn output(&mut self, field: usize, origin: impl FnOnce(usize) -> Origin) -> Result<Id> {
        let id = self.find(field)?;
        let tensor @ Tensor { uid, kind, .. } = self.tensor(id);
        require!(matches!(self.graph.origins[id], Origin::Unused), "it writes tensor {uid}, which is in use");
        require!(matches!(kind, Kind::Buffer | Kind::Virtual), "it writes tensor {uid}, a scalar by value");
        require!(!tensor.overlaps_itself(), "it writes tensor {uid}, whose strides make elements overlap");
        self.graph.origins[id] = origin(self.graph.producers.len());
        Ok(id)
    }

    pub fn expect_dims(&self, id: Id, expected: &[u64]) -> Result<()> {
        let Tensor { uid, dims, .. } = self.tensor(id);
        require!(dims == expected, "tensor {uid} has dims {dims:?}, and should have {expected:?}");
        Ok(())
    }

    /// Checks that an operand repeats to fill these dims.
    pub fn expect_broadcast(&self, operand: Operand, to: &[u64]) -> Result<()> {
        let Tensor { uid, dims, .. } = self.tensor(operand.id);
        let mut wanted = to.iter().rev().skip(operand.trailing);
        let fits = |extent: &u64| wanted.next() == Some(extent) || *extent == 1;
        require!(
            dims.iter().rev().all(fits),
            "tensor {uid} has dims {dims:?}, which do not broadcast to {to:?}"
        );
        Ok(())
    }
}

fn is_float(dtype: DType) -> bool {
    matches!(dtype, DType::F32 | DType::F16 | DType::BF16)
}

/// A tensor that is read an element at a time. Its last axis lines up with the reader's, but for `trailing` more.
#[derive(Clone, Copy, PartialEq)]
pub struct Operand {
    pub id: Id,
    pub trailing: usize,
}

impl From<Id> for Operand {
    fn from(id: Id) -> Operand {
        Operand { id, trailing: 0 }
    }
}
