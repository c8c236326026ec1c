//! The source line of each instruction, from the DWARF line table.

use gimli::{Dwarf, EndianSlice, LittleEndian};
use object::{Object, ObjectSection};

use super::Elf;

#[derive(Default)]
pub(crate) struct Lines {
    /// From each address on, `FILE:LINE` or nothing; in order of address.
    rows: Vec<(u64, Option<String>)>,
}

impl Lines {
    /// A kernel runs as well without its lines, so a damaged table gives those before the damage.
    pub(super) fn read(elf: &Elf) -> Self {
        let mut lines = Self::default();
        let _ = lines.add_all(elf);
        lines.rows.sort_by_key(|(address, line)| (*address, line.is_some()));
        lines
    }

    fn add_all(&mut self, elf: &Elf) -> gimli::Result<()> {
        let dwarf = Dwarf::load(|id| {
            let bytes = elf.section_by_name(id.name()).and_then(|section| section.data().ok());
            Ok::<_, gimli::Error>(EndianSlice::new(bytes.unwrap_or_default(), LittleEndian))
        })?;
        let mut headers = dwarf.units();
        while let Some(header) = headers.next()? {
            let unit = dwarf.unit(header)?;
            let Some(program) = unit.line_program.clone() else { continue };
            let mut rows = program.rows();
            while let Some((header, row)) = rows.next_row()? {
                // Line 0 marks code that the compiler merged; the line before it is the best guide there is.
                match (row.end_sequence(), row.file(header), row.line()) {
                    (true, ..) => self.rows.push((row.address(), None)),
                    (_, Some(file), Some(line)) => {
                        let name = dwarf.attr_string(&unit, file.path_name())?.to_string_lossy();
                        self.rows.push((row.address(), Some(format!("{name}:{line}"))));
                    }
                    _ => {}
                }
            }
        }
        Ok(())
    }

    pub fn at(&self, address: u64) -> Option<String> {
        self.rows[..self.rows.partition_point(|(start, _)| *start <= address)].last()?.1.clone()
    }
}
