"""A file's contents as text, JSON or XML, within a size limit."""

import json
import os
import re
from collections.abc import Callable
from typing import Any
from xml.etree import ElementTree

import defusedxml
import defusedxml.ElementTree

from ..errors import DataError

_DECLARED_ENCODING = re.compile(rb"""\s*<\?xml[^>]*encoding\s*=\s*["'](?!utf)([\w.:-]+)""", re.IGNORECASE)
# Windows writes these wider sets under the narrower names.
_SUPERSETS = {"gb2312": "gb18030", "gbk": "gb18030", "shift_jis": "cp932", "euc-kr": "cp949"}


def head(file: str, size: int = 4096) -> bytes:
    """The start of a file, for telling its kind by ASCII words in any encoding. Empty if it cannot be read."""
    try:
        with open(file, "rb", buffering=0) as stream:
            return stream.read(size).replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xfe\xff")
    except OSError:
        return b""


def read_text(file: str, limit: int) -> str:
    return _decode(_read_bytes(file, limit))


def read_lines(file: str, limit: int) -> list[str]:
    """The lines that are not blank, stripped."""
    return list(filter(None, map(str.strip, read_text(file, limit).splitlines())))


def read_json(file: str, limit: int, object_hook: Callable[[dict[str, Any]], Any] | None = None) -> Any:
    try:
        return json.loads(read_text(file, limit), object_hook=object_hook)
    except json.JSONDecodeError as error:
        raise ValueError(f"malformed JSON ({error})") from None


def read_xml(file: str, limit: int) -> ElementTree.Element:
    data = _read_bytes(file, limit)
    declared = match[1].decode().lower() if (match := _DECLARED_ENCODING.match(data)) else ""
    try:
        text = _decode(data, _SUPERSETS.get(declared, declared)).lstrip()  # the parser knows no multi-byte encodings
        # Declaring an entity takes a "!". The unguarded parser is several times faster.
        return defusedxml.ElementTree.fromstring(text) if "!" in text else ElementTree.fromstring(text)
    except defusedxml.DefusedXmlException:
        raise ValueError("declares XML entities, which are not allowed") from None
    except (ElementTree.ParseError, LookupError) as error:
        raise ValueError(f"malformed XML ({error})") from None


def _read_bytes(file: str, limit: int) -> bytes:
    with open(file, "rb", buffering=0) as stream:
        if os.fstat(stream.fileno()).st_size > limit:
            raise DataError(f"{file}: over the limit of {limit >> 20:,} MiB for such a file")
        return stream.read()


def _decode(data: bytes, declared: str = "") -> str:
    try:
        return data.decode(declared or json.detect_encoding(data))  # UTF-8, -16 or -32, with or without a BOM
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ValueError(f"line {line} is not {error.encoding.upper()} text; save it as UTF-8") from None
