"""Runs a small parameter sweep as an array, and prints each result as it comes."""

import sys
from datetime import timedelta
from pathlib import Path

import libdrmaa


def main() -> None:
    with libdrmaa.Session() as session:
        tasks = session.submit_array(
            range(1, 6),
            sys.executable,
            "-c",
            "import sys; print(int(sys.argv[1]) ** 2)",
            libdrmaa.INDEX,
            stdout=f"square-{libdrmaa.INDEX}.txt",
            time_limit=timedelta(minutes=1),
        )
        for task in libdrmaa.as_completed(tasks):
            task.result().check()
            print(task.index, "squared is", Path(f"square-{task.index}.txt").read_text().strip())


if __name__ == "__main__":
    main()
