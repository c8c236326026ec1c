"""The plugin's side of the protocol: exports, refusals, knobs, the workspace, threads and the cache."""

import json
import os
import re
import subprocess

import pytest
import torch
from graphs import BF16, FLOAT, NHWC, Graph
from host import BAD_PARAM, BENCHMARKING, ENGINE, HERE, INVALID_VALUE, PLUGIN, TARGETS, WORKSPACE, Host, flatc


def product(rows=5, depth=16, columns=8, seed=0):
    g = Graph(seed=seed)
    g.output(g.matmul(g.normal(rows, depth), g.normal(depth, columns)))
    return g


def long_sum():
    return product(32, 4096, 64)


def block():
    g = Graph()
    y = g.convolution(
        "Forward", g.normal(1, 8, 5, 5, order=NHWC), g.normal(16, 8, 3, 3, order=NHWC), padding=1
    )
    y = g.batch_norm(y, *(g.positive(1, 16, 1, 1, dtype=FLOAT) for _ in range(4)), g.by_value(1e-5))
    g.output(g.pointwise("RELU_FWD", g.pointwise("ADD", y, g.normal(1, 16, 5, 5, order=NHWC))), order=NHWC)
    return g


def attention():
    g = Graph(BF16)
    q, k, v = (g.normal(1, 2, tokens, 16) for tokens in (5, 9, 9))
    g.output(g.attention(q, k, v, 0.25, g.normal(5, 9), right=0)[0])
    return g


def norms():
    g = Graph(FLOAT)
    y, mean, _ = g.layer_norm(
        g.normal(2, 3, 8), 1, g.normal(8), g.normal(8), g.constant(1e-5), statistics=True
    )
    g.output(
        g.rms_norm(g.pointwise("SOFTPLUS_FWD", y, softplus_beta=2.0), 2, g.normal(3, 8), g.constant(0.1))[0]
    )
    g.output(mean)
    return g


def gradients():
    g = Graph()
    x, w = g.normal(2, 4, 6, 5), g.normal(6, 2, 2, 3)
    g.output(g.convolution("DataGradient", (2, 4, 6, 5), w, g.normal, stride=2))
    g.output(g.convolution("WeightGradient", x, (6, 2, 2, 3), g.normal, padding=1))
    return g


def test_it_exports_only_its_entry_points():
    listed = [
        "nm",
        "--dynamic",
        "--defined-only",
        "--format=just-symbols",
        PLUGIN,
    ]
    resolved = re.findall(r"X\((\w*), (\w+),", (HERE / "host.c").read_text())
    expected = {f"hipdnn{kind}Plugin{name}" for kind, name in resolved} | {"hipdnnPluginGetLastErrorString"}
    assert set(subprocess.check_output(listed, text=True).split()) == expected


def test_null_pointers_and_short_buffers_are_refused(host):
    [report] = host.ask("misuse", host.prepare(block()))
    assert "damaged" in report["logged_error"]


def changed(make, part, index, **fields):
    g = make()
    parts = {"tensor": [t.fields for t in g.tensors], "node": g.nodes, "graph": [g.fields]}
    (parts | {"operation": [node["operation"] for node in g.nodes]})[part][index].update(fields)
    return g


@pytest.mark.parametrize(
    "make, part, index, fields, reason",
    [
        (product, "graph", 0, {"nodes": []}, "computes no tensor"),
        (product, "graph", 0, {"overrides": True}, "overridden"),
        (product, "graph", 0, {"needs": {"major": 1, "minor": 5, "patch": 0}}, "needs plugin API 1.5.0"),
        (product, "node", 0, {"operation_type": "Reduction", "operation": {}}, "operation 18"),
        (product, "node", 0, {"compute": "float64"}, "computing in float64"),
        (product, "operation", 0, {"b": 99}, "no tensor 99"),
        (product, "operation", 0, {"y": 0}, "in use"),
        (product, "tensor", 1, {"uid": 0}, "two tensors"),
        (product, "tensor", 0, {"virtual": True}, "no earlier node"),
        (product, "tensor", 2, {"virtual": True}, "computes no tensor"),
        (product, "tensor", 0, {"dims": [5, 15]}, "do not multiply"),
        (product, "tensor", 0, {"dims": [0, 16]}, "must be positive"),
        (product, "tensor", 0, {"dims": [1 << 40, 1 << 40]}, "most elements"),
        (product, "tensor", 0, {"dims": [1 << 22, 16]}, "number of rows"),
        (product, "tensor", 0, {"strides": [16, -1]}, "not negative"),
        (product, "tensor", 2, {"strides": [4, 1]}, "overlap"),
        (product, "tensor", 2, {"dims": [5, 7]}, "should have [5, 8]"),
        (product, "tensor", 0, {"alignment": 2}, "aligned to 2"),
        (product, "tensor", 0, {"ragged_offsets": 0}, "ragged"),
        (product, "tensor", 0, {"from_the_future": 1}, "later revision"),
        (block, "operation", 0, {"mode": 0}, "convolution mode 0"),
        (block, "operation", 0, {"stride": [0, 1]}, "a stride"),
        (block, "operation", 0, {"before": [1, 1, 1]}, "3 axes"),
        (block, "operation", 0, {"dilation": [4, 1]}, "does not fit"),
        (block, "tensor", 1, {"dims": [16, 3, 3, 3]}, "no equal groups"),
        (block, "tensor", 3, {"dims": [1, 1, 1, 16]}, "one number a channel"),
        (block, "tensor", 9, {"dims": [1, 16, 5, 4]}, "do not broadcast"),
        (block, "operation", 3, {"mode": 48}, "pointwise mode 48"),
        (block, "operation", 3, {"mode": "MUL"}, "MUL takes 2"),
        (block, "operation", 3, {"from_the_future": 1}, "later revision"),
        (block, "node", 2, {"compute": "int32"}, "computing in int32"),
        (norms, "operation", 0, {"count": 4}, "4 axes of 3"),
        (norms, "tensor", 8, {"dims": [3, 1]}, "does not end in"),
        (attention, "operation", 0, {"scale_value": None}, "no scale"),
        (attention, "operation", 0, {"left": 3}, "left_bound"),
        (attention, "operation", 0, {"causal_at_end": True}, "disagree"),
        (attention, "operation", 0, {"dropout": 0.1}, "dropout"),
        (attention, "operation", 0, {"alibi": True}, "ALiBi"),
        (attention, "operation", 0, {"q_lengths": 0}, "sequence lengths"),
        (attention, "operation", 0, {"sinks": 0}, "sink tokens"),
    ],
)
def test_what_cannot_run_is_declined_with_a_reason(host, make, part, index, fields, reason):
    report = host.plan(changed(make, part, index, **fields))
    assert report["applicable"] == 0 and reason in report["log"] and "logged_error" not in report


@pytest.mark.parametrize(
    "dtype, reason",
    [
        (FLOAT, "multiplies float16 by float32"),
        (torch.int8, "holds int8"),
        (torch.float64, "only for scalars"),
    ],
)
def test_other_types_are_declined(host, dtype, reason):
    g = product()
    g.retype(g.tensors[1], dtype)
    report = host.plan(g)
    assert report["applicable"] == 0 and reason in report["log"]


@pytest.mark.parametrize("place, message", [(None, "missing"), ("null", "null"), ("misaligned", "aligned")])
def test_a_bad_buffer_launches_nothing(host, place, message):
    g = product()
    g.tensors[0].place = place
    [report] = host.attempt(g)
    assert (report["status"], report["launches"]) == (BAD_PARAM, 0) and message in report["error"]


def published(report):
    flatc(
        report["folder"],
        "Details",
        "--json",
        "--strict-json",
        "--defaults-json",
        "--raw-binary",
        "--",
        report["folder"] / "details.bin",
    )
    details = json.loads((report["folder"] / "details.json").read_text())
    assert (details["engine"], details["notes"]) == (ENGINE, [0, 2])
    return {knob["name"]: (knob["usual"]["value"], *knob["allowed"].values()) for knob in details["knobs"]}


def test_knobs_are_published_and_checked(host):
    most = 2**63 - 1
    assert published(host.plan(product())) == {BENCHMARKING: (0, 0, 1, 1), WORKSPACE: (most, 0, most, 1)}
    for knobs, status in [
        ({BENCHMARKING: 2}, INVALID_VALUE),
        ({BENCHMARKING: -1}, INVALID_VALUE),
        ({WORKSPACE: -1}, INVALID_VALUE),
        ({WORKSPACE: 1.0}, BAD_PARAM),
        ({BENCHMARKING: "1"}, BAD_PARAM),
        ({"global.other": 0}, BAD_PARAM),
    ]:
        report = host.plan(product(), knobs)
        assert (
            report["status"] == status and [*knobs][0] in report["error"] and "most_workspace" not in report
        )
    assert "no engine 0x7" in host.plan(product(), engine=7)["error"]
    report = host.plan(norms(), {WORKSPACE: 255})
    assert report["status"] == INVALID_VALUE and published(report)[WORKSPACE][1] == 256


def weight_gradient():
    g = Graph(BF16)
    g.output(g.convolution("WeightGradient", g.normal(4, 8, 16, 16), (6, 4, 3, 3), g.normal, mode=1))
    return g


@pytest.mark.parametrize("make", [long_sum, weight_gradient])
def test_the_limit_decides_how_a_sum_is_split(host, make):
    free = host.check(make())
    assert free["workspace"] > 0 and free["launches"] == 2
    less = host.check(make(), knobs={WORKSPACE: free["workspace"] - 1})
    assert less["most_workspace"] < free["workspace"]
    none = host.check(make(), knobs={WORKSPACE: 0})
    assert (none["most_workspace"], none["launches"]) == (0, 1)


def test_benchmarking_runs_the_candidates_and_is_remembered(host):
    g = Graph()
    g.output(g.pointwise("MUL", g.normal(3, 1000), g.given(torch.arange(1000) % 2, torch.bool)))
    assert "nothing was launched" in host.check(g)["log"]
    assert "the emulator's model" in host.check(g, knobs={BENCHMARKING: 1})["log"]
    assert "the emulator's model" in host.check(g, knobs={BENCHMARKING: 0})["log"]


def test_benchmarking_takes_an_integer_by_value(host):
    g = Graph()
    g.output(g.pointwise("MUL", g.normal(3, 1000), g.by_value(-3, torch.int32)))
    assert "the emulator's model" in host.check(g, knobs={BENCHMARKING: 1})["log"]


def test_a_second_plan_comes_from_the_cache(tmp_path):
    def entries(**variables):
        host = Host(tmp_path, **variables)
        log = host.check(norms())["log"]
        host.stop()
        return log, {path.name: path.stat().st_ino for path in (tmp_path / "cache/modules").iterdir()}

    first = entries()
    assert len(first[1]) >= 2 and entries() == first
    assert "the emulator's model" in entries(HIPDNN_FORCE_BENCHMARKING="on")[0]


@pytest.mark.parametrize("make", [long_sum, block, norms])
def test_executing_can_be_captured_and_allocates_nothing(host, make):
    assert host.check(make(), command="capture")["host_allocations"] == 0


def test_handles_work_from_several_threads(host):
    graphs = [product(seed=1), product(seed=2), block(), block(), attention(), gradients()]
    host.check(*graphs, target=TARGETS[1])
    host.check(*graphs, target=TARGETS[1], number=0)


@pytest.mark.parametrize("make", [product, block, attention, norms, gradients])
def test_mutants_cause_no_panic_and_build_if_they_are_applicable(host, make):
    turns = int(os.environ.get("WAVETILE_FUZZ_TURNS", 3000))
    [report] = host.ask("fuzz", host.prepare(make()), number=turns)
    assert "error" not in report, f"{report['folder']}/mutant.bin: {report['error']}"
    assert min(report["accepted"], report["declined"], report["damaged"]) > turns / 50
