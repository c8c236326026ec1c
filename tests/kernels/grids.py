"""Grids that a driver cannot launch at once, and what outlives a grid barrier."""

# case long: axis=1,2 | N=65600 | N=3
# case constant:
# case outliving: | N=3
# case three_launches:
# case in_groups:
# range trips: 0 3
import wavetile.language as T


@T.jit
def long(x, axis):
    N = T.dynamic("N")
    x: T.Tensor((N,), T.int8)
    y = T.empty((N,), T.int32)
    with T.Kernel(1, N if axis == 1 else 1, N if axis == 2 else 1, threads=1) as at:
        y[at[axis]] = at[axis] + x[at[axis]]
    return y


@T.jit
def constant():
    y = T.empty((2, 65537), T.int32)
    with T.Kernel(1, 65537, 2, threads=1) as (_, row, layer):
        y[layer, row] = 2 * row + layer
    return y


@T.jit
def outliving(x, trips):
    N = T.dynamic("N")
    x: T.Tensor((N, 2, 70), T.float32)
    trips: T.Tensor((N,), T.int32)
    met = T.alloc_global((N, 2, 70), T.float32)
    y, z = T.empty((N, 2, 70), T.float32), T.empty((N, 2, 96), T.float32)
    with T.Kernel(2, N, threads=96) as (b, n):
        t = T.get_thread_binding()
        s, f = T.alloc_shared((2, 70), T.float32), T.alloc_fragment((70,), T.float32)
        own, count = T.alloc_local((3,), T.float32), T.alloc_var(T.int32)
        T.copy(x[n, b, :], s[1, :])
        T.copy(s[1, :], met[n, b, :])
        T.clear(f)
        count = trips[n] + b
        loaded, uniform = x[n, b, t], trips[n]
        doubled = x[n, b, :] * 2
        for k in T.serial(3):
            own[k] = loaded * k + t
        T.sync_grid()
        for _ in T.serial(count + uniform):
            for i in T.Parallel(70):
                f[i] += s[1, 69 - i] + met[N - 1 - n, 1 - b, i]
        y[n, b, :] = f + doubled
        z[n, b, t] = own[t % 3] + loaded
    return y, z


@T.jit
def three_launches(x):
    """One tile skips the second launch, and another is partly written in it."""
    x: T.Tensor((2, 64), T.int32)
    y = T.empty((2, 64), T.int32)
    with T.Kernel(2, threads=64) as b:
        idle, partly = T.alloc_fragment((64,), T.int32), T.alloc_shared((64,), T.int32)
        T.copy(x[b, :], idle)
        T.copy(x[1 - b, :], partly)
        T.sync_grid()
        T.fill(partly[10:20], 100)
        T.sync_grid()
        for i in T.Parallel(64):
            y[b, i] = idle[i] * 1000 + partly[i]
    return y


@T.jit
def in_groups(x):
    x: T.Tensor((2, 4, 40), T.int32)
    y = T.empty((2, 4, 40), T.int32)
    with T.Kernel(2, threads=128) as b:
        with T.scope(32) as group:
            f = T.alloc_fragment((40,), T.int32)
            T.copy(x[b, group, :], f)
        T.sync_grid()
        with T.scope(32) as group:
            T.copy(f, y[1 - b, 3 - group, :])
    return y
