"""Fetching models, by the hub's own client from a local server that answers as the hub does."""

import hashlib
import json
import os
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Event, Thread

import huggingface_hub
import onnx
import pytest
from huggingface_hub import constants
from tokenizers import Tokenizer, models

from quantbench.errors import BadModel, Damaged
from quantbench.schema.options.hub import HubReference, is_on_hub
from quantbench.settings import Settings
from quantbench.storage.downloads import Downloads
from quantbench_cli.service.startup import open_installation
from quantbench_workers.jobs.inspector import ChildInspector
from quantbench_workers.models.hub.download import download_model
from tests.builders import classifier
from tests.damage import flipped, rot

NAME = "some/model"


def listed(name, content):
    """A graph is in LFS, and settings in git itself. A mirror may list no hash."""
    size, git = len(content), hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()
    lfs = {"size": size, "sha256": hashlib.sha256(content).hexdigest(), "pointerSize": 130}
    hashes = {".onnx": {"blobId": "0" * 40, "lfs": lfs}, ".json": {"blobId": git}}
    return {"rfilename": name, "size": size, **hashes.get(Path(name).suffix, {})}


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        if self.path.startswith("/api/models/broken/"):
            self.send_error(500)
        elif self.path.startswith("/api/models/silent/"):
            self.server.is_silent.set()
            self.rfile.read()  # until the client hangs up
            self.server.is_silent.clear()
        else:
            self._answer()

    def _answer(self):
        files, commit = self.server.files, self.server.commit
        if self.path.startswith("/api/"):
            siblings = [listed(name, content) for name, content in files.items()]
            body = json.dumps({"id": NAME, "sha": commit, "siblings": siblings}).encode()
        else:
            body = files[self.path.partition("/resolve/")[2].partition("/")[2]]
            body = self.server.on_the_way(body)
        self.send_response(200)
        self.send_header("Content-Length", len(body))
        self.send_header("ETag", hashlib.sha256(body).hexdigest())
        self.send_header("X-Repo-Commit", commit)
        self.end_headers()
        self.wfile.write(body if self.command == "GET" else b"")

    def do_HEAD(self):
        self.do_GET()

    def log_message(self, *_):
        pass


@contextmanager
def serving_a_hub():
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.files, server.commit = {"model.onnx": b"graph"}, "a" * 40
        server.on_the_way, server.url = bytes, f"http://127.0.0.1:{server.server_port}"
        server.is_silent = Event()
        Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield server
        finally:
            server.shutdown()


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """For this process and its children. The user's own cache is `own_cache`."""
    with serving_a_hub() as server:
        server.own_cache, url = tmp_path / "own", server.url
        variables = {"HF_ENDPOINT": url, "HF_HUB_CACHE": server.own_cache, "no_proxy": "127.0.0.1"}
        for name, value in (variables | {"HF_HUB_DISABLE_IMPLICIT_TOKEN": 1}).items():
            monkeypatch.setenv(name, str(value))
        monkeypatch.delenv("HF_HUB_OFFLINE", raising=False)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(server.own_cache))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        api = huggingface_hub.HfApi(endpoint=url, token=False)
        monkeypatch.setattr(huggingface_hub, "model_info", api.model_info)
        monkeypatch.setattr(huggingface_hub, "hf_hub_download", api.hf_hub_download)
        yield server


def test_a_hub_that_never_answers_is_given_up(hub, monkeypatch):
    monkeypatch.setattr("quantbench_workers.models.hub.download._SECONDS_TO_ANSWER", 0.2)
    with pytest.raises(BadModel, match=r"cannot be reached.*timed out"):
        download_model("silent/model")


@pytest.mark.parametrize(
    ("pasted", "file", "revision"),
    [
        ("/tree/main", None, "main"),
        ("/tree/refs%2Fpr%2F3/", None, "refs/pr/3"),
        ("/blob/v2/onnx/x.onnx", "onnx/x.onnx", "v2"),
        ("/resolve/main/x.onnx?download=true", "x.onnx", "main"),
    ],
)
def test_an_address_from_the_browser_names_a_model(pasted, file, revision):
    address = f"https://huggingface.co/{NAME}{pasted}"
    for given in (address, str(Path(address)), f"hf:{NAME}{pasted}"):
        assert is_on_hub(given)
        assert HubReference.parse(given) == HubReference(NAME, file, revision)


@pytest.mark.parametrize(
    ("names", "left"),
    [
        (["head.safetensors", "model.onnx", "LICENSE"], ["head.safetensors", "LICENSE"]),
        (["model.safetensors", "consolidated.safetensors"], ["consolidated.safetensors"]),
        (["model.safetensors.index.json", "part-1.safetensors", "model.onnx"], ["model.onnx"]),
    ],
)
def test_what_is_fetched_is_a_whole_model(hub, names, left):
    hub.files = dict.fromkeys(["config.json", *names], b"{}")
    files, _ = download_model(NAME)
    assert [name for name in hub.files if name not in files] == left


def test_weights_that_transformers_would_not_find_are_refused_before_they_are_fetched(hub):
    hub.files = dict.fromkeys(["config.json", "mine.safetensors"], b"{}")
    with pytest.raises(BadModel, match=r"in 'mine.safetensors', not in model.safetensors"):
        download_model(NAME)
    assert not hub.own_cache.exists()


def test_a_graph_comes_with_the_weights_that_it_names_and_the_tokenizer_beside_it(hub, tmp_path):
    external = {"save_as_external_data": True, "location": "weights.bin", "size_threshold": 0}
    onnx.save(classifier(), tmp_path / "model.onnx", **external)
    Tokenizer(models.WordLevel({"a": 0}, "a")).save(str(tmp_path / "tokenizer.json"))
    names = "model.onnx", "weights.bin", "tokenizer.json"
    hub.files = {f"onnx/{x}": (tmp_path / x).read_bytes() for x in names} | {"onnx/other.bin": b"x"}
    inspector = ChildInspector(downloads=Downloads(tmp_path / "hub", 2**30))

    found = inspector.hub_model(f"hf:{NAME}", tmp_path / "scratch")

    assert (list(found.files), list(found.companions)) == ([*names[:2]], [names[2]])
    assert not [*(tmp_path / "hub").rglob("other.bin"), *hub.own_cache.rglob("*")]


@pytest.mark.parametrize("on_a_server", [False, True])
def test_a_model_that_was_fetched_once_can_be_named_offline(
    hub, tmp_path, monkeypatch, on_a_server
):
    downloads = Downloads(tmp_path / "hub", 2**30) if on_a_server else None
    online = download_model(NAME, downloads)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)

    assert (
        download_model(NAME, downloads)
        == download_model(f"{NAME}@{hub.commit}", downloads)
        == online
    )
    with pytest.raises(BadModel, match="'some/model@v2' is not in the cache"):
        download_model(f"{NAME}@v2", downloads)


@pytest.mark.parametrize("name", ["model.onnx", "config.json", "vocab.txt"])
def test_a_damaged_file_of_the_cache_is_refused_offline_and_else_fetched_again(
    hub, monkeypatch, name
):
    hub.files |= {"config.json": b"{}", "vocab.txt": b"word"}
    rot(download_model(NAME)[0][name])

    with monkeypatch.context() as offline:
        offline.setattr(constants, "HF_HUB_OFFLINE", True)
        with pytest.raises(Damaged, match=f"{name} of 'some/model' is damaged in the cache"):
            download_model(NAME)
    assert download_model(NAME)[0][name].read_bytes() == hub.files[name]


def test_a_file_that_arrives_damaged_is_refused(hub):
    hub.on_the_way = flipped
    with pytest.raises(Damaged, match="arrived damaged"):
        download_model(NAME)


def test_a_cached_copy_does_not_stand_in_for_the_model(hub, monkeypatch):
    hub.files["model_q4.onnx"] = b"copy"
    download_model(f"{NAME}/model_q4.onnx")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)

    with pytest.raises(BadModel, match="may be one of several"):
        download_model(NAME)


def test_a_servers_downloads_are_bounded_and_cleaned_up_but_never_the_users_own(hub, tmp_path):
    def fetched(letter, last_used=None):
        hub.commit, hub.files["model.onnx"] = letter * 40, letter.encode() * 1000
        graph = download_model(NAME, installation.downloads)[0]["model.onnx"]
        if last_used:
            os.utime(installation.downloads.folder_for(NAME, hub.commit), (last_used, last_used))
        return graph

    own = download_model(NAME)[0]["model.onnx"]
    with open_installation(Settings(home=tmp_path / "home", cache_gb=2900e-9)) as installation:
        graphs = [fetched("b", last_used=1), fetched("c", last_used=2), fetched("d")]
        assert [each.exists() for each in graphs] == [False, True, True]

        assert installation.artifacts.clean_up().size_bytes >= 1000
        assert [each.exists() for each in (*graphs, own)] == [False, False, True, True]
