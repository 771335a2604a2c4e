"""DiscFormer (arXiv:2412.12074): a classifier's verdict, folded into a generator's training."""

from typing import TypeVar

from lhcml.evaluation.ratio import density_ratio
from lhcml.events import record
from lhcml.events.record import Events
from lhcml.generators.channelled import Autoregressive
from lhcml.generators.emphasis import fit_emphasised
from lhcml.phasespace.orders import Permutrain
from lhcml.training.loop import Callback
from lhcml.training.schedule import Budget

Model = TypeVar("Model", bound=Autoregressive)
CLASSIFIER_EVENTS_PER_MINUTE, FEWEST_CLASSIFIER_EVENTS = 40_000, 2000  # a sixth of the time or so


def discformer(
    model: Model,
    events: Events,
    *,
    minutes: float,
    rounds: int = 1,
    seed: int = 0,
    progress: bool | Callback = True,
) -> Model:
    """Train a fitted transformer on with a classifier's help, and return it.

    Each round freezes the model as p₀, trains a classifier for w₀ = p_data / p₀, and minimises
    -E_data[stopgrad(w₀ p₀ / p) log p], with those weights capped at w₀'s 99% quantile. The weights
    with the best held-out likelihood are kept, as in `fit`.

    Args:
        model: a trained `JetGPT` of fixed order, or a `TwoFoldGPT`.
        events: its training events.
        minutes: the whole time, the classifiers' included.
        rounds: how many classifiers are trained.
        seed: of the samples and the training.
        progress: as for `fit`.
    """
    budget = Budget(minutes)
    if not isinstance(model, Autoregressive) or isinstance(
        getattr(model, "order", None), Permutrain
    ):
        raise TypeError("discformer needs one likelihood: a JetGPT of fixed order, or a TwoFoldGPT")
    if rounds < 1:
        raise ValueError(f"rounds must be 1 or more, not {rounds}")
    events = model.trainable(events)
    size = int(max(CLASSIFIER_EVENTS_PER_MINUTE * minutes / rounds, FEWEST_CLASSIFIER_EVENTS))
    jets = sorted(set(record.count(events, "jets").tolist()) & set(model.multiplicities))
    for number in range(rounds):
        generated = model.sample(min(size, len(events)), seed=seed + number, jets=jets)
        ratio = density_ratio(generated, events, seed=seed + number, most=size // 2)
        left = max(minutes - budget.seconds() / 60, minutes / 10) / (rounds - number)
        callback = model.display([f"Round {number + 1} of {rounds}: AUC {ratio.auc:.3f}"], progress)
        model.outcome = fit_emphasised(model, events, ratio.reference, Budget(left), seed, callback)
        if model.outcome == "interrupted":
            break
    return model
