"""onnxruntime's GPU providers, with the real GPU build and no GPU."""

import re
from pathlib import Path

import onnxruntime
import pytest

from quantbench.errors import Unsupported
from quantbench_workers.devices.discovery import every_card
from quantbench_workers.runtimes.forms import TENSORRT
from quantbench_workers.runtimes.onnxruntime.io_binding import BoundSession
from quantbench_workers.runtimes.onnxruntime.memory import Memory
from quantbench_workers.runtimes.onnxruntime.session import CPU, CUDA
from quantbench_workers.runtimes.registry import RUNTIMES, probe
from tests.builders import classifier, images
from tests.e2e.commands.running import run
from tests.workers.harness import compress
from tests.workers.runtimes.loading import saved, setup_for

FEEDS = {"image": images(4)}
ACCELERATED = (
    "onnxruntime-cuda,onnxruntime-tensorrt,onnxruntime-migraphx,tensorrt,torch-cuda,torch-hpu"
)

without_a_gpu = pytest.mark.skipif(bool(every_card()), reason="this machine has an accelerator")


@without_a_gpu
def test_each_accelerator_is_skipped_with_its_reason_and_no_figure(workload, tmp_path):
    flags = "--runtimes", ACCELERATED, "--variants", "fp32"
    done, result, variants = run(workload, tmp_path / "out", *flags)

    assert (done.returncode, result["recommendation"], variants["fp32"]["quality"]) == (0, None, [])
    vendors = [re.search("NVIDIA|AMD|Gaudi", each["reason"])[0] for each in result["targets"]]
    assert vendors == ["NVIDIA", "NVIDIA", "AMD", "NVIDIA", "NVIDIA", "Gaudi"]
    for each in variants["fp32"]["measurements"]:
        assert (each["status"], each["latency_ms"], each["throughput"]) == ("skipped", None, None)


@without_a_gpu
@pytest.mark.parametrize("name", ["onnxruntime-cuda", "onnxruntime-tensorrt", "torch-cuda"])
def test_a_card_that_the_library_cannot_reach_is_no_reason_to_use_the_cpu(name, two_gpus):
    assert re.search("[Ii]nstall", probe(name).reason)


def options_of(name, path, *calls, **settings):
    setup = setup_for(name, *calls, **settings)
    return RUNTIMES[name].providers(path, setup, captures=setup.options["cuda_graph"])


def test_the_options_are_those_that_the_real_providers_know(two_gpus, tmp_path, workspace):
    path = saved(classifier(), tmp_path)
    for name, library in (("onnxruntime-cuda", "cuda"), ("onnxruntime-tensorrt", "tensorrt")):
        file = Path(onnxruntime.__file__).parent / "capi" / f"libonnxruntime_providers_{library}.so"
        own = options_of(name, path, FEEDS, {"image": images(1)}, cache=workspace.cache)
        binary = file.read_bytes()
        assert [x for x in next(iter(own.values())) if f"{x}\0".encode() not in binary] == []


def test_tensorrt_is_told_the_files_precision_and_shapes_and_keeps_engines_apart(
    two_gpus, tmp_path, workspace
):
    def told(recipe, *calls, **options):
        model = compress(classifier(), FEEDS, recipe, TENSORRT).model if recipe else classifier()
        path, settings = saved(model, tmp_path), {"cache": workspace.cache, "options": options}
        first, second = options_of("onnxruntime-tensorrt", path, *calls, **settings).values()
        assert second == {"use_tf32": "0"}
        return first

    plain, half, whole = (told(recipe, FEEDS) for recipe in (None, "fp16", "int8"))
    ranged = told(None, FEEDS, {"image": images(1)}, sparsity="disable")

    switches = [(x["trt_fp16_enable"], x["trt_int8_enable"]) for x in (plain, half, whole)]
    assert switches == [("False", "False"), ("True", "False"), ("False", "True")]
    assert [x["trt_layer_norm_fp32_fallback"] for x in (plain, half)] == ["False", "True"]
    assert (plain["trt_sparsity_enable"], ranged["trt_sparsity_enable"]) == ("True", "False")
    assert ranged["trt_profile_min_shapes"] == "image:1x3x8x8"
    assert ranged["trt_profile_max_shapes"] == "image:4x3x8x8"
    everyone = plain, half, whole, ranged
    assert len({each["trt_engine_cache_path"] for each in everyone}) == 4
    assert len({each["trt_timing_cache_path"] for each in everyone}) == 1


@pytest.mark.parametrize(("preset", "allowed"), [("fp8", "False"), ("int4", "True")])
def test_tensorrt_is_allowed_int8_only_for_integers(preset, allowed, two_gpus, tmp_path):
    path = saved(compress(classifier(), FEEDS, preset, TENSORRT).model, tmp_path)
    own, _ = options_of("onnxruntime-tensorrt", path, FEEDS).values()
    assert own["trt_int8_enable"] == allowed


def test_each_nodes_placement_is_reported(tmp_path):
    setup = setup_for("onnxruntime-cuda", FEEDS)
    session = BoundSession(saved(classifier(), tmp_path), setup, {CPU: {}}, Memory("cpu"))
    assert session.observed()["nodes_elsewhere"] == {}

    session.provider = CUDA  # as if it had been asked for, and had taken nothing
    elsewhere = session.observed()["nodes_elsewhere"]
    assert {"stem", "inner", "outer", "head"} <= elsewhere.keys()
    assert set(elsewhere.values()) == {"cpu"}


def test_the_formats_that_a_provider_was_allowed_are_recorded(tmp_path):
    told = {CPU: {"trt_int8_enable": "True", "trt_fp16_enable": "False"}}
    setup = setup_for("onnxruntime-tensorrt", FEEDS)
    session = BoundSession(saved(classifier(), tmp_path), setup, told, Memory("cpu"))

    assert session.observed()["formats_allowed"] == ["int8"]


def test_a_cuda_graph_refuses_a_second_caller(tmp_path):
    setup = setup_for("onnxruntime-cuda", FEEDS, concurrency=2)
    with pytest.raises(Unsupported, match="one caller"):
        BoundSession(tmp_path, setup, {CPU: {}}, Memory("cpu"), captures=True)
