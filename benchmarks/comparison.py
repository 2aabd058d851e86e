"""The options and the table of the benchmarks that put DRMAA 1.0 libraries side by side."""

import argparse
import os
import statistics
from collections.abc import Callable, Collection

# A value for each unit.
Figures = dict[str, float]


def options(description: str | None, rows: Collection[str]) -> argparse.ArgumentParser:
    def names(text: str) -> list[str]:
        if unknown := set(text.split(",")) - set(rows):
            raise argparse.ArgumentTypeError(f"no such row: {', '.join(sorted(unknown))}")
        return text.split(",")

    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("libraries", nargs="+", type=os.path.abspath)
    parser.add_argument("--runs", type=int, default=1, help="the table has medians")
    parser.add_argument("--only", type=names, default=list(rows), help=", ".join(rows))
    return parser


def figure(value: float, unit: str) -> str:
    return f"{value:,.0f} {unit}" if unit == "requests" or value >= 100 else f"{value:.3g} {unit}"


def print_table(
    args: argparse.Namespace, title: Callable[[str], str], measure: Callable[[str, str], Figures], compared: str
) -> None:
    """Calls `measure` with each library and row. The last column has the ratio of the figures in `compared`."""
    print("| Work |", " | ".join(args.libraries), "| First against last |\n|---|---|" + "---|" * len(args.libraries))
    for row in args.only:
        runs = [[measure(library, row) for library in args.libraries] for _ in range(args.runs)]
        medians = [
            {unit: statistics.median(run[unit] for run in each) for unit in each[0]} for each in zip(*runs, strict=True)
        ]
        cells = [", ".join(figure(value, unit) for unit, value in each.items()) for each in medians]
        ratio = f"{medians[-1][compared] / medians[0][compared]:,.2f}x" if medians[0].get(compared) else ""
        print(f"| {title(row)} |", " | ".join(cells), f"| {ratio} |", flush=True)
