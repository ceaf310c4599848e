"""Starting a command on every rank, and watching over it. No torch."""


def run(args: list[str]) -> int:
    """Do what `ezpz launch ARGS...` does, and return its exit status.

    Bad input raises `ezpz.errors.EzpzError` before anything starts.
    """
    # Agents import this package too, and should not pay for the supervisor.
    from ezpz.plan.options import help_text, parse_options
    from ezpz.supervisor.launch import supervise

    options = parse_options(args)
    if options.help:
        print(help_text())
        return 0
    return supervise(options)
