//! The source line of each instruction, from the DWARF line table.

use gimli::{AttributeValue, DebugLine, DebugLineOffset, DebugLineStr, LittleEndian};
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
        let section =
            |name| elf.section_by_name(name).and_then(|section| section.data().ok()).unwrap_or_default();
        let (tables, names) =
            (section(".debug_line"), DebugLineStr::new(section(".debug_line_str"), LittleEndian));
        // Assembly has a line table but no `.debug_info` to find it by, so read the tables one after another.
        let mut offset = 0;
        while offset < tables.len() {
            let program =
                DebugLine::new(tables, LittleEndian).program(DebugLineOffset(offset), 8, None, None)?;
            offset +=
                program.header().unit_length() + usize::from(program.header().format().initial_length_size());
            let mut rows = program.rows();
            while let Some((header, row)) = rows.next_row()? {
                // Line 0 marks code that the compiler merged; the line before it is the best guide there is.
                match (row.end_sequence(), row.file(header), row.line()) {
                    (true, ..) => self.rows.push((row.address(), None)),
                    (_, Some(file), Some(line)) => {
                        let name = match file.path_name() {
                            AttributeValue::String(name) => name.to_string_lossy(),
                            AttributeValue::DebugLineStrRef(at) => names.get_str(at)?.to_string_lossy(),
                            _ => continue,
                        };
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
