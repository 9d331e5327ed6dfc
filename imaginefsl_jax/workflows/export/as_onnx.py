"""`format=onnx`: one graph for onnxruntime, and how well it agrees with the model."""

import json
import logging
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from etils import epath
from ml_collections import ConfigDict

from imaginefsl_jax.disk.files import write_atomic
from imaginefsl_jax.errors import UserError, abridged, require
from imaginefsl_jax.image_set import ImageSet
from imaginefsl_jax.inputs.loader import evaluation_batches
from imaginefsl_jax.inputs.loose import find_images
from imaginefsl_jax.inputs.value_range import with_value_range
from imaginefsl_jax.methods.predictor import Predictor
from imaginefsl_jax.models.model_store import StoredModel
from imaginefsl_jax.workflows.export.as_torch import described
from imaginefsl_jax.workflows.export.parts import Files, restored

if TYPE_CHECKING:
    from imaginefsl_jax.convert.imaginefsl_torch import Classifier

FORMAT_VERSION = 1
GRAPH = "classifier.onnx"
TYPICAL, _COMPARED = 32, 100  # how many pictures the rounding is fitted to, and how many it is checked on
_FEWEST = 10  # A graph that is fitted to fewer takes on their quirks, and then seems to agree on them.
_LARGEST_FILE = 2**31 - 2**24  # Protobuf's limit, less room for the nodes
_logger = logging.getLogger(__name__)


def onnx_files(stored: StoredModel, config: ConfigDict) -> Files:
    typical = find_images(config.images).spread(TYPICAL) if config.speed != "exact" and config.images else None
    if config.speed != "exact" and len(typical or ()) < _FEWEST:
        raise UserError(
            f"speed={config.speed} is fitted to your pictures and checked on them. Give at least {_FEWEST} like "
            "those that the model will see, with or without labels: --config.images=photos/"
        )
    for module in ("torch", "onnxscript", "onnxruntime"):
        require(module, "onnx")
    return {GRAPH: partial(_write, stored=stored, config=config, typical=typical)}


def torch_model(predictor: Predictor, stored: StoredModel, unknown_share: float) -> "Classifier":
    import torch

    from imaginefsl_jax.convert.imaginefsl_torch import Classifier

    description, tensors = described(predictor, stored, unknown_share)
    return Classifier.of(description, {name: torch.tensor(np.asarray(array)) for name, array in tensors.items()})


def agreement(path: epath.Path, stored: StoredModel, config: ConfigDict, images: ImageSet) -> dict[str, Any]:
    """Of the written graph with the model in float32, on some of the user's pictures. Shares are in percent."""
    import onnxruntime

    predictor, session = restored(stored, config), onnxruntime.InferenceSession(path.read_bytes())
    images, squares = squares_of(predictor, images.spread(_COMPARED))
    _logger.info("Comparing the graph with the model on %d of your pictures.", len(images))
    outputs = [session.run(None, {"pixels": square[None]}) for square in squares]
    probabilities, unknown = map(np.concatenate, zip(*outputs, strict=True))
    ours = predictor.opinions(images, unknown_share=config.unknown_share)
    differences = np.take_along_axis(probabilities, ours.labels, 1) - ours.probabilities
    return {
        "pictures": len(images),
        "same_label": round(100 * float(np.mean(probabilities.argmax(1) == ours.labels[:, 0])), 1),
        "same_unknown": round(100 * float(np.mean(unknown == ours.unknown)), 1),
        "largest_difference": float(f"{np.abs(differences).max():.2g}"),
    }


def _write(path: epath.Path, stored: StoredModel, config: ConfigDict, typical: ImageSet | None) -> None:
    from imaginefsl_jax.convert import onnx_graph

    predictor = restored(stored, config)
    model = torch_model(predictor, stored, config.unknown_share)
    if typical is not None:
        onnx_graph.make_cheaper(model, squares_of(predictor, typical)[1], merges=config.speed == "fast")
    if (size := sum(tensor.nbytes for tensor in model.state_dict().values())) > _LARGEST_FILE:
        raise UserError(
            f"The model takes {size / 2**30:.1f} GiB, and an ONNX file holds 2. Use speed=int8 or format=torch."
        )
    metadata = {"format_version": FORMAT_VERSION, "classes": model.classes} | model.preprocessing
    _logger.info("Tracing the graph, which takes about a minute.")
    contents = onnx_graph.serialised(onnx_graph.Graph(model), {key: json.dumps(v) for key, v in metadata.items()})
    write_atomic(path, contents)


def squares_of(predictor: Predictor, images: ImageSet) -> tuple[ImageSet, np.ndarray]:
    """The pictures that can be read, and their pixels as the model frames them."""
    preprocessing = predictor.about.preprocessing
    assert preprocessing is not None
    images = with_value_range(images, preprocessing.value_range)
    [batch] = evaluation_batches(
        images, batch_size=len(images), framing=preprocessing.framing, on_error=lambda _, why: _logger.warning(why)
    )
    if not batch["valid"].any():
        raise UserError(f"None of the pictures can be read: {abridged(images.ids)}. Replace them.")
    return images.select(batch["valid"]), batch["image"][batch["valid"]]
