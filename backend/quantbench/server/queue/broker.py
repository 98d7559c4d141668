"""The Celery broker. It only wakes workers: a message is a job's id, and may be lost or doubled."""

import fcntl
from collections.abc import Iterable
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, urlencode

from celery import Celery
from kombu.exceptions import OperationalError
from kombu.transport.sqlalchemy import Transport as SqlTransport
from sqlalchemy import URL, make_url, text
from sqlalchemy.exc import SQLAlchemyError

from quantbench.errors import BadInput, Unreachable
from quantbench.extras import how_to_add
from quantbench.server.db.engine import SQLITE_BUSY_SECONDS, Database
from quantbench.settings import Settings

TASK_NAME = "quantbench.job"
_QUEUE = "jobs"

# As a transport option, this would be passed on to SQLAlchemy, which refuses it.
SqlTransport.polling_interval = 0.25


class Broker:
    """Celery on Redis, or on an SQLite file of its own."""

    def __init__(self, settings: Settings) -> None:
        embedded = URL.create("sqlite", database=str(settings.home / "broker.db"))
        url = settings.broker_url or f"sqla+{embedded}"
        self._file: Database | None = None
        if url.startswith("sqla+sqlite:///"):
            self._file = Database(make_url(url.removeprefix("sqla+")))
            options: dict[str, Any] = {"connect_args": {"timeout": SQLITE_BUSY_SECONDS}}
        else:
            url, options = _verifying(url), _redis_options(url, settings.redis_prefix)
        self.celery = _configure_celery(url, options)
        self._declared: set[str | None] = set()

    @property
    def folder(self) -> Path | None:
        """Of an SQLite file."""
        return self._file.folder if self._file else None

    def declare(self, needs: Iterable[str | None] = (None,)) -> None:
        """Make the queues before anyone uses them: kombu's own set-up, on first use, races."""
        if self._file is None:
            return  # Redis needs none
        with Path(f"{self._file.url.database}.lock").open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            with self._file.reading() as session:
                session.connection()  # connecting switches the file to WAL, which kombu does not
            with self.celery.connection_for_write() as connection:
                for need in needs:
                    self._queue(need)(connection.default_channel).declare()
                    self._declared.add(need)

    def listen_for(self, offers: Iterable[str]) -> None:
        """In a worker: take the jobs that need one of these, and those that need nothing."""
        needs = [None, *offers]
        self.declare(needs)
        self.celery.amqp.queues.select([self._queue(need).name for need in needs])

    def send(self, job_id: int, need: str | None = None) -> None:
        try:
            if need not in self._declared:
                self.declare([need])
            queue = self._queue(need)
            self.celery.send_task(TASK_NAME, args=[job_id], queue=queue, ignore_result=True)
        except (OperationalError, SQLAlchemyError) as error:
            raise Unreachable(f"The broker cannot be reached ({error}).") from error

    def check(self) -> None:
        try:
            with self.celery.connection_for_write() as connection:
                connection.ensure_connection(max_retries=0, timeout=5)
        except (OperationalError, SQLAlchemyError) as error:
            raise Unreachable(f"The broker cannot be reached ({error}).") from error

    def forget_delivered(self) -> None:
        """The SQL transport hides a delivered message, but never deletes it."""
        if self._file:
            with self._file.writing() as session:
                session.execute(text("DELETE FROM kombu_message WHERE NOT visible"))

    def close(self) -> None:
        self.celery.close()
        if self._file:
            self._file.close()

    def _queue(self, need: str | None) -> Any:
        return self.celery.amqp.queues[f"{_QUEUE}.{need.replace(' ', '-')}" if need else _QUEUE]


def _redis_options(url: str, prefix: str) -> dict[str, Any]:
    if not url.startswith(("redis://", "rediss://")):
        raise BadInput(
            "QUANTBENCH_BROKER_URL names neither Redis nor an SQLite file.",
            "Give redis://HOST:PORT/NUMBER or sqla+sqlite:///FILE, or unset it.",
        )
    if find_spec("redis") is None:
        raise BadInput("The Redis client is not installed.", how_to_add("redis"))
    return {
        "global_keyprefix": prefix,
        "socket_connect_timeout": 5,
        "socket_timeout": 30,
        "socket_keepalive": True,
        # Redis delivers a message again if its job outlasts this. Leases recover lost jobs sooner.
        "visibility_timeout": 24 * 3600,
    }


def _verifying(url: str) -> str:
    """Unless a rediss:// URL asks for a check of the certificate, kombu makes none."""
    if not url.startswith("rediss://"):
        return url
    address, _, query = url.partition("?")
    options = {"ssl_cert_reqs": "required"} | dict(parse_qsl(query))
    wanted = options["ssl_cert_reqs"].lower().removeprefix("cert_")
    if wanted not in ("required", "optional", "none"):
        raise BadInput(
            f"In QUANTBENCH_BROKER_URL, ssl_cert_reqs cannot be '{wanted:.20}'.",
            "Give required or none, or leave it out.",
        )
    options.setdefault("ssl_check_hostname", str(wanted != "none"))
    return f"{address}?{urlencode(options | {'ssl_cert_reqs': wanted})}"


def _configure_celery(url: str, transport_options: dict[str, Any]) -> Celery:
    celery = Celery("quantbench", set_as_current=False, fixups=[])
    celery.conf.update(
        # Not `broker_url`, which another program's CELERY_BROKER_URL would override.
        broker_read_url=url,
        broker_write_url=url,
        broker_transport_options=transport_options,
        broker_connection_retry_on_startup=True,
        broker_connection_max_retries=None,
        broker_channel_error_retry=True,
        accept_content=["json"],
        task_default_queue=_QUEUE,
        task_acks_late=False,
        task_ignore_result=True,
        worker_prefetch_multiplier=1,
        worker_enable_remote_control=False,
    )
    return celery
