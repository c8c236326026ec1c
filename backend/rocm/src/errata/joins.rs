//! Finds a fault of LLVM's register allocator: a copy or a spill at the end of a divergent branch, before `EXEC` is restored.
//!
//! The lanes that skipped the branch then miss it.
//!
//! ```text
//!     s_and_saveexec_b64 s[0:1], vcc
//!     s_cbranch_execz .LBB0_2
//!     ...
//! .LBB0_2:
//!     v_accvgpr_write_b32 a0, v1
//!     s_or_b64 exec, exec, s[0:1]
//! ```

use super::Unsafe;
use super::listing::{Instruction, Listing, straight};

fn writes_exec(instruction: &Instruction) -> bool {
    instruction.name.contains("saveexec")
        || instruction.name.starts_with("v_cmpx")
        || instruction.operands[0].starts_with("exec")
}

fn restores_exec(instruction: &Instruction) -> bool {
    // With -1 it turns on every lane, for a spill of SGPRs.
    ["s_or_", "s_andn2_saveexec", "s_and_not1_saveexec"].iter().any(|name| instruction.name.starts_with(name))
        && writes_exec(instruction)
        && !instruction.operands.contains(&"-1")
}

pub fn check(listing: &Listing) -> Result<(), Unsafe> {
    let (lines, labels) = (&listing.lines, listing.labels());
    for (index, line) in lines.iter().enumerate() {
        let Some(&join) = line.starting(&["s_cbranch_execz"]).and_then(|skip| labels.get(skip.operands[0]))
        else {
            continue;
        };
        // LLVM also writes some uniform branches this way, but only a divergent one has just turned lanes off.
        let last_write = straight(lines[..index].iter().rev()).find(writes_exec);
        if last_write.is_none_or(|write| write.name.starts_with("s_or_b")) {
            continue;
        }
        let head = || straight(lines[join + 1..].iter());
        let ignores_exec = |instruction: &Instruction| {
            ["s_", "v_readlane", "v_writelane", "v_nop"].iter().any(|name| instruction.name.starts_with(name))
        };
        if head().find(writes_exec).is_some_and(|write| restores_exec(&write))
            && let Some(early) = head()
                .take_while(|instruction| !writes_exec(instruction))
                .find(|instruction| !ignores_exec(instruction))
        {
            return Err(Unsafe::Misplaced(early.to_string()));
        }
    }
    Ok(())
}
