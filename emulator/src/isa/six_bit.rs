//! CDNA4's conversions between 32 floats of 6 bits and wider ones, whose operands fill many registers.

use std::array::from_fn;

use super::formats::{
    Minifloat, Rounding, from_bfloat, from_half, next_random, power_of_scale, to_bfloat, to_half,
};
use super::syntax::{Decoded, Line, Place, Type};
use crate::wave::{Wave, lanes_of};

const COUNT: usize = 32;

#[derive(Clone, Copy)]
enum Format {
    F32,
    F16,
    Bf16,
    Six(Minifloat),
}

impl Format {
    fn named(name: &str) -> Option<Self> {
        Some(match name {
            "f32" => Self::F32,
            "f16" => Self::F16,
            "bf16" => Self::Bf16,
            "fp6" => Self::Six(Minifloat::E2M3),
            "bf6" => Self::Six(Minifloat::E3M2),
            _ => return None,
        })
    }

    fn bits(self) -> usize {
        match self {
            Self::F32 => 32,
            Self::F16 | Self::Bf16 => 16,
            Self::Six(_) => 6,
        }
    }
}

pub(crate) struct Conversion {
    from: Format,
    to: Format,
    target: usize,
    /// The first register of each source. The elements of two take turns.
    sources: Vec<usize>,
    seed: Option<Place>,
    scale: Place,
}

pub(crate) fn decode(line: &Line) -> Decoded<Option<Conversion>> {
    let Some(name) = line.mnemonic.strip_prefix("v_cvt_scalef32_") else { return Ok(None) };
    let (stochastic, name) = name.strip_prefix("sr_").map_or((false, name), |name| (true, name));
    let (sources, to, from) = match name.split('_').collect::<Vec<_>>()[..] {
        ["pk32", to, from] => (1, to, from),
        ["2xpk16", to, from] => (2, to, from),
        _ => return Ok(None),
    };
    let Some((from, to)) = Format::named(from).zip(Format::named(to)) else { return line.unknown() };
    let registers = |index: usize, bits: usize| match line.operand(index)?.vector()? {
        registers if registers.len() * 32 == bits => Ok(registers.start),
        _ => line.unknown(),
    };
    Ok(Some(Conversion {
        from,
        to,
        target: registers(0, COUNT * to.bits())?,
        sources: (1..=sources)
            .map(|at| registers(at, COUNT / sources * from.bits()))
            .collect::<Decoded<_>>()?,
        seed: if stochastic { Some(line.operand(2)?.place(Type::U32)) } else { None },
        scale: line.operand(line.operands.len() - 1)?.place(Type::U32),
    }))
}

impl Conversion {
    pub fn run(&self, wave: &mut Wave) {
        for lane in lanes_of(wave.exec()) {
            let scale = power_of_scale(self.scale.read(wave, lane) as u32);
            let mut seed = self.seed.map(|place| place.read(wave, lane) as u32);
            let codes: [u32; COUNT] = from_fn(|index| {
                let bit = index / self.sources.len() * self.from.bits();
                let register = Place::Vector(self.sources[index % self.sources.len()] + bit / 32);
                let code = (register.read(wave, lane) >> (bit % 32)) as u32;
                let value = match self.from {
                    Format::F32 => f32::from_bits(code),
                    Format::F16 => from_half(code),
                    Format::Bf16 => from_bfloat(code),
                    Format::Six(format) => (f64::from(format.decode(code)) * scale) as f32,
                };
                let rounding = seed.map_or(Rounding::Nearest, Rounding::Stochastic);
                seed = seed.map(next_random);
                match self.to {
                    Format::F32 => value.to_bits(),
                    Format::F16 => to_half(value),
                    Format::Bf16 => to_bfloat(value),
                    Format::Six(format) => format.round(f64::from(value) / scale, rounding, true),
                }
            });
            let (bits, mut words) = (self.to.bits(), [0; COUNT + 1]);
            for (index, code) in codes.into_iter().enumerate() {
                let shifted = u64::from(code) << (index * bits % 32);
                words[index * bits / 32] |= shifted as u32;
                words[index * bits / 32 + 1] |= (shifted >> 32) as u32;
            }
            for (register, word) in wave.vgprs[self.target..][..COUNT * bits / 32].iter_mut().zip(words) {
                register[lane] = word;
            }
        }
    }
}
