"""Whatever form a model and its samples come in, the model gets those very samples."""

import copy
import dataclasses
import io
import itertools
import json
import random
import threading

import datasets
import numpy as np
import pandas as pd
import pytest
import timm
import torch
import transformers
from PIL import Image
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import quantbench
from quantbench import QuantbenchError, Result, Spec
from quantbench_cli.local import runner
from quantbench_cli.python_api import calls, columns
from quantbench_cli.python_api.models import path_of
from quantbench_cli.python_api.specs import spec_and_function
from quantbench_workers.data.checks.detect import inspect_data
from quantbench_workers.data.splits import stored_samples
from quantbench_workers.jobs.metric_trial import try_metric
from quantbench_workers.metrics.counted import custom
from quantbench_workers.models.check import inspect_model
from tests.builders import classifier, images, run_model
from tests.language import prose
from tests.release.releases import RELEASES, unpack_home
from tests.workers.models.test_transformers import save_bert

X, Y = np.random.default_rng(0).standard_normal((10, 4)), np.arange(10) % 3
TENSORS = torch.tensor(X, dtype=torch.float32), torch.tensor(Y)


class InThisProcess:
    model, data = staticmethod(inspect_model), staticmethod(inspect_data)

    def preview(self, *_):
        pass


class Read:
    """The request that `run` makes of its arguments, and what the model is then fed."""

    def __init__(self, workspace, model, data, calibration=None, **spec):
        checked, _ = spec_and_function(spec, None, None)
        given = calls._read(model, data, calibration, checked, workspace, scored=True)
        self.request, self.notes, self._store = (
            given.request,
            " ".join(given.notes),
            workspace.store,
        )
        self.workspace = workspace
        self.inputs = {each.name: each.shape for each in self.request.model.summary.inputs}

    @property
    def samples(self):
        return stored_samples(self.request.data, self.request, self._store)

    @property
    def batches(self):
        return list(self.samples.batches())

    @property
    def labels(self):
        return [each.labels.tolist()[0] for each in self.batches]

    def fed(self, name=None):
        return [each.feeds[name or next(iter(self.inputs))][0] for each in self.batches]

    @property
    def outputs(self):
        manifest = self.request.model.manifest
        path = self._store.path(manifest.files[manifest.entry])
        return np.concatenate([run_model(path, each.feeds)[0] for each in self.batches])


@pytest.fixture
def read(monkeypatch):
    monkeypatch.setattr(runner, "ChildInspector", InThisProcess)
    with runner.local_workspace() as workspace:
        yield lambda *arguments, **spec: Read(workspace, *arguments, **spec)


@pytest.fixture
def linear():
    torch.manual_seed(0)
    return nn.Linear(4, 3)


def loader(*tensors, **options):
    return DataLoader(TensorDataset(*tensors), batch_size=4, **options)


def frame():
    return pd.DataFrame(X, index=range(5, 15)).assign(label=Y)


FORMS = {
    "arrays": lambda: {"input": X, "labels": Y},
    "another name": lambda: {"features": TENSORS[0], "y": Y.tolist(), "id": range(10)},
    "a pair": lambda: (X, Y),
    "one batch": lambda: list(TENSORS),
    "a frame": frame,
    "a frame and a series": lambda: (frame().drop(columns="label"), frame()["label"]),
    "a frame of arrays": lambda: pd.DataFrame({"vector": list(X), "target": Y}),
    "datasets": lambda: datasets.Dataset.from_dict({"x": X, "label": Y}),
    "datasets for torch": lambda: datasets.Dataset.from_dict({"x": X, "y": Y}).with_format("torch"),
    "datasets streamed": lambda: datasets.Dataset.from_pandas(
        frame(), preserve_index=False
    ).to_iterable_dataset(),
    "a shuffled loader": lambda: loader(*TENSORS, shuffle=True),
    "a loader of dicts": lambda: DataLoader(
        [{"input": x, "label": y, "file": "a"} for x, y in zip(*TENSORS, strict=True)], 4
    ),
    "a torch data set": lambda: TensorDataset(*TENSORS),
    "a generator of samples": lambda: zip(X, Y.tolist(), strict=True),
    "a list of batches": lambda: [({"input": x}, y) for x, y in loader(*TENSORS)],
}


@pytest.mark.parametrize("form", FORMS)
def test_each_sample_is_fed_once_with_its_own_label(form, read, linear):
    found = read(linear, FORMS[form]())

    pairs = np.column_stack([found.fed(), found.labels]).tolist()
    np.testing.assert_allclose(sorted(pairs), sorted(np.column_stack([X, Y]).tolist()), rtol=1e-6)


@pytest.mark.parametrize("as_given", [lambda x: x, lambda x: x.SerializeToString()])
def test_an_onnx_model_in_memory_takes_bare_tensors_and_is_not_changed(as_given, read):
    model = classifier()

    found = read(as_given(model), DataLoader(torch.tensor(images(5)), batch_size=2))

    np.testing.assert_array_equal(found.fed("image"), images(5))
    assert model == classifier()


def test_a_module_is_exported_in_eval_mode_and_float32_and_stays_as_it_was(read):
    module = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Dropout(), nn.Linear(8, 3))
    for each in (module, copy.deepcopy(module).bfloat16()):
        each[3].eval()
        before = copy.deepcopy(each)

        found = read(nn.DataParallel(each), loader(*TENSORS))

        assert [x.training for x in each.modules()] == [x.training for x in before.modules()]
        torch.testing.assert_close(each.state_dict(), before.state_dict(), rtol=0, atol=0)
        wanted = before.float().eval()(TENSORS[0]).detach()
        np.testing.assert_allclose(found.outputs, wanted, atol=1e-5)
        assert found.request.model.name == "Sequential"
        assert ("weights in bfloat16" in found.notes) == (each is not module)


class Masked(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(9, 3)

    def forward(self, ids, types=None, mask=None, labels=None):
        assert types is labels is None
        return (self.table(ids) * mask[..., None]).sum(1)


def padded(length):
    ids = torch.arange(2 * length).reshape(2, length) % 9
    return {"mask": (ids > 1).float(), "ids": ids, "labels": torch.tensor([0, 2])}


def test_inputs_go_by_name_and_their_length_is_free_if_any_samples_differ(read):
    module, batches = Masked(), [padded(4), padded(6)]

    found = read(module, batches)

    wanted = torch.cat([module(x["ids"], mask=x["mask"]) for x in batches]).detach()
    np.testing.assert_allclose(found.outputs, wanted, atol=1e-5)
    assert (found.labels, found.inputs["ids"]) == ([0, 2, 0, 2], ("batch", "sequence"))
    assert read(module, padded(4)).inputs["mask"] == ("batch", 4)
    assert read(module, padded(4), padded(6)).inputs["mask"] == ("batch", "sequence")


class Calls(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.dense = nn.Embedding(9, 3), nn.Linear(4, 3)

    def scores(self, ids, other, lengths, extra):
        text = self.table(ids).sum(1) / lengths[:, None] - self.table(other).mean(1)
        return text + self.dense(extra.mul_(2))  # in place


class ByKeywords(Calls):
    def forward(self, **inputs):
        return self.scores(**inputs)


class InADict(Calls):
    def forward(self, batch):
        return self.scores(*(batch[name] for name in ("ids", "other", "lengths", "extra")))


class PartlyNamed(Calls):
    def forward(self, extra, *, lengths, **texts):
        return self.scores(extra=extra, lengths=lengths, **texts)


@pytest.mark.parametrize("kind", [ByKeywords, InADict, PartlyNamed])
def test_each_input_has_its_own_free_axes_however_forward_takes_it(kind, read):
    module = kind()
    batches = [
        {
            "ids": padded(first)["ids"],
            "other": padded(second)["ids"],
            "lengths": torch.tensor([first, 2]),
            "extra": TENSORS[0][:2].clone(),
        }
        for first, second in [(4, 7), (6, 3)]
    ]

    found = read(module, batches)

    wanted = torch.cat([module.scores(**each) for each in batches]).detach()
    np.testing.assert_allclose(found.outputs, wanted, atol=1e-5)
    assert found.inputs == {
        "ids": ("batch", "sequence"),
        "other": ("batch", "other_sequence"),
        "lengths": ("batch",),
        "extra": ("batch", 4),
    }


class Attending(nn.Module):
    def __init__(self):
        super().__init__()
        layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
        self.table, self.encoder = (
            nn.Embedding(9, 8),
            nn.TransformerEncoder(layer, 1, nn.RMSNorm(8)),
        )

    def forward(self, ids, lengths):
        is_padding = torch.arange(ids.shape[1]) >= lengths[:, None]
        return self.encoder(self.table(ids), src_key_padding_mask=is_padding)[:, 0]


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.lstm = nn.Embedding(9, 8), nn.LSTM(8, 3, batch_first=True)

    def forward(self, ids, lengths):
        packed = nn.utils.rnn.pack_padded_sequence(self.table(ids), lengths, True, False)
        return self.lstm(packed)[1][0][-1]


@pytest.mark.parametrize("kind", [Attending, Recurrent])
def test_torchs_own_sequence_layers_are_scored_and_timed_on_padded_batches(kind, read):
    module = kind()
    batches = [{"ids": padded(x)["ids"], "lengths": torch.tensor([2, x])} for x in (5, 9, 7)]

    found = read(module, batches)

    wanted = torch.cat([module.eval()(**each) for each in batches]).detach()
    np.testing.assert_allclose(found.outputs, wanted, atol=1e-5)
    [timed] = found.samples.for_timing(8)
    assert timed["lengths"].max() == timed["ids"].shape[1] == 7
    assert torch.backends.mha.get_fastpath_enabled()
    assert not any(x._forward_hooks or "forward" in vars(x) for x in module.modules())


@dataclasses.dataclass
class Output:
    logits: torch.Tensor
    parts: dict
    loss: float = 0.0


def test_every_tensor_that_a_module_returns_gets_a_name_of_its_own(read):
    class Module(nn.Linear):
        def forward(self, x):
            y = super().forward(x)
            return Output(y, {"x": -x, "early": {"logits": 2 * y}, "none": None})

    summary = read(Module(4, 3), (X, Y)).request.model.summary

    assert [each.name for each in summary.outputs] == ["logits", "x_1", "logits_1"]


def test_a_timm_model_brings_its_preprocessing(read):
    module = timm.create_model("test_vit")
    image = Image.fromarray(np.random.default_rng(0).integers(256, size=(200, 261, 3), dtype="B"))
    transform = timm.data.create_transform(**timm.data.resolve_data_config(model=module))

    found = read(module, [(image, 1), (image, 0)])

    np.testing.assert_allclose(found.fed()[0], transform(image), atol=2.01 / 255)  # one grey level
    assert found.request.model.summary.classes[1] == "goldfish, Carassius auratus"


def test_the_callers_random_numbers_go_on_as_they_would_have(read, linear):
    def draws(between):
        torch.manual_seed(0), np.random.seed(0), random.seed(0)
        between()
        return torch.rand(1).item(), np.random.rand(), random.random()

    noisy = ((x + np.random.rand() + random.random(), y) for x, y in loader(*TENSORS, shuffle=True))

    assert draws(lambda: read(linear, noisy)) == draws(lambda: None)


def test_a_buffer_that_a_loader_fills_again_is_copied(read, linear):
    def batches():
        buffer = torch.empty(2, 4)
        for each in TENSORS[0].split(2):
            yield buffer.copy_(each)

    np.testing.assert_array_equal(read(linear, batches()).fed(), TENSORS[0])


def test_an_endless_or_huge_stream_is_cut_with_a_note_and_no_other_is(read, linear, monkeypatch):
    monkeypatch.setattr(columns, "MOST_SAMPLES", 10)
    assert read(linear, loader(*TENSORS)).notes == ""
    endless = read(linear, (X[0] + each for each in itertools.count()))
    circling = read(linear, itertools.cycle(loader(*(each[:6] for each in TENSORS))))
    monkeypatch.setattr(columns, "MOST_BYTES", 48)
    huge = read(linear, loader(TENSORS[0]))

    assert [len(each.batches) for each in (endless, circling, huge)] == [10, 6, 3]
    assert "repeats itself after 6 samples" in circling.notes
    assert "Only 3 samples of 'data' were read" in huge.notes


def test_one_shuffled_loader_for_both_calibrates_on_other_samples_than_it_scores(read, linear):
    both = loader(*TENSORS, shuffle=True)

    assert read(linear, both, both).request.calibration is None


def test_images_come_from_a_data_set_a_frame_of_paths_or_a_folder(read, tmp_path, monkeypatch):
    module = nn.Sequential(nn.Conv2d(1, 2, 4), nn.Flatten())
    monkeypatch.chdir(tmp_path)
    files, greys = ["set/0/a.png", "set/1/b.png", "set/1/c.png"], [0, 51, 255]
    for file, grey in zip(files, greys, strict=True):
        (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (6, 6), grey).save(file)
    opened = [Image.open(io.BytesIO((tmp_path / each).read_bytes())) for each in files]
    forms = [
        datasets.Dataset.from_dict({"image": opened, "label": [0, 1, 1]}),
        pd.DataFrame({"path": files, "label": [0, 1, 1]}),
        list(zip(opened, [0, 1, 1], strict=True)),
        "set",
    ]

    for found in (read(module, each, pictures={"resize": 4}) for each in forms):
        assert [each.mean() for each in found.fed()] == pytest.approx([0, 0.2, 1])
        assert (found.labels, found.inputs) == ([0, 1, 1], {"input": ("batch", 1, 4, 4)})


def test_a_transformers_model_finds_its_tokenizer_and_labels_go_by_their_names(read, tmp_path):
    save_bert(tmp_path / "bert")
    model = transformers.AutoModelForSequenceClassification.from_pretrained(tmp_path / "bert")
    model.classifier.bias.data += torch.tensor([1.0, 0.0])  # so it is not the saved one
    model.config.architectures = None
    data = datasets.Dataset.from_dict({"sentence": ["a good film", "bad"], "label": [0, 1]})

    found = read(model, data.cast_column("label", datasets.ClassLabel(names=["pos", "neg"])))

    assert [each.tolist() for each in found.fed("input_ids")] == [[2, 8, 5, 7, 3], [2, 6, 3]]
    assert (found.labels, model.config.architectures) == ([1, 0], None)
    wanted = model(torch.tensor([[2, 6, 3]])).logits.detach()
    np.testing.assert_allclose(found.outputs[1:], wanted, atol=1e-5)


def test_a_transformers_model_with_layers_of_its_users_is_measured_with_them(read, tmp_path):
    model, ids = save_bert(tmp_path / "bert"), torch.tensor([[2, 8, 5, 3], [2, 6, 7, 3]])
    model.bert.pooler.activation = nn.Sigmoid()

    found = read(model, {"input_ids": ids, "attention_mask": torch.ones_like(ids)})

    np.testing.assert_allclose(found.outputs, model(ids).logits.detach(), atol=1e-6)


def test_a_language_model_keeps_its_cache_and_reads_a_list_of_texts(read, llama):
    model = transformers.AutoModelForCausalLM.from_pretrained(llama)
    tokenizer = transformers.AutoTokenizer.from_pretrained(llama)

    request = read((model, tokenizer), prose(600).splitlines()).request

    assert request.model.summary.decoder.has_chat_template
    assert request.plan_for(request.data).text.column == 0


def test_a_name_is_the_hubs_only_if_it_cannot_be_a_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "models" / "net").mkdir(parents=True)

    for name in ("timm/resnet18.a1_in1k", "hf:timm/resnet18.a1_in1k"):
        assert str(path_of(name, tmp_path)) == "hf:timm/resnet18.a1_in1k"
    assert str(path_of("models/net", tmp_path)) == "models/net"
    for misspelt in ("models/nett", "model.onnx", "./net", tmp_path / "net"):
        with pytest.raises(QuantbenchError, match="There is no file"):
            path_of(misspelt, tmp_path)


def test_the_arguments_are_laid_over_a_spec_in_any_form(tmp_path):
    written = {"variants": [{"name": "Mine", "steps": ["quantize"]}, "sparse"], "max_drop": 3}
    (path := tmp_path / "spec.yaml").write_text(str(written))

    for given in (written, Spec.model_validate(written), path, str(path)):
        for variants in ("mine, fp16", ["mine", "fp16"]):
            spec, _ = spec_and_function(given, variants, "top5")
            assert [each.name for each in spec.variants] == ["fp32", "Mine", "fp16"]
            assert (spec.max_drop, spec.metric) == (3, "top5")
    for given in ({"metric": abs}, {"task": {"custom_metric": abs}}):
        spec, function = spec_and_function(given, None, None)
        assert (spec.task.custom_metric, function) == ("abs", abs)
        assert "variants" not in spec.model_fields_set  # so that the model decides them


def failing():
    yield X
    raise KeyError("row 11")


LOCK = threading.Lock()
REFUSED = {
    "a dict, which cannot be measured": {"model": {}},
    "needs samples": {"data": None},
    "holds no samples": {"data": iter([])},
    "10 in 'input', 9 in 'labels'": {"data": {"input": X, "labels": Y[:9]}},
    "have 3 parts": {"data": (X, Y, Y)},
    "takes 'input', but 'data' has 'a', 'b'": {"data": {"a": X, "b": X}},
    r"raised KeyError\('row 11'\)": {"data": failing()},
    r"such as data\['test'\]": {"data": datasets.DatasetDict(test=FORMS["datasets"]())},
    r"was 'input' \[2, 3\]": {"data": X[:, :3]},
    "Did you mean 'int8'": {"variants": "int9"},
    "variants cannot be": {"variants": []},
    "needs labels": {"data": X, "metric": lambda prediction, label: 1},
    "cannot be sent": {"metric": lambda prediction, label: LOCK},
    "cannot take two arguments": {"metric": lambda prediction: 1},
    "gets predictions, not scores": {"metric": lambda y_true, y_score: 1},
    "is a file, not a folder": {"out": __file__},
}


@pytest.mark.usefixtures("read")
@pytest.mark.parametrize("words", REFUSED)
def test_a_mistake_is_named_in_pythons_terms(words, linear, monkeypatch):
    monkeypatch.setattr(calls.fork_server, "_CAN_FORK", False)

    with pytest.raises(QuantbenchError, match=words) as refusal:
        quantbench.run(**{"model": linear, "data": (X, Y), **REFUSED[words]})

    assert "--" not in str(refusal.value)


@pytest.mark.usefixtures("read")
def test_a_metric_that_raises_is_reported_before_anything_is_built(monkeypatch):
    monkeypatch.delattr(calls, "measure_into")

    with pytest.raises(QuantbenchError, match="failed: ZeroDivisionError"):
        quantbench.run(classifier(), (images(10), Y), metric=lambda prediction, label: 1 / 0)


def test_compressing_without_samples_names_the_argument():
    with pytest.raises(QuantbenchError, match="Give calibration=, or use int8-dynamic"):
        quantbench.compress(classifier(), "int8")


def test_a_released_result_loads_and_says_where_its_files_should_be(tmp_path):
    answers = unpack_home(RELEASES[0], tmp_path / "home")["answers"]
    stored = json.dumps(answers["/runs/1/result"])
    (tmp_path / "result.json").write_text(stored)

    result = Result.load(tmp_path)

    assert (
        result == Result.load(str(tmp_path / "result.json")) == Result.model_validate_json(stored)
    )
    assert "folder" not in result.model_dump()
    with pytest.raises(QuantbenchError, match=f"no file '{tmp_path}/variants/fp32.onnx'"):
        result.path("FP32")
    with pytest.raises(QuantbenchError, match=r"Client\.download"):
        Result.model_validate_json(stored).path()
    for wrong in (tmp_path / "absent", __file__):
        with pytest.raises(QuantbenchError, match="Give a run's folder"):
            Result.load(wrong)


def test_a_metric_is_not_refused_because_a_few_samples_lack_its_class(read, monkeypatch):
    def recall(y_true, y_pred):
        return float(np.any(y_true == 1))

    labels = np.zeros(200, int)
    labels[0], seen = 1, []
    monkeypatch.setattr(custom, "installed_metric", lambda _: seen.append(1) or recall)
    given = read(
        classifier(), (images(200), labels), variants=["fp32"], task={"custom_metric": "x"}
    )

    try_metric(given.request, given.workspace)

    assert len(seen) == 4  # before and after, on a few samples and then on all
