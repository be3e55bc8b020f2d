"""A custom method: `gbd-bench run SPLIT --method examples/my_method.py:SelfTraining --out DIR`."""

from torch import nn
from torch.nn import functional as F

from gbd_bench import Batch, Context, Method, Problem, TrainingSettings


class SelfTrainingSettings(TrainingSettings):
    balance: float = 2.0  # Change it with --set balance=1.


class SelfTraining(Method):
    """Each view learns from its label, or else from the other view's sharpened prediction."""

    settings: SelfTrainingSettings

    def __init__(self, settings: SelfTrainingSettings, problem: Problem):
        super().__init__(settings, problem)
        self.classifier = nn.Linear(problem.width, problem.classes, bias=False)

    def compute_logits(self, features):
        return F.normalize(features) @ F.normalize(self.classifier.weight).T / 0.1

    def loss(self, batch: Batch):
        logits = self.compute_logits(batch.features)  # [2B, K]: the first views, then the second views.
        pseudo_labels = (2 * logits.detach()).softmax(1).roll(len(logits) // 2, 0)
        labels = F.one_hot(batch.labels.clamp(min=0), self.problem.classes)
        fit_loss = F.cross_entropy(logits, pseudo_labels.where(batch.labels[:, None] < 0, labels))
        mean_prediction = logits.softmax(1).mean(0) + 1e-8
        entropy = -(mean_prediction * mean_prediction.log()).sum()
        return {"total": fit_loss - self.settings.balance * entropy, "fit": fit_loss}

    def predict(self, ctx: Context):
        return self.compute_logits(ctx.embed()).argmax(1)
