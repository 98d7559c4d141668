"""Use a quantbench server from Python."""

import os
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self
from urllib.parse import quote

import httpx

from quantbench.errors import BadInput, QuantbenchError, Unreachable, revive
from quantbench.loopback import is_loopback
from quantbench.resources import Run
from quantbench.result import Result
from quantbench.spec import Spec

_SECONDS_BETWEEN_LOOKS = 0.5
_LONGEST_OUTAGE_SECONDS = 60
_TIMEOUT = httpx.Timeout(900, connect=10)  # an upload is answered only once it has been checked
_GATEWAY_STATUSES = (502, 503, 504)


class Client:
    """A connection to one server. Whatever the server refuses is raised as a QuantbenchError.

    with Client("http://127.0.0.1:8000") as client:
        run_id = client.start_run(client.upload_model("resnet18.onnx"))
        print(client.wait(run_id).recommendation)
    """

    def __init__(self, url: str, token: str | None = None) -> None:
        """The token defaults to QUANTBENCH_TOKEN."""
        address = _parse_url(url)
        token = token or os.environ.get("QUANTBENCH_TOKEN")
        self.url = str(address.copy_with(userinfo=b"")).rstrip("/")
        self._http = httpx.Client(
            base_url=f"{self.url}/api/v1",
            headers={b"Authorization": f"Bearer {token}".encode()} if token else None,
            timeout=_TIMEOUT,
            trust_env=not is_loopback(address.host),  # a proxy cannot reach this machine's server
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._http.close()

    def upload_model(self, path: str | Path, name: str | None = None) -> int:
        """Upload an ONNX file, or a zip of one with its weights, and give its id."""
        return self._upload("/models", Path(path), name)

    def upload_dataset(self, path: str | Path, name: str | None = None) -> int:
        """Upload samples, and give their id."""
        return self._upload("/datasets", Path(path), name)

    def start_run(
        self,
        model_id: int,
        *,
        data_id: int | None = None,
        calibration_id: int | None = None,
        spec: Spec | Mapping[str, Any] | None = None,
    ) -> int:
        """Queue a run, and give its id."""
        body = {
            "model_id": model_id,
            "data_id": data_id,
            "calibration_id": calibration_id,
            "spec": spec.model_dump(mode="json") if isinstance(spec, Spec) else dict(spec or {}),
        }
        return int(self._ask("POST", "/runs", json=body)["id"])

    def run(self, run_id: int) -> Run:
        return Run.model_validate(self._ask("GET", f"/runs/{run_id}"))

    def watch(self, run_id: int) -> Iterator[Run]:
        """Yield the run now and after each change, until it ends; the server may restart."""
        before = None
        while True:
            run = self._run_despite_outage(run_id)
            if run != before:
                yield run
            if run.has_ended:
                return
            before = run
            time.sleep(_SECONDS_BETWEEN_LOOKS)

    def wait(self, run_id: int) -> Result:
        """Wait for the run to end, and give its result. Raises if it ended without one."""
        for _ in self.watch(run_id):
            pass
        return self.result(run_id)

    def result(self, run_id: int) -> Result:
        return Result.model_validate(self._ask("GET", f"/runs/{run_id}/result"))

    def cancel(self, run_id: int) -> None:
        self._ask("POST", f"/runs/{run_id}/cancel")

    def download(self, run_id: int, file: str, to: str | Path) -> None:
        """Save a `file` of the run's result, such as "variants/int8.onnx", at the path `to`."""
        partial = Path(f"{to}.partial")
        try:
            with (
                self._open("GET", f"/runs/{run_id}/{quote(file)}") as response,
                partial.open("wb") as output,
            ):
                output.writelines(response.iter_bytes())
            partial.replace(to)
        finally:
            partial.unlink(missing_ok=True)

    def _run_despite_outage(self, run_id: int) -> Run:
        deadline = time.monotonic() + _LONGEST_OUTAGE_SECONDS
        while True:
            try:
                return self.run(run_id)
            except Unreachable:
                if time.monotonic() > deadline:
                    raise
                time.sleep(_SECONDS_BETWEEN_LOOKS)

    def _upload(self, route: str, path: Path, name: str | None) -> int:
        with path.open("rb") as file:
            params = {"name": name or "", "filename": path.name}
            return int(self._ask("POST", route, params=params, content=file)["id"])

    def _ask(self, method: str, route: str, **options: Any) -> Any:
        with self._open(method, route, **options) as response:
            response.read()
            try:
                return response.json()
            except ValueError:
                raise self._unexpected(response) from None

    @contextmanager
    def _open(self, method: str, route: str, **options: Any) -> Iterator[httpx.Response]:
        try:
            with self._http.stream(method, route, **options) as response:
                if not response.is_success:
                    raise self._refusal(response)
                yield response
        except httpx.TransportError as error:
            raise Unreachable(
                f"No server answers at {self.url} ({str(error) or type(error).__name__}).",
                "Check the address, or start one with 'quantbench serve'.",
            ) from error

    def _refusal(self, response: httpx.Response) -> QuantbenchError:
        response.read()
        try:
            problem = response.json()
            return revive(problem["code"], problem["cause"], problem["remedy"])
        except (ValueError, KeyError, TypeError):
            return self._unexpected(response)

    def _unexpected(self, response: httpx.Response) -> QuantbenchError:
        kind = Unreachable if response.status_code in _GATEWAY_STATUSES else QuantbenchError
        return kind(
            f"{self.url} answered {response.status_code} {response.reason_phrase}, "
            "and not as quantbench does.",
            "Check the address.",
        )


def _parse_url(url: str) -> httpx.URL:
    wrong = BadInput(f"'{url}' is not a server's URL.", "Give one such as http://127.0.0.1:8000.")
    try:
        address = httpx.URL(url)
    except httpx.InvalidURL as error:
        raise wrong from error
    if address.scheme not in ("http", "https") or not address.host:
        raise wrong
    return address
