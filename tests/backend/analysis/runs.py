"""Made-up evidence, concluded into a result."""

from quantbench.analysis.conclude import conclude
from quantbench.planning.dag import Outcome
from quantbench.planning.request import RunRequest
from quantbench.schema.assets import Dataset, DataSummary, Manifest, Model, ModelSummary, TensorInfo
from quantbench.schema.evidence import Built, Measured, Observed, Score, Series, Turn
from quantbench.schema.result import Point
from quantbench.schema.spec_reader import parse_spec

SAMPLES = 1000
FILE = Manifest(entry="model.onnx", files={"model.onnx": "0" * 64})
X = TensorInfo(name="x", dtype="float32", shape=("batch", 4))
MODEL = Model(
    name="made-up",
    manifest=FILE,
    summary=ModelSummary(
        inputs=[X], outputs=[X], opset=17, operators={}, parameters=1, size_bytes=1
    ),
)


def dataset(name="data", samples=SAMPLES):
    array = TensorInfo(name="x", dtype="float32", shape=(samples, 4))
    return Dataset(
        name=name,
        manifest=Manifest(entry="data.npz", files={"data.npz": name}),
        summary=DataSummary(samples=samples, arrays=[array], size_bytes=1),
    )


def score(lost=0, gained=0, noise=1e-3, labelled=SAMPLES, answers=SAMPLES):
    return Score(
        samples=SAMPLES,
        signal=1,
        noise=noise,
        answers=answers,
        agreed=answers and answers - lost - gained,
        labelled=labelled,
        correct=labelled and 800 - lost + gained,
        lost=labelled and lost,
        gained=labelled and gained,
    )


def timed(ms, batch_size=1, threads=1, **more):
    """`ms` is one time for all rounds, or one for each of three loads."""
    loads = [
        [Turn(calls_ms=[each] * 5, calls_per_second=1000 / each)] * 5
        for each in (ms if isinstance(ms, list) else [ms] * 3)
    ]
    point = Point(batch_size=batch_size, threads=threads, concurrency=1)
    return Series(point=point, loads=loads, **more)


def seen(ms, **more):
    return Observed(
        **{"file": FILE, "size_bytes": 1, "score": score(), "series": [timed(ms)]} | more
    )


def result_of(observed, *, steps=None, data=True, measured=None, model=MODEL, **spec):
    """`observed` holds what was observed, by preset; fp32 takes 10 ms unless it is given."""
    variants = {"fp32": seen(10, score=score(noise=0))} | observed
    request = RunRequest(
        spec=parse_spec({"variants": list(variants), **spec}),
        model=model,
        data=dataset() if data else None,
        calibration=dataset("calibration") if data else None,
    )
    outcomes = {
        f"build:{name}": Outcome(output=Built(draft=FILE, steps=reports))
        for name, reports in (steps or {}).items()
    }
    on_cpu = Measured(device="cpu", form="one", variants=variants)
    for runtime, each in ({"onnxruntime-cpu": on_cpu} | (measured or {})).items():
        outcomes[f"measure:{runtime}"] = Outcome(output=each)
    return conclude(request, outcomes)
