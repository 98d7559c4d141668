"""The torch runtimes, for real on the CPU."""

import base64
import io
import json
import shutil
from contextlib import ExitStack

import numpy as np
import onnx_ir as ir
import pytest
import torch
from numpy.testing import assert_allclose
from PIL import Image

from quantbench import Result
from quantbench.errors import BadModel, Unsupported
from quantbench.schema.options.preprocessing import Generation
from quantbench.schema.result import Point
from quantbench.schema.workloads import ImageGeneration, Training
from quantbench_frontend.exports.report import render_report
from quantbench_workers.compress.export.floats import write_floats
from quantbench_workers.compress.plans import FloatPlan
from quantbench_workers.models.check import inspect_model
from quantbench_workers.runtimes.profiling import profile_file
from quantbench_workers.runtimes.registry import RUNTIMES
from quantbench_workers.runtimes.torch.devices import Device
from quantbench_workers.runtimes.torch.training import TrainingEngine
from tests.builders import QUICK_TIMING, Net, classifier, images, run_model
from tests.release.releases import check_released_clients_read
from tests.support import quantbench
from tests.workers.harness import samples_of, sqnr_db
from tests.workers.runtimes.loading import load, saved, setup_for

CPU = "torch-cpu"
FIRST, SECOND = {"image": images(4, seed=1)}, {"image": images(4, seed=2)}


def with_shape_arithmetic():
    net = Net()
    x = net.linear(net.input("x", "batch", 4, 16), 16, 16)
    rows = net.op("Slice", net.op("Shape", x), np.array([0]), np.array([1]))
    x = net.op("Reshape", x, net.op("Concat", rows, np.array([-1]), axis=0))
    return net.model(net.op("Softmax", net.gemm(x, 64, 8))), lambda: {"x": net.random(2, 4, 16)}


def test_the_compiled_bridge_is_one_graph_that_gives_onnxruntimes_outputs(tmp_path, monkeypatch):
    # Inductor would try out each instruction set, and compile a header that one kernel uses.
    monkeypatch.setattr("torch._inductor.config.cpp.vec_isa_ok", False)
    monkeypatch.setattr("torch._inductor.config.cpp_cache_precompile_headers", False)
    model, feeds = with_shape_arithmetic()
    counters = torch._dynamo.utils.counters
    counters.clear()

    with load(CPU, saved(model, tmp_path), feeds(), options={"mode": "compile"}) as engine:
        for each in (feeds(), feeds()):
            assert_allclose(*engine.run(each).values(), *run_model(model, each), atol=1e-5)
        assert engine.stage([feeds()]).seconds() > 0

    assert (counters["stats"]["unique_graphs"], dict(counters["graph_break"])) == (1, {})


@pytest.mark.parametrize("how", ["file", "autocast"])
def test_bf16_really_runs_in_bf16(how, tmp_path):
    model = compress_to("bf16") if how == "file" else classifier()
    path, precision = saved(model, tmp_path, "tried.onnx"), "fp32" if how == "file" else "bf16"
    setup = setup_for(CPU, FIRST, precision=precision)
    with RUNTIMES[CPU].load(path, setup) as engine:
        engine.run(FIRST)
        [got] = engine.run(SECOND).values()
    point, samples = (
        Point(batch_size=4, threads=1, concurrency=1),
        samples_of(classifier(), FIRST, tmp_path),
    )
    profile = profile_file(RUNTIMES[CPU], path, setup, point, samples, tmp_path)

    assert 30 < sqnr_db(*run_model(classifier(), SECOND), got) < 60
    ran = {each.layer: each.product.precision for each in profile.layers if each.product}
    assert ran == dict.fromkeys(["stem", "inner", "outer", "head"], "bf16")


def compress_to(precision):
    slots = dict.fromkeys(["stem", "inner", "outer", "head"], (0, 1, 2))
    plan = FloatPlan(format=precision, nodes=slots)
    return ir.to_proto(write_floats(ir.from_proto(classifier()), plan, emulated=False))


def test_an_operator_that_torch_lacks_runs_elsewhere_and_is_named_but_not_compiled(tmp_path):
    net = Net()
    model = net.model(net.op("Hardmax", net.gemm(net.input("x", "batch", 4), 4, 4), name="odd"))
    path, (first, second) = saved(model, tmp_path), ({"x": net.random(8, 4)} for _ in range(2))

    with load(CPU, path, first) as engine:
        engine.run(first)
        assert_allclose(*engine.run(second).values(), *run_model(model, second))
        assert engine.observed()["nodes_elsewhere"] == {"odd": "onnxruntime-cpu"}
    compiled = load(CPU, path, first, options={"mode": "compile"})
    with pytest.raises(Unsupported, match="cannot run its Hardmax"), compiled as engine:
        engine.run(first)


def test_the_clock_is_read_only_after_the_device_was_waited_for(monkeypatch, tmp_path):
    events = []
    with load(CPU, saved(classifier(), tmp_path), FIRST) as engine:
        staged = engine.stage([FIRST])
        monkeypatch.setattr(Device, "synchronize", lambda _: events.append("wait"))
        monkeypatch.setattr("time.perf_counter", lambda: events.append("clock") or 0)
        staged.seconds()
        monkeypatch.undo()
    assert events == ["wait", "clock", "wait", "clock"]


def weights_after_steps(path, devices, precision="fp32"):
    setup = setup_for(
        CPU, FIRST, options={"devices": devices}, workload=Training(), precision=precision
    )
    with ExitStack() as closing:
        engine = TrainingEngine(path, Device(setup.options), setup, closing)
        before = torch.cat([x.detach().flatten() for x in engine._network.parameters()])
        staged = engine.stage([FIRST])
        staged.seconds()
        gradients = torch.cat([x.grad.flatten() for x in engine._network.parameters()])
        staged.seconds()
        after = torch.cat([x.detach().flatten() for x in engine._network.parameters()])
    return gradients, after - before


def test_two_processes_with_gloo_take_the_step_that_one_would(tmp_path):
    path = saved(classifier(), tmp_path)
    (alone, moved), (shared, _) = (weights_after_steps(path, devices) for devices in (1, 2))

    assert len(moved) == 5738  # every weight and bias
    assert (moved != 0).float().mean() > 0.9
    assert alone.norm() == pytest.approx(1, abs=1e-3)  # clipped
    assert_allclose(shared, alone, atol=1e-6)
    assert not torch.distributed.is_initialized()
    assert 20 < sqnr_db(alone.numpy(), weights_after_steps(path, 1, "bf16")[0].numpy()) < 70


def test_a_batch_that_cannot_be_shared_out_is_refused(tmp_path):
    training = {"options": {"devices": 3}, "workload": Training()}
    opened = load(CPU, saved(classifier(), tmp_path), FIRST, **training)
    with opened as engine, pytest.raises(Unsupported, match="multiples of 3"):
        engine.stage([FIRST])


def test_a_pipeline_is_timed_by_precision_and_its_pictures_are_set_side_by_side(pipeline, tmp_path):
    prompt = "a <b>fox</b>, running"
    spec = {"generation": {"prompts": prompt, "images_per_prompt": 2, "steps": 2}}
    # Two threads on shared cores time so unevenly that more loads follow, of ten seconds each.
    spec |= {"timing": QUICK_TIMING, "sweep": {"threads": [1]}}
    (tmp_path / "spec.json").write_text(json.dumps(spec))
    flags = "--runtimes", CPU, "--variants", "bf16,int8", "--batch-sizes", "2"

    done = quantbench(
        "run", pipeline, *flags, "--config", tmp_path / "spec.json", "--out", tmp_path
    )

    assert done.returncode == 0, done.stderr
    result = Result.model_validate_json((tmp_path / "result.json").read_bytes())
    check_released_clients_read(result.model_dump(mode="json"))
    [timed], [quality] = result.variant("bf16").measurements, result.variant("bf16").quality
    assert (result.workload, result.variant("int8").status) == ("generation", "skipped")
    assert timed.output_shapes == {"images": (2, 16, 16, 3)}
    assert timed.throughput == pytest.approx(2000 / timed.latency_ms.p50, rel=0.5)
    assert 25 < quality.sqnr_db < 70
    pictures = [np.asarray(Image.open(io.BytesIO(base64.b64decode(x)))) for x in quality.pictures]
    assert not np.array_equal(*pictures)
    page = render_report(result)
    assert "Images/s" in done.stdout
    assert (page.count('alt="a &lt;b&gt;fox&lt;/b&gt;, running, in'), prompt in page) == (4, False)


def test_a_seed_gives_one_picture_whatever_the_batch_or_the_weights_format(pipeline):
    def made(prompts, seeds, precision="fp32", **asked):
        generation = Generation(steps=2, **{"scheduler": "euler-ancestral"} | asked)
        settings = {
            "kind": "diffusers",
            "workload": ImageGeneration(generation),
            "precision": precision,
        }
        index, options = pipeline / "model_index.json", {"autocast": False}
        with load(CPU, index, options=options, **settings) as engine:
            return engine.run({"prompt": np.array(prompts), "seed": np.array(seeds)})["images"]

    both = made(["a", "b c"], [1, 2])
    assert sqnr_db(both[1:], made(["b c"], [2])) > 90
    assert 20 < sqnr_db(both, made(["a", "b c"], [1, 2], "bf16")) < 70
    assert sqnr_db(both[:1], made(["a"], [1], scheduler="ddim")) < 70
    assert made(["a"], [1], height=8, width=24).shape == (1, 8, 24, 3)


def test_an_older_pipelines_feature_extractor_is_taken_under_its_present_name(pipeline, tmp_path):
    folder = shutil.copytree(pipeline, tmp_path / "copy")
    index, older = folder / "model_index.json", "CLIPFeatureExtractor"
    named = {"feature_extractor": ["transformers", older]}
    index.write_text(json.dumps(json.loads(index.read_text()) | named))
    (folder / "feature_extractor").mkdir()
    settings = {"feature_extractor_type": older, "size": 16}
    (folder / "feature_extractor/preprocessor_config.json").write_text(json.dumps(settings))

    assert "CLIPImageProcessor" in inspect_model(folder, "older", tmp_path).summary.operators
    asked = {"kind": "diffusers", "workload": ImageGeneration(Generation(steps=1))}
    with load(CPU, index, options={"autocast": False}, **asked) as engine:
        assert len(engine.run({"prompt": np.array(["a"]), "seed": np.array([1])})["images"]) == 1


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"unet": ["my_unet", "Mine"]}, "needs code of its own"),
        ({"unet": ["os", "system"]}, "needs code of its own"),
        ({"feature_extractor": ["transformers", "CLIPProcessor"]}, "needs code of its own"),
        ({"unet": ["diffusers", "DiffusionPipeline"]}, "needs code of its own"),
        ({"_class_name": ["my_pipeline", "Mine"]}, "a class that diffusers lacks"),
        ({"_class_name": "StableDiffusionImg2ImgPipeline"}, "from prompts alone"),
        ({"other": ["diffusers", "DDIMScheduler"]}, "lacks its folder other/"),
        ({}, "A pickle can run code"),
    ],
)
def test_a_pipeline_with_code_or_pickles_is_refused(pipeline, tmp_path, changes, words):
    folder = shutil.copytree(pipeline, tmp_path / "copy")
    index = folder / "model_index.json"
    index.write_text(json.dumps(json.loads(index.read_text()) | changes))
    if not changes:
        next(folder.glob("vae/*.safetensors")).rename(
            folder / "vae" / "diffusion_pytorch_model.bin"
        )
    with pytest.raises(BadModel, match=words):
        inspect_model(folder, "copy", tmp_path / "scratch")


def test_only_the_known_kinds_of_file_are_kept_of_a_pipeline(pipeline, tmp_path):
    folder = shutil.copytree(pipeline, tmp_path / "copy")
    for name in ("unet/diffusers.py", "unet/model.fp16.safetensors", "pipeline.py"):
        (folder / name).write_text("raise SystemExit")
    kept = inspect_model(folder, "copy", tmp_path / "scratch").files
    assert sorted(kept) == sorted(str(x.relative_to(pipeline)) for x in pipeline.rglob("*.*"))
