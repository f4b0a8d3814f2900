"""Work done ahead in threads. Decoding and encoding images release the interpreter's lock."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from itertools import count


def prefetch[T, U](
    function: Callable[[T], U], items: Iterable[T], workers: int, ahead: int = 32
) -> Generator[U, None, None]:
    """`map`, in order, with at most `ahead` results held. With no workers, it is plain `map`."""
    if not workers:
        yield from map(function, items)
        return
    pool = ThreadPoolExecutor(min(workers, os.cpu_count() or 1))
    pending: deque[Future[U]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) >= ahead:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def read_ahead[T](items: Iterator[T], workers: int, ahead: int) -> Iterator[T]:
    """The items of an iterator that holds no None, made by one thread if there are any `workers`."""
    with closing(prefetch(lambda _: next(items, None), count(), min(workers, 1), ahead)) as made:
        while (item := next(made)) is not None:
            yield item
