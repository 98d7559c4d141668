"""Check that images can be decoded, and pack them."""

from pathlib import Path

from quantbench.errors import BadData, TooLarge
from quantbench.files.archives import Files
from quantbench.portable.inputs.images import FORMATS
from quantbench.schema.assets import DataSummary, Inspected
from quantbench.text import listed
from quantbench_workers.data.checks.annotations.base import Annotator
from quantbench_workers.data.checks.labels import Labelling
from quantbench_workers.data.formats.pack import MAX_FILE_BYTES, Entry, PackWriter
from quantbench_workers.data.formats.pictures import decoded, upright_size


def inspect_pictures(
    files: Files,
    labelling: Labelling,
    filename: str,
    scratch: Path,
    annotator: Annotator | None = None,
) -> Inspected[DataSummary]:
    pack, unreadable, notes = PackWriter(scratch), [], labelling.notes
    for name, path in files.items():
        try:
            if path.stat().st_size > MAX_FILE_BYTES:
                raise TooLarge(f"'{name}' is over 1 GiB.", "Make it smaller, or leave it out.")
            content = path.read_bytes()
            decoded(content, name, side=1)
        except TooLarge:
            raise
        except Exception:  # decoders raise all kinds
            unreadable.append(name)
        else:
            with pack.add(Entry(name, labelling.labels.get(name))) as member:
                member.write(content)
            if annotator and (labels := annotator.labels_of(name, upright_size(content))):
                pack.annotate(labels)
    if not pack.entries:
        raise BadData(
            f"No image in '{filename}' can be read: {listed(unreadable)}.",
            f"Save them as one of {', '.join(FORMATS)}.",
        )
    if unreadable:
        count = f"{len(unreadable):,} of the {len(files):,} images"
        notes = (f"{count} cannot be read, and were left out: {listed(unreadable, 20)}.", *notes)
    return pack.finish(
        (*notes, *(annotator.notes() if annotator else ())),
        kind="pictures",
        arrays=(),
        table_reading=labelling.reading,
        annotations=annotator and annotator.summary,
    )
