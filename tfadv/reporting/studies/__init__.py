"""The papers' own tables and figures."""
