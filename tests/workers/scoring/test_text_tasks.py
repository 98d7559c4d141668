"""Entities, answers and rankings, by stand-ins for models that go by each token."""

import json
import sys
import tomllib

import numpy as np
import pytest

from quantbench.errors import BadData, BadSpec
from quantbench_workers.data.checks.detect import inspect_data
from tests.e2e.commands.manual import ROOT, blocks
from tests.workers.scoring.decoding import VOCABULARY, Judged, text_model
from tests.workers.scoring.scores import Scored, scores_for

TAGS = ["O", "B-PER", "I-PER", "B-LOC", "I-LOC"]
KNOWN = {"ann": 1, "lee": 2, "rome": 3, "new": 3, "york": 4, "##s": 1}
SENTENCES = [
    (["ann", "lee", "met", "in", "new", "york"], ["B-PER", "I-PER", "O", "O", "B-LOC", "I-LOC"]),
    (["romes", "and", "cats"], ["B-LOC", "O", "O"]),
    (["who", "?"], ["O", "O"]),
] * 8


def by_token(values):
    table = np.array([values.get(word, 0) for word in VOCABULARY])
    return lambda ids: table[ids]


def tagger(path, changes=None, shape=("batch", "sequence"), max_length=64, **spec):
    model = text_model({"logits": [*shape, 5]}, shape, max_length, classes=TAGS, task="classes")
    calls = (
        lambda ids, _, tags=each: [np.eye(5)[by_token(tags)(ids)]]
        for each in (KNOWN, KNOWN | (changes or {}))
    )
    return Judged(model, path, *calls, **spec)


def conll(line=lambda number, word, tag: f"{word} {tag}", head=""):
    blocks = (map(line, range(1, 99), *each) for each in SENTENCES)
    return head + "\n\n".join(map("\n".join, blocks))


TAGGED = {
    "two.conll": conll(),
    "2003.txt": conll(lambda _, x, tag: f"{x} NN B-NP {tag}", "-DOCSTART- -X- -X- O\n\n"),
    "uner.iob2": conll(lambda n, x, tag: f"{n}\t{x}\t{tag}\t-\t-", "# text = an e-mail\n"),
    "windows.tsv": "\ufeff" + conll(lambda _, x, tag: f"{x}\t{tag.lower()}").replace("\n", "\r\n"),
    "names.jsonl": "\n".join(json.dumps({"tokens": x, "tags": y}) for x, y in SENTENCES),
    "numbers.jsonl": "\n".join(
        json.dumps(
            {"id": 1, "tokens": x, "pos_tags": [0] * len(x), "ner_tags": [*map(TAGS.index, y)]}
        )
        for x, y in SENTENCES
    ),
    "printed.csv": "tokens,tags\n" + "\n".join(f'"{x}","{y}"' for x, y in SENTENCES),
}


def written(folder, name, content):
    (folder / name).write_text(content, newline="")
    return folder / name


@pytest.mark.parametrize("name", TAGGED)
def test_entities_are_whole_and_go_by_each_words_first_piece(tmp_path, name):
    judged = tagger(written(tmp_path, name, TAGGED[name]), {"york": 0})

    assert (judged.baseline.metric, judged.baseline.value) == ("entity-f1", 100)
    assert (judged.quality.samples, judged.quality.value) == (24, pytest.approx(100 * 2 / 3))
    assert (judged.kept, judged.phrase) == (False, "loses 33.3 percentage points of entity F1")
    assert judged.quality.change_count.in_words == "8 of 24 entities"
    marks = [(x.text, x.mark) for x in judged.quality.differences[0].after.pieces if x.mark]
    assert marks == [("ann lee", "PER"), ("new", "LOC")]


@pytest.mark.parametrize("model", [{"max_length": 4}, {"shape": (4, 5)}])
def test_a_sentence_longer_than_the_model_takes_is_read_in_parts(tmp_path, model):
    judged = tagger(written(tmp_path, "a.conll", conll()), **model)

    assert (judged.quality.samples, judged.quality.value) == (24, 100)
    assert "left out" not in judged.notes
    assert not judged.warnings


def test_without_labels_fp32s_entities_stand_in_and_finding_none_is_rejected(tmp_path):
    lines = [" ".join([*words, *["and"] * 40]) for words, _ in SENTENCES]
    path = written(tmp_path, "a.csv", "text\n" + "\n".join(lines))

    nothing, harmless = tagger(path, dict.fromkeys(KNOWN, 0)), tagger(path, {"##s": 3})

    assert (nothing.kept, nothing.quality.agreement, nothing.quality.value) == (False, 0, None)
    assert (harmless.kept, harmless.quality.agreement) == (True, 100)
    assert "entity F1, with fp32's predictions for labels" in harmless.judged


def test_tags_that_do_not_fit_are_named_or_refused_with_their_line(tmp_path):
    other = tagger(written(tmp_path, "a.conll", conll().replace("-LOC", "-GPE")))

    assert "24 words have a tag that the model lacks ('GPE')" in other.notes
    assert "The labels have no 'LOC'" in other.warnings
    with pytest.raises(BadData, match=r"Line 3 of 'b\.conll' is no word with its tag: 'met'"):
        tagger(written(tmp_path, "b.conll", conll().replace("met O", "met", 1)))
    with pytest.raises(BadData, match=r"Line 1 of 'c\.jsonl' has 2 words and 1 tags"):
        tagger(written(tmp_path, "c.jsonl", '{"tokens": ["a", "b"], "tags": ["O"]}'))


def test_numbered_tags_may_have_an_order_of_their_own(tmp_path):
    order = TAGS[::-1]
    rows = (json.dumps({"tokens": x, "tags": [*map(order.index, y)]}) for x, y in SENTENCES)
    path = written(tmp_path, "a.jsonl", "\n".join(rows))

    assert "not used to judge" in tagger(path).notes
    assert tagger(path, task={"label_names": order}).quality.value == 100


QUESTIONS = [
    {
        "question": "where new york ?",
        "context": f"{'cats and ' * n}met in new york",
        "text": "New York.",
    }
    for n in range(0, 40, 2)
]
SQUAD = {
    "a.json": json.dumps(
        {
            "version": "1.1",
            "data": [
                {"paragraphs": [x | {"qas": [x | {"answers": [{"text": "rome"}, x]}]}]}
                for x in QUESTIONS
            ],
        },
        indent=1,
    ),
    "rows.jsonl": "\n".join(
        json.dumps(x | {"answers": {"text": ["rome", x["text"]], "answer_start": [0, 9]}})
        for x in QUESTIONS
    ),
    "plain.csv": "Question,Context,Answer\n" + "\n".join(",".join(x.values()) for x in QUESTIONS),
    "printed.tsv": "question\tcontext\tanswers\n"
    + "\n".join(f"{x['question']}\t{x['context']}\t{ {'text': [x['text']]} }" for x in QUESTIONS),
}


def answerer(path, ends=None, **spec):
    model = text_model({f"{end}_logits": ["batch", "sequence"] for end in ("start", "end")})

    def call(ends):
        starts, ends = by_token({"new": 5.0, "[CLS]": 1}), by_token(ends | {"[CLS]": 1})
        return lambda ids, _: [starts(ids), ends(ids)]

    return Judged(model, path, call({"york": 5.0}), call(ends or {"york": 5.0}), **spec)


@pytest.mark.parametrize("name", SQUAD)
def test_an_answer_is_a_span_of_the_passage_however_far_in_it_lies(tmp_path, name):
    judged = answerer(written(tmp_path, name, SQUAD[name]), {"new": 5.0, "york": 4.9})

    assert judged.baseline.metrics == {"answer-f1": 100, "exact-match": 100}
    assert judged.quality.metrics == {"answer-f1": pytest.approx(100 * 2 / 3), "exact-match": 0}
    assert (judged.quality.samples, judged.kept) == (20, False)
    assert judged.quality.change_count.in_words == "20 of 20 answers"
    assert [x.text for x in judged.quality.differences[0].after.pieces if x.mark == ""] == ["new"]


def test_the_model_may_give_no_answer_only_if_some_question_has_none(tmp_path):
    none, some = (SQUAD["plain.csv"] + f"\nwho ?,cats,{answer}" for answer in ("", "cats"))

    assert answerer(written(tmp_path, "a.csv", none)).quality.value == 100
    assert answerer(written(tmp_path, "b.csv", some), metric="exact-match").quality.value == 100


TOPICS = ["cats", "dogs", "fish", "rome"]
PAIRS = [
    (f"who {topic} {'?' * n}", f"ann met {other}", int(topic == other))
    for other in TOPICS
    for n in range(1, 4)
    for topic in TOPICS
]


def table(folder, rows=PAIRS, header="query,passage,relevance"):
    return written(folder, "a.csv", "\n".join([header, *(",".join(map(str, x)) for x in rows)]))


def topic_counts(ids, swapped=False):
    counts = np.stack([ids == VOCABULARY.index(topic) for topic in TOPICS], -1).astype(float)
    return counts + [0, 0, 0, 9] * counts[..., :1] if swapped else counts


def test_a_cross_encoder_ranks_the_rows_of_each_query_wherever_they_are(tmp_path):
    def scores(ids, _):
        return [topic_counts(ids).sum(1).max(1, keepdims=True)]

    model = text_model({"logits": ["batch", 1]})
    upside_down = Judged(model, table(tmp_path), scores, lambda *x: [-scores(*x)[0]])
    shifted = Judged(model, table(tmp_path), scores, lambda *x: [scores(*x)[0] - 50])

    assert upside_down.baseline.metrics == {"ndcg": 100, "mrr": 100}
    assert upside_down.quality.metrics == {"ndcg": pytest.approx(100 / np.log2(5)), "mrr": 25}
    assert (upside_down.kept, shifted.kept, shifted.quality.samples) == (False, True, 48)
    calibrating, scored = (
        {x.examples[0].name for x in part.batches()} for part in shifted.samples.split(16, seed=0)
    )
    assert (len(calibrating), len(scored)) == (4, 8)
    [previewed] = shifted.samples.shown([1]).values()
    assert [(x.text, x.mark) for x in previewed.pieces if x.mark] == [("1. ann met dogs", "1")]


@pytest.mark.parametrize("only_relevant", [False, True])
def test_an_embedder_with_a_vector_for_each_token_is_pooled_and_searched(tmp_path, only_relevant):
    path = table(tmp_path, [row for row in PAIRS if row[2] or not only_relevant])
    model = text_model({"last_hidden_state": ["batch", "sequence", 4]})

    def damaged(ids, _):  # which takes 'cats' in a query for 'rome'
        return [topic_counts(ids, swapped=VOCABULARY.index("who") in ids)]

    judged = Judged(model, path, lambda ids, _: [topic_counts(ids)], damaged, metric="mrr")
    by_first = Judged(model, path, lambda ids, _: [topic_counts(ids)], task={"pooling": "cls"})

    assert (judged.baseline.value, judged.quality.value, judged.kept) == (100, 87.5, False)
    assert judged.quality.change_count.in_words == "3 of 12 top results"
    assert ("all the table's passages" in judged.notes) == only_relevant
    assert "not used to judge" in by_first.notes


def test_an_embedder_that_ranks_alike_with_other_vectors_is_rejected(tmp_path):
    model = text_model({"last_hidden_state": ["batch", "sequence", 4]})

    judged = Judged(
        model, table(tmp_path), lambda x, _: [topic_counts(x)], lambda x, _: [-topic_counts(x)]
    )

    assert (judged.quality.drop.value, judged.kept) == (0, False)
    assert "fp32's embeddings" in judged.phrase


def test_a_classifier_of_pairs_is_no_embedder(tmp_path):
    def scores(ids, _):
        return [topic_counts(ids).sum(1)]

    path = table(tmp_path, header="query,text,label")
    model = text_model({"out": ["batch", 4]})

    judged = Judged(model, path, scores, lambda *x: [np.roll(scores(*x)[0], 1, 1)])

    assert (judged.kept, judged.quality.agreement < 50) == (False, True)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("cars.tsv", "text\tlabel\n" + "fine\tE-Class\nquick\tS-Class\n" * 9),
        ("posts.csv", "text,words,tags\n" + "a good film,3,film review\n" * 9),
        ("posts.jsonl", '{"text": "a good film", "words": 3, "tags": ["film", "review"]}\n' * 9),
    ],
)
def test_a_table_that_only_resembles_tagged_words_stays_a_table(tmp_path, name, content):
    summary = inspect_data(written(tmp_path, name, content), name, tmp_path / "scratch").summary

    assert (summary.annotations, summary.columns[0].name) == (None, "text")


def test_a_relevance_that_is_no_number_is_refused_with_its_line(tmp_path):
    with pytest.raises(BadData, match="no relevance: line 3 has 'very'"):
        Judged(
            text_model({"logits": ["batch", 1]}),
            table(tmp_path, [PAIRS[0], ("a", "b", "very")]),
            None,
        )


@pytest.fixture
def installed(tmp_path, monkeypatch):
    (info := tmp_path / "team-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: team\nVersion: 1\n")
    guide = ROOT / "docs/guides/custom-metric.md"
    [program], [project] = blocks(guide, "python"), blocks(guide, "toml")
    [(group, points)] = tomllib.loads(project)["project"]["entry-points"].items()
    points |= {"near": "team_metrics:near", "faulty": "team_metrics:faulty"}
    lines = (f"{name} = {function}" for name, function in points.items())
    (info / "entry_points.txt").write_text("\n".join([f"[{group}]", *lines]))
    (tmp_path / "team_metrics.py").write_text(
        f"{program}near = lambda given, labels: (abs(given - labels) <= 1).mean()\n"
        "faulty = lambda given, labels: 7\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    yield
    sys.modules.pop("team_metrics", None)


@pytest.mark.usefixtures("installed")
def test_a_teams_own_metric_decides(tmp_path):
    path, own = written(tmp_path, "a.conll", conll()), {"custom_metric": "people"}
    labels = np.arange(60) % 5
    scores = scores_for(labels, 6), scores_for(np.where(labels == 0, 2, labels), 6)

    lenient, strict = (tagger(path, x, task=own) for x in ({"york": 0}, {"lee": 0}))
    of_classes = Scored(*scores, labels, task={"custom_metric": "near"})

    assert (lenient.quality.metric, lenient.quality.value, lenient.kept) == (
        "custom:people",
        100,
        True,
    )
    assert (strict.kept, strict.phrase) == (False, "loses 100.0 percentage points of people")
    assert of_classes.quality.drop.low < of_classes.quality.drop.value == 20
    with pytest.raises(BadSpec, match=r"'faulty' gave 7.*from 0 to 1"):
        tagger(path, task={"custom_metric": "faulty"})
    with pytest.raises(BadSpec, match=r"has the metric 'absent'.*'near', 'people'"):
        tagger(path, task={"custom_metric": "absent"})
