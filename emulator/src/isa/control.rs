//! Branches, waits, barriers and the mode register.

use super::Dialect;
use super::syntax::{Decoded, Line, Place, Type, integer};
use crate::error::{Fault, FaultKind, Step};
use crate::wave::{M0, Mode, PRIVATE_APERTURE, SCC, SHARED_APERTURE, VCC, Wave};

/// Memory operations that a wait can count. All but scalar loads finish in the order of their issue.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Queue {
    /// Vector loads and, on CDNA, stores too.
    Load,
    Store,
    Lds,
    Scalar,
}

/// For each [`Queue`], how many operations may still be in flight after a wait.
pub(crate) type Counts = [Option<u32>; 4];

#[derive(Debug, Clone, Copy)]
pub(crate) enum Control {
    /// A hint, or cache control: the emulator's memory is coherent.
    Nothing,
    /// Stalls for this many issue slots.
    Pause(u32),
    /// The same, for a wave that waits for others.
    Sleep(u32),
    Priority(u32),
    /// Goes this many bytes past the next instruction, if the condition holds.
    Branch(fn(&Wave) -> bool, i64),
    /// Saves the next instruction's address, goes to an address, or both.
    Call {
        save: Option<usize>,
        to: Option<Place>,
    },
    Wait(Counts),
    /// Arrives at the barrier, waits for the others, or both.
    Barrier {
        signal: bool,
        wait: bool,
    },
    /// Sets the bits `mask` of the mode from a value shifted left by `shift`.
    SetMode {
        mask: u32,
        shift: u32,
        from: Place,
    },
    /// Reads the bits `mask` of the mode, or of a fixed register.
    GetRegister {
        mask: u32,
        shift: u32,
        fixed: Option<u32>,
        to: usize,
    },
    /// Starts indexing the given operands of vector instructions.
    Index {
        by: Place,
        operands: u32,
    },
    Trap,
    End,
}

const HINTS: [&str; 19] = [
    "s_delay_alu",
    "s_clause",
    "s_waitcnt_depctr",
    "s_wait_alu",
    "s_waitcnt_expcnt",
    "s_wait_expcnt",
    "s_wait_samplecnt",
    "s_wait_bvhcnt",
    "s_set_inst_prefetch_distance",
    "s_prefetch_",
    "s_buffer_prefetch_",
    "s_dcache_",
    "s_icache_inv",
    "s_gl1_inv",
    "buffer_gl",
    "buffer_inv",
    "buffer_wb",
    "global_inv",
    "global_wb",
];

pub(crate) fn decode(line: &mut Line, dialect: Dialect) -> Decoded<Option<Control>> {
    let last = line.operand(line.operands.len().saturating_sub(1));
    let immediate = || last.clone()?.integer();
    let branch = |condition| Ok::<_, String>(Control::Branch(condition, i64::from(immediate()? as i16) * 4));
    let wait = |queues: &[(Queue, u32)]| {
        let mut counts = Counts::default();
        for &(queue, shift) in queues {
            // The largest count that the field holds means no wait.
            counts[queue as usize] = Some(immediate()? as u32 >> shift & 63).filter(|&count| count != 63);
        }
        Ok::<_, String>(Control::Wait(counts))
    };
    let set_mode = |mask, shift, from| Control::SetMode { mask, shift, from };
    Ok(Some(match line.mnemonic {
        "s_endpgm" => Control::End,
        "s_trap" | "s_sethalt" => Control::Trap,
        "s_nop" => Control::Pause((immediate()? as u32 & 15) + 1),
        "s_sleep" => Control::Sleep((immediate()? as u32 & 127) * 16),
        "v_nop" => Control::Pause(1),
        "s_setprio" => Control::Priority(immediate()? as u32 & 3),
        "s_branch" => branch(|_| true)?,
        "s_cbranch_scc0" => branch(|wave| wave.sgprs[SCC] == 0)?,
        "s_cbranch_scc1" => branch(|wave| wave.sgprs[SCC] != 0)?,
        "s_cbranch_vccz" => branch(|wave| wave.mask(VCC) == 0)?,
        "s_cbranch_vccnz" => branch(|wave| wave.mask(VCC) != 0)?,
        "s_cbranch_execz" => branch(|wave| wave.exec() == 0)?,
        "s_cbranch_execnz" => branch(|wave| wave.exec() != 0)?,
        "s_getpc_b64" => Control::Call { save: Some(last?.scalar()?.start), to: None },
        "s_setpc_b64" => Control::Call { save: None, to: Some(last?.place(Type::U64)) },
        "s_swappc_b64" => {
            Control::Call { save: Some(line.operand(0)?.scalar()?.start), to: Some(last?.place(Type::U64)) }
        }
        "s_waitcnt" => {
            let [loads, shared, _] = [line.number("vmcnt")?, line.number("lgkmcnt")?, line.number("expcnt")?]
                .map(|count| count.map(|count| count as u32));
            let most = if dialect.generation.is_rdna() { 63 } else { 15 };
            let shared = shared.filter(|&count| count != most);
            Control::Wait([loads.filter(|&count| count != 63), None, shared, shared])
        }
        "s_wait_loadcnt" | "s_waitcnt_vmcnt" => wait(&[(Queue::Load, 0)])?,
        "s_wait_storecnt" | "s_waitcnt_vscnt" => wait(&[(Queue::Store, 0)])?,
        "s_waitcnt_lgkmcnt" => wait(&[(Queue::Lds, 0), (Queue::Scalar, 0)])?,
        "s_wait_dscnt" => wait(&[(Queue::Lds, 0)])?,
        "s_wait_kmcnt" => wait(&[(Queue::Scalar, 0)])?,
        "s_wait_loadcnt_dscnt" => wait(&[(Queue::Load, 8), (Queue::Lds, 0)])?,
        "s_wait_storecnt_dscnt" => wait(&[(Queue::Store, 8), (Queue::Lds, 0)])?,
        "s_wait_idle" => Control::Wait([Some(0); 4]),
        "s_barrier" => Control::Barrier { signal: true, wait: true },
        "s_barrier_signal" if immediate()? as i16 == -1 => Control::Barrier { signal: true, wait: false },
        "s_barrier_wait" if immediate()? as i16 == -1 => Control::Barrier { signal: false, wait: true },
        "s_denorm_mode" => set_mode(Mode::DENORMALS, 4, last?.place(Type::U32)),
        "s_round_mode" => set_mode(Mode::ROUNDING, 0, last?.place(Type::U32)),
        "s_set_gpr_idx_off" => set_mode(Mode::INDEXING, 0, Place::Constant(0)),
        "s_set_gpr_idx_on" => {
            let named = line.value("gpr_idx").unwrap_or_default();
            let names = ["SRC0", "SRC1", "SRC2", "DST"].iter().enumerate();
            let operands = names.map(|(bit, name)| u32::from(named.contains(name)) << bit).sum();
            Control::Index { by: line.operand(0)?.place(Type::U32), operands }
        }
        "s_setreg_b32" | "s_setreg_imm32_b32" => match hardware_register(line)? {
            ("MODE", mask, shift) => set_mode(mask, shift, last?.place(Type::U32)),
            (name, ..) => return Err(format!("unknown hardware register `{name}`")),
        },
        "s_getreg_b32" => {
            let (name, mask, shift) = hardware_register(line)?;
            let fixed = match name {
                "MODE" => None,
                "SH_MEM_BASES" => Some((SHARED_APERTURE >> 32 | PRIVATE_APERTURE >> 48) as u32),
                _ => return Err(format!("unknown hardware register `{name}`")),
            };
            Control::GetRegister { mask, shift, fixed, to: last?.scalar()?.start }
        }
        "s_sendmsg" => return Ok(line.flag("sendmsg(MSG_DEALLOC_VGPRS)").then_some(Control::Nothing)),
        name if HINTS.iter().any(|hint| name.starts_with(hint)) => {
            line.ignore_modifiers();
            Control::Nothing
        }
        _ => return Ok(None),
    }))
}

/// Reads `hwreg(NAME, offset, size)` as the name, a mask and the offset.
fn hardware_register<'a>(line: &mut Line<'a>) -> Decoded<(&'a str, u32, u32)> {
    let mut fields = line.value("hwreg").ok_or("the hardware register is missing")?.split(", ");
    let name = fields.next().unwrap_or_default().trim_start_matches("HW_REG_").trim_start_matches("WAVE_");
    let mut number = |default| fields.next().and_then(integer).map_or(default, |value| value as u32);
    let (shift, size) = (number(0) % 32, number(32).clamp(1, 32));
    Ok((name, u32::MAX >> (32 - size) << shift, shift))
}

impl Control {
    /// Applies the effect on registers. `following` is the next instruction's address; a jump returns its target.
    #[inline]
    pub fn run(&self, wave: &mut Wave, following: u64) -> Step<Option<u64>> {
        match *self {
            Self::Branch(condition, offset) => {
                return Ok(condition(wave).then(|| following.wrapping_add_signed(offset)));
            }
            Self::Call { save, to } => {
                let target = to.map(|place| place.read(wave, 0));
                if let Some(register) = save {
                    wave.set_pair(register, following);
                }
                return Ok(target);
            }
            Self::SetMode { mask, shift, from } => {
                wave.mode.0 = wave.mode.0 & !mask | (from.read(wave, 0) as u32) << shift & mask;
                if wave.mode.has(Mode::ROUNDING) {
                    return Err(Fault::new(FaultKind::Unsupported, "a rounding mode other than to nearest"));
                }
                if wave.mode.flushes_halves() {
                    return Err(Fault::new(FaultKind::Unsupported, "flushing half and double denormals"));
                }
            }
            Self::GetRegister { mask, shift, fixed, to } => {
                wave.sgprs[to] = (fixed.unwrap_or(wave.mode.0) & mask) >> shift;
            }
            Self::Index { by, operands } => {
                wave.sgprs[M0] = wave.sgprs[M0] & !0xf0ff | by.read(wave, 0) as u32 & 0xff | operands << 12;
                wave.mode.0 |= Mode::INDEXING;
            }
            Self::Trap => {
                return Err(Fault::new(
                    FaultKind::Trap,
                    "the kernel stopped itself, as a failed assertion does",
                ));
            }
            _ => {}
        }
        Ok(None)
    }
}
