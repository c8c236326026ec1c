//! Python's builtins, and the little of `math`, `itertools` and `functools` that scripts use.

use num_integer::gcd;
use std::cmp::Ordering;

use ruff_python_ast::{CmpOp, Operator};
use wavetile_ir::builder::{Formula, Result};
use wavetile_ir::{Binary, DType, Unary};

use super::{Builtin, row};
use crate::call::Arguments;
use crate::evaluator::Evaluator;
use crate::iterator::Source;
use crate::value::{Loop, Value};

/// Each module's functions.
pub static MODULES: &[(&str, &[Builtin])] = &[
    ("builtins", BUILTINS),
    ("math", MATH),
    ("itertools", ITERTOOLS),
    ("functools", FUNCTOOLS),
    ("types", TYPES),
];

pub static BUILTINS: &[Builtin] = &[
    row("range", "start stop= step=", |e, a| {
        let bounds = if a[1].is_none() {
            [Value::Int(0), a[0], Value::Int(1)]
        } else {
            [a[0], a[1], a[2].or(Value::Int(1))]
        };
        Ok(Value::Loop(e.arena.alloc(Loop::Range(bounds))))
    }),
    row("len", "x", |e, a| {
        Ok(Value::Int(match a[0] {
            Value::Array(_) | Value::Place(..) | Value::Tile(_) => {
                let shape = e.operand(a[0]).and_then(|tile| e.builder.shape_of(&tile))?;
                return Ok(shape.first().map_or(Value::Int(0), |&extent| extent.into()));
            }
            Value::List(items) => items.borrow().len(),
            Value::Iterator(_) => return Err(e.expected("something with a length", a[0])),
            other => e.members(other)?.len(),
        } as i128))
    }),
    row("min", "*values key= default=", |e, a| extreme(e, a, Ordering::Less)),
    row("max", "*values key= default=", |e, a| extreme(e, a, Ordering::Greater)),
    row("sum", "values start=", |e, a| {
        let (items, start) = (e.members(a[0])?, a[1].or(Value::Int(0)));
        // How a sum of floats is rounded depends on Python's version.
        if e.has_python()
            && items.iter().any(|item| matches!(item, Value::Float(_)))
            && e.is_data(e.tuple(&items))
        {
            return e.ask("sum", &[e.tuple(&items), start]);
        }
        fold(e, Operator::Add, start, e.tuple(&items))
    }),
    row("abs", "x", |e, a| match a[0] {
        Value::Float(value) => Ok(Value::Float(value.abs())),
        Value::Scalar(_) | Value::Array(_) | Value::Place(..) | Value::Tile(_) => {
            e.formula(Formula::Unary(Unary::Abs), a)
        }
        other => e.int(other)?.checked_abs().map(Value::Int).ok_or_else(|| e.overflow()),
    }),
    row("int", "x= base=", |e, a| match e.known(a[0].or(Value::Int(0))) {
        other if !a[1].is_none() && !matches!(other, Value::Str(_)) => Err(e.expected("a string", other)),
        Value::Str(text) => crate::format::parse_int(text, e.small(a[1].or(Value::Int(10)), "a base")?)
            .map(Value::Int)
            .ok_or_else(|| e.error(format!("'{text}' is not an integer"))),
        Value::Scalar(value) => e.builder.to_int(value).map(Value::from),
        other => whole(e, other, f64::trunc),
    }),
    row("float", "x=", |e, a| match e.known(a[0].or(Value::Int(0))) {
        Value::Str(text) => e.parse_float(text).map(Value::Float),
        Value::Scalar(value) => e.builder.to_float(value).map(Value::from),
        other => e.float(other).map(Value::Float),
    }),
    row("bool", "x=", |e, a| match e.known(a[0]) {
        Value::Scalar(value) => e.builder.cast(value, DType::Bool).map(Value::from),
        other => e.truth(other).map(Value::Bool),
    }),
    row("round", "x ndigits=", |e, a| {
        if a[1].is_none() {
            return whole(e, a[0], f64::round_ties_even);
        }
        let text = format!("{:.*}", e.small::<u8>(a[1], "the number of digits")?.into(), e.float(a[0])?);
        if let Some(int) = a[0].as_int() {
            Ok(Value::Int(int))
        } else {
            e.parse_float(&text).map(Value::Float)
        }
    }),
    row("pow", "x y", |e, a| e.binary(Operator::Pow, a[0], a[1])),
    row("divmod", "x y", |e, a| {
        let parts = [e.binary(Operator::FloorDiv, a[0], a[1])?, e.binary(Operator::Mod, a[0], a[1])?];
        Ok(e.tuple(&parts))
    }),
    row("str", "x", |e, a| e.display(a[0]).and_then(|text| e.text(&text))),
    row("repr", "x", |e, a| e.repr(a[0]).and_then(|text| e.text(&text))),
    row("list", "values=", |e, a| e.items(a[0].or(Value::Tuple(&[]))).map(|items| e.list(items))),
    row("tuple", "values=", |e, a| e.items(a[0].or(Value::Tuple(&[]))).map(|items| e.tuple(&items))),
    row("set", "values=", set),
    row("frozenset", "values=", set),
    row("dict", "values= **named", |e, a| {
        let dict = e.dict(Vec::new());
        super::methods::update(e, &[dict, a[0], a[1]]).map(|_| dict)
    }),
    row("slice", "start stop step=", |e, a| Ok(Value::Slice(e.arena.alloc([a[0], a[1], a[2]])))),
    row("iter", "values", |e, a| e.iterate(a[0])),
    row("next", "values *default", |e, a| {
        let iterator = if a[0].is_foreign() { e.iterator(Source::Foreign(a[0])) } else { a[0] };
        match (e.next(iterator)?, a[1]) {
            (Some(item), _) | (None, Value::Tuple(&[item])) => Ok(item),
            _ => Err(e.raising_builtin(e.error("this iterator has ended"), "StopIteration", None)),
        }
    }),
    row("zip", "*sequences strict=", |e, a| e.truth(a[1]).and_then(|is_strict| zip(e, a[0], is_strict))),
    row("enumerate", "values start=", |e, a| {
        let start = e.small::<i64>(a[1].or(Value::Int(0)), "the start")?;
        zip(e, e.tuple(&[e.iterator(Source::Range(start.into(), i128::MAX, 1)), a[0]]), false)
    }),
    row("reversed", "values", |e, a| match a[0] {
        Value::Iterator(_) | Value::Set(_) => Err(e.expected("a sequence", a[0])),
        Value::List(items) => {
            let places =
                e.iterator(Source::Range(items.borrow().len() as i128 - 1, items.borrow().len() as i128, -1));
            Ok(e.iterator(Source::Places(a[0], places)))
        }
        other => {
            e.items(other).and_then(|items| e.iterate(e.tuple(&Vec::from_iter(items.into_iter().rev()))))
        }
    }),
    row("sorted", "values key= reverse=", sorted),
    row("map", "function *sequences", |e, a| {
        zip(e, a[1], false).map(|rows| e.iterator(Source::Map(a[0], rows)))
    }),
    row("filter", "function values", |e, a| {
        e.iterate(a[1]).map(|items| e.iterator(Source::Filter(a[0], items)))
    }),
    row("all", "values", |e, a| logic(e, a[0], true)),
    row("any", "values", |e, a| logic(e, a[0], false)),
    row("isinstance", "x types", |e, a| {
        let mut types = vec![a[1]];
        while let Some(at) = types.iter().position(|class| matches!(class, Value::Tuple(_))) {
            e.spend(types.len())?;
            let inner = e.items(types.swap_remove(at))?;
            types.extend(inner);
        }
        let is_builtin = |class: &Value| matches!(class, Value::Builtin(class) if class.is_pythons());
        let is_pythons =
            a[0].is_foreign() || e.exchange.handle(a[0]).is_some() || !types.iter().all(is_builtin);
        if is_pythons
            && e.has_python()
            && types.iter().all(|it| it.is_foreign() || is_builtin(it))
            && e.is_data(a[0])
        {
            return e.ask("isinstance", a);
        }
        let is_set = |class: &Value| matches!(class, Value::Builtin(class) if class.name.ends_with("set"));
        if matches!(a[0], Value::Set(_)) && !e.has_python() && types.iter().any(is_set) {
            return Err(e.error("without Python, a set cannot be told from a frozenset"));
        }
        if let Some(&other) =
            types.iter().find(|class| matches!(class, Value::Path(path) if !super::is_library(path)))
        {
            return Err(e.expected("a class", other));
        }
        Ok(Value::Bool(types.iter().any(|&class| is_instance(a[0], class))))
    }),
    row("getattr", "x name *default", |e, a| match a[2] {
        Value::Tuple(&[default]) => Ok(probe(e, a[0], a[1])?.unwrap_or(default)),
        _ => e.attribute(a[0], e.str(a[1])?),
    }),
    row("hasattr", "x name", |e, a| Ok(Value::Bool(probe(e, a[0], a[1])?.is_some()))),
    // The compiler has no output of its own.
    row("print", "*values **options", |_, _| Ok(Value::None)),
];

pub static MATH: &[Builtin] = &[
    row("ceil", "x", |e, a| whole(e, a[0], f64::ceil)),
    row("floor", "x", |e, a| whole(e, a[0], f64::floor)),
    row("trunc", "x", |e, a| whole(e, a[0], f64::trunc)),
    row("sqrt", "x", |e, a| real(e, a[0], f64::sqrt)),
    row("exp", "x", |e, a| real(e, a[0], f64::exp)),
    row("exp2", "x", |e, a| real(e, a[0], f64::exp2)),
    row("log2", "x", |e, a| real(e, a[0], f64::log2)),
    row("log10", "x", |e, a| real(e, a[0], f64::log10)),
    row("log1p", "x", |e, a| real(e, a[0], f64::ln_1p)),
    row("sin", "x", |e, a| real(e, a[0], f64::sin)),
    row("cos", "x", |e, a| real(e, a[0], f64::cos)),
    row("tan", "x", |e, a| real(e, a[0], f64::tan)),
    row("tanh", "x", |e, a| real(e, a[0], f64::tanh)),
    row("fabs", "x", |e, a| real(e, a[0], f64::abs)),
    row("log", "x base=", |e, a| {
        let log = real(e, a[0], f64::ln)?;
        if a[1].is_none() {
            Ok(log)
        } else {
            real(e, a[1], f64::ln).and_then(|base| e.binary(Operator::Div, log, base))
        }
    }),
    row("pow", "x y", |e, a| {
        e.float(a[0]).and_then(|x| e.binary(Operator::Pow, Value::Float(x), a[1].plain()))
    }),
    row("prod", "values start=", |e, a| fold(e, Operator::Mult, a[1].or(Value::Int(1)), a[0])),
    row("isqrt", "x", |e, a| Ok(Value::Int(e.small::<u128>(a[0], "a square")?.isqrt() as i128))),
    row("isinf", "x", |e, a| Ok(Value::Bool(e.float(a[0])?.is_infinite()))),
    row("isnan", "x", |e, a| Ok(Value::Bool(e.float(a[0])?.is_nan()))),
    row("isfinite", "x", |e, a| Ok(Value::Bool(e.float(a[0])?.is_finite()))),
    row("gcd", "*values", |e, a| divisors(e, a[0], 0, |a, b| Some(gcd(a, b)))),
    row("lcm", "*values", |e, a| divisors(e, a[0], 1, |a, b| (a / gcd(a, b).max(1)).checked_mul(b))),
];

static ITERTOOLS: &[Builtin] = &[
    row("product", "*sequences repeat=", |e, a| {
        let (sequences, mut rows) =
            (e.binary(Operator::Mult, a[0], a[1].or(Value::Int(1)))?, vec![Vec::new()]);
        for sequence in e.items(sequences)? {
            let items = e.items(sequence)?;
            e.spend(
                rows.len().saturating_mul(items.len()).saturating_mul(rows.first().map_or(0, Vec::len) + 1),
            )?;
            rows = rows
                .iter()
                .flat_map(|row: &Vec<Value>| items.iter().map(|&item| [&row[..], &[item]].concat()))
                .collect();
        }
        e.iterate(e.list(rows.iter().map(|row| e.tuple(row)).collect()))
    }),
    row("accumulate", "values func= initial=", |e, a| {
        e.iterate(a[0])
            .map(|items| e.iterator(Source::Accumulate(items, a[1], (!a[2].is_none()).then_some(a[2]))))
    }),
];

static FUNCTOOLS: &[Builtin] = &[
    row("partial", "func **keywords", |e, a| e.partial(a[0], a[1])),
    row("reduce", "function values *start", |e, a| {
        let items = e.iterate(a[1])?;
        let first = e.items(a[2])?.pop().map_or_else(|| e.next(items), |first| Ok(Some(first)))?;
        let mut total = first
            .ok_or_else(|| e.raising_builtin(e.error("there is nothing to reduce"), "TypeError", None))?;
        while let Some(item) = e.next(items)? {
            total = apply(e, a[0], &[total, item])?;
        }
        Ok(total)
    }),
];

static TYPES: &[Builtin] = &[row("SimpleNamespace", "**attributes", |e, a| {
    let entries = e.entries(a[0])?.into_iter();
    let fields = entries.map(|(name, value)| Ok((e.str(name)?, value))).collect::<Result<Vec<_>>>()?;
    Ok(e.record(&fields))
})];

pub fn constant<'a>(name: &str) -> Option<Value<'a>> {
    use std::f64::consts;
    let all = [
        ("pi", consts::PI),
        ("e", consts::E),
        ("tau", consts::TAU),
        ("inf", f64::INFINITY),
        ("nan", f64::NAN),
    ];
    all.into_iter().find(|&(own, _)| own == name).map(|(_, value)| Value::Float(value))
}

pub fn apply<'a>(e: &mut Evaluator<'a>, function: Value<'a>, arguments: &[Value<'a>]) -> Result<Value<'a>> {
    e.nested(|e| e.call(function, Arguments { positional: arguments.to_vec(), named: Vec::new() }))
}

fn key<'a>(e: &mut Evaluator<'a>, function: Value<'a>, item: Value<'a>) -> Result<Value<'a>> {
    if function.is_none() { Ok(item) } else { apply(e, function, &[item]) }
}

pub fn fold<'a>(
    e: &mut Evaluator<'a>,
    op: Operator,
    start: Value<'a>,
    values: Value<'a>,
) -> Result<Value<'a>> {
    let is_whole = matches!(values, Value::Set(items) if items.iter().all(|item| item.as_int().is_some()));
    let items = if is_whole { e.members(values).map(|items| e.tuple(&items))? } else { values };
    let (items, mut total) = (e.iterate(items)?, start);
    while let Some(item) = e.next(items)? {
        total = e.any_binary(op, total, item)?;
    }
    Ok(total)
}

pub fn logic<'a>(e: &mut Evaluator<'a>, values: Value<'a>, all: bool) -> Result<Value<'a>> {
    let items = if let Value::Set(items) = values { Value::Tuple(items) } else { values };
    let (items, mut truths) = (e.iterate(items)?, Vec::new());
    while let Some(item) = e.next(items)? {
        match apply(e, super::python_name("bool").expect("it is a builtin"), &[item])? {
            Value::Bool(truth) if truth != all => return Ok(Value::Bool(truth)),
            truth => truths.push(truth),
        }
    }
    fold(e, if all { Operator::BitAnd } else { Operator::BitOr }, Value::Bool(all), e.tuple(&truths))
}

fn set<'a>(e: &mut Evaluator<'a>, a: &[Value<'a>]) -> Result<Value<'a>> {
    e.members(a[0].or(Value::Tuple(&[]))).and_then(|items| e.distinct(items))
}

fn zip<'a>(e: &mut Evaluator<'a>, sequences: Value<'a>, is_strict: bool) -> Result<Value<'a>> {
    let columns =
        e.items(sequences)?.into_iter().map(|column| e.iterate(column)).collect::<Result<Vec<_>>>()?;
    Ok(e.iterator(Source::Zip(e.keep(&columns), is_strict)))
}

fn extreme<'a>(e: &mut Evaluator<'a>, a: &[Value<'a>], wanted: Ordering) -> Result<Value<'a>> {
    let items = if let Value::Tuple(&[only]) = a[0] {
        if a[1].is_none() { e.members(only) } else { e.items(only) }?
    } else {
        e.items(a[0])?
    };
    if a[1].is_none() && items.iter().any(|&item| e.known(item).is_run_time()) {
        // As in Python, the first stays unless another is better, which a NaN never is.
        let op = if wanted == Ordering::Less { CmpOp::Lt } else { CmpOp::Gt };
        return items[1..].iter().try_fold(items[0], |best, &item| {
            let is_better = e.compare(op, item, best)?;
            let [is_better, item, best] = [e.scalar(is_better)?, e.scalar(item)?, e.scalar(best)?];
            match [item, best].iter().any(|&number| e.builder.dtype(number).is_float()) {
                true => e.builder.select(is_better, item, best),
                false => {
                    e.builder.binary(if op == CmpOp::Lt { Binary::Min } else { Binary::Max }, best, item)
                }
            }
            .map(Value::from)
        });
    }
    let mut best = None;
    for item in items {
        let key = key(e, a[1], item)?;
        if best.map_or(Ok(true), |(_, best)| e.order(key, best).map(|order| order == Some(wanted)))? {
            best = Some((item, key));
        }
    }
    best.map(|(item, _)| item)
        .or((!a[2].is_none()).then_some(a[2]))
        .ok_or_else(|| e.raising_builtin(e.error("there is nothing to choose from"), "ValueError", None))
}

pub fn sorted<'a>(e: &mut Evaluator<'a>, a: &[Value<'a>]) -> Result<Value<'a>> {
    let after = Some(if e.truth(a[2])? { Ordering::Less } else { Ordering::Greater });
    let mut sorted: Vec<(Value<'a>, Value<'a>)> = Vec::new();
    for item in if a[1].is_none() { e.members(a[0]) } else { e.items(a[0]) }? {
        // A comparison can fail, which the standard sort has no room for.
        let (key, mut range) = (key(e, a[1], item)?, 0..sorted.len());
        while !range.is_empty() {
            let middle = range.start.midpoint(range.end);
            let order = e.order(sorted[middle].0, key)?.ok_or_else(|| e.error("these have no order"))?;
            range = if Some(order) == after { range.start..middle } else { middle + 1..range.end };
        }
        e.spend((sorted.len() - range.start) / 64)?;
        sorted.insert(range.start, (key, item));
    }
    Ok(e.list(sorted.into_iter().map(|(_, item)| item).collect()))
}

/// An object's attribute, if it has it.
fn probe<'a>(e: &mut Evaluator<'a>, object: Value<'a>, name: Value<'a>) -> Result<Option<Value<'a>>> {
    match (object, e.attribute(object, e.str(name)?)) {
        (Value::Path(path), Ok(Value::Path(_))) if !e.is_pythons(path) && !super::is_library(path) => {
            Err(e.unavailable(path))
        }
        (Value::Path(path), Ok(Value::Path(found))) if !e.is_pythons(path) && !e.is_instruction(found) => {
            Ok(None)
        }
        (Value::Foreign(_), Err(error)) => {
            let Some(exception) = e.catchable(&error) else { return Err(error) };
            let class = e.path_member("builtins", "AttributeError")?;
            let is_missing = e.ask("isinstance", &[exception, class]).and_then(|is_one| e.truth(is_one))?;
            if is_missing { Ok(None) } else { Err(error) }
        }
        (_, Err(error))
            if !e.has_python()
                && !matches!(object, Value::Path(_) | Value::Function(_))
                && e.is_data(object) =>
        {
            Err(error.help("without Python, not all of this type's attributes are known"))
        }
        (_, found) => Ok(found.ok()),
    }
}

fn is_instance(value: Value, class: Value) -> bool {
    let name = match class {
        Value::Builtin(class) => class.name.split('|').next(),
        Value::Path(path) => path.rsplit('.').next(),
        Value::Foreign(class) => Some(class.name),
        _ => None,
    };
    match (name.unwrap_or_default(), value) {
        ("dtype", Value::Str(name)) => crate::value::dtype_named(name).is_some(),
        ("int", Value::Int(_) | Value::Bool(_))
        | ("float", Value::Float(_))
        | ("bool", Value::Bool(_))
        | ("str", Value::Str(_))
        | ("list", Value::List(_))
        | ("tuple", Value::Tuple(_))
        | ("frozenset", Value::Set(_))
        | ("range", Value::Loop(Loop::Range(_)))
        | ("slice", Value::Slice(_))
        | ("dict", Value::Dict(_))
        | ("Tensor" | "Buffer", Value::Array(_) | Value::Pending(_))
        | ("BufferRegion" | "BufferLoad", Value::Place(..))
        | ("PrimExpr" | "Symbolic" | "Var", Value::Scalar(_)) => true,
        _ => false,
    }
}

/// A number as an integer, rounded by `round`.
fn whole<'a>(e: &mut Evaluator<'a>, value: Value<'a>, round: fn(f64) -> f64) -> Result<Value<'a>> {
    if let Some(int) = e.known(value).as_int() {
        return Ok(Value::Int(int));
    }
    match round(e.float(value)?) {
        float if float.abs() < 2f64.powi(127) => Ok(Value::Int(float as i128)),
        float => Err(e.error(format!("{float:e} cannot be an integer"))),
    }
}

fn real<'a>(e: &mut Evaluator<'a>, value: Value<'a>, function: fn(f64) -> f64) -> Result<Value<'a>> {
    let x = e.float(value).map_err(|error| {
        if value.is_run_time() { error.help("use the function of this name in `T`") } else { error }
    })?;
    match function(x) {
        y if y.is_finite() || x.is_nan() || (x.is_infinite() && !y.is_nan()) => Ok(Value::Float(y)),
        _ => Err(e.error(format!("this function has no finite value at {x}"))),
    }
}

fn divisors<'a>(
    e: &mut Evaluator<'a>,
    values: Value<'a>,
    start: i128,
    step: fn(i128, i128) -> Option<i128>,
) -> Result<Value<'a>> {
    let next = |total, item| {
        e.int(item)?.checked_abs().and_then(|item| step(total, item)).ok_or_else(|| e.overflow())
    };
    let Value::Tuple(items) = values else { unreachable!("`*values` is a tuple") };
    items.iter().copied().try_fold(start, next).map(Value::Int)
}
