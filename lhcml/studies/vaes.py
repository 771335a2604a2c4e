"""Part II of the paper: scans of β and α, each from true events' codes and from noise."""

import itertools
from dataclasses import replace
from functools import partial

from lhcml import datasets
from lhcml.generators.vae import AlphaVAE, BetaVAE
from lhcml.studies.data import StudyData, Subset
from lhcml.studies.design import Claim, Scale, StudyDesign
from lhcml.studies.fits import Fit, Row
from lhcml.tuning.measures import TRUE_CODES

EPOCHS = 100
PAPER_EVENTS = 6  # the paper's network is so much quicker, and sees so many times the events
MODELS = {"β": BetaVAE, "α": AlphaVAE}
SCANS = {
    "paper": {"β": (0, 0.001, 0.01, 0.1, 0.2, 0.5, 0.7, 1), "α": (0, 0.05, 0.2, 0.5, 1)},
    "default": {"β": (0.01, 0.1, 0.4, 0.7), "α": (0.2, 0.5, 1)},
}
USUAL = {"paper": {"β": 0.001, "α": 0.2}, "default": {"β": 0.4, "α": 0.5}}
SOURCES = {
    TRUE_CODES: "smeared true events",
    "gaussian": "unit Gaussian",
    "mixture": "Gaussian mixture",
    "learned": "learned density",
}
MEASURES = ("AUC", "χ² mean", "χ² leading jet", "χ² photon", "photon rate", "memorised")
# Counts, the leading objects, scalar sums, missing momentum and the balance of pT.
LEADING_OBSERVABLES = (
    r"n_.*|(pt|eta|phi|m|e)_(j[1-4]|[lea]1|btag1)|[hs]t|(pt|phi|balance)_met|pt_all"
)


def label(sample: str, kind: str, value: float, source: str) -> str:
    """A row's name."""
    return f"{'stop, ' * (sample == 'stop')}{kind} = {value:g}, {SOURCES[source]}"


def scanned(preset: str, sample: str, kind: str) -> tuple[float, ...]:
    """The values of β or α that a sample is fitted with: one for stop events, and else a scan."""
    return (USUAL[preset][kind],) if sample == "stop" else SCANS[preset][kind]


def sources(preset: str) -> list[str]:
    """Where a preset's models can take their codes from."""
    return [name for name in SOURCES if preset != "paper" or name != "learned"]


def _fits(data: StudyData, scale: Scale, preset: str) -> list[Fit]:
    if preset not in SCANS:
        raise ValueError(f"unknown preset {preset!r}; the presets are {', '.join(SCANS)}")
    fits = []
    for sample, (kind, model) in itertools.product(data.splits, MODELS.items()):
        epochs = EPOCHS * scale.factor(EPOCHS, data.size(sample))
        epochs *= PAPER_EVENTS if preset == "paper" and scale.events else 1
        for value in scanned(preset, sample, kind):
            rows = tuple(Row(label(sample, kind, value, x), {"source": x}) for x in sources(preset))
            fit = Fit(preset, model(value, preset), Subset(sample), epochs, rows)
            fits.append(replace(fit, measures=MEASURES, observables=LEADING_OBSERVABLES))
    return fits


def _row(kind: str, source: str, value: float | None = None, sample: str = "ttbar") -> str:
    return label(sample, kind, USUAL["paper"][kind] if value is None else value, source)


_JET = "χ² leading jet"
_BETA, _ALPHA = (partial(_row, kind) for kind in "βα")
VAES = StudyDesign(
    {name: partial(datasets.darkmachines, name) for name in ("ttbar", "stop")},
    tuple(SCANS),
    _fits,
    (
        Claim(
            "Fig. 2: from true codes, β = 0.001 fits the leading jet (χ² < 3)",
            _JET,
            _BETA(TRUE_CODES),
            3.0,
        ),
        Claim("3.1: so does every β up to 0.7", _JET, _BETA(TRUE_CODES, 0.7), 3.0),
        Claim("3.1: a low β is better", "χ² mean", _BETA(TRUE_CODES, 0.01), _BETA(TRUE_CODES, 0.7)),
        *(
            Claim(
                f"3.1: photons come out poorly at β = {beta} (under 80% of their rate)",
                "photon rate",
                _BETA(TRUE_CODES, beta),
                0.8,
            )
            for beta in (0.001, 0.1)
        ),
        Claim(
            "4: the unit Gaussian does worse than true codes",
            "χ² mean",
            _BETA(TRUE_CODES, 0.1),
            _BETA("gaussian", 0.1),
        ),
        Claim(
            "3.1: the α-VAE cannot start from the unit Gaussian",
            "χ² mean",
            _ALPHA(TRUE_CODES),
            _ALPHA("gaussian"),
        ),
        Claim("3.1: the Gaussian mixture gives no usable events", "AUC", 0.9, _ALPHA("mixture")),
        Claim(
            "Fig. 3: the β-VAE fits stop events' leading jet",
            _JET,
            _BETA(TRUE_CODES, sample="stop"),
            3.0,
        ),
        Claim("Fig. 3: so does the α-VAE", _JET, _ALPHA(TRUE_CODES, sample="stop"), 3.0),
    ),
)
