"""From a model's name to its backbone. This is the one place that lists the families."""

import functools

from imaginefsl_jax.backbones import hub
from imaginefsl_jax.backbones.backbone import Backbone, without_text
from imaginefsl_jax.backbones.blueprint import Blueprint, Configs, Unsupported
from imaginefsl_jax.backbones.families import clip, dinov2, siglip, standalone
from imaginefsl_jax.backbones.identity import Identity
from imaginefsl_jax.config import DEFAULT_CLIP
from imaginefsl_jax.devices.precision import Precision, choose_precision
from imaginefsl_jax.errors import UserError

# Each is asked in turn whether the config files are its own. CLIP is last, since it takes weights that have none.
_FAMILIES = (standalone, siglip, dinov2, clip)
_KNOWN_TO_WORK = (DEFAULT_CLIP, "timm/ViT-B-16-SigLIP2", "google/siglip-base-patch16-224", "facebook/dinov2-small")


def load_backbone(
    source: str, precision: str = "auto", revision: str | None = None, *, needs_text: bool = False
) -> Backbone:
    """Loads a Hugging Face id, a folder or a weights file. The last few are shared between callers."""
    check = functools.partial(_blueprint, needs_text=needs_text)
    files = hub.find_checkpoint(str(source), revision, check)
    check(files)
    states = [path.stat() for path in (*files.weight_files(), *files.small_files())]
    return _load(files, choose_precision(precision), tuple((s.st_size, s.st_mtime_ns, s.st_ctime_ns) for s in states))


def load_clip(source: str = DEFAULT_CLIP, precision: str = "auto", revision: str | None = None) -> Backbone:
    """A backbone that has a text tower."""
    return load_backbone(source, precision, revision, needs_text=True)


def load_recorded(identity: Identity, source: str = "", precision: str = "auto", what: str = "The model") -> Backbone:
    """The backbone that a saved model was made with, from where it was then or else from `source`."""
    backbone = load_backbone(source, precision) if source else load_backbone(identity.id, precision, identity.revision)
    return backbone.as_made_for(identity, what)


@functools.lru_cache(maxsize=3)
def _load(files: hub.Checkpoint, precision: Precision, file_states: tuple) -> Backbone:
    return Backbone(files, _blueprint(files), precision)


def _blueprint(files: hub.Checkpoint, needs_text: bool = False) -> Blueprint:
    configs = Configs.beside(files.weights)
    try:
        blueprint = next(filter(None, (family.blueprint(configs) for family in _FAMILIES)), None)
        if blueprint is None:
            raise Unsupported(f"its model_type is {configs.transformers.get('model_type')!r}")
    except Unsupported as cause:
        raise UserError(
            f"{files.source} is not supported: {cause}. CLIP, SigLIP, SigLIP 2 and DINOv2 transformers work, such as "
            f"{', '.join(_KNOWN_TO_WORK)}."
        ) from None
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise UserError(f"The config of {files.source} is damaged ({error!r}). Download it again.") from error
    if needs_text and blueprint.text is None:
        raise without_text(files.source)
    return blueprint
