"""serve --example"""

from importlib.util import find_spec

import httpx

from tests.support import missing


def test_the_example_is_queued_once_and_does_not_delay_the_server(embedded):
    if not (find_spec("torch") and find_spec("sklearn")):
        missing("the 'example' extra")

    def runs(server):
        return httpx.get(f"{server.url}/api/v1/runs", trust_env=False).json()["items"]

    first = embedded.start_server("--workers=0", "--example")
    assert runs(first) == []
    first.wait_to_say("The example (is|could)", seconds=200)  # it trains a network
    assert f"{first.url}/runs/1" in first.log
    first.stop()

    second = embedded.start_server("--workers=0", "--example")
    second.wait_to_say("/runs/1")
    assert [(run["model_name"], run["status"]) for run in runs(second)] == [
        ("example-digits", "queued")
    ]
