"""Create small splits and predictions for the scoring and leaderboard tests."""

import numpy as np

from gbd_bench.runs.evaluate import evaluate
from gbd_bench.splits.split import Split, SplitClass


def build_toy_split(labels, known, dataset="toy", setting="longtail", parents=None, test_labels=(), **fields):
    """Return a split whose i-th sorted unlabelled image has the class `labels[i]`, and likewise `test_labels`."""
    ids = [f"{dataset}-{row:016x}" for row in range(len(labels))]
    classes = [
        SplitClass(
            name=name,
            parent=(parents or {}).get(name, ""),
            order=order,
            normal=None,
            known=name in known,
            labelled=[f"{dataset}-f{order:015x}"] if name in known else [],
            unlabelled=[image for image, label in zip(ids, labels, strict=True) if label == name],
            test=[f"{dataset}-d{row:015x}" for row, label in enumerate(test_labels) if label == name],
        )
        for order, name in enumerate(sorted({*labels, *known}))
    ]
    return Split(dataset=dataset, setting=setting, classes=classes, **fields)


def score_clusters(labels, known, clusters, **options):
    split = build_toy_split(labels, known, **options)
    return evaluate(dict(zip(split.unlabelled_ids, clusters, strict=True)), split)


def make_noisy_predictions(split, accuracy, seed):
    """Return predictions that are the true class with probability `accuracy`, and otherwise a random class."""
    rng = np.random.default_rng(seed)
    return {
        image: label if rng.random() < accuracy else int(rng.integers(len(split.classes)))
        for label, split_class in enumerate(split.classes)
        for image in split_class.unlabelled + split_class.test
    }


def write_predictions(path, predictions):
    path.parent.mkdir(parents=True, exist_ok=True)
    rows = "".join(f"{image},{cluster}\n" for image, cluster in predictions.items())
    path.write_text("id,prediction\n" + rows, encoding="utf-8")
    return path
