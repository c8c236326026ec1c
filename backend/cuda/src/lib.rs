//! The NVIDIA back end: tile IR in, PTX out.
//!
//! This crate is internal to `wavetile`, and may change in any release.

mod lang;
mod op;
mod operator;
mod passes;
mod script;
mod synchronizer;
mod target_tags;

use wavetile_ir::Unit;
use wavetile_llvm::Function;
use wavetile_lower::thread::synchronization::Synchronizer;
use wavetile_lower::tile::dispatch::Variant;
use wavetile_lower::{AsyncCopies, Backend, Context, Lowered, Observer, Pipeline};
use wavetile_target_tags::Target;

pub use crate::lang::SCRIPT;

/// Compiles for NVIDIA GPUs.
pub struct Cuda;

impl Backend for Cuda {
    fn variants(&self) -> &[&'static dyn Variant] {
        operator::VARIANTS
    }

    fn pipeline(&self) -> &'static Pipeline {
        &passes::PIPELINE
    }

    fn register_vector_bytes(&self) -> u32 {
        4
    }

    fn async_copies(&self, _: &Target) -> Option<AsyncCopies> {
        Some(AsyncCopies::Scattered)
    }

    fn has_gathering_producer(&self, cx: &Context) -> bool {
        target_tags::Generation::of(cx.target()).cores == target_tags::TensorCores::Warpgroup
            && operator::tma::check_producer(cx).is_ok()
    }

    fn has_dynamic_shared(&self) -> bool {
        true
    }

    fn namespaces(&self) -> Vec<wavetile_ir::intrinsic::Namespace> {
        script::namespaces()
    }

    fn wave_barrier(&self, cx: &mut Context, lanes: u32, _: bool) {
        script::wave_barrier(cx, lanes);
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
