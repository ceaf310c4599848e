"""`python snapshot_main.py FOLDER -m|-c TARGET ARGS`: as `python -m|-c`, importing from FOLDER.

Python itself would look in the current folder first, where the code may have changed. A rank's
Python runs this file by its path, and need not have ezpz.
"""

import sys

if __name__ == "__main__":
    sys.path[0], mode, target = sys.argv[1:4]
    sys.argv = [mode, *sys.argv[4:]]
    if mode == "-m":
        import runpy

        runpy.run_module(target, run_name="__main__", alter_sys=True)
    else:
        this, main = sys.modules["__main__"], type(sys)("__main__")
        sys.modules["__main__"] = main
        exec(compile(target, "<string>", "exec"), vars(main))
