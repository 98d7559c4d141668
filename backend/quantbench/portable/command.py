"""The command line of predict.py."""

import argparse
import json
import os
import re
import sys
from collections.abc import Callable, Iterable
from pathlib import Path

from quantbench.portable.model import Model


def main(predict: Callable[..., Iterable[object]], folder: Path) -> None:
    """Print each prediction on a line. The keywords of `predict` become options."""
    parser = argparse.ArgumentParser(description=predict.__doc__)
    parser.add_argument("given", nargs="+", metavar="INPUT", help="README.md has an example")
    for name, default in (predict.__kwdefaults__ or {}).items():
        flag = "--" + name.replace("_", "-")
        if default is False:
            parser.add_argument(flag, action="store_true")
        else:
            parser.add_argument(flag, type=type(default), default=default)
    options = vars(parser.parse_args())
    given = options.pop("given")
    try:
        for each in predict(Model(folder), *map(_checked, given), **options):
            print(each if isinstance(each, str) else json.dumps(each, ensure_ascii=False))
    except (OSError, ValueError) as error:
        sys.exit(f"Error: {error}")


def _checked(argument: str) -> str:
    """A file's name may be any bytes, but a text may not."""
    if re.search(r"[\ud800-\udfff]", argument) and not os.path.exists(argument):  # noqa: PTH110
        raise ValueError(f"{os.fsencode(argument)!r:.80} is not UTF-8. Convert it, as with iconv.")
    return argument
