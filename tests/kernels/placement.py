# case laid_out: fragment=0,1,2,3,4 shared=0,1,2,3
# case product: shared=0,1,2,3 stages=0,3
# case own_registers: fragment=0,1,2,3,4 unrolled=True,False
# case wave_registers:
# case pooled: width=64,40 stages=0,2
# case own_nibbles:
import wavetile.language as T

FRAGMENTS = [
    "[4@reg 8@thread, 16@thread 4@reg]",
    "[2:1@wave 16:1@lane, 4:16@lane 16:1@reg]",
    "[32@reg, 2@reg 32@lane]",
    "[4@wave 8@lane, 4@reg 4@lane 4@reg]",
    # With padding, and with the rows' digits the wrong way round.
    "[3:1@reg 4:1@thread 3:3@reg, 32:4@thread 2:9@reg]",
]
SHARED = [
    "[32:72@addr, 64:1@addr]",
    "[32:1@addr, 64:32@addr]",
    "[32@addr, 64@addr] xor(6>3 7>4 8>5)",
    "[4:512@addr 8:8@addr, 8:64@addr 8:1@addr]",
]


@T.jit
def laid_out(x: T.Tensor((32, 64), T.float16), fragment, shared):
    y = T.empty((32, 64), T.float16)
    sums = T.empty((64,), T.float32)
    with T.Kernel(1, threads=128):
        s = T.alloc_shared((32, 64), T.float16, layout=SHARED[shared])
        f = T.alloc_fragment((32, 64), T.float32, layout=FRAGMENTS[fragment])
        other = T.alloc_fragment((32, 64), T.float32, layout=FRAGMENTS[fragment - 1])
        total = T.alloc_fragment((64,), T.float32)
        T.copy(x, s)
        T.copy(s, f)
        for i, j in T.Parallel(32, 64):
            other[i, j] = f[i, j] + s[31 - i, j]
        T.reduce_sum(other, total, dim=0)
        T.copy(other, y)
        T.copy(total, sums)
    return y, sums


@T.jit
def product(a: T.Tensor((32, 256), T.float16), b: T.Tensor((32, 256), T.float16), shared, stages):
    c = T.empty((32, 32), T.float32)
    with T.Kernel(1, threads=128):
        left = T.alloc_shared((32, 64), T.float16, layout=SHARED[shared])
        right = T.alloc_shared((32, 64), T.float16, layout=SHARED[shared - 1])
        acc = T.alloc_fragment((32, 32), T.float32, layout="[32@thread, 4@thread 8@reg]")
        T.clear(acc)
        for k in T.Pipelined(4, num_stages=stages):
            T.copy(a[0, k * 64], left)
            T.copy(b[0, k * 64], right)
            T.gemm(left, right, acc, transpose_B=True)
        T.copy(acc, c)
    return c


@T.jit
def own_registers(x: T.Tensor((32, 64), T.int32), fragment, unrolled):
    y = T.empty((32, 64), T.int32)
    firsts = T.empty((128, 16), T.int32)
    with T.Kernel(1, threads=128):
        f = T.alloc_fragment((32, 64), T.int32, layout=FRAGMENTS[fragment])
        T.copy(x, f)
        own = T.registers(f)
        T.copy(own[0:16], firsts[T.get_thread_binding(), :])
        for r in (T.unroll if unrolled else T.serial)(own.shape[0]):
            own[r] = own[r] * 100 + r
        T.copy(f, y)
    return y, firsts


@T.jit
def wave_registers(x: T.Tensor((4, 8, 12), T.int32)):
    y = T.empty((4, 8, 12), T.int32)
    with T.Kernel(1, threads=128), T.scope(32) as group:
        f = T.alloc_fragment((8, 12), T.int32, layout="[8@lane, 4@lane 3@reg]")
        T.copy(x[group, :, :], f)
        own = T.registers(f)
        own[0:2] = own[2] + T.get_thread_binding(), T.shfl_xor(own[0], 5)
        T.copy(f, y[group, :, :])
    return y


@T.jit
def pooled(a, b, width, stages):
    """The tile for the result takes the place of the operands'."""
    a: T.Tensor((64, 4 * width), T.float16)
    b: T.Tensor((64, 4 * width), T.float16)
    c = T.empty((64, 64), T.float32)
    with T.Kernel(1, threads=128):
        pool = T.Pool()
        left = pool.alloc((64, width), T.float16)
        right = pool.alloc((64, width), T.float16, align=1024)
        assert pool.offset == 2 * 64 * width * 2
        pool.move_to(0)
        out = pool.alloc((64, 64), T.float32)
        kept = T.Pool().alloc((64,), T.float32)
        acc = T.alloc_fragment((64, 64), T.float32)
        T.copy(a[:, 0], kept)
        T.clear(acc)
        for k in T.Pipelined(4, num_stages=stages):
            T.copy(a[0, k * width], left)
            T.copy(b[0, k * width], right)
            T.gemm(left, right, acc, transpose_B=True)
        T.copy(acc, out)
        for i, j in T.Parallel(64, 64):
            c[i, j] = out[j, i] + kept[j]
    return c


@T.jit
def own_nibbles(x: T.Tensor((64, 2), T.int4)):
    y = T.empty((64,), T.int32)
    with T.Kernel(1, threads=64):
        held, thread = T.alloc_fragment((64, 2), T.int4, layout="[64@thread, 2@reg]"), T.get_thread_binding()
        T.copy(x, held)
        y[thread] = T.int32(held[thread, 0]) * 16 + T.int32(held[thread, 1])
    return y
