"""Labels pictures with a saved model, into predictions.csv.

    python main.py --config=configs/predict.py --config.model=RUN --config.images="new/*.jpg"

images is a file, a folder or a glob. Set clip only if the model's CLIP weights have moved.
"""

from ml_collections import ConfigDict

from imaginefsl_jax.config import settings


def get_config() -> ConfigDict:
    return settings("predict", model="", images="", clip="", precision="auto")
