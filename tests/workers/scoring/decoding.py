"""Judge two functions in place of two files, from the user's data to the verdict."""

import json
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw
from tokenizers import Tokenizer, models, pre_tokenizers, processors

from quantbench.analysis.judgement import judge
from quantbench.analysis.notes import is_routine, notes_on, what_was_judged
from quantbench.analysis.quality import quality_of
from quantbench.planning.request import RunRequest
from quantbench.planning.splits import data_use
from quantbench.schema.assets import Dataset, Manifest, Model, ModelSummary, TensorInfo
from quantbench.schema.spec_reader import parse_spec
from quantbench_workers.data.checks.detect import inspect_data
from quantbench_workers.data.samples import Samples
from quantbench_workers.data.sources import Source
from quantbench_workers.scoring.scorer import Scorer

COLOURS = ["red", "lime", "blue"]  # each is one channel, and one class
VOCABULARY = [
    *("[PAD]", "[UNK]", "[CLS]", "[SEP]", "##s", "ann", "lee", "rome", "new", "york"),
    *("met", "in", "who", "where", "and", "cats", "dogs", "fish", "?"),
]


def described(inputs, outputs, **facts):
    """Each is a shape, or a shape and a type."""

    def tensors(shapes):
        typed = {x: y if isinstance(y, tuple) else (y, "float32") for x, y in shapes.items()}
        return [TensorInfo(name=x, shape=shape, dtype=dtype) for x, (shape, dtype) in typed.items()]

    facts = {
        "opset": 17,
        "operators": {},
        "parameters": 0,
        "size_bytes": 0,
        "unordered": (),
    } | facts
    return ModelSummary(inputs=tensors(inputs), outputs=tensors(outputs), **facts)


def text_model(outputs, shape=("batch", "sequence"), max_length=64, **facts):
    inputs = dict.fromkeys(("input_ids", "attention_mask"), (list(shape), "int64"))
    return described(inputs, outputs, tokenizing={"max_length": max_length, "pad_id": 0}, **facts)


def save_tokenizer(path):
    numbers = {word: number for number, word in enumerate(VOCABULARY)}
    tokenizer = Tokenizer(models.WordPiece(numbers, unk_token="[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    tokenizer.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    tokenizer.save(str(path))
    return path


class Judged:
    """`fp32` and `variant` take a call's inputs in order, and give its outputs."""

    def __init__(self, model, path, fp32, variant=None, **spec):
        self._scratch = tempfile.TemporaryDirectory()
        scratch, stored = Path(self._scratch.name), Manifest(entry="", files={})
        found = inspect_data(path, path.name, scratch)
        data = Dataset(name=path.name, manifest=stored, summary=found.summary)
        request = RunRequest(
            spec=parse_spec({"variants": ["fp32"], **spec}),
            model=Model(name="model", manifest=stored, summary=model),
            data=data,
        )
        plan, tokenizer = request.plan_for(data, scored=True), save_tokenizer(scratch / "t.json")
        self.samples = Samples.all_of(Source(found.files[found.entry], model, plan, tokenizer))
        baseline, score = (self._score(fp32, each) for each in (fp32, variant or fp32))
        self.baseline, self.quality = (quality_of(x, "t1", "cpu") for x in (baseline, score))
        verdict = judge(self.quality, request.spec.limits)
        self.kept, self.phrase = verdict.kept, verdict.phrase
        notes = list(notes_on(request, data_use(request), baseline, 0))
        self.notes = " ".join(notes)
        self.warnings = " ".join(each for each in notes if not is_routine(each))
        self.judged = what_was_judged(request, baseline)

    def _score(self, *functions):
        scorer, names = Scorer(self.samples), [each.name for each in self.samples.model.outputs]
        for batch in self.samples.batches():
            given = (function(*batch.feeds.values()) for function in functions)
            scorer.add(batch, *(dict(zip(names, each, strict=True)) for each in given))
        return scorer.score(self.samples.count)


def rectangles(count=12):
    """For each image, its size and one box of each of two colours, in pixels."""
    rng = np.random.default_rng(0)
    for number in range(count):
        width, height = [(256, 128), (96, 192), (128, 128)][number % 3]
        boxes = []
        for half, kind in enumerate(rng.permutation(3)[:2].tolist()):
            left, top = (
                (half * 8 + int(rng.integers(2))) * width // 16,
                int(rng.integers(6)) * height // 16,
            )
            boxes.append((kind, left, top, left + 6 * width // 16, top + height // 2))
        yield f"{number}", (width, height), boxes


def painted(size, boxes, mode="RGB", inks=COLOURS):
    picture = Image.new(mode, size)
    for kind, left, top, right, bottom in boxes:
        ImageDraw.Draw(picture).rectangle((left, top, right - 1, bottom - 1), inks[kind])
    return picture


def write_pictures(folder):
    folder.mkdir(parents=True)
    for name, size, boxes in rectangles():
        painted(size, boxes).save(folder / f"{name}.png")
    return folder


def write_coco(folder, ids=(1, 5, 9), edit=lambda content: None):
    write_pictures(folder / "images")
    content = {
        "images": [
            {"id": int(name), "file_name": f"{name}.png", "width": width, "height": height}
            for name, (width, height), _ in rectangles()
        ],
        "annotations": [
            {"image_id": int(name), "category_id": ids[kind], "bbox": [x, y, right - x, bottom - y]}
            for name, _, boxes in rectangles()
            for kind, x, y, right, bottom in boxes
        ],
        "categories": [{"id": x, "name": name} for x, name in zip(ids, COLOURS, strict=True)],
    }
    edit(content)
    (folder / "instances.json").write_text(json.dumps(content))
    return folder


def write_yolo(folder, split=""):
    write_pictures(folder / "images" / split)
    (labels := folder / "labels" / split).mkdir(parents=True)
    for name, (width, height), boxes in rectangles():
        lines = (
            f"{kind} {(x + right) / 2 / width} {(y + bottom) / 2 / height} "
            f"{(right - x) / width} {(bottom - y) / height}\n"
            for kind, x, y, right, bottom in boxes
        )
        (labels / f"{name}.txt").write_text("".join(lines))
    return folder


def write_masks(folder, mode="L", inks=(1, 2, 3)):
    write_pictures(folder / "images")
    (folder / "masks").mkdir()
    for name, size, boxes in rectangles():
        mask = painted(size, boxes, mode, inks)
        if mode == "P":
            mask.putpalette(bytes(range(256))[::-1] * 3)
        mask.save(folder / "masks" / f"{name}.png")
    return folder
