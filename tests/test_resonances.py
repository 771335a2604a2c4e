"""The resonance table, HEPMASS files and limits."""

import gzip

import awkward as ak
import numpy as np
import pandas as pd
import pytest
import vector
from helpers import regular
from scipy import stats
from sklearn.metrics import roc_auc_score

import lhcml
from lhcml.classifiers.table import features_of
from lhcml.events import record
from lhcml.events.columns import FEATURES
from lhcml.studies.resonances import asimov_significance


def decay(parent, mass, masses, random):
    """Two daughters, isotropic in the parent's rest frame."""
    size = len(parent.px)
    momentum = np.sqrt((mass**2 - sum(masses) ** 2) * (mass**2 - np.diff(masses)[0] ** 2)) / (
        2 * mass
    )
    direction = random.normal(size=(3, size))
    p = momentum * direction / np.linalg.norm(direction, axis=0)
    return [
        vector.array({"px": s * p[0], "py": s * p[1], "pz": s * p[2], "M": np.full(size, m)})
        .to_xyzt()
        .boost_p4(parent)
        for s, m in zip((1, -1), masses, strict=True)
    ]


def test_exact_decays_give_exact_masses_and_neutrinos(random):
    size = 2000
    pair = vector.array(
        {
            "px": np.zeros(size),
            "py": np.zeros(size),
            "pz": random.normal(0, 300, size),
            "M": np.full(size, 900.0),
        }
    )
    tops = decay(pair, 900, (170, 170), random)
    (w1, b1), (w2, b2) = (decay(top, 170, (80.4, 0), random) for top in tops)
    (lepton, neutrino), quarks = (decay(w, 80.4, (0, 0), random) for w in (w1, w2))

    def collection(particles, **extra):
        return regular(
            *(np.stack([getattr(p, f) for p in particles], 1) for f in ("pt", "eta", "phi")),
            0.0,
            **extra,
        )

    jets = collection([b1, b2, *quarks], btag=[True, True, False, False])
    met = record.missing_momentum(neutrino.pt, neutrino.phi)
    found = features_of(
        record.make_events({"electrons": collection([lepton]), "jets": jets, "met": met}),
        ["electrons"],
    )
    exact = {
        "m_jj": 80.4,
        "m_jjj": 170,
        "m_lv": 80.4,
        "m_jlv": 170,
        "m_wwbb": 900,
        "neutrino_pz": neutrino.pz,
    }
    for name, value in exact.items():
        assert np.mean(np.abs(found[name] - value) < 0.01) > 0.85, name
    np.testing.assert_allclose(found["j1_pt"], jets.pt[:, 0])


def test_the_table_follows_generator_truth():
    events = lhcml.datasets.resonances()[::20]
    found = features_of(events, ["muons", "electrons"])
    assert np.median(found["m_wwbb"] / events.true_m_tt) == pytest.approx(1, abs=0.05)
    assert stats.spearmanr(found["m_wwbb"], events.true_m_tt).statistic > 0.8
    assert stats.spearmanr(found["neutrino_pz"], events.true_neutrino_pz).statistic > 0.7


def test_a_lepton_that_is_also_listed_as_a_jet_is_not_taken_for_one():
    events = lhcml.datasets.resonances()[:200]
    twins = ak.with_field(events.muons[list(record.KINEMATICS)], False, "btag")
    jets = ak.concatenate([events.jets, ak.with_name(twins, "Momentum4D")], axis=1)
    doubled = ak.with_field(events, jets, "jets")
    pd.testing.assert_frame_equal(lhcml.resonance_table(doubled), lhcml.resonance_table(events))
    assert ak.all(ak.num(doubled.jets) == ak.num(jets))


def test_the_shipped_table(resonances):
    assert list(resonances.columns) == [*FEATURES, "mass", "label", "weight"]
    assert resonances[resonances.label == 1].mass.value_counts().min() >= 10_000
    assert (resonances.label == 0).sum() >= 50_000
    for weight in (None, resonances.weight):
        assert roc_auc_score(
            resonances.label, resonances.mass, sample_weight=weight
        ) == pytest.approx(0.5, abs=0.006)
    events = lhcml.datasets.resonances()
    background = events[events.label == 0]
    spectrum = np.histogram(
        background.true_m_tt, np.arange(400, 2000, 100), weights=background.weight
    )[0]
    assert (np.diff(spectrum) < 0).all()  # the slices join smoothly


def test_events_without_a_lepton_or_jets_are_in_the_cut_flow_and_get_no_score(resonances, tmp_path):
    events = lhcml.datasets.darkmachines("ttbar")[:2000]
    table, leptons = (
        lhcml.resonance_table(events),
        ak.num(events.muons) + ak.num(events.electrons) > 0,
    )
    usable = np.asarray(leptons & (ak.num(events.jets) >= 4))
    assert lhcml.cutflow(table)["events"].tolist() == [2000, ak.sum(leptons), usable.sum()]
    model = lhcml.classifier("logistic").fit(resonances[:2000])
    lhcml.write(lhcml.with_scores(events, model, mass=750), tmp_path / "scored.root")
    score = np.asarray(lhcml.read(tmp_path / "scored.root").score)
    np.testing.assert_array_equal(np.isnan(score), ~usable)
    np.testing.assert_allclose(
        score[usable], model.predict_proba(table.assign(mass=750))[:, 1], rtol=1e-5
    )
    assert len(lhcml.resonance_table(events[~usable])) == 0
    with pytest.raises(ValueError, match="needs muons or electrons, jets and met"):
        lhcml.resonance_table(lhcml.datasets.zjets(4)[:5])


def test_the_asimov_significance_has_the_known_limits():
    assert asimov_significance(10, 1e4, 3e4) == pytest.approx(10 / np.sqrt(4e4), rel=1e-3)
    known_background = np.sqrt(2 * (12 * np.log(12 / 2) - 10))
    assert asimov_significance(10, 2, 1e-6) == pytest.approx(known_background, rel=1e-4)


@pytest.fixture
def hepmass(random):
    rows = np.column_stack(
        [np.arange(8) % 2, random.normal(size=(8, 27)), np.resize([499.99997, 750], 8)]
    )
    lines = ["# label," + ",".join(f"f{i}" for i in range(27)) + ",mass"]
    return rows, "\n".join(lines + [",".join(f"{x:.18e}" for x in row) for row in rows]) + "\n"


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text,
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace(",", ";").replace(".", ","),
        lambda text: text.replace(",", "\t").upper(),
        lambda text: "HEPMASS, all masses\n\n" + text.replace("\n", "\n\n") + "," * 28 + "\n",
        lambda text: text.replace("# label", '"# label"').replace("\n", ",,\n"),
        lambda text: (
            '"' + text.strip().replace(",", '","').replace("\n", '"\n"').replace(".", ",") + '"'
        ),
    ],
)
def test_hepmass_files_as_spreadsheets_save_them(hepmass, saved, tmp_path):
    rows, text = hepmass
    (tmp_path / "all.csv.gz").write_bytes(gzip.compress(saved(text).encode()))
    table = lhcml.read_hepmass(tmp_path / "all.csv.gz")
    np.testing.assert_allclose(table[["label", *FEATURES]], rows[:, :28], rtol=1e-6)
    assert table["mass"].tolist() == [500, 750] * 4


def test_hepmass_without_masses_and_broken_files(hepmass, tmp_path):
    path, lines = tmp_path / "1000_test.csv", hepmass[1].splitlines()
    path.write_text("\n".join(line.rpartition(",")[0] for line in lines))
    assert set(lhcml.read_hepmass(path)["mass"]) == {1000}
    for broken, message in (
        (lines[1:], "no header"),
        ([lines[0].replace("f7,", "x,"), *lines[1:]], "'f7' once"),
        (
            [*lines[:3], lines[3].rpartition(",")[0] + ","],
            "mass is empty or not valid in data row 3",
        ),
        ([*lines[:3], lines[3][:99]], "Expected 29 columns"),
    ):
        path.write_text("\n".join(broken))
        with pytest.raises(ValueError, match=message):
            lhcml.read_hepmass(path)
