"""`format=standalone`: a model folder that holds its image towers, and so opens with no network and no cache."""

from functools import partial

from ml_collections import ConfigDict

from imaginefsl_jax.backbones.families import standalone
from imaginefsl_jax.disk.files import write_json
from imaginefsl_jax.errors import UserError
from imaginefsl_jax.models.model_store import StoredModel, save_model, tower_folders
from imaginefsl_jax.workflows.export.parts import Files, restored, write_safetensors
from imaginefsl_jax.workflows.ownership import MODEL


def standalone_files(stored: StoredModel, config: ConfigDict) -> Files:
    predictor = restored(stored, config)
    if hasattr(predictor.model, "text_tower"):
        raise UserError(f"A {stored.kind} model is loaded with its text tower, which a standalone folder leaves out.")
    backbones = predictor.encoder.backbones if predictor.encoder else ()
    files: Files = {}
    for name, backbone in zip(tower_folders(stored.about), backbones, strict=True):
        tensors = backbone.image_arrays()
        files[f"{MODEL}/{name}/model.safetensors"] = partial(write_safetensors, tensors=tensors)
        files[f"{MODEL}/{name}/config.json"] = partial(write_json, value=standalone.config_of(backbone, tensors))
    # The two are written together, and last, so the folder is no model until it is whole.
    for name in ("weights.safetensors", "model.json"):
        files[f"{MODEL}/{name}"] = lambda path: save_model(path.parent, stored, standalone=True)
    return files
