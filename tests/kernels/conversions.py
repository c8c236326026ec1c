# Fragments that are read and written by indices that are not plain, in every way of converting a layout.
# targets: all
# case read: index=pairs,halves,repeated,wrapped,partner,next,backwards,column columns=64,24
# case read: index=partner,next dtype=float16,int64,int8 rows=3 columns=200 threads=96
# case written: index=interleaved,partner,half columns=64,24
# case reshaped: shape=0,1,2,3
# case transposed: size=8,20
# case formula:
# case crowded: how=transpose,gather,scatter,count,element,reduce
import wavetile.language as T


@T.jit
def read(x, index, rows=12, columns=64, dtype="float32", threads=128):
    count = {"pairs": columns // 2, "halves": columns // 2, "repeated": 2 * columns}.get(index, columns)
    x: T.Tensor((rows, columns), dtype)
    y = T.empty((rows, count), dtype)
    with T.Kernel(1, threads=threads):
        a, b = T.alloc_fragment((rows, columns), dtype), T.alloc_fragment((rows, count), dtype)
        T.copy(x, a)
        for i, j in T.Parallel(rows, count):
            if index == "pairs":
                b[i, j] = a[i, 2 * j] - 2 * a[i, 2 * j + 1]
            elif index == "halves":
                b[i, j] = a[i, j] - 2 * a[i, j + count]
            elif index == "repeated":
                b[i, j] = a[i, j // 2] + j
            elif index == "next":
                b[i, j] = a[i, j + 1] - a[i, j] if j + 1 < columns else 0
            else:
                other = dict(
                    wrapped=(j + count // 2) % count, partner=j ^ 4, backwards=count - 1 - j, column=5
                )
                b[i, j] = a[i, j] - 2 * a[i, other[index]]
        T.copy(b, y)
    return y


@T.jit
def written(x, index, columns):
    x: T.Tensor((12, columns))
    y = T.empty((12, columns))
    with T.Kernel(1, threads=128):
        a, b = T.alloc_fragment((12, columns)), T.alloc_fragment((12, columns))
        T.copy(x, a)
        for i, j in T.Parallel(12, columns):
            b[i, j] = a[i, j] + j
        for i, j in T.Parallel(12, columns if index == "partner" else columns // 2):
            if index == "interleaved":
                b[i, 2 * j] = a[i, j]
                b[i, 2 * j + 1] += a[i, j + columns // 2]
            else:
                b[i, j ^ 4 if index == "partner" else j + 4] += 3 * a[i, j]
        T.copy(b, y)
    return y


@T.jit
def reshaped(x, shape):
    old, new = [((16, 64), (16, 8, 8)), ((1024,), (32, 32)), ((6, 64), (384,)), ((10, 12), (8, 15))][shape]
    x: T.Tensor(old)
    y, sums = T.empty(new), T.empty(new[:-1] + (1,))
    with T.Kernel(1, threads=128):
        a, b, line = T.alloc_fragment(old), T.alloc_fragment(new), T.alloc_fragment(sums.shape)
        T.copy(x, a)
        T.copy(T.reshape(a, new), b)
        T.reduce_sum(b, line)
        T.copy(b, y)
        T.copy(line, sums)
    return y, sums


@T.jit
def transposed(x, size):
    """The second loop writes a fragment whose layout the first has fixed the other way."""
    x: T.Tensor((size, size))
    y = T.empty((size, size))
    with T.Kernel(1, threads=32):
        a, b, c = (T.alloc_fragment((size, size)) for _ in range(3))
        T.copy(x, a)
        for i, j in T.Parallel(size, size):
            b[i, j] = a[i, j] + 3 * a[j, i]
            c[i, j] = i
        for i, j in T.Parallel(size, size):
            a[i, j] += b[i, j]
            c[j, i] += b[i, j]
        for i, j in T.Parallel(size, size):
            y[i, j] = a[i, j] + 5 * c[i, j]
    return y


@T.jit
def formula(x: T.Tensor((40, 40), T.int32)):
    y = T.empty((3, 40, 40), T.int32)
    with T.Kernel(1, threads=128):
        row = T.alloc_fragment((40,), T.int32)
        for k in T.serial(3):
            for i in T.Parallel(40):
                row[i] = 7 * k + i * i
            for i, j in T.Parallel(40, 40):
                y[k, i, j] = row[i] - 2 * row[j] + row[x[i, j] % 40]
    return y


@T.jit
def crowded(x: T.Tensor((72, 72), T.int32), how):
    """A shared tile leaves 2 KiB of 64, and the fragment has 20 KiB."""
    y, z = T.empty((72, 72), T.int32), T.empty((128,), T.int32)
    with T.Kernel(1, threads=256):
        full = T.alloc_shared((124, 128), T.int32)
        a, b = T.alloc_fragment((72, 72), T.int32), T.alloc_fragment((72, 72), T.int32)
        T.fill(full[123, :], 3)
        T.copy(x, a)
        for i, j in T.Parallel(72, 72):
            b[i, j] = a[i, j] + i
        if how == "element":
            t = T.get_thread_binding()
            b[t % 72, t // 72] = b[71 - t // 72, t % 72] + b[5, 70]
            b[40, 41] += 1
        elif how == "reduce":
            line = T.alloc_fragment((72,), T.int32)
            wide = T.alloc_fragment((4, 1152), T.int32, layout="[4@wave, 18@reg 64@lane]")
            sums = T.alloc_fragment((1152,), T.int32)
            for i, j in T.Parallel(4, 1152):
                wide[i, j] = x[16 * i + j // 72, j % 72]
            T.reduce_sum(wide, sums, dim=0)
            T.copy(sums, T.reshape(b, (5184,))[0:1152])
            T.cumsum(b, dim=0)
            T.reduce_max(b, line, dim=0)
            T.copy(line, b[3, :])
        else:
            for i, j in T.Parallel(72, 72):
                if how == "transpose":
                    b[i, j] += 2 * a[j, i]
                elif how == "gather":
                    b[i, j] += a[(a[j, i] + j) % 72, (x[i, j] + i) % 72]
                elif how == "scatter" and a[i, j] != 0:
                    b[j, 71 - i] += a[i, j]
                elif how == "count":
                    b[a[i, j] + 60, j] += 1
        T.copy(b, y)
        T.copy(full[123, :], z)
    return y, z
