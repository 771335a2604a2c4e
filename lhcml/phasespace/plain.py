"""The VAEs' coordinates: the default ones, with little context and no cones, and so far quicker."""

from torch import Tensor

from lhcml.phasespace.physical import PhysicalSpace
from lhcml.phasespace.singles import Single


class PlainSpace(PhysicalSpace):
    """ΔR cuts hold by rejection."""

    def _place(self, single: Single) -> Tensor:
        return single.plain()
