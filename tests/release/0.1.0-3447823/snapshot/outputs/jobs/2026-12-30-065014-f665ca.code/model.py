NAME = "submitted"
