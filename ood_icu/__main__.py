"""`ood-icu COMMAND key=value`, which is `python -m ood_icu.COMMAND key=value`."""

import os
import re
import runpy
import sys
from pathlib import Path

from ood_icu.commands import COMMANDS
from ood_icu.errors import did_you_mean


def main() -> None:
    name, *arguments = sys.argv[1:] or ["--help"]
    if name in ("-sc", "--shell-completion"):
        complete(arguments)
    elif name in ("--help", "-h"):
        print("Usage: ood-icu COMMAND key=value ...\n")
        for command, about in COMMANDS.items():
            print(f"  {command:<11}{about.summary}")
        print("\nood-icu COMMAND --help gives examples and keys.")
        print('For tab completion, run: eval "$(ood-icu -sc install=bash)"')
    elif name not in COMMANDS:
        sys.exit(f"Error: There is no command {name}.{did_you_mean(name, COMMANDS)} See --help.")
    else:
        run(name, arguments)


def run(name: str, arguments: list[str]) -> None:
    sys.path.append(str(Path.cwd()))  # so that the user's own modules are found, as with -m
    sys.argv[1:] = arguments
    runpy.run_module(f"ood_icu.{name}", run_name="__main__")


def complete(arguments: list[str]) -> None:
    """Hydra's tab completion, which knows of no command between the program and its keys."""
    if any(word.startswith("query=") for word in arguments):
        program, *rest = re.split(r"\s+", os.environ["COMP_LINE"].lstrip(), maxsplit=2)
        if len(rest) < 2:
            print(*(name for name in COMMANDS if name.startswith("".join(rest))))
            return
        os.environ["COMP_LINE"] = f"{program} {rest[1]}"
    run("train", ["-sc", *arguments])  # every command composes the same config


if __name__ == "__main__":
    main()
