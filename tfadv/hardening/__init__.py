"""`tfadv.harden`: train a copy of a model against a threat, and compare the two."""
