import json

import pytest
from PIL import Image

from imaginefsl_jax.errors import UserError
from imaginefsl_jax.fractals.manifest import Manifest, holds_categories, read_categories, write_manifest


@pytest.mark.parametrize("dimensions", [2, 3])
def test_a_manifest_keeps_names_parameters_and_seed_exactly(tmp_path, found, dimensions):
    categories = found[dimensions].select([4, 1])
    write_manifest(tmp_path / "manifest.json", Manifest(categories))
    assert holds_categories(tmp_path)
    assert read_categories(tmp_path, seed=9).fingerprint() == categories.fingerprint()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format": "other"}, "not a manifest"),
        ({"version": 2}, "format version 2"),
        ({"complete": False}, "unfinished search"),
        ({"categories": []}, "damaged"),
        ({"categories": [{"name": "a"}]}, "damaged"),
        ({"categories": [{"name": "../a", "maps": [[1] * 7]}]}, "cannot name a category"),
        ({"categories": [{"name": "a", "maps": [[1] * 7]}] * 2}, "2 categories are named a"),
    ],
)
def test_an_unusable_manifest_is_refused(tmp_path, found, change, message):
    path = tmp_path / "manifest.json"
    write_manifest(path, Manifest(found[2]))
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(UserError, match=message):
        read_categories(path)


def test_a_folder_of_images_is_not_taken_for_parameters(tmp_path):
    Image.new("L", (8, 8)).save(tmp_path / "a.png")
    with pytest.raises(UserError, match="neither"):
        read_categories(tmp_path)
    (tmp_path / "labels.csv").write_text("a.png,cat\n")
    (tmp_path / "split.json").write_text('{"train": []}')
    assert not any(holds_categories(tmp_path / name) for name in ("", "labels.csv", "split.json", "absent"))
    with pytest.raises(UserError, match="does not exist"):
        read_categories(tmp_path / "absent")
