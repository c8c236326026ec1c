//! A check of an AMD code object, before a driver that believes its headers is given it.

use crate::Result;
use crate::error::error;

pub(super) fn check_elf(image: &[u8]) -> Result<()> {
    is_whole_elf(image)
        .ok_or_else(|| error!(Module, "the code object is cut off, or is not a 64-bit ELF file"))
}

/// All that the headers point to must lie within the image.
fn is_whole_elf(image: &[u8]) -> Option<()> {
    const SHT_NOBITS: usize = 8;
    let slice = |start: usize, length: usize| image.get(start..start.checked_add(length)?);
    let field = |bytes: &[u8], at: usize, length: usize| {
        Some(bytes.get(at..at + length)?.iter().rev().fold(0, |value, byte| value << 8 | usize::from(*byte)))
    };
    let header = slice(0, 64).filter(|header| header.starts_with(b"\x7FELF\x02\x01"))?;
    let table = |offset_at, count_at, entry: usize| {
        let count = field(header, count_at, 2)?;
        (count == 0 || field(header, count_at - 2, 2)? == entry).then_some(())?;
        Some(slice(field(header, offset_at, 8)?, count * entry)?.chunks(entry))
    };
    for segment in table(32, 56, 56)? {
        slice(field(segment, 8, 8)?, field(segment, 32, 8)?)?;
    }
    for section in table(40, 60, 64)? {
        if field(section, 4, 4)? != SHT_NOBITS {
            slice(field(section, 24, 8)?, field(section, 32, 8)?)?;
        }
    }
    Some(())
}
