import pytest

from imaginefsl_jax.errors import UserError
from imaginefsl_jax.inputs.known_sets import by_alias, by_classes
from imaginefsl_jax.inputs.names import read_names, readable_names


def class_names(alias):
    return list(by_alias(alias).classes().values())


@pytest.mark.parametrize(
    "labels, names",
    [
        (["AnnualCrop", "great_pyrenees", "WritingOnBoard"], ["Annual Crop", "great pyrenees", "Writing On Board"]),
        (["001.Black_footed_Albatross", "014.Indigo_Bunting"], ["Black footed Albatross", "Indigo Bunting"]),
        (["n01440764", "n00005787", "n02085620-Chihuahua"], ["tench", "benthos", "Chihuahua"]),
        (["0_cat", "1_dog", "2_Apple___Black_rot"], ["cat", "dog", "Apple Black rot"]),
        (["5_euros", "10_euros"], ["5 euros", "10 euros"]),
        (
            ["iPhone", "McLaren", "A320", "T-shirt", "猫", "cats"],
            ["iPhone", "McLaren", "A320", "T-shirt", "猫", "cats"],
        ),
        (["class_a", "7", "Class 12", "label3", "B", "n99999999", "ClassC", "New folder (2)"], [""] * 8),
        (["c0", "c1"], ["", ""]),
        (["A320", "A380"], ["A320", "A380"]),
        (["class_a", "owl"], ["", "owl"]),
    ],
)
def test_readable_names(labels, names):
    assert list(readable_names(labels)) == names


@pytest.mark.parametrize(
    "file, text",
    [
        ("n.csv", "class,name\nclass_b,wren\nClass A,barn_owl"),
        ("n.csv", "My birds;\n;\nclass_a;barn owl\nclass_b;wren;\nclass_z;kite"),
        ("n.csv", "notes,Name,folder\nok,barn owl,class_a\n,wren,class_b"),
        ("n.tsv", 'class_a\t"barn owl"\nclass_b\twren'),
        ("n.txt", "class_a barn owl\nclass_b\twren"),
        ("n.txt", "class a: barn owl\nclass_b = wren"),
        ("n.json", '{"class_b": "wren", "class_a": "barn owl"}'),
    ],
)
def test_names_files(tmp_path, file, text):
    (tmp_path / file).write_text(text)
    assert read_names(tmp_path / file, ["class_a", "class_b"]) == {"class_a": "barn owl", "class_b": "wren"}


@pytest.mark.parametrize("first", [0, 1])
def test_a_plain_list_names_numbered_classes_by_number(tmp_path, first):
    names = ["7 spot ladybird", *(f"{letter} beetle" for letter in "abcdefghi"), "wren"]
    (tmp_path / "n.txt").write_text("\n".join(names))
    classes = sorted(str(first + n) for n in range(11))
    assert read_names(tmp_path / "n.txt", classes) == {str(first + n): name for n, name in enumerate(names)}


@pytest.mark.parametrize(
    "text, message",
    [
        ("owl\nwren", "none of the classes"),
        ("a,owl,1\nb,wren,2", "more than two columns"),
        ("a,owl\nbb,wren", "bb but not b"),
        ("a,owl\nb,wren\na,kite", "two names"),
    ],
)
def test_ambiguous_names_files(tmp_path, text, message):
    (tmp_path / "n.txt").write_text(text)
    with pytest.raises(UserError, match=message):
        read_names(tmp_path / "n.txt", ["a", "b"])


@pytest.mark.parametrize(
    "alias, count",
    [
        ("imagenet2012", 1000),
        ("caltech-101", 100),
        ("oxford_iiit_pet", 37),
        ("cars196", 196),
        ("OxfordFlowers", 102),
        ("food-101", 101),
        ("fgvc_aircraft", 100),
        ("SUN397", 397),
        ("DescribableTextures", 47),
        ("eurosat", 10),
        ("ucf101", 101),
    ],
)
def test_built_in_names(alias, count):
    assert len(class_names(alias)) == count


def test_a_few_shared_names_do_not_make_a_benchmark():
    assert by_classes(class_names("oxford_pets")[:12]).name == "oxford_pets"
    assert by_classes(class_names("oxford_pets")[:3]) is None
    assert by_classes([*class_names("dtd")[:10], "cat", "dog"]) is None


def test_a_names_file_without_names_says_so(tmp_path, said):
    (tmp_path / "n.csv").write_text("class,name\nclass_a,\nclass_b,")
    assert not any(read_names(tmp_path / "n.csv", ["class_a", "class_b"]).values())
    assert "no name for: class_a, class_b" in said[0]


def test_a_list_keeps_close_names_apart(tmp_path):
    (tmp_path / "n.txt").write_text("Grade A-\nGrade A")
    assert read_names(tmp_path / "n.txt", ["grade A", "grade A-"]) == {"grade A": "Grade A", "grade A-": "Grade A-"}
