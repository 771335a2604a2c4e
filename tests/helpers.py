"""Hand-made events for the tests."""

import awkward as ak
import numpy as np
import uproot
from scipy import stats

import lhcml
from lhcml.events import record
from lhcml.events.kinematics import wrap
from lhcml.events.schema import species


def objects(rows, **extra):
    """A collection from one list of (pt, eta, phi, mass) an event."""
    flat = np.reshape([row for event in rows for row in event], (-1, 4))
    columns = dict(zip(record.KINEMATICS, flat.T, strict=True))
    return record.collection({**columns, **extra}, [len(event) for event in rows])


def regular(pt, eta, phi, mass, **extra):
    """A collection from arrays of shape (events, objects)."""
    columns = {"pt": pt, "eta": eta, "phi": phi, "mass": mass, **extra}
    flat = {name: np.broadcast_to(values, np.shape(pt)).ravel() for name, values in columns.items()}
    return record.collection(flat, np.full(len(pt), np.shape(pt)[1]))


def any_final_state(size, seed=0):
    """Every collection, in varying numbers, and missing momentum that nearly balances."""
    random, fields = np.random.default_rng(seed), {}
    for name, most in (("muons", 1), ("electrons", 2), ("photons", 1), ("jets", 3)):
        counts = random.integers(0, most + 1, size)
        n = counts.sum()
        columns = {
            "pt": 20 + random.exponential(40, n),
            "eta": random.uniform(-2.5, 2.5, n),
            "phi": random.uniform(-np.pi, np.pi, n),
            "mass": random.gamma(4, 2, n) if name == "jets" else np.full(n, species(name).mass),
        }
        if name == "jets":
            columns["btag"] = random.random(n) < 0.3
        elif name != "photons":
            columns["charge"] = random.choice([-1, 1], n).astype(np.int32)
        fields[name] = record.collection(columns, counts)
    x, y = (
        np.asarray(sum(ak.sum(getattr(c, p), axis=1) for c in fields.values()))
        + random.normal(0, 5, size)
        for p in ("px", "py")
    )
    return record.make_events(
        {**fields, "met": record.missing_momentum(np.hypot(x, y), np.arctan2(-y, -x))}
    )


def with_everything(size, seed=0):
    """`any_final_state`, with fields of every type and collections that lhcml does not know."""
    events, random = any_final_state(size, seed), np.random.default_rng(seed + 1)
    jets, counts = ak.flatten(events.jets), ak.num(events.jets)
    pt, n = np.asarray(jets.pt), len(jets)
    fields = {
        "tracks": random.poisson(pt / 8).astype(np.uint8),
        "flavour": np.where(
            np.asarray(jets.btag), 5, random.choice([-3, -2, -1, 1, 2, 3, 4, 21], n)
        ).astype(np.int16),
        "fraction": random.normal(0.6, 0.3, n).clip(0, 1).astype(np.float32),
        "score": np.where(abs(jets.eta) > 2, -999, random.beta(1 + 3 * np.asarray(jets.btag), 2)),
        "width": np.where(random.random(n) < 0.1, np.nan, random.normal(0, 1, n)),
        "version": np.full(n, 3, np.int32),
    }
    for name, values in fields.items():
        events["jets", name] = ak.unflatten(values, counts)
    hard = events.jets[events.jets.pt > 70][:, :1]
    four = [
        events[name][list(record.KINEMATICS)] for name in ("muons", "electrons", "photons", "jets")
    ]
    every = ak.with_name(ak.concatenate(four, axis=1), "Momentum4D")
    axis, near = ak.unzip(ak.cartesian([hard, every], nested=True))
    summed = ak.flatten(ak.sum(near[axis.deltaR(near) < 0.8], axis=2))
    noise = random.normal(0, 0.02, (4, len(summed)))
    fat = {
        "pt": summed.pt * (1 + noise[0]),
        "eta": summed.eta + noise[1],
        "phi": wrap(np.asarray(summed.phi) + noise[2]),
    }
    fat |= {"mass": summed.mass * (1 + noise[3]), "tau21": random.beta(2, 2, len(summed))}
    events["FatJet"] = record.collection(fat, ak.num(hard))
    tracks, hits = random.integers(0, 3, (2, size))
    events["Track"] = record.collection(
        {
            "pt": 1 + random.exponential(3, tracks.sum()),
            "phi": random.uniform(-np.pi, np.pi, tracks.sum()),
        },
        tracks,
    )
    events["Hit"] = record.collection({"layer": random.integers(0, 4, hits.sum())}, hits)
    events["PV"] = record.single({"npvs": random.poisson(20, size).astype(np.int32)})
    events["HLT_Jet60"] = ak.any(events.jets.pt > 60, axis=1)
    events["density"] = random.gamma(5, 2, size).astype(np.float32)
    events["event"] = np.arange(size, dtype=np.uint64)
    return events


def changed(events, name, field, values):
    """The events with one field of one collection replaced."""
    return ak.with_field(events, values, (name, field))


def assert_same(actual, expected, tolerance=0.0):
    """Equal fields, types and values."""
    assert sorted(actual.fields) == sorted(expected.fields)
    for name in expected.fields:
        assert actual[name].type == expected[name].type
        assert ak.almost_equal(
            actual[name], expected[name], rtol=tolerance, atol=tolerance, check_regular=False
        ), name


def known_density(size, seed):
    """One jet whose η follows its pT and whose mass is sometimes 0, with the exact log density."""
    random = np.random.default_rng(seed)
    pt = 30 + random.exponential(40, size)
    laws = [
        stats.expon(30, 40),
        stats.norm(np.log(pt / 50), 0.7),
        stats.vonmises(1.5, 3.0),
        stats.lognorm(0.3, scale=pt / 8),
    ]
    eta, phi, mass = (law.rvs(size, random_state=random) for law in laws[1:])
    massless = random.random(size) < 0.1
    log_prob = sum(law.logpdf(x) for law, x in zip(laws[:3], (pt, eta, phi), strict=True))
    log_prob += np.where(massless, np.log(0.1), np.log(0.9) + laws[3].logpdf(mass))
    return record.make_events(
        {"jets": regular(*(x[:, None] for x in (pt, eta, phi, mass * ~massless)))}
    ), log_prob


def write_trees(path, **trees):
    """A ROOT file as another tool would write it."""
    with uproot.recreate(path) as file:
        for name, columns in trees.items():
            arrays = {branch: ak.Array(values) for branch, values in columns.items()}
            tree = file.mktree(name, {branch: x.type.content for branch, x in arrays.items()})
            if len(next(iter(arrays.values()))):
                tree.extend(arrays)
    return path


def nanoaod(events):
    """The branches of NanoAOD for these events."""
    prefixes = {"muons": "Muon", "electrons": "Electron", "jets": "Jet", "met": "MET"}
    return {"genWeight": events.weight} | {
        f"{prefix}_{field}": events[name][field]
        for name, prefix in prefixes.items()
        if name in events.fields
        for field in events[name].fields
    }


def yield_of(events, **options):
    """The summed weight after `normalise`; by default to 1000 pb and 1 pb⁻¹."""
    options = options or {"cross_section": 1000, "luminosity": 1}
    return float(ak.sum(lhcml.normalise(events, **options).weight))
