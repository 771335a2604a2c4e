"""The quality of each model and study at its stated budget, one topic at a time."""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import awkward as ak
import numpy as np
import pandas as pd
from common import Bench, timed

import lhcml
from lhcml.datasets import HADRONIC_B, W_QUARK
from lhcml.studies import LEADING_OBSERVABLES
from lhcml.tuning.measures import Scorer

QUIET = {"progress": False}


def show(*parts):
    print(
        *(x.round(4).to_string() if isinstance(x, pd.DataFrame | pd.Series) else x for x in parts),
        flush=True,
    )


def joint(options):
    """5-jet events alone, with 3 and 4 jets, and in the two-fold transformer."""
    benches = [Bench(options.events, jets) for jets in (3, 4, 5)]
    together = ak.concatenate([bench.train for bench in benches])
    for name, kind, events in (
        ("JetGPT, 5 jets", lhcml.JetGPT, benches[2].train),
        ("two-fold, 5 jets", lhcml.TwoFoldGPT, benches[2].train),
        ("JetGPT, 3 to 5", lhcml.JetGPT, together),
        ("two-fold, 3 to 5", lhcml.TwoFoldGPT, together),
        ("two-fold, 3 and 4", lhcml.TwoFoldGPT, together[ak.num(together.jets) < 5]),
    ):
        if options.only in name:
            model = kind().fit(events, minutes=2, seed=options.seed, **QUIET)
            score = benches[2].score(model.sample(30_000, jets=5, seed=0))
            show(
                f"{name}: {model.history.seconds[-1]:.0f} s, AUC {score['auc']:.3f}, χ²/bin "
                f"{score['chi2_mean']:.2f}"
            )


def search(options):
    """Four minutes of search, and then longer trainings with new seeds."""
    bench = Bench(options.events)
    found, seconds = timed(
        lhcml.search_order,
        lhcml.JetGPT("thesis"),
        bench.train,
        minutes=4 * options.share,
        seed=options.seed,
        **QUIET,
    )
    show(f"{seconds:.0f} s:", found.best, "\n", found.ranking.drop(columns="order"))
    for order in [found.best, "fix0", "fix1", "fix4"]:
        models = [
            lhcml.JetGPT("thesis", order).fit(bench.train, steps=2000, seed=seed, **QUIET)
            for seed in (11, 12)
        ]
        losses = [Scorer(model, bench.train, bench.test).nll() for model in models]
        show(order if isinstance(order, str) else "found", np.round(losses, 3))


def whole(options):
    """VAEs and JetGPT on tt̄ for three minutes, or on a DarkMachines file for one."""
    events = lhcml.read(options.file) if options.file else lhcml.datasets.darkmachines("ttbar")
    train, test = lhcml.split(events, test=0.3)
    models = {"β-VAE": lhcml.BetaVAE(), "α-VAE": lhcml.AlphaVAE(), "JetGPT": lhcml.JetGPT()}
    models |= {"paper β": lhcml.BetaVAE(preset="paper"), "paper α": lhcml.AlphaVAE(preset="paper")}
    for name in (name for name in models if name in options.only or not options.only):
        minutes = 1 if options.file or "paper" in name else 3
        minutes *= options.share
        model = models[name].fit(train, minutes=minutes, seed=options.seed, **QUIET)
        generated, seconds = timed(model.sample, 200_000, seed=0)
        comparison = lhcml.compare(
            test, {"Train": train, name: generated}, only=LEADING_OBSERVABLES
        )
        chi2 = comparison.chi2[name]
        rates = {
            kind: ak.mean(ak.num(generated[kind])) / ak.mean(ak.num(test[kind]))
            for kind in ("photons", "electrons", "muons")
            if ak.any(ak.num(test[kind]))
        }
        row = {"seconds": model.history.seconds[-1], "AUC": comparison.classifier(name).auc[0]}
        row |= {"χ²/bin": chi2.mean(), "memorised": comparison.memorised[name][0], **rates}
        row |= chi2.filter(regex="^(?:pt|eta)_a1|balance|n_btags").to_dict() | {
            "sampled/s": len(generated) / seconds
        }
        show(name, {key: round(float(x), 3) for key, x in row.items()})
        if options.keep:
            model.save(options.keep / f"{name}.safetensors")


def classifiers(options):
    """The parameterised network against trees for each mass; our BDT against the paper's."""
    table = lhcml.resonance_table(lhcml.datasets.resonances())
    trees = {"max_iter": 500, "learning_rate": 0.05, "max_leaf_nodes": 31, "min_samples_leaf": 20}
    trees |= {"l2_regularization": 0.0, "max_features": 1.0, "early_stopping": True}
    models = {name: lhcml.classifier(name) for name in ("parameterised-nn", "bdt")}
    models["500 rounds"] = lhcml.classifier("bdt", **trees)
    comparison = lhcml.studies.compare_classifiers(
        table, models, seed=options.seed, workers=options.workers, **QUIET
    )
    comparison.add({"adaboost": lhcml.classifier("adaboost")}, [1000])
    show(comparison.table[["AUC", "AUC error", "seconds"]])
    show(pd.concat(map(comparison.interpolate, comparison.masses[1:-1]), axis=1))


def calibration(options):
    """The coverage of Bayesian and bootstrap bands."""
    events = Bench(options.events).train
    show(
        lhcml.studies.calibration(events, (2000, 8000), 4, ["Bayesian"], options.workers, epochs=15)
    )
    show(
        lhcml.studies.calibration(
            events, (2000, 8000), 2, ["bootstrap"], options.workers, epochs=15
        )
    )


def reweighting(options):
    """The thesis preset after two minutes, reweighted and unweighted; then DiscFormer."""
    bench = Bench(options.events)
    for preset in ("default", "thesis"):
        model = lhcml.JetGPT(preset).fit(
            bench.train, minutes=2 if preset == "thesis" else 0.5, **QUIET
        )
        generated = model.sample(400_000, seed=0)
        weighted = lhcml.reweight(generated, bench.train)
        kept = lhcml.unweight(weighted)
        areas = [bench.score(events[:30_000])["auc"] for events in (generated, kept)]
        show(
            f"{preset}: AUC {areas[0]:.3f}, then {areas[1]:.3f} with {len(kept):,} kept",
            weighted.attrs["reweighting"],
        )
    if options.keep:
        model.save(options.keep / "thesis.safetensors")
    show(
        lhcml.studies.corrections(
            model, bench.train, bench.test, minutes=0.75, events=30_000, workers=options.workers
        )
    )


def scaling(options):
    """JetGPT and the two-fold transformer against the number of jets in tt̄ events."""
    train, test = lhcml.split(lhcml.datasets.darkmachines("ttbar"), test=0.3)
    models = {"JetGPT": lhcml.JetGPT(), "two-fold": lhcml.TwoFoldGPT()}
    show(
        lhcml.studies.scaling(
            models,
            train,
            test,
            [2, 5, 8],
            seconds=20,
            only=LEADING_OBSERVABLES,
            workers=options.workers,
        )
    )


def tops(options):
    """Five minutes on top pairs, with and without their resonances declared."""
    train, test = lhcml.split(lhcml.datasets.top_pairs(), test=0.3)
    for name, groups in (("declared", [(W_QUARK,), (W_QUARK, HADRONIC_B)]), ("plain", None)):
        if options.only in name:
            model = lhcml.JetGPT(resonances=groups).fit(
                train, minutes=5 * options.share, seed=options.seed, **QUIET
            )
            comparison = lhcml.compare(test, {name: model.sample(60_000, seed=0)})
            chi2 = comparison.chi2[name]
            show(
                name,
                f"{model.history.seconds[-1]:.0f} s",
                comparison.classifier(name).auc,
                chi2.filter(like="m_role").to_dict(),
                chi2.nlargest(4).to_dict(),
            )


def fields(options):
    """Five minutes on the outside Delphes events: with all fields, or `--only kinematics`."""
    if options.events is None:
        return show("needs --events")
    folder, mode = options.events / "delphes", options.only or "fields"
    more = {"extra": ["Jet_*", "Muon_iso", "Electron_iso"], "collections": ["FatJet"]}
    train = lhcml.read(folder / "ttbar_train.root", **(more if mode == "fields" else {}))
    model = lhcml.JetGPT().fit(train, minutes=5 * options.share, seed=options.seed, **QUIET)
    generated, seconds = timed(model.sample, 50_000, seed=1)
    show(model, f"{model.history.seconds[-1]:.0f} s, {len(generated) / seconds:.0f} events/s")
    with tempfile.TemporaryDirectory() as scratch:
        lhcml.write(generated, path := Path(scratch, "generated.root"))
        words = [sys.executable, folder / "judge.py", mode, path, folder / "ttbar_test.root"]
        return subprocess.run(words, check=True)


TOPICS = {
    x.__name__: x
    for x in (joint, search, whole, classifiers, calibration, reweighting, scaling, tops, fields)
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("topics", nargs="*", help=f"of {', '.join(TOPICS)}; by default all")
    parser.add_argument("--events", type=Path, help="a folder with outside events and their scorer")
    parser.add_argument("--file", help="a DarkMachines file, for `whole`")
    parser.add_argument("--only", default="", help="some of a topic's models, by name")
    parser.add_argument("--keep", type=Path, help="a folder for the trained models")
    parser.add_argument(
        "--share", type=float, default=1, help="of the time, for search, whole, tops and fields"
    )
    parser.add_argument("--workers", type=int)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    for topic in arguments.topics or TOPICS:
        show(f"\n{topic}: {TOPICS[topic].__doc__}")
        TOPICS[topic](arguments)
