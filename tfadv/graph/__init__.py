"""Reading and rewriting a model's TensorFlow graph."""
