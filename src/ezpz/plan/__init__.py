"""From the flags of a launch to a complete plan: the command, checks, containers and claims."""
