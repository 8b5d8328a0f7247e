import pytest

import zoo
from zoo.vision import read_labels

LABELS = ("traffic light", "crane", "crane", "café #2")
TEXT = "\n".join(LABELS)


@pytest.mark.parametrize(
    "text",
    [
        TEXT + "\n",
        "\ufeff" + TEXT.replace("\n", "\r\n"),
        TEXT.replace("\n", "\r"),
        TEXT.replace("\n", " \t\n") + "\n\n \n",
        TEXT.replace(" ", "\xa0"),
    ],
    ids=["plain", "bom and crlf", "cr", "trailing space", "no-break space"],
)
def test_a_file_as_people_save_it(tmp_path, text):
    (tmp_path / "labels.txt").write_bytes(text.encode())
    assert read_labels(tmp_path / "labels.txt") == LABELS


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (TEXT.encode("utf-16"), "not UTF-8"),
        ("cat\ndog".encode("utf-16-le"), "not UTF-8"),
        (TEXT.encode("cp1252"), "not UTF-8"),
        (b"\n", "no labels"),
        (b"cat\n\ndog\n", "Line 2 .* is blank"),
    ],
)
def test_a_file_that_cannot_be_trusted(tmp_path, contents, message):
    (tmp_path / "labels.txt").write_bytes(contents)
    with pytest.raises(zoo.Error, match=message):
        read_labels(tmp_path / "labels.txt")


def test_a_missing_file(tmp_path):
    with pytest.raises(zoo.Error, match=r"labels\.txt.*No such file"):
        read_labels(tmp_path / "labels.txt")
