import wavetile.language as T

X = T.Tensor((64, 64), T.float32)


@T.jit
def list_at_run_time(x: X):
    with T.Kernel(1):
        for i in T.Parallel(2):
            x[0, i] = [3, 4][i]


@T.jit
def early_return(x: X):
    with T.Kernel(4):
        for i in T.Parallel(64):
            if i > 1:
                return


@T.jit
def break_in_parallel(x: X):
    with T.Kernel(1):
        for _ in T.Parallel(64):
            break


@T.jit
def racing_stores(x: X):
    with T.Kernel(1):
        for i, j in T.Parallel(64, 64):
            x[i, 0] = j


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
        if T.get_thread_binding() < 40:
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
def atomic_on_a_tile_with_narrower_writes(x: X):
    with T.Kernel(2):
        s = T.alloc_shared((64, 64), T.float32)
        T.clear(T.view(s, (64, 128), T.float16))
        T.atomic_add(s[0, 0], 1)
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


@T.jit
def tiles_swapped_at_run_time(x: X, n: T.int32):
    with T.Kernel(1):
        old, new = T.alloc_shared((64, 64)), T.alloc_shared((64, 64))
        for _ in range(n):
            T.copy(x, old)
            old, new = new, old


@T.jit
def tile_chosen_at_run_time(x: X):
    with T.Kernel(2) as b:
        tile = T.alloc_shared((64, 64))
        if b > 0:
            tile = T.alloc_fragment((64, 64))
        T.copy(x, tile)


@T.jit
def name_after_a_parallel_loop(x: X):
    with T.Kernel(1):
        found = -1
        for i in T.Parallel(64):
            if x[0, i] > 0:
                found = i
        x[1, 0] = found


@T.jit
def variable_after_a_parallel_loop(x: X):
    with T.Kernel(1):
        found = T.alloc_var(T.int32, init=-1)
        for i in T.Parallel(64):
            if x[0, i] > 0:
                found = i
        x[1, 0] = found


@T.jit
def assignment_in_a_choice(x: X):
    with T.Kernel(1):
        count = 0
        x[0, 0] = (count := count + 1) if x[0, 1] > 0 else 0


@T.jit
def break_in_a_grid(x: X):
    with T.Kernel(1):
        for i, j in T.grid(4, 4):
            if x[i, j] > 0:
                break


@T.jit
def negative_beside_uint64(a: T.Tensor((1,), T.uint64), n: T.int32):
    with T.Kernel(1):
        a[0] = a[0] // n
