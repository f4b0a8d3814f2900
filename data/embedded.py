"""Images that exist only inside a LabelMe file. The path of such an image is that of the file."""

import base64
import io
import json

from .errors import ImageError


class _Embedded(io.BytesIO):
    name: str  # for error messages


def image_source(path: str) -> str | io.BytesIO:
    """What a decoder is to open for the image at `path`."""
    if not path.lower().endswith(".json"):
        return path
    try:
        with open(path, "rb") as stream:
            source = _Embedded(base64.b64decode(json.load(stream)["imageData"]))
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise ImageError(f"{path}: unreadable imageData ({error})") from None
    source.name = path
    return source
