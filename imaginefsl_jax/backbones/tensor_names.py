"""What open_clip (and OpenAI), timm and transformers call the tensors of a block and of CLIP's towers."""

from imaginefsl_jax.disk.name_table import PATCH_CONVOLUTION, TRANSPOSED, Rule, linear, nest, norm

MLP = [*linear("mlp.up", "mlp.fc1"), *linear("mlp.down", "mlp.fc2")]
TIMM_BLOCK = [
    *norm("mixer_norm", "norm1"),
    *linear("mixer.qkv", "attn.qkv"),
    *linear("mixer.out", "attn.proj"),
    *norm("mlp_norm", "norm2"),
    *MLP,
]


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

TRANSFORMERS_BLOCKS = nest(
    "stack.blocks.#.",
    "encoder.layers.#.",
    [
        *norm("mixer_norm", "layer_norm1"),
        *linear("mixer.qkv", "self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"),
        *linear("mixer.out", "self_attn.out_proj"),
        *norm("mlp_norm", "layer_norm2"),
        *MLP,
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
            *TRANSFORMERS_BLOCKS,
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
            *TRANSFORMERS_BLOCKS,
            *norm("output_norm", "final_layer_norm"),
        ],
    ),
    Rule("projection.kernel", "text_projection.weight", TRANSPOSED),
]
