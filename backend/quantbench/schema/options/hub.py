"""How users name a model on the Hugging Face hub."""

import re
from dataclasses import dataclass
from typing import Self
from urllib.parse import unquote

from quantbench.errors import BadModel

_PART = r"\w[\w.-]{0,95}"
_START = r"(?i:hf:|https://?huggingface\.co/)"  # a Path keeps only one of the two slashes
_REPOSITORY = rf"{_START}?(?P<repository>{_PART}(?:/{_PART})?)"
_FILE = rf"(?:/(?P<file>(?:{_PART}/)*{_PART}\.onnx))?/?"
_REFERENCE = re.compile(rf"{_REPOSITORY}{_FILE}(?:@(?P<revision>{_PART}(?:/{_PART})*))?", re.ASCII)
_PAGE = re.compile(  # as a browser's address bar has it
    rf"{_REPOSITORY}/(?:tree|blob|resolve)/(?P<revision>{_PART}(?:%2[Ff]{_PART})*){_FILE}"
    r"(?:\?download=true)?",
    re.ASCII,
)


def is_on_hub(model: object) -> bool:
    return bool(re.match(_START, str(model)))


@dataclass(frozen=True)
class HubReference:
    repository: str
    file: str | None  # one of several ONNX files
    revision: str | None

    @classmethod
    def parse(cls, reference: str) -> Self:
        if found := _PAGE.fullmatch(reference):
            return cls(found["repository"], found["file"], unquote(found["revision"]))
        if not (found := _REFERENCE.fullmatch(reference)):
            raise BadModel(
                f"'{reference:.100}' is no name on the hub.",
                "Write hf:OWNER/NAME, and after it /FILE.onnx or @REVISION if you need them.",
            )
        return cls(**found.groupdict())

    @property
    def name(self) -> str:
        return self.repository.rpartition("/")[2]
