"""The sentences that stand for each class: templates around its name, and descriptions of it."""

import logging
import os
import re
from collections.abc import Sequence

from imaginefsl_jax.class_matching import UNLABELLED, match_classes
from imaginefsl_jax.disk.resources import asset
from imaginefsl_jax.errors import UserError, abridged
from imaginefsl_jax.inputs import storage
from imaginefsl_jax.inputs.known_sets import by_alias
from imaginefsl_jax.inputs.names import readable_names
from imaginefsl_jax.inputs.text_files import read_json, read_lines

logger = logging.getLogger(__name__)

_SLOT = re.compile(r"\{\s*(?:0|c|cls|class|class_?name|name|label)?\s*\}", re.IGNORECASE)


def class_prompts(
    names: Sequence[str], templates: Sequence[str], descriptions: Sequence[Sequence[str]] | None = None
) -> list[list[str]]:
    """For each class, every template filled with its name and then its descriptions.

    A class whose name is "" and that has descriptions gets those alone.
    """
    prompts = []
    for name, sentences in zip(names, descriptions or [()] * len(names), strict=True):
        patterns = [*templates, *sentences] if name or not sentences else sentences
        prompts.append([name.join(_SLOT.split(pattern)) for pattern in patterns])
    return prompts


def read_templates(source: str | os.PathLike) -> tuple[str, ...]:
    """Templates from a file (one a line, or a JSON list), a template itself, "ensemble", or a known set's name."""
    text = storage.location(source)
    if _SLOT.search(text) and (storage.is_remote(text) or not os.path.isfile(text)):
        return (_SLOT.sub("{}", str(source).strip()),)
    if not storage.exists(text) or storage.is_folder(text):
        if known := by_alias(text):
            return (known.template,)
        if text != "ensemble":
            raise UserError(
                f"{text!r} is neither a file nor a template. Mark the class name's place with {{}}, as in "
                '"a photo of a {}.", or give a file with one template on each line, or "ensemble".'
            )
        text = str(asset("templates", "ensemble.txt"))
    templates = read_json(text) if text.lower().endswith(".json") else read_lines(text)
    if not _is_sentences(templates) or not templates:
        raise UserError(f'{text} must list templates, such as "a photo of a {{}}.".')
    for template in templates:
        if not _SLOT.search(template):
            raise UserError(
                f"{text}: the template {template!r} has no {{}} for the class name. Add it or remove the line."
            )
    return tuple(_SLOT.sub("{}", template) for template in templates)


def read_descriptions(
    path: str | os.PathLike, classes: Sequence[str], names: Sequence[str] | None = None
) -> list[list[str]]:
    """Each class's sentences, from JSON {class or name: [sentences]}."""
    content = read_json(path)
    if isinstance(content, dict):
        # The files that `synthesize` writes carry a format number.
        content = {key: value for key, value in content.items() if key != "format" or not isinstance(value, int)}
        content = {key: [value] if isinstance(value, str) else value for key, value in content.items()}
    if not isinstance(content, dict) or not all(map(_is_sentences, content.values())):
        raise UserError(f'{path} must map each class to sentences, as in {{"barn owl": ["a pale owl in flight."]}}.')
    keys = list(content)
    found = match_classes(classes, names or readable_names(classes), keys, readable_names(keys))
    missing = [label for label, row in zip(classes, found, strict=True) if row == UNLABELLED]
    if len(missing) == len(classes):
        raise UserError(f"{path} describes none of the classes ({abridged(classes)}); it has {abridged(keys)}.")
    if missing:
        logger.warning(
            "%s does not describe these classes, which use the templates alone: %s.", path, abridged(missing)
        )
    return [[] if row == UNLABELLED else [text.strip() for text in content[keys[row]] if text.strip()] for row in found]


def _is_sentences(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(item, str) for item in value)
