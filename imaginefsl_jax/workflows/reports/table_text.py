"""A table's rows as Markdown, with a caption that tells whether the paper's figures are comparable."""

from collections.abc import Mapping, Sequence
from typing import Any

from imaginefsl_jax.inputs.listing import counted

K_SHOTS, BASE_TO_NEW = "K shots", "base to new"
_EXTRAS = {"pretrained": "pretraining", "generated_pictures": "generated pictures", "search": "a search"}


def table_text(rows: Sequence[Mapping[str, Any]], shots: Sequence[int], protocol: Mapping[str, Any]) -> str:
    tested = "base test pictures" if protocol["name"] == BASE_TO_NEW else "test pictures"
    lines = [["set", tested, "zero-shot", *(f"{k}-shot" for k in shots), "seconds a run"]]
    for row in rows:
        counts = " to ".join(dict.fromkeys(f"{n:,}" for n in row["test_pictures"][:1] + row["test_pictures"][-1:]))
        zero_shot = "" if row["zero_shot"] is None else f"{row['zero_shot']:.1f}"
        cells = map(_cell, row["shots"].values())
        lines.append(
            [row["set"], counts + _paper(row["paper_test_pictures"]), zero_shot, *cells, f"{row['seconds']:.0f}"]
        )
    widths = [max(len(line[column]) for line in lines) for column in range(len(lines[0]))]
    lines.insert(1, ["-" * width for width in widths])
    table = "".join("| " + " | ".join(map(str.ljust, line, widths)) + " |\n" for line in lines)
    return f"{table}\n{_caption(rows, protocol)}\n"


def _cell(value: Mapping[str, Any]) -> str:
    spread = "" if value["std"] is None else f" ± {value['std']:.1f}"
    return f"{value['mean']:.1f}{spread}{_paper(value['paper'])}"


def _paper(figure: float | None) -> str:
    return "" if figure is None else f" (paper {figure:,})"


def _caption(rows: Sequence[Mapping[str, Any]], protocol: Mapping[str, Any]) -> str:
    measure = "K shots: each cell is the test accuracy in percent after learning from K pictures of each class"
    if protocol["name"] == BASE_TO_NEW:
        measure = (
            "Base to new: each cell is the harmonic mean of the accuracies, in percent, on the base classes, which are "
            "learned, and on the new ones"
        )
    seeds, validation = len(protocol["seeds"]), protocol["validation_shots"]
    spread = f"the mean ± the standard deviation over {seeds} seeds" if seeds > 1 else "from one seed"
    used = ", ".join(f"{'with' if protocol[key] else 'without'} {words}" for key, words in _EXTRAS.items())
    validated = "as many pictures as shots, up to 4," if validation is None else f"up to {counted(validation)}"
    lines = [
        f"{measure}. It is {spread}. Zero-shot uses the class names alone.",
        f"Here: {protocol['method']} on {protocol['tower']}, {used}. Validation has {validated} of each class.",
    ]
    published = [cell["paper"] is not None for row in rows for cell in row["shots"].values()]
    if any(published):
        lines.append(
            f"Paper: {rows[0]['paper']} on OpenAI's CLIP ViT-B/16, with pretraining, generated pictures and a search "
            "on the whole validation split. It is tested on the whole test split."
        )
    if not all(published):
        lines.append(f"No published figure is on file for {'the other' if any(published) else 'these'} cells.")
    return "\n".join(f"- {line}" for line in lines)
