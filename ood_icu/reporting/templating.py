"""The templates, in which every value is escaped unless it is marked as safe."""

from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from ood_icu.reporting import words

_TEMPLATES = Environment(
    loader=PackageLoader("ood_icu.reporting"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_TEMPLATES.filters["number"] = words.number
_TEMPLATES.filters["verdict"] = words.VERDICTS.get
_TEMPLATES.globals["words"] = words


def render(template: str, **values: Any) -> str:
    return _TEMPLATES.get_template(template).render(values)
