//! Each rule by itself: wherever it fires, its two sides are equal for every value in the leaves' ranges.

use egg::{ENodeOrVar, PatternAst};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use super::*;

/// The variables that stand for any expression. The others stand for constants.
const LEAVES: [&str; 3] = ["?x", "?y", "?z"];

/// A pattern's value in Python's arithmetic, wrapped to 32 bits.
fn evaluate(pattern: &PatternAst<Term>, id: Id, value: &dyn Fn(&str) -> i32) -> i32 {
    let of = |id| i64::from(evaluate(pattern, id, value));
    let floor = |a: i64, b: i64| if b == 0 { 0 } else { (a * b.signum()).div_euclid(b.abs()) };
    (match &pattern[id] {
        ENodeOrVar::Var(var) => value(&var.to_string()).into(),
        ENodeOrVar::ENode(term) => match *term {
            Term::Number(number) => number as i64,
            Term::Div([a, b]) => floor(of(a), of(b)),
            Term::Mod([a, b]) => (of(a) - floor(of(a), of(b)) * of(b)) * of(b).signum().abs(),
            Term::Mul([a, b]) => of(a) * of(b),
            Term::And([a, b]) => of(a) & of(b),
            Term::Xor([a, b]) => of(a) ^ of(b),
            Term::Leaf(_) => unreachable!("no rule names one"),
        },
    }) as i32
}

/// Whether a rule fires on leaves with these ranges, and these constants.
fn fires(rule: &Rewrite<Term, Ranges>, ranges: [(i32, i32); 3], [a, b]: [i32; 2]) -> bool {
    let any = wavetile_ir::Exprs::default().thread();
    let leaf = |(low, high): (i32, i32)| {
        (any, Facts { low: low.into(), high: high.into(), multiple: 1, uniform: false })
    };
    let mut graph = Graph::new(Ranges { dtype: DType::I32, leaves: ranges.map(leaf).into() });
    let mut subst = egg::Subst::default();
    for var in rule.searcher.vars() {
        let name = var.to_string();
        let term = match LEAVES.iter().position(|&own| own == name) {
            Some(index) => Term::Leaf(graph.add(Term::Number(index as i128))),
            None => Term::Number(if name == "?a" { a } else { b }.into()),
        };
        subst.insert(var, graph.add(term));
    }
    let eclass = graph.add_instantiation(rule.searcher.get_pattern_ast().unwrap(), &subst);
    graph.rebuild();
    rule.applier.apply_one(&mut graph, eclass, &subst, None, rule.name);
    graph.rebuild();
    let other = graph.add_instantiation(rule.applier.get_pattern_ast().unwrap(), &subst);
    graph.find(other) == graph.find(eclass)
}

#[test]
fn each_rule_keeps_the_value_wherever_it_fires() {
    let range = prop::sample::select(
        &[(0, 3), (0, 63), (-40, 40), (-9, -1), (0, i32::MAX), (i32::MIN, i32::MAX)][..],
    );
    let constant =
        prop::sample::select(&[1, 2, 3, 4, 6, 8, 12, 64, 96, 0, -1, -4, 1 << 16, 1 << 30, i32::MAX][..]);
    let leaves = prop::array::uniform3((range, any::<[u32; 8]>()));
    let cases = (leaves, prop::array::uniform2(constant));
    for rule in RULES.iter() {
        let fired = std::cell::Cell::new(0);
        let config = Config {
            cases: 400,
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..Config::default()
        };
        let outcome = TestRunner::new(config).run(&cases, |(leaves, [a, b])| {
            if !fires(rule, leaves.map(|(range, _)| range), [a, b]) {
                return Ok(());
            }
            fired.set(fired.get() + 1);
            for sample in 0..8 {
                let value = |name: &str| match LEAVES
                    .iter()
                    .position(|&own| own == name)
                    .map(|index| leaves[index])
                {
                    Some(((low, high), random)) => {
                        let within = i64::from(random[sample]) % (i64::from(high) - i64::from(low) + 1);
                        [low, high]
                            .get(random[sample] as usize % 5)
                            .copied()
                            .unwrap_or((i64::from(low) + within) as i32)
                    }
                    None => [a, b][usize::from(name == "?b")],
                };
                let sides = [rule.searcher.get_pattern_ast(), rule.applier.get_pattern_ast()];
                let [left, right] = sides.map(|side| side.map(|side| evaluate(side, side.root(), &value)));
                prop_assert_eq!(left, right);
            }
            Ok(())
        });
        assert!(
            outcome.is_ok() && fired.get() >= 20,
            "{} fired {} times: {outcome:?}",
            rule.name,
            fired.get()
        );
    }
}
