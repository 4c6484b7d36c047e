"""Add corrected_score to a table of scores, by each site's decision in an earlier run.

  ood-icu correct predictions=new.csv run=DIR

DIR is a folder of audit, or of train scenario=final. The table is read as that run read its own,
unless a key says otherwise. A site that the run never saw gets its region's decision, or else
the common one. The score is blank where the model is not to be used, or not yet.
"""

from pathlib import Path

from omegaconf import DictConfig

from ood_icu.cli import app, terminal
from ood_icu.cli.arguments import keywords, overrides, required


def run(config: DictConfig, out: Path) -> None:
    from ood_icu.workflows.correct import correct

    keys = keywords("correct", config)
    table = required(keys, "predictions", "the file", "FILE")
    folder = required(keys, "run", "an output folder of audit or train")
    # A key that was not given must not put its default in place of what the run used.
    named = {name for name, _ in overrides()}
    columns = {
        role: name for role, name in keys.pop("columns").items() if f"columns.{role}" in named
    }
    keys = {name: value for name, value in keys.items() if name in named}
    with terminal.working("Correcting"):
        result = correct(table, folder, out, columns=columns, **keys)
    terminal.finish(result)


if __name__ == "__main__":
    app.main("correct", run, __doc__)
