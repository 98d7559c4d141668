"""What the fork server loads once, for all its children. It is no vendor's runtime."""

from quantbench.analysis import conclude
from quantbench.planning.dag import Outcome
from quantbench_workers.cache import source_digest
from quantbench_workers.compress import build
from quantbench_workers.data.checks import detect
from quantbench_workers.jobs import execute, inspector
from quantbench_workers.measure import job
from quantbench_workers.models import check
from quantbench_workers.process.child import Reply

__all__ = ["build", "check", "conclude", "detect", "execute", "inspector", "job"]

source_digest()  # of the code that is loaded, which an upgrade may replace on disk
Outcome.model_rebuild()
Reply.model_rebuild()
