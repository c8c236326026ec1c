//! A check of an AMD code object, before a driver that believes its headers is given it.

use object::elf::FileHeader64;
use object::read::elf::{FileHeader, ProgramHeader, SectionHeader};
use object::{LittleEndian as LE, ReadRef};

use crate::Result;
use crate::error::error;

pub(super) fn check_elf(image: &[u8]) -> Result<()> {
    is_whole_elf(image)
        .ok_or_else(|| error!(Module, "the code object is cut off, or is not a 64-bit ELF file"))
}

/// All that the headers point to must lie within the image.
fn is_whole_elf(image: &[u8]) -> Option<()> {
    let header: &FileHeader64<LE> =
        image.read_at(0).ok().filter(|_| image.starts_with(b"\x7FELF\x02\x01"))?;
    let (segments, sections) =
        (header.program_headers(LE, image).ok()?, header.section_headers(LE, image).ok()?);
    let has_all = segments.len() >= header.e_phnum(LE).into() && sections.len() >= header.e_shnum(LE).into();
    let is_within = segments.iter().all(|it| it.data(LE, image).is_ok())
        && sections.iter().all(|it| it.data(LE, image).is_ok());
    (has_all && is_within).then_some(())
}
