"""Interpreter and allocator settings for a long-running process that times streams while it renders."""

import ctypes
import gc
import platform
import sys
from importlib import import_module

_M_MMAP_THRESHOLD, _M_ARENA_MAX = -3, -8


def import_streamlit() -> None:
    """Import Streamlit without plotly, which it loads only to register an unused theme. Saves 16 MB and 0.2 s."""
    sys.modules["plotly"] = None  # type: ignore[assignment]
    try:
        import_module("streamlit")
    finally:
        del sys.modules["plotly"]


def tune_process() -> None:
    # Each script run leaves reference cycles. With the CLI's high threshold, they accumulate to megabytes.
    gc.set_threshold(5000, 5, 5)
    # Timestamps are taken on the event loop thread, which would otherwise wait 5 ms for a rendering thread.
    sys.setswitchinterval(0.0005)
    # By default, glibc retains memory freed in each thread's arena: 100 MB after 600 turns.
    if sys.platform == "linux" and platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_ARENA_MAX, 1)
        libc.mallopt(_M_MMAP_THRESHOLD, 128 * 1024)
