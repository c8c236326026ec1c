//! The dependences that RDNA's interlocks miss. `docs/errata.md` has the sources.

use super::usage::{Unit, Usage, VECTORS, overlap};
use super::{Finding, Gap, Need, Rules, most};
use crate::architecture::{Architecture, Generation};
use crate::error::FaultKind::Hazard;
use crate::isa::syntax::{Line, Token};

/// A transcendental result is safe after this many vector instructions, or after two more transcendental ones.
const TRANSCENDENTAL_SLOTS: u32 = 6;

pub(super) struct Rdna {
    /// It is older than RDNA 3.5.
    is_first_rdna3: bool,
    misses_dual_sources: bool,
}

impl Rdna {
    pub fn of(architecture: &Architecture) -> Self {
        Self {
            is_first_rdna3: architecture.name.starts_with("gfx110"),
            misses_dual_sources: architecture.generation == Generation::Rdna3,
        }
    }
}

/// Whether it waits until every vector instruction has written its result.
fn drains(instruction: &Usage) -> bool {
    match instruction.name {
        // LLVM prints the fields by name only if the unused bits are clear. `va_vdst` is the top four.
        "s_waitcnt_depctr" | "s_wait_alu" => {
            let counts = instruction.line().operand(0).and_then(|counts| counts.integer());
            counts.map_or(instruction.has("va_vdst(0)"), |counts| counts >> 12 == 0)
        }
        _ => matches!(instruction.unit, Unit::Memory | Unit::Lds),
    }
}

impl Rules for Rdna {
    const SLOT: &str = "vector instruction";

    fn starts(&self, first: &Usage) -> bool {
        first.unit == Unit::Matrix
            || first.name.starts_with("v_cmpx")
            || first.is_transcendental && self.is_first_rdna3
    }

    fn widen(&self, first: &Usage, gap: Gap, between: &Usage) -> Option<Gap> {
        let slots = gap.slots + u32::from(between.is_arithmetic());
        let transcendentals = gap.transcendentals + u32::from(between.is_transcendental);
        let is_open = match first.is_transcendental {
            true => slots < TRANSCENDENTAL_SLOTS && transcendentals < 2 && !drains(between),
            false => slots == 0,
        };
        is_open.then_some(Gap { slots, transcendentals })
    }

    fn needs(&self, first: &Usage, second: &Usage) -> [Option<Need>; 2] {
        let factors = if second.name.starts_with("v_swmmac") { 3 } else { 2 };
        let chains_products = first.unit == Unit::Matrix
            && second.unit == Unit::Matrix
            && (0..factors).any(|factor| first.writes_to(&second.source(factor)));
        let permutes = first.name.starts_with("v_cmpx") && second.name.starts_with("v_permlane");
        let uses_result = first.is_transcendental && second.is_arithmetic() && first.feeds(second, &VECTORS);
        let rules = [
            (chains_products, 1, "a WMMA's read of another's result as a factor"),
            (permutes, 1, "`v_permlane` after a comparison wrote EXEC"),
            (
                uses_result,
                TRANSCENDENTAL_SLOTS,
                "without a wait, a read of a transcendental instruction's result",
            ),
        ];
        [most(Hazard, &rules), None]
    }

    fn erratum(&self, instruction: &Usage, previous: Option<&Usage>) -> Option<Finding> {
        if self.is_first_rdna3 && instruction.encoding == "_e64_dpp" && instruction.reads.len() > 1 {
            let message = "this processor cannot take a constant or an SGPR as the second source with DPP";
            return (!overlap(&instruction.source(1), &VECTORS)).then(|| Finding::erratum(message));
        }
        let (x, y) = instruction.instruction.text.split_once(" :: ").filter(|_| self.misses_dual_sources)?;
        let [x, y] = [x, y].map(Line::parse);
        // By its place in the text: what follows the constant of `v_dual_fmamk_f32` is a third source.
        let parity = |half: &Line, place: usize| match half.operands.get(place)?.token {
            Token::Vector(register, _) => Some(register % 2),
            _ => None,
        };
        let collides =
            (1..=2).any(|place| parity(&x, place).is_some_and(|own| parity(&y, place) == Some(own)));
        let message =
            "a dual-issue pair can miss an interlock when its halves read VGPRs of one parity in one place";
        (collides && !previous.is_some_and(drains)).then(|| Finding::erratum(message))
    }
}
