"""A cast file loads, and keeps in float32 what 16 bits would ruin."""

import numpy as np
import onnx
import onnx_ir as ir
import pytest

from quantbench.errors import Unsupported
from quantbench_workers.compress.export import materialize
from quantbench_workers.runtimes.forms import CPU_WITHOUT_VNNI, TENSORRT
from tests.builders import Net, classifier, images
from tests.workers.harness import compress

ROUNDING = CPU_WITHOUT_VNNI.emulating()
UNCHECKED = [{"cast": {"self_check": False}}]
HEADS = {"q_num_heads": 2, "kv_num_heads": 2}

# Each takes and gives [batch, 4, 16]. Their schemas give operands types of their own.
OF_SEVERAL_TYPES = {
    "RMSNormalization": lambda net, x: net.op("RMSNormalization", x, net.random(16)),
    "Attention": lambda net, x: net.op("Attention", x, x, net.linear(x, 16, 16), **HEADS),
    "Attention, float mask": lambda net, x: net.op("Attention", x, x, x, net.random(4, 4), **HEADS),
    "Attention, bool mask": lambda net, x: net.op(
        "Attention", x, x, x, np.tri(4, dtype=bool), **HEADS
    ),
    "BatchNormalization": lambda net, x: net.op(
        "BatchNormalization", net.op("Tanh", x), *(np.abs(net.random(4)) + 1 for _ in range(4))
    ),
    "LayerNormalization": lambda net, x: net.op("LayerNormalization", x, net.random(16)),
}


@pytest.mark.parametrize(
    ("preset", "form"), [("fp16", CPU_WITHOUT_VNNI), ("fp16", TENSORRT), ("bf16", ROUNDING)]
)
@pytest.mark.parametrize("kind", OF_SEVERAL_TYPES)
def test_all_float_operands_of_a_node_get_one_type(kind, preset, form):
    net = Net(opset=23)
    x = OF_SEVERAL_TYPES[kind](net, net.linear(net.input("x", "batch", 4, 16), 16, 16))
    model = net.model(net.linear(x, 16, 16))

    result = compress(model, {"x": net.random(4, 4, 16)}, preset, form)

    graph = onnx.shape_inference.infer_shapes(result.model).graph
    types = {each.name: each.type.tensor_type.elem_type for each in graph.value_info}
    types |= {each.name: each.data_type for each in graph.initializer}
    [node] = result.nodes(kind.split(",")[0])
    expected = ir.DataType.FLOAT16 if preset == "fp16" else ir.DataType.FLOAT
    assert {types[name] for name in node.input} - {ir.DataType.BOOL} == {expected}
    assert result.sqnr_db > (50 if preset == "fp16" else 35)


@pytest.mark.parametrize(
    ("form", "reason"), [(CPU_WITHOUT_VNNI, "does not load"), (TENSORRT, "is not valid ONNX")]
)
def test_a_file_that_would_not_load_is_never_handed_over(form, reason, monkeypatch):
    export = materialize.export

    def with_mixed_types(draft, form):
        model = export(draft, form)
        model.graph.node("stem").replace_input_with(0, model.graph.inputs[0])
        return model

    monkeypatch.setattr(materialize, "export", with_mixed_types)

    with pytest.raises(Unsupported, match=f"{reason}.*stem"):
        compress(classifier(), {"image": images(2)}, "fp16", form)


def small_shift(net, x, count):
    """[batch, count], learned, and far below one step of fp16 at a thousand."""
    return net.op("Mul", net.op("Tanh", net.gemm(x, 8, count)), 0.2)


def as_rows(net, x, *shape):
    return net.op("Reshape", x, np.array([-1, *shape]))


def sampled_row(net, x):
    columns = np.stack([np.linspace(0.5, 0.9, 8), np.zeros(8)], -1)
    grid = net.op(
        "Add", as_rows(net, net.op("Div", small_shift(net, x, 16), 999.0), 1, 8, 2), columns
    )
    return net.op("GridSample", net.random(1, 1, 1, 3000), grid)


def affine_grid_spelled_out(net, x):
    theta = as_rows(net, net.op("Div", small_shift(net, x, 6), 999.0), 2, 3)
    base = np.stack([np.linspace(0.5, 0.9, 8), np.zeros(8), np.ones(8)])
    points = net.op("MatMul", net.op("Add", theta, np.eye(2, 3)), base)
    grid = as_rows(net, net.op("Transpose", points, perm=[0, 2, 1]), 1, 8, 2)
    return net.op("GridSample", net.random(1, 1, 1, 3000), grid)


def pooled_box(net, x):
    box = net.op("Add", small_shift(net, x, 4), np.array([2500.5, 0, 2508.5, 1]))
    size = {"output_height": 1, "output_width": 8, "sampling_ratio": 1}
    return net.op("RoiAlign", net.random(1, 1, 1, 3000), box, np.array([0]), **size)


def rotary_angles(net, x):
    position = net.op("Add", net.op("ReduceMax", x, axes=[1]), 3000.0)
    angles = net.op("MatMul", position, 0.7 ** np.arange(8)[None])
    return net.op("Mul", net.gemm(x, 8, 8), net.op("Sin", angles))


def linear_interpolation(net, x):
    place = net.op("Add", small_shift(net, x, 8), 2500.5 + np.arange(8))
    whole = net.op("Floor", place)
    picked = net.op("Gather", net.random(3000), net.op("Cast", whole, to=7))
    return net.op("Mul", picked, net.op("Sub", place, whole))


def index_by_cast(net, x):
    place = net.op("Add", small_shift(net, x, 8), 2500.5 + np.arange(8))
    return net.op("Gather", net.random(3000), net.op("Cast", place, to=7))


@pytest.mark.parametrize(
    "kind",
    [
        sampled_row,
        affine_grid_spelled_out,
        pooled_box,
        rotary_angles,
        linear_interpolation,
        index_by_cast,
    ],
)
def test_coordinates_stay_in_float32_without_being_measured(kind):
    net = Net()
    x = kind(net, net.input("x", 1, 8))
    model = net.model(net.gemm(as_rows(net, x, 8), 8, 8, name="head"))

    result = compress(model, {"x": net.random(8, 8)}, UNCHECKED, ROUNDING)

    assert result.sqnr_db > 50
    assert "head" in result.report.changed
    assert all("would blur" in reason for reason in result.report.skipped.values())


@pytest.mark.parametrize(("preset", "least_db"), [("fp16", 55), ("bf16", 35)])
def test_the_self_check_keeps_a_large_offset_in_float32(preset, least_db):
    net = Net()
    x = net.op("Add", net.gemm(net.input("x", "batch", 16), 16, 16), 3000.0, name="up")
    x = net.op("Sub", net.op("Relu", x, name="between"), 3000.0, name="down")
    model, data = net.model(net.gemm(x, 16, 16)), {"x": net.random(16, 16)}

    result = compress(model, data, preset, ROUNDING)

    assert set(result.report.skipped) == {"up", "between", "down"}
    assert (result.report.weight_share, result.sqnr_db > least_db) == (1, True)
    unchecked = [{"cast": {"format": preset, "self_check": False}}]
    assert compress(model, data, unchecked, ROUNDING).sqnr_db < 10
