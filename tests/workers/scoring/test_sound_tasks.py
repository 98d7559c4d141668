"""Speech and sound classes, by stand-ins for models that hear a letter in each pitch."""

import numpy as np
import pytest
import soundfile

from quantbench.errors import BadData, TooLarge
from tests.workers.scoring.decoding import Judged, described

LETTERS = ["<pad>", "|", "A", "B", "C", "'"]
RATE, FRAME = 8000, 400
SAID = ["Ab, ba!", "abba cab", "Bac’a — cab ab", "c a b"]
MODEL = described(
    {"input_values": ["batch", "time"]},
    {"logits": ["batch", "frames", 6]},
    head="speech",
    classes=LETTERS,
    sound={"rate": RATE, "normalize": True, "blank": 0},
)


def spoken(text, rate):
    letters = "|".join(
        filter(
            None,
            ("".join(x for x in w if x in "ABC'") for w in text.upper().replace("’", "'").split()),
        )
    )
    classes = [each for letter in letters for each in [LETTERS.index(letter)] * 2 + [0]]
    pitches = np.repeat(400 * (np.array(classes) + 1), rate * FRAME // RATE)
    return 0.3 * np.sin(2 * np.pi * pitches * np.arange(len(pitches)) / rate)


def heard(wave):
    frames = wave[:, : wave.shape[1] // FRAME * FRAME].reshape(1, -1, FRAME)
    return [np.abs(np.fft.rfft(frames))[..., 20:140:20]]


def deaf_to_c(wave):
    return [heard(wave)[0][..., [0, 1, 4, 3, 2, 5]]]


def clips(folder, suffix="wav", rate=RATE, channels=1, table="file_name,transcription", row=None):
    for number, text in enumerate(SAID):
        wave = np.tile(spoken(text, rate)[:, None], channels)
        soundfile.write(folder / f"{number}.{suffix}", wave, rate)
    row = row or (lambda number, text: f'{number}.{suffix},"{text}"')
    if table is not None:
        (folder / "metadata.csv").write_text("\n".join([table, *map(row, range(4), SAID)]))
    return folder


@pytest.mark.parametrize(
    "form",
    [
        {},
        {"suffix": "flac", "rate": 44100, "channels": 2},
        {"suffix": "mp3", "rate": 22050},
        {"table": "", "row": lambda number, text: f'{number}|"{text} 1|{text}'},
        {"table": "", "row": lambda number, text: f"{number}|{text}|{text}"},
    ],
)
def test_sound_in_any_form_is_transcribed_and_compared_by_its_words(tmp_path, form):
    judged = Judged(MODEL, clips(tmp_path, **form), heard, deaf_to_c)

    assert (judged.baseline.metric, judged.baseline.value) == ("wer", 0)
    assert judged.quality.value == judged.quality.drop.value == pytest.approx(90)
    assert (judged.kept, judged.phrase) == (False, "adds 90.0 percentage points of WER")
    assert judged.quality.drop.low > 1
    assert judged.quality.change_count.in_words == "9 of 10 words"
    assert "Audio is mixed" in judged.notes
    assert not judged.warnings


def test_the_table_may_be_brought_by_itself(tmp_path):
    assert Judged(MODEL, clips(tmp_path) / "metadata.csv", heard).quality.value == 0


def test_without_transcripts_fp32s_stand_in_and_changed_words_are_marked(tmp_path):
    judged = Judged(MODEL, clips(tmp_path, table=None), heard, deaf_to_c)

    last = judged.quality.differences[-1]
    assert (judged.kept, judged.quality.agreement, last.labels) == (False, pytest.approx(10), None)
    assert (last.before.text, last.after.text) == ("c a b", "a c b")
    assert [
        len([x for x in each.pieces if x.mark == ""]) for each in (last.before, last.after)
    ] == [1, 1]
    assert Judged(MODEL, tmp_path, heard, lambda x: [3 * heard(x)[0]]).kept


def test_damaged_and_missing_clips_are_named_and_a_long_one_is_refused(tmp_path):
    (clips(tmp_path) / "0.wav").write_bytes(b"RIFF....WAVE")
    (tmp_path / "1.wav").unlink()

    judged = Judged(MODEL, tmp_path, heard)

    assert (judged.quality.samples, judged.quality.value) == (2, 0)
    assert "are damaged or empty, and were left out: '0.wav'" in judged.notes
    assert "is missing: '1.wav'" in judged.notes
    soundfile.write(tmp_path / "1.flac", np.zeros(121 * RATE), RATE)
    with pytest.raises(TooLarge, match=r"'1\.flac' lasts over 120 s"):
        Judged(MODEL, tmp_path, heard)


def test_a_bare_file_needs_its_letters_and_its_rate_from_the_spec(tmp_path):
    bare = MODEL.model_copy(update={"head": None, "classes": (), "sound": None})

    with pytest.raises(BadData, match="does not name its letters"):
        Judged(bare, clips(tmp_path), heard)
    assert "set sound.rate" in Judged(bare, tmp_path, heard, classes=LETTERS).warnings
    assert Judged(bare, tmp_path, heard, classes=LETTERS, sound={"rate": RATE}).quality.value == 0


def test_a_classifier_of_a_fixed_length_takes_its_labels_from_folders(tmp_path):
    for letter in "ABC":
        (tmp_path / letter).mkdir()
        for count in (1, 2, 9):
            soundfile.write(
                tmp_path / letter / f"{count}.wav", spoken(letter * count, 16000), 16000
            )
    model = described({"wave": [1, 1, RATE]}, {"logits": [1, 3]}, classes=list("ABC"))

    judged = Judged(
        model, tmp_path, lambda x: [heard(x[0])[0].sum(1)[:, 2:5]], sound={"rate": RATE}
    )

    assert (judged.quality.metric, judged.quality.value, judged.quality.samples) == ("top1", 100, 9)
