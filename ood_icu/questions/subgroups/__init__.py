"""Does the model do worse for some patients than for the others at the same site?"""

from ood_icu.errors import UserError
from ood_icu.keys import Keys, key


class SubgroupOptions(Keys):
    by: list[str] = key([], "Columns to form subgroups by")
    bands: dict[str, list[int | float]] = key({}, "Where to cut a number: '+bands.age=[50,65,80]'")

    def check(self) -> None:
        for name, cuts in self.bands.items():
            if not cuts or cuts != sorted(set(cuts)):
                raise UserError(f"bands.{name} is {cuts}. Give rising numbers, such as [50,65,80].")
