"""The commands that look at runs from outside: runs, report, status, plot, logs and the like."""
