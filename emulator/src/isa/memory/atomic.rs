//! The atomic operations, which the LDS and global memory share.

use std::ops::Range;

use crate::isa::formats::{from_bfloat, from_half, to_bfloat, to_half};

#[derive(Debug, Clone, Copy)]
pub(crate) struct Atomic {
    /// Takes the old value, the operand and the value to compare with.
    function: fn(u64, u64, u64) -> u64,
    pub bytes: usize,
    pub compares: bool,
    /// The new value does not depend on the old one.
    overwrites: bool,
    /// For a bit operation, the operand that changes nothing.
    identity: Option<u32>,
}

fn singles(old: u64, operand: u64, function: fn(f32, f32) -> f32) -> u64 {
    function(f32::from_bits(old as u32), f32::from_bits(operand as u32)).to_bits().into()
}

fn doubles(old: u64, operand: u64, function: fn(f64, f64) -> f64) -> u64 {
    function(f64::from_bits(old), f64::from_bits(operand)).to_bits()
}

fn add_pairs(old: u64, operand: u64, widen: fn(u32) -> f32, narrow: fn(f32) -> u32) -> u64 {
    let half = |shift: u32| {
        u64::from(narrow(widen((old >> shift) as u32) + widen((operand >> shift) as u32))) << shift
    };
    half(0) | half(16)
}

impl Atomic {
    /// Finds an operation by any generation's name, such as `smin_x2` or `min_i64`.
    pub fn named(name: &str) -> Option<Self> {
        let bytes = if name.ends_with("64") || name.ends_with("_x2") { 8 } else { 4 };
        let name = name.replace("_num", "");
        let untyped =
            ["_x2", "_b32", "_b64", "_u32", "_u64"].iter().find_map(|suffix| name.strip_suffix(suffix));
        let name = untyped.unwrap_or(&name);
        let function: fn(u64, u64, u64) -> u64 = match (name, bytes) {
            ("swap" | "wrxchg" | "storexchg", _) => |_, operand, _| operand,
            ("cmpswap" | "cmpst" | "cmpstore", _) => {
                |old, operand, expected| if old == expected { operand } else { old }
            }
            ("add", _) => |old, operand, _| old.wrapping_add(operand),
            ("sub", _) => |old, operand, _| old.wrapping_sub(operand),
            ("rsub", _) => |old, operand, _| operand.wrapping_sub(old),
            ("csub" | "sub_clamp", _) => |old, operand, _| old.saturating_sub(operand),
            ("cond_sub", _) => |old, operand, _| old.checked_sub(operand).unwrap_or(old),
            ("inc", _) => |old, limit, _| if old >= limit { 0 } else { old + 1 },
            ("dec", _) => |old, limit, _| if old == 0 || old > limit { limit } else { old - 1 },
            ("and", _) => |old, operand, _| old & operand,
            ("or", _) => |old, operand, _| old | operand,
            ("xor", _) => |old, operand, _| old ^ operand,
            ("umin" | "min", _) => |old, operand, _| old.min(operand),
            ("umax" | "max", _) => |old, operand, _| old.max(operand),
            ("smin" | "min_i32", 4) => |old, operand, _| (old as i32).min(operand as i32) as u64,
            ("smax" | "max_i32", 4) => |old, operand, _| (old as i32).max(operand as i32) as u64,
            ("smin" | "min_i64", _) => |old, operand, _| (old as i64).min(operand as i64) as u64,
            ("smax" | "max_i64", _) => |old, operand, _| (old as i64).max(operand as i64) as u64,
            ("add_f32", _) => |old, operand, _| singles(old, operand, |a, b| a + b),
            ("min_f32", _) => |old, operand, _| singles(old, operand, f32::min),
            ("max_f32", _) => |old, operand, _| singles(old, operand, f32::max),
            ("add_f64", _) => |old, operand, _| doubles(old, operand, |a, b| a + b),
            ("min_f64", _) => |old, operand, _| doubles(old, operand, f64::min),
            ("max_f64", _) => |old, operand, _| doubles(old, operand, f64::max),
            ("pk_add_f16", _) => |old, operand, _| add_pairs(old, operand, from_half, to_half),
            ("pk_add_bf16", _) => |old, operand, _| add_pairs(old, operand, from_bfloat, to_bfloat),
            _ => return None,
        };
        let overwrites = matches!(name, "swap" | "wrxchg" | "storexchg");
        let identity =
            [("and", u32::MAX), ("or", 0)].into_iter().find(|(own, _)| *own == name).map(|(_, bits)| bits);
        Some(Self { function, bytes, compares: name.starts_with("cmp"), overwrites, identity })
    }

    /// The bytes that a lane's operation is about, and whether it needs their old value. There are no atomics
    /// narrower than a word, so a swap that can change only one half of it is an update of that half, and a bit
    /// operation that can change only one nibble is a store of it.
    pub fn reach(&self, data: &[u8; 16]) -> (Range<usize>, bool) {
        let word = |at: usize| u32::from_le_bytes([0, 1, 2, 3].map(|n| data[at + n]));
        let within = |changes: u32, bits: u32| {
            let first = changes.trailing_zeros() % 32 / bits * bits;
            let bytes = first as usize / 8..(first + bits).div_ceil(8) as usize;
            (changes >> first >> bits == 0).then_some(if changes == 0 { 0..0 } else { bytes })
        };
        let part = match self.identity {
            _ if self.bytes != 4 => None,
            Some(identity) => within(word(0) ^ identity, 4).map(|bytes| (bytes, false)),
            None => within(word(0) ^ word(4), 16).filter(|_| self.compares).map(|bytes| (bytes, true)),
        };
        part.unwrap_or((0..self.bytes, !self.overwrites))
    }

    /// Updates `cell` with a lane's data, and leaves the old value in that data.
    pub fn apply(&self, cell: &mut [u8], data: &mut [u8; 16]) {
        let number = |bytes: &[u8]| {
            bytes[..self.bytes].iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte))
        };
        let old = number(cell);
        let new = (self.function)(old, number(data), number(&data[self.bytes..]));
        cell.copy_from_slice(&new.to_le_bytes()[..self.bytes]);
        *data = u128::from(old).to_le_bytes();
    }
}
