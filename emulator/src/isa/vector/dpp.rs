//! Data-parallel primitives: the modifiers that make an instruction read its first source from another lane.

use std::array::from_fn;

use crate::isa::syntax::{Decoded, Line};
use crate::wave::{Lanes, lanes_of};

#[derive(Debug)]
pub(super) struct Dpp {
    /// For each lane, the lane that it reads, if there is one.
    from: [Option<u8>; 64],
    /// The lanes that the row and bank masks let write.
    enabled: u64,
    /// A lane with nothing to read gets zero, instead of keeping its destination.
    zero_missing: bool,
    fetch_inactive: bool,
}

impl Dpp {
    pub fn decode(line: &mut Line) -> Decoded<Self> {
        let from = pattern(line)?;
        let rows = line.number("row_mask")?.unwrap_or(15);
        let banks = line.number("bank_mask")?.unwrap_or(15);
        let enabled =
            (0..64).map(|lane| ((rows >> (lane / 16) & banks >> (lane / 4 % 4) & 1) as u64) << lane).sum();
        let zero_missing = line.value("bound_ctrl").is_some();
        Ok(Self { from, enabled, zero_missing, fetch_inactive: line.value("fi").is_some() })
    }

    /// Moves the lanes of `words`, and returns the lanes that may write.
    pub fn apply(&self, words: &mut [Lanes; 2], exec: u64) -> u64 {
        let before = *words;
        let mut writing = exec & self.enabled;
        for lane in lanes_of(writing) {
            let from = self.from[lane].filter(|&from| self.fetch_inactive || exec >> from & 1 != 0);
            for (word, before) in words.iter_mut().zip(&before) {
                word[lane] = from.map_or(0, |from| before[usize::from(from)]);
            }
            if from.is_none() && !self.zero_missing {
                writing &= !(1 << lane);
            }
        }
        writing
    }
}

fn pattern(line: &mut Line) -> Decoded<[Option<u8>; 64]> {
    fn in_row(lane: i64, column: i64) -> i64 {
        if (0..16).contains(&column) { lane & !15 | column } else { -1 }
    }
    /// Takes a lane and the modifier's number; a result outside the wave means no lane.
    type Rule = fn(i64, i64) -> i64;
    const RULES: [(&str, Rule); 13] = [
        ("row_shl", |lane, n| in_row(lane, lane % 16 + n)),
        ("row_shr", |lane, n| in_row(lane, lane % 16 - n)),
        ("row_ror", |lane, n| in_row(lane, (lane - n) & 15)),
        ("row_share", in_row),
        ("row_newbcast", in_row),
        ("row_xmask", |lane, n| lane ^ n),
        ("row_mirror", |lane, _| lane ^ 15),
        ("row_half_mirror", |lane, _| lane ^ 7),
        ("row_bcast", |lane, n| (lane & !n) - 1),
        ("wave_shl", |lane, _| lane + 1),
        ("wave_shr", |lane, _| lane - 1),
        ("wave_rol", |lane, _| (lane + 1) & 63),
        ("wave_ror", |lane, _| (lane - 1) & 63),
    ];
    if let Some(group) = line.list("quad_perm").or_else(|| line.list("dpp8")) {
        let size = group.len();
        return Ok(from_fn(|lane| Some((lane / size * size + group[lane % size]) as u8 % 64)));
    }
    for (name, rule) in RULES {
        if let Some(n) = line.number(name)?.or(line.flag(name).then_some(0)) {
            return Ok(from_fn(|lane| u8::try_from(rule(lane as i64, n)).ok().filter(|&from| from < 64)));
        }
    }
    Err("unknown lane pattern".into())
}
