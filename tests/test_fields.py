"""Generators learn every collection and numeric field that events carry."""

import warnings

import awkward as ak
import numpy as np
import pytest
import uproot
import vector
from helpers import any_final_state, assert_same, changed, with_everything, write_trees
from scipy import stats

import lhcml
from lhcml.events import record
from lhcml.phasespace.fields import Support

pytestmark = [
    pytest.mark.usefixtures("rough_estimates"),
    pytest.mark.filterwarnings("ignore:Not modelled"),
]


def fit(events, steps=3, kind=lhcml.JetGPT, **options):
    return kind(**options).fit(events, steps=steps, progress=False)


@pytest.fixture(scope="module")
def everything():
    return with_everything(8000)


@pytest.fixture(scope="module")
def trained(everything):
    return fit(everything, 250)


@pytest.fixture(scope="module")
def generated(trained):
    return trained.sample(8000, seed=0)


def test_types_bounds_and_point_masses_survive(generated, everything):
    assert generated.type.content == ak.without_field(everything, "event").type.content
    new, true = ak.flatten(generated.jets), ak.flatten(everything.jets)
    assert set(new.flavour) == set(true.flavour)
    assert set(new.version) == {3}
    assert (ak.min(new.fraction), ak.max(new.fraction)) == (0, 1)
    assert 0 < ak.min(new.score[new.score != -999]) < ak.max(new.score) < 1
    for share in (
        lambda x: x.fraction == 1,
        lambda x: x.score == -999,
        lambda x: np.isnan(x.width),
    ):
        assert ak.mean(share(new)) == pytest.approx(ak.mean(share(true)), abs=0.015)
    assert stats.ks_2samp(generated.PV.npvs, everything.PV.npvs).statistic < 0.03


def test_fields_follow_their_objects_and_events(generated):
    jets = ak.flatten(generated.jets)
    assert ak.mean((jets.flavour == 5) == jets.btag) > 0.97
    assert ak.mean((jets.score == -999) == (abs(jets.eta) > 2)) > 0.9  # 0.68 by chance
    assert np.std((jets.tracks - jets.pt / 8) / np.sqrt(jets.pt / 8)) == pytest.approx(1, abs=0.25)
    assert ak.mean(generated.HLT_Jet60 == ak.any(generated.jets.pt > 60, axis=1)) > 0.95


def test_a_fat_jet_lies_on_its_jets_and_leaves_the_balance_alone(generated):
    events = generated[ak.num(generated.FatJet) > 0]
    fat, names = events.FatJet[:, 0], ("muons", "electrons", "photons", "jets")
    inside = sum(ak.sum(events[k].pt[events[k].deltaR(fat) < 0.8], axis=1) for k in names) / fat.pt
    assert ak.mean(abs(inside - 1) < 0.15) > 0.8
    visible = sum(ak.sum(events[k].px, axis=1) for k in names)
    assert np.std(visible + events.met.px) < 12  # it is 5; the tracks do not count


def test_a_saved_model_keeps_its_schema(trained, everything, tmp_path):
    trained.save(tmp_path / "model.safetensors")
    loaded = lhcml.load(tmp_path / "model.safetensors")
    assert (loaded.schema, loaded.left_out) == (trained.schema, ["event"])
    assert loaded.schema.collections["jets"].fields["tracks"] == "uint8"
    assert_same(*(ak.nan_to_num(x.sample(50, seed=1)) for x in (loaded, trained)))
    np.testing.assert_array_equal(*(x.log_prob(everything[:50]) for x in (loaded, trained)))


def test_values_that_a_field_cannot_take_have_no_density(trained):
    events = with_everything(200, seed=5)
    events = events[ak.num(events.jets) > 0]
    assert np.isfinite(trained.log_prob(events)).mean() > 0.95
    for field, value in (("flavour", 7), ("fraction", 1.5), ("version", 4), ("score", np.nan)):
        assert (trained.log_prob(changed(events, "jets", field, value)) == -np.inf).all()
    with pytest.raises(ValueError, match=r"needs 'jets\.tracks'"):
        trained.log_prob(ak.without_field(events, ("jets", "tracks")))
    with pytest.raises(ValueError, match=r"outside the cuts .* values seen of jets\.flavour"):
        trained.fit(changed(events, "jets", "flavour", 7), steps=1, progress=False)


def test_conditions_on_fields(trained):
    events = trained.sample(100, seed=0, given={"HLT_Jet60": True, "tracks_j2": (9, None)})
    assert ak.all(events.HLT_Jet60)
    assert ak.min(events.jets.tracks[:, 1]) == 9
    assert ak.all(
        trained.sample(100, seed=0, given={"width_j1": (None, -1)}).jets.width[:, 0] <= -1
    )


def test_overlaps_tags_and_roles_are_found_wherever_they_are(everything):
    events = everything[ak.argsort(ak.num(everything.FatJet))]
    events["jets", "btag"] = ak.values_astype(events.jets.btag, np.int8)
    model = fit(events, 1, fields=[], cuts={"eta_btag": 2.5})
    assert model._fitted.space.overlapping == {"FatJet": 0.8}
    assert str(model.sample(5).jets.btag.type.content) == "var * int8"
    tops = fit(lhcml.datasets.top_pairs()[:300], 1, fields=[], resonances=[(2,)])
    assert "role" in tops.sample(1).jets.fields


def test_a_given_cut_excuses_only_its_own_events_in_a_second_fit():
    events = ak.with_field(any_final_state(500), 2016, "year")
    with pytest.warns(UserWarning, match="lie outside"):
        model = fit(events, 1, cuts={"pt_j": 30}).fit(events, steps=1, progress=False)
    with pytest.raises(ValueError, match=r"100% of the events .* values seen of year"):
        model.fit(ak.with_field(events, 2017, "year"), steps=1, progress=False)


def test_a_plain_table_has_its_known_density(random):
    def table(size):
        x = random.normal(size=size)
        laws = {"n": stats.poisson(np.exp(2 + x / 2)), "bit": stats.bernoulli(stats.norm.cdf(x))}
        columns = {name: law.rvs(size, random_state=random) for name, law in laws.items()}
        code = random.choice(len(codes), size, p=shares)
        exact = stats.norm.logpdf(x) + sum(law.logpmf(columns[k]) for k, law in laws.items())
        return ak.zip({"x": x, **columns, "code": codes[code]}), exact + np.log(shares[code])

    codes, shares = 1000 * np.arange(300), random.dirichlet(np.full(300, 3))
    model, (unseen, exact) = fit(table(30_000)[0], 400), table(10_000)
    difference = np.ma.masked_invalid(exact - model.log_prob(unseen))
    assert difference.count() > 9980
    assert -0.005 < difference.mean() < 0.04  # the KL divergence
    events = model.sample(20_000, seed=0)
    assert events.fields == ["x", "n", "bit", "code", "weight"]
    assert set(events.code) <= set(codes)
    assert ak.mean(events.n) == pytest.approx(np.exp(2.125), rel=0.03)


@pytest.mark.parametrize(
    "new",
    [
        lhcml.TwoFoldGPT,
        lhcml.BetaVAE,
        lambda: lhcml.JetGPT(bayesian=True),
        lambda: lhcml.JetGPT(order=lhcml.Permutrain()),
    ],
)
def test_every_generator_takes_every_field(new, everything):
    events = ak.without_field(everything[:400], "event")
    model = fit(events, kind=new)
    generated = model.sample(300, seed=0)
    assert generated.type.content == events.type.content
    assert set(ak.flatten(generated.jets.flavour)) <= set(ak.flatten(events.jets.flavour))
    assert np.isfinite(model.anomaly_score(generated)).mean() > 0.98


@pytest.mark.parametrize("kept", [["pt"], ["pt", "phi"], ["pt", "eta", "btag"], ["eta", "mass"]])
def test_objects_may_lack_kinematics(kept):
    source = any_final_state(400)
    jets = record.collection({name: source.jets[name] for name in kept})
    events = record.make_events({"muons": source.muons, "jets": jets, "met": source.met})
    model = fit(events)
    assert model.sample(20, seed=0).type.content == events.type.content
    assert np.isfinite(model.log_prob(events)).all()


def test_a_pairs_daughters_keep_their_fields(three_jets):
    events = three_jets[:3000]
    events["muons", "central"] = abs(events.muons.eta) < 1
    muons = fit(events, 120).sample(1000, seed=0).muons
    assert ak.mean(muons.central == (abs(muons.eta) < 1)) > 0.87  # 0.55 by chance


def test_150_objects_need_no_more_weights_than_10(random):
    def events(most, size=100):
        counts = np.append(random.integers(most // 2, most, size - 1), most)
        n = counts.sum()
        columns = {"pt": 1 + random.exponential(5, n), "eta": random.normal(size=n)}
        columns |= {"phi": random.uniform(-np.pi, np.pi, n), "id": random.choice([22, 211, 130], n)}
        return record.make_events({"PF": record.collection(columns, counts)})

    few, many = fit(events(10), 1), fit(train := events(150), 1)
    sizes = [sum(p.numel() for p in x._fitted.network.parameters()) for x in (few, many)]
    assert sizes[0] == sizes[1]
    assert set(ak.num(many.sample(30, seed=0).PF)) <= set(ak.num(train.PF))
    with pytest.raises(ValueError, match=r"'PF': 600.*a model takes 512"):
        fit(events(600, 30))


def test_a_made_up_collection_goes_from_file_to_file(tmp_path, random):
    counts = random.integers(0, 4, 3000)
    pt = np.sort(10 + random.exponential(20, (3000, 3)))[:, ::-1][np.arange(3) < counts[:, None]]
    flat = {"pt": pt, "eta": random.normal(size=len(pt)), "phi": random.uniform(-3, 3, len(pt))}
    flat |= {"mass": pt / 10 * random.gamma(9, 1 / 9, len(pt)), "horns": (pt > 30).astype(np.uint8)}
    branches = {f"Unicorn_{name}": ak.unflatten(x, counts) for name, x in flat.items()}
    path = write_trees(tmp_path / "in.root", Events=branches)
    train, test = lhcml.split(lhcml.read(path, collections=["Unicorn"]), test=0.4, seed=0)
    fit(train, 150).save(tmp_path / "model.safetensors")
    lhcml.write(
        lhcml.load(tmp_path / "model.safetensors").sample(3000, seed=0), tmp_path / "out.root"
    )
    out = uproot.open(tmp_path / "out.root")["Events"].arrays()
    assert [name for name in out.fields if "Unicorn" in name] == ["nUnicorn", *branches]
    assert str(out.Unicorn_horns.type.content) == "var * uint8"
    assert ak.mean(out.Unicorn_horns == (out.Unicorn_pt > 30)) > 0.85  # 0.53 by chance
    chi2 = lhcml.compare(test, lhcml.read(tmp_path / "out.root", collections=["Unicorn"])).chi2
    assert {"horns_Unicorn1", "pt_Unicorn3"} <= set(chi2.index)
    assert chi2.iloc[:, 0].mean() < 2


class TestChoosing:
    @pytest.mark.parametrize("progress", [False, True, lambda _: None])
    def test_bookkeeping_and_text_are_left_out_and_named(self, progress, random):
        events = any_final_state(300)
        events["jets", "genJetIdx"] = ak.local_index(events.jets)
        events["jets", "daughters"] = ak.singletons(events.jets.pt, axis=1)
        events["run"], events["serial"], events["note"] = 1, random.permutation(300), "text"
        with pytest.warns(UserWarning, match="Not modelled: jets.genJetIdx, run, serial, jets.d"):
            model = lhcml.JetGPT().fit(events, steps=1, progress=progress)
        assert model.left_out == ["jets.genJetIdx", "run", "serial", "jets.daughters", "note"]
        assert model.sample(1).type.content == any_final_state(1).type.content
        for name, message in (
            ("note", "'note' is text"),
            ("Jet_daughters", "daughters' is a list"),
        ):
            with pytest.raises(ValueError, match=message):
                fit(events, fields=[name])
        assert set(fit(events, fields="run").sample(5).run) == {1}

    @pytest.mark.parametrize(
        ("fields", "jets", "others"),
        [
            ([], "pt eta phi mass btag", "muons electrons photons met FatJet Track"),
            (
                ["Jet_[pt]*", "HLT_*"],
                "pt eta phi mass btag tracks",
                "muons electrons photons met FatJet Track HLT_Jet60",
            ),
            (["jets.score", "MET", "Hit"], "pt eta phi mass btag score", "met Hit"),
            (["jets.pt", "jets.eta", "density"], "pt eta", "density"),
        ],
    )
    def test_fields_chooses(self, fields, jets, others, everything):
        with warnings.catch_warnings(action="error"):
            generated = fit(everything[:300], 1, fields=fields).sample(5)
        assert generated.jets.fields == jets.split()
        assert set(generated.fields) == {"jets", "weight", *others.split()}

    def test_the_published_presets_say_what_they_drop(self, three_jets):
        events = ak.with_field(three_jets[:300], 1.5, "density")
        for model in (lhcml.JetGPT("thesis"), lhcml.BetaVAE(preset="paper")):
            with pytest.warns(UserWarning, match="Not modelled: density"):
                model.fit(events, steps=1, progress=False)

    def test_bad_fields_are_named(self, everything):
        events = everything[:300]
        padded = ak.where(events.jets.pt < 30, -999.0, events.jets.eta)
        cases = [
            (events, {"fields": ["Tau"]}, "unknown field 'Tau'; there are muons, electrons"),
            (changed(events, "jets", "eta", padded), {}, r"jets.eta has \d+ values such as -999"),
            (changed(events, "FatJet", "pt", np.nan), {}, "FatJet.pt is NaN"),
            (
                ak.with_field(events, ak.mask(events.PV.npvs, events.HLT_Jet60), "n"),
                {},
                "n is None",
            ),
            (ak.with_field(events, 2**60, "bits"), {}, "bits has integers beyond"),
            (
                ak.with_field(events, ak.mask(events.Hit, events.HLT_Jet60), "Hit"),
                {},
                "Hit is None",
            ),
            (ak.zip({"a": np.ones(50)}), {}, "no number that varies"),
        ]
        for bad, options, message in cases:
            with pytest.raises(ValueError, match=message):
                fit(bad, **options)


def test_momenta_from_vector_are_momenta(three_jets):
    events, jets = three_jets[:500], three_jets.jets[:500]
    events["jets"] = vector.zip({name: jets[name] for name in record.KINEMATICS})
    events["Z"] = events.muons[:, 0] + events.muons[:, 1]
    model = fit(events)
    assert model.cuts["pt_j"][0] == 20
    assert sorted(model.sample(1).Z.fields) == sorted(record.KINEMATICS)
    assert np.isfinite(model.log_prob(events)).all()
    assert "pt_j3" in lhcml.compare(three_jets[500:1000], events).observables


def test_awkward_names_and_a_mass_with_a_sentinel(random):
    events = any_final_state(600)
    jets = {name: events.jets[name] for name in record.KINEMATICS}
    events["j"] = ak.zip(
        jets | {"m": jets["pt"] / 3, "mass": ak.where(jets["pt"] < 30, -999, jets["mass"])}
    )
    events["pt_j1"] = random.normal(size=600)
    model = fit(events)
    generated = model.sample(600, seed=0)
    assert generated.j.fields == events.j.fields
    assert ak.mean(generated.j.mass == -999) == pytest.approx(
        ak.mean(events.j.mass == -999), abs=0.06
    )
    assert len(set(model.channels)) == len(model.channels)
    assert np.isfinite(model.log_prob(generated)).all()
    assert (
        fit(ak.zip({"jets": random.poisson(3, 99), "x": random.random(99)})).sample(1).jets.ndim
        == 1
    )


class TestSupport:
    def test_any_unit_will_do_and_many_point_masses(self, random):
        codes = [-999, -99, -9, -5, -2, -1]
        columns = {
            "lifetime": random.exponential(1e-12, 3000),
            "tiny": random.normal(0, 1e-14, 3000),
            "score": 1 / (1 + np.exp(random.normal(12, 8, 3000))),
            "coded": np.where(
                random.random(3000) < 0.5, random.choice(codes, 3000), random.random(3000)
            ),
        }
        generated = fit(ak.zip(columns), 20).sample(3000, seed=0)
        for name, values in columns.items():
            assert stats.ks_2samp(generated[name], values).statistic < 0.06, name
        assert set(generated.coded[generated.coded < 0]) == set(codes)

    def test_a_rare_sentinel_is_an_atom_outside_the_bounds(self, random):
        support = Support.of(np.append(random.uniform(0.2, 0.7, 5000), -999), "float64")
        assert support == Support([-999], True, 0.2, 0.7)

    def test_rounded_values_are_no_point_masses(self, random):
        x = random.normal(size=20_000).astype(np.float16).astype(float)
        assert Support.of(x, "float32") == Support([], True)

    def test_a_count_goes_on_and_a_code_does_not(self, random):
        counts = np.append(random.poisson(10, 5000), [-1] * 100).astype(float)
        assert {-1, counts.max() + 1} < set(Support.of(counts, "int32").atoms)
        codes = random.choice([0, 1, 2, 3, 4, 5, 6, 21, 211], 5000).astype(float)
        assert Support.of(codes, "int32").atoms == [0, 1, 2, 3, 4, 5, 6, 21, 211]

    def test_large_whole_numbers_come_back_whole(self, random):
        events = ak.zip(
            {
                "adc": random.gamma(2, 300, 2000).astype(np.int32) * 20
                + random.integers(0, 20, 2000, np.int32)
            }
        )
        generated = fit(events, 20).sample(2000, seed=0)
        assert str(generated.adc.type.content) == "int32"
        assert stats.ks_2samp(generated.adc, events.adc).statistic < 0.06


def test_real_nanoaod_keeps_its_names_and_types(samples, tmp_path):
    path = samples / "nanoAOD_2015_CMS_Open_Data_ttbar.root"
    original = uproot.open(path)["Events"]
    jet = "area btagCSVV2 chEmEF chHEF neHEF jetId nConstituents nMuons partonFlavour rawFactor"
    triggers = "IsoMu20 Ele23_WPLoose_Gsf PFJet40 PFHT200 Mu8"
    extra = [*(f"Jet_{x}" for x in jet.split()), *(f"HLT_{x}" for x in triggers.split())]
    model = fit(lhcml.read(path, extra=extra, collections=["Tau", "FatJet"]), 10)
    lhcml.write(model.sample(500, seed=0), tmp_path / "out.root")
    written = uproot.open(tmp_path / "out.root")["Events"]
    wanted = [x for x in original.keys(filter_name=["Tau_*", "FatJet_*", *extra]) if "Idx" not in x]
    assert len(wanted) > 70
    for name in [*wanted, "Jet_pt", "MET_phi"]:
        assert written[name].typename == original[name].typename, name
