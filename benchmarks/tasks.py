"""For each task's real model: fp32's figure, and int8 beside onnxruntime's own quantizer.

The folder holds entities/sentences.conll, questions/questions.json, coco/, speech/ and
imagenet-sample/evaluation. A third of each calibrates, for both tools alike, and the rest scores.

The published figures use Universal NER's English EWT, and give DETR its images at 800 pixels.
"""

import argparse
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np

from common import print_table, quality_cells, quantbench, watched
from quantbench import Result, Spec
from quantbench.planning.request import RunRequest
from quantbench.planning.splits import data_use
from quantbench.schema.assets import Dataset, Model
from quantbench.storage.local import Store
from quantbench_workers.data.checks.detect import inspect_data
from quantbench_workers.data.splits import stored_samples
from quantbench_workers.models.hub.download import download_model, inspect_download

TASKS = {
    "entities": ("dslim/bert-base-NER", "entities/sentences.conll"),
    "answers": ("distilbert/distilbert-base-cased-distilled-squad", "questions/questions.json"),
    "detection": ("facebook/detr-resnet-50", "coco"),
    "speech": ("facebook/wav2vec2-base-960h", "speech"),
    "timm": ("timm/resnet18.a1_in1k", "imagenet-sample/evaluation"),
}
PEERS = ("ort-static-7bit", "ort-dynamic-7bit")


def write_workload(name: str, data: Path, folder: Path) -> None:
    """The exported model, and the inputs of those samples that a run sets aside to calibrate."""
    (folder / "store").mkdir()
    store = Store(folder / "store")
    exported = inspect_download(*download_model(name), name, folder / "model")
    read = inspect_data(data, data.name, folder / "data")
    request = RunRequest(
        spec=Spec(),
        model=Model(name=name, manifest=exported.stored(store.borrow), summary=exported.summary),
        data=(
            dataset := Dataset(name="", manifest=read.stored(store.borrow), summary=read.summary)
        ),
    )
    (folder / "model.onnx").hardlink_to(exported.files[exported.entry])
    (folder / "calibration").mkdir()
    samples = stored_samples(dataset, request, store)
    for number, batch in enumerate(samples.split(data_use(request).calibrated, 0)[0].batches()):
        np.savez(folder / "calibration" / f"{number}.npz", **batch.feeds)


def compare(task: str, folder: Path, ours: list[str], scratch: Path, keep: Path | None) -> None:
    name, data = f"hf:{TASKS[task][0]}", folder / TASKS[task][1]
    write_workload(name, data, scratch)
    variants: list[object] = [*ours]
    for peer in PEERS:
        file = scratch / f"{peer}.onnx"
        try:
            watched([sys.executable, Path(__file__).with_name("peers.py"), peer, scratch, file])
        except MemoryError as error:
            print(f"{peer} was stopped: {error}\n")
        else:
            variants.append({"name": peer, "file": str(file)})
    out = scratch / "out"
    spec = {"variants": variants, "sweep": {"batch_sizes": [1]}}
    cost = quantbench("run", name, "--data", data, "--out", out, spec=spec)
    result = Result.model_validate_json((out / "result.json").read_bytes())
    metric = result.variants[0].quality[0].metric or ""
    print_table(
        (task, "Speed-up", metric, "Drop", "Agreement", "SQNR", "MB"),
        ((each.name, *quality_cells(result, each.name)) for each in result.variants),
    )
    print(result.recommendation and result.recommendation.why)
    for variant in result.variants[: len(ours) + 1]:
        print(*(f"{variant.name}: {each.message}\n" for each in variant.findings), sep="", end="")
    print(f"{result.data.scored} scored, in {cost.seconds:.0f} s and {cost.peak_gb:.1f} GB\n")
    if keep:
        shutil.copytree(out, keep / task, ignore=shutil.ignore_patterns("*.onnx"))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("tasks", nargs="*", default=list(TASKS))
    parser.add_argument("--variants", default="int8", help="ours, with commas between")
    parser.add_argument("--keep", type=Path, help="a folder for the reports")
    arguments = parser.parse_args()
    ours = arguments.variants.split(",")
    for each in arguments.tasks:
        with tempfile.TemporaryDirectory() as temporary:
            compare(each, arguments.folder, ours, Path(temporary), arguments.keep)
