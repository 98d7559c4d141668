"""Detection and segmentation, by stand-ins for models that really look at their input."""

import base64
import io

import numpy as np
import pytest
from PIL import Image

from quantbench.errors import BadData, BadSpec
from tests.workers.scoring.decoding import (
    COLOURS,
    Judged,
    described,
    write_coco,
    write_masks,
    write_pictures,
    write_yolo,
)

SIDE, ROWS = 64, 12
IMAGE = {"image": [1, 3, SIDE, SIDE]}


def seen(image):
    """The corners, in pixels, and the class of each patch of colour."""
    is_lit = (image[0] > 0.5) & (image[0] - image[0].min(0) > 0.4)
    found = [(np.nonzero(lit), kind) for kind, lit in enumerate(is_lit) if lit.any()]
    corners = [(x.min(), y.min(), x.max() + 1, y.max() + 1) for (y, x), _ in found]
    return np.array(corners, float), np.array([kind for _, kind in found])


def centred(corners):
    return np.hstack([(corners[:, :2] + corners[:, 2:]) / 2, corners[:, 2:] - corners[:, :2]])


def filled(rows, value=0):
    gap = [(0, ROWS - len(rows)), *[(0, 0)] * (rows.ndim - 1)]
    return np.pad(rows, gap, constant_values=value)[None].astype(np.float32)


def anchors(corners, kinds):
    """Each box twice, as before suppression."""
    scores = np.eye(3)[kinds]
    return np.vstack([centred(corners)] * 2), np.vstack([0.9 * scores, 0.8 * scores])


def yolov8(corners, kinds):
    return [filled(np.hstack(anchors(corners, kinds))).transpose(0, 2, 1)]


def yolov5(corners, kinds):
    boxes, scores = anchors(corners, kinds)
    objects = np.hstack([boxes, scores.sum(1, keepdims=True), scores > 0])
    return [filled(np.vstack([objects, [9, 9, 9, 9, 0.01, 1, 1, 1]]))]


def detr(corners, kinds):
    return [8 * np.eye(4)[filled(kinds, 3).astype(int)], filled(centred(corners) / SIDE)]


def with_sigmoids(corners, kinds):
    return [filled(8 * np.eye(3)[kinds]) - 5, filled(centred(corners) / SIDE)]


def sure(kinds):
    return np.full(len(kinds), 0.9)


PICKED = {"unordered": ("out",)}
LAYOUTS = {
    "yolov8": ({"out": [1, 7, ROWS]}, {}, yolov8),
    "yolov8 in shares, transposed": (
        {"out": [1, ROWS, 7]},
        {},
        lambda corners, kinds: [filled(np.hstack(anchors(corners / SIDE, kinds)))],
    ),
    "yolov5": ({"out": [1, ROWS, 8]}, {}, yolov5),
    "yolov10": ({"out": [1, ROWS, 6]}, PICKED, lambda c, k: [filled(np.c_[c, sure(k), k])]),
    "yolov7": ({"out": ["n", 7]}, PICKED, lambda c, k: [np.c_[0 * k, c, k, sure(k)]]),
    "detr": ({"logits": [1, ROWS, 4], "pred_boxes": [1, ROWS, 4]}, {}, detr),
    "rt-detr": ({"logits": [1, ROWS, 3], "pred_boxes": [1, ROWS, 4]}, {}, with_sigmoids),
    "torchvision": (
        {"boxes": ["n", 4], "labels": (["n"], "int64"), "scores": ["n"]},
        {"unordered": ("boxes", "labels", "scores")},
        lambda c, k: [c, 1 + 4 * k, sure(k)],
    ),
    "tensorflow": (
        {
            "detection_boxes": [1, ROWS, 4],
            "detection_classes": [1, ROWS],
            "detection_scores": [1, ROWS],
            "num_detections": [1],
        },
        {},
        lambda c, k: [
            filled(c[:, [1, 0, 3, 2]] / SIDE, (0, 0.5)),
            filled(1 + 4 * k, 1),
            filled(sure(k), 1),
            np.array([len(k)], float),
        ],
    ),
    "scores for each class": (
        {"boxes": [1, ROWS, 4], "scores": [1, ROWS, 3]},
        {},
        lambda c, k: [filled(np.vstack([c, c])), filled(anchors(c, k)[1])],
    ),
}


def detector(path, layout="yolov8", change=lambda *found: found, facts=None, **spec):
    outputs, own, write = LAYOUTS[layout]
    model = described(IMAGE, outputs, **own | (facts or {}))
    calls = (lambda image: write(*seen(image)), lambda image: write(*change(*seen(image))))
    return Judged(model, path, *calls, **spec)


@pytest.fixture(scope="module")
def coco(tmp_path_factory):
    return write_coco(tmp_path_factory.mktemp("coco"))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_boxes_in_each_layout_are_mapped_back_to_the_picture(coco, layout):
    judged = detector(coco, layout)

    assert (judged.quality.metric, judged.quality.value) == ("map", pytest.approx(100))
    assert judged.kept
    assert ("letterboxed into 64×64" in judged.notes) == layout.startswith("yolo")
    assert "Detections are read" not in judged.warnings


def test_yolo_labels_are_read_with_their_names_and_only_the_validation_part(tmp_path):
    write_yolo(tmp_path, "val")
    write_pictures(tmp_path / "images" / "train")
    (tmp_path / "data.yaml").write_text("names:\n  0: red\n  1: lime\n  2: blue\n")

    backwards = detector(
        tmp_path, change=lambda corners, kinds: (corners, 2 - kinds), classes=COLOURS[::-1]
    )

    assert detector(tmp_path).quality.value == pytest.approx(100)
    assert (backwards.quality.samples, backwards.quality.value) == (12, pytest.approx(100))
    assert "Only its validation part" in backwards.notes


@pytest.mark.parametrize("has_labels", [True, False])
@pytest.mark.parametrize(
    ("change", "kept"),
    [
        (lambda corners, kinds: (corners[::-1] + 0.05, kinds[::-1]), True),
        (lambda corners, kinds: (corners + 2, kinds), False),
        (lambda corners, kinds: (corners, kinds % 2), False),
        (lambda corners, kinds: (corners / SIDE, kinds), False),
        (lambda corners, kinds: (corners[:1], kinds[:1]), False),
    ],
)
def test_a_detector_is_rejected_for_damage_and_not_for_its_order(coco, has_labels, change, kept):
    judged = detector(coco if has_labels else coco / "images", "yolov10", change)

    assert judged.kept == kept == (judged.quality.change_count.changed == 0)
    assert (judged.quality.metric == "map") == has_labels
    assert (judged.quality.agreement == 100) == kept == (not judged.quality.differences)


def test_scores_that_all_sink_below_the_threshold_are_rejected_although_map_is_the_same(coco):
    model = described(IMAGE, LAYOUTS["yolov8"][0])
    faint = np.array([1, 1, 1, 1, 0.26, 0.26, 0.26])[:, None]

    judged = Judged(
        model, coco, lambda x: yolov8(*seen(x)), lambda x: [yolov8(*seen(x))[0] * faint]
    )

    assert (judged.quality.drop.value, judged.kept) == (0, False)
    assert "its confident boxes" in judged.phrase
    assert judged.quality.change_count.in_words == "24 of 24 boxes"


def test_what_changed_has_the_boxes_drawn_where_they_are(coco):
    judged = detector(coco, change=lambda corners, kinds: (corners[:1], kinds[:1]))

    first = judged.quality.differences[0]
    labels, before, after = (
        np.asarray(Image.open(io.BytesIO(base64.b64decode(each.picture))), float)
        for each in (first.labels, first.before, first.after)
    )

    assert len(judged.quality.differences) == 6
    assert first.labels.label == first.before.label != first.after.label
    assert first.after.label in first.before.label
    assert np.abs(labels - before).mean() < np.abs(labels - after).mean() / 3


def test_boxes_that_do_not_fit_are_counted_and_named(tmp_path):
    def edit(content):
        content["categories"].append({"id": 12, "name": "unicorn"})
        content["images"].append({"id": 99, "file_name": "gone.png"})
        content["annotations"] += [
            {"image_id": 0, "category_id": 12, "bbox": [0, 0, 300, 5]},
            {"image_id": 1, "category_id": 1, "bbox": [500, 0, 5, 5]},
        ]

    judged = detector(write_coco(tmp_path, edit=edit), facts={"classes": COLOURS})

    assert judged.quality.value == pytest.approx(100)
    assert "1 boxes are of a class that the model lacks ('unicorn')" in judged.notes
    assert "lists are missing (1): 'gone.png'" in judged.notes
    assert "were cut to it (1): 'annotations[24] of images/0.png'" in judged.notes
    assert "were left out (1): 'annotations[25] of images/1.png'" in judged.notes


def test_labels_that_are_no_boxes_are_refused_with_their_place(tmp_path):
    write_coco(tmp_path / "coco", edit=lambda content: content["annotations"][3].pop("bbox"))
    (write_yolo(tmp_path / "yolo") / "labels/4.txt").write_text("0 .5 .5 .1 .1\n1 40 30 20 10\n")

    with pytest.raises(BadData, match=r"annotations\[3\] lacks 'bbox'"):
        detector(tmp_path / "coco")
    with pytest.raises(BadData, match="without its images"):
        detector(tmp_path / "coco/instances.json")
    with pytest.raises(BadData, match=r"Line 2 of 'labels/4.txt' is no box.*from 0 to 1"):
        detector(tmp_path / "yolo")


def test_labels_that_fp32_fails_do_not_judge_and_the_spec_can_mend_the_reading(coco):
    model = described(IMAGE, {"boxes": ["n", 4], "labels": ["n"], "scores": ["n"]})

    def turned(image):
        corners, kinds = seen(image)
        return [corners[:, [1, 0, 3, 2]], 1 + 4 * kinds, sure(kinds)]

    assert (
        "The labels were not used to judge, since fp32's mAP" in Judged(model, coco, turned).notes
    )
    mended = Judged(model, coco, turned, task={"detection": {"format": "yxyx"}})
    assert mended.quality.value == pytest.approx(100)


def test_labels_that_fp32_only_just_passes_do_not_judge_alone(tmp_path):
    def edit(content):
        for each in content["annotations"][::2] + content["annotations"][1:8:2]:
            each["bbox"][2] /= 4

    path = write_coco(tmp_path, edit=edit)

    # It moves only the left boxes, which the labels already get wrong.
    judged = detector(path, change=lambda c, k: (c + [0, 2, 0, 2] * (c[:, :1] < 24), k), max_drop=5)

    assert 10 < judged.baseline.value < 25
    assert (judged.kept, judged.phrase[:16]) == (False, "agrees with fp32")


def test_the_labels_classes_may_be_more_or_fewer_than_the_models(tmp_path):
    def as_roboflow(content):
        content["categories"] = [x | {"supercategory": "all"} for x in content["categories"]]
        content["categories"].insert(0, {"id": 0, "name": "all", "supercategory": "none"})

    def without_blue(content):
        content["categories"].pop()
        content["annotations"] = [x for x in content["annotations"] if x["category_id"] < 2]

    more = write_coco(tmp_path / "more", (1, 2, 3), as_roboflow)
    fewer = write_coco(tmp_path / "fewer", (0, 1, 2), without_blue)

    for path, layout in ((more, "yolov8"), (more, "yolov5"), (fewer, "yolov8")):
        assert detector(path, layout).quality.value == pytest.approx(100)


def test_a_classifier_keeps_its_folders_whatever_lies_beside_them_or_comes_out_with_it(tmp_path):
    rng = np.random.default_rng(0)
    for channel, folder in enumerate(("image", "label")):
        (tmp_path / folder).mkdir()
        for name in "abc":
            pixels = (
                rng.integers(0, 99, (40, 40, 3), np.uint8) + 99 * np.eye(3, dtype=np.uint8)[channel]
            )
            Image.fromarray(pixels).save(tmp_path / folder / f"{name}.png")
            (tmp_path / folder / f"{name}.xml").write_text("<annotation/>")
    model = described(IMAGE, {"logits": [1, 2], "bbox": [1, 4]})

    judged = Judged(model, tmp_path, lambda x: [x.mean((2, 3))[:, :2], np.ones((1, 4))])

    assert (judged.quality.metric, judged.quality.value) == ("top1", 100)
    assert "'image/c.xml' and 3 more were not read as labels" in judged.notes


def test_blank_margins_of_a_map_do_not_make_its_sqnr(tmp_path):
    model = described(IMAGE, {"out": [1, 1, SIDE, SIDE]}, ends_in="Sigmoid")

    def scores(image):
        return [(0.001 + image.max(1, keepdims=True)) * (np.arange(SIDE) < 60) + 0.001]

    path = write_masks(tmp_path, inks=[255] * 3)
    judged = Judged(
        model, path, scores, lambda x: [scores(x)[0] + 0.003], pictures={"preset": "unit"}
    )

    assert judged.quality.sqnr_db > 40


def test_a_classifier_leaves_boxes_unused_and_says_so(coco):
    model, scores = described(IMAGE, {"logits": [1, 3]}), lambda image: [image.mean((2, 3))]

    assert "The labels were not used" in Judged(model, coco, scores).notes
    with pytest.raises(BadSpec, match="'detection', which needs a detector"):
        Judged(model, coco, scores, metric="map")


def pixel_scores(image):
    return np.concatenate([np.full_like(image[:, :1], 0.5), image - image.min(1, keepdims=True)], 1)


def smaller(scores):
    return scores.reshape(1, 4, SIDE // 2, 2, SIDE // 2, 2).mean((3, 5))


MAPS = {
    "channels first": ([1, 4, SIDE, SIDE], pixel_scores),
    "channels last": ([1, SIDE, SIDE, 4], lambda x: pixel_scores(x).transpose(0, 2, 3, 1)),
    "lower resolution": ([1, 4, SIDE // 2, SIDE // 2], lambda x: smaller(pixel_scores(x))),
    "classes": (([1, SIDE, SIDE], "int64"), lambda x: pixel_scores(x).argmax(1)),
}


def segmenter(path, layout="channels first", change=lambda x: x, preset="unit", **spec):
    shape, scores = MAPS[layout]
    calls = (lambda x: [scores(x)], lambda x: [change(scores(x))])
    return Judged(
        described(IMAGE, {"out": shape}), path, *calls, pictures={"preset": preset}, **spec
    )


@pytest.mark.parametrize("preset", ["unit", "letterbox"])
@pytest.mark.parametrize("layout", MAPS)
def test_masks_are_scored_at_their_own_resolution(tmp_path, layout, preset):
    judged = segmenter(
        write_masks(tmp_path, "P" if preset == "unit" else "L"), layout, preset=preset
    )

    assert judged.quality.metric == "miou"
    assert judged.quality.value > (90 if layout == "lower resolution" else 98)


@pytest.mark.parametrize("has_labels", [True, False])
def test_a_segmenter_that_loses_a_class_is_rejected(tmp_path, has_labels):
    path = write_masks(tmp_path) / ("" if has_labels else "images")
    no_blue = np.array([1, 1, 1, 0])[:, None, None]

    damaged = segmenter(path, change=lambda scores: scores * no_blue, metric="miou")

    assert not damaged.kept
    assert 60 < damaged.quality.agreement < 75
    pixels = damaged.quality.change_count
    assert (pixels.noun, 0 < pixels.changed < pixels.total / 4) == ("pixel", True)
    assert "class 3: " in damaged.quality.differences[0].before.label
    assert segmenter(path, change=lambda scores: scores * 1.01, metric="miou").kept


def test_void_and_unknown_pixels_do_not_count_and_misfit_masks_are_named(tmp_path):
    write_masks(tmp_path, inks=(1, 255, 77))
    (tmp_path / "masks/0.png").unlink()
    (tmp_path / "masks/1.png").write_bytes(b"\x89PNG")
    Image.new("L", (10, 90)).save(tmp_path / "masks/2.png")

    judged = segmenter(tmp_path)

    assert judged.quality.value > 98
    assert "none of the model's 4 classes ('77')" in judged.notes
    for named in ("no mask have no labels (1): 'images/0.png'", "'masks/1.png'", "'masks/2.png'"):
        assert named in judged.notes


def test_black_and_white_masks_suit_a_single_score_and_coloured_ones_are_refused(tmp_path):
    model = described(IMAGE, {"out": [1, 1, SIDE, SIDE]}, ends_in="Sigmoid")
    white = write_masks(tmp_path / "white", inks=[255] * 3)

    judged = Judged(model, white, lambda x: [x.max(1, keepdims=True)], pictures={"preset": "unit"})

    assert judged.quality.value > 98
    with pytest.raises(BadData, match=r"'masks/0\.png' is in colours"):
        segmenter(write_masks(tmp_path / "coloured", "RGB", COLOURS))


def test_arrays_with_a_label_for_each_pixel_get_miou_on_request(tmp_path):
    image = np.zeros((5, 3, SIDE, SIDE), np.float32)
    image[:, 0, :16] = 1
    labels = np.zeros((5, SIDE, SIDE), int)
    labels[:, :32] = 1
    np.savez(tmp_path / "data.npz", image=image, labels=labels)

    assert segmenter(tmp_path / "data.npz").quality.value == 75
    lower = segmenter(tmp_path / "data.npz", "lower resolution", metric="miou")
    assert lower.quality.value == pytest.approx(100 * (1 / 2 + 2 / 3) / 2)
