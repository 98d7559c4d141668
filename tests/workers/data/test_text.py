"""Text, as a language model's windows."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import Tokenizer, models, pre_tokenizers, processors, trainers

from quantbench.errors import BadData
from quantbench.inputs.plan import plan_dataset
from quantbench.portable.inputs.tokens import first_token
from quantbench_workers.data.formats import text as formats
from quantbench_workers.data.splits import calibration_samples, scoring_samples
from tests.language import SPECIAL, WORDS, prose, request_for
from tests.workers.reading import summary

NUMBERS = {token: number for number, token in enumerate(SPECIAL + WORDS)}
WORDS_OF_A_TEXT = prose(32).split()


@pytest.fixture
def scored(llama, workspace):
    def scored(path, **spec):
        spec = {"variants": ["fp32"], "text": {"window": 8}} | spec
        return scoring_samples(request_for(workspace, llama, path, **spec), workspace).ids.ravel()

    return scored


def ids_of(words):
    return [NUMBERS.get(word, 0) for word in words]


@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")]
)
def test_a_text_file_is_one_stream_however_it_was_saved(encoding, newline, scored, tmp_path):
    (path := tmp_path / "a.txt").write_text(prose(32), encoding, newline=newline)
    assert scored(path).tolist() == ids_of(WORDS_OF_A_TEXT)


def test_prose_that_is_no_table_is_refused_only_by_other_models(llama, workspace, scored, tmp_path):
    lines = ["w1 , w2", "w3 , w4", "w5 , w6", '" w7 , w8 , w9 w1 w2 w3 w4 w5 w6']
    (path := tmp_path / "a.txt").write_text("\n".join(lines))
    request = request_for(workspace, llama, path)

    assert scored(path).tolist() == ids_of(" ".join(lines).split()[:16])
    with pytest.raises(BadData, match=r"Line 4 of 'a\.txt'.*only a language model"):
        plan_dataset(summary({"x": ("batch", 2)}), request.data, request.spec, scored=True)


@pytest.mark.parametrize(
    ("header", "spec"), [("text,label", {}), ("story,year", {}), ("a,b", {"table": {"text": "a"}})]
)
def test_a_tables_texts_are_joined(header, spec, scored, tmp_path):
    rows = (f"{' '.join(WORDS_OF_A_TEXT[at : at + 4])},{at}" for at in range(0, 32, 4))
    (path := tmp_path / "a.csv").write_text("\n".join([header, *rows]))
    assert scored(path, **spec).tolist() == ids_of(WORDS_OF_A_TEXT)


@pytest.mark.parametrize(
    "keys", [("messages", "role", "content"), ("conversations", "from", "value")]
)
def test_chats_are_written_in_the_models_template(keys, scored, tmp_path):
    column, role, content = keys
    chats = [[("w1", "w5 w6")], [("w1", "w7 w8"), ("w2", "w9 w9")], [("w3", "w4 w4")]]
    records = ({column: [{role: x, content: y} for x, y in chat]} for chat in chats)
    (path := tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, records)))

    wanted = "w1 w5 w6 </s> w1 w7 w8 </s> w2 w9 w9 </s> w3 w4 w4 </s>"
    assert scored(path).tolist() == ids_of(wanted.split())


def test_token_ids_lose_their_padding_and_must_be_in_the_vocabulary(scored, tmp_path):
    ids = np.arange(24).reshape(4, 6)
    np.savez(path := tmp_path / "a.npz", input_ids=ids, attention_mask=ids % 6 < 4)
    assert scored(path).tolist() == ids[:, :4].ravel().tolist()

    np.savez(path := tmp_path / "b.npz", input_ids=ids + 90)
    with pytest.raises(BadData, match="has the token 96, and the model knows 96"):
        scored(path)


def test_too_little_text_is_refused_with_its_count(scored, tmp_path):
    (path := tmp_path / "a.txt").write_text(prose(15))
    with pytest.raises(BadData, match="has 15 tokens, and at least 2 windows of 8"):
        scored(path)


def test_scored_windows_span_the_text_and_none_of_them_calibrates(llama, text, workspace):
    request = request_for(workspace, llama, text, text={"windows": 4, "calibration_windows": 9})
    scoring, calibrating = (
        x(request, workspace).ids for x in (scoring_samples, calibration_samples)
    )

    windows = np.reshape(ids_of(text.read_text().split())[: 40 * 64], (40, 64))
    assert scoring.tolist() == windows[[0, 13, 26, 39]].tolist()
    assert len({row.tobytes() for row in (*scoring, *calibrating)}) == 4 + 9


@pytest.fixture(scope="module")
def byte_level():
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    trainer = trainers.BpeTrainer(initial_alphabet=pre_tokenizers.ByteLevel.alphabet())
    tokenizer.train_from_iterator(["ab ba  abé,\n\n 1 12 aab"] * 3, trainer)
    return tokenizer


@given(st.lists(st.text("abé1, \n", max_size=12), max_size=20))
def test_reading_in_pieces_changes_no_token(byte_level, monkeypatch, pieces):
    monkeypatch.setattr(formats, "_PIECE", 24)
    pieces = [f"{each}a b" for each in pieces]
    got = np.concatenate(list(formats.token_ids(iter(pieces), byte_level)))
    assert got.tolist() == byte_level.encode("".join(pieces)).ids


def test_a_first_token_is_found_only_where_the_tokenizer_adds_one(byte_level):
    marking = Tokenizer.from_str(byte_level.to_str())
    marking.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 999)])
    assert (first_token(byte_level), first_token(marking)) == (None, 999)
