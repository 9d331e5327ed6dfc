"""The last words of a command: what was read, how good the result is, where the files are and what to run next.

A finished run may be of an earlier release, whose results lack the keys that have been added since.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from ml_collections import ConfigDict

from imaginefsl_jax.errors import abridged
from imaginefsl_jax.inputs.listing import counted
from imaginefsl_jax.workflows.reports import classifier_summaries, imaginefsl_summaries, ofdb_summaries

# By the config's `job`.
SUMMARIES: dict[str, Callable[[ConfigDict, Mapping[str, Any]], Iterator[str]]] = {
    "few_shot": classifier_summaries.of_fit,
    "evaluate": classifier_summaries.of_evaluation,
    "predict": classifier_summaries.of_predictions,
    "suggest": classifier_summaries.of_suggestions,
    "export": classifier_summaries.of_export,
    "quickstart": imaginefsl_summaries.of_quickstart,
    "synthesize": imaginefsl_summaries.of_synthesis,
    "pack": imaginefsl_summaries.of_pack,
    "homdino": imaginefsl_summaries.of_pretraining,
    "table": imaginefsl_summaries.of_table,
    "figures": imaginefsl_summaries.of_figures,
    "ofdb_generate": ofdb_summaries.of_fractals,
    "ofdb_pretrain": ofdb_summaries.of_pretraining,
    "ofdb_finetune": ofdb_summaries.of_fine_tuning,
    "ofdb_prune": ofdb_summaries.of_pruning,
}


def summary(config: ConfigDict, results: Mapping[str, Any]) -> str:
    lines = list(SUMMARIES[config.job](config, results))
    if unreadable := results.get("unreadable") or results.get("damaged"):
        lines.append(f"Warning: {counted(len(unreadable))} could not be read: {abridged(unreadable, 3)}")
    if results.get("warning"):
        lines.append(f"Warning: {results['warning']}")
    return "\n".join(lines)
