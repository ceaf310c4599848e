"""Helpers that every part shares. They use only the standard library, and are quick to import."""
