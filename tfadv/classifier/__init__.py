"""The user's model, whatever its form."""
