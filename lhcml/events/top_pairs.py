"""Reconstructing a semileptonic top pair: the neutrino's pz, and which jet is which.

Four-momenta are arrays with (E, px, py, pz) along the first axis and events along the last.
"""

import itertools

import numpy as np

from lhcml.events import kinematics

W_MASS, TOP_MASS = 80.4, 172.5
CANDIDATES = 5  # the leading jets among which the four quarks are sought
# Centres and widths in GeV: the hadronic W, the hadronic top less the W, and the leptonic top.
PEAKS = ((77.0, 11.0), (88.0, 15.0), (167.0, 20.0))
TAG_PENALTY = 5.0  # in χ², for each b tag that is not on one of the two b jets
# (quark, quark, hadronic b, leptonic b)
_ASSIGNMENTS = np.array([p for p in itertools.permutations(range(CANDIDATES), 4) if p[0] < p[1]]).T


def invariant_mass(p: np.ndarray) -> np.ndarray:
    """0 where rounding would make m² negative."""
    return np.asarray(np.sqrt(np.maximum(p[0] ** 2 - p[1] ** 2 - p[2] ** 2 - p[3] ** 2, 0)))


def neutrinos(lepton: np.ndarray, px: np.ndarray, py: np.ndarray) -> np.ndarray:
    """The two neutrinos, (4, 2, events), that give the W its mass with a massless lepton.

    Where the transverse mass is too large for that, both have the solutions' real part.
    """
    energy, lx, ly, lz = lepton
    mu, pt2 = W_MASS**2 / 2 + lx * px + ly * py, lx**2 + ly**2
    root = energy * np.sqrt(np.maximum(mu**2 - pt2 * (px**2 + py**2), 0))
    pz = (mu * lz + np.stack([-root, root])) / pt2
    return np.stack(np.broadcast_arrays(kinematics.energy(np.hypot(px, py), pz, 0.0), px, py, pz))


def reconstruct(
    lepton: np.ndarray, met: np.ndarray, jets: np.ndarray, tags: np.ndarray
) -> dict[str, np.ndarray]:
    """The masses of the assignment with the least χ², and its neutrino's pz.

    `met` is (px, py), `jets` are (4, CANDIDATES, events) with NaN in empty slots, and `tags` are
    (CANDIDATES, events).
    """
    q1, q2, hadronic_b, leptonic_b = _ASSIGNMENTS
    neutrino = neutrinos(lepton, *met)
    leptonic_w = neutrino + lepton[:, None]
    hadronic_w = jets[:, q1] + jets[:, q2]
    m_jj, m_jjj = invariant_mass(hadronic_w), invariant_mass(hadronic_w + jets[:, hadronic_b])
    m_jlv = invariant_mass(leptonic_w[:, :, None] + jets[:, None])  # (2, CANDIDATES, events)
    pulls = [
        ((m - centre) / width) ** 2
        for m, (centre, width) in zip((m_jj, m_jjj - m_jj, m_jlv), PEAKS, strict=True)
    ]
    chi2 = pulls[0] + pulls[1] + pulls[2].min(0)[leptonic_b]
    chi2 -= TAG_PENALTY * (tags[hadronic_b] + tags[leptonic_b])
    best, event = np.nan_to_num(chi2, nan=np.inf).argmin(0), np.arange(lepton.shape[1])
    solution = pulls[2][:, leptonic_b[best], event].argmin(0)
    w = leptonic_w[:, solution, event]
    return {
        "m_jj": m_jj[best, event],
        "m_jjj": m_jjj[best, event],
        "m_lv": invariant_mass(w),
        "m_jlv": m_jlv[solution, leptonic_b[best], event],
        "m_wwbb": invariant_mass(w + jets[:, _ASSIGNMENTS[:, best], event].sum(1)),
        "neutrino_pz": neutrino[3, solution, event],
    }
