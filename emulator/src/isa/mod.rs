//! The instruction sets: assembly text is decoded once into operations that a wave can run.
//!
//! Each generation renames many instructions but changes few. The tables therefore hold one row for
//! each meaning, under all of its names.

pub(crate) mod control;
pub(crate) mod exchange;
pub(crate) mod formats;
pub(crate) mod matrix;
pub(crate) mod memory;
pub(crate) mod scalar;
pub(crate) mod six_bit;
pub(crate) mod syntax;
pub(crate) mod vector;

use std::ops::Range;

use self::syntax::{Decoded, Line, Token};
use crate::architecture::Generation;
use crate::error::{Fault, FaultKind, Step};
use crate::wave::{FIRST_AGPR, Mode, VECTOR_REGISTERS, Wave};

/// What decides the meaning of a line of assembly.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Dialect {
    pub generation: Generation,
    pub wave_size: usize,
}

pub(crate) enum Operation {
    Scalar(scalar::Scalar),
    Vector(vector::Vector),
    Exchange(exchange::Exchange),
    Matrix(Box<matrix::Matrix>),
    SixBit(six_bit::Conversion),
    Memory(memory::Memory),
    ScalarLoad(memory::ScalarLoad),
    Control(control::Control),
    /// Running it is an error with this text. Padding and unused functions may hold anything.
    Unsupported(String),
}

/// Space that operations work in, kept between instructions.
#[derive(Default)]
pub(crate) struct Workspace {
    frames: vector::Frames,
    unpacked: matrix::Unpacked,
}

impl Operation {
    /// Has the operation's effect on registers, unless it is a memory operation. `following` is the address
    /// of the next instruction, and a jump returns its target.
    #[inline]
    pub fn compute(&self, wave: &mut Wave, following: u64, space: &mut Workspace) -> Step<Option<u64>> {
        match self {
            Self::Scalar(scalar) => scalar.run(wave),
            Self::Vector(vector) => vector.run(wave, &mut space.frames),
            Self::Exchange(exchange) if exchange.uses_lds() => exchange.run(wave),
            Self::Exchange(_) | Self::Matrix(_) | Self::SixBit(_) if wave.mode.has(Mode::INDEXING) => {
                return Err(Fault::new(FaultKind::Unsupported, "this instruction under `s_set_gpr_idx_on`"));
            }
            Self::Exchange(exchange) => exchange.run(wave),
            Self::Matrix(matrix) => matrix.run(wave, &mut space.unpacked)?,
            Self::SixBit(conversion) => conversion.run(wave),
            Self::Control(control) => return control.run(wave, following),
            Self::Unsupported(reason) => return Err(Fault::new(FaultKind::Unsupported, reason)),
            Self::Memory(_) | Self::ScalarLoad(_) => {}
        }
        Ok(None)
    }
}

pub(crate) struct Instruction {
    pub address: u64,
    pub size: u64,
    pub text: String,
    pub operation: Operation,
    /// The registers that it names, other than those that it loads. Scalar ones follow the vector ones.
    pub uses: Vec<Range<usize>>,
    /// The registers that a load fills.
    pub loads: Range<usize>,
    /// The VGPRs and the AGPRs that the kernel must own to run it.
    pub needs: [usize; 2],
}

impl Instruction {
    pub fn decode(address: u64, size: u64, text: String, dialect: Dialect) -> Self {
        let mut lines: Vec<_> = text.split(" :: ").map(Line::parse).collect();
        let operands = || lines.iter().flat_map(|line| &line.operands);
        let mut uses: Vec<_> = operands().filter_map(|operand| operand.registers()).collect();
        let mut needs = [0; 2];
        for operand in operands() {
            if let Token::Vector(first, count) = operand.token {
                let need = &mut needs[first / FIRST_AGPR];
                *need = (first % FIRST_AGPR + count).max(*need);
            }
        }
        let operation = operation(&mut lines, dialect).unwrap_or_else(Operation::Unsupported);
        let loads = match &operation {
            Operation::Memory(memory) => memory.target.clone(),
            Operation::ScalarLoad(load) => {
                VECTOR_REGISTERS + load.target.start..VECTOR_REGISTERS + load.target.end
            }
            Operation::Exchange(exchange) if exchange.uses_lds() => uses[0].clone(),
            _ => 0..0,
        };
        if let Some(at) = uses.iter().position(|range| *range == loads) {
            uses.remove(at);
        }
        Self { address, size, text, operation, uses, loads, needs }
    }

    /// What decoding it draws on: the mnemonic without its encoding, and each modifier under the name of
    /// the family of instructions that share its meaning, such as `v src0_sel:WORD_1` or `buffer offen`.
    pub fn forms(&self) -> Vec<String> {
        let mut forms = Vec::new();
        for line in self.text.split(" :: ").map(Line::parse).filter(|line| !line.mnemonic.is_empty()) {
            let mnemonic = syntax::split_encoding(line.mnemonic).0;
            let shared = ["v_pk", "v_fma_mix", "v_mfma", "v_wmma"]
                .into_iter()
                .find(|family| mnemonic.starts_with(family));
            let family = shared.or(mnemonic.split('_').next()).unwrap_or_default();
            // What it says of stalls changes no result, and the emulator does not read it.
            if mnemonic != "s_delay_alu" {
                forms.extend(line.modifier_kinds().map(|kind| format!("{family} {kind}")));
            }
            forms.push(mnemonic.to_owned());
        }
        forms
    }
}

fn operation(lines: &mut [Line], dialect: Dialect) -> Decoded<Operation> {
    let operation = match lines {
        [line] if line.mnemonic.is_empty() => return Err("these bytes are not an instruction".into()),
        [line] => single(line, dialect)?,
        _ => Operation::Vector(vector::decode_dual(lines, dialect)?),
    };
    lines.iter().try_for_each(Line::finish)?;
    Ok(operation)
}

fn single(line: &mut Line, dialect: Dialect) -> Decoded<Operation> {
    let starts = |prefixes: &[&str]| prefixes.iter().any(|prefix| line.mnemonic.starts_with(prefix));
    let is_scalar_load = starts(&["s_load_", "s_buffer_load_"]);
    let is_matrix = starts(&["v_mfma_", "v_smfmac_", "v_wmma_", "v_swmmac_"]);
    let is_memory = starts(&["ds_", "buffer_", "global_", "flat_", "scratch_"]);
    Ok(if let Some(control) = control::decode(line, dialect)? {
        Operation::Control(control)
    } else if let Some(exchange) = exchange::decode(line, dialect)? {
        Operation::Exchange(exchange)
    } else if is_scalar_load {
        Operation::ScalarLoad(memory::decode_scalar_load(line)?)
    } else if is_memory {
        Operation::Memory(memory::decode(line, dialect)?)
    } else if is_matrix {
        Operation::Matrix(Box::new(matrix::decode(line, dialect)?))
    } else if let Some(conversion) = six_bit::decode(line)? {
        Operation::SixBit(conversion)
    } else if let Some(scalar) = scalar::decode(line)? {
        Operation::Scalar(scalar)
    } else {
        Operation::Vector(vector::decode(line, dialect)?)
    })
}
