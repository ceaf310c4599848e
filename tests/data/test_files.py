import csv
import gzip
import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ezpz.data import files
from ezpz.data.files import read_texts

TEXTS = ["café", "NA", "007", "2024-01-02", 'she said "no", twice; then left']


def table(texts, delimiter=","):
    out = io.StringIO()
    rows = [("id", "text"), *enumerate(texts)]
    csv.writer(out, delimiter=delimiter, lineterminator="\n").writerows(rows)
    return out.getvalue()


def records(texts):
    return "".join(json.dumps({"id": 1, "text": text}, ensure_ascii=False) + "\n" for text in texts)


def read(folder, name, content, column=None):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return list(read_texts(folder / name, column))


FORMS = {
    "lines.txt": "\n".join(TEXTS),
    "no-suffix": "\n".join(TEXTS) + "\n",
    "commas.csv": table(TEXTS),
    "SEMICOLONS.CSV": "sep=;\n" + table(TEXTS, ";"),
    "tabs.tsv": table(TEXTS, "\t"),
    "titled.csv": "Export,\n\n" + table(TEXTS).replace("text", " Text") + ",\n",
    "joined.csv": table(TEXTS[:2]) + table(TEXTS[2:]),
    "lines.jsonl": records(TEXTS) + "\n",
    "lines.json": records(TEXTS),
    "array.json": json.dumps([{"text": text} for text in TEXTS], indent=2),
}


@pytest.mark.parametrize("name", FORMS)
def test_every_way_of_saving_a_file_gives_the_same_texts(tmp_path, name):
    for encoding in ("utf-8", "utf-8-sig", "utf-16", "utf-32"):
        for newline in ("\n", "\r\n", "\r"):
            content = FORMS[name].replace("\n", newline).encode(encoding)
            assert read(tmp_path, name, content) == TEXTS
            assert read(tmp_path, f"{name}.gz", gzip.compress(content)) == TEXTS


@given(st.lists(st.text(st.characters(codec="utf-8", exclude_characters="\0\r\ufeff"))))
def test_any_text_comes_back_as_it_was_written(tmp_path_factory, texts):
    folder = tmp_path_factory.mktemp("texts")
    assert read(folder, "a.csv", table(texts)) == texts
    assert read(folder, "a.jsonl", records(texts)) == texts


def test_a_cell_may_hold_a_book(tmp_path):
    assert read(tmp_path, "a.csv", table(["word " * 100_000])) == ["word " * 100_000]


@pytest.mark.parametrize(
    ("name", "content", "column", "message"),
    [
        ("a.txt", "ok\ncafé\n".encode("cp1252"), None, "line 2 .* not UTF-8"),
        ("a.txt", "no mark".encode("utf-16-le"), None, "line 1 has a NUL"),
        ("a.txt", "a\n", "body", r"no column 'body'; the columns are \['text'\]"),
        ("a.txt.gz", gzip.compress(b"text" * 99, mtime=0)[:-9], None, "ended before"),
        ("a.csv", "id,text\n1,fine\n2,one, two\n", None, "line 3: 3 cells"),
        ("a.csv", "text,id\nfine,1\nTotal: 1 row\n", None, "line 3: 1 cells"),
        ("a.csv", 'id,text\n1,"never closed\n2,b\n', None, "unexpected end"),
        ("a.csv", "text,text\na,b\n", None, "2 columns are called 'text'"),
        ("a.csv", ",body\n0,a\n", None, "no column 'text'"),
        ("a.csv", "content,kind\nhello,text\n", None, "no column 'text'.*text_column"),
        ("a.jsonl", '{"id": "x1", "content": "one"}', None, "no column 'text'"),
        ("a.tsv", 'id\ttext\n1\t"Go\n2\ton"\n', None, "line 3: a quote .* takes in the next row"),
        ("a.jsonl", '{"text": "a"}\n{"text": "cut', None, "line 2 is not JSON"),
        ("a.jsonl", '{"text": "a"}\n{"body": "b"}', None, "record 2: no column 'text'"),
        ("a.jsonl", '{"text": ["a"]}', None, "not text"),
        ("a.jsonl", r'{"text": "\ud83d"}', None, "record 1: .*surrogate"),
    ],
)
def test_a_file_that_would_be_misread_is_refused_by_name(tmp_path, name, content, column, message):
    with pytest.raises(ValueError, match=f"{name}: .*{message}"):
        read(tmp_path, name, content, column)


@pytest.mark.parametrize("name", ["a.bin", "a.csv", "a.json"])
def test_a_huge_binary_file_is_refused_without_being_read(tmp_path, name):
    with open(tmp_path / name, "w") as file:
        file.truncate(1 << 40)
    with pytest.raises(ValueError, match=f"{name}: line 1 has a NUL"):
        next(read_texts(tmp_path / name, None))


def test_a_line_or_an_array_is_whole_up_to_the_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "PIECE", 4)
    monkeypatch.setattr(files, "LONGEST", 20)
    lines = ["x" * length for length in range(20)]
    assert read(tmp_path, "a.txt", "\r\n".join(lines)) == lines
    with pytest.raises(ValueError, match=r"a\.txt: line 2 is past 20 characters"):
        read(tmp_path, "a.txt", "ok\n" + "x" * 21)
    with pytest.raises(ValueError, match=r"a\.json: the array is past 20 characters"):
        read(tmp_path, "a.json", json.dumps(TEXTS[:4], indent=1))
