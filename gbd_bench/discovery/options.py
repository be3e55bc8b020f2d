"""Define `DiscoveryOptions`, the validated arguments of `discover`."""

from collections.abc import Sequence
from dataclasses import dataclass

from gbd_bench.core.errors import GbdError
from gbd_bench.images.rendering import RenderingConfig
from gbd_bench.labels.options import TableOptions
from gbd_bench.runs.options import RunOptions
from gbd_bench.runs.plugins.registry import find_plugin
from gbd_bench.runs.resolve import resolve_run
from gbd_bench.training.resolved_run import ResolvedRun

MAX_COHORTS = 500


@dataclass(frozen=True, kw_only=True)
class DiscoveryOptions:
    """How a discovery run reads and clusters its images. `run` holds the options that a benchmark run also has."""

    run: RunOptions
    table: TableOptions
    rendering: RenderingConfig
    shown_columns: Sequence[str]
    thumbnail_size: int | None
    validate: bool
    align_sites: bool

    @property
    def cluster_count(self) -> int | None:
        """The number of known and novel cohorts together, or None if it is to be estimated."""
        return self.run.clusters if isinstance(self.run.clusters, int) else None

    def resolve(self) -> ResolvedRun:
        """Load the method and the backbone. Raise if the method cannot discover cohorts."""
        if not find_plugin("method", self.run.method).cls.reads_images:
            raise GbdError(f"{self.run.method} reads no image, so it finds no cohorts. Choose another --method.")
        resolved_run = resolve_run(self.run)
        if resolved_run.method_class.extra_supervision:
            raise GbdError(f"{self.run.method} needs a taxonomy, which labels lack. Choose another --method.")
        return resolved_run

    def require_valid_counts(self, image_count: int, known_class_count: int) -> None:
        """Raise unless `image_count`, `known_class_count` and `cluster_count` are compatible."""
        if image_count < 2:
            raise GbdError("Discovery needs at least two images that are readable and not rejected.")
        if known_class_count > MAX_COHORTS:
            raise GbdError(f"The labels name {known_class_count:,} classes, over the limit of {MAX_COHORTS}.")
        max_count = min(MAX_COHORTS, image_count)
        if self.cluster_count and not known_class_count <= self.cluster_count <= max_count:
            raise GbdError(
                f"--clusters counts known and novel cohorts together, and the labels name {known_class_count} classes. "
                f"Give a number from {max(known_class_count, 1)} to {max_count}, or auto."
            )
