"""Reads what a language model wrote. A reply is data: nothing in it is evaluated."""

import dataclasses
import re
from collections.abc import Iterable

from imaginefsl_jax.errors import require

# The CLIP text towers in Stable Diffusion read 77 tokens.
MAX_WORDS = 55
# Far more than any answer needs; it bounds the work spent on a model that ran on.
_MAX_CHARACTERS = 20_000

_REFUSAL = re.compile(
    r"\b(i['’]?m (sorry|afraid|unable|not able)|i am (sorry|afraid|unable|not able)|i apologi[sz]e|as an ai\b"
    r"|i (can['’]?t|cannot|can not|won['’]t|don['’]t have|do not have))|^sorry,",
    re.IGNORECASE,
)
_ARRAY_START = re.compile(r"\[\s*[\"'“{]")
_BULLET = re.compile(r"\s*(?:[-*•]|\d{1,3}[.)])\s+(.*)")
_LEAD_IN = re.compile(r"^(?:sure|certainly|okay|here|(?:\w+ )?caption|answer)\b[^:\"]{0,80}:\s*", re.IGNORECASE)
_CHATTER = re.compile(r"(sure|certainly|okay|of course|here is|here's|let me know|i hope|note:)(?!\w)", re.IGNORECASE)
_ECHO = re.compile(r"\b(attribute|viewpoint):", re.IGNORECASE)
_SENTENCE_END = re.compile(r"[.!?](?=\s|$)")
_WORD = re.compile(r"\w{3,}")
_FILLER = frozenset({"the", "and", "with", "from", "its", "for"})


@dataclasses.dataclass(frozen=True)
class Reply:
    """A model's text, and whether it stopped at the token limit."""

    text: str
    cut_off: bool = False


def gist(phrase: str) -> str:
    """What a phrase shares with its repeats: all but case and a final full stop."""
    return phrase.casefold().rstrip(".")


def distinct(phrases: Iterable[str]) -> list[str]:
    first: dict[str, str] = {}
    for phrase in phrases:
        first.setdefault(gist(phrase), phrase)
    return list(first.values())


def parse_list(reply: Reply) -> list[str]:
    """The complete, distinct items of a JSON or Python array, or of a list with bullets or numbers."""
    text = without_thoughts(reply)
    items = max(_array_items(text), _bullet_items(text, reply.cut_off), key=len)
    phrases = (_tidy(item).strip('",') for item in items)
    return distinct(p for p in phrases if any(map(str.isalpha, p)) and _fits(p) and not _REFUSAL.search(p))


def parse_sentences(reply: Reply, name: str) -> list[str]:
    """The items of a list or, since small models answer in prose, the whole sentences that mention the class."""
    if items := parse_list(reply):
        return items
    lines = (_unwrap(_tidy(line)) for line in without_thoughts(reply).splitlines())
    sentences = (sentence for line in lines for sentence in re.split(r"(?<=[.!?]) ", line) if sentence.endswith("."))
    relevant = (s for s in sentences if _words(name) & _words(s) and len(s.split()) > 5 and _fits(s))
    return distinct(s for s in relevant if not (_REFUSAL.search(s) or _CHATTER.match(s) or "JSON" in s))


def parse_caption(reply: Reply, name: str, phrases: Iterable[str]) -> str | None:
    """The first line that is a caption about the class or its factors. It always names the class."""
    topic = _words(" ".join([name, *phrases]))
    lines = without_thoughts(reply).splitlines()
    for number, raw in enumerate(lines, 1):
        line = _tidy(raw.rpartition("=>")[2])
        if _REFUSAL.search(line) and not _REFUSAL.search(name):
            return None
        line = _unwrap(line)
        if line.endswith(":") or _CHATTER.match(line) or _ECHO.search(line):
            continue
        caption = _whole_sentences(line, unfinished=reply.cut_off and number == len(lines))
        words = caption.casefold().split()
        if len(words) >= 4 and len(set(words)) > len(words) / 2 and topic & _words(caption):
            # Small models often write "it" or "the bird", from which no generator could draw the class.
            named = re.search(rf"(?<!\w){re.escape(name)}(e?s)?(?!\w)", caption, re.IGNORECASE)
            return caption if named else f"{name}: {caption}"
    return None


def without_thoughts(reply: Reply) -> str:
    """What follows the thoughts of a reasoning model."""
    return reply.text.rpartition("</think>")[2].partition("<think>")[0].strip()[:_MAX_CHARACTERS]


def _array_items(text: str) -> list[str]:
    start = _ARRAY_START.search(text)
    if not start:
        return []
    end = re.search(r"[\"'”},]\s*\]", text[start.start() :])
    array = text[start.start() :][: end.end() if end else None]
    try:
        items = require("json_repair", "synthesis").loads(array)
    except (ValueError, RecursionError):
        return []
    if not isinstance(items, list):
        return []
    if not end and not array.rstrip("`, \n").endswith(('"', "'")):
        items = items[:-1]
    # Some models answer with objects such as {"feature": ..., "why": ...}.
    values = (next((v for v in i.values() if isinstance(v, str)), None) if isinstance(i, dict) else i for i in items)
    return [value for value in values if isinstance(value, str)]


def _bullet_items(text: str, cut_off: bool) -> list[str]:
    lines = text.splitlines()[: -1 if cut_off else None]
    return [match[1] for match in map(_BULLET.match, lines) if match and not _tidy(match[1]).endswith(":")]


def _unwrap(line: str) -> str:
    """A line without its bullet, its lead-in, or the quotes and JSON around it."""
    bullet = _BULLET.match(line)
    line = _LEAD_IN.sub("", bullet[1] if bullet else line)
    quoted = re.fullmatch(r"[\[{ ]*(?:\"\w+\": ?)?[\"“](.*?)[\"”][\]}., ]*", line)
    return quoted[1] if quoted else line.lstrip('"“')


def _whole_sentences(line: str, unfinished: bool) -> str:
    """The line, or as many of its sentences as are complete and fit."""
    if _fits(line) and not unfinished:
        return line
    head = " ".join(line.split()[:MAX_WORDS])
    return head[: max((match.end() for match in _SENTENCE_END.finditer(head)), default=0)]


def _tidy(text: str) -> str:
    printable = "".join(c if c.isprintable() else " " for c in text.replace("**", "").replace("`", ""))
    return " ".join(printable.split())


def _fits(text: str) -> bool:
    return len(text.split()) <= MAX_WORDS


def _words(text: str) -> set[str]:
    return {word.removesuffix("s") for word in _WORD.findall(text.casefold()) if word not in _FILLER}
