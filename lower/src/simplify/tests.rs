//! The simplifier against a plain evaluator, on random expressions, and on the forms that passes rely on.

use proptest::prelude::*;

use super::*;

/// Python's integer arithmetic, wrapped to 32 or 64 bits.
fn evaluate(exprs: &Exprs, id: ExprId, values: &[i64]) -> i64 {
    let of = |id| evaluate(exprs, id, values);
    let wide = match exprs[id] {
        Expr::Const(bits) => bits as i64,
        Expr::Var(var) => values[var.as_u32() as usize],
        Expr::Cast(a) => of(a),
        Expr::Select(condition, a, b) => of(if of(condition) != 0 { a } else { b }),
        Expr::Binary(op, a, b) => {
            let (a, b) = (of(a), of(b));
            let floor = || {
                if b < 0 {
                    (-i128::from(a)).div_euclid(-i128::from(b))
                } else {
                    i128::from(a).div_euclid(b.into())
                }
            };
            match op {
                Binary::Add => a.wrapping_add(b),
                Binary::Sub => a.wrapping_sub(b),
                Binary::Mul => a.wrapping_mul(b),
                Binary::Div | Binary::Mod if b == 0 => 0,
                Binary::Div => floor() as i64,
                Binary::Mod => a.wrapping_sub((floor() as i64).wrapping_mul(b)),
                Binary::Min => a.min(b),
                Binary::Max => a.max(b),
                Binary::And => a & b,
                Binary::Or => a | b,
                Binary::Xor => a ^ b,
                Binary::Shl => a << b,
                Binary::Shr => a >> b,
                Binary::Eq => (a == b).into(),
                Binary::Ne => (a != b).into(),
                Binary::Lt => (a < b).into(),
                Binary::Le => (a <= b).into(),
            }
        }
        ref other => panic!("{other:?}"),
    };
    if exprs.dtype(id) == DType::I32 { (wide as i32).into() } else { wide }
}

/// The range and divisor of each variable.
const VARS: [(i64, i64, i64); 5] =
    [(0, 255, 1), (0, 7, 1), (-40, 40, 4), (0, 0x7F00_0000, 16), (i32::MIN as i64, i32::MAX as i64, 1)];
const CONSTANTS: [i64; 18] =
    [0, 1, 2, 3, 4, 6, 7, 8, 12, 16, 31, 64, 96, -1, -4, -70, 1 << 25, i32::MAX as i64];
const OPS: [Binary; 19] = {
    use Binary::*;
    [Add, Add, Add, Sub, Mul, Mul, Div, Div, Mod, Mod, Min, Max, And, Xor, Or, Shl, Shr, Lt, Le]
};

fn declared(simplifier: &mut Simplifier) -> Vec<ExprId> {
    let declare = |(index, (low, high, multiple)): (usize, (i64, i64, i64))| {
        let (_, var) = simplifier.exprs.define("", DType::I32);
        let facts =
            Facts { low: low.into(), high: high.into(), multiple: multiple.into(), uniform: index > 0 };
        simplifier.declare(var, facts);
        var
    };
    VARS.into_iter().enumerate().map(declare).collect()
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 3000, failure_persistence: None, rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn simplifying_keeps_the_value_and_the_facts_hold(
        steps in prop::collection::vec((0..OPS.len(), any::<[u8; 4]>()), 1..14),
        samples in prop::collection::vec(any::<[u32; 5]>(), 12),
    ) {
        let (mut exprs, mut known) = Default::default();
        let mut simplifier = Simplifier { exprs: &mut exprs, known: &mut known };
        let mut pool = declared(&mut simplifier);
        for (op, [first, second, kind, widen]) in steps {
            let (op, exprs) = (OPS[op], &mut *simplifier.exprs);
            let mut a = if first % 2 == 0 { pool[pool.len() - 1] } else { pool[usize::from(first / 2) % pool.len()] };
            if widen % 8 == 0 {
                a = exprs.cast(a, if exprs.dtype(a) == DType::I32 { DType::I64 } else { DType::I32 });
            }
            let dtype = exprs.dtype(a);
            let b = match op {
                Binary::Shl | Binary::Shr => exprs.int(dtype, second % 32),
                _ if kind % 4 < if matches!(op, Binary::Mul | Binary::Div | Binary::Mod) { 3 } else { 1 } => {
                    exprs.int(dtype, CONSTANTS[usize::from(second) % CONSTANTS.len()])
                }
                _ => exprs.cast(pool[usize::from(second) % pool.len()], dtype),
            };
            let result = exprs.binary(op, a, b);
            pool.push(exprs.cast(result, dtype));
        }
        for id in pool {
            let simple = simplifier.simplify(id);
            let facts = simplifier.facts(simple);
            for sample in &samples {
                let pick = |(&(low, high, multiple), &random): (&(i64, i64, i64), &u32)| match random % 8 {
                    0 => low,
                    1 => high,
                    _ => low + i64::from(random / 8) * 9 % ((high - low) / multiple + 1) * multiple,
                };
                let values: Vec<i64> = VARS.iter().zip(sample).map(pick).collect();
                let expected = evaluate(simplifier.exprs, id, &values);
                prop_assert_eq!(evaluate(simplifier.exprs, simple, &values), expected);
                let expected = i128::from(expected);
                prop_assert!(facts.low <= expected && expected <= facts.high);
                prop_assert_eq!(expected.checked_rem(facts.multiple).unwrap_or(expected), 0);
            }
        }
    }
}

#[test]
fn digits_and_masks_reach_their_short_forms() {
    use Binary::*;
    let (mut exprs, mut known) = Default::default();
    let mut simplifier = Simplifier { exprs: &mut exprs, known: &mut known };
    let [thread, small, _, size, _] = declared(&mut simplifier)[..] else { unreachable!() };
    let chain = |exprs: &mut Exprs, start, steps: &[(Binary, i32)]| {
        steps.iter().fold(start, |value, &(op, by)| exprs.binary_int(op, value, by))
    };
    let (_, step) = simplifier.exprs.define("step", DType::I32);
    let steps = chain(simplifier.exprs, size, &[(Add, 15), (Div, 16)]);
    simplifier.declare_index(step, steps, true);

    let exprs = &mut *simplifier.exprs;
    let (row, column) =
        (chain(exprs, thread, &[(Div, 8), (Mul, 64)]), chain(exprs, thread, &[(Mod, 8), (Mul, 8)]));
    let address = exprs.binary(Add, row, column);
    let once = exprs.binary(Xor, thread, small);
    let first = chain(exprs, step, &[(Mul, 16), (Add, 8)]);
    let index = exprs.binary(Add, first, small);
    let pairs = [
        (chain(exprs, address, &[(Add, 2051), (Div, 64)]), chain(exprs, thread, &[(Div, 8), (Add, 32)])),
        (
            chain(exprs, thread, &[(Div, 16), (Mod, 4), (Div, 2)]),
            chain(exprs, thread, &[(Div, 32), (Mod, 2)]),
        ),
        (exprs.binary(Xor, once, small), thread),
        (exprs.binary(Lt, index, size), exprs.bool(true)),
    ];
    for (long, short) in pairs {
        assert_eq!(simplifier.simplify(long), short);
    }
}
