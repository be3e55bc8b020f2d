"""Define `ValidationReport` and its parts. Their field names are keys of `discover --json`."""

from dataclasses import dataclass, field

from gbd_bench.discovery.validation.sites import SiteSummary, format_site_warnings


@dataclass(frozen=True)
class ClassValidation:
    """The label count of one known class, and its percentages, which are None if it has too few labels for a trial."""

    name: str
    labels: int
    recall: float | None
    rediscovered: float | None


@dataclass(frozen=True)
class RareClassValidation:
    """The results for several known `classes`, each in turn reduced to a few unlabelled `images` `among` others.

    Attributes:
        own_cohort: The number of those classes that formed a novel cohort. None unless the method is Scout.
        until_first: The geometric mean of the rank at which a search reached the class.
        found: The recall of that search within `looked_at` images, in percent.
    """

    classes: int
    images: int
    among: int
    own_cohort: int | None
    until_first: int
    looked_at: int
    found: float

    def __str__(self) -> str:
        outcome = "was hidden in" if self.own_cohort is None else f"formed a separate cohort in {self.own_cohort} of"
        trials = "1 trial" if self.classes == 1 else f"{self.classes} trials"
        return (
            f"A class of {self.images} images among {self.among:,} {outcome} {trials}. Search reached it at image "
            f"{self.until_first}, and found {self.found:.0f}% of it within {self.looked_at} images."
        )


@dataclass(frozen=True)
class NovelCount:
    """An `estimate` of the number of novel classes, and the range `fewest` to `most` that fits nearly as well.

    `candidates` is the number of further groups that a count of `most` would add.
    """

    estimate: int
    fewest: int
    most: int
    candidates: int

    def __str__(self) -> str:
        if self.fewest < self.most:
            text = f"The number of novel classes is uncertain: {self.fewest} to {self.most} fit the images."
        else:
            text = f"The images suggest {self.estimate} novel {'class' if self.estimate == 1 else 'classes'}."
        if self.candidates:
            groups = "1 candidate group" if self.candidates == 1 else f"{self.candidates} candidate groups"
            text += f" Look at the {groups} too, in the report and in the `candidate` column of cohorts.csv."
        return f"{text} A class of a few images may have no cohort: `search` looks for those."


@dataclass(frozen=True)
class ValidationReport:
    """The cross-validation results of a discovery run, in percent. A result is None if the labels allowed no trial.

    Attributes:
        tried: False if validation was switched off.
        held_out: The number of labels that were hidden, one fold at a time, while their class retained others.
        accuracy: The share of those that were assigned to their class. `balanced` is the mean over classes.
        rediscovery: The mean share of an entirely hidden class that formed one separate novel cohort.
        by_patient: Whether each patient's labels were hidden together.
        rare: The results for a class of five to ten images, which `rediscovery` does not cover.
        sites: Empty unless there are several. The results do not cover a site without labels.
        count: The uncertainty of the number of novel cohorts. None unless Scout estimated it.
        collapse: The signs that another method's features or clusters collapsed.
    """

    tried: bool = True
    held_out: int = 0
    accuracy: float | None = None
    balanced: float | None = None
    rediscovery: float | None = None
    by_patient: bool = False
    classes: list[ClassValidation] = field(default_factory=list)
    rare: RareClassValidation | None = None
    sites: list[SiteSummary] = field(default_factory=list)
    count: NovelCount | None = None
    collapse: list[str] = field(default_factory=list)

    def format_warnings(self, named: bool = True) -> list[str]:
        """Return the warnings on collapse and on sites. They contain site names only if `named`."""
        collapse_warnings = [f"{' '.join(self.collapse)} Do not rely on these cohorts."] if self.collapse else []
        return collapse_warnings + format_site_warnings(self.sites, named)
