"""`wavetile.cuda`: the parts of a kernel for Hopper or Blackwell that is written by hand.

A pipeline's *uses* are counted from 0 by the script, on each side: use `n` takes stage `n % stages`.
"""

import wavetile.language as T


def warp():
    """The thread's warp. It comes from one lane, so the assembler knows that all lanes agree."""
    return T.shfl_sync(T.get_thread_binding() // 32, 0)


def warpgroup():
    """The thread's group of four warps."""
    return warp() // 4


def swizzle_bytes(tile):
    """The width of the columns that an `operand_tile` is cut into."""
    return _width(tile.shape, tile.dtype) * tile.dtype.bytes


def _width(shape, dtype):
    row = shape[-1] * T.dtype(dtype).bytes
    assert row % 32 == 0 and shape[-2] % 8 == 0, "an operand has a multiple of 8 rows, of 32 bytes each"
    return (128 if row % 128 == 0 else 64 if row % 64 == 0 else 32) // T.dtype(dtype).bytes


def operand_tile(shape, dtype, pool=None):
    """A shared tile as the copy engine writes it and the tensor cores read it. It may have stages."""
    width, (rows, columns) = _width(shape, dtype), shape[-2:]
    dims, stride = (
        [f"{rows}:{width}@addr", f"{columns // width}:{rows * width}@addr {width}:1@addr"],
        rows * columns,
    )
    for extent in reversed(shape[:-2]):
        dims, stride = [f"{extent}:{stride}@addr"] + dims, stride * extent
    chunk = (16 // T.dtype(dtype).bytes).bit_length() - 1
    bits = " ".join([f"{bit + 3}>{bit}" for bit in range(chunk, width.bit_length() - 1)])
    layout = f"[{', '.join(dims)}] xor({bits})"
    if pool is None:
        return T.alloc_shared(shape, dtype, layout=layout)
    return pool.alloc(shape, dtype, layout=layout, align=1024)


def descriptor(tile, index, rows_of_k=False):
    """Describes the part of an `operand_tile` that starts at `index`, in a row that is a multiple of 8."""
    width = swizzle_bytes(tile)
    column_step = tile.shape[-2] * width // 16 if rows_of_k else 1
    version = 1 if T.target().architecture == "sm_100a" else 0
    high = width // 2 | version << 14 | (9 - width.bit_length()) << 30
    low = (T.cuda.shared_address(tile[index]) >> 4 & 0x3FFF) + (column_step << 16)
    return T.reinterpret(T.uint64(low) | T.uint64(high) << 32, T.int64)


def accumulator_element(register):
    """The row, of its warpgroup's 64, and the column that a register of a `wgmma` accumulator holds."""
    thread = T.get_thread_binding()
    row = thread % 128 // 32 * 16 + register // 2 % 2 * 8 + thread % 32 // 4
    return row, register // 4 * 8 + thread % 4 * 2 + register % 2


@T.macro
def wgmma_wait(accumulator):
    """Waits for every `wgmma`, and keeps reads of a local array of sums after that."""
    T.ptx.wgmma.wait_group(0)
    settle = T.cuda.settle if accumulator.dtype == T.float32 else T.cuda.settle_int
    for register in T.unroll(accumulator.shape[0]):
        accumulator[register] = settle(accumulator[register])


@T.macro
def barriers(count, arrivals):
    """`mbarrier`s, ready for use. A cluster must meet before its workgroups use each other's."""
    made = T.alloc_shared((count,), T.uint64)
    if T.get_thread_binding() == 0:
        for index in T.unroll(count):
            T.ptx.mbarrier.init(made[index], arrivals)
        T.ptx.fence.mbarrier_init()
        T.ptx.fence.proxy.async_()
    T.sync_threads()
    return made


def pipeline(stages, releases):
    """A ring of stages, each of which is empty again after this many calls of `release`."""
    return {"stages": stages, "full": barriers(stages, 1), "empty": barriers(stages, releases)}


@T.macro
def acquire(ring, use, size):
    """One thread waits for an empty stage, and announces the bytes to land on `ring["full"][stage]`."""
    stage = use % ring["stages"]
    T.cuda.mbarrier_wait(ring["empty"][stage], use // ring["stages"] & 1 ^ 1)
    T.ptx.mbarrier.arrive.expect_tx(ring["full"][stage], size)
    return stage


@T.macro
def wait(ring, use):
    """Waits for a full stage, and gives its index."""
    stage = use % ring["stages"]
    T.cuda.mbarrier_wait(ring["full"][stage], use // ring["stages"] & 1)
    return stage


@T.macro
def release(ring, use, cluster=1):
    """A warp has finished with a stage, and tells each workgroup of its cluster."""
    T.cuda.warp_sync()
    lane = T.get_thread_binding() % 32
    if lane < cluster:
        if cluster == 1:
            T.ptx.mbarrier.arrive(ring["empty"][use % ring["stages"]])
        else:
            T.ptx.mbarrier.arrive.cluster(ring["empty"][use % ring["stages"]], lane)


@T.macro
def grid_sync(counter, use, workgroups):
    """All workgroups meet, for the `use`th time. `counter[0]` starts as 0. All must be resident at once."""
    T.sync_threads()
    if T.get_thread_binding() == 0:
        T.cuda.thread_fence()
        T.ptx.red.release.gpu.global_.add.s32(counter[0], 1)
        while T.ptx.ld.acquire.gpu.global_.b32(counter[0]) < (use + 1) * workgroups:
            T.cuda.nanosleep(20)
    T.sync_threads()


def thief():
    """What `steal` needs. It is for Blackwell, and a grid of one dimension."""
    return T.alloc_shared((4,), T.int32, layout="[4@addr]"), barriers(1, 1), T.alloc_shared((1,), T.int32)


@T.macro
def steal(state, use):
    """Cancels a workgroup that has not started, and gives its index. After -1, for none, do not ask again."""
    response, landed, index = state
    if T.get_thread_binding() == 0:
        T.ptx.fence.proxy.async_()
        T.ptx.mbarrier.arrive.expect_tx(landed[0], 16)
        T.ptx.clusterlaunchcontrol.try_cancel(response[0], landed[0])
        T.cuda.mbarrier_wait(landed[0], use & 1)
        index[0] = T.ptx.clusterlaunchcontrol.query_cancel(response[0])
    return index[0]


@T.macro
def tensor_memory(columns):
    """A pool of columns of tensor memory. All threads take it together, and later `free` it."""
    word = T.alloc_shared((1,), T.int32)
    if warp() == 0:
        T.ptx.tcgen05.alloc(word[0], columns)
    _meet()
    return {"address": word[0], "columns": columns, "taken": []}


def take(pool, columns):
    """The address of the pool's next columns. Adding `row << 16` names a row."""
    address = _address(pool, sum(pool["taken"]), columns)
    pool["taken"].append(columns)
    return address


def _address(pool, first, columns):
    assert first + columns <= pool["columns"], "the pool of tensor memory has too few columns"
    return pool["address"] + first


@T.macro
def free(pool):
    """Gives the columns back. All threads call it together."""
    _meet()
    if warp() == 0:
        T.ptx.tcgen05.dealloc(pool["address"], pool["columns"])


@T.macro
def _meet():
    T.ptx.tcgen05.fence.before_thread_sync()
    T.sync_threads()
    T.ptx.tcgen05.fence.after_thread_sync()


def mma_description(dtype, m, n, transpose_a=False, transpose_b=False):
    """The word that tells `tcgen05.mma` its types, its shape, and which operands have K down their rows."""
    form = 1 if dtype in ("bfloat16", "float8_e5m2", "int8") else 0
    types = (2 if dtype in ("int8", "uint8") else 1) << 4 | form << 7 | form << 10
    return types | int(transpose_a) << 15 | int(transpose_b) << 16 | n // 8 << 17 | m // 16 << 24
