// Generated: WAVETILE_BLESS=1 cargo test --test wavetile reference::
instructions! {
    /// `s_setprio(priority: 0..=3)`: hint, on all.
    s_setprio = "rocm.s_setprio" (priority: immediate) -> 0;
    /// `s_sleep(count: 0..=127)`: hint, on all.
    s_sleep = "rocm.s_sleep" (count: immediate) -> 0;
    /// `sched_barrier(mask: 0..=2047)`: hint, on all.
    sched_barrier = "rocm.sched_barrier" (mask: immediate) -> 0;
    /// `sched_group_barrier(mask: 1..=2047, size: 1..=256, group: 0..=15)`: hint, on all.
    sched_group_barrier = "rocm.sched_group_barrier" (mask: immediate, size: immediate, group: immediate) -> 0;
    /// `s_barrier()`: effect, on all.
    s_barrier = "rocm.s_barrier" () -> 0;
    /// `wait_lds(pending: 0..=15)`: wait, on all.
    wait_lds = "rocm.wait_lds" (pending: immediate) -> 0;
    /// `wait_global(pending: 0..=63)`: wait, on gfx90a gfx942 gfx950.
    wait_global = "rocm.wait_global" (pending: immediate) -> 0;
    /// `readfirstlane(value: int32) -> int32`: effect, on all.
    readfirstlane = "rocm.readfirstlane" (value: number) -> 1;
    /// `readlane(value: int32, lane: int32) -> int32`: effect, on all.
    readlane = "rocm.readlane" (value: number, lane: number) -> 1;
    /// `ds_swizzle(value: int32, pattern: 0..=33023) -> int32`: effect, on all.
    ds_swizzle = "rocm.ds_swizzle" (value: number, pattern: immediate) -> 1;
    /// `ds_bpermute(address: int32, value: int32) -> int32`: effect, on all.
    ds_bpermute = "rocm.ds_bpermute" (address: number, value: number) -> 1;
    /// `dpp(old: int32, value: int32, control: 0..=367, row_mask: 0..=15, bank_mask: 0..=15) -> int32`: effect, on all.
    dpp = "rocm.dpp" (old: number, value: number, control: immediate, row_mask: immediate, bank_mask: immediate) -> 1;
    /// `permlane16(old: int32, value: int32, low: 0..=4294967295, high: 0..=4294967295) -> int32`: effect, on gfx1100 gfx1101 gfx1102 gfx1150 gfx1151 gfx1200 gfx1201.
    permlane16 = "rocm.permlane16" (old: number, value: number, low: immediate, high: immediate) -> 1;
    /// `permlanex16(old: int32, value: int32, low: 0..=4294967295, high: 0..=4294967295) -> int32`: effect, on gfx1100 gfx1101 gfx1102 gfx1150 gfx1151 gfx1200 gfx1201.
    permlanex16 = "rocm.permlanex16" (old: number, value: number, low: immediate, high: immediate) -> 1;
    /// `permlane16_swap(a: int32, b: int32) -> int32, int32`: effect, on gfx950.
    permlane16_swap = "rocm.permlane16_swap" (a: number, b: number) -> 2;
    /// `permlane32_swap(a: int32, b: int32) -> int32, int32`: effect, on gfx950.
    permlane32_swap = "rocm.permlane32_swap" (a: number, b: number) -> 2;
    /// `buffer_load_lds_b32(base: tensor element, size: int32, offset: int32, to: shared element)`: effect, on gfx90a gfx942 gfx950.
    buffer_load_lds_b32 = "rocm.buffer_load_lds_b32" (base: element, size: number, offset: number, to: element) -> 0;
    /// `buffer_load_lds_b128(base: tensor element, size: int32, offset: int32, to: shared element)`: effect, on gfx950.
    buffer_load_lds_b128 = "rocm.buffer_load_lds_b128" (base: element, size: number, offset: number, to: element) -> 0;
    /// `buffer_load_b32(base: tensor element, size: int32, offset: int32) -> uint32`: effect, on all.
    buffer_load_b32 = "rocm.buffer_load_b32" (base: element, size: number, offset: number) -> 1;
    /// `buffer_store_b32(base: tensor element, size: int32, offset: int32, words: uint32)`: effect, on all.
    buffer_store_b32 = "rocm.buffer_store_b32" (base: element, size: number, offset: number, words: number) -> 0;
    /// `buffer_load_b64(base: tensor element, size: int32, offset: int32) -> uint32x2`: effect, on all.
    buffer_load_b64 = "rocm.buffer_load_b64" (base: element, size: number, offset: number) -> 2;
    /// `buffer_store_b64(base: tensor element, size: int32, offset: int32, words: uint32x2)`: effect, on all.
    buffer_store_b64 = "rocm.buffer_store_b64" (base: element, size: number, offset: number, words: numbers) -> 0;
    /// `buffer_load_b128(base: tensor element, size: int32, offset: int32) -> uint32x4`: effect, on all.
    buffer_load_b128 = "rocm.buffer_load_b128" (base: element, size: number, offset: number) -> 4;
    /// `buffer_store_b128(base: tensor element, size: int32, offset: int32, words: uint32x4)`: effect, on all.
    buffer_store_b128 = "rocm.buffer_store_b128" (base: element, size: number, offset: number, words: numbers) -> 0;
    /// `ds_read_tr.float16(from: shared element) -> float16x4`: effect, on gfx950.
    ds_read_tr_float16 = "rocm.ds_read_tr.float16" (from: element) -> 4;
    /// `ds_read_tr.bfloat16(from: shared element) -> bfloat16x4`: effect, on gfx950.
    ds_read_tr_bfloat16 = "rocm.ds_read_tr.bfloat16" (from: element) -> 4;
    /// `ds_read_tr.int8(from: shared element) -> int8x8`: effect, on gfx950.
    ds_read_tr_int8 = "rocm.ds_read_tr.int8" (from: element) -> 8;
    /// `ds_read_tr.float8_e4m3fn(from: shared element) -> float8_e4m3fnx8`: effect, on gfx950.
    ds_read_tr_float8_e4m3fn = "rocm.ds_read_tr.float8_e4m3fn" (from: element) -> 8;
    /// `ds_read_tr.float8_e5m2(from: shared element) -> float8_e5m2x8`: effect, on gfx950.
    ds_read_tr_float8_e5m2 = "rocm.ds_read_tr.float8_e5m2" (from: element) -> 8;
    /// `v_perm(high: uint32, low: uint32, selector: uint32) -> uint32`: pure, on all.
    v_perm = "rocm.v_perm" (high: number, low: number, selector: number) -> 1;
    /// `v_dot2_f32_f16(a: float16x2, b: float16x2, c: float32) -> float32`: pure, on all.
    v_dot2_f32_f16 = "rocm.v_dot2_f32_f16" (a: numbers, b: numbers, c: number) -> 1;
    /// `v_pk_fma_f16(a: float16x2, b: float16x2, c: float16x2) -> float16x2`: pure, on all.
    v_pk_fma_f16 = "rocm.v_pk_fma_f16" (a: numbers, b: numbers, c: numbers) -> 2;
    /// `v_pk_fma_f32(a: float32x2, b: float32x2, c: float32x2) -> float32x2`: pure, on gfx90a gfx942 gfx950.
    v_pk_fma_f32 = "rocm.v_pk_fma_f32" (a: numbers, b: numbers, c: numbers) -> 2;
    /// `mfma_f32_16x16x32_f16(a: float16x8, b: float16x8, c: float32x4) -> float32x4`: effect, on gfx950.
    mfma_f32_16x16x32_f16 = "rocm.mfma_f32_16x16x32_f16" (a: numbers, b: numbers, c: numbers) -> 4;
    /// `mfma_f32_16x16x32_bf16(a: bfloat16x8, b: bfloat16x8, c: float32x4) -> float32x4`: effect, on gfx950.
    mfma_f32_16x16x32_bf16 = "rocm.mfma_f32_16x16x32_bf16" (a: numbers, b: numbers, c: numbers) -> 4;
    /// `mfma_i32_16x16x64_i8(a: int8x16, b: int8x16, c: int32x4) -> int32x4`: effect, on gfx950.
    mfma_i32_16x16x64_i8 = "rocm.mfma_i32_16x16x64_i8" (a: numbers, b: numbers, c: numbers) -> 4;
    /// `mfma_f32_16x16x16_f16(a: float16x4, b: float16x4, c: float32x4) -> float32x4`: effect, on gfx90a gfx942 gfx950.
    mfma_f32_16x16x16_f16 = "rocm.mfma_f32_16x16x16_f16" (a: numbers, b: numbers, c: numbers) -> 4;
    /// `mfma_f32_16x16x16_bf16(a: bfloat16x4, b: bfloat16x4, c: float32x4) -> float32x4`: effect, on gfx90a gfx942 gfx950.
    mfma_f32_16x16x16_bf16 = "rocm.mfma_f32_16x16x16_bf16" (a: numbers, b: numbers, c: numbers) -> 4;
    /// `mfma_f32_16x16x4_f32(a: float32, b: float32, c: float32x4) -> float32x4`: effect, on gfx90a gfx942 gfx950.
    mfma_f32_16x16x4_f32 = "rocm.mfma_f32_16x16x4_f32" (a: number, b: number, c: numbers) -> 4;
    /// `mfma_i32_16x16x32_i8(a: int8x8, b: int8x8, c: int32x4) -> int32x4`: effect, on gfx942 gfx950.
    mfma_i32_16x16x32_i8 = "rocm.mfma_i32_16x16x32_i8" (a: numbers, b: numbers, c: numbers) -> 4;
    /// `mfma_i32_16x16x16_i8(a: int8x4, b: int8x4, c: int32x4) -> int32x4`: effect, on gfx90a.
    mfma_i32_16x16x16_i8 = "rocm.mfma_i32_16x16x16_i8" (a: numbers, b: numbers, c: numbers) -> 4;
    /// `mfma_f32_16x16x32_fp8_fp8(a: float8_e4m3fnuzx8, b: float8_e4m3fnuzx8, c: float32x4) -> float32x4`: effect, on gfx942. `mfma_f32_16x16x32_fp8_fp8(a: float8_e4m3fnx8, b: float8_e4m3fnx8, c: float32x4) -> float32x4`: effect, on gfx950.
    mfma_f32_16x16x32_fp8_fp8 = "rocm.mfma_f32_16x16x32_fp8_fp8" (a: numbers, b: numbers, c: numbers) -> 4;
    /// `mfma_f32_16x16x32_fp8_bf8(a: float8_e4m3fnuzx8, b: float8_e5m2fnuzx8, c: float32x4) -> float32x4`: effect, on gfx942. `mfma_f32_16x16x32_fp8_bf8(a: float8_e4m3fnx8, b: float8_e5m2x8, c: float32x4) -> float32x4`: effect, on gfx950.
    mfma_f32_16x16x32_fp8_bf8 = "rocm.mfma_f32_16x16x32_fp8_bf8" (a: numbers, b: numbers, c: numbers) -> 4;
    /// `mfma_f32_16x16x32_bf8_fp8(a: float8_e5m2fnuzx8, b: float8_e4m3fnuzx8, c: float32x4) -> float32x4`: effect, on gfx942. `mfma_f32_16x16x32_bf8_fp8(a: float8_e5m2x8, b: float8_e4m3fnx8, c: float32x4) -> float32x4`: effect, on gfx950.
    mfma_f32_16x16x32_bf8_fp8 = "rocm.mfma_f32_16x16x32_bf8_fp8" (a: numbers, b: numbers, c: numbers) -> 4;
    /// `mfma_f32_16x16x32_bf8_bf8(a: float8_e5m2fnuzx8, b: float8_e5m2fnuzx8, c: float32x4) -> float32x4`: effect, on gfx942. `mfma_f32_16x16x32_bf8_bf8(a: float8_e5m2x8, b: float8_e5m2x8, c: float32x4) -> float32x4`: effect, on gfx950.
    mfma_f32_16x16x32_bf8_bf8 = "rocm.mfma_f32_16x16x32_bf8_bf8" (a: numbers, b: numbers, c: numbers) -> 4;
    /// `mfma_f32_32x32x16_f16(a: float16x8, b: float16x8, c: float32x16) -> float32x16`: effect, on gfx950.
    mfma_f32_32x32x16_f16 = "rocm.mfma_f32_32x32x16_f16" (a: numbers, b: numbers, c: numbers) -> 16;
    /// `mfma_f32_32x32x16_bf16(a: bfloat16x8, b: bfloat16x8, c: float32x16) -> float32x16`: effect, on gfx950.
    mfma_f32_32x32x16_bf16 = "rocm.mfma_f32_32x32x16_bf16" (a: numbers, b: numbers, c: numbers) -> 16;
    /// `mfma_i32_32x32x32_i8(a: int8x16, b: int8x16, c: int32x16) -> int32x16`: effect, on gfx950.
    mfma_i32_32x32x32_i8 = "rocm.mfma_i32_32x32x32_i8" (a: numbers, b: numbers, c: numbers) -> 16;
    /// `mfma_f32_32x32x8_f16(a: float16x4, b: float16x4, c: float32x16) -> float32x16`: effect, on gfx90a gfx942 gfx950.
    mfma_f32_32x32x8_f16 = "rocm.mfma_f32_32x32x8_f16" (a: numbers, b: numbers, c: numbers) -> 16;
    /// `mfma_f32_32x32x8_bf16(a: bfloat16x4, b: bfloat16x4, c: float32x16) -> float32x16`: effect, on gfx90a gfx942 gfx950.
    mfma_f32_32x32x8_bf16 = "rocm.mfma_f32_32x32x8_bf16" (a: numbers, b: numbers, c: numbers) -> 16;
    /// `mfma_f32_32x32x2_f32(a: float32, b: float32, c: float32x16) -> float32x16`: effect, on gfx90a gfx942 gfx950.
    mfma_f32_32x32x2_f32 = "rocm.mfma_f32_32x32x2_f32" (a: number, b: number, c: numbers) -> 16;
    /// `mfma_i32_32x32x16_i8(a: int8x8, b: int8x8, c: int32x16) -> int32x16`: effect, on gfx942 gfx950.
    mfma_i32_32x32x16_i8 = "rocm.mfma_i32_32x32x16_i8" (a: numbers, b: numbers, c: numbers) -> 16;
    /// `mfma_i32_32x32x8_i8(a: int8x4, b: int8x4, c: int32x16) -> int32x16`: effect, on gfx90a.
    mfma_i32_32x32x8_i8 = "rocm.mfma_i32_32x32x8_i8" (a: numbers, b: numbers, c: numbers) -> 16;
    /// `mfma_f32_32x32x16_fp8_fp8(a: float8_e4m3fnuzx8, b: float8_e4m3fnuzx8, c: float32x16) -> float32x16`: effect, on gfx942. `mfma_f32_32x32x16_fp8_fp8(a: float8_e4m3fnx8, b: float8_e4m3fnx8, c: float32x16) -> float32x16`: effect, on gfx950.
    mfma_f32_32x32x16_fp8_fp8 = "rocm.mfma_f32_32x32x16_fp8_fp8" (a: numbers, b: numbers, c: numbers) -> 16;
    /// `mfma_f32_32x32x16_fp8_bf8(a: float8_e4m3fnuzx8, b: float8_e5m2fnuzx8, c: float32x16) -> float32x16`: effect, on gfx942. `mfma_f32_32x32x16_fp8_bf8(a: float8_e4m3fnx8, b: float8_e5m2x8, c: float32x16) -> float32x16`: effect, on gfx950.
    mfma_f32_32x32x16_fp8_bf8 = "rocm.mfma_f32_32x32x16_fp8_bf8" (a: numbers, b: numbers, c: numbers) -> 16;
    /// `mfma_f32_32x32x16_bf8_fp8(a: float8_e5m2fnuzx8, b: float8_e4m3fnuzx8, c: float32x16) -> float32x16`: effect, on gfx942. `mfma_f32_32x32x16_bf8_fp8(a: float8_e5m2x8, b: float8_e4m3fnx8, c: float32x16) -> float32x16`: effect, on gfx950.
    mfma_f32_32x32x16_bf8_fp8 = "rocm.mfma_f32_32x32x16_bf8_fp8" (a: numbers, b: numbers, c: numbers) -> 16;
    /// `mfma_f32_32x32x16_bf8_bf8(a: float8_e5m2fnuzx8, b: float8_e5m2fnuzx8, c: float32x16) -> float32x16`: effect, on gfx942. `mfma_f32_32x32x16_bf8_bf8(a: float8_e5m2x8, b: float8_e5m2x8, c: float32x16) -> float32x16`: effect, on gfx950.
    mfma_f32_32x32x16_bf8_bf8 = "rocm.mfma_f32_32x32x16_bf8_bf8" (a: numbers, b: numbers, c: numbers) -> 16;
    /// `mfma_f64_16x16x4_f64(a: float64, b: float64, c: float64x4) -> float64x4`: effect, on gfx90a gfx942 gfx950.
    mfma_f64_16x16x4_f64 = "rocm.mfma_f64_16x16x4_f64" (a: number, b: number, c: numbers) -> 4;
    /// `mfma_scale_f32_16x16x128_f8f6f4.float8_e4m3fn.float8_e4m3fn(a: float8_e4m3fnx32, b: float8_e4m3fnx32, c: float32x4, scale_a: int32, scale_b: int32) -> float32x4`: effect, on gfx950.
    mfma_scale_f32_16x16x128_f8f6f4_float8_e4m3fn_float8_e4m3fn = "rocm.mfma_scale_f32_16x16x128_f8f6f4.float8_e4m3fn.float8_e4m3fn" (a: numbers, b: numbers, c: numbers, scale_a: number, scale_b: number) -> 4;
    /// `mfma_scale_f32_16x16x128_f8f6f4.float8_e4m3fn.float8_e5m2(a: float8_e4m3fnx32, b: float8_e5m2x32, c: float32x4, scale_a: int32, scale_b: int32) -> float32x4`: effect, on gfx950.
    mfma_scale_f32_16x16x128_f8f6f4_float8_e4m3fn_float8_e5m2 = "rocm.mfma_scale_f32_16x16x128_f8f6f4.float8_e4m3fn.float8_e5m2" (a: numbers, b: numbers, c: numbers, scale_a: number, scale_b: number) -> 4;
    /// `mfma_scale_f32_16x16x128_f8f6f4.float8_e4m3fn.float4_e2m1fn(a: float8_e4m3fnx32, b: float4_e2m1fnx32, c: float32x4, scale_a: int32, scale_b: int32) -> float32x4`: effect, on gfx950.
    mfma_scale_f32_16x16x128_f8f6f4_float8_e4m3fn_float4_e2m1fn = "rocm.mfma_scale_f32_16x16x128_f8f6f4.float8_e4m3fn.float4_e2m1fn" (a: numbers, b: numbers, c: numbers, scale_a: number, scale_b: number) -> 4;
    /// `mfma_scale_f32_16x16x128_f8f6f4.float8_e5m2.float8_e4m3fn(a: float8_e5m2x32, b: float8_e4m3fnx32, c: float32x4, scale_a: int32, scale_b: int32) -> float32x4`: effect, on gfx950.
    mfma_scale_f32_16x16x128_f8f6f4_float8_e5m2_float8_e4m3fn = "rocm.mfma_scale_f32_16x16x128_f8f6f4.float8_e5m2.float8_e4m3fn" (a: numbers, b: numbers, c: numbers, scale_a: number, scale_b: number) -> 4;
    /// `mfma_scale_f32_16x16x128_f8f6f4.float8_e5m2.float8_e5m2(a: float8_e5m2x32, b: float8_e5m2x32, c: float32x4, scale_a: int32, scale_b: int32) -> float32x4`: effect, on gfx950.
    mfma_scale_f32_16x16x128_f8f6f4_float8_e5m2_float8_e5m2 = "rocm.mfma_scale_f32_16x16x128_f8f6f4.float8_e5m2.float8_e5m2" (a: numbers, b: numbers, c: numbers, scale_a: number, scale_b: number) -> 4;
    /// `mfma_scale_f32_16x16x128_f8f6f4.float8_e5m2.float4_e2m1fn(a: float8_e5m2x32, b: float4_e2m1fnx32, c: float32x4, scale_a: int32, scale_b: int32) -> float32x4`: effect, on gfx950.
    mfma_scale_f32_16x16x128_f8f6f4_float8_e5m2_float4_e2m1fn = "rocm.mfma_scale_f32_16x16x128_f8f6f4.float8_e5m2.float4_e2m1fn" (a: numbers, b: numbers, c: numbers, scale_a: number, scale_b: number) -> 4;
    /// `mfma_scale_f32_16x16x128_f8f6f4.float4_e2m1fn.float8_e4m3fn(a: float4_e2m1fnx32, b: float8_e4m3fnx32, c: float32x4, scale_a: int32, scale_b: int32) -> float32x4`: effect, on gfx950.
    mfma_scale_f32_16x16x128_f8f6f4_float4_e2m1fn_float8_e4m3fn = "rocm.mfma_scale_f32_16x16x128_f8f6f4.float4_e2m1fn.float8_e4m3fn" (a: numbers, b: numbers, c: numbers, scale_a: number, scale_b: number) -> 4;
    /// `mfma_scale_f32_16x16x128_f8f6f4.float4_e2m1fn.float8_e5m2(a: float4_e2m1fnx32, b: float8_e5m2x32, c: float32x4, scale_a: int32, scale_b: int32) -> float32x4`: effect, on gfx950.
    mfma_scale_f32_16x16x128_f8f6f4_float4_e2m1fn_float8_e5m2 = "rocm.mfma_scale_f32_16x16x128_f8f6f4.float4_e2m1fn.float8_e5m2" (a: numbers, b: numbers, c: numbers, scale_a: number, scale_b: number) -> 4;
    /// `mfma_scale_f32_16x16x128_f8f6f4.float4_e2m1fn.float4_e2m1fn(a: float4_e2m1fnx32, b: float4_e2m1fnx32, c: float32x4, scale_a: int32, scale_b: int32) -> float32x4`: effect, on gfx950.
    mfma_scale_f32_16x16x128_f8f6f4_float4_e2m1fn_float4_e2m1fn = "rocm.mfma_scale_f32_16x16x128_f8f6f4.float4_e2m1fn.float4_e2m1fn" (a: numbers, b: numbers, c: numbers, scale_a: number, scale_b: number) -> 4;
    /// `wmma_f32_16x16x16_f16(a: float16x16, b: float16x16, c: float32x8) -> float32x8`: effect, on gfx1100 gfx1101 gfx1102 gfx1150 gfx1151. `wmma_f32_16x16x16_f16(a: float16x8, b: float16x8, c: float32x8) -> float32x8`: effect, on gfx1200 gfx1201.
    wmma_f32_16x16x16_f16 = "rocm.wmma_f32_16x16x16_f16" (a: numbers, b: numbers, c: numbers) -> 8;
    /// `wmma_f32_16x16x16_bf16(a: bfloat16x16, b: bfloat16x16, c: float32x8) -> float32x8`: effect, on gfx1100 gfx1101 gfx1102 gfx1150 gfx1151. `wmma_f32_16x16x16_bf16(a: bfloat16x8, b: bfloat16x8, c: float32x8) -> float32x8`: effect, on gfx1200 gfx1201.
    wmma_f32_16x16x16_bf16 = "rocm.wmma_f32_16x16x16_bf16" (a: numbers, b: numbers, c: numbers) -> 8;
    /// `wmma_f32_16x16x16_fp8_fp8(a: float8_e4m3fnx8, b: float8_e4m3fnx8, c: float32x8) -> float32x8`: effect, on gfx1200 gfx1201.
    wmma_f32_16x16x16_fp8_fp8 = "rocm.wmma_f32_16x16x16_fp8_fp8" (a: numbers, b: numbers, c: numbers) -> 8;
    /// `wmma_f32_16x16x16_fp8_bf8(a: float8_e4m3fnx8, b: float8_e5m2x8, c: float32x8) -> float32x8`: effect, on gfx1200 gfx1201.
    wmma_f32_16x16x16_fp8_bf8 = "rocm.wmma_f32_16x16x16_fp8_bf8" (a: numbers, b: numbers, c: numbers) -> 8;
    /// `wmma_f32_16x16x16_bf8_fp8(a: float8_e5m2x8, b: float8_e4m3fnx8, c: float32x8) -> float32x8`: effect, on gfx1200 gfx1201.
    wmma_f32_16x16x16_bf8_fp8 = "rocm.wmma_f32_16x16x16_bf8_fp8" (a: numbers, b: numbers, c: numbers) -> 8;
    /// `wmma_f32_16x16x16_bf8_bf8(a: float8_e5m2x8, b: float8_e5m2x8, c: float32x8) -> float32x8`: effect, on gfx1200 gfx1201.
    wmma_f32_16x16x16_bf8_bf8 = "rocm.wmma_f32_16x16x16_bf8_bf8" (a: numbers, b: numbers, c: numbers) -> 8;
    /// `wmma_i32_16x16x16_iu8.int8.int8(a: int8x16, b: int8x16, c: int32x8) -> int32x8`: effect, on gfx1100 gfx1101 gfx1102 gfx1150 gfx1151. `wmma_i32_16x16x16_iu8.int8.int8(a: int8x8, b: int8x8, c: int32x8) -> int32x8`: effect, on gfx1200 gfx1201.
    wmma_i32_16x16x16_iu8_int8_int8 = "rocm.wmma_i32_16x16x16_iu8.int8.int8" (a: numbers, b: numbers, c: numbers) -> 8;
    /// `wmma_i32_16x16x16_iu8.int8.uint8(a: int8x16, b: uint8x16, c: int32x8) -> int32x8`: effect, on gfx1100 gfx1101 gfx1102 gfx1150 gfx1151. `wmma_i32_16x16x16_iu8.int8.uint8(a: int8x8, b: uint8x8, c: int32x8) -> int32x8`: effect, on gfx1200 gfx1201.
    wmma_i32_16x16x16_iu8_int8_uint8 = "rocm.wmma_i32_16x16x16_iu8.int8.uint8" (a: numbers, b: numbers, c: numbers) -> 8;
    /// `wmma_i32_16x16x16_iu8.uint8.int8(a: uint8x16, b: int8x16, c: int32x8) -> int32x8`: effect, on gfx1100 gfx1101 gfx1102 gfx1150 gfx1151. `wmma_i32_16x16x16_iu8.uint8.int8(a: uint8x8, b: int8x8, c: int32x8) -> int32x8`: effect, on gfx1200 gfx1201.
    wmma_i32_16x16x16_iu8_uint8_int8 = "rocm.wmma_i32_16x16x16_iu8.uint8.int8" (a: numbers, b: numbers, c: numbers) -> 8;
    /// `wmma_i32_16x16x16_iu8.uint8.uint8(a: uint8x16, b: uint8x16, c: int32x8) -> int32x8`: effect, on gfx1100 gfx1101 gfx1102 gfx1150 gfx1151. `wmma_i32_16x16x16_iu8.uint8.uint8(a: uint8x8, b: uint8x8, c: int32x8) -> int32x8`: effect, on gfx1200 gfx1201.
    wmma_i32_16x16x16_iu8_uint8_uint8 = "rocm.wmma_i32_16x16x16_iu8.uint8.uint8" (a: numbers, b: numbers, c: numbers) -> 8;
}
