//! Equality saturation, with egg, for nests of division, modulo and bit operations.
//!
//! ```text
//! thread // 16 % 4 // 2    ->  thread // 32 % 2
//! (x ^ y) ^ y              ->  x
//! ```
//!
//! Sums are opaque leaves here, since ring rules would swamp the graph. There is a node limit and no time limit,
//! so the result is the same on every machine.

#[cfg(test)]
mod tests;

use std::time::Duration;

use egg::{
    Analysis, CostFunction, DidMerge, EGraph, Extractor, Id, Language, RecExpr, Rewrite, Runner,
    SimpleScheduler, rewrite,
};
use wavetile_ir::{Binary, DType, Expr, ExprId};

use super::{Facts, Simplifier};

const NODE_LIMIT: usize = 200;
const ROUND_LIMIT: usize = 5;
/// How many levels of an expression enter the graph.
const DEPTH_LIMIT: u32 = 4;

egg::define_language! {
    enum Term {
        "/" = Div([Id; 2]),
        "%" = Mod([Id; 2]),
        "*" = Mul([Id; 2]),
        "&" = And([Id; 2]),
        "^" = Xor([Id; 2]),
        "leaf" = Leaf(Id),
        Number(i128),
    }
}

impl Term {
    fn as_binary(&self) -> Option<(Binary, [Id; 2])> {
        match *self {
            Term::Div(operands) => Some((Binary::Div, operands)),
            Term::Mod(operands) => Some((Binary::Mod, operands)),
            Term::Mul(operands) => Some((Binary::Mul, operands)),
            Term::And(operands) => Some((Binary::And, operands)),
            Term::Xor(operands) => Some((Binary::Xor, operands)),
            Term::Leaf(_) | Term::Number(_) => None,
        }
    }
}

/// Keeps each class's range, and adds the number to a class that has only one value.
struct Ranges {
    dtype: DType,
    leaves: Vec<(ExprId, Facts)>,
}

type Graph = EGraph<Term, Ranges>;

impl Analysis<Term> for Ranges {
    type Data = Facts;

    fn make(graph: &mut Graph, term: &Term, _: Id) -> Facts {
        let dtype = graph.analysis.dtype;
        match (term, term.as_binary()) {
            (_, Some((op, [a, b]))) => match (graph[a].data, graph[b].data) {
                (a, b) if a.low == a.high && b.low == b.high => {
                    Facts::constant(op.on_ints(dtype, a.low, b.low))
                }
                (a, b) => Facts::of(op, dtype, a, b),
            }
            .wrapped(dtype),
            (Term::Number(value), _) => Facts::constant(*value),
            (leaf, _) => graph.analysis.leaves[graph[leaf.children()[0]].data.low as usize].1,
        }
    }

    fn merge(&mut self, kept: &mut Facts, other: Facts) -> DidMerge {
        let merged = Facts { low: kept.low.max(other.low), high: kept.high.min(other.high), ..*kept };
        let changed = DidMerge(merged != *kept, (merged.low, merged.high) != (other.low, other.high));
        *kept = merged;
        changed
    }

    fn modify(graph: &mut Graph, id: Id) {
        let Facts { low, high, .. } = graph[id].data;
        if low == high {
            let number = graph.add(Term::Number(low));
            graph.union(id, number);
        }
    }
}

/// A condition on the facts of `?x` and on the positive constants `?a` and `?b`; an absent `?b` is 1.
fn when(test: fn(Facts, i128, i128) -> bool) -> impl Fn(&mut Graph, Id, &egg::Subst) -> bool {
    let [x, a, b] = ["?x", "?a", "?b"].map(|name| name.parse::<egg::Var>().expect("a pattern variable"));
    move |graph, _, subst| {
        let positive = |var| match subst.get(var).map(|&id| graph[id].data) {
            Some(facts) => (facts.low == facts.high && facts.low > 0).then_some(facts.low),
            None => Some(1),
        };
        let fits = |a: i128, b| Facts::constant(a * b).fits(graph.analysis.dtype);
        positive(a).zip(positive(b)).is_some_and(|(a, b)| fits(a, b) && test(graph[subst[x]].data, a, b))
    }
}

static RULES: std::sync::LazyLock<Vec<Rewrite<Term, Ranges>>> = std::sync::LazyLock::new(|| {
    vec![
        rewrite!("div-one"; "(/ ?x 1)" => "?x"),
        rewrite!("div-div"; "(/ (/ ?x ?a) ?b)" => "(/ ?x (* ?a ?b))" if when(|_, _, _| true)),
        rewrite!("div-mod"; "(/ (% ?x ?a) ?b)" => "(% (/ ?x ?b) (/ ?a ?b))" if when(|_, a, b| a % b == 0)),
        rewrite!("mod-mod"; "(% (% ?x ?a) ?b)" => "(% ?x ?b)" if when(|_, a, b| a % b == 0)),
        rewrite!("mod-small"; "(% ?x ?a)" => "?x" if when(|x, a, _| x.low >= 0 && x.high < a)),
        rewrite!("xor-swap"; "(^ ?x ?y)" => "(^ ?y ?x)"),
        rewrite!("xor-regroup"; "(^ (^ ?x ?y) ?z)" => "(^ ?x (^ ?y ?z))"),
        rewrite!("xor-self"; "(^ ?x ?x)" => "0"),
        rewrite!("xor-zero"; "(^ ?x 0)" => "?x"),
        rewrite!("xor-div"; "(/ (^ ?x ?y) ?a)" => "(^ (/ ?x ?a) (/ ?y ?a))" if when(|_, a, _| a.count_ones() == 1)),
        rewrite!("xor-mod"; "(% (^ ?x ?y) ?a)" => "(^ (% ?x ?a) (% ?y ?a))" if when(|_, a, _| a.count_ones() == 1)),
        rewrite!("and-regroup"; "(& (& ?x ?y) ?z)" => "(& ?x (& ?y ?z))"),
        rewrite!("and-zero"; "(& ?x 0)" => "0"),
    ]
});

/// Counts operations. A division of a remainder costs a little more, which keeps digits in one form.
struct Cost;

impl CostFunction<Term> for Cost {
    type Cost = u32;

    fn cost<C: FnMut(Id) -> u32>(&mut self, term: &Term, mut of: C) -> u32 {
        match *term {
            Term::Number(_) => 0,
            Term::Leaf(_) => 1,
            Term::Div([a, b]) => 8 + 2 * of(a) + of(b),
            _ => term.fold(8, |total, operand| total + of(operand)),
        }
    }
}

type Constructor = fn([Id; 2]) -> Term;

fn as_node(simplifier: &Simplifier, id: ExprId) -> Option<(Constructor, ExprId, ExprId)> {
    match simplifier.exprs[id] {
        Expr::Binary(Binary::Div, a, b) => Some((Term::Div, a, b)),
        Expr::Binary(Binary::Mod, a, b) => Some((Term::Mod, a, b)),
        Expr::Binary(Binary::And, a, b) => Some((Term::And, a, b)),
        Expr::Binary(Binary::Xor, a, b) => Some((Term::Xor, a, b)),
        _ => None,
    }
}

fn add(simplifier: &mut Simplifier, graph: &mut Graph, id: ExprId, depth: u32) -> Id {
    if let Some(value) = simplifier.exprs.as_int(id) {
        return graph.add(Term::Number(value));
    }
    if let Some((make, a, b)) = as_node(simplifier, id).filter(|_| depth < DEPTH_LIMIT) {
        let operands = [a, b].map(|operand| add(simplifier, graph, operand, depth + 1));
        return graph.add(make(operands));
    }
    let leaves = &mut graph.analysis.leaves;
    let index = leaves.iter().position(|&(leaf, _)| leaf == id).unwrap_or_else(|| {
        leaves.push((id, simplifier.facts(id)));
        leaves.len() - 1
    });
    let index = graph.add(Term::Number(index as i128));
    graph.add(Term::Leaf(index))
}

fn read(simplifier: &mut Simplifier, ranges: &Ranges, terms: &RecExpr<Term>, id: Id) -> ExprId {
    match (&terms[id], terms[id].as_binary()) {
        (_, Some((op, operands))) => {
            let [a, b] = operands.map(|operand| read(simplifier, ranges, terms, operand));
            simplifier.exprs.binary(op, a, b)
        }
        (Term::Number(value), _) => simplifier.exprs.int(ranges.dtype, *value),
        (leaf, _) => match terms[leaf.children()[0]] {
            Term::Number(index) => ranges.leaves[index as usize].0,
            _ => unreachable!("a number is the cheapest term of its class"),
        },
    }
}

/// The cheapest expression that the rules prove equal to `id`.
pub fn cheapest(simplifier: &mut Simplifier, id: ExprId) -> ExprId {
    let nested = |(_, a, b)| as_node(simplifier, a).is_some() || as_node(simplifier, b).is_some() || a == b;
    if !as_node(simplifier, id).is_some_and(nested) {
        return id;
    }
    let mut graph = Graph::new(Ranges { dtype: simplifier.exprs.dtype(id), leaves: Vec::new() });
    let root = add(simplifier, &mut graph, id, 0);
    let runner = Runner::<Term, Ranges>::new(Ranges { dtype: graph.analysis.dtype, leaves: Vec::new() })
        .with_egraph(graph)
        .with_scheduler(SimpleScheduler)
        .with_node_limit(NODE_LIMIT)
        .with_iter_limit(ROUND_LIMIT)
        .with_time_limit(Duration::MAX)
        .run(RULES.iter());
    let (_, best) = Extractor::new(&runner.egraph, Cost).find_best(root);
    read(simplifier, &runner.egraph.analysis, &best, best.root())
}
