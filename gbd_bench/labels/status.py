"""Define `Status`, the review status of an image."""

from enum import IntEnum


class Status(IntEnum):
    """The review status of an image. The review page stores the values, and tables store `text`."""

    UNREVIEWED = 0
    GROUPED = 1  # Labelled together with a whole cohort: a decision to preserve, but no evidence of accuracy.
    LABELLED = 2
    REJECTED = 3

    @property
    def text(self) -> str:
        return self.name.lower()

    @classmethod
    def get_names(cls) -> dict[int, str]:
        return {status: status.text for status in cls}

    def format_decision(self, label: str) -> str:
        """Describe `label` with this status in a message: `'oak'`, `'oak', grouped` or `rejected`."""
        if not label:
            return self.text
        return f"{label!r}, {self.text}" if self is Status.GROUPED else repr(label)
