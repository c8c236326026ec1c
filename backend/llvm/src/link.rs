//! Links one relocatable AMDGPU object into a loadable code object.
//!
//! What a GPU's loader maps is byte for byte what `ld.lld -shared` makes of the same object, and a test holds it to that:
//! a read-only segment with the metadata, the exported symbols and the kernels' descriptors, one with the code, and one
//! with the dynamic section.

mod tables;

use object::elf::*;
use object::read::elf::{ElfFile64, SectionHeader as _};
use object::{LittleEndian as LE, Object, ObjectSection, ObjectSymbol, RelocationFlags, RelocationTarget};

use self::tables::{Strings, Symbols, little_endian};

type Input<'a> = ElfFile64<'a, LE>;

const PAGE: u64 = 0x1000;
const HEADER_BYTES: u64 = 64;
const SEGMENTS: u64 = 8;
const SEGMENT_BYTES: u64 = 56;

const R_AMDGPU_ABS64: u32 = 3;
const R_AMDGPU_REL32: u32 = 4;
const R_AMDGPU_REL64: u32 = 5;
const R_AMDGPU_ABS32: u32 = 6;
const R_AMDGPU_REL32_LO: u32 = 10;
const R_AMDGPU_REL32_HI: u32 = 11;

const READ_ONLY: u32 = SHF_ALLOC;
const CODE: u32 = SHF_ALLOC | SHF_EXECINSTR;
const WRITABLE: u32 = SHF_ALLOC | SHF_WRITE;

/// Returns the shared object, or what went wrong. `WAVETILE_LINKER` chooses the linker.
pub fn link(object: &[u8]) -> Result<Vec<u8>, String> {
    match &*std::env::var_os("WAVETILE_LINKER").unwrap_or_default().to_string_lossy() {
        "" => Output::link(object).map_err(|reason| format!("cannot link this kernel: {reason}")),
        "comgr" => crate::comgr::link(object),
        other => Err(format!("WAVETILE_LINKER is `{other}`, and may only be `comgr`")),
    }
}

#[derive(Default)]
struct Section<'a> {
    name: &'a str,
    kind: u32,
    flags: u32,
    alignment: u64,
    entry_bytes: u64,
    /// The name of the section that its entries refer to.
    link: &'a str,
    info: u32,
    bytes: Vec<u8>,
    offset: u64,
    address: u64,
}

impl<'a> Section<'a> {
    fn new(name: &'a str, kind: u32, flags: u32, alignment: u64) -> Self {
        Section { name, kind, flags, alignment, ..Section::default() }
    }

    fn table(self, entry_bytes: u64, link: &'a str) -> Self {
        Section { entry_bytes, link, ..self }
    }

    fn size(&self) -> u64 {
        self.bytes.len() as u64
    }
}

struct Output<'a> {
    input: &'a Input<'a>,
    sections: Vec<Section<'a>>,
}

impl<'a> Output<'a> {
    fn link(object: &[u8]) -> Result<Vec<u8>, String> {
        let input = Input::parse(object).map_err(|error| error.to_string())?;
        if let Some(symbol) = input.symbols().find(|symbol| symbol.is_undefined()) {
            return Err(format!("nothing defines `{}`", symbol.name().unwrap_or_default()));
        }
        let mut output = Output { input: &input, sections: sections(&input)? };
        // The tables hold addresses, which depend on the tables' sizes. So they are written before and after.
        output.write_tables();
        output.lay_out();
        output.write_tables();
        output.relocate()?;
        Ok(output.file())
    }

    fn index(&self, name: &str) -> usize {
        self.sections.iter().position(|section| section.name == name).unwrap_or(0)
    }

    fn section(&self, name: &str) -> &Section<'a> {
        &self.sections[self.index(name)]
    }

    fn set(&mut self, name: &str, bytes: Vec<u8>) -> &mut Section<'a> {
        let index = self.index(name);
        self.sections[index].bytes = bytes;
        &mut self.sections[index]
    }

    /// A symbol's section in the output, and its value there.
    fn place(&self, symbol: &impl ObjectSymbol<'a>) -> (u16, u64) {
        let section = symbol.section_index().and_then(|index| self.input.section_by_index(index).ok());
        section.map_or((SHN_ABS, symbol.address()), |section| {
            let index = self.index(section.name().unwrap_or_default());
            (index as u16, self.sections[index].address + symbol.address())
        })
    }

    fn write_tables(&mut self) {
        let named = self.input.symbols().filter(|symbol| symbol.elf_symbol().st_type() != STT_SECTION);
        let (mut all, mut exported) = (Symbols::default(), Symbols::default());
        // The input has its local symbols first, as the output must.
        for symbol in named {
            let (name, place) = (symbol.name_bytes().unwrap_or_default(), self.place(&symbol));
            all.add(name, symbol.elf_symbol(), place);
            if symbol.is_global() {
                exported.add(name, symbol.elf_symbol(), place);
            }
        }
        self.set(".symtab", all.entries()).info = (all.count() - exported.count()) as u32 + 1;
        self.set(".strtab", all.names.0);
        self.set(".gnu.hash", exported.sort_for_gnu_hash());
        self.set(".hash", exported.hash());
        self.set(".dynsym", exported.entries()).info = 1;
        self.set(".dynstr", exported.names.0);
        let dynamic = [
            (DT_SYMTAB, self.section(".dynsym").address),
            (DT_SYMENT, self.section(".dynsym").entry_bytes),
            (DT_STRTAB, self.section(".dynstr").address),
            (DT_STRSZ, self.section(".dynstr").size()),
            (DT_GNU_HASH, self.section(".gnu.hash").address),
            (DT_HASH, self.section(".hash").address),
            (DT_NULL, 0),
        ];
        self.set(".dynamic", dynamic.map(|(tag, value)| little_endian![tag as u64, value]).concat());
        self.set(".shstrtab", self.section_headers().1.0);
    }

    /// A segment starts on a new page of memory, but straight after the last one in the file.
    fn lay_out(&mut self) {
        let (mut end, mut skipped, mut flags) = (HEADER_BYTES + SEGMENTS * SEGMENT_BYTES, 0, READ_ONLY);
        for section in &mut self.sections[1..] {
            if section.flags != flags && end % PAGE != 0 {
                skipped += PAGE;
            }
            flags = section.flags;
            section.offset = end.next_multiple_of(section.alignment.max(1));
            section.address = if flags & SHF_ALLOC == 0 { 0 } else { section.offset + skipped };
            end = section.offset + section.size();
        }
    }

    fn relocate(&mut self) -> Result<(), String> {
        for from in self.input.sections() {
            let index = self.index(from.name().unwrap_or_default());
            for (offset, relocation) in from.relocations() {
                let symbol = match relocation.target() {
                    RelocationTarget::Symbol(symbol) => self.input.symbol_by_index(symbol).ok(),
                    _ => None,
                };
                let target = symbol.map_or(0, |symbol| self.place(&symbol).1);
                let target = target.wrapping_add_signed(relocation.addend());
                let section = &mut self.sections[index];
                let distance = target.wrapping_sub(section.address + offset);
                // An address in memory is known only to the loader, but debug information has those of the file.
                let is_loaded = section.flags & SHF_ALLOC != 0;
                let RelocationFlags::Elf { r_type } = relocation.flags() else { unreachable!("it is ELF") };
                let bytes = match r_type {
                    R_AMDGPU_REL64 => little_endian![distance],
                    R_AMDGPU_REL32 | R_AMDGPU_REL32_LO => little_endian![distance as u32],
                    R_AMDGPU_REL32_HI => little_endian![(distance >> 32) as u32],
                    R_AMDGPU_ABS64 if !is_loaded => little_endian![target],
                    R_AMDGPU_ABS32 if !is_loaded => little_endian![target as u32],
                    _ => {
                        return Err(format!(
                            "`{}` has a relocation of type {r_type}; {USE_COMGR}",
                            section.name
                        ));
                    }
                };
                let field = section.bytes.get_mut(offset as usize..offset as usize + bytes.len());
                field.ok_or("a relocation is outside its section")?.copy_from_slice(&bytes);
            }
        }
        Ok(())
    }

    fn program_headers(&self) -> Vec<u8> {
        // Each range is an offset, an address and a size.
        let range = |wanted: &dyn Fn(&Section) -> bool| {
            let mut sections = self.sections.iter().filter(|section| wanted(section));
            let Some(first) = sections.next() else { return [0; 3] };
            let last = sections.next_back().unwrap_or(first);
            [first.offset, first.address, last.offset + last.size() - first.offset]
        };
        let [start, _, size] = range(&|section| section.flags == READ_ONLY);
        let dynamic = range(&|section| section.flags == WRITABLE);
        // The part that becomes read-only after loading is padded to the end of its page.
        let padding = (dynamic[1] + dynamic[2]).wrapping_neg() % PAGE;
        let segments: [_; SEGMENTS as usize] = [
            (PT_PHDR, PF_R, [HEADER_BYTES, HEADER_BYTES, SEGMENTS * SEGMENT_BYTES], 0, 8),
            (PT_LOAD, PF_R, [0, 0, start + size], 0, PAGE),
            (PT_LOAD, PF_R | PF_X, range(&|section| section.flags == CODE), 0, PAGE),
            (PT_LOAD, PF_R | PF_W, dynamic, padding, PAGE),
            (PT_DYNAMIC, PF_R | PF_W, dynamic, 0, 8),
            (PT_GNU_RELRO, PF_R, dynamic, padding, 1),
            (PT_GNU_STACK, PF_R | PF_W, [0; 3], 0, 0),
            (PT_NOTE, PF_R, range(&|section| section.kind == SHT_NOTE && section.flags == READ_ONLY), 0, 4),
        ];
        let header =
            |(kind, flags, [offset, address, size], padding, alignment): (u32, u32, [u64; 3], u64, u64)| {
                little_endian![kind, flags, offset, address, address, size, size + padding, alignment]
            };
        segments.map(header).concat()
    }

    fn section_headers(&self) -> (Vec<u8>, Strings) {
        let (mut headers, mut names) = (vec![0; HEADER_BYTES as usize], Strings::default());
        for section in &self.sections[1..] {
            let &Section { kind, flags, address, offset, info, alignment, entry_bytes, .. } = section;
            let (name, link) = (names.add(section.name.as_bytes()), self.index(section.link) as u32);
            headers.extend(little_endian![name, kind, u64::from(flags), address, offset, section.size()]);
            headers.extend(little_endian![link, info, alignment, entry_bytes]);
        }
        (headers, names)
    }

    fn file(&self) -> Vec<u8> {
        let mut file = [vec![0; HEADER_BYTES as usize], self.program_headers()].concat();
        for section in &self.sections[1..] {
            file.resize(section.offset as usize, 0);
            file.extend(&section.bytes);
        }
        file.resize(file.len().next_multiple_of(8), 0);
        let mut header = *self.input.elf_header();
        header.e_type.set(LE, ET_DYN);
        header.e_phoff.set(LE, HEADER_BYTES);
        header.e_phentsize.set(LE, SEGMENT_BYTES as u16);
        header.e_phnum.set(LE, SEGMENTS as u16);
        header.e_shoff.set(LE, file.len() as u64);
        header.e_shnum.set(LE, self.sections.len() as u16);
        header.e_shstrndx.set(LE, self.index(".shstrtab") as u16);
        file[..HEADER_BYTES as usize].copy_from_slice(object::bytes_of(&header));
        file.extend(self.section_headers().0);
        file
    }
}

/// wavetile's own code never asks for more than is done here, but a user's assembly may.
const USE_COMGR: &str = "only ROCm's linker takes that, with WAVETILE_LINKER=comgr";

/// The output's sections in their order: the input's, and the tables, which are still empty.
fn sections<'a>(input: &'a Input) -> Result<Vec<Section<'a>>, String> {
    let mut sections = vec![
        Section::new(".dynsym", SHT_DYNSYM, READ_ONLY, 8).table(24, ".dynstr"),
        Section::new(".gnu.hash", SHT_GNU_HASH, READ_ONLY, 8).table(0, ".dynsym"),
        Section::new(".hash", SHT_HASH, READ_ONLY, 4).table(4, ".dynsym"),
        Section::new(".dynstr", SHT_STRTAB, READ_ONLY, 1),
        Section::new(".dynamic", SHT_DYNAMIC, WRITABLE, 8).table(16, ".dynstr"),
    ];
    for section in input.sections() {
        let (header, name) = (section.elf_section_header(), section.name().unwrap_or_default());
        let (kind, flags) = (header.sh_type(LE), header.sh_flags(LE) as u32 & (CODE | WRITABLE));
        let has_bytes = matches!(kind, SHT_PROGBITS | SHT_NOTE);
        if flags & SHF_WRITE != 0
            || flags != 0 && !has_bytes
            || sections.iter().any(|other| other.name == name)
        {
            return Err(format!("`{name}` is writable, uninitialised or in several parts; {USE_COMGR}"));
        }
        if has_bytes && name != ".note.GNU-stack" {
            let bytes = section.data().map_err(|error| error.to_string())?.to_vec();
            sections.push(Section { bytes, ..Section::new(name, kind, flags, section.align()) });
        }
    }
    sections.extend([
        Section::new(".symtab", SHT_SYMTAB, 0, 8).table(24, ".strtab"),
        Section::new(".shstrtab", SHT_STRTAB, 0, 1),
        Section::new(".strtab", SHT_STRTAB, 0, 1),
    ]);
    sections.sort_by_key(|section| {
        let segment = [READ_ONLY, CODE, WRITABLE].iter().position(|&flags| flags == section.flags);
        (segment.unwrap_or(usize::MAX), section.kind != SHT_NOTE)
    });
    sections.insert(0, Section::default());
    Ok(sections)
}
