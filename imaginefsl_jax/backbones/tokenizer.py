"""Text to token ids, cleaned as the model's makers clean it."""

import html
import string
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from imaginefsl_jax.errors import UserError

FILES = ("tokenizer.json", "merges.txt")  # Either holds a tokenizer.
Cleaning = Callable[[str], str]


def lower_case(text: str) -> str:
    import ftfy

    return " ".join(html.unescape(html.unescape(ftfy.fix_text(text))).split()).lower()


def without_punctuation(text: str) -> str:
    return " ".join(lower_case(text).replace("_", " ").translate(str.maketrans("", "", string.punctuation)).split())


class Tokenizer:
    def __init__(self, folder: Path, context: int, clean: Cleaning = lower_case, pads_with_end_token: str = "") -> None:
        """Rows are filled with the id 0, unless the end token is `pads_with_end_token`."""
        try:
            if (folder / "tokenizer.json").exists():
                # The library that transformers wraps, which imports in a hundredth of the time.
                import tokenizers

                self._backend = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
            else:
                from transformers import CLIPTokenizer

                self._backend = CLIPTokenizer.from_pretrained(folder).backend_tokenizer
        except Exception as error:  # The tokenizers library raises no narrower kind.
            raise UserError(f"The tokenizer in {folder} is damaged ({error}). Download it again.") from error
        self._backend.enable_truncation(context)
        self._backend.no_padding()
        # A class name that spells out the end token is still only text.
        self._backend.encode_special_tokens = True
        self._context, self._clean = context, clean
        empty = self._backend.encode("")
        self._end = empty.ids[-1] if empty.ids else 0
        self._padding = self._end if empty.tokens[-1:] == [pads_with_end_token] else 0

    def __call__(self, texts: Sequence[str]) -> np.ndarray:
        """Ids padded to the context length. A text that is too long is cut, and keeps its end token."""
        ids = np.full((len(texts), self._context), self._padding, np.int32)
        for row, encoding in zip(ids, self._backend.encode_batch(list(map(self._clean, texts))), strict=True):
            row[: len(encoding.ids)] = encoding.ids
        return ids

    def ends_with_highest_id(self) -> bool:
        return self._end == self._backend.get_vocab_size() - 1
