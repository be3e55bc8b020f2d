"""Measure Scout's accuracy with a second site: `python -m benchmarks.scout_sites IMAGES`.

In a sample of each dataset, 40% of the images get a simulated acquisition shift. Only the others have labels: half of
the images of the larger classes. The features are those of `discover`. Scout alters no pixels, but its thresholds were
tuned on these shifts.
"""

import argparse
import io
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageEnhance, ImageFilter
from scipy.optimize import linear_sum_assignment

from benchmarks.markdown import print_header, print_row
from benchmarks.search import DATASETS
from gbd_bench.features.extractor import FeatureExtractor, select_extraction_config
from gbd_bench.methods.scout import ScoutSettings, fit
from gbd_bench.models.loading.loader import load_backbone
from gbd_bench.models.runtime.device import choose_hardware
from gbd_bench.runs.spec import SMALL_BACKBONE

SECOND_SITE_FRACTION = 0.4
MIN_LARGE_CLASS_FRACTION = 0.08


def convert_to_image(values):
    return Image.fromarray(values.clip(0, 255).astype(np.uint8))


def tint_and_blur(image):
    tinted = convert_to_image(255 * (np.asarray(image) / 255) ** [1.25, 1, 0.8] * [0.95, 0.9, 1])
    return tinted.filter(ImageFilter.GaussianBlur(min(image.size) / 224))


def rotate_hue(image):
    hue, saturation, value = image.convert("HSV").split()
    return Image.merge("HSV", [hue.point(lambda level: (level + 18) % 256), saturation, value]).convert("RGB")


def compress_jpeg(image):
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=25)
    return Image.open(buffer)


def add_vignette(image):
    squared_radius = np.linspace(-1, 1, image.height)[:, None] ** 2 + np.linspace(-1, 1, image.width) ** 2
    return convert_to_image(np.asarray(image) * (1 - 0.3 * squared_radius)[..., None])


SHIFTS = {
    "None": lambda image: image,
    "Colour and blur": tint_and_blur,
    "Hue": rotate_hue,
    "Contrast": lambda image: ImageEnhance.Contrast(image).enhance(0.6),
    "Sharpening": lambda image: image.filter(ImageFilter.UnsharpMask(2, 200, 0)),
    "JPEG quality": compress_jpeg,
    "Vignetting": add_vignette,
}


class TwoSiteSample:
    """A random sample of a directory of class directories, whose first rows belong to the second site."""

    def __init__(self, directory, image_count):
        files = sorted(directory.glob("*/*.jpg"))
        self.files = [files[row] for row in np.random.default_rng(0).permutation(len(files))[:image_count]]
        self.class_names, self.classes = np.unique([file.parent.name for file in self.files], return_inverse=True)
        self.class_count = len(self.class_names)
        self.second_site_mask = np.arange(len(self.files)) < SECOND_SITE_FRACTION * len(self.files)
        backbone, hardware = load_backbone(SMALL_BACKBONE), choose_hardware("cpu")
        config = select_extraction_config(SMALL_BACKBONE, backbone, hardware, precision=None, image_size=None)
        self.extractor = FeatureExtractor(backbone, hardware, config)

    def extract_features(self, shift):
        """Return the features [n, F] with `SHIFTS[shift]` applied to the second site's images."""
        shifts = np.where(self.second_site_mask, shift, "None")

        def read_image(row):
            return SHIFTS[shifts[row]](Image.open(self.files[row]).convert("RGB"))

        cache_keys = [f"{file.resolve()} {name}" for file, name in zip(self.files, shifts, strict=True)]
        return self.extractor.extract_features(read_image, cache_keys)

    def draw_labels(self, seed, novel_class=None):
        """Return labels [n] for half of the first site's images of the larger classes other than `novel_class`."""
        rng, labels = np.random.default_rng(seed), np.full(len(self.files), -1)
        order = np.argsort(-np.bincount(self.classes), kind="stable")
        for label, class_index in enumerate(order[order != novel_class][: (self.class_count + 1) // 2]):
            rows = rng.permutation(np.flatnonzero((self.classes == class_index) & ~self.second_site_mask))
            labels[rows[: len(rows) // 2]] = label
        return torch.from_numpy(labels)

    def compute_accuracy(self, clusters, mask):
        """Return the accuracy in percent on `mask` [n], under the optimal matching of `clusters` [n] to classes."""
        contingency = np.zeros((self.class_count, int(clusters.max()) + 1))
        np.add.at(contingency, (self.classes[mask], clusters.numpy()[mask]), 1)
        return 100 * contingency[linear_sum_assignment(contingency, maximize=True)].sum() / contingency.sum()


def evaluate_alignment(sample, shift, seed, first_site_model):
    """Return All without alignment, by default and with a site column; then of `assign` without and with alignment."""
    features, labels = sample.extract_features(shift), sample.draw_labels(seed)
    sites = torch.from_numpy(sample.second_site_mask)
    default = fit(features, labels, sample.class_count)
    unaligned = fit(features, labels, sample.class_count, settings=ScoutSettings(sites=False))
    # A site column that equals the detected sites does not change the result.
    is_detected = torch.equal(default.site > 0, sites)
    with_column = default if is_detected else fit(features, labels, sample.class_count, sites=sites)
    unlabelled_mask = labels.numpy() < 0
    scores = [sample.compute_accuracy(result.clusters, unlabelled_mask) for result in (unaligned, default, with_column)]
    aligned_model, _ = first_site_model.for_new_site(features[sites])
    for model in (first_site_model, aligned_model):
        scores.append(sample.compute_accuracy(model.assign(features).clusters, sample.second_site_mask))
    return scores


def compute_novel_f1(sample, shift, novel_class, seed=0):
    """Remove `novel_class` from the first site, and return the F1 score in percent of its best novel cluster."""
    included_mask = sample.second_site_mask | (sample.classes != novel_class)
    features, labels = sample.extract_features(shift), sample.draw_labels(seed, novel_class)
    clusters = fit(features[included_mask], labels[included_mask], sample.class_count).clusters.numpy()
    novel_mask = sample.classes[included_mask] == novel_class
    true_positives = np.bincount(clusters[novel_mask], minlength=sample.class_count)
    f1_scores = 200 * true_positives / (novel_mask.sum() + np.bincount(clusters, minlength=sample.class_count))
    return f1_scores[labels.max() + 1 :].max()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=Path)
    parser.add_argument("--sets", nargs="+", default=DATASETS)
    parser.add_argument("--sample", type=int, default=700, help="Images per dataset")
    parser.add_argument("--draws", type=int, default=3, help="Random labellings per dataset")
    arguments = parser.parse_args()
    columns = ("Not aligned", "Default", "`site` column", "`assign`, not aligned", "`assign`")
    print_header("Set", "Shift", *columns, text_column_count=2)
    seeds, f1_scores = range(arguments.draws), {}
    for dataset in arguments.sets:
        sample = TwoSiteSample(arguments.images / dataset, arguments.sample)
        first_site_mask = torch.from_numpy(~sample.second_site_mask)
        features = sample.extract_features("None")[first_site_mask]
        models = [fit(features, sample.draw_labels(seed)[first_site_mask], sample.class_count).model for seed in seeds]
        for shift in SHIFTS:
            scores = [evaluate_alignment(sample, shift, seed, models[seed]) for seed in seeds]
            print_row(dataset, shift, *np.mean(scores, axis=0))
        large_classes = np.flatnonzero(np.bincount(sample.classes) / len(sample.classes) > MIN_LARGE_CLASS_FRACTION)
        f1_scores[dataset] = [
            np.mean([compute_novel_f1(sample, shift, novel_class) for novel_class in large_classes])
            for shift in ("None", "Colour and blur")
        ]
    print_header("F1 of a class at the second site only", "No shift", "Colour and blur")
    for dataset, scores in f1_scores.items():
        print_row(dataset, *(f"{score:.0f}" for score in scores))


if __name__ == "__main__":
    main()
