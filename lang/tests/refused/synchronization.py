import wavetile.language as T


@T.jit
def no_arrivals(x: T.Tensor((8,))):
    with T.Kernel(1):
        T.alloc_barrier([128, 0])


@T.jit
def not_a_barrier(x: T.Tensor((8,))):
    with T.Kernel(1):
        words = T.alloc_shared((2,), T.uint64)
        T.barrier_arrive(words[0])


@T.jit
def barrier_as_a_number(x: T.Tensor((8,))):
    with T.Kernel(1):
        full = T.alloc_barrier(128)
        x[0] = full[0]


@T.jit
def load_without_a_barrier(x: T.Tensor((8,))):
    with T.Kernel(1):
        T.tma_copy(x, T.alloc_shared((8,)))


@T.jit
def wait_in_an_iteration(x: T.Tensor((8,))):
    with T.Kernel(1):
        full = T.alloc_barrier(128)
        for _ in T.Parallel(8):
            T.barrier_wait(full, 0)


@T.jit
def count_at_run_time(x: T.Tensor((8,), T.int32)):
    with T.Kernel(1):
        T.wait_wgmma(x[0])


@T.jit
def part_of_a_warp(x: T.Tensor((8,))):
    with T.Kernel(1):
        T.named_barrier_arrive(1, 48)


@T.jit
def another_roles_fragment(x: T.Tensor((8,))):
    with T.Kernel(1, threads=256):
        part = T.alloc_fragment((8,))
        with T.ws(0):
            T.copy(x, part)
        with T.ws(1):
            T.copy(part, x)


@T.jit
def a_roles_fragment_outside_it(x: T.Tensor((256,))):
    with T.Kernel(1, threads=256):
        part = T.alloc_fragment((8,))
        with T.ws(1):
            T.fill(part, 1)
            T.named_barrier_arrive(1, 256)
        x[T.get_thread_binding()] = part[0]


@T.jit
def multicast(x: T.Tensor((8,))):
    with T.Kernel(2):
        T.tma_copy(x, T.alloc_shared((8,)), barrier=T.alloc_barrier(128), cluster_mask=3)


@T.jit
def load_that_releases(x: T.Tensor((8,))):
    with T.Kernel(1):
        T.atomic_load(x[0], memory_order="release")


@T.jit
def offset_with_strides(x: T.StridedTensor((8, 8), (16, 1))):
    with T.Kernel(1, threads=1):
        T.ptx_cp_async(T.access_ptr(T.alloc_shared((4,)), "w"), T.access_ptr(x, "r", offset=16), 4)


@T.jit
def pointer_of_another_type(x: T.Tensor((8,))):
    with T.Kernel(1):
        T.tvm_access_ptr(T.type_annotation(T.int8), x.data, 4, 4, 1)


@T.jit
def whose_barrier(x: T.Tensor((128,))):
    with T.Kernel(1, threads=256):
        tile, ready = T.alloc_shared((128,)), T.alloc_barrier(128)
        with T.ws(0):
            T.barrier_wait(ready, 0)
            T.sync_threads()
            T.copy(tile, x)
        with T.ws(1):
            T.barrier_arrive(ready)
            T.fill(tile, 1)
            T.sync_threads()
