"""The client saves only what the result vouches for."""

import hashlib

import httpx
import pytest

from quantbench import Client
from quantbench.errors import Damaged


def test_a_file_that_arrives_damaged_replaces_nothing(tmp_path):
    def answer(request):
        if request.url.path.endswith("/result"):
            files = {"variants/int8.onnx": hashlib.sha256(b"weights").hexdigest()}
            return httpx.Response(200, json={"files": files})
        return httpx.Response(200, content=arriving.pop(0))

    arriving, client = [b"weights", b"weigh"], Client("http://127.0.0.1")
    client._server._http = httpx.Client(base_url=client.url, transport=httpx.MockTransport(answer))

    client.download(1, "variants/int8.onnx", tmp_path / "int8.onnx")
    with pytest.raises(Damaged, match="arrived damaged"):
        client.download(1, "variants/int8.onnx", tmp_path / "int8.onnx")

    assert [each.read_bytes() for each in tmp_path.iterdir()] == [b"weights"]
