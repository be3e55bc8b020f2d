"""Implement semi-supervised k-means as published: explicit differences, and a loop over the clusters."""

import math

import torch
from sklearn.cluster import KMeans
from torch import Tensor


def _compute_squared_distances(points: Tensor, centres: Tensor) -> Tensor:
    """Return the squared distances [n, K], from differences [1024, K, D] per chunk."""
    return torch.cat([((chunk[:, None] - centres) ** 2).sum(-1) for chunk in points.split(1024)])


def initialise_centres(points: Tensor, labels: Tensor, cluster_count: int, draws: Tensor | None = None) -> Tensor:
    """Return centres [K, D]: the labelled means, then k-means++, which recomputes all distances for each centre."""
    unlabelled_points = points[labels < 0]
    candidates = unlabelled_points if len(unlabelled_points) else points
    centres = torch.stack([points[labels == label].mean(0) for label in labels[labels >= 0].unique()])
    for draw in (torch.rand(cluster_count - len(centres)) if draws is None else draws).tolist():
        min_distances = _compute_squared_distances(candidates, centres).amin(1)
        row = ((min_distances / min_distances.sum()).cumsum(0) < draw).sum().clamp_max(len(min_distances) - 1)
        centres = torch.cat([centres, candidates[row][None]])
    return centres


def fit(
    points: Tensor, labels: Tensor, centres: Tensor, iterations: int, two_phase: bool = False
) -> tuple[Tensor, Tensor]:
    """Run Lloyd's algorithm, and return the clusters [n] and centres [K, D] of the iteration with minimum inertia."""
    unlabelled_mask = labels < 0
    unlabelled_points = points[unlabelled_mask]
    labelled_points, known_labels = points[~unlabelled_mask], labels[~unlabelled_mask]
    min_inertia, best = math.inf, (labels, centres)
    clusters, centres = labels.clone(), centres.clone()
    for first_updated_cluster in [len(known_labels.unique()), 0] if two_phase else [0]:
        for _ in range(iterations):
            previous_centres = centres.clone()
            min_distances, assignment = _compute_squared_distances(unlabelled_points, centres).min(1)
            clusters[unlabelled_mask] = assignment
            inertia = (min_distances.sum() + ((labelled_points - centres[known_labels]) ** 2).sum()).item()
            for cluster in range(first_updated_cluster, len(centres)):
                cluster_points = points[clusters == cluster]
                if len(cluster_points):
                    centres[cluster] = cluster_points.mean(0)
            if inertia < min_inertia:
                min_inertia, best = inertia, (clusters.clone(), centres.clone())
            if (centres - previous_centres).norm(dim=1).sum() ** 2 < 1e-4:
                break
    return best


def build_hierarchy(
    points: Tensor, labels: Tensor, known_class_count: int, class_count: int
) -> list[tuple[Tensor, Tensor]]:
    """Return SelEx's levels, finest first, each as its clusters [n] and centres [K_v, D]."""
    finest, centres = fit(points, labels, initialise_centres(points, labels, class_count), 10, two_phase=True)
    levels = [(finest, centres)]
    group_count, novel_count = known_class_count, class_count - known_class_count
    while group_count > 1:
        group_count, novel_count = group_count // 2, max(novel_count // 2, 1)
        grouping = KMeans(group_count, random_state=0).fit_predict(centres[:known_class_count].cpu().numpy()).tolist()
        coarse_labels = torch.tensor(grouping + [-1] * (class_count - known_class_count), device=points.device)[finest]
        initial_centres = initialise_centres(points, coarse_labels, group_count + novel_count)
        levels.append(fit(points, coarse_labels, initial_centres, 10, two_phase=True))
    return levels
