//! Writes a stage: one call of the kernel library, with closures that load, compute and store one element.
//!
//! A matmul with a bias is built as this would be:
//!
//! ```text
//! let (t0, t1, t2, t3) = (f.tensor("t0", F16, [8, 32]), ...);
//! f.function(&LIBRARY, "product").named("a", t0).named("b", t1).named("transposed", (false, false))
//!     .closure("c", |(sum, i, j)| t3.store([i, j], (sum + t2[j].cast(F32)).cast(F16)))
//!     .named("block_m", f.parameter::<u32>("block_m"))
//!     .call();
//! ```

use std::sync::{Arc, LazyLock};

use wavetile::builder::{Argument, Builder, Call, Value};
use wavetile::{DType, Script, Source};

use crate::elements::Element;
use crate::frame::{Frame, Parameter, Parameters, Term};
use crate::graph::{Graph, Id, Operand, Origin};
use crate::spaces::{Limits, Space};
use crate::tensor::{Axis, Kind};

static LIBRARY: LazyLock<Script> = LazyLock::new(|| Script::new("library.py", include_str!("library.py")));

/// A function of `library.py`, and its tuning space.
pub type Callee = (&'static str, Space);

/// Adds one argument to the call.
type Pass = dyn for<'b, 'c> Fn(Call<'b, 'c>, &'c Parameters<'b>) -> Call<'b, 'c> + Send + Sync;

/// A parameter of a stage: some view of a tensor, or a scalar if it has no axes.
#[derive(PartialEq)]
pub struct View {
    pub id: Id,
    pub dtype: DType,
    pub shape: Vec<u64>,
    pub strides: Vec<u64>,
}

impl View {
    pub fn name(place: usize) -> String {
        format!("t{place}")
    }

    fn declare<'b>(&self, f: &'b Builder, name: &str) -> Parameter<'b> {
        let View { dtype, shape, strides, .. } = self;
        let is_dense = (0..shape.len()).all(|at| strides[at] == shape[at + 1..].iter().product::<u64>());
        match (shape.is_empty(), is_dense) {
            (true, _) => Parameter::Scalar(f.scalar(name, *dtype)),
            (_, true) => Parameter::Tensor(f.tensor(name, *dtype, shape)),
            _ => Parameter::Tensor(f.strided_tensor(name, *dtype, shape, strides)),
        }
    }
}

pub struct Stage {
    pub callee: Callee,
    pub views: Vec<View>,
    /// The most scratch memory that its tuning may use.
    pub scratch: u64,
    arguments: Vec<Box<Pass>>,
    tile: Option<[u32; 2]>,
}

impl Stage {
    /// Its function, with the configurations to tune it over.
    pub fn source(self: &Arc<Stage>) -> Source {
        let (stage, (function, space)) = (self.clone(), self.callee);
        let source = Source::new(&format!("fused_{function}"), move |f| {
            let all = stage.views.iter().enumerate().map(|(place, view)| view.declare(f, &View::name(place)));
            let parameters = Parameters { f, all: all.collect() };
            let call = f.function(&LIBRARY, function);
            let call = stage.arguments.iter().fold(call, |call, pass| pass(call, &parameters));
            space.pass(f, call).call();
        });
        space.tune(source, Limits { tile: self.tile, may_split: self.scratch > 0 })
    }
}

pub struct Writer<'a> {
    graph: &'a Graph,
    levels: &'a [usize],
    level: usize,
    outputs: Vec<Id>,
    /// Which tensors lie in memory. Reading one adds it.
    is_stored: &'a mut [bool],
    views: Vec<View>,
    arguments: Vec<Box<Pass>>,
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
            views: Vec::new(),
            arguments: Vec::new(),
            weight: 0,
        }
    }

    /// The parameter that is a tensor's memory, seen with these axes.
    fn view(&mut self, id: Id, axes: &[Axis]) -> usize {
        let (shape, mut strides): (Vec<u64>, Vec<u64>) = axes.iter().copied().unzip();
        // An axis of one element gets the stride that a contiguous tensor would have.
        for at in (0..shape.len()).rev().filter(|&at| shape[at] == 1) {
            strides[at] = shape.get(at + 1).map_or(1, |inner| inner * strides[at + 1]);
        }
        let own = self.graph.tensors[id].dtype;
        // A scalar is passed as a `float32`, unless it is an `int32`, which would lose bits.
        let dtype = if axes.is_empty() && own != DType::I32 { DType::F32 } else { own };
        let view = View { id, dtype, shape, strides };
        self.is_stored[id] = true;
        let known = self.views.iter().position(|other| *other == view);
        let place = known.unwrap_or(self.views.len());
        self.views.extend(known.is_none().then_some(view));
        place
    }

    /// Passes a tensor, seen with these axes.
    pub fn pass_tensor(&mut self, name: &'static str, id: Id, axes: &[Axis]) {
        let place = self.view(id, axes);
        self.arguments.push(Box::new(move |call, parameters| call.named(name, parameters.tensor(place))));
    }

    /// Passes what is known at compile time.
    pub fn pass(&mut self, name: &'static str, constant: impl Argument + Copy + Send + Sync + 'static) {
        self.arguments.push(Box::new(move |call, _| call.named(name, constant)));
    }

    /// Passes a function.
    pub fn pass_frame(&mut self, name: &'static str, frame: Frame, returned: Option<Term>) {
        let frame = Arc::new(frame);
        self.arguments.push(Box::new(move |call, parameters| {
            let frame = frame.clone();
            call.closure(name, move |arguments: Vec<Value>| {
                let scope = frame.run(parameters, arguments);
                returned.map(|term| scope[term])
            })
        }));
    }

    /// Passes the function that takes each value of the producer, makes its `result` of that, and stores the outputs.
    pub fn pass_epilogue(
        &mut self,
        name: &'static str,
        mut frame: Frame,
        result: impl FnOnce(&mut Self, &mut Frame, Term) -> Term,
    ) {
        let id = self.graph.producers[self.level / 2].result;
        let (tensor, value) = (&self.graph.tensors[id], frame.take_value());
        let (dtype, result) = (tensor.dtype, result(self, &mut frame, value));
        let rounded = frame.add(move |scope| scope[result].cast(dtype));
        frame.remember(id.into(), rounded);
        let before = self.views.len();
        self.store_outputs(&mut frame);
        let is_large = |view: &&View| view.shape.iter().product::<u64>() == tensor.count();
        self.weight += 2 * self.views[before..].iter().filter(is_large).count();
        self.pass_frame(name, frame, None);
    }

    /// A tensor's element in its own type, computed here or else loaded. A virtual tensor is rounded to that type too.
    fn element(&mut self, frame: &mut Frame, operand: Operand) -> Term {
        if let Some(known) = frame.known(operand) {
            return known;
        }
        let (tensor, level) = (&self.graph.tensors[operand.id], self.levels[operand.id]);
        let is_inline = level == self.level || (level % 2 == 0 && tensor.kind == Kind::Virtual);
        let dtype = tensor.dtype;
        let term = match (tensor.kind, &self.graph.origins[operand.id]) {
            (Kind::Constant(value), _) => frame.add(move |scope| scope.parameters.f.constant(value)),
            (Kind::Scalar, _) => {
                let place = self.view(operand.id, &[]);
                frame.add(move |scope| scope.parameters.scalar(place))
            }
            (_, Origin::Element(Element::Index { trailing })) if is_inline => {
                let is_flat = tensor.dims[tensor.dims.len() - 1 - trailing] == 1;
                let digit = frame.place(trailing + operand.trailing).filter(|_| !is_flat);
                frame.add(move |scope| scope.place(digit).cast(dtype))
            }
            (_, Origin::Element(Element::Formula { formula, operands, moved })) if is_inline => {
                let mut terms = Vec::new();
                for (place, inner) in operands.iter().enumerate() {
                    let shifted = Operand { trailing: inner.trailing + operand.trailing, ..*inner };
                    // `float32` holds every number of the other types, and not every `int32`.
                    let through = if place < *moved && dtype == DType::I32 { dtype } else { DType::F32 };
                    terms.push(self.element_as(frame, shifted, through));
                }
                self.weight += 1;
                let formula = formula.clone();
                frame.add(move |scope| {
                    let value = formula(&Vec::from_iter(terms.iter().map(|&term| scope[term])));
                    // An expression's depth is limited, and a variable starts a long chain afresh.
                    scope.parameters.f.variable(value.cast(dtype)).get()
                })
            }
            _ => {
                let (axes, digits) = frame.access(tensor, operand.trailing, false);
                let place = self.view(operand.id, &axes);
                frame.add(move |scope| scope.parameters.tensor(place).load(scope.places(&digits)))
            }
        };
        frame.remember(operand, term)
    }

    fn element_as(&mut self, frame: &mut Frame, operand: Operand, dtype: DType) -> Term {
        let element = self.element(frame, operand);
        frame.add(move |scope| scope[element].cast(dtype))
    }

    /// A tensor's element as a `float32`.
    pub fn value(&mut self, frame: &mut Frame, id: Id) -> Term {
        self.element_as(frame, id.into(), DType::F32)
    }

    /// Stores an element, unless the tensor is virtual and no later stage reads it.
    pub fn store(&mut self, frame: &mut Frame, operand: Operand, value: Term) {
        if self.is_stored[operand.id] {
            let (axes, digits) = frame.access(&self.graph.tensors[operand.id], operand.trailing, true);
            let place = self.view(operand.id, &axes);
            frame.add(move |scope| {
                scope.parameters.tensor(place).store(scope.places(&digits), scope[value]);
                scope[value]
            });
        }
    }

    pub fn store_outputs(&mut self, frame: &mut Frame) {
        for id in self.outputs.clone() {
            let value = self.element(frame, id.into());
            self.store(frame, id.into(), value);
        }
    }

    pub fn finish(self, callee: Callee, scratch: u64) -> Arc<Stage> {
        // The epilogue is unrolled for each result that a thread holds, so its code and its registers grow with the tile.
        let tile = match self.weight {
            0..=7 => None,
            8..=16 => Some([128, 64]),
            _ => Some([64, 64]),
        };
        Arc::new(Stage { callee, views: self.views, scratch, arguments: self.arguments, tile })
    }
}
