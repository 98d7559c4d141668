"""What the fork server loads once, for all its children. It is no vendor's runtime."""

import scipy.special

from quantbench.analysis import conclude
from quantbench.planning.dag import Outcome
from quantbench.protocol.progress import Progress
from quantbench.schema.assets import Manifest
from quantbench.schema.evidence import Built, Score
from quantbench.schema.result import StepReport
from quantbench.schema.spec import Spec
from quantbench_workers.cache import source_digest
from quantbench_workers.compress import build
from quantbench_workers.compress.draft import Plans
from quantbench_workers.data.checks import detect
from quantbench_workers.jobs import execute, inspector
from quantbench_workers.measure import job
from quantbench_workers.models import check
from quantbench_workers.process.child import Reply
from quantbench_workers.runtimes.forms import Form

__all__ = ["build", "check", "conclude", "detect", "execute", "inspector", "job", "scipy"]

source_digest()  # of the code that is loaded, which an upgrade may replace on disk
for record in (Outcome, Reply, Progress, Built, Score, Manifest, StepReport, Form, Plans, Spec):
    record.model_rebuild()
