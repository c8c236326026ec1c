# A GEMM for Hopper and one for Blackwell, written with the instructions that `T.Pipelined` would choose.
import wavetile.language as T
from wavetile import cuda, schedulers


@T.jit
def hopper(x, w, stages=4, clusters=66):
    """Persistent pairs of workgroups, which share each tile of `w`. Each has a producer and two consumers."""
    M, N, K = T.const("M, N, K")
    x: T.Tensor((M, K), T.float16)
    w: T.Tensor((N, K), T.float16)
    y = T.empty((M, N), T.float16)
    rows, columns, iterations = T.ceildiv(M, 256), T.ceildiv(N, 256), T.ceildiv(K, 64)
    with T.Kernel(2 * clusters, threads=384) as b:
        T.cuda.cluster_size(2)
        xs = cuda.operand_tile((stages, 128, 64), T.float16)
        ws = cuda.operand_tile((stages, 256, 64), T.float16)
        ys = cuda.operand_tile((8, 16, 64), T.float16)
        ring = cuda.pipeline(stages, releases=16)
        x_map, w_map = T.cuda.tensor_map(x[0, 0], 128, 64, 128), T.cuda.tensor_map(w[0, 0], 128, 64, 128)
        y_map = T.cuda.tensor_map_for_stores(y[0, 0], 16, 64, 128)
        rank, warp, lane = b % 2, cuda.warp(), T.lane_id()
        turns = schedulers.turns(rows * columns, clusters, b // 2)
        T.cuda.cluster_sync()
        if warp >= 8:
            T.ptx.setmaxnreg.dec(40)
            if warp == 8 and T.cuda.elect_sync():
                for turn, k in T.grid(turns, iterations):
                    row, column = schedulers.banded(b // 2 + turn * clusters, rows, columns)
                    stage = cuda.acquire(ring, turn * iterations + k, (128 + 256) * 64 * 2)
                    copy, full = T.ptx.cp.async_.bulk.tensor, ring["full"]
                    copy.load_2d(xs[stage, 0, 0], x_map, full[stage], (k * 64, row * 256 + rank * 128))
                    at = (k * 64, column * 256 + rank * 128)
                    copy.multicast_2d(ws[stage, rank * 128, 0], w_map, full[stage], at, 0b11)
        else:
            T.ptx.setmaxnreg.inc(232)
            acc = T.alloc_local((128,), T.float32)
            for register in T.unroll(128):
                acc[register] = 0
            for turn in T.serial(turns):
                for k in T.serial(iterations):
                    stage = cuda.wait(ring, turn * iterations + k)
                    T.ptx.wgmma.fence()
                    for step in T.unroll(4):
                        a = cuda.descriptor(xs, (stage, warp // 4 * 64, step * 16))
                        right = cuda.descriptor(ws, (stage, 0, step * 16))
                        acc[:] = T.ptx.wgmma.ss.m64n256k16.f32.f16.f16(acc, a, right, k + step > 0, 0, 0)
                    T.ptx.wgmma.commit_group()
                    T.ptx.wgmma.wait_group(1)
                    if k > 0:
                        cuda.release(ring, turn * iterations + k - 1, cluster=2)
                cuda.wgmma_wait(acc)
                cuda.release(ring, turn * iterations + iterations - 1, cluster=2)
                row, column = schedulers.banded(b // 2 + turn * clusters, rows, columns)
                for piece in (0, 1, 2, 3):
                    T.ptx.cp.async_.bulk.wait_group.read(0)
                    T.cuda.warp_sync()
                    for block in (0, 1, 2, 3):
                        values = [T.float16(acc[piece * 32 + block * 8 + n]) for n in range(8)]
                        store = T.ptx.stmatrix.sync.aligned.m8n8.x4.shared.b16
                        store(ys[warp, lane % 16, block * 16 + lane // 16 * 8], values)
                    T.ptx.fence.proxy.async_()
                    T.cuda.warp_sync()
                    if T.cuda.elect_sync():
                        at = (column * 256 + piece * 64, row * 256 + rank * 128 + warp * 16)
                        T.ptx.cp.async_.bulk.tensor.store_2d(ys[warp, 0, 0], y_map, at)
                        T.ptx.cp.async_.bulk.commit_group()
            T.ptx.cp.async_.bulk.wait_group.read(0)
        T.cuda.cluster_sync()
    return y


@T.jit
def blackwell(x, w, stages=4):
    """One thread copies and one multiplies, into tensor memory. `ptxas` takes it, but it has never run."""
    M, N, K = T.const("M, N, K")
    x: T.Tensor((M, K), T.float16)
    w: T.Tensor((N, K), T.float16)
    y = T.empty((M, N), T.float16)
    with T.Kernel(T.ceildiv(N, 256), T.ceildiv(M, 128), threads=128) as (bx, by):
        xs = cuda.operand_tile((stages, 128, 64), T.float16)
        ws = cuda.operand_tile((stages, 256, 64), T.float16)
        ring, done = cuda.pipeline(stages, releases=1), cuda.barriers(1, arrivals=1)
        pool = cuda.tensor_memory(256)
        acc, warp = cuda.take(pool, 256), cuda.warp()
        x_map, w_map = T.cuda.tensor_map(x[0, 0], 128, 64, 128), T.cuda.tensor_map(w[0, 0], 256, 64, 128)
        if warp == 0 and T.cuda.elect_sync():
            for k in T.serial(T.ceildiv(K, 64)):
                stage = cuda.acquire(ring, k, (128 + 256) * 64 * 2)
                load = T.ptx.cp.async_.bulk.tensor.load_2d
                load(xs[stage, 0, 0], x_map, ring["full"][stage], (k * 64, by * 128))
                load(ws[stage, 0, 0], w_map, ring["full"][stage], (k * 64, bx * 256))
        if warp == 1 and T.cuda.elect_sync():
            for k in T.serial(T.ceildiv(K, 64)):
                stage = cuda.wait(ring, k)
                T.ptx.tcgen05.fence.after_thread_sync()
                for step in T.unroll(4):
                    a, b = [cuda.descriptor(tile, (stage, 0, step * 16)) for tile in (xs, ws)]
                    T.ptx.tcgen05.mma.f16(acc, a, b, cuda.mma_description(T.float16, 128, 256), k + step > 0)
                T.ptx.tcgen05.commit(ring["empty"][stage])
            T.ptx.tcgen05.commit(done[0])
        T.cuda.warp_sync()
        T.cuda.mbarrier_wait(done[0], 0)
        T.ptx.tcgen05.fence.after_thread_sync()
        for piece in T.serial(8):
            sums = T.ptx.tcgen05.ld.x32(acc + (warp * 32 << 16) + piece * 32)
            for n, value in enumerate(sums):
                y[by * 128 + T.get_thread_binding(), bx * 256 + piece * 32 + n] = value
        cuda.free(pool)
    return y
