"""Copy the parts of `quantbench.portable` that one predict.py needs. No setting enters the code."""

import re
from collections.abc import Iterator
from importlib.resources import files

from quantbench.errors import Unsupported

LIBRARY = "predict_lib"

_OURS = "quantbench.portable"
_IMPORT = re.compile(rf"^from {_OURS}\.([\w.]+) import (\w*)", re.MULTILINE)
_REQUIREMENTS = {
    "numpy": "numpy>=2",
    "PIL": "pillow>=11.3",
    "soundfile": "soundfile>=0.13",
    "soxr": "soxr>=1",
    "tokenizers": "tokenizers>=0.21,<1",
    "jinja2": "jinja2>=3.1",
    "transformers": "transformers>=5,<6",
}
_FIND_THE_LIBRARY = f"""\
sys.path.insert(0, str(Path(__file__).parent))  # for {LIBRARY}, however this file is started

"""


def code_for(task: str, preprocessing: str, runtime: str) -> dict[str, str]:
    """By path in the bundle."""
    script = _source(f"scripts.{task}")
    sources: dict[str, str] = {}
    wanted = [f"inputs.{preprocessing}", f"runtimes.{runtime}", *_imported_by(script)]
    while wanted:
        if (module := wanted.pop()) not in sources:
            sources[module] = _source(module)
            package = ".".join([*module.split(".")[:-1], "__init__"])
            wanted += [package, *_imported_by(sources[module])]
    library = {f"{LIBRARY}/{name.replace('.', '/')}.py": text for name, text in sources.items()}
    library[f"{LIBRARY}/__init__.py"] = '"""The code with which the model was scored."""\n'
    script = script.replace("from collections", "import sys\nfrom collections", 1)
    script = script.replace(f"from {_OURS}", f"{_FIND_THE_LIBRARY}from {_OURS}", 1)
    code = {"predict.py": script, **dict(sorted(library.items()))}
    return {path: text.replace(_OURS, LIBRARY) for path, text in code.items()}


def requirements_in(code: dict[str, str]) -> list[str]:
    imported = re.findall(r"^(?:from|import) (\w+)", "\n".join(code.values()), re.MULTILINE)
    return [line for name, line in _REQUIREMENTS.items() if name in imported]


def _imported_by(source: str) -> Iterator[str]:
    for module, name in _IMPORT.findall(source):
        yield f"{module}.{name}" if (files(_OURS) / module).is_dir() else module


def _source(module: str) -> str:
    file = files(_OURS) / f"{module.replace('.', '/')}.py"
    if not (re.fullmatch(r"\w+(\.\w+)?", module) and file.is_file()):
        raise Unsupported(
            f"This release has no code for '{module:.60}', which the result names.",
            "Export it with the release of quantbench that measured it.",
        )
    return file.read_text("utf-8")
