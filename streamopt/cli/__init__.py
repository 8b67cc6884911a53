"""The `streamopt` command: argument parsing and display only."""


def main() -> None:
    from streamopt.cli.app import app

    app()
