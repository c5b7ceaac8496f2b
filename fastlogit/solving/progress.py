"""What `verbose` shows."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from fastlogit.kernels.threads import keeping_start_method
from fastlogit.optimize.records import Iteration


@contextlib.contextmanager
def iteration_display(verbose: int) -> Iterator[Callable[[Iteration], object] | None]:
    """A callback that shows nothing (0), a progress bar (1), or a line for each iteration (2)."""
    if verbose != 1:
        yield _print_line if verbose else None
        return
    with progress_bar(" iterations") as bar:

        def update(record: Iteration) -> None:
            bar.set_postfix_str(f"objective {record.objective:.9g}, decrement {record.decrement:.1e}", refresh=False)
            bar.update()

        yield update


def _print_line(record: Iteration) -> None:
    print(
        f"iteration {record.iteration:3d}  objective {record.objective:.12g}  decrement {record.decrement:.2e}  "
        f"passes {record.n_passes:.1f}  {record.seconds:.3f} s",
        flush=True,
    )


def read_bar(title: str, n_batches: int | None) -> Any:
    """For one read of data that are not in memory."""
    return progress_bar(" batches", n_batches, f"fastlogit {title}")


def progress_bar(unit: str, total: int | None = None, title: str = "fastlogit") -> Any:
    from tqdm.auto import tqdm

    with keeping_start_method():
        return tqdm(desc=title, total=total, unit=unit)
