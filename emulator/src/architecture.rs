//! The emulated GPUs, as data. The compiler has its own table, so that each checks the other.

/// An instruction set. Later members of a family sort after earlier ones.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Generation {
    Cdna2,
    Cdna3,
    Cdna4,
    Rdna3,
    Rdna4,
}

impl Generation {
    pub fn is_rdna(self) -> bool {
        self >= Self::Rdna3
    }
}

/// A processor, with the sizes of one product that has it.
#[derive(Debug)]
pub(crate) struct Architecture {
    pub name: &'static str,
    /// The low byte of a code object's `e_flags`.
    pub machine: u8,
    pub generation: Generation,
    pub product: &'static str,
    /// The most LDS that one workgroup may have.
    pub lds_bytes: u32,
    pub compute_units: u32,
    pub memory_gib: u64,
    pub clock_mhz: u32,
    /// Peak memory bandwidth, from the product's data sheet.
    pub gigabytes_per_second: u32,
    /// Vector registers in one SIMD, for waves of the native size.
    pub simd_vgprs: u32,
}

pub(crate) const MAX_WORKGROUP_SIZE: u32 = 1024;

#[rustfmt::skip]
const ARCHITECTURES: [Architecture; 10] = {
    use Generation::*;
    [
        Architecture { name: "gfx90a", machine: 0x3f, generation: Cdna2, product: "MI210", lds_bytes: 65536,
            compute_units: 104, memory_gib: 64, clock_mhz: 1700, gigabytes_per_second: 1638, simd_vgprs: 512 },
        Architecture { name: "gfx942", machine: 0x4c, generation: Cdna3, product: "MI300X", lds_bytes: 65536,
            compute_units: 304, memory_gib: 192, clock_mhz: 2100, gigabytes_per_second: 5300, simd_vgprs: 512 },
        Architecture { name: "gfx950", machine: 0x4f, generation: Cdna4, product: "MI355X", lds_bytes: 163840,
            compute_units: 256, memory_gib: 288, clock_mhz: 2400, gigabytes_per_second: 8000, simd_vgprs: 512 },
        Architecture { name: "gfx1100", machine: 0x41, generation: Rdna3, product: "RX 7900 XTX", lds_bytes: 65536,
            compute_units: 96, memory_gib: 24, clock_mhz: 2500, gigabytes_per_second: 960, simd_vgprs: 1536 },
        Architecture { name: "gfx1101", machine: 0x46, generation: Rdna3, product: "RX 7800 XT", lds_bytes: 65536,
            compute_units: 60, memory_gib: 16, clock_mhz: 2430, gigabytes_per_second: 624, simd_vgprs: 1536 },
        Architecture { name: "gfx1102", machine: 0x47, generation: Rdna3, product: "RX 7600", lds_bytes: 65536,
            compute_units: 32, memory_gib: 8, clock_mhz: 2655, gigabytes_per_second: 288, simd_vgprs: 1024 },
        Architecture { name: "gfx1150", machine: 0x43, generation: Rdna3, product: "Radeon 890M", lds_bytes: 65536,
            compute_units: 16, memory_gib: 16, clock_mhz: 2900, gigabytes_per_second: 128, simd_vgprs: 1024 },
        Architecture { name: "gfx1151", machine: 0x4a, generation: Rdna3, product: "Radeon 8060S", lds_bytes: 65536,
            compute_units: 40, memory_gib: 96, clock_mhz: 2900, gigabytes_per_second: 256, simd_vgprs: 1536 },
        Architecture { name: "gfx1200", machine: 0x48, generation: Rdna4, product: "RX 9060 XT", lds_bytes: 65536,
            compute_units: 32, memory_gib: 16, clock_mhz: 3130, gigabytes_per_second: 320, simd_vgprs: 1536 },
        Architecture { name: "gfx1201", machine: 0x4e, generation: Rdna4, product: "RX 9070 XT", lds_bytes: 65536,
            compute_units: 64, memory_gib: 16, clock_mhz: 2970, gigabytes_per_second: 640, simd_vgprs: 1536 },
    ]
};

impl Architecture {
    pub fn named(name: &str) -> Option<&'static Self> {
        ARCHITECTURES.iter().find(|architecture| architecture.name == name)
    }

    pub fn of_machine(machine: u8) -> Option<&'static Self> {
        ARCHITECTURES.iter().find(|architecture| architecture.machine == machine)
    }

    /// The LDS that a workgroup takes when it asks for this much.
    pub fn lds_taken(&self, bytes: usize) -> usize {
        bytes.next_multiple_of(match self.generation {
            Generation::Cdna2 | Generation::Cdna3 => 512,
            Generation::Cdna4 => 1280,
            Generation::Rdna3 | Generation::Rdna4 => 1024,
        })
    }

    pub fn native_wave_size(&self) -> usize {
        if self.generation.is_rdna() { 32 } else { 64 }
    }
}

/// The processors' names, for messages.
pub(crate) fn names() -> String {
    ARCHITECTURES.iter().map(|architecture| architecture.name).collect::<Vec<_>>().join(", ")
}
