"""Name tables for the files of ImagineFSL's authors."""

from imaginefsl_jax.convert.table import ONE_ROW, TRANSPOSED, Rule, linear, nest, norm

ADAPTER = nest(
    "adapter.stack.blocks.#.",
    "adapter.blocks.#.",
    [
        *norm("mixer_norm", "norm1"),
        *linear("mixer.qkv", "attn.qkv"),
        *linear("mixer.out", "attn.proj"),
        *norm("mlp_norm", "norm2"),
        *linear("mlp.up", "mlp.fc1"),
        *linear("mlp.down", "mlp.fc2"),
    ],
)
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
