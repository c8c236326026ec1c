//! Vendors' instructions as a script sees them: a namespace is a table, with a row for each.
//!
//! ```
//! use wavetile_ir::intrinsic::{Kind, Row};
//! use wavetile_ir::{DType, Intrinsic};
//!
//! let priority = Row::new("s_setprio", Kind::Hint, Intrinsic::Llvm("llvm.amdgcn.s.setprio".into()))
//!     .immediate("priority", DType::I16, 0..=3);
//! assert_eq!(priority.signature(), "s_setprio(priority: 0..=3)");
//! ```

use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

use crate::visit::Effect;
use crate::{BufferId, DType, ExprId, Intrinsic, Space, Type, Var};

/// The instructions under one name in `T`.
#[derive(Clone, Debug, PartialEq)]
pub struct Namespace {
    /// The name, such as `rocm`.
    pub name: String,
    /// The instructions.
    pub rows: Vec<Row>,
}

/// What an instruction may do, beyond what its addresses say.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    /// It changes only how long things take, so the interpreter passes over it.
    Hint,
    /// Its results depend only on its own lane's operands. Only this kind may be in a parallel loop.
    Pure,
    /// It involves other lanes, or memory, or the state of the machine.
    Effect,
    /// It waits for instructions that finish later, so it counts as touching all the memory that the kernel's
    /// instructions touch.
    Wait,
}

/// Numbers in a thread's registers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Registers {
    /// Their type in the script.
    pub dtype: DType,
    /// How many there are.
    pub count: u32,
    /// Their bits are passed as values of this type, as many as they fill.
    pub word: Type,
}

impl Registers {
    /// `count` numbers that are passed as one vector.
    pub fn vector(dtype: DType, count: u32) -> Registers {
        Registers { dtype, count, word: Type { dtype, length: count } }
    }

    /// `count` numbers that are packed into words.
    pub fn packed(dtype: DType, count: u32, word: impl Into<Type>) -> Registers {
        Registers { dtype, count, word: word.into() }
    }

    /// How many words they fill, if they fill whole ones, each with whole numbers.
    pub fn words(self) -> Option<u32> {
        let word = self.word.length.checked_mul(self.word.dtype.bits())?;
        let bits = self.count.checked_mul(self.dtype.bits()).filter(|bits| (1..=1 << 15).contains(bits))?;
        let is_plain =
            self.word == self.dtype.into() || ![self.dtype, self.word.dtype].contains(&DType::Bool);
        (is_plain && bits.is_multiple_of(word) && word.is_multiple_of(self.dtype.bits())).then(|| bits / word)
    }
}

impl From<DType> for Registers {
    fn from(dtype: DType) -> Registers {
        Registers::vector(dtype, 1)
    }
}

/// What an instruction takes in one place.
#[derive(Clone, Debug, PartialEq)]
pub enum Operand {
    /// Run-time numbers: one, or else a tuple or a local array.
    Registers(Registers),
    /// An integer that is known at compile time.
    Immediate(DType, RangeInclusive<i64>),
    /// A constant that the script does not give.
    Fixed(DType, i64),
    /// An element of a tensor or a shared tile, passed as its address in bytes: an `int64` or an `int32`.
    Address(Space, Effect),
}

/// One instruction. Its operands are passed in the order that they are added.
#[derive(Clone, Debug, PartialEq)]
pub struct Row {
    /// Its name in the namespace, which may have dots.
    pub name: String,
    /// What it may do.
    pub kind: Kind,
    /// What it becomes.
    pub intrinsic: Intrinsic,
    /// What it takes, each with its keyword.
    pub operands: Vec<(String, Operand)>,
    /// What it gives.
    pub results: Vec<Registers>,
    /// The architectures that have it. None means all of its vendor's.
    pub architectures: Vec<String>,
    /// Whether threads meet by it. A branch on the thread that holds one is a role, and gets no barriers of ours.
    pub synchronises: bool,
}

impl Row {
    /// An instruction that takes and gives nothing yet.
    pub fn new(name: &str, kind: Kind, intrinsic: Intrinsic) -> Row {
        let (operands, results, architectures) = Default::default();
        Row { name: name.to_owned(), kind, intrinsic, operands, results, architectures, synchronises: false }
    }

    /// Says that [threads meet by it](Self::synchronises).
    pub fn synchronising(self) -> Row {
        Row { synchronises: true, ..self }
    }

    fn with(mut self, name: &str, operand: Operand) -> Row {
        self.operands.push((name.to_owned(), operand));
        self
    }

    /// Adds run-time numbers.
    pub fn takes(self, name: &str, registers: impl Into<Registers>) -> Row {
        self.with(name, Operand::Registers(registers.into()))
    }

    /// Adds a compile-time integer.
    pub fn immediate(self, name: &str, dtype: DType, range: RangeInclusive<i64>) -> Row {
        self.with(name, Operand::Immediate(dtype, range))
    }

    /// Adds a constant that scripts do not see.
    pub fn fixed(self, dtype: DType, value: i64) -> Row {
        self.with("", Operand::Fixed(dtype, value))
    }

    /// Adds the address of an element, through which it has this effect on the element's buffer.
    pub fn address(self, name: &str, space: Space, effect: Effect) -> Row {
        self.with(name, Operand::Address(space, effect))
    }

    /// Adds results.
    pub fn gives(mut self, registers: impl Into<Registers>) -> Row {
        self.results.push(registers.into());
        self
    }

    /// Keeps it to these architectures.
    pub fn only(self, architectures: &[&str]) -> Row {
        Row { architectures: architectures.iter().map(|&name| name.to_owned()).collect(), ..self }
    }

    /// Whether an architecture of its vendor has it.
    pub fn is_on(&self, architecture: &str) -> bool {
        self.architectures.is_empty() || self.architectures.iter().any(|own| own == architecture)
    }

    /// The operands that a script gives.
    pub fn parameters(&self) -> impl Iterator<Item = (&str, &Operand)> {
        let given = self.operands.iter().filter(|(_, operand)| !matches!(operand, Operand::Fixed(..)));
        given.map(|(name, operand)| (name.as_str(), operand))
    }

    /// How a script calls it, for a message.
    pub fn signature(&self) -> String {
        let numbers = |&Registers { dtype, count, .. }: &Registers| Type { dtype, length: count }.to_string();
        let parameter = |(name, operand): (&str, &Operand)| match operand {
            Operand::Registers(registers) => format!("{name}: {}", numbers(registers)),
            Operand::Immediate(_, range) => format!("{name}: {range:?}"),
            Operand::Address(Space::Global, _) => format!("{name}: tensor element"),
            Operand::Address(..) | Operand::Fixed(..) => format!("{name}: shared element"),
        };
        let parameters: Vec<_> = self.parameters().map(parameter).collect();
        let results: Vec<_> = self.results.iter().map(numbers).collect();
        let arrow = if results.is_empty() { "" } else { " -> " };
        format!("{}({}){arrow}{}", self.name, parameters.join(", "), results.join(", "))
    }
}

/// How some of an [`Invocation`]'s arguments become operands.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Passing {
    /// The next arguments are these numbers.
    Registers(Registers),
    /// The next argument counts bytes from the start of this buffer: an `int64` if it is global, and otherwise an
    /// `int32`. A shared buffer has a layout.
    Address(BufferId, Effect),
}

/// A [`Row`] in a kernel. It holds only scalars, as all tile IR does.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Invocation {
    /// Its name in the script.
    pub name: String,
    /// What it may do.
    pub kind: Kind,
    /// What it becomes.
    pub intrinsic: Intrinsic,
    /// What it is given.
    pub arguments: Vec<ExprId>,
    /// How those are passed.
    pub passing: Vec<Passing>,
    /// What it defines.
    pub results: Vec<Var>,
    /// How those come back.
    pub returning: Vec<Registers>,
}
