//! Reads an AMD code object: its image, its kernels and their decoded instructions.

mod kernel;
mod lines;

use std::collections::BTreeSet;
use std::sync::{Once, OnceLock};

use object::elf::{EM_AMDGPU, ET_DYN, FileHeader64, PT_LOAD, SHF_EXECINSTR};
use object::read::elf::{ElfFile64, FileHeader, ProgramHeader, SectionHeader};
use object::{LittleEndian as LE, Object, ObjectSymbol, RelocationFlags, RelocationTarget};

pub(crate) use self::kernel::{Kernel, Parameter};
use self::lines::Lines;
use crate::architecture::Architecture;
use crate::error::{Error, Site};
use crate::isa::{Dialect, Instruction};
use crate::memory::AddressSpace;
use crate::sanitizer::hazards::{self, Findings};

type Elf<'a> = ElfFile64<'a, LE>;

/// Limits far above any real code object, which keep a damaged one from taking all memory.
const MAX_IMAGE_BYTES: u64 = 1 << 32;
const MAX_CODE_BYTES: usize = 64 << 20;

const NT_AMDGPU_METADATA: u32 = 32;
const R_AMDGPU_ABS64: u32 = 3;
const R_AMDGPU_RELATIVE64: u32 = 13;

/// The decoded instructions of a code object, for one wave size.
pub(crate) struct Program {
    wave_size: usize,
    /// In order of address.
    pub instructions: Vec<Instruction>,
    findings: OnceLock<Findings>,
}

impl Program {
    /// The hazard at each instruction. They are looked for when they are first wanted.
    pub fn findings(&self, architecture: &Architecture) -> &Findings {
        self.findings.get_or_init(|| hazards::find(self, architecture))
    }

    pub fn index_of(&self, address: u64) -> Option<usize> {
        self.instructions.binary_search_by_key(&address, |instruction| instruction.address).ok()
    }
}

/// An AMD code object (`.hsaco`), checked and decoded.
pub struct CodeObject {
    pub(crate) architecture: &'static Architecture,
    /// The ELF header's flags, which say what it needs of `xnack` and `sramecc`.
    pub(crate) flags: u32,
    pub(crate) kernels: Vec<Kernel>,
    pub(crate) lines: Lines,
    pub(crate) warned: Once,
    programs: Vec<Program>,
    /// What to copy to the device, and where.
    segments: Vec<(u64, Vec<u8>)>,
    image_bytes: u64,
    /// Where the image holds an address, and which, both counted from its start.
    relocations: Vec<(u64, u64)>,
}

impl CodeObject {
    /// Reads and decodes a code object of version 5 or later.
    ///
    /// # Errors
    /// If the bytes are damaged, or are for a GPU that is not emulated.
    pub fn parse(bytes: &[u8]) -> Result<Self, Error> {
        Self::read(bytes).map_err(Error::CodeObject)
    }

    /// The processor that it was compiled for, such as `gfx942`.
    pub fn architecture(&self) -> &'static str {
        self.architecture.name
    }

    /// The names of its kernels.
    pub fn kernel_names(&self) -> impl Iterator<Item = &str> {
        self.kernels.iter().map(|kernel| kernel.name.as_str())
    }

    /// Each instruction of its code, in order of address.
    pub fn instructions(&self) -> impl Iterator<Item = Site> {
        self.programs
            .iter()
            .take(1)
            .flat_map(|program| &program.instructions)
            .map(|instruction| self.site(instruction))
    }

    /// The instructions and modifiers in its code, as [`Profile::forms`](crate::Profile::forms) names them.
    pub fn forms(&self) -> BTreeSet<String> {
        let instructions = self.programs.iter().flat_map(|program| &program.instructions);
        // That is padding, which nothing runs.
        instructions.flat_map(Instruction::forms).filter(|form| form != "s_code_end").collect()
    }

    fn read(bytes: &[u8]) -> Result<Self, String> {
        if !bytes.starts_with(b"\x7fELF\x02\x01") {
            return Err("it is not a 64-bit little-endian ELF file".into());
        }
        let header = FileHeader64::<LE>::parse(bytes).map_err(damaged)?;
        let flags = header.e_flags(LE);
        if header.e_machine(LE) != EM_AMDGPU {
            return Err(format!("it is for ELF machine {}, not for an AMD GPU", header.e_machine(LE)));
        }
        if header.e_type(LE) != ET_DYN {
            return Err("it is not linked; `ld.lld -shared` makes a code object of an object file".into());
        }
        if header.e_ident.abi_version < 2 {
            return Err("its code object version is older than 4".into());
        }
        let architecture = Architecture::of_machine(flags as u8).ok_or_else(|| {
            format!(
                "it is for processor {:#x}, and the emulator runs {}",
                flags as u8,
                crate::architecture::names()
            )
        })?;
        let elf = Elf::parse(bytes).map_err(damaged)?;
        let (segments, image_bytes) = segments(&elf)?;
        let kernels = kernel::read_all(&elf, metadata(&elf)?, &segments, architecture)?;
        let wave_sizes: BTreeSet<_> = kernels.iter().map(|kernel| kernel.wave_size).collect();
        let dialect = |wave_size| Dialect { generation: architecture.generation, wave_size };
        let programs = wave_sizes.into_iter().map(|size| decode(&elf, architecture.name, dialect(size)));
        Ok(Self {
            architecture,
            flags,
            kernels,
            lines: Lines::read(&elf),
            warned: Once::new(),
            programs: programs.collect::<Result<_, _>>()?,
            segments,
            image_bytes,
            relocations: relocations(&elf, image_bytes)?,
        })
    }

    pub(crate) fn kernel_index(&self, name: &str) -> Result<usize, Error> {
        self.kernels.iter().position(|kernel| kernel.name == name).ok_or_else(|| {
            let names = self.kernel_names().collect::<Vec<_>>().join(", ");
            Error::Launch(format!("the code object has no kernel `{name}`; it has: {names}"))
        })
    }

    pub(crate) fn program(&self, kernel: &Kernel) -> &Program {
        let program = self.programs.iter().find(|program| program.wave_size == kernel.wave_size);
        program.expect("the code is decoded for every kernel's wave size")
    }

    pub(crate) fn site(&self, instruction: &Instruction) -> Site {
        let address = instruction.address;
        Site { address, instruction: instruction.text.clone(), source: self.lines.at(address) }
    }

    /// Copies the image to a device, for its constants and variables, and returns its address.
    pub(crate) fn load(&self, memory: &mut AddressSpace) -> Option<u64> {
        let image = memory.allocate(self.image_bytes as usize)?;
        for (address, bytes) in &self.segments {
            image.write(*address as usize, bytes);
        }
        for &(at, address) in &self.relocations {
            image.write(at as usize, &image.base.wrapping_add(address).to_le_bytes());
        }
        image.mark_bulk(0, image.len);
        Some(image.base)
    }
}

fn damaged(error: impl std::fmt::Display) -> String {
    format!("it is damaged or cut short ({error})")
}

type Segments = Vec<(u64, Vec<u8>)>;

fn segments(elf: &Elf) -> Result<(Segments, u64), String> {
    let (mut segments, mut end, mut copied) = (Vec::new(), 0, 0);
    for header in elf.elf_program_headers().iter().filter(|header| header.p_type(LE) == PT_LOAD) {
        let bytes = header.data(LE, elf.data()).map_err(|()| damaged("a segment lies outside the file"))?;
        end = header.p_vaddr(LE).saturating_add(header.p_memsz(LE).max(bytes.len() as u64)).max(end);
        copied += bytes.len() as u64;
        if end.max(copied) > MAX_IMAGE_BYTES {
            return Err(format!("its image is larger than the limit of {MAX_IMAGE_BYTES} bytes"));
        }
        segments.push((header.p_vaddr(LE), bytes.to_vec()));
    }
    Ok((segments, end))
}

fn relocations(elf: &Elf, image_bytes: u64) -> Result<Vec<(u64, u64)>, String> {
    let resolve = |(at, relocation): (u64, object::Relocation)| {
        let symbol = match relocation.target() {
            RelocationTarget::Symbol(index) => elf.dynamic_symbols().find(|symbol| symbol.index() == index),
            _ => None,
        };
        let start = match (relocation.flags(), symbol) {
            _ if at.saturating_add(8) > image_bytes => {
                return Err(damaged("a relocation lies outside the image"));
            }
            (_, Some(symbol)) if symbol.is_undefined() => {
                return Err(format!(
                    "it needs `{}`, which it does not define",
                    symbol.name().unwrap_or_default()
                ));
            }
            (RelocationFlags::Elf { r_type: R_AMDGPU_RELATIVE64 }, _) => 0,
            (RelocationFlags::Elf { r_type: R_AMDGPU_ABS64 }, Some(symbol)) => symbol.address(),
            _ => return Err("it has a kind of relocation that the emulator does not know".into()),
        };
        Ok((at, start.wrapping_add_signed(relocation.addend())))
    };
    elf.dynamic_relocations().into_iter().flatten().map(resolve).collect()
}

fn metadata<'a>(elf: &Elf<'a>) -> Result<Vec<&'a [u8]>, String> {
    let mut found = Vec::new();
    for header in elf.elf_program_headers() {
        for note in header.notes(LE, elf.data()).map_err(damaged)?.into_iter().flatten() {
            let note = note.map_err(damaged)?;
            if note.name() == b"AMDGPU" && note.n_type(LE) == NT_AMDGPU_METADATA {
                found.push(note.desc());
            }
        }
    }
    if found.is_empty() { Err("it has no metadata note to describe its kernels".into()) } else { Ok(found) }
}

fn decode(elf: &Elf, processor: &str, dialect: Dialect) -> Result<Program, String> {
    // Without `real-true16`, LLVM silently leaves out which half of a register an operand means.
    let features = match dialect.generation.is_rdna() {
        true => format!("+wavefrontsize{},+real-true16", dialect.wave_size),
        false => String::new(),
    };
    let (mut instructions, mut total) = (Vec::new(), 0);
    for section in elf.elf_section_table().iter() {
        if section.sh_flags(LE) & u64::from(SHF_EXECINSTR) == 0 {
            continue;
        }
        let code = section.data(LE, elf.data()).map_err(damaged)?;
        let mut address = section.sh_addr(LE);
        total += code.len();
        if total > MAX_CODE_BYTES || address > MAX_IMAGE_BYTES {
            return Err(format!("its code is larger than the limit of {MAX_CODE_BYTES} bytes"));
        }
        for line in wavetile_llvm::disassemble(processor, &features, code)? {
            instructions.push(Instruction::decode(address, line.size as u64, line.text, dialect));
            address += line.size as u64;
        }
    }
    instructions.sort_by_key(|instruction| instruction.address);
    Ok(Program { wave_size: dialect.wave_size, instructions, findings: OnceLock::new() })
}
