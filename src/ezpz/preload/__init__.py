"""`--preload`: the process that imports once on a node, and forks its ranks.

That process is the fork server, a child of the agent. It watches the imports (`import_watch.py`)
and reads the program (`script_settings.py`). If forked ranks would differ from fresh ones, it says
why and starts fresh ones. None of the user's program has run by then.
"""
