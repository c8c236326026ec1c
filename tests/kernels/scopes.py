# targets: all
# case waves_multiply: columns=32,48 stages=0,2 | K=96 | K=0 | K=40
# case rows: size=1,8,32,64,128,256 width=24,200 | M=50
# case nested: | M=21
# case specialised: size=32,64,128
# case outer_fragment: size=1,64,128
# case own_trips: size=1,16,64,128
# case lanes:
# case last_bytes:
# case group_product: size=64,128
# case carried: size=32,64,128
# range trips: 0 5
import wavetile.language as T


@T.jit
def waves_multiply(a, b, columns, stages):
    """The workgroup loads, and each wave multiplies its own rows into an accumulator that it keeps."""
    K = T.dynamic("K")
    a: T.Tensor((100, K), T.float16)
    b: T.Tensor((K, columns), T.float16)
    c = T.empty((100, columns), T.float32)
    rows = 64 * T.wave_size() // 128
    with T.Kernel(2, threads=128) as block:
        left = T.alloc_shared((64, 32), T.float16)
        right = T.alloc_shared((32, columns), T.float16)
        with T.wave():
            acc = T.alloc_fragment((rows, columns), T.float32)
            T.clear(acc)
        for k in T.Pipelined(T.ceildiv(K, 32), num_stages=stages):
            T.copy(a[block * 64, k * 32], left)
            T.copy(b[k * 32, 0], right)
            with T.wave() as w:
                T.gemm(left[w * rows : (w + 1) * rows, :], right, acc)
        with T.wave():
            T.copy(acc, c[block * 64 + T.wave_id() * rows, 0])
    return c


@T.jit
def rows(x, size, width):
    """Each group takes rows of its own, through tiles of its own."""
    M = T.dynamic("M")
    x: T.Tensor((M, width), T.int32)
    sums = T.empty((M,), T.int32)
    y = T.empty((M, 24), T.int32)
    groups = 256 // size
    with T.Kernel(T.ceildiv(M, groups), threads=256) as block, T.scope(size) as group:
        row = block * groups + group
        f = T.alloc_fragment((1, width), T.int32)
        s = T.alloc_shared((24,), T.int32)
        total = T.alloc_fragment((1,), T.int32)
        T.copy(x[row, 0], f)
        T.reduce_sum(f, total, dim=1)
        T.copy(total, sums[row])
        T.copy(f[0, 0:24], s)
        T.cumsum(s)
        for i in T.Parallel(24):
            y[row, i] = s[23 - i] - total[0]
    return sums, y


@T.jit
def nested(x):
    M = T.dynamic("M")
    x: T.Tensor((M, 70), T.float32)
    y = T.empty((M, 70), T.float32)
    with T.Kernel(T.ceildiv(M, 8), threads=256) as block, T.scope(128) as half:
        s = T.alloc_shared((4, 70), T.float32)
        tops = T.alloc_fragment((4,), T.float32)
        T.copy(x[block * 8 + half * 4, 0], s)
        with T.scope(32) as row:
            T.reduce_max(s[row, :], tops[row : row + 1], dim=1)
        for i, j in T.Parallel(4, 70):
            y[block * 8 + half * 4 + i, j] = s[i, j] - tops[3 - i]
    return y


@T.jit
def specialised(x: T.Tensor((8, 300), T.int32), size):
    """Groups take different paths, each with barriers of its own."""
    y = T.empty((8, 300), T.int32)
    with T.Kernel(1, threads=256), T.scope(size) as group:
        s = T.alloc_shared((300,), T.int32)
        if group == 0:
            first = x[0, 5]
            for k in range(3):
                T.copy(x[k, :], s)
                for i in T.Parallel(300):
                    y[k, i] = s[299 - i] + first
        elif group == 1:
            f = T.alloc_fragment((5, 300), T.int32)
            top = T.alloc_fragment((5,), T.int32)
            T.copy(x[3, 0], f)
            T.reduce_max(f, top, dim=1)
            if x[0, 0] < 8:
                for i, j in T.Parallel(5, 300):
                    y[3 + i, j] = f[i, j] * top[i]
    return y


@T.jit
def outer_fragment(x: T.Tensor((128, 6), T.int32), size):
    y = T.empty((128, 6), T.int32)
    with T.Kernel(1, threads=128):
        f = T.alloc_fragment((128, 6), T.int32)
        T.copy(x, f)
        with T.scope(size) as group:
            T.cumsum(f[group * size : (group + 1) * size, :], dim=1)
        T.copy(f, y)
    return y


@T.jit
def own_trips(x: T.Tensor((256, 5, 40), T.float32), trips: T.Tensor((256,), T.int32), size):
    y = T.empty((256 // size, 40), T.float32)
    with T.Kernel(1, threads=256), T.scope(size) as group:
        s = T.alloc_shared((40,), T.float32)
        acc = T.alloc_fragment((40,), T.float32)
        T.fill(acc, group)
        for k in T.Pipelined(trips[group], num_stages=2):
            T.copy(x[group, k, :], s)
            if s[0] < -4:
                continue
            for i in T.Parallel(40):
                acc[i] += s[39 - i]
            if s[1] > 4:
                break
        T.copy(acc, y[group, :])
    return y


@T.jit
def lanes(x: T.Tensor((96, 3, 5), T.float32)):
    """Primitives on each thread's own arrays."""
    y = T.empty((96, 3), T.float32)
    with T.Kernel(1, threads=96):
        own = T.alloc_local((3, 5), T.float32)
        sums = T.alloc_local((3,), T.float32)
        with T.lane() as t:
            T.copy(x[t, :, :], own)
            T.reduce_sum(own, sums, dim=1)
        for i in T.unroll(3):
            y[T.get_thread_binding(), i] = T.shfl_xor(sums[i], 1)
    return y


@T.jit
def group_product(a: T.Tensor((4, 64, 32), T.bfloat16), b: T.Tensor((4, 32, 32), T.bfloat16), size):
    c = T.empty((256 // size, 64, 32), T.float32)
    with T.Kernel(1, threads=256), T.scope(size) as group:
        left = T.alloc_shared((64, 32), T.bfloat16)
        right = T.alloc_shared((32, 32), T.bfloat16)
        acc = T.alloc_fragment((64, 32), T.float32)
        T.copy(a[group, :, :], left)
        T.copy(b[group, :, :], right)
        T.gemm(left, right, acc, transpose_B=True, clear_accum=True)
        T.copy(acc, c[group, :, :])
    return c


@T.jit
def carried(x: T.Tensor((256, 256), T.int32), size):
    """Each thread's own values go into a scope and come out of it."""
    y = T.empty((256,), T.int32)
    with T.Kernel(1, threads=256):
        t = T.get_thread_binding()
        column = x[t, 0] + 7
        row = T.alloc_var(T.int32, init=255 - t)
        found = T.alloc_var(T.int32)
        with T.scope(size) as group:
            s = T.alloc_shared((size,), T.int32)
            s[t % size] = x[row, column]
            found = s[(t + 1) % size] + group
        y[t] = x[found + 7, 3]
    return y


@T.jit
def last_bytes(x: T.Tensor((511,), T.int8)):
    """Only the last lane's last element is outside, so the seven before it are read with no mask."""
    y = T.empty((64, 8), T.int32)
    with T.Kernel(1, threads=64), T.lane() as t:
        f = T.alloc_fragment((8,), T.int32)
        T.copy(x[t * 8], f)
        T.copy(f, y[t, :])
    return y
