"""transformers models and torch modules. They are tiny, and built from configurations."""

import json
import shutil
from types import SimpleNamespace

import huggingface_hub
import numpy as np
import pytest
import torch
import transformers
from numpy.testing import assert_allclose
from PIL import Image

from quantbench import export_module
from quantbench.errors import BadModel
from quantbench.schema.assets import TOKENIZER
from quantbench_workers.jobs.model_stats import model_stats
from quantbench_workers.models.check import inspect_model
from quantbench_workers.models.companions import pictures_of
from quantbench_workers.models.hub.download import download_model, inspect_download
from tests.builders import classifier, images, run_model
from tests.workers.harness import compress, sqnr_db
from tests.workers.reading import Read, summary

SIZES = {
    "hidden_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "intermediate_size": 32,
}
WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "good", "bad", "film", "a"]


def save_bert(folder, kind="BertForSequenceClassification"):
    torch.manual_seed(0)
    config = transformers.BertConfig(vocab_size=len(WORDS), id2label={0: "NEG", 1: "POS"}, **SIZES)
    model = getattr(transformers, kind)(config).eval()
    model.save_pretrained(folder)
    (folder / "vocab.txt").write_text("\n".join(WORDS))
    return model


def inspected(folder):
    return inspect_model(folder, folder.name, folder.with_name("scratch"))


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def test_a_text_classifier_brings_its_tokenizer_its_labels_and_its_source(tmp_path):
    model = save_bert(tmp_path / "bert")
    (tmp_path / "t.csv").write_text(
        "premise,hypothesis,label\nA good film,good,pos\nbad,a film,Neg\n"
    )

    found = inspected(tmp_path / shutil.make_archive(tmp_path / "bert", "zip", tmp_path, "bert"))
    read = Read(tmp_path / "t.csv", found.summary, found.companions[TOKENIZER])
    feeds = next(read.samples.batches()).feeds

    assert (feeds["input_ids"].tolist(), read.labels) == ([[2, 8, 5, 7, 3, 5, 3]], [1, 0])
    assert feeds["token_type_ids"].tolist() == [[0, 0, 0, 0, 0, 1, 1]]
    wanted = model(**{name: torch.tensor(array) for name, array in feeds.items()}).logits
    assert_allclose(run_model(found.files[found.entry], feeds)[0], wanted.detach(), atol=1e-5)
    assert found.summary.inputs[0].shape == ("batch", "sequence")
    assert "model.safetensors" in found.companions


def test_a_sentence_model_gives_its_pooled_embedding_and_a_bare_encoder_its_raw_outputs(tmp_path):
    model = save_bert(folder := tmp_path / "bert", "BertModel")
    assert inspected(folder).summary.task == "other"
    shutil.rmtree(tmp_path / "scratch")
    kinds = {"": "Transformer", "1_Pooling": "Pooling", "2_Normalize": "Normalize"}
    modules = [{"path": x, "type": f"sentence_transformers.models.{y}"} for x, y in kinds.items()]
    (folder / "modules.json").write_text(json.dumps(modules))
    (folder / "1_Pooling").mkdir()
    (folder / "1_Pooling/config.json").write_text('{"pooling_mode_mean_tokens": true}')
    edit(folder / "config.json", architectures=["BertForMaskedLM"])  # as many such models say
    ids = np.array([[2, 5, 3, 0]])

    found = inspected(folder)

    feeds = {"input_ids": ids, "attention_mask": np.sign(ids), "token_type_ids": 0 * ids}
    mean = model(torch.tensor(ids[:, :3])).last_hidden_state.mean(1).detach()
    assert_allclose(run_model(found.files[found.entry], feeds)[0], mean / mean.norm(), atol=1e-5)
    assert found.summary.task == "embedding"


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (
            {"model_type": "mine", "auto_map": {"AutoModel": "mine.Model"}},
            "remote code.*export_module",
        ),
        ({"architectures": ["BertForQuestionAnswering"]}, "no weights for 'qa_outputs.bias'"),
        ({"quantization_config": {}}, "quantized already"),
    ],
)
def test_what_cannot_be_loaded_safely_and_whole_is_refused(tmp_path, changes, message):
    save_bert(folder := tmp_path / "bert")
    (folder / "mine.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    edit(folder / "config.json", **changes)
    with pytest.raises(BadModel, match=message):
        inspected(folder)
    assert not (tmp_path / "ran").exists()


GPT2 = {"n_embd": 16, "n_layer": 1, "n_head": 2, "vocab_size": 9}


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("GPT2DoubleHeadsModel", GPT2),
        ("BertForMaskedLM", SIZES | {"vocab_size": 9}),
        ("BertForMultipleChoice", SIZES | {"vocab_size": 9}),
        ("CLIPVisionModelWithProjection", SIZES | {"image_size": 8, "patch_size": 4}),
        ("DPRReader", SIZES | {"vocab_size": 9}),
        ("ResNetBackbone", {"hidden_sizes": [8], "depths": [1], "embedding_size": 8}),
        ("ViTForMaskedImageModeling", SIZES | {"image_size": 16}),
    ],
)
def test_a_head_that_is_not_supported_is_refused_by_name(tmp_path, kind, settings):
    model_class = getattr(transformers, kind)
    model_class(model_class.config_class(**settings)).save_pretrained(tmp_path / "model")
    with pytest.raises(BadModel, match=f"is a {kind}, whose .*head is not supported"):
        inspected(tmp_path / "model")


def test_a_language_model_that_states_no_class_is_refused_too(tmp_path):
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(**GPT2))
    model.save_pretrained(folder := tmp_path / "gpt")
    edit(folder / "config.json", architectures=None)
    with pytest.raises(BadModel, match="a gpt2 usually has a language-model head"):
        inspected(folder)


@pytest.mark.parametrize("stated", [None, ["BertModel"], ["MyTagger"]])
def test_a_head_that_the_settings_do_not_name_is_found_by_its_weights(tmp_path, stated):
    save_bert(folder := tmp_path / "bert")
    edit(folder / "config.json", architectures=stated)
    with pytest.raises(BadModel, match=r"has a head \('classifier.bias'"):
        inspected(folder)


def test_a_model_of_text_and_pictures_is_refused_by_name(tmp_path):
    parts = {"text_config": SIZES | {"vocab_size": 9}, "vision_config": SIZES | {"image_size": 32}}
    transformers.CLIPModel(transformers.CLIPConfig(**parts)).save_pretrained(tmp_path / "clip")
    with pytest.raises(BadModel, match="is a CLIPModel, which takes more than text"):
        inspected(tmp_path / "clip")


def test_a_sentence_model_says_that_it_leaves_out_its_encoders_head(tmp_path):
    save_bert(folder := tmp_path / "bert")
    (folder / "1_Pooling").mkdir()
    (folder / "1_Pooling/config.json").write_text('{"pooling_mode_mean_tokens": true}')
    (folder / "modules.json").write_text('[{"path": "1_Pooling", "type": "models.Pooling"}]')

    summary = inspected(folder).summary

    assert summary.task == "embedding"
    assert "not its head ('classifier.bias'" in summary.notes[0]


def test_an_index_cannot_name_weights_outside_the_model(tmp_path):
    save_bert(folder := tmp_path / "bert")
    index = {"weight_map": {"a": "../other.safetensors"}}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))
    with pytest.raises(BadModel, match="lacks the weights"):
        inspected(folder)


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("ConvNext", {"size": {"shortest_edge": 32}, "crop_pct": 0.875, "resample": 3}),
        ("ViT", {"size": {"height": 32, "width": 32}}),
        ("Bit", {"size": {"shortest_edge": 37}, "crop_size": {"height": 32, "width": 32}}),
    ],
)
def test_pictures_come_out_as_from_the_models_own_processor(tmp_path, kind, settings):
    processor = getattr(transformers, f"{kind}ImageProcessorPil")(**settings)
    processor.save_pretrained(tmp_path)
    picture = Image.fromarray(np.random.default_rng(0).integers(0, 256, (57, 80, 3), np.uint8))
    (tmp_path / "set").mkdir()
    picture.save(tmp_path / "set/a.png")
    own = pictures_of({"preprocessor_config.json": tmp_path / "preprocessor_config.json"})

    read = Read(tmp_path / "set", summary({"x": ("batch", 3, 32, 32)}, pictures=own))

    assert_allclose(read.values, np.stack(processor(picture)["pixel_values"]), atol=0.02)


def test_a_hub_model_is_fetched_at_one_revision_without_its_code_or_pickles(tmp_path, monkeypatch):
    config = transformers.ViTConfig(image_size=8, patch_size=4, id2label={0: "a", 1: "b"}, **SIZES)
    transformers.ViTForImageClassification(config).save_pretrained(tmp_path / "hub")
    names, fetched = ["config.json", "model.safetensors", "pytorch_model.bin", "modeling.py"], {}

    def model_info(repository, revision, **_):
        assert (repository, revision) == ("some/vit", "v2")
        return SimpleNamespace(
            sha="abc", siblings=[huggingface_hub.hf_api.RepoSibling(x, size=1) for x in names]
        )

    def download(repository, name, revision, **_):
        fetched.setdefault(name, revision)
        return tmp_path / "hub" / name

    monkeypatch.setattr(huggingface_hub, "model_info", model_info)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)

    found = inspect_download(*download_model("hf:some/vit@v2"), "vit", tmp_path / "scratch").summary

    assert fetched == {"config.json": "abc", "model.safetensors": "abc"}
    assert (found.origin.revision, found.classes, found.task) == ("abc", ("a", "b"), "classes")


class Small(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = torch.nn.Sequential(
            torch.nn.Linear(4, 8), torch.nn.Dropout(), torch.nn.Linear(8, 3)
        )

    def forward(self, features):
        return self.layers(features)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("convert", [lambda module: module, torch.jit.script])
def test_a_module_is_exported_in_eval_mode_and_left_as_it_was(tmp_path, convert):
    module, batch = convert(Small()), torch.ones(5, 4)
    path = export_module(module, batch[:1], tmp_path / "model.onnx")
    assert module.training
    wanted = module.eval()(batch).detach()
    assert_allclose(run_model(path, {"features": batch.numpy()})[0], wanted, atol=1e-6)


def test_an_export_that_differs_from_torch_is_refused(tmp_path):
    class Branching(torch.nn.Module):
        def forward(self, x):
            return x + 1 if len(x) == 1 else x - 1

    with pytest.raises(BadModel, match="matches torch's 'output' to only"):
        export_module(Branching(), torch.zeros(1, 2), tmp_path / "model.onnx")


@pytest.mark.parametrize(
    ("recipe", "changed"), [("sparse-magnitude", "sparse_layers"), ("int8", "quantized_layers")]
)
def test_a_models_makeup(tmp_path, recipe, changed):
    (path := tmp_path / "m.onnx").write_bytes(
        compress(classifier(), {"image": images(16)}, recipe).model.SerializeToString()
    )
    makeup = model_stats(path, inspected(path).summary, tmp_path)
    stem, block, head = 8 * 8 * 16 * 27, 2 * 4 * 4 * 16 * 144, 640
    assert makeup.multiply_adds == stem + block + head
    assert getattr(makeup, changed)[-3:] == ("inner", "outer", "head")
    if recipe != "int8":
        assert makeup.prunable_multiply_adds == (block + head) / (stem + block + head)


def test_an_example_by_name_may_be_in_any_order(tmp_path):
    class Difference(torch.nn.Module):
        def forward(self, a, b):
            return a - b

    path = export_module(
        Difference(), {"b": torch.ones(1), "a": torch.ones(1)}, tmp_path / "m.onnx"
    )
    assert run_model(path, {"a": np.float32([5]), "b": np.float32([2])})[0] == 3


@pytest.mark.parametrize(("kind", "notes"), [("ViT", 0), ("Levit", 1)])
def test_an_image_processor_that_is_not_followed_exactly_is_noted(tmp_path, kind, notes):
    config = transformers.ViTConfig(image_size=32, patch_size=16, **SIZES)
    transformers.ViTForImageClassification(config).save_pretrained(folder := tmp_path / "vit")
    sizes = {"size": 32} | ({"crop_size": 32} if kind == "Levit" else {})
    getattr(transformers, f"{kind}ImageProcessorPil")(**sizes).save_pretrained(folder)
    assert len(inspected(folder).summary.notes) == notes


@pytest.mark.parametrize("weights", ["default", "per_channel", "float16"])
def test_a_module_that_torch_quantized_dynamically_keeps_its_integers(tmp_path, weights):
    torch.manual_seed(0)
    layers = torch.nn.Linear(16, 8), torch.nn.ReLU(), torch.nn.Linear(8, 4, bias=False)
    qconfig = getattr(torch.ao.quantization, f"{weights}_dynamic_qconfig")
    module = torch.ao.quantization.quantize_dynamic(torch.nn.Sequential(*layers), {"": qconfig})
    x = torch.randn(3, 5, 16)

    path = export_module(module, x[:2], tmp_path / "m.onnx")

    assert inspected(path).summary.operators.get("MatMulInteger", 0) == 2 * (weights != "float16")
    assert sqnr_db(module(x).detach().numpy(), *run_model(path, {"input": x.numpy()})) > 25
    assert "forward" not in vars(module[0])


def test_a_quantized_module_may_have_default_arguments_and_give_a_dict(tmp_path):
    class Head(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.linear = torch.nn.Linear(16, 4)

        def forward(self, x, labels=None):
            return {"logits": self.linear(x), "loss": labels}

    module, x = (
        torch.ao.quantization.quantize_dynamic(Head()),
        torch.linspace(-1, 1, 48).view(3, 16),
    )

    path = export_module(module, x[:2], tmp_path / "m.onnx")

    assert sqnr_db(module(x)["logits"].numpy(), *run_model(path, {"x": x.numpy()})) > 25
