"""Puts questions to a language model, keeps every reply, and asks again when one is unusable."""

import dataclasses
import functools
from collections.abc import Callable, Sequence

from etils import epath

from imaginefsl_jax.synthesis.backends import Backend, Request
from imaginefsl_jax.synthesis.draws import digest, seed_for
from imaginefsl_jax.synthesis.replies import Reply
from imaginefsl_jax.synthesis.stage_files import read_stamped, write_stamped
from imaginefsl_jax.synthesis.wording import reworded


@dataclasses.dataclass(eq=False)
class Question:
    """One prompt, and what became of it."""

    prompt: str
    purpose: tuple[object, ...]  # decides the seed
    folder: epath.Path  # where its replies are kept
    read: Callable[[Reply], list[str] | None]  # None rejects the reply
    placeholder: list[str]  # the answer in a dry run
    answer: list[str] | None = None
    trouble: str = ""
    calls: int = 0


@dataclasses.dataclass(frozen=True)
class Asker:
    model: str
    backend: Backend[Reply]
    attempts: int
    dry_run: bool = False

    def settle(self, questions: Sequence[Question]) -> None:
        """Gives each question its `answer` or its `trouble`.

        Saved replies are read first and cost no attempt, so a second run goes on to new seeds. Replies are judged in
        the order of the questions, whatever order they arrived in.
        """
        attempt = 0
        while questions:
            missing = [q for q in questions if q.calls < self.attempts and not self._path(q, attempt).exists()]
            for question in missing:
                question.calls += 1
                if self.dry_run:
                    question.answer = question.placeholder
            if not self.dry_run:
                requests = [self._request(question, attempt) for question in missing]
                failures = self.backend.generate(requests, functools.partial(self._save, missing, attempt))
                for position, reason in failures.items():
                    missing[position].trouble = reason
            questions = [question for question in questions if self._rejects_reply(question, attempt)]
            attempt += 1

    def _rejects_reply(self, question: Question, attempt: int) -> bool:
        saved = read_stamped(self._path(question, attempt))
        if not saved:
            return False
        reply = Reply(saved["reply"], saved["cut_off"])
        question.answer = question.read(reply)
        if question.answer is None:
            state = "cut off at max_tokens" if reply.cut_off else "unusable or repeated"
            question.trouble = f"the last of {attempt + 1} replies was {state}: {reply.text[:120]!r}"
        return question.answer is None

    def _save(self, questions: Sequence[Question], attempt: int, position: int, reply: Reply) -> None:
        question = questions[position]
        # JSON can carry half of a surrogate pair, which UTF-8 cannot.
        text = reply.text.encode(errors="replace").decode()
        record = {
            "model": self.model,
            "prompt": self._request(question, attempt).prompt,
            "reply": text,
            "cut_off": reply.cut_off,
        }
        write_stamped(self._path(question, attempt), record)

    def _request(self, question: Question, attempt: int) -> Request:
        return Request(reworded(question.prompt, attempt), seed_for(*question.purpose, attempt))

    def _path(self, question: Question, attempt: int) -> epath.Path:
        return question.folder / f"{digest(self.model, question.prompt, question.purpose, attempt)}.json"
