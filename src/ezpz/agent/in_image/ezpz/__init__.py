"""Puts the real package in its own place: the image's if it has one, and else the launch's.

The folder that holds the launch's cannot go on the path, as it holds the host's torch too.
"""

import importlib.machinery
import importlib.util
import os
import sys

if __name__ == "ezpz":
    here = os.path.dirname(os.path.dirname(__file__))
    outside = os.path.abspath(os.path.join(here, *3 * [os.pardir]))
    others = importlib.machinery.PathFinder.find_spec("ezpz", [p for p in sys.path if p != here])
    # A plain folder named ezpz, such as a checkout, has no loader.
    spec = others if others and others.loader else None
    spec = spec or importlib.machinery.PathFinder.find_spec("ezpz", [outside])
    assert spec and spec.loader
    sys.modules["ezpz"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules["ezpz"])
