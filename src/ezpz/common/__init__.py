"""Helpers that every part shares. They use only the standard library, and are quick to import.

The shell library has its own copy of two rules: `messages.py` in core/log.sh, and `secrets.py`, for
URLs, in python/install.sh.
"""
