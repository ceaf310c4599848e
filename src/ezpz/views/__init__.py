"""The commands that look at runs from outside: runs, report, stacks and kill."""
