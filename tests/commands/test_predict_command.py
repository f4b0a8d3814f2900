import csv
import io
import json
import os
import sys
from pathlib import Path

import pytest
import tiny
from PIL import Image

from trainer import FasterRCNNTrainer

NAMES = ["=1+1", "<script>", "猫 $x$"]
OPTIONS = ["--load-path=net.pt", "--score-thresh=0.05", "--device=cpu"]


@pytest.fixture(autouse=True)
def photos(cli):
    FasterRCNNTrainer(tiny.network(class_names=NAMES)).save("net.pt")
    os.makedirs("photos/more")
    for seed, name in enumerate(["a.jpg", "a.png", "more/a.jpg"]):
        Image.fromarray(tiny.picture(seed).transpose(1, 2, 0)).save(f"photos/{name}")


def files(folder):
    return sorted(path.relative_to(folder).as_posix() for path in Path(folder).rglob("*") if path.is_file())


def test_a_folder_gives_drawings_json_and_csv(cli):
    printed = json.loads(cli("predict", "photos", *OPTIONS, "--json").out)
    assert files("predictions") == [
        "a-2.boxes.jpg",
        "a.boxes.jpg",
        "detections.csv",
        "detections.json",
        "more/a.boxes.jpg",
    ]
    assert printed == json.loads(Path("predictions/detections.json").read_text())
    assert [(image["path"], image["height"]) for image in printed] == [
        (str(Path("photos", name)), 90) for name in files("photos")
    ]
    with open("predictions/detections.csv", encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    assert [float(row["x_max"]) for row in rows] == [one["x_max"] for image in printed for one in image["detections"]]
    assert {row["name"] for row in rows} == {"'=1+1", "<script>", "猫 $x$"}


def test_writing_beside_the_photographs_leaves_them_whole(cli):
    before = Path("photos/a.jpg").read_bytes()
    for _ in range(2):
        assert "in 3 images" in cli("predict", "photos", "--out=photos", *OPTIONS).err
    assert Path("photos/a.jpg").read_bytes() == before


def test_a_table_alone_from_a_file_named_as_a_number(cli):
    os.rename("photos/a.jpg", "000001")
    cli("predict", "000001", "--out=out/found.json", *OPTIONS)
    assert files("out") == ["found.json"]
    assert json.loads(Path("out/found.json").read_text())[0]["path"] == "000001"


def test_an_unreadable_image_does_not_stop_the_rest(cli):
    Path("photos/a.png").write_bytes(b"not an image")
    assert "a.png: unreadable" in cli("predict", "photos", *OPTIONS, status=1).err
    assert len(json.loads(Path("predictions/detections.json").read_text())) == 2
    assert "nowhere: no such file" in cli("predict", "nowhere", *OPTIONS, status=1).err


def contents(folder):
    return {name: Path(folder, name).read_bytes() for name in files(folder)}


def test_only_the_same_images_replace_earlier_results(cli):
    cli("predict", "photos", *OPTIONS)
    before = contents("predictions")
    assert "in 1 image: predictions-2" in cli("predict", "photos/more", *OPTIONS).err
    assert contents("predictions") == before
    cli("predict", "photos", *OPTIONS, "--score-thresh=0.9")
    assert contents("predictions") != before and not Path("predictions-3").exists()
    os.utime("photos/a.jpg", (2**32, 2**32))  # another day's photograph under the same name
    assert "predictions-3" in cli("predict", "photos", *OPTIONS).err
    cli("predict", "photos/more", *OPTIONS, "--out=predictions")
    assert len(json.loads(Path("predictions/detections.json").read_text())) == 1


def test_a_failure_leaves_earlier_results(cli, monkeypatch):
    def full_disk(*_):
        raise OSError(28, "No space left on device")

    cli("predict", "photos", *OPTIONS)
    before = contents("predictions")
    Path("bad.jpg").write_bytes(b"not an image")
    for out in [], ["--out=predictions"], ["--out=predictions/detections.csv"]:
        assert "bad.jpg" in cli("predict", "bad.jpg", *OPTIONS, *out, status=1).err
    monkeypatch.setattr(csv, "writer", full_disk)
    assert "detections.csv: No space" in cli("predict", "photos", *OPTIONS, "--score-thresh=0.9", status=1).err
    assert contents("predictions") == before and not Path("predictions-2").exists()


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("coco.json", '{"annotations": [{"image_id": 1}]}'),
        ("createml.json", '[{"image": "a.jpg"}]'),
        ("boxes.csv", "filename,class,xmin"),
        ("a.xml", "<annotation/>"),
    ],
)
def test_out_never_replaces_an_annotation(cli, name, text):
    Path("photos", name).write_text(text)
    assert name in cli("predict", "photos", *OPTIONS, f"--out=photos/{name}", status=2).err
    assert Path("photos", name).read_text() == text


@pytest.mark.skipif(sys.platform == "win32", reason="such a name cannot be made there")
def test_a_drawing_that_cannot_be_saved_costs_nothing_else(cli):
    os.rename("photos/a.png", f"photos/{'x' * 248}.png")
    error = cli("predict", "photos", *OPTIONS, status=1).err
    assert "xx.boxes.jpg: File name too long" in error and "csv" not in error
    assert files("predictions") == ["a.boxes.jpg", "detections.csv", "detections.json", "more/a.boxes.jpg"]
    assert len(json.loads(Path("predictions/detections.json").read_text())) == 3


def test_json_goes_to_a_notebooks_output(cli, monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.StringIO())
    cli("predict", "photos", *OPTIONS, "--json")
    assert len(json.loads(sys.stdout.getvalue())) == 3


def test_export_keeps_another_graph(cli, monkeypatch):
    pytest.importorskip("onnxscript")
    for graph in b"first", b"second", b"first":
        monkeypatch.setattr("model.export_onnx", lambda *_, graph=graph: graph)
        assert "exporting" in cli("export", "--load-path=net.pt").err
    assert {file.name: file.read_bytes() for file in Path().glob("*.onnx")} == {
        "model.onnx": b"first",
        "model-2.onnx": b"second",
    }


def test_export(cli):
    onnxruntime = pytest.importorskip("onnxruntime")
    cli("export", "--load-path=net.pt", "--score-thresh=0.4")
    session = onnxruntime.InferenceSession("model.onnx")
    assert 0.4 < session.run(["scores"], {"image": tiny.picture().transpose(1, 2, 0).copy()})[0].min() < 0.7
