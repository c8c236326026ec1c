//! The NVIDIA back end: tile IR in, PTX out.
//!
//! This crate is internal to `wavetile`, and may change in any release.

mod lang;
mod op;
mod operator;
mod script;
mod target_tags;

use wavetile_ir::{Diagnostic, Unit};
use wavetile_llvm::Function;
use wavetile_lower::dispatch::Variant;
use wavetile_lower::{Backend, Context, Lowered, Observer, VendorPass};
use wavetile_target_tags::Target;

/// The path and the text of the script that others import as `wavetile.cuda`.
pub const SCRIPT: (&str, &str) = ("wavetile/cuda.py", include_str!("script/cuda.py"));

/// Compiles for NVIDIA GPUs.
pub struct Cuda;

impl Backend for Cuda {
    fn variants(&self) -> &[&'static dyn Variant] {
        operator::VARIANTS
    }

    fn passes(&self) -> &'static [VendorPass] {
        &[
            VendorPass { name: "stops", after: "normalize", run: operator::store::skip_stops },
            VendorPass { name: "pairs", after: "schedule", run: operator::tma::pair },
            VendorPass { name: "stores", after: "schedule", run: operator::store::plan },
            VendorPass { name: "matrices", after: "schedule", run: operator::stmatrix::plan },
            VendorPass { name: "turns", after: "schedule", run: lang::roles::take_turns },
            VendorPass { name: "reserve", after: "schedule", run: operator::tcgen05::reserve },
            VendorPass { name: "requests", after: "swizzle", run: script::requests::run },
            VendorPass { name: "residency", after: "swizzle", run: target_tags::choose_residency },
            VendorPass { name: "drain", after: "order", run: operator::store::drain },
            VendorPass { name: "tensor memory", after: "order", run: operator::tcgen05::frame },
            VendorPass { name: "conversions", after: "split", run: lang::conversions::run },
        ]
    }

    fn register_vector_bytes(&self) -> u32 {
        4
    }

    fn can_fetch(&self, target: &Target) -> bool {
        !target_tags::Generation::of(target).has_copy_engine
    }

    fn can_gather(&self, cx: &Context) -> bool {
        target_tags::Generation::of(cx.target).cores == target_tags::TensorCores::Warpgroup
            && operator::tma::check_producer(cx).is_ok()
    }

    fn has_dynamic_shared(&self) -> bool {
        true
    }

    fn select(&self, cx: &mut Context) -> Result<u32, Diagnostic> {
        let budget = target_tags::Budget::of(cx);
        lang::select(cx, &budget)?;
        Ok(cx.resident)
    }

    fn namespaces(&self) -> Vec<wavetile_ir::intrinsic::Namespace> {
        script::namespaces()
    }

    fn wave_barrier(&self, cx: &mut Context, lanes: u32, _: bool) {
        script::wave_barrier(cx, lanes);
    }

    fn assemble(
        &self,
        kernels: &[Lowered],
        unit: &Unit,
        target: &Target,
        observer: &mut Observer,
    ) -> Result<Vec<u8>, String> {
        let functions: Vec<_> = kernels
            .iter()
            .map(|lowered| Function {
                kernel: &lowered.kernel,
                entry: &lowered.entry,
                static_shared_bytes: 0,
                attributes: target_tags::attributes(lowered),
            })
            .collect();
        let ptx = target_tags::machine(target, kernels).compile(
            &functions,
            &unit.sources,
            observer.llvm.as_mut(),
        )?;
        observer.assembly.iter_mut().for_each(|text| text.clone_from(&ptx));
        Ok(ptx.into_bytes())
    }
}
