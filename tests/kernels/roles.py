# targets: all
# case ring: stages=2 producer=128,32 | K=96 | K=0 | K=40
# case ring: stages=8 producer=32 | K=96
# case interleaved: | K=70
# case first_warp_produces: consumers=64,128 | K=70
# case one_thread_produces: | K=70
# case gathers: how=0,1,2 | N=3
# case ping_pong: size=32,128
# case take_turns:
# case persistent: threads=288,384 | M=200
# case tile_expressions: | K=3
# case halves:
# case warps_load: width=32,20
# case stores: columns=64,24 | M=50
# case double_buffered: | K=100
# case gemms_in_flight: rows=64,32
# case hands_over:
# case too_large: | N=400
# case leaves_early:
# case all_roles_meet: producer=32,128
# case alternates: | N=5
# case dependent_launch: | N=300
# range rows: -2 40
import wavetile.language as T


@T.jit
def ring(a, b, stages, producer):
    """Each role counts the stages in its own variables, and all threads clear the accumulator."""
    K = T.dynamic("K")
    a: T.Tensor((60, K * 8), T.float16)
    b: T.Tensor((K * 8, 32), T.float16)
    c = T.empty((60, 32), T.float32)
    with T.Kernel(1, threads=128 + producer):
        left = T.alloc_shared((stages, 64, 64), T.float16)
        right = T.alloc_shared((stages, 64, 32), T.float16)
        acc = T.alloc_fragment((64, 32), T.float32)
        full = T.alloc_barrier([producer] * stages)
        empty = T.alloc_barrier([128] * stages)
        stage = T.alloc_var(T.int32)
        T.clear(acc)
        if T.get_thread_binding() >= 128:
            parity = 1
            for k in T.serial(T.ceildiv(K, 8)):
                T.barrier_wait(empty[stage], parity)
                T.tma_copy(a[0, k * 64], left[stage, :, :], barrier=full[stage])
                T.tma_copy(b[k * 64, 0], right[stage, :, :], barrier=full[stage])
                T.barrier_arrive(full[stage])
                stage = (stage + 1) % stages
                if stage == 0:
                    parity ^= 1
        else:
            for k in T.serial(T.ceildiv(K, 8)):
                T.barrier_wait(full[stage], k // stages)
                T.wgmma_gemm(left[stage, :, :], right[stage, :, :], acc)
                T.wait_wgmma(0)
                T.barrier_arrive(empty[stage])
                stage = (stage + 1) % stages
            T.copy(acc, c[0, 0])
    return c


@T.jit
def interleaved(x):
    """The consumers come first in the loop, share the names of fragments, and arrive once each."""
    K = T.dynamic("K")
    x: T.Tensor((K, 64), T.int32)
    y = T.empty((2, 32), T.int32)
    with T.Kernel(1, threads=384):
        tile = T.alloc_shared((16, 64), T.int32)
        part = T.alloc_fragment((16, 32), T.int32)
        total = T.alloc_fragment((32,), T.int32)
        full, empty = T.alloc_barrier(128), T.alloc_barrier(2)
        T.clear(total)
        for k in T.Pipelined(T.ceildiv(K, 16), num_stages=2):
            for half in (0, 1):
                with T.ws(half):
                    T.barrier_wait(full, k % 2)
                    T.copy(tile[:, half * 32 : half * 32 + 32], part)
                    T.sync_threads()
                    if T.shuffle_elect(128):
                        T.barrier_arrive(empty)
                    T.reduce_sum(part, total, dim=0, clear=False)
            with T.ws(2):
                T.barrier_wait(empty, (k + 1) % 2)
                T.copy(x[k * 16, 0], tile)
                T.barrier_arrive(full)
        for half in (0, 1):
            with T.ws(half):
                T.copy(total, y[half, :])
    return y


@T.jit
def first_warp_produces(a, b, consumers):
    """The producer is half of a wave of 64, and the consumers, who start in it, are no warpgroup."""
    K = T.dynamic("K")
    a: T.Tensor((K, 32), T.float16)
    b: T.Tensor((32, 32), T.float16)
    c, top = T.empty((K, 32), T.float32), T.empty((K,), T.float32)
    with T.Kernel(1, threads=32 + consumers):
        left = T.alloc_shared((64, 32), T.float16)
        right = T.alloc_shared((32, 32), T.float16)
        acc = T.alloc_fragment((64, 32), T.float32)
        most = T.alloc_fragment((64,), T.float32)
        bars = T.alloc_barrier([1, consumers])
        T.copy(b, right)
        if T.get_warp_idx() == 0:
            for k in T.serial(T.ceildiv(K, 64)):
                T.barrier_wait(bars[1], k + 1)
                T.tma_copy(a[k * 64, 0], left, barrier=bars[0], annotations={"emit_arrive": 1})
        else:
            for k in T.serial(T.ceildiv(K, 64)):
                T.barrier_wait(bars[0], k)
                T.wgmma_gemm(left, right, acc, clear_accum=True)
                T.wait_wgmma(0)
                T.barrier_arrive(bars[1])
                T.reduce_max(acc, most, dim=1)
                T.copy(acc, c[k * 64, 0])
                T.copy(most, top[k * 64])
    return c, top


@T.jit
def one_thread_produces(x):
    K = T.dynamic("K")
    x: T.Tensor((K, 32), T.float32)
    y = T.empty((K, 32), T.float32)
    with T.Kernel(1, threads=128):
        tile = T.alloc_shared((8, 32), T.float32)
        full, empty = T.alloc_barrier(1), T.alloc_barrier(128)
        for k in T.serial(T.ceildiv(K, 8)):
            if T.shuffle_elect(0):
                T.mbarrier_wait_parity(empty, k % 2 ^ 1)
                T.tma_copy(x[k * 8, 0], tile, barrier=full)
                T.mbarrier_arrive_expect_tx(full, 0)
            T.mbarrier_wait_parity(full, k % 2)
            for i, j in T.Parallel(8, 32):
                y[k * 8 + i, j] = tile[7 - i, 31 - j]
            T.mbarrier_arrive(empty)
    return y


@T.jit
def gathers(table, rows, w, how):
    """Each producing thread copies 16 bytes of a row, or zeros, and keeps its index in a fragment."""
    N = T.dynamic("N")
    table: T.Tensor((36, 16), T.float16)
    rows: T.Tensor((N, 64), T.int32)
    w: T.Tensor((16, 16), T.float16)
    y = T.empty((N * 64, 16), T.float32)
    with T.Kernel(1, threads=384):
        tile = T.alloc_shared((64, 16), T.float16)
        weights = T.alloc_shared((16, 16), T.float16)
        acc = T.alloc_fragment((64, 16), T.float32)
        row = T.alloc_fragment((1,), T.int32)
        full, empty = T.alloc_barrier(128), T.alloc_barrier(128)
        thread = T.get_thread_binding()
        T.copy(w, weights)
        if thread >= 256:
            T.dec_max_nreg(56)
            for n in T.serial(N):
                own, column = (thread - 256) // 2, thread % 2 * 8
                row[0] = rows[n, own]
                T.barrier_wait(empty, n % 2 ^ 1)
                if how == 0:
                    source = T.access_ptr(table[row[0], column], "r", 8)
                    T.ptx_cp_async(T.access_ptr(tile[own, column], "w", 8), source, 8, row[0] != 3)
                elif how == 1:
                    half = T.type_annotation(T.float16)
                    source = T.tvm_access_ptr(half, table.data, (row[0] + 2) % 36 * 16 + column, 8, 1)
                    T.ptx_cp_async(T.tvm_access_ptr(half, tile.data, own * 16 + column, 8, 2), source, 8)
                else:
                    with T.attr("default", "async_scope", 1):
                        for i in T.vectorized(8):
                            tile[own, column + i] = table[row[0], column + i]
                T.cp_async_barrier_noinc(full)
        elif thread < 128:
            T.inc_max_nreg(232)
            for n in T.serial(N):
                T.barrier_wait(full, n % 2)
                T.gemm(tile, weights, acc, clear_accum=True)
                T.barrier_arrive(empty)
                T.copy(acc, y[n * 64, 0])
    return y


@T.jit
def ping_pong(x, size):
    """Two roles pass a tile to and fro through named barriers."""
    x: T.Tensor((size,), T.int32)
    y = T.empty((size,), T.int32)
    with T.Kernel(1, threads=2 * size):
        there = T.alloc_shared((size,), T.int32)
        back = T.alloc_shared((size,), T.int32)
        thread = T.get_thread_binding()
        if thread < size:
            for _ in T.serial(3):
                T.sync_threads(15, 2 * size)
                back[thread] = there[size - 1 - thread] * 2 + thread
                T.named_barrier_arrive(2, 2 * size)
        else:
            value = x[thread - size]
            for _ in T.serial(3):
                there[thread - size] = value
                T.named_barrier_arrive(15, 2 * size)
                T.sync_threads(2, 2 * size)
                value = back[(thread + 1) % size]
            y[thread - size] = value
    return y


@T.jit
def take_turns(x):
    """Two warpgroups run the same text, and each lets the other in, as in ping-pong attention."""
    x: T.Tensor((256,), T.int32)
    y = T.empty((256,), T.int32)
    with T.Kernel(1, threads=256):
        thread, own = T.get_thread_binding(), T.get_warp_group_idx()
        value = x[thread]
        if own == 1:
            T.named_barrier_arrive(1, 256)
        for k in T.serial(3):
            T.sync_threads(1 + own, 256)
            value = value * 2 + k
            if own == 0 or k < 2:
                T.named_barrier_arrive(2 - own, 256)
        y[thread] = value
    return y


@T.jit
def persistent(a, b, threads):
    """Each warp of the consumers arrives once, and with 384 threads some have no role."""
    M = T.dynamic("M")
    a: T.Tensor((M, 128), T.float16)
    b: T.Tensor((64, 128), T.float16)
    c = T.empty((M, 64), T.float16)
    with T.Kernel(1, threads=threads):
        A = T.alloc_shared((2, 128, 64), T.float16)
        B = T.alloc_shared((2, 64, 64), T.float16)
        C = T.alloc_shared((64, 64), T.float16)
        acc = T.alloc_fragment((128, 64), T.float32)
        full = T.alloc_barrier([1, 1])
        empty = T.alloc_barrier([8, 8])
        tx = T.get_thread_binding()
        warp = tx // 32
        it = T.alloc_var(T.int32)
        if warp == 8:
            for t in T.serial(T.ceildiv(M, 128)):
                for k in T.serial(2):
                    s = it % 2
                    T.mbarrier_wait_parity(empty[s], (it // 2) & 1 ^ 1)
                    if T.shuffle_elect(32):
                        T.tma_copy(a[t * 128, k * 64], A[s, :, :], barrier=full[s])
                        T.tma_copy(b[0, k * 64], B[s, :, :], barrier=full[s])
                        T.mbarrier_arrive(full[s])
                    it += 1
        elif warp < 8:
            for t in T.serial(T.ceildiv(M, 128)):
                for k in T.serial(2):
                    s = it % 2
                    T.mbarrier_wait_parity(full[s], (it // 2) & 1)
                    T.wgmma_gemm(A[s, :, :], B[s, :, :], acc, transpose_B=True, clear_accum=k == 0)
                    T.wait_wgmma(0)
                    if tx % 32 == 0:
                        T.mbarrier_arrive(empty[s])
                    it += 1
                for h in T.unroll(2):
                    T.tma_store_wait(0)
                    T.copy(acc[h * 64 : h * 64 + 64, :], C)
                    T.tma_copy(C, c[t * 128 + h * 64, 0])
    return c


@T.jit
def tile_expressions(x):
    """`p` is computed before its tile is given back."""
    K = T.dynamic("K")
    x: T.Tensor((K, 16, 32), T.int32)
    y = T.empty((16,), T.int32)
    with T.Kernel(1, threads=256):
        s = T.alloc_shared((16, 32), T.int32)
        full, empty = T.alloc_barrier(128), T.alloc_barrier(128)
        with T.ws(0):
            total = T.zeros((16,), T.int32)
            for k in T.serial(K):
                T.barrier_wait(full, k % 2)
                p = s * 2 + 1
                T.barrier_arrive(empty)
                total = total + T.reduce_sum(p, dim=1)
            y[:] = total
        with T.ws(1):
            for k in T.serial(K):
                T.barrier_wait(empty, k % 2 ^ 1)
                s[:, :] = x[k, :, :]
                T.barrier_arrive(full)
    return y


@T.jit
def halves(x):
    """Roles with no barriers of the script's run in the order of the text."""
    x: T.Tensor((2, 16, 32), T.int32)
    y = T.empty((32,), T.int32)
    with T.Kernel(1, threads=256):
        sums = T.alloc_shared((32,), T.int32)
        part = T.alloc_fragment((16, 32), T.int32)
        total = T.alloc_fragment((32,), T.int32)
        half = T.get_warp_group_idx()
        if half == 1:
            T.copy(x[half, :, :], part)
            T.reduce_sum(part, total, dim=0)
            T.copy(total, sums)
        with T.ws(0):
            T.copy(x[half, :, :], part)
            T.reduce_max(part, total, dim=0)
            for j in T.Parallel(32):
                y[j] = total[j] - sums[31 - j]
    return y


@T.jit
def warps_load(x, width):
    x: T.Tensor((8, width), T.float32)
    y = T.empty((8, 32), T.float32)
    with T.Kernel(2, threads=128) as block:
        tile = T.alloc_shared((4, width), T.float32)
        bars = T.alloc_barrier([32] * 4)
        warp, lane = T.get_warp_idx(), T.get_lane_idx()
        T.tma_copy(x[block * 4 + warp, :], tile[warp, :], barrier=bars[warp], leader_scope_threads=32)
        T.barrier_arrive(bars[warp])
        T.barrier_wait(bars[warp], 0)
        y[block * 4 + warp, lane] = tile[warp, (lane + 5) % width]
    return y


@T.jit
def stores(x, columns):
    """Each tile is filled again while the other is being stored."""
    M = T.dynamic("M")
    x: T.Tensor((M, columns), T.float16)
    y = T.empty((M, columns), T.float16)
    with T.Kernel(1, threads=128):
        tiles = T.alloc_shared((2, 8, columns), T.float16)
        for k in T.serial(T.ceildiv(M, 8)):
            T.tma_store_wait(1)
            for i, j in T.Parallel(8, columns):
                tiles[k % 2, i, j] = x[k * 8 + i, j] + 1
            T.fence_proxy_async()
            T.tma_copy(tiles[k % 2, :, :], y[k * 8, 0])
        T.tma_store_wait(read=False)
    return y


@T.jit
def double_buffered(x):
    K = T.dynamic("K")
    x: T.Tensor((K, 32), T.float32)
    y = T.empty((K, 32), T.float32)
    with T.Kernel(1, threads=128):
        tiles = T.alloc_shared((2, 16, 32), T.float32)
        T.async_copy(x[0, 0], tiles[0, :, :])
        for k in T.serial(T.ceildiv(K, 16)):
            T.async_copy(x[k * 16 + 16, 0], tiles[(k + 1) % 2, :, :])
            T.ptx_wait_group(1)
            for i, j in T.Parallel(16, 32):
                y[k * 16 + i, j] = tiles[k % 2, 15 - i, 31 - j]
    return y


@T.jit
def gemms_in_flight(a, b, rows):
    """The second GEMM may have too few rows for `wgmma`, and the wait must still cover the first."""
    a: T.Tensor((64, 32), T.float16)
    b: T.Tensor((32, 32), T.float16)
    c = T.empty((64 + rows, 32), T.float32)
    with T.Kernel(1, threads=128):
        left = T.alloc_shared((64, 32), T.float16)
        right = T.alloc_shared((32, 32), T.float16)
        first = T.alloc_fragment((64, 32), T.float32)
        second = T.alloc_fragment((rows, 32), T.float32)
        T.copy(a, left)
        T.copy(b, right)
        T.warpgroup_arrive()
        T.wgmma_gemm(left, right, first, clear_accum=True)
        T.wgmma_gemm(left[:rows, :], right, second, transpose_B=True, clear_accum=True)
        T.wait_wgmma(1)
        T.copy(first, c[0, 0])
        T.warpgroup_commit_batch()
        T.warpgroup_wait(1)
        T.copy(second, c[64, 0])
    return c


@T.jit
def hands_over(x):
    """No barrier of the script's orders `late`."""
    x: T.Tensor((128,), T.int32)
    y = T.empty((128,), T.int32)
    with T.Kernel(1, threads=256):
        early = T.alloc_shared((128,), T.int32)
        late = T.alloc_shared((128,), T.int32)
        ready = T.alloc_barrier(128)
        if T.get_thread_binding() < 128:
            T.barrier_wait(ready, 0)
            for i in T.Parallel(128):
                y[i] = early[127 - i] * late[i]
        else:
            T.copy(x, early)
            T.barrier_arrive(ready)
            for i in T.Parallel(128):
                late[i] = x[i] + i
    return y


@T.jit
def all_roles_meet(x, producer):
    """Only the `sync_threads` of all the roles orders `table`."""
    x: T.Tensor((128,), T.int32)
    y = T.empty((128,), T.int32)
    with T.Kernel(1, threads=128 + 2 * producer):
        table, tile = T.alloc_shared((128,), T.int32), T.alloc_shared((128,), T.int32)
        scaled = T.alloc_fragment((128,), T.int32)
        ready = T.alloc_barrier(2 * producer)
        if T.get_thread_binding() < 128:
            T.sync_threads()
            for i in T.Parallel(128):
                scaled[i] = table[127 - i] * 3
            T.barrier_wait(ready, 0)
            for i in T.Parallel(128):
                y[i] = scaled[i] + tile[i]
        elif T.get_thread_binding() < 128 + producer:
            T.copy(x, table)
            T.sync_threads()
            T.barrier_arrive(ready)
        else:
            T.sync_threads()
            T.tma_copy(x, tile, barrier=ready)
            T.barrier_arrive(ready)
    return y


@T.jit
def alternates(x):
    """Roles in an `elif` and an `else` choose between two tiles by variables of their own."""
    N = T.dynamic("N")
    x: T.Tensor((N, 128), T.int32)
    y = T.empty((N, 128), T.int32)
    with T.Kernel(1, threads=384):
        even, odd = T.alloc_shared((128,), T.int32), T.alloc_shared((128,), T.int32)
        full, empty = T.alloc_barrier(128), T.alloc_barrier(128)
        turn = T.alloc_var(T.int32, init=0)
        if T.get_thread_binding() < 128:
            T.dec_max_nreg(24)
        elif T.get_thread_binding() < 256:
            for n in T.serial(N):
                T.barrier_wait(empty, turn % 2)
                turn += 1
                if turn % 2 == 0:
                    T.tma_copy(x[n, :], even, barrier=full)
                else:
                    T.tma_copy(x[n, :], odd, barrier=full)
                T.barrier_arrive(full)
        else:
            for n in T.serial(N):
                T.barrier_arrive(empty)
                T.barrier_wait(full, turn % 2)
                turn += 1
                if turn % 2 == 0:
                    T.copy(even, y[n, :])
                else:
                    T.copy(odd, y[n, :])
    return y


@T.jit
def dependent_launch(x):
    N = T.dynamic("N")
    x: T.Tensor((N,), T.int32)
    between, y = T.empty((N,), T.int32), T.empty((N,), T.int32)
    with T.Kernel(T.ceildiv(N, 128), threads=128) as block:
        T.pdl_trigger()
        for i in T.Parallel(128):
            between[block * 128 + i] = x[block * 128 + i] * 3
    with T.Kernel(T.ceildiv(N, 128), threads=128) as block:
        own = T.alloc_fragment((128,), T.int32)
        T.copy(x[block * 128], own)
        T.pdl_sync()
        for i in T.Parallel(128):
            y[block * 128 + i] = own[i] + between[(block * 128 + i + 200) % N]
    return y


@T.jit
def too_large(x):
    """With 64 KiB of shared memory the tile is in scratch memory, and workgroups take several turns."""
    N = T.dynamic("N")
    x: T.Tensor((N, 256), T.float32)
    y = T.empty((N, 256), T.float32)
    with T.Kernel(N, threads=256) as b:
        s = T.alloc_shared((80, 256), T.float32)
        full = T.alloc_barrier(128)
        with T.ws(0):
            T.copy(x[b, :], s[79, :])
            for i in T.Parallel(256):
                s[b % 79, i] = s[79, 255 - i] * 2
            T.barrier_arrive(full[0])
        with T.ws(1):
            T.barrier_wait(full[0], 0)
            for i in T.Parallel(256):
                y[b, i] = s[b % 79, (i + 100) % 256]
    return y


@T.jit
def leaves_early(x: T.Tensor((128,), T.float32)):
    y = T.empty((128,), T.float32)
    with T.Kernel(1, threads=256):
        s = T.alloc_shared((128,), T.float32)
        full = T.alloc_barrier(128)
        if T.get_thread_binding() >= 128:
            T.copy(x, s)
            T.barrier_arrive(full[0])
            return
        T.barrier_wait(full[0], 0)
        for i in T.Parallel(128):
            y[i] = s[127 - i]
    return y
