"""Keeps Ctrl-C working in the two waits that cannot return to Python: joining and finishing."""

import signal
import threading
from collections.abc import Callable


def let_interrupt_kill() -> Callable[[], object]:
    """Makes Ctrl-C end the process, unless the program handles it, and returns what undoes that."""
    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        return lambda: None
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    return lambda: signal.signal(signal.SIGINT, signal.default_int_handler)
