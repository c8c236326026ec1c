"""Compile-time Python. The assertions hold in CPython too."""

import itertools
import math

import wavetile.language as T

SIZES = [1]
for power in range(1, 4):
    SIZES.append(2**power)
SIZES += [100]


def evaluate():
    assert SIZES == [1, 2, 4, 8, 100]
    assert (-7 // 2, -7 % 2, 7 // -2, 7 % -2, -7.5 // 2, -7.5 % 2) == (-4, 1, -4, -1, -4.0, 0.5)
    assert (2**-1, 7 / 2, -5 >> 1, ~5, 1 << 70, True + True) == (0.5, 3.5, -3, -6, 2**70, 2)
    assert (round(2.5), round(3.5), int(-2.7), round(0.125, 2), (37).bit_length()) == (2, 4, -2, 0.12, 6)
    assert (0 or "a", 1 and [], None is None, 1 < 2 <= 2, 3 not in (1, 2)) == ("a", [], True, True, True)
    assert SIZES[::-2] == [100, 4, 1] and SIZES[1:-1] == [2, 4, 8] and "abc"[-2:] == "bc"
    assert list(range(10, 0, -4)) == [10, 6, 2] and list(range(3, 3)) == []
    assert {1, 2} == {2, 1, 2} and {1, 2} != (1, 2) and {1} < {2, 1} and not {1, 3} <= {2, 3, 4} and not set()
    first, *middle, last = SIZES
    assert (first, middle, last) == (1, [2, 4, 8], 100)
    assert {k: v for k, v in zip("ab", SIZES, strict=False)} == {"b": 2, "a": 1}
    assert [a * b for a in (1, 2) for b in (3, 4) if a != b - 2] == [4, 6]
    assert sorted(["bb", "a", "cc"], key=len, reverse=True) == ["bb", "cc", "a"]
    assert max([(1, "z"), (2, "a")]) == (2, "a") and min(3, 1, 2, key=lambda n: -n) == 3
    assert list(itertools.product([1, 2], "x")) == [(1, "x"), (2, "x")]
    assert (math.ceil(2.1), math.gcd(12, -18), math.log2(8), math.prod((2, 3))) == (3, 6, 3, 6)
    assert f"{7:03d} {0.5:.2f} {1e-5} {'a'!r} {(1,)} {255:x}" == "007 0.50 1e-05 'a' (1,) ff"
    assert "layer.{}.{name}".format(*[3], **{"name": "w"}) == ".".join(["layer", str(3), "w"])

    def counter(start, *steps, scale=1, **rest):
        def step():
            nonlocal start
            start += sum(steps) * scale + len(rest)
            return start

        return step

    step = counter(10, 1, 2, scale=2, other=0)
    assert [step(), step()] == [17, 24]
    total = 0
    while True:
        total += 1
        if total % 2:
            continue
        if total > 4:
            break
    return total


@T.jit
def python():
    # y: 6
    y = T.empty((1,), T.int32)
    total = evaluate()
    with T.Kernel(1):
        y[0] = total
    return y
