"""Who may import whom, and which files may speak of devices."""

import ast
import graphlib
import re

import pytest
from tiny import ROOT

PACKAGES = ("data", "model", "utils")
PAPER = "anchors assigner boxes detections faster_rcnn losses padding preprocess proposals rpn sampler targets vgg16"
TIERS = ["extensions", "paper", "io", "engine", "ops", "basics"]  # each imports only from itself and those after it


def name_of(file):
    return ".".join(file.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")


FILES = {name_of(file): file for folder in (*PACKAGES, "commands") for file in (ROOT / folder).rglob("*.py")}


def imports_of(name):
    """Our modules that it imports, anywhere in the file."""
    package = name.split(".") if FILES[name].stem == "__init__" else name.split(".")[:-1]
    found = set()
    for node in ast.walk(ast.parse(FILES[name].read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            found |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            base = package[: len(package) + 1 - node.level] if node.level else []
            source = ".".join([*base, *filter(None, [node.module])])
            parts = [f"{source}.{alias.name}".lstrip(".") for alias in node.names]
            found |= {part if part in FILES else source for part in parts}
    return found & FILES.keys()


def tier(name):
    part = name.split(".")[1]
    return TIERS.index("basics" if part in ("boxes", "padding") else "paper" if part in PAPER.split() else part)


def test_there_is_no_cycle():
    assert len(list(graphlib.TopologicalSorter({name: imports_of(name) for name in FILES}).static_order())) == len(
        FILES
    )


@pytest.mark.parametrize("package", PACKAGES)
def test_the_three_packages_do_not_import_one_another(package):
    used = {other.split(".")[0] for name in FILES if name.split(".")[0] == package for other in imports_of(name)}
    assert used == {package}


def test_inside_the_model_imports_go_one_way():
    for name in (name for name in FILES if name.startswith("model.")):
        assert all(tier(other) >= tier(name) for other in imports_of(name)), name


def test_the_top_of_the_model_is_the_paper():
    assert sorted(file.stem for file in (ROOT / "model").glob("[!_]*.py")) == PAPER.split()
    for name in set(PAPER.split()) - {"padding"}:
        assert "section" in ast.get_docstring(ast.parse(FILES[f"model.{name}"].read_text(encoding="utf-8"))), name


def test_the_paper_and_its_extensions_know_no_device_export_or_private_name():
    machinery = r"(?i)cuda|gpu|\bcpu|triton|onnx|exporting|autocast|float16|int8\b(?<!uint8)|torch\._|torch\.ops"
    for name in (name for name in FILES if name.startswith("model.") and tier(name) not in (2, 3, 4)):
        assert not re.findall(machinery, FILES[name].read_text(encoding="utf-8")), name


def test_the_package_offers_every_name_that_the_manual_imports():
    offered = set(re.findall(r" as (\w+)", (ROOT / "__init__.pyi").read_text()))
    pages = [ROOT / "README.md", *(ROOT / "docs").glob("*.md"), *(ROOT / "docs").glob("*.ipynb")]
    text = "\n".join(page.read_text(encoding="utf-8") for page in pages if page.name != "migrating.md")
    lines = re.findall(r"from (?:data|model|utils|trainer|detector|frcnn) import ([\w, ]+)", text)
    assert {name.strip() for line in lines for name in line.split(",")} | {"export_onnx"} <= offered
