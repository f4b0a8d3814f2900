import re
from html.parser import HTMLParser

import numpy as np
import pytest
from scored_images import image_result, random_results, training_history

from utils.scoring.metrics import score_voc
from utils.show.report import MANY_CLASSES, MISTAKES_SHOWN, write_report

BOX = (1, 1, 9, 9)


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.elements, self.texts = [], []
        self.source = path.read_text(encoding="utf-8")
        self.feed(self.source)

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.texts.append(data.strip())

    def values(self, attribute):
        return [attributes[attribute] for _, attributes in self.elements if attribute in attributes]


@pytest.fixture
def report(tmp_path):
    def write(class_names=("thing",), title="run", history=(), **arguments):
        write_report(tmp_path / "report.html", title=title, class_names=class_names, history=history, **arguments)
        return Page(tmp_path / "report.html")

    return write


def grey(side):
    return lambda index: np.full((3, side, side), 90, np.uint8)


def test_the_whole_report_is_one_offline_file_of_plain_text(report):
    names = ["<script>", "$x$", "=1+1", '"><script>', "{{ 7 * 7 }}", "猫"]
    results = [*random_results(20, 6), image_result([(*BOX, 0, 1)], path="/private/<script>\udcff.jpg")]
    scores = {**score_voc(results, names), "coco": {"AP": 0.123, "AR1": None}, "proposal_recall": 0.987, "split": "<i>"}
    history = [*training_history(8), {"step": 320, "split": r"$\nonsense$", "map": 0.5}]
    page = report(names, "<script>", history, results=results, scores=scores, read_image=grey(500))

    assert {*names, "<script>\\udcff.jpg", "12.3", "98.7", f"{100 * scores['map']:.1f}"} <= set(page.texts)
    assert not {"script", "link", "i"} & {tag for tag, _ in page.elements}
    assert "/private/" not in page.source and "url(" not in page.source
    kinds = [re.match(r"data:image/(\w+)", url)[1] for url in page.values("src") + page.values("href")]
    assert kinds == ["svg"] * 5 + ["jpeg"] * 2 * MISTAKES_SHOWN
    assert len(page.values("points")) == len(names)


def test_without_results_there_are_only_curves(report):
    assert len(report(history=training_history(4)).values("src")) == 4
    assert "Nothing has been recorded yet." in report().texts


@pytest.mark.parametrize(
    ("results", "expected"),
    [
        ([], "-"),
        ([image_result([(*BOX, 0, 0.9)])], "-"),
        ([image_result([], [(*BOX, 0)])], "nothing detected there"),
        ([image_result([(*BOX, 0, 0.9)], [(*BOX, 0)])], "None at this threshold."),
    ],
    ids=["no images", "no objects", "no detections", "no mistakes"],
)
def test_sets_with_little_in_them(report, results, expected):
    assert expected in report(results=results, read_image=grey(12)).texts


def test_many_classes_stay_readable_and_few_images_are_read(report):
    names, read = [f"class {label}" for label in range(200)], []
    results = random_results(300, 200)
    page = report(names, results=results, read_image=lambda index: read.append(index) or grey(500)(index))
    ap = score_voc(results, names)["ap"]
    listed = [ap[text] for text in page.texts if text in ap][:200]
    assert listed == sorted(ap.values())
    assert page.values("scope").count("row") == MANY_CLASSES + 1
    assert len(read) == 2 * MISTAKES_SHOWN
