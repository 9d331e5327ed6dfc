"""Name tables for the files of ImagineFSL's authors."""

from imaginefsl_jax.backbones.image_tower import ImageTowerConfig
from imaginefsl_jax.backbones.tensor_names import OPEN_CLIP_IMAGE_ENDS, TIMM_BLOCK, open_clip_blocks
from imaginefsl_jax.disk.name_table import ONE_ROW, TRANSPOSED, Rule, linear, nest

ADAPTER = nest("adapter.stack.blocks.#.", "adapter.blocks.#.", TIMM_BLOCK)
_HEAD = [
    *linear("first", "mlp.0"),
    *linear("second", "mlp.2"),
    *linear("third", "mlp.4"),
    Rule("prototypes", "last_layer.weight_v", TRANSPOSED),
]
TEACHER = [
    Rule("mask_token", "backbone.mask_token", ONE_ROW),
    *ADAPTER,
    *nest("hom_head.", "dino_head.", _HEAD),
    *nest("mim_head.", "ibot_head.", _HEAD),
]
# The frozen tower, and the prototypes' lengths, which are fixed at one.
TEACHER_EXEMPT = (r"backbone\..*", r".*\.weight_g")


def _with_factors(ours: str, theirs: str) -> list[Rule]:
    """The factors of q, k and v are stacked in the same order on both sides."""
    factors = {"down": "lora_A", "up": "lora_B"}
    return linear(ours, theirs) + [Rule(f"{ours}.lora.{a}", f"{theirs}.{b}", TRANSPOSED) for a, b in factors.items()]


# Its kernels already include the update, although the factors are stored beside them.
LORA_TOWER = [*OPEN_CLIP_IMAGE_ENDS, *open_clip_blocks([*_with_factors("qkv", "qkv"), *_with_factors("out", "proj")])]
TOWER_FILE = "_visual_model.pth"
# A classifier is several files with one stem. For each kind, the ends of their names and their tables, adapter first.
CLASSIFIER_FILES = {
    "finetune": {
        "_adapter.pth": ADAPTER,
        "_linear.pth": linear("v", "linear"),
        "_text.pth": linear("vl", "text_classifier"),
    },
    "finetune_lora": {
        "_visual_adapter.pth": ADAPTER,
        "_visual_classifier.pth": [Rule("v.kernel", "linear.weight", TRANSPOSED)],
        "_text_classifier.pth": [Rule("vl.kernel", "linear.weight", TRANSPOSED)],
        TOWER_FILE: nest("tower.", "", LORA_TOWER),
    },
}
# Stored in `_text.pth` and in the tower's file, and never used by a classifier.
CLASSIFIER_EXEMPT = ("bias", "mask_token")


def is_clip(tower: ImageTowerConfig) -> bool:
    """Whether a tower has exactly the layers that CLIP's files have names for."""
    layers = ("class_token", "registers", "patch_bias", "input_norm", "projection")
    return all(getattr(tower, key) == getattr(ImageTowerConfig, key) for key in layers)
