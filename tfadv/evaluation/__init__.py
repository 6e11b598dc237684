"""`tfadv.evaluate`: the whole job, from files to a run folder."""
