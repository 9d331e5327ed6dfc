"""The networks that OFDB trains, by name and by size."""

import dataclasses

from imaginefsl_jax.errors import UserError

# OFDB normalises every channel by 0.5 and 0.5, whatever the network.
PIXEL_MEAN = PIXEL_STD = (0.5, 0.5, 0.5)
HEAD_WIDTH = 64


@dataclasses.dataclass(frozen=True)
class Architecture:
    family: str  # "vit", "gmlp" or "resnet"
    width: int
    depths: tuple[int, ...]  # blocks in each stage; only a ResNet has more than one
    patch: int = 0
    heads: int = 0
    image_size: int = 224

    def __post_init__(self) -> None:
        needed = {"vit": ("patch", "heads"), "gmlp": ("patch",), "resnet": ()}[self.family]
        if min(self.width, self.image_size, *self.depths, *(getattr(self, name) for name in needed)) < 1:
            raise UserError(f"Every size of a network must be at least 1, unlike those of {self}.")
        for name in {"patch", "heads"} - set(needed):
            if getattr(self, name):
                raise UserError(f"A {self.family} has no network.{name}. Leave it unset.")
        if self.patch and self.image_size % self.patch:
            raise UserError(f"network.image_size {self.image_size} must be a multiple of the patch, {self.patch}.")
        if self.heads and self.width % self.heads:
            raise UserError(f"network.width {self.width} must be a multiple of network.heads, {self.heads}.")

    @property
    def grid(self) -> int:
        return self.image_size // self.patch

    def resized(self, depth: int | None = None, **sizes: int | None) -> "Architecture":
        """A copy with the sizes that are not None. `depth` is the number of blocks in every stage."""
        given = {name: size for name, size in sizes.items() if size is not None}
        if self.heads and given.get("width", self.width) != self.width:
            given.setdefault("heads", max(1, given["width"] // HEAD_WIDTH))
        depths = self.depths if depth is None else (depth,) * len(self.depths)
        return dataclasses.replace(self, depths=depths, **given)  # type: ignore[arg-type]


ARCHITECTURES = {
    "vit_tiny": Architecture("vit", 192, (12,), patch=16, heads=3),
    "vit_base": Architecture("vit", 768, (12,), patch=16, heads=12),
    "gmlp_tiny": Architecture("gmlp", 128, (30,), patch=16),
    "resnet50": Architecture("resnet", 64, (3, 4, 6, 3)),
}
