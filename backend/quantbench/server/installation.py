"""What a server and its workers share: a database, a broker and a store."""

from pathlib import Path
from urllib.parse import unquote, urlsplit

from quantbench.errors import BadInput
from quantbench.server.accounts import Accounts
from quantbench.server.db.engine import Database, database_url
from quantbench.server.queue.broker import Broker
from quantbench.server.queue.leases import Leases
from quantbench.server.store.artifacts import Artifacts
from quantbench.server.store.pairing import Pairing
from quantbench.settings import Settings
from quantbench.storage.downloads import Downloads
from quantbench.storage.local import SharedStore
from quantbench.storage.s3 import Bucket


class Installation:
    """Checks the settings, but connects to nothing until it is used."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.store = _store(settings)
        self.database = Database(database_url(settings))
        self.pairing = Pairing(self.database, self.store)
        self.downloads = Downloads(settings.home / "hub", int(settings.cache_gb * 1e9))
        self.artifacts = Artifacts(self.database, self.store, self.pairing, self.downloads)
        self.accounts = Accounts(self.database)
        self.broker = Broker(settings)
        self.leases = Leases(self.database, settings.lease_seconds)

    def close(self) -> None:
        self.broker.close()
        self.database.close()


def _store(settings: Settings) -> SharedStore | Bucket:
    if settings.store_url and settings.store_url.startswith("s3://"):
        return Bucket(settings.store_url, settings.home / "pulled", int(settings.cache_gb * 1e9))
    return SharedStore(_store_folder(settings))


def _store_folder(settings: Settings) -> Path:
    if settings.store_url is None:
        return settings.home / "store"
    if "://" not in settings.store_url:
        return Path(settings.store_url).expanduser().absolute()
    url = urlsplit(settings.store_url)
    if url.scheme != "file" or url.netloc not in ("", "localhost"):
        raise BadInput(
            f"QUANTBENCH_STORE_URL is a {url.scheme}:// address, and no folder or bucket.",
            "Give a path, file:///PATH or s3://BUCKET, or unset it.",
        )
    return Path(unquote(url.path))
