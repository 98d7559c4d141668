"""A user's message, written in the model's own chat template."""

import json
import re
from datetime import datetime
from pathlib import Path

from jinja2.sandbox import ImmutableSandboxedEnvironment


def as_chat(folder: Path, message: str) -> str:
    if not (path := folder / "chat.json").exists():
        raise ValueError("This model has no chat template. Leave out --chat.")
    chat = json.loads(path.read_bytes())
    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    # transformers' own tag, which only marks the replies for training.
    template = re.sub(r"(\{%-?\s*)generation\b", r"\1if true", chat["template"])
    template = re.sub(r"(\{%-?\s*)endgeneration\b", r"\1endif", template)
    return environment.from_string(template).render(
        chat["tokens"],
        messages=[{"role": "user", "content": message}],
        add_generation_prompt=True,
        strftime_now=datetime.now().astimezone().strftime,
    )
