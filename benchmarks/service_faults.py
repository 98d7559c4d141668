"""200 jobs under 50 random faults: is any lost or recorded twice, or any file damaged?

python -m benchmarks.service_faults embedded|fleet [SEED]
"""

import sys
import tempfile
from pathlib import Path

from benchmarks.common import print_table
from tests.e2e.service.chaos import JOBS_IN_A_RUN, run_under_faults


def main(kind: str, seed: str = "0") -> None:
    with tempfile.TemporaryDirectory() as folder:
        audit = run_under_faults(
            kind, Path(folder), runs=200 // JOBS_IN_A_RUN, faults=50, seed=int(seed), long_outage=60
        )
    figures = dict(vars(audit))
    print_table(["Fault", "Times"], sorted(figures.pop("faults").items()))
    print_table(list(figures), [list(figures.values())])
    sys.exit(bool(audit.lost or audit.recorded_twice or audit.damaged_files))


if __name__ == "__main__":
    main(*sys.argv[1:])
