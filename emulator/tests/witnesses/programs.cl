// Small whole programs. programs.py has their inputs and results. Unless it says otherwise, each runs as two
// workgroups of 128 threads.
#include "prelude.h"

kernel void collatz(global uint *x, global uint *out) {
  uint steps = 0;
  for (ulong n = x[ITEM]; n != 1; steps++) n = n & 1 ? 3 * n + 1 : n / 2;
  out[ITEM] = steps;
}

kernel void gcd(global ulong *x, global ulong *y, global ulong *out) {
  ulong a = x[ITEM], b = y[ITEM];
  while (b) {
    ulong rest = a % b;
    a = b, b = rest;
  }
  out[ITEM] = a;
}

kernel void smallest_factor(global uint *x, global uint *out) {
  uint n = x[ITEM];
  for (uint d = 2; d * d <= n; d++) {
    if (d > 2 && d % 2 == 0) continue;
    if (n % d == 0) {
      out[ITEM] = d;
      return;
    }
  }
  out[ITEM] = n;
}

kernel void choose(global uint *x, global uint *out) {
  uint n = x[ITEM];
  switch (n % 7) {
  case 0: n += 11; break;
  case 1: n *= 3;
  case 2: n ^= 0x55; break;
  case 5: for (int i = 0; i < (n & 3); i++) out[ITEM] = i; n >>= 2; break;
  default: n = -n;
  }
  out[ITEM] = n;
}

kernel void sort_in_scratch(global int *x, global int *out, int count) {
  int held[40];
  for (int i = 0; i < count; i++) {
    int value = x[ITEM * count + i], j = i;
    for (; j > 0 && held[j - 1] > value; j--) held[j] = held[j - 1];
    held[j] = value;
  }
  for (int i = 0; i < count; i++) out[ITEM * count + i] = held[i];
}

kernel void bytes_in_scratch(global uchar *x, global int *out) {
  volatile char bytes[64];
  volatile short shorts[64];
  volatile long longs[8];
  for (int i = 0; i < 64; i++) bytes[i] = 5 * i + THREAD, shorts[i] = -300 * i, longs[i % 8] = -i;
  uint at = x[ITEM] % 64;
  out[ITEM] = bytes[at] + shorts[at] + (longs[at % 8] >> 1);
}

kernel void index_registers(global uint16 *x, global uint *at, global uint16 *out, uint uniform) {
  uint16 held = x[ITEM];
  held[uniform] = held[uniform + 3] + 1;
  held[at[ITEM] % 16] += 7;
  out[ITEM] = held;
}

// It has too few registers, so it spills.
__attribute__((amdgpu_num_vgpr(24))) kernel void many_registers(global float *x, global float *out, int rounds) {
  float held[56];
#pragma unroll
  for (int i = 0; i < 56; i++) held[i] = x[i * 256 + ITEM];
#pragma nounroll
  for (int round = 0; round < rounds; round++) {
#pragma unroll
    for (int i = 0; i < 56; i++) held[i] += held[(i + 1) % 56];
  }
#pragma unroll
  for (int i = 0; i < 56; i++) out[i * 256 + ITEM] = held[i];
}

__attribute__((noinline)) static long horner(long x, const long *coefficients, int count) {
  long sum = 0;
  for (int i = 0; i < count; i++) sum = sum * x + coefficients[i];
  return sum;
}

kernel void call(global long *x, global long *out) {
  long coefficients[] = {3, x[ITEM], -5, 1L << 40};
  out[ITEM] = horner(x[ITEM], coefficients, 1 + THREAD % 4);
}

kernel void dynamic_stack(global uint *x, global uint *out, uint count) {
  volatile private uint *squares = __builtin_alloca(count * sizeof(uint));
  for (uint i = 0; i < count; i++) squares[i] = i * i;
  out[ITEM] = squares[x[ITEM] % count];
}

constant ushort PRIMES[] = {2, 3, 5, 7, 11, 13, 17, 19, 23, 29, 31};
global uint variable = 40;
global uint *global volatile pointer_to_variable = &variable;

kernel void constants(global uint *x, global uint *out) {
  out[ITEM] = PRIMES[x[ITEM] % 11] * PRIMES[GROUP + 2] + *pointer_to_variable;
}

typedef struct { char small; short medium; long large; float values[3]; } Record;

kernel void by_value(global long *out, char tiny, Record record, short little) {
  out[ITEM] = tiny + record.small + record.medium + record.large + (long)record.values[THREAD % 3] + little;
}

// A grid of 2 × 3 × 2 workgroups, each of 5 × 3 × 7 threads.
kernel void coordinates(global uint *out) {
  uint x = ITEM;
  uint y = __builtin_amdgcn_workgroup_id_y() * __builtin_amdgcn_workgroup_size_y() + __builtin_amdgcn_workitem_id_y();
  uint z = __builtin_amdgcn_workgroup_id_z() * __builtin_amdgcn_workgroup_size_z() + __builtin_amdgcn_workitem_id_z();
  out[(z * __builtin_amdgcn_grid_size_y() + y) * __builtin_amdgcn_grid_size_x() + x] = x + 100 * y + 10000 * z;
}

kernel void generic_pointers(global int *x, global int *out) {
  local int shared[128];
  int own = 1000;
  shared[THREAD] = 2000;
  out[ITEM] = 3000;
  int *volatile choices[] = {&own, &shared[THREAD], &out[ITEM]};
  *choices[THREAD % 3] += x[ITEM];
  out[ITEM] = own + 2 * shared[THREAD] + 3 * out[ITEM];
}

kernel void transpose(global float *x, global float *out) {
  local float tile[16][17];
  for (int i = THREAD; i < 256; i += 128) tile[i / 16][i % 16] = x[GROUP * 256 + i];
  meet();
  for (int i = THREAD; i < 256; i += 128) out[GROUP * 256 + i] = tile[i % 16][i / 16];
}

kernel void tree_sum(global long *x, global long *out) {
  local long sums[128];
  sums[THREAD] = x[ITEM];
  for (int half_size = 64; half_size; half_size /= 2) {
    meet();
    if (THREAD < half_size) sums[THREAD] += sums[THREAD + half_size];
  }
  if (THREAD == 0) out[GROUP] = sums[0];
}

kernel void scan(global short *x, global short *out) {
  local short sums[128];
  sums[THREAD] = x[ITEM];
  for (int step = 1; step < 128; step *= 2) {
    meet();
    short earlier = THREAD >= step ? sums[THREAD - step] : 0;
    meet();
    sums[THREAD] += earlier;
  }
  out[ITEM] = sums[THREAD];
}

// Reverses 4 × 128 elements through the LDS, in pairs near enough to share an instruction, and far apart.
#define REVERSE(type)                                                                                  \
  kernel void reverse_##type(global type *restrict x, global type *restrict out) {                     \
    local type near[384], far[256];                                                                    \
    x += GROUP * 512, out += GROUP * 512;                                                              \
    near[3 * THREAD] = x[THREAD], near[3 * THREAD + 2] = x[THREAD + 128];                              \
    far[THREAD] = x[THREAD + 256], far[THREAD + 128] = x[THREAD + 384];                                \
    meet();                                                                                            \
    uint other = 127 - THREAD;                                                                         \
    out[THREAD] = far[other + 128], out[THREAD + 128] = far[other];                                    \
    out[THREAD + 256] = near[3 * other + 2], out[THREAD + 384] = near[3 * other];                      \
  }
REVERSE(uchar) REVERSE(ushort) REVERSE(uint) REVERSE(uint2) REVERSE(uint4)

// Loads and stores that fill or send one half of a register, with and without extension.
kernel void halves(global char *restrict x, global short2 *restrict out, global uchar *restrict bytes) {
  local char shared[512];
  local short words[256];
  uint a = THREAD, b = 127 - THREAD;
  short2 own = ((global short2 *)x)[a];
  shared[a] = own.x, shared[a + 128] = own.y, words[a] = own.y, words[a + 128] = own.x;
  meet();
  out += ITEM * 8;
  out[0] = (short2){x[a], x[b + 128]};
  out[1] = (short2){(uchar)x[a + 256], (uchar)x[b + 384]};
  out[2] = (short2){((global short *)x)[b], ((global short *)x)[a + 128]};
  out[3] = (short2){shared[b], shared[b + 128]};
  out[4] = (short2){(uchar)shared[a ^ 1], (uchar)shared[(a ^ 1) + 128]};
  out[5] = (short2){words[b], words[(a ^ 2) + 128]};
  ((global int *)out)[6] = words[a ^ 3] + shared[a ^ 4] + ((global short *)x)[a ^ 5];
  ((global short *)out)[15] = own.x, ((global volatile short *)out)[14] = own.y;
  bytes[ITEM] = own.y;
}

kernel void triples(global uint *restrict x, global uint *restrict out) {
  local uint3 shared[128];
  shared[THREAD] = (uint3){x[3 * ITEM], x[3 * ITEM + 1], x[3 * ITEM + 2]};
  meet();
  uint3 got = shared[127 - THREAD];
  out[3 * ITEM] = got.x, out[3 * ITEM + 1] = got.y, out[3 * ITEM + 2] = got.z;
}

// Every third thread is masked by an offset beyond the buffer, and the last threads run off its end.
#define BUFFER(bits, type, size)                                                                       \
  kernel void buffer_##bits(global uchar *x, global uchar *out, int uniform) {                         \
    int at = THREAD % 3 ? ITEM * size : 0x80000000;                                                    \
    type value = __builtin_amdgcn_raw_buffer_load_b##bits(                                             \
        __builtin_amdgcn_make_buffer_rsrc(x, 0, 250 * size, RAW_BUFFER), at + size, 0, 0);             \
    value += __builtin_amdgcn_raw_buffer_load_b##bits(                                                 \
        __builtin_amdgcn_make_buffer_rsrc(x, 0, 512 * size, RAW_BUFFER), at, uniform * size, 0);       \
    __amdgpu_buffer_rsrc_t to = __builtin_amdgcn_make_buffer_rsrc(out, 0, 510 * size, RAW_BUFFER);     \
    __builtin_amdgcn_raw_buffer_store_b##bits(value, to, ITEM * size, 0, 0);                           \
    __builtin_amdgcn_raw_buffer_store_b##bits(value, to, at + 256 * size, 0, 0);                       \
  }
BUFFER(8, uchar, 1) BUFFER(16, ushort, 2) BUFFER(32, uint, 4) BUFFER(64, uint2, 8) BUFFER(96, uint3, 12)
BUFFER(128, uint4, 16)

kernel void buffer_parts(global uchar *x, global uchar *out) {
  __amdgpu_buffer_rsrc_t from = __builtin_amdgcn_make_buffer_rsrc(x, 0, 512, RAW_BUFFER);
  __amdgpu_buffer_rsrc_t to = __builtin_amdgcn_make_buffer_rsrc(out, 0, 1024, RAW_BUFFER);
  int product = (char)__builtin_amdgcn_raw_buffer_load_b8(from, ITEM, 0, 0) *
                (short)__builtin_amdgcn_raw_buffer_load_b16(from, 2 * ITEM, 0, 0);
  __builtin_amdgcn_raw_buffer_store_b16(product >> 16, to, 4 * ITEM, 0, 0);
  __builtin_amdgcn_raw_buffer_store_b8(product >> 16, to, 4 * ITEM + 2, 0, 0);
  __builtin_amdgcn_raw_buffer_store_b8(product, to, 4 * ITEM + 3, 0, 0);
}

kernel void histogram(global uint *x, global uint *out) {
  local uint bins[16];
  if (THREAD < 16) bins[THREAD] = 0;
  meet();
  ATOMIC(fetch_add, &bins[x[ITEM] % 16], 1);
  meet();
  if (THREAD < 16) ATOMIC(fetch_add, &out[THREAD], bins[THREAD]);
}

// Each operation gets a row of cells. The first rows are shared by all threads, and their results unused;
// then each thread has a cell to itself, and keeps the old value.
#define OPERATE(at, step, value, keep)                                                                 \
  keep ATOMIC(fetch_add, at + 0 * step, value); keep ATOMIC(fetch_sub, at + 1 * step, value);          \
  keep ATOMIC(fetch_min, at + 2 * step, value); keep ATOMIC(fetch_max, at + 3 * step, value);
#define OPERATE_ON_BITS(at, step, value, keep)                                                         \
  OPERATE(at, step, value, keep) keep ATOMIC(fetch_and, at + 4 * step, value);                         \
  keep ATOMIC(fetch_or, at + 5 * step, value); keep ATOMIC(fetch_xor, at + 6 * step, value);
#define ATOMICS(type, rows, OPERATE)                                                                   \
  kernel void atomics_##type(global type *x, global type *common, global type *own, global type *old) {\
    type value = x[ITEM], sum = 0;                                                                     \
    OPERATE(common + THREAD % 4, 4, value, )                                                           \
    OPERATE(own + ITEM, 256, value, sum +=)                                                            \
    old[ITEM] = sum;                                                                                   \
  }                                                                                                    \
  kernel void lds_atomics_##type(global type *x, global type *common, global type *own, global type *old) { \
    local type shared[rows * 4], mine[rows * 128];                                                     \
    if (THREAD < rows * 4) shared[THREAD] = common[THREAD];                                            \
    for (int row = 0; row < rows; row++) mine[row * 128 + THREAD] = own[row * 256 + ITEM];             \
    meet();                                                                                            \
    type sum = 0;                                                                                      \
    if (GROUP == 0) { OPERATE(shared + THREAD % 4, 4, x[THREAD], ) OPERATE(shared + THREAD % 4, 4, x[THREAD + 128], ) } \
    OPERATE(mine + THREAD, 128, x[ITEM], sum +=)                                                       \
    meet();                                                                                            \
    if (GROUP == 0 && THREAD < rows * 4) common[THREAD] = shared[THREAD];                              \
    for (int row = 0; row < rows; row++) own[row * 256 + ITEM] = mine[row * 128 + THREAD];             \
    old[ITEM] = sum;                                                                                   \
  }
ATOMICS(int, 7, OPERATE_ON_BITS) ATOMICS(uint, 7, OPERATE_ON_BITS) ATOMICS(short, 7, OPERATE_ON_BITS)
ATOMICS(long, 7, OPERATE_ON_BITS) ATOMICS(ulong, 7, OPERATE_ON_BITS)
ATOMICS(half, 4, OPERATE) ATOMICS(float, 4, OPERATE) ATOMICS(double, 4, OPERATE)

#define SWAPS(type)                                                                                    \
  kernel void swaps_##type(global type *x, global type *out) {                                         \
    local type shared[128];                                                                            \
    shared[THREAD] = x[ITEM];                                                                          \
    type guess = x[ITEM] + THREAD % 2, other = guess;                                                  \
    __scoped_atomic_compare_exchange_n(&shared[THREAD], &guess, 5, 0, __ATOMIC_RELAXED, __ATOMIC_RELAXED, __MEMORY_SCOPE_WRKGRP); \
    __scoped_atomic_compare_exchange_n(&x[ITEM], &other, 6, 0, __ATOMIC_RELAXED, __ATOMIC_RELAXED, __MEMORY_SCOPE_DEVICE); \
    out[ITEM] = guess + other + ATOMIC(exchange_n, &shared[THREAD], 1) + ATOMIC(exchange_n, &x[ITEM], THREAD); \
  }
SWAPS(uint) SWAPS(ulong)

// The first wave waits for the last, through global memory.
kernel void spin(global uint *flags, global uint *out) {
  if (THREAD == 127) __scoped_atomic_store_n(&flags[GROUP], 9, __ATOMIC_RELEASE, __MEMORY_SCOPE_DEVICE);
  uint seen = 9;
  if (THREAD == 0) while (!(seen = __scoped_atomic_load_n(&flags[GROUP], __ATOMIC_ACQUIRE, __MEMORY_SCOPE_DEVICE))) {}
  out[ITEM] = seen;
}

kernel void votes(global uint *x, global ulong *out) {
  ulong votes = __builtin_amdgcn_ballot_w64(x[ITEM] % 3 == 0);
  out[ITEM] = votes + __builtin_popcountl(votes) + __builtin_amdgcn_mbcnt_hi(votes >> 32, __builtin_amdgcn_mbcnt_lo(votes, 0));
}

kernel void read_lanes(global uint *x, global uint *out, uint lane) {
  uint value = x[ITEM];
  out[ITEM] = __builtin_amdgcn_readlane(value, lane) + __builtin_amdgcn_readlane(value, 31);
  if (LANE > 4) out[ITEM] += __builtin_amdgcn_readfirstlane(value);
}

#define DPP(control, rows, banks, zero) __builtin_amdgcn_update_dpp(7, value, control, rows, banks, zero)

kernel void dpp(global uint *x, global uint *out) {
  uint value = x[ITEM];
  ROW(0) = DPP(0x1b, 15, 15, 0), ROW(1) = DPP(0x103, 15, 15, 0), ROW(2) = DPP(0x112, 15, 15, 1);
  ROW(3) = DPP(0x125, 15, 15, 0), ROW(4) = DPP(0x140, 15, 15, 0), ROW(5) = DPP(0x141, 10, 5, 0);
  ROW(6) = DPP(0x153, 15, 15, 0), ROW(7) = value - DPP(0x128, 15, 15, 1);
  ROW(8) = __builtin_elementwise_max(value, (uint)DPP(0xb1, 15, 15, 1)), ROW(9) = value + DPP(0x4e, 15, 15, 1);
#ifdef __GFX9__
  ROW(10) = DPP(0x142, 10, 15, 0), ROW(11) = DPP(0x143, 12, 15, 0), ROW(12) = DPP(0x138, 15, 15, 0);
#else
  ROW(10) = DPP(0x166, 15, 15, 0), ROW(11) = __builtin_amdgcn_mov_dpp8(value, 001234567);
  ROW(12) = __builtin_amdgcn_permlanex16(7, value, 0x89abcdef, 0x01234567, 0, 0);
#endif
}

kernel void shuffles(global uint *x, global uint *out) {
  uint value = x[ITEM];
  ROW(0) = __builtin_amdgcn_ds_swizzle(value, 0x401f), ROW(1) = __builtin_amdgcn_ds_swizzle(value, 0x1c1f);
  ROW(2) = __builtin_amdgcn_ds_swizzle(value, 0x8093), ROW(3) = __builtin_amdgcn_ds_swizzle(value, 0x0078);
  ROW(4) = __builtin_amdgcn_ds_swizzle(value, 0x145d);
  uint other = LANE & 32 | (LANE * 5 + 3) % 32;
  ROW(5) = __builtin_amdgcn_ds_bpermute(4 * other + 256, value), ROW(6) = __builtin_amdgcn_ds_permute(4 * other, value);
}

kernel void bytes(global uint *x, global uint *y, global uint *z, global uint *out) {
  uint a = x[ITEM], b = y[ITEM], c = z[ITEM];
  ROW(0) = __builtin_amdgcn_perm(a, b, c & 0x0f0f0f0f), ROW(1) = __builtin_amdgcn_alignbyte(a, b, c & 3);
  ROW(2) = __builtin_amdgcn_ubfe(a, b % 16, c % 16), ROW(3) = __builtin_amdgcn_sbfe(a, b % 16, c % 15 + 1);
  ROW(4) = __builtin_amdgcn_sad_u8(a, b, c), ROW(5) = __builtin_amdgcn_udot4(a, b, c, 0);
#ifdef __GFX9__
  ROW(6) = __builtin_amdgcn_sdot4(a, b, c, 0);
#else
  ROW(6) = __builtin_amdgcn_sudot4(1, a, 1, b, c, 0);
#endif
}

kernel void subwords(global char4 *x, global char4 *y, global uint *out) {
  char4 a = x[ITEM], b = y[ITEM];
  uchar4 p = __builtin_astype(a, uchar4), q = __builtin_astype(b, uchar4);
  ROW(0) = __builtin_astype(a + b, uint), ROW(1) = __builtin_astype(a * b.wzyx, uint);
  ROW(2) = __builtin_astype(__builtin_elementwise_max(a, b.yxwz), uint);
  ROW(3) = __builtin_astype(p.zwxy - q, uint), ROW(4) = a.x * b.w - a.y * b.z + (p.z ^ q.x) - (p.w > q.y);
}

kernel void borrows(global uint *x, global uint *y, global uint *out, uint uniform) {
  uint a = x[ITEM], b = y[ITEM], first, second, third;
  ROW(0) = __builtin_sub_overflow(a, uniform, &first) + 2 * __builtin_sub_overflow(a, b, &second) +
           4 * __builtin_add_overflow(a, b, &third);
  ROW(1) = first, ROW(2) = second, ROW(3) = third;
}

// The values are small integers, so nothing is rounded.
kernel void mixed_precision(global half2 *x, global half2 *y, global float *z, global float *out) {
  half2 a = x[ITEM], b = y[ITEM];
  float c = z[ITEM];
  ROW(0) = __builtin_fmaf(a.x, -b.y, c), ROW(1) = __builtin_fmaf(__builtin_fabsf(c), a.y, b.x);
  ROW(2) = __builtin_amdgcn_fdot2(a, b, c, 0);
  half2 packed = {__builtin_fmaf(a.y, c, c), __builtin_fmaf(c, c, -b.x)};
  packed = __builtin_elementwise_fma(packed, b.yx, -a) * (half2){2, 0.25h} + a.xx;
  ROW(3) = packed.x, ROW(4) = packed.y;
  ROW(5) = __builtin_amdgcn_fmed3f(c * 0.125f, 0, 1), ROW(6) = __builtin_amdgcn_fmed3f(c, a.x, b.x);
}

kernel void transcendentals(global float *x, global float *out) {
  float a = x[ITEM], positive = __builtin_fabsf(a);
  ROW(0) = __builtin_exp2f(a), ROW(1) = __builtin_expf(a), ROW(2) = __builtin_log2f(positive);
  ROW(3) = __builtin_logf(positive), ROW(4) = __builtin_amdgcn_rsqf(positive), ROW(5) = __builtin_amdgcn_rcpf(-a);
  ROW(6) = __builtin_amdgcn_sinf(a), ROW(7) = __builtin_amdgcn_cosf(a), ROW(8) = __builtin_amdgcn_exp2f(-positive);
  ROW(9) = __builtin_amdgcn_fractf(a), ROW(10) = __builtin_amdgcn_sqrtf(positive), ROW(11) = __builtin_amdgcn_logf(positive);
}

// The padding of the tile is read, but never reaches the result.
kernel void unwritten_padding(global float *x, global float *out, uint count) {
  local float tile[128];
  if (THREAD < count) tile[THREAD] = x[ITEM];
  meet();
  float value = ((local volatile float *)tile)[127 - THREAD] * 2;
  out[ITEM] = 127 - THREAD < count ? value : -1;
}
