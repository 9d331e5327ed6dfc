"""What to imagine for a data set: the caption patterns, their proportions and the factors shared by all classes."""

import dataclasses
import json
from collections.abc import Mapping
from typing import Any

from imaginefsl_jax.disk.resources import asset
from imaginefsl_jax.errors import check_choice

# Table S-4: the lists that each pattern draws one phrase from.
PHOTO_PATTERNS = {
    "base": ("attributes", "viewpoints"),
    "background": ("attributes", "viewpoints", "backgrounds"),
    "lighting": ("attributes", "viewpoints", "lighting"),
    "degradation": ("attributes", "viewpoints", "degradations"),
}
# Section B.4: for sketches and renditions, a style shared by all classes takes the place of the attribute.
PATTERNS: Mapping[str, Mapping[str, tuple[str, ...]]] = {
    "photo": PHOTO_PATTERNS,
    "sketch": {"base": ("sketch_styles",), "background": ("sketch_styles",)},
    "rendition": {"base": ("renditions",), "background": ("renditions", "backgrounds")},
}
CLASS_FACTORS = ("attributes", "backgrounds")
CLASS_LISTS = (*CLASS_FACTORS, "descriptions")


@dataclasses.dataclass(frozen=True)
class Preset:
    """One row of Table S-5."""

    style: str
    shares: Mapping[str, float]
    domain: str
    defaults: Mapping[str, list[str]]

    def factors_of(self, pattern: str) -> tuple[str, ...]:
        return PATTERNS[self.style][pattern]

    @property
    def factors(self) -> list[str]:
        """Every list that some pattern draws from."""
        return list(dict.fromkeys(factor for pattern in self.shares for factor in self.factors_of(pattern)))

    def counts(self, total: int) -> dict[str, int]:
        """Captions per pattern, by Webster's method, with which no count falls when the total grows."""
        counts = dict.fromkeys(self.shares, 0)
        for _ in range(total):
            counts[max(counts, key=lambda pattern: self.shares[pattern] / (2 * counts[pattern] + 1))] += 1
        return counts


def _read(name: str, key: str) -> dict[str, Any]:
    return json.loads(asset("synthesis", name).read_text(encoding="utf-8"))[key]


def preset_for(dataset_name: str) -> str:
    """The preset of a benchmark, and the general one for any other set."""
    presets = _read("presets.json", "presets")
    return next((name for name, row in presets.items() if dataset_name == row["set"]), "imagenet")


def load_preset(preset: str, domain: str = "") -> Preset:
    """The recipe of a preset. A `domain` replaces the preset's own."""
    presets = _read("presets.json", "presets")
    check_choice("preset", preset, presets)
    row = presets[preset]
    defaults = _read("factors.json", "factors") | row.get("factors", {})
    return Preset(row.get("style", "photo"), row["shares"], domain or row.get("domain", ""), defaults)
