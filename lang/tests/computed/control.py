import wavetile.language as T


@T.jit
def division():
    # y: -3 -2 -1 2   3 0 3 1   -2 -2 0 3   -2 -2 0 2
    # y: 2 2 0 -3   -1 0 -1 -3   3 2 1 -2   2 2 0 -2
    y = T.empty((2, 4, 4), T.int32)
    with T.Kernel(2) as bx:
        b = 4 - 8 * bx
        for n, a in enumerate([-9, -8, -1, 9]):
            for row, value in enumerate([a // b, a % b, T.ceildiv(a, b), T.truncdiv(a, b)]):
                y[bx, row, n] = value
    return y


@T.jit
def loops():
    # y: 22 0 111 9 12
    y = T.empty((5,), T.int32)
    with T.Kernel(1):
        down, empty, steps, odd, n = [T.alloc_var(T.int32) for _ in range(5)]
        for i in range(10, 0, -3):
            down += i
        for i in T.serial(5, 2):
            empty += i
        n = 27
        while n != 1:
            n = n // 2 if n % 2 == 0 else 3 * n + 1
            steps += 1
        for i in T.serial(100):
            if i > 5:
                break
            elif i % 2 == 0:
                continue
            odd += i
        while True:
            n += 1
            if n == 12:
                break
        y[0], y[1], y[2], y[3], y[4] = down, empty, steps, odd, n
    return y


@T.macro
def bump(by_value, by_reference: T.Ref):
    by_value += 1
    by_reference += by_value
    return by_value * 10


@T.jit
def macros():
    # y: 1 7 20 20
    y = T.empty((4,), T.int32)
    with T.Kernel(1):
        a = T.alloc_var(T.int32, init=1)
        b = T.alloc_var(T.int32, init=5)
        y[2] = bump(a, b)
        y[3] = 18
        bump(a, y[3])
        y[0], y[1] = a, b
    return y


@T.jit
def sides():
    # y: 10 1
    y = T.empty((2,), T.int32)
    with T.Kernel(2) as bx:
        scale = 1
        if bx == 0:
            scale = 10
            y[bx] = scale
        else:
            y[bx] = scale
    return y


@T.jit
def only_the_chosen_side():
    # y: 0 1 2 -1 -1 -1
    y = T.empty((6,), T.int32)
    with T.Kernel(1):
        f = T.alloc_fragment((4,), T.int32)
        for i in T.Parallel(3):
            f[i] = i
        for i in T.Parallel(6):
            y[i] = f[i] if i < 3 and f[i] >= 0 else -1
    return y


@T.jit
def persistent():
    # y: 0 1 6 7 12   2 3 8 9 13   4 5 10 11 14
    y = T.empty((3, 5), T.int32)
    with T.Kernel(4) as block:
        trip = T.alloc_var(T.int32)
        for i, j in T.Persistent([3, 5], 4, block, group_size=2):
            y[i, j] = block + 4 * trip
            trip += 1
    return y


@T.jit
def threads():
    # y: 1 0 3 2   1 2 3 3   64 65 66 67   3 2 1 0   7 7 7 7
    y = T.empty((5, 4), T.int32)
    with T.Kernel(1, threads=128):
        t = T.get_thread_binding()
        s = T.alloc_shared((4,), T.int32)
        y[0, t] = T.shfl_xor(t, 1)
        y[1, t] = T.shfl_down(t, 1, width=4)
        y[2, t] = T.shfl_xor(t, 64, width=128)
        if t < 4:
            s[t] = t
            T.sync_threads(1, 4)
            y[3, t] = s[3 - t]
        if t >= 64:
            T.fill(y[4, :], 7)
    return y


@T.jit
def grid_barrier():
    # y: 20 10 0
    x = T.alloc_global((3,), T.int32)
    y = T.empty((3,), T.int32)
    with T.Kernel(3) as bx:
        x[bx] = 10 * bx
        T.sync_grid()
        y[bx] = x[2 - bx]
    return y


@T.jit
def functions():
    # y: 0.30103 1e-10 inf 316.227766 1.55740772 -8.0 nan 1.41421356 1 -0.5 1 0
    y = T.empty((12,), T.float32)
    with T.Kernel(1) as bx:
        one = T.float32(bx + 1)
        values = [T.log10(2 * one), T.log1p(1e-10 * one), T.log1p(T.infinity(T.float32)), T.exp10(2.5 * one)]
        values += [T.tan(one), T.pow(-2 * one, 3.0), T.pow(-one, 0.5), T.pow(2, one / 2), T.pow(one - 1, 0.0)]
        values += [5.5 * one % -2, T.isinf(one / (one - 1)), T.isnan(one)]
        for n, value in enumerate(values):
            y[n] = value
    return y
