"""`ezpz launch` in the list of commands. `main` runs it without Typer."""

import typer


def register(app: typer.Typer) -> None:
    @app.command()
    def launch() -> None:
        """Run a command on every rank, and say why it stopped."""
