"""Our errors, and the limits past which input is refused."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

MAX_PIXELS = 150_000_000
MAX_BOXES = 10_000  # in one image
MAX_UNNAMED_CLASSES = 10_000
MAX_JSON_BYTES = 2 << 30
MAX_XML_BYTES = 512 << 20  # CVAT's one file for a set
MAX_LABELME_BYTES = 256 << 20  # it may hold the image
MAX_LIST_BYTES = 256 << 20  # the list of a split's images
MAX_LABEL_BYTES = 16 << 20  # one image's XML or text
MAX_CONFIG_BYTES = 1 << 20  # data.yaml, or class names
MAX_NAMED = 20  # files in one message


class DataError(ValueError):
    """Input that cannot be used. The message names the file and the cause."""


class ImageError(DataError):
    """An image that is unreadable, truncated or too large."""


class TooManyPixels(ImageError):
    """Unlike a damaged image, this one stops a data set from opening."""


def abridge(items: Sequence[str], separator: str = ", ") -> str:
    rest = [f"and {len(items) - MAX_NAMED:,} more"] if len(items) > MAX_NAMED else []
    return separator.join([*items[:MAX_NAMED], *rest])


class Problems:
    """Gathers bad files, so that one error names them all."""

    def __init__(self, parts: Iterable["Problems"] = ()) -> None:
        self.errors: dict[str, type[DataError]] = {
            message: kind for part in parts for message, kind in part.errors.items()
        }

    def add(self, file: str, cause: str) -> None:
        self.errors[f"{file}: {cause}"] = DataError

    def add_error(self, error: DataError) -> None:
        self.errors[str(error)] = type(error)

    @contextmanager
    def reading(self, file: str) -> Iterator[None]:
        """Record a failure to read `file`, and carry on after the block."""
        try:
            yield
        except DataError as error:
            self.add_error(error)
        except (OSError, ValueError, OverflowError) as error:
            self.add(file, getattr(error, "strerror", None) or str(error))
        except RecursionError:
            self.add(file, "nested too deeply")
        except MemoryError:
            self.add(file, "too large for the memory at hand")

    def refuse(self) -> None:
        if self.errors:
            messages = list(self.errors)
            heading = f"{len(messages):,} problems in the data:\n  " if len(messages) > 1 else ""
            only_images = all(issubclass(kind, ImageError) for kind in self.errors.values())
            raise (ImageError if only_images else DataError)(heading + abridge(messages, "\n  "))
