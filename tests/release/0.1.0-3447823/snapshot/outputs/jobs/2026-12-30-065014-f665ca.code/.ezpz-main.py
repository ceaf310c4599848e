"""`python snapshot_main.py FOLDER -m|-c TARGET ARGS`: as `python -m|-c`, importing from FOLDER.

Python itself would look in the current folder first, where the code may have changed. Each snapshot
has a copy of this file where the job starts, so that --preload imports from there too.
"""

import runpy
import sys

if __name__ == "__main__":
    sys.path[0], mode, target = sys.argv[1:4]
    sys.argv = [mode, *sys.argv[4:]]
    # `this` keeps these names alive, while the program gets a main module of its own.
    this, main = sys.modules["__main__"], type(sys)("__main__")
    sys.modules["__main__"] = main
    if mode == "-m":
        # What the interpreter itself calls for -m; the public run_module would not stay `__main__`.
        runpy._run_module_as_main(target)  # type: ignore[attr-defined]
    else:
        exec(compile(target, "<string>", "exec"), vars(main))
