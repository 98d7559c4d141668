"""The faults of `chaos` that harm what is stored: damaged files, and settings that are mixed up."""

import random
import shutil
import tarfile
import uuid
from collections.abc import Callable
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from datetime import timedelta
from functools import partial
from glob import glob
from pathlib import Path

from quantbench import Client
from quantbench.errors import BadInput, Conflict, Damaged, NotFound
from quantbench.server.installation import Installation
from quantbench.server.uploads import Received
from quantbench.server.verification import file_faults
from quantbench.settings import Settings
from quantbench.storage.hashes import digest_of
from quantbench_cli.service.startup import open_installation
from quantbench_migrations.backup.archive import open_backup
from quantbench_migrations.backup.restoring import mend, restore
from quantbench_migrations.backup.writing import back_up
from tests.backend.server.bench import Bench
from tests.damage import damage, damage_stored, flipped, halved
from tests.e2e.service.sleeper import content_of

VARIANTS = ("a", "b", "c")


@dataclass
class Harm:
    """All of these must stay 0, but the first two."""

    files_damaged: int = 0
    downloads: int = 0
    wrong_downloads: int = 0
    wrong_figures: int = 0
    bad_backups: int = 0  # a good one replaced by a worse, or damage restored or passed over
    mix_ups_accepted: int = 0
    lost_files: int = 0

    @property
    def total(self) -> int:
        return sum(vars(self).values()) - self.files_damaged - self.downloads


@dataclass
class DataFaults:
    """Each is a block, during which it lasts."""

    bench: Bench
    folder: Path
    chance: random.Random
    homes: list[Path]  # of the server and the workers
    server_url: Callable[[], str]
    harm: Harm = field(default_factory=Harm)
    models: dict[int, bytes] = field(default_factory=dict)  # as they were uploaded, by run

    @property
    def kinds(self) -> list:
        return [self.store_damaged, self.cache_damaged, self.backup_damaged, self.settings_mixed_up]

    def start_run(self) -> None:
        run_id = self.bench.start_run(*VARIANTS)
        self.models[run_id] = self.bench.last_upload

    @contextmanager
    def store_damaged(self):
        """The newest run's model, which jobs are about to read, and two files of any run."""
        installation, backup = self.bench.installation, self._good_backup()
        (upload := self.folder / uuid.uuid4().hex).write_bytes(self.models[max(self.models)])
        with open_backup(backup) as good:
            others = sorted(set(good.digests) - {digest_of(upload)})
        for digest in (digest_of(upload), *self.chance.sample(others, min(2, len(others)))):
            damage_stored(installation.store, digest, self._how())
            self.harm.files_damaged += 1
        yield
        self.download_all(may_refuse=True)
        back_up(installation, backup, self.folder)
        with open_backup(backup) as kept:
            self.harm.bad_backups += bool(kept.faults() or kept.contents.missing)
        self.bench.service.uploads.add_model(Received(upload, "again", "net.onnx"))
        self.harm.lost_files += len(file_faults(installation, [digest_of(upload)]))
        mend(installation, backup, self.folder)

    @contextmanager
    def cache_damaged(self):
        """All that any machine has built or pulled. Nobody mends it."""
        for home in self.homes:
            # Unlike Path.glob, it passes over a folder that a job drops meanwhile.
            find = partial(glob, root_dir=home, include_hidden=True)
            for name in (*find("cache/*[0-9a-f]/*"), *find("pulled/??/[!.]*")):
                with suppress(FileNotFoundError, IndexError):  # it has gone, or is still empty
                    damage(home / name, self._how())
                    self.harm.files_damaged += 1
        yield

    @contextmanager
    def backup_damaged(self):
        """One byte among its rows or files. It must be reported, and cost no file but its own."""
        backup = shutil.copyfile(self._good_backup(), self.folder / "damaged.tar")
        with tarfile.open(backup) as archive:
            parts = [x for x in archive if x.size and x.name.startswith(("files/", "runs."))]
        part = self.chance.choice(parts)
        damage(backup, lambda x: flipped(x, part.offset_data + self.chance.randrange(part.size)))
        self.harm.files_damaged += 1
        with open_installation(Settings(home=self.folder / uuid.uuid4().hex), migrate=False) as new:
            restored = restore(new, backup, self.folder)
            lost = [f"files/{each.digest}" for each in file_faults(new)]
        is_right = lost == [part.name] if part.name.startswith("files/") else not lost
        self.harm.bad_backups += not (is_right and (restored.lost_files or restored.lost_rows))
        yield

    @contextmanager
    def settings_mixed_up(self):
        """This store with another database, and that database's backup over this one's."""
        own, backup = self.bench.installation, self._good_backup()
        with open_installation(other := Settings(home=self.folder / "other")) as installation:
            written = back_up(installation, backup, self.folder)
        self.harm.mix_ups_accepted += written.path == backup
        store_url = own.settings.store_url or str(own.store.root)
        mixed = other.model_copy(update={"store_url": store_url})
        with suppress(BadInput), open_installation(mixed):
            self.harm.mix_ups_accepted += 1
        with suppress(BadInput), closing(Installation(mixed)) as installation:
            installation.artifacts.clean_up(timedelta(0))
            self.harm.mix_ups_accepted += 1
        yield

    def download_all(self, *, may_refuse: bool = False) -> None:
        """It may refuse a file that is damaged, or whose run has not come so far."""
        excuses, path = (Damaged, Conflict, NotFound) * may_refuse, self.folder / "downloaded"
        with Client(self.server_url()) as client:
            for run_id, model in self.models.items():
                for variant in VARIANTS:
                    with suppress(*excuses):
                        client.download(run_id, f"variants/{variant}", path)
                        self.harm.downloads += 1
                        self.harm.wrong_downloads += path.read_bytes() != content_of(model, variant)

    def _good_backup(self) -> Path:
        written = back_up(self.bench.installation, self.folder / "backup.tar", self.folder)
        self.harm.bad_backups += bool(written.why_beside or written.contents.missing)
        return written.path

    def _how(self):
        return self.chance.choice([flipped, halved])
