//! Turns the text of a memory instruction into its addressing, its action and its registers.

use std::ops::Range;

use super::address::{Addressing, Buffer};
use super::{Action, Atomic, Memory, ScalarLoad, Space};
use crate::isa::Dialect;
use crate::isa::control::Queue;
use crate::isa::syntax::{Decoded, Line, Operand, Place, Token, Type};

/// The size that a word of a mnemonic names, and whether a load of it extends the sign.
fn size(word: &str) -> Option<(usize, bool)> {
    Some(match word {
        "b8" | "u8" | "byte" | "ubyte" => (1, false),
        "i8" | "sbyte" => (1, true),
        "b16" | "u16" | "short" | "ushort" => (2, false),
        "i16" | "sshort" => (2, true),
        "b32" | "dword" => (4, false),
        "b64" | "dwordx2" => (8, false),
        "b96" | "dwordx3" => (12, false),
        "b128" | "dwordx4" => (16, false),
        "b256" | "dwordx8" => (32, false),
        "b512" | "dwordx16" => (64, false),
        _ => return None,
    })
}

/// Drops the modifiers that only steer caches.
fn ignore_cache_policy(line: &mut Line) {
    for flag in ["glc", "slc", "dlc", "scc", "sc0", "sc1", "nt"] {
        line.flag(flag);
    }
    line.value("th");
    line.value("scope");
}

pub(crate) fn decode_scalar_load(line: &mut Line) -> Decoded<ScalarLoad> {
    let Some((bytes, signed)) = line.mnemonic.rsplit('_').next().and_then(size) else {
        return line.unknown();
    };
    ignore_cache_policy(line);
    let (offset, immediate) = match line.operand(2)? {
        Operand { token: Token::Scalar(first, _), .. } => (Place::Scalar(first), 0),
        // LLVM prints a negative offset as `-0x10`, which reads as a negated constant.
        operand => (Place::Constant(0), operand.integer().unwrap_or(0) * if operand.negate { -1 } else { 1 }),
    };
    Ok(ScalarLoad {
        target: line.operand(0)?.scalar()?,
        bytes,
        signed,
        base: line.operand(1)?.scalar()?.start,
        bounded: line.mnemonic.starts_with("s_buffer_"),
        offset,
        immediate: immediate + line.number("offset")?.unwrap_or(0),
    })
}

/// What a mnemonic says after the word that names its kind of memory.
struct Verb {
    action: Action,
    bytes: usize,
    signed: bool,
    half: Option<bool>,
    transposed: Option<usize>,
    /// An LDS instruction with two pieces scales their offsets by this many pieces.
    pair_stride: Option<i64>,
    by_lane: bool,
}

fn verb(name: &str, is_lds: bool) -> Option<Verb> {
    let mut verb = Verb {
        action: Action::Load,
        bytes: 0,
        signed: false,
        half: None,
        transposed: None,
        pair_stride: None,
        by_lane: false,
    };
    let atomic = if is_lds { Some(name) } else { name.strip_prefix("atomic_") };
    if let Some(atomic) = atomic.and_then(|name| Atomic::named(&name.replace("_rtn", ""))) {
        return Some(Verb { action: Action::Atomic(atomic), bytes: atomic.bytes, ..verb });
    }
    let (name, transposed) = name.split_once("_tr_b").map_or((name, None), |(name, bits)| (name, Some(bits)));
    if let Some(bits) = transposed {
        verb.transposed = Some(bits.parse().ok().filter(|bits| [4, 8, 16].contains(bits))?);
    }
    let name = name
        .replace("2st64", "_2addr_stride64")
        .replace("read2", "read_2addr")
        .replace("write2", "write_2addr");
    let mut words = name.split('_');
    verb.action = match words.next()? {
        "load" | "read" => Action::Load,
        "store" | "write" => Action::Store,
        _ => return None,
    };
    for word in words {
        match word {
            "d16" => verb.half = Some(false),
            "hi" => verb.half = Some(true),
            "lds" => verb.action = Action::LoadToLds,
            "2addr" => verb.pair_stride = Some(1),
            "stride64" => verb.pair_stride = Some(64),
            "addtid" if is_lds => verb.by_lane = true,
            _ => (verb.bytes, verb.signed) = size(word)?,
        }
    }
    (1..=16).contains(&verb.bytes).then_some(verb)
}

/// The parts of an instruction that its operands give.
struct Operands {
    addressing: Addressing,
    target: Range<usize>,
    sources: Vec<usize>,
}

pub(crate) fn decode(line: &mut Line, dialect: Dialect) -> Decoded<Memory> {
    let (family, name) = line.mnemonic.split_once('_').unwrap_or_default();
    let Some(mut verb) = verb(name, family == "ds") else { return line.unknown() };
    if line.flag("lds") {
        verb.action = Action::LoadToLds;
    }
    let Operands { addressing, target, sources } = match family {
        "ds" => lds_operands(line, &verb)?,
        "buffer" => buffer_operands(line, &verb, dialect)?,
        _ => flat_operands(line, &verb, family)?,
    };
    ignore_cache_policy(line);
    let offsets = match verb.pair_stride {
        None => vec![line.number("offset")?.unwrap_or(0)],
        Some(stride) => [line.number("offset0")?, line.number("offset1")?]
            .map(|offset| offset.unwrap_or(0) * stride * verb.bytes as i64)
            .to_vec(),
    };
    let queue = match family {
        "ds" => Queue::Lds,
        _ if target.is_empty() && dialect.generation.is_rdna() => Queue::Store,
        _ => Queue::Load,
    };
    let Verb { action, bytes, signed, half, transposed, .. } = verb;
    Ok(Memory { action, queue, target, bytes, addressing, offsets, sources, signed, half, transposed })
}

/// `[target], address, [data], [data]`
fn lds_operands(line: &Line, verb: &Verb) -> Decoded<Operands> {
    let mut registers = line.operands.iter().map(Operand::vector).collect::<Decoded<Vec<_>>>()?.into_iter();
    let mut next = || registers.next().ok_or("an operand is missing");
    let returns = matches!(verb.action, Action::Load) || line.mnemonic.contains("_rtn");
    let target = if returns { next()? } else { 0..0 };
    let addressing = match verb.by_lane {
        true => Addressing::ByLane,
        false => {
            let per_lane = Place::Vector(next()?.start);
            Addressing::Narrow { space: Space::Lds, per_lane, uniform: Place::Constant(0) }
        }
    };
    let mut data: Vec<_> = registers.collect();
    // CDNA's form takes the value to compare with first.
    if line.mnemonic.starts_with("ds_cmpst_") {
        data.reverse();
    }
    Ok(Operands { addressing, target, sources: data.into_iter().flatten().collect() })
}

/// `[data], address, descriptor, offset`
fn buffer_operands(line: &mut Line, verb: &Verb, dialect: Dialect) -> Decoded<Operands> {
    let has_data = usize::from(line.operands.len() > 3);
    let data = if has_data == 1 { line.operand(0)?.vector()? } else { 0..0 };
    let address = line.operand(has_data)?.place(Type::U32);
    let index = line.flag("idxen").then_some(address);
    let per_lane = match (line.flag("offen"), index) {
        (false, _) => Place::Constant(0),
        (true, None) => address,
        (true, Some(_)) => address.upper(),
    };
    let addressing = Addressing::Buffer(Buffer {
        descriptor: line.operand(has_data + 1)?.scalar()?.start,
        index,
        per_lane,
        uniform: line.operand(has_data + 2)?.place(Type::U32),
        is_rdna: dialect.generation.is_rdna(),
    });
    let returns =
        line.flag("glc") | line.flag("sc0") | line.value("th").is_some_and(|hint| hint.contains("RETURN"));
    let (target, sources) = match verb.action {
        Action::Load => (data, 0..0),
        Action::LoadToLds => (0..0, 0..0),
        Action::Atomic(_) if returns => (data.start..data.start + verb.bytes / 4, data),
        Action::Store | Action::Atomic(_) => (0..0, data),
    };
    Ok(Operands { addressing, target, sources: sources.collect() })
}

/// `[target], address, [data], [base]`
fn flat_operands(line: &Line, verb: &Verb, family: &str) -> Decoded<Operands> {
    let sends = matches!(verb.action, Action::Store | Action::Atomic(_));
    let has_base = family != "flat";
    let has_target = usize::from(line.operands.len() > 1 + usize::from(sends) + usize::from(has_base));
    let target = if has_target == 1 { line.operand(0)?.vector()? } else { 0..0 };
    let per_lane = line.operand(has_target)?.place(Type::U32);
    let sources = if sends { line.operand(has_target + 1)?.vector()? } else { 0..0 };
    let base = line.operand(line.operands.len() - 1)?.place(Type::U64);
    let addressing = match (family, base) {
        ("scratch", uniform) => Addressing::Narrow { space: Space::Scratch, per_lane, uniform },
        ("global", Place::Scalar(_)) => Addressing::Based { per_lane, base },
        _ => Addressing::Wide { per_lane, flat: !has_base },
    };
    Ok(Operands { addressing, target, sources: sources.collect() })
}
