//! What can be set in tuning: hipDNN's two standard knobs, and one for each argument in a tuning space.

use std::collections::BTreeMap;
use std::fmt;

use wavetile_runtime::internal::suggestion;

use crate::inputs::refusal;
use crate::{Constant, Result};

const BENCHMARKING: &str = "global.benchmarking";
const WORKSPACE: &str = "global.workspace_size_limit";
/// What the names of a script's own knobs start with.
const OWN: &str = "wavetile.";

/// Compile-time arguments, each as a Python literal.
pub(super) type Settings = BTreeMap<String, String>;

/// One thing that a [`Tuner`](super::Tuner) can be told.
#[derive(Clone, Debug, PartialEq)]
pub struct Knob {
    name: String,
    kind: &'static str,
    default: Option<String>,
    /// With none, any number from 0 up is allowed.
    values: Vec<String>,
    meaning: &'static str,
}

impl Knob {
    /// Such as `global.benchmarking` or `wavetile.block_m`.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its type: `int64`, `float64`, `bool`, `string`, or `literal` for any other Python value.
    pub fn kind(&self) -> &str {
        self.kind
    }

    /// Its value if it is not set. A knob with none is the tuner's to choose.
    pub fn default(&self) -> Option<&str> {
        self.default.as_deref()
    }

    /// The values that it may have, as Python literals. If there are none, it takes any integer from 0 up.
    pub fn values(&self) -> impl Iterator<Item = &str> {
        self.values.iter().map(String::as_str)
    }

    fn allowed(&self) -> String {
        if self.values.is_empty() { format!("0 to {}", i64::MAX) } else { self.values.join(", ") }
    }

    /// The literal that a value stands for, if the knob may have it.
    fn admit(&self, Constant(value): &Constant) -> Result<String> {
        let text = value.literal();
        let is_it = |known: &&String| **known == text || known.trim_matches(['\'', '"']) == text;
        let number = text.parse::<i64>().is_ok_and(|number| number >= 0 && self.values.is_empty());
        let found = self.values.iter().find(is_it).or(number.then_some(&text)).cloned();
        let Knob { name, kind, .. } = self;
        found.ok_or_else(|| {
            refusal(format!("knob `{name}` ({kind}) may be {}, and not {text}", self.allowed()))
        })
    }
}

impl fmt::Display for Knob {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({}): {}", self.name, self.kind, self.allowed())?;
        self.default.iter().try_for_each(|default| write!(f, "; {default} by default. {}", self.meaning))
    }
}

fn kind_of(values: &[String]) -> &'static str {
    type Test = fn(&String) -> bool;
    let kinds: [(_, Test); 4] = [
        ("int64", |value| value.parse::<i64>().is_ok()),
        ("float64", |value| value.parse::<f64>().is_ok()),
        ("bool", |value| value == "True" || value == "False"),
        ("string", |value| value.starts_with(['\'', '"'])),
    ];
    kinds.into_iter().find(|(_, test)| values.iter().all(test)).map_or("literal", |(kind, _)| kind)
}

pub(super) fn list(space: &[Settings]) -> Vec<Knob> {
    let standard = |name: &str, default: i64, values: &[&str], meaning| Knob {
        name: name.to_owned(),
        kind: "int64",
        default: Some(default.to_string()),
        values: values.iter().map(|&value| value.to_owned()).collect(),
        meaning,
    };
    let mut knobs = vec![
        standard(
            BENCHMARKING,
            0,
            &["0", "1"],
            "0 chooses with no launch, and 1 times the candidates and remembers.",
        ),
        standard(WORKSPACE, i64::MAX, &[], "The most bytes of scratch memory that a candidate may need."),
    ];
    let mut own = BTreeMap::<&String, Vec<String>>::new();
    for (name, value) in space.iter().flatten() {
        let values = own.entry(name).or_default();
        values.extend((!values.contains(value)).then(|| value.clone()));
    }
    knobs.extend(own.into_iter().map(|(name, mut values)| {
        values.sort_by_key(|value| value.parse::<i64>().ok());
        Knob { name: format!("{OWN}{name}"), kind: kind_of(&values), default: None, values, meaning: "" }
    }));
    knobs
}

/// The knobs' values, checked.
pub(super) struct Chosen {
    pub benchmarking: bool,
    pub workspace_limit: u64,
    /// The arguments that every candidate is to have.
    pub pinned: Settings,
}

pub(super) fn check(space: &[Settings], given: &BTreeMap<String, Constant>) -> Result<Chosen> {
    let (knobs, mut values) = (list(space), Settings::new());
    for (name, value) in given {
        let unknown = || {
            let names = || knobs.iter().map(Knob::name);
            let all = names().collect::<Vec<_>>().join(", ");
            refusal(format!("there is no knob `{name}`{}\nThe knobs are {all}", suggestion(name, names())))
        };
        values.insert(
            name.clone(),
            knobs.iter().find(|knob| knob.name == *name).ok_or_else(unknown)?.admit(value)?,
        );
    }
    let mut number = |name| values.remove(name).and_then(|text| text.parse::<u64>().ok());
    let (benchmarking, workspace_limit) =
        (number(BENCHMARKING) == Some(1), number(WORKSPACE).unwrap_or(u64::MAX));
    let pinned = values.into_iter().map(|(name, value)| (name[OWN.len()..].to_owned(), value)).collect();
    Ok(Chosen { benchmarking, workspace_limit, pinned })
}
