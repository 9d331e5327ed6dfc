"""The text that goes with each picture of a base set."""

import io

from PIL import JpegImagePlugin

from imaginefsl_jax.class_matching import UNLABELLED
from imaginefsl_jax.image_set import ImageSet
from imaginefsl_jax.inputs.known_sets import DEFAULT_TEMPLATE
from imaginefsl_jax.inputs.prompts import class_prompts


def caption(images: ImageSet, index: int) -> str:
    """The caption that `synthesize` left in the picture's comment, or else a sentence with its class's name, or "".

    Comments count only in a set with view folders. Elsewhere they tend to name a camera or a program.
    """
    if images.num_views > 1 and (comment := _comment(images.source.content(int(images.records[index]), 0))):
        return comment
    label = images.labels[index]
    if label == UNLABELLED or not images.names[label]:
        return ""
    return class_prompts([images.names[label]], [DEFAULT_TEMPLATE])[0][0]


def _comment(content: bytes) -> str:
    try:
        return JpegImagePlugin.JpegImageFile(io.BytesIO(content)).info.get("comment", b"").decode(errors="replace")
    except (OSError, SyntaxError):  # Another format, or damage that the loader reports.
        return ""
