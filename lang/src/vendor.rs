//! The namespaces of instructions that the request hands in, such as `T.rocm`. A name in one stays a path until
//! it is called.

use wavetile_ir::builder::{Given, Result};
use wavetile_ir::intrinsic::{Namespace, Row};
use wavetile_ir::spelling::misspelt;
use wavetile_target_tags::Vendor;

use crate::call::Arguments;
use crate::evaluator::{Evaluator, suggest};
use crate::value::Value;

/// What follows `T.` in a path.
fn in_language(path: &str) -> Option<&str> {
    path.strip_prefix("wavetile.language.").or_else(|| path.strip_prefix("tilelang.language."))
}

impl<'a> Evaluator<'a> {
    /// The namespaces that a path is in, of any vendor.
    fn namespaces(&self, path: &'a str) -> impl Iterator<Item = &'a (Vendor, Namespace)> + use<'a> {
        let first = in_language(path).and_then(|rest| rest.split('.').next());
        self.request.namespaces.iter().filter(move |(_, namespace)| Some(namespace.name.as_str()) == first)
    }

    pub fn is_instruction(&self, path: &'a str) -> bool {
        self.namespaces(path).next().is_some()
    }

    /// The row that a path names, if the target has it.
    fn row(&self, path: &'a str, title: &str) -> Result<&'a Row> {
        let (target, architecture) = (self.request.target, self.request.target.architecture);
        let dotted = &title["T.".len()..];
        let (space, name) = dotted.split_once('.').unwrap_or((dotted, ""));
        let own: Vec<&Namespace> = self
            .namespaces(path)
            .filter(|(vendor, _)| *vendor == architecture.vendor)
            .map(|(_, own)| own)
            .collect();
        if own.is_empty() && space == "ext" {
            return Err(self.error(format!("`{title}` has no assembly for {target}")));
        }
        if own.is_empty() {
            let (vendor, word) =
                if architecture.vendor == Vendor::Amd { ("NVIDIA", "nvidia") } else { ("AMD", "amd") };
            return Err(self
                .error(format!(
                    "`T.{space}` has instructions of {vendor}'s GPUs, and this is compiled for {target}"
                ))
                .help(format!("put it under `if T.target().vendor == \"{word}\":`")));
        }
        // A part that is a keyword of Python is written with a final `_`.
        let name =
            name.split('.').map(|part| part.strip_suffix('_').unwrap_or(part)).collect::<Vec<_>>().join(".");
        let rows = || own.iter().flat_map(|namespace| &namespace.rows);
        let has = |row: &&Row| row.is_on(architecture.name);
        let named: Vec<&Row> = rows().filter(|row| row.name == name).collect();
        if let Some(row) = named.iter().copied().rfind(has) {
            return Ok(row);
        }
        if !named.is_empty() {
            let others: Vec<&str> =
                named.iter().flat_map(|row| &row.architectures).map(String::as_str).collect();
            return Err(self
                .error(format!("{target} does not have `{title}`"))
                .help(format!("it needs {}", others.join(" or "))));
        }
        let known: Vec<&str> = rows().filter(has).map(|row| row.name.as_str()).collect();
        Err(self.error(format!("unknown instruction `{title}`")).help(
            match misspelt(&name, known.iter().copied()) {
                Some(known) => format!("did you mean `T.{space}.{known}`?"),
                None => format!("`T.{space}` has {}", known.join(", ")),
            },
        ))
    }

    /// Calls an instruction. It gives nothing, a number, or a tuple of all its numbers.
    pub fn invoke(&mut self, path: &'a str, arguments: Arguments<'a>) -> Result<Value<'a>> {
        let title = format!("T.{}", in_language(path).expect("it is in a namespace"));
        let row = self.row(path, &title)?;
        let names: Vec<&str> = row.parameters().map(|(name, _)| name).collect();
        let Arguments { positional: mut values, mut named } = arguments;
        for name in names.iter().skip(values.len()) {
            let Some(place) = named.iter().position(|(own, _)| own == name) else { break };
            values.push(named.remove(place).1);
        }
        if let Some((name, _)) = named.first() {
            let usage = format!("it is called as `{}`", row.signature());
            let error = self.error(format!("`{title}` cannot take `{name}` here")).help(usage);
            return Err(if names.contains(name) { error } else { suggest(error, name, names) });
        }
        let given = |value| match value {
            Value::Array(_) | Value::Place(..) | Value::Variable(_) | Value::Tile(_) => {
                self.place(value).map(Given::Place)
            }
            _ => self.scalars(value).map(|values| Given::Values(values.to_vec())),
        };
        let given = values.into_iter().map(given).collect::<Result<Vec<_>>>()?;
        let results = self.builder.invoke(&title, row, &given)?;
        Ok(match results[..] {
            [] => Value::None,
            [only] => only.into(),
            _ => self.tuple_of(results),
        })
    }
}
