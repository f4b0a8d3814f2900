import csv
import json
import os
from pathlib import Path

import pytest
import tiny
from PIL import Image

from trainer import FasterRCNNTrainer

NAMES = ["=1+1", "<script>", "猫 $x$"]
OPTIONS = ["--load-path=net.pt", "--score-thresh=0.05"]


@pytest.fixture(autouse=True)
def photos(cli):
    FasterRCNNTrainer(tiny.network(class_names=NAMES)).save("net.pt")
    os.makedirs("photos/more")
    for seed, name in enumerate(["a.jpg", "a.png", "more/a.jpg"]):
        Image.fromarray(tiny.picture(seed).transpose(1, 2, 0)).save(f"photos/{name}")


def files(folder):
    return sorted(str(path.relative_to(folder)) for path in Path(folder).rglob("*") if path.is_file())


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
        (f"photos/{name}", 90) for name in files("photos")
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
    assert "photos/a.png" in cli("predict", "photos", *OPTIONS, status=1).err
    assert len(json.loads(Path("predictions/detections.json").read_text())) == 2
    assert "nowhere: no such file" in cli("predict", "nowhere", *OPTIONS, status=1).err


def test_export(cli):
    onnxruntime = pytest.importorskip("onnxruntime")
    cli("export", "--load-path=net.pt", "--score-thresh=0.4")
    session = onnxruntime.InferenceSession("model.onnx")
    assert 0.4 < session.run(["scores"], {"image": tiny.picture().transpose(1, 2, 0).copy()})[0].min() < 0.7
