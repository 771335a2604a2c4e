"""The thesis's chapters 4 and 5: orderings, permutrain and joint training."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from lhcml import datasets
from lhcml.generators import preparation
from lhcml.generators.jetgpt import JetGPT
from lhcml.phasespace import orders
from lhcml.phasespace.orders import Order, Permutrain
from lhcml.studies.data import StudyData, Subset
from lhcml.studies.design import Claim, Scale, StudyDesign
from lhcml.studies.fits import Fit, Row

THREE_JETS = Subset("events", (3,), target=3)
EPOCHS, SNAPSHOTS, BATCH = 2000, (50, 800), 1024
SWAPPED = (6, 7)  # the thesis exchanges the seventh and eighth channels
ALONE_EPOCHS = 2400  # of 5 jets, which a fair budget matches


def _model(preset: str, scale: Scale, order: Order | Permutrain | None = None) -> JetGPT:
    chosen = JetGPT(preset).preset
    if scale.events is None:
        chosen = replace(chosen, recipe=replace(chosen.recipe, batch=BATCH, gpu_batch=BATCH))
    return JetGPT(chosen, order)


def channels(data: StudyData, preset: str, order: Order) -> list[str]:
    """The channels of 3-jet events, in an order."""
    train, _ = data.events(replace(THREE_JETS, each=2000))
    space = preparation.new_space(train, JetGPT(preset).configuration)
    return orders.resolve(order, space.channels)


def ordered_fit(
    data: StudyData, scale: Scale, preset: str, order: Order | Permutrain | None, *rows: Row
) -> Fit:
    """A fit to 3-jet events, at the budget that all orders get."""
    epochs = EPOCHS * scale.factor(EPOCHS, data.size("events", [3]))
    return Fit(preset, _model(preset, scale, order), THREE_JETS, epochs, rows)


def _with_snapshots(label: str) -> list[Row]:
    early = [Row(f"{label}, epoch {epoch}", share=epoch / EPOCHS) for epoch in SNAPSHOTS]
    return [Row(label), *early]


def _fix0(data: StudyData, scale: Scale, preset: str) -> Fit:
    swapped, (a, b) = channels(data, preset, "fix0"), SWAPPED
    swapped[a], swapped[b] = swapped[b], swapped[a]
    wrong = {"fix0, sampled reversed": "fix1", "fix0, sampled with a swap": swapped}
    rows = (
        *_with_snapshots("fix0"),
        *(Row(label, {"order": order}) for label, order in wrong.items()),
    )
    return ordered_fit(data, scale, preset, "fix0", *rows)


def _orderings(data: StudyData, scale: Scale, preset: str) -> list[Fit]:
    others = [ordered_fit(data, scale, preset, name, Row(name)) for name in ("fix1", "fix4")]
    if preset != "thesis":
        others.append(ordered_fit(data, scale, preset, None, Row("no order given")))
    return [_fix0(data, scale, preset), *others]


def _permutrain(data: StudyData, scale: Scale, preset: str) -> list[Fit]:
    resampled = [
        Row(f"permutrain, sampled in {name}", {"order": name}) for name in ("fix1", "fix4")
    ]
    kinds = {
        Permutrain(exclude="fix0"): [*_with_snapshots("permutrain"), *resampled],
        Permutrain("batch", exclude="fix0"): [Row("permutrain, batch-wise")],
    }
    for name, size in (("4!", 24), ("5!", 120), ("6!", 720)):
        kinds[Permutrain(orders=size, exclude="fix0")] = [Row(f"pool of {name}")]
    fits = [ordered_fit(data, scale, preset, how, *rows) for how, rows in kinds.items()]
    return [_fix0(data, scale, preset), *fits]


def components(jets: int) -> int:
    """The thesis's number of channels for two muons and so many jets."""
    return (2 + jets) * 4 - 3


def fair_epochs(epochs: float, target: int, supporting: Sequence[int]) -> float:
    """The epochs in which a joint training sees as many components as `epochs` of `target` alone.

    >>> [round(fair_epochs(2400, 5, [jets])) for jets in range(5)]
    [2000, 1765, 1579, 1429, 1304]
    """
    return epochs * components(target) / sum(map(components, {target, *supporting}))


def joint_label(jets: Iterable[int], epochs: float | None = None) -> str:
    """A joint fit's row. Without epochs, it has the fair budget."""
    name = "+".join(map(str, sorted(jets)))
    return f"{name} jets, " + (f"{epochs:g} epochs" if epochs else "fair")


def joint_fit(
    data: StudyData, scale: Scale, preset: str, jets: Sequence[int], epochs: float | None = None
) -> Fit:
    """A fit to equal numbers of events of each multiplicity, judged on the highest."""
    target = max(jets)
    size = data.size("events", range(6) if target == 5 else range(1, 4))
    factor = scale.factor(3600 if target == 5 else 2200, size)
    subset = Subset("events", tuple(sorted(jets)), size, target)
    budget = factor * (epochs or fair_epochs(ALONE_EPOCHS, target, jets))
    return Fit(preset, _model(preset, scale), subset, budget, (Row(joint_label(jets, epochs)),))


def _joint(data: StudyData, scale: Scale, preset: str) -> list[Fit]:
    budgets: list[tuple[Sequence[int], int | None]] = [
        *(([3], epochs) for epochs in (2200, 500)),
        *(([1, 2, 3], epochs) for epochs in (1000, 200)),
        ([5], 3600),
        (range(6), 1000),
        ([3, 4, 5], 1430),
        ([5], None),
        *(([jets, 5], None) for jets in range(5)),
    ]
    return [joint_fit(data, scale, preset, *budget) for budget in budgets]


_PRESETS = ("thesis", "default")
ORDERINGS = StudyDesign(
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
PERMUTRAIN = StudyDesign(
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
_SHORT = joint_label([3], 500), joint_label([1, 2, 3], 200)
_LONG = joint_label([1, 2, 3], 1000), joint_label([3], 2200)
_ALL, _ALONE = joint_label(range(6), 1000), joint_label([5], 3600)
_FAIR = {jets: joint_label({jets, 5}) for jets in (0, 4, 5)}
_HELPS = "5.2.1: {}-jet events improve the Z mass at a fair budget"
JOINT = StudyDesign(
    {"events": lambda: datasets.zjets(range(6))},
    _PRESETS,
    _joint,
    (
        Claim("5.1: 1 and 2 jets improve the Z mass of 3", "χ² mass", *_LONG),
        Claim("5.1: in a short training they do harm", "χ² mass", *_SHORT),
        Claim("5.2: 0 to 4 jets improve the Z mass of 5", "χ² mass", _ALL, _ALONE),
        Claim("5.2: they improve its ΔR", "χ² ΔR", _ALL, _ALONE),
        *(Claim(_HELPS.format(jets), "χ² mass", _FAIR[jets], _FAIR[5]) for jets in (0, 4)),
        Claim("5.2.1: 4-jet events help ΔR more than 0-jet ones", "χ² ΔR", _FAIR[4], _FAIR[0]),
        Claim("5.2.2: 0 to 5 jets beat 3 to 5", "NLL", _ALL, joint_label([3, 4, 5], 1430)),
    ),
)
