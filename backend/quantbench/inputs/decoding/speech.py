"""Speech: a CTC model, and clips with their transcripts."""

from dataclasses import dataclass

from quantbench.errors import BadData
from quantbench.inputs.decoding.base import Brought, Decoding
from quantbench.inputs.sound import SoundPlan, sound_plan

_BLANKS = ("<blank>", "<blk>", "[blank]", "<pad>", "[pad]", "_", "")


@dataclass(frozen=True, kw_only=True)
class Speech(Decoding):
    task = "speech"
    needs = "a CTC model, and a folder of audio files"

    reading: SoundPlan | None
    blank: int


def recognise(brought: Brought) -> Speech | None:
    model, data = brought.model, brought.data
    output = next((each for each in model.outputs if len(each.shape or ()) == 3), None)
    has_labels = data.kind == "sound" and (brought.has("transcripts") or bool(data.label_names))
    is_heard = data.kind == "sound" and (model.head == "speech" or brought.has("transcripts"))
    is_asked = brought.is_stated and data.kind in ("sound", "arrays", "files")
    if not (output and (is_heard or is_asked)) or (model.task and not brought.is_stated):
        return None
    if has_labels and not model.classes:
        raise BadData(
            "the model does not name its letters.",
            "Put its vocab.json beside it, or list them in order as 'classes' in the spec.",
        )
    blank, notes = brought.options.blank, list[str]()
    if blank is None and model.sound:
        blank = model.sound.blank
    if blank is None:
        blank = _usual_blank(model.classes, (output.shape or ())[-1])
        notes.append(f"Class {blank} was taken for CTC's blank; task.blank can say otherwise.")
    if has_labels:
        notes.append("Transcripts are compared in lower case, and without punctuation.")
    return Speech(
        outputs=(output.name,),
        why="it is a CTC model" if model.head == "speech" else "the labels are transcripts",
        has_labels=has_labels,
        reading=sound_plan(model, brought.sound) if data.kind == "sound" else None,
        classes=model.classes,
        notes=tuple(notes),
        blank=blank,
    )


def _usual_blank(letters: tuple[str, ...], width: object) -> int:
    if width == len(letters) + 1:  # as NeMo has it
        return len(letters)
    lowered = [each.lower() for each in letters]
    return next((lowered.index(each) for each in _BLANKS if each in lowered), 0)
