"""What reading a data root gives."""

import dataclasses

from imaginefsl_jax.image_set import ImageSet
from imaginefsl_jax.inputs.known_sets import KnownSet


@dataclasses.dataclass
class Layout:
    """Splits as they were found, each on its own class list."""

    kind: str  # a plain phrase, such as "class folders"
    splits: dict[str, ImageSet]
    known: KnownSet | None = None
    # Warnings wait here, since folders are read before it is known whether a table overrules them.
    notes: list[str] = dataclasses.field(default_factory=list)
    certain: bool = False  # whether a file says that the set is `known`, and not only a folder's name
    names_file: str | None = None  # one that lies with the data
    has_names: bool = False  # whether the sets' names are final
