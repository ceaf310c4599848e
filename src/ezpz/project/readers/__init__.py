"""One reader for each kind of project file. A reader runs no program, and changes nothing."""
