//! CDNA's wait states, as its ISA guides and LLVM's hazard recognizer have them, and its errata. `docs/errata.md` has the sources.

use super::usage::{SCALARS, Unit, Usage, VECTORS, overlap, scalars};
use super::{Finding, Gap, Need, Rules, mfma, most};
use crate::architecture::Generation;
use crate::error::FaultKind::{Erratum, Hazard};
use crate::isa::syntax::Token;
use crate::wave::{EXEC, M0, VCC};

pub(super) struct Cdna {
    pub generation: Generation,
}

impl Rules for Cdna {
    const SLOT: &str = "wait state";

    fn starts(&self, first: &Usage) -> bool {
        first.is_arithmetic()
            || first.wide_data().is_some()
            || first.writes_to(&scalars(M0, 1))
            || first.name.starts_with("s_setreg")
    }

    fn widen(&self, first: &Usage, gap: Gap, between: &Usage) -> Option<Gap> {
        let longest = match first.unit {
            Unit::Matrix => mfma::LONGEST,
            _ if first.writes.iter().any(|written| written.start >= SCALARS.start) => 5,
            _ if first.name.starts_with("v_dot") => 3,
            _ => 2,
        };
        Some(Gap { slots: gap.slots + between.wait_states(), ..gap }).filter(|gap| gap.slots < longest)
    }

    fn needs(&self, first: &Usage, second: &Usage) -> [Option<Need>; 2] {
        match first.unit {
            Unit::Matrix => mfma::needs(self.generation, first, second),
            Unit::Vector => [self.after_vector(first, second), after_dot(first, second)],
            Unit::Memory => [self.after_store(first, second), None],
            Unit::Scalar | Unit::Lds => [after_scalar(first, second), None],
        }
    }

    fn erratum(&self, instruction: &Usage, _: Option<&Usage>) -> Option<Finding> {
        match instruction.name {
            "v_pk_add_f32" | "v_pk_mul_f32" | "v_pk_fma_f32" if self.generation == Generation::Cdna4 => {
                let message =
                    "packed float32 arithmetic is at times wrong with `op_sel` on its second or third source";
                (instruction.line().bits("op_sel")? & 6 != 0).then(|| Finding::erratum(message))
            }
            "v_lshlrev_b64" | "v_lshrrev_b64" | "v_ashrrev_i64" => {
                let message = "a 64-bit shift misreads an amount that is in the wave's last register";
                let amount = Some(instruction.source(0)).filter(|amount| overlap(amount, &VECTORS))?;
                Some(Finding { vgprs: Some(amount.end), ..Finding::erratum(message) })
            }
            _ => None,
        }
    }
}

impl Cdna {
    fn after_vector(&self, first: &Usage, second: &Usage) -> Option<Need> {
        let sets_exec = first.writes_to(&scalars(EXEC, 2));
        let (by_vector, by_scalar) = (first.feeds(second, &VECTORS), first.feeds(second, &SCALARS));
        if second.unit == Unit::Memory {
            return most(
                Hazard,
                &[(by_scalar, 5, "a memory instruction's read of an SGPR that a vector one wrote")],
            );
        }
        let is_related = sets_exec || by_vector || by_scalar || first.collides(second);
        let divides = second.name.starts_with("v_div_fmas") && first.writes_to(&scalars(VCC, 2));
        if !second.is_arithmetic() || !(is_related || divides) {
            return None;
        }
        let (is_dpp, is_matrix) = (second.encoding == "_dpp", second.unit == Unit::Matrix);
        let picks_lane = matches!(second.name, "v_readlane_b32" | "v_writelane_b32");
        let reads_lane = matches!(second.name, "v_readlane_b32" | "v_readfirstlane_b32");
        let (forwards, is_cdna4) =
            (self.generation >= Generation::Cdna3, self.generation == Generation::Cdna4);
        let swaps_lanes = is_cdna4 && second.name.starts_with("v_permlane");
        // A carry or a lane mask comes by a path of its own.
        let is_carry = ["v_addc", "v_subb", "v_cndmask"].iter().any(|family| second.name.starts_with(family));
        let as_operand = by_scalar && !(is_carry && first.writes_to(&second.source(2)));
        let uses_result = first.is_transcendental && !second.is_transcendental;
        #[rustfmt::skip]
        let rules = [
            (is_dpp && by_vector, 2, "DPP's read of a VGPR that a vector instruction wrote"),
            (is_dpp && sets_exec, 5, "DPP after a vector instruction wrote EXEC"),
            (divides, 4, "`v_div_fmas` after a vector instruction wrote VCC"),
            (picks_lane && first.writes_to(&second.source(1)), 4, "a lane number that a vector instruction wrote"),
            (is_matrix && by_vector && !first.name.starts_with("v_dot"), 2, "an MFMA's read of a register that a vector instruction wrote"),
            (is_matrix && sets_exec, 4, "an MFMA after a vector instruction wrote EXEC"),
            (forwards && as_operand, 2, "a vector instruction's read of an SGPR that another wrote"),
            (forwards && reads_lane && by_vector, 1, "a read of one lane of a VGPR that a vector instruction wrote"),
            (forwards && (reads_lane || picks_lane) && sets_exec, 4, "an access to one lane after a vector instruction wrote EXEC"),
            (forwards && uses_result && by_vector, 1, "a read of a transcendental instruction's result"),
            (forwards && by_vector && writes_part(first), 1, "a read of a VGPR of which a part was written"),
            (swaps_lanes && by_vector, 2, "`v_permlane`'s read of a VGPR that a vector instruction wrote"),
            (swaps_lanes && sets_exec, 4, "`v_permlane` after a comparison wrote EXEC"),
        ];
        most(Hazard, &rules)
    }

    /// A store reads the last words of its data after it has issued.
    fn after_store(&self, first: &Usage, second: &Usage) -> Option<Need> {
        let data = first.wide_data().filter(|_| second.is_arithmetic())?;
        if !second.writes_to(&data) {
            return None;
        }
        let has_scalar_offset = first.name.starts_with("buffer_")
            && matches!(first.line().operands.last()?.token, Token::Scalar(..));
        let is_late = self.generation >= Generation::Cdna3;
        match has_scalar_offset {
            true => most(
                Erratum,
                &[(is_late, 1, "a write to the data of a wide buffer store with an SGPR offset")],
            ),
            false => most(Hazard, &[(true, 1 + u32::from(is_late), "a write to the data of a wide store")]),
        }
    }
}

/// Whether the result must be shifted into its place in the register, which is too late to forward it.
fn writes_part(first: &Usage) -> bool {
    if first.encoding == "_sdwa" {
        return first.has("dst_sel:") && !first.has("dst_sel:DWORD");
    }
    let is_packed = ["v_pk_", "v_fma_mix", "v_dot"].iter().any(|family| first.name.starts_with(family));
    let selects = first.line().list("op_sel").filter(|_| !is_packed).unwrap_or_default();
    // The destination's bit follows the sources'. A byte is chosen by two.
    let own = if first.name.starts_with("v_cvt_sr_") { 2 } else { first.reads.len() };
    first.name == "v_fma_mixhi_f16" || selects.iter().skip(own).any(|&bit| bit != 0)
}

/// Only the same dot product may follow at once, and only to add to the sum.
fn after_dot(first: &Usage, second: &Usage) -> Option<Need> {
    if !first.name.starts_with("v_dot") || matches!(second.unit, Unit::Matrix | Unit::Scalar) {
        return None;
    }
    let is_early = match first.name == second.name {
        true => (0..2).any(|factor| first.writes_to(&second.source(factor))),
        false => first.feeds(second, &VECTORS) || first.collides(second),
    };
    most(Hazard, &[(is_early, 3, "a use of a dot product's result")])
}

fn after_scalar(first: &Usage, second: &Usage) -> Option<Need> {
    let reads_m0 = second.loads_to_lds() && !second.name.starts_with("buffer_")
        || second.name.contains("_addtid")
        || ["s_movrel", "s_sendmsg"].iter().any(|family| second.name.starts_with(family));
    let sets_m0 = first.writes_to(&scalars(M0, 1));
    let register = |usage: &Usage<'_>| usage.line().value("hwreg")?.split(',').next().map(str::to_owned);
    let follows_setreg = first.name.starts_with("s_setreg")
        && (second.name.starts_with("s_setreg") || second.name.starts_with("s_getreg"))
        && register(first) == register(second);
    let rules = [
        (sets_m0 && reads_m0, 1, "a use of M0 after a scalar instruction wrote it"),
        (follows_setreg, 2, "an access to a hardware register after `s_setreg`"),
    ];
    most(Hazard, &rules)
}
