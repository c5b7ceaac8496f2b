import argparse
from pathlib import Path

from . import report
from .problems import PROBLEMS, REAL
from .race import installed, race


def main():
    parser = argparse.ArgumentParser(description="Time fastlogit beside every peer that is installed.")
    parser.add_argument(
        "problems", nargs="*", metavar="problem", help=f"any of {list(PROBLEMS)}; by default, the public ones"
    )
    parser.add_argument("--write", type=Path, metavar="FOLDER", help="put the table and the chart in this folder")
    parser.add_argument("--limit", type=float, default=30, help="the longest fit to wait for, in seconds")
    arguments = parser.parse_args()
    if unknown := set(arguments.problems) - set(PROBLEMS):
        parser.error(f"no such problem: {sorted(unknown)}")
    versions, results = installed(), {}
    for name in arguments.problems or REAL:
        times = race(PROBLEMS[name](), versions, arguments.limit)
        print(name, {library: float(f"{seconds:.3g}") for library, seconds in times.items()}, flush=True)
        if "fastlogit" not in times:
            raise SystemExit(f"fastlogit was not accurate enough on {name}.")
        if len(times) > 1:
            results[name] = times
    print(table := report.table(results, versions))
    if arguments.write:
        report.write_chart(arguments.write / "images" / "peers.png", results)
        report.write_table(arguments.write / "performance.md", table)


if __name__ == "__main__":
    main()
