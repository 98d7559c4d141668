"""What serve, worker and submit say when they cannot start."""

import socket
from contextlib import closing

import pytest

from quantbench.errors import BadInput
from quantbench.server.installation import Installation
from quantbench.settings import Settings


@pytest.fixture
def held_port():
    """A port that is taken, but on which nothing answers."""
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        yield holder.getsockname()[1]


def error_of(finished, status):
    assert finished.returncode == status, finished.stderr
    assert "Traceback" not in finished.stderr
    return finished.stderr


def test_serve_names_a_busy_port(embedded, held_port):
    finished = embedded.command("serve", "--port", held_port)

    assert f"Port {held_port} is already in use" in error_of(finished, 2)


def test_serve_does_not_face_the_network_without_an_account(embedded, held_port):
    finished = embedded.command("serve", "--host", "0.0.0.0", "--port", held_port)

    assert "quantbench user add NAME --admin" in error_of(finished, 2)


def test_a_worker_refuses_a_device_that_it_cannot_use(embedded):
    assert "'cuda:0'" in error_of(embedded.command("worker", "--device", "cuda:0"), 2)


@pytest.mark.parametrize("stack", ["fleet"], indirect=True)
def test_an_absent_database_is_named_but_its_password_is_not(stack, held_port):
    url = f"postgresql://me:hunter2@127.0.0.1:{held_port}/none"

    error = error_of(stack.command("worker", database_url=url), 1)

    assert "QUANTBENCH_DATABASE_URL" in error
    assert "hunter2" not in error


def test_submit_says_when_no_server_answers(embedded, workload, held_port):
    url = f"http://127.0.0.1:{held_port}"

    finished = embedded.command("submit", workload / "model.onnx", "--url", url)

    assert f"No server answers at {url}" in error_of(finished, 1)


def test_submit_refuses_what_is_no_url(embedded, workload):
    finished = embedded.command("submit", workload / "model.onnx", "--url", "localhost:8000")

    assert "http://127.0.0.1:8000" in error_of(finished, 2)


@pytest.mark.parametrize(
    ("setting", "value"),
    [
        ("store_url", "gs://bucket/files"),
        ("store_url", "s3://key:secret@bucket"),
        ("database_url", "mysql://localhost/quantbench"),
        ("database_url", "sqlite://"),
        ("database_url", "quantbench.db"),
        ("broker_url", "amqp://localhost"),
    ],
)
def test_a_setting_that_cannot_work_is_refused_by_name(tmp_path, setting, value):
    with pytest.raises(BadInput, match=f"QUANTBENCH_{setting.upper()}"):
        Installation(Settings(home=tmp_path, **{setting: value}))


def test_the_store_may_be_given_as_a_path_or_a_file_url(tmp_path):
    folder = tmp_path / "my files"
    for given in (str(folder), folder.as_uri()):
        with closing(Installation(Settings(home=tmp_path, store_url=given))) as installation:
            assert installation.store.root == folder
