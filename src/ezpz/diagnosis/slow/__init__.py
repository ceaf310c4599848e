"""What a launch uses, and why it is slow: the record of it, and the findings, which are pure."""
