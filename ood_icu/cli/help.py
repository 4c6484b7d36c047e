"""A command's `--help`. Hydra's own takes a second, to copy its whole store for each group."""

import textwrap
from collections import defaultdict
from collections.abc import Iterable
from importlib import resources
from pathlib import Path

FOOT = """Set any key with KEY=VALUE; `--cfg job` lists them all with their values.
Quote a name with spaces or accents twice: holdout="'Hôpital Nord'"
"""


def help_text(description: str | None, keys: Iterable[str], config_dir: str | None) -> str:
    """It lists the choices in the user's `config_dir` too."""
    choices = defaultdict(set)
    for folder in filter(None, [str(resources.files("ood_icu.conf")), config_dir]):
        for file in Path(folder).glob("*/*.yaml"):
            choices[file.parent.name].add(file.stem)
    choices["+sweep"] = choices.pop("sweep")  # it has no default to override
    groups = (f"{group}: {', '.join(sorted(names))}" for group, names in sorted(choices.items()))
    parts = (
        (description or "").strip(),
        textwrap.fill(f"Keys: {', '.join(keys)}", 100),
        "Choose one of a group with GROUP=NAME:",
        "\n".join(groups),
        FOOT,
    )
    return "\n\n".join(parts)
