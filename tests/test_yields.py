"""Yields of true, shipped and generated events: the right one, or a question."""

import copy

import awkward as ak
import numpy as np
import pytest
import uproot
from helpers import any_final_state, nanoaod, write_trees, yield_of

import lhcml


def total(events):
    return float(ak.sum(events.weight))


@pytest.fixture(scope="module")
def weighted():
    events = any_final_state(400)
    return ak.with_field(events, np.random.default_rng(0).exponential(size=400), "weight")


@pytest.fixture(scope="module")
def selected(mixed):
    return lhcml.select_zjets(ak.Array(mixed.layout))


@pytest.fixture(scope="module")
def of_a_split(selected):
    return lhcml.JetGPT().fit(lhcml.split(selected)[0], steps=2, progress=False)


class TestTrueEvents:
    def test_a_real_file_in_pieces(self, samples, tmp_path):
        events = lhcml.read(samples / "uproot-HZZ.root")
        selected = lhcml.select_zjets(events)
        right, hard = 1000 * total(selected) / total(events), selected.met.pt > 30
        assert right == pytest.approx(509.2, abs=0.05)
        lhcml.write((selected[k::7] for k in range(7)), tmp_path / "slices.root")
        lhcml.write(selected[hard], tmp_path / "mask_1.root")
        lhcml.write(selected[~hard], tmp_path / "mask_2.root")
        lhcml.write(selected, tmp_path / "all.csv")
        for name in ("slices.root", "mask_*.root", "all.csv"):
            again = lhcml.read(tmp_path / name)
            assert yield_of(again) == pytest.approx(right)
            np.testing.assert_allclose(lhcml.cutflow(again), lhcml.cutflow(selected))
        assert yield_of(ak.concatenate(lhcml.split(selected))) == pytest.approx(right)
        flavours = [lhcml.select_zjets(events, leptons=name) for name in ("muons", "electrons")]
        assert yield_of(lhcml.concatenate(flavours)) == pytest.approx(sum(map(yield_of, flavours)))

    def test_masks_that_were_each_split_alike(self, selected):
        jets = np.asarray(ak.num(selected.jets))
        halves = [lhcml.split(selected[jets == n], seed=n) for n in range(4)]
        for join in (lhcml.concatenate, ak.concatenate):
            assert yield_of(join([x[0] for x in halves])) == pytest.approx(yield_of(selected))
            with pytest.raises(ValueError, match="split or normalised in different ways"):
                yield_of(join([halves[0][0], halves[1][1]]))

    def test_pieces_in_different_units_are_refused(self, selected):
        scaled = lhcml.normalise(selected[:100], cross_section=5, luminosity=1)
        with pytest.raises(ValueError, match="split or normalised in different ways"):
            yield_of(ak.concatenate([scaled, selected[100:]]))

    def test_sides_that_were_each_normalised_average(self, selected):
        sides = [lhcml.normalise(x, cross_section=5, luminosity=2) for x in lhcml.split(selected)]
        assert yield_of(lhcml.concatenate(sides)) == pytest.approx(yield_of(selected))

    def test_the_cut_flow_of_one_side_ends_at_its_yield(self, selected):
        side = lhcml.normalise(lhcml.split(selected)[1], cross_section=1000, luminosity=1)
        flow = lhcml.cutflow(side).weight
        assert (flow.iloc[0], flow.iloc[-1]) == pytest.approx((1000, total(side)))

    def test_unweighted_events_keep_their_yield(self, weighted):
        hard = lhcml.select_lepton_jets(weighted, jets=1, btags=0)
        assert yield_of(lhcml.unweight(hard)) == pytest.approx(yield_of(hard))

    def test_processes_add_and_doubtful_ones_ask(self, weighted):
        def stated(seed, cross_section, luminosity=1):
            events = any_final_state(30, seed)
            return lhcml.normalise(events, cross_section=cross_section, luminosity=luminosity)

        both = lhcml.concatenate([stated(1, 800), stated(2, 5)])
        assert yield_of(both, luminosity=10) == pytest.approx(8050)
        for other, message in ((stated(2, 790), "runs of one"), (stated(2, 5, 3), "luminosities")):
            with pytest.raises(ValueError, match=message):
                lhcml.normalise(lhcml.concatenate([stated(1, 800), other]), luminosity=1)
        with pytest.raises(ValueError, match="state no cross section"):
            lhcml.normalise(weighted, luminosity=1)

    def test_a_sum_that_the_user_has_set(self, selected):
        events = ak.Array(selected)
        events.attrs["sum_of_weights"] = 4 * total(selected)
        assert [yield_of(events), yield_of(lhcml.split(events)[0])] == pytest.approx([250, 250])
        assert yield_of(lhcml.concatenate([events[:9], events[9:]])) == pytest.approx(250)

    def test_what_awkward_does_to_the_books_is_noticed(self, selected, weighted):
        with pytest.raises(ValueError, match="lost their field 'weight'"):
            yield_of(lhcml.select_zjets(selected[["muons", "jets"]]))
        friend = lhcml.split(weighted)[1]
        with pytest.raises(ValueError, match="another sample's attrs"):
            yield_of(
                ak.with_field(lhcml.split(selected, 120 / len(selected))[1], friend.met, "met")
            )

    def test_the_books_survive_awkwards_own_parquet(self, selected, tmp_path):
        ak.to_parquet(selected, tmp_path / "z.parquet", extensionarray=False)
        for read in (lhcml.read, ak.from_parquet):
            assert yield_of(read(tmp_path / "z.parquet")) == pytest.approx(yield_of(selected))


class TestOtherToolsFiles:
    def test_a_skim_without_its_sum_asks_for_it(self, weighted, tmp_path):
        events = lhcml.read(write_trees(tmp_path / "a.root", Events=nanoaod(weighted)))
        with pytest.raises(ValueError, match=r"no sums in Runs.*sum_of_weights="):
            yield_of(events)
        told = {"cross_section": 1000, "luminosity": 1, "sum_of_weights": 10 * total(events)}
        for part in (events, lhcml.split(events)[1], lhcml.normalise(events, **told)):
            assert yield_of(part, **told) == pytest.approx(100)
        known = lhcml.split(ak.Array(events[::-1].layout))[0]
        with pytest.raises(ValueError, match="no sums in Runs"):
            yield_of(ak.concatenate([events[:9], known]))
        lhcml.write(events, tmp_path / "b.root")
        with pytest.raises(ValueError, match="no sums in Runs"):
            yield_of(lhcml.read(tmp_path / "b.root"))
        generated = lhcml.JetGPT().fit(events, steps=1, progress=False).sample(50, seed=0)
        assert yield_of(generated, **told) == pytest.approx(100)

    def test_a_sum_of_other_weights_is_not_taken(self, weighted, tmp_path):
        branches = nanoaod(weighted) | {"mine": weighted.weight / 50}
        path = write_trees(tmp_path / "a.root", Events=branches, Runs={"genEventSumw": [9e3]})
        with pytest.raises(ValueError, match="that of genWeight"):
            yield_of(lhcml.read(path, branches={"weight": "mine"}))
        branches["weight"] = branches.pop("genWeight")
        path = write_trees(path, Events=branches, sumWeights={"totalEventsWeighted": [9e3]})
        with pytest.raises(ValueError, match="in sumWeights"):
            yield_of(lhcml.read(path))

    def test_a_file_that_the_skim_emptied_counts(self, weighted, tmp_path):
        full = write_trees(
            tmp_path / "a.root", Events=nanoaod(weighted), Runs={"genEventSumw": [9.0]}
        )
        bare = {"run": np.zeros(0, np.uint32)}
        empty = write_trees(tmp_path / "b.root", Events=bare, Runs={"genEventSumw": [6.0]})
        for paths in ([full, empty], [empty, full]):
            events = lhcml.read(paths)
            assert (len(events), events.attrs["sum_of_weights"]) == (400, 15)

    @pytest.fixture
    def atlas(self, tmp_path):
        def write(name, *datasets):
            events = any_final_state(2 * len(datasets), seed=ord(name))
            branches = {k.lower(): x for k, x in nanoaod(events[["jets", "weight"]]).items()}
            branches["mcWeight"] = branches.pop("genweight")
            branches |= {key: np.repeat([x[key] for x in datasets], 2) for key in datasets[0]}
            return write_trees(tmp_path / f"{name}.root", analysis=branches)

        return write

    def test_an_atlas_dataset_counts_once(self, atlas):
        one, two, three = (
            {"SumWeights": x, "channelNumber": k} for k, x in enumerate([1e2, 9e2, 1e2])
        )
        a, b, c, merged = atlas("a", one), atlas("b", one), atlas("c", three), atlas("d", one, two)
        for paths, expected in (
            ([a, b], 100),
            ([a, c], 200),
            ([merged], 1000),
            ([merged, a], 1000),
        ):
            for events in (lhcml.read(paths), lhcml.concatenate(map(lhcml.read, paths))):
                assert yield_of(events) == pytest.approx(1000 * len(events) / expected)

    def test_atlas_datasets_come_in_the_ratio_of_their_cross_sections(self, atlas):
        one = {
            "sum_of_weights": 100.0,
            "xsec": 8.0,
            "filteff": 0.5,
            "kfac": 1.5,
            "channelNumber": 1,
        }
        two = one | {"sum_of_weights": 10.0, "xsec": 4.0, "channelNumber": 2}
        assert yield_of(lhcml.read(atlas("a", one)), luminosity=50) == pytest.approx(2 * 3)
        for paths in ([atlas("a", one), atlas("b", two)], [atlas("c", one, two)]):
            for events in (lhcml.read(paths), lhcml.concatenate(lhcml.iterate(paths, step=3))):
                scaled = lhcml.normalise(events, luminosity=50)
                np.testing.assert_allclose(scaled.weight, [3, 3, 15, 15])

    def test_our_runs_tree_has_the_sums(self, weighted, tmp_path):
        selected = lhcml.select_lepton_jets(weighted, jets=1, btags=0)
        lhcml.write(lhcml.normalise(selected, cross_section=3, luminosity=2), tmp_path / "a.root")
        (runs,) = uproot.open(tmp_path / "a.root")["Runs"].arrays().tolist()
        weight = 6 * np.asarray(weighted.weight) / total(weighted)
        sums = {"genEventCount": 400, "genEventSumw": 6, "genEventSumw2": weight @ weight}
        assert runs == pytest.approx({"run": 1, **sums})

    def test_npy_keeps_its_weight_and_books(self, three_jets, tmp_path):
        lhcml.write(three_jets[:200], tmp_path / "z.npy")
        events = lhcml.read(tmp_path / "z.npy")
        assert (total(events), yield_of(events)) == pytest.approx((total(three_jets[:200]), 1))

    def test_a_csv_file_without_its_notes_asks(self, weighted, tmp_path):
        path = tmp_path / "a.csv"
        lhcml.write(weighted, path)
        path.write_text(path.read_text().replace("\n", "\n\n"))
        with pytest.raises(ValueError, match=r"a\.csv\.lhcml, .* is for other events"):
            yield_of(lhcml.read(path))
        (tmp_path / "a.csv.lhcml").unlink()
        with pytest.raises(ValueError, match="is missing"):
            yield_of(lhcml.read(path))


class TestShippedEvents:
    def test_a_mask_is_a_selection(self):
        events = lhcml.datasets.zjets([4, 5])
        five = events[ak.num(events.jets) == 5]
        assert yield_of(five) == pytest.approx(1000 * total(five) / total(events))
        assert yield_of(five, luminosity=10) == pytest.approx(5.28, abs=0.005)

    def test_they_keep_their_selections_efficiency(self):
        events, all_decays = lhcml.datasets.resonances(), total(lhcml.datasets.darkmachines())
        background, signal = events[events.label == 0], events[events.mass == 750]
        assert yield_of(background) == pytest.approx(1000 * total(background) / all_decays)
        assert yield_of(signal) == pytest.approx(1000 * total(signal))
        assert yield_of(events, luminosity=2) == pytest.approx(2 * total(events))

    def test_the_pretrained_model_knows_the_whole_yield(self, three_jets):
        model = lhcml.pretrained()
        generated = model.sample(200, jets=3, seed=0)
        for options in ({"like": model}, {"luminosity": 1}, {"like": three_jets}):
            assert yield_of(generated, **options) == pytest.approx(total(three_jets), rel=0.005)


class TestGeneratedEvents:
    def test_they_keep_the_efficiency_and_the_whole_yield(self, of_a_split, selected):
        generated = of_a_split.sample(500, seed=0)
        assert yield_of(generated) == pytest.approx(yield_of(selected))
        assert yield_of(generated, like=of_a_split) == pytest.approx(total(selected))

    def test_a_mask_is_a_selection_unless_like_had_it_too(self, of_a_split, selected):
        generated, central = of_a_split.sample(500, seed=0), lambda x: x[x.muons.eta[:, 0] > 1]
        part = central(generated)
        for like in (of_a_split, selected):
            assert yield_of(part, like=like) == pytest.approx(total(selected) * len(part) / 500)
        assert yield_of(part, like=central(selected)) == pytest.approx(total(central(selected)))

    def test_like_asks_where_it_holds_more_than_the_model_saw(self, three_jets):
        generated = lhcml.JetGPT().fit(three_jets[:200], steps=1, progress=False).sample(50)
        assert yield_of(generated, like=three_jets) == pytest.approx(total(three_jets))
        with pytest.raises(ValueError, match="normalise them before you cut"):
            lhcml.normalise(generated[:20], like=three_jets)

    def test_runs_with_different_jets_each_get_their_share(self, model, mixed):
        runs = [model.sample(n, jets=jets, seed=0) for n, jets in ((50, 0), (300, 3), (90, [2, 3]))]
        scaled = lhcml.normalise(lhcml.concatenate(runs[:2]), like=model)
        expected = np.bincount(ak.num(mixed.jets), mixed.weight)
        np.testing.assert_allclose(
            np.bincount(ak.num(scaled.jets), scaled.weight), expected * [1, 0, 0, 1]
        )
        scaled = lhcml.normalise(ak.concatenate(runs[1:]), like=model)
        assert total(scaled[ak.num(scaled.jets) == 3]) == pytest.approx(expected[3], rel=0.05)
        with pytest.raises(ValueError, match="normalise before you select"):
            lhcml.normalise(lhcml.select_zjets(lhcml.concatenate(runs), jet_pt=40), like=model)

    def test_a_range_keeps_its_share_and_a_value_has_none(self, model, mixed):
        plain = model.sample(30_000, jets=[1, 2, 3], seed=0)
        expected = yield_of(plain[plain.jets.pt[:, 0] > 50], like=model)
        ranged = model.sample(4000, given={"pt_j1": (50, None)}, seed=1)
        assert yield_of(ranged, like=model) == pytest.approx(expected, rel=0.06)
        with pytest.raises(ValueError, match="different conditions"):
            lhcml.normalise(lhcml.concatenate([ranged, plain]), like=model)
        exact = model.sample(50, given={"pt_j1": 50}, jets=1, seed=1)
        assert yield_of(exact, like=mixed) == pytest.approx(total(mixed))
        for options in ({"like": model}, {}):
            with pytest.raises(ValueError, match="have no yield"):
                yield_of(exact, **options)

    def test_extrapolated_jets_come_on_top(self, mixed):
        model = lhcml.TwoFoldGPT().fit(mixed[::4], steps=1, progress=False)
        three, four = (yield_of(model.sample(9, jets=n), like=model) for n in (3, 4))
        assert four / three == pytest.approx(1 - model.stop_probabilities[3])

    def test_a_few_more_events_hardly_move_the_mix(self, model, mixed):
        few = lhcml.datasets.zjets(1)[:40]
        for events in (few, ak.with_field(ak.Array(few.layout), 1.0, "weight"), mixed[1480:1520]):
            again = copy.deepcopy(model).fit(events, steps=1, progress=False)
            assert again.multiplicities == pytest.approx(model.multiplicities)
            assert yield_of(again.sample(9), like=again) == pytest.approx(total(mixed))

    def test_another_sample_brings_its_own_mix_and_yield(self, model, mixed):
        other = ak.with_field(ak.Array(mixed[2000:3500].layout), 2.0, "weight")
        again = copy.deepcopy(model).fit(other, steps=1, progress=False)
        for jets, expected in ((1, 2000), (2, 1000)):
            assert yield_of(again.sample(9, jets=jets), like=again) == pytest.approx(expected)

    def test_a_second_fit_refuses_what_its_cuts_would_drop(self, model, mixed):
        softer = ak.with_field(mixed, mixed.jets.pt / 2, ("jets", "pt"))
        with pytest.raises(ValueError, match="outside the cuts of the first fit"):
            copy.deepcopy(model).fit(softer, steps=1, progress=False)
