"""A store in an S3 bucket, with a bounded cache of what this machine has pulled from it."""

import hashlib
import logging
import os
import time
from base64 import b64encode
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from quantbench.atomic import atomic_path, sync
from quantbench.errors import BadInput, Damaged, NotFound, QuantbenchError, Unreachable
from quantbench.extras import how_to_add
from quantbench.storage.hashes import DIGEST, Verifier, digest_of
from quantbench.storage.local import MARK, Listed, Store, damaged_file, no_such_file

log = logging.getLogger(__name__)

_CHUNK_BYTES = 2**20
_JUST_GIVEN_SECONDS = 30  # in which whoever asked for a file has opened or linked it
_ABANDONED_SECONDS = 24 * 3600
_ABSENT = ("404", "NoSuchKey", "NoSuchBucket")
# Worth another try, like any 5xx. AWS sends these codes with a 400.
_PASSING = (408, 429, "RequestTimeout", "Throttling", "ThrottlingException", "SlowDown")


class Bucket:
    """Its address and keys are in the usual AWS_* variables, or wherever else boto3 looks."""

    def __init__(self, url: str, cache: Path, cache_bytes: int) -> None:
        if find_spec("boto3") is None:
            raise BadInput("The S3 client is not installed.", how_to_add("s3"))
        parts = urlsplit(url)
        if not parts.netloc or "@" in parts.netloc or parts.query:
            raise BadInput(
                "QUANTBENCH_STORE_URL must be s3://BUCKET or s3://BUCKET/PREFIX.",
                "Set AWS_ENDPOINT_URL, AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY for the rest.",
            )
        self._name, self._prefix = parts.netloc, f"{parts.path.strip('/')}/".lstrip("/")
        self._cache, self._cache_bytes = Store(cache), cache_bytes
        self.root = cache

    def create(self) -> None:
        try:
            self.check()
        except NotFound:
            region = self._client.meta.region_name
            in_region = {"CreateBucketConfiguration": {"LocationConstraint": region}}
            settings = {} if region in (None, "us-east-1", "aws-global") else in_region
            with suppress(QuantbenchError), self._asking():  # another process may be first
                self._client.create_bucket(Bucket=self._name, **settings)
            self.check()

    def check(self) -> None:
        with self._asking():
            self._client.head_bucket(Bucket=self._name)

    def mark(self) -> str | None:
        with suppress(NotFound), self._asking():
            body = self._client.get_object(Bucket=self._name, Key=self._prefix + MARK)["Body"]
            return str(body.read(1000).decode("ascii", errors="replace").strip()) or None
        return None

    def set_mark(self, mark: str) -> None:
        with self._asking():
            self._client.put_object(Bucket=self._name, Key=self._prefix + MARK, Body=f"{mark}\n")

    def has(self, digest: str) -> bool:
        return self._size_of(digest) is not None

    def add(self, path: Path, digest: str | None = None) -> str:
        digest = digest or digest_of(path)
        if self._size_of(digest) == path.stat().st_size:
            with suppress(Damaged, NotFound):
                self.verify(digest)
                return digest
        with self._asking():
            self._push(path, digest)
        return digest

    def path(self, digest: str, verifier: Verifier | None = None) -> Path:
        """A local copy that has been checked against its name. Open or link it at once."""
        self._place(digest)  # which refuses what is no digest
        place = self._cache.place(digest)
        with suppress(Damaged, NotFound, FileNotFoundError):
            os.utime(place)
            return self._cache.path(digest, verifier or Verifier())
        place.parent.mkdir(exist_ok=True)
        with atomic_path(place) as partial:
            self._pull(digest, partial)
            sync(partial)
        self._evict()
        return place

    def verify(self, digest: str) -> None:
        """The bucket's own file, whatever this machine has of it."""
        self._pull(digest, Path(os.devnull))

    def listing(self) -> Iterator[Listed]:
        pages = self._client.get_paginator("list_objects_v2")
        with self._asking():
            for page in pages.paginate(Bucket=self._name, Prefix=self._prefix, Delimiter="/"):
                for each in page.get("Contents", []):
                    if DIGEST.fullmatch(digest := each["Key"].removeprefix(self._prefix)):
                        yield Listed(digest, each["Size"], each["LastModified"].timestamp())

    def delete(self, digest: str) -> None:
        with self._asking():
            self._client.delete_object(**self._place(digest))
        self._cache.delete(digest)

    def delete_unfinished(self, before: float) -> None:
        try:
            self._abort_uploads(before)
        except Unreachable:
            raise
        except QuantbenchError as error:  # it takes permissions of its own
            log.warning("Unfinished uploads were left in the bucket. %s", error.cause)

    def _abort_uploads(self, before: float) -> None:
        pages = self._client.get_paginator("list_multipart_uploads")
        with self._asking():
            listed = pages.paginate(Bucket=self._name, Prefix=self._prefix)
            for each in (upload for page in listed for upload in page.get("Uploads", [])):
                is_ours = DIGEST.fullmatch(each["Key"].removeprefix(self._prefix))
                if is_ours and "Initiated" in each and each["Initiated"].timestamp() < before:
                    self._client.abort_multipart_upload(
                        Bucket=self._name, Key=each["Key"], UploadId=each["UploadId"]
                    )

    @cached_property
    def _client(self) -> Any:
        import boto3
        from botocore.config import Config

        config = Config(
            connect_timeout=5,
            read_timeout=60,
            # Few tries: a worker has its own patience, and a page should answer soon.
            retries={"total_max_attempts": 2},
            # Some stores refuse boto3's checksums, and each pull is checked by SHA-256.
            request_checksum_calculation="when_required",
            response_checksum_validation="when_required",
            # boto3 reads only the first, and AWS's other tools the second.
            region_name=os.environ.get("AWS_DEFAULT_REGION")
            or os.environ.get("AWS_REGION")
            or None,
        )
        try:
            return boto3.Session().client("s3", config=config)
        except ValueError as error:
            raise BadInput("AWS_ENDPOINT_URL is not a URL.", "Give http://HOST:PORT.") from error

    def _place(self, digest: str) -> dict[str, str]:
        if not DIGEST.fullmatch(digest):
            raise no_such_file(digest)
        return {"Bucket": self._name, "Key": self._prefix + digest}

    def _size_of(self, digest: str) -> int | None:
        with suppress(NotFound), self._asking():
            return int(self._client.head_object(**self._place(digest))["ContentLength"])
        return None

    def _push(self, path: Path, digest: str) -> None:
        from boto3.s3.transfer import TransferConfig

        in_parts = TransferConfig(max_concurrency=2, preferred_transfer_client="classic")
        if path.stat().st_size >= in_parts.multipart_threshold:
            self._client.upload_file(str(path), **self._place(digest), Config=in_parts)
            return
        # Without the MD5, SeaweedFS takes an upload that is cut off after its headers for an empty
        # file, and that replaces the whole one which another worker may have stored meanwhile.
        content = path.read_bytes()
        md5 = b64encode(hashlib.md5(content, usedforsecurity=False).digest()).decode()
        self._client.put_object(**self._place(digest), Body=content, ContentMD5=md5)

    def _pull(self, digest: str, to: Path) -> None:
        content = hashlib.sha256()
        with to.open("wb") as file, self._asking(absent=no_such_file(digest)):
            body = self._client.get_object(**self._place(digest))["Body"]
            for chunk in body.iter_chunks(_CHUNK_BYTES):
                content.update(chunk)
                file.write(chunk)
        if content.hexdigest() != digest:
            raise damaged_file(digest)

    def _evict(self) -> None:
        """The longest unused go first. A job that has linked one keeps it until the job ends."""
        now, files = time.time(), sorted(self._cache.listing(), key=lambda each: each.changed_at)
        total = sum(each.size_bytes for each in files)
        for each in files:
            if total > self._cache_bytes and now - each.changed_at > _JUST_GIVEN_SECONDS:
                self._cache.delete(each.digest)
                total -= each.size_bytes
        self._cache.delete_unfinished(now - _ABANDONED_SECONDS)

    @contextmanager
    def _asking(self, absent: NotFound | None = None) -> Iterator[None]:
        from boto3.exceptions import Boto3Error, S3UploadFailedError
        from botocore import exceptions
        from urllib3.exceptions import HTTPError

        remedy = "Check QUANTBENCH_STORE_URL and the AWS_* variables."
        try:
            try:
                yield
            except S3UploadFailedError as error:  # which hides the store's answer
                raise error.__context__ or error from None
        except exceptions.ClientError as error:
            status = error.response["ResponseMetadata"].get("HTTPStatusCode", 500)
            code = error.response["Error"].get("Code") or str(status)
            if code in _ABSENT:
                raise absent or NotFound(f"There is no bucket '{self._name}'.", remedy) from error
            if status >= 500 or status in _PASSING or code in _PASSING:
                raise Unreachable(f"The store answered {code}.", "Try again shortly.") from error
            raise QuantbenchError(f"The store answered {code}.", remedy) from error
        except (exceptions.NoCredentialsError, exceptions.ParamValidationError) as error:
            raise QuantbenchError(f"The store cannot be used: {error}.", remedy) from error
        except (exceptions.BotoCoreError, Boto3Error, HTTPError, ConnectionError) as error:
            raise Unreachable(f"The store cannot be reached: {error!s:.300}", remedy) from error
