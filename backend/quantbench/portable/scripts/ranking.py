"""Ranking passages for a query."""

from collections.abc import Iterator
from pathlib import Path

from quantbench.portable.command import main
from quantbench.portable.model import Model
from quantbench.portable.outputs.ranking import embedding, relevance
from quantbench.portable.types import Array, Settings


def predict(model: Model, query: str, *passages: str) -> Iterator[Settings]:
    """Given a query and passages, give those with the best first.

    An embedding model gives the embedding of a text that comes alone.
    """
    if model.task["embeds"]:
        asked = _embedded(model, query)
        if not passages:
            yield {"embedding": asked.tolist()}
            return
        scores = [float(_embedded(model, passage) @ asked) for passage in passages]
    elif passages:
        pairs = (next(model.samples([query, passage])) for passage in passages)
        scores = [float(relevance(model.run(pair)[model.task["output"]])) for pair in pairs]
    else:
        raise ValueError("Give the query, and then the passages. Put each in quotes.")
    order = sorted(range(len(passages)), key=lambda place: -scores[place])
    yield {"ranking": [{"passage": passages[x], "index": x, "score": scores[x]} for x in order]}


def _embedded(model: Model, text: str) -> Array:
    sample = next(model.samples([text]))
    output = model.run(sample)[model.task["output"]]
    return embedding(output, sample.get("attention_mask"), model.task["pooling"])


if __name__ == "__main__":
    main(predict, Path(__file__).parent)
