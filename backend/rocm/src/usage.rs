//! What each kernel of a code object takes of a compute unit, read from the metadata that LLVM writes in it.

use object::LittleEndian;
use object::read::elf::{ElfFile64, ProgramHeader};
use serde::Deserialize;

const NT_AMDGPU_METADATA: u32 = 32;

#[derive(Deserialize)]
struct Metadata {
    #[serde(rename = "amdhsa.kernels")]
    kernels: Vec<Usage>,
}

/// One kernel's registers and memory.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct Usage {
    /// The kernel's symbol.
    #[serde(rename = ".name")]
    pub symbol: String,
    /// VGPRs and AGPRs together.
    #[serde(rename = ".vgpr_count")]
    pub vector_registers: u32,
    /// AGPRs.
    #[serde(rename = ".agpr_count")]
    pub agprs: u32,
    /// SGPRs.
    #[serde(rename = ".sgpr_count")]
    pub sgprs: u32,
    /// VGPRs that were spilled.
    #[serde(rename = ".vgpr_spill_count")]
    pub vgpr_spills: u32,
    /// SGPRs that were spilled.
    #[serde(rename = ".sgpr_spill_count")]
    pub sgpr_spills: u32,
    /// Scratch memory for each thread.
    #[serde(rename = ".private_segment_fixed_size")]
    pub scratch_bytes: u32,
    /// LDS for each workgroup.
    #[serde(rename = ".group_segment_fixed_size")]
    pub lds_bytes: u32,
}

impl Usage {
    /// That of each kernel, or `None` if the bytes are not a code object with metadata.
    pub fn read_all(code: &[u8]) -> Option<Vec<Usage>> {
        let file = ElfFile64::<LittleEndian>::parse(code).ok()?;
        let segments = file.elf_program_headers().iter();
        let notes = segments.filter_map(|segment| segment.notes(LittleEndian, code).ok()?);
        let note = notes
            .flat_map(|notes| notes.map_while(Result::ok))
            .find(|note| note.name() == b"AMDGPU" && note.n_type(LittleEndian) == NT_AMDGPU_METADATA)?;
        Some(rmp_serde::from_slice::<Metadata>(note.desc()).ok()?.kernels)
    }
}
