import wavetile.language as T

X = T.Tensor((64, 64), T.float32)


@T.jit
def integer_division(x: X):
    with T.Kernel(4) as bx:
        x[0, 0] = bx / 2


@T.jit
def python_min(x: X):
    with T.Kernel(4) as bx:
        x[0, 0] = min(bx, 2)


@T.jit
def list_at_run_time(x: X):
    with T.Kernel(1):
        for i in range(2):
            x[0, i] = [3, 4][i]


@T.jit
def early_return(x: X):
    with T.Kernel(4) as bx:
        if bx > 1:
            return


@T.jit
def break_in_parallel(x: X):
    with T.Kernel(1):
        for _ in T.Parallel(64):
            break


@T.jit
def racing_sum(x: X):
    with T.Kernel(1):
        for i, j in T.Parallel(64, 64):
            x[i, 0] += j


@T.jit
def racing_shift(x: X):
    with T.Kernel(1):
        for i, j in T.Parallel(64, 63):
            x[i, j] = x[i, j + 1]


@T.jit
def uncleared_accumulator(x: X):
    with T.Kernel(1):
        s = T.alloc_shared((64, 64), T.float16)
        c = T.alloc_fragment((64, 64), T.float32)
        for _ in T.Pipelined(4):
            T.copy(x, s)
            T.gemm(s, s, c)


@T.jit
def divergent_barrier(x: X):
    with T.Kernel(1):
        if T.get_thread_binding() < 32:
            T.sync_threads()


@T.jit
def divergent_loop(x: X):
    with T.Kernel(1):
        s = T.alloc_shared((64, 64), T.float32)
        for i in T.serial(64):
            if x[T.get_thread_binding(), i] > 0:
                break
            T.copy(x, s)


@T.jit
def tile_across_a_grid_barrier(x: X):
    with T.Kernel(2):
        s = T.alloc_shared((64, 64), T.float32)
        T.copy(x, s)
        T.sync_grid()
        T.copy(s, x)


@T.program
def written_weight(weights: T.Params):
    with T.Kernel(1):
        T.clear(weights["layer.0.bias"])


@T.program
def two_views(x: X):
    flat = x.reshape(-1)
    with T.Kernel(1):
        flat[0] = x[1, 1]
