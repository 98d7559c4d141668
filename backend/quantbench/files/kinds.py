"""Recognise a file by its first bytes, and refuse those that people bring by mistake."""

import zipfile
from collections.abc import Collection
from pathlib import Path

from quantbench.errors import BadInput
from quantbench.files.archives import is_collection, is_zip, open_zip

TO_SAFETENSORS = (
    "Convert it where you trust it: a transformers model's save_pretrained writes safetensors, "
    "and quantbench.export_module or torch.onnx.export writes ONNX."
)
_SIGNATURES = {
    b"version https://git-lfs": "lfs",
    b"<!": "markup",
    b"<?xml": "markup",
    b"<html": "markup",
    b"{": "json",
    b"\x93numpy": "npy",
    b"\x1f\x8b": "gzip",
    b"\x89hdf": "hdf5",
    b"gguf": "gguf",
    b"par1\x15": "parquet",
    b"\xd0\xcf\x11\xe0": "xls",
    b"\x89png": "picture",
    b"\xff\xd8\xff": "picture",
}
_IN_WORDS = {  # kind: what it is, and any remedy of its own
    "empty": ("empty", "Save or download it again."),
    "lfs": ("a Git LFS pointer", "Run 'git lfs pull' to get the real file."),
    "markup": (
        "a web page (HTML or XML)",
        "Download the file itself again, by its raw or 'resolve' link.",
    ),
    "json": ("JSON text", ""),
    "npy": ("a single NumPy array (.npy)", ""),
    "gzip": ("compressed with gzip", "Unpack it first."),
    "hdf5": ("an HDF5 or Keras file", ""),
    "gguf": ("a GGUF file", ""),
    "parquet": ("a Parquet table", ""),
    "xlsx": ("an Excel workbook", ""),
    "xls": ("an Excel 97 workbook, or one with a password", "Save it as .xlsx or CSV."),
    "picture": ("one image", ""),
    "pickle": ("a pickle or PyTorch checkpoint, which can run code and so is never opened", ""),
    "safetensors": ("a safetensors file, which holds tensors but no graph", ""),
    "broken zip": ("a truncated or damaged zip archive", "Save or download it again."),
}


def checked_kind(
    path: Path, filename: str, refusal: type[BadInput], remedy: str, welcome: Collection[str] = ()
) -> str:
    """Give "" for a kind that is not known. `remedy` says how to make a right file."""
    kind = "" if path.is_dir() else _kind_of(path, filename)
    if kind and kind not in welcome:
        what, own_remedy = _IN_WORDS[kind]
        raise refusal(f"'{filename}' is {what}.", own_remedy or remedy)
    return kind


def holds_files(path: Path, kind: str) -> bool:
    """The kind matters, since a workbook is a zip too."""
    return kind in ("", "gzip") and is_collection(path)


def _kind_of(path: Path, filename: str) -> str:
    with path.open("rb") as file:
        head = file.read(256)
    if not head:
        return "empty"
    if head[5:10] == b'\0\0\0{"':
        return "safetensors"
    if head[:1] == b"\x80" and head[1:2] in b"\x02\x03\x04\x05":
        return "pickle"
    if is_zip(path):
        try:
            with open_zip(path, filename) as archive:
                names = archive.namelist()
        except zipfile.BadZipFile:
            return "broken zip"
        is_pickled = any(name.endswith("/data.pkl") for name in names)
        return "pickle" if is_pickled else "xlsx" if "xl/workbook.xml" in names else ""
    text = head.removeprefix(b"\xef\xbb\xbf").lstrip().lower()
    return next((kind for start, kind in _SIGNATURES.items() if text.startswith(start)), "")
