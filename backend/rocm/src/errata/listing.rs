//! LLVM's assembly as lines, with its instructions taken apart.

use std::fmt;
use std::ops::Range;

/// AGPRs are numbered from here, after the VGPRs.
const FIRST_AGPR: u32 = 256;
/// The scalar registers that have this name.
pub const VCC: Range<u32> = 106..108;

/// The vector registers that an operand names, which may be none.
pub fn registers(operand: &str) -> Range<u32> {
    numbered(operand, 'v', 0).or_else(|| numbered(operand, 'a', FIRST_AGPR)).unwrap_or(0..0)
}

/// The scalar registers that an operand names, which may be none.
pub fn scalars(operand: &str) -> Range<u32> {
    if operand.starts_with("vcc") { VCC } else { numbered(operand, 's', 0).unwrap_or(0..0) }
}

fn numbered(operand: &str, bank: char, start: u32) -> Option<Range<u32>> {
    let rest = operand.trim_start_matches(['-', '|']).trim_start_matches("sext(").strip_prefix(bank)?;
    let rest = rest.trim_matches(['[', ']', '|', ')']);
    let (first, last) = rest.split_once(':').unwrap_or((rest, rest));
    Some(start + first.parse::<u32>().ok()?..start + last.parse::<u32>().ok()? + 1)
}

pub fn overlap(a: &Range<u32>, b: &Range<u32>) -> bool {
    a.start.max(b.start) < a.end.min(b.end)
}

#[derive(Clone)]
pub struct Instruction<'a> {
    pub name: &'a str,
    pub operands: Vec<&'a str>,
    /// What follows the last operand.
    pub modifiers: &'a str,
}

impl<'a> Instruction<'a> {
    pub fn parse(text: &'a str) -> Self {
        let (name, rest) = text.split_once([' ', '\t']).unwrap_or((text, ""));
        let mut depth = 0;
        let separates = |letter| {
            depth += i32::from(letter == '[' || letter == '(') - i32::from(letter == ']' || letter == ')');
            depth == 0 && letter == ','
        };
        let mut operands: Vec<_> = rest.split(separates).map(str::trim).collect();
        let last = operands.last_mut().expect("a split has a piece");
        let modifiers;
        (*last, modifiers) = last.split_once(' ').unwrap_or((last, ""));
        Self { name, operands, modifiers }
    }

    pub fn registers(&self, operand: usize) -> Range<u32> {
        self.operands.get(operand).map_or(0..0, |operand| registers(operand))
    }

    /// Whether an operand from `first` on names one of these registers.
    pub fn names(&self, first: usize, wanted: &Range<u32>) -> bool {
        self.operands.iter().skip(first).any(|operand| overlap(&registers(operand), wanted))
    }

    /// The value of a modifier such as `cbsz:4`.
    pub fn modifier(&self, name: &str) -> Option<&'a str> {
        self.modifiers.split(' ').find_map(|word| word.strip_prefix(name)?.strip_prefix(':'))
    }
}

impl fmt::Display for Instruction<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let space = if self.modifiers.is_empty() { "" } else { " " };
        write!(f, "{} {}{space}{}", self.name, self.operands.join(", "), self.modifiers)
    }
}

/// A line of the text, and what is to be written in its place.
pub struct Line<'a> {
    pub text: &'a str,
    /// The text without its indent and its comment, if it is an instruction.
    pub code: Option<&'a str>,
    /// Wait states to put before it.
    pub padding: u32,
    /// The instructions that stand for it, if it has been replaced. Together they use the registers that it does.
    pub replacement: Vec<String>,
}

impl<'a> Line<'a> {
    /// The instruction, if its name starts with one of these.
    pub fn starting(&self, prefixes: &[&str]) -> Option<Instruction<'a>> {
        self.code
            .filter(|code| prefixes.iter().any(|prefix| code.starts_with(prefix)))
            .map(Instruction::parse)
    }

    pub fn label(&self) -> Option<&'a str> {
        self.text.strip_suffix(':')
    }
}

/// The instructions among these lines up to the first label of a block, or the first branch.
pub fn straight<'a: 'b, 'b>(
    lines: impl Iterator<Item = &'b Line<'a>>,
) -> impl Iterator<Item = Instruction<'a>> {
    let is_inside = |line: &&Line| {
        !line.text.starts_with(".LBB")
            && !line.code.is_some_and(|code| code.contains("branch") || code == "s_endpgm")
    };
    lines.take_while(is_inside).filter_map(|line| line.code.map(Instruction::parse))
}

pub struct Listing<'a> {
    pub lines: Vec<Line<'a>>,
}

impl<'a> Listing<'a> {
    pub fn parse(text: &'a str) -> Self {
        let line = |text: &'a str| {
            let code = text.split(';').next().unwrap_or_default().trim();
            let family = code.split('_').next().unwrap_or_default();
            let is_instruction =
                matches!(family, "v" | "s" | "ds" | "buffer" | "global" | "flat" | "scratch")
                    && !code.ends_with(':');
            Line { text, code: is_instruction.then_some(code), padding: 0, replacement: Vec::new() }
        };
        Self { lines: text.lines().map(line).collect() }
    }

    /// The line of each label.
    pub fn labels(&self) -> rustc_hash::FxHashMap<&'a str, usize> {
        self.lines.iter().enumerate().filter_map(|(index, line)| Some((line.label()?, index))).collect()
    }
}

impl fmt::Display for Listing<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        for line in &self.lines {
            // One `s_nop` gives up to 16 wait states.
            for done in (0..line.padding).step_by(16) {
                writeln!(f, "\ts_nop {}", (line.padding - done).min(16) - 1)?;
            }
            match &line.replacement[..] {
                [] => writeln!(f, "{}", line.text)?,
                instructions => {
                    instructions.iter().try_for_each(|instruction| writeln!(f, "\t{instruction}"))?
                }
            }
        }
        Ok(())
    }
}
