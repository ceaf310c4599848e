"""The commands that work on a launch from outside it: report, stacks and kill."""
