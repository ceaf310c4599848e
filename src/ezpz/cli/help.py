"""Help as plain text, laid out like that of `ezpz launch`, whichever Typer is installed."""

from typing import Any

from typer.core import TyperCommand, TyperGroup

Rows = list[tuple[str, str]]

TYPERS_FLAGS = {
    "help": "show this text",
    "install_completion": "make the Tab key complete ezpz in this shell",
    "show_completion": "print the script that does so",
}


class Command(TyperCommand):
    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        arguments = (param for param in self.params if param.param_type_name == "argument")
        return ["[FLAGS]", *(f"[{_spelling(param)}]" for param in arguments)]

    def sections(self, ctx: Any) -> dict[str, Rows]:
        return _parameters(self, ctx)

    def format_help(self, ctx: Any, formatter: Any) -> None:
        _write(self, self.sections(ctx), ctx, formatter)


class Group(TyperGroup):
    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return ["[FLAGS] COMMAND ..."]

    def format_help(self, ctx: Any, formatter: Any) -> None:
        rows = [(name, each.help or "") for name, each in self.commands.items() if not each.hidden]
        _write(self, {"Commands": rows, **_parameters(self, ctx)}, ctx, formatter)


def _spelling(param: Any) -> str:
    if param.param_type_name == "argument":
        return str(param.metavar or param.name.upper())
    names = ", ".join(sorted([*param.opts, *param.secondary_opts], key=len))
    return f"{names} {param.metavar}" if param.metavar else names


def _parameters(command: Any, ctx: Any) -> dict[str, Rows]:
    sections: dict[str, Rows] = {"Arguments": [], "Flags": []}
    for param in command.get_params(ctx):
        title = "Arguments" if param.param_type_name == "argument" else "Flags"
        title = getattr(param, "rich_help_panel", None) or title
        text = TYPERS_FLAGS.get(param.name, param.help)
        sections.setdefault(title, []).append((_spelling(param), text))
    return sections


def _write(command: Any, sections: dict[str, Rows], ctx: Any, formatter: Any) -> None:
    command.format_usage(ctx, formatter)
    formatter.write_paragraph()
    formatter.write_text(command.help)
    for title, rows in sections.items():
        if rows:
            with formatter.section(title):
                formatter.write_dl(rows)
    if command.epilog:
        formatter.write_paragraph()
        formatter.write_text(command.epilog)
