"""The two-fold transformer's coordinates: the default ones, alike for every jet."""

from dataclasses import replace
from typing import Self

from torch import Tensor

from lhcml.phasespace.channels import Channel
from lhcml.phasespace.objects import Objects
from lhcml.phasespace.physical import PhysicalSpace
from lhcml.phasespace.scene import Scene


def part_of(channel: Channel) -> tuple[int, str, int, int]:
    """What channels that can share a network have in common."""
    quantity = channel.name.rstrip("0123456789")
    return channel.collection, quantity, len(channel.context_mean), channel.anchors


class SharedSpace(PhysicalSpace):
    """Every step of one quantity has the same context and atoms, so more slots can be added."""

    def _seen(self, scene: Scene, name: str) -> Scene:
        return scene.padded(name)

    def fit(self, objects: Objects, weight: Tensor) -> Self:
        """Fit the channels, and give those that share a network one scale and set of atoms."""
        alike: dict[object, list[Channel]] = {}
        for channel in super().fit(objects, weight).channels:
            alike.setdefault(part_of(channel), []).append(channel)

        def tied(channel: Channel) -> Channel:
            group = alike[part_of(channel)]
            model = max(group, key=lambda x: (x.kind != "categorical", len(x.atoms)))
            own = channel if channel.kind == model.kind else model
            mean = [sum(x) / len(group) for x in zip(*(c.context_mean for c in group), strict=True)]
            return replace(
                model,
                name=channel.name,
                rank=channel.rank,
                knots=own.knots,
                reach=own.reach,
                context_mean=mean,
                context_scale=[1.0] * len(mean),
            )

        self.channels = [tied(channel) for channel in self.channels]
        return self

    def with_jets(self, slots: int) -> Self:
        """This space with room for more jets, which take the last one's channels."""
        known = self.layout.slots["jets"]
        last = [x for x in self.channels if x.name.endswith(f"_j{known}")]
        more = [
            replace(x, name=f"{part_of(x)[1]}{rank + 1}", rank=rank)
            for rank in range(known, slots)
            for x in last
        ]
        place = self.channels.index(last[-1]) + 1
        layout = replace(self.layout, slots=self.layout.slots | {"jets": max(slots, known)})
        return replace(
            self, layout=layout, channels=[*self.channels[:place], *more, *self.channels[place:]]
        )
