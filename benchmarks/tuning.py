"""TVM on one workload: what lowering int8 gains, and what tuning gains.

python benchmarks/tuning.py WORKLOAD [MINUTES]
"""

import sys
import tempfile
from pathlib import Path

import numpy as np

from common import files_of, print_table, quantbench, run_workload
from quantbench import Result
from quantbench_workers.runtimes.onnxruntime.session import Session
from quantbench_workers.runtimes.tvm.relax import compiler, fusion, tvm
from quantbench_workers.runtimes.tvm.relax.machine import Machine

AMPERE = Machine(
    {"kind": "cuda", "arch": "sm_80", "max_threads_per_block": 1024}
    | {"max_shared_memory_per_block": 49152, "thread_warp_size": 32}
)


def rows(result: Result) -> list[list[object]]:
    timed = {(x.target, each.name): x for each in result.variants for x in each.measurements}
    return [
        [
            target.label,
            *(f"{timed[target.id, name].latency_ms.p50:,.2f}" for name in ("fp32", "int8")),
            f"{result.variant('int8').quality_on(target.id).sqnr_db:.1f}",
            ", ".join(timed[target.id, "int8"].observed.get("instructions", ())),
        ]
        for target in result.targets
    ]


def agreement(library: object, file: Path, samples: list[dict[str, np.ndarray]]) -> str:
    """Of its answers with onnxruntime's, from the same file."""
    ours, theirs = tvm.relax.VirtualMachine(library, tvm.cpu())["main"], Session(file, 2, {})
    same = [
        ours(*map(tvm.runtime.tensor, feeds.values())).numpy().argmax()
        == next(iter(theirs.run(feeds).values())).argmax()
        for feeds in samples
    ]
    return f"{np.mean(same):.1%} of {len(same)}"


def main(workload: str, minutes: str = "20") -> None:
    model, calibration, evaluation = files_of(Path(workload))
    spec = {"variants": ["int8"], "sweep": {"batch_sizes": [1]}}
    graphs = {"batch_sizes": [1], "options": {"tvm-cpu": {"graph": ["naive", "lowered"]}}}
    with tempfile.TemporaryDirectory() as name, np.load(evaluation) as stored:
        out = Path(name)
        untuned = spec | {"runtimes": ["onnxruntime-cpu", "tvm-cpu"], "sweep": graphs}
        before, _ = run_workload(Path(workload), out / "before", untuned)
        after, _ = run_workload(Path(workload), out, spec | {"tune": {"minutes": float(minutes)}})
        for result in (before, after):
            headers = "Target", "fp32 (ms)", "int8 (ms)", "int8's SQNR", "int8's instructions"
            print_table(headers, rows(result))
        [standing] = after.tuning
        print(f"{standing.trials} trials in {standing.seconds:.0f} s, {standing.failures} failed.")

        arrays = {each.name: stored[each.name] for each in after.model.inputs}
        count = len(next(iter(arrays.values())))
        samples = [{name: x[row : row + 1] for name, x in arrays.items()} for row in range(count)]
        shapes, int8 = {name: x.shape for name, x in samples[0].items()}, after.variant("int8")
        here, file = Machine.here("tvm-cpu", 2), out / int8.file
        libraries = {
            "untuned": compiler.build(fusion.fuse(file, shapes, here, lowered=True), here, {}),
            "tuned": tvm.runtime.load_module(str(out / int8.measurements[-1].library)),
        }
        for state, library in libraries.items():
            print(
                f"int8, {state}, answers as onnxruntime's on {agreement(library, file, samples)}."
            )

        flags = "--variant=int8", "--for=tvm-cuda", "--calibration", calibration
        quantbench("compress", model, *flags, "-o", file := out / "cuda.onnx")
        built = compiler.build(fusion.fuse(file, shapes, AMPERE, lowered=True), AMPERE, {})
        ptx = compiler.to_ptx(compiler.code_of(built.mod, AMPERE), AMPERE)
        in_source = compiler.instructions_in(built.mod, AMPERE)
        print(f"For sm_80: {in_source} in the CUDA source, {ptx.count('dp4a.')} dp4a in its PTX.")


if __name__ == "__main__":
    main(*sys.argv[1:])
