"""`python -m libdrmaa path` prints the shared library's path."""

import argparse

from . import Error, library_path
from ._files import gridengine_path


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m libdrmaa")
    parser.add_argument("what", choices=["path"], help="print the shared library's path, for DRMAA_LIBRARY_PATH")
    parser.add_argument("--gridengine", action="store_true", help="that of the Grid Engine flavour")
    args = parser.parse_args()
    try:
        print(gridengine_path() if args.gridengine else library_path())
    except Error as error:
        parser.exit(1, f"{error}\n")


if __name__ == "__main__":
    main()
