"""Every runtime steps through a language model as transformers does."""

import shutil

import numpy as np
import onnx
import pytest

from quantbench.schema.workloads import TextGeneration
from quantbench_workers.compress.build import build_variant
from quantbench_workers.compress.export.files import file_from_draft
from quantbench_workers.jobs.standalone import compress_standalone
from quantbench_workers.runtimes.base import Setup
from quantbench_workers.runtimes.registry import RUNTIMES, form_for
from tests.language import (
    concatenating_decoder,
    exported,
    request_for,
    save_decoder,
    save_gguf,
    torch_logits,
)
from tests.workers.harness import sqnr_db
from tests.workers.runtimes.loading import planned

ON_A_CPU = ["onnxruntime-cpu", "openvino-cpu", "torch-cpu"]
IDS = np.random.default_rng(0).integers(96, size=(3, 24))


def loaded(runtime, model, file=None):
    found = exported(model)
    workload = TextGeneration(found.summary.decoder)
    setup = Setup(1, options=planned(runtime).options, workload=workload, summary=found.summary)
    return RUNTIMES[runtime].load(file or found.files[found.entry], setup)


def check_against_torch(engine, folder, least_db):
    wanted = torch_logits(folder, IDS)
    assert sqnr_db(wanted[:1, 12:], engine.run_all({"input_ids": IDS[:1]})["logits"]) > least_db

    _, cache = engine.step(IDS[:, :-1], engine.empty(3, 24))
    for ids in (IDS[:, :1], IDS[:, -1:]):  # as in the timing, an earlier step leaves no trace
        logits, _ = engine.step(ids, cache)
    assert sqnr_db(wanted[:, -1:], logits) > least_db

    written = engine.greedy(IDS[0, :8], 6)
    assert torch_logits(folder, [[*IDS[0, :8], *written]])[0, 7:-1].argmax(1).tolist() == written


@pytest.fixture(scope="module")
def gemma(tmp_path_factory):
    return save_decoder(tmp_path_factory.mktemp("language") / "gemma", "gemma2")


@pytest.mark.parametrize("runtime", ON_A_CPU)
@pytest.mark.parametrize("family", ["llama", "gemma"])
def test_a_cache_gives_the_logits_of_the_whole_sequence(runtime, family, request):
    folder = request.getfixturevalue(family)
    with loaded(runtime, folder) as engine:
        check_against_torch(engine, folder, 80)


def test_openvino_appends_to_a_state_of_its_own(tmp_path):
    folder = save_decoder(tmp_path / "sliding", "gemma3_text")
    with loaded("openvino-cpu", folder) as engine:
        check_against_torch(engine, folder, 80)
        joins = [
            x for x in engine._compiled.kernels().values() if x["layerType"] == "Concatenation"
        ]

        assert engine.observed()["cache"] == "in place"
        assert not [each for each in joins if each["outputLayouts"] == "abcd"]


def test_llama_cpp_does_too_from_the_same_ids(llama_cpp, llama, tmp_path):
    with loaded("llama-cpp", save_gguf(llama, tmp_path / "model.gguf")) as engine:
        check_against_torch(engine, llama, 50)  # its cache is float16


def test_onnxruntime_writes_into_one_buffer(llama):
    with loaded("onnxruntime-cpu", llama) as engine:
        cache = engine.empty(1, 24)
        buffer = cache.held.buffers["past_key_values.0.key"]
        engine.step(IDS[:1, 5:6], engine.step(IDS[:1, :5], cache)[1])

        assert buffer.numpy()[0, 0].any(axis=1).tolist() == [True] * 6 + [False] * 18
        assert engine.observed()["cache"] == "in place"


@pytest.mark.parametrize("runtime", ON_A_CPU)
def test_a_file_may_grow_its_cache_and_give_only_the_last_logits(runtime, tmp_path):
    onnx.save(concatenating_decoder(), whole := tmp_path / "whole.onnx")
    onnx.save(concatenating_decoder(last_only=True), last := tmp_path / "last.onnx")
    with loaded("onnxruntime-cpu", whole) as engine:
        wanted = engine.step(IDS[:1], engine.empty(1, 24))[0][:, 12:]

    for file in (whole, last):
        with loaded(runtime, file) as engine:
            assert sqnr_db(wanted, engine.run_all({"input_ids": IDS[:1]})["logits"]) > 80
            assert engine.observed()["cache"] == "copied"


@pytest.mark.parametrize("runtime", ON_A_CPU[1:])
def test_other_runtimes_read_packed_weights_as_onnxruntime_does(runtime, llama, text, workspace):
    built = build_variant("int4-weights", request_for(workspace, llama, text), workspace)
    file = file_from_draft(built.draft, form_for(runtime), workspace).manifest
    path, logits = workspace.store.checkout(file, workspace.new_folder()), []
    for each in ("onnxruntime-cpu", runtime):
        with loaded(each, llama, path) as engine:
            logits.append(engine.run_all({"input_ids": IDS[:1]})["logits"])

    assert sqnr_db(*logits) > 30 > sqnr_db(torch_logits(llama, IDS[:1])[:, 12:], logits[0])


@pytest.mark.parametrize("variant", ["fp32", "int8-weights"])
def test_cudas_form_attends_in_float16_which_is_all_that_it_has(variant, llama, text, workspace):
    request = request_for(workspace, llama, text, variants=[variant], runtimes="onnxruntime-cuda")
    file = compress_standalone(
        variant, request.model_copy(update={"calibration": request.data}), workspace
    ).file
    path = workspace.store.checkout(file, workspace.new_folder())

    with loaded("onnxruntime-cpu", path) as engine:
        logits = engine.run_all({"input_ids": IDS[:1]})["logits"]
        assert (engine.observed()["cache"], engine.observed()["cache_type"]) == (
            "in place",
            "float16",
        )
    assert sqnr_db(torch_logits(llama, IDS[:1])[:, 12:], logits) > 30


def test_a_float16_models_variant_converts_no_cache(llama, text, workspace, tmp_path):
    request = request_for(workspace, llama, text, runtimes="onnxruntime-cuda")
    half = compress_standalone("fp32", request, workspace).file
    (folder := tmp_path / "half").mkdir()
    shutil.copy(workspace.store.checkout(half, tmp_path), folder / "model.onnx")
    shutil.copy(llama / "tokenizer.json", folder)

    built = compress_standalone(
        "int8-weights", request_for(workspace, folder, text), workspace
    ).file
    graph = onnx.load(path := workspace.store.checkout(built, tmp_path / "built")).graph

    cache = {each.name for each in (*graph.input[3:], *graph.output[1:])}
    assert {x.op_type for x in graph.node if cache & {*x.input, *x.output}} == {
        "GroupQueryAttention"
    }
    with loaded("onnxruntime-cpu", folder, path) as engine:
        logits = engine.run_all({"input_ids": IDS[:1]})["logits"]
    assert sqnr_db(torch_logits(llama, IDS[:1])[:, 12:], logits) > 30
