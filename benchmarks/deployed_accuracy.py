"""What a cheaper ONNX graph costs `instant` in accuracy, over the draws of `benchmarks.accuracy`.

    python -m benchmarks.deployed_accuracy FOLDER_OF_SETS SET [SET ...] [--speed fast]

The classifiers are solved on exact features, as for a user. For each set one graph, rounded to suit its training
pictures, stops at the features, so that every draw can be scored on them.
"""

import argparse
import collections
import json
from pathlib import Path

import numpy as np
import onnxruntime
import torch

from benchmarks.accuracy import accuracy
from benchmarks.stored_features import Pictures, Solved, open_stored
from imaginefsl_jax.convert import onnx_graph
from imaginefsl_jax.evaluation.encoder import open_encoder
from imaginefsl_jax.image_set import ImageSet
from imaginefsl_jax.inputs.datasets import open_dataset
from imaginefsl_jax.methods.instant.head import Instant
from imaginefsl_jax.methods.predictor import Predictor
from imaginefsl_jax.workflows.export.as_onnx import TYPICAL, squares_of, torch_model


class FeatureGraph(onnx_graph.Graph):
    outputs = ("features",)

    def forward(self, pixels: torch.Tensor) -> tuple[torch.Tensor, ...]:
        parts = self.model.head.parts(self.model.outputs(self.model.normalised(pixels)))
        return (torch.cat(parts, -1) - self.model.head.centre,)  # It starts at zero, so it holds the correction alone.


def cheaper_features(typical: ImageSet, images: ImageSet, speed: str) -> np.ndarray:
    encoder = open_encoder("", precision="float32")
    predictor = Predictor(Instant.outline(encoder, 2), encoder.about("ab", "ab"), encoder)
    model = torch_model(predictor, predictor.stored(), 0)
    onnx_graph.make_cheaper(model, squares_of(predictor, typical.spread(TYPICAL))[1], speed == "fast")
    session = onnxruntime.InferenceSession(onnx_graph.serialised(FeatureGraph(model), {}))
    return np.concatenate([session.run(None, {"pixels": x[None]})[0] for x in squares_of(predictor, images)[1]])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("sets", nargs="+")
    parser.add_argument("--speed", choices=("int8", "fast"), default="fast")
    parser.add_argument("--features", type=Path, default=Path("runs/features"))
    parser.add_argument("--draws", type=int, default=10)
    arguments = parser.parse_args()
    for name in arguments.sets:
        data = open_stored(arguments.folder / name, arguments.features / f"{name}.npz")
        if not (file := arguments.features / f"{name}_{arguments.speed}.npy").exists():
            np.save(file, cheaper_features(data.images, open_dataset(arguments.folder / name).test, arguments.speed))
        tests = data.test, Pictures(np.load(file), data.test.thumbnails, data.test.labels)
        figures = collections.defaultdict(list)
        for count in (1, 4, 16):
            for seed in range(arguments.draws):
                model = Solved(data, data.train[data.shots(count, seed)])
                exact, cheaper = (model.classes[model.logits(test).argmax(1)] for test in tests)
                figures[f"gain at {count} shots"].append(accuracy(cheaper, data.test) - accuracy(exact, data.test))
                figures["same label"].append(100 * np.mean(exact == cheaper))
        print(json.dumps({"set": name} | {key: round(np.mean(all_), 2) for key, all_ in figures.items()}), flush=True)


if __name__ == "__main__":
    main()
