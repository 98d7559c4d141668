"""Each finding about a language model, from a file built to cause it, and a control.

Profiles, caches and sizes are real. The timings are given.
"""

import onnx
import pytest

from quantbench.analysis.conclude import conclude
from quantbench.planning.dag import Outcome
from quantbench.schema.evidence import Measured
from quantbench.schema.spec_reader import parse_spec
from quantbench_workers.compress.build import build_variant
from quantbench_workers.compress.export.files import file_from_draft
from quantbench_workers.data.splits import scoring_samples
from quantbench_workers.graph.decoders.weight_bytes import weight_bytes
from quantbench_workers.runtimes.base import Setup
from quantbench_workers.runtimes.forms import CPU_WITH_DOT_PRODUCTS, TENSORRT
from quantbench_workers.runtimes.profiling import profile_file
from quantbench_workers.runtimes.registry import RUNTIMES
from tests.backend.analysis.runs import score, seen, timed
from tests.language import concatenating_decoder, exported, request_for, save_decoder

CPU = "onnxruntime-cpu"
FOUR_BITS = {"weights": {"type": "int4"}, "rounding": "nearest", "smooth": False}
NEW = {
    *("weights-widened", "float-arithmetic", "float-head", "copied-cache", "memory-bound"),
    *("slower-prefill", "more-bits-than-named", "int8-not-executed"),
}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """Wide enough for its products to take the time."""
    folder = tmp_path_factory.mktemp("language") / "wide"
    sizes = {"hidden_size": 256, "intermediate_size": 512, "num_hidden_layers": 1}
    return save_decoder(folder, vocab_size=8192, tie_word_embeddings=False, **sizes)


@pytest.fixture
def built(model, text, workspace):
    def built(form=CPU_WITH_DOT_PRODUCTS, **settings):
        variant = {"name": "q", "steps": [{"quantize": FOUR_BITS | settings}]}
        draft = build_variant(
            "q", request_for(workspace, model, text, variants=[variant]), workspace
        ).draft
        file = file_from_draft(draft, form, workspace).manifest
        return onnx.load(workspace.store.checkout(file, workspace.new_folder()), "protobuf")

    return built


@pytest.fixture
def diagnose(model, text, workspace, tmp_path):
    def diagnose(graph, name="theirs", ms=(5, 5), bytes_a_second=1e12, model=model):
        """fp32 takes 10 ms in each phase. `ms` is of decode, and of prefill."""
        onnx.save(graph, file := tmp_path / "file.onnx")
        request = request_for(workspace, model, text, {name: file})
        points, samples = (
            request.workload.points(request.spec, 1),
            scoring_samples(request, workspace),
        )
        setup = Setup(1, workload=request.workload, summary=exported(file).summary)
        with RUNTIMES[CPU].load(file, setup) as engine:
            observed = engine.observed()

        def series(times):
            pairs = zip(points, times, strict=True)
            return [timed(x, observed=observed).model_copy(update={"point": at}) for at, x in pairs]

        tried = seen(
            1,
            series=series(ms),
            profiles=[
                profile_file(RUNTIMES[CPU], file, setup, x, samples, tmp_path) for x in points
            ],
            weights=weight_bytes(file),
            size_bytes=file.stat().st_size,
        )
        variants = {"fp32": seen(1, series=series([10, 10]), score=score(noise=0)), name: tried}
        measured = Measured(variants=variants, bytes_a_second={1: bytes_a_second})
        findings = (
            conclude(request, {f"measure:{CPU}": Outcome(output=measured)}).variant(name).findings
        )
        assert all(parse_spec(each.spec).variants for each in findings)
        return {each.code: each for each in findings if each.code in NEW}

    return diagnose


@pytest.mark.parametrize("form", [CPU_WITH_DOT_PRODUCTS, TENSORRT], ids=lambda form: form.name)
def test_the_controls_have_no_finding(diagnose, built, form):
    assert diagnose(built(form)) == {}


def test_a_transpose_after_the_dequantizer_keeps_the_weights_from_their_kernel(diagnose, built):
    graph = built(TENSORRT)
    [head] = (node for node in graph.graph.node if node.name == "/lm_head/MatMul")
    [source] = (node for node in graph.graph.node if head.input[1] in node.output)
    for tensor in (each for each in graph.graph.initializer if each.name in source.input):
        tensor.CopyFrom(
            onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(tensor).T.copy(), tensor.name)
        )
    next(each for each in source.attribute if each.name == "axis").i = 1
    turn = onnx.helper.make_node("Transpose", [head.input[1]], ["turned"], "turn")
    head.input[1] = "turned"
    graph.graph.node.insert(list(graph.graph.node).index(head), turn)
    del graph.graph.value_info[:]

    found = diagnose(graph)

    assert list(found) == ["weights-widened"]
    assert found["weights-widened"].evidence["layers"] == ["/lm_head/MatMul"]


def test_no_accuracy_level_means_float_arithmetic(diagnose, built):
    graph = built()
    for attribute in (each for node in graph.graph.node for each in node.attribute):
        if attribute.name == "accuracy_level":
            attribute.i = 0

    found = diagnose(graph)

    assert list(found) == ["float-arithmetic"]
    assert len(found["float-arithmetic"].evidence["layers"]) == 8


def test_a_head_that_was_left_in_float(diagnose, built):
    found = diagnose(built(exclude=["lm_head"]))

    assert list(found) == ["float-head"]
    assert found["float-head"].evidence["layer"] == "/lm_head/MatMul"


def test_a_cache_that_grows_by_concat_is_copied(diagnose, llama):
    found = diagnose(concatenating_decoder(), model=llama)
    assert found["copied-cache"].evidence == {"bytes_a_step": 32 * 2 * 16 * 4, "context": 32}


def test_decoding_near_the_memorys_speed_is_bound_by_it(diagnose, built):
    graph = built()
    read = (8192 + 4 * 256 + 3 * 512 - 256) * 256 * (0.5 + 2.5 / 32)  # the table is only looked up

    found = diagnose(graph, bytes_a_second=250 * read)

    assert found["memory-bound"].evidence["ceiling"] == pytest.approx(250, rel=0.01)
    assert diagnose(graph, bytes_a_second=20 * read) == {}  # far past it, so from the caches


def test_slower_prefill_says_when_decoding_has_made_up_for_it(diagnose, built):
    found = diagnose(built(), ms=(8, 40))
    assert found["slower-prefill"].evidence["tokens_to_break_even"] == pytest.approx(15)


def test_a_name_that_promises_fewer_bits_than_the_file_has(diagnose, built):
    graph = built()
    found = diagnose(graph, name="Q4_K_M")["more-bits-than-named"]

    assert found.evidence["bytes"]["8-bit integers"] == 8192 * 256
    assert found.evidence["bits_per_weight"] == pytest.approx(6.3, abs=0.1)
    assert diagnose(graph, name="q6") == {}
