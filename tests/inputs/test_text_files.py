import csv
import io

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from imaginefsl_jax.errors import UserError
from imaginefsl_jax.inputs.text_files import csv_writer, read_json, read_lines, read_table


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_lines_as_editors_and_spreadsheets_save_them(tmp_path, encoding, end):
    lines = ["# my classes", " crème brûlée\xa0", "", '"tench, a fish"', "#1 seed;;", ",,"]
    (tmp_path / "x").write_bytes(end.join(lines).encode(encoding))
    assert read_lines(tmp_path / "x") == ["crème brûlée", "tench, a fish", "#1 seed"]


@pytest.mark.parametrize(
    "text",
    ['a.jpg,"x, y"\nb.jpg,z', "a.jpg;x, y\r\n;\r\nb.jpg; z", "a.jpg\tx, y\nb.jpg\tz\n", "sep=;\na.jpg;x, y\nb.jpg;z"],
)
def test_tables(tmp_path, text):
    (tmp_path / "x").write_bytes(text.encode())
    assert [row.cells for row in read_table(tmp_path / "x")] == [["a.jpg", "x, y"], ["b.jpg", "z"]]


@pytest.mark.parametrize(
    "content, message",
    [(b'{"a": 1,\n}', "line 2|line 1"), (b'{"a": 1, "a": 2}', "'a' twice"), (b"PK\3\4\0\0", "not a text file")],
)
def test_bad_files_are_explained(tmp_path, content, message):
    (tmp_path / "x").write_bytes(content)
    with pytest.raises(UserError, match=message):
        read_json(tmp_path / "x")


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.lists(st.text("=+-@;\t\n\r,\" 'a1", max_size=5), min_size=1, max_size=3))
def test_written_text_is_never_a_formula_and_numbers_stay_numbers(cells):
    stream = io.StringIO(newline="")
    csv_writer(stream).writerow([*cells, -0.5])
    *read, number = next(csv.reader(io.StringIO(stream.getvalue(), newline="")))
    assert number == "-0.5"
    for before, after in zip(cells, read, strict=True):
        assert after in (before, "'" + before)
        assert not after.lstrip(" ").startswith(tuple("=+-@\t\r"))


def test_what_we_write_reads_back(tmp_path):
    with open(tmp_path / "x", "w", newline="", encoding="utf-8") as stream:
        csv_writer(stream).writerows([["path", "label"], ["-é.jpg", "=1+1"], ["b.jpg", "x;y"]])
    assert [row.cells for row in read_table(tmp_path / "x")][1:] == [["-é.jpg", "=1+1"], ["b.jpg", "x;y"]]


@pytest.mark.parametrize(
    "encoding, names",
    [
        ("shift_jis", ["ねこ", "貨物船", "トラック"]),
        ("gbk", ["猫", "货船", "卡车"]),
        ("cp1251", ["кошка", "корабль", "грузовик"]),
        ("cp1252", ["Käfer", "Möwe", "men’s"]),
    ],
)
def test_code_pages_are_read_and_named(tmp_path, said, encoding, names):
    rows = [["path", "label"], *([f"images/{n}.jpg", names[n % 3]] for n in range(18))]
    (tmp_path / "x").write_bytes("\r\n".join(map(",".join, rows)).encode(encoding))
    assert [row.cells for row in read_table(tmp_path / "x")] == rows
    assert "save it as UTF-8" in said[0]


def test_an_accent_far_down_a_long_file(tmp_path):
    (tmp_path / "x").write_bytes(("cat\n" * 100_000 + "crème").encode())
    assert read_lines(tmp_path / "x")[-1] == "crème"


@pytest.mark.parametrize("rest", ['"cat', '"cat\n', '"cat\nc,dog', '"cat\nc,"dog"\nd,cat', '"cat\nc,dog"\nd,cat'])
def test_an_unclosed_quote_is_named_with_its_line(tmp_path, rest):
    (tmp_path / "x").write_text(f"path,label\na,dog\nb,{rest}")
    with pytest.raises(UserError, match="line 3 has a quote"):
        read_table(tmp_path / "x")


def test_quotes_that_are_closed_or_mean_inches(tmp_path):
    (tmp_path / "x").write_text('a,"two\nlines"\nb,12" pan\nc,"cat" ')
    assert read_table(tmp_path / "x") == [(1, ["a", "two\nlines"]), (3, ["b", '12" pan']), (4, ["c", "cat"])]
