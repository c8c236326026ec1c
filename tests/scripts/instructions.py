import wavetile.language as T


@T.jit
def hinted(x: T.Tensor((300,), T.int32)):
    y = T.empty((300,), T.int32)
    with T.Kernel(1):
        if T.target().vendor == "amd":
            T.rocm.s_setprio(priority=2)
            T.rocm.sched_barrier(0)
        else:
            T.cuda.nanosleep(10)
        for i in T.Parallel(300):
            y[i] = x[i] + 1
    return y


@T.jit
def swapped(x: T.Tensor((300,), T.uint32)):
    """Each word with its bytes in the other order."""
    y = T.empty((300,), T.uint32)
    with T.Kernel(1):
        for i in T.Parallel(300):
            is_amd = T.target().vendor == "amd"
            y[i] = T.rocm.v_perm(0, x[i], 0x00010203) if is_amd else T.ptx.prmt.b32(x[i], 0, 0x0123)
    return y


@T.jit
def first_lanes(x: T.Tensor((128,), T.int32)):
    y = T.empty((128,), T.int32)
    with T.Kernel(1):
        t = T.get_thread_binding()
        y[t] = T.rocm.readfirstlane(x[t])
    return y


@T.jit
def by_hand(a: T.Tensor((16, 16), T.float16), b: T.Tensor((16, 16), T.float16)):
    """a · bᵀ in one instruction, on fragments in its layouts."""
    c = T.empty((16, 16), T.float32)
    with T.Kernel(1, threads=64):
        left = T.alloc_fragment((16, 16), T.float16, layout="[16:1@lane, 4:16@lane 4@reg]")
        right = T.alloc_fragment((16, 16), T.float16, layout="[16:1@lane, 4:16@lane 4@reg]")
        acc = T.alloc_fragment((16, 16), T.float32, layout="[4@lane 4@reg, 16@lane]")
        T.copy(a, left)
        T.copy(b, right)
        T.registers(acc)[:] = T.rocm.mfma_f32_16x16x16_f16(T.registers(left), T.registers(right), [0] * 4)
        T.copy(acc, c)
    return c


@T.jit
def fetched(x: T.Tensor((128, 8), T.float16)):
    """Rows go to shared memory by address, and come back in the other order."""
    y = T.empty((128, 8), T.float16)
    with T.Kernel(1):
        t = T.get_thread_binding()
        s = T.alloc_shared((128, 8), T.float16)
        T.ptx.cp.async_.cg.shared.global_(s[t, 0], x[t, 0])
        T.ptx.cp.async_.commit_group()
        T.ptx.cp.async_.wait_group(0)
        y[t, :] = T.ptx.ldmatrix.sync.aligned.m8n8.x4.shared.b16(s[127 - t, 0])
    return y


@T.jit
def gathered(sources: T.Tensor((3,), T.ptr), rows: T.Tensor((3,), T.int32), total: T.ptr):
    """Adds up the first 4 rows of matrices that only addresses name. One has no rows, and a null address."""
    with T.Kernel(3) as b:
        x = T.make_tensor(sources[b], (rows[b], 10), T.float16)
        y = T.make_tensor(total, (4, 10), T.float32, strides=(1, 4))
        s = T.alloc_shared((4, 10), T.float32)
        T.copy(x[0, 0], s)
        T.atomic_add(y, s)
