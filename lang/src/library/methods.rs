//! Methods, by the kind of their object, which is the first argument.

use ruff_python_ast::Operator;
use wavetile_ir::Space;
use wavetile_ir::builder::Result;

use super::{Builtin, row};
use crate::evaluator::Evaluator;
use crate::iterator::Shown;
use crate::value::{Items, Value};

pub const OF_ARRAYS: [&[Builtin]; 3] = [super::expressions::REDUCTIONS, super::expressions::METHODS, ARRAY];

pub fn methods(object: Value) -> [&'static [Builtin]; 3] {
    let own = match object {
        Value::Int(_) | Value::Bool(_) | Value::Float(_) | Value::Scalar(_) => NUMBER,
        Value::Str(_) => STRING,
        Value::Tuple(_) => &LIST[..2],
        Value::List(_) => LIST,
        Value::Dict(_) => DICT,
        Value::Array(_) | Value::Place(..) | Value::Tile(_) => return OF_ARRAYS,
        Value::Pool(_) => super::explicit::POOL,
        Value::Weights => WEIGHTS,
        Value::Record([]) => IGNORED_LAYOUT,
        _ => &[],
    };
    [own, &[], &[]]
}

pub const NUMBER: &[Builtin] = operations![
    /// The same number in another type.
    #[rust = "[Value::cast]"]
    row("astype|to", "self dtype", super::scalars::cast),
    /// How many bits a compile-time integer needs.
    #[rust = "[usize::ilog2], plus 1"]
    row("bit_length", "self", |e, a| {
        Ok(Value::Int((128 - e.int(a[0])?.unsigned_abs().leading_zeros()).into()))
    }),
    /// How many bits of a compile-time integer are set.
    #[rust = "[usize::count_ones]"]
    row("bit_count", "self", |e, a| Ok(Value::Int(e.int(a[0])?.unsigned_abs().count_ones().into()))),
    /// Whether a compile-time number is whole.
    #[rust = "[f64::fract]"]
    row("is_integer", "self", |e, a| Ok(Value::Bool(e.float(a[0])?.fract() == 0.0))),
];

const IGNORED_LAYOUT: &[Builtin] =
    &[row("repeat|replicate|reshape|expand|condense_rep_var", "self *values **options", |_, a| Ok(a[0]))];

const STRING: &[Builtin] = &[
    row("format", "self *values **named", |e, a| e.brace_format(e.str(a[0])?, a[1], a[2])),
    row("lower", "self", |e, a| e.text(&e.str(a[0])?.to_lowercase())),
    row("upper", "self", |e, a| e.text(&e.str(a[0])?.to_uppercase())),
    row("strip", "self", |e, a| e.text(e.str(a[0])?.trim())),
    row("startswith", "self prefix", |e, a| affix(e, a, |text, prefix| text.starts_with(prefix))),
    row("endswith", "self suffix", |e, a| affix(e, a, |text, suffix| text.ends_with(suffix))),
    row("removeprefix", "self prefix", |e, a| {
        e.text(e.str(a[0])?.strip_prefix(e.str(a[1])?).unwrap_or(e.str(a[0])?))
    }),
    row("removesuffix", "self suffix", |e, a| {
        e.text(e.str(a[0])?.strip_suffix(e.str(a[1])?).unwrap_or(e.str(a[0])?))
    }),
    row("replace", "self old new", |e, a| {
        let (text, old, new) = (e.str(a[0])?, e.str(a[1])?, e.str(a[2])?);
        e.spend(text.len() / 8 + text.matches(old).count().saturating_mul(new.len()) / 8)?;
        e.text(&text.replace(old, new))
    }),
    row("split", "self sep=", |e, a| {
        let text = e.str(a[0])?;
        e.spend(text.len())?;
        let parts: Vec<&str> = if matches!(a[1], Value::Str("")) {
            return Err(e.error("a separator cannot be empty"));
        } else if a[1].is_none() {
            text.split_whitespace().collect()
        } else {
            text.split(e.str(a[1])?).collect()
        };
        Ok(e.list(parts.into_iter().map(Value::Str).collect()))
    }),
    row("join", "self parts", |e, a| {
        let (separator, parts) =
            (e.str(a[0])?, e.items(a[1])?.into_iter().map(|part| e.str(part)).collect::<Result<Vec<_>>>()?);
        e.spend(parts.iter().map(|part| (part.len() + separator.len()) / 8).sum())?;
        e.text(&parts.join(separator))
    }),
];

/// A tuple has the first two.
const LIST: &[Builtin] = &[
    row("index", "self item", |e, a| {
        let found = e.items(a[0]).and_then(|items| e.position(&items, a[1]))?;
        found
            .map(|index| Value::Int(index as i128))
            .ok_or_else(|| e.error("this item is not in the sequence"))
    }),
    row("count", "self item", |e, a| {
        let count = |count, item| e.is_member(item, a[1]).map(|equal| count + i128::from(equal));
        let items =
            if let Value::Tuple(items) = a[0] { items.to_vec() } else { list(a[0]).borrow().to_vec() };
        items.into_iter().try_fold(0, count).map(Value::Int)
    }),
    row("append", "self item", |e, a| change(e, a[0], |items| items.push(a[1]))),
    row("extend", "self items", |e, a| {
        e.items(a[1]).and_then(|more| change(e, a[0], |items| items.extend(more)))
    }),
    row("insert", "self index item", |e, a| {
        let (index, length) = (e.int(a[1])?, e.items(a[0])?.len() as i128);
        let index = if index < 0 { index + length } else { index }.clamp(0, length);
        change(e, a[0], |items| items.insert(index as usize, a[2]))
    }),
    row("pop", "self index=", |e, a| {
        let (index, length) = (e.int(a[1].or(Value::Int(-1)))?, list(a[0]).borrow().len());
        let index = e.offset(index, length)?;
        e.will_resize(a[0])?;
        e.spend((length - index) / 64).map(|()| list(a[0]).borrow_mut().remove(index))
    }),
    row("sort", "self key= reverse=", |e, a| {
        let sorted = super::python::sorted(e, a).and_then(|sorted| e.items(sorted))?;
        change(e, a[0], |items| _ = items.splice(.., sorted))
    }),
    row("reverse", "self", |e, a| e.items(a[0]).and_then(|_| change(e, a[0], |items| items.reverse()))),
    row("copy", "self", |e, a| e.items(a[0]).map(|items| e.list(items))),
];

const DICT: &[Builtin] = &[
    row("get", "self key default=", |e, a| Ok(e.get_item(a[0], a[1])?.unwrap_or(a[2]))),
    row("keys", "self", |e, a| Ok(Value::View(e.arena.alloc(a[0]), Shown::Keys))),
    row("values", "self", |e, a| Ok(Value::View(e.arena.alloc(a[0]), Shown::Values))),
    row("items", "self", |e, a| Ok(Value::View(e.arena.alloc(a[0]), Shown::Items))),
    row("copy", "self", |e, a| e.entries(a[0]).map(|entries| e.dict(entries))),
    row("update", "self other= **named", update),
    row("setdefault", "self key default=", |e, a| {
        let value = e.get_item(a[0], a[1])?.unwrap_or(a[2]);
        e.set_item(a[0], a[1], value).map(|()| value)
    }),
];

const ARRAY: &[Builtin] = operations![
    /// The same elements in a contiguous tensor.
    #[rust = "[Array::cast] to its own type"]
    row("contiguous", "self", |e, a| {
        e.attribute(a[0], "dtype").and_then(|dtype| super::scalars::cast(e, &[a[0], dtype]))
    }),
    /// The same bits in another shape, or another type.
    #[rust = "[Array::reshape], [Array::view]"]
    row("reshape|view", "self *shape", |e, a| match spread(a[1]) {
        dtype @ Value::Str(_) => super::tiles::view(e, &[a[0], Value::None, dtype]),
        shape => super::tiles::view(e, &[a[0], shape, Value::None]),
    }),
    /// Its extents, or one of them.
    #[rust = "[Array::shape], [Array::dims]"]
    row("size", "self dim=", |e, a| one_or_all(e, a, "shape")),
    /// Its strides in elements, or one of them.
    #[rust = "[Array::strides]"]
    row("stride", "self dim=", |e, a| one_or_all(e, a, "strides")),
    /// How many elements it has.
    #[rust = "the product of [Array::dims]"]
    row("numel", "self", |e, a| {
        e.attribute(a[0], "shape")
            .and_then(|shape| super::python::fold(e, Operator::Mult, Value::Int(1), shape))
    }),
    /// TileLang's name for the memory that it is in.
    #[rust = "what made it says, such as [Builder::shared]"]
    row("scope", "self", |e, a| {
        Ok(Value::Str(match e.place(a[0]).map(|place| e.builder.space(place.array))? {
            Space::Global => "global",
            Space::Shared => "shared",
            Space::Fragment => "local.fragment",
            Space::Local => "local",
        }))
    }),
];

pub const WEIGHTS: &[Builtin] = operations![
    /// The names of the checkpoint's weights.
    #[rust = "[Builder::weight_names]"]
    row("keys", "self", |e, a| e.items(a[0]).map(|names| e.list(names))),
    /// The weight of this name, or else `default`.
    #[rust = "[Builder::has_weight], [Builder::weight]"]
    row("get", "self name default=", |e, a| {
        let name = e.str(a[1])?;
        if e.has_weight(name)? { e.weight(name) } else { Ok(a[2]) }
    }),
];

/// `f(a, b)` and `f((a, b))` alike.
pub fn spread(values: Value) -> Value {
    match values {
        Value::Tuple(&[only @ (Value::Tuple(_) | Value::List(_) | Value::Str(_))]) => only,
        _ => values,
    }
}

fn list<'a>(object: Value<'a>) -> &'a Items<'a, Value<'a>> {
    let Value::List(items) = object else { unreachable!("only a list has this method") };
    items
}

fn change<'a>(
    e: &mut Evaluator<'a>,
    object: Value<'a>,
    edit: impl FnOnce(&mut bumpalo::collections::Vec<'a, Value<'a>>),
) -> Result<Value<'a>> {
    e.will_resize(object)?;
    edit(&mut list(object).borrow_mut());
    Ok(Value::None)
}

fn affix<'a>(e: &mut Evaluator<'a>, a: &[Value<'a>], test: fn(&str, &str) -> bool) -> Result<Value<'a>> {
    let (text, choices) =
        (e.str(a[0])?, if let Value::Tuple(_) = a[1] { e.items(a[1])? } else { vec![a[1]] });
    let choices = choices.into_iter().map(|choice| e.str(choice)).collect::<Result<Vec<_>>>()?;
    e.spend(choices.iter().map(|choice| choice.len() / 256).sum())?;
    Ok(Value::Bool(choices.into_iter().any(|choice| test(text, choice))))
}

fn one_or_all<'a>(e: &mut Evaluator<'a>, a: &[Value<'a>], field: &'a str) -> Result<Value<'a>> {
    let all = e.attribute(a[0], field)?;
    if a[1].is_none() { Ok(all) } else { e.subscript(all, a[1]) }
}

/// Adds to a dict from another or from pairs, and then from keywords.
pub fn update<'a>(e: &mut Evaluator<'a>, a: &[Value<'a>]) -> Result<Value<'a>> {
    for source in [a[1].or(Value::Tuple(&[])), a[2]] {
        let is_mapping =
            matches!(source, Value::Dict(_)) || (source.is_foreign() && e.attribute(source, "keys").is_ok());
        let items = if is_mapping { e.items(source).map(|keys| e.tuple(&keys))? } else { source };
        let items = e.iterate(items)?;
        while let Some(item) = e.next(items)? {
            let pair = if is_mapping { vec![item, e.any_subscript(source, item)?] } else { e.items(item)? };
            let [key, value] = pair[..] else { return Err(e.error("a dict is made of pairs")) };
            e.set_item(a[0], key, value)?;
        }
    }
    Ok(Value::None)
}
