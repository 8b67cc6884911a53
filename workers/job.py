"""Fit a model to files on a Dask cluster. Run again after a crash, it resumes."""

import argparse
import sys

import streamopt as so


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "data", nargs="+", help="files, folders, globs or URLs that workers can read"
    )
    parser.add_argument("--target", required=True)
    parser.add_argument("--scheduler", required=True)
    parser.add_argument("--checkpoint", required=True, help="a folder for the fit's progress")
    parser.add_argument("--output", required=True)
    options = parser.parse_args()
    try:
        with so.connect(scheduler=options.scheduler) as client:
            model = so.fit(
                options.data, options.target, client=client, checkpoint=options.checkpoint
            )
        model.save(options.output)
    except so.StreamoptError as error:
        sys.exit(str(error))
    assert model.report is not None
    print(f"{model.report.rows:,} rows, objective {model.report.objective:.6f}")
    if not model.report.converged:
        sys.exit(model.report.message)


if __name__ == "__main__":
    main()
