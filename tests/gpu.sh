#!/usr/bin/env bash
# Tests an AMD GPU, an H100 or an H200, from the folder that `./dev gpu-test` makes. It needs the driver, and Python with
# NumPy, safetensors, PyTorch and pytest, and for NVIDIA compute-sanitizer. With no argument it runs every part.
set -uo pipefail
cd "$(dirname "$0")"
export WAVETILE_NO_CACHE=1

target=$(./wavetile doctor | grep -v emulated | grep -om 1 '\bgfx[0-9a-f]*' | head -n 1)
if [ -n "$target" ]; then
    device=hip parts=(runtime kernels generated witness library models tilelang pytorch speed fault) by_hand=
elif [ -e /dev/nvidiactl ]; then
    device=cuda parts=(runtime kernels generated witness older library models tilelang pytorch sanitizer fault) by_hand=nvidia::by_hand
    target=sm_90a
else
    ./wavetile doctor >&2
    echo "error: no GPU works here" >&2
    exit 1
fi
export WAVETILE_DEVICE=$device

models() { python3 tests/library/models.py "$PWD/wavetile" --device $device -t "$target"; }

kernels() { ./test --include-ignored kernels::the_device pitfalls:: maths:: rust_syntax:: wrappers:: $by_hand; }

on_each_driver() {
    ./test "$@" --test-threads=1 && { [ $device = cuda ] || WAVETILE_DEVICE=hsa ./test "$@" --test-threads=1; }
}

runtime() { on_each_driver conformance:: --skip a_fault_poisons; }

# It goes last, in case a memory fault leaves the GPU unfit for other tests.
fault() { (ulimit -c 0 && on_each_driver conformance::a_fault_poisons); }

speed() { PYTHONPATH=$PWD/python python3 benches/gpu/run.py library; }

# The driver compiles one module at a time in a process, so the seeds are shared out among several.
seeds() {
    local first=$1 count=$2
    seq "$first" 125 $((first + count - 1)) |
        xargs -P "$(env -u OMP_NUM_THREADS nproc)" -I {} bash -c 'WAVETILE_SEEDS={}..$(({} + 125)) ./test generator::random --nocapture'
}

generated() { seeds 0 2000; }

# PyTorch calls an AMD GPU `cuda` too.
witness() { PYTHONPATH=$PWD/python python3 tests/witness/run.py --device cuda --seeds 0..2000 --jobs 8 --out witness; }

older() {
    WAVETILE_TARGET=sm_80 ./test kernels::the_device && WAVETILE_TARGET=sm_89 ./test kernels::the_device &&
        WAVETILE_TARGET=sm_89 WAVETILE_KERNELS=tests/scripts/fp8.py ./test kernels::the_device &&
        WAVETILE_TARGET=sm_80 seeds 2000 500
}

library() { python3 tests/library/run.py --wavetile "$PWD/wavetile" --device $device -t "$target"; }

tilelang() {
    python3 tests/tilelang/run.py --wavetile "$PWD/wavetile" --device $device --target "$target" --examples tilelang
}

pytorch() { PYTHONPATH=$PWD/python WAVETILE_TILELANG_EXAMPLES=$PWD/tilelang python3 -m pytest -q -rs bindings/python/tests; }

sanitizer() {
    local tool script checks=()
    for tool in memcheck racecheck; do
        local run=(compute-sanitizer --tool "$tool" --error-exitcode 1 ./test --include-ignored)
        for script in linear attention norms streams; do
            WAVETILE_KERNELS=tests/kernels/$script.py "${run[@]}" kernels::the_device &
            checks+=($!)
        done
        "${run[@]}" nvidia::by_hand_a_gemm &
        checks+=($!)
    done
    local check status=0
    for check in "${checks[@]}"; do wait "$check" || status=1; done
    return $status
}

failed=()
for part in "${@:-${parts[@]}}"; do
    [[ " ${parts[*]} " == *" $part "* ]] || { echo "usage: ./run [PART]..., of: ${parts[*]}" >&2; exit 2; }
    echo "== $part"
    "$part" || failed+=("$part")
done
[ ${#failed[@]} = 0 ] || { echo "failed: ${failed[*]}"; exit 1; }
echo "all passed"
