"""The baseline that discovers nothing: a linear classifier of the known classes on frozen features."""

from pathlib import Path

import torch
from pydantic import Field
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from sklearn.linear_model import LogisticRegression
from torch import Tensor

from gbd_bench.core.atomic import write_file
from gbd_bench.core.errors import GbdError
from gbd_bench.core.settings import Settings
from gbd_bench.core.task import UNLABELLED
from gbd_bench.methods.base import Context, Method, Problem

MODEL_FILE = "known_only.safetensors"
_MAX_ITERATIONS = 1000


class KnownOnlySettings(Settings):
    """`penalty` weights the L2 term against the summed loss, on features standardised to a mean squared norm of 1."""

    penalty: float = Field(default=0.01, gt=0)


class KnownOnly(Method):
    """Multinomial logistic regression, fitted to the labelled images alone."""

    settings: KnownOnlySettings
    estimates_classes = True  # It ignores the class count, so `--clusters auto` need not estimate one.
    discovers_classes = False
    weights: Tensor  # [D, known classes]
    bias: Tensor

    def __init__(self, settings: KnownOnlySettings, problem: Problem) -> None:
        super().__init__(settings, problem)
        if not problem.known_classes:
            raise GbdError("known_only classifies the known classes, and no image is labelled. Use another --method.")

    def predict(self, ctx: Context) -> Tensor:
        labelled_mask = ctx.labels != UNLABELLED
        self._fit_classifier(ctx.embed()[labelled_mask].cpu().double(), ctx.labels[labelled_mask].cpu())
        return self._compute_logits(ctx).argmax(1)

    def assign(self, ctx: Context) -> Tensor:
        return self._compute_logits(ctx).argmax(1)

    def score_novelty(self, ctx: Context) -> Tensor:
        """Return the probability mass outside the predicted class (Hendrycks and Gimpel, 2017)."""
        return self._compute_logits(ctx).softmax(1).sort(1).values[:, :-1].sum(1)

    def save(self, folder: Path) -> None:
        write_file(folder / MODEL_FILE, save({"weights": self.weights.contiguous(), "bias": self.bias}))

    def load(self, folder: Path) -> None:
        try:
            tensors = load_file(folder / MODEL_FILE)
            self.weights, self.bias = tensors["weights"], tensors["bias"]
        except (OSError, SafetensorError, KeyError) as error:
            raise GbdError(f"{folder / MODEL_FILE} is not a readable classifier ({error}). Repeat the run.") from error

    def _compute_logits(self, ctx: Context) -> Tensor:
        return ctx.embed().cpu().double() @ self.weights + self.bias

    def _fit_classifier(self, features: Tensor, labels: Tensor) -> None:
        """Set `weights` and `bias`, which include the standardisation, from the labelled `features` [n, D]."""
        mean, std = features.mean(0), features.std(0, correction=0)
        # The floor keeps a feature that is constant among the labelled images from dominating in the others.
        scale = (std + 0.01 * std.mean()).clamp_min(1e-12) * len(mean) ** 0.5
        self.weights = features.new_zeros(len(mean), self.problem.known_classes)
        self.bias = features.new_full((self.problem.known_classes,), -torch.inf)
        classes = labels.unique()
        self.bias[classes] = 0.0
        if len(classes) > 1:
            model = LogisticRegression(alpha=self.settings.penalty, max_iter=_MAX_ITERATIONS)
            model.fit(((features - mean) / scale).numpy(), labels.numpy())
            classes = classes[-len(model.coef_) :]  # A binary model has only the second class's logit.
            self.weights[:, classes] = (torch.from_numpy(model.coef_) / scale).T
            self.bias[classes] = torch.from_numpy(model.intercept_) - mean @ self.weights[:, classes]
