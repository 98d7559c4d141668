"""Try a user's own metric on fp32, so that a mistake in it does not wait for all the builds."""

from contextlib import suppress

from quantbench.errors import BadInput, Unsupported
from quantbench.planning.request import RunRequest
from quantbench_workers.workspace import Workspace

_FEW_SAMPLES = 16


def try_metric(request: RunRequest, workspace: Workspace) -> None:
    """Raise what scoring would. A model that needs another runtime is left to the run."""
    # Imported here, in the child, since the call that names this function needs none of it.
    from quantbench_workers.data.samples import Samples
    from quantbench_workers.data.splits import scoring_samples
    from quantbench_workers.devices.cpu import usable_cores
    from quantbench_workers.runtimes.onnxruntime.session import Session
    from quantbench_workers.scoring.scorer import Scorer

    def score(samples: Samples) -> None:
        scorer = Scorer(samples)
        for batch in samples.batches():
            outputs = session.run_all(batch.feeds)
            scorer.add(batch, outputs, outputs)
        scorer.score(samples.count)

    samples = scoring_samples(request, workspace)
    path = workspace.store.checkout(request.model.manifest, workspace.new_folder())
    with suppress(Unsupported):
        session = Session(path, usable_cores(), {})
        try:
            score(samples.split(_FEW_SAMPLES, request.spec.seed)[0])
        except BadInput:  # a few may lack a class that it needs
            score(samples)
