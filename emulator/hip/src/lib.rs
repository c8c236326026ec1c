//! The part of HIP that wavetile's runtime calls, on emulated GPUs. `WAVETILE_HIP_LIBRARY` names this library,
//! and `WAVETILE_EMULATED_GPU` their architectures, with commas between.

use std::ffi::{c_char, c_int, c_uint, c_void};
use std::sync::LazyLock;

use wavetile_runtime::Device;
use wavetile_runtime::hip::{
    Api, DeviceProperties, Event, Function, Graph, GraphExec, GraphNode, KernelNode, Module,
    PointerAttributes, Status, Stream,
};

fn table() -> &'static Api {
    static GPUS: LazyLock<Vec<Device>> = LazyLock::new(|| {
        let targets = std::env::var("WAVETILE_EMULATED_GPU").unwrap_or_else(|_| "gfx942".to_owned());
        // HIP's statuses have no room for the reason, so the caller hears only that there is no such GPU.
        let open = |target| {
            wavetile_emulator::device(target).inspect_err(|why| eprintln!("WAVETILE_EMULATED_GPU: {why}"))
        };
        targets.split(',').map(open).map_while(Result::ok).collect()
    });
    LazyLock::force(&GPUS);
    wavetile_emulator::hip_table()
}

wavetile_runtime::export_hip!();
