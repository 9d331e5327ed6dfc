"""Turns what a Python caller holds into pictures and labels. Other libraries' types are known by their attributes."""

import io
import os
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from typing import Any

import numpy as np
from PIL import Image

from imaginefsl_jax.errors import UserError, abridged
from imaginefsl_jax.image_set import Picture
from imaginefsl_jax.inputs import storage
from imaginefsl_jax.inputs.picture_arrays import as_pixels, split_batch, to_numpy
from imaginefsl_jax.inputs.picture_errors import PictureError, Unreadable
from imaginefsl_jax.inputs.pictures import naming_errors

_PICTURE_COLUMNS = ("image", "img", "picture")
_ENCODED = bytes | bytearray | memoryview


def pictures_in(items: Any) -> Sequence[Picture]:
    """A list, or a sequence that fetches each picture when it is asked for if `items` does."""
    if hasattr(items, "column_names") and not hasattr(items, "__array__"):  # a Hugging Face data set
        return _each(items, _picture_column(items))
    if isinstance(items, _ENCODED | Image.Image | Mapping) or hasattr(items, "read"):
        return _each([items])
    if hasattr(items, "__array__"):
        array = to_numpy(items)
        if array.dtype.kind in "OUS" or hasattr(items, "iloc") or array.shape == (0,):
            return _each(_one_column(array, "pictures"))
        try:
            return list(split_batch(array))
        except Unreadable as error:
            raise UserError(f"Cannot read the array as pictures: {error}.") from None
    if not isinstance(items, Iterable) and not _is_indexed(items):
        raise UserError(f"Cannot read pictures from {type(items).__name__}. Pass paths, PIL images or arrays.")
    return _each(items)


def labels_in(labels: Any) -> list[str]:
    """Each label as text. Equal labels get the same text, and different ones never do."""
    if isinstance(labels, str | bytes | Mapping | Set) or not (
        isinstance(labels, Iterable) or hasattr(labels, "__array__")
    ):
        raise UserError(f"labels must be a list, an array or a column, and not {type(labels).__name__}.")
    values = _one_column(to_numpy(labels), "labels") if hasattr(labels, "__array__") else list(labels)
    values = [_label(value) for value in values]
    if missing := [str(row) for row, value in enumerate(values) if value is None]:
        raise UserError(
            f"These pictures, counted from 0, have no label: {abridged(missing)}. Label them or leave them out."
        )
    texts = {value: str(value) for value in dict.fromkeys(values)}
    owners: dict[str, Any] = {}
    for value, text in texts.items():
        if (other := owners.setdefault(text, value)) != value:
            raise UserError(f"The labels {other!r} and {value!r} are written alike. Use only text or only numbers.")
    return [texts[value] for value in values]


def item_name(number: int) -> str:
    return f"image {number}"


class _Fetched(Sequence):
    """A column that may decode a picture whenever it is indexed, and need not be safe for threads."""

    def __init__(self, rows: Any, column: str | None):
        self._rows, self._column, self._lock = rows, column, threading.Lock()

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, number: Any) -> Any:
        if not 0 <= number < len(self):
            raise IndexError(number)
        with self._lock, naming_errors(item_name(number)):
            row = self._rows[number]
        return _picture(row, self._column, number)


def _each(rows: Any, column: str | None = None) -> Sequence[Picture]:
    if _is_indexed(rows) and not isinstance(rows, list | tuple):
        fetched = _Fetched(rows, column)
        return list(fetched) if _starts_with_a_path(fetched) else fetched
    pictures = (_picture(row, column, number) for number, row in enumerate(rows))
    if isinstance(rows, Iterator):  # A generator may fill one array again and again, as video readers do.
        return [picture.copy() if isinstance(picture, np.ndarray) else picture for picture in pictures]
    return list(pictures)


def _is_indexed(rows: Any) -> bool:
    return hasattr(rows, "__len__") and hasattr(rows, "__getitem__")


def _starts_with_a_path(pictures: Sequence[Picture]) -> bool:
    try:
        return not pictures or isinstance(pictures[0], str)
    except PictureError:  # It is named when it is used.
        return False


def _picture(row: Any, column: str | None, number: int) -> Picture:
    try:
        return _plain(row if column is None else row[column])
    except Unreadable as error:
        raise PictureError(item_name(number), str(error)) from None


def _plain(item: Any) -> Picture:
    if isinstance(item, str | os.PathLike):
        return storage.location(item)
    if isinstance(item, Image.Image):
        return item
    if isinstance(item, _ENCODED):
        return bytes(item)
    if isinstance(item, Mapping):
        for key in (*_PICTURE_COLUMNS, "bytes", "path"):
            if item.get(key) is not None:
                return _plain(item[key])
        raise Unreadable(
            f"it is a dict with no picture under image, bytes or path; it has {abridged([*map(str, item)])}"
        )
    if hasattr(item, "read"):
        return _contents(item)
    if isinstance(item, list | tuple) and len(item) == 1:  # a row of one column
        return _plain(item[0])
    if hasattr(item, "__array__") or (isinstance(item, list) and item and isinstance(item[0], list)):
        array = to_numpy(item)
        return _plain(array.item()) if array.dtype.kind in "OU" and array.size == 1 else as_pixels(array)
    if _is_missing(item):
        raise Unreadable(f"it is missing ({item})")
    raise Unreadable(f"it is of the type {type(item).__name__}, and not a path, a file, a PIL image or an array")


def _contents(file: Any) -> bytes:
    """All of an open file, from its start as Pillow reads it. The file is left as it was."""
    if isinstance(file, io.TextIOBase) or getattr(file, "closed", False):
        raise Unreadable('the file must be open, in the mode "rb"')
    if not (hasattr(file, "seekable") and file.seekable()):
        return bytes(file.read())
    position = file.tell()
    file.seek(0)
    contents = bytes(file.read())
    file.seek(position)
    return contents


def _picture_column(dataset: Any) -> str | None:
    if isinstance(dataset, Mapping):
        raise UserError(f"This data set has the splits {abridged([*map(str, dataset)])}. Pass one of them.")
    if (names := dataset.column_names) is None:  # A streamed set may not know them, and its rows then tell.
        return None
    features = getattr(dataset, "features", None) or {}
    typed = [name for name in names if type(features.get(name)).__name__ == "Image"]
    for candidates in (typed, [name for name in typed or names if name in _PICTURE_COLUMNS], names):
        if len(candidates) == 1:
            return candidates[0]
    raise UserError(f"This data set has the columns {abridged(names)}. Pass the one with the pictures.")


def _one_column(array: np.ndarray, what: str) -> list[Any]:
    if array.ndim > 2 or array.shape[1:] not in ((), (1,)):
        raise UserError(f"The {what} must be one column, but their shape is {array.shape}. Pass that column alone.")
    return list(array.reshape(-1))


def _label(value: Any) -> Any:
    """A label that can be compared and hashed, or None if it is missing."""
    if isinstance(value, list | tuple) or hasattr(value, "__array__"):
        array = to_numpy(value)
        if array.size != 1:
            raise UserError(f"A picture has one label, which is text or a number, and not {value!r}.")
        value = array.reshape(-1)[0]
    if isinstance(value, Mapping | Set):
        raise UserError(f"A picture has one label, which is text or a number, and not {value!r}.")
    value = value.decode(errors="backslashreplace") if isinstance(value, bytes) else value
    return None if _is_missing(value) or not str(value).strip() else value


def _is_missing(value: Any) -> bool:
    """None, NaN, NaT and the NA of pandas, which all but None show by not being equal to themselves."""
    equal = value == value
    return value is None or (equal is not True and equal is not np.True_)
