"""Ways for a `serve` process to meet trouble at a chosen step. They add to its real store and replace nothing."""

import contextlib
import os
import signal
import time

from otel_stall.store.folder import Store


def _at_steps(act):
    create, remove = Store.create, Store.remove

    @contextlib.contextmanager
    def watched_create(store, path):
        what = "note" if path.endswith(".json") else "merge" if "merged" in path else "write"
        with create(store, path) as file:
            yield file
            if path.startswith(("spans", "compaction")):
                act(f"in {what}")
        if path.startswith(("spans", "compaction")):
            act(f"after {what}")

    def watched_remove(store, path):
        remove(store, path)
        if path.endswith(".parquet"):
            act("after removal")

    Store.create, Store.remove = watched_create, watched_remove


def die(step, after):
    """SIGKILL on reaching a step, having passed it `after` times."""
    passes = iter(range(after))

    def act(reached):
        if reached == step and next(passes, None) is None:
            os.kill(os.getpid(), signal.SIGKILL)

    _at_steps(act)


def hold_writes(flag):
    """A disk that hangs for as long as the file `flag` exists. `flag`.held appears when a write is waiting."""

    def act(reached):
        while reached == "in write" and flag.exists():
            flag.with_suffix(".held").touch()
            time.sleep(0.01)

    _at_steps(act)
