"""Our 8-bit files load with the option that keeps a processor without VNNI from saturating."""

import pytest

from quantbench_workers.runtimes.forms import CPU_WITH_DOT_PRODUCTS, TENSORRT
from quantbench_workers.runtimes.onnxruntime.session import Session
from tests.builders import Net
from tests.workers.harness import compress, sqnr_db


@pytest.mark.parametrize(
    ("form", "activations"),
    [(TENSORRT, "static"), (CPU_WITH_DOT_PRODUCTS, "static"), (CPU_WITH_DOT_PRODUCTS, "dynamic")],
)
def test_layers_of_one_width_take_onnxruntimes_exact_sums(form, activations):
    net = Net()
    model = net.model(net.linear(net.linear(net.input("x", "batch", 16), 16, 16), 16, 16))
    feeds = {"x": net.random(16, 16)}
    recipe = [{"quantize": {"activations": activations, "calibration": "minmax"}}]
    built = compress(model, feeds, recipe, form)

    session = Session(built.model.SerializeToString(), 1, {"session.x64quantprecision": "1"})

    assert sqnr_db(*built.wanted, *session.run(feeds).values()) > 30
