import wavetile.language as T


@T.jit
def uneven_groups(x: T.Tensor((8,))):
    with T.Kernel(1, threads=96), T.wave():
        x[0] = 1


@T.jit
def tile_outside_its_scope(x: T.Tensor((8,))):
    with T.Kernel(1):
        with T.wave():
            own = T.alloc_fragment((8,))
            T.clear(own)
        T.copy(own, x)


@T.jit
def scope_under_a_lane(x: T.Tensor((8,))):
    with T.Kernel(1):
        if T.lane_id() == 0:
            with T.wave():
                T.clear(x)


@T.jit
def tile_work_under_a_lane(x: T.Tensor((8,))):
    with T.Kernel(1), T.wave():
        if T.lane_id() == 0:
            T.clear(x)


@T.jit
def break_out_of_a_scope(x: T.Tensor((8,))):
    with T.Kernel(1):
        for _ in range(4):
            with T.lane():
                break


@T.jit
def layout_with_a_gap(x: T.Tensor((8,))):
    with T.Kernel(1):
        T.alloc_fragment((8, 8), layout="[8:16@lane, 8:1@lane]")


@T.jit
def layout_too_short(x: T.Tensor((8,))):
    with T.Kernel(1):
        T.alloc_fragment((8, 8), layout="[8@lane, 4@reg]")


@T.jit
def layout_that_overlaps(x: T.Tensor((8,))):
    with T.Kernel(1):
        T.alloc_shared((8, 8), layout="[8:4@addr, 8:1@addr]")


@T.jit
def swizzle_too_fine(x: T.Tensor((8,))):
    with T.Kernel(1):
        T.alloc_shared((8, 8), layout="[8@addr, 8@addr] xor(3>0)")


@T.jit
def registers_without_a_layout(x: T.Tensor((8,))):
    with T.Kernel(1):
        T.registers(T.alloc_fragment((8, 8)))


@T.jit
def overlapping_tiles(x: T.Tensor((8,))):
    with T.Kernel(1):
        pool = T.Pool()
        a = pool.alloc((8,))
        pool.move_to(16)
        b = pool.alloc((8,))
        T.copy(x, a)
        T.copy(a, b)


@T.jit
def stale_address(x: T.Tensor((8,), T.ptr)):
    with T.Kernel(1):
        for k in range(8):
            y = T.make_tensor(x[k], (8,))
        y[0] = 1


@T.jit
def print_with_a_format(x: T.Tensor((8,))):
    with T.Kernel(1):
        T.print(f"{x[0]:>8}")
