"""Run benchmarks: `python -m benchmarks [AREA[.CASE]]...`, or all of them.

An area is a module here with a `CASES` list. A case is a function that yields figures.
"""

import argparse
import multiprocessing
import pkgutil
import sys
from importlib import import_module

import benchmarks
from benchmarks.harness import SkippedError


def run(name: str) -> None:
    area, _, wanted = name.partition(".")
    module = import_module(f"benchmarks.{area}")
    for case in [getattr(module, wanted)] if wanted else getattr(module, "CASES", []):
        try:
            for figure in case():
                print(figure, flush=True)
        except SkippedError as reason:
            print(f"| {area}.{case.__name__} | | | | | skipped: {reason} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="AREA[.CASE]")
    modules = pkgutil.iter_modules(benchmarks.__path__)
    names = parser.parse_args().names or [m.name for m in modules if m.name != "__main__"]
    print("| case | streamopt | peer | peer's figure | ratio | remark |", flush=True)
    print("|---" * 6 + "|", flush=True)
    failed = []
    for name in names:
        # A process each, so that one area's memory and threads are not charged to the next.
        process = multiprocessing.get_context("fork").Process(target=run, args=(name,))
        process.start()
        process.join()
        failed += [name] if process.exitcode else []
    sys.exit(f"failed: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
