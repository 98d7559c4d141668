"""The command line with brief timings and few trials, and a test's server as the usual one."""

import os

from quantbench.schema.spec import Spec, Timing
from quantbench_cli import options

TRIALS = 10


def main():
    Spec.model_fields["timing"].default = Timing(seconds=0.1, loads=1)
    Spec.model_rebuild(force=True)
    options.LOCAL_SERVER = os.environ.get("MANUAL_SERVER", options.LOCAL_SERVER)
    spec_from = options.spec_from

    def with_few_trials(
        config, variants=None, runtimes=None, sizes=None, tune=None, *more, **named
    ):
        tune = tune and tune | {"trials": TRIALS}
        return spec_from(config, variants, runtimes, sizes, tune, *more, **named)

    options.spec_from = with_few_trials
    from quantbench_cli.main import main

    main()


if __name__ == "__main__":
    main()
