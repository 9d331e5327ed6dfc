"""Stops a real job where it would start to train, and hands over what it built."""

import tempfile
from collections.abc import Mapping
from typing import Any, NamedTuple
from unittest import mock

import imaginefsl_jax
from imaginefsl_jax.training.loop import Batches
from imaginefsl_jax.training.method import Method


class Training(NamedTuple):
    methods: list[Method]
    batches: Batches
    batch_size: int


class _Stopped(Exception):
    pass


def built_training(job: str, settings: Mapping[str, Any]) -> Training:
    def stop(methods: Mapping[str, Method], batches: Batches, batch_size: int, *rest: Any) -> None:
        raise _Stopped(list(methods.values()), batches, batch_size)

    # The workflow binds the name when it is imported, which has to be before the loop is patched.
    with (
        mock.patch("imaginefsl_jax.methods.search_trials.train_trials", stop),
        mock.patch("imaginefsl_jax.training.loop.train_trials", stop),
        tempfile.TemporaryDirectory() as workdir,
    ):
        try:
            imaginefsl_jax.run(job, settings, workdir)
        except _Stopped as stopped:
            return Training(*stopped.args)
    raise ValueError(f"{job} does not train.")
