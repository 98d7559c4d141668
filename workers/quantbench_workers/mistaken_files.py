"""Recognise the files that people bring by mistake, from their first bytes."""

import zipfile
from pathlib import Path

from quantbench.errors import BadInput

_DOWNLOAD_AGAIN = "Download the file itself again, by its raw or 'resolve' link."
_SIGNATURES = {
    b"version https://git-lfs": ("a Git LFS pointer", "Run 'git lfs pull' to get the real file."),
    b"<": ("a web page (HTML or XML)", _DOWNLOAD_AGAIN),
    b"{": ("JSON text", ""),
    b"\x93numpy": ("a single NumPy array (.npy)", ""),
    b"\x1f\x8b": ("compressed with gzip", "Unpack it first."),
    b"\x89hdf": ("an HDF5 or Keras file", ""),
    b"gguf": ("a GGUF file", ""),
    b"\x89png": ("a picture", ""),
    b"\xff\xd8\xff": ("a picture", ""),
}
_PICKLE = "a pickle or PyTorch checkpoint, which can run code and so is never opened"


def refuse_if_mistaken(path: Path, filename: str, refusal: type[BadInput], remedy: str) -> None:
    """Raise `refusal` for a known wrong kind of file. `remedy` says how to make a right one."""
    with path.open("rb") as file:
        head = file.read(256)
    if not head:
        raise refusal(f"'{filename}' is empty.", "Save or download it again.")
    kind, own_remedy = _recognise(head, path)
    if kind:
        raise refusal(f"'{filename}' is {kind}.", own_remedy or remedy)


def is_zip(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(2) == b"PK"


def _recognise(head: bytes, path: Path) -> tuple[str, str]:
    if head[:1] == b"\x80" and head[1:2] in b"\x02\x03\x04\x05":
        return _PICKLE, ""
    if head[8:10] == b'{"':
        return "a safetensors file, which holds tensors but no graph", ""
    if head.startswith(b"PK"):
        try:
            with zipfile.ZipFile(path) as archive:
                pickled = any(name.endswith("/data.pkl") for name in archive.namelist())
        except zipfile.BadZipFile:
            return "a truncated or damaged zip archive", "Save or download it again."
        return _PICKLE if pickled else "", ""
    text = head.removeprefix(b"\xef\xbb\xbf").lstrip().lower()
    return next((found for start, found in _SIGNATURES.items() if text.startswith(start)), ("", ""))
