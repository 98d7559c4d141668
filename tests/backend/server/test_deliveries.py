"""Alerts reach a real webhook and a real mail server."""

import base64
import email.policy
import hmac
import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from aiosmtpd.controller import Controller
from sqlalchemy import update

from benchmarks.harness.receivers import webhook_receiver
from quantbench.errors import BadInput
from quantbench.protocol.monitoring import NewDestination
from quantbench.server.db.tables import DeliveryRow
from quantbench.server.monitoring.destinations import PAUSES
from quantbench_cli.service.startup import open_installation
from tests.backend.server.bench import LONG_AGO, Bench
from tests.backend.server.nights import Nights
from tests.e2e.service.backends import free_ports

NAME = "<!channel> réseau & co"


@pytest.fixture
def receiver():
    with webhook_receiver() as receiver:
        yield receiver


def alerted(bench, **destination):
    added = bench.service.destinations.add(NewDestination(**destination))
    nights = Nights(bench, NAME)
    nights.run(), nights.upload(12), nights.run()
    return nights, added


def try_again(bench):
    with bench.installation.database.writing() as session:
        session.execute(update(DeliveryRow).values(due_at=LONG_AGO))
    bench.service.destinations.deliver_due()


def test_a_webhook_is_signed_retried_and_told_in_order(bench, receiver):
    nights, added = alerted(bench, address=receiver.url)
    nights.upload(10), nights.run()
    receiver.status, destinations = 503, bench.service.destinations
    with ThreadPoolExecutor(3) as servers:
        list(servers.map(lambda _: destinations.deliver_due(), range(3)))
    assert len(receiver.received) == 1

    receiver.status = 200
    try_again(bench), try_again(bench), try_again(bench)

    types = [json.loads(body)["type"] for _, body in receiver.received]
    assert types == ["alert.raised", "alert.raised", "alert.resolved"]
    assert len({headers["webhook-id"] for headers, _ in receiver.received}) == 2
    headers, body = receiver.received[0]
    signed = f"{headers['webhook-id']}.{headers['webhook-timestamp']}.".encode() + body
    signature = hmac.digest(base64.b64decode(added.secret.removeprefix("whsec_")), signed, "sha256")
    assert headers["webhook-signature"] == f"v1,{base64.b64encode(signature).decode()}"
    raised = destinations.deliveries(None, 5).items[-1]
    assert [line[20:] for line in raised.log.splitlines()] == ["It answered 503.", "Delivered."]


@pytest.mark.parametrize("stack", ["embedded"], indirect=True)
def test_slack_gets_only_escaped_text_and_a_dead_address_is_given_up(bench, receiver):
    alerted(bench, kind="slack", address=receiver.url)
    receiver.status = 404
    for _ in range(len(PAUSES) + 3):
        try_again(bench)

    (delivery,) = bench.service.destinations.deliveries(None, 5).items
    assert (delivery.state, len(receiver.received)) == ("failed", len(PAUSES) + 1)
    assert "secret-path" not in delivery.log
    ((key, text),) = json.loads(receiver.received[0][1]).items()
    assert key == "text"
    assert text.startswith("Version 2 of &lt;!channel&gt; réseau &amp; co is 20% slower.")


def test_an_email_says_it_all_and_links_to_the_page(embedded, request):
    class Mailbox:
        async def handle_DATA(self, _server, _session, envelope):  # noqa: N802
            letters.append(envelope)
            return "250 OK"

    letters, (port,) = [], free_ports(1)
    (server := Controller(Mailbox(), "127.0.0.1", port)).start()
    request.addfinalizer(server.stop)
    embedded.values |= {
        "smtp_url": f"smtp://127.0.0.1:{port}",
        "public_url": "https://lab.example/",
    }
    with open_installation(embedded.settings) as installation:
        alerted(
            bench := Bench(installation, embedded.folder), kind="email", address="team@lab.example"
        )
        with pytest.raises(BadInput, match="no such address"):
            bench.service.destinations.add(NewDestination(kind="email", address="a@b\r\nBcc: c@d"))
        bench.service.destinations.deliver_due()

    (envelope,) = letters
    letter = email.message_from_bytes(envelope.content, policy=email.policy.default)
    assert envelope.rcpt_tos == ["team@lab.example"]
    assert letter["Subject"] == f"[quantbench] Version 2 of {NAME} is 20% slower."
    assert "- model version 1 → 2" in letter.get_content()
    assert "https://lab.example/schedules/1" in letter.get_content()


@pytest.mark.parametrize("stack", ["embedded"], indirect=True)
def test_a_destination_that_cannot_work_is_refused(bench):
    for kind, address, why in (
        ("email", "a@b", "QUANTBENCH_SMTP_URL"),
        ("webhook", "file:///x", "https://"),
        ("slack", "http://", "https://"),
    ):
        with pytest.raises(BadInput, match=why):
            bench.service.destinations.add(NewDestination(kind=kind, address=address))
