"""Questions in SQuAD's JSON, as a table with a row for each."""

import re
from collections.abc import Iterator
from pathlib import Path

from quantbench.errors import BadData
from quantbench.files.tables import Grid, from_records
from quantbench_workers.data.checks.annotations.base import read_json


def is_squad(start: str) -> bool:
    return bool(re.search(r'"data"\s*:\s*\[\s*\{', start) and re.search('"(qas|answers)"', start))


def squad_grid(path: Path, filename: str) -> Grid:
    content = read_json(path, filename)

    def records() -> Iterator[tuple[int, dict[str, object]]]:
        count = 0
        try:
            for article in content["data"]:
                for paragraph in article.get("paragraphs", [article]):  # or it is flat already
                    for asked in paragraph.get("qas", [paragraph]):
                        answers = asked.get("answers") or []
                        texts = (
                            answers["text"]
                            if isinstance(answers, dict)
                            else [x["text"] for x in answers]
                        )
                        row = {"question": asked["question"], "context": paragraph["context"]}
                        yield count + 1, row | {"answers": list(dict.fromkeys(texts))}
                        count += 1
        except (AttributeError, KeyError, TypeError) as error:
            what = f"lacks {error}" if isinstance(error, KeyError) else "is not in SQuAD's format"
            raise BadData(
                f"Question {count + 1} of '{filename}' {what}.",
                "A paragraph needs a context and qas, each with a question and its answers' text.",
            ) from error

    return from_records(records, filename)
