//! Our constants, layouts and names against the vendors' headers, as a C++ compiler reads them.

use std::fmt::Write;
use std::mem::offset_of;
use std::path::{Path, PathBuf};
use std::process::Command;

use wavetile_runtime::hipfile;
use wavetile_runtime::{cuda, hip, hsa};

use crate::libraries::run;
use crate::plans::write;

/// C++ expressions, each with the value that we have for it.
type Facts = Vec<(String, i64)>;

/// The size and alignment of a struct, and the offsets of its fields.
macro_rules! layout {
    ($ours:ty, $theirs:literal, $($field:ident $name:literal)*) => {
        [("sizeof", "", size_of::<$ours>()), ("alignof", "", align_of::<$ours>()), $(("offsetof", concat!(", ", $name), offset_of!($ours, $field))),*]
            .map(|(operator, field, value)| (format!("{operator}({}{field})", $theirs), value as i64))
    };
}

fn constants(table: &[(&str, i64)]) -> Facts {
    table.iter().map(|(name, value)| ((*name).to_owned(), *value)).collect()
}

/// The folder of a Python package.
pub fn package(name: &str) -> PathBuf {
    let script =
        format!("import importlib.util as u; print(*u.find_spec('{name}').submodule_search_locations)");
    run(Command::new(std::env::var("WAVETILE_PYTHON").unwrap()).args(["-c", &script])).trim().into()
}

fn assert_true_of(
    header: &str,
    includes: &[&Path],
    facts: Facts,
    symbols: impl IntoIterator<Item = impl AsRef<str>>,
) {
    let mut source = format!("#include <stddef.h>\n#include <{header}>\n");
    source += "#define QUOTED(name) #name\n#define EXPANDED(name) QUOTED(name)\n";
    for (expression, value) in facts {
        let check = format!("if ((long)({expression}) != {value}) __builtin_printf");
        writeln!(source, "int _{} = [] {{ {check}(\"{expression} is %ld, not {value}\\n\", (long)({expression})); return 0; }}();", source.len()).unwrap();
    }
    symbols.into_iter().for_each(|name| writeln!(source, "using ::{};", name.as_ref()).unwrap());
    let folder = tempfile::tempdir().unwrap();
    let (source, program) = (
        write(&folder, "facts.cpp", source + "int main() { __builtin_printf(\"end\"); }"),
        folder.path().join("facts"),
    );
    let includes = includes.iter().flat_map(|folder| [Path::new("-I"), folder]);
    run(Command::new("c++").arg("-D__HIP_PLATFORM_AMD__").args(includes).arg(source).arg("-o").arg(&program));
    assert_eq!(run(&mut Command::new(program)), "end");
}

#[test]
#[ignore = "needs WAVETILE_PYTHON, a Python with triton, whose package holds HIP's headers"]
fn hip_is_as_its_headers_say() {
    let mut facts = constants(hip::CONSTANTS);
    facts.push(("sizeof(hipError_t)".into(), size_of::<hip::Status>() as i64));
    facts.extend(layout!(
        hip::DeviceProperties, "hipDeviceProp_tR0600",
        name "name" total_global_mem "totalGlobalMem" shared_mem_per_block "sharedMemPerBlock" warp_size "warpSize"
        max_threads_per_block "maxThreadsPerBlock" multi_processor_count "multiProcessorCount" gcn_arch_name "gcnArchName"
    ));
    facts.extend(layout!(
        hip::PointerAttributes, "hipPointerAttribute_t",
        kind "type" device "device" addresses "devicePointer" is_managed "isManaged" flags "allocationFlags"
    ));
    facts.extend(layout!(
        hip::KernelNode, "hipKernelNodeParams",
        block "blockDim" extra "extra" function "func" grid "gridDim" params "kernelParams"
        dynamic_shared_bytes "sharedMemBytes"
    ));
    assert_true_of(
        "hip/hip_runtime_api.h",
        &[&package("triton").join("backends/amd/include")],
        facts,
        hip::Api::SYMBOLS,
    );
}

#[test]
#[ignore = "needs WAVETILE_PYTHON, a Python with triton, whose package holds ROCR's headers"]
fn rocr_is_as_its_headers_say() {
    let mut facts = constants(hsa::CONSTANTS);
    let handles = [
        "agent",
        "isa",
        "amd_memory_pool",
        "signal",
        "code_object_reader",
        "executable",
        "executable_symbol",
    ];
    facts.extend(handles.map(|name| (format!("sizeof(hsa_{name}_t)"), size_of::<hsa::Handle>() as i64)));
    facts.extend([("sizeof(hsa_status_t)".into(), 4), ("sizeof(hsa_signal_value_t)".into(), 8)]);
    facts.extend(layout!([u64; 2], "hsa_amd_profiling_dispatch_time_t",));
    facts.push(("offsetof(hsa_amd_profiling_dispatch_time_t, end)".into(), 8));
    facts.extend(layout!(
        hsa::Queue, "hsa_queue_t",
        kind "type" features "features" base_address "base_address" doorbell_signal "doorbell_signal" size "size" id "id"
    ));
    facts.extend(layout!(
        hsa::DispatchPacket, "hsa_kernel_dispatch_packet_t",
        header "header" setup "setup" workgroup_size "workgroup_size_x" grid_size "grid_size_x"
        private_segment_size "private_segment_size" group_segment_size "group_segment_size" kernel_object "kernel_object"
        kernarg_address "kernarg_address" reserved2 "reserved2" completion_signal "completion_signal"
    ));
    facts.extend(layout!(
        hsa::BarrierPacket, "hsa_barrier_and_packet_t",
        header "header" dep_signal "dep_signal" reserved2 "reserved2" completion_signal "completion_signal"
    ));
    facts.extend(layout!(
        hsa::Event, "hsa_amd_event_t",
        event_type "event_type" agent "memory_fault.agent" agent "hw_exception.agent" agent "memory_error.agent"
        virtual_address "memory_fault.virtual_address" fault_reason_mask "memory_fault.fault_reason_mask"
    ));
    let include = package("triton").join("backends/amd/include");
    assert_true_of("hsa/hsa_ext_amd.h", &[&include], facts, hsa::Api::SYMBOLS);
}

#[test]
#[ignore = "needs WAVETILE_PYTHON, a Python with triton, whose package holds CUDA's header"]
fn cuda_is_as_its_header_says() {
    let mut facts = constants(cuda::CONSTANTS);
    facts.extend(layout!(cuda::Status, "CUresult",));
    facts.extend(layout!(cuda::Device, "CUdevice",));
    facts.extend(layout!(cuda::UpdateResult, "CUgraphExecUpdateResultInfo",));
    facts.push(("sizeof(CUtensorMap)".into(), size_of::<cuda::TensorMap>() as i64));
    facts.push((format!("alignof(CUtensorMap) <= {}", align_of::<cuda::TensorMap>()), 1));
    facts.extend(layout!(
        cuda::LaunchAttribute, "CUlaunchAttribute",
        id "id" value "value.programmaticStreamSerializationAllowed"
    ));
    facts.extend(layout!(
        cuda::LaunchConfig, "CUlaunchConfig",
        grid "gridDimX" block "blockDimX" dynamic_shared_bytes "sharedMemBytes" stream "hStream" attributes "attrs"
        attribute_count "numAttrs"
    ));
    // The header renames each function to its current version. That of the timer came only with CUDA 12.8.
    for symbol in cuda::Api::SYMBOLS.iter().filter(|symbol| **symbol != "cuEventElapsedTime") {
        let name = symbol.trim_end_matches("_v2");
        facts.push((format!("sizeof(EXPANDED({name}))"), symbol.len() as i64 + 1));
    }
    assert_true_of(
        "cuda.h",
        &[&package("triton").join("backends/nvidia/include")],
        facts,
        cuda::Api::SYMBOLS,
    );
}

/// hipFile's types are copies of these, so this checks them too, though no registry has its own header.
#[test]
#[ignore = "needs WAVETILE_PYTHON, a Python with triton and nvidia-cufile-cu12, whose packages hold the headers"]
fn cufile_is_as_its_header_says() {
    use hipfile::*;
    let mut facts = constants(&[
        ("CU_FILE_SUCCESS", SUCCESS.into()),
        ("CU_FILE_CUDA_DRIVER_ERROR", HIP_DRIVER_ERROR.into()),
        ("CU_FILE_INTERNAL_ERROR", INTERNAL_ERROR.into()),
        ("CU_FILE_HANDLE_TYPE_OPAQUE_FD", HANDLE_TYPE_OPAQUE_FD.into()),
        ("CUFILE_BATCH", MODE_BATCH.into()),
        ("CUFILE_READ", BATCH_READ.into()),
        ("CUFILE_WRITE", BATCH_WRITE.into()),
        ("CUFILE_WAITING", STATUS_WAITING.into()),
        ("CUFILE_PENDING", STATUS_PENDING.into()),
        ("CUFILE_COMPLETE", STATUS_COMPLETE.into()),
    ]);
    facts.extend(layout!(Status, "CUfileError_t", err "err" hip_drv_err "cu_err"));
    facts.extend(layout!(Descr, "CUfileDescr_t", kind "type" handle "handle.fd" fs_ops "fs_ops"));
    facts.extend(layout!(IoEvent, "CUfileIOEvents_t", cookie "cookie" status "status" ret "ret"));
    facts.extend(layout!(
        IoParams, "CUfileIOParams_t",
        mode "mode" base "u.batch.devPtr_base" file_offset "u.batch.file_offset" buffer_offset "u.batch.devPtr_offset"
        size "u.batch.size" handle "fh" opcode "opcode" cookie "cookie"
    ));
    facts.extend(layout!(
        cufile::Properties, "CUfileDrvProps_t",
        version "nvfs.major_version" sizes "nvfs.poll_thresh_size" flags "nvfs.dstatusflags"
        limits "max_device_cache_size" batches "max_batch_io_size"
    ));
    let includes =
        [package("nvidia.cufile").join("include"), package("triton").join("backends/nvidia/include")];
    let symbols = Api::SYMBOLS[1..].iter().map(|name| cufile::symbol(name));
    assert_true_of("cufile.h", &[&includes[0], &includes[1]], facts, symbols);
}
