"""The one error that ezpz shows without a traceback."""


class EzpzError(RuntimeError):
    """Something that the user can put right: what happened, and what to do."""

    status = 1  # of the command that it ends

    def __init__(self, cause: str, fix: str = "") -> None:
        super().__init__(f"{cause}\n  fix: {fix}" if fix else cause)
        self.cause = cause
        self.fix = fix
