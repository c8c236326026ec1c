# One GEMM, spelt in many ways. `spellings.rs` checks that each keeps the plain one's fast paths, and
# `benches/gpu/loops.py` times them.
# case gemm: spelling=plain,two_loops,running_offset,counter,block_sparse,skipping,early_exit,paged
# case gemm: spelling=two_halves,by_elements,scale_before,scale_after,guarded_store,residual
# range marks: -1 7
import wavetile.language as T


@T.jit
def gemm(x, w, marks, y, spelling, tile=128, threads=256, M=256, N=256, K=512):
    """`y = x @ w.T`. `marks` has a number for each step of 64 along K."""
    x: T.Tensor((M, K), T.float16)
    w: T.Tensor((N, K), T.float16)
    marks: T.Tensor((K // 64,), T.int32)
    y: T.Tensor((M, N), T.float16)
    steps, half = K // 64, tile // 2
    with T.Kernel(N // tile, M // tile, threads=threads) as (bx, by):
        row, column = by * tile, bx * tile
        xs, ws = T.alloc_shared((tile, 64), T.float16), T.alloc_shared((tile, 64), T.float16)
        acc = T.alloc_fragment((tile, tile), T.float32)
        T.clear(acc)

        def negate():
            for i, j in T.Parallel(tile, tile):
                acc[i, j] = -acc[i, j]

        def step(at):
            if spelling == "two_halves":
                T.copy(x[row, at], xs[:half, :])
                T.copy(x[row + half, at], xs[half:, :])
            elif spelling == "by_elements":
                for i, j in T.Parallel(tile, 64):
                    xs[i, j] = x[row + i, at + j]
            else:
                T.copy(x[row, at], xs)
            T.copy(w[column, at], ws)
            if spelling == "scale_before":
                negate()
            T.gemm(xs, ws, acc, transpose_B=True)
            if spelling == "scale_after":
                negate()

        offset, count = 0, 0
        parts = 2 if spelling == "two_loops" else 1
        for start in list(range(0, K, K // parts)):
            for k in T.Pipelined(steps // parts, num_stages=3):
                if spelling == "running_offset":
                    step(offset)
                    offset += 64
                elif spelling == "block_sparse":
                    if marks[k] >= 0:
                        step(k * 64)
                elif spelling == "skipping":
                    if marks[k] < 0:
                        continue
                    step(k * 64)
                elif spelling == "early_exit":
                    if marks[k] < 0:
                        break
                    step(k * 64)
                else:
                    step(marks[k] * 64 if spelling == "paged" else start + k * 64)
                if spelling == "counter":
                    count += 1

        if spelling == "guarded_store":
            for i, j in T.Parallel(tile, tile):
                if row + i < M - 96:
                    y[row + i, column + j] = acc[i, j]
        elif spelling == "residual":
            for i, j in T.Parallel(tile, tile):
                y[row + i, column + j] += acc[i, j]
        else:
            T.copy(acc, y[row, column])
        if spelling == "counter" and bx + by == 0:
            marks[steps - 1] = count - 1
