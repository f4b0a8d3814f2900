import numpy as np
import pytest
import torch
from matplotlib import font_manager
from PIL import Image, ImageDraw

from utils.show.drawing import CELL_SIDE, class_colour, contact_sheet, vis_bbox

GREY = np.full((3, 300, 400), 90, np.uint8)
BOX = [(100, 50, 200, 350)]


def tagged(name):
    return vis_bbox(GREY, BOX, [0], label_names=[name])


def test_a_box_is_drawn_where_it_lies_in_its_class_colour():
    picture = vis_bbox(GREY, BOX, [3])
    assert picture.size == (400, 300)
    assert {picture.getpixel(xy) for xy in [(50, 150), (350, 150), (200, 100), (200, 200)]} == {class_colour(3)}
    assert picture.getpixel((200, 150)) == (90, 90, 90)
    assert (GREY == 90).all()
    assert len({class_colour(label) for label in range(200)}) == 200


def test_tensors_draw_as_arrays_do():
    box = torch.tensor(BOX, dtype=torch.float32, requires_grad=True)
    from_tensors = vis_bbox(torch.tensor(GREY).float(), box, torch.tensor([1]), torch.tensor([0.5]))
    assert from_tensors == vis_bbox(GREY, BOX, [1], [0.5])


def test_no_boxes_give_the_image():
    assert np.array_equal(np.asarray(vis_bbox(GREY, [], [], [])), GREY.transpose(1, 2, 0))


def test_a_tiny_image_is_enlarged_with_its_boxes():
    picture = vis_bbox(GREY[:, :12, :12], [(9, 15, 3, 3)])  # swapped corners, partly outside
    assert picture.size == (204, 204)
    assert picture.getpixel((51, 100)) == picture.getpixel((203, 100)) == class_colour(0)


def test_lines_thicken_with_the_image():
    column = np.asarray(vis_bbox(np.zeros((3, 3000, 4000), np.uint8), BOX))[:150, 200]
    assert column.any(axis=1).sum() >= 10


def test_the_best_scores_keep_their_tags_in_a_pile():
    scores = np.linspace(0, 1, 300)
    top_edge = np.asarray(vis_bbox(GREY, BOX * 300, np.arange(300), scores))[:100]
    assert (top_edge == class_colour(299)).all(axis=2).any()
    assert not (top_edge == class_colour(298)).all(axis=2).any()


def test_names_are_drawn_as_plain_text(monkeypatch):
    drawn = []
    monkeypatch.setattr(ImageDraw.ImageDraw, "text", lambda self, xy, text, *args, **kwargs: drawn.append(text))
    for name in ["<script>", "$x$", "=1+1", "two\nlines"]:
        vis_bbox(GREY, BOX, [0], [0.25], [name])
    assert drawn == ["<script> 0.25", "$x$ 0.25", "=1+1 0.25", "two\\nlines 0.25"]


@pytest.mark.parametrize("letters", ["éè", "猫狗"])
def test_letters_get_their_own_glyphs(letters):
    fonts = (
        font_manager.get_font(font.fname) for font in font_manager.FontManager().ttflist if "Last" not in font.name
    )
    if not any(font.get_char_index(ord(letters[0])) for font in fonts):
        pytest.skip("no installed font has these letters")
    assert tagged(letters[0]) != tagged(letters[1])


def test_wrong_shapes_are_refused():
    with pytest.raises(ValueError, match=r"\(3, H, W\)"):
        vis_bbox(GREY.transpose(1, 2, 0), BOX)
    with pytest.raises(ValueError, match="1 boxes"):
        vis_bbox(GREY, BOX, [0, 1], [1, 1])


def test_a_contact_sheet_holds_every_picture_whatever_its_shape():
    sizes = {(255, 0, 0): (12, 12), (0, 255, 0): (4000, 2), (0, 0, 255): (300, 900)}
    sheet = contact_sheet([Image.new("RGB", size, colour) for colour, size in sizes.items()], ["a", "long/" * 60, ""])
    assert set(sizes) <= {colour for _, colour in sheet.getcolors(1 << 16)}
    assert max(sheet.size) < 2.5 * CELL_SIDE
    assert min(contact_sheet([], []).size) > 0


@pytest.mark.parametrize("size", [(300, 400), (1500, 2000)])
def test_neither_tags_nor_lines_hide_small_objects(size):
    corners = [(y, x) for y in range(0, 100, 20) for x in range(0, 100, 20)]
    boxes = [(y, x, y + 14, x + 14) for y, x in corners]
    pixels = np.asarray(vis_bbox(np.zeros((3, *size)), boxes, [0] * 25, [0.9] * 25, ["pedestrian"]))
    assert not any(pixels[y + 1 : y + 14, x + 1 : x + 14].any() for y, x in corners)
    assert pixels[:, 100:].any()  # tags go where there is room


def test_names_that_no_font_has_can_still_be_told_apart(monkeypatch):
    monkeypatch.setattr(font_manager, "findSystemFonts", list)
    assert tagged("鼠") != tagged("牛")
