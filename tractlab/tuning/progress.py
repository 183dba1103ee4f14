"""The progress bar of a sweep."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tqdm import tqdm


@contextmanager
def progress_bar(budget: float, shown: bool | None) -> Iterator[Callable[[str], None]]:
    """Gives a function that shows a line of news beside the seconds used. By default, in notebooks and terminals."""
    if shown is None:
        shown = "ipykernel" in sys.modules or sys.stderr.isatty()
    start, form = time.perf_counter(), "Tuning {bar:24} {n:.1f} of {total:g} s{postfix}"
    with tqdm(total=budget, disable=not shown, leave=False, bar_format=form, file=sys.stdout, miniters=0) as bar:

        def show(news: str) -> None:
            bar.set_postfix_str(news, refresh=False)
            bar.update(min(budget, time.perf_counter() - start) - bar.n)

        yield show
