//! Memory instructions: which bytes each lane reaches, and how they travel to and from registers.

mod address;
mod atomic;
mod decode;

use std::ops::Range;

use self::address::Addressing;
pub(crate) use self::address::PRIVATE_DESCRIPTOR;
pub(crate) use self::atomic::Atomic;
pub(crate) use self::decode::{decode, decode_scalar_load};
use super::control::Queue;
use super::syntax::Place;
use crate::wave::{Lanes, Wave, join};

/// The bytes that each lane moves.
pub(crate) type Data = [[u8; 16]; 64];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Space {
    Global,
    Lds,
    /// Addresses count from the start of the lane's own scratch memory.
    Scratch,
}

/// Some lanes each reaching the same number of bytes in one memory.
#[derive(Debug, Clone)]
pub(crate) struct Access {
    pub space: Space,
    pub lanes: u64,
    pub addresses: [u64; 64],
    /// Where the bytes lie in each lane's [`Data`].
    pub bytes: Range<usize>,
}

#[derive(Debug, Clone, Copy)]
pub(crate) enum Action {
    Load,
    /// The data goes to the LDS at `M0`, lane after lane, instead of to registers.
    LoadToLds,
    Store,
    /// The data holds the operand, and then the value to compare with.
    Atomic(Atomic),
}

#[derive(Debug)]
pub(crate) struct Memory {
    pub action: Action,
    pub queue: Queue,
    /// The registers that it fills.
    pub target: Range<usize>,
    /// The size of one piece.
    pub bytes: usize,
    addressing: Addressing,
    /// The constant offset of each piece: an LDS instruction may move two.
    offsets: Vec<i64>,
    /// The registers that it sends, in the order of the data.
    pub sources: Vec<usize>,
    signed: bool,
    /// It moves the low half of a register, or the high one, and leaves the other alone.
    half: Option<bool>,
    /// It transposes elements of this many bits within each 16 lanes.
    transposed: Option<usize>,
}

#[derive(Debug)]
pub(crate) struct ScalarLoad {
    pub target: Range<usize>,
    pub bytes: usize,
    signed: bool,
    base: usize,
    /// The base is a buffer descriptor, not an address.
    bounded: bool,
    offset: Place,
    immediate: i64,
}

impl Memory {
    /// Collects what a store or an atomic sends.
    pub fn gather(&self, wave: &Wave, data: &mut Data) {
        let shift = if self.half == Some(true) { 16 } else { 0 };
        for (word, &register) in self.sources.iter().enumerate().take(4) {
            for (bytes, value) in data.iter_mut().zip(&wave.vgprs[register]) {
                bytes[4 * word..][..4].copy_from_slice(&(value >> shift).to_le_bytes());
            }
        }
    }

    /// Widens what was loaded to whole words, as a load to the LDS needs.
    pub fn extend(&self, data: &mut Data) {
        if self.signed {
            for bytes in data {
                let fill = (bytes[self.bytes - 1] as i8 >> 7) as u8;
                bytes[self.bytes..4].fill(fill);
            }
        }
    }

    /// Writes what was loaded, with zeros beyond it, to the active lanes.
    pub fn scatter(&self, wave: &mut Wave, data: &mut Data) {
        self.extend(data);
        if let Some(bits) = self.transposed {
            *data = transpose(data, bits);
        }
        let exec = wave.exec();
        for (word, register) in self.target.clone().enumerate().take(4) {
            let mut values: Lanes = [0; 64];
            for (value, bytes) in values.iter_mut().zip(&*data) {
                *value = u32::from_le_bytes(bytes.as_chunks().0[word]);
            }
            if let Some(high) = self.half {
                for (value, old) in values.iter_mut().zip(&wave.vgprs[register]) {
                    *value = if high { *value << 16 | old & 0xffff } else { *value & 0xffff | old & !0xffff };
                }
            }
            wave.write(register, &values, exec);
        }
    }
}

/// Each 16 lanes have read the rows of a block that is 16 elements wide; lane `n` gets column `n`.
fn transpose(data: &Data, bits: usize) -> Data {
    let held = 64 / bits;
    std::array::from_fn(|lane| {
        let element = |row: usize| {
            let from = lane / 16 * 16 + row * 16 / held + lane % 16 / held;
            ((u128::from_le_bytes(data[from]) as u64 >> (lane % held * bits)) % (1 << bits)) << (row * bits)
        };
        u128::from((0..held).map(element).sum::<u64>()).to_le_bytes()
    })
}

impl ScalarLoad {
    /// The address, and how many bytes from there are in the buffer's range. The rest read as zero.
    pub fn extent(&self, wave: &Wave) -> (u64, usize) {
        let offset = i64::from(self.offset.read(wave, 0) as u32) + self.immediate;
        let (low, high) = (wave.sgprs[self.base], wave.sgprs[self.base + 1]);
        let (base, bytes) = match self.bounded {
            false => (join(low, high), self.bytes),
            true => {
                let size = i64::from(wave.sgprs[self.base + 2]) * i64::from(high >> 16 & 0x3fff).max(1);
                (join(low, high & 0xffff), (size - offset).clamp(0, self.bytes as i64) as usize)
            }
        };
        // The low bits of the address are ignored.
        (base.wrapping_add_signed(offset) & !(self.bytes.min(4) as u64 - 1), bytes)
    }

    pub fn scatter(&self, wave: &mut Wave, bytes: &[u8; 64]) {
        let unused = if self.signed { 32 - 8 * self.bytes } else { 0 };
        for (register, word) in self.target.clone().zip(bytes.as_chunks().0) {
            wave.sgprs[register] = (i32::from_le_bytes(*word) << unused >> unused) as u32;
        }
    }
}
