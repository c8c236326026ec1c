import wavetile.language as T


@T.jit
def talks(x: T.Tensor((2, 3), T.float16), n: T.int32):
    with T.Kernel(2) as b:
        f = T.alloc_fragment((3,), T.float16)
        T.copy(x[b, :], f)
        T.print("n is", n, n > 2)
        for k in range(2):
            print(f"{k=}, and half of it is {k * 0.5:.2f}")
        T.print(f, msg="row")
        for i in T.Parallel(200):
            if i % 150 == 1:
                T.print(-i * 2**40)
        if T.get_thread_binding() > 125:
            T.print("last")


@T.jit
def checks(index: T.Tensor((3, 100), T.int32)):
    y = T.empty((3, 100), T.int32)
    with T.Kernel(3) as b:
        for i in T.Parallel(100):
            assert index[b, i] < 50, f"an index is {index[b, i]}"
            y[b, i] = index[b, i]
    return y


@T.jit
def chatters():
    with T.Kernel(4, threads=256):
        for k in range(80):
            T.print(k + T.get_thread_binding())


@T.program
def checks_twice(index: T.Tensor((3, 100), T.int32)):
    return checks(checks(index))


@T.program
def checks_and_stores(index: T.Tensor((3, 100), T.int32)):
    T.io.store(checks(index), "y")
