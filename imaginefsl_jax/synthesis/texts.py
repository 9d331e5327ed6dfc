"""The text stages: factors and descriptions, exemplary captions, then many captions (sections B.1 to B.3)."""

import collections
import dataclasses
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence

from etils import epath

from imaginefsl_jax.devices.progress import progress_bar
from imaginefsl_jax.errors import UserError
from imaginefsl_jax.synthesis import wording
from imaginefsl_jax.synthesis.asking import Asker, Question
from imaginefsl_jax.synthesis.concepts import Concept
from imaginefsl_jax.synthesis.draws import choose, digest
from imaginefsl_jax.synthesis.presets import CLASS_FACTORS, CLASS_LISTS, PHOTO_PATTERNS, Preset
from imaginefsl_jax.synthesis.replies import Reply, distinct, gist, parse_caption, parse_list, parse_sentences
from imaginefsl_jax.synthesis.stage_files import Lists, StageFile

TEXT_STAGES = ("factors", "examples", "captions")
PLACEHOLDER = "<caption>"  # in a dry run
_EXAMPLES_IN_CONTEXT = 3
_REDRAWS = 8
# Classes whose questions go out together: enough to fill a server or a batch, few enough to hold in memory.
_GROUP = 16


@dataclasses.dataclass(frozen=True)
class Task:
    """How to make one list of a stage file. It is begun only when the file's own list cannot be kept."""

    key: str
    inputs: object
    begin: Callable[[], Sequence[Question | str]]


@dataclasses.dataclass
class TextStages:
    """Runs the text stages for some classes, and holds what they made and what went wrong."""

    workdir: epath.Path
    recipe: Preset
    counts: Mapping[str, int]  # of attributes, backgrounds, descriptions, examples and captions
    seed: int
    strong: Asker | None
    small: Asker | None
    given: Mapping[str, Lists]  # the user's factor file, by class label
    shared: Lists
    dry_run: bool = False

    def __post_init__(self) -> None:
        self.lists: dict[str, dict[Concept, Lists]] = {stage: {} for stage in TEXT_STAGES}
        self.troubles: dict[Concept, str] = {}
        self.calls: collections.Counter[str] = collections.Counter()
        self.sample_prompts: dict[str, str] = {}

    def run(self, stage: str, concepts: Sequence[Concept]) -> None:
        """Brings one stage's files up to date. A class that fails is left out from then on; the others go on."""
        concepts = [concept for concept in concepts if concept not in self.troubles]
        with progress_bar(stage, len(concepts), "class") as progress:
            for start in range(0, len(concepts), _GROUP):
                self._run_group(stage, concepts[start : start + _GROUP])
                progress.update(len(concepts[start : start + _GROUP]))

    def captions(self, concept: Concept) -> list[str]:
        lists = self.lists["captions"][concept]
        return [caption for pattern in self.recipe.shares for caption in lists[pattern]]

    def _run_group(self, stage: str, concepts: Sequence[Concept]) -> None:
        plan, asker, keys = {
            "factors": (self._factor_tasks, self.strong, CLASS_LISTS),
            "examples": (self._example_tasks, self.strong, tuple(PHOTO_PATTERNS)),
            "captions": (self._caption_tasks, self.small, tuple(PHOTO_PATTERNS)),
        }[stage]
        files = {concept: StageFile(self.workdir / stage / f"{concept.folder}.json", keys) for concept in concepts}
        begun = []
        for concept, file in files.items():
            for task in plan(concept):
                inputs = digest(task.inputs, self.seed, self._subject(concept), asker and asker.model)
                if not file.keeps(task.key, inputs):
                    begun.append((concept, task.key, inputs, task.begin()))

        questions = [part for *_, parts in begun for part in parts if isinstance(part, Question)]
        if asker:
            asker.settle(questions)
        self.calls[stage] += sum(question.calls for question in questions)

        for concept, key, inputs, parts in begun:
            asked = [part for part in parts if isinstance(part, Question)]
            if asked:
                self.sample_prompts.setdefault(f"{stage}: {key}", asked[0].prompt)
            if failed := next((question for question in asked if question.answer is None), None):
                self.troubles.setdefault(concept, f"{stage}, {key}: {failed.trouble}")
            else:
                answers = (part.answer or [] if isinstance(part, Question) else [part] for part in parts)
                files[concept].put(key, inputs, [value for answer in answers for value in answer])
        for concept, file in files.items():
            self.lists[stage][concept] = file.lists
            if not self.dry_run:
                file.save()

    def _factor_tasks(self, concept: Concept) -> Iterator[Task]:
        for key in CLASS_LISTS:
            given, count = self.given.get(concept.label, {}).get(key), self.counts[key]
            if key in CLASS_FACTORS and key not in self.recipe.factors:
                continue
            if not given and self.strong and count:
                yield Task(key, count, functools.partial(self._ask_for_list, concept, key))
            else:
                values = given or self.recipe.defaults.get(key, [])
                yield Task(key, values, values.copy)

    def _example_tasks(self, concept: Concept) -> Iterator[Task]:
        for pattern, count in self._caption_counts.items():
            if self.small and count:
                pools = self._pools(concept, pattern)
                begin = functools.partial(self._begin_examples, concept, pattern, pools)
                yield Task(pattern, (pools, self.counts["examples"]), begin)

    def _caption_tasks(self, concept: Concept) -> Iterator[Task]:
        for pattern, count in self._caption_counts.items():
            pools, examples = self._pools(concept, pattern), self.lists["examples"][concept].get(pattern, [])
            begin = functools.partial(self._begin_captions, concept, pattern, pools, examples)
            yield Task(pattern, (pools, examples, count), begin)

    def _ask_for_list(self, concept: Concept, key: str) -> list[Question]:
        count = self.counts[key]
        found: list[str] = []

        def read(reply: Reply) -> list[str] | None:
            # Short lists add up over the attempts, and half of the number is variety enough not to pay again.
            new = parse_sentences(reply, concept.name) if key == "descriptions" else parse_list(reply)
            found[:] = distinct(found + new)
            return found[:count] if 2 * len(found) >= count else None

        prompt = wording.list_prompt(key, self._subject(concept), count)
        placeholder = [f"<{key[:-1]} {number + 1}>" for number in range(count)]
        return [Question(prompt, (self.seed, concept.label, key), self._replies(concept), read, placeholder)]

    def _begin_examples(self, concept: Concept, pattern: str, pools: Lists) -> list[Question | str]:
        parts: list[Question | str] = []
        seen: set[str] = set()
        for purpose, factors in self._draws(concept, "examples", pattern, pools, self.counts["examples"]):
            prefix = wording.ingredients(factors) + wording.ARROW
            if self.strong:
                prompt = wording.example_prompt(self._subject(concept), factors)
                parts.append(self._ask_for_caption(concept, prompt, purpose, factors, seen, prefix))
            else:
                parts.append(prefix + wording.compose(self.recipe.style, pattern, self._subject(concept), factors))
        return parts

    def _begin_captions(
        self, concept: Concept, pattern: str, pools: Lists, examples: list[str]
    ) -> list[Question | str]:
        parts: list[Question | str] = []
        # A copy of an example is no new caption.
        seen = {gist(example.rpartition(wording.ARROW)[2]) for example in examples}
        for purpose, factors in self._draws(concept, "captions", pattern, pools, self._caption_counts[pattern]):
            if self.small:
                shown = choose(examples, _EXAMPLES_IN_CONTEXT, purpose)
                prompt = wording.caption_prompt(self._subject(concept), factors, shown)
                parts.append(self._ask_for_caption(concept, prompt, purpose, factors, seen))
            else:
                parts.append(wording.compose(self.recipe.style, pattern, self._subject(concept), factors))
        return parts

    def _ask_for_caption(
        self,
        concept: Concept,
        prompt: str,
        purpose: tuple[object, ...],
        factors: Mapping[str, str],
        seen: set[str],
        prefix: str = "",
    ) -> Question:
        def read(reply: Reply) -> list[str] | None:
            caption = parse_caption(reply, concept.name, factors.values())
            if caption is None or gist(caption) in seen:
                return None
            seen.add(gist(caption))
            return [prefix + caption]

        return Question(prompt, purpose, self._replies(concept), read, [prefix + PLACEHOLDER])

    def _draws(
        self, concept: Concept, stage: str, pattern: str, pools: Lists, count: int
    ) -> Iterator[tuple[tuple[object, ...], dict[str, str]]]:
        """Random factors for each caption, drawn again a few times if an earlier caption has the same."""
        taken = set()
        for number in range(count):
            purpose = (self.seed, concept.label, stage, pattern, number)
            for redraw in range(_REDRAWS):
                phrases = tuple(choose(pool, 1, purpose, kind, redraw)[0] for kind, pool in pools.items())
                if phrases not in taken:
                    break
            taken.add(phrases)
            yield purpose, dict(zip(pools, phrases, strict=True))

    def _pools(self, concept: Concept, pattern: str) -> Lists:
        lists = {**self.shared, **self.lists["factors"][concept]}
        for kind in self.recipe.factors_of(pattern):
            if not lists[kind]:
                file = f"factors/{concept.folder}.json" if kind in CLASS_FACTORS else "shared_factors.json"
                raise UserError(f"{self.workdir / file} has no {kind}. Add some, or delete the empty list.")
        return {kind: lists[kind] for kind in self.recipe.factors_of(pattern)}

    @functools.cached_property
    def _caption_counts(self) -> dict[str, int]:
        return self.recipe.counts(self.counts["captions"])

    def _subject(self, concept: Concept) -> str:
        return wording.subject(concept.name, self.recipe.domain)

    def _replies(self, concept: Concept) -> epath.Path:
        return self.workdir / "replies" / concept.folder
