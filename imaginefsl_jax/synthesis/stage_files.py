"""The editable file of a text stage: lists of strings under names, with a record of how each was made."""

from collections.abc import Collection, Mapping
from typing import Any

from etils import epath

from imaginefsl_jax.disk.files import write_json
from imaginefsl_jax.errors import UserError
from imaginefsl_jax.inputs.text_files import read_json
from imaginefsl_jax.synthesis.draws import digest

FORMAT = 1

Lists = Mapping[str, list[str]]


class StageFile:
    """A list is kept if a person wrote or changed it, or if it was made from the same inputs as now."""

    def __init__(self, path: epath.Path, keys: Collection[str]):
        self.path = path
        content = read_stamped(path)
        made = content.pop("made", {})
        self._made: dict[str, Any] = made if isinstance(made, dict) else {}
        self.lists = checked_lists(content, keys, str(path))
        self._changed = False

    def keeps(self, key: str, inputs: str) -> bool:
        if key not in self.lists:
            return False
        record = self._made.get(key)
        edited = not isinstance(record, dict) or record.get("list") != digest(self.lists[key])
        return edited or self._made[key].get("inputs") == inputs

    def put(self, key: str, inputs: str, values: list[str]) -> None:
        self.lists[key] = [_single_spaced(value) for value in values]
        self._made[key] = {"inputs": inputs, "list": digest(self.lists[key])}
        self._changed = True

    def save(self) -> None:
        if self._changed:
            write_stamped(self.path, dict(sorted(self.lists.items())) | {"made": dict(sorted(self._made.items()))})


def read_stamped(path: epath.Path) -> dict[str, Any]:
    """A JSON object without its format version; empty if there is no such file."""
    content = read_json(path) if path.exists() else {}
    if not isinstance(content, dict):
        raise UserError(f"{path} must hold a JSON object, in braces. Correct it, or delete it to have it made again.")
    if content.pop("format", FORMAT) != FORMAT:
        raise UserError(f"{path} is not in format {FORMAT}, which this version reads. Upgrade imaginefsl-jax.")
    return content


def write_stamped(path: epath.Path, content: Mapping[str, Any]) -> None:
    write_json(path, {"format": FORMAT, **content})


def checked_lists(content: object, keys: Collection[str], where: str) -> dict[str, list[str]]:
    """Lists that a person typed, without blank entries or stray spaces."""
    if not isinstance(content, dict):
        raise UserError(f"{where} must be a JSON object with any of these lists: {', '.join(keys)}.")
    for key, values in content.items():
        if key not in keys:
            raise UserError(f"{where} has a list called {key!r}. The possible lists are: {', '.join(keys)}.")
        if not isinstance(values, list) or not all(isinstance(value, str) for value in values):
            raise UserError(f'{where}: {key!r} must be a list of strings, such as ["one", "two"].')
    return {key: [_single_spaced(value) for value in values if value.strip()] for key, values in content.items()}


def _single_spaced(text: str) -> str:
    return " ".join(text.split())
