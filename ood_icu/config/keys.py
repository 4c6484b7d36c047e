"""Groups of keys that check themselves. `config/` builds the tree of settings from them.

Nothing here imports pydantic until a value is checked, so `--help` and a mistyped key are quick.
"""

import typing
from collections.abc import Callable, Iterable, Mapping
from copy import deepcopy
from dataclasses import MISSING, Field, dataclass, field, fields
from enum import Enum
from functools import cache
from importlib import resources
from pathlib import Path
from typing import Annotated, Any, ClassVar, NamedTuple, Self, TypeVar

import yaml

from ood_icu.errors import UserError, did_you_mean, listing

T = TypeVar("T")


def key(
    default: Any = None,
    meaning: str = "",
    read: Callable[[Any], Any] | None = None,
    choice: bool = False,
    **bounds: float,
) -> Any:
    """Declare a key of a `Keys` class, or with no arguments a group of keys below it.

    pydantic checks its type and its `bounds`, such as `ge=0`, unless `read` converts it instead.
    A `choice` is a folder of `conf/`, so its value can be the name of a file there.
    """
    about = {"meaning": meaning, "read": read, "choice": choice, "bounds": bounds}
    return field(default_factory=lambda: deepcopy(default), metadata=about)


class Entry(NamedTuple):
    """A key as the reference lists it. Where it is `open`, any key below it is accepted too."""

    default: Any
    meaning: str
    choices: list[str]
    choice: bool
    open: bool


@typing.dataclass_transform(frozen_default=True)
@dataclass(frozen=True)
class Keys:
    """A subclass is a frozen dataclass whose fields are keys, each made with `key`.

    Values are converted and checked whenever one is made. Then the `check` of each class that it
    derives from runs, for rules that span keys.
    """

    #: What stands before its keys' names in the tree, such as "tolerance.".
    prefix: ClassVar[str] = ""
    #: The field that collects any other keys, if it takes them.
    rest: ClassVar[str | None] = None

    def __init_subclass__(cls, group: str | None = None) -> None:
        cls.prefix = f"{group}." if group else cls.prefix
        dataclass(frozen=True)(cls)

    def __post_init__(self) -> None:
        # Choices come last, since their files can refer to other keys.
        for each in sorted(fields(self), key=lambda each: each.metadata["choice"]):
            object.__setattr__(self, each.name, self._converted(each))
        for kind in reversed(type(self).__mro__):
            if check := vars(kind).get("check"):
                check(self)

    @classmethod
    def of(cls, values: Any) -> Self:
        """The group, from a dict of the keys that differ from their defaults."""
        if isinstance(values, cls):
            return values
        known = [each.name for each in fields(cls) if each.name != cls.rest]
        if not isinstance(values, Mapping | None):
            raise UserError(f"{cls.prefix[:-1]} is {values!r}. It is a group: {listing(known)}.")
        others = dict(values or {})
        arguments = {name: others.pop(name) for name in known if name in others}
        if cls.rest:
            arguments[cls.rest] = others
        elif others:
            raise unknown_key(f"{cls.prefix}{next(iter(others))}", cls.entries())
        return cls(**arguments)

    @classmethod
    def among(cls, values: Mapping[str, Any]) -> Self:
        """The group, from a dict that may hold other groups' keys too."""
        return cls(**{each.name: values[each.name] for each in fields(cls) if each.name in values})

    @classmethod
    def entries(cls) -> dict[str, Entry]:
        """The keys of this group and of the groups below it, by their dotted names."""
        entries: dict[str, Entry] = {}
        for each in fields(cls):
            kind, about = _types(cls)[each.name], each.metadata
            if _is_a(kind, Keys):
                entries |= kind.entries()
                continue
            choices = list(kind) if _is_a(kind, Enum) else []
            is_open = about["choice"] or typing.get_origin(kind) is dict
            default = each.default_factory()  # type: ignore[operator]
            name = cls.prefix + ("*" if each.name == cls.rest else each.name)
            entries[name] = Entry(default, about["meaning"], choices, about["choice"], is_open)
        return entries

    def _converted(self, each: Field) -> Any:
        """The value of one field, as its declared type."""
        value = getattr(self, each.name)
        kind, about = _types(type(self))[each.name], each.metadata
        if about["choice"]:
            value = chosen(each.name, value, self)
        if about["read"]:
            value = about["read"](value)
        if _is_a(kind, Keys):
            return kind.of(value)
        if about["choice"] or about["read"]:
            return dict(value) if isinstance(value, Choice) else value
        value = _checked(type(self), each.name, value, self.prefix)
        return value.expanduser() if isinstance(value, Path) else value


def fill(kind: type[T], values: Mapping[str, Any], prefix: str) -> T:
    """Any dataclass, such as a source, from keys that must fit its fields and their types."""
    declared = {each.name: each for each in fields(kind)}  # type: ignore[arg-type]
    for name in values.keys() - declared.keys():
        raise unknown_key(prefix + name, [prefix + known for known in declared])
    for name, each in declared.items():
        if name not in values and each.default is each.default_factory is MISSING:
            raise UserError(f"{prefix}{name} is not set. Give it as {prefix}{name}=VALUE.")
    return kind(**{name: _checked(kind, name, value, prefix) for name, value in values.items()})


def check_types(source: Any, prefix: str = "data.") -> None:
    """Convert a frozen dataclass's fields as `fill` does, however it was made."""
    for name, value in vars(source).items():
        object.__setattr__(source, name, _checked(type(source), name, value, prefix))


def unknown_key(name: str, known: Iterable[str]) -> UserError:
    """An error that suggests a like name in the same group, or else the same name in another."""
    parts = {other: other.rpartition(".") for other in known}
    group, dot, last = name.rpartition(".")
    beside = [leaf for place, _, leaf in parts.values() if place == group]
    elsewhere = [f" Did you mean {other}?" for other, part in parts.items() if part[2] == last]
    hint = did_you_mean(last, beside).replace("mean ", f"mean {group}{dot}")
    hint = hint or next(iter(elsewhere), did_you_mean(name, parts))
    return UserError(f"Unknown key {name}.{hint or ' See --help for the keys.'}")


def as_list(value: Any) -> list[Any]:
    """The value as a list. A key that takes a list also takes one value, or none."""
    if isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping):
        return list(value)
    return [] if value is None else [value]


def choices_of(group: str) -> list[str]:
    folder = resources.files("ood_icu.conf") / group
    return sorted(file.name.removesuffix(".yaml") for file in folder.iterdir())


def chosen(group: str, value: Any, owner: Keys | None = None) -> Any:
    """A name, or a dict of a `name` and changes, as the config that Hydra gives that choice.

    Anything else stays as it is. A `${...}` in the choice's file refers to the keys of `owner`.
    """
    value = {"name": value} if isinstance(value, str) else value
    if not (isinstance(value, Mapping) and "name" in value and "_target_" not in value):
        return value
    config = deepcopy(_choice_file(group, str(value["name"])))
    if "${" in str(config):
        from omegaconf import OmegaConf

        keys = {name: vars(v) if isinstance(v, Keys) else v for name, v in vars(owner).items()}
        tree = OmegaConf.create(keys | {group: config}, flags={"allow_objects": True})
        config = OmegaConf.to_container(tree[group], resolve=True)
    choice = Choice(config | dict(value))
    choice.name = choice.pop("name")
    return choice


class Choice(dict):
    """A choice's config, which remembers its name until a key has read it."""

    name: str


def named(config: Mapping[str, Any], otherwise: str) -> tuple[str, dict[str, Any]]:
    """What a choice is called, and its config."""
    keys = dict(config)
    return config.name if isinstance(config, Choice) else keys.pop("name", otherwise), keys


@cache
def _choice_file(group: str, name: str) -> Any:
    known = choices_of(group)
    if name not in known:
        raise UserError(f"There is no {group} named {name}. Choose from: {listing(known)}.")
    return yaml.safe_load((resources.files("ood_icu.conf") / group / f"{name}.yaml").read_bytes())


def _checked(owner: type, name: str, value: Any, prefix: str) -> Any:
    """`value` as the type of that field of `owner`."""
    from pydantic import ValidationError

    kind = _types(owner)[name]
    container = typing.get_origin(kind)
    if container is list or (value is not None and kind == list[str] | None):
        value = [item.item() if hasattr(item, "dtype") else item for item in as_list(value)]
    elif container is dict and value is None:
        value = {}
    try:
        return _adapter(owner, name).validate_python(value)
    except ValidationError as error:
        first = error.errors()[0]
        cure = first["msg"].split(", unable")[0].replace("Input should", "It should")
        if first["type"] == "enum":
            cure = "Choose from: " + first["ctx"]["expected"].replace("'", "").replace(" or", ",")
        below = "".join(f".{part}" for part in first["loc"][:1] if container is dict)
        verb = "holds" if isinstance(value, list) and first["loc"] else "is"
        raise UserError(f"{prefix}{name}{below} {verb} {first['input']}. {cure}.") from None


@cache
def _adapter(owner: type, name: str) -> Any:
    import pydantic

    about = next(each.metadata for each in fields(owner) if each.name == name)
    kind: Any = Annotated[_types(owner)[name], pydantic.Field(**about.get("bounds", {}))]
    config = pydantic.ConfigDict(
        coerce_numbers_to_str=True, allow_inf_nan=False, arbitrary_types_allowed=True
    )
    return pydantic.TypeAdapter(kind, config=config)


_types: Callable[[type], dict[str, Any]] = cache(typing.get_type_hints)


def _is_a(kind: Any, base: type) -> bool:
    return isinstance(kind, type) and issubclass(kind, base)
