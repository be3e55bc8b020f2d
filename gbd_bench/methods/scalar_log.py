"""Define `ScalarLog`, which collects the values that a method passes to `Method.log`."""

from collections import defaultdict

import torch
from torch import Tensor

from gbd_bench.core.errors import GbdError

_RESERVED_NAMES = ("epoch", "seconds", "total")


class ScalarLog:
    """Scalars by name. They stay on their device until `pop_means`, so that logging does not stall a GPU."""

    def __init__(self) -> None:
        self._values: dict[str, list[Tensor]] = defaultdict(list)

    def add_value(self, name: str, value: Tensor | float) -> None:
        if name in _RESERVED_NAMES:
            raise GbdError(f"`log` cannot use the name {name!r}, which the training loop logs. Choose another.")
        try:
            self._values[name].append(torch.as_tensor(value, dtype=torch.float64).detach().reshape(()).clone())
        except TypeError, ValueError, RuntimeError:
            actual = f"shape {list(value.shape)}" if hasattr(value, "shape") else f"a {type(value).__name__}"
            raise GbdError(f"The value of {name!r} in `log` must be one number, not {actual}.") from None

    def pop_means(self) -> dict[str, float]:
        """Return each name's mean since the previous call."""
        values_by_name, self._values = self._values, defaultdict(list)
        return {name: float(sum(values) / len(values)) for name, values in values_by_name.items() if values}
