"""The default model with no options, on all cores, on several kinds of sample."""

import argparse
import json
from pathlib import Path

import awkward as ak
import numpy as np
from common import Bench, peak_megabytes

import lhcml
from lhcml.events import record
from lhcml.events.kinematics import wrap
from lhcml.simulation import zjets, zjets_driver

OTHER_SETUP = Path("out/other_setup.parquet")


def other_setup():
    """Three R = 0.6 jets above 25 GeV and within |η| < 2.8, from Z + jet above 90 GeV at 8 TeV."""
    if not OTHER_SETUP.exists():
        jobs = (
            zjets_driver.Job(zjets.card(8000, 90), seed, 50_000, 3, 0.6, 25, 2.8)
            for seed in range(1, 19)
        )
        parts = (zjets.events_of(zjets_driver.run(job)) for job in jobs)
        lhcml.write((part[ak.num(part.jets) == 3] for part in parts), OTHER_SETUP)
    return lhcml.read(OTHER_SETUP)


def in_patch(events):
    jet = events.jets[:, 0]
    return np.asarray((jet.eta > 0) & (jet.eta < 1.5) & (jet.phi > 0.5) & (jet.phi < 2.5))


def passes(events):
    muons, jets = events.muons, events.jets
    a, b = ak.unzip(ak.combinations(jets, 2))
    checks = [
        (muons.pt > 20) & (abs(muons.eta) < 2.4),
        (jets.pt > 25) & (abs(jets.eta) < 2.8),
        a.deltaR(b) > 0.6,
    ]
    return np.all([ak.all(check, axis=1) for check in checks], 0)


def without_cuts(size, seed=0):
    """A Z and two jets from smooth densities, with no edge anywhere."""
    random = np.random.default_rng(seed)
    events = lhcml.datasets.zjets(0)[random.permutation(size)]
    pt = random.lognormal(0, 0.5, (size, 2)) * np.asarray(events.muons.pt[:, :1])
    eta = random.normal(0.5 * np.asarray(events.muons.eta), 1.2)
    phi = wrap(random.vonmises(np.asarray(events.muons.phi), 1.0))
    columns = {"pt": pt, "eta": eta, "phi": phi, "mass": pt * random.gamma(6, 0.02, pt.shape)}
    jets = record.collection({name: x.ravel() for name, x in columns.items()}, np.full(size, 2))
    return ak.with_field(events, jets, "jets")


def scored_by_compare(train, test, model, seed):
    generated = model.sample(100_000, seed=seed)
    summary = lhcml.compare(test, {"Train": train, "JetGPT": generated}).summary["JetGPT"]
    return generated, summary[
        ["AUC", "AUC error", "mean χ²/bin", "outside cuts", "memorised"]
    ].to_dict()


def run(case, options, seed):
    def fit(events):
        return lhcml.JetGPT(options.preset).fit(
            events, minutes=options.minutes, seed=seed, progress=False
        )

    if case == "other":
        events = other_setup()
        events = events[passes(events)]
        seen = events[~in_patch(events)]
        train, test = lhcml.split(seen, test=0.25)
        model = fit(train)
        generated, result = scored_by_compare(train, test, model, seed)
        result |= {
            "fail a cut": int((~passes(generated)).sum()),
            "in patch": in_patch(generated).mean(),
        }
        result |= {"patch would hold": in_patch(events).mean(), "training events": len(train)}
    elif case == "uncut":
        train, test = lhcml.split(without_cuts(50_000), test=0.3)
        model = fit(train)
        result = scored_by_compare(train, test, model, seed)[1]
    else:
        bench = Bench(options.events, jets=5 if case == "5j" else 3)
        bench.train = bench.train[: 2000 if case == "small" else None]
        model = fit(bench.train)
        model.save(Path("out", f"{case}.safetensors"))
        result = {"peak MB": peak_megabytes()} | bench.score(
            model.sample(100_000, seed=seed), copies=True
        )
    history = model.history
    return result | {
        "seconds": history.seconds[-1],
        "events seen": history.events[-1],
        "cuts": str(model.cuts),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="+", choices=["3j", "5j", "small", "other", "uncut"])
    parser.add_argument("--events", type=Path, help="a folder of outside events and their scorer")
    parser.add_argument("--minutes", type=float, default=2)
    parser.add_argument("--preset", default="default")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    options = parser.parse_args()
    OTHER_SETUP.parent.mkdir(exist_ok=True)
    for case in options.cases:
        for seed in options.seeds:
            print(case, seed, json.dumps(run(case, options, seed), ensure_ascii=False), flush=True)
