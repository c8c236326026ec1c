# Pipelined loops that skip iterations or end early, over more iterations than a wave has lanes.
# case sparse: test=skip,nested,stop,both,staged | n=0 stop=0 | n=64 stop=63 | n=65 stop=64 | n=200 stop=130
# case sparse: test=both threads=48,128 | n=1 stop=5 | n=200 stop=130
# targets: all
import wavetile.language as T


@T.jit
def sparse(x, marks, y, n: T.int32, stop: T.int32, test, threads=128):
    x: T.Tensor((200, 192), T.int32)
    marks: T.Tensor((3, 200), T.int32)
    y: T.Tensor((3, 192), T.int32)
    with T.Kernel(3, threads=threads) as b:
        row, total = T.alloc_shared((192,), T.int32), T.alloc_fragment((192,), T.int32)
        staged = T.alloc_shared((256,), T.int32)
        T.clear(total)
        if test == "staged":
            T.copy(marks[b, 0], staged)
        for k in T.Pipelined(T.min(n, 256), num_stages=2):
            if test in ("stop", "both"):
                if k >= stop and marks[b, k] < 0:
                    break
                if k > 150 + 40 * b:
                    break
            if test in ("skip", "nested", "both") and marks[b, k] < 3:
                continue
            if test == "nested" and marks[0, marks[b, k] + k] < 0:
                continue
            if test == "staged" and staged[k] < 7:
                continue
            T.copy(x[k, 0], row)
            for j in T.Parallel(192):
                total[j] = total[j] * 3 + row[191 - j] + k
        T.copy(total, y[b, 0])
