import json
from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit, ndtr
from sklearn.datasets import load_breast_cancer
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.naive_bayes import GaussianNB
from sklearn.preprocessing import scale
from sklearn.svm import SVC

from pipeline.characterization import MalignancyModel
from pipeline.learning.malignancy import Cohort, train_malignancy, write_report
from pipeline.learning.malignancy.classifiers import fit_classifier, platt_scaling
from pipeline.learning.malignancy.roc import (
    bootstrap_roc,
    calibration,
    interval,
    operating_threshold,
)
from pipeline.learning.malignancy.selection import loss, select_features
from pipeline.reasons import Code, Refusal


def cohort_of(values, malignant, patients=None):
    return Cohort(
        features=("short_axis_mm", *(f"f{column}" for column in range(1, values.shape[1]))),
        values=values,
        malignant=np.asarray(malignant, bool),
        patients=np.arange(len(values)) if patients is None else patients,
    )


@pytest.fixture(scope="module")
def breast():
    """Its first column, the mean radius, stands in for the short axis."""
    table = load_breast_cancer()
    return cohort_of(table.data, table.target == 0)


@pytest.fixture(scope="module")
def trained(breast):
    return train_malignancy(breast)


def test_the_breast_cancer_table_reaches_an_auc_of_98_percent(trained):
    assert min(roc.auc for roc in [trained.roc, *trained.classifiers.values()]) >= 0.98
    assert len(trained.model.features) <= 15
    assert trained.gain_interval[0] > 0
    assert trained.cautions == []


def test_shuffled_labels_give_an_auc_of_one_half(breast):
    shuffled = replace(breast, malignant=np.random.default_rng(0).permutation(breast.malignant))
    result = train_malignancy(shuffled)
    for roc in [result.roc, *result.classifiers.values()]:
        assert roc.auc == pytest.approx(0.5, abs=0.07)
    assert "not shown to be better" in result.summary()


def test_recognising_the_patient_earns_nothing():
    rng = np.random.default_rng(0)
    patients = np.repeat(np.arange(40), 4)
    values = rng.normal(size=(40, 6))[patients] + rng.normal(0, 0.01, (160, 6))
    result = train_malignancy(cohort_of(values, patients % 2, patients))
    assert result.roc.auc < 0.7


def test_held_out_probabilities_are_calibrated(trained):
    for part in calibration(trained.probability, trained.cohort.malignant):
        assert part.predicted == pytest.approx(part.malignant / part.nodes, abs=0.1)


def test_the_report_holds_the_figures_and_the_saved_model_is_the_same(trained, tmp_path):
    write_report(trained, tmp_path)
    trained.model.save(tmp_path)
    assert MalignancyModel.load(tmp_path).identity == trained.model.identity
    figures = json.loads((tmp_path / "report.json").read_text())
    cohort = trained.cohort
    assert figures["short_axis_roc"]["auc"] == pytest.approx(
        roc_auc_score(cohort.malignant, cohort.values[:, 0])
    )
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert page.count("<svg") == 2
    assert f"{figures['roc']['auc']:.3f}" in page
    assert trained.model.identity in page


@pytest.mark.parametrize(
    ("name", "reference"),
    [
        ("logistic", LogisticRegression(max_iter=1000)),
        ("lda", LinearDiscriminantAnalysis(solver="lsqr", shrinkage="auto")),
        ("naive_bayes", GaussianNB(var_smoothing=1e-3)),
        ("svm", SVC(gamma="auto", class_weight="balanced")),
    ],
)
def test_the_stored_form_scores_as_scikit_learn_does(breast, name, reference):
    z = scale(breast.values)
    reference.fit(z, breast.malignant)
    if name == "naive_bayes":
        expected = np.diff(reference.predict_joint_log_proba(z))[:, 0]
    else:
        expected = reference.decision_function(z)
    log_odds = fit_classifier(name, breast).log_odds(breast.values)
    np.testing.assert_allclose(log_odds, expected, rtol=1e-5, atol=1e-5)


def test_selection_finds_features_that_only_work_together():
    values = np.random.default_rng(0).normal(size=(200, 12))
    values[:, 11] = 0.1  # a constant one must do no harm
    chosen = select_features(cohort_of(values, values[:, 3] * values[:, 7] > 0))
    assert set(chosen) == {"f3", "f7"}


def test_the_loss_counts_a_miss_as_worse_than_a_false_alarm():
    malignant = np.array([True, True, False, False])
    assert loss(np.array([9, 9, -9, -9]), malignant) == pytest.approx(0, abs=1e-9)
    assert loss(np.array([9, 9, 9, -9]), malignant) == pytest.approx(0.75 / 4)
    assert loss(np.array([9, -9, -9, -9]), malignant) == pytest.approx(0.75 / 4 + 0.25 / 2)


def test_folds_keep_patients_whole_and_share_out_a_rare_class():
    patients = np.repeat(np.arange(23), 3)
    cohort = cohort_of(np.zeros((69, 1)), (patients < 5) & (np.arange(69) % 2 == 0), patients)
    folds = list(cohort.folds(5))
    assert (sum(held_out for _, held_out in folds) == 1).all()
    for training, held_out in folds:
        assert not set(training.patients) & set(patients[held_out])
        assert cohort.malignant[held_out].any()


def test_platt_scaling_recovers_known_odds():
    rng = np.random.default_rng(0)
    scores = rng.normal(0, 10, 5000)
    malignant = rng.random(5000) < expit(0.2 * scores - 1)
    assert platt_scaling(scores, malignant) == pytest.approx((0.2, -1), rel=0.1)


def test_the_band_holds_the_binormal_curve_and_widens_when_nodes_share_patients():
    malignant = np.arange(300) % 2 == 0
    scores = np.random.default_rng(0).normal(malignant, 1).round(1)  # with ties
    roc = bootstrap_roc(scores, cohort_of(scores[:, None], malignant))
    assert roc.auc == pytest.approx(roc_auc_score(malignant, scores))
    assert roc.band[0, 50] < ndtr(1) < roc.band[1, 50]

    fourfold = np.repeat(np.arange(300), 4)
    apart, grouped = (
        bootstrap_roc(scores[fourfold], cohort_of(scores[fourfold, None], malignant[fourfold], ids))
        for ids in (None, fourfold)
    )
    widths = [np.ptp(interval(each.replica_aucs)) for each in (apart, grouped)]
    assert widths[1] / widths[0] == pytest.approx(2, rel=0.2)


@pytest.mark.parametrize("miss_cost", [0.5, 1, 4])
def test_the_operating_point_is_where_the_expected_costs_are_equal(miss_cost):
    rng = np.random.default_rng(0)
    probability = rng.beta(1, 2, 50_000)
    threshold = operating_threshold(probability, rng.random(50_000) < probability, miss_cost)
    assert threshold == pytest.approx(1 / (1 + miss_cost), abs=0.04)


@pytest.mark.parametrize(
    ("malignant", "patients", "cause"),
    [
        (np.arange(40) < 9, np.arange(40), "9 malignant nodes from 9 patients"),
        (np.arange(40) >= 20, np.arange(40) // 5, "20 malignant nodes from 4 patients"),
        (np.ones(40), np.arange(40), "0 benign nodes"),
        (np.arange(5001) % 2, np.arange(5001), "at most 5000"),
    ],
)
def test_too_few_or_too_many_cases_are_refused(malignant, patients, cause):
    with pytest.raises(Refusal, match=cause) as refusal:
        train_malignancy(cohort_of(np.zeros((len(patients), 2)), malignant, patients))
    assert refusal.value.reason.code is Code.BAD_TRAINING_SET


def test_the_smallest_cohort_trains_even_when_no_feature_varies():
    patients = np.arange(20) // 2
    result = train_malignancy(cohort_of(np.ones((20, 2)), patients < 5, patients))
    assert result.roc.auc == 0.5
