//! LLVM rounds a product to `float16` by an FMA that adds +0, which turns −0 into +0. Adding −0 changes nothing.
//!
//! A +0 that the kernel itself adds is hidden from LLVM, so it is never a constant here.
//!
//! ```text
//! v_fma_mixlo_f16 v1, v2, v1, 0    ->    v_fma_mixlo_f16 v1, v2, v1, neg(0)
//! ```

use super::listing::Listing;

pub fn run(listing: &mut Listing) {
    for line in &mut listing.lines {
        let Some(mut fma) = line.starting(&["v_fma_mixlo_f16", "v_fma_mixhi_f16"]) else { continue };
        if let Some(addend @ &mut "0") = fma.operands.last_mut() {
            *addend = "neg(0)";
            line.replacement = vec![fma.to_string()];
        }
    }
}
