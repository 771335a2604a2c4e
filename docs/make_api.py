"""Builds api.md from the docstrings of the public names."""

import inspect
import re
from pathlib import Path

import lhcml
from lhcml.classifiers import base, catalogue, limits
from lhcml.evaluation.comparison import Comparison
from lhcml.generators.base import Generator
from lhcml.generators.replicas import Bootstrap
from lhcml.studies.anomalies import AnomalySearch
from lhcml.studies.resonances import ClassifierComparison
from lhcml.tuning.order_search import OrderSearch

INTERNAL = {
    "restore",
    "display",
    "use_space",
    "trainable",
    "settings",
    "add_live",
    "data",
    "training",
}
RESULTS = (Comparison, OrderSearch, Bootstrap, ClassifierComparison, limits.Limits, AnomalySearch)


def _signature(thing: object) -> str:
    if not callable(thing):
        return ""
    parameters = inspect.signature(thing).parameters.values()
    plain = [p.replace(annotation=p.empty) for p in parameters if p.name != "self"]
    return str(inspect.Signature(plain))


def _text(thing: object) -> str:
    """A docstring, with its arguments as a list."""
    text, _, arguments = (inspect.getdoc(thing) or "").partition("Args:\n")
    text = re.sub(r"(?m)^>>> (.*)\n(.*)", r"`\1` gives `\2`.", text)
    return (
        text + re.sub(r"(?m)^    (\*{0,2}\w+):", r"- `\1`:", arguments).replace("\n      ", "\n")
    ).strip()


def _entry(name: str, thing: object, made_by_users: bool = True, skip: type = object) -> list[str]:
    parts = [f"### `{name}{_signature(thing) if made_by_users else ''}`", _text(thing)]
    if inspect.isclass(thing):
        owners = [
            x
            for x in thing.__mro__[::-1]
            if x.__module__.startswith("lhcml") and not issubclass(skip, x)
        ]
        members = {key: value for owner in owners for key, value in vars(owner).items()}
        for key, value in members.items():
            is_member = inspect.isfunction(value) or hasattr(value, "__get__")
            if is_member and key[0] != "_" and key not in INTERNAL and not key.startswith("set_"):
                parts += [f"#### `.{key}{_signature(value)}`", _text(value)]
    return parts


def reference() -> str:
    """The page."""
    parts = [
        "# API reference",
        "Built from the docstrings by `make docs`.",
        "## Functions and models",
    ]
    for name in lhcml.__all__[2:]:
        parts += _entry(f"lhcml.{name}", getattr(lhcml, name), skip=Generator)
    parts += ["## What every generator has", *_entry("Generator", Generator, False)]
    parts += ["## Classifiers", *_entry("Classifier", base.Classifier, False)]
    for name, kind in catalogue.CLASSIFIERS.items():
        parts += _entry(f'classifier("{name}"): {kind.__name__}', kind, skip=kind)
    parts.append("## Samples")
    for name in ("zjets", "resonances", "darkmachines", "top_pairs"):
        parts += _entry(f"lhcml.datasets.{name}", getattr(lhcml.datasets, name))
    parts.append("## Studies")
    for name in (name for name in lhcml.studies.__all__ if not name.isupper()):
        parts += _entry(f"lhcml.studies.{name}", getattr(lhcml.studies, name), name != "Study")
    parts.append("## Results")
    for kind in RESULTS:
        parts += _entry(kind.__name__, kind, False)
    return "\n\n".join(filter(None, parts)) + "\n"


if __name__ == "__main__":
    Path(__file__).with_name("api.md").write_text(reference(), encoding="utf-8")
