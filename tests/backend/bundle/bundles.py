"""Results folders made without timing, and an interpreter that has only a bundle's requirements."""

import hashlib
import json
import shutil
import subprocess
import sysconfig
import tempfile
import venv
from contextlib import suppress
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement

from quantbench.analysis.conclude import conclude
from quantbench.bundle.exporting import export
from quantbench.planning.dag import Job, Outcome
from quantbench.planning.request import RunRequest
from quantbench.schema.assets import Dataset, Model
from quantbench.schema.evidence import Measured, Observed, Series, Turn
from quantbench.schema.spec_reader import parse_spec
from quantbench.storage.local import Store
from quantbench_workers.data.checks.detect import inspect_data
from quantbench_workers.data.samples import Samples
from quantbench_workers.data.sources import Source
from quantbench_workers.models.check import inspect_model
from quantbench_workers.runtimes.onnxruntime.session import Session
from quantbench_workers.runtimes.registry import probe
from quantbench_workers.scoring.scorer import Scorer
from tests.frontend.results import changed


class Scored:
    """fp32 of a model's file or folder, read and scored as in a run. Its timings are made up."""

    def __init__(self, model, data, out, **spec):
        (scratch := out / "scratch").mkdir(parents=True)
        store, spec = Store(scratch), parse_spec({"variants": ["fp32"], **spec})

        def stored(kind, path, inspect):
            found = inspect(path, path.name, Path(tempfile.mkdtemp(dir=scratch)))
            return kind(name=path.stem, manifest=found.stored(store.borrow), summary=found.summary)

        request = RunRequest(
            spec=spec,
            model=stored(Model, model, inspect_model),
            data=data and stored(Dataset, data, inspect_data),
        )
        self.calls, score = [], None  # each batch that was scored, with its outputs
        if data:
            score = self._score(request, store)
        found, turns = (
            probe(spec.runtimes[0]),
            (Turn(calls_ms=(1, 1.01), calls_per_second=1e3),) * 9,
        )
        series = (Series(point=each, loads=(turns,)) for each in spec.sweep.points(1))
        measured = Measured(
            **found.model_dump(include={"device", "options", "environment"}),
            variants={"fp32": Observed(file=request.model.manifest, score=score, series=series)},
        )
        key = Job(kind="measure", subject=spec.targets[0].label).key
        self.result, self.folder = (
            conclude(request, {key: Outcome(output=measured)}),
            out / "results",
        )
        for name, digest in self.result.files.items():
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(store.path(digest), self.folder / name)
        (self.folder / "result.json").write_text(self.result.model_dump_json())
        shutil.rmtree(scratch)
        self.bundle = export(self.folder, out / "bundle").parent

    def _score(self, request, store):
        model, data = request.model, request.data
        digest = model.manifest.companions.get("tokenizer.json")
        path, plan = store.checkout(data.manifest, None), request.plan_for(data, scored=True)
        samples = Samples.all_of(Source(path, model.summary, plan, digest and store.path(digest)))
        session, scorer = Session(store.checkout(model.manifest, None), 1, {}), Scorer(samples)
        for batch in samples.batches():
            self.calls.append((batch, outputs := session.run_all(batch.feeds)))
            scorer.add(batch, outputs, outputs)
        return scorer.score(samples.count)

    def outputs(self, name):
        """For each sample."""
        return [row for batch, outputs in self.calls for row in outputs[name][: batch.size]]

    def predictions(self):
        """Of a decoded task, for each sample."""
        by_example = {}
        for batch, outputs in self.calls:
            [example] = batch.examples
            by_example.setdefault(example, []).append(example.keep(batch.feeds, outputs))
        return [example.predict(calls) for example, calls in by_example.items()]

    def predict(self, *given):
        return [json.loads(line) for line in printed(self.bundle, *given)]

    def refusal(self, *given):
        """One line, and no traceback."""
        done = run_alone(self.bundle, self.bundle / "predict.py", *given)
        [line] = done.stderr.splitlines()
        assert (done.returncode, done.stdout) == (1, "")
        return line


def stored(folder, run, contents=None):
    """A results folder. A file holds its own name, unless `contents` says otherwise."""
    named = {x.file for each in run.variants for x in each.measurements if x.file}
    contents = {name: name.encode() for name in named} | (contents or {})
    for name, content in contents.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    digests = {name: hashlib.sha256(content).hexdigest() for name, content in contents.items()}
    (folder / "result.json").write_text(changed(run, files=digests).model_dump_json())
    return folder


def printed(bundle, *given):
    done = run_alone(bundle, bundle / "predict.py", *given)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


def run_alone(bundle, *arguments):
    """Run Python in a new environment that holds the bundle's requirements, and nothing else."""
    with tempfile.TemporaryDirectory() as folder:
        venv.create(folder, symlinks=True)
        site = Path(sysconfig.get_path("purelib", "venv", {"base": folder}))
        for line in (bundle / "requirements.txt").read_text().splitlines():
            wanted = Requirement(line)
            assert wanted.specifier.contains(_installed(wanted.name).version, prereleases=True)
            _link(wanted.name, site, linked=set())
        command = [f"{folder}/bin/python", "-I", *map(str, arguments)]
        return subprocess.run(
            command, capture_output=True, text=True, check=False, cwd=folder, env={}
        )


def _installed(name):
    with suppress(metadata.PackageNotFoundError):
        return metadata.distribution(name)
    return metadata.distribution(f"{name}-gpu")  # onnxruntime's two builds are one module


def _link(name, site, linked):
    package = _installed(name)
    linked.add(name)
    for top in {file.parts[0] for file in package.files} - {"..", "__pycache__"}:
        with suppress(FileExistsError):
            (site / top).symlink_to(package.locate_file(top))
    for each in map(Requirement, package.requires or ()):
        if each.name not in linked and (not each.marker or each.marker.evaluate({"extra": ""})):
            _link(each.name, site, linked)
