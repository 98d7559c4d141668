from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from datetime import UTC, datetime, timedelta, timezone
from multiprocessing import get_context
from pathlib import Path

import pytest
from alembic import command
from alembic.script import ScriptDirectory
from sqlalchemy import inspect, select, text

from quantbench.errors import Unsupported
from quantbench.server.db.engine import Database, clock, database_url
from quantbench.server.db.tables import WorkerRow
from quantbench_migrations.migrate import migrating, upgrade
from tests.backend.server.nights import Nights
from tests.backend.server.test_finding_runs import finish
from tests.frontend.results import changed, failed, untimed, variant


@pytest.fixture
def url(stack):
    stack.settings.home.mkdir()
    return database_url(stack.settings)


def test_an_upgraded_empty_database_equals_the_tables(url):
    upgrade(url)

    with migrating(url) as config:
        command.check(config)  # raises if there is any difference
        assert len(ScriptDirectory.from_config(config).get_heads()) == 1


def test_several_processes_may_migrate_at_once(url):
    context = get_context("spawn")
    together = context.Barrier(3)
    with ProcessPoolExecutor(3, context, initializer=together.wait) as pool:
        list(pool.map(upgrade, [url] * 3))

    with closing(Database(url)) as database, database.reading() as session:
        assert session.scalar(text("SELECT count(*) FROM alembic_version")) == 1


def test_a_failed_migration_leaves_nothing_behind(url):
    def fail_after_the_last_step():
        with migrating(url) as config:
            command.upgrade(config, "head")
            raise RuntimeError

    with pytest.raises(RuntimeError):
        fail_after_the_last_step()

    with closing(Database(url)) as database, database.reading() as session:
        assert inspect(session.connection()).get_table_names() == []


def test_a_database_from_a_newer_release_is_refused(url):
    upgrade(url)
    with closing(Database(url)) as database, database.writing() as session:
        session.execute(text("UPDATE alembic_version SET version_num = '9999'"))

    with pytest.raises(Unsupported, match=r"revision 9999.*Upgrade quantbench"):
        upgrade(url)


def test_revision_8_is_undone_and_then_finds_the_failed_variants_of_older_runs(bench):
    def stored():
        return bench.service.runs.listed().items, bench.service.schedules.get(nights.id)

    nights = Nights(bench)
    nights.run()
    partly = changed(untimed("It broke."), status="failed")
    partly = changed(variant("sparse", 5), measurements=(partly,))
    finish(bench, "net", 4, failed("fp16", "It broke."), partly), finish(bench, "net")
    before, url = stored(), bench.installation.database.url

    with migrating(url) as config:
        command.downgrade(config, "0007")
        tables = inspect(config.attributes["connection"])
        assert "failed_variants" not in {each["name"] for each in tables.get_columns("runs")}
        assert "idempotency_key" not in {each["name"] for each in tables.get_columns("schedules")}
    upgrade(url)

    assert stored() == before
    assert [each.failed_variants for each in before[0]] == [(), ("fp16", "sparse"), ()]
    with migrating(url) as config:
        command.check(config)


def test_times_come_back_in_utc(bench):
    noon_in_delhi = datetime(2030, 1, 1, 12, tzinfo=timezone(timedelta(hours=5.5)))
    times = {"started_at": noon_in_delhi, "heartbeat_at": noon_in_delhi}
    with bench.installation.database.writing() as session:
        session.add(WorkerRow(name="w", device="cpu", runtimes={}, **times))

    with bench.installation.database.reading() as session:
        stored = session.scalar(select(WorkerRow.started_at))
        assert stored.isoformat() == "2030-01-01T06:30:00+00:00"
        assert abs(clock(session) - datetime.now(UTC)) < timedelta(minutes=1)


def test_the_alembic_folder_is_no_package_since_it_would_hide_the_library():
    folder = Path(__file__).parents[2] / "alembic"

    assert folder.is_dir()
    assert not (folder / "__init__.py").exists()
