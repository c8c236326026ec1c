//! The registers and private memory of one wave.

/// One 32-bit value for each lane. A wave of 32 leaves the upper half unused.
pub(crate) type Lanes = [u32; 64];

/// Vector registers: 256 VGPRs, then 256 AGPRs.
pub(crate) const VECTOR_REGISTERS: usize = 512;
pub(crate) const FIRST_AGPR: usize = 256;

// Scalar registers are numbered as the hardware encodes them.
pub(crate) const VCC: usize = 106;
pub(crate) const TTMP: usize = 108;
pub(crate) const M0: usize = 124;
pub(crate) const EXEC: usize = 126;
/// Takes what is written to `null`.
pub(crate) const SINK: usize = 128;
/// Holds the condition code, as 0 or 1.
pub(crate) const SCC: usize = 130;
/// Room for the widest operand to start at any register.
pub(crate) const SCALAR_REGISTERS: usize = 160;

/// Where flat addresses reach the LDS.
pub(crate) const SHARED_APERTURE: u64 = 1 << 48;
/// Where flat addresses reach a lane's scratch memory.
pub(crate) const PRIVATE_APERTURE: u64 = 2 << 48;

/// The `MODE` register.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Mode(pub u32);

impl Mode {
    pub const ROUNDING: u32 = 0xf;
    pub const DENORMALS: u32 = 0xf0;
    /// The clamp modifier turns NaN into zero.
    pub const DX10_CLAMP: u32 = 1 << 8;
    pub const IEEE: u32 = 1 << 9;
    /// Conversions to 16-bit and 8-bit floats saturate instead of overflowing.
    pub const SATURATE: u32 = 1 << 23;
    /// `M0` is added to the numbers of vector registers.
    pub const INDEXING: u32 = 1 << 27;

    /// Whether denormals of halves and doubles are flushed, which is not emulated.
    pub fn flushes_halves(self) -> bool {
        self.0 >> 6 & 3 != 3
    }

    pub fn has(self, bits: u32) -> bool {
        self.0 & bits != 0
    }
}

#[derive(Clone)]
pub(crate) struct Wave {
    /// The index of the next instruction.
    pub next: usize,
    pub size: usize,
    pub mode: Mode,
    pub sgprs: [u32; SCALAR_REGISTERS],
    pub vgprs: Vec<Lanes>,
    /// Each lane's scratch memory, one after another.
    pub scratch: Vec<u8>,
}

impl Wave {
    pub fn new(size: usize, scratch_bytes: usize) -> Self {
        Self {
            next: 0,
            size,
            mode: Mode::default(),
            sgprs: [0; SCALAR_REGISTERS],
            vgprs: vec![[0; 64]; VECTOR_REGISTERS],
            scratch: vec![0; size * scratch_bytes],
        }
    }

    pub fn pair(&self, register: usize) -> u64 {
        join(self.sgprs[register], self.sgprs[register + 1])
    }

    pub fn set_pair(&mut self, register: usize, value: u64) {
        self.sgprs[register] = value as u32;
        self.sgprs[register + 1] = (value >> 32) as u32;
    }

    /// A mask with a bit for every lane.
    pub fn all_lanes(&self) -> u64 {
        u64::MAX >> (64 - self.size)
    }

    /// Reads a lane mask, which takes one register in a wave of 32 and two in a wave of 64.
    pub fn mask(&self, register: usize) -> u64 {
        self.pair(register) & self.all_lanes()
    }

    pub fn set_mask(&mut self, register: usize, mask: u64) {
        match self.size {
            32 => self.sgprs[register] = mask as u32,
            _ => self.set_pair(register, mask),
        }
    }

    pub fn exec(&self) -> u64 {
        self.mask(EXEC)
    }

    /// The lowest active lane, or lane 0 if there is none.
    pub fn first_lane(&self) -> usize {
        self.exec().trailing_zeros() as usize % 64
    }

    /// Writes the lanes in `mask` of a vector register.
    #[inline]
    pub fn write(&mut self, register: usize, values: &Lanes, mask: u64) {
        if mask == self.all_lanes() {
            self.vgprs[register] = *values;
        } else {
            let target = &mut self.vgprs[register];
            lanes_of(mask).for_each(|lane| target[lane] = values[lane]);
        }
    }
}

pub(crate) fn join(low: u32, high: u32) -> u64 {
    u64::from(low) | u64::from(high) << 32
}

/// The lanes whose bits are set, in rising order.
#[inline]
pub(crate) fn lanes_of(mut mask: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lane = (mask != 0).then(|| mask.trailing_zeros() as usize % 64);
        mask &= mask.wrapping_sub(1);
        lane
    })
}

/// Runs `work` compiled for the host's wide vector unit, where it has one. Both forms give the same bits.
#[inline(always)]
pub(crate) fn vectorised(work: impl FnOnce()) {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma") {
        #[target_feature(enable = "avx2,fma")]
        fn wide(work: impl FnOnce()) {
            work();
        }
        // SAFETY: the host has both features.
        return unsafe { wide(work) };
    }
    work();
}
