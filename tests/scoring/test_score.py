import json
from collections import Counter
from statistics import fmean, harmonic_mean

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import adjusted_rand_score, normalized_mutual_info_score

from gbd_bench.runs.evaluate import evaluate
from gbd_bench.scoring.metrics import METRICS, bootstrap_accuracies
from gbd_bench.scoring.truth import GroundTruth
from tests.conftest import GOLDEN
from tests.scoring.helpers import build_toy_split, score_clusters

PARENTS = {"a": "x/p", "b": "x/p", "c": "x/q", "d": "y/p", "e": "y"}
label_cluster_pairs = st.lists(st.tuples(st.sampled_from("abcde"), st.integers(0, 6)), min_size=1, max_size=25)


def test_scores_match_the_reference_scorer():
    cases = json.loads((GOLDEN / "scorer.json").read_text())
    assert len(cases) == 44
    for case in cases:
        labels = [f"{label:06}" for label in case["y_true"]]
        known = {label for label, mask in zip(labels, case["known_mask"], strict=True) if mask}
        score = score_clusters(labels, known, case["y_pred"])
        if "optimal_old_hits" in case:  # Small enough to enumerate.
            old_hits = max(case["optimal_old_hits"])
            new_hits = case["matched"] - old_hits
            assert score.old == (pytest.approx(100 * old_hits / case["n_old"]) if case["n_old"] else None)
            assert score.new == (pytest.approx(100 * new_hits / case["n_new"]) if case["n_new"] else None)
        if "v2" in case:
            assert score.all == pytest.approx(100 * case["v2"]["all"]), case["name"]
        for reference, tie_key, keys in [
            ("v2", "tie_dependent", ["all", "old", "new"]),
            ("v2_balanced", "balanced_tie_dependent", ["balanced", "balanced_old", "balanced_new"]),
        ]:
            if reference in case and not case.get(tie_key):
                expected = [100 * case[reference][key] for key in ("all", "old", "new")]
                assert [score.metrics[key] for key in keys] == pytest.approx(expected), case["name"]


@settings(max_examples=80, deadline=None, derandomize=True, database=None)
@given(label_cluster_pairs, st.sets(st.sampled_from("abcde")), st.randoms(use_true_random=False))
def test_renaming_clusters_and_shuffling_rows_changes_no_metric(rows, known, random):
    labels, clusters = zip(*rows, strict=True)
    split = build_toy_split(labels, known, parents=PARENTS)
    pairs = list(zip(split.unlabelled_ids, clusters, strict=True))
    expected = evaluate(dict(pairs), split).metrics
    names = random.sample(["NA", "None", "z", "10", "2", "é", "-1"], 7)
    random.shuffle(pairs)
    assert evaluate({image: names[cluster] for image, cluster in pairs}, split).metrics == expected
    json.dumps(expected, allow_nan=False)


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(label_cluster_pairs)
def test_nmi_and_ari_match_scikit_learn(rows):
    labels, clusters = zip(*rows, strict=True)
    metrics = score_clusters(labels, {"a"}, clusters).metrics
    assert metrics["nmi"] == pytest.approx(normalized_mutual_info_score(labels, clusters), abs=1e-9)
    assert metrics["ari"] == pytest.approx(adjusted_rand_score(labels, clusters), abs=1e-9)


def test_metrics_of_a_worked_example():
    # The class e is known but has no unlabelled image; cluster 9 is left without a class.
    score = score_clusters("aaaaabbccd", {"a", "e"}, [0, 0, 0, 1, 9, 1, 1, 2, 0, 3], parents=PARENTS)
    assert (score.all, score.old, score.new, score.constant) == (70, 60, 80, 50)
    assert score.balanced == pytest.approx((60 + 100 + 50 + 100) / 4)
    assert score.matched_clusters == {"a": "0", "b": "1", "c": "2", "d": "3", "e": None}
    assert [(level["groups"], level["all"]) for level in score.metrics["levels"]] == [(2, 90), (4, 80), (5, 70)]
    first_class = {"name": "a", "known": True, "images": 5, "hits": 3, "recall": 60, "precision": 75}
    assert score.metrics["classes"][0] == first_class | {"confused_with": "b", "confused": 20}


def test_an_empty_subset_is_null():
    metrics = score_clusters("aab", set(), [0, 0, 1]).metrics
    assert (metrics["old"], metrics["intervals"]["old"], metrics["new"]) == (None, None, 100)


def test_intervals_match_a_plain_bootstrap_over_images():
    rng = np.random.default_rng(0)
    labels = rng.choice(4, 600, p=[0.6, 0.25, 0.1, 0.05])
    clusters = np.where(rng.random(600) < 0.7, labels, rng.integers(4, size=600))
    intervals = score_clusters(list(map(str, labels)), {"0", "1"}, clusters).metrics["intervals"]
    draws = rng.integers(600, size=(3000, 600))
    is_correct, drawn_labels = (labels == clusters)[draws], labels[draws]
    expected = {
        "all": is_correct.mean(1),
        "new": is_correct.mean(1, where=drawn_labels > 1),
        "balanced": np.mean([is_correct.mean(1, where=drawn_labels == label) for label in range(4)], axis=0),
    }
    for key, values in expected.items():
        assert intervals[key] == pytest.approx(np.percentile(100 * values, [2.5, 97.5]), abs=0.8)


def test_intervals_match_a_plain_bootstrap_over_patients():
    rng = np.random.default_rng(0)
    patients, labels = np.arange(600) // 15, np.arange(600) % 2
    is_correct = (rng.random(40) < 0.7)[patients]
    clusters = np.where(is_correct, labels, 2 + np.arange(600))
    metrics = score_clusters(list(map(str, labels)), {"0"}, clusters, patients=[*(patients + 1).tolist(), 0]).metrics
    draws = 100 * is_correct[::15][rng.integers(40, size=(20_000, 40))].mean(1)
    assert metrics["resampled"] == "patients"
    assert metrics["intervals"]["all"] == pytest.approx(np.percentile(draws, [2.5, 97.5]), abs=2.6)
    assert np.diff(metrics["intervals"]["all"]) > 20  # Over images it would be 7 points wide.


def test_swapping_two_known_classes_changes_only_the_named_accuracy():
    labels = list("aaabbc")
    correct, swapped, numbered = (
        score_clusters(labels, {"a", "b"}, list(clusters)) for clusters in ("aaAbbx", "bbbaax", "000112")
    )
    assert (correct.named, swapped.named, numbered.named) == (100, 0, None) and swapped.old == 100


def test_each_class_reports_its_most_frequent_confusion():
    rows = score_clusters(list("aaaaaaabbbccc"), {"a"}, list("0000122111222")).metrics["classes"]
    assert [row["confused_with"] for row in rows] == ["c", None, None]
    assert rows[0]["confused"] == pytest.approx(200 / 7)


def test_the_most_frequent_confusion_counts_all_unmatched_clusters():
    row = score_clusters("aaaaaabb", {"a"}, "00017811").metrics["classes"][0]
    assert (row["confused_with"], row["confused"]) == ("(unmatched clusters)", pytest.approx(100 / 3))


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(label_cluster_pairs, st.sets(st.sampled_from("abcde")), label_cluster_pairs)
def test_tail_test_and_count_metrics_match_their_definitions(rows, known, test_rows):
    labels, clusters = zip(*rows, strict=True)
    test_rows = [rows[0], *((label, cluster) for label, cluster in test_rows if label in {*labels, *known})]
    test_labels, test_clusters = zip(*test_rows, strict=True)
    split = build_toy_split(labels, known, test_labels=test_labels)
    score, transductive = evaluate(clusters, split, test_predictions=test_clusters), evaluate(clusters, split)

    def compute_accuracy(pairs, names):
        hits = [
            100 * (transductive.matched_clusters[label] == str(cluster)) for label, cluster in pairs if label in names
        ]
        return fmean(hits) if hits else None

    sizes = Counter([*labels, *known, *test_labels])  # A known class has one labelled image.
    names = sorted(sizes, key=lambda name: (-sizes[name], name))
    head_end = (len(names) + 2) // 3
    medium_end = head_end + (len(names) + 1) // 3
    expected = {"class_count": len(set(clusters)), "class_count_error": abs(len(set(clusters)) - len(set(labels)))}
    for key, group in {
        "head": names[:head_end],
        "medium": names[head_end:medium_end],
        "tail": names[medium_end:],
    }.items():
        recalls = [compute_accuracy(rows, {name}) for name in group if name in labels]
        expected[key] = fmean(recalls) if recalls else None
    for key, subset in {"all": names, "old": known, "new": set(names) - known}.items():
        expected |= {key: compute_accuracy(rows, subset), f"test_{key}": compute_accuracy(test_rows, subset)}
    old_and_new = [expected["old"], expected["new"]]
    expected["h_mean"] = None if None in old_and_new else harmonic_mean(old_and_new)
    assert {key: score.metrics[key] for key in expected} == pytest.approx(expected)
    assert {key: getattr(score, key) for key in METRICS} == score.scalars
    assert transductive.test_all is None


@pytest.mark.parametrize("patients", [[], [*range(1, 402)]])
def test_the_paired_bootstrap_of_h_mean_matches_a_plain_bootstrap(patients):
    rng, labels = np.random.default_rng(0), np.arange(400) % 2
    truth = GroundTruth.from_split(build_toy_split(list(map(str, labels)), {"0"}, patients=patients))
    correct, baseline = (rng.random(400) < np.array(recalls)[labels] for recalls in ([0.6, 0.5], [0.9, 0.2]))
    draws = rng.integers(400, size=(3000, 400))

    def compute_h_means(values):
        old, new = (100 * values[draws].mean(1, where=labels[draws] == label) for label in (0, 1))
        return 2 * old * new / (old + new)

    actual = bootstrap_accuracies(correct, truth, baseline=baseline)["h_mean"]
    expected = compute_h_means(correct) - compute_h_means(baseline)
    assert (actual.mean(), actual.std()) == pytest.approx((expected.mean(), expected.std()), abs=0.4)
