"""Named entities."""

from collections.abc import Iterator
from pathlib import Path

from quantbench.portable.command import main
from quantbench.portable.inputs.text import tokenizer_in
from quantbench.portable.inputs.tokens import token_inputs
from quantbench.portable.model import Model
from quantbench.portable.outputs.entities import entities_in, first_pieces, tags_of, words_in
from quantbench.portable.plans import OUTSIDE
from quantbench.portable.types import Settings


def predict(model: Model, *texts: str) -> Iterator[Settings]:
    """Give the entities of each text, with the characters at which they start and end."""
    for text in texts:
        encoding = tokenizer_in(model.folder, model.reading).encode(text)
        parts, words = [encoding, *encoding.overflowing], words_in(text)
        scores = [model.run(token_inputs(part))[model.task["output"]] for part in parts]
        tags = tags_of(first_pieces(words, parts), scores, model.classes)
        found, entities = entities_in(tags, joins_plain_tags=OUTSIDE in model.classes), []
        for first, stop, kind in sorted(found):
            start, end = words[first][0], words[stop - 1][1]
            entities.append({"text": text[start:end], "label": kind, "start": start, "end": end})
        yield {"entities": entities}


if __name__ == "__main__":
    main(predict, Path(__file__).parent)
