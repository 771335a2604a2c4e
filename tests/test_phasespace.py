import awkward as ak
import numpy as np
import pytest
import torch
import vector
from helpers import any_final_state, assert_same, changed, with_everything
from hypothesis import given, settings
from hypothesis import strategies as st

import lhcml
from lhcml.events.kinematics import wrap
from lhcml.generators import preparation
from lhcml.phasespace import orders
from lhcml.phasespace.decay import combine, mass_after_radiation, polar, seen_from_rest
from lhcml.phasespace.domains import Gaps, Interval
from lhcml.phasespace.layout import PHI, Layout
from lhcml.phasespace.objects import Objects
from lhcml.phasespace.spline import QuantileMap, fit_knots


def fitted(events, coordinates="physical", resonances=None):
    space = preparation.SPACES[coordinates].fitted(events, Layout.of(events), None, resonances)
    objects = Objects.of(events, space.layout)
    return space, objects[space.cuts.passes(objects, space.layout)]


def with_lepton_cuts(events):
    muons = events.muons
    return events[ak.all((muons.pt > 25) & (muons.eta > -2.0) & (muons.eta < 2.4), axis=1)]


def decoded(space, encoded):
    return space.decode(encoded.content.T, encoded.replay)


@pytest.mark.parametrize("resonances", [None, []])
def test_default_map_inverts(mixed, resonances):
    space, objects = fitted(mixed, resonances=resonances)
    back = decoded(space, space.encode(objects)[0]).to_events(space.layout)
    assert_same(back[["muons", "jets"]], mixed[["muons", "jets"]], 1e-6)


@pytest.mark.parametrize("coordinates", ["physical", "plain"])
def test_map_inverts_on_any_final_state(coordinates):
    events = any_final_state(3000)
    space, objects = fitted(events, coordinates)
    assert space.met_balances
    assert_same(decoded(space, space.encode(objects)[0]).to_events(space.layout), events, 1e-6)


@pytest.mark.parametrize("resonances", [None, [(2, 1), (2,)]])
def test_map_inverts_with_roles_and_nested_resonances(resonances):
    events = lhcml.datasets.top_pairs()[:2000]
    events = events[ak.all(events.jets.pt[:, 1:] < events.jets.pt[:, :-1], axis=1)]  # no ties
    events = events[ak.all(abs(events.jets.phi) < np.pi, axis=1)]  # nor rounded beyond π
    events = events[abs(events.met.phi) < np.pi]
    events["weight"] = 1.0
    space, objects = fitted(events, resonances=resonances)
    assert space.layout.roles == ([2, 2, 1, 3] if resonances else [1, 2, 2, 3])
    assert_same(decoded(space, space.encode(objects)[0]).to_events(space.layout), events, 1e-5)
    if resonances:
        role = events.jets.role
        masses = [
            ak.sum(events.jets[x], axis=1).mass for x in (role == 2, (role == 2) | (role == 1))
        ]
        peaks = [peak for _, peak in space.groups]
        assert peaks == pytest.approx(np.median(masses, axis=1), abs=0.1)


@pytest.mark.parametrize("coordinates", ["physical", "plain"])
@given(st.integers(0, 1000))
@settings(max_examples=3)
def test_map_inverts_with_any_fields_and_collections(coordinates, seed):
    events = ak.without_field(with_everything(800, seed), "event")
    space, objects = fitted(events, coordinates)
    back = decoded(space, space.encode(objects)[0]).to_events(space.layout)
    assert space.overlapping == {"FatJet": 0.8}
    assert_same(ak.nan_to_num(back, nan=7.0), ak.nan_to_num(events, nan=7.0), 1e-5)


def test_thesis_map_inverts_up_to_the_azimuth(mixed):
    space, objects = fitted(mixed, "thesis")
    back = decoded(space, space.encode(objects)[0])
    for name, values in objects.values.items():
        expected = values[:4].clone()
        expected[PHI] = wrap(values[PHI] - objects.values["muons"][PHI, 0]) * objects.present(name)
        torch.testing.assert_close(back.values[name][:4], expected, atol=1e-6, rtol=1e-6)


@pytest.mark.parametrize("jets", [0, 3, 5])
def test_thesis_has_its_number_of_channels(jets):
    space, _ = fitted(lhcml.datasets.zjets(jets)[:300], "thesis")
    assert len(space.channels) == (2 + jets) * 4 - 3


@pytest.mark.parametrize("case", ["physical", "thesis", "any final state", "lepton cuts", "fields"])
def test_jacobian_matches_autograd(three_jets, case):
    events = any_final_state(3000) if case == "any final state" else three_jets[:3000]
    if case == "fields":
        events = with_everything(3000)[["jets", "met", "FatJet", "Track", "weight"]]
    if case == "lepton cuts":
        events = with_lepton_cuts(three_jets[:6000])
    space, objects = fitted(events, "thesis" if case == "thesis" else "physical")
    encoded, log_jacobian = space.encode(objects)
    continuous = torch.tensor(
        [channel.head.kind in ("continuous", "periodic") for channel in space.channels]
    )
    free = [
        (name, row, slot)
        for name, n in space.layout.slots.items()
        for slot in range(n)
        for field, row in space.layout.rows[name].items()
        if space.layout.collections[name].fields[field].startswith("float")
        and (field != "mass" or name.endswith(("jets", "Jet")))
    ]
    if case == "thesis":  # the azimuth is no channel, and the charges have their own probability
        free.remove(("muons", PHI, 0))
        log_jacobian = log_jacobian - space.coordinates(objects)[1]
    candidates = (encoded.state[:, continuous] == 0).all(1)
    if case == "physical":  # choose events in which a cone is cut out of a later jet's range
        phi = objects.values["jets"][PHI]
        candidates &= wrap(phi[2] - phi[0]).abs() < 0.3

    for index in candidates.nonzero()[:3, 0].tolist():
        event = objects[index : index + 1]

        def channels(x, event=event):
            values = {name: v.clone() for name, v in event.values.items()}
            for (name, row, slot), value in zip(free, x, strict=True):
                values[name][row, slot, 0] = value
            return space.encode(Objects(values, event.content))[0].value[0, continuous]

        x = torch.stack([event.values[name][row, slot, 0] for name, row, slot in free])
        jacobian = torch.autograd.functional.jacobian(channels, x)
        assert float(jacobian.slogdet()[1]) == pytest.approx(float(log_jacobian[index]), abs=1e-6)
    assert candidates.sum() >= 3


def test_any_channel_values_give_ordered_separated_jets(three_jets):
    space, objects = fitted(three_jets[:20_000])
    z = torch.randn(len(space.channels), len(objects), generator=torch.Generator().manual_seed(0))
    drawn = space.decode(objects.content, lambda i, *_: (1.5 * z[i], torch.zeros(len(objects))))
    assert (drawn.values["jets"][0].diff(dim=0) < 0).all()
    jets = drawn.to_events(space.layout).jets
    a, b = ak.unzip(ak.combinations(jets, 2))
    assert 0.4 <= ak.min(a.deltaR(b)) < 0.401
    assert ak.min(jets.pt) > 20
    assert ak.max(abs(jets.eta)) < 5


def test_lepton_cuts_are_cut_out_of_the_decay_angle(three_jets):
    events = with_lepton_cuts(three_jets[:8000])
    space, objects = fitted(events)
    encoded = space.encode(objects)[0]
    assert_same(decoded(space, encoded).to_events(space.layout)[["muons"]], events[["muons"]], 1e-3)
    encoded.value[:, [channel.name for channel in space.channels].index("phistar_ll")].uniform_(
        -3.14, 3.14
    )
    turned = decoded(space, encoded).to_events(space.layout)
    assert len(with_lepton_cuts(turned)) >= len(events) - 2
    assert ak.min(turned.muons.pt) < 25.05


def test_decay_angles_match_boosts_by_vector(three_jets):
    events = three_jets[:200]
    decay, swapped, _ = combine(Objects.of(events, Layout.of(events)).values["muons"], 0.1056583755)
    muons = ak.with_name(events.muons[["pt", "eta", "phi", "mass"]], "Momentum4D")
    boson = muons[:, 0] + muons[:, 1]
    first = (
        ak.firsts(muons[ak.singletons(swapped.long().numpy())])
        .rotateZ(-boson.phi)
        .boostZ(beta=-boson.pz / boson.E)
    )
    first = first.boostX(beta=-boson.pt / np.hypot(boson.pt, boson.mass))
    assert isinstance(first, vector.Vector)
    for ours, theirs in (
        (decay.mass, boson.mass),
        (decay.rapidity, boson.rapidity),
        (decay.cos_theta, first.costheta),
        (decay.phi, first.phi),
    ):
        np.testing.assert_allclose(ours, ak.to_numpy(theirs), atol=1e-7)


def test_anchors_point_at_radiated_photons(three_jets):
    muons = Objects.of(three_jets[:200], Layout.of(three_jets)).values["muons"]
    decay = combine(muons, 0.1056583755)[0]
    frame = (*polar(decay.px, decay.py), decay.rapidity)
    cosines, angles = seen_from_rest(muons, *frame, decay.mass)
    torch.testing.assert_close(cosines, decay.cos_theta.expand(2, -1), atol=2e-3, rtol=0)
    assert wrap(angles - decay.phi).abs().median() < 1e-4

    event = three_jets[0]
    photon = vector.obj(pt=30.0, eta=0.3, phi=1.0, mass=0.0)
    pair = event.muons[0] + event.muons[1]
    peak = (vector.obj(pt=pair.pt, eta=pair.eta, phi=pair.phi, mass=pair.mass) + photon).mass
    others = torch.tensor([30.0, 0.3, 1.0], dtype=torch.float64)[:, None, None]
    assert mass_after_radiation(others, *frame, peak)[0, 0] == pytest.approx(pair.mass)


@given(
    st.lists(st.tuples(st.floats(-3, 3), st.floats(0, 1)), min_size=1, max_size=6), st.floats(-8, 8)
)
def test_gaps_open_outside_every_interval_and_close_again(intervals, y):
    start, width = torch.tensor(intervals, dtype=torch.float64).T[..., None]
    gaps, y = Gaps(start, start + width), torch.tensor([y], dtype=torch.float64)
    x = gaps.open(y)
    assert not ((x > start + 1e-9) & (x < start + width - 1e-9)).any()
    torch.testing.assert_close(gaps.close(x), y)


@given(st.sampled_from([None, -2.0]), st.sampled_from([None, 3.0]), st.floats(-1.99, 2.99))
def test_intervals_invert(low, high, x):
    interval, x = Interval(low, high), torch.tensor([x], dtype=torch.float64)
    torch.testing.assert_close(interval.inverse(interval.forward(x)[0]), x)


def test_quantile_map_makes_a_gaussian_and_has_tails(random):
    y = random.exponential(size=50_000)
    spline = QuantileMap(*fit_knots(np.log(y), np.ones(len(y)), linear=False))
    grid = torch.linspace(-5, 1.5, 50, dtype=torch.float64)
    exact = torch.special.ndtri(1 - (-grid.exp()).exp())
    torch.testing.assert_close(spline.to_gaussian(grid)[0], exact, atol=0.05, rtol=0)
    z = torch.linspace(-9, 9, 500, dtype=torch.float64)
    torch.testing.assert_close(spline.to_gaussian(spline.from_gaussian(z))[0], z)


def test_massless_jets_get_an_atom_and_edges_give_no_nan(three_jets):
    events = three_jets[:3000]
    pt = ak.to_numpy(events.jets.pt).copy()
    pt[0, 2], pt[1, 2] = 20.0, pt[1, 1]  # on the cut, and tied with the jet before
    events = changed(events, "jets", "pt", ak.from_regular(pt))
    events = changed(
        events, "jets", "mass", ak.where(events.jets.mass < 3, -1e-3, events.jets.mass)
    )
    space, objects = fitted(events)
    assert {channel.name: channel.head.atoms for channel in space.channels}["m_j3"] == [0.0]
    encoded, log_jacobian = space.encode(objects)
    assert all(part.isfinite().all() for part in (*encoded, log_jacobian))


def test_rounded_mantissas_are_spread_over_their_intervals(three_jets):
    events = three_jets[:5000]
    rounded = changed(
        events,
        "jets",
        "pt",
        ak.values_astype(ak.values_astype(events.jets.pt, np.float16), np.float64),
    )
    objects = Objects.of(rounded, Layout.of(rounded))
    before = {name: values.clone() for name, values in objects.values.items()}
    objects.dequantise(torch.Generator().manual_seed(0))
    pt = objects.values["jets"][0]
    assert len(pt.unique()) == pt.numel()
    assert (pt.half() != before["jets"][0].half()).float().mean() < 0.01
    assert torch.equal(objects.values["muons"], before["muons"])


def test_named_orders_are_the_thesis_s(three_jets):
    channels = fitted(three_jets[:300], "thesis")[0].channels
    leptons = "pt_l1 eta_l1 pt_l2 phi_l2 eta_l2"
    angles = "phi_j1 eta_j1 phi_j2 eta_j2 phi_j3 eta_j3"
    fix0 = f"{angles} {leptons} pt_j1 m_j1 pt_j2 m_j2 pt_j3 m_j3".split()
    assert orders.resolve("fix0", channels) == fix0
    assert orders.resolve("fix1", channels) == fix0[::-1]
    assert orders.resolve("fix4", channels) == leptons.split() + [
        f"{q}_j{k}" for k in (1, 2, 3) for q in ("pt", "phi", "eta", "m")
    ]
