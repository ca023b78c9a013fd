"""The program, which is a build step and so must start and end quickly."""

import atexit
import gc
import os
import signal
from collections.abc import Callable
from functools import partial


def _interrupt(number: int, frame: object) -> None:
    """Unwinds, which removes unfinished files; then dies of the signal, so that make or a shell stops too."""
    atexit.register(signal.raise_signal, number)
    atexit.register(signal.signal, number, signal.SIG_DFL)
    raise KeyboardInterrupt


def _on_signals(handler: Callable[[int, object], None] | signal.Handlers) -> None:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:  # As under nohup.
            signal.signal(number, handler)


def run() -> None:
    _on_signals(signal.SIG_DFL)  # While importing there is nothing to unwind; nor is there in a worker.
    os.register_at_fork(after_in_child=partial(_on_signals, signal.SIG_DFL))
    gc.set_threshold(100_000)  # Importing makes many objects, and next to no garbage.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")  # Looking for them reads every package's metadata.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # `check` has a worker on each core, and idle threads spin.
    from kernwright.commands import main

    _on_signals(_interrupt)
    try:
        main(prog_name="kernwright")
    finally:
        _on_signals(signal.SIG_DFL)
        gc.freeze()  # Spares the collections at exit.


if __name__ == "__main__":
    run()
