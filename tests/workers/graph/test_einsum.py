"""An Einsum with a weight is a layer like any other."""

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from quantbench_workers.jobs.model_stats import model_stats
from quantbench_workers.models.onnx_file import inspect_onnx
from tests.builders import Net, run_model
from tests.workers.harness import compress, prepared


@st.composite
def products(draw):
    """An equation, the shapes of its operands, and which of them is the weight."""
    kinds = ("ab", 0), ("h", 0), ("kl", 1), ("mn", 0)
    rows, stacked, contracted, columns = (x[: draw(st.integers(n, len(x)))] for x, n in kinds)
    sizes = {label: (draw(st.integers(1, 3)),) for label in rows + stacked + contracted + columns}
    if draw(st.booleans()):
        rows, sizes["."] = rows + ".", tuple(draw(st.lists(st.integers(1, 3), max_size=2)))
    parts = rows + stacked + contracted, stacked + contracted + columns, rows + stacked + columns
    source, weight, result = ("".join(draw(st.permutations(part))) for part in parts)
    first = draw(st.booleans())
    equation = f"{weight},{source}" if first else f"{source}, {weight}"
    if stacked or draw(st.booleans()):
        equation += f"->{result}"
    shapes = [sum((sizes[label] for label in term), ()) for term in (source, weight)]
    return equation.replace(".", "..."), *shapes, first


def einsum_net(equation, source_shape, weight_shape, *, weight_first=False, hide_rank=False):
    net = Net()
    x, weight = net.input("x", *source_shape), net.random(*weight_shape)
    if hide_rank:  # onnx cannot infer shapes through onnxruntime's operators
        x = net.op("Gelu", x, domain="com.microsoft")
    operands = (weight, x) if weight_first else (x, weight)
    model = net.model(net.op("Einsum", *operands, equation=equation, name="dense"))
    return model, {"x": net.random(*source_shape)}, weight


def operator_of(model, name):
    return next(node.op_type for node in model.graph.node if node.name == name)


@settings(max_examples=150, deadline=None, derandomize=True, database=None)
@given(products())
def test_any_matrix_product_becomes_a_matmul_that_gives_what_numpy_does(product):
    equation, *shapes, first = product
    model, feeds, weight = einsum_net(equation, *shapes, weight_first=first)
    operands = (weight, feeds["x"]) if first else (feeds["x"], weight)

    lowered = prepared(model)

    assert operator_of(lowered, "dense") == "MatMul"
    assert_allclose(
        run_model(lowered, feeds)[0], np.einsum(equation, *operands), atol=1e-5, strict=True
    )


@pytest.mark.parametrize("equation", ["...kl,lkm->...m", "k...l,kml->m...", "...hk,hkm->...hm"])
def test_an_ellipsis_needs_no_known_rank(equation):
    model, feeds, _ = einsum_net(equation, (3, 2, 3, 3), (3, 3, 3), hide_rank=True)

    lowered = prepared(model)

    assert operator_of(lowered, "dense") == "MatMul"
    assert_allclose(run_model(lowered, feeds)[0], run_model(model, feeds)[0], atol=1e-5)


@pytest.mark.parametrize(
    ("equation", "weight_shape"),
    [("bk,kkm->bm", (4, 4, 2)), ("bk,km->bkm", (4, 2)), ("bk,km->m", (4, 2)), ("bk,km", (1, 2))],
    ids=["diagonal", "nothing contracted", "rows summed", "stretched"],
)
def test_other_equations_stay(equation, weight_shape):
    model, _, _ = einsum_net(equation, (3, 4), weight_shape)

    assert operator_of(prepared(model), "dense") == "Einsum"


def heads_and_back():
    net = Net()
    x = net.input("x", "batch", "time", 32)
    x = net.op("Einsum", x, net.random(32, 4, 16), equation="btc,chd->bthd", name="split")
    x = net.op("Einsum", net.random(32, 16, 4), x, equation="cdh,bthd->btc", name="join")
    return net.model(x), {"x": net.random(32, 5, 32)}


def test_int8_runs_them_in_integer_kernels_under_their_own_names():
    result = compress(*heads_and_back())

    assert (result.report.changed, result.report.weight_share) == (("split", "join"), 1)
    assert result.float_products == result.kernels["Einsum"] == 0
    assert result.sqnr_db > 30


def test_pruning_goes_along_the_contracted_axes():
    result = compress(*heads_and_back(), "sparse-magnitude")

    assert result.weight("join").shape == (64, 32)
    assert ((result.weight("join").T.reshape(-1, 4) != 0).sum(axis=1) == 2).all()


def test_the_models_statistics_count_them(tmp_path):
    model, _, _ = einsum_net("bc,chd->bhd", (1, 32), (32, 4, 16))
    onnx.save(model, tmp_path / "m.onnx")
    summary = inspect_onnx(tmp_path / "m.onnx", "m.onnx").summary

    stats = model_stats(tmp_path / "m.onnx", summary, tmp_path)

    assert (stats.layers, stats.multiply_adds, stats.prunable_weights) == (1, 32 * 64, 1)


def test_a_shared_weight_is_still_stored_once():
    net = Net()
    x, weight = net.input("x", "batch", 8), net.weight(net.random(8, 8))
    for _ in range(3):
        x = net.op("Einsum", x, weight, equation="bk,mk->bm")

    assert len(prepared(net.model(x)).graph.initializer) == 1
