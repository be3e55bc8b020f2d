"""LAGCD (Ye et al., 2026): SimGCD with linear adapters in a frozen backbone, and distribution alignment."""

from pydantic import Field

from gbd_bench.methods.simgcd import SimGCD, SimGCDSettings


class LAGCDSettings(SimGCDSettings):
    """The defaults of the authors' code, with adapters and alignment enabled. They released no run script."""

    blocks: int = Field(default=0, ge=0)
    adapters: int = Field(default=12, ge=0)
    alignment: bool = True
    entropy_weight: float = Field(default=2.0, ge=0)


class LAGCD(SimGCD):
    """Adapters and alignment are settings of other methods too, so only the defaults differ from SimGCD."""

    settings: LAGCDSettings
