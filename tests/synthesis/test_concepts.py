import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from imaginefsl_jax.class_matching import name_key
from imaginefsl_jax.errors import UserError
from imaginefsl_jax.inputs.datasets import open_dataset, open_images
from imaginefsl_jax.synthesis.concepts import assign_folders, read_classes

AWKWARD = ["AC/DC", "..", "{x}", "crème brûlée", "Crane", "crane", "../up", "C", "C++", "C#", "train", "view1", "nul"]
AWKWARD += ['12" pan; round', "=1+1", "猫", ".hidden", "lost+found"]


@pytest.mark.parametrize("root", ["run", "run/images"])
def test_awkward_names_stay_inside_and_come_back(synthesize, names_file, tmp_path, root):
    names_file.write_text("\n".join(AWKWARD), encoding="utf-8")
    plain = {f"{key}.{field}": "" for key in ("llm", "caption_llm") for field in ("model", "url")}
    synthesize(captions=1, views=1, **plain)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["names.txt", "run"]
    assert sorted(open_dataset(tmp_path / root).train.names) == sorted(AWKWARD)
    images = open_images(tmp_path / root).with_classes(AWKWARD)
    assert sorted(images.labels.tolist()) == list(range(len(AWKWARD)))
    for label, path in zip(images.labels, images.ids, strict=True):
        with Image.open(tmp_path / "run/images" / path) as image:
            assert image.info["comment"].decode().startswith(f"A photo of {AWKWARD[label]},")


@settings(derandomize=True, deadline=None)
@given(st.lists(st.text(min_size=1, max_size=200) | st.text("aA._/ ", min_size=1, max_size=3), unique=True))
def test_folders_are_distinct_safe_and_permanent(labels):
    folders = assign_folders(labels, {})
    assert len({name_key(folder) for folder in folders.values()}) == len(labels)
    for folder in folders.values():
        assert not set(folder) & set('/\\:*?"<>|\0\t\n') and folder == folder.strip(". ")
        assert 0 < len(folder.encode()) < 245
    assert assign_folders(["new class", *labels[::-1]], folders).items() >= folders.items()


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("names.txt", "\ufeffcrème brûlée \r\n\r\n# later\r\nsea_lake\r\nsea_lake".encode()),
        ("names.txt", "crème brûlée\nsea_lake\n".encode("utf-16")),
        ("names.csv", '"crème brûlée",\nsea_lake,\n'.encode("cp1252")),
        ("names.json", json.dumps(["crème brûlée", "sea_lake"]).encode()),
    ],
)
def test_lists_as_people_save_them(tmp_path, name, data):
    (tmp_path / name).write_bytes(data)
    assert read_classes(str(tmp_path / name)) == ({"crème brûlée": "crème brûlée", "sea_lake": "sea lake"}, "")


@pytest.mark.parametrize(
    ("text", "message"), [("\n", "no classes"), ("cat, dog", "one line"), ("Class name\ncat\ndog", "heading")]
)
def test_an_ambiguous_list_is_refused(names_file, text, message):
    names_file.write_text(text)
    with pytest.raises(UserError, match=message):
        read_classes(str(names_file))


def test_classes_of_a_data_set_or_a_benchmark(tmp_path):
    for label in ("n01440764", "SeaLake"):
        (tmp_path / "set" / label).mkdir(parents=True)
        Image.fromarray(np.zeros((8, 8, 3), np.uint8)).save(tmp_path / "set" / label / "0.png")
    assert read_classes(str(tmp_path / "set"))[0] == {"n01440764": "tench", "SeaLake": "Sea Lake"}
    classes, name = read_classes("eurosat")
    assert (len(classes), name) == (10, "eurosat")
