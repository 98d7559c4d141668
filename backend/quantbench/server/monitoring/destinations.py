"""Where alerts go, and the queue of messages on their way there."""

import re
import uuid
from contextlib import suppress
from datetime import timedelta

import httpx
from sqlalchemy import delete, select
from sqlalchemy.orm import aliased

from quantbench.errors import BadInput, QuantbenchError
from quantbench.protocol.monitoring import AddedDestination, Delivery, Destination, NewDestination
from quantbench.protocol.resources import Page
from quantbench.server.db import queries
from quantbench.server.db.engine import Database, clock
from quantbench.server.db.queries import find
from quantbench.server.db.tables import AlertRow, DeliveryRow, DestinationRow
from quantbench.server.monitoring import messages
from quantbench.server.monitoring.alerts import as_alert
from quantbench.server.queue.lifecycle import log_line
from quantbench.settings import Settings

# After each try. The first outlasts a try, so that no other server sends the same meanwhile.
PAUSES = tuple(timedelta(minutes=each) for each in (0.5, 2, 10, 30, 120, 360, 720))
_MAILBOX = re.compile(r"\w[\w.+'-]*@\w[\w-]*(\.\w[\w-]*)*", re.ASCII)


class Destinations:
    def __init__(self, database: Database, settings: Settings) -> None:
        self._database, self._settings = database, settings

    def add(self, new: NewDestination) -> AddedDestination:
        address = new.address.strip()
        if new.kind == "email":
            messages.mail_server(self._settings)
        if not (_MAILBOX.fullmatch(address) if new.kind == "email" else _is_url(address)):
            example = "team@example.com" if new.kind == "email" else "https://example.com/hook"
            raise BadInput(f"{address!r:.100} is no such address.", f"Give one such as {example}.")
        row = DestinationRow(kind=new.kind, address=address, secret=messages.new_secret())
        with self._database.writing() as session:
            row.created_at = clock(session)
            session.add(row)
            session.flush()
            secret = row.secret if row.kind == "webhook" else None
            return AddedDestination(**dict(_as_destination(row)), secret=secret)

    def remove(self, destination_id: int) -> None:
        with self._database.writing() as session:
            find(session, DestinationRow, destination_id)
            session.execute(delete(DestinationRow).filter_by(id=destination_id))

    def listed(self, cursor: int | None, limit: int) -> Page[Destination]:
        with self._database.reading() as session:
            return queries.page(
                session, DestinationRow, select(DestinationRow), _as_destination, cursor, limit
            )

    def deliveries(self, cursor: int | None, limit: int) -> Page[Delivery]:
        with self._database.reading() as session:
            return queries.page(
                session, DeliveryRow, select(DeliveryRow), _as_delivery, cursor, limit
            )

    def send_test(self, destination_id: int) -> None:
        with self._database.reading() as session:
            row = find(session, DestinationRow, destination_id)
        words = "This is a test.", "Alerts from quantbench will arrive here."
        try:
            self._send(messages.Message(f"test-{uuid.uuid4().hex}", "test", *words, {}), row)
        except QuantbenchError as error:  # the address is at fault, and not this server
            raise BadInput(error.cause, error.remedy) from error

    def deliver_due(self) -> None:
        """Each at least once, and to each destination in order."""
        earlier = aliased(DeliveryRow)
        is_behind = (
            select(earlier.id)
            .filter_by(
                state="pending",
                alert_id=DeliveryRow.alert_id,
                destination_id=DeliveryRow.destination_id,
            )
            .where(earlier.id < DeliveryRow.id)
        )
        with self._database.reading() as session:
            due = select(DeliveryRow.id).filter_by(state="pending").order_by(DeliveryRow.id)
            ids = session.scalars(
                due.where(DeliveryRow.due_at <= clock(session), ~is_behind.exists())
            ).all()
        for delivery_id in ids:
            self._deliver(delivery_id)

    def _deliver(self, delivery_id: int) -> None:
        with self._database.writing() as session:
            row, now = session.get(DeliveryRow, delivery_id, with_for_update=True), clock(session)
            if row is None or row.state != "pending" or row.due_at > now:
                return
            row.due_at = now + PAUSES[min(row.attempts, len(PAUSES) - 1)]
            row.attempts += 1
            alert = as_alert(session.get_one(AlertRow, row.alert_id))
            message = messages.message_on(alert, row.event, self._settings)
            session.expunge(destination := session.get_one(DestinationRow, row.destination_id))
        failure = None
        try:
            self._send(message, destination)
        except QuantbenchError as error:
            failure = error.cause
        with self._database.writing() as session:
            if row := session.get(DeliveryRow, delivery_id, with_for_update=True):
                row.log += log_line(failure or "Delivered.", clock(session))
                if not failure or row.attempts > len(PAUSES):
                    row.state = "failed" if failure else "delivered"

    def _send(self, message: messages.Message, to: DestinationRow) -> None:
        if to.kind == "email":
            messages.mail(message, to.address, self._settings)
        else:
            messages.post(message, to.address, to.secret, for_slack=to.kind == "slack")


def _is_url(address: str) -> bool:
    with suppress(httpx.InvalidURL, UnicodeError):
        url = httpx.URL(address)
        return url.scheme in ("http", "https") and bool(url.host) and (url.port or 0) < 2**16
    return False


def _as_destination(row: DestinationRow) -> Destination:
    return Destination.model_validate(row, from_attributes=True)


def _as_delivery(row: DeliveryRow) -> Delivery:
    return Delivery.model_validate(row, from_attributes=True)
