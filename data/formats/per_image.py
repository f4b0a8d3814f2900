"""What VOC and LabelMe share: a file for each image, which may name it, and perhaps lists of those files."""

from collections.abc import Callable

from .lookup import find_listed, read_lists
from .pairing import pair_images
from .source import FAULTY, Record, Source


def read_each(
    source: Source,
    files: list[str],
    lists: list[tuple[str, str]],
    parse: Callable[[str], Record | None],
    image_of: Callable[[Record, str | None], str | None] = lambda _, paired: paired,
) -> None:
    """Read `files`, or those that `lists` name, and add the ones that have an image.

    Args:
        parse: gives a file's record, with the image as the file names it, or None for a file of another kind.
        image_of: gives a record's image, from the one that the rules of pairing found.
    """
    listed = find_listed(source, read_lists(source, lists), files, "annotation")
    records, stated_names = {}, dict.fromkeys(files, "")  # even a file that is not read accounts for its image
    for file in files:
        if not listed or file in listed:
            with source.problems.reading(file):
                if record := parse(file):
                    records[file], stated_names[file] = record, record.image
                elif listed:
                    raise ValueError(f"is in a split list, but is not a {source.format} annotation")
                else:
                    del stated_names[file]
                    source.findings.add(f"{{file|files}} left out, as {{it is|they are}} not {source.format}", file)

    images = pair_images(source, stated_names, "annotations")
    for file in stated_names:
        if file in records:
            with source.problems.reading(file):
                _add(source, records[file], image_of(records[file], images.get(file)), listed.get(file))
        elif file not in images:
            if listed and file not in listed:
                source.findings.add("{annotation|annotations} left out, in no split list and with no image", file)
        else:
            source.left_out[images[file]] = (
                "as no split list names {it|them}" if listed and file not in listed else FAULTY
            )
    if not listed:
        for file in source.folder.files[".txt"]:
            source.findings.add("stray text {file|files} left out", file)


def _add(source: Source, record: Record, image: str | None, splits: list[str] | None) -> None:
    if image:
        record.image = image
        source.add(record, splits)
    elif splits:
        raise ValueError("is in a split list, but has no image")
    else:
        source.findings.add("{annotation|annotations} left out, with no image of {its|their} own", record.file)
