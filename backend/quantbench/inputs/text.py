"""Settle where a language model's text is in a data set, and whether another file speaks alike."""

import re
from collections.abc import Sequence

from quantbench.errors import BadData, BadModel, suggest
from quantbench.inputs.plan import DatasetPlan, TextPlan
from quantbench.inputs.tables import find_column
from quantbench.inputs.task import OutputSpec, TaskSpec
from quantbench.schema.assets import PLAIN_TEXT, Column, Dataset, ModelSummary
from quantbench.schema.options.preprocessing import Table
from quantbench.text import listed

TOKEN_IDS = "input_ids"
_TEXT_COLUMNS = ("text", "content", "sentence", "document", "article")
_TURN = re.compile(r"(messages|conversations?)\W+(\d+)\W+(role|from|content|value)\W*", re.I)
NEXT_TOKEN = TaskSpec(
    (OutputSpec("logits", "next-token", why="it is a decoder"),), metric="perplexity"
)


def plan_text(model: ModelSummary, dataset: Dataset, asked: Table, window: int) -> DatasetPlan:
    try:
        plan, words = _where(model, dataset, asked, window)
    except BadData as error:
        cause = f"'{dataset.name}' does not fit the model: {error.cause}"
        raise BadData(cause, error.remedy) from error
    is_table = plan.column is not None or plan.messages
    notes = (
        *(dataset.summary.notes if is_table else ()),
        f"{words}, and cut into windows of {window} tokens, whose second halves are scored.",
    )
    return DatasetPlan(dataset.summary, text=plan, task_spec=NEXT_TOKEN, notes=notes)


def check_same_language(model: ModelSummary, variant: str, other: ModelSummary) -> None:
    ours, theirs = model.decoder, other.decoder
    if not (ours and theirs):
        raise BadModel(
            f"The file of '{variant}' is no decoder with a cache: it takes "
            f"{listed([each.name for each in other.inputs])}.",
            "Export it with its cache, as onnxruntime-genai's builder and Optimum do.",
        )
    for fact in ("vocabulary", "vocabulary_digest"):
        if len({getattr(ours, fact), getattr(theirs, fact)} - {None}) > 1:
            raise BadModel(
                f"The file of '{variant}' has another vocabulary than the model, so the same "
                "numbers would be other tokens.",
                "Bring a file that was made from this model.",
            )


def _where(
    model: ModelSummary, dataset: Dataset, asked: Table, window: int
) -> tuple[TextPlan, str]:
    data = dataset.summary
    ids = [each for each in data.arrays if each.name == TOKEN_IDS and "int" in each.dtype]
    if ids and data.kind == "arrays":
        return TextPlan(window), f"The rows of '{TOKEN_IDS}' are joined"
    if data.kind not in ("table", "text"):
        raise BadData(
            f"a language model reads text, and this holds {data.kind}.",
            f"Bring a text file, a table of texts or chat messages, or an .npz with {TOKEN_IDS}.",
        )
    if model.tokenizing is None:
        raise BadData(
            "it holds text, and the model came without a tokenizer.",
            f"Bring the model's folder, with its tokenizer.json, or an .npz with {TOKEN_IDS}.",
        )
    if (turns := _turns(data.columns)) and not asked.text:
        if not (model.decoder and model.decoder.has_chat_template):
            raise BadData(
                "it holds chat messages, and the model has no chat template.",
                "Bring plain text, or the model's instruction-tuned version.",
            )
        return TextPlan(window, messages=turns), "The chats are written in the model's own template"
    column = find_column(data.columns, asked.text or _TEXT_COLUMNS)
    names = [each.name for each in data.columns]
    if column is None and asked.text:
        raise BadData(f"it has no column '{asked.text[0]:.60}'.", suggest(asked.text[0], names))
    if column is None and PLAIN_TEXT in dataset.manifest.companions:
        return TextPlan(window), "The file is read as one text"
    if column is None:
        wordy = [place for place, each in enumerate(data.columns) if not each.decimals]
        if len(wordy) != 1:
            raise BadData(
                f"it is not clear which column holds the text: {listed(names, 8)}.",
                "Name it as table.text in the spec. If the file is plain text, call it NAME.txt.",
            )
        [column] = wordy
    return TextPlan(window, column), f"The texts of '{names[column]}' are joined by blank lines"


def _turns(columns: Sequence[Column]) -> tuple[tuple[int, int], ...]:
    """A record's list of messages has become a column for each field of each."""
    places = {
        (int(found[2]), found[3].lower() in ("content", "value")): place
        for place, column in enumerate(columns)
        if (found := _TURN.fullmatch(column.name))
    }
    whole = (turn for turn, is_content in sorted(places) if is_content and (turn, False) in places)
    return tuple((places[turn, False], places[turn, True]) for turn in whole)
