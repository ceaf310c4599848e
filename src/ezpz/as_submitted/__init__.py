"""What a submitted job's Pythons load as they start. Each snapshot gets a copy of these files."""
