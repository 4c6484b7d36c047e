"""`ood-icu COMMAND key=value`, which is `python -m ood_icu.COMMAND key=value`."""

import runpy
import sys
from pathlib import Path

from ood_icu.commands import COMMANDS
from ood_icu.errors import did_you_mean


def main() -> None:
    name, *arguments = sys.argv[1:] or ["--help"]
    if name in ("--help", "-h"):
        print("Usage: ood-icu COMMAND key=value ...\n")
        for command, about in COMMANDS.items():
            print(f"  {command:<11}{about.summary}")
        print("\nood-icu COMMAND --help gives examples and keys.")
    elif name not in COMMANDS:
        sys.exit(f"Error: There is no command {name}.{did_you_mean(name, COMMANDS)} See --help.")
    else:
        sys.path.append(str(Path.cwd()))  # so that the user's own modules are found, as with -m
        sys.argv[1:] = arguments
        runpy.run_module(f"ood_icu.{name}", run_name="__main__")


if __name__ == "__main__":
    main()
