"""How batches are divided. training/test_pods.py runs the real thing."""

from unittest import mock

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from imaginefsl_jax.devices import sharding
from imaginefsl_jax.errors import UserError


def devices(count):
    return mock.patch.object(jax, "device_count", return_value=count)


@given(st.integers(1, 512), st.integers(1, 1024), st.integers(1, 2))
def test_the_default_batch_becomes_the_nearest_that_fits(count, default, multiple):
    with devices(count):
        size = sharding.fit_batch_size(None, default, multiple)
        assert sharding.fit_batch_size(size, 1, multiple) == size
    fitting = count * multiple * np.arange(1, 1026)
    assert size in fitting and abs(size - default) == abs(fitting - default).min()


def test_a_changed_default_is_announced_and_an_explicit_batch_is_never_changed(caplog):
    with devices(8):
        assert sharding.fit_batch_size(None, 200) == 200 and not caplog.text
    with devices(32):
        assert sharding.fit_batch_size(None, 200) == 192 and "batch of 192, the nearest to 200" in caplog.text
        with pytest.raises(UserError, match="multiple of 32. Use 192"):
            sharding.fit_batch_size(200, 200)


@given(st.integers(1, 16), st.integers(1, 16))
def test_the_hosts_rows_tile_the_batch(hosts, share):
    rows = []
    for host in range(hosts):
        with mock.patch.multiple(jax, process_count=lambda: hosts, process_index=lambda host=host: host):
            rows += range(hosts * share)[sharding.host_rows(hosts * share)]
    assert rows == list(range(hosts * share))


@given(st.integers(1, 8), st.integers(1, 40), st.integers(1, 40))
def test_chunks_are_small_enough_and_leave_rows_on_their_devices(count, per_device, chunk_size):
    with devices(count):
        chunks = sharding.count_chunks(count * per_device, 1, chunk_size)
    assert per_device // chunks <= chunk_size
    for chunk in sharding.split_chunks(np.repeat(np.arange(count), per_device), chunks):
        np.testing.assert_array_equal(chunk, np.repeat(np.arange(count), per_device // chunks))


@given(st.lists(st.integers(0, 1000), min_size=1, max_size=4), st.integers(1, 50))
def test_a_chunk_takes_at_most_half_of_what_the_fullest_device_has_left(in_use, example_bytes):
    cards = [mock.Mock(memory_stats=lambda n=n: {"bytes_limit": 1000, "bytes_in_use": n}) for n in in_use]
    with mock.patch.object(jax, "local_devices", return_value=cards):
        size = 64 // sharding.count_chunks(64, example_bytes)
    room = (1000 - max(in_use)) // 2
    assert size == 1 or size * example_bytes <= room
    assert size == 64 or 2 * size * example_bytes > room


def test_chunked_results_keep_their_order():
    rows = np.arange(24).reshape(12, 2)
    np.testing.assert_array_equal(sharding.map_chunks(lambda chunk: -chunk, rows, 3), -rows)
