"""Find near-duplicate images, including flipped and quarter-turned ones, in O(n log n) time."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy.fft import dctn
from scipy.ndimage import gaussian_filter
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from gbd_bench.core.progress import track_progress

_MIN_CORRELATION = 0.85  # Between the signatures of near-duplicates.
_THUMBNAIL_PIXELS = 48
_FREQUENCY_COUNT = 16
_TREE_COUNT = 8
_MAX_LEAF_IMAGES = 3000

type Signatures = NDArray[np.float32]


def compute_signature(image: Image.Image) -> Signatures:
    """Return the [16,16] lowest DCT coefficients of the image's texture (difference of Gaussians), with unit norm.

    Local contrast normalisation stops structure that a whole dataset shares, such as an endoscope's black frame or a
    dark central nucleus, from outweighing the detail that distinguishes its images.
    """
    grey = np.asarray(image.convert("L").convert("F").resize((_THUMBNAIL_PIXELS,) * 2, Image.Resampling.BOX))
    detail = gaussian_filter(grey, 0.8) - gaussian_filter(grey, 2.0)
    texture = detail / (np.sqrt(gaussian_filter(detail**2, 2.0)) + 0.1)
    coefficients = dctn(texture - texture.mean(), norm="ortho")[:_FREQUENCY_COUNT, :_FREQUENCY_COUNT]
    return _normalise_in_place(coefficients.reshape(1, -1)).reshape(coefficients.shape)


def find_near_duplicates(signatures: Signatures) -> NDArray[np.int32]:
    """Return [n] group indices for [n,16,16] `signatures`: the connected components of the near-duplicate relation.

    Random projection trees partition the images by an orientation-invariant descriptor. Each image is compared with its
    nearest neighbour from another group in the same leaf. A pair that one tree separates may share a leaf of the next.
    """
    image_count = len(signatures)
    groups = np.arange(image_count, dtype=np.int32)
    signatures = _suppress_common_patterns(signatures)
    descriptors = _compute_invariant_descriptors(signatures)
    rng = np.random.default_rng(0)
    with track_progress("Comparing images", _TREE_COUNT * image_count) as advance:
        for _ in range(_TREE_COUNT):
            edges = []
            for rows in _split_into_leaves(descriptors, np.arange(image_count), rng):
                similarities = descriptors[rows] @ descriptors[rows].T
                np.putmask(similarities, groups[rows, None] == groups[rows], -np.inf)
                neighbours = rows[similarities.argmax(axis=1)]
                is_duplicate = _compute_correlations(signatures[rows], signatures[neighbours]) >= _MIN_CORRELATION
                edges.append(groups[np.stack([rows[is_duplicate], neighbours[is_duplicate]])])
                advance(len(rows))
            first, second = np.concatenate(edges, axis=1)
            graph = coo_array((np.ones(len(first), bool), (first, second)), shape=(image_count, image_count))
            groups = connected_components(graph, directed=False)[1][groups]
    return groups


def _suppress_common_patterns(signatures: Signatures) -> Signatures:
    """Partially whiten [n,16,16] `signatures`: shrink the patterns that many images share in any orientation."""
    vectors = signatures.reshape(len(signatures), -1)
    moments = vectors.T @ vectors / len(vectors)
    indices = np.arange(_FREQUENCY_COUNT**2).reshape(_FREQUENCY_COUNT, _FREQUENCY_COUNT)
    parity = (indices // _FREQUENCY_COUNT % 2 * 2 + indices % 2).ravel()
    moments *= parity[:, None] == parity  # Average over the four flips, and below over their transposes too.
    transposed = indices.T.ravel()
    eigenvalues, eigenvectors = np.linalg.eigh((moments + moments[transposed][:, transposed]) / 2)
    max_eigenvalue = 0.01 + 2 / len(vectors)  # More than ordinary texture, or one pair of duplicates, contributes.
    whitening = eigenvectors * np.sqrt(max_eigenvalue / eigenvalues.clip(min=max_eigenvalue)) @ eigenvectors.T
    return _normalise_in_place(vectors @ whitening).reshape(signatures.shape)


def _compute_correlations(first: Signatures, second: Signatures) -> NDArray[np.float32]:
    """Return [n] correlations of pairs, maximised over the eight orientations. A flip negates the odd frequencies."""
    signs = np.array([[1, 1], [1, -1]], np.float32)[:, np.arange(_FREQUENCY_COUNT) % 2]
    flips = np.einsum("ar,bc->rcab", signs, signs).reshape(_FREQUENCY_COUNT**2, 4)
    variants = (second, second.transpose(0, 2, 1))
    return np.hstack([(first * variant).reshape(len(first), -1) @ flips for variant in variants]).max(axis=1)


def _compute_invariant_descriptors(signatures: Signatures) -> NDArray[np.float32]:
    """Return [n,136] sums of the magnitudes of each coefficient and its transpose, centred and with unit norm."""
    rows, columns = np.triu_indices(_FREQUENCY_COUNT)
    sums = np.abs(signatures[:, rows, columns]) + np.abs(signatures[:, columns, rows])
    return _normalise_in_place(np.ascontiguousarray(sums - sums.mean(axis=0)))


def _normalise_in_place(rows: NDArray[np.float32]) -> NDArray[np.float32]:
    rows /= np.sqrt(np.einsum("nd,nd->n", rows, rows)).clip(min=1e-3)[:, None]
    return rows


def _split_into_leaves(descriptors: NDArray, rows: NDArray, rng: np.random.Generator) -> Iterator[NDArray[np.int64]]:
    if len(rows) <= _MAX_LEAF_IMAGES:
        yield rows
        return
    direction = rng.standard_normal(descriptors.shape[1:], dtype=np.float32)
    for half in np.array_split(rows[np.argsort(descriptors[rows] @ direction)], 2):
        yield from _split_into_leaves(descriptors, half, rng)
