"""``--scheduler ADDRESS``: send the fits to a Dask cluster that is already running."""

from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import contextmanager

from ..data import InputError

SCHEDULER_HELP = "Fit on the Dask cluster with this scheduler. Default: in this process."
SECONDS_TO_CONNECT = 10.0


@contextmanager
def executor_at(address: str | None) -> Iterator[Executor | None]:
    if address is None:
        yield None
        return
    try:
        from distributed import Client
    except ImportError as error:
        raise InputError(
            "--scheduler needs Dask, which is an extra: pip install 'bayeszoo[dask]'."
        ) from error
    if not address.strip():
        raise InputError("--scheduler takes an address, such as tcp://127.0.0.1:8786.")
    try:
        client = Client(address, timeout=SECONDS_TO_CONNECT, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"No Dask scheduler answers at {address}. Start one with `dask scheduler`, and give "
            f"the address that it prints. ({error})"
        ) from error
    with client:
        yield client.get_executor(pure=False)
