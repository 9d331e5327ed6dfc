import itertools

import numpy as np
import pytest

from imaginefsl_jax.errors import UserError
from imaginefsl_jax.fractals import search
from imaginefsl_jax.fractals.categories import COLUMNS, random_systems


def test_fill_rates_agree_with_the_authors_within_sampling_noise(golden):
    categories, expected = golden
    rates = np.array([search.FILL_RATE.scores(categories.systems, seed) for seed in range(15)])
    # The constant is for walks that overflow float32 but not the authors' float64; they fill almost nothing.
    assert np.all(np.abs(expected - rates.mean(axis=0)) <= 4 * rates.std(axis=0) + 0.002)
    assert abs(np.mean(expected - rates)) < 0.002
    assert list(np.flatnonzero(rates.min(axis=0) >= 0.2)) == [23, 28]
    # Candidate 53 fills 0.19 with a deviation of 0.012, so some walks accept it too.
    assert all({23, 28} <= set(search.passing(categories.systems, 2, seed)) <= {23, 28, 53} for seed in range(5))


@pytest.mark.parametrize(("dimensions", "count", "full"), [(2, 400, search.FILL_RATE), (3, 2000, search.VARIANCE)])
def test_screening_loses_no_category(dimensions, count, full):
    systems = random_systems(np.random.default_rng(1), count, dimensions)
    expected = np.flatnonzero(full.scores(systems, 1) >= full.minimum)
    assert len(expected) >= 8
    np.testing.assert_array_equal(search.passing(systems, dimensions, 1), expected)


@pytest.mark.parametrize(("dimensions", "criterion"), [(2, search.FILL_RATE), (3, search.VARIANCE)])
def test_diverging_and_collapsed_systems_score_zero(dimensions, criterion):
    systems = np.zeros((4, 7, COLUMNS[dimensions]))
    for system, gain in zip(systems, (1.5, -1.01, 1e30), strict=False):
        system[0] = [*(gain * np.eye(dimensions)).ravel(), *np.ones(dimensions), 1]
    systems[3, 0, -1] = 1
    np.testing.assert_array_equal(criterion.scores(systems, 0), 0)


@pytest.mark.parametrize("dimensions", [2, 3])
def test_candidates_follow_the_papers_distribution(dimensions):
    systems = random_systems(np.random.default_rng(0), 3000, dimensions)
    used = systems.any(axis=2)
    np.testing.assert_allclose(np.bincount(used.sum(axis=1)) / 3000, [0, 0, *[1 / 6] * 6], atol=0.025)
    np.testing.assert_allclose(np.quantile(systems[used][:, :-1], [0, 0.25, 0.5, 1]), [-1, -0.5, 0, 1], atol=0.02)
    volumes = np.abs(np.linalg.det(systems[..., : dimensions**2].reshape(3000, 7, dimensions, dimensions)))
    np.testing.assert_allclose(systems[..., -1] * volumes.sum(axis=1, keepdims=True), volumes)


@pytest.mark.parametrize("dimensions", [2, 3])
def test_first_categories_depend_on_the_seed_but_not_on_the_total(found, dimensions):
    more = search.find_categories(45, dimensions)
    assert more.names[:7] == found[dimensions].names
    np.testing.assert_array_equal(more.systems[:7], found[dimensions].systems)
    assert len(np.unique(more.systems, axis=0)) == 45
    assert not np.isin(search.find_categories(3, dimensions, seed=1).systems[:, 0], more.systems).any()


def test_search_continues_after_any_count_of_candidates():
    whole = list(itertools.islice(search.accepted_systems(3, 0), 30))
    for stop in (0, 20):
        examined, system = next(search.accepted_systems(3, 0, whole[stop][0]))
        assert examined == whole[stop + 1][0]
        np.testing.assert_array_equal(system, whole[stop + 1][1])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [((0, 2, 0), "categories is 0"), ((10**9, 2, 0), "100000"), ((5, 4, 0), "2 or 3"), ((5, 2, -1), "seed is -1")],
)
def test_impossible_requests_are_refused(arguments, message):
    with pytest.raises(UserError, match=message):
        search.find_categories(*arguments)
