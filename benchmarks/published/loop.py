"""Run one epoch of each published recipe: its training steps, its passes over the images and its checkpoint."""

import math
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from sklearn.cluster import KMeans
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, Dataset, Subset, WeightedRandomSampler
from torchvision import transforms

from benchmarks.published import kmeans, losses
from benchmarks.published.models import Encoder, Head

METHODS = ("simgcd", "legogcd", "gcd", "selex")


def _build_transform(*crop: nn.Module) -> transforms.Compose:
    resize = transforms.Resize(256, transforms.InterpolationMode.BICUBIC)
    normalise = transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
    return transforms.Compose([resize, *crop, transforms.ToTensor(), normalise])


TRAINING_TRANSFORM = _build_transform(transforms.RandomCrop(224), transforms.RandomHorizontalFlip())
EVALUATION_TRANSFORM = _build_transform(transforms.CenterCrop(224))


@dataclass
class ViewDataset(Dataset):
    """Decodes a file on every access, and returns its views and its row index."""

    paths: Sequence[Path]
    views: Sequence[transforms.Compose]

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, row: int) -> tuple[list[Tensor], int]:
        with Image.open(self.paths[row]) as file:
            image = file.convert("RGB")
        return [view(image) for view in self.views], row


class Baseline:
    """A run of one of `METHODS`. `selex` follows the GBD scripts.

    Args:
        labels: One per path: known classes from 0, and -1 where unlabelled.
        backbone: A timm name.
        autocast: Run the model and the loss under bfloat16 autocast. The published runs are float32.
        worker_count: Loader processes. The published scripts use 8.
    """

    def __init__(
        self,
        method: str,
        paths: Sequence[str | Path],
        labels: Sequence[int],
        class_count: int,
        known_class_count: int,
        backbone: str = "vit_base_patch14_reg4_dinov2.lvd142m",
        pretrained: bool = True,
        device: str | torch.device = "cpu",
        autocast: bool = False,
        scan: bool = False,
        batch_size: int = 128,
        worker_count: int = 8,
    ) -> None:
        if method not in METHODS:
            raise ValueError(f"No published loop for {method!r}. Choose from {METHODS}.")
        if len(paths) < batch_size:
            raise ValueError(
                f"{len(paths)} paths are fewer than batch_size={batch_size}. Incomplete batches are dropped."
            )
        self.method, self.class_count, self.known_class_count = method, class_count, known_class_count
        self.device, self.autocast = torch.device(device), autocast
        self.epoch = 0
        self.labels = torch.as_tensor(labels, dtype=torch.long, device="cpu")
        self.has_wide_head = method in ("gcd", "selex")

        self.encoder = Encoder(backbone, pretrained, 2 if method == "selex" else 1, scan)
        self.head = Head(self.encoder.vit.embed_dim, 65536 if self.has_wide_head else class_count, self.has_wide_head)
        self.model = nn.Sequential(self.encoder, self.head).to(self.device)
        self.prior = torch.full((class_count,), 1 / class_count, device=self.device)
        trainable = [parameter for parameter in self.model.parameters() if parameter.requires_grad]
        vector_decay = 5e-5 if self.has_wide_head else 0.0
        groups: list[dict[str, Any]] = [
            {"params": [tensor for tensor in trainable if tensor.ndim > 1]},
            {"params": [tensor for tensor in trainable if tensor.ndim == 1], "weight_decay": vector_decay},
        ]
        self.optimiser = torch.optim.SGD(groups, lr=0.1, momentum=0.9, weight_decay=5e-5, nesterov=method == "selex")
        self.schedule = torch.optim.lr_scheduler.CosineAnnealingLR(self.optimiser, 200, eta_min=1e-4)

        files = [Path(path) for path in paths]
        unlabelled_mask = self.labels < 0
        reference_count = len(files) if method == "selex" else int(unlabelled_mask.sum())
        weights = torch.where(unlabelled_mask, int((~unlabelled_mask).sum()) / reference_count, 1.0).tolist()
        sampler = WeightedRandomSampler(weights, len(files))
        view_pairs = ViewDataset(files, [TRAINING_TRANSFORM] * 2)
        centre_crops = ViewDataset(files, [EVALUATION_TRANSFORM])
        unlabelled_rows = unlabelled_mask.nonzero()[:, 0].tolist()
        evaluation_set = centre_crops if method == "selex" else Subset(centre_crops, unlabelled_rows)
        pin_memory = self.device.type == "cuda"
        create_loader = partial(DataLoader, batch_size=batch_size, num_workers=worker_count, pin_memory=pin_memory)
        self.training_loader = create_loader(view_pairs, sampler=sampler, drop_last=True)
        self.clustering_loader = create_loader(view_pairs)
        self.evaluation_loader = create_loader(evaluation_set)

    def run_epoch(self) -> dict[str, float]:
        """Run one epoch, and return the seconds of its training `steps`, loading included, and its `total`."""
        start_time = self._read_clock()
        if self.method == "selex":
            self._build_hierarchy()
        training_start_time = self._read_clock()
        self._run_training_steps()
        step_seconds = self._read_clock() - training_start_time
        self._predict_clusters()
        self._save_checkpoint()
        self.epoch += 1
        return {"steps": step_seconds, "total": self._read_clock() - start_time}

    def _read_clock(self) -> float:
        if self.device.type == "cuda":
            torch.cuda.synchronize(self.device)
        return time.perf_counter()

    def _use_autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, dtype=torch.bfloat16, enabled=self.autocast)

    def _run_training_steps(self) -> None:
        self.model.train()
        self.losses: list[float] = []
        for views, rows in self.training_loader:
            pixels = torch.cat([view.to(self.device, non_blocking=True) for view in views])
            with self._use_autocast():
                loss = self._compute_loss(self.encoder(pixels), rows.repeat(2))
            self.losses.append(loss.item())
            self.optimiser.zero_grad()
            loss.backward()
            self.optimiser.step()
        self.schedule.step()

    def _compute_loss(self, features: Tensor, rows: Tensor) -> Tensor:
        labels = self.labels[rows].to(self.device)
        projections, outputs = self.head(features)
        if self.method == "gcd":
            return losses.compute_gcd_loss(outputs, labels)
        if self.method == "selex":
            rows = rows.to(self.device)
            pseudo_labels = [clusters[rows] for clusters in self.pseudo_labels]
            return losses.compute_selex_loss(outputs, features, labels, pseudo_labels, self.radii)
        loss = losses.compute_simgcd_loss(projections, outputs, labels, self.epoch)
        if self.method == "legogcd":
            loss = loss + losses.compute_legogcd_terms(outputs, labels, self.known_class_count, self.prior)
        return loss

    @torch.no_grad()
    def _extract_features(self, loader: DataLoader) -> Tensor:
        """Return the unit-length features [n, D] of each image's first view."""
        self.model.eval()
        with self._use_autocast():
            chunks = [self.encoder(views[0].to(self.device, non_blocking=True)) for views, _ in loader]
        return F.normalize(torch.cat(chunks).float(), dim=1)

    def _build_hierarchy(self) -> None:
        points = self._extract_features(self.clustering_loader)
        levels = kmeans.build_hierarchy(points, self.labels.to(self.device), self.known_class_count, self.class_count)
        self.pseudo_labels = [clusters for clusters, _ in levels]
        self.radii = [torch.cdist(centres, centres).fill_diagonal_(math.inf).amin(1) for _, centres in levels]

    @torch.no_grad()
    def _predict_clusters(self) -> None:
        features = self._extract_features(self.evaluation_loader)
        if self.has_wide_head:
            self.predictions = KMeans(self.class_count, random_state=0).fit_predict(features.cpu().numpy())
        else:
            self.predictions = self.head.last(features).argmax(1).cpu().numpy()

    def _save_checkpoint(self) -> None:
        state = {"model": self.model.state_dict()}
        if not self.has_wide_head:
            state["optimiser"] = self.optimiser.state_dict()
        with tempfile.TemporaryDirectory() as directory:
            torch.save(state, Path(directory) / "model.pt")
