"""Write simulated files in eICU's raw layout, to rehearse a study without credentials."""

import argparse
from pathlib import Path

from ood_icu.data.cohort.contents import Task
from ood_icu.data.eicu.simulate import write_raw
from ood_icu.data.synthetic import Synthetic
from ood_icu.errors import UserError


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m ood_icu.data.eicu.simulate", description=__doc__
    )
    parser.add_argument("folder", type=Path, help="a new or empty folder")
    parser.add_argument("--sites", type=int, default=16, help="hospitals, with Appendix A.1's ids")
    parser.add_argument("--stays", type=int, default=3000, help="stays that meet the cohort rules")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    try:
        source = Synthetic(sites=args.sites, stays=args.stays, seed=args.seed)
        write_raw(
            source.read(Task.mortality, {}), args.folder, paper_hospitals=True, seed=args.seed
        )
    except UserError as error:
        parser.exit(1, f"{error}\n")
    print(f"Simulated files are ready for: data=eicu data.root={args.folder}")


if __name__ == "__main__":
    main()
