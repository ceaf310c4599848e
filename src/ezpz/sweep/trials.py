"""Reading a sweep file: a command on each line, in a shell's words, with nothing expanded."""

import glob
import os
import re
import shlex
import unicodedata
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from ezpz.cluster.devices import MASKS
from ezpz.common.secrets import show_command
from ezpz.errors import EzpzError

LONGEST_FILE = 64 << 20
# shlex would cut `a#b` at the #, and cannot tell what was quoted.
# A backslash that stands alone joins two lines even if spaces, which nobody sees, follow it.
_PIECE = re.compile(
    r"""(?P<space>[ \t]+) | (?P<end>\n) | (?P<joined>\\\n | (?<=[ \t])\\[ \t]+\n)
    | \\(?P<escaped>.)
    | '(?P<single>[^'\n]*)' | "(?P<double>(?:[^"\\\n]|\\.)*)" | (?P<plain>[^ \t\n\\'"]+)""",
    re.VERBOSE | re.DOTALL,
)
_ESCAPE_IN_QUOTES = re.compile(r'\\(?:\n|([$`"\\]))')
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=", re.ASCII)
_SHELL_SYNTAX = re.compile(r"[|&;<>`$]|^(?:[A-Za-z_]\w*=)?~(?=/|$)")
_WILDCARD = re.compile(r"[*?[]")
_EXPANSION = re.compile(r"(?<!\\)[`$]")
# What a word processor puts in place of quotes and of `--`.
_TYPESET = "\u2018\u2019\u201c\u201d\u2013\u2014\u2212"
# In a shell script these act on the lines that follow, which here would run without them.
_SHELL_ONLY = (
    *("cd", "pushd", "export", "unset", "set", "source", ".", "module"),
    *("for", "while", "until", "if", "case"),
)


class Trial(NamedTuple):
    line: int
    command: list[str]
    env: dict[str, str]  # from NAME=VALUE before the command

    def words(self) -> list[str]:
        return [*map("=".join, self.env.items()), *self.command]

    def shown(self) -> str:
        return show_command(self.words())


class _Word(NamedTuple):
    line: int
    text: str = ""
    is_assignment: bool = False
    shell_syntax: str = ""


def read_trials(path: str) -> list[Trial]:
    try:
        with open(path, encoding="utf-8-sig") as file:
            text = file.read(LONGEST_FILE + 1)
    except OSError as error:
        raise EzpzError(
            f"cannot read {path}: {error.strerror}", "name a file with a command on each line"
        ) from None
    except UnicodeDecodeError:
        raise EzpzError(f"{path} is not UTF-8 text", "save it as UTF-8") from None
    if "\0" in text:
        raise EzpzError(f"{path} is not UTF-8 text", "save it as UTF-8")
    if len(text) > LONGEST_FILE:
        raise EzpzError(f"{path} is over {LONGEST_FILE >> 20} MiB", "name a file of commands")
    lines = list(_split(text + "\n\n", path))
    trials = [_as_trial(words, path) for words in lines]
    if not trials:
        raise EzpzError(f"{path} has no commands", "write one on each line: python train.py --lr 1")
    file_lines = text.split("\n")
    for words in lines:
        _refuse_shell_syntax(words, file_lines, path)
    return trials


def chosen_gpus(env: Mapping[str, str]) -> str:
    """The name of a mask that picks GPUs, if there is one. A mask that hides them all is fine."""
    return next((name for name in MASKS if env.get(name, "") not in ("", "-1")), "")


def _refuse_shell_syntax(words: list[_Word], file_lines: list[str], path: str) -> None:
    if syntax := next((word.shell_syntax for word in words if word.shell_syntax), ""):
        lines = file_lines[words[0].line - 1 : words[-1].line]
        typed = "".join(line.rstrip().removesuffix("\\") for line in lines).strip()
        raise EzpzError(
            f"{path}:{words[0].line}: a shell would act on {syntax}, and no shell runs these lines",
            f"if the program is to get it, put it in single quotes; else write: "
            f"sh -c {shlex.quote(typed)}",
        )


def _split(text: str, path: str) -> Iterator[list[_Word]]:
    words: list[_Word] = []
    position, line, in_word = 0, 1, False
    while position < len(text):
        if text[position] == "#" and not in_word:
            position = text.index("\n", position)
        piece = _PIECE.match(text, position)
        if not piece:
            raise EzpzError(f"{path}:{line}: a quote is not closed", "close it on the same line")
        if piece["end"] and words:
            yield words
            words = []
        if piece.lastgroup in ("space", "end"):
            in_word = False
        elif not piece["joined"]:
            if not in_word:
                words.append(_Word(line, is_assignment=bool(_ASSIGNMENT.match(piece[0]))))
            words[-1], in_word = _extend(words[-1], piece, f"{path}:{line}"), True
        position, line = piece.end(), line + piece[0].count("\n")


def _extend(word: _Word, piece: re.Match[str], where: str) -> _Word:
    text, syntax = piece[piece.lastgroup or 0], None
    if piece.lastgroup == "double":
        text, syntax = _ESCAPE_IN_QUOTES.sub(r"\1", text), _EXPANSION.search(text)
    elif piece.lastgroup == "plain":
        syntax = _SHELL_SYNTAX.search(text)
        for character in text:
            if character in _TYPESET or not character.isprintable():
                name = unicodedata.name(character, f"U+{ord(character):04X}").lower()
                raise EzpzError(
                    f"{where} has an unquoted {name}",
                    "type a plain space, quote or dash in its place; if it is meant, quote it",
                )
        # Like a shell, leave a pattern alone that matches no file, such as layers=[64,64].
        wildcard = _WILDCARD.search(text)
        if not syntax and wildcard and set(glob.glob(text)) - {text}:
            syntax = wildcard
    found = word.shell_syntax or (syntax[0][-1] if syntax else "")
    return word._replace(text=word.text + text, shell_syntax=found)


def _as_trial(words: list[_Word], path: str) -> Trial:
    first = next((index for index, word in enumerate(words) if not word.is_assignment), None)
    if first is None:
        raise EzpzError(
            f"{path}:{words[0].line} sets a variable, and has no command",
            "put it before a command on the same line, or pass -x NAME=VALUE to ezpz sweep",
        )
    # The program gets the file's own bytes, as from a shell, whatever the locale.
    texts = [os.fsdecode(word.text.encode()) for word in words]
    trial = Trial(words[0].line, texts[first:], dict(text.split("=", 1) for text in texts[:first]))
    _check(trial, f"{path}:{trial.line}")
    return trial


def _check(trial: Trial, where: str) -> None:
    """Refuse a line which shows that other trials would not run as they were meant to."""
    program = trial.command[0]
    if program.startswith("-"):
        raise EzpzError(
            f"{where} starts with a flag, and has no command",
            "to continue a command, end the line before with \\, and put no comment between them",
        )
    if program in _SHELL_ONLY or trial.command[:2] == ["conda", "activate"]:
        raise EzpzError(
            f"{where} starts with `{program}`, which needs a shell, and no shell runs these lines",
            "set things up before ezpz sweep, and write each trial out on a line of its own; "
            "for a shell in one trial, write sh -c '...'",
        )
    if mask := chosen_gpus(trial.env):
        raise EzpzError(
            f"{where} sets {mask}, so its trial could get the GPU of another",
            "leave it out: the sweep gives each trial its own GPUs, and -n says how many",
        )
