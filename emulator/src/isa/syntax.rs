//! Reads one line of LLVM's AMD assembly into a mnemonic, operands and modifiers.

use std::ops::Range;

use half::{bf16, f16};

use crate::wave::{
    EXEC, FIRST_AGPR, M0, PRIVATE_APERTURE, SCC, SHARED_APERTURE, SINK, TTMP, VCC, VECTOR_REGISTERS, Wave,
};

/// A decoded value, or the reason why the instruction cannot be emulated.
pub(crate) type Decoded<T> = Result<T, String>;

/// The type of an operand, which decides what a constant means and how a register is read.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Type {
    U16,
    I16,
    F16,
    Bf16,
    U32,
    F32,
    /// Two halves in one register, not unpacked.
    F16x2,
    Bf16x2,
    U64,
    I64,
    F64,
}

impl Type {
    /// The type that ends a mnemonic.
    pub fn of_suffix(name: &str) -> Option<Self> {
        Some(match name.rsplit('_').next()? {
            "b16" | "u16" => Self::U16,
            "i16" => Self::I16,
            "f16" => Self::F16,
            "bf16" => Self::Bf16,
            "b32" | "u32" | "i32" | "u24" | "i24" | "u8" | "i8" | "u4" | "i4" => Self::U32,
            "f32" => Self::F32,
            "b64" | "u64" => Self::U64,
            "i64" => Self::I64,
            "f64" => Self::F64,
            _ => return None,
        })
    }

    pub fn bits(self) -> u32 {
        match self {
            Self::U16 | Self::I16 | Self::F16 | Self::Bf16 => 16,
            Self::U32 | Self::F32 | Self::F16x2 | Self::Bf16x2 => 32,
            Self::U64 | Self::I64 | Self::F64 => 64,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Token {
    /// The first register and their number; AGPRs follow the VGPRs.
    Vector(usize, usize),
    Scalar(usize, usize),
    /// An inline constant.
    Integer(i64),
    Float(f64),
    /// A constant that follows the instruction.
    Literal(u64),
    Null,
    Off,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Operand {
    pub token: Token,
    pub negate: bool,
    pub absolute: bool,
    pub sign_extend: bool,
    /// The `.h` half of a register.
    pub high: bool,
}

/// Where a value comes from.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Place {
    Vector(usize),
    Scalar(usize),
    Constant(u64),
}

impl Place {
    /// The 64 bits that start here in `lane`; a caller that wants 32 drops the rest.
    pub fn read(self, wave: &Wave, lane: usize) -> u64 {
        match self {
            Self::Vector(at) => {
                crate::wave::join(wave.vgprs[at][lane], wave.vgprs[(at + 1) % VECTOR_REGISTERS][lane])
            }
            Self::Scalar(at) => wave.pair(at),
            Self::Constant(value) => value,
        }
    }

    /// The place of the next 32 bits.
    pub fn upper(self) -> Self {
        match self {
            Self::Vector(at) => Self::Vector((at + 1) % VECTOR_REGISTERS),
            Self::Scalar(at) => Self::Scalar(at + 1),
            Self::Constant(value) => Self::Constant(value >> 32),
        }
    }
}

impl Operand {
    pub fn place(&self, of: Type) -> Place {
        Place::Constant(match (self.token, of) {
            (Token::Vector(first, _), _) => return Place::Vector(first),
            (Token::Scalar(first, _), _) => return Place::Scalar(first),
            (Token::Null | Token::Off, _) => 0,
            (Token::Integer(value), _) => value as u64,
            (Token::Float(value), Type::F16 | Type::F16x2) => f16::from_f64(value).to_bits().into(),
            (Token::Float(value), Type::Bf16 | Type::Bf16x2) => bf16::from_f64(value).to_bits().into(),
            (Token::Float(value), _) if of.bits() == 64 => value.to_bits(),
            (Token::Float(value), _) => (value as f32).to_bits().into(),
            // A 32-bit literal is the upper half of a double, and a signed operand extends it.
            (Token::Literal(bits), Type::F64) if bits >> 32 == 0 => bits << 32,
            (Token::Literal(bits), Type::I64) => bits as i32 as u64,
            (Token::Literal(bits), _) => bits,
        })
    }

    pub fn vector(&self) -> Decoded<Range<usize>> {
        match self.token {
            Token::Vector(first, count) => Ok(first..first + count),
            _ => Err("an operand is not a vector register".into()),
        }
    }

    /// The scalar registers that this operand names as a destination.
    pub fn scalar(&self) -> Decoded<Range<usize>> {
        match self.token {
            Token::Scalar(first, count) => Ok(first..first + count),
            Token::Null => Ok(SINK..SINK + 1),
            _ => Err("an operand is not a scalar register".into()),
        }
    }

    pub fn integer(&self) -> Decoded<i64> {
        match self.token {
            Token::Integer(value) => Ok(value),
            Token::Literal(bits) => Ok(bits as i64),
            _ => Err("an operand is not an integer".into()),
        }
    }

    /// The registers that it names, in one numbering: vector registers, then scalar ones.
    pub fn registers(&self) -> Option<Range<usize>> {
        match self.token {
            Token::Vector(first, count) => Some(first..first + count),
            Token::Scalar(first, count) => Some(VECTOR_REGISTERS + first..VECTOR_REGISTERS + first + count),
            _ => None,
        }
    }
}

/// One instruction's text, taken apart. Decoding removes each modifier that it understands.
#[derive(Debug)]
pub(crate) struct Line<'a> {
    pub mnemonic: &'a str,
    pub operands: Vec<Operand>,
    modifiers: Vec<&'a str>,
}

impl<'a> Line<'a> {
    pub fn parse(text: &'a str) -> Self {
        let mut depth = 0;
        let mut words = text
            .split(|c| {
                depth += i32::from(c == '(' || c == '[') - i32::from(c == ')' || c == ']');
                depth == 0 && (c == ' ' || c == ',')
            })
            .filter(|word| !word.is_empty());
        let mut line =
            Self { mnemonic: words.next().unwrap_or_default(), operands: Vec::new(), modifiers: Vec::new() };
        for word in words {
            match operand(word) {
                Some(operand) => line.operands.push(operand),
                None => line.modifiers.push(word),
            }
        }
        line
    }

    pub fn operand(&self, index: usize) -> Decoded<Operand> {
        self.operands.get(index).copied().ok_or_else(|| match self.modifiers.first() {
            Some(word) => format!("unknown operand `{word}`"),
            None => "an operand is missing".into(),
        })
    }

    /// Its modifiers, those on operands included, without their numbers.
    pub fn modifier_kinds(&self) -> impl Iterator<Item = &'a str> {
        let named = self.modifiers.iter().map(|word| {
            let is_named = |&at: &usize| word[at + 1..].starts_with(|c: char| c.is_ascii_alphabetic());
            let end = word.find([':', '(']).filter(|at| !is_named(at)).or(word.find(','));
            &word[..end.unwrap_or(word.len())]
        });
        let on_operands = self.operands.iter().flat_map(|operand| {
            [
                ("neg", operand.negate),
                ("abs", operand.absolute),
                ("sext", operand.sign_extend),
                (".h", operand.high),
            ]
        });
        named.chain(on_operands.filter_map(|(name, present)| present.then_some(name)))
    }

    /// Removes a bare modifier, and says whether it was there.
    pub fn flag(&mut self, name: &str) -> bool {
        let at = self.modifiers.iter().position(|word| *word == name);
        at.map(|at| self.modifiers.remove(at)).is_some()
    }

    /// Removes `name:value` or `name(value)`, and returns the value.
    pub fn value(&mut self, name: &str) -> Option<&'a str> {
        let (at, value) = self.modifiers.iter().enumerate().find_map(|(at, word)| {
            let rest = word.strip_prefix(name)?;
            Some((at, rest.strip_prefix(':').or_else(|| rest.strip_prefix('(')?.strip_suffix(')'))?))
        })?;
        self.modifiers.remove(at);
        Some(value)
    }

    pub fn number(&mut self, name: &str) -> Decoded<Option<i64>> {
        self.value(name)
            .map(|text| integer(text).ok_or_else(|| format!("unknown modifier `{name}:{text}`")))
            .transpose()
    }

    /// Removes `name:[a,b,…]`, and returns the numbers.
    pub fn list(&mut self, name: &str) -> Option<Vec<usize>> {
        let items = self.value(name)?.trim_matches(['[', ']']).split(',');
        Some(items.map(|item| item.parse().unwrap_or(0)).collect())
    }

    /// Removes a list of bits, and returns it as a mask.
    pub fn bits(&mut self, name: &str) -> Option<u32> {
        Some(self.list(name)?.iter().rev().fold(0, |mask, &bit| mask << 1 | bit as u32))
    }

    /// Drops the modifiers of an instruction that does nothing here whatever they are.
    pub fn ignore_modifiers(&mut self) {
        self.modifiers.clear();
    }

    pub fn finish(&self) -> Decoded<()> {
        self.modifiers.first().map_or(Ok(()), |word| Err(format!("unknown modifier `{word}`")))
    }

    pub fn unknown<T>(&self) -> Decoded<T> {
        Err(format!("unknown instruction `{}`", self.mnemonic))
    }
}

/// Splits off the suffix that names an encoding, which instructions that have only one leave out.
pub(crate) fn split_encoding(mnemonic: &str) -> (&str, &str) {
    let suffix =
        ["_e64_dpp", "_dpp", "_sdwa", "_e32", "_e64"].into_iter().find(|suffix| mnemonic.ends_with(suffix));
    mnemonic.split_at(mnemonic.len() - suffix.map_or(0, str::len))
}

pub(crate) fn integer(text: &str) -> Option<i64> {
    let (sign, digits) = text.strip_prefix('-').map_or((1, text), |digits| (-1, digits));
    let value = match digits.strip_prefix("0x") {
        Some(hex) => u64::from_str_radix(hex, 16).ok()? as i64,
        None => digits.parse().ok()?,
    };
    Some(value.wrapping_mul(sign))
}

fn operand(word: &str) -> Option<Operand> {
    let inside = |open, close| word.strip_prefix(open)?.strip_suffix(close);
    let negated = word.strip_prefix('-').filter(|rest| !rest.starts_with(|c: char| c.is_ascii_digit()));
    if let Some(rest) = negated.or_else(|| inside("neg(", ')')) {
        return Some(Operand { negate: true, ..operand(rest)? });
    }
    if let Some(rest) = inside("|", '|') {
        return Some(Operand { absolute: true, ..operand(rest)? });
    }
    if let Some(rest) = inside("sext(", ')') {
        return Some(Operand { sign_extend: true, ..operand(rest)? });
    }
    if let Some(rest) = inside("lit(", ')').or_else(|| word.strip_suffix(".l")) {
        return operand(rest);
    }
    if let Some(rest) = word.strip_suffix(".h") {
        return Some(Operand { high: true, ..operand(rest)? });
    }
    Some(Operand { token: token(word)?, negate: false, absolute: false, sign_extend: false, high: false })
}

fn token(word: &str) -> Option<Token> {
    const FLAT_SCRATCH: usize = 102;
    let registers = |prefix: &str, limit: usize| {
        let numbers = word.strip_prefix(prefix)?.trim_matches(['[', ']']);
        let (first, last) = numbers.split_once(':').unwrap_or((numbers, numbers));
        let (first, last) = (first.parse::<usize>().ok()?, last.parse::<usize>().ok()?);
        (first <= last && last < limit).then(|| (first, last - first + 1))
    };
    for (name, first) in [("vcc", VCC), ("exec", EXEC), ("flat_scratch", FLAT_SCRATCH)] {
        match word.strip_prefix(name) {
            Some("") => return Some(Token::Scalar(first, 2)),
            Some("_lo") => return Some(Token::Scalar(first, 1)),
            Some("_hi") => return Some(Token::Scalar(first + 1, 1)),
            _ => {}
        }
    }
    match word {
        "m0" => Some(Token::Scalar(M0, 1)),
        "scc" | "src_scc" => Some(Token::Scalar(SCC, 1)),
        "null" => Some(Token::Null),
        "off" => Some(Token::Off),
        "src_shared_base" => Some(Token::Integer(SHARED_APERTURE as i64)),
        "src_private_base" => Some(Token::Integer(PRIVATE_APERTURE as i64)),
        _ if word.starts_with("0x") => Some(Token::Literal(integer(word)? as u64)),
        _ if word.starts_with(|c: char| c == '-' || c.is_ascii_digit()) => {
            integer(word).map(Token::Integer).or_else(|| word.parse().ok().map(Token::Float))
        }
        _ => None
            .or_else(|| registers("v", 256).map(|(first, count)| Token::Vector(first, count)))
            .or_else(|| registers("a", 256).map(|(first, count)| Token::Vector(FIRST_AGPR + first, count)))
            .or_else(|| registers("s", VCC).map(|(first, count)| Token::Scalar(first, count)))
            .or_else(|| registers("ttmp", 16).map(|(first, count)| Token::Scalar(TTMP + first, count))),
    }
}
