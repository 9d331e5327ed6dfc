"""Holds a backbone to its makers' library, from a picture's file and raw text onwards."""

import json
from pathlib import Path

import numpy as np
import open_clip
import torch
import transformers
from golden import error
from PIL import Image

from imaginefsl_jax.backbones.loading import load_backbone
from imaginefsl_jax.evaluation.inference import compiled


def by_open_clip(folder, picture, prompts):
    model, _, transform = open_clip.create_model_and_transforms(f"local-dir:{folder}")
    visual, blocks = model.eval().visual, []
    for block in visual.trunk.blocks if hasattr(visual, "trunk") else visual.transformer.resblocks:
        block.register_forward_hook(lambda _, __, tokens: blocks.append(tokens))
    text = json.loads(Path(folder, "open_clip_config.json").read_text())["model_cfg"]["text_cfg"]
    tokenize = open_clip.tokenize
    if "hf_tokenizer_name" in text:
        # transformers looks for a config.json, which these folders lack, unless it is given a config.
        options = text["tokenizer_kwargs"] | {"config": transformers.PreTrainedConfig()}
        tokenize = open_clip.tokenizer.HFTokenizer(str(folder), text["context_length"], **options)
    ids = tokenize(prompts)
    image = model.encode_image(transform(picture)[None])
    return {"image": image, "blocks": torch.cat(blocks), "ids": ids, "text": model.encode_text(ids)}


def by_transformers(folder, picture, prompts):
    model = transformers.AutoModel.from_pretrained(folder).eval()
    pixels = transformers.AutoImageProcessor.from_pretrained(folder, backend="pil")(picture, return_tensors="pt")
    has_text = hasattr(model, "text_model")
    image = (model.get_image_features if has_text else model)(**pixels, output_hidden_states=True)
    outputs = {"image": image.pooler_output, "blocks": torch.cat(image.hidden_states[1:])}
    if has_text:
        # SigLIP 2's makers ask for lower case, which the other tokenizers see to themselves.
        ids = transformers.AutoTokenizer.from_pretrained(folder)(
            [prompt.lower() for prompt in prompts],
            max_length=model.config.text_config.max_position_embeddings,
            padding="max_length",
            truncation=True,
            return_tensors="pt",
        )["input_ids"]
        outputs |= {"ids": ids, "text": model.get_text_features(ids).pooler_output}
    return outputs


def _with_blocks(tower, pixels):
    return tower.summary(pixels), *tower.with_blocks(pixels, range(1, tower.config.depth + 1))


def differences(library, source, path, prompts):
    """The relative error of each output, and for `ids` how many differ."""
    ours, picture = load_backbone(source, "float32"), Image.open(path).convert("RGB")
    with torch.no_grad():
        theirs = {name: value.numpy() for name, value in library(ours.files.weights.parent, picture, prompts).items()}
    summary, tokens, blocks = compiled(_with_blocks, ours.image)(ours.framing(picture)[None])
    # Registers are not among our tokens, and a tower without a class token has a stand-in before its patches.
    first, prefix = int(ours.config.class_token), ours.config.prefix
    expected = np.delete(theirs["blocks"], slice(first, prefix), axis=1)
    found = {
        "image": np.max([error(embedding, theirs["image"]) for embedding in (summary, tokens[:, 0])]),
        "blocks": np.max([error(block[0, 1 - first :], other) for block, other in zip(blocks, expected, strict=True)]),
    }
    if ours.has_text:
        ids = ours.tokenizer(prompts)
        read = np.arange(ids.shape[1]) <= ours.text.config.read_at(ids)[:, None]
        found["ids"] = int((ids != theirs["ids"])[read].sum())
        found["text"] = error(compiled(lambda tower, ids: tower(ids), ours.text)(ids), theirs["text"])
    return found
