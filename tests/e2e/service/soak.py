"""The tests of faults and load, at a length that the suite has no time for.

python -m tests.e2e.service.soak faults|workers|fuzz embedded|fleet
python -m tests.e2e.service.soak faults embedded|fleet SEED JOBS    with a fault to four jobs

The faults: workers killed, frozen, stopped or cut off; jobs and the server killed; a full disk; the
broker flushed or restarted; the database and the store away, each once for a minute; files damaged
in the store, the caches and a backup; and a store or a backup given to another database. The
workers are real. Their jobs sleep and pass small files, and a job's figure is the hash of its
input.
"""

import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from statistics import mean

from benchmarks.common import print_table
from benchmarks.harness.stacks import Stack, open_stack
from quantbench_cli.service.startup import open_installation
from tests.backend.server.bench import Bench
from tests.e2e.service import load
from tests.e2e.service.chaos import JOBS_IN_A_RUN, run_under_faults


def new_stack(kind: str, cleanup: ExitStack) -> tuple[Stack, Bench]:
    folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
    stack = cleanup.enter_context(open_stack(kind, folder, show_logs=False))
    return stack, Bench(cleanup.enter_context(open_installation(stack.settings)), folder)


def faults(kind: str, cleanup: ExitStack, seed: str = "0", jobs: str = "200") -> None:
    """200 jobs under 50 random faults: is anything lost, or anything wrong handed over?"""
    folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
    runs, count = int(jobs) // JOBS_IN_A_RUN, int(jobs) // 4
    audit = run_under_faults(kind, folder, runs=runs, faults=count, seed=int(seed), long_outage=60)
    figures = dict(vars(audit))
    print_table(["Fault", "Times"], sorted(figures.pop("faults").items()))
    figures |= vars(figures.pop("harm"))
    print_table(["Figure", "Count"], list(figures.items()))
    sys.exit(bool(audit.lost or audit.recorded_twice or audit.harm.total))


def workers(kind: str, cleanup: ExitStack) -> None:
    stack, bench = new_stack(kind, cleanup)
    stack.start_server("--workers=0")
    shares = load.busy_shares(stack, bench, workers=50, seconds=5, each=24)
    row = [len(shares), f"{mean(shares):.1%}", f"{min(shares):.1%}"]
    print_table(["Workers", "Busy", "The least busy"], [row])


def fuzz(kind: str, cleanup: ExitStack) -> None:
    stack, bench = new_stack(kind, cleanup)
    load.add_finished_runs(bench, 20)
    found = load.fuzz(stack, stack.folder, "--max-examples=50", "--max-time=150")
    print(found.stdout)
    sys.exit(found.returncode)


if __name__ == "__main__":
    soak = {each.__name__: each for each in (faults, workers, fuzz)}[sys.argv[1]]
    with ExitStack() as cleanup:
        soak(sys.argv[2], cleanup, *sys.argv[3:])
