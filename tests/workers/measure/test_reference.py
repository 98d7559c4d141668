"""fp32's outputs, kept or computed again."""

from quantbench_workers.measure.hosted import HostedVariant
from quantbench_workers.measure.reference import Reference
from quantbench_workers.runtimes.base import Setup
from quantbench_workers.runtimes.registry import RUNTIMES
from tests.builders import classifier, images
from tests.workers.harness import samples_of


def test_outputs_past_the_limit_take_no_space_and_give_the_same_score(tmp_path):
    (tmp_path / "other").mkdir()
    samples = samples_of(classifier(), {"image": images(20)}, tmp_path)
    samples_of(classifier(seed=1), {"image": images(1)}, tmp_path / "other")
    runtime, setup, scores = RUNTIMES["onnxruntime-cpu"], Setup(threads=1), {}
    fp32, other = (
        (runtime, folder / "model.onnx", setup, samples)
        for folder in (tmp_path, tmp_path / "other")
    )

    for limit in (2000, 10**6):
        reference = Reference(tmp_path / f"outputs-{limit}", *fp32, most_bytes=limit)
        HostedVariant(*fp32).record_outputs(reference, "")
        scores[limit] = HostedVariant(*other).compare_outputs(reference, "")

    assert [each.name for each in tmp_path.glob("outputs-*")] == ["outputs-1000000"]
    assert scores[2000] == scores[10**6]
    assert (scores[2000].samples, scores[2000].noise > 0) == (20, True)
