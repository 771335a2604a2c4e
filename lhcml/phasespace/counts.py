"""An event's content, how many objects of each collection, is drawn first, from its own model.

The model is a density tree (Ram and Gray, KDD 2011). The events are split on one count at a time,
for as long as that separates the other counts. Within each leaf, or class, counts are independent:

    P(content) = Σ_c P(c, jets) ∏_k P(n_k | c)

Leaves that no split has told apart in some count share its distribution. One last class has
the marginals of all events, and the weight of a hundredth of an event. It gives every combination
of counts that were each seen a probability.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

MOST_CLASSES, BACK_OFF = 256, 0.01
FEWEST_LEVELLED = 50  # events; in smaller groups, levelling would erase the weights


@dataclass(frozen=True, eq=False)
class CountModel:
    """A mixture of classes of events. A class with one number of jets is a cell.

    Attributes:
        names: the collections, in the order of a content's rows.
        weights: each cell's summed weight, (classes, most jets + 1).
        variances: of those sums.
        shares: for each collection but the jets, P(count | class): (classes, most objects + 1).
    """

    names: list[str]
    weights: np.ndarray
    variances: np.ndarray
    shares: dict[str, np.ndarray]

    @classmethod
    def of(
        cls, slots: Mapping[str, int], content: Tensor, weight: np.ndarray, variance: np.ndarray
    ) -> "CountModel":
        """Learn from contents, (collections, events), whose weights have a positive sum."""
        counts = dict(zip(slots, content.numpy(), strict=True))
        jets, columns = counts.pop("jets", np.zeros(len(weight), int)), slots.get("jets", 0) + 1
        leaf, pools = _leaves(content.numpy(), weight, levelled(abs(weight), jets))
        signed, variances = (_table(leaf, jets, x, columns) for x in (weight, variance))
        weights, total, shares = signed.clip(0), signed.sum(0), {}
        back_off = np.sum(content.amax(1).numpy() > content.amin(1).numpy()) > 1
        for name, pool in zip(slots, pools.T, strict=True):
            if name != "jets":
                table = _table(pool[leaf], counts[name], weight, slots[name] + 1)
                every = table.sum(0).clip(0)  # a count without a positive sum never comes
                table = table[pool].clip(0) * (every > 0)
                table[~table.any(1)] = every
                shares[name] = _normalised(np.vstack([table, every]) if back_off else table)
        if back_off:
            one_event = np.minimum(quotient(variances.sum(0), total), total).clip(0)
            weights = np.vstack([weights, BACK_OFF * one_event])
            variances = np.vstack([variances, np.zeros(columns)])
        weights = np.where(total > 0, weights, variances)  # each number of jets keeps its sum
        return cls(list(slots), weights * quotient(total, weights.sum(0)), variances, shares)

    def to_json(self) -> dict[str, Any]:
        """As plain values."""
        tables = {"weights": self.weights.tolist(), "variances": self.variances.tolist()}
        return tables | {"shares": {name: x.tolist() for name, x in self.shares.items()}}

    @classmethod
    def from_json(cls, names: list[str], state: dict[str, Any]) -> "CountModel":
        """The inverse of `to_json`."""
        shares = {name: np.array(x, float) for name, x in state["shares"].items()}
        return cls(names, np.array(state["weights"]), np.array(state["variances"]), shares)

    @property
    def effective(self) -> np.ndarray:
        """The effective number of training events in each cell."""
        return quotient(self.weights**2, self.variances)

    @property
    def by_jets(self) -> np.ndarray:
        """The weight with which each number of jets is drawn."""
        return self.weights.clip(0).sum(0)

    def summed(self, table: np.ndarray, name: str) -> np.ndarray:
        """A number for each cell, such as its weight, shared out by one collection's counts."""
        return np.asarray(table.sum(0) if name == "jets" else table.sum(1) @ self.shares[name])

    def marginal(self, name: str) -> np.ndarray:
        """The probability of each number of objects in one collection."""
        return self.summed(self.weights.clip(0) / self.by_jets.sum(), name)

    def scaled(self, factor: float) -> "CountModel":
        """In another unit of weight."""
        return replace(self, weights=self.weights * factor, variances=self.variances * factor**2)

    def divided(self, counts: Mapping[str, np.ndarray]) -> tuple["CountModel", list["CountModel"]]:
        """The part with only these counts of each collection, and the parts that make the rest."""

        def part(model: CountModel, name: str, kept: np.ndarray) -> CountModel:
            own = model.reweighted(counts={name: kept})
            return replace(own, variances=model.variances * quotient(own.weights, model.weights))

        inside, outside = self, []
        for name, kept in counts.items():
            outside.append(part(inside, name, ~kept))
            inside = part(inside, name, kept)
        return inside, outside

    @classmethod
    def joined(cls, parts: Sequence["CountModel"]) -> "CountModel":
        """The sum of models of the same collections, without its empty classes."""
        weights = np.vstack([part.weights for part in parts])
        used = weights.any(1)
        shares = {k: np.vstack([x.shares[k] for x in parts])[used] for k in parts[0].shares}
        variances = np.vstack([part.variances for part in parts])[used]
        return cls(parts[0].names, weights[used], variances, shares)

    def reweighted(
        self, cells: np.ndarray | float = 1.0, counts: Mapping[str, np.ndarray] | None = None
    ) -> "CountModel":
        """With each content's weight times a factor for its cell, and for some of its counts."""
        weights, shares = self.weights * cells, dict(self.shares)
        for name, factor in (counts or {}).items():
            if name == "jets":
                weights = weights * factor
            else:
                weights = weights * (shares[name] * factor).sum(1, keepdims=True)
                shares[name] = _normalised(shares[name] * factor)
        return replace(self, weights=weights, shares=shares)

    def resampled(self, seed: int) -> "CountModel":
        """This model, with its probabilities drawn from within their statistical errors."""
        random = np.random.default_rng(seed)

        def factors(events: np.ndarray) -> np.ndarray:
            return random.gamma(events.clip(1e-3), 1 / events.clip(1e-3)).clip(1e-9)

        cells, sizes = factors(self.effective), self.effective.sum(1, keepdims=True)
        shares = {k: _normalised(x * factors(x * sizes)) for k, x in self.shares.items()}
        return replace(self, weights=self.weights * cells, shares=shares)

    def draw(self, size: int, generator: torch.Generator) -> Tensor:
        """Contents, (collections, events)."""
        weights = torch.tensor(self.weights.clip(0).ravel(), device=generator.device)
        return self.within(
            weights.multinomial(max(size, 1), True, generator=generator)[:size], generator
        )

    def within(self, cells: Tensor, generator: torch.Generator) -> Tensor:
        """A content for each of these cells, which are numbered row by row."""
        classes, content = cells // self.weights.shape[1], {"jets": cells % self.weights.shape[1]}
        for name, shares in self.shares.items():
            content[name] = cells.new_tensor(shares.argmax(1))[classes]
            if (shares.max(1) < 1).any():  # all classes' distribution functions, end to end
                ends = (shares.cumsum(1).clip(max=1) + np.arange(len(shares))[:, None]).ravel()
                place = torch.rand(
                    len(cells), generator=generator, dtype=torch.float64, device=cells.device
                )
                place = classes + place.clamp(1e-12, 1 - 1e-12)
                found = torch.searchsorted(torch.tensor(ends, device=cells.device), place)
                content[name] = found % shares.shape[1]
        return torch.stack([content[name] for name in self.names])

    def _scores(self, content: Tensor) -> tuple[np.ndarray, np.ndarray]:
        """For each event, P(content) and the cell that gives most of it."""
        first, index = _distinct(content.numpy())
        counts = dict(zip(self.names, content.numpy()[:, first], strict=True))
        counts.setdefault("jets", np.zeros(len(first), int))
        total, best, cell = np.zeros((3, len(first)))
        for number, weights in enumerate(self.weights.clip(0) / self.by_jets.sum()):
            tables = {"jets": weights, **{name: x[number] for name, x in self.shares.items()}}
            p = np.prod(
                [np.append(x, 0).take(counts[k], mode="clip") for k, x in tables.items()], 0
            )
            cell = np.where(p > best, number * len(weights) + counts["jets"], cell)
            total, best = total + p, np.maximum(best, p)
        return total[index], cell[index].astype(np.int64)

    def log_prob(self, content: Tensor) -> np.ndarray:
        """The log probability of each event's content."""
        with np.errstate(divide="ignore"):
            return np.asarray(np.log(self._scores(content)[0]))

    def cells(self, content: Tensor) -> np.ndarray:
        """Each event's cell, or -1 if its content never comes."""
        probability, cell = self._scores(content)
        return np.where(probability > 0, cell, -1)


def levelled(weight: np.ndarray, group: np.ndarray) -> np.ndarray:
    """Weights whose size averages 1 within each group, so that none is starved in training."""
    group = np.where(np.bincount(group)[group] >= FEWEST_LEVELLED, group + 1, 0)
    return np.asarray(
        weight / (np.bincount(group, abs(weight)) / np.bincount(group).clip(1))[group]
    )


def quotient(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """The ratio, or 0 where b is."""
    return np.asarray(a * (b != 0) / np.where(b != 0, b, 1))


def _normalised(table: np.ndarray) -> np.ndarray:
    return quotient(table, table.sum(1, keepdims=True))


def _table(row: np.ndarray, column: np.ndarray, weight: np.ndarray, columns: int) -> np.ndarray:
    return np.bincount(row * columns + column, weight, (row.max() + 1) * columns).reshape(
        -1, columns
    )


def _distinct(content: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The first event of each distinct content, and each event's place among those."""
    key = np.zeros(content.shape[1], np.int64)
    for counts in content:
        key = np.unique(key, return_inverse=True)[1] if key.max(initial=0) > 2**40 else key
        key = key * (counts.max(initial=0) + 1) + counts
    return np.unique(key, return_index=True, return_inverse=True)[1:]


def _leaves(
    content: np.ndarray, weight: np.ndarray, size: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each event's leaf, and for each leaf and collection the pool of leaves that are alike in it.

    The most significant split is made first.
    """
    first, index = _distinct(content)
    counts, sums = content[:, first], [np.bincount(index, x) for x in (weight, size, size**2)]
    leaf, pools = np.zeros(len(first), int), [np.zeros(len(content), int)]
    splits = [_best_split(counts, *sums)]
    while len(splits) < MOST_CLASSES and (best := max(splits)).significance > 0:
        old, new = splits.index(best), len(splits)
        leaf[(leaf == old) & (counts[best.row] > best.most)] = new
        pools.append(pools[old].copy())
        pools[old][best.changed], pools[new][best.changed] = 2 * new, 2 * new + 1
        halves = [
            _best_split(counts[:, leaf == k], *(x[leaf == k] for x in sums)) for k in (old, new)
        ]
        splits[old], splits[new:] = halves[0], halves[1:]
    return leaf[index], np.stack(pools)


class _Split(NamedTuple):
    significance: float  # by how much the G statistics of the other counts exceed chance
    row: int
    most: int  # of that count, on the lower side
    changed: list[int]  # the rows that differ between the sides


def _best_split(
    counts: np.ndarray, weight: np.ndarray, size: np.ndarray, squares: np.ndarray
) -> _Split:
    events, best = size * size.sum() / squares.sum(), _Split(0.0, 0, 0, [])
    varying = [row for row, x in enumerate(counts) if x.min() < x.max()]
    for row in varying:
        lower = np.bincount(counts[row], weight).cumsum()[:-1]
        excess = np.zeros((len(counts), len(lower)))
        # χ² exceeds k + 2 √(k x) + 2 x with a probability below exp(-x) (Laurent and Massart).
        tests = np.log(len(varying) ** 2 * len(lower))
        for other in (other for other in varying if other != row):
            below = _table(counts[row], counts[other], events, counts[other].max() + 1).cumsum(0)
            sides = np.stack([below[:-1], below[-1] - below[:-1]]).clip(1e-12)
            expected = sides.sum(2, keepdims=True) * below[-1].clip(1e-12) / events.sum()
            freedom = np.count_nonzero(below[-1]) - 1
            g = 2 * (sides * np.log(sides / expected.clip(1e-12))).sum((0, 2))
            excess[other] = (g - freedom - 2 * np.sqrt(freedom * tests) - 2 * tests).clip(0)
        excess *= (lower > 0) & (lower < (1 - 1e-12) * weight.sum())  # both sides need weight
        most = int(excess.sum(0).argmax())
        changed = [row, *np.flatnonzero(excess[:, most]).tolist()]
        best = max(best, _Split(float(excess[:, most].sum()), row, most, changed))
    return best
