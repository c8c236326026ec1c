# Loads that do not change in a loop, which leave it if the kernel only reads their tensor.
# case scaled: in_place=False,True width=4,128 | M=5 | M=0
# case looked_up: | M=3
import wavetile.language as T


@T.jit
def scaled(x, weights, y, in_place=False, width=4):
    M = T.dynamic("M")
    x: T.Tensor((M, 128 * width), T.int32)
    weights: T.Tensor((128 * width,), T.int32)
    y: T.Tensor((M, 128 * width), T.int32)
    with T.Kernel(1, threads=128):
        for k in T.serial(M):
            for j in T.Parallel(128 * width):
                y[k, j] = x[k, j] * weights[j]
                if in_place:
                    weights[j] += 1


@T.jit
def looked_up(x, rows, table, y):
    """One address comes from a fragment and one from a tensor. The last changes with the outer loop."""
    M = T.dynamic("M")
    x: T.Tensor((M, M, 256), T.int32)
    rows: T.Tensor((256,), T.int32)
    table: T.Tensor((6,), T.int32)
    y: T.Tensor((M, M, 256), T.int32)
    with T.Kernel(1, threads=128):
        chosen = T.alloc_fragment((256,), T.int32)
        T.copy(rows, chosen)
        for i in T.serial(M):
            for k in T.serial(i):
                for j in T.Parallel(256):
                    y[i, k, j] = x[i, k, j] + table[chosen[j]] * table[rows[255 - j]] - table[i]
