"""Implement the published losses. Rows are all first views, then all second views. The label -1 means unlabelled."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

SUPERVISED_WEIGHT = 0.35


def _compute_log_probabilities(similarity: Tensor) -> Tensor:
    diagonal = torch.eye(len(similarity), dtype=torch.bool, device=similarity.device)
    return similarity.masked_fill(diagonal, -math.inf).log_softmax(1).masked_fill(diagonal, 0)


def _compute_info_nce(similarity: Tensor) -> Tensor:
    return -_compute_log_probabilities(similarity).roll(len(similarity) // 2, dims=1).diagonal().mean()


def _compute_supcon(similarity: Tensor, labels: Tensor) -> Tensor:
    positives = (labels[:, None] == labels).fill_diagonal_(False)
    per_row = (_compute_log_probabilities(similarity / 0.07) * positives).sum(1) / positives.sum(1)
    return -per_row.sum() / max(len(labels), 1)


def compute_gcd_loss(z: Tensor, labels: Tensor) -> Tensor:
    z = F.normalize(z, dim=-1)
    labelled_mask = labels >= 0
    labelled_z = z[labelled_mask]
    unsupervised = (1 - SUPERVISED_WEIGHT) * _compute_info_nce(z @ z.T)
    return unsupervised + SUPERVISED_WEIGHT * _compute_supcon(labelled_z @ labelled_z.T, labels[labelled_mask])


def compute_simgcd_loss(z: Tensor, logits: Tensor, labels: Tensor, epoch: int) -> Tensor:
    student = logits / 0.1
    teacher = (logits.detach() / (0.07 - 0.03 * min(epoch / 29, 1))).softmax(1)
    distill = -(teacher.roll(len(teacher) // 2, dims=0) * student.log_softmax(1)).sum(1).mean()
    mean = student.softmax(1).mean(0)
    me_max = math.log(len(mean)) + (mean * mean.log()).sum()
    cross_entropy = F.cross_entropy(student, labels, ignore_index=-1).nan_to_num()
    return (
        compute_gcd_loss(z, labels) + (1 - SUPERVISED_WEIGHT) * (distill + me_max) + SUPERVISED_WEIGHT * cross_entropy
    )


def compute_legogcd_terms(logits: Tensor, labels: Tensor, known_class_count: int, prior: Tensor) -> Tensor:
    """Return the terms that LegoGCD adds to SimGCD's loss, and update `prior` [K] in place."""
    probabilities = (logits / 0.1).softmax(1)
    first, second = probabilities.chunk(2)
    view_kl = (first * (first.log_softmax(1) - second.log_softmax(1))).sum(1).mean()
    confidence, predictions = probabilities.max(1)
    confident_mask = (labels < 0) & (confidence >= 0.7) & (predictions < known_class_count)
    entropy = -((logits / 0.05).softmax(1) * (logits / 0.05 + 0.4 * prior.log()).log_softmax(1)).sum(1)
    prior.mul_(0.999).add_(0.001 * logits.detach().softmax(1).mean(0))
    return (1 - SUPERVISED_WEIGHT) * view_kl + 2 * (entropy * confident_mask).mean()


def compute_selex_loss(
    z: Tensor, features: Tensor, labels: Tensor, pseudo_labels: list[Tensor], radii: list[Tensor]
) -> Tensor:
    """Return SelEx's loss with smoothing 1. Each level has `pseudo_labels` [2B] and cluster `radii` [K_v]."""
    z = F.normalize(z, dim=-1)
    labelled_mask = labels >= 0
    distances = torch.cdist(features.detach(), features.detach())
    level_targets = [(distances > radii[level][clusters]) / 2**level for level, clusters in enumerate(pseudo_labels)]
    target = torch.stack(level_targets).sum(0)
    target = (target - target.min()) / (target.max() - target.min() + 1e-7)
    target = target / target.sum(1).clamp_min(1e-12)
    unsupervised = -(target * _compute_log_probabilities(-torch.cdist(z, z))).sum(1).mean()

    labelled_z = z[labelled_mask]
    supervised = _compute_supcon(-torch.cdist(labelled_z, labelled_z), labels[labelled_mask])
    for level, clusters in enumerate(pseudo_labels, 1):
        prefix = z[:, : z.shape[1] >> level]
        supervised = supervised + _compute_supcon(-torch.cdist(prefix, prefix), clusters) / 2**level
    return (1 - SUPERVISED_WEIGHT) * unsupervised + SUPERVISED_WEIGHT * supervised / 2
