"""A Llama-style MLP over several GPUs: each rank loads its slice of the weights, and all add their terms.

    torchrun --standalone --nproc-per-node 2 examples/tensor_parallel.py [CHECKPOINT]

CHECKPOINT is a model's folder or a safetensors file, whose first layer is used; by default it is random.
With a GPU for each rank it runs on those over NCCL or RCCL, and otherwise on the emulator over gloo.
"""

import argparse
import os
import tempfile

import wavetile
import wavetile.language as T
from wavetile import kernels

PREFIX = "model.layers.0.mlp."
#: The axis along which each matrix is cut. The ranks share out the columns of the wide layer between the two.
AXES = {f"{PREFIX}gate_proj.weight": 0, f"{PREFIX}up_proj.weight": 0, f"{PREFIX}down_proj.weight": 1}
GATE, UP, DOWN = AXES


@T.autotune(configs=[{"block_n": n, "block_k": k} for n in (32, 64, 128) for k in (32, 64)])
@T.jit
def gated(x, gate, up, dtype=T.float16, block_m=64, block_n=64, block_k=32):
    """`silu(x · gateᵀ) * (x · upᵀ)`."""
    M, (N, K) = T.dynamic("M"), T.const("N, K")
    x: T.Tensor((M, K), dtype)
    gate: T.Tensor((N, K), dtype)
    up: T.Tensor((N, K), dtype)
    y = T.empty((M, N), dtype)
    with T.Kernel(T.ceildiv(N, block_n), T.ceildiv(M, block_m), threads=128) as (bx, by):
        xs = T.alloc_shared((block_m, block_k), dtype)
        tiles = [T.alloc_shared((block_n, block_k), dtype) for _ in (gate, up)]
        gates, ups = sums = [T.alloc_fragment((block_m, block_n), T.float32) for _ in tiles]
        for total in sums:
            T.clear(total)
        for k in T.Pipelined(T.ceildiv(K, block_k), num_stages=2):
            T.copy(x[by * block_m, k * block_k], xs)
            for matrix, tile, total in zip((gate, up), tiles, sums):
                T.copy(matrix[bx * block_n, k * block_k], tile)
                T.gemm(xs, tile, total, transpose_B=True)
        for i, j in T.Parallel(block_m, block_n):
            ups[i, j] *= gates[i, j] * T.sigmoid(gates[i, j])
        T.copy(ups, y[by * block_m, bx * block_n])
    return y


@T.program
def mlp(x, weights: T.Params, config):
    """This rank's term of the sum."""
    x: T.Tensor((T.dynamic("M"), weights[UP].shape[1]), weights[UP].dtype)
    wide = gated(x, weights[GATE], weights[UP], **config)
    return kernels.gemm(wide, weights[DOWN], transpose_b=True, out_dtype=T.float32)


def main(checkpoint, rows):
    import torch
    import torch.distributed as dist
    from safetensors.torch import save_file

    on_gpus = torch.cuda.device_count() >= int(os.environ["LOCAL_WORLD_SIZE"])
    device = torch.device(f"cuda:{os.environ['LOCAL_RANK']}" if on_gpus else "cpu")
    if on_gpus:
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if on_gpus else "gloo")
    rank, ranks = dist.get_rank(), dist.get_world_size()

    torch.manual_seed(0)
    scratch = tempfile.TemporaryDirectory()
    if checkpoint is None:
        checkpoint = f"{scratch.name}/model.safetensors"
        save_file(
            {name: torch.randn((96, 320) if axis else (320, 96)).half() / 10 for name, axis in AXES.items()},
            checkpoint,
        )

    def own_part(name, shape):
        if name in AXES:
            length = shape[AXES[name]]
            return AXES[name], range(length * rank // ranks, length * (rank + 1) // ranks)

    weights = wavetile.Params(checkpoint, slice=own_part)
    x = torch.randn(rows, weights.shape(UP)[1]).to(device, T.dtype(weights.dtype(UP)).as_torch())

    # Each rank compiles and runs a share of the candidates, and all come to the same choice.
    tuning = gated.tune(x, weights.tensor(GATE, device), weights.tensor(UP, device), group=dist.group.WORLD)

    # The first rank of each machine compiles, and the others then find the code in the cache that they share.
    if os.environ["LOCAL_RANK"] == "0":
        mlp.compile(x, weights, tuning.best)
    dist.barrier()
    y = mlp(x, weights, tuning.best)
    dist.all_reduce(y)

    report = weights.report(device)
    read = report["direct_bytes"] + report["staged_bytes"]
    tried = f"tried {tuning.tried} of {len(tuning.candidates)} candidates"
    print(f"rank {rank} on {device}: read {read} bytes, {tried}, chose {tuning.best}\n", end="", flush=True)
    dist.barrier()
    if rank == 0:
        whole = wavetile.Params(checkpoint)
        gate, up, down = (whole.tensor(name, device).float() for name in AXES)
        expected = (torch.nn.functional.silu(x.float() @ gate.T) * (x.float() @ up.T)) @ down.T
        error = float((y - expected).norm() / expected.norm())
        print(f"the sum is within {error:.1e} of the whole MLP in PyTorch; candidates were {tuning.basis}")
        assert error < 0.01
    dist.destroy_process_group()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("checkpoint", nargs="?")
    parser.add_argument("--rows", type=int, default=50)
    main(**vars(parser.parse_args()))
