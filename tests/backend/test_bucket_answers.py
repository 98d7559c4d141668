"""What each answer of an S3 server is taken for, and what is sent to one."""

from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pytest

from quantbench.errors import QuantbenchError, Unreachable
from quantbench.storage.s3 import Bucket
from tests.e2e.service.backends import S3_KEYS


class Handler(BaseHTTPRequestHandler):
    """It has no file. `server.answer` gives the status and body for all else."""

    protocol_version = "HTTP/1.1"

    def do_PUT(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append((self.command, self.path, self.headers))
        status, body = (404, "") if self.command == "HEAD" else self.server.answer(self.path)
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body.encode())

    do_GET = do_POST = do_HEAD = do_DELETE = do_PUT  # noqa: N815

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def bucket(server, tmp_path, monkeypatch):
    address = {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{server.server_port}"}
    for name, value in (S3_KEYS | address | {"AWS_REGION": "eu-north-1"}).items():
        monkeypatch.setenv(name, value)
    monkeypatch.delenv("AWS_DEFAULT_REGION", raising=False)
    monkeypatch.setattr("botocore.endpoint.time.sleep", lambda _: None)  # between its tries
    server.requests = []
    (tmp_path / "file").write_text("weights")
    return Bucket("s3://tests", tmp_path, 0)


def refusal(status, code):
    return lambda _: (status, f"<Error><Code>{code}</Code></Error>")


def test_a_refusal_is_final_and_throttling_is_tried_again(bucket, server):
    for status, code, kind in [
        (403, "AccessDenied", QuantbenchError),
        (429, "TooManyRequests", Unreachable),
        (400, "RequestTimeout", Unreachable),
        (503, "SlowDown", Unreachable),
    ]:
        server.answer = refusal(status, code)
        for transfer in (lambda: bucket.add(bucket.root / "file"), lambda: bucket.path("a" * 64)):
            with pytest.raises(kind, match=f"answered {code}") as raised:
                transfer()
            assert raised.type is kind


def test_a_refusal_of_a_large_upload_is_final_too(bucket, server):
    server.answer = refusal(403, "AccessDenied")
    (bucket.root / "file").write_bytes(bytes(2**23))

    with pytest.raises(QuantbenchError, match="answered AccessDenied") as raised:
        bucket.add(bucket.root / "file")
    assert raised.type is QuantbenchError


def test_an_upload_has_no_checksum_of_boto3s_and_is_signed_for_aws_region(bucket, server):
    server.answer = lambda _: (200, "")

    bucket.add(bucket.root / "file")

    method, _, headers = server.requests[-1]
    assert method == "PUT"
    assert [name for name in headers if "checksum" in name.lower()] == []
    assert "/eu-north-1/" in headers["Authorization"]


def test_unfinished_uploads_go_from_every_page_and_no_permission_is_no_failure(bucket, server):
    def page(path):
        if "uploadId" in path:
            return 204, ""
        key, more = ("b" * 64, "false") if "key-marker" in path else ("a" * 64, "true")
        return 200, (
            f"<R><IsTruncated>{more}</IsTruncated><NextKeyMarker>{key}</NextKeyMarker><Upload>"
            f"<Key>{key}</Key><UploadId>1</UploadId><Initiated>2020-01-01T00:00:00Z</Initiated>"
            "</Upload></R>"
        )

    for server.answer in (page, refusal(403, "AccessDenied")):
        bucket.delete_unfinished(before=2e9)

    assert [path[7] for method, path, _ in server.requests if method == "DELETE"] == ["a", "b"]
