//! The names of TileLang's `T` that wavetile refuses, each with the reason and what to use.

use wavetile_ir::Diagnostic;

use crate::evaluator::Evaluator;

/// Names between spaces, why they are refused, and what to use.
pub const REFUSED: &[(&str, &str, &str)] = &[
    (
        "CUDASourceCodeKernel call_kernel import_source",
        "takes C++ source, and wavetile compiles none",
        "write the function with `T`; `T.call_extern` has CUDA's own device functions, and `T.ptx` and `T.rocm` the instructions",
    ),
    (
        "Assert While Range IterVar axis init iter_var env_thread launch_thread sblock sblock_alloc_buffer sblock_attr reads \
         writes block_name_suffix_context func_name func_ret arg ret break_loop continue_loop KernelLaunchFrame \
         WarpSpecializeFrame CommReducer Reduce ignore_loop_partition index_map",
        "builds a statement of TVM's IR",
        "use Python's own `assert`, `while`, `for`, `break` and `return`, inside `with T.Kernel(...)`",
    ),
    (
        "BufferLoad ProducerLoad Call CallEffectKind Let let bind get_let_value has_let_value StringImm SizeVar var undef \
         Div Mod FloorDiv FloorMod EQ NE LT LE GT GE vectorcombine vectorhigh vectorlow vscale \
         get_active_lane_mask q_multiply_shift q_multiply_shift_per_axis lookup_param tvm_thread_invariant tvm_tuple",
        "builds an expression of TVM's IR",
        "use Python's own operators, indexing and assignment; a size is a `T.dynamic`",
    ),
    (
        "Ptr allocate buffer buffer_decl buffer_store buffer_var decl_buffer match_buffer handle void handle_add_byte_offset isnullptr",
        "works on the raw pointers of TVM's IR",
        "declare a `T.Tensor`, allocate with `T.alloc_shared` or `T.alloc_local`, and pass elements; `T.make_tensor` takes an address",
    ),
    (
        "call_intrin call_llvm_intrin call_llvm_pure_intrin llvm_lookup_intrinsic_id tvm_storage_sync tvm_warp_activemask \
         tvm_warp_shuffle tvm_warp_shuffle_down tvm_warp_shuffle_up start_profile_intrinsic end_profile_intrinsic",
        "calls an intrinsic of TVM's IR",
        "use `T.sync_threads`, `T.shfl_sync` and the like, or an instruction of `T.ptx` or `T.rocm`",
    ),
    (
        "TVMBackendAllocWorkspace TVMBackendFreeWorkspace anylist_getitem anylist_resetitem anylist_setitem_call_cpacked \
         anylist_setitem_call_packed call_cpacked call_cpacked_lowered call_packed call_packed_lowered tvm_call_cpacked \
         tvm_call_cpacked_lowered tvm_call_packed tvm_call_packed_lowered tvm_stack_alloca tvm_stack_make_array \
         tvm_stack_make_shape tvm_struct_get tvm_struct_set tvm_throw_last_error",
        "calls TVM's runtime, which is not here",
        "call the function from Python, between launches; `T.empty` gives scratch memory",
    ),
    (
        "TensorCoreIntrinEmitter TensorCoreIntrinEmitterSM120 TensorCoreIntrinEmitterWithLadderTransform \
         SparseTensorCoreIntrinEmitter WGMMATensorCoreIntrinEmitter WGSparseTensorCoreIntrinEmitter \
         TCGEN05TensorCoreIntrinEmitter MatrixCoreIntrinEmitter MatrixCorePreshuffleIntrinEmitter WMMAIntrinEmitter \
         WGMMADescriptorParams TCGEN05DescriptorParams compute_gmma_descriptor compute_umma_descriptor get_ldmatrix_offset \
         get_mma_micro_size get_swizzle_layout mma_store_index_map mfma_store_index_map mfma_store_index_map_32x32 \
         validate_gemm_ab_dtypes is_f8f6f4_family mma_fill mma_store mfma mfma_store rdna_wmma rdna_wmma_store tvm_mfma \
         tvm_mfma_store tvm_rdna_wmma tvm_rdna_wmma_store tvm_bmma_sync tvm_fill_fragment tvm_load_matrix_sync tvm_mma_sync \
         tvm_store_matrix_sync ptx_ldmatrix ptx_mma ptx_mma_block_scale ptx_mma_sm70 ptx_mma_sp ptx_wgmma_rs ptx_wgmma_ss wgmma_mma \
         ptx_wgmma_sp_rs ptx_wgmma_sp_ss ptx_tcgen05_mma_ss ptx_tcgen05_mma_ts ptx_tcgen05_mma_blockscaled_ss \
         ds_read_tr16_b64 ds_read_tr8_b64 alloc_descriptor alloc_wgmma_desc alloc_tcgen05_instr_desc \
         alloc_tcgen05_instruction_desc alloc_tcgen05_smem_desc initialize_wgmma_descriptor initialize_tcgen05_descriptor \
         increase_descriptor_offset",
        "spells out matrix instructions in TVM's IR",
        "use `T.gemm`, or the instructions of `T.cuda` and `T.rocm`",
    ),
    (
        "create_tma_descriptor tma_load tma_load_2sm create_barriers \
         ptx_arrive_cluster_barrier ptx_cp_async_barrier ptx_cp_async_bulk ptx_init_barrier_thread_count ptx_wait_barrier",
        "is what TileLang's own passes put in TVM's IR",
        "use `T.tma_copy` and `T.alloc_barrier`",
    ),
    (
        "alloc_tmem deallocate_tmem tcgen05_gemm tcgen05_gemm_blockscaled tcgen05_gemm_sp tcgen05_mma tcgen05_mma_blockscaled \
         tcgen05_mma_arrive tcgen05_cp_warpx4 tcgen05_sf_warp_transpose tcgen05_after_thread_sync tcgen05_before_thread_sync \
         tma_gather4 tma_gather4_bytes tma_scatter4 clc_try_cancel clc_try_cancel_multicast clc_is_canceled \
         clc_get_first_ctaid_x clc_get_first_ctaid_y clc_get_first_ctaid_z",
        "drives Blackwell by hand in TileLang's way, which wavetile does not have",
        "`T.gemm` and `T.copy` use its units by themselves; to drive them by hand, use `wavetile.cuda`",
    ),
    (
        "ClusterKernel alloc_cluster_barrier block_rank_in_cluster cluster_arrive cluster_arrive_relaxed cluster_sync \
         cluster_wait copy_cluster get_cluster_dims get_cluster_extent get_cluster_extents get_cluster_id get_cluster_ids \
         get_cluster_size",
        "needs clusters of workgroups, which only NVIDIA's GPUs have",
        "use `T.Kernel`, and give each workgroup its own copies and barriers; `T.cuda` and `T.ptx` have the instructions",
    ),
    (
        "gemm_blockscaled mma_gemm_blockscaled make_blockscaled_gemm_layout",
        "takes scales that are packed for Blackwell's tensor cores",
        "use `T.gemm` with `scale_A` and `scale_B`",
    ),
    (
        "WSID WSInstr WSOpRef WSPipeline WSRole WSSchedule WSScope WSSync WSSyncKind annotate_ws_schedule \
         annotate_ws_pipeline_depth ws_op",
        "schedules TileLang's own pass for warp specialization",
        "leave it out, and `T.Pipelined` is specialized by itself; or give the roles with `T.ws`",
    ),
    (
        "float4_e2m1_unpacked float6_e2m3fn float6_e3m2fn float8_e3m4 float8_e4m3b11fnuz is_float4_e2m1_unpacked",
        "is of an element type that wavetile does not have",
        "keep its bits in `uint8`",
    ),
];

/// Each of the names.
pub fn names() -> impl Iterator<Item = &'static str> {
    REFUSED.iter().flat_map(|(names, ..)| names.split(' '))
}

/// The error for a name, if it is one of these or a vector of one.
pub fn refusal(evaluator: &Evaluator, name: &str) -> Option<Diagnostic> {
    let element =
        name.rsplit_once('x').filter(|(_, lanes)| lanes.parse::<u8>().is_ok()).map_or(name, |it| it.0);
    let (_, reason, instead) =
        REFUSED.iter().find(|(names, ..)| names.split(' ').any(|own| own == element || own == name))?;
    Some(evaluator.error(format!("`T.{name}` {reason}")).help(*instead))
}
