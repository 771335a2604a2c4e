"""The thesis's chapters 4 and 5: orderings, permutrain and joint training."""

from collections.abc import Sequence
from dataclasses import replace

from lhcml import datasets
from lhcml.generators import preparation
from lhcml.generators.jetgpt import JetGPT
from lhcml.generators.presets import PRESETS, named
from lhcml.phasespace import orders
from lhcml.phasespace.orders import Order, Permutrain
from lhcml.studies.fits import Fit, View
from lhcml.studies.material import Material, Part
from lhcml.studies.plans import Claim, Plan, Scale

THREE_JETS = Part("events", (3,), target=3)
EPOCHS, SNAPSHOTS, BATCH = 2000, (50, 800), 1024
SWAPPED = (6, 7)  # the thesis exchanges the seventh and eighth channels
ALONE_EPOCHS = 2400  # of 5 jets, which a fair budget matches


def _model(preset: str, scale: Scale, order: Order | Permutrain | None = None) -> JetGPT:
    chosen = named(preset, PRESETS)
    if scale.events is None:
        chosen = replace(chosen, recipe=replace(chosen.recipe, batch=BATCH, gpu_batch=BATCH))
    return JetGPT(chosen, order)


def channels(material: Material, preset: str, order: Order) -> list[str]:
    """The channels of 3-jet events, in an order."""
    events = material.training(replace(THREE_JETS, each=2000))
    space = preparation.new_space(events, named(preset, PRESETS).coordinates, None, None)
    return orders.resolve(order, [channel.name for channel in space.channels])


def ordered_fit(
    material: Material, scale: Scale, preset: str, order: Order | Permutrain, *views: View
) -> Fit:
    """A fit to 3-jet events, at the budget that all orders get."""
    epochs = EPOCHS * scale.factor(EPOCHS, material.size("events", [3]))
    return Fit(preset, _model(preset, scale, order), THREE_JETS, epochs, views)


def _stages(label: str) -> list[View]:
    early = [View(f"{label}, epoch {epoch}", share=epoch / EPOCHS) for epoch in SNAPSHOTS]
    return [View(label), *early]


def _fix0(material: Material, scale: Scale, preset: str) -> Fit:
    swapped, (a, b) = channels(material, preset, "fix0"), SWAPPED
    swapped[a], swapped[b] = swapped[b], swapped[a]
    wrong = {"fix0, sampled reversed": "fix1", "fix0, sampled with a swap": swapped}
    views = (*_stages("fix0"), *(View(label, {"order": order}) for label, order in wrong.items()))
    return ordered_fit(material, scale, preset, "fix0", *views)


def _orderings(material: Material, scale: Scale, preset: str) -> list[Fit]:
    others = [ordered_fit(material, scale, preset, name, View(name)) for name in ("fix1", "fix4")]
    if preset != "thesis":
        fit = others[0]
        others.append(replace(fit, model=_model(preset, scale), views=(View("no order given"),)))
    return [_fix0(material, scale, preset), *others]


def _permutrain(material: Material, scale: Scale, preset: str) -> list[Fit]:
    resampled = [
        View(f"permutrain, sampled in {name}", {"order": name}) for name in ("fix1", "fix4")
    ]
    kinds = {
        Permutrain(exclude="fix0"): [*_stages("permutrain"), *resampled],
        Permutrain("batch", exclude="fix0"): [View("permutrain, batch-wise")],
    }
    for name, size in (("4!", 24), ("5!", 120), ("6!", 720)):
        kinds[Permutrain(orders=size, exclude="fix0")] = [View(f"pool of {name}")]
    fits = [ordered_fit(material, scale, preset, how, *views) for how, views in kinds.items()]
    return [_fix0(material, scale, preset), *fits]


def components(jets: int) -> int:
    """The thesis's number of channels for two muons and so many jets."""
    return (2 + jets) * 4 - 3


def fair_epochs(epochs: float, target: int, supporting: Sequence[int]) -> float:
    """The epochs in which a joint training sees as many components as `epochs` of `target` alone.

    >>> [round(fair_epochs(2400, 5, [jets])) for jets in range(5)]
    [2000, 1765, 1579, 1429, 1304]
    """
    return epochs * components(target) / sum(map(components, {target, *supporting}))


def joint_label(jets: Sequence[int], epochs: float | None = None) -> str:
    """A joint fit's row. Without epochs, it has the fair budget."""
    name = "+".join(map(str, sorted(jets)))
    return f"{name} jets, " + (f"{epochs:g} epochs" if epochs else "fair")


def joint_fit(
    material: Material, scale: Scale, preset: str, jets: Sequence[int], epochs: float | None = None
) -> Fit:
    """A fit to equal numbers of events of each multiplicity, judged on the highest."""
    target = max(jets)
    size = material.size("events", range(6) if target == 5 else range(1, 4))
    factor = scale.factor(3600 if target == 5 else 2200, size)
    part = Part("events", tuple(sorted(jets)), size, target)
    budget = factor * (epochs or fair_epochs(ALONE_EPOCHS, target, jets))
    return Fit(preset, _model(preset, scale), part, budget, (View(joint_label(jets, epochs)),))


def _joint(material: Material, scale: Scale, preset: str) -> list[Fit]:
    budgets: list[tuple[Sequence[int], int | None]] = [
        *(([3], epochs) for epochs in (2200, 500)),
        *(([1, 2, 3], epochs) for epochs in (1000, 200)),
        ([5], 3600),
        (range(6), 1000),
        ([3, 4, 5], 1430),
        ([5], None),
        *(([jets, 5], None) for jets in range(5)),
    ]
    return [joint_fit(material, scale, preset, *budget) for budget in budgets]


_ALL, _LONG = joint_label(range(6), 1000), joint_label([5], 3600)
_PRESETS = ("thesis", "default")
ORDERINGS = Plan(
    {"events": lambda: datasets.zjets(3)},
    _PRESETS,
    _orderings,
    (
        Claim("4.1: fix0 learns the ΔR cuts better than fix1", "χ² ΔR", "fix0", "fix1"),
        Claim("4.1: fix1 learns the Z mass better than fix0", "χ² mass", "fix1", "fix0"),
        Claim("4.1: fix0 is the best order (against fix1)", "NLL", "fix0", "fix1"),
        Claim("4.1: fix0 is the best order (against fix4)", "NLL", "fix0", "fix4"),
        Claim("4.2: sampling in reverse fails", "AUC", "fix0", "fix0, sampled reversed"),
        Claim("4.2: swapping two channels does harm", "NLL", "fix0", "fix0, sampled with a swap"),
    ),
)
PERMUTRAIN = Plan(
    ORDERINGS.samples,
    _PRESETS,
    _permutrain,
    (
        Claim(
            "4.3.1: a larger pool learns the Z mass better", "χ² mass", "pool of 6!", "pool of 4!"
        ),
        Claim("4.3.1: permutrain misses the ΔR cuts", "outside cuts", "fix0", "permutrain"),
        Claim("4.3.2: event-wise beats batch-wise", "NLL", "permutrain", "permutrain, batch-wise"),
        Claim("4.3.2: a fixed order reaches a lower loss", "NLL", "fix0", "permutrain"),
        Claim("4.3.3: fix0 levels off by epoch 800", "NLL", "fix0", "fix0, epoch 800", margin=0.1),
        Claim("4.3.3: permutrain gains after it", "NLL", "permutrain", "permutrain, epoch 800"),
        Claim(
            "4.3.4: the sampling order does not matter (AUC within 0.02)",
            "AUC",
            "permutrain",
            "permutrain, sampled in fix1",
            margin=0.02,
        ),
        Claim("6: it samples every component independently", "correlations", "permutrain", 0.2),
    ),
)
JOINT = Plan(
    {"events": lambda: datasets.zjets(range(6))},
    _PRESETS,
    _joint,
    (
        Claim(
            "5.1: 1 and 2 jets improve the Z mass of 3",
            "χ² mass",
            joint_label([1, 2, 3], 1000),
            joint_label([3], 2200),
        ),
        Claim(
            "5.1: in a short training they do harm",
            "χ² mass",
            joint_label([3], 500),
            joint_label([1, 2, 3], 200),
        ),
        Claim("5.2: 0 to 4 jets improve the Z mass of 5", "χ² mass", _ALL, _LONG),
        Claim("5.2: they improve its ΔR", "χ² ΔR", _ALL, _LONG),
        *(
            Claim(
                f"5.2.1: {jets}-jet events improve the Z mass at a fair budget",
                "χ² mass",
                joint_label([jets, 5]),
                joint_label([5]),
            )
            for jets in (0, 4)
        ),
        Claim(
            "5.2.1: 4-jet events help ΔR more than 0-jet ones",
            "χ² ΔR",
            joint_label([4, 5]),
            joint_label([0, 5]),
        ),
        Claim("5.2.2: 0 to 5 jets beat 3 to 5", "NLL", _ALL, joint_label([3, 4, 5], 1430)),
    ),
)
