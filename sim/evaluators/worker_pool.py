"""Making calls in other processes: local workers, a Dask cluster, or any other Executor."""

import contextlib
import io
import signal
import sys
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import (
    FIRST_COMPLETED,
    BrokenExecutor,
    CancelledError,
    Executor,
    Future,
    wait,
)
from importlib.machinery import PathFinder
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any, Self, TypeVar

import cloudpickle

from edgeevo.core.errors import InputError
from edgeevo.core.libraries import INSTALLED

Result = TypeVar("Result")

ATTEMPTS = 3  # at a call whose worker dies
PATIENCE = 30.0  # seconds for a cluster to answer, or to have a worker
IDLE_SECONDS = 120  # then a worker ends, so that none outlives a killed run for long


class WorkerPool:
    """A pool that makes calls on `executor`, or else on `size` processes that it starts itself."""

    def __init__(self, size: int, executor: Executor | None = None) -> None:
        self._size, self._executor = size, executor
        self._own: Any = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()

    def shutdown(self) -> None:
        """End the pool's own processes. A later call starts new ones."""
        if self._own:
            self._own.shutdown(kill_workers=True)
            self._own = None

    def size(self) -> int:
        """Return how many calls run at once. Of all executors, only a cluster reports that."""
        return self._executor.size() if isinstance(self._executor, Cluster) else self._size

    def run(self, calls: Sequence[Callable[[], Result]]) -> list[Result]:
        """Return the calls' results in order."""
        results = dict(self.as_completed(calls))
        return [results[index] for index in range(len(calls))]

    def as_completed(self, calls: Sequence[Callable[[], Result]]) -> Iterator[tuple[int, Result]]:
        """Yield each call's index and result. A call is made again if its worker dies."""
        waiting = dict(enumerate(map(pickle_for_workers, calls)))
        deaths = 0
        while waiting:
            try:
                for index, result in self._attempt(dict(waiting)):
                    del waiting[index]
                    deaths = 0
                    yield index, result
            except BrokenExecutor:
                if (deaths := deaths + 1) == ATTEMPTS:
                    raise _workers_died_error() from None
                warnings.warn("A worker died. New processes here take over.", stacklevel=2)
                self._executor = None  # a broken pool never works again
                self.shutdown()

    def _attempt(self, payloads: dict[int, bytes]) -> Iterator[tuple[int, Any]]:
        executor = self._executor or self._processes()
        futures: dict[Future[Any], int] = {}
        try:
            for index, payload in payloads.items():
                futures[executor.submit(_unpickle_and_call, payload)] = index
            while futures:
                done = wait(futures, timeout=PATIENCE / 6, return_when=FIRST_COMPLETED).done
                if not done:
                    self.size()  # refuses a cluster that has no worker left
                for future in done:
                    yield futures.pop(future), future.result()
        finally:
            if futures and executor is self._own:
                self.shutdown()
            else:
                for future in futures:
                    future.cancel()

    def _processes(self) -> Any:
        # Unlike multiprocessing's, loky's workers neither fork threads nor run the user's script.
        import loky

        self._own = self._own or loky.ProcessPoolExecutor(
            self._size,
            timeout=IDLE_SECONDS,
            initializer=signal.signal,
            initargs=(signal.SIGINT, signal.SIG_IGN),  # the parent handles Ctrl-C
            env={"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"},
        )
        return self._own


def pickle_for_workers(value: object) -> bytes:
    """Pickle a value, with the code that a worker could not import, such as a notebook's."""
    try:
        with io.BytesIO() as file, contextlib.ExitStack() as registered:
            _Pickler(file, registered).dump(value)
            return file.getvalue()
    except Exception as error:
        raise InputError(
            f"The task cannot be sent to worker processes: {error}. Open files and connections "
            "inside the environment's factory, or keep to this process with --threads 1."
        ) from None


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """A pickler that also sends the code of modules which are not on the path, as pytest's are."""

    def __init__(self, file: io.BytesIO, registered: contextlib.ExitStack) -> None:
        super().__init__(file)
        self._registered = registered
        self._seen = {"__main__", *cloudpickle.list_registry_pickle_by_value()}

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, type | FunctionType | ModuleType):
            name = value.__name__ if isinstance(value, ModuleType) else value.__module__
            if name not in self._seen and _is_off_the_path(module := sys.modules.get(name)):
                cloudpickle.register_pickle_by_value(module)
                self._registered.callback(cloudpickle.unregister_pickle_by_value, module)
            self._seen.add(name)
        return super().reducer_override(value)


def _is_off_the_path(module: ModuleType | None) -> bool:
    """Return whether it is the user's, and importing its name afresh would not find its file."""
    file = getattr(module, "__file__", None) or ""
    if not module or not file.endswith(".py") or file.startswith(INSTALLED):
        return False
    top, *inner = module.__name__.split(".")
    if top == "edgeevo":
        return False
    # `importlib.util.find_spec` would only look in `sys.modules`.
    spec = next(filter(None, (finder.find_spec(top, None) for finder in sys.meta_path)), None)
    for name in inner:
        spec = spec and PathFinder.find_spec(name, list(spec.submodule_search_locations or ()))
    return not (spec and spec.origin and Path(spec.origin).resolve() == Path(file).resolve())


def _unpickle_and_call(payload: bytes) -> Any:
    return cloudpickle.loads(payload)()


def _workers_died_error() -> InputError:
    return InputError(
        "Workers keep dying on the same episodes: the plant crashes them, or memory runs out. "
        "Run it in this process, with --threads 1 and no scheduler, to see which."
    )


class Cluster(Executor):
    """An executor on a Dask client. Dask itself gives a dead worker's calls to another."""

    def __init__(self, client: Any) -> None:
        self._client, self._executor = client, client.get_executor(pure=False)

    def submit(self, function: Callable[..., Result], /, *args: Any, **kwargs: Any) -> Any:
        """Schedule a call on the cluster, and return its future."""
        return self._executor.submit(function, *args, **kwargs)

    def size(self) -> int:
        """Return the number of the workers' threads, waiting a while if there is no worker."""
        deadline = time.monotonic() + PATIENCE
        while not (threads := sum(self._client.nthreads().values())):
            if time.monotonic() > deadline:
                raise InputError("The Dask cluster has no worker. Start some with `dask worker`.")
            time.sleep(0.2)
        return int(threads)


@contextlib.contextmanager
def dask_cluster(address: str | None) -> Iterator[Executor | None]:
    """Connect to a Dask scheduler, and yield an executor on its workers.

    ```python
    with ee.dask_cluster("tcp://host:8786") as executor:
        run = ee.train(task, executor=executor)
    ```

    Args:
        address: The address that `dask scheduler` printed. With None it yields None, which
            `train` and `evaluate` take to mean this machine.
    """
    if address is None:
        yield None
        return
    try:
        import distributed
    except ImportError:
        raise InputError("A scheduler needs Dask: pip install 'distributed>=2025.1'.") from None
    try:
        client = distributed.Client(address, timeout=PATIENCE / 3, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"No Dask scheduler answers at {address}: {error}. Give the address that "
            "`dask scheduler` printed."
        ) from None
    with client:
        try:
            yield Cluster(client)
        except distributed.KilledWorker:
            raise _workers_died_error() from None
        except (CancelledError, distributed.comm.CommClosedError):
            raise InputError(f"Lost the Dask scheduler at {address}. Start it again.") from None
