"""Searching, sorting and annotating runs, and estimating the next one."""

from datetime import timedelta

import pytest
from alembic import command
from sqlalchemy import select, update

from quantbench.errors import Forbidden, NotFound
from quantbench.planning.dag import Concluded, Outcome
from quantbench.protocol.resources import Caller, RunQuery
from quantbench.schema.assets import Manifest
from quantbench.schema.evidence import Built, Measured
from quantbench.schema.options.tags import Annotations, Tags
from quantbench.schema.spec_reader import parse_spec
from quantbench.server.db.tables import JobRow, RunRow
from quantbench_migrations.migrate import migrating
from tests.backend.server.bench import LONG_AGO
from tests.backend.server.nights import Nights
from tests.frontend.results import changed, failed, result, untimed, variant

PLAIN = parse_spec({"variants": []})


def finish(bench, model, int8_ms=None, *others, **labels):
    run = bench.service.runs.start(PLAIN, bench.add_model(model).id, tags=Tags(labels=labels)).id
    if int8_ms:
        made = Concluded(result=result(variant("fp32", 10), variant("int8", int8_ms), *others))
        for title, output in [("Measure on onnxruntime-cpu", Measured()), ("Conclude", made)]:
            bench.leases.finish(bench.claim(run, title), Outcome(output=output))
    return run


def listed(bench, **wanted):
    """Two at a time."""
    ids, cursor = [], None
    while True:
        page = bench.service.runs.listed(RunQuery(limit=2, cursor=cursor, **wanted))
        ids += [each.id for each in page.items]
        if (cursor := page.next) is None:
            return ids


def test_runs_are_searched_filtered_and_sorted_across_pages(bench):
    finish(bench, "b_net", 5, team="vision")
    finish(bench, "a 100%", 2, team="vision 2")
    finish(bench, "Cnet", None, steam="Équipe")
    finish(bench, "b_net", 5)
    finish(bench, "bxnet", 8)
    bench.service.runs.annotate(5, Annotations(note="Slow\non\tteam=vision\tMonday"))

    assert listed(bench, sort="oldest") == [1, 2, 3, 4, 5]
    assert listed(bench, sort="speedup") == [2, 4, 1, 5, 3]
    assert listed(bench, sort="model") == [2, 4, 1, 5, 3]
    assert listed(bench, sort="speedup", q="NET int8") == [4, 1, 5]
    assert [listed(bench, q=x) for x in ("b_", "%", "équipe", "monday slow")] == [
        *([4, 1], [2], [3], [5])
    ]
    assert [listed(bench, label=[x]) for x in ("team=vision", "team", "tea")] == [[1], [2, 1], []]
    assert listed(bench, status=["queued", "failed"]) == [3]
    assert [each.name for each in bench.service.uploads.models(q="CNET").items] == ["Cnet"]
    with pytest.raises(NotFound, match="run 9, which is gone"):
        bench.service.runs.listed(RunQuery(sort="model", cursor=9))


def test_a_run_is_found_by_what_its_row_shows(bench):
    for number in range(11):
        finish(bench, "Thin", team="vision" if number == 1 else "audio")
    tags = Tags(commit="AB12cd", labels={"confirms run": "2"})
    bench.service.runs.cancel(
        bench.service.runs.start(PLAIN, bench.add_model("wide").id, tags=tags).id
    )

    found = {
        "team: vision": [2],
        "Team:Vision": [2],
        "run 1": [12, 1],  # the newest has both words in its label and commit
        "run 10": [10],
        "#3": [3],
        "thin v1": [1],
        "Thin V10 · run 10": [10],
        "commit ab12": [12],
        "cancelled": [12],
        "run 99999999999": [],
    }
    assert {words: listed(bench, q=words) for words in found} == found
    assert [each.id for each in bench.service.uploads.models(q="thin v1").items] == [1]


def test_schedules_and_alerts_are_searched_in_any_case_and_with_no_wildcards(bench):
    for name in ("Équipe_1", "équipe 1%\\"):
        nights = Nights(bench, name)
        nights.failure = "It broke."
        nights.run()

    found = {"ÉQUIPE nightly": [2, 1], "e_1": [1], "%": [2], "\\": [2], "'; --": []}
    for words, ids in found.items():
        assert [each.id for each in bench.service.schedules.listed(None, 9, words).items] == ids
        assert [each.id for each in bench.service.alerts.listed(None, 9, q=words).items] == ids


def test_failed_variants_and_failures_are_listed_and_found(bench):
    partly = variant("sparse", 5)
    partly = changed(partly, measurements=(changed(untimed("It broke."), status="failed"),))
    finish(bench, "net", 4, failed("fp16", "It broke."), partly), finish(bench, "net", 4)
    nights = Nights(bench)
    nights.failure = "Out of memory."
    nights.run()

    runs = bench.service.runs.listed().items
    assert [each.failed_variants for each in runs] == [(), (), ("fp16", "sparse")]
    found = {"failed": [3, 1], "failed SPARSE": [1], "out of memory": [3], "[": []}
    assert {words: listed(bench, q=words) for words in found} == found


def test_labels_and_a_note_change_apart_and_only_for_the_owner(bench):
    run = finish(bench, "net", 5, old="1")
    bench.service.runs.annotate(run, Annotations(note="Kept."))
    changed = bench.service.runs.annotate(run, Annotations(labels={"new": "2"}))

    assert (changed.note, changed.labels) == ("Kept.", {"new": "2"})
    assert bench.service.runs.result(run).labels == {"new": "2"}
    assert (listed(bench, label=["old"]), listed(bench, label=["new"], q="kept")) == ([], [run])
    with pytest.raises(Forbidden):
        bench.service.runs.annotate(run, Annotations(note=""), Caller(name="bob", role="member"))


def test_the_migration_fills_in_what_older_runs_are_found_and_sorted_by(bench):
    finish(bench, "net", 4, Team="É"), finish(bench, "net")
    database, derived = bench.installation.database, select(RunRow.keywords, RunRow.speedup)
    with migrating(database.url) as config:
        for column in ("note", "keywords", "speedup"):
            config.attributes["connection"].exec_driver_sql(f"ALTER TABLE runs DROP {column}")
        command.stamp(config, "0004")
        command.upgrade(config, "0005")

    with database.reading() as session:
        rows = session.execute(derived.order_by(RunRow.id)).all()
    assert rows == [("\tteam=é\t", 2.5), ("\t", None)]


def test_an_estimate_learns_from_earlier_runs_and_grows_with_the_work(bench):
    def middle(spec, name):
        guess = bench.service.runs.estimate(spec, 0, name)
        return guess.basis, round((guess.low_seconds * guess.high_seconds) ** 0.5)

    assert middle(PLAIN, "net")[0] == "rule"
    finish(bench, "net", 5)
    with bench.installation.database.writing() as session:
        times = {"started_at": LONG_AGO, "ended_at": LONG_AGO + timedelta(seconds=100)}
        session.execute(update(JobRow).values(times))

    assert (middle(PLAIN, "net"), middle(PLAIN, "other")) == (("model", 100), ("server", 100))
    twice = parse_spec({"variants": [], "runtimes": ["onnxruntime-cpu", "openvino-cpu"]})
    assert middle(twice, "net") == ("model", 200)


def test_a_build_from_the_cache_teaches_an_estimate_nothing(bench):
    spec, draft = parse_spec({"variants": ["int8"]}), Manifest(entry="x", files={})

    def after_a_run(seconds, from_cache):
        run = bench.service.runs.start(spec, bench.add_model().id).id
        made = Built(draft=draft, steps=(), from_cache=from_cache)
        bench.leases.finish(bench.claim(run, "Build int8"), Outcome(output=made))
        with bench.installation.database.writing() as session:
            times = {"started_at": LONG_AGO, "ended_at": LONG_AGO + timedelta(seconds=seconds)}
            session.execute(update(JobRow).filter_by(run_id=run).values(times))
            session.execute(update(RunRow).values(status="succeeded"))
        return bench.service.runs.estimate(spec, 0, "net")

    built = after_a_run(1000, from_cache=False)

    assert built.low_seconds < 1000 < built.high_seconds
    assert after_a_run(1, from_cache=True) == built
