//! Instructions that a user adds, as assembly with named operands.

use std::ops::RangeInclusive;

use wavetile_ir::intrinsic::{Kind, Namespace, Row};
use wavetile_runtime::internal::error;
use wavetile_target_tags::Vendor;

use crate::{DType, ErrorKind, Result};

/// The namespace of `T` that holds them, so that no name of ours will ever clash with one.
const NAMESPACE: &str = "ext";

/// An instruction that [`Compiler::intrinsic`](crate::Compiler::intrinsic) adds. Scripts call it as `T.ext.NAME`,
/// and a [builder](crate::builder::Builder::call) as `ext.NAME`.
///
/// In its assembly, `{name}` stands for an operand, and `{{` and `}}` for braces. It must touch no memory, and on
/// AMD it must hold any wait states that it needs. The interpreter cannot run it.
///
/// ```
/// use wavetile::{DType, Intrinsic};
///
/// let reversed = Intrinsic::new("reversed").input("x", DType::U32).output("y", DType::U32).per_lane();
/// let reversed = reversed.amd("v_bfrev_b32 {y}, {x}").nvidia("brev.b32 {y}, {x};");
/// wavetile::Compiler::new().intrinsic(reversed)?;
/// # Ok::<(), wavetile::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Intrinsic {
    name: String,
    kind: Kind,
    outputs: Vec<(String, DType)>,
    /// Each with its range, if it is an immediate.
    inputs: Vec<(String, DType, Option<RangeInclusive<i32>>)>,
    texts: Vec<(Vendor, String)>,
}

impl Intrinsic {
    /// An instruction with no operands and no assembly yet.
    pub fn new(name: &str) -> Intrinsic {
        let (outputs, inputs, texts) = Default::default();
        Intrinsic { name: name.to_owned(), kind: Kind::Effect, outputs, inputs, texts }
    }

    /// Adds a parameter that is passed in a register: an integer of 16 bits or more, `float32` or `float64`.
    pub fn input(mut self, name: &str, dtype: DType) -> Intrinsic {
        self.inputs.push((name.to_owned(), dtype, None));
        self
    }

    /// Adds a parameter that is known at compile time, and is written into the text.
    pub fn immediate(mut self, name: &str, range: RangeInclusive<i32>) -> Intrinsic {
        self.inputs.push((name.to_owned(), DType::I32, Some(range)));
        self
    }

    /// Adds a result, of a type that an input may have.
    pub fn output(mut self, name: &str, dtype: DType) -> Intrinsic {
        self.outputs.push((name.to_owned(), dtype));
        self
    }

    /// Promises that its results depend only on its own lane's inputs, which allows it in a parallel loop.
    pub fn per_lane(self) -> Intrinsic {
        Intrinsic { kind: Kind::Pure, ..self }
    }

    /// Gives its assembly for AMD's GPUs, where operands are vector registers.
    pub fn amd(mut self, assembly: &str) -> Intrinsic {
        self.texts.push((Vendor::Amd, assembly.to_owned()));
        self
    }

    /// Gives its PTX.
    pub fn nvidia(mut self, ptx: &str) -> Intrinsic {
        self.texts.push((Vendor::Nvidia, ptx.to_owned()));
        self
    }

    /// For each vendor, a namespace of this one row.
    pub(crate) fn namespaces(&self) -> Result<Vec<(Vendor, Namespace)>> {
        let of = |(vendor, text): &(Vendor, String)| {
            Ok((*vendor, Namespace { name: NAMESPACE.to_owned(), rows: vec![self.row(*vendor, text)?] }))
        };
        let all = if self.texts.is_empty() {
            Err("it has no assembly".to_owned())
        } else {
            self.texts.iter().map(of).collect()
        };
        all.map_err(|why| {
            error(ErrorKind::Argument, format!("the intrinsic {:?} cannot be added: {why}", self.name))
        })
    }

    fn row(&self, vendor: Vendor, text: &str) -> Result<Row, String> {
        let names: Vec<&str> = self
            .outputs
            .iter()
            .map(|(name, _)| &**name)
            .chain(self.inputs.iter().map(|(name, ..)| &**name))
            .collect();
        let is_name = |name: &&str| {
            name.starts_with(|c: char| c.is_ascii_alphabetic())
                && !name.ends_with('_')
                && name.bytes().all(|c| c.is_ascii_alphanumeric() || c == b'_')
        };
        if let Some(name) = names.iter().copied().chain([&*self.name]).find(|name| !is_name(name)) {
            return Err(format!("{name:?} is not a letter and then letters, digits and inner underscores"));
        }
        if let Some(place) = (0..names.len()).find(|&place| names[..place].contains(&names[place])) {
            return Err(format!("two operands are named `{}`", names[place]));
        }
        let register = |dtype: DType| {
            let of_nvidia = match (dtype, dtype.bits()) {
                (DType::F32, _) => "f",
                (DType::F64, _) => "d",
                (_, 16) if dtype.is_int() => "h",
                (_, 32) => "r",
                (_, 64) => "l",
                _ => return Err(format!("no register holds {dtype}; pass its bits in an integer")),
            };
            Ok(if vendor == Vendor::Amd { "v" } else { of_nvidia })
        };
        let mut constraints = Vec::new();
        // The text may be several instructions, so a result must not share a register with an input.
        for &(_, dtype) in &self.outputs {
            constraints.push(format!("=&{}", register(dtype)?));
        }
        for (_, dtype, range) in &self.inputs {
            constraints.push(if range.is_some() { "n" } else { register(*dtype)? }.to_owned());
        }
        let (template, constraints) = (template(text, &names)?.into(), constraints.join(",").into());
        let row = Row::new(&self.name, self.kind, wavetile_ir::Intrinsic::Assembly { template, constraints });
        let row = self.inputs.iter().fold(row, |row, (name, dtype, range)| match range {
            Some(range) => row.immediate(name, *dtype, (*range.start()).into()..=(*range.end()).into()),
            None => row.takes(name, *dtype),
        });
        Ok(self.outputs.iter().fold(row, |row, &(_, dtype)| row.gives(dtype)))
    }
}

/// The text as LLVM takes it, with numbers for the operands' names.
fn template(text: &str, names: &[&str]) -> Result<String, String> {
    let (mut template, mut rest) = (String::new(), text);
    while let Some(first) = rest.chars().next() {
        let (piece, after) = match first {
            '\0' => return Err("its assembly holds a NUL".to_owned()),
            '$' => ("$$".to_owned(), &rest[1..]),
            '{' | '}' if rest[1..].starts_with(first) => (first.to_string(), &rest[2..]),
            '{' | '}' => {
                let (name, after) =
                    rest[1..].split_once('}').filter(|_| first == '{').ok_or("its braces do not match")?;
                let place = names.iter().position(|known| *known == name);
                (format!("${{{}}}", place.ok_or(format!("it has no operand `{name}`"))?), after)
            }
            _ => (first.to_string(), &rest[first.len_utf8()..]),
        };
        template += &piece;
        rest = after;
    }
    Ok(template)
}
