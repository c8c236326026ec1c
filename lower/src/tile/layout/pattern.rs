//! An access's indices as a function of a parallel loop's, and that function composed with layouts.
//!
//! ```text
//! thread, register ── loop's layout ─▶ iteration ── pattern ─▶ element ── fragment's layout, inverted ─▶ thread, register
//! ```
//!
//! Where the whole chain keeps the thread, the access only renames registers.

use rustc_hash::FxHashMap;
use wavetile_ir::{
    Access, Axis, Binary, DType, Expr, ExprId, Layout, Move, Position, Space, Unary, Var, number,
};

use crate::Context;

/// The most operations in a pattern.
const NODE_LIMIT: usize = 256;

/// An operation on the values of earlier nodes.
#[derive(Clone, Copy)]
enum Node {
    Const(i128),
    Index(usize),
    Binary(Binary, DType, [usize; 2]),
    Select([usize; 3]),
}

/// How a value depends on the loop's indices, the simplest first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Form {
    Affine,
    /// A sum of functions of one index each, such as `8 * i + j // 4`.
    Separable,
    Other,
}

/// Indices that depend on nothing but a loop's.
#[derive(Clone)]
pub struct Pattern {
    /// The indices, in terms of the loop's variables alone.
    pub indices: Vec<ExprId>,
    /// How many indices the loop has.
    rank: usize,
    /// Each with its form, and a bit for each of the loop's indices that it uses.
    nodes: Vec<(Node, Form, u32)>,
    /// The node of each of `indices`.
    roots: Vec<usize>,
}

impl Pattern {
    /// The pattern of an access, if it is to a fragment and has one.
    pub fn of(cx: &mut Context, vars: &[Var], access: &Access) -> Option<Pattern> {
        (cx.space(access.buffer) == Space::Fragment).then(|| Pattern::new(cx, vars, &access.indices))?
    }

    /// The pattern of these indices, if they have one.
    pub fn new(cx: &mut Context, vars: &[Var], indices: &[ExprId]) -> Option<Pattern> {
        let mut pattern =
            Pattern { indices: Vec::new(), rank: vars.len(), nodes: Vec::new(), roots: Vec::new() };
        let mut known = FxHashMap::default();
        for &index in indices {
            // The simplifier would take the index of a loop of one iteration for zero.
            let simple = if matches!(cx[index], Expr::Var(_)) { index } else { cx.simplify(index) };
            let [simple, written] =
                [simple, index].map(|index| Some((index, pattern.add(cx, vars, index, &mut known)?)));
            // Two forms may differ in the padding, and only the written one is sure to be the same in every pass.
            let is_affine = |&(_, root): &(ExprId, usize)| pattern.nodes[root].1 == Form::Affine;
            let (index, root) = simple.filter(is_affine).or(written).or(simple)?;
            pattern.indices.push(index);
            pattern.roots.push(root);
        }
        Some(pattern)
    }

    fn add(
        &mut self,
        cx: &Context,
        vars: &[Var],
        id: ExprId,
        known: &mut FxHashMap<ExprId, usize>,
    ) -> Option<usize> {
        if let Some(&node) = known.get(&id) {
            return Some(node);
        }
        if self.nodes.len() > NODE_LIMIT || !matches!(cx.dtype(id), DType::I32 | DType::I64 | DType::Bool) {
            return None;
        }
        let mut operand = |id| self.add(cx, vars, id, known);
        let node = match cx[id] {
            Expr::Const(_) => Node::Const(cx.as_int(id)?),
            Expr::Var(var) => Node::Index(vars.iter().position(|&own| own == var)?),
            Expr::Cast(a) if cx.dtype(id) == DType::I64 => return operand(a),
            Expr::Binary(op, a, b) => Node::Binary(op, cx.dtype(a), [operand(a)?, operand(b)?]),
            Expr::Select(condition, a, b) => Node::Select([operand(condition)?, operand(a)?, operand(b)?]),
            Expr::Unary(Unary::Neg, a) => {
                let a = operand(a)?;
                self.nodes.push((Node::Const(-1), Form::Affine, 0));
                Node::Binary(Binary::Mul, cx.dtype(id), [a, self.nodes.len() - 1])
            }
            _ => return None,
        };
        let operands: &[usize] = match &node {
            Node::Binary(_, _, operands) => operands,
            Node::Select(operands) => operands,
            Node::Const(_) | Node::Index(_) => &[],
        };
        let own = if let Node::Index(var) = node { 1 << var } else { 0 };
        let uses = operands.iter().fold(own, |uses, &operand| uses | self.nodes[operand].2);
        let is_linear = match node {
            Node::Binary(Binary::Mul | Binary::Shl, _, [_, by]) => self.nodes[by].2 == 0,
            Node::Binary(op, ..) => matches!(op, Binary::Add | Binary::Sub),
            _ => operands.is_empty(),
        };
        let form = match uses.count_ones() {
            _ if is_linear => {
                operands.iter().map(|&operand| self.nodes[operand].1).fold(Form::Affine, Form::max)
            }
            0 | 1 => Form::Separable,
            _ => Form::Other,
        };
        self.nodes.push((node, form, uses));
        known.insert(id, self.nodes.len() - 1);
        Some(self.nodes.len() - 1)
    }

    fn form(&self) -> Form {
        self.roots.iter().map(|&root| self.nodes[root].1).fold(Form::Affine, Form::max)
    }

    /// The element that an iteration picks.
    pub fn at(&self, iteration: &[u32]) -> Vec<i128> {
        let mut values: Vec<i128> = Vec::with_capacity(self.nodes.len());
        for &(node, ..) in &self.nodes {
            values.push(match node {
                Node::Const(value) => value,
                Node::Index(var) => iteration[var].into(),
                Node::Binary(op, dtype, [a, b]) => number::decode_int(
                    dtype,
                    number::encode_int(dtype, op.on_ints(dtype, values[a], values[b])),
                ),
                Node::Select([condition, a, b]) => values[if values[condition] != 0 { a } else { b }],
            });
        }
        self.roots.iter().map(|&root| values[root]).collect()
    }

    /// How far the element moves when one of the loop's indices goes from zero to `value`.
    fn step(&self, var: usize, value: u32) -> Vec<i128> {
        let mut iteration = vec![0; self.rank];
        let origin = self.at(&iteration);
        iteration[var] = value;
        self.at(&iteration).into_iter().zip(origin).map(|(moved, origin)| moved - origin).collect()
    }

    /// The pattern as a whole tile's, if a loop of this shape runs over exactly the elements of a fragment of that shape.
    pub fn whole(&self, shape: &[u32], fragment: &[u32]) -> Option<Whole> {
        if self.form() != Form::Affine || self.at(&vec![0; self.rank]).iter().any(|&index| index != 0) {
            return None;
        }
        let mut dims = vec![None; fragment.len()];
        for var in 0..self.rank {
            match moved_along(&self.step(var, 1))? {
                None => {}
                Some(Position { dim, unit: 1 }) if dims[dim].is_none() => dims[dim] = Some(var),
                Some(_) => return None,
            }
        }
        let extents = dims.iter().map(|var| var.map_or(1, |var| shape[var]));
        extents.eq(fragment.iter().copied()).then_some(Whole(dims))
    }

    /// The pattern of a loop of this shape, less its offset, as moves of the digits of the loop's indices.
    pub fn moves(&self, shape: &[u32]) -> Option<Vec<Move>> {
        if self.form() == Form::Other {
            return None;
        }
        let is_affine = self.form() == Form::Affine;
        let mut moves = Vec::new();
        for (var, &count) in shape.iter().enumerate() {
            let (first, mut unit) = (moves.len(), 1);
            // Each move lasts as long as the element goes in a straight line.
            while unit < count {
                let (step, most) = (self.step(var, unit), count.div_ceil(unit));
                let bends = |&n: &u32| !step.iter().map(|by| by * i128::from(n)).eq(self.step(var, n * unit));
                let extent = if is_affine { most } else { (2..most).find(bends).unwrap_or(most) };
                moves.push(Move { from: Position { dim: var, unit }, extent, to: moved_along(&step)? });
                unit *= extent;
            }
            let by_moves = |value: u32| {
                let mut step = vec![0; self.roots.len()];
                for &Move { from, extent, to } in &moves[first..] {
                    let Some(to) = to else { continue };
                    step[to.dim] += i128::from(value / from.unit % extent) * i128::from(to.unit);
                }
                step
            };
            if !is_affine && (0..count).any(|value| by_moves(value) != self.step(var, value)) {
                return None;
            }
        }
        Some(moves)
    }

    /// Whether the element is always a thread's part plus a register's, so that the two can be checked apart.
    fn is_additive(&self, of_loop: &Layout) -> bool {
        let is_additive = |var: usize, value: u32| {
            let digits = of_loop.weighted(var).filter(|(digit, _)| digit.axis == Axis::Register);
            let of_register: u32 = digits.map(|(digit, weight)| value / weight % digit.extent * weight).sum();
            let parts = self.step(var, of_register).into_iter().zip(self.step(var, value - of_register));
            parts.map(|(a, b)| a + b).eq(self.step(var, value))
        };
        match self.form() {
            Form::Affine => true,
            Form::Separable => {
                (0..self.rank).all(|var| (0..of_loop.padded(var)).all(|value| is_additive(var, value)))
            }
            Form::Other => false,
        }
    }

    /// Where the elements are, if every thread holds those that its iterations pick, in the same registers as the others.
    pub fn held(&self, of_loop: &Layout, fragment: &Layout, threads: u32) -> Option<Held> {
        let origin = self.at(&vec![0; self.rank]);
        let is_own = |thread| {
            let own = origin.iter().zip(fragment.element(thread, 0));
            own.map(|(origin, own)| origin + i128::from(own)).eq(self.at(&of_loop.element(thread, 0)))
        };
        if !(0..threads).all(is_own) || !self.is_additive(of_loop) {
            return None;
        }
        let register = |register| {
            let iteration = of_loop.element(0, register);
            if iteration.iter().zip(&of_loop.shape).any(|(index, end)| index >= end) {
                return Some(None);
            }
            let element = self.at(&iteration).into_iter().map(|index| u32::try_from(index).ok());
            fragment.register(&element.collect::<Option<Vec<_>>>()?).map(Some)
        };
        let registers: Vec<_> = (0..of_loop.span(Axis::Register)).map(register).collect::<Option<_>>()?;
        let mut used: Vec<_> = registers.iter().flatten().collect();
        used.sort();
        let can_write =
            of_loop.copies() == fragment.copies() && used.windows(2).all(|pair| pair[0] != pair[1]);
        Some(Held { registers, can_write })
    }
}

/// The one dimension along which a step goes forwards, or `Some(None)` if it stays.
fn moved_along(step: &[i128]) -> Option<Option<Position>> {
    let mut moved = step.iter().enumerate().filter(|(_, by)| **by != 0);
    match (moved.next(), moved.next()) {
        (None, _) => Some(None),
        (Some((dim, &by)), None) => Some(Some(Position { dim, unit: u32::try_from(by).ok()? })),
        _ => None,
    }
}

/// An access that only renames registers.
pub struct Held {
    /// For each register of the loop that is not all padding, the fragment's.
    pub registers: Vec<Option<u32>>,
    /// Whether each element comes from just one iteration, so that a write reaches all of its replicas.
    pub can_write: bool,
}

/// An access to all of a fragment by plain indices: for each dimension, one of the loop's indices or none.
pub struct Whole(Vec<Option<usize>>);

impl Whole {
    /// Whether each iteration of a loop of this shape picks another element.
    pub fn covers(&self, shape: &[u32]) -> bool {
        (0..shape.len()).all(|var| shape[var] == 1 || self.0.contains(&Some(var)))
    }

    /// For each of a loop's indices, the dimension that it runs along.
    pub fn inverse(&self, rank: usize) -> Vec<Option<usize>> {
        (0..rank).map(|var| self.0.iter().position(|&used| used == Some(var))).collect()
    }

    /// The layout that puts each element of the fragment where the iterations that pick it are.
    pub fn fragment_layout(&self, of_loop: &Layout) -> Layout {
        of_loop.select(&self.0)
    }
}
