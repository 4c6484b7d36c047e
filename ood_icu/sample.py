"""Write simulated tables, as hospitals would export them, to try the other commands on.

ood-icu sample out=sample
ood-icu audit predictions=sample/scores.csv
"""

from pathlib import Path

from omegaconf import DictConfig

from ood_icu.cli import app, terminal


def run(config: DictConfig, out: Path) -> None:
    from ood_icu.workflows.sample import sample

    terminal.finish(sample(out))


if __name__ == "__main__":
    app.main("sample", run, __doc__)
