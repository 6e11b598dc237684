"""How a command runs: quietly, with one line for bad input, and to an exit code."""

import io
import os
import sys
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NoReturn

import cyclopts

import tfadv
from tfadv.errors import InputError, summary
from tfadv.utils.startup import import_tensorflow

BAD_INPUT = 2
GATE_FAILED = 3
INTERRUPTED = 130

typed: list[str] = []  # The command line that is running.


class GateFailed(Exception):
    pass


def new_app(name: str, **options: object) -> cyclopts.App:
    return cyclopts.App(
        name=name,
        version=tfadv.__version__,
        suppress_keyboard_interrupt=False,
        result_action="return_none",
        **options,  # type: ignore[arg-type]
    )


def run_app(app: cyclopts.App, arguments: Sequence[str] | None = None) -> int:
    """The exit code. Any other error is a bug of tfadv's, and keeps its traceback."""
    typed[:] = [app.name[0], *(sys.argv[1:] if arguments is None else arguments)]
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="keras|tensorflow|matplotlib")
            app(arguments, exit_on_error=False, print_error=False)
    except (InputError, OSError, MemoryError, cyclopts.CycloptsError) as error:
        text = " ".join(str(error).split()) or summary(error)
        print(f"{app.name[0]}: {text}", file=sys.stderr)
        return BAD_INPUT
    except GateFailed:
        return GATE_FAILED
    except KeyboardInterrupt:
        return INTERRUPTED
    return 0


def script(function: Callable[..., None]) -> NoReturn:
    """Run a function as a command with the same manners."""
    raise SystemExit(run_app(new_app(Path(sys.argv[0]).name, default_command=function)))


def import_tensorflow_quietly() -> None:
    """For a command's own process, without TensorFlow's messages unless the user asks for them."""
    if "tensorflow" in sys.modules or os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3") != "3":
        import_tensorflow(freeze=True)
        return
    stderr = os.dup(2)  # Some lines are written from C++ before the level is read.
    try:
        with open(os.devnull, "w") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        import_tensorflow(freeze=True)
    finally:
        os.dup2(stderr, 2)
        os.close(stderr)
