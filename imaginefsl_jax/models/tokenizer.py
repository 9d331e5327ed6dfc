"""Text to CLIP's token ids, as OpenAI's tokenizer does it."""

import html
from collections.abc import Sequence
from pathlib import Path

import numpy as np


class Tokenizer:
    def __init__(self, folder: Path, context: int) -> None:
        if (folder / "tokenizer.json").exists():
            # The library that transformers wraps, which imports in a hundredth of the time.
            import tokenizers

            self._backend = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
        else:
            from transformers import CLIPTokenizer

            self._backend = CLIPTokenizer.from_pretrained(folder).backend_tokenizer
        self._backend.enable_truncation(context)
        self._backend.no_padding()
        # A class name that spells out the end token is still only text.
        self._backend.encode_special_tokens = True
        self._context = context

    def __call__(self, texts: Sequence[str]) -> np.ndarray:
        """Ids padded with zeros to the context length. A text that is too long keeps its end token."""
        import ftfy

        cleaned = [" ".join(html.unescape(html.unescape(ftfy.fix_text(text))).split()).lower() for text in texts]
        ids = np.zeros((len(texts), self._context), np.int32)
        for row, encoding in zip(ids, self._backend.encode_batch(cleaned), strict=True):
            row[: len(encoding.ids)] = encoding.ids
        return ids
