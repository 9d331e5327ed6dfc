"""The stages in order, for one shard of the classes. One model is in memory at a time."""

import contextlib
import dataclasses
import logging
from collections.abc import Mapping
from typing import Any

from etils import epath
from ml_collections import ConfigDict
from PIL import Image

from imaginefsl_jax.devices.progress import progress_bar
from imaginefsl_jax.disk.files import write_atomic
from imaginefsl_jax.errors import UserError
from imaginefsl_jax.synthesis import rendering
from imaginefsl_jax.synthesis.asking import Asker
from imaginefsl_jax.synthesis.backends import Backend
from imaginefsl_jax.synthesis.concepts import Concept, assign_folders, names_table, read_classes
from imaginefsl_jax.synthesis.draws import digest
from imaginefsl_jax.synthesis.endpoints import ChatEndpoint, ImageEndpoint
from imaginefsl_jax.synthesis.factor_files import gather_descriptions, read_given_factors, shared_factors
from imaginefsl_jax.synthesis.local_models import LocalLanguageModel, LocalPipeline
from imaginefsl_jax.synthesis.presets import Preset, load_preset, preset_for
from imaginefsl_jax.synthesis.replies import Reply
from imaginefsl_jax.synthesis.review import Scorer, review
from imaginefsl_jax.synthesis.stage_files import Lists, read_stamped, write_stamped
from imaginefsl_jax.synthesis.texts import TEXT_STAGES, TextStages
from imaginefsl_jax.synthesis.trials import TriedFirst, tried_for_images, tried_for_text
from imaginefsl_jax.synthesis.verdicts import Rules

logger = logging.getLogger(__name__)

STAGES = (*TEXT_STAGES, "images", "filter")


@dataclasses.dataclass(frozen=True)
class SynthesisPlan:
    """What the settings ask for, read and checked before anything is written or loaded."""

    config: ConfigDict
    classes: Mapping[str, str]
    recipe: Preset
    given: Mapping[str, Lists]
    strong: Asker | None
    small: Asker | None
    generator: Backend[Image.Image]

    @classmethod
    def from_config(cls, config: ConfigDict) -> "SynthesisPlan":
        def asker(key: str, later: TriedFirst | None) -> tuple[Asker, TriedFirst]:
            model = config[key]
            backend: Backend[Reply] = (
                ChatEndpoint(model, key, config.network) if model.url else LocalLanguageModel(model, key, config.local)
            )
            tried = tried_for_text(backend, key, later)
            return Asker(model.model, tried, config.attempts, config.dry_run), tried

        classes, dataset_name = read_classes(config.classes)
        recipe = load_preset(config.preset or preset_for(dataset_name), config.domain)
        given = read_given_factors(config.factors, classes) if config.factors else {}
        generator = tried_for_images(
            ImageEndpoint(config.images, "images", config.network)
            if config.images.url
            else LocalPipeline(config.images, "images", config.local)
        )
        # The models are made last first, since each one's trial goes on to that of the next.
        later: TriedFirst | None = generator if _includes(config, "images") else None
        strong = small = None
        # Sketches and renditions have fixed captions (section B.4).
        asks_for_captions = recipe.style == "photo"
        if asks_for_captions and (config.caption_llm.url or config.caption_llm.model):
            small, tried = asker("caption_llm", later)
            later = tried if _includes(config, "captions") else None
        if config.llm.url or config.llm.model:
            strong, _ = asker("llm", later)
        elif len(given) < len(classes):
            logger.info("With no llm.model, classes get general factors unless a factor file lists their own.")
        if asks_for_captions:
            small = small or strong
        return cls(config, classes, recipe, given, strong, small, generator)

    def includes(self, stage: str) -> bool:
        return _includes(self.config, stage)


def _includes(config: ConfigDict, stage: str) -> bool:
    return STAGES.index(stage) <= STAGES.index(config.until)


class Pipeline:
    """A plan at work in a folder. In a dry run it only reads the folder."""

    def __init__(self, plan: SynthesisPlan, workdir: epath.Path):
        self.plan, self.config, self.workdir = plan, plan.config, workdir
        self.concepts, self._dropped_folders = self._assign_folders()
        self.own = self.concepts[self.config.shard :: self.config.shards]
        counts = {**self.config.counts, "captions": self.config.captions}
        shared = shared_factors(workdir, plan.recipe, save=not self.config.dry_run)
        self.texts = TextStages(
            workdir,
            plan.recipe,
            counts,
            self.config.seed,
            plan.strong,
            plan.small,
            plan.given,
            shared,
            self.config.dry_run,
        )
        self.troubles = self.texts.troubles
        self._agreement: dict[Concept, float] = {}

    def write_texts(self) -> None:
        with contextlib.ExitStack() as models:
            for stage, asker in zip(TEXT_STAGES, (self.plan.strong, self.plan.strong, self.plan.small), strict=True):
                if stage == "captions" and asker is not self.plan.strong:
                    models.close()
                if asker:
                    models.callback(asker.backend.close)
                if self.plan.includes(stage):
                    self.texts.run(stage, self.own)

    def count_missing_images(self) -> int:
        return sum(len(rendering.missing_pictures(self.workdir, c.folder, self._pictures(c))) for c in self._sound())

    def make_images(self) -> None:
        write_atomic(self.workdir / rendering.KEPT / "classnames.txt", names_table(self.concepts))
        dropped = self._dropped_folders[self.config.shard :: self.config.shards]
        outdated = sum(rendering.sort_outdated(self.workdir, folder, []) for folder in dropped)
        outdated += sum(rendering.sort_outdated(self.workdir, c.folder, self._pictures(c)) for c in self._sound())
        if outdated:
            logger.warning("Moved %d pictures that no caption asks for now to %s.", outdated, rendering.OUTDATED)
        generator, keep_size = self.plan.generator, self.config.images.keep_size
        with contextlib.closing(generator), progress_bar("images", self.count_missing_images(), "image") as bar:
            for concept in self._sound():
                missing = rendering.missing_pictures(self.workdir, concept.folder, self._pictures(concept))
                if trouble := rendering.render(self.workdir, missing, generator, keep_size, bar.update):
                    self.troubles[concept] = trouble

    def filter_images(self, scorer: Scorer) -> None:
        rules = Rules(**self.config.filter)
        for concept in self._sound():
            if pictures := self._pictures(concept):
                self._agreement[concept] = review(self.workdir, concept, pictures, scorer, rules)

    def conclude(self) -> tuple[dict[str, Any], bool]:
        """The figures of all finished classes, of any shard, and whether that is every class."""
        keys = ("until", "captions", "views", "clip")
        asked = digest([self.config[key] for key in keys], self.config.filter.to_dict(), dict(self.plan.classes))
        paths = {concept: self.workdir / "records" / f"{concept.folder}.done" for concept in self.concepts}
        for concept in self.own:
            write_stamped(
                paths[concept], {} if concept in self.troubles else {"asked": asked, **self._figures(concept)}
            )
        if self.troubles:
            raise UserError(self._describe_troubles())
        done = {c: record for c, path in paths.items() if (record := read_stamped(path)).get("asked") == asked}
        if complete := len(done) == len(self.concepts):
            gather_descriptions(self.workdir, self.concepts)
            for view in rendering.view_folders(self.workdir / rendering.KEPT):
                rendering.remove_if_empty(view)
        results: dict[str, Any] = {"classes": len(done), "classes_left": len(self.concepts) - len(done)}
        results |= {key: sum(record[key] for record in done.values()) for key in ("captions", "images", "set_aside")}
        if rates := {c.label: record["agreement"] for c, record in done.items() if record["agreement"] is not None}:
            results |= {"agreement": round(sum(rates.values()) / len(rates), 1), "agreement_by_class": rates}
        return results, complete

    def _assign_folders(self) -> tuple[list[Concept], list[str]]:
        """The classes, and the folders of classes that have left the list. A class keeps its folder for good."""
        path = self.workdir / "records" / "folders"
        earlier = read_stamped(path).get("folders", {})
        folders = assign_folders(list(self.plan.classes), earlier)
        if folders != earlier and not self.config.dry_run:
            write_stamped(path, {"folders": folders})
        concepts = [Concept(label, name, folders[label]) for label, name in self.plan.classes.items()]
        return concepts, [folder for label, folder in folders.items() if label not in self.plan.classes]

    def _sound(self) -> list[Concept]:
        return [concept for concept in self.own if concept not in self.troubles]

    def _pictures(self, concept: Concept) -> list[rendering.RenderRequest]:
        look = [self.config.images[key] for key in ("model", "size", "steps", "options")]
        return rendering.plan_pictures(concept, self.texts.captions(concept), self.config.views, self.config.seed, look)

    def _figures(self, concept: Concept) -> dict[str, Any]:
        return {
            "captions": len(self.texts.captions(concept)) if self.plan.includes("captions") else 0,
            "images": len(rendering.stored_paths(self.workdir / rendering.KEPT, concept.folder)),
            "set_aside": len(rendering.stored_paths(self.workdir / rendering.SET_ASIDE, concept.folder)),
            "agreement": self._agreement.get(concept),
        }

    def _describe_troubles(self) -> str:
        lines = [f"  {concept.label!r}: {trouble}" for concept, trouble in self.troubles.items()]
        return "\n".join(
            [
                f"{len(lines)} of {len(self.own)} classes are not finished:",
                *lines,
                "All else is saved. Run the command again to try what is missing, or first write those lists or "
                f"reword those captions in the class's file in {self.workdir}.",
            ]
        )
