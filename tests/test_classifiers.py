"""The contract that every classifier keeps, and what each is for."""

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics as reference
from sklearn.base import clone
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import lhcml
from lhcml.boosting import fit_boosted
from lhcml.classifiers import physics
from lhcml.classifiers.catalogue import CLASSIFIERS
from lhcml.classifiers.metrics import Scored, overtraining
from lhcml.classifiers.table import at_mass
from lhcml.display.panel import as_html
from lhcml.events.columns import FEATURES
from lhcml.formats import model_file

SMALL = {"n_estimators": 15, "max_iter": 30, "max_steps": 150, "members": 1, "n_jobs": 1}


def small(name):
    model = lhcml.classifier(name)
    return model.set_params(**{k: v for k, v in SMALL.items() if k in model.get_params()})


@pytest.fixture(scope="module")
def parts(resonances):
    table = resonances[(resonances.label == 0) | resonances.mass.isin([750, 1500])]
    table = table.assign(mass=np.where(table.label, table.mass, np.resize([750, 1500], len(table))))
    return table[:4000], table[4000:8000]


@pytest.fixture(scope="module", params=CLASSIFIERS)
def trained(request, parts):
    return small(request.param).fit(parts[0])


class TestEveryClassifier:
    def test_separates_unseen_rows(self, trained, parts):
        rows = at_mass(parts[1], 1500)
        probability = trained.predict_proba(rows)
        assert (
            reference.roc_auc_score(rows.label, probability[:, 1], sample_weight=rows.weight) > 0.85
        )
        np.testing.assert_allclose(probability.sum(1), 1)
        np.testing.assert_array_equal(trained.predict(rows), probability[:, 1] > 0.5)

    def test_takes_columns_by_name_and_never_label_or_weight(self, trained, parts):
        train, test = parts
        assert list(trained.feature_names_in_) == [*FEATURES, "mass"]
        backwards = train[[*FEATURES, "mass"][::-1]]
        again = clone(trained).fit(backwards, train.label, sample_weight=train.weight)
        expected = trained.predict_proba(test)
        np.testing.assert_allclose(
            again.predict_proba(test.iloc[:, ::-1].assign(label=0, weight=9)), expected
        )
        np.testing.assert_allclose(trained.predict_proba(test[:7]), expected[:7], atol=1e-5)

    def test_weights_decide_what_is_learned(self, trained, random):
        x = random.normal(size=(2000, 3))
        y, trusted = x[:, 0] > 0, random.random(2000) < 0.4
        model = clone(trained).fit(x, y == trusted, sample_weight=np.where(trusted, 1, 0.01))
        assert model.score(x, y) > 0.85
        weight = np.where(trusted, 1.0, -0.2)
        if "Network" in type(trained).__name__:
            assert clone(trained).fit(x, y == trusted, sample_weight=weight).score(x, y) > 0.85
        else:
            with pytest.raises(ValueError, match="cannot take negative weights"):
                clone(trained).fit(x, y, sample_weight=weight)

    def test_works_in_a_pipeline_and_a_search(self, trained, parts):
        rows = at_mass(parts[0], 1500)[:800]
        pipeline = make_pipeline(StandardScaler(), clone(trained))
        grid = {f"{pipeline.steps[1][0]}__balanced": [True]}
        search = GridSearchCV(pipeline, grid, scoring="roc_auc", cv=2, refit=False)
        assert search.fit(rows[list(FEATURES)], rows.label).best_score_ > 0.6

    def test_a_saved_one_is_the_same(self, trained, parts, tmp_path):
        trained.save(tmp_path / "model.safetensors")
        lhcml.load(tmp_path / "model.safetensors").save(tmp_path / "again.safetensors")
        loaded = lhcml.load(tmp_path / "again.safetensors")
        assert loaded.get_params() == trained.get_params()
        np.testing.assert_allclose(
            loaded.predict_proba(parts[1]), trained.predict_proba(parts[1]), atol=1e-6
        )

    def test_bad_input(self, trained, parts):
        train, test = parts
        with pytest.raises(ValueError, match="two classes"):
            clone(trained).fit(train[train.label == 1])
        with pytest.raises(ValueError, match="met is NaN or infinite in 1 of"):
            trained.predict(test.assign(met=test.met.mask(test.index == test.index[5])))
        with pytest.raises(ValueError, match="lacks the columns j2_pt"):
            trained.predict(test.drop(columns="j2_pt"))
        with pytest.raises(ValueError, match="2000 lies outside the trained range, 750 to 1500"):
            trained.predict(test.assign(mass=2000))


def test_only_the_parameterised_network_interpolates(parts, resonances):
    unseen = at_mass(resonances[20_000:30_000], 1000)
    model = lhcml.classifier("parameterised-nn", members=1).fit(parts[0])
    areas = [Scored.by(model, unseen.assign(mass=mass)).auc() for mass in (1000, 750)]
    assert model.physics_
    assert areas[0] > max(areas[1], 0.91)
    with pytest.raises(ValueError, match="none for the mass 1000"):
        small("simple-nn").fit(parts[0]).predict(unseen)


def test_derived_inputs_ignore_rotations_and_mirrors(resonances):
    table = resonances[:500]
    turned = {name: table[name] + 1.3 for name in FEATURES if name.endswith("phi")}
    turned |= {name: -table[name] for name in FEATURES if name.endswith("eta")}
    np.testing.assert_allclose(
        physics.derived(table.assign(**turned)), physics.derived(table), atol=5e-3
    )


def test_normalised_features_turn_physics_off_and_give_no_limits(parts):
    table = parts[0].copy()
    table[list(FEATURES)] = StandardScaler().fit_transform(table[list(FEATURES)])
    assert not small("parameterised-nn").fit(table).physics_
    with pytest.raises(ValueError, match="normalised, as HEPMASS's are"):
        lhcml.expected_limits(table)


def test_a_tree_file_with_a_loop_is_refused(parts, tmp_path):
    small("bdt").fit(parts[0]).save(path := tmp_path / "model.safetensors")
    kind, configuration, tensors, _ = model_file.read(path)
    tensors["left"][1] = 1
    model_file.write(path, kind, configuration, tensors)
    with pytest.raises(ValueError, match="form no trees"):
        lhcml.load(path)


def test_quick_weighted_boosting_is_as_good_as_scikit_learns(random):
    x, weight = random.normal(size=(4000, 2)), random.exponential(size=4000)
    y = x[:, 0] + random.normal(size=4000) > 0
    x[::9, 1] = np.nan
    ours = fit_boosted(
        HistGradientBoostingClassifier(max_iter=20), x[:2000], y[:2000], weight[:2000]
    )
    theirs = HistGradientBoostingClassifier(max_iter=20).fit(x[:2000], y[:2000], weight[:2000])
    areas = [
        reference.roc_auc_score(y[2000:], m.decision_function(x[2000:])) for m in (ours, theirs)
    ]
    assert areas[0] == pytest.approx(areas[1], abs=0.01)


def test_metrics_agree_with_scikit_learn(random):
    label, weight = random.random(3000) < 0.3, random.exponential(size=3000)
    score = (1 / (1 + np.exp(0.7 - 1.5 * label - random.normal(size=3000)))).round(2)
    ours = Scored.of(score, label, weight).metrics()
    balanced = {"sample_weight": weight / np.bincount(label, weight)[label.astype(int)]}
    for name, metric in (
        ("accuracy", reference.accuracy_score),
        ("κ", reference.cohen_kappa_score),
        ("F1", reference.f1_score),
    ):
        assert ours[name] == pytest.approx(metric(label, score > 0.5, **balanced))
    assert ours["AUC"] == pytest.approx(reference.roc_auc_score(label, score, **balanced))
    assert 0.006 < ours["AUC error"] < 0.016
    halves = [Scored.of(score[k::2], label[k::2], weight[k::2]) for k in (0, 1)]
    assert min(overtraining(*halves).values()) > 0.01
    assert (
        overtraining(halves[0], Scored.of(score + 0.1 * label, label, weight))["KS p, signal"]
        < 1e-3
    )


def test_the_comparison_and_its_widgets(parts):
    comparison = lhcml.studies.compare_classifiers(
        at_mass(pd.concat(parts), 750), {"random-forest": small("random-forest")}, rows=500
    )
    row = comparison.table.loc[750, "random-forest"]
    assert row["paper's accuracy"] == 0.851
    assert row["KS p, signal"] < 1e-3  # a forest knows its training rows
    assert comparison.importance(750, "logistic").index[0] in (
        "m_wwbb",
        "j1_pt",
        "lepton_pt",
        "met",
    )
    everything = comparison.at_threshold(750, "random-forest", -1, luminosity=100, uncertainty=0)
    totals = 100 * at_mass(pd.concat(parts), 750).groupby("label").weight.sum()
    np.testing.assert_allclose(everything["yield"], totals)
    widget = comparison.explore("retrain")
    widget.features.value = ("m_wwbb",)
    widget.start.click()
    assert (widget.chosen.value[0], widget.message.value) == ("bdt #2", "")
    comparison.add({"<script>$x^$": small("logistic")})
    widget = comparison.explore("retrain")
    assert (widget.chosen.value[-1], widget.message.value) == ("<script>$x^$", "")
    assert "<script>" not in as_html(comparison.table)
    widget.settings.children[1].value = -1
    widget.start.click()
    assert widget.settings.children[1].description in widget.message.value
