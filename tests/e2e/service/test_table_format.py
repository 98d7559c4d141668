"""A table is read as the spec says, by whichever way it comes."""

import onnx
import pytest

from quantbench import Client
from quantbench.errors import BadData, BadSpec
from tests.builders import Net

TABLE = {"delimiter": ":", "encoding": "cp850", "header": 2}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, net = tmp_path_factory.mktemp("tables"), Net()
    onnx.save(
        net.model(net.op("MatMul", net.input("x", "batch", 2), net.random(2, 2))),
        folder / "net.onnx",
    )
    (folder / "sizes.csv").write_text("by:us:all\nbredde:højde:label\n1:2:0\n3:4:1\n", "cp850")
    (folder / "spec.yaml").write_text(f"variants: [fp32]\ntable: {TABLE}")
    return folder


@pytest.fixture(scope="module")
def server(shared_embedded):
    return shared_embedded.start_server("--workers=0")


def columns(api, data_id):
    return [each["name"] for each in api.get(f"/datasets/{data_id}").json()["summary"]["columns"]]


def test_submit_and_schedules_upload_with_the_specs_settings(shared_embedded, server, api, folder):
    def command(*words):
        finished = shared_embedded.command(
            *words, "--data", folder / "sizes.csv", "--url", server.url
        )
        assert finished.returncode == 0, finished.stderr
        return finished.stdout.strip()

    config = "--config", folder / "spec.yaml"
    run = command("submit", folder / "net.onnx", *config)
    schedule = command("schedule", "add", "rare", "--model", "net", "--cron", "0 0 29 2 *", *config)
    command("schedule", "edit", schedule)

    for route in (f"/runs/{run}", f"/schedules/{schedule}"):
        assert columns(api, api.get(route).json()["data_id"]) == ["bredde", "højde", "label"]


def test_a_spec_that_contradicts_an_upload_is_refused_with_the_remedy(server, api, folder):
    with Client(server.url) as client:
        model = client.upload_model(folder / "net.onnx")
        data = client.upload_dataset(folder / "sizes.csv", table=TABLE)
        client.start_run(model, data_id=data, spec={"variants": ["fp32"]})
        with pytest.raises(BadData, match=r"with the header 2.*Upload it again"):
            client.start_run(model, data_id=data, spec={"table": {"header": 1}})
        with pytest.raises(BadSpec, match="no encoding"):
            client.upload_dataset(folder / "sizes.csv", table={"encoding": "ansi"})

    body = {"model_id": model, "data_id": data, "spec": {"table": {"delimiter": ";"}}}
    assert "with the delimiter ':'" in api.post("/runs/preview", json=body).json()["cause"]
    assert "counted from 1" in api.post("/datasets?header=0", content=b"a,b").json()["detail"]


def test_compress_reads_its_calibration_as_the_spec_says(shared_embedded, folder):
    finished = shared_embedded.command(
        *("compress", folder / "net.onnx", "--variant", "int8", "-o", folder / "int8.onnx"),
        *("--calibration", folder / "sizes.csv", "--config", folder / "spec.yaml"),
    )
    assert finished.returncode == 0, finished.stderr
