"""Oversized and hostile files are refused by a process whose memory and processor time are capped."""

import os
import struct
import subprocess
import sys
from pathlib import Path

import pytest
from dataset_files import DOG, voc_xml, write, write_image, write_voc, write_yolo

from data import DataError, open_dataset, open_splits

CAPPED = """
import resource, sys
resource.setrlimit(resource.RLIMIT_AS, (1 << 30, 1 << 30))
resource.setrlimit(resource.RLIMIT_CPU, (20, 20))
from data import DataError, open_splits
for path in sys.argv[1:]:
    try:
        print(open_splits(path).format)
    except DataError as error:
        print(error)
"""


def bitmap_header(side):
    return b"BM" + struct.pack("<IIIIiiHH", 0, 0, 54, 40, side, side, 1, 24) + bytes(24)


@pytest.mark.skipif(sys.platform != "linux", reason="needs resource limits and sparse files")
def test_refusals_under_a_cap(tmp_path):
    entities = "".join(f'<!ENTITY e{level + 1} "{f"&e{level};" * 10}">' for level in range(12))
    laughs = f'<!DOCTYPE annotation [<!ENTITY e0 "ha">{entities}]><annotation>&e12;</annotation>'
    aliases = "".join(f"a{n + 1}: &a{n + 1} {{<<: [*a{n}, *a{n}, *a{n}]}}\n" for n in range(40))
    cases = [
        ("a.xml", laughs, "declares XML entities"),
        ("a.xml", laughs.encode("utf-16"), "declares XML entities"),
        ("a.xml", voc_xml([DOG] * 10_001), "limit of 10,000 boxes"),
        ("a.txt", "0 .5 .5 .1 .1\n" * 1_000_000, "limit of 10,000 boxes"),
        ("a.txt", "999999999 .5 .5 .1 .1", "is not one of"),
        ("a.xml", 17 << 20, "limit of 16 MiB"),
        ("a.txt", 1 << 32, "limit of 16 MiB"),
        ("instances.json", 3 << 30, "limit of 2,048 MiB"),
        ("instances.json", 1 << 30, "too large for the memory"),
        ("instances.json", '{"images":' + "[" * 100_000, "nested too deeply"),
        ("data.yaml", "nc: 999999999999", "from 1 to 10,000"),
        ("data.yaml", 2 << 20, "limit of 1 MiB"),
        ("data.yaml", "- " * 100_000, "nested too deeply"),
        ("data.yaml", "a0: &a0 {x: y}\n" + aliases + "names: [*a40]", "must list the classes"),
        ("a.jpg", bitmap_header(13_000), "limit of 150,000,000 pixels"),
        ("a.jpg", bitmap_header(100_000), "limit of 150,000,000 pixels"),
    ]
    roots = [tmp_path / str(index) for index in range(len(cases))]
    for root, (name, content, _) in zip(roots, cases, strict=True):
        write_yolo(root, root, {"a": [DOG]})
        if isinstance(content, int):
            os.truncate(write(root / name, b""), content)
        else:
            write(root / name, content)
    done = subprocess.run(
        [sys.executable, "-c", CAPPED, *roots],
        cwd=Path(__file__).parents[3],
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stderr) == (0, "")
    for line, root, (name, _, cause) in zip(done.stdout.splitlines(), roots, cases, strict=True):
        assert line.startswith(f"{root / name}: ") and cause in line


def test_the_most_boxes_allowed_are_all_read(tmp_path):
    objects = [("dog", 1 + index / 1000, 3, 21, 13) for index in range(10_000)]
    assert len(open_dataset(write_voc(tmp_path, {"a": objects}), "all")[0].bbox) == 10_000


def test_xml_cannot_read_other_files(tmp_path):
    other = write(tmp_path / "other", "private")
    xml = f'<!DOCTYPE annotation [<!ENTITY x SYSTEM "{other.as_uri()}">]>' + voc_xml().replace("dog", "&x;")
    with pytest.raises(DataError, match="declares XML entities"):
        open_splits(write_voc(tmp_path, {"a": xml}))


def test_yaml_runs_no_code(tmp_path):
    marker = tmp_path / "ran"
    write_image(tmp_path / "a.jpg")
    write(tmp_path / "a.txt", "")
    code = f"x: !!python/object/apply:os.mkdir ['{marker}']\ndownload: import os; os.mkdir('{marker}')\n"
    write(tmp_path / "data.yaml", code + "names: [dog]")
    assert open_splits(tmp_path).class_names == ("dog",)
    assert not marker.exists()
