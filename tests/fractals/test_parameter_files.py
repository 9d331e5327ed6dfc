import numpy as np
import pytest

from imaginefsl_jax.errors import UserError
from imaginefsl_jax.fractals.manifest import holds_categories, read_categories

CLEAN = "0.5,0,0,0.5,-0.25,0,0.75\n0.5,0.1,0,0.5,1,1,0.25\n"


@pytest.mark.parametrize("dimensions", [2, 3])
def test_reads_a_folder_saved_as_the_authors_save_it(tmp_path, found, dimensions):
    expected = found[dimensions]
    for name, system in zip(expected.names, expected.systems, strict=True):
        np.savetxt(tmp_path / f"{name}.csv", system[system[:, -1] > 0], delimiter=",")
    (tmp_path / "._00000.csv").write_bytes(b"\x00\x05\x16\x07")
    assert holds_categories(tmp_path)
    assert read_categories(tmp_path).fingerprint() == expected.fingerprint()


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        "Category 7\n\na,b,c,d,e,f,p\n" + CLEAN + ",,,,,,\n",
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ", ").replace("\n", ",\n").replace("-", "\N{MINUS SIGN}"),
    ],
)
def test_a_spreadsheets_copy_reads_the_same(tmp_path, text):
    (tmp_path / "fern.csv").write_bytes(text.encode())
    categories = read_categories(tmp_path / "fern.csv")
    assert categories.names == ("fern",)
    np.testing.assert_array_equal(categories.systems[0, :2], np.loadtxt(CLEAN.splitlines(), delimiter=","))
    assert not categories.systems[0, 2:].any()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "holds 0 maps"),
        ("a,b,e,c,d,f,p\n" + CLEAN, "columns a b e c d f p"),
        (CLEAN * 20, "holds 40 maps"),
        (CLEAN.replace("0.1", "nan"), "line 2: 'nan'"),
        (CLEAN.replace("-0.25", "O.25"), "line 1: 'O.25'"),
        (CLEAN.replace("0.1,", ""), "rows of 6 and 7 numbers"),
        (CLEAN.replace("0.75", "0.5"), "add up to 1"),
        (",".join(["1"] * 13), "differ in dimension"),
    ],
)
def test_a_bad_file_is_named_with_its_fault(tmp_path, text, message):
    (tmp_path / "good.csv").write_text(CLEAN)
    (tmp_path / "wrong.csv").write_text(text)
    with pytest.raises(UserError, match=f"wrong.csv.*{message}"):
        read_categories(tmp_path)
