"""Name tables for CLIP's towers in the open_clip (OpenAI) and transformers layouts."""

from imaginefsl_jax.convert.name_table import PATCH_CONVOLUTION, TRANSPOSED, Rule, linear, nest, norm


def open_clip_blocks(attention: list[Rule]) -> list[Rule]:
    block = [
        *norm("mixer_norm", "ln_1"),
        *nest("mixer.", "attn.", attention),
        *norm("mlp_norm", "ln_2"),
        *linear("mlp.up", "mlp.c_fc"),
        *linear("mlp.down", "mlp.c_proj"),
    ]
    return nest("stack.blocks.#.", "transformer.resblocks.#.", block)


_OPEN_CLIP_BLOCKS = open_clip_blocks(
    [Rule("qkv.kernel", "in_proj_weight", TRANSPOSED), Rule("qkv.bias", "in_proj_bias"), *linear("out", "out_proj")]
)
OPEN_CLIP_IMAGE_ENDS = [
    Rule("embedding.kernel", "conv1.weight", PATCH_CONVOLUTION),
    Rule("cls_token", "class_embedding"),
    Rule("positions", "positional_embedding"),
    *norm("input_norm", "ln_pre"),
    *norm("output_norm", "ln_post"),
    Rule("projection.kernel", "proj"),
]
OPEN_CLIP_VISUAL = [*OPEN_CLIP_IMAGE_ENDS, *_OPEN_CLIP_BLOCKS]
OPEN_CLIP_IMAGE = nest("", "visual.", OPEN_CLIP_VISUAL)
OPEN_CLIP_TEXT = [
    Rule("vocabulary", "token_embedding.weight"),
    Rule("positions", "positional_embedding"),
    *_OPEN_CLIP_BLOCKS,
    *norm("output_norm", "ln_final"),
    Rule("projection.kernel", "text_projection"),
]

_TRANSFORMERS_BLOCKS = nest(
    "stack.blocks.#.",
    "encoder.layers.#.",
    [
        *norm("mixer_norm", "layer_norm1"),
        *linear("mixer.qkv", "self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"),
        *linear("mixer.out", "self_attn.out_proj"),
        *norm("mlp_norm", "layer_norm2"),
        *linear("mlp.up", "mlp.fc1"),
        *linear("mlp.down", "mlp.fc2"),
    ],
)
TRANSFORMERS_IMAGE = [
    *nest(
        "",
        "vision_model.",
        [
            Rule("embedding.kernel", "embeddings.patch_embedding.weight", PATCH_CONVOLUTION),
            Rule("cls_token", "embeddings.class_embedding"),
            Rule("positions", "embeddings.position_embedding.weight"),
            *norm("input_norm", "pre_layrnorm"),  # spelled so in transformers
            *_TRANSFORMERS_BLOCKS,
            *norm("output_norm", "post_layernorm"),
        ],
    ),
    Rule("projection.kernel", "visual_projection.weight", TRANSPOSED),
]
TRANSFORMERS_TEXT = [
    *nest(
        "",
        "text_model.",
        [
            Rule("vocabulary", "embeddings.token_embedding.weight"),
            Rule("positions", "embeddings.position_embedding.weight"),
            *_TRANSFORMERS_BLOCKS,
            *norm("output_norm", "final_layer_norm"),
        ],
    ),
    Rule("projection.kernel", "text_projection.weight", TRANSPOSED),
]

# In both layouts, the image tower's names start with one of these and the text tower has the rest.
IMAGE_PREFIXES = ("visual", "vision_model.")
EXEMPT = ("logit_scale", r".*\.position_ids", "input_resolution", "context_length", "vocab_size")
