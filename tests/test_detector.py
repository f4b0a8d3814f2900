import io
import json

import numpy as np
import pytest
import tiny
import torch
from PIL import Image

from data import DataError
from detector import Detections, Detector

HWC = tiny.picture().transpose(1, 2, 0).copy()


@pytest.fixture
def detector(narrow):
    return Detector(tiny.network(class_names=["cat", "Dog", "bird"]), score_thresh=0.05)


def test_every_source_gives_the_same_detections(detector, tmp_path):
    Image.fromarray(HWC).save(tmp_path / "a.png")
    expected = detector(HWC).to_records()
    sources = [
        tmp_path / "a.png",
        str(tmp_path / "a.png"),
        Image.fromarray(HWC).convert("RGBA"),
        (tmp_path / "a.png").read_bytes(),
    ]
    assert expected and all(detector(source).to_records() == expected for source in sources)
    assert detector(io.BytesIO(sources[-1])).to_records() == detector(torch.tensor(HWC) / 255).to_records() == expected
    for many in (sources, iter(sources), np.stack([HWC] * 4)):
        assert [found.to_records() for found in detector(many)] == [expected] * 4
    assert [found.to_records() for found in detector(tmp_path)] == [expected]


def test_a_large_jpeg_is_shrunk_while_decoding_and_answered_in_its_own_pixels(detector, tmp_path):
    picture = Image.fromarray(HWC[:6, :8]).resize((3200, 2400), Image.Resampling.BICUBIC)
    picture.save(tmp_path / "large.jpg", quality=95)
    shrunk, whole = detector(tmp_path / "large.jpg"), detector(Image.open(tmp_path / "large.jpg"))
    assert shrunk.size == (2400, 3200) and shrunk.draw().size == (3200, 2400)
    assert tiny.matched_share(*((one.bbox, one.labels, one.scores) for one in (shrunk, whole)), 0.9, 0.02) > 0.8


def test_a_stream_answers_each_frame_as_it_comes_and_copies_a_reused_buffer(detector):
    frames, buffer = iter(range(10**6)), HWC.copy()

    def camera():
        for seed in frames:
            buffer[:] = tiny.picture(seed).transpose(1, 2, 0)
            yield buffer

    stream = detector(camera())
    first, _ = next(stream), next(stream)
    assert first.to_records() == detector(HWC).to_records() and first.draw() == detector(HWC).draw()
    assert next(frames) == 2


def test_errors_name_the_file(detector, tmp_path):
    with pytest.raises(DataError, match="holds no images"):
        detector(tmp_path)
    with pytest.raises(DataError, match=r"gone\.jpg"):
        detector([tmp_path / "gone.jpg"])


def test_detections_index_filter_print_and_draw():
    boxes = np.array([[1, 2, 30, 40], [5, 6, 70, 80]], np.float32)
    found = Detections(
        boxes, np.array([1, 0]), np.array([0.9, 0.6], np.float32), ["cat", "Dog"], (90, 120), None, tiny.picture()
    )
    assert found[0].xyxy.tolist() == [[2, 1, 40, 30]] and found[-1].names == ["cat"]
    assert found[found.scores > 0.7].names == found.filter("dog").names == found.filter(min_score=0.7).names == ["Dog"]
    assert [one.names for one in found] == [["Dog"], ["cat"]] and len(found[:0]) == 0
    assert json.dumps(found[1].to_records()) == (
        '[{"name": "cat", "label": 0, "score": 0.6, "x_min": 6.0, "y_min": 5.0, "x_max": 80.0, "y_max": 70.0}]'
    )
    assert repr(found).splitlines()[2].split() == ["Dog", "0.90", "2", "1", "40", "30"]
    assert Image.open(io.BytesIO(found._repr_jpeg_())).format == "JPEG"
    assert found.draw() != found[:0].draw()
    with pytest.raises(ValueError, match="no class 'cow'"):
        found.filter("cow")
