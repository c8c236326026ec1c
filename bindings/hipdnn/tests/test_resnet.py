import os

import pytest
from graphs import BF16, FLOAT, HALF, NHWC
from resnet import convolutions

LAYOUTS = [(HALF, NHWC, "gfx942"), (BF16, None, "gfx950"), (FLOAT, None, "gfx90a"), (HALF, None, "gfx1201")]


@pytest.mark.skipif("WAVETILE_RESNET" not in os.environ, reason="needs WAVETILE_RESNET")
@pytest.mark.parametrize(
    "dtype, order, target", LAYOUTS if os.environ.get("WAVETILE_TEST_ALL_TARGETS") else LAYOUTS[:1]
)
def test_each_distinct_convolution_is_one_launch_with_no_workspace(host, dtype, order, target):
    graphs = convolutions(os.environ["WAVETILE_RESNET"], dtype, order)
    # There are eleven shapes, and four of them come with and without a residual.
    assert len(graphs) == 15
    for name, graph in graphs:
        report = host.check(graph, target=target)
        assert (report["launches"], report["most_workspace"]) == (1, 0), name
