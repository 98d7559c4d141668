"""Build an engine from an ONNX file, through the caches."""

import re
import uuid
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import tensorrt as trt

from quantbench.errors import OutOfMemory, QuantbenchError, Unsupported
from quantbench.storage.hashes import digest_of
from quantbench.vendors.tensorrt_reports import SparsityLog, sparsity_in
from quantbench_workers.cache import cache_key
from quantbench_workers.devices.discovery import cards_of
from quantbench_workers.runtimes.base import Setup, Shapes

_BUILD_OPTIONS = ("tf32", "sparsity", "optimization_level")
_USE_THE_PROVIDER = "Measure it on onnxruntime-tensorrt, which runs the rest of a graph itself."


class Log(trt.ILogger):  # type: ignore[misc]
    """Keeps the errors, and the lines on sparsity, which only come at the verbose level."""

    def __init__(self) -> None:
        trt.ILogger.__init__(self)
        self.errors: list[str] = []
        self.on_sparsity: list[str] = []

    def log(self, severity: Any, msg: str) -> None:
        if severity in (trt.ILogger.Severity.INTERNAL_ERROR, trt.ILogger.Severity.ERROR):
            self.errors.append(msg)
        elif "(Sparsity)" in msg:
            self.on_sparsity.append(msg)

    def failure(self, what: str, remedy: str = "") -> QuantbenchError:
        said, self.errors = " ".join(" ".join(self.errors[:3]).split()), []
        if re.search("out ?of ?memory|insufficient memory", said, re.IGNORECASE):
            return OutOfMemory(f"The GPU's memory ran out: {said:.300}", "Use smaller sizes.")
        return Unsupported(f"TensorRT cannot {what}: {said or 'it gives no reason.':.600}", remedy)


@cache
def the_log() -> Log:
    """TensorRT keeps the first logger that it is given, for the life of the process."""
    return Log()


class Plan(NamedTuple):
    serialized: bytes
    sparsity: SparsityLog | None


def new_builder() -> Any:
    try:
        return trt.Builder(the_log())
    except TypeError as error:  # how the bindings say that there is no builder
        raise the_log().failure("start", "Check that it supports this GPU and driver.") from error


def plan_for(model: Path, setup: Setup) -> Plan:
    """An engine only suits one model of GPU and one version, and is never taken from users."""
    if setup.cache is None:
        serialized, lines = _build(model, setup, None)
        return Plan(serialized, sparsity_in(lines))
    site = cards_of("cuda")[0].model, trt.__version__
    timings = setup.cache.folder("tensorrt timings", site) / "timings"

    def write(folder: Path) -> None:
        serialized, lines = _build(model, setup, timings)
        (folder / "engine").write_bytes(serialized)
        (folder / "sparsity.log").write_text(lines, encoding="utf-8")

    options = [setup.options[name] for name in _BUILD_OPTIONS]
    key = cache_key("tensorrt engine", site, digest_of(model), options, setup.shapes)
    folder = setup.cache.fill(key, write)
    lines = (folder / "sparsity.log").read_text(encoding="utf-8")
    return Plan((folder / "engine").read_bytes(), sparsity_in(lines))


def _build(model: Path, setup: Setup, timings: Path | None) -> tuple[bytes, str]:
    log, builder = the_log(), new_builder()
    log.on_sparsity.clear()
    # The file alone then sets each layer's precision, which is the only way in version 11.
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser = trt.OnnxParser(network, log)  # it owns the weights, so it must outlive the build
    if not parser.parse_from_file(str(model)):
        log.errors = [parser.get_error(index).desc() for index in range(parser.num_errors)]
        raise log.failure("read it", "Its int8 must be symmetric Q/DQ, as the int8 preset's is.")
    config = _configured(builder, setup)
    _add_profile(builder, network, config, setup.shapes)
    known = config.create_timing_cache(
        timings.read_bytes() if timings and timings.exists() else b""
    )
    if known is None or not config.set_timing_cache(known, False):  # as after a new driver
        log.errors.clear()
        known = config.create_timing_cache(b"")
        config.set_timing_cache(known, False)
    if (serialized := builder.build_serialized_network(network, config)) is None:
        raise log.failure("build it")
    if timings:
        partial = timings.with_name(uuid.uuid4().hex)
        partial.write_bytes(bytes(config.get_timing_cache().serialize()))
        partial.replace(timings)
    return bytes(serialized), "\n".join(log.on_sparsity)


def _configured(builder: Any, setup: Setup) -> Any:
    config = builder.create_builder_config()
    config.builder_optimization_level = setup.options["optimization_level"]
    config.profiling_verbosity = trt.ProfilingVerbosity.DETAILED
    if not setup.options["tf32"]:
        config.clear_flag(trt.BuilderFlag.TF32)
    if setup.options["sparsity"] == "enable":
        config.set_flag(trt.BuilderFlag.SPARSE_WEIGHTS)
    return config


def _add_profile(builder: Any, network: Any, config: Any, shapes: Shapes) -> None:
    inputs = [network.get_input(index) for index in range(network.num_inputs)]
    if sizes := [each.name for each in inputs if each.is_shape_tensor]:
        raise Unsupported(f"The values of its input '{sizes[0]}' set a shape.", _USE_THE_PROVIDER)
    if dynamic := [each.name for each in inputs if -1 in tuple(each.shape)]:
        profile = builder.create_optimization_profile()
        for name in dynamic:
            profile.set_shape(name, shapes.least[name], shapes.most[name], shapes.most[name])
        config.add_optimization_profile(profile)
