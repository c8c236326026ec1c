"""The operations of `T` that are written in terms of the others. `composed.rs` lists them."""

import math

import wavetile.language as T

# Rounding

MODES = ("rn", "rz", "ru", "rd")


def rounded(exact, dtype, mode):
    """A wider float in a type of 16 bits or more, rounded to nearest, towards zero, up or down."""
    assert mode in MODES, f"a rounding mode is one of {', '.join(MODES)}, not {mode!r}"
    nearest = T.cast(exact, dtype)
    if mode == "rn" or exact.dtype == dtype:
        return nearest
    assert dtype.bits >= 16, f"{dtype} can only be rounded to nearest"
    back = T.cast(nearest, exact.dtype)
    outwards = {"rz": False, "ru": exact > 0, "rd": exact < 0}[mode]
    step = T.Select(outwards, T.int32(T.abs(back) < T.abs(exact)), -T.int32(T.abs(back) > T.abs(exact)))
    whole = f"int{dtype.bits}"
    return T.reinterpret(T.cast(T.reinterpret(nearest, whole) + step, whole), dtype)


def sum_to_odd(a, b, mode):
    """`a + b` in float64, with its last bit set if any was lost, so that it can be rounded again."""
    total = T.fma(a, 1.0, b)
    part = T.fma(a, -1.0, total)
    lost = T.fma(T.fma(part, -1.0, total), -1.0, a) + T.fma(part, -1.0, b)
    bits = T.reinterpret(total, T.int64)
    is_inexact = T.isfinite(total) & (lost != 0)
    odd = (bits - T.int64((lost < 0) != (total < 0))) | 1
    total = T.Select(is_inexact, T.reinterpret(odd, T.float64), total)
    # Only when rounding down is the sum of two opposites a negative zero.
    return T.Select(total == 0, -T.fma(a, -1.0, -b), total) if mode == "rd" else total


def typed(x):
    return T.float32(x) if isinstance(x, (int, float)) else x


def widened(mode, *operands):
    dtype = typed(operands[0]).dtype
    assert "float" in dtype, f"this takes floats, not {dtype}"
    assert dtype.bits < 64 or mode == "rn", "float64 can only be rounded to nearest"
    return dtype, mode, [T.float64(T.cast(operand, dtype)) for operand in operands]


def ieee_fmaf(x, y, z, mode):
    dtype, mode, (a, b, c) = widened(mode or "rn", x, y, z)
    if mode == "rn" and dtype.bits >= 32:
        return T.fma(T.cast(x, dtype), T.cast(y, dtype), T.cast(z, dtype))
    return rounded(sum_to_odd(a * b, c, mode), dtype, mode)


def in_one_step(x, y, mode, nearest, exact):
    """float32 has so many more digits than a narrower type that rounding twice is rounding once."""
    dtype, mode, (a, b) = widened(mode or "rn", x, y)
    if mode != "rn":
        return rounded(exact(a, b), dtype, mode)
    wide = dtype if dtype.bits >= 32 else T.float32
    return T.cast(nearest(T.cast(T.cast(x, dtype), wide), T.cast(T.cast(y, dtype), wide)), dtype)


def ieee_add(x, y, mode):
    return in_one_step(x, y, mode, lambda a, b: T.fma(a, 1.0, b), lambda a, b: sum_to_odd(a, b, mode))


def ieee_sub(x, y, mode):
    return ieee_add(x, -y, mode)


def ieee_mul(x, y, mode):
    return in_one_step(x, y, mode, lambda a, b: T.fma(a, b, -0.0), lambda a, b: a * b)


def ieee_fdiv(x, y, mode):
    return in_one_step(x, y, mode, lambda a, b: T.float64(a) / T.float64(b), lambda a, b: a / b)


def ieee_frcp(x, mode):
    return ieee_fdiv(T.cast(1, typed(x).dtype), x, mode)


def ieee_fsqrt(x, mode):
    return in_one_step(x, x, mode, lambda a, _: T.sqrt(a), lambda a, _: T.sqrt(a))


def ieee_frsqrt(x):
    return T.cast(1 / T.sqrt(T.float64(x)), typed(x).dtype)


def fma(x, y, z):
    return ieee_fmaf(x, y, z, "rn")


def cast(value, dtype, mode):
    assert mode != "rs", "there is no stochastic rounding; add the random bits yourself, and round with `rz`"
    value = typed(value)
    if dtype.startswith("tfloat"):
        assert mode == "rn", "tfloat32 can only be rounded to nearest"
        bits = T.reinterpret(T.float32(value), T.uint32)
        nearest = T.reinterpret(low(bits + 0xFFF + (bits >> 13 & 1)) >> 13 << 13, T.float32)
        return T.Select(T.isnan(value), value, nearest)
    exact = value if "float" in value.dtype else T.float64(value)
    return rounded(exact, T.dtype(dtype), {"rp": "ru", "rm": "rd"}.get(mode, mode))


def clamp_symmetric(x, limit):
    limit = T.cast(limit, x.dtype)
    return T.Select(T.isnan(x) | (T.abs(x) <= limit), x, T.copysign(limit, x))


# Random numbers: Philox 4x32-10 (Salmon et al., 2011), laid out in streams as cuRAND's is


def low(x):
    return T.cast(x, T.uint32)


def philox(key, counter):
    (k0, k1), (c0, c1, c2, c3) = key, counter
    for _ in range(10):
        first, second = T.uint64(c0) * T.uint64(0xD2511F53), T.uint64(c2) * T.uint64(0xCD9E8D57)
        c0, c1, c2, c3 = low(second >> 32) ^ c1 ^ k0, low(second), low(first >> 32) ^ c3 ^ k1, low(first)
        k0, k1 = low(k0 + T.uint32(0x9E3779B9)), low(k1 + T.uint32(0xBB67AE85))
    return c0, c1, c2, c3


def rng_init(seed, seq, off, generator):
    if seq is None:
        seq = T.get_thread_binding() + T.int64(T.get_block_binding()) * T.get_thread_extent()
    # The seed, the stream, the position in it, and the position of the block of four that is in `drawn`.
    state, drawn = T.alloc_local((4,), T.uint64), T.alloc_local((4,), T.uint32)
    state[0], state[1], state[2], state[3] = seed, seq, 0 if off is None else off, T.uint64(1)
    # A normal number comes with a second, which is kept for the next call. NaN is none.
    spares = T.alloc_local((2,), T.float64)
    for index in range(4):
        drawn[index], spares[index % 2] = 0, math.nan
    return state, drawn, spares


def rng_rand(generator):
    state, drawn, _ = generator
    seed, stream, position = state[0], state[1], state[2]
    if state[3] != position >> 2 << 2:
        counter = low(position >> 2), low(position >> 34), low(stream), low(stream >> 32)
        drawn[0], drawn[1], drawn[2], drawn[3] = philox((low(seed), low(seed >> 32)), counter)
        state[3] = position >> 2 << 2
    state[2] = position + 1
    even, odd = [T.Select(position & 2 == 0, drawn[index], drawn[index + 2]) for index in range(2)]
    return T.Select(position & 1 == 0, even, odd)


def uniform(generator, dtype):
    """In (0, 1]."""
    half = T.cast(2.0**-33 if dtype == T.float32 else 2.0**-32, dtype)
    return T.fma(T.cast(rng_rand(generator), dtype), T.cast(2.0**-32, dtype), half)


def fine_uniform(generator):
    bits = T.uint64(rng_rand(generator)) ^ T.uint64(rng_rand(generator)) << 21
    return T.fma(T.float64(bits), T.float64(2.0**-53), T.float64(2.0**-54))


def rng_rand_float(generator, bit, dist):
    assert bit in (None, 32, 64) and dist in (None, "uniform", "normal"), (
        "it has 32 or 64 bits, and is `uniform` or `normal`"
    )
    dtype, spares, which = T.float64 if bit == 64 else T.float32, generator[2], int(bit == 64)
    if dist != "normal":
        return uniform(generator, dtype)
    # The Box-Muller transform.
    number = T.cast(spares[which], dtype)
    spares[which] = math.nan
    if T.isnan(number):
        u, v = [fine_uniform(generator) if bit == 64 else uniform(generator, dtype) for _ in range(2)]
        radius, angle = T.sqrt(-2 * T.log(u)), v * T.cast(math.tau, dtype)
        number, spares[which] = radius * T.sin(angle), radius * T.cos(angle)
    return number


# Sparse GEMMs


def gemm_sp(A, E, B, C, transpose_A, transpose_E, transpose_B, policy, clear_accum):
    """Each 4 elements along K, or 2 of 32 bits, have 4 bits in `E`: the places of the half that is in `A`."""
    A, E = A.T if transpose_A else A, E.T if transpose_E else E
    rows, depth, group = A.shape[0], 2 * A.shape[1], 2 if A.dtype.bits == 32 else 4
    per_word = E.dtype.bits // 4
    assert A.dtype.bits in (8, 16, 32), f"a sparse matrix cannot hold {A.dtype}"
    assert "int" in E.dtype and (E.shape[0], E.shape[1] * per_word * group) == (rows, depth), (
        f"`E` must be integers with 4 bits for each {group} of the {rows}×{depth} elements"
    )
    dense, zero = T.alloc_shared((rows, depth), A.dtype), T.cast(0, A.dtype)
    for i, k in T.Parallel(rows, depth):
        own = k // group
        places = T.int32(E[i, own // per_word] >> 4 * (own % per_word) & 15)
        if group == 2:
            dense[i, k] = T.Select(places >> 1 & 1 == k % 2, A[i, own], zero)
        else:
            second = T.Select(places >> 2 == k % 4, A[i, 2 * own + 1], zero)
            dense[i, k] = T.Select(places & 3 == k % 4, A[i, 2 * own], second)
    T.gemm(dense, B, C, transpose_B=transpose_B, policy=policy, clear_accum=clear_accum)


def wgmma_gemm_sp(*arguments):
    gemm_sp(*arguments)
    # The script's waits count it as a group.
    T.warpgroup_commit_batch()


# Threads and bits


def match_any_sync(value, mask):
    assert mask is None or mask in (-1, 0xFFFFFFFF), (
        "a match takes the whole warp, so its mask must be 0xFFFFFFFF"
    )
    value = T.int32(value) if isinstance(value, int) else typed(value)
    bits = T.reinterpret(value, f"uint{value.dtype.bits}")
    same = T.alloc_var(T.uint32)
    for lane in T.serial(32):
        same |= T.uint32(T.shfl_sync(bits, lane) == bits) << lane
    return same


def match_all_sync(value, mask):
    same = match_any_sync(value, mask)
    return T.Select(same == T.uint32(0xFFFFFFFF), same, T.uint32(0))


def ffs(value):
    bits = T.uint64(value)
    return T.Select(bits == 0, 0, T.popcount(bits ^ (bits - 1)))


def fns(mask, base, offset):
    found, left = T.alloc_var(T.uint32, T.uint32(0xFFFFFFFF)), T.alloc_var(T.int32, T.abs(T.int32(offset)))
    for step in T.serial(32):
        place = T.int32(base) + T.Select(offset < 0, -step, step)
        if place >= 0 and place < 32 and T.uint32(mask) >> place & 1 != 0:
            if left == 1 or (offset == 0 and step == 0):
                found = place
            left -= 1
    return found


def brev(x):
    bits = low(x)
    for shift, mask in ((1, 0x55555555), (2, 0x33333333), (4, 0x0F0F0F0F), (8, 0x00FF00FF), (16, 0xFFFF)):
        bits = (bits >> shift & mask) | low((bits & mask) << shift)
    return bits


def byte_perm(x, y, selector):
    both, result = T.uint64(low(y)) << 32 | T.uint64(low(x)), T.uint32(0)
    for byte in range(4):
        result = result | low(low(both >> ((low(selector) >> 4 * byte & 7) * 8) & 0xFF) << 8 * byte)
    return result


def dot_of_bytes(a, b, c):
    for byte in range(4):
        c = c + T.int32(T.int8(T.int32(a) >> 8 * byte)) * T.int32(T.int8(T.int32(b) >> 8 * byte))
    return c


# CUDA's and HIP's device functions

C_TYPES = {"float": T.float32, "double": T.float64, "half": T.float16, "bfloat16": T.bfloat16}
C_TYPES |= {"int": T.int32, "uint": T.uint32, "ll": T.int64, "longlong": T.int64, "ull": T.uint64}
C_TYPES |= {"short": T.int16, "ushort": T.uint16}
TO_WHOLE = {"rn": T.round, "rz": T.trunc, "ru": T.ceil, "rd": T.floor}
MATHS = """acos acosh asin asinh atan atan2 atanh ceil copysign cos cosh erf exp exp10 exp2 expm1 fabs floor
    fma fmod hypot isfinite isinf isnan ldexp log log10 log1p log2 nearbyint nextafter pow rsqrt sin sinh sqrt
    tan tanh trunc"""
ROUNDED = {"add": ieee_add, "sub": ieee_sub, "mul": ieee_mul, "div": ieee_fdiv, "rcp": ieee_frcp}
ROUNDED |= {"sqrt": ieee_fsqrt, "ma": ieee_fmaf, "maf": ieee_fmaf}
OTHERS = {
    "abs": T.abs,
    "max": T.max,
    "min": T.min,
    "fmax": T.max,
    "fmin": T.min,
    "rint": T.round,
    "round": lambda x: T.round(x, "ties-away-from-zero"),
    "fdivide": lambda x, y: x / y,
    "saturate": lambda x: T.clamp(x, 0.0, 1.0),
    "frsqrt_rn": ieee_frsqrt,
    "popc": lambda x: T.popcount(low(x)),
    "popcll": lambda x: T.popcount(T.uint64(x)),
    "clz": lambda x: T.clz(low(x)),
    "clzll": lambda x: T.clz(T.uint64(x)),
    "ffs": lambda x: ffs(low(x)),
    "ffsll": lambda x: ffs(T.uint64(x)),
    "fns": fns,
    "brev": brev,
    "byte_perm": byte_perm,
    "dp4a": dot_of_bytes,
    "mulhi": lambda x, y: T.int64(T.int32(x)) * T.int64(T.int32(y)) >> 32,
    "umulhi": lambda x, y: T.uint64(low(x)) * T.uint64(low(y)) >> 32,
    "ldg": lambda x: x,
    "nanosleep": lambda _: None,
    "syncthreads": T.sync_threads,
    "syncwarp": T.sync_warp,
    "syncthreads_count": T.syncthreads_count,
    "syncthreads_and": T.syncthreads_and,
    "syncthreads_or": T.syncthreads_or,
    "any_sync": lambda mask, holds: T.any_sync(holds, mask),
    "all_sync": lambda mask, holds: T.all_sync(holds, mask),
    "ballot_sync": lambda mask, holds: T.ballot_sync(holds, mask),
    "match_any_sync": lambda mask, value: match_any_sync(value, mask),
    "shfl_sync": lambda mask, *rest: T.shfl_sync(*rest),
    "shfl_xor_sync": lambda mask, *rest: T.shfl_xor(*rest),
    "shfl_up_sync": lambda mask, *rest: T.shfl_up(*rest),
    "shfl_down_sync": lambda mask, *rest: T.shfl_down(*rest),
}


def converted(value, source, destination, mode):
    value = T.cast(value, source)
    if "int" in destination:
        return T.cast(TO_WHOLE[mode](value), destination)
    assert "float" in source or source.bits < 64 or mode == "rn", f"{source} can only be rounded to nearest"
    return T.cast(value, destination) if mode == "rn" else cast(value, destination, mode)


def device_function(name, arguments):
    name = name.removeprefix("::").removeprefix("std::").removeprefix("__")
    stem, mode = (name[:-3], name[-2:]) if name[-3:-2] == "_" and name[-2:] in MODES else (name, None)
    for own in (name, name.removesuffix("f")):
        if own in OTHERS or own in MATHS.split():
            function = OTHERS[own] if own in OTHERS else getattr(T, own)
            return function(
                *([T.float32(x) for x in arguments] if own != name and own != "ldexp" else arguments)
            )
    if mode and stem[0] in "fd" and stem[1:] in ROUNDED:
        dtype = T.float64 if stem[0] == "d" or stem == "fma" else T.float32
        return ROUNDED[stem[1:]](*[T.cast(x, dtype) for x in arguments], mode)
    for source, source_type in C_TYPES.items():
        for destination, destination_type in C_TYPES.items():
            if stem == f"{source}2{destination}":
                return converted(*arguments, source_type, destination_type, mode or "rn")
            if name == f"{source}_as_{destination}":
                return T.reinterpret(T.cast(*arguments, source_type), destination_type)
    assert not name, f"`{name}` is no device function that wavetile knows, and it compiles no C++"
    return None


def call_extern(dtype, name, arguments):
    result = device_function(name, arguments)
    return None if result is None or dtype in ("handle", "void", "") else T.cast(result, dtype)
