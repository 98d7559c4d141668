"""What travels: text is compressed, files and events are not, and HEAD is answered like GET."""

import httpx
import pytest

from quantbench.planning.dag import Concluded, Outcome
from quantbench.schema.evidence import Measured
from quantbench_cli.service.startup import open_installation
from quantbench_frontend.rendering import PLOTLY_JS
from tests.backend.server.bench import Bench
from tests.frontend.results import result, variant

WEIGHTS = bytes(300_000)
FILE, EVENTS = "/api/v1/runs/1/variants/fp32.onnx", "/api/v1/runs/2/events"


@pytest.fixture(scope="module")
def client(shared_embedded):
    """Run 1 has a result, and run 2 waits."""
    with open_installation(shared_embedded.settings) as installation:
        bench = Bench(installation, shared_embedded.folder)
        (path := shared_embedded.folder / "weights").write_bytes(WEIGHTS)
        files = {"variants/fp32.onnx": installation.artifacts.keep(path)}
        made, run = Concluded(result=result(variant("fp32", 10), files=files)), bench.start_run()
        for title, output in [("Measure on onnxruntime-cpu", Measured()), ("Conclude", made)]:
            bench.leases.finish(bench.claim(run, title), Outcome(output=output))
        bench.start_run(*(f"variant {each}" for each in range(30)))
    server = shared_embedded.start_server("--workers=0")
    with httpx.Client(base_url=server.url, timeout=60, trust_env=False) as client:
        yield client
    assert "Traceback" not in server.log


def test_plotly_is_sent_compressed_to_those_who_can_read_that(client):
    path, script = "/static/plotly/plotly.min.js", PLOTLY_JS.read_bytes()
    small, plain = client.get(path), client.get(path, headers={"Accept-Encoding": "identity"})

    assert small.content == plain.content == script
    assert small.num_bytes_downloaded < 0.4 * len(script)
    assert plain.num_bytes_downloaded == len(script)
    assert client.get(path, headers={"If-None-Match": small.headers["etag"]}).status_code == 304
    assert client.get("/runs/1").headers["content-encoding"] == "gzip"


def test_a_file_keeps_its_length_and_an_event_is_not_held_back(client):
    whole, part = client.get(FILE), client.get(FILE, headers={"Range": "bytes=100-"})

    assert whole.num_bytes_downloaded == int(whole.headers["content-length"]) == len(WEIGHTS)
    assert (part.status_code, part.content) == (206, WEIGHTS[100:])
    with client.stream("GET", EVENTS) as events:
        assert "content-encoding" not in events.headers
        assert '"status":"queued"' in next(events.iter_lines())


def test_head_is_answered_wherever_get_is(client):
    def described(response):
        names = ("content-type", "content-length", "content-encoding", "content-disposition")
        return response.status_code, [response.headers.get(name) for name in names]

    # First, since a stream that did not end would hold up this connection's next request.
    assert client.head(EVENTS).headers["content-type"].startswith("text/event-stream")
    pages = ("/healthz", "/login", "/static/base.css", "/runs/1/result.csv", "/nothing")
    for path in (*pages, "/api/v1/runs", "/api/v1/runs/9", "/openapi.json", FILE):
        assert described(client.head(path)) == described(client.get(path)), path
    assert client.head("/api/v1/runs/2/cancel").status_code == 405
    assert all("head" not in each for each in client.get("/openapi.json").json()["paths"].values())
