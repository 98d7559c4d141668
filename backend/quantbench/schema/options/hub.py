"""How users name a model on the Hugging Face hub."""

import re
from dataclasses import dataclass
from typing import Self

from quantbench.errors import BadModel

_PART = r"\w[\w.-]{0,95}"
_REFERENCE = re.compile(
    rf"(?i:hf:|https://huggingface\.co/)?(?P<repository>{_PART}(?:/{_PART})?)"
    rf"(?:/(?P<file>(?:{_PART}/)*{_PART}\.onnx))?/?(?:@(?P<revision>{_PART}(?:/{_PART})*))?",
    re.ASCII,
)


def is_on_hub(model: object) -> bool:
    return str(model).lower().startswith("hf:")


@dataclass(frozen=True)
class HubReference:
    repository: str
    file: str | None  # one of several ONNX files
    revision: str | None

    @classmethod
    def parse(cls, reference: str) -> Self:
        if not (found := _REFERENCE.fullmatch(reference)):
            raise BadModel(
                f"'{reference:.100}' is no name on the hub.",
                "Write hf:OWNER/NAME, and after it /FILE.onnx or @REVISION if you need them.",
            )
        return cls(**found.groupdict())

    @property
    def name(self) -> str:
        return self.repository.rpartition("/")[2]
