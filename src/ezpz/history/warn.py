"""History's messages. Trouble with metrics is reported once, and never stops the training."""

import functools

from ezpz.common import messages


def inform(text: str) -> None:
    messages.info(f"History: {text}")


def say(text: str) -> None:
    messages.say(f"History: {text}")


warn = functools.cache(say)
