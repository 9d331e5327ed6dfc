from PIL import Image

from imaginefsl_jax.inputs.captions import caption
from imaginefsl_jax.inputs.datasets import open_images


def test_captions_come_from_generated_pictures_and_otherwise_from_names(tmp_path):
    for view in ("view1", "view2"):
        for name, file in (("barn_owl", "a.jpg"), ("cat", "b.png")):
            (tmp_path / view / name).mkdir(parents=True)
            Image.new("RGB", (8, 8)).save(tmp_path / view / name / file, comment="Une chouette gelée")
    generated, photos = open_images(tmp_path), open_images(tmp_path / "view1")
    assert [caption(generated, index) for index in range(2)] == ["Une chouette gelée", "a photo of a cat."]
    assert caption(photos, 0) == "a photo of a barn owl."
    assert caption(open_images(tmp_path / "view1" / "cat"), 0) == ""
