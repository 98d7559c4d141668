"""Schedules and alerts, from the client."""

import pytest

from quantbench import Client, QuantbenchError, Spec
from quantbench_cli.service.startup import open_installation
from tests.backend.server.bench import Bench
from tests.backend.server.nights import Nights
from tests.e2e.service.in_process import serving


@pytest.fixture
def nights(embedded):
    with open_installation(embedded.settings) as installation:
        yield Nights(Bench(installation, embedded.folder), "net")


@pytest.fixture
def client(nights):
    with serving(nights.service) as url, Client(url) as client:
        yield client


def test_a_schedule_is_added_changed_triggered_and_deleted(client):
    spec = Spec.model_validate({"variants": ["int8"]})
    made = client.add_schedule("mine", "net", "@weekly", timezone="Europe/Berlin", spec=spec)
    paused = client.change_schedule(made.id, paused=True, threshold_percent=8)

    assert (made.model_name, made.timezone, bool(made.next_times)) == ("net", "Europe/Berlin", True)
    assert (paused.threshold_percent, paused.next_times, paused.spec) == (8, (), made.spec)
    assert list(client.schedules(search="mine")) == [client.schedule(made.id)] == [paused]
    assert client.run(client.trigger_schedule(made.id)).schedule_id == made.id
    with pytest.raises(QuantbenchError, match="pased"):
        client.change_schedule(made.id, pased=False)
    client.delete_schedule(made.id)
    assert list(client.schedules(search="mine")) == []


def test_an_alert_is_found_acknowledged_and_accepted(client, nights):
    nights.run(2), nights.upload(12.5), nights.run()

    [alert] = client.alerts(state="open", schedule_id=nights.id)

    assert "is 25% slower" in alert.message
    assert alert.run_id in [each.run_id for each in client.schedule_history(nights.id)]
    assert client.acknowledge_alert(alert.id).state == "acknowledged"
    assert list(client.alerts(state=["open"])) == []
    assert client.accept_alert(alert.id) == client.alert(alert.id)
    assert [each.state for each in client.alerts()] == ["accepted"]
