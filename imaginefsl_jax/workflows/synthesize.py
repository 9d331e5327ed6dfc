"""From class names to a generated training set, or to a forecast of what that would take."""

import contextlib
import functools
import os
import re
import sys
import tempfile
from collections.abc import Iterator, Sequence
from typing import Any

import filelock
import numpy as np
from etils import epath
from ml_collections import ConfigDict

from imaginefsl_jax.disk.files import is_remote
from imaginefsl_jax.errors import UserError, check_choice
from imaginefsl_jax.evaluation.encoder import Encoder, open_encoder
from imaginefsl_jax.image_set import ImageSet
from imaginefsl_jax.inputs import storage
from imaginefsl_jax.inputs.prompts import class_prompts, read_templates
from imaginefsl_jax.inputs.sources import FileSource
from imaginefsl_jax.synthesis.concepts import Concept
from imaginefsl_jax.synthesis.draws import digest
from imaginefsl_jax.synthesis.pipeline import STAGES, Pipeline, SynthesisPlan
from imaginefsl_jax.synthesis.rendering import KEPT, view_folders
from imaginefsl_jax.synthesis.texts import PLACEHOLDER
from imaginefsl_jax.synthesis.wording import subject
from imaginefsl_jax.workflows.workdir import open_run

_MODELS = ("llm", "caption_llm", "images")
# These say how much to make and how to get it, so they may change between calls on one workdir.
_FREE = (
    *("dry_run", "until", "captions", "views", "attempts", "shard", "shards", "network", "local", "clip", "filter"),
    *(f"{model}.{key}" for model in _MODELS for key in ("url", "key_variable", "batch_size")),
    *(f"{model}.{key}" for model in _MODELS[:2] for key in ("temperature", "max_tokens", "options")),
)


def run(config: ConfigDict, workdir: str | None) -> dict[str, Any]:
    _check(config)
    plan = SynthesisPlan.from_config(config)
    if config.dry_run:
        return _forecast(plan, workdir)
    with open_run(config, workdir, free=_free_settings(workdir), exclusive=config.shards == 1, editable=True) as job:
        job.reserve(KEPT)  # Before anything is paid for.
        with _shard_lock(job.path, config):
            # A finished run is gone through again, because its files may have been edited since.
            (job.path / "results.json").unlink(missing_ok=True)
            pipeline = Pipeline(plan, job.path)
            pipeline.write_texts()
            if plan.includes("images"):
                pipeline.make_images()
            if plan.includes("filter"):
                pipeline.filter_images(ClipScorer(config.clip, pipeline.concepts, plan.recipe.domain))
            results, complete = pipeline.conclude()
        return job.finish(results) if complete else results | {"workdir": os.fspath(job.path)}


class ClipScorer:
    """Loads CLIP only when there is something to score, by when the generator has left the GPU."""

    def __init__(self, clip: str, concepts: Sequence[Concept], domain: str = ""):
        self.concepts, self._source = concepts, clip
        self._subjects = [subject(concept.name, domain) for concept in concepts]
        self.identity = digest(clip, self._subjects)

    @functools.cached_property
    def _encoder(self) -> Encoder:
        # The filter keeps its own scores, so the pictures' features would only fill the cache.
        return open_encoder(self._source, cache=False).framed("centre")

    @functools.cached_property
    def class_features(self) -> np.ndarray:
        return self._encoder.embed_prompts(class_prompts(self._subjects, read_templates("ensemble")))

    def image_features(self, paths: Sequence[epath.Path]) -> np.ndarray:
        source = FileSource("", [os.fspath(path) for path in paths])
        return self._encoder.embed_images(ImageSet.from_source(source, [0] * len(paths), ["generated"]))


def _forecast(plan: SynthesisPlan, workdir: str | None) -> dict[str, Any]:
    """Goes through the stages with placeholders for the missing replies. Nothing is written, loaded or sent."""
    with tempfile.TemporaryDirectory() as empty:
        pipeline = Pipeline(plan, epath.Path(storage.location(workdir) if workdir else empty))
        pipeline.write_texts()
        images = pipeline.count_missing_images() if plan.includes("images") else 0
    sections = [f"--- Prompt for {title}\n{prompt}" for title, prompt in pipeline.texts.sample_prompts.items()]
    for concept, lists in list(pipeline.texts.lists["captions"].items())[:3]:
        if captions := [caption for pattern in lists.values() for caption in pattern[:1] if caption != PLACEHOLDER]:
            sections.append("\n".join([f"--- Captions of {concept.label}, as prompts for the image model", *captions]))
    scope = f"what {workdir} still lacks" if workdir else "a new workdir"
    sections.append(f"Dry run: the counts are for {scope}. An unusable reply is asked for again, which adds a call.")
    encoding = sys.stdout.encoding or "utf-8"
    print("\n\n".join(sections).encode(encoding, "backslashreplace").decode(encoding))
    calls = {f"calls_for_{stage}": count for stage, count in pipeline.texts.calls.items()}
    return {"classes": len(pipeline.own), **calls, "llm_calls": sum(calls.values()), "images": images}


def _check(config: ConfigDict) -> None:
    check_choice("stage", config.until, STAGES)
    if not 0 <= config.shard < config.shards:
        raise UserError(f"shard counts from 0 and must be below shards ({config.shards}), but is {config.shard}.")
    for model in _MODELS:
        # The value is not quoted: it may be the key itself, which would go into config.json.
        if not re.fullmatch(r"([A-Z_][A-Z0-9_]*)?", config[model].key_variable):
            raise UserError(f"{model}.key_variable takes the name of an environment variable, such as MY_API_KEY.")


def _free_settings(workdir: str | None) -> list[str]:
    """Until a model has made something in a named workdir, its settings can still be chosen or corrected."""
    free = list(_FREE)
    path = epath.Path(storage.location(workdir or ""))
    if workdir and not view_folders(path / KEPT):
        free.append("images")
        if not (path / "replies").exists():
            free += ["llm", "caption_llm", "counts", "preset", "domain", "factors"]
    return free


@contextlib.contextmanager
def _shard_lock(workdir: epath.Path, config: ConfigDict) -> Iterator[None]:
    """Two processes on one shard would pay for everything twice."""
    with contextlib.ExitStack() as stack:
        if config.shards > 1 and not is_remote(workdir):
            try:
                stack.enter_context(filelock.FileLock(os.fspath(workdir / f".lock-{config.shard}"), blocking=False))
            except filelock.Timeout:
                raise UserError(
                    f"Shard {config.shard} is already running in {workdir}. Choose another shard."
                ) from None
        yield
