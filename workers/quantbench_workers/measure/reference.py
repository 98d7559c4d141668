"""fp32's outputs, which every variant is scored against. The space that they take is bounded."""

from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from quantbench_workers.arrays import Tensors
from quantbench_workers.data.samples import Samples
from quantbench_workers.runtimes.base import Runtime, Setup


@dataclass(frozen=True)
class Reference:
    """Outputs that do not fit the file are computed again, beside each variant."""

    file: Path
    runtime: Runtime
    model: Path
    setup: Setup
    samples: Samples
    most_bytes: int = 2**27

    @contextmanager
    def recording(self) -> Iterator[Callable[[Tensors], Tensors]]:
        """The function takes one call's outputs, and gives those that the model declares."""

        def record(given: Tensors) -> Tensors:
            outputs = self._declared(given)
            if not file.closed:
                np.save(file, list(outputs))
                for output in outputs.values():
                    np.save(file, output.astype(str) if output.dtype == object else output)
                if file.tell() > self.most_bytes:
                    file.close()
                    self.file.unlink()
            return outputs

        with self.file.open("wb") as file:
            yield record

    def outputs(self) -> Generator[Tensors]:
        """Of each call in turn."""
        if self.file.exists():
            with self.file.open("rb") as file:
                while True:
                    yield {str(name): np.load(file) for name in np.load(file)}
        with self.runtime.load(self.model, self.setup) as engine:
            for batch in self.samples.batches():
                yield self._declared(engine.run_all(batch.feeds))

    def _declared(self, given: Tensors) -> Tensors:
        return {x.name: given[x.name] for x in self.samples.model.outputs if x.name in given}
