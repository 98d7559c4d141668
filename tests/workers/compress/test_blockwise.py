"""Weights in blocks: their rounding, their files, and the choice of each layer's bits."""

from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from quantbench.errors import BadSpec, Unsupported
from quantbench.schema.options.schemes import Scheme
from quantbench.schema.spec_reader import parse_spec
from quantbench_workers.compress.build import Builder, build_variant
from quantbench_workers.compress.checks.fidelity import quality_against
from quantbench_workers.compress.export.files import file_from_draft
from quantbench_workers.compress.steps.blockwise import in_sequence
from quantbench_workers.compress.steps.blockwise.rounding import round_to_nearest
from quantbench_workers.data.splits import calibration_samples, scoring_samples
from quantbench_workers.graph.decoders.weight_bytes import weight_bytes
from quantbench_workers.jobs.standalone import compress_standalone
from quantbench_workers.runtimes.forms import CPU_WITH_DOT_PRODUCTS, TENSORRT
from quantbench_workers.runtimes.onnxruntime.session import Session
from tests.builders import Net, classifier, images
from tests.language import exported, request_for
from tests.workers.harness import compress

pytestmark = pytest.mark.usefixtures("one_thread")

SCHEMES = st.builds(
    Scheme,
    type=st.sampled_from(["int4", "int8"]),
    block_size=st.sampled_from([16, 32, 128]),
    symmetric=st.booleans(),
)


def blocks(bits=4, **settings):
    return {"quantize": {"weights": {"type": f"int{bits}"}, **settings}}


def mlp(loud=1):
    """Its inputs are correlated, as a real layer's are. `loud` scales the first layer's output."""
    net = Net()
    x = net.input("x", "batch", 64)
    sides = [
        net.op("Mul", net.linear(x, 64, 64, name=f"side{n}"), np.float32(loud if n == 2 else 1))
        for n in range(4)
    ]
    model = net.model(net.linear(net.relu(net.op("Sum", *sides)), 64, 8, name="last"))
    return model, {"x": net.random(256, 12) @ net.random(12, 64) + net.random(256, 64, scale=0.1)}


@given(SCHEMES, st.integers(1, 150), st.sampled_from([1e-12, 1e-4, 1.0, 1e9]))
def test_rounding_keeps_zeros_and_loses_what_its_bits_allow(scheme, length, size):
    rows = size * np.random.default_rng(0).normal(size=(40, length)).astype(np.float32)
    rows[0], rows[:, 1::3] = 0, 0

    back = round_to_nearest(rows, scheme).rows(length)

    assert not back[rows == 0].any()
    assert np.linalg.norm(back - rows) < 2.2 / 2**scheme.bits * np.linalg.norm(rows)


@pytest.mark.parametrize("form", [CPU_WITH_DOT_PRODUCTS, TENSORRT], ids=lambda form: form.name)
@pytest.mark.parametrize(("bits", "least_db"), [(4, 18), (8, 38)])
@pytest.mark.parametrize("symmetric", [True, False])
def test_any_models_products_reach_the_low_bit_kernel(form, bits, least_db, symmetric):
    net = Net()
    rows = net.op("Gather", net.random(50, 70), net.input("ids", "batch", dtype=np.int64))
    model = net.model(net.gemm(net.linear(rows, 70, 96), 96, 10))
    step = blocks(rounding="nearest", weights={"type": f"int{bits}", "symmetric": symmetric})

    built = compress(model, {"ids": np.arange(50)}, [step], form)

    assert (built.kernels["MatMulNBits"], built.float_products) == (2, 0)
    assert built.sqnr_db > least_db
    assert sorted(built.report.weight_bits.values()) == sorted([8, bits, bits])


def test_convolutions_are_left_with_the_reason():
    built = compress(classifier(), {"image": images(8)}, "int8-weights")
    assert set(built.report.skipped.values()) == {
        "no runtime has a block-wise kernel for this Conv"
    }

    net = Net()
    model = net.model(net.conv(net.input("image", "batch", 3, 8, 8), 3, 4))
    with pytest.raises(Unsupported, match="No layer of the model can be stored in blocks"):
        compress(model, {"image": images(8)}, "int8-weights")


def test_gptq_beats_rounding_to_nearest():
    nearest, gptq = (compress(*mlp(), [blocks(rounding=x)]) for x in ("nearest", "compensated"))
    assert gptq.sqnr_db > nearest.sqnr_db + 6


def test_a_layer_makes_up_for_the_errors_before_it():
    """The last layer's own rounding is too fine to matter, so only its correction can gain."""
    net = Net()
    model = net.model(net.linear(net.linear(net.input("x", "batch", 8), 8, 64), 64, 8, name="last"))
    data, first = {"x": net.random(256, 8)}, blocks(exclude=["last"])
    assert (
        compress(model, data, [blocks(eight_bit_share=0.5)]).sqnr_db
        > compress(model, data, [first]).sqnr_db + 6
    )


def test_the_layer_that_matters_most_gets_eight_bits():
    report = compress(*mlp(loud=30), [blocks(eight_bit_share=0.28)]).report

    assert {name for name, bits in report.weight_bits.items() if bits == 8} == {"side2", "last"}
    assert {each.layer for each in report.errors} == {"side0", "side1", "side3"}


def test_a_norms_loud_channels_move_into_the_weights():
    net = Net()
    gain = np.where(np.arange(64) % 16, 1, 40).astype(np.float32)
    normed = net.op("LayerNormalization", net.input("x", "batch", 64), gain, net.random(64))
    model = net.model(net.op("MatMul", normed, net.random(64, 32) / gain[:, None]))
    plain, scaled = (
        compress(model, {"x": net.random(32, 64)}, [blocks(8, rounding="nearest", smooth=x)])
        for x in (False, True)
    )
    assert scaled.sqnr_db > plain.sqnr_db + 10
    assert scaled.operators == plain.operators


def test_a_tied_head_with_a_very_loud_input_is_scaled_with_its_table():
    net = Net()
    table, shift = net.random(200, 64), np.where(np.arange(64) % 32, 0, 300).astype(np.float32)
    table[:, ::32] *= 0.01
    rows = net.op("Gather", table, net.input("ids", "batch", dtype=np.int64))
    normed = net.op("LayerNormalization", rows, np.ones(64, np.float32), shift)
    model = net.model(net.op("MatMul", normed, table.T.copy()))
    plain, scaled = (
        compress(model, {"ids": np.arange(64)}, [blocks(8, rounding="nearest", smooth=x)])
        for x in (False, True)
    )
    assert scaled.sqnr_db > plain.sqnr_db + 10
    assert [x.size for x in scaled.constants.values() if x.dtype == np.uint8] == [200 * 64]


def test_pruned_weights_stay_zero():
    built = compress(*mlp(), [{"prune": {"method": "magnitude"}}, blocks()], TENSORRT)
    codes, _, zeros = (
        built.constants[x] for x in built.producer(built.node("side1").input[1]).input
    )
    is_zero = codes.astype(int) == zeros.astype(int).repeat(32, axis=0)
    assert (is_zero.T.reshape(-1, 4).sum(axis=1) >= 2).all()


def test_the_shorthand_and_its_scheme_give_one_file():
    short, scheme = (
        compress(*mlp(), [{"quantize": {"self_check": False, **each}}]).model
        for each in (
            {"weight_bits": 4, "weight_scales": "tensor"},
            {"weights": {"type": "int4", "granularity": "tensor"}},
        )
    )
    assert short == scheme


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ([blocks(weight_bits=4)], "shorthand"),
        ([blocks(activations="static")], "take float activations"),
        ([blocks(8, eight_bit_share=0.5)], "eight_bit_share is for"),
        ([blocks(7)], "No runtime has blocks of int7"),
        ([blocks(), "adaround"], "cannot train block-wise"),
    ],
)
def test_settings_that_cannot_hold_together_are_refused(steps, message):
    with pytest.raises(BadSpec, match=message):
        parse_spec({"variants": [{"name": "mine", "steps": steps}]})


def file_of(built, workspace):
    file = file_from_draft(built.draft, CPU_WITH_DOT_PRODUCTS, workspace)
    return workspace.store.checkout(file.manifest, workspace.new_folder())


def test_a_tied_table_is_stored_once_in_eight_bits(llama, text, workspace):
    request = request_for(workspace, llama, text, variants=[{"name": "q", "steps": [blocks()]}])
    sizes = weight_bytes(file_of(build_variant("q", request, workspace), workspace)).by_type

    assert sizes["8-bit integers"] == 96 * 64
    assert sizes["4-bit integers"] == 2 * (2 * 64 + 2 * 32 + 3 * 128) * 64 // 2


@pytest.mark.parametrize(
    ("preset", "most_kl"),
    [("int8", 0.01), ("int8-weights", 0.001), ("int4-weights", 0.03), ("sparse", 0.3)],
)
def test_presets_work_on_a_decoder(preset, most_kl, llama, text, workspace):
    request = request_for(workspace, llama, text, variants=[preset])
    built, found = build_variant(preset, request, workspace), exported(llama)
    exact = {"session.x64quantprecision": "1"}  # or 8-bit weights would saturate without VNNI
    sessions = (Session(x, 1, exact) for x in (found.files[found.entry], file_of(built, workspace)))

    assert (
        0 < quality_against(*sessions, scoring_samples(request, workspace)).metrics["kl"] < most_kl
    )
    assert built.steps[0].weight_share > 0.9


@pytest.mark.parametrize(("max_kl", "widths"), [(1, {4}), (0.008, {4, 8}), (1e-9, set())])
def test_auto_takes_as_few_bits_as_the_limit_allows(
    max_kl, widths, llama, text, workspace, monkeypatch
):
    monkeypatch.setattr(
        "quantbench_workers.compress.steps.blockwise.search.quick_speedup", lambda *_: 1.0
    )
    request = request_for(workspace, llama, text, variants=["auto"], max_drop=100, max_kl=max_kl)
    [report] = build_variant("auto", request, workspace).steps

    assert {bits for name, bits in report.weight_bits.items() if "layers" in name} == widths
    assert [each.kept for each in report.trials if each.chosen] == [True] * bool(widths)


def test_a_build_that_was_stopped_goes_on_where_it_was(llama, text, workspace, monkeypatch):
    request = request_for(workspace, llama, text, variants=[{"name": "q", "steps": [blocks()]}])
    samples, rounded = partial(calibration_samples, request, workspace), []
    real = in_sequence._round_together

    def stopping_once(layers, *others):
        rounded.append(layers[0].name)
        if len(rounded) == 5:
            raise KeyboardInterrupt
        return real(layers, *others)

    monkeypatch.setattr(in_sequence, "_round_together", stopping_once)
    build = partial(Builder, request.spec.variant("q").steps, request, workspace, samples, TENSORRT)
    with pytest.raises(KeyboardInterrupt):
        build().build()
    resumed = build().build()
    assert len(rounded) == len(set(rounded)) + 1 == 9

    workspace.cache.root.rename(workspace.cache.root.with_name("aside"))
    assert (
        file_of(build().build(), workspace).read_bytes() == file_of(resumed, workspace).read_bytes()
    )


def test_a_run_takes_no_build_that_has_seen_its_scored_windows(llama, text, workspace):
    spec = {"variants": ["int8-weights"], "text": {"windows": 4, "calibration_windows": 8}}
    request = request_for(workspace, llama, text, **spec)
    alone = request.model_copy(update={"data": None, "calibration": request.data})
    compress_standalone("int8-weights", alone, workspace)

    builds = [build_variant("int8-weights", request, workspace) for _ in range(2)]
    assert [each.from_cache for each in builds] == [False, True]
