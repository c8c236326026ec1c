//! Writes a stage's script: functions that load, compute and store one element, and the call that takes them.
//!
//! ```python
//! @T.autotune(configs=[{"tiles": dict(tiles, split_k=1)} for tiles in matmul.SPLITS])
//! @T.program
//! def fused_product(t0: T.Tensor([8, 32], T.float16), t1: ..., t2: ..., t3: ..., tiles):
//!     def f0(value, i0, i1, *_):
//!         v0 = T.float32(value)
//!         v1 = t2[i1]
//!         v2 = T.float16(FORMULAS["ADD"](T.float32(v0), T.float32(v1)))
//!         t3[i0, i1] = v2
//!     matmul.product(t0, t1, f0, (False, False), **tiles)
//! ```

use crate::elements::Element;
use crate::frame::Frame;
use crate::graph::{Graph, Id, Operand, Origin};
use crate::tensor::{Axis, Kind};

/// An expression's depth is limited, so a chain of this many nodes ends in a variable.
const MAX_CHAIN: usize = 12;

/// A call of the library, which also takes each configuration in `space`.
pub struct LibraryCall {
    pub function: &'static str,
    pub arguments: String,
    pub space: Space,
}

/// The name of one of the library's tuning spaces.
#[derive(Clone, Copy)]
pub enum Space {
    Plain(&'static str),
    /// Its tiles are `block_m` by `block_n` results.
    Product(&'static str),
    /// It has `split_k` too.
    Split(&'static str),
}

/// A parameter of a script: some view of a tensor, or a scalar if it has no axes.
#[derive(PartialEq)]
pub struct Argument {
    pub id: Id,
    pub shape: Vec<u64>,
    pub strides: Vec<u64>,
}

pub struct Stage {
    /// What follows `operations.py`.
    pub script: String,
    pub arguments: Vec<Argument>,
    /// The most scratch memory that its tuning may use.
    pub scratch: u64,
}

pub fn truth(value: bool) -> &'static str {
    if value { "True" } else { "False" }
}

pub fn number(value: f32) -> String {
    format!("float(\"{:?}\")", f64::from(value))
}

pub struct Writer<'a> {
    graph: &'a Graph,
    levels: &'a [usize],
    level: usize,
    outputs: Vec<Id>,
    /// Which tensors lie in memory. Reading one adds it.
    is_stored: &'a mut [bool],
    arguments: Vec<Argument>,
    functions: Vec<String>,
    /// Of the epilogue: 1 for each node, and 2 for each tensor as large as the result.
    weight: usize,
}

impl<'a> Writer<'a> {
    pub fn new(
        graph: &'a Graph,
        levels: &'a [usize],
        level: usize,
        outputs: Vec<Id>,
        is_stored: &'a mut [bool],
    ) -> Self {
        Writer {
            graph,
            levels,
            level,
            outputs,
            is_stored,
            arguments: Vec::new(),
            functions: Vec::new(),
            weight: 0,
        }
    }

    /// The name of a tensor's memory, seen with these axes.
    pub fn view(&mut self, id: Id, axes: &[Axis]) -> String {
        let (shape, mut strides): (Vec<u64>, Vec<u64>) = axes.iter().copied().unzip();
        // An axis of one element gets the stride that a contiguous tensor would have.
        for at in (0..shape.len()).rev().filter(|&at| shape[at] == 1) {
            strides[at] = shape.get(at + 1).map_or(1, |inner| inner * strides[at + 1]);
        }
        let argument = Argument { id, shape, strides };
        self.is_stored[id] = true;
        let known = self.arguments.iter().position(|other| *other == argument);
        let place = known.unwrap_or(self.arguments.len());
        self.arguments.extend(known.is_none().then_some(argument));
        format!("t{place}")
    }

    fn element(&mut self, frame: &Frame, operand: Operand, is_written: bool) -> String {
        let (axes, places) = frame.access(&self.graph.tensors[operand.id], operand.trailing, is_written);
        format!("{}[{}]", self.view(operand.id, &axes), places.join(", "))
    }

    /// The name of a tensor's element, in its own type. A virtual tensor is rounded to that too.
    fn named(&mut self, frame: &mut Frame, operand: Operand) -> String {
        if let Some(known) = frame.known(operand) {
            return known;
        }
        let (tensor, level) = (&self.graph.tensors[operand.id], self.levels[operand.id]);
        let is_inline = level == self.level || (level % 2 == 0 && tensor.kind == Kind::Virtual);
        let (dtype, mut chain) = (tensor.dtype, 0);
        let value = match (tensor.kind, &self.graph.origins[operand.id]) {
            (Kind::Constant(value), _) => format!("T.float32({})", number(value as f32)),
            (Kind::Scalar, _) => self.view(operand.id, &[]),
            (_, Origin::Element(Element::Index { trailing })) if is_inline => {
                let is_flat = tensor.dims[tensor.dims.len() - 1 - trailing] == 1;
                let place = frame.place(trailing + operand.trailing).filter(|_| !is_flat);
                format!("T.{dtype}({})", place.as_deref().unwrap_or("0"))
            }
            (_, Origin::Element(Element::Formula { name, operands, settings })) if is_inline => {
                let shifted =
                    |inner: &Operand| Operand { trailing: inner.trailing + operand.trailing, ..*inner };
                let mut arguments: Vec<_> =
                    operands.iter().map(|inner| self.value(frame, shifted(inner))).collect();
                arguments.extend(settings.iter().map(|setting| setting.map_or("None".into(), number)));
                let value = format!("T.{dtype}(FORMULAS[\"{name}\"]({}))", arguments.join(", "));
                chain = operands.iter().map(|inner| frame.chain(shifted(inner)) + 1).max().unwrap_or(0)
                    % MAX_CHAIN;
                self.weight += 1;
                if chain == 0 { format!("T.alloc_var(T.{dtype}, init={value})") } else { value }
            }
            _ => self.element(frame, operand, false),
        };
        frame.name(operand, &value, chain)
    }

    /// A tensor's element as a `float32`, computed here or else loaded.
    pub fn value(&mut self, frame: &mut Frame, operand: Operand) -> String {
        format!("T.float32({})", self.named(frame, operand))
    }

    /// Stores an element, unless the tensor is virtual and no later stage reads it.
    pub fn store(&mut self, frame: &mut Frame, operand: Operand, value: &str) {
        if self.is_stored[operand.id] {
            let element = self.element(frame, operand, true);
            frame.add(format!("{element} = {value}"));
        }
    }

    pub fn store_outputs(&mut self, frame: &mut Frame) {
        for id in self.outputs.clone() {
            let value = self.named(frame, id.into());
            self.store(frame, id.into(), &value);
        }
    }

    /// Adds a function, and gives its name.
    pub fn define(&mut self, frame: Frame, parameters: &str, returned: &str) -> String {
        let name = format!("f{}", self.functions.len());
        self.functions.push(frame.function(&name, parameters, returned));
        name
    }

    /// The function that takes each `value` of the producer, makes its `result` of that, and stores the outputs.
    pub fn epilogue(
        &mut self,
        mut frame: Frame,
        result: impl FnOnce(&mut Self, &mut Frame) -> String,
    ) -> String {
        let (id, value) = (self.graph.producers[self.level / 2].result, result(self, &mut frame));
        frame.name(id.into(), &format!("T.{}({value})", self.graph.tensors[id].dtype), 0);
        let before = self.arguments.len();
        self.store_outputs(&mut frame);
        let is_large =
            |argument: &&Argument| argument.shape.iter().product::<u64>() == self.graph.tensors[id].count();
        self.weight += 2 * self.arguments[before..].iter().filter(is_large).count();
        self.define(frame, "value, {}, *_", "None")
    }

    pub fn finish(self, LibraryCall { function, arguments, space }: &LibraryCall, scratch: u64) -> Stage {
        let declare = |(place, Argument { id, shape, strides }): (usize, &Argument)| {
            let dtype = self.graph.tensors[*id].dtype;
            let is_dense = (0..shape.len()).all(|at| strides[at] == shape[at + 1..].iter().product::<u64>());
            match (shape.is_empty(), is_dense) {
                (true, _) => format!("t{place}: T.float32, "),
                (_, true) => format!("t{place}: T.Tensor({shape:?}, T.{dtype}), "),
                _ => format!("t{place}: T.StridedTensor({shape:?}, {strides:?}, T.{dtype}), "),
            }
        };
        let parameters: String = self.arguments.iter().enumerate().map(declare).collect();
        let (name, functions) = (function.rsplit('.').next().unwrap_or(function), self.functions.concat());
        // The epilogue is unrolled for each result that a thread holds, so its code and its registers grow with the tile.
        let tile = match self.weight {
            0..=7 => "",
            8..=16 => ", block_m=128, block_n=64",
            _ => ", block_m=64, block_n=64",
        };
        let (space, tile, whole) = match *space {
            Space::Plain(name) => (name, "", ""),
            Space::Product(name) => (name, tile, ""),
            Space::Split(name) => (name, tile, if scratch == 0 { ", split_k=1" } else { "" }),
        };
        let script = format!(
            "@T.autotune(configs=[{{\"tiles\": dict(tiles{tile}{whole})}} for tiles in {space}])\n@T.program\n\
             def fused_{name}({parameters}tiles):\n{functions}    {function}({arguments}, **tiles)\n"
        );
        Stage { script, arguments: self.arguments, scratch }
    }
}
