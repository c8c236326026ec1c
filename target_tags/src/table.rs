//! The architectures and products that wavetile compiles for.
//!
//! AMD's figures are from "AMD GPU specifications" in the ROCm documentation, and the lane groups from the
//! measurements that come with its AMDGPU kernel optimisation guide.

use crate::{Architecture, Banks, Tag, Vendor};

/// Lanes `first..first + 4` and `second..second + 4`.
const fn quads(first: u32, second: u32) -> u64 {
    0xF << first | 0xF << second
}

/// CDNA 3.
const CDNA3: Architecture = Architecture {
    name: "gfx942",
    vendor: Vendor::Amd,
    wave_size: 64,
    max_threads: 1024,
    shared_bytes: 64 * 1024,
    banks: Banks { count: 32, wide_read_groups: &[quads(0, 20), quads(4, 16), quads(8, 28), quads(12, 24)] },
    registers_per_unit: 4 * 512 * 64,
    units_per_die: Some(38),
    id_features: &["sramecc", "xnack"],
};

/// RDNA 3, in waves of 32. A compute unit has two SIMDs.
const RDNA3: Architecture = Architecture {
    name: "gfx1100",
    wave_size: 32,
    registers_per_unit: 2 * 1536 * 32,
    units_per_die: None,
    id_features: &[],
    ..CDNA3
};

/// RDNA 4.
const RDNA4: Architecture =
    Architecture { name: "gfx1201", banks: Banks { count: 32, wide_read_groups: &[] }, ..RDNA3 };

/// CDNA 2. Its lane groups are not published, and are taken to be CDNA 3's.
static GFX90A: Architecture = Architecture { name: "gfx90a", units_per_die: None, ..CDNA3 };
static GFX942: Architecture = CDNA3;
/// CDNA 4.
static GFX950: Architecture = Architecture {
    name: "gfx950",
    shared_bytes: 160 * 1024,
    units_per_die: Some(32),
    banks: Banks {
        count: 64,
        wide_read_groups: &[quads(0, 12) | quads(20, 24), quads(4, 8) | quads(16, 28)],
    },
    ..CDNA3
};
static GFX1100: Architecture = RDNA3;
static GFX1101: Architecture = Architecture { name: "gfx1101", ..RDNA3 };
static GFX1102: Architecture = Architecture { name: "gfx1102", registers_per_unit: 2 * 1024 * 32, ..RDNA3 };
static GFX1150: Architecture = Architecture { name: "gfx1150", registers_per_unit: 2 * 1024 * 32, ..RDNA3 };
static GFX1151: Architecture = Architecture { name: "gfx1151", ..RDNA3 };
static GFX1200: Architecture = Architecture { name: "gfx1200", ..RDNA4 };
static GFX1201: Architecture = RDNA4;

/// Hopper, with the instructions that only it has. Of a multiprocessor's shared memory, NVIDIA's driver keeps 1 KiB
/// for each workgroup.
const HOPPER: Architecture = Architecture {
    name: "sm_90a",
    vendor: Vendor::Nvidia,
    wave_size: 32,
    max_threads: 1024,
    shared_bytes: 227 * 1024,
    banks: Banks { count: 32, wide_read_groups: &[] },
    registers_per_unit: 64 * 1024,
    units_per_die: None,
    id_features: &[],
};

/// Ampere and Ada.
static SM_80: Architecture = Architecture { name: "sm_80", shared_bytes: 163 * 1024, ..HOPPER };
static SM_89: Architecture = Architecture { name: "sm_89", shared_bytes: 99 * 1024, ..HOPPER };
static SM_90A: Architecture = HOPPER;
/// Blackwell, for data centres and for desktops.
static SM_100A: Architecture = Architecture { name: "sm_100a", ..HOPPER };
static SM_120A: Architecture = Architecture { name: "sm_120a", shared_bytes: 99 * 1024, ..HOPPER };

/// Every architecture.
pub static ARCHITECTURES: &[&Architecture] = &[
    &GFX90A, &GFX942, &GFX950, &GFX1100, &GFX1101, &GFX1102, &GFX1150, &GFX1151, &GFX1200, &GFX1201, &SM_80,
    &SM_89, &SM_90A, &SM_100A, &SM_120A,
];

/// Every product. An MI250X is two devices, and this is one. A Ryzen shares the host's memory, so its figure
/// is only a usual share.
pub static TAGS: &[Tag] = &[
    Tag { name: "amd/mi210", architecture: &GFX90A, compute_units: 104, memory_gib: 64 },
    Tag { name: "amd/mi250x", architecture: &GFX90A, compute_units: 110, memory_gib: 64 },
    Tag { name: "amd/mi300a", architecture: &GFX942, compute_units: 228, memory_gib: 128 },
    Tag { name: "amd/mi300x", architecture: &GFX942, compute_units: 304, memory_gib: 192 },
    Tag { name: "amd/mi325x", architecture: &GFX942, compute_units: 304, memory_gib: 256 },
    Tag { name: "amd/mi350x", architecture: &GFX950, compute_units: 256, memory_gib: 288 },
    Tag { name: "amd/mi355x", architecture: &GFX950, compute_units: 256, memory_gib: 288 },
    Tag { name: "amd/rx7600", architecture: &GFX1102, compute_units: 32, memory_gib: 8 },
    Tag { name: "amd/rx7800xt", architecture: &GFX1101, compute_units: 60, memory_gib: 16 },
    Tag { name: "amd/rx7900xtx", architecture: &GFX1100, compute_units: 96, memory_gib: 24 },
    Tag { name: "amd/w7900", architecture: &GFX1100, compute_units: 96, memory_gib: 48 },
    Tag { name: "amd/ryzen-ai-300", architecture: &GFX1150, compute_units: 16, memory_gib: 16 },
    Tag { name: "amd/ryzen-ai-max", architecture: &GFX1151, compute_units: 40, memory_gib: 96 },
    Tag { name: "amd/rx9060xt", architecture: &GFX1200, compute_units: 32, memory_gib: 16 },
    Tag { name: "amd/rx9070xt", architecture: &GFX1201, compute_units: 64, memory_gib: 16 },
    Tag { name: "nvidia/a100", architecture: &SM_80, compute_units: 108, memory_gib: 80 },
    Tag { name: "nvidia/l40s", architecture: &SM_89, compute_units: 142, memory_gib: 48 },
    Tag { name: "nvidia/rtx4090", architecture: &SM_89, compute_units: 128, memory_gib: 24 },
    Tag { name: "nvidia/h100", architecture: &SM_90A, compute_units: 132, memory_gib: 80 },
    Tag { name: "nvidia/h200", architecture: &SM_90A, compute_units: 132, memory_gib: 141 },
    Tag { name: "nvidia/b200", architecture: &SM_100A, compute_units: 148, memory_gib: 180 },
    Tag { name: "nvidia/rtx5090", architecture: &SM_120A, compute_units: 170, memory_gib: 32 },
];
