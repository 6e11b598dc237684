"""Generated data, for trying tfadv without any file."""
