"""The exported PyTorch classifier as one ONNX graph, from uint8 squares to probabilities."""

import contextlib
import logging
import warnings
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from imaginefsl_jax.convert.eight_bits import to_eight_bits
from imaginefsl_jax.convert.imaginefsl_torch import Classifier, InstantHead
from imaginefsl_jax.convert.token_merging import MergingStack

_OPSET = 20  # the first with GELU
_BATCH = 4


class Graph(nn.Module):
    outputs: tuple[str, ...] = ("probabilities", "unknown")

    def __init__(self, model: Classifier) -> None:
        super().__init__()
        self.model = model

    def forward(self, pixels: Tensor) -> tuple[Tensor, ...]:
        logits, embedding = self.model.logits_and_embedding(self.model.normalised(pixels))
        return logits.softmax(-1), self.model.is_unknown(logits, embedding)


@torch.no_grad()
def make_cheaper(model: Classifier, squares: np.ndarray, merges: bool) -> None:
    """Rounds the model to suit these typical pictures. After this it runs only as a graph."""
    batches = model.normalised(torch.tensor(squares)).split(_BATCH)
    if merges:
        _merge_tokens(model, batches)
    to_eight_bits(model, lambda: list(map(model, batches)))


def _merge_tokens(model: Classifier, batches: Sequence[Tensor]) -> None:
    def mean_features() -> Tensor:
        return torch.cat([torch.cat(model.head.parts(model.outputs(batch)), -1) for batch in batches]).mean(0)

    exact = mean_features() if isinstance(model.head, InstantHead) else None
    for tower in (model.tower, *model.more_towers):
        tower.blocks = MergingStack(tower.blocks, tower.prefix)
    if exact is not None:  # Merged patches vary less, which moves every picture's features the same way.
        head, first, shift = model.head, model.tower, mean_features() - exact
        of_embedding = shift[4 * first.width * len(first.levels) :][: first.output]
        head.centre += shift
        head.bias -= head.name_weight * head.named * (head.text @ of_embedding)


def serialised(graph: Graph, metadata: Mapping[str, str]) -> bytes:
    side = graph.model.preprocessing["framing"]["size"]
    example = torch.zeros((2, side, side, 3), dtype=torch.uint8)  # A batch of one would be taken for a constant.
    with torch.no_grad(), _quietly():
        program = torch.onnx.export(
            graph.eval(),
            (example,),
            input_names=["pixels"],
            output_names=graph.outputs,
            dynamic_shapes=({0: "batch"},),
            opset_version=_OPSET,
            dynamo=True,
            verbose=False,
        )
    # Each node's notes hold a stack trace, with paths of the machine that exported it.
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()
    program.model.metadata_props.update(metadata)
    return program.model_proto.SerializeToString()


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """The exporter warns of its own libraries' deprecations, and logs every pass."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)
