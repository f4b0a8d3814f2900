"""A set's classes, and the label of each spelling."""

from collections import defaultdict
from collections.abc import Sequence

from ..errors import DataError, abridge
from ..findings import Findings, some
from ..names import class_key, find_class, spelling
from .source import Source


def check_classes(classes: Sequence[str]) -> list[str]:
    names = [name.strip() for name in ([classes] if isinstance(classes, str) else classes)]
    if not names or not all(names) or len(set(map(spelling, names))) < len(names):
        raise DataError(f"classes must have distinct names that are not empty, but are: {abridge(names)}")
    return names


class Classes:
    """Variants of a name are one class, unless one list holds two of them, as a chess set's holds `K` and `k`."""

    def __init__(self, sources: list[Source], given: Sequence[str] | None) -> None:
        self._used = list(dict.fromkeys(name for source in sources for one in source.records for name in one.names))
        lists = [given] if given else [names for source in sources for names in source.class_lists]
        self._variants: dict[str, list[str]] = defaultdict(list)  # the classes that share each key
        told_apart = {key for names in lists for key, found in _spellings(names).items() if len(found) > 1}
        names: dict[str, str] = {}
        for name in (name for names in lists for name in names):
            names.setdefault(spelling(name) if class_key(name) in told_apart else "\0" + class_key(name), name)
        for name in () if given else sorted(self._used, key=class_key):
            if class_key(name) not in told_apart:
                names.setdefault("\0" + class_key(name), name)
        self.names = tuple(names.values())  # the listed ones in their order, then any others sorted
        self._labels = {name: label for label, name in enumerate(self.names)}
        for name in self.names:
            self._variants[class_key(name)].append(name)
        self.labels = {name: label for name in self._used if (label := self.find(name)) is not None}

    def find(self, name: str) -> int | None:
        variants = self._variants.get(class_key(name), [])
        index = find_class(name, variants)
        return None if index is None else self._labels[variants[index]]

    def why_not(self, name: str) -> str:
        if variants := self._variants.get(class_key(name)):
            return f"the class {name!r:.80} may be {' or '.join(map(repr, variants))}; spell it as one of them"
        return f"the class {name!r:.80} is not one of: {abridge(self.names)}"

    def note_merges(self, findings: Findings) -> None:
        """Only where the annotations themselves spell a class in several ways."""
        spellings = defaultdict(list)
        for name, label in self.labels.items():
            spellings[label].append(name)
        merged = [" = ".join(map(repr, names)) for names in spellings.values() if len(names) > 1]
        if merged:
            findings.remarks.append(f"spellings read as one class: {some(merged)}")


def _spellings(names: Sequence[str]) -> dict[str, set[str]]:
    by_key = defaultdict(set)
    for name in names:
        by_key[class_key(name)].add(spelling(name))
    return by_key
