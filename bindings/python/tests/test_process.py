"""Signals, threads and `fork`. What could hang or crash runs in a process of its own."""

import json
import threading

import numpy as np
import pytest
import wavetile.language as T

INTERRUPTED = """
import os, signal, sys, threading, time
import numpy as np
import wavetile.language as T
from wavetile import kernels

@T.jit
def spin(x: T.Tensor((4096,)), trips: T.int32, threads=64):
    with T.Kernel(4096, threads=threads) as b:
        v = T.alloc_var(T.float32, init=x[b])
        for _ in range(trips):
            v = v * v + 0.125
        x[b] = v

x = np.zeros(4096, np.float32)
spin(x, 0)
# A process that is started in the background ignores SIGINT.
signal.signal(signal.SIGINT, signal.default_int_handler)
threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT)).start()
# Each piece of work takes minutes or more, so this ends the process unless it is stopped.
signal.alarm(30)
try:
    if sys.argv[1] == "compile":
        for experts in range(16384, 0, -1):
            kernels.top_k_routing.compile(E=experts, top_k=64)
    elif sys.argv[1] == "call":
        spin(x, 1_000_000)
    elif sys.argv[1] == "check":
        spin.check(x, 1_000_000)
    else:
        T.autotune([{"threads": 64 * waves} for waves in range(1, 17)])(spin)(x, 1_000_000)
except KeyboardInterrupt:
    assert not x.any()
    spin(x, 1)
    print(x[-1])
"""


@pytest.mark.parametrize("work", ["compile", "call", "check", "tune"])
def test_ctrl_c_stops_long_work_and_the_next_call_runs(work, python, compiles, tmp_path):
    (tmp_path / "long.py").write_text(INTERRUPTED)
    assert python("long.py", work).stdout == "0.125\n"
    records = tmp_path / "cache/tuning.json"
    # With many cores, a candidate may reach the model's own limit before the signal comes.
    kept = json.loads(records.read_text())["records"] if records.exists() else []
    assert {record["rejected"] for record in kept} <= {"it runs too long for the model"}


@T.jit
def increment(v: T.StridedTensor((500,), (T.dynamic("stride"),), "float32")):
    with T.Kernel(1):
        for i in T.Parallel(500):
            v[i] += 1


def test_threads_keep_each_others_writes_to_other_columns():
    z = np.zeros((500, 4), np.float32)

    def work(column):
        for _ in range(50):
            increment(z[:, column])

    threads = [threading.Thread(target=work, args=(column,)) for column in range(3)]
    for thread in threads:
        thread.start()
    count = 0
    while any(thread.is_alive() for thread in threads):
        z[:, 3] += 1
        count += 1
        threads[0].join(0.0005)
    assert (z == [50, 50, 50, count]).all()


FORKING = """
import itertools, os, signal, threading, time
import numpy as np
import wavetile.language as T

@T.jit
def fill(y: T.Tensor((1,)), value):
    with T.Kernel(1, threads=64):
        y[0] = value

def work():
    for value in itertools.count():
        fill(np.zeros(1, np.float32), value)

y = np.zeros(1, np.float32)
fill(y, -1)
threading.Thread(target=work, daemon=True).start()
for n in range(40):
    time.sleep(n / 5000)
    if (child := os.fork()) == 0:
        signal.alarm(30)
        fill(y, -2)
        os._exit(int(y[0] != -2))
    assert os.waitpid(child, 0)[1] == 0, n
print("done")
"""


def test_a_child_forked_while_another_thread_works_can_work_too(python, tmp_path):
    (tmp_path / "forking.py").write_text(FORKING)
    assert python("forking.py", WAVETILE_NO_CACHE="1").stdout == "done\n"
