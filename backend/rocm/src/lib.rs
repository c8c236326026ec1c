//! The AMD back end: tile IR in, a code object out.
//!
//! This crate is internal to `wavetile`, and may change in any release.

mod errata;
mod lang;
mod op;
mod operator;
mod passes;
mod script;
mod synchronizer;
mod target_tags;
mod usage;

use object::{Object, ObjectSection, ObjectSymbol};
use wavetile_ir::Unit;
use wavetile_llvm::Function;
use wavetile_lower::thread::synchronization::Synchronizer;
use wavetile_lower::tile::dispatch::Variant;
use wavetile_lower::{AsyncCopies, Backend, Context, Lowered, Observer, Pipeline};
use wavetile_target_tags::Target;

use crate::errata::Unsafe;
pub use crate::lang::SCRIPT;
use crate::target_tags::Features;
pub use crate::usage::Usage;

/// What LLVM's features end with when it must use no packed `float32` instruction.
const UNPACKED: &str = ",-packed-fp32-ops";

/// Compiles for AMD GPUs.
pub struct Rocm;

impl Backend for Rocm {
    fn variants(&self) -> &[&'static dyn Variant] {
        operator::VARIANTS
    }

    fn pipeline(&self) -> &'static Pipeline {
        &passes::PIPELINE
    }

    fn async_copies(&self, target: &Target) -> Option<AsyncCopies> {
        Features::of(target).has_direct_to_lds.then_some(AsyncCopies::SideBySide)
    }

    fn shared_budget(&self, cx: &Context) -> u32 {
        target_tags::shared_budget(cx)
    }

    fn register_vector_bytes(&self) -> u32 {
        16
    }

    fn has_dynamic_shared(&self) -> bool {
        false
    }

    fn namespaces(&self) -> Vec<wavetile_ir::intrinsic::Namespace> {
        script::namespaces()
    }

    fn wave_barrier(&self, cx: &mut Context, _: u32, global: bool) {
        script::wave_barrier(cx, global);
    }

    fn synchronizer(&self) -> &dyn Synchronizer {
        self
    }

    fn assemble(
        &self,
        kernels: &[Lowered],
        unit: &Unit,
        target: &Target,
        observer: &mut Observer,
    ) -> Result<Vec<u8>, String> {
        let mut build = |residencies: &[u32]| {
            let functions: Vec<_> = kernels
                .iter()
                .zip(residencies)
                .map(|(lowered, &residency)| Function {
                    kernel: &lowered.kernel,
                    entry: &lowered.entry,
                    static_shared_bytes: lowered.kernel.execution.shared_bytes,
                    attributes: target_tags::attributes(lowered.entry.threads, residency, target),
                })
                .collect();
            let mut machine = target_tags::machine(target, kernels);
            let assembly = loop {
                let assembly = machine.compile(&functions, &unit.sources, observer.llvm.as_mut())?;
                // A branch whose condition is hidden may still look suspect, but cannot have the fault.
                let mut suspects = errata::suspect_branches(&assembly);
                suspects.retain(|line| !machine.hidden_branches.contains(line));
                if !suspects.is_empty() {
                    machine.hidden_branches.extend(suspects);
                    continue;
                }
                match errata::avoid(&assembly, target) {
                    Ok(assembly) => break assembly,
                    Err(Unsafe::Packed) if !machine.features.ends_with(UNPACKED) => {
                        machine.features += UNPACKED
                    }
                    Err(fault) => return Err(fault.to_string()),
                }
            };
            let code = wavetile_llvm::link(&machine.assemble(&assembly)?);
            observer.assembly.iter_mut().for_each(|text| text.clone_from(&assembly));
            code
        };
        let planned: Vec<_> = kernels.iter().map(target_tags::planned_residency).collect();
        let code = build(&planned)?;
        // Registers are only estimated before LLVM. One wave on a SIMD is better than two that spill.
        let settled = |lowered: &Lowered| {
            let spills = self.scratch_bytes(&code, &lowered.entry.symbol).is_some_and(|bytes| bytes > 0);
            target_tags::roomier(lowered, target)
                .filter(|_| spills)
                .unwrap_or(target_tags::planned_residency(lowered))
        };
        let settled: Vec<_> = kernels.iter().map(settled).collect();
        if settled == planned { Ok(code) } else { build(&settled) }
    }

    fn scratch_bytes(&self, code: &[u8], symbol: &str) -> Option<u32> {
        let file = object::File::parse(code).ok()?;
        let descriptor = file.symbol_by_name(&format!("{symbol}.kd"))?;
        let section = file.section_by_index(descriptor.section_index()?).ok()?;
        // `private_segment_fixed_size` is the descriptor's second word.
        Some(u32::from_le_bytes(section.data_range(descriptor.address() + 4, 4).ok()??.try_into().ok()?))
    }
}
