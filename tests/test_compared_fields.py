"""`compare` and `reweight` on further fields and collections, and on plain tables."""

import awkward as ak
import numpy as np
import pytest
import uproot
from helpers import any_final_state, changed, regular
from scipy import stats

import lhcml
from lhcml.evaluation import histograms
from lhcml.evaluation.histograms import Values
from lhcml.events import record

SIZE = 3000


def detailed(size, seed):
    """Jets with further fields, unsorted fat jets on top of them, hits, a vertex and triggers."""
    events, random = any_final_state(size, seed)[["jets", "met"]], np.random.default_rng([seed, 7])
    counts, flat = np.asarray(ak.num(events.jets)), ak.flatten(events.jets)
    n = len(flat)
    jets = {name: np.asarray(flat[name]) for name in flat.fields} | {
        "nCharged": random.poisson(12, n).astype(np.int32),
        "score": np.where(random.random(n) < 0.2, -999, random.beta(1, 3, n)).astype(np.float32),
        "iso": np.where(random.random(n) < 0.6, 0, random.exponential(1e-6, n)),
        "width": np.where(random.random(n) < 0.05, np.nan, random.normal(1, 0.1, n)),
        "pdgId": random.choice([-211, -11, 11, 22, 211, 2212], n),
    }
    fat = {name: jets[name] + random.normal(0, 0.05, n) for name in ("eta", "phi")}
    fat |= {"pt": jets["pt"] * random.uniform(1, 2, n), "tau21": random.random(n)}
    hits = random.poisson(9, size)
    return record.make_events(
        {
            "jets": record.collection(jets, counts),
            "met": events.met,
            "FatJet": ak.unflatten(record.single(fat), counts),
            "Hit": record.collection({"time": random.normal(size=hits.sum())}, hits),
            "PV": record.single({"z": random.normal(0, 4, size), "npvs": random.poisson(20, size)}),
            "HLT_jet": random.random(size) < 0.97,
            "HLT_never": np.zeros(size, bool),
            "rho": random.gamma(5, 3, size),
            "event": np.arange(size) + seed * size,
            "dataset": ak.Array(["ttbar"] * size),
        }
    )


def table(size, seed, **more):
    random = np.random.default_rng(seed)
    columns = {name: random.normal(size=size) for name in "xyz"}
    return record.make_events(columns | {"n": random.poisson(2, size)} | more)


@pytest.fixture(scope="module")
def true():
    return [detailed(SIZE, seed) for seed in range(3)]


@pytest.fixture(scope="module")
def honest(true):
    return lhcml.compare(true[0], {"Train": true[1], "x": true[2]})


def test_true_events_pass(honest):
    row = honest.summary["x"]
    for measure, value in (("AUC", 0.5), ("FPD", 0), ("KPD", 0), ("memorised", 0.01)):
        assert row[measure] == pytest.approx(value, abs=3.5 * row[f"{measure} error"])
    assert row["mean χ²/bin"] == pytest.approx(1, abs=0.2)
    assert honest.significance["x"].std() == pytest.approx(1, abs=0.25)
    distance, floor = (honest.wasserstein[x, "x"] for x in ("distance", "floor"))
    assert (distance < 4 * floor).all()
    assert distance["score_j1"] < 0.02  # the share of -999 is the χ²'s to judge


def test_observables_match_vector(honest):
    sample = honest.samples["Test"]
    e = sample.events
    fat = ak.firsts(e.FatJet[ak.argsort(e.FatJet.pt, ascending=False)])
    apart = e.jets.deltaR(fat)
    expected = {
        "tau21_FatJet1": fat.tau21,
        "dr_FatJet1_j": ak.min(apart, axis=1),
        "ptratio_FatJet1_j": fat.pt / ak.firsts(e.jets.pt[ak.argmin(apart, axis=1, keepdims=True)]),
        "dphi_FatJet1_met": fat.deltaphi(e.met),
        "n_FatJet": ak.num(e.FatJet),
        "nCharged_j2": ak.pad_none(e.jets.nCharged, 2)[:, 1],
        "pt_btag1": ak.firsts(e.jets.pt[e.jets.btag]),
        "z_PV": e.PV["z"],
        "st": ak.sum(e.jets.pt, axis=1),  # the fat jets do not count again
        "m_all": ak.sum(e.jets, axis=1).mass,
    }
    for name, values in expected.items():
        values = ak.fill_none(values, np.nan)
        np.testing.assert_allclose(honest.observables[name].compute(sample), values, atol=3e-4)


def beyond(events, rank):
    return ak.local_index(events.Hit["time"]) >= rank


DEFECTS = {
    "nCharged_j": lambda e: changed(e, "jets", "nCharged", e.jets.nCharged + 2),
    "iso_j": lambda e: changed(e, "jets", "iso", e.jets.iso * 2),
    "pdgId_j": lambda e: changed(e, "jets", "pdgId", abs(e.jets.pdgId)),
    "score_j": lambda e: changed(e, "jets", "score", ak.where(e.jets.phi > 2, -999, e.jets.score)),
    "width_j": lambda e: changed(e, "jets", "width", ak.nan_to_num(e.jets.width, nan=1.2)),
    "dr_FatJet": lambda e: changed(e, "FatJet", "eta", e.FatJet.eta + 0.1),
    "time_Hit_rest": lambda e: changed(e, "Hit", "time", e.Hit["time"] + beyond(e, 4)),
    "npvs_PV": lambda e: changed(e, "PV", "npvs", e.PV.npvs + 3),
    "HLT_jet": lambda e: ak.with_field(e, True, "HLT_jet"),
    "HLT_never": lambda e: ak.with_field(e, e["rho"] > 25, "HLT_never"),
    "rho": lambda e: ak.with_field(e, ak.mask(e["rho"], e.PV["z"] < 3), "rho"),
}


@pytest.mark.parametrize("name", DEFECTS)
def test_a_broken_field_is_the_worst_observable(true, name):
    comparison = lhcml.compare(true[0], DEFECTS[name](true[1]))
    chi2 = comparison.chi2["Generated"]
    assert chi2.idxmax().startswith(name)
    assert comparison.significance["Generated"].idxmax().startswith(name)
    assert chi2.max() > 5
    if name == "HLT_never":
        assert list(comparison.histogram(name)["Test"].axes[0]) == ["0", "1"]
    if name in ("nCharged_j", "rho"):
        assert comparison.classifier("Generated").giveaways.index[0].startswith(name)
        assert comparison.summary["Generated"]["AUC"] > 0.56


def test_distances_see_a_shift_behind_a_sentinel():
    def sample(seed, shift):
        x = np.random.default_rng([seed, 1]).normal(shift, size=SIZE)
        return table(SIZE, seed, score=np.where(np.arange(SIZE) % 10, x, -999))

    row = (comparison := lhcml.compare(sample(0, 0), sample(1, 0.5))).summary["Generated"]
    assert row["FPD"] > 4 * row["FPD error"]
    assert row["KPD"] > 4 * row["KPD error"]
    assert comparison.wasserstein["distance", "Generated"]["score"] == pytest.approx(0.5, abs=0.08)


@pytest.mark.parametrize("sentinel", [-99, -999])
def test_objects_that_are_padded_with_a_sentinel(true, sentinel):
    def padded(events):
        slots = ak.pad_none(events.jets, 3)
        columns = {x: ak.fill_none(slots[x], sentinel) for x in record.KINEMATICS}
        return record.make_events({"jets": record.collection(columns), "met": events.met})

    test, train, other = map(padded, true)
    comparison = lhcml.compare(test, {"Train": train, "x": other})
    row = comparison.summary["x"]
    for measure, value in (("AUC", 0.5), ("FPD", 0), ("KPD", 0)):
        assert row[measure] == pytest.approx(value, abs=4 * row[f"{measure} error"])
    assert comparison.histograms["eta_j2"]["x"].axes[0].edges[0] == pytest.approx(-2.5, abs=0.1)


@pytest.mark.parametrize("sizes", [(3000, 3000), (1000, 30_000)])
@pytest.mark.parametrize("share", [0.003, 0.3, 0.995])
def test_chi2_of_a_bit_is_that_of_one_degree_of_freedom(share, sizes, random):
    chi2 = [
        histograms.chi2_per_bin(
            *(Values.of(1.0 * (random.random(n) < share), random.uniform(0.5, 2, n)) for n in sizes)
        )[0]
        for _ in range(300)
    ]
    assert np.nanmean(chi2) == pytest.approx(1, abs=0.25)
    assert np.nanmax(chi2) < stats.chi2.isf(1e-5, 1)


def test_chi2_of_a_rare_bit_whose_weights_nearly_cancel(random):
    """Both have a share of 0.5%, which the reference makes of 3% positive and 2.5% negative."""
    chi2 = []
    for _ in range(300):
        draw, bit = random.random(1000), 1.0 * (random.random(10_000) < 0.005 / 0.95)
        reference = Values.of(1.0 * (draw < 0.055), np.where(draw < 0.025, -1.0, 1.0))
        chi2.append(histograms.chi2_per_bin(Values.of(bit, np.ones(10_000)), reference)[0])
    assert np.mean(chi2) == pytest.approx(1, abs=0.25)


def test_axes(honest, tmp_path):
    def axis(name):
        return honest.histogram(name)["x"].axes[0]

    assert list(axis("pdgId_j1")) == ["-211", "-11", "11", "22", "211", "2212"]
    assert axis("HLT_jet").centers.tolist() == [0, 1]
    assert axis("nCharged_j1").widths == pytest.approx(1)
    assert axis("nCharged_j1").edges % 1 == pytest.approx(0.5)
    for name, low, high in (("score_j1", 0, 0.9), ("width_j1", 0.72, 1.28), ("iso_j1", 0, 4.5e-6)):
        assert axis(name).edges[[0, -1]] == pytest.approx([low, high], abs=0.15 * (high - low))
    leading = ak.flatten(honest.samples["x"].events.jets[:, :1])
    counts = honest.histogram("score_j1")["x"].values(flow=True)
    assert counts[0] == pytest.approx(ak.sum(leading.score == -999), abs=3)
    assert honest.histogram("width_j1")["x"].sum(flow=True).value == len(leading)
    honest.write(tmp_path / "histograms.root")
    with uproot.open(tmp_path / "histograms.root") as file:
        stored = file["x/pdgId_j1"]
        assert stored.axis().labels() == list(axis("pdgId_j1"))
        assert stored.values().tolist() == np.unique(leading.pdgId, return_counts=True)[1].tolist()


def test_the_plot_states_the_shares_of_sentinels(honest):
    leading = ak.flatten(honest.samples["Test"].events.jets[:, :1])
    for name, text in (
        ("score_j1", f"Test (-999: {ak.mean(leading.score == -999):.1%})"),
        ("width_j1", f"Test (NaN: {ak.mean(np.isnan(leading.width)):.1%})"),
    ):
        assert honest.plot(name).axes[0].get_legend().texts[0].get_text() == text


def test_fields_that_are_not_judged_are_named(true):
    generated = true[1][["jets", "met", "rho"]]
    generated["jets"] = generated.jets[["pt", "eta", "phi", "mass", "score"]]
    reference = changed(true[0], "jets", "tracks", ak.unflatten(true[0].jets.pt, 1, axis=1))
    with pytest.warns(UserWarning, match=r"not judged.* jets\.btag, jets\.nCharged"):
        comparison = lhcml.compare(reference, generated)
    assert comparison.not_judged["FatJet.tau21"] == "it is not in Generated"
    assert comparison.not_judged["event"] == "it is bookkeeping"
    assert {"score_j1", "rho"} <= comparison.observables.keys()
    assert comparison.chi2["Generated"].mean() < 1.3
    assert "jets.nCharged" in comparison._repr_html_()
    for asked, message in (
        ("dataset", "'dataset' is not judged: it is text"),
        ("tracks_j1", "'jets.tracks' is not judged: it is a list"),
        ("nCharged_j2", "'jets.nCharged' is not judged: it is not in Generated"),
    ):
        with pytest.raises(ValueError, match=message):
            comparison.plot(asked)
        with pytest.raises(ValueError, match=message):
            lhcml.compare(reference, generated, only=asked)
    with pytest.raises(ValueError, match="no field to compare: x"), pytest.warns(match="x"):
        lhcml.compare(table(50, 0)[["x"]], table(50, 1)[["y"]])


def test_the_order_of_a_balanced_pair_is_not_judged(random):
    def pairs(charge):
        pt, phi = 20 + random.exponential(30, (SIZE, 1)), random.uniform(-3, 0, (SIZE, 1))
        eta, phi = random.normal(size=(SIZE, 2)), np.hstack([phi, phi + np.pi])
        muons = regular(pt.repeat(2, 1), eta, phi, 0.1, charge=charge * np.array([1, -1]))
        return record.make_events({"muons": muons})

    assert lhcml.compare(pairs(1), pairs(-1)).significance["Generated"]["charge_l1"] < 3


def test_a_plain_table_and_its_copies():
    train, other = table(SIZE, 1), table(SIZE, 2)
    copied = ak.concatenate([train[: SIZE // 5], other[SIZE // 5 :]])
    comparison = lhcml.compare(table(SIZE, 0), {"Train": train, "x": ak.concatenate([copied] * 2)})
    assert list(comparison.observables) == ["x", "y", "z", "n"]
    assert len(comparison.samples["x"]) == SIZE
    assert comparison.summary["x"]["memorised"] == pytest.approx(0.21, abs=0.03)
    assert comparison.summary["x"]["AUC"] == pytest.approx(0.5, abs=0.03)
    assert comparison.explore().message.value == ""


def test_rows_that_agree_by_chance_are_no_copies():
    def coarse(seed, shift=0.0):
        x = table(SIZE, seed)
        return record.make_events({"bit": x["x"] > shift, "n": 1.0 * x.n, "y": np.round(x["y"], 1)})

    comparison = lhcml.compare(coarse(0), {"Train": coarse(1), "x": coarse(2, 0.2)})
    assert len(comparison.samples["x"]) == SIZE
    assert comparison.table["Train"]["χ²/bin bit"] < 8 < comparison.table["x"]["χ²/bin bit"]


@pytest.mark.parametrize("kept", [["pt", "phi"], ["pt"], ["eta", "phi"], ["nCharged"]])
def test_objects_without_some_kinematics(true, kept):
    reference, *others = (record.make_events({"jets": x.jets[kept]}) for x in true)
    comparison = lhcml.compare(reference, dict(zip(("Train", "x"), others, strict=True)))
    assert {f"{field}_j2" for field in kept} <= comparison.observables.keys()
    assert "m_all" not in comparison.observables
    assert comparison.summary["x"]["AUC"] == pytest.approx(0.5, abs=0.035)
    assert comparison.summary["x"]["outside cuts"] < 0.003


def test_a_field_never_replaces_another_observable(true, tmp_path):
    names = ["ht", r"$\x_$ <b>", "#x_/ <b>"]
    first, second = (
        ak.zip({"jets": x.jets, "met": x.met} | dict.fromkeys(names, x["rho"]), depth_limit=1)
        for x in true[:2]
    )
    comparison = lhcml.compare(first, ak.with_field(second, second.ht * 2, names[1]))
    assert [comparison.observables[x].quantity for x in ("ht", "ht_")] == ["pt sum", "field"]
    comparison.save_plots(tmp_path, names)
    assert len(list(tmp_path.iterdir())) == 3
    assert comparison.classifier("Generated").giveaways.index[0] == names[1]
    assert comparison.plot_classifier("Generated").png().startswith(b"\x89PNG")


def test_many_objects_and_fields_give_few_observables(random):
    def crowded():
        counts = random.integers(100, 151, 300)
        columns = {
            name: random.random(counts.sum()) for name in ("pt", "eta", "phi", "mass", "score")
        }
        wide = {f"f{k}": random.normal(size=300) for k in range(150)}
        return record.make_events({"jets": record.collection(columns, counts)} | wide)

    comparison = lhcml.compare(crowded(), crowded())
    assert len(comparison.observables) < 150 + 100
    row = comparison.summary["Generated"]
    assert row["FPD"] == pytest.approx(0, abs=4 * row["FPD error"])


def test_reweighting_corrects_a_field_and_a_share_of_nan(true):
    def missing(events):
        return np.asarray(ak.any(np.isnan(events.jets.width[:, :1]), axis=1))

    def busy(events):
        return np.asarray(events.PV.npvs > 20)

    reference = ak.with_field(true[0], (1.0 + 4 * missing(true[0])) * (1 + busy(true[0])), "weight")
    weight = lhcml.reweight(true[1], reference).weight
    for kind in (missing, busy):
        before, target = kind(true[1]).mean(), np.average(kind(reference), weights=reference.weight)
        assert (np.average(kind(true[1]), weights=weight) - before) / (target - before) > 0.65


def test_halves_of_a_real_nanoaod_file_agree(samples):
    with uproot.open(samples / "nanoAOD_2015_CMS_Open_Data_ttbar.root") as file:
        tree = file["Events"]
        fields = {name: tree[name].array() for name in tree.keys(filter_name="HLT_*")}
        for name in ("Jet", "FatJet", "Tau", "GenPart", "PV", "GenMET"):
            own = {x.partition("_")[2]: tree[x].array() for x in tree.keys(filter_name=f"{name}_*")}
            build = record.single if name in ("PV", "GenMET") else record.collection
            fields["jets" if name == "Jet" else name] = build(own)
    events = record.make_events(fields)
    comparison = lhcml.compare(events[::2], events[1::2])
    assert {"qgl_j1", "decayMode_Tau1", "pdgId_GenPart_rest", "pt_GenMET"} <= {
        *comparison.histograms
    }
    assert comparison.not_judged["Tau.jetIdx"] == "it is bookkeeping"
    assert comparison.summary["Generated"]["mean χ²/bin"] == pytest.approx(1, abs=0.3)
