# The names of `wavetile.language` that only the compiler defines, for editors and type checkers.
# Generated: WAVETILE_BLESS=1 cargo test --test wavetile reference::
# ruff: noqa: E501
# fmt: off

from typing import Any

from wavetile._symbolic import DType

def compile(func: Any, out_idx: Any = ..., **options: Any) -> Any:
    """TileLang's `jit` for a function that is already defined."""
class Params(Any):
    """Annotates the parameter that takes a checkpoint."""
    def __init__(self) -> None: ...
class Ref(Any):
    """Annotates a macro's parameter that is passed by reference."""
    def __init__(self, *shape: Any, **options: Any) -> None: ...
SharedBuffer = Ref
FragmentBuffer = Ref
LocalBuffer = Ref
class Tensor(Any):
    """Annotates a contiguous tensor. With `data`, it is a view of another."""
    def __init__(self, shape: Any, dtype: Any = ..., data: Any = ..., strides: Any = ...) -> None: ...
Buffer = Tensor
def make_tensor(ptr: Any = ..., shape: Any = ..., dtype: Any = ..., strides: Any = ..., *, addr: Any = ...) -> Any:
    """The tensor at an address. Outside a kernel, it makes a `T.ptr` parameter take such a tensor."""
make_tensor_from_addr = make_tensor
class StridedTensor(Any):
    """Annotates a tensor with these strides, in elements."""
    def __init__(self, shape: Any, strides: Any, dtype: Any = ...) -> None: ...
def assume(condition: Any, text: Any = ...) -> Any:
    """Promises a condition. Each call checks one on sizes and scalar arguments."""
def empty(*shape: Any, dtype: Any = ..., device: Any = ...) -> Any:
    """A new tensor, uninitialised."""
def empty_like(tensor: Any, dtype: Any = ...) -> Any:
    """A new tensor with another's shape, uninitialised."""
def alloc_global(shape: Any, dtype: Any = ...) -> Any:
    """TileLang's spelling of `empty`."""
def Kernel(*grid: Any, threads: Any = ..., **hints: Any) -> Any:
    """In `with`, launches a grid of workgroups, and gives the workgroup's indices."""
def Parallel(*extents: Any, **hints: Any) -> Any:
    """A loop whose iterations are independent, and spread over the threads."""
def grid(*extents: Any) -> Any:
    """Nested serial loops."""
def serial(start: Any, stop: Any = ..., step: Any = ..., **hints: Any) -> Any:
    """A loop that every thread runs in order."""
Serial = serial
parallel = serial
def unroll(start: Any, stop: Any = ..., step: Any = ..., **hints: Any) -> Any:
    """A serial loop that is written out if its length is a constant."""
Unroll = unroll
vectorized = unroll
Vectorized = unroll
def Pipelined(start: Any, stop: Any = ..., num_stages: Any = ..., **hints: Any) -> Any:
    """A software-pipelined loop, with the copies of up to `num_stages` iterations under way."""
def Persistent(domain: Any, wave_size: Any, index: Any, group_size: Any = ..., **hints: Any) -> Any:
    """A loop over the tiles `index`, `index + wave_size`, ... of a domain."""
def loop_break() -> Any:
    """TileLang's spelling of `break`."""
def thread_return() -> Any:
    """Ends the kernel for this thread."""
def evaluate(value: Any) -> Any:
    """TileLang's way to make a statement of an expression. It does nothing."""
def annotate_min_blocks_per_sm(n: Any) -> Any:
    """Asks that this many workgroups fit on a compute unit."""
def use_swizzle(*values: Any, **options: Any) -> Any:
    """Scheduling hints, which are ignored because the compiler makes those choices itself."""
disable_warp_group_reg_alloc = use_swizzle
no_set_max_nreg = use_swizzle
func_attr = use_swizzle
annotate_l2_hit_ratio = use_swizzle
annotate_pass_configs = use_swizzle
annotate_compile_flags = use_swizzle
annotate_restrict_buffers = use_swizzle
annotate_host_mapped_buffers = use_swizzle
prefetch_l1 = use_swizzle
prefetch_l2 = use_swizzle
prefetchu_l1 = use_swizzle
def alloc_shared(shape: Any, dtype: Any = ..., scope: Any = ..., layout: Any = ...) -> Any:
    """A tile in shared memory, uninitialised."""
def alloc_fragment(shape: Any, dtype: Any = ..., scope: Any = ..., layout: Any = ...) -> Any:
    """A tile that is spread over the workgroup's registers, uninitialised."""
def alloc_local(shape: Any, dtype: Any = ..., scope: Any = ..., layout: Any = ...) -> Any:
    """An array for each thread, uninitialised."""
def alloc_buffer(shape: Any, dtype: Any = ..., scope: Any = ..., layout: Any = ...) -> Any:
    """TileLang's spelling of `empty`, or with `scope` of the three above."""
def alloc_var(dtype: Any, init: Any = ..., scope: Any = ...) -> Any:
    """A variable for each thread. Assigning to its name stores."""
def reshape(src: Any, shape: Any) -> Any:
    """The same elements, in row-major order, in another shape."""
def view(src: Any, shape: Any = ..., dtype: Any = ...) -> Any:
    """The same bits with another shape or type."""
def copy(src: Any, dst: Any, dispatch: Any = ..., **hints: Any) -> Any:
    """Copies and casts. Past an edge it reads zero and writes nothing."""
def fill(buffer: Any, value: Any, dispatch: Any = ...) -> Any:
    """Sets every element."""
def transpose(src: Any, dst: Any, **hints: Any) -> Any:
    """Copies a tile with its last two dimensions exchanged."""
def clear(buffer: Any, dispatch: Any = ...) -> Any:
    """Sets every element to zero."""
def gemm(A: Any, B: Any, C: Any, transpose_A: Any = ..., transpose_B: Any = ..., policy: Any = ..., clear_accum: Any = ..., dispatch: Any = ..., scale_A: Any = ..., scale_B: Any = ..., **hints: Any) -> Any:
    """Adds `A @ B` to the fragment `C`."""
def reduce_sum(buffer: Any, out: Any = ..., dim: Any = ..., clear: Any = ..., nan_propagate: Any = ..., dispatch: Any = ..., **hints: Any) -> Any:
    """The sums along a dimension, into `out` or as a new tile."""
def reduce_max(buffer: Any, out: Any = ..., dim: Any = ..., clear: Any = ..., nan_propagate: Any = ..., dispatch: Any = ..., **hints: Any) -> Any:
    """The maxima along a dimension, into `out` or as a new tile."""
def reduce_min(buffer: Any, out: Any = ..., dim: Any = ..., clear: Any = ..., nan_propagate: Any = ..., dispatch: Any = ..., **hints: Any) -> Any:
    """The minima along a dimension, into `out` or as a new tile."""
def reduce_abssum(buffer: Any, out: Any = ..., dim: Any = ..., clear: Any = ..., nan_propagate: Any = ..., dispatch: Any = ..., **hints: Any) -> Any:
    """The sums of the magnitudes along a dimension."""
def reduce_absmax(buffer: Any, out: Any = ..., dim: Any = ..., clear: Any = ..., nan_propagate: Any = ..., dispatch: Any = ..., **hints: Any) -> Any:
    """The largest magnitudes along a dimension."""
def reduce_bitand(buffer: Any, out: Any, dim: Any = ..., clear: Any = ..., batch: Any = ..., **hints: Any) -> Any:
    """The bits that all elements along a dimension have."""
def reduce_bitor(buffer: Any, out: Any, dim: Any = ..., clear: Any = ..., batch: Any = ..., **hints: Any) -> Any:
    """The bits that any of them has."""
def reduce_bitxor(buffer: Any, out: Any, dim: Any = ..., clear: Any = ..., batch: Any = ..., **hints: Any) -> Any:
    """The bits that an odd number of them have."""
def reduce_argmax(buffer: Any, out: Any = ..., dim: Any = ..., nan_propagate: Any = ...) -> Any:
    """The index of the first maximum along a dimension."""
def reduce_argmin(buffer: Any, out: Any = ..., dim: Any = ..., nan_propagate: Any = ...) -> Any:
    """The index of the first minimum along a dimension."""
def reduce(buffer: Any, out: Any, reduce_type: Any, dim: Any = ..., clear: Any = ..., batch: Any = ..., nan_propagate: Any = ..., **hints: Any) -> Any:
    """Reduces by a reduction's name, or several tiles together by a function."""
def cumsum(src: Any, dst: Any = ..., dim: Any = ..., reverse: Any = ..., dispatch: Any = ..., **hints: Any) -> Any:
    """The running sums along a dimension, in place or into `dst`."""
def cummax(src: Any, dst: Any = ..., dim: Any = ..., reverse: Any = ..., dispatch: Any = ..., **hints: Any) -> Any:
    """The running maxima along a dimension, in place or into `dst`."""
def cummin(src: Any, dst: Any = ..., dim: Any = ..., reverse: Any = ..., dispatch: Any = ..., **hints: Any) -> Any:
    """The running minima along a dimension, in place or into `dst`."""
def atomic_add(dst: Any, value: Any, memory_order: Any = ..., return_prev: Any = ..., **hints: Any) -> Any:
    """Adds a number or a tile, each element indivisibly."""
def atomic_max(dst: Any, value: Any, memory_order: Any = ..., return_prev: Any = ..., **hints: Any) -> Any:
    """Keeps the larger of each element and a value, indivisibly."""
def atomic_min(dst: Any, value: Any, memory_order: Any = ..., return_prev: Any = ..., **hints: Any) -> Any:
    """Keeps the smaller of each element and a value, indivisibly."""
def atomic_addx2(dst: Any, value: Any, return_prev: Any = ...) -> Any:
    """TileLang's `atomic_add` of two consecutive elements. With `return_prev` it gives a vector."""
def atomic_addx4(dst: Any, value: Any, return_prev: Any = ...) -> Any:
    """TileLang's `atomic_add` of four consecutive elements."""
def im2col(img: Any, col: Any, nhw_step: Any, c_step: Any, kernel: Any, stride: Any, dilation: Any, pad: Any, **hints: Any) -> Any:
    """Loads a tile of the matrix whose rows are an NHWC image's windows."""
c2d_im2col = im2col
def Layout(shape: Any, forward_fn: Any) -> Any:
    """A function from indices to indices, for `annotate_layout`."""
def Fragment(*values: Any, **options: Any) -> Any:
    """TileLang's layouts of tiles, which are ignored because the compiler finds its own."""
PartialFragment = Fragment
make_swizzled_layout = Fragment
make_mma_swizzle_layout = Fragment
make_mfma_swizzle_layout = Fragment
make_full_bank_swizzled_layout = Fragment
make_half_bank_swizzled_layout = Fragment
make_quarter_bank_swizzled_layout = Fragment
make_wgmma_swizzled_layout = Fragment
make_tcgen05mma_swizzled_layout = Fragment
make_volta_swizzled_layout = Fragment
make_gemm_fragment_8x8 = Fragment
make_gemm_fragment_8x8_transposed = Fragment
make_fully_replicated_layout_fragment = Fragment
make_fully_replicated_partial_fragment = Fragment
def make_linear_layout(buffer: Any) -> Any:
    """The layout that leaves the elements in row-major order."""
def annotate_safe_value(safe_value_map: Any) -> Any:
    """For some tensors, the number that a read outside them gives for the rest of the kernel, in place of zero."""
def annotate_layout(layout_map: Any) -> Any:
    """Changes where a tensor's elements lie, for the rest of the kernel."""
def atomic_or(dst: Any, value: Any, memory_order: Any = ...) -> Any:
    """Sets bits of an integer element, indivisibly."""
def atomic_load(src: Any, memory_order: Any = ...) -> Any:
    """Reads an element that other workgroups may be changing, `seq_cst` by default."""
def atomic_store(dst: Any, src: Any, memory_order: Any = ...) -> Any:
    """Writes an element that other workgroups may be reading, `seq_cst` by default."""
def alloc_reducer(shape: Any, dtype: Any, op: Any = ..., replication: Any = ...) -> Any:
    """A shared tile that threads combine into."""
def reducer_init(reducer: Any, init: Any = ...) -> Any:
    """Starts a reducer at a value, or at the identity of its `op`."""
def reducer_update(target: Any, value: Any) -> Any:
    """Combines a value into an element of a reducer, by its `op`."""
def finalize_reducer(reducer: Any, dst: Any = ..., batch: Any = ..., **hints: Any) -> Any:
    """Ends the contributions to a reducer, so that it can be read, and copies it to `dst`."""
def zeros(*shape: Any, dtype: Any = ...) -> Any:
    """A new tile of zeros, or outside a kernel a tensor."""
def ones(*shape: Any, dtype: Any = ...) -> Any:
    """A new tile of ones, or outside a kernel a tensor."""
def full(shape: Any, fill_value: Any = ..., dtype: Any = ..., *, value: Any = ...) -> Any:
    """A new tile of one number, or outside a kernel a tensor."""
def zeros_like(x: Any, dtype: Any = ...) -> Any:
    """Zeros in another's shape."""
def full_like(x: Any, fill_value: Any = ..., dtype: Any = ..., *, value: Any = ...) -> Any:
    """One number in another's shape."""
def arange(start: Any, stop: Any = ..., step: Any = ...) -> Any:
    """A tile of the integers that `range` would count."""
def dot(a: Any, b: Any) -> Any:
    """The matrix product, as `a @ b` is."""
matmul = dot
def any_of(buffer: Any) -> Any:
    """Whether any element of a tile is true."""
def all_of(buffer: Any) -> Any:
    """Whether all are."""
def to_shared(x: Any) -> Any:
    """A copy in shared memory."""
def sum(x: Any, axis: Any = ..., keepdims: Any = ..., *, dim: Any = ..., keepdim: Any = ...) -> Any:
    """The sums along some dimensions or all, in 32 bits or more."""
def mean(x: Any, axis: Any = ..., keepdims: Any = ..., *, dim: Any = ..., keepdim: Any = ...) -> Any:
    """The means along some dimensions or all."""
def argmax(x: Any, axis: Any = ..., keepdims: Any = ..., *, dim: Any = ..., keepdim: Any = ...) -> Any:
    """The index of the first maximum along a dimension."""
def argmin(x: Any, axis: Any = ..., keepdims: Any = ..., *, dim: Any = ..., keepdim: Any = ...) -> Any:
    """The index of the first minimum along a dimension."""
def exp(x: Any) -> Any:
    """eˣ."""
def exp2(x: Any) -> Any:
    """2ˣ."""
def log(x: Any) -> Any:
    """ln x."""
def log2(x: Any) -> Any:
    """log₂ x."""
def sqrt(x: Any) -> Any:
    """√x."""
def rsqrt(x: Any) -> Any:
    """1/√x."""
def reciprocal(x: Any) -> Any:
    """1/x."""
fast_rcp = reciprocal
def tanh(x: Any) -> Any:
    """The hyperbolic tangent."""
def sigmoid(x: Any) -> Any:
    """1 / (1 + e⁻ˣ)."""
def erf(x: Any) -> Any:
    """The error function."""
def sin(x: Any) -> Any:
    """The sine."""
def cos(x: Any) -> Any:
    """The cosine."""
def abs(x: Any) -> Any:
    """The magnitude."""
fabs = abs
def floor(x: Any) -> Any:
    """The whole number below."""
def ceil(x: Any) -> Any:
    """The whole number above."""
def trunc(x: Any) -> Any:
    """The whole number towards zero."""
def round(x: Any, rounding_mode: Any = ...) -> Any:
    """The nearest whole number, or of two the even one, unless the mode is `"ties-away-from-zero"`."""
nearbyint = round
def log10(x: Any) -> Any:
    """log₁₀ x."""
def log1p(x: Any) -> Any:
    """ln(1 + x), accurate near zero."""
def exp10(x: Any) -> Any:
    """10ˣ."""
def tan(x: Any) -> Any:
    """The tangent."""
def expm1(x: Any) -> Any:
    """eˣ − 1, accurate near zero."""
def asin(x: Any) -> Any:
    """The inverse sine."""
def acos(x: Any) -> Any:
    """The inverse cosine."""
def atan(x: Any) -> Any:
    """The inverse tangent."""
def sinh(x: Any) -> Any:
    """The hyperbolic sine."""
def cosh(x: Any) -> Any:
    """The hyperbolic cosine."""
def asinh(x: Any) -> Any:
    """The inverse hyperbolic sine."""
def acosh(x: Any) -> Any:
    """The inverse hyperbolic cosine."""
def atanh(x: Any) -> Any:
    """The inverse hyperbolic tangent."""
def popcount(x: Any) -> Any:
    """How many bits of an integer are set."""
def clz(x: Any) -> Any:
    """The zeros above an integer's highest set bit."""
def atan2(x1: Any, x2: Any) -> Any:
    """The angle of the point (`x2`, `x1`)."""
def hypot(x1: Any, x2: Any) -> Any:
    """The length of a vector of two."""
def copysign(x1: Any, x2: Any) -> Any:
    """The magnitude of the first, with the sign of the second."""
def nextafter(x1: Any, x2: Any) -> Any:
    """The float beside the first, towards the second."""
def ldexp(x1: Any, x2: Any) -> Any:
    """The first times 2 to the power of the second, an integer."""
def fmod(x: Any, y: Any) -> Any:
    """C's remainder, which has the sign of `x`."""
def isnan(x: Any) -> Any:
    """Whether it is a NaN."""
def isinf(x: Any) -> Any:
    """Whether it is an infinity."""
def isfinite(x: Any) -> Any:
    """Whether it is neither a NaN nor an infinity."""
def pow(x: Any, y: Any) -> Any:
    """`x ** y`."""
power = pow
def max(a: Any, b: Any = ..., axis: Any = ..., keepdims: Any = ..., *, dim: Any = ..., keepdim: Any = ...) -> Any:
    """The larger of two, or the maxima of one tile. NaNs are ignored."""
maximum = max
def min(a: Any, b: Any = ..., axis: Any = ..., keepdims: Any = ..., *, dim: Any = ..., keepdim: Any = ...) -> Any:
    """The smaller of two, or the minima of one tile. NaNs are ignored."""
minimum = min
def clamp(x: Any = ..., lo: Any = ..., hi: Any = ..., *, dst: Any = ..., min_val: Any = ..., max_val: Any = ...) -> Any:
    """The nearest number between two others."""
def align_up(a: Any, b: Any) -> Any:
    """The least multiple of `b` that is no less than `a`."""
def floordiv(a: Any, b: Any) -> Any:
    """`a // b`."""
def floormod(a: Any, b: Any) -> Any:
    """`a % b`, which has the sign of `b`."""
def truncdiv(a: Any, b: Any) -> Any:
    """The quotient, rounded towards zero."""
def truncmod(a: Any, b: Any) -> Any:
    """The remainder that has the sign of `a`."""
def index_to_coordinates(index: Any, shape: Any) -> Any:
    """The list of coordinates of a row-major index in a shape."""
def shift_left(a: Any, b: Any) -> Any:
    """`a << b`."""
def shift_right(a: Any, b: Any) -> Any:
    """`a >> b`."""
def bitwise_and(a: Any, b: Any) -> Any:
    """`a & b`."""
def bitwise_or(a: Any, b: Any) -> Any:
    """The bits that either has."""
def bitwise_xor(a: Any, b: Any) -> Any:
    """`a ^ b`."""
def bitwise_not(x: Any) -> Any:
    """`~x`."""
def And(*conditions: Any) -> Any:
    """Whether all the conditions hold."""
all = And
def Or(*conditions: Any) -> Any:
    """Whether any of the conditions holds."""
any = Or
def Not(x: Any) -> Any:
    """`not x`."""
def likely(x: Any) -> Any:
    """TileLang's hints for a branch and for its parser. They give their argument."""
meta_var = likely
def if_then_else(cond: Any, t: Any, f: Any) -> Any:
    """`t if cond else f`."""
def If(condition: Any) -> Any:
    """In `with`, TileLang's `if`. It holds a `with T.Then()`, and may hold a `with T.Else()`."""
def Then() -> Any:
    """The two sides of a `T.If`."""
Else = Then
def Select(condition: Any, true_value: Any, false_value: Any) -> Any:
    """One of two values, both of which are computed."""
where = Select
def cast(value: Any, dtype: Any, round: Any = ..., sat: Any = ..., rbits: Any = ...) -> Any:
    """The same number in another type. A float is rounded to nearest, or as `"rz"`, `"rp"` or `"rm"` says."""
def Cast(dtype: Any, value: Any) -> Any:
    """TileLang's `cast` with the type first."""
IntImm = Cast
FloatImm = Cast
def reinterpret(value: Any, dtype: Any) -> Any:
    """The same bits in another type of equal size."""
def infinity(dtype: Any) -> Any:
    """A floating-point type's infinity."""
def max_value(dtype: Any) -> Any:
    """A type's greatest finite value."""
def min_value(dtype: Any) -> Any:
    """A type's least finite value."""
def fma(x: Any, y: Any, z: Any) -> Any:
    """`x * y + z`, rounded once."""
fma2 = fma
def ieee_fmaf(x: Any, y: Any, z: Any, rounding_mode: Any = ...) -> Any:
    """`x * y + z`, rounded once: to nearest (`"rn"`), towards zero (`"rz"`), up (`"ru"`) or down (`"rd"`)."""
def ieee_add(x: Any, y: Any, rounding_mode: Any = ...) -> Any:
    """`x + y`, rounded so, and never fused with a product."""
def ieee_sub(x: Any, y: Any, rounding_mode: Any = ...) -> Any:
    """`x - y`, likewise."""
def ieee_mul(x: Any, y: Any, rounding_mode: Any = ...) -> Any:
    """`x * y`, rounded so, and never fused with a sum."""
fmul = ieee_mul
def ieee_fdiv(x: Any, y: Any, rounding_mode: Any = ...) -> Any:
    """`x / y`, correctly rounded."""
def ieee_frcp(x: Any, rounding_mode: Any = ...) -> Any:
    """`1 / x`, correctly rounded."""
def ieee_fsqrt(x: Any, rounding_mode: Any = ...) -> Any:
    """√x, correctly rounded."""
def ieee_frsqrt(x: Any) -> Any:
    """1/√x, from `float64`."""
def clamp_symmetric(x: Any, limit: Any) -> Any:
    """The nearest number between `-limit` and `limit`, or NaN if either is."""
def rng_init(seed: Any, seq: Any = ..., off: Any = ..., generator: Any = ...) -> Any:
    """Starts each thread's stream of random numbers. It is cuRAND's Philox, whichever generator is named."""
def rng_rand() -> Any:
    """The stream's next `uint32`."""
def rng_rand_float(bit: Any = ..., dist: Any = ...) -> Any:
    """Its next float of 32 or 64 bits: `"uniform"` in (0, 1], or `"normal"`."""
def gemm_sp(A_sparse: Any, E: Any, B: Any, C: Any, transpose_A: Any = ..., transpose_E: Any = ..., transpose_B: Any = ..., policy: Any = ..., clear_accum: Any = ..., **hints: Any) -> Any:
    """A `gemm` whose A has 2:4 sparsity, with the places of its elements in `E`. A is expanded in shared memory, so it is no faster."""
def wgmma_gemm_sp(A_sparse: Any, E: Any, B: Any, C: Any, transpose_A: Any = ..., transpose_E: Any = ..., transpose_B: Any = ..., policy: Any = ..., clear_accum: Any = ..., **hints: Any) -> Any:
    """The same, as a group of GEMMs."""
def match_any_sync(value: Any, mask: Any = ...) -> Any:
    """A `uint32` with a bit for each thread of the warp that has the same value."""
def match_all_sync(value: Any, mask: Any = ...) -> Any:
    """All 32 bits if the whole warp has one value, and otherwise none."""
def __ffs(value: Any) -> Any:
    """The place of the lowest set bit, counted from 1, or 0."""
def __fns(mask: Any, base: Any, offset: Any) -> Any:
    """The place of the `offset`th set bit from `base`."""
def call_extern(dtype: Any, func_name: Any, *args: Any) -> Any:
    """One of CUDA's mathematical, conversion, bit or warp functions by its name, on every target."""
call_pure_extern = call_extern
def add2(x: Any = ..., y: Any = ..., *, a: Any = ..., b: Any = ...) -> Any:
    """`x + y`, of vectors or numbers."""
Add = add2
def sub2(x: Any = ..., y: Any = ..., *, a: Any = ..., b: Any = ...) -> Any:
    """`x - y`, of vectors or numbers."""
Sub = sub2
def mul2(x: Any = ..., y: Any = ..., *, a: Any = ..., b: Any = ...) -> Any:
    """`x * y`, of vectors or numbers."""
Mul = mul2
def max2(x: Any = ..., y: Any = ..., *, a: Any = ..., b: Any = ...) -> Any:
    """The larger in each lane."""
Max = max2
def min2(x: Any = ..., y: Any = ..., *, a: Any = ..., b: Any = ...) -> Any:
    """The smaller in each lane."""
Min = min2
def abs2(x: Any) -> Any:
    """The magnitude in each lane."""
def extract_lane(vector: Any, lane: Any) -> Any:
    """One lane of a vector."""
def Shuffle(vectors: Any, indices: Any) -> Any:
    """A vector of some of the lanes of several."""
def Broadcast(value: Any, lanes: Any) -> Any:
    """A vector with one number in all its lanes."""
broadcast = Broadcast
def Ramp(base: Any, stride: Any, lanes: Any) -> Any:
    """The vector `base`, `base + stride`, ... As an index, it reads or writes a vector."""
ramp = Ramp
def ldg32(src: Any, pred: Any = ...) -> Any:
    """The 32 bits that start at an element, as a `uint32`, or zero unless `pred`."""
lds32 = ldg32
def ldg64(src: Any, pred: Any = ...) -> Any:
    """The same for a `uint32x2`."""
lds64 = ldg64
def ldg128(src: Any, pred: Any = ...) -> Any:
    """The same for a `uint32x4`."""
lds128 = ldg128
def ldg256(src: Any, pred: Any = ...) -> Any:
    """The same for a `uint32x8`."""
def stg32(dst: Any, value: Any, pred: Any = ...) -> Any:
    """Writes the bits of a number or a vector from an element on, if `pred`."""
stg64 = stg32
stg128 = stg32
stg256 = stg32
sts32 = stg32
sts64 = stg32
sts128 = stg32
def __ldg(load_or_buf: Any, index: Any = ...) -> Any:
    """Reads an element."""
def dp4a(A: Any, B: Any, C: Any) -> Any:
    """Adds the products of four consecutive `int8` of `A` and of `B` to the element `C`."""
def get_thread_binding(dim: Any = ...) -> Any:
    """The thread's index along a dimension of its workgroup."""
def get_thread_bindings() -> Any:
    """The thread's three indices."""
def get_thread_extent(dim: Any = ...) -> Any:
    """How many threads the workgroup has along a dimension."""
def get_thread_extents() -> Any:
    """All three of those."""
def get_block_binding(dim: Any = ...) -> Any:
    """The workgroup's index along a dimension of the grid."""
def get_block_bindings() -> Any:
    """The workgroup's three indices."""
def get_block_extent(dim: Any = ...) -> Any:
    """How many workgroups the grid has along a dimension."""
def get_block_extents() -> Any:
    """The grid's three extents."""
def thread_binding(start: Any, stop: Any = ..., thread: Any = ...) -> Any:
    """TileLang's `get_thread_binding` by a name such as `threadIdx.x`."""
def sync_threads(barrier_id: Any = ..., arrive_count: Any = ...) -> Any:
    """Makes the threads of the workgroup, the role or the scope meet; or so many, at a named barrier."""
def sync_warp(mask: Any = ...) -> Any:
    """Does nothing, because the compiler orders the accesses of a warp's threads itself."""
def sync_grid() -> Any:
    """Makes the whole grid meet, by ending the launch and starting another."""
def shfl_xor(value: Any, delta: Any = ..., width: Any = ..., mask: Any = ..., *, srcLane: Any = ..., lane: Any = ...) -> Any:
    """The value of this lane XOR `delta`, in groups of `width` threads, 32 by default."""
def shfl_sync(value: Any, delta: Any = ..., width: Any = ..., mask: Any = ..., *, srcLane: Any = ..., lane: Any = ...) -> Any:
    """The value of a given lane of the group."""
shfl = shfl_sync
def shfl_down(value: Any, delta: Any = ..., width: Any = ..., mask: Any = ..., *, srcLane: Any = ..., lane: Any = ...) -> Any:
    """The value of a later lane, or this one's own if the group has none."""
def shfl_up(value: Any, delta: Any = ..., width: Any = ..., mask: Any = ..., *, srcLane: Any = ..., lane: Any = ...) -> Any:
    """The value of an earlier lane, or this one's own if the group has none."""
def print(*values: Any, **options: Any) -> Any:
    """Prints numbers or a tile when the kernel runs."""
device_print = print
def device_assert(*values: Any, **options: Any) -> Any:
    """TileLang's spelling of `assert`."""
def comm_reducer(combiner: Any, identity: Any) -> Any:
    """TileLang's combiner for `tvm_thread_allreduce`."""
def attr(node: Any, attr_key: Any, value: Any = ...) -> Any:
    """In `with`, puts a `comm_reducer` in force. The key `async_scope` changes nothing, as in TileLang."""
def tvm_thread_allreduce(count: Any, value: Any, condition: Any, out: Any, thread: Any, dtype: Any = ...) -> Any:
    """TileLang's way to combine a value over the threads along one axis."""
def get_num_sms(device: Any = ...) -> Any:
    """The target's compute units."""
def get_max_dynamic_shared_memory(device: Any = ...) -> Any:
    """The most shared memory that a workgroup can have, in bytes."""
def determine_fp8_type(fp8_format: Any = ...) -> Any:
    """TileLang's question for the target's 8-bit float, which on gfx942 is an `fnuz` one."""
def determine_target(target: Any = ..., return_object: Any = ...) -> Any:
    """TileLang's description of the target."""
def get_lane_idx(warp_size: Any = ...) -> Any:
    """The thread's place in its warp, which has 32 threads by default on every target."""
def get_warp_idx(warp_size: Any = ...) -> Any:
    """The thread's warp."""
get_warp_idx_sync = get_warp_idx
def get_warp_group_idx(warp_size: Any = ..., warps_per_group: Any = ...) -> Any:
    """The thread's group of warps, of 4 by default."""
def warp_reduce_sum(value: Any) -> Any:
    """The sum over the warp, in each of its threads."""
def warp_reduce_max(value: Any) -> Any:
    """The maximum over the warp."""
def warp_reduce_min(value: Any) -> Any:
    """The minimum over the warp."""
def warp_reduce_bitand(value: Any) -> Any:
    """The bits that all threads of the warp have."""
def warp_reduce_bitor(value: Any) -> Any:
    """The bits that any thread of the warp has."""
def ballot(predicate: Any, mask: Any = ...) -> Any:
    """A `uint64` with a bit for each thread of the warp whose predicate holds."""
ballot_sync = ballot
def activemask() -> Any:
    """A `uint64` with a bit for each thread of the warp. It cannot be under a run-time condition."""
def any_sync(predicate: Any, mask: Any = ...) -> Any:
    """1 if the predicate holds in any thread of the warp, and otherwise 0."""
def all_sync(predicate: Any, mask: Any = ...) -> Any:
    """1 if it holds in all of them."""
def scope(threads: Any) -> Any:
    """In `with`, has each group of this many threads run the block by itself."""
def lane() -> Any:
    """The scope of one thread."""
def wave() -> Any:
    """The scope of one wave."""
def wave_group(waves: Any = ...) -> Any:
    """The scope of several waves, 4 by default."""
def wave_size() -> Any:
    """The threads in a wave of the target."""
def wave_id() -> Any:
    """The thread's wave."""
def lane_id() -> Any:
    """The thread's lane in its wave."""
def target() -> Any:
    """The GPU's `vendor`, `architecture`, `compute_units` and `shared_bytes`."""
def registers(fragment: Any) -> Any:
    """The elements that each thread holds of a fragment with an explicit layout."""
def Pool() -> Any:
    """Shared memory in which the caller places the tiles."""
def ws(*warp_group_idx: Any) -> Any:
    """In `with`, has only these warpgroups of 128 threads run the block, as a role; with -1, all."""
WarpSpecialize = ws
def shuffle_elect(thread_extent: Any) -> Any:
    """Whether this is the first thread of its group of so many, or with 0 of the workgroup."""
def syncthreads_count(predicate: Any) -> Any:
    """Makes the threads meet, and gives in how many the predicate holds."""
def syncthreads_or(predicate: Any) -> Any:
    """The same, and gives 1 if it holds in any, and otherwise 0."""
def syncthreads_and(predicate: Any) -> Any:
    """The same, and gives 1 if it holds in all."""
def alloc_barrier(arrive_count: Any) -> Any:
    """An `mbarrier` whose phases each end after this many arrivals, or one for each count of a list."""
def barrier_arrive(mbarrier: Any = ..., cta_id: Any = ..., *, barrier_id: Any = ...) -> Any:
    """Has each thread arrive at an `mbarrier`."""
mbarrier_arrive = barrier_arrive
ptx_arrive_barrier = barrier_arrive
def barrier_wait(mbarrier: Any, parity: Any) -> Any:
    """Waits until the `mbarrier`'s phase of this parity has ended. On a new one, parity 1 has."""
mbarrier_wait_parity = barrier_wait
def mbarrier_expect_tx(mbarrier: Any, tx: Any) -> Any:
    """Has the `mbarrier`'s phase also wait for this many bytes. `tma_copy` announces its own."""
def mbarrier_arrive_expect_tx(mbarrier: Any = ..., tx: Any = ..., *, barrier_id: Any = ..., byte_count: Any = ...) -> Any:
    """`mbarrier_expect_tx`, and then `barrier_arrive`."""
ptx_arrive_barrier_expect_tx = mbarrier_arrive_expect_tx
def named_barrier_arrive(barrier_id: Any, thread_count: Any) -> Any:
    """Arrives at a named barrier, where others wait with `sync_threads`, and goes on."""
def tma_copy(src: Any, dst: Any, barrier: Any = ..., cluster_mask: Any = ..., leader_scope_threads: Any = ..., eviction_policy: Any = ..., annotations: Any = ...) -> Any:
    """Starts a copy by TMA: to a shared tile, for which `barrier`'s phase waits, or from one, as a group of stores."""
def tma_store_arrive() -> Any:
    """Closes a group of stores by TMA. Each `tma_copy` closes its own."""
def tma_store_wait(count: Any = ..., read: Any = ...) -> Any:
    """Waits until at most `count` groups of stores have yet to read their tiles, or without `read` to end."""
def async_copy(src: Any, dst: Any, **hints: Any) -> Any:
    """Starts a copy to a shared tile by `cp.async`, as a group of copies."""
def ptx_cp_async(dst_access_ptr: Any, src_access_ptr: Any, num_elems: Any, predicate: Any = ...) -> Any:
    """Has each thread start a copy of consecutive elements, or of zeros where `predicate` is false."""
def access_ptr(base: Any, access_type: Any = ..., *extents: Any, offset: Any = ..., extent: Any = ..., ignore_last_ndim: Any = ...) -> Any:
    """Names the element that `ptx_cp_async` starts at: `offset` after the first of `base`."""
address_of = access_ptr
def tvm_access_ptr(ptype: Any, data: Any, offset: Any, extent: Any, rw_mask: Any) -> Any:
    """The same in TVM's spelling: `offset` after the first element of `x.data`."""
def type_annotation(dtype: Any) -> Any:
    """The type of the elements, for `tvm_access_ptr`."""
def ptx_commit_group() -> Any:
    """Closes a group of the thread's copies by `cp.async`."""
def ptx_wait_group(num: Any) -> Any:
    """Waits until at most `num` of those groups are unfinished."""
def cp_async_barrier_noinc(barrier: Any) -> Any:
    """Has each thread arrive at an `mbarrier` once its copies by `cp.async` have landed."""
def wgmma_gemm(A: Any, B: Any, C: Any, transpose_A: Any = ..., transpose_B: Any = ..., policy: Any = ..., clear_accum: Any = ..., annotations: Any = ...) -> Any:
    """Starts a `gemm`, as a group of GEMMs."""
def wait_wgmma(id: Any = ..., *, num_mma: Any = ...) -> Any:
    """Waits until at most this many groups of GEMMs are unfinished."""
warpgroup_wait = wait_wgmma
def warpgroup_commit_batch() -> Any:
    """Closes a group of GEMMs. Each `wgmma_gemm` closes its own."""
def warpgroup_arrive(buffer_or_ptr: Any = ..., offset: Any = ..., num_regs: Any = ..., dtype: Any = ...) -> Any:
    """Fences that every GEMM, wait and new barrier has already."""
warpgroup_fence_operand = warpgroup_arrive
ptx_fence_barrier_init = warpgroup_arrive
def fence_proxy_async() -> Any:
    """Shows the thread's writes to shared memory to TMA and the tensor cores. The compiler adds those that barriers need."""
def set_max_nreg(reg_count: Any, is_inc: Any) -> Any:
    """Has each thread of the role keep this many registers, which is more than it has, or fewer."""
def inc_max_nreg(reg_count: Any = ...) -> Any:
    """`set_max_nreg` to more, 240 by default."""
annotate_consumer_reg_alloc = inc_max_nreg
def dec_max_nreg(reg_count: Any = ...) -> Any:
    """`set_max_nreg` to fewer, 24 by default."""
annotate_producer_reg_dealloc = dec_max_nreg
def pdl_sync() -> Any:
    """Waits for the launch before, and lets this kernel start before that has ended."""
def pdl_trigger() -> Any:
    """Lets the next launch start, if that waits for this one by itself."""
class io:
    @staticmethod
    def prefetch(*weights: Any) -> Any:
        """Starts to bring weights in, and gives them back at once."""
    @staticmethod
    def release(*weights: Any) -> Any:
        """Marks weights as the first to go when memory is short."""
    @staticmethod
    def store(tensor: Any, name: Any) -> Any:
        """Writes a tensor to the call's output checkpoint, under a name or in a weight's place."""
bool: DType
int4: DType
uint4: DType
int8: DType
uint8: DType
int16: DType
uint16: DType
int32: DType
uint32: DType
int64: DType
uint64: DType
float4_e2m1fn: DType
float8_e4m3fn: DType
float8_e5m2: DType
float8_e4m3fnuz: DType
float8_e5m2fnuz: DType
float8_e8m0fnu: DType
bfloat16: DType
float16: DType
float32: DType
float64: DType
GemmWarpPolicy: Any
rocm: Any
cuda: Any
ptx: Any
ext: Any
