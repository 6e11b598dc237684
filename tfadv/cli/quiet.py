"""For scripts: `from tfadv.cli.quiet import keras` is `import keras` without start-up messages."""

from tfadv.cli.running import import_tensorflow_quietly

import_tensorflow_quietly()

import keras  # noqa: E402

__all__ = ["keras"]
