"""The search, and a tuner whose candidates crash, hang and lie."""

import math
from itertools import islice
from random import Random

from hypothesis import given
from hypothesis import strategies as st

from quantbench.planning.dag import Job, Outcome, tuning_slice
from quantbench.schema.kernel_tuning import BUCKETS, KernelTrial
from quantbench.schema.spec_reader import parse_spec
from quantbench_cli.local.kernel_tuning import LocalTuning
from quantbench_cli.local.runner import local_workspace, read_request
from quantbench_workers.kernel_tuning import slice as slices
from quantbench_workers.kernel_tuning import trials, tuner_process
from quantbench_workers.kernel_tuning.extract import extract_tasks
from quantbench_workers.kernel_tuning.search import Search
from quantbench_workers.kernel_tuning.sketch import Knob, Sketch
from quantbench_workers.process import progress
from tests.builders import Net
from tests.workers.kernel_tuning.faulty_builder import FaultyBuilderRunner
from tests.workers.runtimes.loading import saved

EVERY_BUCKET = range(BUCKETS)


def tile(size, parts=4):
    return Knob(kind="tile", size=size, parts=parts, most_innermost=64)


def tried(candidate, ms):
    return KernelTrial(key=candidate.key, ms=ms, **candidate._asdict())


def synthetic_ms(decisions):
    """Least for innermost tiles of 8 by 16."""
    return 1 + sum(
        abs(math.log2(x[-1] / best)) for x, best in zip(decisions, (8, 16), strict=False)
    )


@given(st.integers(1, 5000), st.integers(1, 5000), st.integers(2, 5), st.randoms())
def test_tiles_always_cover_their_loop_exactly(size, other_size, parts, rng):
    knob, foreign = tile(size, parts), tile(other_size, parts).any_value(rng)
    value = knob.any_value(rng)

    for factors in (value, knob.changed(value, rng), knob.fitted(foreign)):
        assert (len(factors), math.prod(factors)) == (parts, size)
        assert factors[-1] <= 64
    assert knob.fitted(value) == value


def test_slices_with_other_buckets_try_a_whole_space_and_nothing_twice():
    sketches = [Sketch(name="a-1", knobs=(tile(12, 2), Knob(kind="choice", size=3)))]
    halves = [Search([], range(start, BUCKETS, 2), learns=True) for start in (0, 1)]
    first, second = (list(x.candidates("task", sketches, Random(0))) for x in halves)

    assert len(first + second) == len({*first, *second}) == 6 * 3
    assert halves[0].has_untried("task", sketches, Random(0))
    later = Search([tried(each, 1) for each in first + second], EVERY_BUCKET, learns=True)
    assert not later.has_untried("task", sketches, Random(0))


def test_what_one_task_taught_makes_a_siblings_first_candidates_better_than_chance():
    def sketch(name, size):
        return [Sketch(name=name, knobs=(tile(size), tile(2 * size), tile(36)))]

    def first_on_the_sibling(learns):
        search, rng = Search([], EVERY_BUCKET, learns=learns), Random(0)
        for _ in range(8):
            for each in list(islice(search.candidates("one", sketch("a-1", 128), rng), 8)):
                search.learn(tried(each, synthetic_ms(each.decisions)))
        first = islice(search.candidates("other", sketch("a-2", 448), rng), 16)
        return sum(synthetic_ms(each.decisions) for each in first) / 16

    assert first_on_the_sibling(learns=True) < first_on_the_sibling(learns=False) / 2


def test_a_candidate_that_crashes_hangs_or_lies_costs_one_trial(
    tmp_path, monkeypatch, pytestconfig
):
    net = Net()
    model = saved(net.model(net.linear(net.input("x", 16, 32), 32, 32)), tmp_path)
    spec = parse_spec({"variants": [], "sweep": {"batch_sizes": [16]}, "tune": {"trials": 10}})
    with local_workspace() as workspace:
        request = read_request(spec, model, None, None, workspace)
        survey = extract_tasks("tvm-cpu", request, {}, workspace)
        monkeypatch.setenv("PYTHONPATH", str(pytestconfig.rootpath), prepend=":")
        for module in (tuner_process, trials):
            monkeypatch.setattr(module, "BuilderRunner", FaultyBuilderRunner)
        monkeypatch.setattr(trials, "RUN_SECONDS", 3)
        monkeypatch.setattr(slices, "usable_cores", lambda: 1)
        tuning = LocalTuning("tvm-cpu", spec.tune, survey, tmp_path)
        job = tuning.start(tuning_slice("tvm-cpu", survey, 1))
        outcomes = {Job(kind="survey", subject="tvm-cpu").key: Outcome(output=survey)}
        with progress.listening(tuning.note):
            slices.tune_slice(job, request, outcomes, workspace, tuning.history())

    made = tuning.history().own
    *crashed, hung, lied = (each.failure for each in made if each.ms is None)
    assert ["SIGSEGV" in each for each in crashed] == [True, True]
    assert (hung, lied) == ("It was stopped after 3 s.", "It gave other outputs.")
    assert len({each.key for each in made}) == len(made) == 10

    # The file outlasts the command, and a line that a crash left unfinished.
    [file] = (tmp_path / "tuning").iterdir()
    file.write_text(file.read_text()[:-20])
    assert LocalTuning("tvm-cpu", None, survey, tmp_path).history().earlier == made[:-1]
    elsewhere = survey.model_copy(update={"machine": "another"})
    assert LocalTuning("tvm-cpu", None, elsewhere, tmp_path).history().earlier == ()
