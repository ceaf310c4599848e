from views.conftest import command, in_the_queue, listed, project

__all__ = ["command", "in_the_queue", "listed", "project"]
