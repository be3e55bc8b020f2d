"""The loss terms that the methods share.

R = 2B rows hold all first views, then all second views. Unlabelled rows have the label -1. Rows are excluded by masks,
so shapes are static and nothing is read back from the device.
"""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from gbd_bench.core.task import UNLABELLED

SUPCON_TEMPERATURE = 0.07


def swap_views(rows: Tensor) -> Tensor:
    """Swap the two views of each image in `rows` [R, ...]."""
    return rows.roll(len(rows) // 2, dims=0)


def compute_cosine_similarities(vectors: Tensor) -> Tensor:
    """Return the cosine similarities [R, R] of `vectors` [R, M]."""
    unit = F.normalize(vectors, dim=1)
    return unit @ unit.T


def compute_distances(products: Tensor) -> Tensor:
    """Return Euclidean distances [..., R, R] from inner `products` [..., R, R]. The gradient at distance 0 is 0."""
    squared_norms = products.diagonal(dim1=-2, dim2=-1)
    squared = squared_norms[..., :, None] + squared_norms[..., None, :] - 2 * products
    return squared.clamp_min(1e-12).sqrt().where(squared > 1e-12, 0.0)


def _make_off_diagonal_mask(similarity: Tensor) -> Tensor:
    return ~torch.eye(similarity.shape[-1], dtype=torch.bool, device=similarity.device)


def _compute_log_probabilities(similarity: Tensor, candidates: Tensor) -> Tensor:
    """Return each row's log-softmax over its `candidates`, and 0 elsewhere."""
    masked = similarity.where(candidates, torch.finfo(similarity.dtype).min)
    return masked.log_softmax(-1).where(candidates, 0.0)


def compute_soft_target(affinity: Tensor, eps: float) -> Tensor:
    """Scale `affinity` [R, R] to [0, 1], then divide column j by the sum of row j, as SelEx and SEAL do."""
    low, high = affinity.detach().aminmax()
    scaled = (affinity.detach() - low) / (high - low + eps)
    sums = scaled.sum(1)
    # SelEx's affinity is not symmetric, so a column can have mass where its row has none.
    return (scaled / sums).where(sums > 0, 0.0)


def compute_info_nce_loss(similarity: Tensor, soft: Tensor | None = None, smoothing: float = 0.0) -> Tensor:
    """Return InfoNCE (van den Oord et al., 2018) of `similarity` [R, R], mixed with a `soft` target by `smoothing`."""
    log_p = _compute_log_probabilities(similarity, _make_off_diagonal_mask(similarity))
    hard = -swap_views(log_p).diagonal().mean()
    if soft is None:
        return hard
    return (1 - smoothing) * hard - smoothing * (soft * log_p).sum(1).mean()


def compute_supcon_loss(similarity: Tensor, labels: Tensor) -> Tensor:
    """Return SupCon [...] (Khosla et al., 2020) of `similarity` [..., R, R] over the rows with `labels` [..., R]."""
    labelled = labels != UNLABELLED
    candidates = _make_off_diagonal_mask(similarity) & labelled[..., :, None] & labelled[..., None, :]
    positives = candidates & (labels[..., :, None] == labels[..., None, :])
    log_p = _compute_log_probabilities(similarity / SUPCON_TEMPERATURE, candidates)
    per_row = (log_p * positives).sum(-1) / positives.sum(-1).clamp_min(1)
    return -per_row.sum(-1) / labelled.sum(-1).clamp_min(1)


def cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    """Return the mean cross-entropy over the labelled rows of `logits` [R, K], or 0 if there are none."""
    total = F.cross_entropy(logits, labels, ignore_index=UNLABELLED, reduction="sum")
    return total / (labels != UNLABELLED).sum().clamp_min(1)


def distillation(student: Tensor, teacher: Tensor) -> Tensor:
    """Return the cross-entropy of each view's `student` logits [R, K] against the other view's `teacher` logits."""
    return F.cross_entropy(student, swap_views(teacher.detach().softmax(1)))


def compute_me_max_loss(logits: Tensor) -> Tensor:
    """Return log K minus the entropy of the mean prediction of `logits` [R, K] (ME-MAX; Assran et al., 2021)."""
    mean = logits.softmax(1).mean(0)
    return math.log(len(mean)) + (mean * mean.clamp_min(1e-30).log()).sum()
