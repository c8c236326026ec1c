//! Workarounds for the hardware's errata that LLVM 22 does not know. `docs/errata.md` has each, with its source.
//!
//! They depend on which registers an instruction was given, so they are made in LLVM's assembly, before it is assembled.
//!
//! ```text
//! buffer_store_dwordx4 v[0:3], v8, s[0:3], s6 offen        buffer_store_dwordx4 v[0:3], v8, s[0:3], s6 offen
//! v_mov_b32_e32 v1, 0                                 ->   s_nop 0
//!                                                          v_mov_b32_e32 v1, 0
//! ```

mod dual_issue;
mod joins;
mod listing;
mod packed;
mod products;
mod scc;
mod shifts;
mod wait_states;

use std::fmt;

use wavetile_target_tags::Target;

use self::listing::Listing;
pub use self::scc::suspect_branches;
use crate::target_tags::{Features, Generation};

/// Why some assembly cannot be made safe.
#[derive(Debug, PartialEq)]
pub enum Unsafe {
    /// It must be compiled again without packed `float32` instructions.
    Packed,
    /// LLVM has put this instruction where only some of the lanes that need it are active.
    Misplaced(String),
}

impl fmt::Display for Unsafe {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Unsafe::Packed => f.write_str(
                "gfx950 gets packed float32 arithmetic wrong with `op_sel` on its second or third source; \
                 write the two halves as separate instructions",
            ),
            Unsafe::Misplaced(instruction) => write!(
                f,
                "LLVM would run `{instruction}` for only some of the lanes that need it, which is a fault of its register \
                 allocator; use smaller tiles or more threads, so that each needs fewer registers"
            ),
        }
    }
}

pub fn avoid(assembly: &str, target: &Target) -> Result<String, Unsafe> {
    let Features { generation, has_mfma, .. } = *Features::of(target);
    let mut listing = Listing::parse(assembly);
    joins::check(&listing)?;
    products::run(&mut listing);
    if generation == Generation::Rdna3 {
        dual_issue::run(&mut listing, target.architecture.name == "gfx1150");
    }
    if generation == Generation::Cdna4 {
        packed::run(&mut listing)?;
    }
    if has_mfma {
        shifts::run(&mut listing);
        wait_states::run(&mut listing, generation);
    }
    Ok(listing.to_string())
}

#[cfg(test)]
mod tests;
