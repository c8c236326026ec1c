//! A kernel's metadata and descriptor, as LLVM's AMDGPU guide lays them out.

use object::{Object, ObjectSymbol};
use serde::Deserialize;

use super::{Elf, Segments, damaged};
use crate::architecture::{Architecture, Generation};
use crate::wave::Mode;

const MAX_ARGUMENT_BYTES: usize = 1 << 20;
/// The most that the hardware can give a lane.
const MAX_SCRATCH_BYTES: usize = 256 << 10;
/// The stack that a kernel gets beyond its fixed needs, if its calls have no known depth.
const DYNAMIC_STACK_BYTES: usize = 16 << 10;

#[derive(Deserialize)]
struct Metadata {
    #[serde(rename = "amdhsa.kernels")]
    kernels: Vec<Entry>,
}

#[derive(Deserialize)]
struct Entry {
    #[serde(rename = ".name")]
    name: String,
    #[serde(rename = ".symbol")]
    symbol: String,
    #[serde(rename = ".args", default)]
    parameters: Vec<Parameter>,
    #[serde(rename = ".kernarg_segment_size")]
    argument_bytes: usize,
    #[serde(rename = ".max_flat_workgroup_size")]
    max_workgroup_size: u32,
    #[serde(rename = ".reqd_workgroup_size")]
    required_block: Option<[u32; 3]>,
    #[serde(flatten)]
    usage: Usage,
}

/// The registers that the compiler says it used.
#[derive(Debug, Clone, Copy, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Usage {
    /// This includes the AGPRs.
    #[serde(rename = ".vgpr_count")]
    pub vgprs: u32,
    #[serde(rename = ".agpr_count")]
    pub agprs: u32,
    #[serde(rename = ".sgpr_count")]
    pub sgprs: u32,
    #[serde(rename = ".vgpr_spill_count")]
    pub spills: u32,
}

#[derive(Debug, Deserialize)]
pub(crate) struct Parameter {
    #[serde(rename = ".offset")]
    pub offset: usize,
    #[serde(rename = ".size")]
    pub size: usize,
    #[serde(rename = ".value_kind")]
    pub kind: String,
}

#[derive(Debug)]
pub(crate) struct Kernel {
    pub name: String,
    /// The arguments that the caller gives, and those that the launcher fills.
    pub explicit: Vec<Parameter>,
    pub hidden: Vec<Parameter>,
    pub argument_bytes: usize,
    pub max_workgroup_size: u32,
    pub required_block: Option<[u32; 3]>,
    pub descriptor_address: u64,
    pub entry: u64,
    pub wave_size: usize,
    pub lds_bytes: u32,
    pub scratch_bytes: usize,
    /// The VGPRs and the AGPRs that each wave owns.
    pub registers: [usize; 2],
    pub usage: Usage,
    pub mode: Mode,
    /// A bit for each value that the launcher puts in the first scalar registers.
    pub user_values: u16,
    /// The words of the arguments that follow those.
    pub preloaded: std::ops::Range<usize>,
    /// Where the hardware's own values start.
    pub user_sgprs: usize,
    /// Whether it gets the workgroup's x, y and z, and the word that describes the workgroup.
    pub system_values: [bool; 4],
    /// The last dimension of the lanes' ids that it gets.
    pub last_id: usize,
}

pub(super) fn read_all(
    elf: &Elf,
    notes: Vec<&[u8]>,
    segments: &Segments,
    architecture: &Architecture,
) -> Result<Vec<Kernel>, String> {
    let mut kernels = Vec::new();
    for note in notes {
        let mut reader = rmp_serde::Deserializer::from_read_ref(note);
        reader.set_max_depth(16);
        let metadata =
            Metadata::deserialize(&mut reader).map_err(|error| damaged(format!("metadata: {error}")))?;
        for entry in metadata.kernels {
            let symbol = elf.dynamic_symbols().find(|symbol| symbol.name() == Ok(&entry.symbol));
            let address = symbol.ok_or_else(|| damaged(format!("`{}` is missing", entry.symbol)))?.address();
            let descriptor = segments
                .iter()
                .find_map(|(start, bytes)| bytes.get(address.checked_sub(*start)? as usize..)?.first_chunk())
                .ok_or_else(|| damaged(format!("`{}` lies outside the image", entry.symbol)))?;
            kernels.push(read(entry, address, descriptor, architecture.generation)?);
        }
    }
    Ok(kernels)
}

fn read(entry: Entry, address: u64, descriptor: &[u8; 64], generation: Generation) -> Result<Kernel, String> {
    let word = |offset: usize| u32::from_le_bytes(descriptor.as_chunks().0[offset / 4]);
    let (resources3, resources1, resources2, properties) = (word(44), word(48), word(52), word(56));
    let wave_size = if generation.is_rdna() && properties >> 10 & 1 != 0 { 32 } else { 64 };
    let blocks = (resources1 & 63) as usize + 1;
    let registers = match generation.is_rdna() {
        true => [(blocks * 256 / wave_size).min(256), 0],
        false => {
            let vgprs = (((resources3 & 63) as usize + 1) * 4).min(blocks * 8);
            [vgprs, (blocks * 8 - vgprs).min(256)]
        }
    };
    let flag = |bit: u32, mode: u32| if resources1 >> bit & 1 != 0 { mode } else { 0 };
    let clamping = match generation {
        Generation::Rdna4 => Mode::DX10_CLAMP,
        _ => flag(21, Mode::DX10_CLAMP) | flag(23, Mode::IEEE),
    };
    let mode = Mode(resources1 >> 12 & 0xff | clamping | flag(26, Mode::SATURATE));
    let scratch_bytes = word(4) as usize + if properties >> 11 & 1 != 0 { DYNAMIC_STACK_BYTES } else { 0 };
    let (preloaded, first_preloaded) = ((properties >> 16 & 0x7f) as usize, (properties >> 23) as usize);
    let fits =
        |parameter: &Parameter| parameter.offset.saturating_add(parameter.size) <= entry.argument_bytes;
    let problems = [
        (mode.has(Mode::ROUNDING), "uses a rounding mode other than to nearest"),
        (mode.flushes_halves(), "flushes half and double denormals, which is not emulated"),
        (scratch_bytes > MAX_SCRATCH_BYTES, "asks for more scratch memory than a lane can have"),
        (entry.argument_bytes > MAX_ARGUMENT_BYTES, "has more than 1 MiB of arguments"),
        (!entry.parameters.iter().all(fits), "has an argument outside its argument segment"),
        (preloaded > 32, "preloads more arguments than there are registers for"),
    ];
    if let Some((_, problem)) = problems.iter().find(|(present, _)| *present) {
        return Err(format!("kernel `{}` {problem}", entry.name));
    }
    // Firmware that preloads arguments skips the 256 bytes of code that would otherwise load them.
    let skipped = if preloaded > 0 { 256 } else { 0 };
    let (hidden, explicit) =
        entry.parameters.into_iter().partition(|parameter| parameter.kind.starts_with("hidden_"));
    Ok(Kernel {
        name: entry.name,
        explicit,
        hidden,
        argument_bytes: entry.argument_bytes,
        max_workgroup_size: entry.max_workgroup_size,
        required_block: entry.required_block,
        descriptor_address: address,
        entry: address.wrapping_add(crate::wave::join(word(16), word(20))).wrapping_add(skipped),
        wave_size,
        lds_bytes: word(0),
        scratch_bytes,
        registers,
        usage: entry.usage,
        mode,
        user_values: properties as u16,
        preloaded: first_preloaded..first_preloaded + preloaded,
        user_sgprs: (resources2 >> 1 & 31) as usize,
        system_values: [7, 8, 9, 10].map(|bit| resources2 >> bit & 1 != 0),
        last_id: (resources2 >> 11 & 3) as usize,
    })
}
