import json
import shutil

import numpy as np
import pytest
from PIL import Image

from imaginefsl_jax import cli
from imaginefsl_jax.config import load_config
from imaginefsl_jax.errors import UserError
from imaginefsl_jax.fractals import search
from imaginefsl_jax.fractals.drawing import pictures
from imaginefsl_jax.fractals.manifest import read_categories
from imaginefsl_jax.inputs.datasets import open_images
from imaginefsl_jax.workflows.ofdb import generate as ofdb_generate


def generate(workdir, **overrides):
    return ofdb_generate.run(load_config("ofdb_generate", {"categories": 5, **overrides}), str(workdir))


def outputs(workdir):
    paths = [*workdir.rglob("*.png"), workdir / "manifest.json"]
    return {path.relative_to(workdir).as_posix(): path.read_bytes() for path in paths}


@pytest.mark.parametrize(
    ("dimensions", "views", "file"),
    [(2, 1, "00004/00004_00_count_0_flip0.png"), (3, 12, "000004/000004_00000_011.png")],
)
def test_the_written_set_opens_as_the_pictures_of_its_manifest(tmp_path, dimensions, views, file):
    flags = [f"--workdir={tmp_path}", "--config.categories=5", f"--config.dimensions={dimensions}"]
    assert cli.main(["--config=ofdb_generate", *flags]) == 0
    assert (tmp_path / "images" / file).is_file()
    assert json.loads((tmp_path / "results.json").read_text())["images"] == 5 * views
    categories = read_categories(tmp_path)
    assert categories.fingerprint() == search.find_categories(5, dimensions).fingerprint()

    images = open_images(tmp_path / "images")
    assert images.classes == categories.names
    for label, expected in enumerate(pictures(categories)):
        rows = np.flatnonzero(images.labels == label)
        read = [np.asarray(images.image(row, view))[..., 0] for row in rows for view in range(images.num_views)]
        np.testing.assert_array_equal(read, expected)

    tiles = np.asarray(Image.open(tmp_path / "contact_sheet.png")).reshape(2, 64, 3, 64).mean(axis=(1, 3)).ravel()
    np.testing.assert_allclose(tiles, [*pictures(categories)[:, 0].mean(axis=(1, 2)), 0], atol=0.5)


def test_the_authors_3d_download_opens_with_twelve_pictures_a_category(tmp_path):
    for name, views in zip(("000000", "000001"), pictures(search.find_categories(2, 3)), strict=True):
        for folder in ("3DIFS_params", f"3Dmodels/{name}", f"image/{name}"):
            (tmp_path / folder).mkdir(parents=True, exist_ok=True)
        (tmp_path / f"3DIFS_params/{name}.csv").write_text(",".join(["1"] * 13))
        (tmp_path / f"3Dmodels/{name}/{name}_0000.ply").write_text("ply")
        for index, view in enumerate(views):
            Image.fromarray(view).convert("RGB").save(tmp_path / f"image/{name}/{name}_00000_{index:03d}.png")
    for root in (tmp_path, tmp_path / "image"):
        images = open_images(root)
        assert images.classes == ("000000", "000001")
        assert list(images.counts() * images.num_views) == [12, 12]


@pytest.mark.parametrize(("dimensions", "writes"), [(2, 3), (3, 30)])
def test_an_interrupted_run_continues_to_the_same_files(tmp_path, monkeypatch, dimensions, writes):
    generate(tmp_path / "whole", dimensions=dimensions)
    monkeypatch.setattr(ofdb_generate, "_PROGRESS_EVERY", 2)
    accepted_systems, write_atomic, starts, written = search.accepted_systems, ofdb_generate.write_atomic, [], []

    def interrupted_search(dimensions, seed, examined):
        starts.append(examined)
        if len(starts) == 2:
            raise KeyboardInterrupt
        return accepted_systems(dimensions, seed, examined)

    def interrupted_write(path, contents):
        written.append(path)
        if len(written) == writes:
            raise KeyboardInterrupt
        write_atomic(path, contents)

    monkeypatch.setattr(search, "accepted_systems", interrupted_search)
    monkeypatch.setattr(ofdb_generate, "write_atomic", interrupted_write)
    for _ in ("while searching", "while drawing"):
        with pytest.raises(KeyboardInterrupt):
            generate(tmp_path / "resumed", dimensions=dimensions)
    generate(tmp_path / "resumed", dimensions=dimensions)
    assert outputs(tmp_path / "resumed") == outputs(tmp_path / "whole")
    assert starts.count(0) == written.count(written[0]) == 1


def test_a_finished_run_is_reported_and_other_settings_are_refused(tmp_path, monkeypatch):
    results = generate(tmp_path)
    monkeypatch.delattr(ofdb_generate, "_write_images")
    assert generate(tmp_path) == results
    with pytest.raises(UserError, match="seed"):
        generate(tmp_path, seed=1)


def test_stored_parameters_give_the_same_images(tmp_path):
    generate(tmp_path / "searched")
    categories = read_categories(tmp_path / "searched")
    (tmp_path / "csv").mkdir()
    for name, system in zip(categories.names, categories.systems, strict=True):
        np.savetxt(tmp_path / "csv" / f"{name}.csv", system[system[:, -1] > 0], delimiter=",")

    for source, count, drawn in [("csv", 1000, 5), ("searched", 3, 3)]:
        workdir = tmp_path / f"from-{source}"
        assert generate(workdir, parameters=tmp_path / source, categories=count)["categories"] == drawn
        images = {name: contents for name, contents in outputs(workdir).items() if name.startswith("images/")}
        assert len(images) == drawn
        assert images.items() <= outputs(tmp_path / "searched").items()

    with pytest.raises(UserError, match="dimensions=2"):
        generate(tmp_path / "wrong", parameters=tmp_path / "csv", dimensions=3)
    shutil.copy(tmp_path / "csv" / "00000.csv", tmp_path / "csv" / "00001.csv")
    with pytest.raises(UserError, match="contents of parameters"):
        generate(tmp_path / "from-csv", parameters=tmp_path / "csv", categories=1000)


@pytest.mark.parametrize("overrides", [{"categories": 0}, {"dimensions": 4}, {"parameters": "absent"}])
def test_a_mistake_leaves_no_workdir(tmp_path, overrides):
    with pytest.raises(UserError):
        generate(tmp_path / "run", **overrides)
    assert not (tmp_path / "run").exists()
