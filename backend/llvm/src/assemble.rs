//! AMD assembly text to a relocatable object.
//!
//! LLVM's C interface has no assembler. But a module may hold assembly, so the text is compiled as an otherwise empty
//! module. LLVM ends every module with padding and with metadata, which the text has already, and one of each is dropped.

use inkwell::targets::FileType;
use object::read::elf::ElfFile64;
use object::{LittleEndian as LE, Object, ObjectSection};

use crate::Machine;

impl Machine<'_> {
    /// Makes a relocatable object of the text that [`Machine::compile`] gave.
    pub fn assemble(&self, text: &str) -> Result<Vec<u8>, String> {
        let mut object = self.write(FileType::Object, "LLVM's assembler", |_, module, _| {
            module.set_inline_assembly(&without_padding(text));
            Ok(())
        })?;
        keep_first_note(&mut object).ok_or("LLVM's assembler wrote no metadata")?;
        Ok(object)
    }
}

/// The padding is a `.p2alignl` and a `.fill`, after the last function.
fn without_padding(text: &str) -> String {
    let cut = || {
        let end = text.rfind("\t.section\t.AMDGPU.gpr_maximums")?;
        let start =
            text[..end].rfind("\t.p2alignl").filter(|&start| text[start..end].lines().count() == 2)?;
        Some([&text[..start], &text[end..]].concat())
    };
    cut().unwrap_or_else(|| text.to_owned())
}

/// Shortens the section of notes to the text's own metadata.
fn keep_first_note(object: &mut [u8]) -> Option<()> {
    let file = ElfFile64::<LE>::parse(&*object).ok()?;
    let notes = file.section_by_name(".note")?;
    // A note is three words, its name and its contents. The first two words are the sizes of those.
    let sizes = notes.data().ok()?.get(..8)?.as_chunks().0.iter();
    let size = 12 + sizes.map(|&size| u64::from(u32::from_le_bytes(size)).next_multiple_of(4)).sum::<u64>();
    let mut header = *notes.elf_section_header();
    header.sh_size.set(LE, size);
    let at = file.elf_header().e_shoff.get(LE) as usize + notes.index().0 * size_of_val(&header);
    object[at..][..size_of_val(&header)].copy_from_slice(object::bytes_of(&header));
    Some(())
}
