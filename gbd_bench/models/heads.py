"""Define the heads, which map backbone features to the inputs of the losses. In shapes, R counts a batch's rows."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from gbd_bench.models.runtime.linear import Linear, linear

_CPU_CHUNK_ROW_COUNT = 2048  # This many rows of the wide matrix fit in a CPU's cache.


def build_projector(width: int, hidden_width: int, output_width: int) -> nn.Sequential:
    """Return the three-layer projection MLP of DINO (Caron et al., 2021)."""
    layers = Linear(width, hidden_width), Linear(hidden_width, hidden_width), Linear(hidden_width, output_width)
    for layer in layers:
        nn.init.normal_(layer.weight, std=0.02)
        nn.init.zeros_(layer.bias)
    return nn.Sequential(layers[0], nn.GELU(), layers[1], nn.GELU(), layers[2])


def _create_directions(row_count: int, width: int) -> nn.Parameter:
    """Return the weight [row_count, width] of a weight-normalised layer, whose rows are used at unit length."""
    return nn.Parameter(torch.empty(row_count, width).uniform_(-(width**-0.5), width**-0.5))


class PrototypeHead(nn.Module):
    """SimGCD's head: a projector for the contrastive losses, and a cosine classifier on the features."""

    def __init__(self, width: int, class_count: int, hidden_width: int = 2048, bottleneck_width: int = 256) -> None:
        super().__init__()
        self.mlp = build_projector(width, hidden_width, bottleneck_width)
        self.prototypes = _create_directions(class_count, width)

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Map `features` [R, D] to projections [R, bottleneck_width] and cosine logits [R, K]."""
        return self.mlp(features), self.classify(features)

    def classify(self, features: Tensor) -> Tensor:
        """Map `features` [R, D] to cosine logits [R, K]."""
        return F.normalize(features, dim=1) @ F.normalize(self.prototypes, dim=1).T


class EmbeddingHead(nn.Module):
    """CMS's head: a DINO head that maps features [R, D] to unit-length embeddings [R, D]."""

    def __init__(self, width: int, hidden_width: int = 2048, bottleneck_width: int = 256) -> None:
        super().__init__()
        self.mlp = build_projector(width, hidden_width, bottleneck_width)
        self.directions = _create_directions(width, bottleneck_width)

    def forward(self, features: Tensor) -> Tensor:
        return F.normalize(self.mlp(features) @ F.normalize(self.directions, dim=1).T, dim=1)


class WideHead(nn.Module):
    """The 65,536-wide head of GCD and SelEx, whose output z = V m is never materialised.

    The losses read z only through inner products, and z_i·z_j = m_iᵀ (VᵀV) m_j needs only a 256 x 256 Gram matrix.
    The same holds for the first p coordinates of z, with the first p rows of V.

    Each row of V receives 1 / 65,536 of the gradient, so training hardly changes VᵀV. Unless `trainable` is set,
    V keeps its random initial value and the Gram matrices are computed once.
    """

    def __init__(
        self,
        width: int,
        output_width: int = 65536,
        hidden_width: int = 2048,
        bottleneck_width: int = 256,
        trainable: bool = True,
    ) -> None:
        super().__init__()
        self.mlp = build_projector(width, hidden_width, bottleneck_width)
        directions = _create_directions(output_width, bottleneck_width)
        self.directions = directions if trainable else nn.Buffer(directions.detach(), persistent=False)
        self._gram_cache: dict[tuple[int, ...], Tensor] = {}

    def forward(self, features: Tensor, prefix_widths: Sequence[int] = ()) -> Tensor:
        """Return the inner products [1 + P, R, R] between the unit-length outputs for `features` [R, D].

        The first matrix uses all coordinates. The others use the first `prefix_widths` [P] coordinates, without
        renormalising. `prefix_widths` must be in descending order.
        """
        segment_ends = (*reversed(prefix_widths), len(self.directions))
        grams = self._gram_cache.get(segment_ends)
        if grams is None:
            grams = _SegmentGrams.apply(self.directions, segment_ends).cumsum(0).flip(0)
            if not isinstance(self.directions, nn.Parameter):
                self._gram_cache[segment_ends] = grams
        projections = F.normalize(self.mlp(features), dim=1)
        products = projections @ grams @ projections.T
        inverse_norms = products[0].diagonal().clamp_min(1e-24).rsqrt()
        return products * (inverse_norms[:, None] * inverse_norms)


def _iterate_chunks(matrix: Tensor, segment_ends: Sequence[int]) -> Iterator[tuple[int, slice, Tensor, Tensor]]:
    """Yield each chunk of `matrix` as its segment index, its row slice, its unit-length rows and their 1 / norm."""
    chunk_size = _CPU_CHUNK_ROW_COUNT if matrix.is_cpu else len(matrix)
    for segment, (segment_start, segment_end) in enumerate(pairwise((0, *segment_ends))):
        for start in range(segment_start, segment_end, chunk_size):
            rows = slice(start, min(start + chunk_size, segment_end))
            inverse_norms = matrix[rows].norm(dim=1, keepdim=True).clamp_min(1e-12).reciprocal()
            yield segment, rows, matrix[rows] * inverse_norms, inverse_norms


class _SegmentGrams(torch.autograd.Function):
    """Computes the Gram matrices UᵀU [S, M, M] of S consecutive segments U of a row-normalised matrix [N, M].

    Autograd would keep copies of the matrix, and compute two products in the backward pass where symmetry needs one.
    """

    @staticmethod
    def forward(ctx: Any, matrix: Tensor, segment_ends: Sequence[int]) -> Tensor:
        ctx.save_for_backward(matrix)
        ctx.segment_ends = segment_ends
        grams = matrix.new_zeros(len(segment_ends), matrix.shape[1], matrix.shape[1])
        for segment, _, unit_rows, _ in _iterate_chunks(matrix, segment_ends):
            grams[segment] += unit_rows.T @ unit_rows
        return grams

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor, None]:
        (matrix,) = ctx.saved_tensors
        grad_symmetric = grad_output + grad_output.mT
        grad_matrix = torch.empty_like(matrix)
        for segment, rows, unit_rows, inverse_norms in _iterate_chunks(matrix, ctx.segment_ends):
            grad_unit_rows = linear(unit_rows, grad_symmetric[segment])
            radial_component = torch.linalg.vecdot(grad_unit_rows, unit_rows)[:, None]
            grad_matrix[rows] = grad_unit_rows.addcmul_(unit_rows, radial_component, value=-1).mul_(inverse_norms)
        return grad_matrix, None
