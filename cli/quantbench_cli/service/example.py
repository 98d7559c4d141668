"""The built-in example, queued so that a new installation has something to show."""

import sys
from pathlib import Path
from threading import Event

from quantbench.errors import QuantbenchError
from quantbench.protocol.resources import RunQuery
from quantbench.schema.spec import Spec, Timing
from quantbench.server.service import Service
from quantbench.server.uploads import Received
from quantbench_frontend.pages.home import Example
from quantbench_workers.process import progress
from quantbench_workers.process.child import Child

NAME = "example-digits"
_SPEC = Spec(timing=Timing(seconds=2))  # thousands of calls of so small a model


class _Stopping(Exception):
    pass


def offer_example(service: Service, url: str, stopping: Event, shown: Example) -> None:
    """Say where the example's run is, having queued one if there is none."""
    earlier = service.runs.listed(RunQuery(limit=1, model_name=NAME)).items
    try:
        with progress.listening(shown.report):
            run_id = earlier[0].id if earlier else _queue_example(service, stopping)
    except _Stopping:
        return
    except QuantbenchError as error:
        shown.failure = str(error)
        print(f"The example could not be made. {error}", file=sys.stderr)
    else:
        print(f"The example is at {url}/runs/{run_id}", file=sys.stderr)
    finally:
        shown.progress = None


def _queue_example(service: Service, stopping: Event) -> int:
    def leave_if_stopping() -> None:
        if stopping.is_set():
            raise _Stopping

    print("Training the example's model…", file=sys.stderr)
    progress.report("Loading the digits")
    with service.uploads.temporary_folder() as folder:
        with Child(on_tick=leave_if_stopping) as child:
            child.call(_write_example, folder)

        def received(filename: str, name: str) -> Received:
            return Received(folder / filename, name, filename)

        progress.report("Checking the model and its samples")
        model = service.uploads.add_model(received("model.onnx", NAME))
        data = service.uploads.add_dataset(received("evaluation.npz", f"{NAME}-evaluation"))
        calibration = service.uploads.add_dataset(
            received("calibration.npz", f"{NAME}-calibration")
        )
    return service.runs.start(_SPEC, model.id, data.id, calibration.id).id


def _write_example(folder: Path) -> None:
    # Imported in the child, so that the server loads neither scikit-learn nor onnx.
    from quantbench_workers.example import write_example

    write_example(folder)
