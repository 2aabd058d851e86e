"""Clusters and sites that are slow to start, which all the workers of a test run use at the same time."""

import contextlib
import fcntl
import pickle
import shutil


def start_once(folder, name, start):
    """What `start` returns in the first worker that asks for `name`. The others wait for it, and get a copy."""
    with open(folder / name, "a+b") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        if not (folder / name).stat().st_size:
            pickle.dump(start(), file)
        file.seek(0)
        return pickle.load(file)


def close_all(folder):
    """Closes what the workers have started."""
    with contextlib.ExitStack() as started:
        started.callback(shutil.rmtree, folder)
        for file in folder.iterdir():
            if saved := file.read_bytes():
                started.callback(pickle.loads(saved).close)
