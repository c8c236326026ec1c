//! The vector unit: fetches operands through their modifiers, runs a row's function and writes the result.
//!
//! An instruction has one part, or two if it is packed or dual-issued. Both parts read before either writes.

mod conversions;
mod decode;
mod dpp;
mod floats;
mod integers;
mod table;

pub(crate) use self::decode::{decode, decode_dual};
use self::dpp::Dpp;
use self::table::{Frame, Row};
use super::formats::{from_half, narrow_to_halves, to_bfloat};
use super::syntax::{Place, Type};
use crate::wave::{EXEC, FIRST_AGPR, Lanes, M0, Mode, SCC, Wave, join, vectorised};

/// Working space for the parts of an instruction.
pub(crate) type Frames = [Frame; 2];

/// Some of the bits of a register.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
struct Field {
    shift: u32,
    bits: u32,
}

impl Field {
    const WHOLE: Self = Self { shift: 0, bits: 32 };

    fn half(high: bool) -> Self {
        Self { shift: 16 * u32::from(high), bits: 16 }
    }

    fn byte(index: u32) -> Self {
        Self { shift: 8 * (index % 4), bits: 8 }
    }
}

#[derive(Debug, Clone, Copy)]
struct Source {
    place: Place,
    of: Type,
    field: Field,
    sign_extend: bool,
    absolute: bool,
    negate: bool,
}

/// What happens to the bits of a destination that are outside its field.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Rest {
    Zero,
    SignExtend,
    Preserve,
}

#[derive(Debug, Clone, Copy)]
struct Target {
    place: Place,
    of: Type,
    field: Field,
    rest: Rest,
    /// The output modifiers: a factor, then a clamp to [0, 1].
    factor: f32,
    clamp: bool,
}

struct Part {
    row: &'static Row,
    sources: Vec<Source>,
    target: Option<Target>,
    flag_source: Option<Place>,
    flag_target: Option<usize>,
    extra: u32,
}

pub(crate) struct Vector {
    parts: Vec<Part>,
    dpp: Option<Box<Dpp>>,
    /// A comparison that also sets `EXEC`.
    sets_exec: bool,
    /// The operands that `M0` indexes: bits 0 to 2 for the sources, and 3 for the destination.
    indexed: u32,
}

impl Vector {
    /// The floating-point additions and multiplications for each lane.
    pub fn flops(&self) -> u64 {
        self.parts.iter().map(|part| part.row.flops).sum()
    }

    pub fn is_transcendental(&self) -> bool {
        self.parts.iter().any(|part| part.row.transcendental)
    }

    pub fn run(&self, wave: &mut Wave, frames: &mut Frames) {
        vectorised(
            #[inline(always)]
            || self.run_parts(wave, frames),
        );
    }

    #[inline(always)]
    fn run_parts(&self, wave: &mut Wave, frames: &mut Frames) {
        let m0 = wave.sgprs[M0];
        let (indexed, index) =
            if wave.mode.has(Mode::INDEXING) { (m0 >> 12, m0 & 0xff) } else { (self.indexed, m0) };
        // An index past the last VGPR, or the last AGPR, reaches the first.
        let locate = |place: Place, operand: usize| match place {
            Place::Vector(first) if indexed >> operand & 1 != 0 => {
                let within = Some(first % FIRST_AGPR + index as usize).filter(|&at| at < FIRST_AGPR);
                Place::Vector(first / FIRST_AGPR * FIRST_AGPR + within.unwrap_or(0))
            }
            _ => place,
        };
        let mut writing = wave.exec();
        for (part, frame) in self.parts.iter().zip(&mut *frames) {
            let flush = part.row.transcendental || !wave.mode.has(1 << 4);
            for (operand, (source, words)) in part.sources.iter().zip(&mut frame.sources).enumerate() {
                let place = locate(source.place, operand);
                fetch(wave, place, &mut words[0]);
                if source.of.bits() == 64 {
                    fetch(wave, place.upper(), &mut words[1]);
                }
                if let (0, Some(dpp)) = (operand, &self.dpp) {
                    writing = dpp.apply(words, wave.exec());
                }
                source.prepare(words, flush);
            }
            if let Some(place) = part.flag_source {
                let mask = place.read(wave, 0);
                frame.flags.iter_mut().enumerate().for_each(|(lane, flag)| *flag = (mask >> lane) as u32 & 1);
            }
            (frame.mode, frame.extra) = (wave.mode, part.extra);
            (part.row.function.run)(frame);
        }
        for (part, frame) in self.parts.iter().zip(frames) {
            if let Some(target) = &part.target {
                target.finish(&mut frame.result, wave.mode, part.row.transcendental);
                target.write(wave, locate(target.place, 3), &mut frame.result, writing);
            }
            match part.flag_target {
                None => {}
                Some(SCC) => wave.sgprs[SCC] = frame.flags[0],
                Some(register) => {
                    let flags = frame.flags.iter().enumerate();
                    let mask = flags.fold(0, |mask, (lane, &flag)| mask | u64::from(flag) << lane) & writing;
                    wave.set_mask(register, mask);
                    if self.sets_exec {
                        wave.set_mask(EXEC, mask);
                    }
                }
            }
        }
    }
}

#[inline(always)]
fn fetch(wave: &Wave, place: Place, lanes: &mut Lanes) {
    match place {
        Place::Vector(register) => *lanes = wave.vgprs[register],
        Place::Scalar(register) => lanes.fill(wave.sgprs[register]),
        Place::Constant(value) => lanes.fill(value as u32),
    }
}

#[inline(always)]
fn update(lanes: &mut Lanes, change: impl Fn(u32) -> u32) {
    lanes.iter_mut().for_each(|word| *word = change(*word));
}

#[inline(always)]
fn flush_denormals(lanes: &mut Lanes) {
    update(lanes, |word| if word & 0x7f80_0000 == 0 { word & 0x8000_0000 } else { word });
}

impl Source {
    /// Turns register contents into the 32-bit or 64-bit values that a function takes.
    #[inline(always)]
    fn prepare(&self, words: &mut [Lanes; 2], flush: bool) {
        if self.field != Field::WHOLE {
            let (left, right) = (32 - self.field.bits - self.field.shift, 32 - self.field.bits);
            match self.sign_extend {
                true => update(&mut words[0], |word| ((word << left) as i32 >> right) as u32),
                false => update(&mut words[0], |word| word << left >> right),
            }
        }
        if self.absolute || self.negate {
            let top = self.of.bits() as usize - 1;
            let (clear, flip) =
                (u32::from(self.absolute) << (top % 32), u32::from(self.negate) << (top % 32));
            update(&mut words[top / 32], |word| word & !clear ^ flip);
        }
        let low = &mut words[0];
        match self.of {
            Type::U16 => update(low, |word| word & 0xffff),
            Type::I16 => update(low, |word| word as i16 as u32),
            Type::F16 => update(low, |word| from_half(word).to_bits()),
            Type::Bf16 => update(low, |word| word << 16),
            Type::F32 if flush => flush_denormals(low),
            _ => {}
        }
    }
}

impl Target {
    /// Applies the output modifiers, and rounds to the destination's type.
    #[inline(always)]
    fn finish(&self, words: &mut [Lanes; 2], mode: Mode, always_flush: bool) {
        if self.clamp || self.factor != 1.0 {
            self.modify(words, mode);
        }
        let low = &mut words[0];
        match self.of {
            Type::F16 => {
                if mode.has(Mode::SATURATE) {
                    let saturate = |a: f32| if a.is_finite() { a.clamp(-65504.0, 65504.0) } else { a };
                    update(low, |word| saturate(f32::from_bits(word)).to_bits());
                }
                narrow_to_halves(low);
            }
            Type::Bf16 => update(low, |word| to_bfloat(f32::from_bits(word))),
            Type::U16 | Type::I16 => update(low, |word| word & 0xffff),
            Type::F32 if always_flush || !mode.has(1 << 5) => flush_denormals(low),
            _ => {}
        }
    }

    fn modify(&self, [low, high]: &mut [Lanes; 2], mode: Mode) {
        let modified = |value: f64| match value * f64::from(self.factor) {
            value if !self.clamp || (value.is_nan() && !mode.has(Mode::DX10_CLAMP)) => value,
            value if value > 0.0 => value.min(1.0),
            _ => 0.0,
        };
        for (low, high) in low.iter_mut().zip(high) {
            if self.of == Type::F64 {
                let bits = modified(f64::from_bits(join(*low, *high))).to_bits();
                (*low, *high) = (bits as u32, (bits >> 32) as u32);
            } else {
                *low = (modified(f32::from_bits(*low).into()) as f32).to_bits();
            }
        }
    }

    #[inline(always)]
    fn write(&self, wave: &mut Wave, place: Place, words: &mut [Lanes; 2], writing: u64) {
        let register = match place {
            Place::Vector(register) => register,
            Place::Scalar(register) => return wave.sgprs[register] = words[0][0],
            Place::Constant(_) => return,
        };
        if self.field != Field::WHOLE {
            let Field { shift, bits } = self.field;
            let mask = ((1 << bits) - 1) << shift;
            let keep = if self.rest == Rest::Preserve { !mask } else { 0 };
            let take = if self.rest == Rest::SignExtend { u32::MAX } else { mask };
            for (word, old) in words[0].iter_mut().zip(&wave.vgprs[register]) {
                let extended = ((*word << (32 - bits)) as i32 >> (32 - bits)) as u32;
                *word = extended << shift & take | old & keep;
            }
        }
        wave.write(register, &words[0], writing);
        if let (64, Place::Vector(upper)) = (self.of.bits(), place.upper()) {
            wave.write(upper, &words[1], writing);
        }
    }
}
