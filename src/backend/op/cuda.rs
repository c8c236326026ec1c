// Generated: WAVETILE_BLESS=1 cargo test --test wavetile reference::
instructions! {
    /// `nanosleep(nanoseconds: uint32)`: hint, on all.
    nanosleep = "cuda.nanosleep" (nanoseconds: number) -> 0;
    /// `clock64() -> int64`: effect, on all.
    clock64 = "cuda.clock64" () -> 1;
    /// `ballot_sync(mask: uint32, predicate: bool) -> uint32`: effect, on all.
    ballot_sync = "cuda.ballot_sync" (mask: number, predicate: number) -> 1;
    /// `any_sync(mask: uint32, predicate: bool) -> bool`: effect, on all.
    any_sync = "cuda.any_sync" (mask: number, predicate: number) -> 1;
    /// `all_sync(mask: uint32, predicate: bool) -> bool`: effect, on all.
    all_sync = "cuda.all_sync" (mask: number, predicate: number) -> 1;
    /// `warp_sync()`: hint, on all.
    warp_sync = "cuda.warp_sync" () -> 0;
    /// `syncthreads_and(predicate: bool) -> bool`: effect, on all.
    syncthreads_and = "cuda.syncthreads_and" (predicate: number) -> 1;
    /// `syncthreads_or(predicate: bool) -> bool`: effect, on all.
    syncthreads_or = "cuda.syncthreads_or" (predicate: number) -> 1;
    /// `thread_fence()`: hint, on all.
    thread_fence = "cuda.thread_fence" () -> 0;
    /// `atomic_cas(element: tensor element, expected: int32, value: int32) -> int32`: effect, on all.
    atomic_cas = "cuda.atomic_cas" (element: element, expected: number, value: number) -> 1;
    /// `shared_address(element: shared element) -> int32`: effect, on all.
    shared_address = "cuda.shared_address" (element: element) -> 1;
    /// `settle(value: float32) -> float32`: effect, on all.
    settle = "cuda.settle" (value: number) -> 1;
    /// `settle_int(value: int32) -> int32`: effect, on all.
    settle_int = "cuda.settle_int" (value: number) -> 1;
    /// `elect_sync() -> bool`: effect, on sm_90a sm_100a sm_120a.
    elect_sync = "cuda.elect_sync" () -> 1;
    /// `mbarrier_wait(barrier: shared element, parity: int32)`: effect, on sm_90a sm_100a sm_120a.
    mbarrier_wait = "cuda.mbarrier_wait" (barrier: element, parity: number) -> 0;
    /// `cluster_size(workgroups: 1..=8)`: effect, on sm_90a sm_100a sm_120a.
    cluster_size = "cuda.cluster_size" (workgroups: immediate) -> 0;
    /// `cluster_rank() -> int32`: effect, on sm_90a sm_100a sm_120a.
    cluster_rank = "cuda.cluster_rank" () -> 1;
    /// `cluster_sync()`: effect, on sm_90a sm_100a sm_120a.
    cluster_sync = "cuda.cluster_sync" () -> 0;
    /// `tensor_map(first: tensor element, rows: 1..=256, columns: 1..=256, swizzle_bytes: 0..=128) -> int64`: effect, on sm_90a sm_100a sm_120a.
    tensor_map = "cuda.tensor_map" (first: element, rows: immediate, columns: immediate, swizzle_bytes: immediate) -> 1;
    /// `tensor_map_for_stores(first: tensor element, rows: 1..=256, columns: 1..=256, swizzle_bytes: 0..=128) -> int64`: effect, on sm_90a sm_100a sm_120a.
    tensor_map_for_stores = "cuda.tensor_map_for_stores" (first: element, rows: immediate, columns: immediate, swizzle_bytes: immediate) -> 1;
    /// `prmt.b32(a: uint32, b: uint32, selector: uint32) -> uint32`: pure, on all.
    prmt_b32 = "ptx.prmt.b32" (a: number, b: number, selector: number) -> 1;
    /// `lop3.b32(a: uint32, b: uint32, c: uint32, table: 0..=255) -> uint32`: pure, on all.
    lop3_b32 = "ptx.lop3.b32" (a: number, b: number, c: number, table: immediate) -> 1;
    /// `ex2.approx.ftz.f32(x: float32) -> float32`: pure, on all.
    ex2_approx_ftz_f32 = "ptx.ex2.approx.ftz.f32" (x: number) -> 1;
    /// `lg2.approx.ftz.f32(x: float32) -> float32`: pure, on all.
    lg2_approx_ftz_f32 = "ptx.lg2.approx.ftz.f32" (x: number) -> 1;
    /// `rcp.approx.ftz.f32(x: float32) -> float32`: pure, on all.
    rcp_approx_ftz_f32 = "ptx.rcp.approx.ftz.f32" (x: number) -> 1;
    /// `rsqrt.approx.ftz.f32(x: float32) -> float32`: pure, on all.
    rsqrt_approx_ftz_f32 = "ptx.rsqrt.approx.ftz.f32" (x: number) -> 1;
    /// `sin.approx.ftz.f32(x: float32) -> float32`: pure, on all.
    sin_approx_ftz_f32 = "ptx.sin.approx.ftz.f32" (x: number) -> 1;
    /// `cos.approx.ftz.f32(x: float32) -> float32`: pure, on all.
    cos_approx_ftz_f32 = "ptx.cos.approx.ftz.f32" (x: number) -> 1;
    /// `tanh.approx.f32(x: float32) -> float32`: pure, on all.
    tanh_approx_f32 = "ptx.tanh.approx.f32" (x: number) -> 1;
    /// `redux.sync.add.s32(value: int32, mask: uint32) -> int32`: effect, on all.
    redux_sync_add_s32 = "ptx.redux.sync.add.s32" (value: number, mask: number) -> 1;
    /// `redux.sync.min.s32(value: int32, mask: uint32) -> int32`: effect, on all.
    redux_sync_min_s32 = "ptx.redux.sync.min.s32" (value: number, mask: number) -> 1;
    /// `redux.sync.max.s32(value: int32, mask: uint32) -> int32`: effect, on all.
    redux_sync_max_s32 = "ptx.redux.sync.max.s32" (value: number, mask: number) -> 1;
    /// `redux.sync.and.b32(value: uint32, mask: uint32) -> uint32`: effect, on all.
    redux_sync_and_b32 = "ptx.redux.sync.and.b32" (value: number, mask: number) -> 1;
    /// `redux.sync.or.b32(value: uint32, mask: uint32) -> uint32`: effect, on all.
    redux_sync_or_b32 = "ptx.redux.sync.or.b32" (value: number, mask: number) -> 1;
    /// `redux.sync.xor.b32(value: uint32, mask: uint32) -> uint32`: effect, on all.
    redux_sync_xor_b32 = "ptx.redux.sync.xor.b32" (value: number, mask: number) -> 1;
    /// `cvt.rn.f16x2.f32(high: float32, low: float32) -> uint32`: pure, on all.
    cvt_rn_f16x2_f32 = "ptx.cvt.rn.f16x2.f32" (high: number, low: number) -> 1;
    /// `cvt.rn.bf16x2.f32(high: float32, low: float32) -> uint32`: pure, on all.
    cvt_rn_bf16x2_f32 = "ptx.cvt.rn.bf16x2.f32" (high: number, low: number) -> 1;
    /// `cvt.rn.satfinite.e4m3x2.f32(high: float32, low: float32) -> uint16`: pure, on sm_89 sm_90a sm_100a sm_120a.
    cvt_rn_satfinite_e4m3x2_f32 = "ptx.cvt.rn.satfinite.e4m3x2.f32" (high: number, low: number) -> 1;
    /// `cvt.rn.satfinite.e5m2x2.f32(high: float32, low: float32) -> uint16`: pure, on sm_89 sm_90a sm_100a sm_120a.
    cvt_rn_satfinite_e5m2x2_f32 = "ptx.cvt.rn.satfinite.e5m2x2.f32" (high: number, low: number) -> 1;
    /// `ld.global.nc.b32(src: tensor element) -> int32`: effect, on all.
    ld_global_nc_b32 = "ptx.ld.global.nc.b32" (src: element) -> 1;
    /// `ld.acquire.gpu.global.b32(src: tensor element) -> int32`: effect, on all.
    ld_acquire_gpu_global_b32 = "ptx.ld.acquire.gpu.global.b32" (src: element) -> 1;
    /// `st.release.gpu.global.b32(dst: tensor element, value: int32)`: effect, on all.
    st_release_gpu_global_b32 = "ptx.st.release.gpu.global.b32" (dst: element, value: number) -> 0;
    /// `red.release.gpu.global.add.s32(dst: tensor element, value: int32)`: effect, on all.
    red_release_gpu_global_add_s32 = "ptx.red.release.gpu.global.add.s32" (dst: element, value: number) -> 0;
    /// `prefetch.global.L2(src: tensor element)`: effect, on all.
    prefetch_global_l2 = "ptx.prefetch.global.L2" (src: element) -> 0;
    /// `cp.async.cg.shared.global(dst: shared element, src: tensor element)`: effect, on all.
    cp_async_cg_shared_global = "ptx.cp.async.cg.shared.global" (dst: element, src: element) -> 0;
    /// `cp.async.commit_group()`: effect, on all.
    cp_async_commit_group = "ptx.cp.async.commit_group" () -> 0;
    /// `cp.async.wait_group(pending: 0..=63)`: wait, on all.
    cp_async_wait_group = "ptx.cp.async.wait_group" (pending: immediate) -> 0;
    /// `bar.sync(barrier: 0..=15, threads: int32)`: effect, on all.
    bar_sync = "ptx.bar.sync" (barrier: immediate, threads: number) -> 0;
    /// `bar.arrive(barrier: 0..=15, threads: int32)`: effect, on all.
    bar_arrive = "ptx.bar.arrive" (barrier: immediate, threads: number) -> 0;
    /// `ldmatrix.sync.aligned.m8n8.x1.shared.b16(row: shared element) -> float16x2`: effect, on all.
    ldmatrix_sync_aligned_m8n8_x1_shared_b16 = "ptx.ldmatrix.sync.aligned.m8n8.x1.shared.b16" (row: element) -> 2;
    /// `stmatrix.sync.aligned.m8n8.x1.shared.b16(row: shared element, values: float16x2)`: effect, on sm_90a sm_100a sm_120a.
    stmatrix_sync_aligned_m8n8_x1_shared_b16 = "ptx.stmatrix.sync.aligned.m8n8.x1.shared.b16" (row: element, values: numbers) -> 0;
    /// `ldmatrix.sync.aligned.m8n8.x1.trans.shared.b16(row: shared element) -> float16x2`: effect, on all.
    ldmatrix_sync_aligned_m8n8_x1_trans_shared_b16 = "ptx.ldmatrix.sync.aligned.m8n8.x1.trans.shared.b16" (row: element) -> 2;
    /// `stmatrix.sync.aligned.m8n8.x1.trans.shared.b16(row: shared element, values: float16x2)`: effect, on sm_90a sm_100a sm_120a.
    stmatrix_sync_aligned_m8n8_x1_trans_shared_b16 = "ptx.stmatrix.sync.aligned.m8n8.x1.trans.shared.b16" (row: element, values: numbers) -> 0;
    /// `ldmatrix.sync.aligned.m8n8.x2.shared.b16(row: shared element) -> float16x4`: effect, on all.
    ldmatrix_sync_aligned_m8n8_x2_shared_b16 = "ptx.ldmatrix.sync.aligned.m8n8.x2.shared.b16" (row: element) -> 4;
    /// `stmatrix.sync.aligned.m8n8.x2.shared.b16(row: shared element, values: float16x4)`: effect, on sm_90a sm_100a sm_120a.
    stmatrix_sync_aligned_m8n8_x2_shared_b16 = "ptx.stmatrix.sync.aligned.m8n8.x2.shared.b16" (row: element, values: numbers) -> 0;
    /// `ldmatrix.sync.aligned.m8n8.x2.trans.shared.b16(row: shared element) -> float16x4`: effect, on all.
    ldmatrix_sync_aligned_m8n8_x2_trans_shared_b16 = "ptx.ldmatrix.sync.aligned.m8n8.x2.trans.shared.b16" (row: element) -> 4;
    /// `stmatrix.sync.aligned.m8n8.x2.trans.shared.b16(row: shared element, values: float16x4)`: effect, on sm_90a sm_100a sm_120a.
    stmatrix_sync_aligned_m8n8_x2_trans_shared_b16 = "ptx.stmatrix.sync.aligned.m8n8.x2.trans.shared.b16" (row: element, values: numbers) -> 0;
    /// `ldmatrix.sync.aligned.m8n8.x4.shared.b16(row: shared element) -> float16x8`: effect, on all.
    ldmatrix_sync_aligned_m8n8_x4_shared_b16 = "ptx.ldmatrix.sync.aligned.m8n8.x4.shared.b16" (row: element) -> 8;
    /// `stmatrix.sync.aligned.m8n8.x4.shared.b16(row: shared element, values: float16x8)`: effect, on sm_90a sm_100a sm_120a.
    stmatrix_sync_aligned_m8n8_x4_shared_b16 = "ptx.stmatrix.sync.aligned.m8n8.x4.shared.b16" (row: element, values: numbers) -> 0;
    /// `ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16(row: shared element) -> float16x8`: effect, on all.
    ldmatrix_sync_aligned_m8n8_x4_trans_shared_b16 = "ptx.ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16" (row: element) -> 8;
    /// `stmatrix.sync.aligned.m8n8.x4.trans.shared.b16(row: shared element, values: float16x8)`: effect, on sm_90a sm_100a sm_120a.
    stmatrix_sync_aligned_m8n8_x4_trans_shared_b16 = "ptx.stmatrix.sync.aligned.m8n8.x4.trans.shared.b16" (row: element, values: numbers) -> 0;
    /// `mbarrier.init(barrier: shared element, arrivals: int32)`: effect, on sm_90a sm_100a sm_120a.
    mbarrier_init = "ptx.mbarrier.init" (barrier: element, arrivals: number) -> 0;
    /// `mbarrier.arrive(barrier: shared element)`: effect, on sm_90a sm_100a sm_120a.
    mbarrier_arrive = "ptx.mbarrier.arrive" (barrier: element) -> 0;
    /// `mbarrier.arrive.expect_tx(barrier: shared element, bytes: int32)`: effect, on sm_90a sm_100a sm_120a.
    mbarrier_arrive_expect_tx = "ptx.mbarrier.arrive.expect_tx" (barrier: element, bytes: number) -> 0;
    /// `mbarrier.arrive.cluster(barrier: shared element, rank: int32)`: effect, on sm_90a sm_100a sm_120a.
    mbarrier_arrive_cluster = "ptx.mbarrier.arrive.cluster" (barrier: element, rank: number) -> 0;
    /// `mbarrier.try_wait.parity(barrier: shared element, parity: int32) -> bool`: effect, on sm_90a sm_100a sm_120a.
    mbarrier_try_wait_parity = "ptx.mbarrier.try_wait.parity" (barrier: element, parity: number) -> 1;
    /// `fence.proxy.async()`: effect, on sm_90a sm_100a sm_120a.
    fence_proxy_async = "ptx.fence.proxy.async" () -> 0;
    /// `fence.mbarrier_init()`: effect, on sm_90a sm_100a sm_120a.
    fence_mbarrier_init = "ptx.fence.mbarrier_init" () -> 0;
    /// `barrier.cluster.arrive()`: effect, on sm_90a sm_100a sm_120a.
    barrier_cluster_arrive = "ptx.barrier.cluster.arrive" () -> 0;
    /// `barrier.cluster.wait()`: effect, on sm_90a sm_100a sm_120a.
    barrier_cluster_wait = "ptx.barrier.cluster.wait" () -> 0;
    /// `setmaxnreg.inc(registers: 24..=256)`: effect, on sm_90a sm_100a sm_120a.
    setmaxnreg_inc = "ptx.setmaxnreg.inc" (registers: immediate) -> 0;
    /// `setmaxnreg.dec(registers: 24..=256)`: effect, on sm_90a sm_100a sm_120a.
    setmaxnreg_dec = "ptx.setmaxnreg.dec" (registers: immediate) -> 0;
    /// `prefetch.tensormap(map: int64)`: effect, on sm_90a sm_100a sm_120a.
    prefetch_tensormap = "ptx.prefetch.tensormap" (map: number) -> 0;
    /// `cp.async.bulk.commit_group()`: effect, on sm_90a sm_100a sm_120a.
    cp_async_bulk_commit_group = "ptx.cp.async.bulk.commit_group" () -> 0;
    /// `cp.async.bulk.wait_group(pending: 0..=63)`: effect, on sm_90a sm_100a sm_120a.
    cp_async_bulk_wait_group = "ptx.cp.async.bulk.wait_group" (pending: immediate) -> 0;
    /// `cp.async.bulk.wait_group.read(pending: 0..=63)`: effect, on sm_90a sm_100a sm_120a.
    cp_async_bulk_wait_group_read = "ptx.cp.async.bulk.wait_group.read" (pending: immediate) -> 0;
    /// `cp.async.bulk.tensor.load_1d(dst: shared element, map: int64, barrier: shared element, at: int32)`: effect, on sm_100a sm_120a. `cp.async.bulk.tensor.load_1d(dst: shared element, map: int64, barrier: shared element, at: int32)`: effect, on sm_90a.
    cp_async_bulk_tensor_load_1d = "ptx.cp.async.bulk.tensor.load_1d" (dst: element, map: number, barrier: element, at: number) -> 0;
    /// `cp.async.bulk.tensor.multicast_1d(dst: shared element, map: int64, barrier: shared element, at: int32, ranks: uint16)`: effect, on sm_90a sm_100a sm_120a.
    cp_async_bulk_tensor_multicast_1d = "ptx.cp.async.bulk.tensor.multicast_1d" (dst: element, map: number, barrier: element, at: number, ranks: number) -> 0;
    /// `cp.async.bulk.tensor.store_1d(src: shared element, map: int64, at: int32)`: effect, on sm_90a sm_100a sm_120a.
    cp_async_bulk_tensor_store_1d = "ptx.cp.async.bulk.tensor.store_1d" (src: element, map: number, at: number) -> 0;
    /// `cp.async.bulk.tensor.add_1d(src: shared element, map: int64, at: int32)`: effect, on sm_90a sm_100a sm_120a.
    cp_async_bulk_tensor_add_1d = "ptx.cp.async.bulk.tensor.add_1d" (src: element, map: number, at: number) -> 0;
    /// `cp.async.bulk.tensor.load_2d(dst: shared element, map: int64, barrier: shared element, at: int32x2)`: effect, on sm_100a sm_120a. `cp.async.bulk.tensor.load_2d(dst: shared element, map: int64, barrier: shared element, at: int32x2)`: effect, on sm_90a.
    cp_async_bulk_tensor_load_2d = "ptx.cp.async.bulk.tensor.load_2d" (dst: element, map: number, barrier: element, at: numbers) -> 0;
    /// `cp.async.bulk.tensor.multicast_2d(dst: shared element, map: int64, barrier: shared element, at: int32x2, ranks: uint16)`: effect, on sm_90a sm_100a sm_120a.
    cp_async_bulk_tensor_multicast_2d = "ptx.cp.async.bulk.tensor.multicast_2d" (dst: element, map: number, barrier: element, at: numbers, ranks: number) -> 0;
    /// `cp.async.bulk.tensor.store_2d(src: shared element, map: int64, at: int32x2)`: effect, on sm_90a sm_100a sm_120a.
    cp_async_bulk_tensor_store_2d = "ptx.cp.async.bulk.tensor.store_2d" (src: element, map: number, at: numbers) -> 0;
    /// `cp.async.bulk.tensor.add_2d(src: shared element, map: int64, at: int32x2)`: effect, on sm_90a sm_100a sm_120a.
    cp_async_bulk_tensor_add_2d = "ptx.cp.async.bulk.tensor.add_2d" (src: element, map: number, at: numbers) -> 0;
    /// `cp.async.bulk.tensor.load_3d(dst: shared element, map: int64, barrier: shared element, at: int32x3)`: effect, on sm_100a sm_120a. `cp.async.bulk.tensor.load_3d(dst: shared element, map: int64, barrier: shared element, at: int32x3)`: effect, on sm_90a.
    cp_async_bulk_tensor_load_3d = "ptx.cp.async.bulk.tensor.load_3d" (dst: element, map: number, barrier: element, at: numbers) -> 0;
    /// `cp.async.bulk.tensor.multicast_3d(dst: shared element, map: int64, barrier: shared element, at: int32x3, ranks: uint16)`: effect, on sm_90a sm_100a sm_120a.
    cp_async_bulk_tensor_multicast_3d = "ptx.cp.async.bulk.tensor.multicast_3d" (dst: element, map: number, barrier: element, at: numbers, ranks: number) -> 0;
    /// `cp.async.bulk.tensor.store_3d(src: shared element, map: int64, at: int32x3)`: effect, on sm_90a sm_100a sm_120a.
    cp_async_bulk_tensor_store_3d = "ptx.cp.async.bulk.tensor.store_3d" (src: element, map: number, at: numbers) -> 0;
    /// `cp.async.bulk.tensor.add_3d(src: shared element, map: int64, at: int32x3)`: effect, on sm_90a sm_100a sm_120a.
    cp_async_bulk_tensor_add_3d = "ptx.cp.async.bulk.tensor.add_3d" (src: element, map: number, at: numbers) -> 0;
    /// `cp.async.bulk.tensor.load_4d(dst: shared element, map: int64, barrier: shared element, at: int32x4)`: effect, on sm_100a sm_120a. `cp.async.bulk.tensor.load_4d(dst: shared element, map: int64, barrier: shared element, at: int32x4)`: effect, on sm_90a.
    cp_async_bulk_tensor_load_4d = "ptx.cp.async.bulk.tensor.load_4d" (dst: element, map: number, barrier: element, at: numbers) -> 0;
    /// `cp.async.bulk.tensor.multicast_4d(dst: shared element, map: int64, barrier: shared element, at: int32x4, ranks: uint16)`: effect, on sm_90a sm_100a sm_120a.
    cp_async_bulk_tensor_multicast_4d = "ptx.cp.async.bulk.tensor.multicast_4d" (dst: element, map: number, barrier: element, at: numbers, ranks: number) -> 0;
    /// `cp.async.bulk.tensor.store_4d(src: shared element, map: int64, at: int32x4)`: effect, on sm_90a sm_100a sm_120a.
    cp_async_bulk_tensor_store_4d = "ptx.cp.async.bulk.tensor.store_4d" (src: element, map: number, at: numbers) -> 0;
    /// `cp.async.bulk.tensor.add_4d(src: shared element, map: int64, at: int32x4)`: effect, on sm_90a sm_100a sm_120a.
    cp_async_bulk_tensor_add_4d = "ptx.cp.async.bulk.tensor.add_4d" (src: element, map: number, at: numbers) -> 0;
    /// `cp.async.bulk.tensor.load_5d(dst: shared element, map: int64, barrier: shared element, at: int32x5)`: effect, on sm_100a sm_120a. `cp.async.bulk.tensor.load_5d(dst: shared element, map: int64, barrier: shared element, at: int32x5)`: effect, on sm_90a.
    cp_async_bulk_tensor_load_5d = "ptx.cp.async.bulk.tensor.load_5d" (dst: element, map: number, barrier: element, at: numbers) -> 0;
    /// `cp.async.bulk.tensor.multicast_5d(dst: shared element, map: int64, barrier: shared element, at: int32x5, ranks: uint16)`: effect, on sm_90a sm_100a sm_120a.
    cp_async_bulk_tensor_multicast_5d = "ptx.cp.async.bulk.tensor.multicast_5d" (dst: element, map: number, barrier: element, at: numbers, ranks: number) -> 0;
    /// `cp.async.bulk.tensor.store_5d(src: shared element, map: int64, at: int32x5)`: effect, on sm_90a sm_100a sm_120a.
    cp_async_bulk_tensor_store_5d = "ptx.cp.async.bulk.tensor.store_5d" (src: element, map: number, at: numbers) -> 0;
    /// `cp.async.bulk.tensor.add_5d(src: shared element, map: int64, at: int32x5)`: effect, on sm_90a sm_100a sm_120a.
    cp_async_bulk_tensor_add_5d = "ptx.cp.async.bulk.tensor.add_5d" (src: element, map: number, at: numbers) -> 0;
    /// `cp.async.bulk.load(dst: shared element, src: tensor element, bytes: int32, barrier: shared element)`: effect, on sm_90a sm_100a sm_120a.
    cp_async_bulk_load = "ptx.cp.async.bulk.load" (dst: element, src: element, bytes: number, barrier: element) -> 0;
    /// `cp.async.bulk.store(dst: tensor element, src: shared element, bytes: int32)`: effect, on sm_90a sm_100a sm_120a.
    cp_async_bulk_store = "ptx.cp.async.bulk.store" (dst: element, src: element, bytes: number) -> 0;
    /// `cp.async.bulk.cluster(dst: shared element, src: shared element, bytes: int32, barrier: shared element, rank: int32)`: effect, on sm_90a sm_100a sm_120a.
    cp_async_bulk_cluster = "ptx.cp.async.bulk.cluster" (dst: element, src: element, bytes: number, barrier: element, rank: number) -> 0;
    /// `ld.shared.cluster.b32(src: shared element, rank: int32) -> int32`: effect, on sm_90a sm_100a sm_120a.
    ld_shared_cluster_b32 = "ptx.ld.shared.cluster.b32" (src: element, rank: number) -> 1;
    /// `st.shared.cluster.b32(dst: shared element, rank: int32, value: int32)`: effect, on sm_90a sm_100a sm_120a.
    st_shared_cluster_b32 = "ptx.st.shared.cluster.b32" (dst: element, rank: number, value: number) -> 0;
    /// `clusterlaunchcontrol.try_cancel(response: shared element, barrier: shared element)`: effect, on sm_100a sm_120a.
    clusterlaunchcontrol_try_cancel = "ptx.clusterlaunchcontrol.try_cancel" (response: element, barrier: element) -> 0;
    /// `clusterlaunchcontrol.query_cancel(response: shared element) -> int32`: effect, on sm_100a sm_120a.
    clusterlaunchcontrol_query_cancel = "ptx.clusterlaunchcontrol.query_cancel" (response: element) -> 1;
    /// `mma.sync.aligned.m16n8k16.f32.f16.f16.f32(a: float16x8, b: float16x4, c: float32x4) -> float32x4`: effect, on all.
    mma_sync_aligned_m16n8k16_f32_f16_f16_f32 = "ptx.mma.sync.aligned.m16n8k16.f32.f16.f16.f32" (a: numbers, b: numbers, c: numbers) -> 4;
    /// `mma.sync.aligned.m16n8k16.f32.bf16.bf16.f32(a: bfloat16x8, b: bfloat16x4, c: float32x4) -> float32x4`: effect, on all.
    mma_sync_aligned_m16n8k16_f32_bf16_bf16_f32 = "ptx.mma.sync.aligned.m16n8k16.f32.bf16.bf16.f32" (a: numbers, b: numbers, c: numbers) -> 4;
    /// `mma.sync.aligned.m16n8k32.s32.s8.s8.s32(a: int8x16, b: int8x8, c: int32x4) -> int32x4`: effect, on all.
    mma_sync_aligned_m16n8k32_s32_s8_s8_s32 = "ptx.mma.sync.aligned.m16n8k32.s32.s8.s8.s32" (a: numbers, b: numbers, c: numbers) -> 4;
    /// `mma.sync.aligned.m16n8k32.f32.e4m3.e4m3.f32(a: float8_e4m3fnx16, b: float8_e4m3fnx8, c: float32x4) -> float32x4`: effect, on sm_89 sm_90a sm_100a sm_120a.
    mma_sync_aligned_m16n8k32_f32_e4m3_e4m3_f32 = "ptx.mma.sync.aligned.m16n8k32.f32.e4m3.e4m3.f32" (a: numbers, b: numbers, c: numbers) -> 4;
    /// `mma.sync.aligned.m16n8k32.f32.e5m2.e5m2.f32(a: float8_e5m2x16, b: float8_e5m2x8, c: float32x4) -> float32x4`: effect, on sm_89 sm_90a sm_100a sm_120a.
    mma_sync_aligned_m16n8k32_f32_e5m2_e5m2_f32 = "ptx.mma.sync.aligned.m16n8k32.f32.e5m2.e5m2.f32" (a: numbers, b: numbers, c: numbers) -> 4;
    /// `wgmma.fence()`: effect, on sm_90a.
    wgmma_fence = "ptx.wgmma.fence" () -> 0;
    /// `wgmma.commit_group()`: effect, on sm_90a.
    wgmma_commit_group = "ptx.wgmma.commit_group" () -> 0;
    /// `wgmma.wait_group(pending: 0..=7)`: effect, on sm_90a.
    wgmma_wait_group = "ptx.wgmma.wait_group" (pending: immediate) -> 0;
    /// `wgmma.ss.m64n8k16.f32.f16.f16(d: float32x4, a: int64, b: int64, adds: bool, transpose_a: 0..=1, transpose_b: 0..=1) -> float32x4`: effect, on sm_90a. `n` is the width in place of 8, up to 256, and `d` has `n / 2` numbers.
    wgmma_ss_m64nk16_f32_f16_f16[n] = "ptx.wgmma.ss.m64nNk16.f32.f16.f16" (d: numbers, a: number, b: number, adds: number, transpose_a: immediate, transpose_b: immediate) -> n;
    /// `wgmma.rs.m64n8k16.f32.f16.f16(d: float32x4, a: float16x8, b: int64, adds: bool, transpose_b: 0..=1) -> float32x4`: effect, on sm_90a. `n` is the width in place of 8, up to 256, and `d` has `n / 2` numbers.
    wgmma_rs_m64nk16_f32_f16_f16[n] = "ptx.wgmma.rs.m64nNk16.f32.f16.f16" (d: numbers, a: numbers, b: number, adds: number, transpose_b: immediate) -> n;
    /// `wgmma.ss.m64n8k16.f32.bf16.bf16(d: float32x4, a: int64, b: int64, adds: bool, transpose_a: 0..=1, transpose_b: 0..=1) -> float32x4`: effect, on sm_90a. `n` is the width in place of 8, up to 256, and `d` has `n / 2` numbers.
    wgmma_ss_m64nk16_f32_bf16_bf16[n] = "ptx.wgmma.ss.m64nNk16.f32.bf16.bf16" (d: numbers, a: number, b: number, adds: number, transpose_a: immediate, transpose_b: immediate) -> n;
    /// `wgmma.rs.m64n8k16.f32.bf16.bf16(d: float32x4, a: bfloat16x8, b: int64, adds: bool, transpose_b: 0..=1) -> float32x4`: effect, on sm_90a. `n` is the width in place of 8, up to 256, and `d` has `n / 2` numbers.
    wgmma_rs_m64nk16_f32_bf16_bf16[n] = "ptx.wgmma.rs.m64nNk16.f32.bf16.bf16" (d: numbers, a: numbers, b: number, adds: number, transpose_b: immediate) -> n;
    /// `wgmma.ss.m64n8k32.f32.e4m3.e4m3(d: float32x4, a: int64, b: int64, adds: bool) -> float32x4`: effect, on sm_90a. `n` is the width in place of 8, up to 256, and `d` has `n / 2` numbers.
    wgmma_ss_m64nk32_f32_e4m3_e4m3[n] = "ptx.wgmma.ss.m64nNk32.f32.e4m3.e4m3" (d: numbers, a: number, b: number, adds: number) -> n;
    /// `wgmma.rs.m64n8k32.f32.e4m3.e4m3(d: float32x4, a: float8_e4m3fnx16, b: int64, adds: bool) -> float32x4`: effect, on sm_90a. `n` is the width in place of 8, up to 256, and `d` has `n / 2` numbers.
    wgmma_rs_m64nk32_f32_e4m3_e4m3[n] = "ptx.wgmma.rs.m64nNk32.f32.e4m3.e4m3" (d: numbers, a: numbers, b: number, adds: number) -> n;
    /// `wgmma.ss.m64n8k32.f32.e5m2.e5m2(d: float32x4, a: int64, b: int64, adds: bool) -> float32x4`: effect, on sm_90a. `n` is the width in place of 8, up to 256, and `d` has `n / 2` numbers.
    wgmma_ss_m64nk32_f32_e5m2_e5m2[n] = "ptx.wgmma.ss.m64nNk32.f32.e5m2.e5m2" (d: numbers, a: number, b: number, adds: number) -> n;
    /// `wgmma.rs.m64n8k32.f32.e5m2.e5m2(d: float32x4, a: float8_e5m2x16, b: int64, adds: bool) -> float32x4`: effect, on sm_90a. `n` is the width in place of 8, up to 256, and `d` has `n / 2` numbers.
    wgmma_rs_m64nk32_f32_e5m2_e5m2[n] = "ptx.wgmma.rs.m64nNk32.f32.e5m2.e5m2" (d: numbers, a: numbers, b: number, adds: number) -> n;
    /// `wgmma.ss.m64n8k8.f32.tf32.tf32(d: float32x4, a: int64, b: int64, adds: bool) -> float32x4`: effect, on sm_90a. `n` is the width in place of 8, up to 256, and `d` has `n / 2` numbers.
    wgmma_ss_m64nk8_f32_tf32_tf32[n] = "ptx.wgmma.ss.m64nNk8.f32.tf32.tf32" (d: numbers, a: number, b: number, adds: number) -> n;
    /// `wgmma.rs.m64n8k8.f32.tf32.tf32(d: float32x4, a: float32x4, b: int64, adds: bool) -> float32x4`: effect, on sm_90a. `n` is the width in place of 8, up to 256, and `d` has `n / 2` numbers.
    wgmma_rs_m64nk8_f32_tf32_tf32[n] = "ptx.wgmma.rs.m64nNk8.f32.tf32.tf32" (d: numbers, a: numbers, b: number, adds: number) -> n;
    /// `wgmma.ss.m64n8k32.s32.s8.s8(d: int32x4, a: int64, b: int64, adds: bool) -> int32x4`: effect, on sm_90a. `n` is the width in place of 8, up to 256, and `d` has `n / 2` numbers.
    wgmma_ss_m64nk32_s32_s8_s8[n] = "ptx.wgmma.ss.m64nNk32.s32.s8.s8" (d: numbers, a: number, b: number, adds: number) -> n;
    /// `wgmma.rs.m64n8k32.s32.s8.s8(d: int32x4, a: int8x16, b: int64, adds: bool) -> int32x4`: effect, on sm_90a. `n` is the width in place of 8, up to 256, and `d` has `n / 2` numbers.
    wgmma_rs_m64nk32_s32_s8_s8[n] = "ptx.wgmma.rs.m64nNk32.s32.s8.s8" (d: numbers, a: numbers, b: number, adds: number) -> n;
    /// `wgmma.ss.m64n8k32.s32.u8.u8(d: int32x4, a: int64, b: int64, adds: bool) -> int32x4`: effect, on sm_90a. `n` is the width in place of 8, up to 256, and `d` has `n / 2` numbers.
    wgmma_ss_m64nk32_s32_u8_u8[n] = "ptx.wgmma.ss.m64nNk32.s32.u8.u8" (d: numbers, a: number, b: number, adds: number) -> n;
    /// `wgmma.rs.m64n8k32.s32.u8.u8(d: int32x4, a: uint8x16, b: int64, adds: bool) -> int32x4`: effect, on sm_90a. `n` is the width in place of 8, up to 256, and `d` has `n / 2` numbers.
    wgmma_rs_m64nk32_s32_u8_u8[n] = "ptx.wgmma.rs.m64nNk32.s32.u8.u8" (d: numbers, a: numbers, b: number, adds: number) -> n;
    /// `tcgen05.alloc(dst: shared element, columns: 32..=512)`: effect, on sm_100a.
    tcgen05_alloc = "ptx.tcgen05.alloc" (dst: element, columns: immediate) -> 0;
    /// `tcgen05.dealloc(address: int32, columns: 32..=512)`: effect, on sm_100a.
    tcgen05_dealloc = "ptx.tcgen05.dealloc" (address: number, columns: immediate) -> 0;
    /// `tcgen05.commit(barrier: shared element)`: effect, on sm_100a.
    tcgen05_commit = "ptx.tcgen05.commit" (barrier: element) -> 0;
    /// `tcgen05.fence.before_thread_sync()`: effect, on sm_100a.
    tcgen05_fence_before_thread_sync = "ptx.tcgen05.fence.before_thread_sync" () -> 0;
    /// `tcgen05.fence.after_thread_sync()`: effect, on sm_100a.
    tcgen05_fence_after_thread_sync = "ptx.tcgen05.fence.after_thread_sync" () -> 0;
    /// `tcgen05.cp.x128x256b(address: int32, src: int64)`: effect, on sm_100a.
    tcgen05_cp_x128x256b = "ptx.tcgen05.cp.x128x256b" (address: number, src: number) -> 0;
    /// `tcgen05.cp.scales(address: int32, src: int64)`: effect, on sm_100a.
    tcgen05_cp_scales = "ptx.tcgen05.cp.scales" (address: number, src: number) -> 0;
    /// `tcgen05.mma.f16(d: int32, a: int64, b: int64, description: int32, adds: bool)`: effect, on sm_100a.
    tcgen05_mma_f16 = "ptx.tcgen05.mma.f16" (d: number, a: number, b: number, description: number, adds: number) -> 0;
    /// `tcgen05.mma.ts.f16(d: int32, a: int32, b: int64, description: int32, adds: bool)`: effect, on sm_100a.
    tcgen05_mma_ts_f16 = "ptx.tcgen05.mma.ts.f16" (d: number, a: number, b: number, description: number, adds: number) -> 0;
    /// `tcgen05.mma.f8f6f4(d: int32, a: int64, b: int64, description: int32, adds: bool)`: effect, on sm_100a.
    tcgen05_mma_f8f6f4 = "ptx.tcgen05.mma.f8f6f4" (d: number, a: number, b: number, description: number, adds: number) -> 0;
    /// `tcgen05.mma.ts.f8f6f4(d: int32, a: int32, b: int64, description: int32, adds: bool)`: effect, on sm_100a.
    tcgen05_mma_ts_f8f6f4 = "ptx.tcgen05.mma.ts.f8f6f4" (d: number, a: number, b: number, description: number, adds: number) -> 0;
    /// `tcgen05.mma.i8(d: int32, a: int64, b: int64, description: int32, adds: bool)`: effect, on sm_100a.
    tcgen05_mma_i8 = "ptx.tcgen05.mma.i8" (d: number, a: number, b: number, description: number, adds: number) -> 0;
    /// `tcgen05.mma.ts.i8(d: int32, a: int32, b: int64, description: int32, adds: bool)`: effect, on sm_100a.
    tcgen05_mma_ts_i8 = "ptx.tcgen05.mma.ts.i8" (d: number, a: number, b: number, description: number, adds: number) -> 0;
    /// `tcgen05.mma.mxf8f6f4(d: int32, a: int64, b: int64, description: int32, scale_a: int32, scale_b: int32, adds: bool)`: effect, on sm_100a.
    tcgen05_mma_mxf8f6f4 = "ptx.tcgen05.mma.mxf8f6f4" (d: number, a: number, b: number, description: number, scale_a: number, scale_b: number, adds: number) -> 0;
    /// `tcgen05.mma.mxf4(d: int32, a: int64, b: int64, description: int32, scale_a: int32, scale_b: int32, adds: bool)`: effect, on sm_100a.
    tcgen05_mma_mxf4 = "ptx.tcgen05.mma.mxf4" (d: number, a: number, b: number, description: number, scale_a: number, scale_b: number, adds: number) -> 0;
    /// `tcgen05.pair.alloc(dst: shared element, columns: 32..=512)`: effect, on sm_100a.
    tcgen05_pair_alloc = "ptx.tcgen05.pair.alloc" (dst: element, columns: immediate) -> 0;
    /// `tcgen05.pair.dealloc(address: int32, columns: 32..=512)`: effect, on sm_100a.
    tcgen05_pair_dealloc = "ptx.tcgen05.pair.dealloc" (address: number, columns: immediate) -> 0;
    /// `tcgen05.pair.commit(barrier: shared element, ranks: uint16)`: effect, on sm_100a.
    tcgen05_pair_commit = "ptx.tcgen05.pair.commit" (barrier: element, ranks: number) -> 0;
    /// `tcgen05.pair.cp.x128x256b(address: int32, src: int64)`: effect, on sm_100a.
    tcgen05_pair_cp_x128x256b = "ptx.tcgen05.pair.cp.x128x256b" (address: number, src: number) -> 0;
    /// `tcgen05.pair.cp.scales(address: int32, src: int64)`: effect, on sm_100a.
    tcgen05_pair_cp_scales = "ptx.tcgen05.pair.cp.scales" (address: number, src: number) -> 0;
    /// `tcgen05.pair.mma.f16(d: int32, a: int64, b: int64, description: int32, adds: bool)`: effect, on sm_100a.
    tcgen05_pair_mma_f16 = "ptx.tcgen05.pair.mma.f16" (d: number, a: number, b: number, description: number, adds: number) -> 0;
    /// `tcgen05.pair.mma.ts.f16(d: int32, a: int32, b: int64, description: int32, adds: bool)`: effect, on sm_100a.
    tcgen05_pair_mma_ts_f16 = "ptx.tcgen05.pair.mma.ts.f16" (d: number, a: number, b: number, description: number, adds: number) -> 0;
    /// `tcgen05.pair.mma.f8f6f4(d: int32, a: int64, b: int64, description: int32, adds: bool)`: effect, on sm_100a.
    tcgen05_pair_mma_f8f6f4 = "ptx.tcgen05.pair.mma.f8f6f4" (d: number, a: number, b: number, description: number, adds: number) -> 0;
    /// `tcgen05.pair.mma.ts.f8f6f4(d: int32, a: int32, b: int64, description: int32, adds: bool)`: effect, on sm_100a.
    tcgen05_pair_mma_ts_f8f6f4 = "ptx.tcgen05.pair.mma.ts.f8f6f4" (d: number, a: number, b: number, description: number, adds: number) -> 0;
    /// `tcgen05.pair.mma.i8(d: int32, a: int64, b: int64, description: int32, adds: bool)`: effect, on sm_100a.
    tcgen05_pair_mma_i8 = "ptx.tcgen05.pair.mma.i8" (d: number, a: number, b: number, description: number, adds: number) -> 0;
    /// `tcgen05.pair.mma.ts.i8(d: int32, a: int32, b: int64, description: int32, adds: bool)`: effect, on sm_100a.
    tcgen05_pair_mma_ts_i8 = "ptx.tcgen05.pair.mma.ts.i8" (d: number, a: number, b: number, description: number, adds: number) -> 0;
    /// `tcgen05.pair.mma.mxf8f6f4(d: int32, a: int64, b: int64, description: int32, scale_a: int32, scale_b: int32, adds: bool)`: effect, on sm_100a.
    tcgen05_pair_mma_mxf8f6f4 = "ptx.tcgen05.pair.mma.mxf8f6f4" (d: number, a: number, b: number, description: number, scale_a: number, scale_b: number, adds: number) -> 0;
    /// `tcgen05.pair.mma.mxf4(d: int32, a: int64, b: int64, description: int32, scale_a: int32, scale_b: int32, adds: bool)`: effect, on sm_100a.
    tcgen05_pair_mma_mxf4 = "ptx.tcgen05.pair.mma.mxf4" (d: number, a: number, b: number, description: number, scale_a: number, scale_b: number, adds: number) -> 0;
    /// `tcgen05.ld.x1(address: int32) -> float32`: effect, on sm_100a.
    tcgen05_ld_x1 = "ptx.tcgen05.ld.x1" (address: number) -> 1;
    /// `tcgen05.st.x1(address: int32, values: float32)`: effect, on sm_100a.
    tcgen05_st_x1 = "ptx.tcgen05.st.x1" (address: number, values: number) -> 0;
    /// `tcgen05.ld.x8(address: int32) -> float32x8`: effect, on sm_100a.
    tcgen05_ld_x8 = "ptx.tcgen05.ld.x8" (address: number) -> 8;
    /// `tcgen05.st.x8(address: int32, values: float32x8)`: effect, on sm_100a.
    tcgen05_st_x8 = "ptx.tcgen05.st.x8" (address: number, values: numbers) -> 0;
    /// `tcgen05.ld.x32(address: int32) -> float32x32`: effect, on sm_100a.
    tcgen05_ld_x32 = "ptx.tcgen05.ld.x32" (address: number) -> 32;
    /// `tcgen05.st.x32(address: int32, values: float32x32)`: effect, on sm_100a.
    tcgen05_st_x32 = "ptx.tcgen05.st.x32" (address: number, values: numbers) -> 0;
    /// `tcgen05.ld.x128(address: int32) -> float32x128`: effect, on sm_100a.
    tcgen05_ld_x128 = "ptx.tcgen05.ld.x128" (address: number) -> 128;
    /// `tcgen05.st.x128(address: int32, values: float32x128)`: effect, on sm_100a.
    tcgen05_st_x128 = "ptx.tcgen05.st.x128" (address: number, values: numbers) -> 0;
}
