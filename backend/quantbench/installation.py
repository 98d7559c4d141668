"""What a server and its workers share: a database, a broker and a store."""

from pathlib import Path
from urllib.parse import unquote, urlsplit

from quantbench.db.engine import Database, database_url
from quantbench.errors import BadInput
from quantbench.jobs.broker import Broker
from quantbench.jobs.leases import Leases
from quantbench.settings import Settings
from quantbench.store import Store


class Installation:
    """Checks the settings, but connects to nothing until it is used."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.store = Store(_store_folder(settings))
        self.database = Database(database_url(settings))
        self.broker = Broker(settings)
        self.leases = Leases(self.database, settings.lease_seconds)

    def close(self) -> None:
        self.broker.close()
        self.database.close()


def _store_folder(settings: Settings) -> Path:
    if settings.store_url is None:
        return settings.home / "store"
    if "://" not in settings.store_url:
        return Path(settings.store_url).expanduser().absolute()
    url = urlsplit(settings.store_url)
    if url.scheme != "file" or url.netloc not in ("", "localhost"):
        raise BadInput(
            f"QUANTBENCH_STORE_URL is a {url.scheme}:// address, but the store must be a folder.",
            "Give a path or file:///PATH, or unset it.",
        )
    return Path(unquote(url.path))
