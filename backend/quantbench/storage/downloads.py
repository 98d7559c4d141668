"""What a server has downloaded from the hub, kept so that a schedule need not fetch it again.

It is under the home, and apart from the user's own Hugging Face cache, which is never changed.
"""

import os
import shutil
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

_IN_USE_SECONDS = 3 * 3600  # longer than a download and its check may take
# REPOSITORY@COMMIT. The home may be a folder in which the user has a `hub` too.
_OWN_NAME = "*@" + "[0-9a-f]" * 40


@dataclass(frozen=True)
class Downloads:
    """A folder for each commit. Past the limit, the longest unused go first."""

    root: Path
    limit_bytes: int

    def folder_for(self, repository: str, commit: str) -> Path:
        folder = self.root / quote(f"{repository}@{commit}", safe="@")
        folder.mkdir(parents=True, exist_ok=True)
        os.utime(folder)
        return folder

    def folders_of(self, repository: str) -> list[Path]:
        """The latest first."""
        own = quote(f"{repository}@", safe="@")
        return [each for _, each in reversed(self._by_last_use()) if each.name.startswith(own)]

    def trim(self, limit_bytes: int | None = None) -> list[int]:
        """Give the sizes of the files that are gone, and that no store has a hard link to."""
        limit = self.limit_bytes if limit_bytes is None else limit_bytes
        folders = [(used, each, _files_in(each)) for used, each in self._by_last_use()]
        total, freed = sum(file.st_size for *_, files in folders for file in files), []
        for used, folder, files in folders:
            if total >= limit and time.time() - used > _IN_USE_SECONDS:
                shutil.rmtree(folder, ignore_errors=True)
                total -= sum(file.st_size for file in files)
                freed += [file.st_size for file in files if file.st_nlink == 1]
        return freed

    def _by_last_use(self) -> list[tuple[float, Path]]:
        folders = []
        for folder in self.root.glob(_OWN_NAME):
            with suppress(FileNotFoundError):  # another process trims too
                folders.append((folder.stat().st_mtime, folder))
        return sorted(folders)


def _files_in(folder: Path) -> list[os.stat_result]:
    files = []
    with suppress(FileNotFoundError):
        files = [
            each.stat() for each in folder.rglob("*") if each.is_file() and not each.is_symlink()
        ]
    return files
