"""A parametric detector: acceptance, smearing, b tagging and missing momentum."""

from dataclasses import dataclass

import awkward as ak
import numpy as np

from lhcml.events import record
from lhcml.events.kinematics import wrap
from lhcml.events.record import Events
from lhcml.events.schema import LEPTONS, species
from lhcml.simulation.tops_driver import Truth


@dataclass(frozen=True)
class Response:
    """How one kind of object is seen. σ(pT)/pT = stochastic/√pT ⊕ constant ⊕ slope · pT."""

    code: int
    pt: float
    eta: float
    efficiency: float
    stochastic: float
    constant: float
    slope: float = 0.0
    angle: float = 0.0  # the resolution in η and φ


RESPONSES = {
    "muons": Response(13, 15.0, 2.5, 0.95, 0.0, 0.015, slope=1e-4),
    "electrons": Response(11, 15.0, 2.5, 0.85, 0.1, 0.01),
    "photons": Response(22, 20.0, 2.37, 0.9, 0.1, 0.01),
    "jets": Response(0, 20.0, 2.8, 1.0, 0.8, 0.05, angle=0.02),
}
TAG_RATES = {5: 0.7, 4: 0.1, 0: 0.005}  # by the heaviest quark within MATCH of the jet
TRACKER_ETA, MATCH = 2.5, 0.3
SOFT_TERM = 8.0  # GeV, in each component of the missing momentum
ROLES = (1, 2, 2, 3)  # of the jets from the hadronic b, the W's two quarks and the leptonic b


def _objects(momenta: np.ndarray, counts: np.ndarray | int, **others: np.ndarray) -> ak.Array:
    columns = {**record.from_cartesian(*momenta.T[[3, 0, 1, 2]]), **others}
    return ak.unflatten(ak.zip(columns, with_name="Momentum4D"), counts)


def _flavours(truth: Truth) -> np.ndarray:
    """5, 4 or 0 for each cluster."""
    quarks = _objects(truth.quarks, truth.quark_counts, flavour=truth.flavours)
    pairs = ak.cartesian([_objects(truth.clusters, truth.counts), quarks], nested=True)
    cluster, quark = ak.unzip(pairs)
    near = (cluster.deltaR(quark) < MATCH) & (quark.pt > 5)
    return np.asarray(ak.flatten(ak.fill_none(ak.max(quark.flavour * near, axis=2), 0)))


def measure(truth: Truth, random: np.random.Generator) -> Events:
    """Every collision as the detector sees it, with weight 1.

    A lepton or photon that is not identified is lost, but still counts as visible momentum.
    """
    true = record.from_cartesian(*truth.clusters.T[[3, 0, 1, 2]])
    size, flavour = len(truth.counts), _flavours(truth)
    event = np.repeat(np.arange(size), truth.counts)
    visible, fields = truth.visible + random.normal(0, SOFT_TERM, (size, 2)), {}
    for name, response in RESPONSES.items():
        rows = np.flatnonzero(np.abs(truth.kinds) == response.code)
        pt, eta, phi, mass = (true[field][rows] for field in record.KINEMATICS)
        terms = response.stochastic**2 / pt + response.constant**2 + (response.slope * pt) ** 2
        scale = np.exp(random.normal(0, np.sqrt(terms)) - terms / 2)  # log-normal, of mean 1
        eta, phi = np.array([eta, phi]) + random.normal(0, response.angle, (2, len(rows)))
        shift = scale * pt * np.array([np.cos(phi), np.sin(phi)]) - truth.clusters[rows, :2].T
        visible += np.transpose([np.bincount(event[rows], part, size) for part in shift])
        columns = {"pt": scale * pt, "eta": eta, "phi": wrap(phi)}
        if name == "jets":
            rate = np.select([flavour[rows] == k for k in TAG_RATES], list(TAG_RATES.values()))
            columns["mass"] = np.where(mass > 1e-3, scale * mass, 0.0)
            columns["btag"] = (random.random(len(rows)) < rate) & (np.abs(eta) < TRACKER_ETA)
        else:
            columns["mass"] = np.full(len(rows), species(name).mass)
            if name in LEPTONS:
                columns["charge"] = -np.sign(truth.kinds[rows]).astype(np.int32)
        seen = (columns["pt"] > response.pt) & (np.abs(eta) < response.eta)
        seen &= random.random(len(rows)) < response.efficiency
        fields[name] = record.collection(
            {field: values[seen] for field, values in columns.items()},
            np.bincount(event[rows][seen], minlength=size),
        )
    fields["met"] = record.missing_momentum(np.hypot(*visible.T), np.arctan2(*-visible.T[::-1]))
    return record.make_events(fields)


def roles(jets: ak.Array, truth: Truth) -> ak.Array:
    """Each jet's role: that of the one quark within MATCH of it, if it is that quark's nearest."""
    quarks = ak.from_regular(_objects(truth.partons[:, : len(ROLES)].reshape(-1, 4), len(ROLES)))
    role, claims = ak.zeros_like(jets.pt, dtype=np.int32), 0
    for k, code in enumerate(ROLES):
        distance = jets.deltaR(quarks[:, k])
        nearest = (distance < MATCH) & (distance == ak.fill_none(ak.min(distance, axis=1), 0))
        role, claims = role + code * nearest, claims + nearest
    return ak.values_astype(role * (claims == 1), np.int32)
