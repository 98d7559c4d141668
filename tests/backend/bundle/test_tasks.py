"""Each task's predict.py, where quantbench is not installed, gives what was scored."""

import csv
import json

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from tests.backend.bundle.bundles import Scored, printed, run_alone
from tests.builders import Net, classifier, images
from tests.workers.scoring import decoding
from tests.workers.scoring import test_sound_tasks as sound
from tests.workers.scoring.decoding import COLOURS, VOCABULARY, rectangles

TEXTS = ["ann lee met cats in new york", "who met dogs and fish ?", "rome " * 5 + "ann lee " * 9]


def saved(folder, net, settings=None, **outputs):
    """A model's folder. Each output is given by its name, with the tensor that it is."""
    (folder := folder / "model").mkdir()
    for name, tensor in outputs.items():
        net.nodes.append(onnx.helper.make_node("Identity", [tensor], [name]))
    onnx.save(net.model(*outputs), folder / "model.onnx")
    for name, content in (settings or {}).items():
        (folder / name).write_text(json.dumps(content))
    return folder


def text_model(folder, width, head, shape=("batch", "sequence")):
    """`head` makes the outputs of a vector for each token, and of their sum."""
    net = Net()
    ids, mask = (net.input(x, *shape, dtype=np.int64) for x in ("input_ids", "attention_mask"))
    weights = net.op("Unsqueeze", net.op("Cast", mask, to=onnx.TensorProto.FLOAT), [2])
    tokens = net.op("Mul", net.op("Gather", net.random(len(VOCABULARY), width), ids), weights)
    outputs = head(net, tokens, net.op("ReduceSum", tokens, [1], keepdims=0))
    folder = saved(folder, net, {"tokenizer_config.json": {"model_max_length": 16}}, **outputs)
    decoding.save_tokenizer(folder / "tokenizer.json")
    return folder


def table(folder, *rows, **dialect):
    with (folder / "data.csv").open("w", newline="") as file:
        csv.writer(file, **dialect).writerows(rows)
    return folder / "data.csv"


@pytest.mark.parametrize(("batch", "runtime"), [("batch", "openvino-cpu"), (4, "onnxruntime-cpu")])
def test_images_are_preprocessed_and_their_classes_named(tmp_path, batch, runtime):
    onnx.save(classifier(batch), model := tmp_path / "model.onnx")
    data, names = decoding.write_pictures(tmp_path / "data"), [f"'\"\n{x}" for x in range(10)]
    scored = Scored(
        model, data, tmp_path, classes=names, runtimes=[runtime], sweep={"batch_sizes": [4]}
    )

    found = scored.predict(*(data / f"{number}.png" for number in (0, 1, 10, 11)))

    [name] = scored.calls[0][1]
    by_file = dict(zip(sorted(map(str, range(12))), np.exp(scored.outputs(name)), strict=True))
    shares = np.array([by_file[x] / by_file[x].sum() for x in ("0", "1", "10", "11")])
    assert [each["label"] for each in found] == [names[x] for x in shares.argmax(1)]
    assert_allclose([each["probability"] for each in found], shares.max(1), atol=1e-4)
    if runtime == "onnxruntime-cpu":
        assert f"'{model}' is damaged or too large, or is none of JPEG" in scored.refusal(model)


def test_arrays_are_read_as_one_sample_or_many_and_quantbench_is_not_there(tmp_path):
    onnx.save(classifier(), model := tmp_path / "model.onnx")
    np.savez(data := tmp_path / "data.npz", image=images(8))
    np.savez(one := tmp_path / "one.npz", image=images(8)[3].astype(float))
    scored = Scored(model, data, tmp_path)

    wanted = [int(each.argmax()) for each in scored.outputs(*scored.calls[0][1])]
    assert [each["class"] for each in scored.predict(data, one)] == [*wanted, wanted[3]]
    assert (
        "No module named 'quantbench'" in run_alone(scored.bundle, "-c", "import quantbench").stderr
    )
    assert scored.refusal("a text") == (
        "Error: This model takes an .npz with ['image'], and 'a text' is not one."
    )
    np.savez(one, image=images(1)[:, :2])
    assert "cannot run on this input" in scored.refusal(one)
    one.write_bytes(one.read_bytes()[:99])
    assert "is damaged" in scored.refusal(one)


@pytest.mark.parametrize("shape", [("batch", "sequence"), (2, 12)])
def test_a_pair_of_texts_is_cut_and_padded_as_it_was(tmp_path, shape):
    model = text_model(tmp_path, 3, lambda net, _, total: {"logits": total}, shape)
    data = table(tmp_path, ["sentence1", "sentence2"], *zip(TEXTS, TEXTS[::-1], strict=True))
    sweep = {"batch_sizes": [2]}
    scored = Scored(model, data, tmp_path, classes=COLOURS, sweep=sweep)

    [found], shares = scored.predict(TEXTS[2], TEXTS[0]), np.exp(scored.outputs("logits")[2])

    assert found["label"] == COLOURS[shares.argmax()]
    assert found["probability"] == pytest.approx(shares.max() / shares.sum(), abs=1e-5)
    assert "takes pairs of texts" in scored.refusal(TEXTS[0])
    assert "is not UTF-8" in scored.refusal(b"caf\xe9".decode(errors="surrogateescape"), "cats")
    assert "torch" not in (scored.bundle / "requirements.txt").read_text()


def test_a_run_without_data_still_reads_text_and_says_that_it_did_not_check_that(tmp_path):
    model = text_model(tmp_path, 40, lambda net, _, total: {"embedding": total})
    with_data = Scored(model, table(tmp_path, ["text"], *zip(TEXTS)), tmp_path / "with")
    without = Scored(model, None, tmp_path)

    *found, _ = without.predict(*TEXTS[1:], "cats in data.npz")  # each by itself, and not a pair
    assert_allclose([each["embedding"] for each in found], with_data.outputs("embedding")[1:])
    cards = [(each.bundle / "README.md").read_text() for each in (with_data, without)]
    assert ["did not use it" in card for card in cards] == [False, True]


def test_a_table_gives_its_features_by_name_in_any_form(tmp_path):
    net = Net()
    model = saved(tmp_path, net, price=net.linear(net.input("features", "batch", 2), 2, 1))
    rows = [["id", "größe", "rooms", "target"], [1, "1.234,5", 3, "7,5"], [2, "80,25", 1, "2,5"]]
    scored = Scored(model, data := table(tmp_path, *rows, delimiter=";"), tmp_path)

    found = [
        *scored.predict(data),
        *scored.predict('{"rooms": 1, "größe": 80.25}'),
        *scored.predict("1234.5,3"),
    ]

    first, second = (each.item() for each in scored.outputs("price"))
    assert [each["price"] for each in found] == pytest.approx([first, second, second, first])

    rows = tmp_path / "rows.csv"
    rows.write_text("größe;rooms\n  \n;\n80,25;1\n")
    assert scored.predict(rows) == [found[1]]
    rows.write_text("größe;rooms\n;1\n")
    assert "line 2: '' in the column 'größe' is not a number" in scored.refusal(rows)
    rows.write_text("größe,rooms\n80,1\n")
    assert "split by ';'" in scored.refusal(rows)
    rows.write_text("größe;rooms\n")
    assert "has no rows" in scored.refusal(rows)


@pytest.mark.parametrize("is_one_hot", [False, True])
def test_multiple_labels_are_those_above_the_threshold(tmp_path, is_one_hot):
    net = Net()
    scores = net.op("Sigmoid", net.linear(net.input("x", "batch", 4), 4, 3))
    onnx.save(net.model(scores), model := tmp_path / "model.onnx")
    labels = np.eye(3, dtype=int)[[0, 1, 2] * 3] if is_one_hot else np.tri(9, 3, dtype=int)
    np.savez(data := tmp_path / "data.npz", x=net.random(9, 4), labels=labels)
    scored = Scored(model, data, tmp_path, classes=COLOURS, task={"threshold": 0.6})

    found, wanted = scored.predict(data), scored.outputs(scores)

    if is_one_hot:
        assert [each["label"] for each in found] == [COLOURS[x.argmax()] for x in wanted]
    else:
        assert [x["labels"] for x in found] == [np.array(COLOURS)[x > 0.6].tolist() for x in wanted]


def test_entities_are_found_in_a_text_longer_than_the_model_takes(tmp_path):
    model = text_model(tmp_path, 4, lambda net, tokens, _: {"logits": tokens})
    tags = ["O", "B-PER", "I-PER", "B-LOC"]
    scored = Scored(model, table(tmp_path, ["text"], *zip(TEXTS)), tmp_path, classes=tags)

    found = [[(x["text"], x["label"]) for x in each["entities"]] for each in scored.predict(*TEXTS)]

    assert found == [
        [(" ".join(text.split()[start:stop]), kind) for start, stop, kind in sorted(entities)]
        for text, entities in zip(TEXTS, scored.predictions(), strict=True)
    ]
    assert all(found)


def test_an_answer_is_found_in_a_passage_of_several_windows(tmp_path):
    def ends(net, tokens, _):
        names = "start_logits", "end_logits"
        return {
            x: net.op("Gather", tokens, np.array(place), axis=2) for place, x in enumerate(names)
        }

    passage = "in " * 20 + TEXTS[0]
    data = table(tmp_path, ["question", "context"], ["who ?", passage], ["where ?", TEXTS[1]])
    scored = Scored(text_model(tmp_path, 2, ends), data, tmp_path)

    [found] = scored.predict("who ?", passage)

    assert (
        (found["answer"],) == scored.predictions()[0] == (passage[found["start"] : found["end"]],)
    )
    assert found["start"] >= len("in " * 20)


@pytest.mark.parametrize("embeds", [False, True])
def test_passages_are_ranked_by_their_scores(tmp_path, embeds):
    def head(net, tokens, total):
        return {"hidden": tokens} if embeds else {"logits": total}

    rows = (["who ?", text, grade] for grade, text in enumerate(TEXTS))
    data = table(tmp_path, ["query", "passage", "relevance"], *rows)
    scored = Scored(text_model(tmp_path, 40 if embeds else 1, head), data, tmp_path)

    [found], [wanted] = scored.predict("who ?", *TEXTS), scored.predictions()

    assert [each["passage"] for each in found["ranking"]] == [TEXTS[x] for x in np.argsort(-wanted)]
    assert_allclose([each["score"] for each in found["ranking"]], np.sort(wanted)[::-1], atol=1e-6)


def test_boxes_are_in_the_pixels_of_the_upright_image(tmp_path):
    net = Net()
    image = net.input("image", 1, 3, 64, 64)
    colourful = net.op("Sub", image, net.op("ReduceMin", image, axes=[1]))
    lit = net.op("Cast", net.op("Greater", colourful, np.array(0.5)), to=onnx.TensorProto.FLOAT)
    sides = [net.op("ReduceMax", lit, axes=[axis], keepdims=0) for axis in (2, 3)]
    sizes = [net.op("ReduceSum", each, [2]) for each in sides]
    moments = (net.op("MatMul", each, np.arange(0.5, 64)[:, None]) for each in sides)
    centres = [
        net.op("Div", x, net.op("Max", y, [1.0])) for x, y in zip(moments, sizes, strict=True)
    ]
    scores = net.op("Mul", net.op("Min", sizes[0], [0.9]), np.eye(3))
    rows = net.op("Transpose", net.op("Concat", *centres, *sizes, scores, axis=2), perm=[0, 2, 1])
    data = decoding.write_coco(tmp_path / "coco")
    scored = Scored(saved(tmp_path, net, out=rows), data, tmp_path)
    (exif := Image.Exif())[0x0112] = 6  # a viewer turns it to the right
    Image.open(data / "images/0.png").rotate(90, expand=True).save(tmp_path / "on.png", exif=exif)

    *found, turned = scored.predict(*(data / f"images/{x}.png" for x in "01"), tmp_path / "on.png")

    assert scored.result.variants[0].quality[0].value > 95
    assert turned == found[0]
    for own, wanted, (_, size, boxes) in zip(
        found, scored.predictions(), rectangles(), strict=False
    ):
        corners = {each["label"]: each["box"] for each in own["objects"]}
        assert_allclose(list(corners.values()), wanted.corners * (size * 2), atol=0.06)
        assert_allclose([corners[COLOURS[x[0]]] for x in boxes], [x[1:] for x in boxes], atol=3)


@pytest.mark.parametrize("pictures", [{"preset": "letterbox"}, {"preset": "unit", "resize": 64}])
def test_a_mask_has_the_images_own_size(tmp_path, pictures):
    net, data = Net(), decoding.write_masks(tmp_path / "data")
    weights, bias = np.eye(4, 3, -1)[..., None, None], [0.5, 0, 0, 0]
    model = saved(tmp_path, net, logits=net.op("Conv", net.input("x", 1, 3, 64, 64), weights, bias))
    settings = {"pictures": pictures | {"crop": 64}, "classes": ["ground", *COLOURS]}
    scored = Scored(model, data, tmp_path, **settings)

    [found] = scored.predict(data / "images/0.png", "--mask", tmp_path / "mask.png")

    mask, wanted = np.asarray(Image.open(tmp_path / "mask.png")), scored.predictions()[0]
    assert mask.shape == (128, 256)
    assert_array_equal(mask[mask != 255], wanted.ravel())
    assert found["shares"]["ground"] == pytest.approx(np.mean(wanted == 0), abs=1e-4)


def test_sound_is_mixed_resampled_and_transcribed(tmp_path):
    net, time = Net(), np.arange(sound.FRAME)[:, None] * np.arange(20, 140, 20) / sound.FRAME
    frames = net.op("Reshape", net.input("input_values", 1, "time"), [1, -1, sound.FRAME])
    parts = (net.op("MatMul", frames, wave(2 * np.pi * time)) for wave in (np.sin, np.cos))
    settings = {
        "preprocessor_config.json": {"sampling_rate": sound.RATE},
        "vocab.json": {letter: number for number, letter in enumerate(sound.LETTERS)},
    }
    model = saved(tmp_path, net, settings, logits=net.op("Add", *(net.op("Abs", x) for x in parts)))
    (data := tmp_path / "clips").mkdir()
    scored = Scored(model, sound.clips(data, "flac", 16000, channels=2), tmp_path)

    found = printed(scored.bundle, *(data / f"{number}.flac" for number in range(4)))

    assert found == scored.predictions() == ["ab ba", "abba cab", "bac'a cab ab", "c a b"]
