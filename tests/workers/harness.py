"""Compress a small model in this process, and look at what came out."""

import tempfile
from collections import Counter
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
from onnx import numpy_helper

from quantbench.planning.request import RunRequest
from quantbench.schema.assets import Dataset, Model
from quantbench.schema.result import StepReport
from quantbench.schema.spec_reader import parse_spec
from quantbench.settings import Settings
from quantbench.storage.local import Store
from quantbench_workers.compress.build import Builder
from quantbench_workers.compress.export.files import file_from_draft
from quantbench_workers.data.checks.detect import inspect_data
from quantbench_workers.data.samples import Samples
from quantbench_workers.data.splits import stored_samples
from quantbench_workers.graph.passes.prepare import prepare
from quantbench_workers.models.check import inspect_model
from quantbench_workers.runtimes.onnxruntime.cpu import processor_form
from quantbench_workers.runtimes.onnxruntime.session import Session
from quantbench_workers.workspace import open_workspace

FLOAT_PRODUCTS = {"Conv", "FusedConv", "Gemm", "FusedGemm", "MatMul", "FusedMatMul"}


def samples_of(model, data, folder):
    """`model` is a proto, or the path of one."""
    if isinstance(model, onnx.ModelProto):
        onnx.save(model, folder / "model.onnx")
        model = folder / "model.onnx"
    np.savez(folder / "data.npz", **data)
    summary = inspect_model(model, "model.onnx", folder).summary
    described = inspect_data(folder / "data.npz", "data.npz", folder).summary
    return Samples.of(folder / "data.npz", summary, described)


def prepared(model):
    return ir.to_proto(
        prepare(ir.from_proto(onnx.ModelProto.FromString(model.SerializeToString())))
    )


@dataclass
class Compressed:
    model: onnx.ModelProto
    report: StepReport  # of the last step
    sqnr_db: float  # of the worst output, on the samples given
    wanted: list[np.ndarray]
    got: list[np.ndarray]

    @property
    def operators(self):
        return Counter(node.op_type for node in all_nodes(self.model.graph))

    @property
    def kernels(self):
        """The operators that onnxruntime really runs, after its own rewrites."""
        import onnxruntime

        with tempfile.NamedTemporaryFile(suffix=".onnx") as file:
            options = onnxruntime.SessionOptions()
            options.optimized_model_filepath, options.log_severity_level = file.name, 3
            content = self.model.SerializeToString()
            onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
            return Counter(node.op_type for node in all_nodes(onnx.load(file.name).graph))

    @property
    def float_products(self):
        return sum(count for kernel, count in self.kernels.items() if kernel in FLOAT_PRODUCTS)

    @property
    def constants(self):
        return {each.name: numpy_helper.to_array(each) for each in self.model.graph.initializer}

    def node(self, name):
        return next(node for node in all_nodes(self.model.graph) if node.name == name)

    def producer(self, tensor):
        return next(node for node in all_nodes(self.model.graph) if tensor in node.output)

    def weight(self, layer):
        """As it is stored: integers, if the layer is quantized."""
        name = self.node(layer).input[1]
        while name not in self.constants:
            name = self.producer(name).input[0]
        return self.constants[name]

    def nodes(self, op_type):
        return [node for node in all_nodes(self.model.graph) if node.op_type == op_type]


def compress(model, data, recipe="int8", form=None, cache=None, **spec):
    """`recipe` is a preset's name or a list of steps. Every result is checked for validity."""
    variant = recipe if isinstance(recipe, str) else {"name": "tried", "steps": recipe}
    parsed = parse_spec({"variants": [variant], **spec})
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        samples = samples_of(model, data, folder)
        source = folder / "model.onnx" if isinstance(model, onnx.ModelProto) else model
        home = Settings(home=cache or folder, lock_dir=folder)
        (folder / "store").mkdir()
        with open_workspace(home, Store(folder / "store")) as workspace:
            request = _request(parsed, source, samples, workspace)
            planned = partial(stored_samples, request.calibration, request, workspace.store)
            opened = planned if parsed.metric else lambda: samples
            steps, form = parsed.variants[-1].steps, form or processor_form()
            made = Builder(steps, request, workspace, opened, form).build()
            file = file_from_draft(made.draft, form, workspace)
            built = workspace.store.checkout(file.manifest, folder / "built")
        onnx.checker.check_model(built, full_check=True)
        assert _interface(inspect_model(built, "built", folder).summary) == _interface(
            samples.model
        )
        wanted, got = (_outputs(path, samples) for path in (source, built))
        worst = min(map(sqnr_db, wanted, got), default=np.inf)
        return Compressed(onnx.load(built, "protobuf"), made.steps[-1], worst, wanted, got)


def _request(spec, source, samples, workspace):
    found = inspect_model(source, "model.onnx", workspace.new_folder())
    model = Model(name="net", manifest=found.stored(workspace.store.borrow), summary=found.summary)
    stored = workspace.store.add_all("data.npz", {"data.npz": samples.source.path})
    data = Dataset(name="data", manifest=stored, summary=samples.data)
    return RunRequest(spec=spec, model=model, calibration=data)


def sqnr_db(wanted, got):
    wanted, got = wanted.astype(float), got.astype(float)
    return 10 * np.log10(np.square(wanted).sum() / max(np.square(wanted - got).sum(), 1e-30))


def all_nodes(graph):
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from all_nodes(attribute.g)


def _interface(summary):
    return summary.inputs, summary.outputs


def _outputs(path, samples):
    session = Session(path, 1, {})
    calls = [session.run(batch.feeds).values() for batch in samples.batches()]
    joined = [np.concatenate(output) for output in zip(*calls, strict=True)]
    return [output for output in joined if output.dtype.kind == "f"]
