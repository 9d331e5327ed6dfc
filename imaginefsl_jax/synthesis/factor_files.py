"""Factors and descriptions that span the classes: the user's own file, the shared lists, and descriptions.json."""

from collections.abc import Mapping, Sequence

from etils import epath

from imaginefsl_jax.class_matching import UNLABELLED, match_classes
from imaginefsl_jax.disk.files import write_json
from imaginefsl_jax.errors import UserError, abridged
from imaginefsl_jax.inputs.text_files import read_json
from imaginefsl_jax.synthesis.concepts import Concept
from imaginefsl_jax.synthesis.draws import digest
from imaginefsl_jax.synthesis.presets import CLASS_FACTORS, CLASS_LISTS, Preset
from imaginefsl_jax.synthesis.stage_files import Lists, StageFile, checked_lists, read_stamped, write_stamped


def read_given_factors(path: str, classes: Mapping[str, str]) -> dict[str, Lists]:
    """The lists that a user's JSON file gives to some of the classes, by label."""
    content = read_json(path)
    if not isinstance(content, dict):
        raise UserError(f'{path} must map classes to lists, as in {{"barn owl": {{"attributes": ["white face"]}}}}.')
    keys, labels = list(content), list(classes)
    found = dict(zip(keys, match_classes(keys, keys, labels, list(classes.values())).tolist(), strict=True))
    if strangers := [key for key, row in found.items() if row == UNLABELLED]:
        raise UserError(
            f"{path} has {abridged(strangers)}, but the classes are {abridged(labels)}. Check the spelling."
        )
    return {labels[row]: checked_lists(content[key], CLASS_LISTS, f"{key!r} in {path}") for key, row in found.items()}


def shared_factors(workdir: epath.Path, recipe: Preset, save: bool) -> Lists:
    """The lists that all classes share, from the workdir's editable copy."""
    file = StageFile(workdir / "shared_factors.json", [key for key in recipe.defaults if key not in CLASS_FACTORS])
    for key in recipe.factors:
        # An existing copy is never out of date: a release with other phrases must not replace a set's captions.
        if key not in CLASS_FACTORS and key not in file.lists:
            file.put(key, "", recipe.defaults[key])
    if save:
        file.save()
    return file.lists


def gather_descriptions(workdir: epath.Path, concepts: Sequence[Concept]) -> None:
    """Writes descriptions.json, {class: [sentences]}, from the classes' files. Entries edited in it are kept."""
    path, record = workdir / "descriptions.json", workdir / "records" / "descriptions"
    current, written = read_json(path) if path.exists() else {}, read_stamped(record).get("written", {})
    if not isinstance(current, dict):
        raise UserError(f"{path} must map each class to sentences. Correct it, or delete it to have it made again.")
    edited = {label: sentences for label, sentences in current.items() if written.get(label) != digest(sentences)}
    files = {
        concept.label: StageFile(workdir / "factors" / f"{concept.folder}.json", CLASS_LISTS) for concept in concepts
    }
    made = {label: sentences for label, file in files.items() if (sentences := file.lists.get("descriptions"))}
    if made | edited != current:
        write_json(path, made | edited)
    if made:
        write_stamped(record, {"written": {label: digest(sentences) for label, sentences in made.items()}})
