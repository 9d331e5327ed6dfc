"""The paper's figures, from arrays. Titles are users' text, so Matplotlib is told not to read them as formulas."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from scipy.stats import norm

_PLAIN = {"parse_math": False, "fontsize": 9}


def _grid(rows: int, columns: int, width: float, height: float) -> tuple[Figure, Any]:
    figure = Figure(figsize=(columns * width + 0.4, rows * height + 0.4), layout="constrained", dpi=130)
    return figure, figure.subplots(rows, columns, squeeze=False)


def _show(panel: Any, picture: np.ndarray) -> None:
    panel.imshow(picture, cmap="gray")
    panel.set(xticks=[], yticks=[])


def attention_figure(maps: Mapping[str, tuple[np.ndarray, np.ndarray]]) -> Figure:
    """For each model, the pictures as it saw them and its maps [pictures, grid, grid], each on its own scale.

    The top row shows the first model's pictures without maps.
    """
    pictures, _ = next(iter(maps.values()))
    figure, panels = _grid(1 + len(maps), len(pictures), 1.6, 1.6)
    for row, title in zip(panels, ["pictures", *maps], strict=True):
        row[0].set_ylabel(title, **_PLAIN)
    for panel, picture in zip(panels[0], pictures, strict=True):
        _show(panel, picture)
    for row, (seen, attention) in zip(panels[1:], maps.values(), strict=True):
        for panel, picture, weights in zip(row, seen, attention, strict=True):
            _show(panel, picture.mean(-1))  # In grey, so that colour means attention alone.
            extent = panel.images[0].get_extent()
            panel.imshow(weights, cmap="inferno", alpha=0.65, interpolation="bilinear", extent=extent)
    return figure


def density(values: np.ndarray, at: np.ndarray, bandwidth: float) -> np.ndarray:
    """A Gaussian kernel density estimate. `bandwidth` multiplies the width that Scott's rule gives."""
    # Not scipy's gaussian_kde, which refuses values that are all equal.
    width = bandwidth * max(values.std(ddof=1), 1e-6) * len(values) ** -0.2
    return norm.pdf(at[:, None], values, width).mean(1)


def features_figure(pictures: np.ndarray, patches: np.ndarray, components: Sequence[int], bandwidth: float) -> Figure:
    """For each picture, how some components of its patch tokens [pictures, patches, width] are distributed."""
    figure, panels = _grid(len(pictures), 1 + len(components), 1.5, 1.4)
    for row, picture, tokens in zip(panels, pictures, patches, strict=True):
        _show(row[0], picture)
        for panel, component in zip(row[1:], components, strict=True):
            values = tokens[:, component]
            at = np.linspace(values.min() - values.std(), values.max() + values.std(), 200)
            panel.hist(values, bins="sqrt", density=True, color="lightsteelblue")
            panel.plot(at, density(values, at, bandwidth), color="firebrick")
            panel.set_yticks([])
            panel.tick_params(labelsize=7)
    for panel, component in zip(panels[0, 1:], components, strict=True):
        panel.set_title(f"component {component}", **_PLAIN)
    return figure


def shots_figure(tables: Mapping[str, Sequence[Mapping[str, Any]]]) -> Figure:
    """A panel for each set and a line for each table's `rows`, with the deviation over seeds."""
    sets = sorted(dict.fromkeys(row["set"] for rows in tables.values() for row in rows), key=lambda s: s != "mean")
    columns = min(4, len(sets))
    figure, grid = _grid(math.ceil(len(sets) / columns), columns, 3.2, 2.7)
    panels, lines = dict(zip(sets, grid.flat, strict=False)), {}
    counts = sorted({int(k) for rows in tables.values() for row in rows for k in row["shots"]})
    for number, (title, rows) in enumerate(tables.items()):
        for row in rows:
            shots = sorted(map(int, row["shots"]))
            means, spreads = zip(
                *((row["shots"][str(k)]["mean"], row["shots"][str(k)]["std"] or 0) for k in shots), strict=True
            )
            panel = panels[row["set"]]
            lines[title] = panel.errorbar(shots, means, spreads, marker="o", markersize=4, color=f"C{number}")
            panel.plot(0, row["zero_shot"], "*", color="black", markersize=9)
    for name, panel in panels.items():
        panel.set_title(name, **_PLAIN)
        panel.set(xlabel="shots (★ zero-shot CLIP)", ylabel="accuracy (%)", xticks=[0, *counts])
        panel.grid(alpha=0.3)
    for unused in grid.flat[len(sets) :]:
        unused.set_axis_off()
    legend = figure.legend(lines.values(), lines, loc="outside upper center", ncols=2 * columns, frameon=False)
    for text in legend.get_texts():
        text.set(**_PLAIN)
    return figure
