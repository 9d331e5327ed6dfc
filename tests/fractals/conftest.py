import json
from pathlib import Path

import numpy as np
import pytest

from imaginefsl_jax.fractals.categories import Categories
from imaginefsl_jax.fractals.search import find_categories


@pytest.fixture(scope="session")
def golden_folder():
    return Path(__file__).parents[1] / "fixtures" / "fractals"


@pytest.fixture(scope="session")
def golden(golden_folder):
    """The authors' 60 candidates and their fill rates."""
    entries = json.loads((golden_folder / "ifs2d_candidates.json").read_text())
    systems = [np.array(entry["maps"]) for entry in entries]
    categories = Categories.from_systems([str(index) for index in range(len(entries))], systems, seed=0)
    return categories, np.array([entry["fill_rate"] for entry in entries])


@pytest.fixture(scope="session")
def found():
    """A few categories of seed 0, by dimension."""
    return {dimensions: find_categories(7, dimensions) for dimensions in (2, 3)}
