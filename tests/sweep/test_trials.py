"""Reading a sweep file."""

import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ezpz.errors import EzpzError
from ezpz.sweep.trials import read_trials
from support import run


def read(folder, content):
    path = folder / "trials.txt"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_trials(str(path))


def test_words_are_those_that_a_shell_finds(tmp_path, capsys):
    words = r"""a#b '' "it's" '$HOME' "\$x \" \\ \n" \# a\ b --k='{"a": 1}'"z" é \
        next	tab # a comment's end"""
    by_shell = run(["sh", "-c", f"printf '%s\\0' {words}"], tmp_path).stdout.split("\0")[:-1]
    assert read(tmp_path, f"train {words}")[0].command == ["train", *by_shell]
    assert not capsys.readouterr().err


@given(st.lists(st.text(" \t\\\"'#$=;a\u00e9\u00a0\u2028")))
def test_any_quoted_word_comes_back(tmp_path_factory, words):
    line = shlex.join(["train", *words])
    assert read(tmp_path_factory.getbasetemp(), line)[0].command == ["train", *words]


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_comments_blank_lines_and_line_ends_keep_the_numbering(tmp_path, end):
    text = end.join(["\ufeff# rates", "", "a 1 \\", " 2", "  ", "SEED='1 2' b X=3", "'A=1' c \\"])
    assert read(tmp_path, text) == [
        (3, ["a", "1", "2"], {}),
        (6, ["b", "X=3"], {"SEED": "1 2"}),
        (7, ["A=1", "c"], {}),
    ]


def test_spaces_after_a_backslash_that_stands_alone_still_join_the_lines(tmp_path):
    trials = read(tmp_path, "a \\ \t\n --lr 1\nb c\\ \nd")
    assert [trial.command for trial in trials] == [["a", "--lr", "1"], ["b", "c "], ["d"]]


@pytest.mark.parametrize(
    "words", ["a >log", "$(echo a)", "a; echo b", "~/data", '"$HOME"', "*.txt"]
)
def test_shell_syntax_is_refused_with_a_line_that_works(tmp_path, monkeypatch, words):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(EzpzError, match=r"trials\.txt:2: a shell would act on") as refusal:
        read(tmp_path, f"a\necho \\\n {words}")
    (trial,) = read(tmp_path, refusal.value.fix.partition("write: ")[2])
    assert trial.command == ["sh", "-c", f"echo  {words}"]


def test_what_a_shell_leaves_alone_is_passed_on(tmp_path):
    words = ["~trainer.limit", "layers=[64,64]", "--glob=*.nothing"]
    assert read(tmp_path, " ".join(["a", *words, "'$X'"]))[0].command == ["a", *words, "$X"]


def test_a_huge_file_is_refused_without_being_read(tmp_path):
    with open(tmp_path / "model.bin", "w") as file:
        file.truncate(1 << 40)
    with pytest.raises(EzpzError, match=r"model\.bin is not UTF-8 text"):
        read_trials(str(tmp_path / "model.bin"))


@pytest.mark.parametrize(
    ("content", "error"),
    [
        ("a\nb 'c\nd'", ":2: a quote is not closed"),
        ("a\u00a0--lr 1", ":1 has an unquoted no-break space"),
        ("a \u2013lr 1", ":1 has an unquoted en dash"),
        ("a \u201cb c\u201d", "left double quotation mark"),
        ("a\nSEED=1", ":2 sets a variable, and has no command"),
        ("# nothing\n", "has no commands"),
        ("a \\\n # --wd 1 \\\n --lr 1", ":3 starts with a flag"),
        ("export SEED=1\na", ":1 starts with `export`, which needs a shell"),
        ("conda activate b\na", ":1 starts with `conda`"),
        ("for x in 1 2; do\n a $x\ndone", ":1 starts with `for`"),
        ("CUDA_VISIBLE_DEVICES= a\nCUDA_VISIBLE_DEVICES=1 a", ":2 sets CUDA_VISIBLE_DEVICES"),
        ("a b".encode("utf-16"), "not UTF-8"),
        ("a b".encode("utf-16-le"), "not UTF-8"),
    ],
)
def test_a_line_that_could_be_misread_is_refused(tmp_path, content, error):
    with pytest.raises(EzpzError, match=error):
        read(tmp_path, content)
