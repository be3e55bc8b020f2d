"""Summarise the sites of a collection, and warn of those that validation does not cover."""

from dataclasses import dataclass

import pandas as pd

from gbd_bench.core.arrays import BoolArray, IntArray

_MAX_OUTLIER_FRACTION = 0.05
_MAX_LISTED_SITES = 5


@dataclass(frozen=True)
class SiteSummary:
    """The image and label counts of one site. The field names are keys of `discover --json`.

    Attributes:
        name: Its value in the `site` column, or None for a site that was inferred from the images.
        aligned: Whether most of its images were aligned with the site that has the most labels.
    """

    name: str | None
    images: int
    labels: int
    aligned: bool


def summarise_sites(names: pd.Series[str], fitted_sites: IntArray, labelled_mask: BoolArray) -> list[SiteSummary]:
    """Return the summary of each site, or an empty list if there is only one.

    Args:
        names: [n] the `site` column, with "" where it is blank.
        fitted_sites: [n] 0 for the reference site, otherwise the site as which the image was aligned.
    """
    table = pd.DataFrame({"name": names.to_numpy(), "site": fitted_sites, "labelled": labelled_mask})
    # A named site may consist of several fitted sites, but a few outliers do not divide it.
    by_name = table.groupby("name")["site"]
    fractions = table.groupby(["name", "site"])["site"].transform("size") / by_name.transform("size")
    majority_sites = by_name.transform(lambda sites: sites.mode()[0])
    table["site"] = table["site"].where((fractions > _MAX_OUTLIER_FRACTION) | (table["name"] == ""), majority_sites)
    if names[names != ""].nunique() < 2:
        table = table.assign(name="", site=fitted_sites)
    summaries = [
        SiteSummary(name or None, len(rows), int(rows["labelled"].sum()), bool(site))
        for (name, site), rows in table.groupby(["name", "site"])
        if name or site or not table["name"].any()
    ]
    return summaries if len(summaries) > 1 else []


def format_site_warnings(sites: list[SiteSummary], include_names: bool) -> list[str]:
    warnings = []
    if inferred_count := sum(site.images for site in sites if site.aligned and not site.name):
        warnings.append(
            f"{inferred_count:,} images appear to be from another site, stain or scanner, and were aligned with the "
            "rest. cohorts.csv marks them as `aligned`. If that appearance is itself the finding, use --no-sites."
        )
    unlabelled_sites = [site for site in sites if not site.labels]
    if 0 < len(unlabelled_sites) < len(sites):
        subject = "a site" if len(unlabelled_sites) == 1 else f"{len(unlabelled_sites)} sites"
        if include_names and (names := sorted({repr(site.name) for site in unlabelled_sites if site.name})):
            subject += f" ({', '.join(names[:_MAX_LISTED_SITES])}{', ...' if len(names) > _MAX_LISTED_SITES else ''})"
        warnings.append(
            f"{sum(site.images for site in unlabelled_sites):,} images are from {subject} with no labels, so the "
            "accuracy figures do not cover them. Label a few there."
        )
    return warnings
