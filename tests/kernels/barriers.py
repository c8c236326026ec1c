# Barriers by address and owner. With its first value a kernel needs none that it does not ask for, and
# with its last it does.
# case own_rows: shift=0,1,16 dtype=bfloat16,int8
# case halves: start=256,255,128
# case guarded: second=128,127
# case overlaid: flip=False,True
# case chosen: spread=False,True
# case counted: step=256,192 | n=3
# case sums: shift=0,64
# case tree:
# case rotated: rows=4,8
import wavetile.language as T


@T.jit
def own_rows(x, y, shift=0, dtype=T.bfloat16):
    """The tile is swizzled, and the loops stay rolled."""
    x: T.Tensor((128, 128), dtype)
    y: T.Tensor((128, 128), dtype)
    with T.Kernel(1, threads=256):
        s, t = T.alloc_shared((128, 128), dtype), T.get_thread_binding()
        row, column = t // 32 * 16, t % 32 * 4
        for i in T.serial(16):
            for j in T.vectorized(4):
                s[row + i, column + j] = x[row + i, column + j]
        for i in T.serial(16):
            for j in T.vectorized(4):
                y[row + i, column + j] = s[(row + i + shift) % 128, column + j]


@T.jit
def halves(x: T.Tensor((2, 256), T.int32), y: T.Tensor((256,), T.int32), start=256):
    """A write to the second half follows a read of the first."""
    with T.Kernel(1, threads=256):
        s, t = T.alloc_shared((512,), T.int32), T.get_thread_binding()
        s[t] = x[0, t]
        T.sync_threads()
        first = s[255 - t]
        s[start + t] = x[1, t]
        y[t] = first + s[start + t]


@T.jit
def guarded(x: T.Tensor((256,), T.int32), y: T.Tensor((256,), T.int32), second=128):
    """Only the branches keep the threads' elements apart."""
    with T.Kernel(1, threads=256):
        s, t = T.alloc_shared((128,), T.int32), T.get_thread_binding()
        if t < 128:
            s[t] = x[t]
        if t < 128 or t >= 2 * second:
            y[t] = s[t % 128]


@T.jit
def overlaid(x: T.Tensor((1024,), T.int32), y: T.Tensor((1024,), T.int32), flip=False):
    """The second tile gets the addresses of the first, with elements of another size."""
    with T.Kernel(1, threads=256):
        t = T.get_thread_binding()
        words, shorts = T.alloc_shared((256,), T.int32), T.alloc_shared((512,), T.int16)
        words[t] = x[t]
        first = words[t]
        own = 255 - t if flip else t
        for j in T.vectorized(2):
            shorts[2 * own + j] = x[256 + 2 * t + j]
        y[t] = first + shorts[2 * own] * shorts[2 * own + 1]


@T.jit
def chosen(x: T.Tensor((256, 4), T.int32), y: T.Tensor((256,), T.int32), spread=False):
    """Data chooses among a thread's own elements, or among everyone's."""
    with T.Kernel(1, threads=256):
        s, t = T.alloc_shared((1024,), T.int32), T.get_thread_binding()
        for j in T.vectorized(4):
            s[4 * t + j] = x[t, j]
        y[t] = s[(4 * t + x[t, 0] % 4 * (256 if spread else 1)) % 1024]


@T.jit
def counted(x: T.Tensor((4, 256), T.int32), y: T.Tensor((256,), T.int32), n: T.int32, step=256):
    """An iteration meets the one before it."""
    with T.Kernel(1, threads=256):
        s, t = T.alloc_shared((1024,), T.int32), T.get_thread_binding()
        total = T.alloc_var(T.int32)
        for k in T.serial(n):
            s[k % 4 * step + t] = x[k, t]
            total += s[k % 4 * step + t] * (k + 1)
        y[t] = total


@T.jit
def sums(x: T.Tensor((256,), T.int32), y: T.Tensor((256,), T.int32), shift=0):
    with T.Kernel(1, threads=256):
        s, t = T.alloc_shared((256,), T.int32), T.get_thread_binding()
        s[t] = 1
        T.atomic_add(s[(t + shift) % 256], x[t])
        y[t] = s[t]


@T.jit
def tree(x: T.Tensor((256,), T.int32), y: T.Tensor((1,), T.int32)):
    """One barrier for each step, and none between a step's reads and its write."""
    with T.Kernel(1, threads=256):
        s, t = T.alloc_shared((256,), T.int32), T.get_thread_binding()
        s[t] = x[t]
        for width in [128, 64, 32, 16, 8, 4, 2, 1]:
            if t < width:
                s[t] += s[t + width]
        if t == 0:
            y[0] = s[0]


@T.jit
def rotated(x: T.Tensor((256, 4), T.int32), y: T.Tensor((1032,), T.int32), rows=4):
    """In a tensor, a thread's elements are its own in whatever order it takes them."""
    with T.Kernel(1, threads=256):
        t = T.get_thread_binding()
        for i in T.unroll(4):
            y[4 * t + (i + t) % rows] += x[t, i]
