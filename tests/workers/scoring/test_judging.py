"""The rules of judgement, on outputs whose damage is known."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from quantbench.analysis.gates import Gates
from quantbench.analysis.regressions.describe import in_figures
from quantbench.analysis.regressions.detect import confirm, suspect
from quantbench.analysis.regressions.series import snapshot_of
from quantbench.analysis.regressions.terms import Rules
from quantbench.errors import BadInput
from tests.backend.analysis.runs import MODEL, result_of, seen
from tests.workers.scoring.scores import Scored, described, scores_for

RNG = np.random.default_rng(0)
CLASSES = np.arange(120) % 4
SCORES = scores_for(CLASSES, 4)
VALUES = RNG.standard_normal((120, 4))


def concluded(scored):
    observed = {"fp32": seen(10, score=scored.baseline), "int8": seen(5, score=scored.score)}
    outputs = MODEL.summary.model_copy(update={"outputs": scored.outputs})
    return result_of(observed, model=MODEL.model_copy(update={"summary": outputs}))


def test_a_ruined_second_output_decides_and_fails_a_gate():
    wanted = {"boxes": VALUES, "logits": SCORES}
    scored = Scored(wanted, wanted | {"boxes": VALUES * 0.7}, CLASSES)

    assert (scored.quality.value, scored.kept) == (100, False)
    assert scored.phrase == "differs from fp32's outputs in 'boxes' by 30% (SQNR 10 dB)"
    assert [each.passed for each in Gates(drop=1).check(concluded(scored))] == [True, False]
    assert "'logits' is read as classes" in scored.judged
    assert "'boxes' is read as values" in scored.judged


@pytest.mark.parametrize(
    ("name", "mask"),
    [
        ("attention_mask", lambda real: real.astype(np.int64)),
        ("key_padding_mask", lambda real: ~real),
        ("mask", lambda real: np.where(real, 0, -1e4).astype(np.float32)),
        ("lengths", lambda real: real.sum(axis=1)),
    ],
)
def test_padding_does_not_count(name, mask):
    real, tags = np.arange(20) < np.full((30, 1), 4), RNG.integers(0, 3, (30, 20))
    inputs = {"input_ids": tags, name: mask(real)}
    half_wrong = np.where(np.arange(20) < 2, (tags + 1) % 3, tags)

    def agreement(answers, **spec):
        return Scored(
            scores_for(tags, 3), scores_for(answers, 3), inputs=inputs, **spec
        ).quality.agreement

    assert (agreement(half_wrong), agreement(np.where(real, tags, 0))) == (50, 100)
    assert agreement(half_wrong, task={"mask": "none"}) == 90


def test_special_tokens_do_not_count():
    ids = np.tile([101, 7, 8, 102], (20, 1))
    inputs, tags = (
        {"input_ids": ids, "attention_mask": np.ones_like(ids)},
        RNG.integers(0, 3, ids.shape),
    )
    model = {"tokenizing": {"max_length": 9, "pad_id": 0, "special_ids": (101, 102)}}
    got = scores_for(np.where(ids > 100, (tags + 1) % 3, tags), 3)

    assert Scored(scores_for(tags, 3), got, inputs=inputs, model=model).quality.agreement == 100


def test_an_answer_that_picks_a_token_never_picks_padding():
    real = np.tile(np.arange(8) < 5, (40, 1))
    wanted = {"start_logits": scores_for(np.arange(40) % 5, 8)}
    got = {"start_logits": wanted["start_logits"] + 50 * ~real}

    scored = Scored(wanted, got, inputs={"attention_mask": real.astype(int)})

    assert (scored.quality.agreement, scored.quality.sqnr_db) == (100, 150)


@pytest.mark.parametrize("axis", [1, -1])
@pytest.mark.parametrize(("void", "spec"), [(255, {}), (-1, {}), (2, {"task": {"void_label": 2}})])
def test_void_pixels_do_not_count_in_either_layout(axis, void, spec):
    labels = RNG.integers(0, 2, (10, 6, 6))
    scores = np.moveaxis(scores_for(labels, 3), -1, axis)
    labels[:, :2] = void

    scored = Scored(scores, scores, labels, **spec)

    assert (scored.quality.value, scored.score.labelled) == (100, 240)
    assert scored.notes == ["120 tokens or pixels have no label, or a void one, and do not count."]


def test_the_spec_settles_a_class_axis_that_shapes_cannot():
    labels = RNG.integers(0, 5, (10, 5, 5))
    scores = scores_for(labels, 5)
    assert Scored(scores, scores, labels, task={"class_axis": -1}).quality.value == 100
    assert Scored(scores, scores, labels).quality.value < 50


def test_names_are_compared_as_names():
    names = np.array(["Oak", "ash", "elm", "fir"])
    wanted = {"label": names[CLASSES], "probabilities": SCORES}
    got = wanted | {"label": np.where(np.arange(120) < 6, "yew", names[CLASSES])}

    quality = Scored(wanted, got, np.char.lower(names[CLASSES])).quality

    assert (quality.value, quality.drop.value, quality.agreement) == (95, 5, 95)


@pytest.mark.parametrize("labelled", [False, True])
@pytest.mark.parametrize("rare", [1, 3, 30])
@pytest.mark.parametrize("limits", [{}, {"max_drop": 50, "min_agreement": 50}])
def test_a_file_that_always_gives_the_commonest_answer_is_never_kept(labelled, rare, limits):
    answers = (np.arange(300) < rare).astype(int)
    scores, labels = scores_for(answers, 2), answers if labelled else None

    assert not Scored(scores, scores_for(0 * answers, 2), labels, **limits).kept
    assert Scored(scores, scores + 0.01, labels, **limits).kept


def test_a_measure_that_cannot_see_damage_gives_way_to_one_that_can():
    answers = (np.arange(1000) < 8).astype(int)
    wanted, got = scores_for(answers, 2), scores_for(answers * (np.arange(1000) < 5), 2)
    labelled, bare = Scored(wanted, got, answers), Scored(wanted, got)

    assert (labelled.quality.drop.value, labelled.phrase) == (
        0.3,
        "loses 11.6 percentage points of F1",
    )
    assert "since a constant prediction would pass top-1" in labelled.judged
    assert bare.phrase == "agrees with fp32 on 62.5% of the predictions other than 0"
    assert [each.passed for each in Gates(drop=1).check(concluded(labelled))] == [False]


@pytest.mark.parametrize("name", ["embedding", "frames", "logits"])
def test_a_constant_is_not_kept_where_all_samples_give_nearly_the_same(name):
    wanted = np.r_[400, 300, 300, 300] + VALUES
    got = np.tile(wanted.mean(axis=0), (120, 1))

    scored = Scored({name: wanted}, {name: got})

    assert (scored.quality.sqnr_db > 40, scored.kept) == (True, False)


def test_nothing_is_kept_if_fp32_gives_one_bare_answer_for_every_sample():
    scored = Scored(*[{"label": np.zeros(50, int)}] * 2)
    assert "cannot be judged" in concluded(scored).recommendation.why


@pytest.mark.parametrize(
    ("labels", "hint"),
    [
        ((CLASSES - 1).clip(0), "Labels + 1 would give 75%"),
        (np.array([2, 3, 0, 1])[CLASSES], "Reading 0 as 2, 1 as 3, 2 as 0, 3 as 1 would give 100%"),
        (RNG.permutation(CLASSES), "wrong preprocessing"),
    ],
)
def test_labels_that_fp32_fails_do_not_judge(labels, hint):
    scored = Scored(SCORES, scores_for(labels, 4), labels)

    assert (scored.quality.value, scored.kept) == (100, False)
    [note] = scored.notes
    assert note.startswith("The labels were not used to judge")
    assert hint in note
    assert Scored(SCORES, SCORES, labels).phrase == "gives fp32's prediction 100.0% of the time"


def test_labels_that_may_be_for_another_output_are_not_blamed():
    outputs = {"output_0": np.random.default_rng(0).random((120, 32)), "output_1": SCORES}

    [note] = Scored(outputs, outputs, CLASSES).notes

    assert "another output ('output_1'), name that as the spec's task.output" in note
    assert "wrong" not in note
    assert Scored(outputs, outputs, CLASSES, task={"output": "output_1"}).notes == []


def test_quantities_that_fp32_does_not_predict_do_not_judge():
    wanted, labels = {"price": VALUES[:, :1]}, VALUES[:, 1]
    scored = Scored(wanted, {"price": VALUES[:, :1] / 2}, labels)
    assert (scored.quality.drop.value < 0, scored.kept) == (True, False)


@pytest.mark.parametrize(
    ("outputs", "labels"),
    [
        ({"sentence_embedding": VALUES}, CLASSES),
        ({"logits": scores_for(RNG.integers(0, 4, (120, 7)), 4)}, CLASSES),
        ({"logits": SCORES}, VALUES[:, 0]),
        ({"boxes": RNG.random((120, 9, 4))}, CLASSES),
    ],
)
def test_labels_that_were_not_used_are_named_in_one_note(outputs, labels):
    notes = Scored(outputs, outputs, labels).notes
    assert sum("label" in note.lower().replace("multilabel", "") for note in notes) == 1
    assert notes[0].startswith("The labels were not used: ")


def test_a_verdict_on_sqnr_alone_says_so_and_the_way_that_it_names_works():
    maps = {"out": np.moveaxis(scores_for(RNG.integers(0, 3, (9, 5, 5)), 3), -1, 1)}
    [note] = Scored(maps, maps).notes
    assert "rests on SQNR alone" in note
    assert 'task: {outputs: {"out": KIND}}' in note

    named = Scored(maps, maps, task={"outputs": {"out": "classes"}})
    assert (named.notes, named.score.answers) == ([], 225)


@pytest.mark.parametrize(
    "task", [{"output": "logit"}, {"mask": "masks"}, {"batch_axis": {"y": 1}}, {"class_axis": 2}]
)
def test_a_task_that_does_not_fit_the_model_is_refused(task):
    with pytest.raises(BadInput, match="task"):
        Scored(SCORES, SCORES, task=task)


def detections(rng, count):
    corners = rng.uniform(0, 600, (count, 2))
    sizes, scores = rng.uniform(20, 90, (count, 2)), rng.uniform(0.3, 1, (count, 1))
    return np.c_[corners, corners + sizes, scores, rng.integers(0, 5, count)]


def found(wanted, got):
    return Scored({"output0": wanted}, {"output0": got}, model={"unordered": ("output0",)})


DETECTED = [detections(RNG, count) for count in (10, 0, 1, 9, 20, 10)]


def test_rows_are_matched_before_they_are_compared():
    moved = [RNG.permutation(each) * [1.001, 1, 1, 1, 0.99, 1] for each in DETECTED]
    scored = found(DETECTED, [moved[0][1:], *moved[1:]])

    assert scored.quality.agreement == pytest.approx(100 * 98 / 99)
    assert scored.quality.change_count.in_words == "1 of 50 rows"
    assert (scored.quality.sqnr_db, scored.kept) == (pytest.approx(40), True)


@pytest.mark.parametrize(
    "damage",
    [
        lambda rows: rows[:0],
        lambda rows: rows + np.eye(6)[5],
        lambda rows: rows * [1, 1, 1, 1, 0.8, 1],
        lambda rows: np.r_[rows, rows[::2]],
    ],
    ids=["finds nothing", "other classes", "lower scores", "twice"],
)
def test_damaged_rows_are_not_kept(damage):
    assert not found(DETECTED, list(map(damage, DETECTED))).kept


def test_rows_that_only_fill_up_a_list_do_not_count():
    def filled(rows):
        return np.r_[rows, np.zeros((300 - len(rows), 6))]

    scored = found(list(map(filled, DETECTED)), [filled(each[::2]) for each in DETECTED])
    assert scored.quality.agreement == pytest.approx(100 * 52 / 76)


KINDS = ("logits", "token_logits", "probabilities", "embedding", "frames", "output0")


def made_up(kind, rng, width):
    if kind == "output0":
        return np.stack([detections(rng, width) for _ in range(80)])
    if kind.endswith("logits"):
        shape = (80, 16) if kind == "token_logits" else (80,)
        answers = rng.permutation(np.arange(np.prod(shape)) % width).reshape(shape)
        return scores_for(answers, width, rng.integers(99))
    if kind == "probabilities":
        return np.where(rng.random((80, width)) < 0.3, 0.9, 0.1) + rng.uniform(
            -0.05, 0.05, (80, width)
        )
    return rng.standard_normal((80, 50 * width) if kind == "embedding" else (80, 30 * width, 3))


def damaged(kind, values, how, rng):
    values = values.copy()
    if how == "output":
        return rng.permutation(values)
    if kind == "output0":  # one of its columns
        values[..., rng.integers(4, 6)] *= 0.5
    elif kind == "token_logits" and how == "position":
        position = rng.integers(16)
        values[:, position] = np.roll(values[:, position], 1, axis=-1)
    elif kind.endswith("logits") or kind == "probabilities":
        values[..., rng.integers(values.shape[-1])] = -9 * kind.endswith("logits")
    else:
        values[:, rng.integers(values.shape[1])] = 0
    return values


@settings(max_examples=60)
@given(
    st.lists(st.sampled_from(KINDS), min_size=1, max_size=3, unique=True),
    st.integers(3, 16),
    st.sampled_from(["output", "class", "position"]),
    st.booleans(),
    st.integers(0, 999),
)
def test_any_one_damage_is_never_recommended_and_a_harmless_change_always_is(
    kinds, width, how, labelled, seed
):
    rng = np.random.default_rng(seed)
    wanted = {kind: made_up(kind, rng, width) for kind in kinds}
    labels = None
    if labelled and kinds[0] in KINDS[:3]:
        labels = (
            (wanted[kinds[0]] > 0.5).astype(int)
            if kinds[0] == "probabilities"
            else wanted[kinds[0]].argmax(-1)
        )
    model = {"unordered": ("output0",), "endings": {"probabilities": "Sigmoid"}}
    victim = kinds[rng.integers(len(kinds))]
    harmless = {
        kind: values[:, rng.permutation(width)]
        if kind == "output0"
        else values * rng.uniform(0.99, 1.01, values.shape)
        for kind, values in wanted.items()
    }

    def recommended(got):
        return concluded(Scored(wanted, got, labels, model=model)).recommendation.variant

    assert recommended(harmless) == "int8"
    assert recommended(harmless | {victim: damaged(victim, harmless[victim], how, rng)}) == "fp32"


@pytest.mark.parametrize("damage", ["boxes", "rare class", None])
def test_a_schedule_notices_a_loss_that_top1_does_not_show(damage):
    answers = (np.arange(1000) < 8).astype(int)
    wanted = {"logits": scores_for(answers, 2), "boxes": RNG.standard_normal((1000, 4))}
    damages = {
        "boxes": {"boxes": wanted["boxes"] / 2},
        "rare class": {"logits": scores_for(answers * (np.arange(1000) < 5), 2)},
        None: {"boxes": wanted["boxes"] * 1.01},
    }
    before, after = (
        snapshot_of(concluded(Scored(wanted, wanted | changes, answers)), number)
        for number, changes in enumerate([{}, damages[damage]])
    )
    key = next(key for key in after.series if key.startswith("int8"))

    suspicion = suspect([before], after, key, "accuracy", Rules())

    told = suspicion and in_figures(confirm(suspicion, [after, after], Rules())).partition(": ")[2]
    expected = {
        "boxes": "it differs from fp32's outputs in 'boxes' by 50% (SQNR 6 dB), "
        "which misses your limit of 10% (20 dB)",
        "rare class": "its F1 went from 100.0 to 88.4",
        None: None,
    }
    assert told == expected[damage]


@pytest.mark.parametrize("labelled", [True, False])
def test_a_ranking_must_keep_its_order(labelled):
    ranks = np.argsort(RNG.random((200, 50)))[:, :5]
    wanted = {"scores": -np.sort(-RNG.random((200, 5))), "classes": ranks}
    model = {"unordered": tuple(wanted), "endings": dict.fromkeys(wanted, "TopK")}

    def scored(order):
        got = {"scores": wanted["scores"], "classes": ranks[:, order]}
        if not labelled:
            got["scores"] = got["scores"][:, order]
        return Scored(wanted, got, ranks[:, 0] if labelled else None, model=model)

    backwards, tail_swapped = scored([4, 3, 2, 1, 0]), scored([0, 1, 2, 4, 3])
    assert (backwards.kept, tail_swapped.kept) == (False, True)
    figures = (backwards.quality.value, tail_swapped.quality.value)
    assert figures == ((0, 100) if labelled else (None, None))


def test_logits_after_an_inner_selection_keep_their_order():
    model = {"unordered": ("logits",), "endings": {"logits": "MatMul"}}
    scored = Scored(SCORES, SCORES[:, ::-1], model=model)
    assert (scored.quality.agreement, scored.kept) == (0, False)


def test_labels_do_not_excuse_losing_a_quarter_of_a_rare_class():
    answers = (np.arange(5000) < 100).astype(int)
    got = scores_for(answers * (np.arange(5000) < 75), 2)
    scored = Scored(scores_for(answers, 2), got, answers)

    assert scored.quality.drop.value == pytest.approx(0.5)
    assert (scored.kept, scored.phrase) == (False, "loses 7.3 percentage points of F1")


def test_heatmaps_are_values():
    maps = RNG.standard_normal((8, 17, 12, 12))
    assert "read as values" in Scored({"heatmaps": maps}, {"heatmaps": maps}).judged


def test_a_near_miss_is_not_rounded_up_to_its_limit():
    scored = Scored({"boxes": VALUES}, {"boxes": VALUES * 1.103})
    assert (scored.kept, scored.phrase) == (
        False,
        "differs from fp32's outputs by 10% (SQNR 19.7 dB)",
    )


def test_flips_of_a_single_probability_count_without_labels():
    wanted = np.arange(0.45025, 0.55, 0.0005)[:, None]

    scored = Scored({"p": wanted}, {"p": wanted + 0.015}, model={"ends_in": "Sigmoid"})

    assert scored.quality.sqnr_db > 30
    assert (scored.kept, round(scored.quality.agreement)) == (False, 85)


def test_arrays_that_are_neither_inputs_nor_labels_are_named():
    inputs = dict.fromkeys(("x", "start_positions"), np.ones((9, 1), np.float32))
    scores, takes = scores_for(np.arange(9) % 3, 3), [described("x", inputs["x"])]

    scored = Scored(scores, scores, inputs=inputs, model={"inputs": takes})

    assert "are not read as labels: 'start_positions'." in " ".join(scored.notes)


def test_a_near_miss_is_not_rounded_down_to_the_limit():
    labels = np.arange(97) % 2
    one_wrong = np.append(labels[:-1], 1)

    scored = Scored(scores_for(labels, 2), scores_for(one_wrong, 2), labels)

    assert (scored.kept, scored.phrase) == (False, "loses 1.04 percentage points of top-1")


def test_changed_predictions_and_labels_are_counted():
    wanted = np.tile([[3.0, -1, -1], [-1, 3, -1]], (10, 1)).astype(np.float32)
    got = np.concatenate([wanted[:3, [1, 0, 2]], wanted[3:]])

    classes, labels = (
        Scored(wanted, got, task={"outputs": {"logits": task}}).quality.change_count
        for task in ("classes", "multilabel")
    )

    assert classes.in_words == "3 of 20 predictions"
    assert labels.in_words == "6 of 23 labels"  # three were lost, and three added
    assert Scored(wanted, got, metric="sqnr").quality.change_count is None
