"""A limit on BLAS's threads that is safe under concurrent fits."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from threadpoolctl import threadpool_limits

_lock = threading.Lock()


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Use one BLAS thread, unless another call is doing so already.

    The setting is global, so an overlapping call would restore the first one's limit. The first
    must also be the one to restore it: threadpoolctl ignores other threads while that one lives.
    """
    if not _lock.acquire(blocking=False):
        yield
        return
    try:
        with threadpool_limits(1, "blas"):
            yield
    finally:
        _lock.release()
