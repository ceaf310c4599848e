"""Starting a command on every rank, and watching over it. No torch."""


def run(args: list[str]) -> int:
    """Do what `ezpz launch ARGS...` does, and return its exit status.

    Bad input raises `ezpz.errors.EzpzError` before anything starts.
    """
    # Here, so that `import ezpz.launch` stays light.
    from ezpz.launch.steps import launch
    from ezpz.plan.options import help_text, parse_options

    options = parse_options(args)
    if options.help:
        print(help_text())
        return 0
    return launch(options)
