import hashlib
import os
import shutil

import pytest
from dataset_files import DOG, noted, stems, write, write_voc

from data import contents, open_splits


@pytest.mark.parametrize("copy", [shutil.copy, os.link, os.symlink])
def test_a_twin_of_a_scored_image_leaves_training(tmp_path, copy):
    write_voc(tmp_path, dict.fromkeys("abcde", (DOG,)), {"train": "abc", "val": "d", "test": "e"})
    for twin, original in "ad", "ce":
        (tmp_path / f"JPEGImages/{twin}.jpg").unlink()
        copy(tmp_path / f"JPEGImages/{original}.jpg", tmp_path / f"JPEGImages/{twin}.jpg")
    splits = open_splits(tmp_path)
    assert [stems(part) for part in (splits.train, splits.val, splits.test)] == [["b"], ["d"], ["e"]]
    assert (stems(splits.train_with_twins), noted(splits, "copies are scored")) == (list("abc"), ["a.jpg", "c.jpg"])


def test_the_hold_out_has_no_twin_in_training(tmp_path):
    write_voc(tmp_path, {f"{index}{end}": [DOG] for index in range(10) for end in ("", " - Copy")})
    before = open_splits(tmp_path)
    for index in range(10):
        shutil.copy(tmp_path / f"JPEGImages/{index}.jpg", tmp_path / f"JPEGImages/{index} - Copy.jpg")
    splits = open_splits(tmp_path)
    held = {stem[0] for stem in stems(splits.test)}
    assert (splits.test.paths, splits.train_with_twins.paths) == (before.test.paths, before.train.paths)
    assert stems(splits.train) == stems(splits.named("train")) == [s for s in stems(before.train) if s[0] not in held]
    assert len(splits.train) < len(before.train)


def test_splits_that_link_to_the_same_files(tmp_path):
    write_voc(tmp_path / "all", dict.fromkeys("abcdefghij", (DOG,)), None, "", "")
    for split in "train", "test":
        shutil.copytree(tmp_path / "all", tmp_path / "set" / split, copy_function=os.symlink)
    splits = open_splits(tmp_path / "set")
    assert ("".join(stems(splits.train)), "".join(stems(splits.test))) == ("abcefghi", "dj")
    assert splits.notes[0].startswith("every image of 'train' is in 'test' too")


def test_copies_of_one_image_are_all_trained_on(tmp_path):
    write_voc(tmp_path, dict.fromkeys("ab", (DOG,)))
    shutil.copy(tmp_path / "JPEGImages/a.jpg", tmp_path / "JPEGImages/b.jpg")
    splits = open_splits(tmp_path)
    assert (len(splits.train), len(splits.test)) == (2, 0)


def test_one_byte_tells_files_apart_and_few_are_read_whole(tmp_path, monkeypatch):
    def blank_but(place):
        return bytes(place) + b"x" + bytes((1 << 20) - place - 1)

    files = [blank_but(0), blank_but(1), blank_but(0), blank_but(1 << 19), b"y" * (1 << 20), b"", b""]
    paths = [str(write(tmp_path / f"{index}.bmp", content)) for index, content in enumerate(files)]
    read_whole, fingerprint = [], contents.fingerprint
    monkeypatch.setattr(contents, "fingerprint", lambda path: read_whole.append(path) or fingerprint(path))
    assert contents.content_numbers([*paths, str(tmp_path / "gone.bmp")]).tolist() == [0, 1, 0, 3, 4, 5, 6, 7]
    assert read_whole == paths[:3]


def test_fingerprints_depend_on_the_bytes_alone(tmp_path):
    dataset = open_splits(write_voc(tmp_path, dict.fromkeys("abcdef", (DOG,)))).named("all")
    expected = [hashlib.sha256(path.read_bytes()).hexdigest()[:16] for path in dataset.paths]
    dataset.paths[-1].unlink()
    assert dataset.fingerprints() == [*expected[:-1], None]
    assert dataset.subset([]).fingerprints() == []
