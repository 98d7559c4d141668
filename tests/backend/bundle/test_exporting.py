"""Which measurement becomes a bundle, what its files say, and what happens to the folder."""

import compileall
import io
import json
import subprocess
import zipfile
from unittest.mock import Mock

import numpy as np
import onnx
import onnx.parser
import pytest

from quantbench import QuantbenchError, export
from quantbench.bundle.choice import choose
from quantbench.bundle.contents import bundle_of
from quantbench.bundle.writing import zipped
from quantbench.planning.deployment import COMPANIONS, for_arrays
from quantbench.portable.inputs.chat import as_chat
from quantbench.portable.scripts import classes
from quantbench.schema.assets import Decoder, TensorInfo
from quantbench.schema.result import Result
from quantbench_workers.models.check import inspect_model
from quantbench_workers.runtimes.onnxruntime.session import Session
from tests.backend.bundle.bundles import printed, run_alone, stored
from tests.builders import classifier, images, run_model
from tests.frontend.results import CPU, changed, recommend, result, timed, untimed, variant
from tests.support import quantbench

TORCH = changed(CPU, id="t2", runtime="torch-cpu")


def three(**changes):
    """int4 is the fastest, and loses too much."""
    variants = variant("fp32", 10), variant("int4", 2, drop=7), variant("int8", 5, drop=0.5)
    return result(*variants, **changes)


def listing(folder):
    return {str(x.relative_to(folder)): x.read_bytes() for x in folder.rglob("*") if x.is_file()}


def test_the_recommendation_is_the_default_and_its_card_has_the_intervals(tmp_path):
    run = three(recommendation=recommend("int8", batch_size=8), model_name="a|b <i>\n# c")
    out = export(stored(tmp_path, run) / "result.json", tmp_path / "out").parent

    card = (out / "README.md").read_text()
    assert (out / "int8.onnx").read_bytes() == b"variants/int8.onnx"
    assert card.startswith("# a\\|b \\<i\\> \\# c: int8\n")
    assert "| Median latency | 40 ms (36 to 48) | 80 ms (72 to 96) |" in card
    assert "| Speed-up | 2× (1.8 to 2.4), faster |" in card
    assert "percentage points | 0.5 (-0.5 to 2.5) |" in card
    assert "| device | Test CPU |" in card
    assert "rejected" not in card
    subprocess.run(["sha256sum", "--quiet", "-c", "SHA256SUMS"], cwd=out, check=True)


def test_a_rejected_variant_says_so_in_the_terminal_and_in_its_card(tmp_path):
    done = quantbench(
        "export", stored(tmp_path, three()), "--variant=INT4", "--out", tmp_path / "b"
    )

    warning = "int4 was rejected: it loses 7.0 "
    assert done.returncode == 0, done.stderr
    for text in (done.stderr, (tmp_path / "b/README.md").read_text()):
        assert warning in text
        assert "The run recommends int8" in text


@pytest.mark.parametrize(
    ("asked", "complaint"),
    [
        ({"variant": "int9"}, "Did you mean 'int"),
        ({"variant": "bf16"}, "'bf16' was not timed. It was emulated."),
        ({"batch_size": 3}, "Choose from: 1, 8."),
        ({"runtime": "openvino-cpu"}, "Choose from: onnxruntime-cpu, torch-cpu."),
        ({}, "code of its own.* --runtime 'onnxruntime-cpu'"),
        ({"runtime": "onnxruntime-cpu", "format": "zip"}, "folder, triton"),
    ],
)
def test_what_cannot_run_as_it_was_timed_is_refused_with_a_remedy(tmp_path, asked, complaint):
    int8 = variant("int8", 5)
    int8 = changed(int8, measurements=(*int8.measurements, timed("int8", 1, target=TORCH)))
    emulated = changed(variant("bf16", 5), measurements=(untimed("It was emulated."),))
    best = changed(recommend("int8"), target=TORCH.id)
    run = result(variant("fp32", 10), int8, emulated, targets=(CPU, TORCH), recommendation=best)

    with pytest.raises(QuantbenchError, match=complaint):
        export(stored(tmp_path, run), tmp_path / "out", **asked)
    assert not (tmp_path / "out").exists()


def test_it_replaces_an_earlier_bundle_and_nothing_of_the_users(tmp_path):
    folder, out = stored(tmp_path / "results", three()), tmp_path / "out"
    export(folder, out)
    (out / "notes.txt").write_text("mine")
    export(folder, out, variant="fp32")
    assert sorted(x.name for x in out.glob("*.onnx")) == ["fp32.onnx"]
    before = listing(out)

    (folder / "variants/int8.onnx").write_text("another")
    with pytest.raises(QuantbenchError, match="is not the file that was measured"):
        export(folder, out)
    (folder / "variants/int8.onnx").unlink()
    with pytest.raises(QuantbenchError, match="is missing"):
        export(folder, out)
    (out / "predict.py").write_text("edited")
    with pytest.raises(QuantbenchError, match=r"would overwrite 'predict\.py'"):
        export(folder, out, variant="int4")

    assert listing(out) == before | {"predict.py": b"edited", "notes.txt": b"mine"}


def test_weights_in_files_of_their_own_come_along_into_the_folder_and_the_zip(tmp_path):
    for name in ("sparse-int8", "int8"):
        weights = {"save_as_external_data": True, "location": f"{name}.onnx.weights"}
        onnx.save(classifier(), tmp_path / f"{name}.onnx", **weights)
    contents = {f"variants/{name}": content for name, content in listing(tmp_path).items()}
    model = inspect_model(tmp_path / "int8.onnx", "int8.onnx", tmp_path).summary
    run = result(variant("fp32", 10), variant("sparse-int8", 5), model=model)
    folder = stored(tmp_path / "results", run, contents)
    np.savez(tmp_path / "x.npz", image=images(1))

    out = export(folder, tmp_path / "out").parent

    assert [x.name for x in out.glob("*.weights")] == ["sparse-int8.onnx.weights"]
    [scores] = run_model(classifier(), {"image": images(1)})
    assert json.loads(*printed(out, tmp_path / "x.npz"))["class"] == scores.argmax()
    choice = choose(Result.model_validate_json((folder / "result.json").read_bytes()))
    archive = zipfile.ZipFile(io.BytesIO(b"".join(zipped(bundle_of(choice, folder.joinpath)))))
    in_zip = {x.removeprefix("tiny-sparse-int8/"): archive.read(x) for x in archive.namelist()}
    assert in_zip == {x: content for x, content in listing(out).items() if "__pycache__" not in x}


def test_a_gpu_bundle_has_the_measured_options_and_version(tmp_path):
    options = {"tf32": False, "optimization.disable_specified_optimizers": "WeightBias"}
    gpu = changed(CPU, runtime="onnxruntime-cuda", options=options)
    gpu = changed(gpu, environment={"onnxruntime": "1.30.1\n--index-url x"})
    fp32 = changed(variant("fp32", 10), measurements=(timed("fp32", 10, target=gpu),))

    out = export(stored(tmp_path, result(fp32, targets=(gpu,))), tmp_path / "out").parent

    runtime = json.loads((out / "settings.json").read_text())["runtime"]
    assert runtime["providers"] == {"CUDAExecutionProvider": {"use_tf32": "0", "prefer_nhwc": "0"}}
    assert runtime["session"] == {"optimization.disable_specified_optimizers": "WeightBias"}
    needs = (out / "requirements.txt").read_text()
    assert needs == "onnxruntime-gpu[cuda,cudnn]==1.30.1\nnumpy>=2\n"


@pytest.mark.parametrize(
    ("batch_size", "batching", "dims"),
    [(1, ["max_batch_size: 0"], [-1, 4]), (8, ["max_batch_size: 8", "dynamic_batching {}"], [4])],
)
def test_a_triton_repository_batches_as_was_timed(tmp_path, batch_size, batching, dims):
    folder, out = stored(tmp_path / "results", three()), tmp_path / "out"
    compileall.compile_dir(export(folder, out).parent, quiet=1)  # an earlier one, which was used

    export(folder, out, batch_size=batch_size, format="triton")

    assert [each.name for each in out.iterdir() if each.is_dir()] == ["tiny"]
    assert (out / "tiny/1/model.onnx").read_bytes() == b"variants/int8.onnx"
    assert (out / "tiny/config.pbtxt").read_text().splitlines() == [
        'backend: "onnxruntime"',
        *batching,
        f'input {{ name: "input" data_type: TYPE_FP32 dims: {dims} }}',
        f'output {{ name: "input" data_type: TYPE_FP32 dims: {dims} }}',
        "instance_group { kind: KIND_CPU count: 1 }",
        'parameters { key: "intra_op_thread_count" value { string_value: "2" } }',
    ]


def triton_lines(tmp_path, graph, batch_size, output_shapes, **changes):
    """The tensors in the config of a graph, which onnxruntime has loaded as it does in a run."""
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> {graph}')
    onnx.save(model, file := tmp_path / "model.onnx")
    seen = {"inferred_shapes": Session(file, 1, {}).inferred_shapes()}
    measured = changed(timed("fp32", 1, batch_size=batch_size), output_shapes=output_shapes, **seen)
    summary = inspect_model(file, file.name, tmp_path).summary
    run = result(changed(variant("fp32", 1), measurements=(measured,)), model=summary, **changes)
    script = export(stored(tmp_path / "results", run), tmp_path / "out", format="triton")
    lines = script.with_name("config.pbtxt").read_text().splitlines()
    return [x.replace(" data_type: TYPE_FP32", "") for x in lines if x.startswith(("max", "out"))]


def test_triton_gets_the_shapes_that_onnxruntime_infers_and_the_class_names(tmp_path):
    graph = """g (float[N, 3] input) => (float[N, unknown] logits, float[] most) {
        logits = Relu(input)
        most = ReduceMax<axes = [1], keepdims = 0>(input)
    }"""
    shapes, names = {"logits": (8, 3), "most": (8,)}, ("cat", "two\nlines", "dog")

    assert triton_lines(tmp_path, graph, 8, shapes, classes=names) == [
        "max_batch_size: 8",
        'output { name: "logits" dims: [3] label_filename: "labels.txt" }',
        'output { name: "most" dims: [1] reshape { shape: [] } }',
    ]
    assert (tmp_path / "out/tiny/labels.txt").read_text() == "cat\ntwo lines\ndog\n"


@pytest.mark.parametrize(
    ("output", "node", "shape", "dims"),
    [
        ("float y", "ReduceMax<keepdims = 0>(input)", (), [1]),
        ("float[N] y", "Reshape(input, flat)", (32,), [-1]),
    ],
)
def test_triton_joins_no_requests_whose_output_it_could_not_split(
    tmp_path, output, node, shape, dims
):
    graph = f"g (float[N, 4] input) => ({output}) <int64[1] flat = {{-1}}> {{ y = {node} }}"

    lines = triton_lines(tmp_path, graph, 8, {"y": shape})

    assert lines == ["max_batch_size: 0", f'output {{ name: "y" dims: {dims} }}']


def test_a_result_in_memory_is_exported_if_it_knows_its_folder(tmp_path):
    script = export(Result.load(stored(tmp_path, three())), tmp_path / "out")

    assert script.with_name("int8.onnx").read_bytes() == b"variants/int8.onnx"
    with pytest.raises(QuantbenchError, match=r"use Client\.export"):
        export(three(), tmp_path / "out")


def test_a_chat_template_may_mark_its_replies_as_transformers_allows(tmp_path):
    template = "{{ bos }}{%- generation %}{{ messages[0].content }}{% endgeneration -%} !"
    (tmp_path / "chat.json").write_text(json.dumps({"template": template, "tokens": {"bos": "^"}}))

    assert as_chat(tmp_path, "{{ hi }}") == "^{{ hi }}!"


@pytest.mark.parametrize("stated", [{}, {"tokenizer_class": "LlamaTokenizer"}])
def test_onnxruntime_genai_is_told_a_tokenizers_class_if_the_model_names_none(tmp_path, stated):
    ids = TensorInfo(name="input_ids", dtype="int64", shape=("batch", "new"))
    past = [
        TensorInfo(name=f"past_key_values.0.{x}", dtype="float32", shape=("batch", 2, "past", 4))
        for x in ("key", "value")
    ]
    fp32 = changed(variant("fp32", 1), measurements=(changed(timed("fp32", 1), phase="decode"),))
    run = result(fp32)
    model = changed(run.model, inputs=(ids, *past), decoder=Decoder(vocabulary=9))
    config = json.dumps({"model_max_length": 8} | stated).encode()
    kept = {COMPANIONS + "tokenizer.json": b"{}", COMPANIONS + "tokenizer_config.json": config}

    script = export(stored(tmp_path, changed(run, model=model), kept), tmp_path / "out")

    written = json.loads(script.with_name("tokenizer_config.json").read_text())
    assert written == {"model_max_length": 8, "tokenizer_class": "PreTrainedTokenizer"} | stated
    (tmp_path / COMPANIONS / "tokenizer_config.json").write_text('{"another": "file"}')
    with pytest.raises(QuantbenchError, match="its hash differs"):
        export(tmp_path, tmp_path / "out")


def with_file(run, path):
    """int8's measurements name that file."""
    *others, int8 = run.variants
    measurements = tuple(changed(each, file=path) for each in int8.measurements)
    return changed(run, variants=(*others, changed(int8, measurements=measurements)))


@pytest.mark.parametrize(
    "path", ["../x.onnx", "variants/../../x.onnx", "{}/x.onnx", "variants/x.py"]
)
def test_a_result_from_elsewhere_names_only_a_model_in_its_own_folder(tmp_path, path):
    folder = stored(tmp_path / "results", with_file(three(), path.format(tmp_path)))

    with pytest.raises(QuantbenchError, match="which is no file of its run"):
        export(folder, tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_result_from_elsewhere_adds_no_code_and_no_card_of_its_own(tmp_path):
    planted = {COMPANIONS + name: b"planted" for name in ("numpy.py", "README.md")}

    out = export(stored(tmp_path / "results", three(), planted), tmp_path / "out").parent

    assert b"planted" not in listing(out).values()


def test_the_users_own_copy_of_a_variant_never_becomes_a_bundles_to_delete(tmp_path):
    folder = stored(tmp_path, three())
    before = listing(folder)

    with pytest.raises(QuantbenchError, match=r"would overwrite 'int8\.onnx'"):
        export(folder, folder / "variants")
    assert listing(folder) == before


def test_a_variant_that_was_not_scored_says_so(tmp_path):
    run = result(variant("fp32", 10), changed(variant("int8", 5), quality=()))

    card = export(stored(tmp_path, run), tmp_path / "out").with_name("README.md").read_text()

    assert "The accuracy of int8 is unknown: it was not scored on onnxruntime-cpu." in card


def test_a_tvm_library_gets_its_tensors_in_the_order_of_the_file_that_was_brought(tmp_path):
    a, b = (TensorInfo(name=name, dtype="float32", shape=("batch", 4)) for name in "ab")
    tvm, library = changed(CPU, runtime="tvm-cpu"), "variants/compiled/own.t1.batch-1.0123abcd.so"
    seen = {"library": library, "shapes": {"a": (1, 4), "b": (1, 4)}}
    own = changed(variant("own", 5), measurements=(changed(timed("own", 5, target=tvm), **seen),))
    run = result(variant("fp32", 10), own, targets=(tvm,))
    model, theirs = (changed(run.model, inputs=x, outputs=x) for x in ((a, b), (b, a)))
    run = changed(run, model=model, deployment=changed(for_arrays(model), brought={"own": theirs}))

    script = export(stored(tmp_path, run, {library: b""}), tmp_path / "out")

    runtime = json.loads(script.with_name("settings.json").read_text())["runtime"]
    assert list(runtime["shapes"]) == runtime["outputs"] == ["b", "a"]


def test_triton_batches_the_copy_of_a_brought_file_that_fixed_its_batch(tmp_path):
    run = result(variant("fp32", 10), variant("own", 5))
    fixed = (changed(run.model.inputs[0], shape=(1, 4)),)
    brought = {"own": changed(run.model, inputs=fixed, outputs=fixed)}
    run = changed(run, deployment=changed(for_arrays(run.model), brought=brought))

    script = export(stored(tmp_path, run), tmp_path / "out", batch_size=8, format="triton")

    assert "max_batch_size: 8" in script.with_name("config.pbtxt").read_text()


def test_predict_names_a_file_that_does_not_load_in_one_line(tmp_path):
    out = export(stored(tmp_path, three()), tmp_path / "out").parent

    [line] = run_alone(out, out / "predict.py", "x.npz").stderr.splitlines()

    assert line.startswith("Error: The model cannot be loaded.")


def test_logits_get_a_softmax_even_if_the_original_model_has_its_own():
    task = {"threshold": None, "class_axis": None, "ends_in_softmax": True, "output": "y"}
    model = Mock(task=task, name_of=str, samples=list, run=lambda _: {"y": np.log([[3, 1 / 3]])})

    assert [x["probability"] for x in classes.predict(model, "sample")] == [0.9]
