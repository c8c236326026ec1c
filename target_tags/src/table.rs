//! The architectures and products that wavetile compiles for.

use crate::{Architecture, Banks, Tag, Vendor};

/// Lanes `first..first + 4` and `second..second + 4`.
const fn quads(first: u32, second: u32) -> u64 {
    0xF << first | 0xF << second
}

/// CDNA 3. The lane groups are those of `ds_read_b128` in AMD's kernel optimisation guide.
static GFX942: Architecture = Architecture {
    name: "gfx942",
    vendor: Vendor::Amd,
    wave_size: 64,
    max_threads: 1024,
    shared_bytes: 64 * 1024,
    banks: Banks {
        count: 32,
        wide_read_groups: &[
            quads(0, 20),
            quads(4, 16),
            quads(8, 28),
            quads(12, 24),
            quads(32, 52),
            quads(36, 48),
            quads(40, 60),
            quads(44, 56),
        ],
    },
    registers_per_unit: 4 * 512 * 64,
    id_features: &["sramecc", "xnack"],
};

/// Hopper, with the instructions that only it has. Of its 228 KiB, the driver keeps one for each workgroup.
static SM_90A: Architecture = Architecture {
    name: "sm_90a",
    vendor: Vendor::Nvidia,
    wave_size: 32,
    max_threads: 1024,
    shared_bytes: 227 * 1024,
    banks: Banks { count: 32, wide_read_groups: &[] },
    registers_per_unit: 64 * 1024,
    id_features: &[],
};

/// Every architecture.
pub static ARCHITECTURES: &[&Architecture] = &[&GFX942, &SM_90A];

/// Every product.
pub static TAGS: &[Tag] = &[
    Tag { name: "amd/mi300a", architecture: &GFX942, compute_units: 228, memory_gib: 128 },
    Tag { name: "amd/mi300x", architecture: &GFX942, compute_units: 304, memory_gib: 192 },
    Tag { name: "amd/mi325x", architecture: &GFX942, compute_units: 304, memory_gib: 256 },
    Tag { name: "nvidia/h100", architecture: &SM_90A, compute_units: 132, memory_gib: 80 },
    Tag { name: "nvidia/h200", architecture: &SM_90A, compute_units: 132, memory_gib: 141 },
];
