from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tiny
import torch
from PIL import ExifTags, Image
from torch.testing import assert_close

pytestmark = pytest.mark.usefixtures("narrow")
IMAGE = tiny.picture()
HWC = IMAGE.transpose(1, 2, 0)


def first(found):
    return [part[0] for part in found]


@pytest.mark.parametrize(
    "form",
    [
        HWC,
        HWC[..., ::-1].copy()[..., ::-1],
        np.dstack([HWC, np.full((90, 120), 255, np.uint8)]),
        IMAGE.astype(np.float32),
        IMAGE / 255,
        IMAGE.astype(np.int64),
        torch.tensor(HWC) / 255,
        Image.fromarray(HWC),
    ],
    ids=["hwc", "reversed-view", "rgba", "float-255", "float-1", "int64", "tensor", "pil"],
)
def test_every_form_of_an_image_gives_the_same_detections(form):
    net = tiny.network()
    expected = net.predict([IMAGE])
    assert len(expected[0][0]) > 0
    assert_close(net.predict([form]), expected)
    assert_close(net.predict(form), expected)


@pytest.mark.parametrize(
    ("image", "message"),
    [
        (np.zeros((3, 50, 3), np.uint8), "which axis"),
        (np.zeros((50, 50, 7), np.uint8), "which axis"),
        (np.zeros((3, 0, 9), np.uint8), "has shape"),
        (IMAGE / 128 - 1, "already normalised"),
        (IMAGE / 200, "0..1 or 0..255"),
        (IMAGE * np.nan, "must lie in"),
        (IMAGE.astype(np.uint16) * 257, "must lie in"),
    ],
)
def test_an_ambiguous_image_is_refused(image, message):
    with pytest.raises(ValueError, match=message):
        tiny.network().predict([image])


@pytest.mark.parametrize("size", [(12, 12), (40, 2000), (2, 5000), (1500, 2000)])
def test_odd_sizes_are_ordinary(size):
    bbox, label, score = first(tiny.network().predict([tiny.picture(size=size)]))
    assert bbox.shape == (len(label), 4) and (np.diff(score) <= 0).all()
    assert (bbox >= 0).all() and (bbox <= size * 2).all()


@pytest.mark.parametrize("seed", range(4))
def test_detections_do_not_depend_on_padding_or_batch_mates(seed):
    net = tiny.network(seed).eval()
    sizes = torch.randint(40, 150, (3, 2), generator=torch.Generator().manual_seed(seed))
    x = torch.randn(3, 3, 160, 192)  # the padding holds noise
    with torch.no_grad():
        together = net.detect(x, sizes, sizes, 0.05)[0]
    for image, rows, (height, width) in zip(x, together, sizes.tolist(), strict=True):
        alone, rows = first(net.predict([image[:, :height, :width]], [(height, width)])), rows[rows[:, 5] > 0]
        assert tiny.matched_share(alone, (rows[:, :4], rows[:, 4], rows[:, 5]), score=1e-5) == 1


def test_predict_leaves_mode_and_thresholds_alone():
    net = tiny.network(use_drop=True).train()
    net.score_thresh = 0.2
    assert_close(net.predict([IMAGE]), net.predict([IMAGE]))
    assert (net.predict([IMAGE], visualize=True)[2][0] > 0.7).all()
    assert net.score_thresh == 0.2 and all(module.training for module in net.modules())
    assert 0.2 < net.predict([IMAGE])[2][0].min() < 0.7
    assert net.predict([]) == ([], [], [])


def test_a_pil_image_that_a_viewer_would_turn_is_sent_to_read_image():
    image = Image.fromarray(HWC)
    image.getexif()[ExifTags.Base.Orientation] = 6
    for wrong in (image, image.convert("P"), "street.jpg", b"\xff\xd8"):
        with pytest.raises(TypeError, match="read_image"):
            tiny.network().predict([wrong])


def test_threads_may_share_a_model():
    net, images = tiny.network(precision="bf16"), [tiny.picture(seed) for seed in range(8)]
    with ThreadPoolExecutor(4) as pool:
        assert_close(list(pool.map(net.predict, images)), list(map(net.predict, images)))
