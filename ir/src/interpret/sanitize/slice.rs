//! Program slicing: the part of a function that decides where some of its accesses go.

use std::cell::Cell;

use rustc_hash::{FxHashMap, FxHashSet};

use super::Finding;
use super::suspects::Suspects;
use crate::host::{Operand, Plan};
use crate::interpret::race::Watched;
use crate::visit::Effect;
use crate::{BufferId, Expr, ExprId, Kernel, Op, Parameter, Primitive, Space, Stmt, Unit, Var};

/// Something that the interpreter can work out. Statements and kernels are told by their addresses.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(in crate::interpret) enum Node {
    /// Which threads run a statement, and which elements they use.
    Place(*const Stmt),
    /// What it computes.
    Value(*const Stmt),
    Var(*const Kernel, Var),
    /// The contents of a buffer, and of a plan's tensor that owns its memory.
    Buffer(*const Kernel, BufferId),
    Tensor(u32),
    /// What only a device knows: the results of vendors' instructions, and memory at an address.
    Unknown,
    /// The order in which threads that synchronise by hand run.
    Order,
}

type Edges = FxHashMap<Node, Vec<Node>>;

/// What each node needs.
pub(super) struct Dependences {
    needs: Edges,
    unknown: FxHashSet<Node>,
}

/// What one run of the interpreter keeps to, and what stopped it.
pub(in crate::interpret) struct Slice {
    needed: FxHashSet<Node>,
    /// By the body of a parallel loop or of a kernel.
    watched: FxHashMap<*const Stmt, Watched>,
    /// A kernel whose workgroups run from the last to the first.
    pub reversed: Option<*const Kernel>,
    pub finding: Cell<Option<Finding>>,
}

fn reachable(edges: &Edges, roots: impl IntoIterator<Item = Node>) -> FxHashSet<Node> {
    let (mut pending, mut seen) = (Vec::from_iter(roots), FxHashSet::default());
    while let Some(node) = pending.pop() {
        if seen.insert(node) {
            pending.extend(edges.get(&node).into_iter().flatten());
        }
    }
    seen
}

impl Dependences {
    pub fn of(unit: &Unit, plan: &Plan) -> Dependences {
        let mut graph = Dependences { needs: Edges::default(), unknown: FxHashSet::default() };
        for kernel in &unit.kernels {
            graph.block(kernel, &kernel.body, None, None);
            // When a statement runs, and so what it reads, depends on every step by which threads wait for each other.
            crate::visit::walk(&kernel.body, &mut |stmt| {
                if matches!(stmt.op, Op::Sync(_)) {
                    graph.add(Node::Order, Node::Value(stmt));
                }
            });
            for (id, _) in
                kernel.buffers.iter().filter(|(_, it)| it.space == Space::Global && it.address.is_some())
            {
                // A write at an address may reach any tensor.
                if graph.needs.contains_key(&Node::Buffer(kernel, id)) {
                    (0..plan.tensors.len() as u32)
                        .for_each(|index| graph.add(Node::Tensor(index), Node::Unknown));
                }
                graph.add(Node::Buffer(kernel, id), Node::Unknown);
            }
        }
        for (launch, _) in plan.all_launches() {
            let kernel = &unit.kernels[launch.kernel as usize];
            for pair in kernel.parameters.iter().zip(&launch.arguments) {
                if let (&Parameter::Tensor(id), &Operand::Tensor(index)) = pair {
                    let (buffer, tensor) = (Node::Buffer(kernel, id), Node::Tensor(plan.owner(index)));
                    let is_written = |node: &Node| matches!(node, Node::Value(_));
                    if graph.needs.get(&buffer).is_some_and(|needs| needs.iter().any(is_written)) {
                        graph.add(tensor, buffer);
                    }
                    graph.add(buffer, tensor);
                }
            }
        }
        let mut users = Edges::default();
        for (user, needs) in &graph.needs {
            needs.iter().for_each(|need| users.entry(*need).or_default().push(*user));
        }
        Dependences { unknown: reachable(&users, [Node::Unknown]), ..graph }
    }

    fn add(&mut self, user: Node, need: Node) {
        self.needs.entry(user).or_default().push(need);
    }

    fn add_vars(&mut self, user: Node, kernel: &Kernel, root: ExprId) {
        kernel.exprs.any(root, |expr| {
            if let Expr::Var(var) = expr {
                self.add(user, Node::Var(kernel, *var));
            }
            false
        });
    }

    fn block(&mut self, kernel: &Kernel, block: &[Stmt], parent: Option<Node>, nearest_loop: Option<Node>) {
        for stmt in block {
            let (place, value) = (Node::Place(stmt), Node::Value(stmt));
            parent.into_iter().for_each(|parent| self.add(place, parent));
            self.add(value, place);
            let mut exprs = stmt.op.exprs().into_iter();
            match stmt.op {
                // The value that these write comes first.
                Op::Store { .. } | Op::Atomic { .. } | Op::Tile { primitive: Primitive::Fill { .. }, .. } => {
                    self.add_vars(value, kernel, exprs.next().expect("it has a value"));
                }
                Op::Break | Op::Continue => {
                    nearest_loop.into_iter().for_each(|around| self.add(around, place))
                }
                Op::Invoke(_) => self.add(value, Node::Unknown),
                _ => {}
            }
            exprs.for_each(|root| self.add_vars(place, kernel, root));
            stmt.op.defines().iter().for_each(|&var| self.add(Node::Var(kernel, var), value));
            for (id, effect) in stmt.op.effects() {
                if effect != Effect::Write {
                    self.add(value, Node::Buffer(kernel, id));
                }
                if effect != Effect::Read {
                    self.add(Node::Buffer(kernel, id), value);
                }
            }
            let is_loop = matches!(stmt.op, Op::For { .. } | Op::Loop { .. } | Op::Parallel { .. });
            let nearest_loop = if is_loop { Some(place) } else { nearest_loop };
            stmt.op.blocks().for_each(|inner| self.block(kernel, inner, Some(place), nearest_loop));
        }
    }

    pub fn is_known(&self, node: Node) -> bool {
        !self.unknown.contains(&node)
    }

    /// What decides the places of the suspects, and the `wanted` contents, as far as they can be known.
    pub fn slice(&self, suspects: &Suspects, wanted: &[Node]) -> Slice {
        let users = suspects.contested.iter().flat_map(|contested| &contested.users);
        let places = suspects.strays.iter().chain(users).map(|&stmt| Node::Place(stmt));
        let roots = places.chain(wanted.iter().copied()).chain([Node::Order]);
        let roots = roots.filter(|&node| self.is_known(node));
        let mut watched = FxHashMap::<_, Watched>::default();
        for contested in &suspects.contested {
            watched
                .entry(contested.body.as_ptr())
                .or_default()
                .insert(contested.buffer, contested.counts_reads);
        }
        Slice { needed: reachable(&self.needs, roots), watched, reversed: None, finding: Cell::new(None) }
    }
}

impl Slice {
    pub fn has(&self, node: Node) -> bool {
        self.needed.contains(&node)
    }

    pub fn watched(&self, body: &[Stmt]) -> Watched {
        self.watched.get(&body.as_ptr()).cloned().unwrap_or_default()
    }
}
