"""Part II of the paper: scans of β and α, each from true events' codes and from noise."""

from functools import partial

from lhcml import datasets
from lhcml.generators.vae import VAE, AlphaVAE, BetaVAE
from lhcml.studies.fits import Fit, View
from lhcml.studies.material import Material, Part
from lhcml.studies.measures import TRUE_CODES
from lhcml.studies.plans import Claim, Plan, Scale

EPOCHS = 100
PAPER_EVENTS = 6  # the paper's network is so much quicker, and sees so many times the events
SCANS = {
    "paper": {"β": (0, 0.001, 0.01, 0.1, 0.2, 0.5, 0.7, 1), "α": (0, 0.05, 0.2, 0.5, 1)},
    "default": {"β": (0.01, 0.1, 0.4, 0.7), "α": (0.2, 0.5, 1)},
}
STOP = {"paper": {"β": 0.001, "α": 0.2}, "default": {"β": 0.4, "α": 0.5}}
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


def _fits(material: Material, scale: Scale, preset: str) -> list[Fit]:
    if preset not in SCANS:
        raise ValueError(f"unknown preset {preset!r}; the presets are {', '.join(SCANS)}")
    fits, paper = [], preset == "paper"
    for sample in material.halves:
        epochs = EPOCHS * scale.factor(EPOCHS, material.size(sample))
        epochs *= PAPER_EVENTS if paper and scale.events else 1
        for kind, values in SCANS[preset].items():
            for value in [STOP[preset][kind]] if sample == "stop" else values:
                model: VAE = (BetaVAE if kind == "β" else AlphaVAE)(value, preset)
                sources = list(SOURCES)[: 3 if paper else 4]
                views = tuple(View(label(sample, kind, value, x), {"source": x}) for x in sources)
                fits.append(
                    Fit(
                        preset, model, Part(sample), epochs, views, 0, MEASURES, LEADING_OBSERVABLES
                    )
                )
    return fits


def _row(kind: str, source: str, value: float | None = None, sample: str = "ttbar") -> str:
    return label(sample, kind, STOP["paper"][kind] if value is None else value, source)


_BETA, _ALPHA = (partial(_row, kind) for kind in "βα")
VAES = Plan(
    {name: partial(datasets.darkmachines, name) for name in ("ttbar", "stop")},
    tuple(SCANS),
    _fits,
    (
        Claim(
            "Fig. 2: from true codes, β = 0.001 fits the leading jet (χ² < 3)",
            "χ² leading jet",
            _BETA(TRUE_CODES),
            3.0,
        ),
        Claim("3.1: so does every β up to 0.7", "χ² leading jet", _BETA(TRUE_CODES, 0.7), 3.0),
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
            "χ² leading jet",
            _BETA(TRUE_CODES, sample="stop"),
            3.0,
        ),
        Claim(
            "Fig. 3: so does the α-VAE", "χ² leading jet", _ALPHA(TRUE_CODES, sample="stop"), 3.0
        ),
    ),
)
