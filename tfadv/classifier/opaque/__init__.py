"""Models that run outside TensorFlow, and so have no graph to rewrite or to differentiate."""
