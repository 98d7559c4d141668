"""Detectors, segmenters, models of sound and timm's, each against its own library's pipeline."""

import json

import numpy as np
import onnx
import pytest
import soundfile
import timm
import torch
import transformers
from numpy.testing import assert_allclose
from PIL import Image

from quantbench.errors import BadModel
from quantbench_workers.models.check import inspect_model
from tests.builders import classifier, run_model
from tests.workers.reading import Read

SIZES = {
    "hidden_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "intermediate_size": 16,
}
NAMES = {"id2label": {0: "cat", 1: "dog", 2: "fish"}}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture
def picture(tmp_path):
    coarse = Image.fromarray(np.random.default_rng(0).integers(0, 256, (6, 9, 3), np.uint8))
    (tmp_path / "data").mkdir()
    (picture := coarse.resize((150, 70))).save(tmp_path / "data/a.png")
    return picture


def first_call(tmp_path, *saved):
    """Give the model's summary, and its inputs, sample and outputs for the data's first sample."""
    for each in saved:
        each.save_pretrained(tmp_path / "model")
    found = inspect_model(tmp_path / "model", "model", tmp_path / "scratch")
    read = Read(tmp_path / "data", found.summary)
    batch = next(read.samples.batches())
    outputs = run_model(found.files[found.entry], batch.feeds)
    return (
        found.summary,
        batch,
        {x.name: y for x, y in zip(found.summary.outputs, outputs, strict=True)},
    )


def detr():
    backbone = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8] * 3, depths=[1] * 3)
    sizes = dict.fromkeys(("d_model", "encoder_ffn_dim", "decoder_ffn_dim"), 16)
    layers = {"encoder_layers": 1, "decoder_layers": 1, "num_queries": 5, "init_std": 0.3}
    config = transformers.DetrConfig(backbone_config=backbone, **sizes, **layers, **NAMES)
    return transformers.DetrForObjectDetection(config).eval()


def test_a_detector_takes_whole_pictures_and_gives_its_processors_boxes(tmp_path, picture):
    model = detr()
    processor = transformers.DetrImageProcessorPil(size={"shortest_edge": 64, "longest_edge": 120})

    summary, batch, outputs = first_call(tmp_path, model, processor)

    inputs = processor(picture, return_tensors="pt")
    [wanted] = processor.post_process_object_detection(model(**inputs), 0, [(1, 1)])
    found = batch.examples[0].predict([outputs])
    assert (summary.head, summary.classes, summary.notes) == (
        "detection",
        ("cat", "dog", "fish"),
        (),
    )
    assert_allclose(batch.feeds["pixel_values"], inputs["pixel_values"], atol=0.02)
    assert_allclose(found.corners, wanted["boxes"].detach().clip(0, 1), atol=1e-3)
    assert_allclose(found.scores, wanted["scores"].detach(), atol=1e-3)


@pytest.mark.parametrize(
    "settings",
    [
        {"backbone_config": None, "backbone": "hf-hub:someone/model"},
        {"backbone_config": {"model_type": "timm_backbone", "backbone": "local-dir:/"}},
        {"backbone_config": {"model_type": "timm_wrapper", "architecture": "resnet18"}},
    ],
)
def test_a_backbone_cannot_come_from_elsewhere(tmp_path, settings):
    detr().save_pretrained(tmp_path)
    config = json.loads((tmp_path / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps(config | settings))

    with pytest.raises(BadModel, match="a backbone that is not in its own files"):
        inspect_model(tmp_path, "model", tmp_path / "scratch")


def test_a_segmenter_gives_its_processors_mask(tmp_path, picture):
    sizes = {"hidden_sizes": [8], "depths": [1], "num_attention_heads": [1], "mlp_ratios": [1]}
    patches = {"patch_sizes": [7], "strides": [4], "sr_ratios": [2], "num_encoder_blocks": 1}
    config = transformers.SegformerConfig(decoder_hidden_size=8, **sizes, **patches, **NAMES)
    model = transformers.SegformerForSemanticSegmentation(config).eval()
    processor = transformers.SegformerImageProcessorPil(size=64, do_reduce_labels=True)
    (tmp_path / "data/masks").mkdir()
    outputs = model(**processor(picture, return_tensors="pt"))
    [wanted] = processor.post_process_semantic_segmentation(outputs, [(70, 150)])
    Image.fromarray(wanted.numpy().astype(np.uint8) + 1).save(tmp_path / "data/masks/a.png")

    _, batch, outputs = first_call(tmp_path, model, processor)

    assert len(wanted.unique()) > 1
    assert (batch.examples[0].labels == wanted.numpy()).all()
    assert (batch.examples[0].predict([outputs]) == wanted.numpy()).mean() > 0.995


@pytest.fixture
def wave(tmp_path):
    (tmp_path / "data").mkdir()
    wave = np.random.default_rng(0).uniform(-0.3, 0.3, 4000).astype(np.float32)
    soundfile.write(tmp_path / "data/a.wav", wave, 16000, "FLOAT")
    return wave


def test_a_ctc_model_gives_its_tokenizers_transcript(tmp_path, wave):
    (tmp_path / "vocab.json").write_text('{"A": 0, "B": 1, "|": 2, "<unk>": 3, "<pad>": 4}')
    tokenizer = transformers.Wav2Vec2CTCTokenizer(tmp_path / "vocab.json")
    convolutions = {"conv_dim": [8], "conv_stride": [80], "conv_kernel": [80]}
    config = transformers.Wav2Vec2Config(vocab_size=5, pad_token_id=4, **SIZES, **convolutions)
    model, extractor = (
        transformers.Wav2Vec2ForCTC(config).eval(),
        transformers.Wav2Vec2FeatureExtractor(),
    )

    summary, batch, outputs = first_call(tmp_path, model, extractor, tokenizer)

    logits = model(**extractor(wave, sampling_rate=16000, return_tensors="pt")).logits
    said = tokenizer.decode(logits[0].argmax(-1)).replace("<unk>", "").lower().split()
    assert len(said) > 1
    assert batch.examples[0].predict([outputs]).split() == said
    assert summary.outputs[0].shape[1] != summary.inputs[0].shape[1]


def test_a_classifier_of_spectrograms_gets_them_from_its_own_extractor(tmp_path, wave):
    sides = {"num_mel_bins": 32, "max_length": 48}
    model = transformers.ASTForAudioClassification(
        transformers.ASTConfig(**SIZES, **sides, **NAMES)
    )
    extractor = transformers.ASTFeatureExtractor(**sides)

    _, _, outputs = first_call(tmp_path, model.eval(), extractor)

    wanted = model(**extractor(wave, sampling_rate=16000, return_tensors="pt")).logits
    assert_allclose(outputs["logits"], wanted.detach(), atol=1e-4)


def test_a_timm_model_comes_with_its_own_preprocessing_and_no_other_file(tmp_path, picture):
    model = timm.create_model("test_resnet", num_classes=3).eval()
    model.pretrained_cfg["crop_pct"] = 0.955  # from 167 to 160, with a margin that timm rounds up
    labels = {"label_names": ["cat", "dog", "fish"]}
    timm.models.save_for_hf(model, tmp_path / "model", labels, safe_serialization=True)

    summary, batch, outputs = first_call(tmp_path)

    transform = timm.data.create_transform(**timm.data.resolve_data_config(model.pretrained_cfg))
    assert np.abs(batch.feeds["pixel_values"] - transform(picture).numpy()).mean() < 0.02
    assert_allclose(
        outputs["logits"], model(torch.tensor(batch.feeds["pixel_values"])).detach(), atol=1e-4
    )
    assert summary.classes == ("cat", "dog", "fish")
    config = json.loads((path := tmp_path / "model/config.json").read_text())
    path.write_text(json.dumps(config | {"model_args": {"checkpoint_path": "weights.pth"}}))
    with pytest.raises(BadModel, match="'checkpoint_path', which is not passed on"):
        first_call(tmp_path)


def test_class_names_are_read_from_where_ultralytics_writes_them(tmp_path):
    onnx.helper.set_model_props(
        model := classifier(), {"names": str({0: "hair drier", 1: "men's"})}
    )
    onnx.save(model, tmp_path / "a.onnx")

    assert inspect_model(tmp_path / "a.onnx", "a.onnx", tmp_path).summary.classes == (
        "hair drier",
        "men's",
    )
