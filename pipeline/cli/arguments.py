"""The argument parser that every command uses."""

import argparse
from typing import NoReturn

from pipeline.cli.main import COMMANDS
from pipeline.errors import Refused


class Parser(argparse.ArgumentParser):
    """Parses one command's arguments. A mistake raises `Refused`, where argparse would exit."""

    def __init__(self, command: str, epilog: str) -> None:
        super().__init__(
            prog=f"admit {command}",
            description=f"{COMMANDS[command]}.",
            epilog=epilog,
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )

    def error(self, message: str) -> NoReturn:
        """Refuse the command line, and point to the command's help."""
        raise Refused(f"{message}. See `{self.prog} --help`.")
