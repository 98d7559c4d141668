"""Check that sound files can be decoded, and pack them."""

from pathlib import Path

from quantbench.errors import BadData, BadInput, TooLarge
from quantbench.files.archives import Files
from quantbench.schema.assets import Annotations, DataSummary, Inspected
from quantbench.text import listed
from quantbench_workers.data.checks.labels import Labelling
from quantbench_workers.data.formats.pack import MAX_FILE_BYTES, Entry, PackWriter
from quantbench_workers.data.formats.sound import decoded


def inspect_sound(
    files: Files, labelling: Labelling, filename: str, scratch: Path
) -> Inspected[DataSummary]:
    pack, unreadable, notes = PackWriter(scratch), [], labelling.notes
    for name, path in files.items():
        try:
            if path.stat().st_size > MAX_FILE_BYTES:
                raise TooLarge(f"'{name}' is over 1 GiB.", "Cut it into clips, or leave it out.")
            decoded(content := path.read_bytes(), name)
        except BadInput:
            raise
        except (OSError, RuntimeError, ValueError):
            unreadable.append(name)
        else:
            with pack.add(Entry(name, labelling.labels[name])) as member:
                member.write(content)
    if not pack.entries:
        raise BadData(
            f"No audio in '{filename}' can be read: {listed(unreadable)}.",
            "Save it as WAV, FLAC, MP3 or Ogg, in clips of at least a tenth of a second.",
        )
    if unreadable:
        count = f"{len(unreadable):,} of the {len(files):,} clips"
        notes = (
            f"{count} are damaged or empty, and were left out: {listed(unreadable, 20)}.",
            *notes,
        )
    annotations = Annotations(kind="transcripts") if labelling.are_transcripts else None
    return pack.finish(
        notes, kind="sound", arrays=(), table_reading=labelling.reading, annotations=annotations
    )
