"""What an attacker may change, and what counts as success."""
