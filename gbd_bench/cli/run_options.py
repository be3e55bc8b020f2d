"""The options of the commands that load a backbone or train a method."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated, Any

import typer


def _make_option(help: str, panel: str, *names: str, **arguments: Any) -> Any:
    return typer.Option(*names, help=help, rich_help_panel=panel, show_default=False, **arguments)


_BACKBONE_HELP = "A name from `list`, timm or the Hub, a file or a directory. Default: DINOv2 ViT-{}/14."
SmallBackbone = Annotated[str | None, _make_option(_BACKBONE_HELP.format("S"), "Model")]
Features = Annotated[Path | None, _make_option("Features in place of a backbone: .parquet, .npz or .h5.", "Model")]
ImageSize = Annotated[int | None, _make_option("The encoder's input size in pixels. Default: 224.", "Model")]
Assignments = Annotated[
    list[str] | None, _make_option("A setting, as lr=0.05 or scan.slots=8.", "Model", "--set", metavar="NAME=VALUE")
]
Recipe = Annotated[str | None, _make_option("`published`: the authors' settings, not the defaults.", "Training")]
Epochs = Annotated[int | None, _make_option("Default: 200. Schedules scale with it.", "Training")]
Views = Annotated[int | None, _make_option("Train from a cached bank of V views per image: far faster.", "Training")]
Device = Annotated[
    str | None, _make_option("cpu, cuda, cuda:N or mps. Default: a CUDA GPU that torch supports, else cpu.", "Hardware")
]
ExtractionPrecision = Annotated[
    str | None, _make_option("fp32 or bf16 runs the whole backbone. Default: on a CPU, truncated DINOv2.", "Hardware")
]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace a different run in the same directory.")]


@dataclass(kw_only=True)
class RunFlags:
    """The flags that `run` and `sweep` share. All but `assignments` and `config` are fields of `RunOptions`."""

    backbone: Annotated[str | None, _make_option(_BACKBONE_HELP.format("B"), "Model")] = None
    image_size: ImageSize = None
    features: Features = None
    scan_variant: Annotated[str | None, _make_option("SCAN as in the `paper` (default), or `released`.", "Model")] = (
        None
    )
    layer: Annotated[str | None, _make_option("Your layer in SCAN's place: FILE.py:Class.", "Model")] = None
    adapter: Annotated[str | None, _make_option("Train adapters: `linear` or FILE.py:Class.", "Model")] = None
    clusters: Annotated[str | None, _make_option("N or `auto`, instead of the true number of classes.", "Model")] = None
    assignments: Assignments = None
    recipe: Recipe = None
    epochs: Epochs = None
    views: Views = None
    augment: Annotated[str | None, _make_option("An augmentation or a prompt: FILE.py:Class.", "Training")] = None
    start_from: Annotated[Path | None, _make_option("Start from the weights of this finished run.", "Training")] = None
    tensorboard: Annotated[bool | None, _make_option("Also log to TensorBoard.", "Training", "--tensorboard")] = None
    predict_every: Annotated[int | None, _make_option("Also save predictions every N epochs.", "Training")] = None
    save_embeddings: Annotated[bool | None, _make_option("Save all features.", "Training", "--save-embeddings")] = None
    device: Device = None
    precision: Annotated[str | None, _make_option("fp32 or bf16. Default: bf16 on a GPU, else fp32.", "Hardware")] = (
        None
    )
    compile: Annotated[bool | None, _make_option("Use torch.compile. Default: for long GPU runs.", "Hardware")] = None
    config: Annotated[Path | None, typer.Option(help="A TOML file of options. Flags override it.")] = None

    def build_options(self, **command_flags: Any) -> dict[str, Any]:
        """Return the options of the `config` file, overridden by these flags and by `command_flags`."""
        from gbd_bench.cli.config import merge_options, parse_assignments, read_config

        flags = asdict(self) | command_flags
        config_path = flags.pop("config")
        flags["settings"] = parse_assignments(flags.pop("assignments"), "--set")
        return merge_options(read_config(config_path) if config_path else {}, flags)
