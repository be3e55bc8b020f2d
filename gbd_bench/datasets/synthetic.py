"""Generate a long-tailed dataset of synthetic cells that resemble a stained blood film."""

import io
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy import ndimage

from gbd_bench.core.atomic import write_file

IMAGE_SIZE = 224
CLASS_SIZE_RATIO = 0.76  # Of each class to the previous one.

type Field = NDArray[np.floating]
type Colour = tuple[int, int, int]
_Y, _X = (np.indices((IMAGE_SIZE, IMAGE_SIZE), dtype=np.float32) - IMAGE_SIZE / 2).astype(np.float32)


@dataclass(frozen=True)
class CellType:
    """The appearance of one class. Lengths are in pixels.

    Attributes:
        lobe_count: The number of nuclear lobes. They lie on an arc of radius `arc` that spans `span` radians.
        granules: The fraction of the cytoplasm covered by spots of `granule_colour`, each roughly `grain` wide.
        ruffle: The relative amplitude of the outline's deviation from a circle.
    """

    name: str
    parent: str
    normal: bool
    radius: float
    cytoplasm: Colour
    lobe_count: int
    lobe_radius: float
    nucleus: Colour = (88, 40, 130)
    arc: float = 0
    span: float = 0
    granules: float = 0
    granule_colour: Colour = (0, 0, 0)
    grain: float = 1
    ruffle: float = 0.03


CELL_TYPES = (
    CellType("lobed", "granular", True, 52, (226, 192, 212), 4, 13, arc=25, span=4.0,
         granules=0.25, granule_colour=(190, 140, 186), grain=0.7),
    CellType("small_round", "clear", True, 36, (168, 176, 224), 1, 29, nucleus=(70, 30, 120)),
    CellType("red_grained", "granular", True, 54, (230, 178, 190), 2, 18, arc=22, span=2.3,
         granules=0.5, granule_colour=(208, 96, 104), grain=1.4),
    CellType("kidney", "clear", True, 66, (188, 186, 214), 6, 22, nucleus=(124, 78, 158), arc=22, span=2.8,
         granules=0.03, granule_colour=(238, 230, 238), grain=2.2, ruffle=0.07),
    CellType("dark_grained", "granular", True, 47, (196, 156, 204), 2, 20, arc=13, span=2.6,
         granules=0.42, granule_colour=(54, 22, 92), grain=1.7),
    CellType("giant", "atypical", False, 76, (120, 132, 206), 1, 59, nucleus=(136, 72, 166)),
    CellType("ruffled", "atypical", False, 50, (176, 186, 220), 1, 28, nucleus=(104, 56, 146), ruffle=0.2),
    CellType("foamy", "atypical", False, 62, (104, 112, 196), 1, 24, arc=26,
         granules=0.27, granule_colour=(240, 234, 242), grain=3.2),
)  # fmt: skip
CLASS_TABLE = "class,parent,normal\n" + "".join(f"{cell.name},{cell.parent},{cell.normal:d}\n" for cell in CELL_TYPES)
_GENERATED_PATH = re.compile(rf"({'|'.join(cell.name for cell in CELL_TYPES)})/cell_\d{{5,6}}\.jpg")


def compute_class_sizes(size: int) -> list[int]:
    """Return geometrically decreasing class sizes of at least 2, which sum to roughly `size`."""
    weights = CLASS_SIZE_RATIO ** np.arange(len(CELL_TYPES))
    return [max(2, round(size * weight)) for weight in weights / weights.sum()]


def generate_dataset(directory: str | Path, size: int = 160, seed: int = 0) -> tuple[Path, Path]:
    """Write roughly `size` cells. Return the image directory and the table for `prepare --classes`."""
    images, classes = Path(directory) / "images", Path(directory) / "classes.csv"
    for class_index, (cell, count) in enumerate(zip(CELL_TYPES, compute_class_sizes(size), strict=True)):
        for index in range(count):
            buffer = io.BytesIO()
            draw_cell(cell, np.random.default_rng([seed, class_index, index])).save(buffer, "JPEG", quality=92)
            write_file(images / cell.name / f"cell_{class_index}{index:04d}.jpg", buffer.getvalue())
    write_file(classes, CLASS_TABLE)
    return images, classes


def is_generated_path(path: str) -> bool:
    """Return whether `generate_dataset` writes an image to `path`, relative to its image directory."""
    return bool(_GENERATED_PATH.fullmatch(path))


def draw_cell(cell: CellType, rng: np.random.Generator) -> Image.Image:
    """Draw one cell among red cells, with a random stain and focus."""
    canvas = np.full((IMAGE_SIZE, IMAGE_SIZE, 3), (246, 228, 214), dtype=np.float32)
    scale, centre = rng.normal(1, 0.06), rng.normal(0, 5, 2)
    _draw_red_cells(canvas, centre, cell.radius * scale, rng)

    distance = _compute_distance(centre, cell.radius * scale, cell.ruffle, rng)
    body = _smooth_step(distance)
    shade = 0.03 * _sample_noise(3, rng) - 0.1 * np.exp(-np.abs(distance) / 5)
    _blend_colour(canvas, body, cell.cytoplasm, shade)

    angles = rng.uniform(0, 2 * np.pi) + np.linspace(0, cell.span * rng.normal(1, 0.1), cell.lobe_count)
    nucleus_centre = centre + rng.normal(0, 2, 2)
    positions = nucleus_centre + cell.arc * scale * np.stack([np.cos(angles), np.sin(angles)], axis=1)
    lobes = [_compute_distance(point, cell.lobe_radius * scale * rng.normal(1, 0.07), 0.07, rng) for point in positions]
    nucleus = _smooth_step(ndimage.gaussian_filter(np.max(lobes, axis=0), 2) + 1.5) * body
    _blend_colour(canvas, nucleus, cell.nucleus, shade=0.11 * _sample_noise(2.2, rng) + 0.05 * _sample_noise(0.9, rng))

    if cell.granules:
        grain = _sample_noise(cell.grain, rng)
        spots = _smooth_step(3 * (grain - np.quantile(grain, 1 - cell.granules * rng.uniform(0.7, 1.2))))
        _blend_colour(canvas, 0.9 * spots * _smooth_step(distance - 2) * (1 - 0.8 * nucleus), cell.granule_colour)

    stained = 255 * (canvas.clip(1, 255) / 255) ** (rng.normal(1, 0.07) * rng.normal(1, 0.025, 3))
    focus = rng.uniform(0.5, 1.0)
    photograph = ndimage.gaussian_filter(stained, (focus, focus, 0)) + rng.normal(0, 1.5, stained.shape)
    return Image.fromarray(photograph.clip(0, 255).astype(np.uint8))


def _draw_red_cells(canvas: Field, centre: NDArray, clearance: float, rng: np.random.Generator) -> None:
    """Scatter pale-centred discs that barely touch each other or the central cell."""
    positions: list[NDArray] = []
    for position in rng.uniform(-0.56 * IMAGE_SIZE, 0.56 * IMAGE_SIZE, (rng.integers(15, 45), 2)):
        overlaps = any(np.hypot(*(position - other)) < 46 for other in positions)
        if not overlaps and np.hypot(*(position - centre)) > clearance + 20:
            positions.append(position)
            distance = _compute_distance(position, rng.normal(25, 1.5), 0.04, rng)
            pallor = rng.uniform(0.4, 0.75) * _smooth_step((distance - 15) / 4)
            _blend_colour(canvas, _smooth_step(distance) * (1 - pallor), (208, 156, 160))


def _compute_distance(centre: NDArray, radius: float, ruffle: float, rng: np.random.Generator) -> Field:
    """Return the [H,W] signed distance to a perturbed circle, positive inside it."""
    x, y = _X - float(centre[0]), _Y - float(centre[1])
    angles = np.linspace(-np.pi, np.pi, 257)
    frequencies = np.arange(2, 4 + round(70 * ruffle))[:, None]
    phases = rng.uniform(0, 2 * np.pi, frequencies.shape)
    outline = np.cos(frequencies * angles + phases).sum(axis=0) / len(frequencies) ** 0.7
    radii = (radius * (1 + ruffle * outline)).astype(np.float32)
    return radii[((np.arctan2(y, x) / np.pi + 1) * 128).astype(np.intp)] - np.sqrt(x * x + y * y)


def _smooth_step(distance: Field) -> Field:
    return 0.5 + 0.5 * np.tanh(distance)


def _sample_noise(width: float, rng: np.random.Generator) -> Field:
    """Return [H,W] Gaussian-filtered noise of unit variance, with features roughly `width` pixels wide."""
    field = ndimage.gaussian_filter(rng.standard_normal((IMAGE_SIZE, IMAGE_SIZE), dtype=np.float32), width)
    return field / field.std()


def _blend_colour(canvas: Field, alpha: Field, colour: Colour, shade: Field | None = None) -> None:
    tone = np.array(colour, np.float32) * (1 if shade is None else 1 + shade[..., None])
    canvas += alpha[..., None] * (tone - canvas)
