// What fast kernels use of the hardware, besides matrices and conversions. intrinsics.py has the inputs, the
// results and the processors of each. Each runs as two workgroups of 128 threads.
#include "prelude.h"

#define BITS(value) __builtin_astype(value, uint)
#define WHOLE(pointer, bytes) __builtin_amdgcn_make_buffer_rsrc(pointer, 0, bytes, RAW_BUFFER)
typedef VECTOR(__bf16, 2) bfloat2;

// Every lane ends with the wave's result.
#define MOVED(value, control) __builtin_amdgcn_update_dpp(0.0f, value, control, 15, 15, 1)
#define LANE_OF(value, lane) __builtin_astype(__builtin_amdgcn_readlane(BITS(value), lane), float)
#define BUTTERFLY(name, join, identity)                                                                \
  static float name##_of_rows(float v) {                                                               \
    v = join(v, MOVED(v, 0xb1)), v = join(v, MOVED(v, 0x4e)), v = join(v, MOVED(v, 0x141));            \
    return join(v, MOVED(v, 0x140));                                                                   \
  }                                                                                                    \
  static float name##_by_rotation(float v) {                                                           \
    v = join(v, MOVED(v, 0x128)), v = join(v, MOVED(v, 0x124)), v = join(v, MOVED(v, 0x122));          \
    return join(v, MOVED(v, 0x121));                                                                   \
  }                                                                                                    \
  static float name##_of_wave(float v) { ACROSS_ROWS(join, identity) }
#if defined(__gfx950__)
#define SWAPPED(join, size)                                                                            \
  { uint2 two = __builtin_amdgcn_permlane##size##_swap(BITS(v), BITS(v), 0, 0);                        \
    v = join(__builtin_astype(two.x, float), __builtin_astype(two.y, float)); }
#define ACROSS_ROWS(join, identity) SWAPPED(join, 16) SWAPPED(join, 32) return v;
#elif defined(__GFX9__)
#define ACROSS_ROWS(join, identity)                                                                    \
  v = join(v, __builtin_amdgcn_update_dpp(identity, v, 0x142, 10, 15, 0));                             \
  v = join(v, __builtin_amdgcn_update_dpp(identity, v, 0x143, 12, 15, 0));                             \
  return LANE_OF(v, 63);
#else
#define ACROSS_ROWS(join, identity)                                                                    \
  v = join(v, __builtin_astype(__builtin_amdgcn_permlanex16(BITS(v), BITS(v), -1, -1, 1, 0), float));  \
  if (__builtin_amdgcn_wavefrontsize() == 64)                                                          \
    v = join(v, __builtin_astype(__builtin_amdgcn_permlane64(BITS(v)), float));                        \
  return v;
#endif
#define PLUS(a, b) ((a) + (b))
BUTTERFLY(sum, PLUS, -0.0f) BUTTERFLY(peak, __builtin_fmaxf, -__builtin_inff())
BUTTERFLY(least, __builtin_fminf, __builtin_inff())

kernel void wave_reductions(global float *x, global float *out) {
  float v = x[ITEM];
  __builtin_amdgcn_s_setprio(1);
  ROW(0) = sum_of_wave(sum_of_rows(v)), ROW(1) = peak_of_wave(peak_by_rotation(v));
  __builtin_amdgcn_s_setprio(0);
  __builtin_amdgcn_s_sleep(1);
  __asm volatile("v_nop");
  ROW(2) = least_of_wave(least_of_rows(v)), ROW(3) = sum_by_rotation(v);
}

#ifdef __gfx950__
kernel void swaps_of_rows(global uint *x, global uint *y, global uint *out) {
  uint2 near = __builtin_amdgcn_permlane16_swap(x[ITEM], y[ITEM], 0, 0);
  uint2 far = __builtin_amdgcn_permlane32_swap(x[ITEM], y[ITEM], 0, 0);
  ROW(0) = near.x, ROW(1) = near.y, ROW(2) = far.x, ROW(3) = far.y;
}

kernel void random_bits(global uint *x, global uint *out) { out[ITEM] = __builtin_amdgcn_prng_b32(x[ITEM]); }

// Each 16 lanes read the rows of a block that is 16 elements wide, and get its columns.
#define TRANSPOSED(bits, suffix, type)                                                                 \
  kernel void transposed_##bits(global type *x, global type *out) {                                    \
    local type shared[128];                                                                            \
    shared[THREAD] = x[ITEM];                                                                          \
    meet();                                                                                            \
    out[ITEM] = __builtin_amdgcn_ds_read_tr##bits##_b64_##suffix(&shared[THREAD ^ 64]);                \
  }
TRANSPOSED(16, v4i16, short4) TRANSPOSED(8, v2i32, int2) TRANSPOSED(4, v2i32, int2)
#endif

#ifndef __GFX9__
kernel void selected_lanes(global uint *x, global uint *out) {
  uint value = x[ITEM];
  ROW(0) = __builtin_amdgcn_permlane16(value, value, 0x67452301, 0xefcdab89, 0, 1);
  ROW(1) = __builtin_amdgcn_permlanex16(value, value, 0x76543210, 0xfedcba98, 1, 1);
  ROW(2) = value + __builtin_amdgcn_update_dpp(0u, value, 0x168, 15, 15, 1);
  ROW(3) = __builtin_amdgcn_update_dpp(0u, value, 0x155, 15, 15, 1);
}
#endif

#ifdef __GFX9__
// A lane that is out of range puts zeros in the LDS. Every third is masked, and the last run off the end.
#define DIRECT(size, type)                                                                             \
  kernel void direct_##size(global type *x, global type *out, int uniform) {                           \
    local type shared[3][128];                                                                         \
    uint first = __builtin_amdgcn_readfirstlane(THREAD & 64), at = THREAD % 3 ? ITEM * size : 1u << 31; \
    __builtin_amdgcn_raw_ptr_buffer_load_lds(WHOLE(x, 250 * size), &shared[0][first], size, at, 0, 0, 0); \
    __builtin_amdgcn_raw_ptr_buffer_load_lds(WHOLE(x, 512 * size), &shared[0][first], size, at, uniform * size, 128 * size, 2); \
    __builtin_amdgcn_global_load_lds(x + (ITEM ^ 5), &shared[2][first], size, 0, 0);                   \
    __builtin_amdgcn_s_waitcnt(0);                                                                     \
    meet();                                                                                            \
    for (int row = 0; row < 3; row++) ROW(row) = shared[row][127 - THREAD];                            \
  }
DIRECT(4, uint)
#ifdef __gfx950__
DIRECT(16, uint4)
#endif
#endif

#ifdef __GFX12__
// Work lies between arriving at the barrier and waiting there.
kernel void split_barrier(global uint *x, global uint *out) {
  local uint shared[128];
  shared[THREAD] = x[ITEM];
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
  __builtin_amdgcn_s_barrier_signal(-1);
  uint own = 3 * x[ITEM ^ 1];
  __builtin_amdgcn_s_barrier_wait(-1);
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
  out[ITEM] = own + shared[127 - THREAD];
}

kernel void dots_of_bytes(global uint *x, global uint *y, global float *out) {
  ROW(0) = __builtin_amdgcn_dot4_f32_fp8_fp8(x[ITEM], x[ITEM], 1), ROW(1) = __builtin_amdgcn_dot4_f32_fp8_bf8(x[ITEM], y[ITEM], 1);
  ROW(2) = __builtin_amdgcn_dot4_f32_bf8_fp8(y[ITEM], x[ITEM], 1), ROW(3) = __builtin_amdgcn_dot4_f32_bf8_bf8(y[ITEM], y[ITEM], 1);
}
#endif

// The values are small integers, so nothing is rounded.
#define PACKED(type)                                                                                   \
  kernel void packed_##type(global type##2 *x, global type##2 *out, type##2 uniform) {                 \
    type##2 a = x[ITEM], b = x[256 + ITEM], c = x[512 + ITEM];                                         \
    ROW(0) = a + b, ROW(1) = a - b.yx, ROW(2) = a.xx * b, ROW(3) = __builtin_elementwise_fma(a, b.yy, -c); \
    ROW(4) = __builtin_elementwise_fma(c, uniform, (type##2)2), ROW(5) = (type##2){a.y, c.x} * (type)0.5f; \
    ROW(6) = __builtin_elementwise_maxnum(__builtin_elementwise_maxnum(a, b), c);                      \
    ROW(7) = __builtin_elementwise_minnum(__builtin_elementwise_minnum(a, b), c.yx);                   \
    ROW(8) = __builtin_elementwise_maximum(__builtin_elementwise_maximum(b, c), -a);                   \
    ROW(9) = __builtin_elementwise_minimum(__builtin_elementwise_minimum(b, c), -a);                   \
    ROW(10) = __builtin_fmaxf(__builtin_fmaxf(a.x, c.y), b.y), ROW(11) = (type##2){b.y, c.x};          \
  }
PACKED(float) PACKED(half)

kernel void bfloats(global float2 *x, global bfloat2 *y, global bfloat2 *out, global float2 *wide) {
  bfloat2 a = y[ITEM], b = y[256 + ITEM];
  ROW(0) = __builtin_convertvector(x[ITEM], bfloat2), ROW(1) = a + b, ROW(2) = a * b;
  ROW(3) = (bfloat2){(__bf16)x[ITEM].y, a.x};
  wide[ITEM] = __builtin_convertvector(a, float2);
}

// Each cache policy that a buffer access can have, and the non-temporal forms of global ones.
#define POLICY(row, policy)                                                                            \
  __builtin_amdgcn_raw_buffer_store_b128(                                                              \
      __builtin_amdgcn_raw_buffer_load_b128(WHOLE(x, 4096), 16 * ITEM, 0, (policy) & POLICIES) + row,  \
      WHOLE(out, 1 << 20), 16 * (256 * row + ITEM), 0, (policy) & POLICIES);
#if defined(__GFX12__)
#define POLICIES 31
#elif defined(__GFX11__)
#define POLICIES 7
#elif defined(__gfx90a__)
#define POLICIES 3
#else
#define POLICIES 19
#endif
kernel void cache_policies(global uint4 *x, global uint4 *out) {
  POLICY(0, 1) POLICY(1, 2) POLICY(2, 3) POLICY(3, 4) POLICY(4, 5) POLICY(5, 6) POLICY(6, 8) POLICY(7, 16) POLICY(8, 27)
  __builtin_nontemporal_store(__builtin_nontemporal_load(x + ITEM) + 9, &ROW(9));
  *(global volatile uint4 *)&ROW(10) = *(global volatile uint4 *)(x + ITEM) + 10;
}

// Atomics through a buffer, where every third lane is out of range. The first 256 cells of a row are each one
// thread's, which keeps the old value; the last four are shared.
#define BUFFER_ATOMIC(name, type, intrinsic)                                                           \
  type name##_intrinsic(type, __amdgpu_buffer_rsrc_t, int, int, int) __asm("llvm.amdgcn.raw.ptr.buffer.atomic." intrinsic); \
  kernel void buffer_##name(global type *x, global type *cells, global type *old) {                    \
    __amdgpu_buffer_rsrc_t buffer = WHOLE(cells, 260 * sizeof(type));                                  \
    old[ITEM] = name##_intrinsic(x[ITEM], buffer, ITEM * sizeof(type), 0, 0);                          \
    name##_intrinsic(x[ITEM], buffer, THREAD % 3 ? (256 + THREAD % 4) * sizeof(type) : 1u << 31, 0, 0); \
  }
#define ON_INTEGERS(name, type, long_type)                                                             \
  BUFFER_ATOMIC(name##_32, type, #name ".i32") BUFFER_ATOMIC(name##_64, long_type, #name ".i64")
ON_INTEGERS(add, int, long) ON_INTEGERS(sub, int, long) ON_INTEGERS(smin, int, long) ON_INTEGERS(smax, int, long)
ON_INTEGERS(umin, uint, ulong) ON_INTEGERS(umax, uint, ulong)
ON_INTEGERS(and, int, long) ON_INTEGERS(or, int, long) ON_INTEGERS(xor, int, long)
BUFFER_ATOMIC(add_float, float, "fadd.f32")
#ifndef __GFX11__
BUFFER_ATOMIC(add_half2, half2, "fadd.v2f16")
#endif
#if defined(__gfx950__) || defined(__GFX12__)
BUFFER_ATOMIC(add_bfloat2, bfloat2, "fadd.v2bf16")
#endif
#ifdef __GFX9__
BUFFER_ATOMIC(add_double, double, "fadd.f64") BUFFER_ATOMIC(min_double, double, "fmin.f64")
BUFFER_ATOMIC(max_double, double, "fmax.f64")
#else
BUFFER_ATOMIC(min_float, float, "fmin.f32") BUFFER_ATOMIC(max_float, float, "fmax.f32")
#endif

// The same through a pointer, and in the LDS.
#define PACKED_ATOMIC(space, name, type, suffix)                                                       \
  kernel void space##_add_##name(global type *x, global type *cells, global type *old) { space##_BODY(type, suffix) }
#define global_BODY(type, suffix)                                                                      \
  old[ITEM] = __builtin_amdgcn_global_atomic_fadd_##suffix(cells + ITEM, x[ITEM]);                     \
  if (THREAD % 3) __builtin_amdgcn_global_atomic_fadd_##suffix(cells + 256 + THREAD % 4, x[ITEM]);
#define lds_BODY(type, suffix)                                                                         \
  local type shared[132];                                                                              \
  shared[THREAD] = cells[ITEM];                                                                        \
  if (THREAD < 4) shared[128 + THREAD] = 0;                                                            \
  meet();                                                                                              \
  old[ITEM] = __builtin_amdgcn_ds_atomic_fadd_##suffix(shared + THREAD, x[ITEM]);                      \
  if (THREAD % 3) __builtin_amdgcn_ds_atomic_fadd_##suffix(shared + 128 + THREAD % 4, x[ITEM]);        \
  meet();                                                                                              \
  cells[ITEM] = shared[THREAD];                                                                        \
  if (THREAD < 4) __builtin_amdgcn_global_atomic_fadd_##suffix(cells + 256 + THREAD, shared[128 + THREAD]);
#ifndef __GFX11__
PACKED_ATOMIC(global, half2, half2, v2f16)
#ifndef __gfx90a__
PACKED_ATOMIC(global, bfloat2, short2, v2bf16) PACKED_ATOMIC(lds, half2, half2, v2f16)
PACKED_ATOMIC(lds, bfloat2, short2, v2bf16)
#endif
#endif

kernel void two_over_pi(global double *x, global double *out) {
  for (int segment = 0; segment < 3; segment++) ROW(segment) = __builtin_amdgcn_trig_preop(x[ITEM], segment);
}
