"""Validate the outputs of plug-ins, and convert the errors that stop a run into actionable messages."""

import traceback
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from gbd_bench.core.errors import GbdError
from gbd_bench.methods.base import Prediction
from gbd_bench.training.component import Component


def require_same_shape(module: nn.Module, name: str) -> None:
    """Make `module` raise unless its output has its first input's shape. Broadcasting would hide many mismatches."""

    def check_shape(module: nn.Module, inputs: tuple[Tensor, ...], output: object) -> None:
        if not isinstance(output, Tensor) or output.shape != inputs[0].shape:
            expected, actual = list(inputs[0].shape), _describe_value(output)
            raise GbdError(f"{name} must return a tensor with its input's shape, {expected}, not {actual}.")

    module.register_forward_hook(check_shape)


def require_stateless(module: nn.Module, name: str) -> None:
    """Make `module` raise if it changes its buffers, because runs share it and no checkpoint stores it."""
    initial_buffers = [buffer.clone() for buffer in module.buffers()]

    def check_buffers(module: nn.Module, inputs: object, output: object) -> None:
        buffers = list(module.buffers())
        if len(buffers) != len(initial_buffers) or not all(map(torch.equal, buffers, initial_buffers, strict=True)):
            raise GbdError(
                f"{name} changes its buffers, so a resumed run would differ. An augmentation must be stateless: "
                "draw from torch's generator instead."
            )

    module.register_forward_hook(check_buffers)


def validate_loss_terms(loss: Any) -> dict[str, Tensor]:
    """Convert the result of a method's `loss` to scalars by name."""
    terms = loss if isinstance(loss, dict) else {"total": loss}
    if not isinstance(terms.get("total"), Tensor):
        actual = f"the keys {', '.join(map(str, loss))}" if terms is loss else _describe_value(loss)
        raise GbdError(f"`loss` must return a tensor, or a dictionary with one under `total`, not {actual}.")
    return {name: validate_scalar(value, f"The loss term {name!r}") for name, value in terms.items()}


def validate_scalar(value: Any, subject: str) -> Tensor:
    scalar = torch.as_tensor(value)
    if scalar.numel() != 1:
        raise GbdError(f"{subject} must be one number, not {_describe_value(scalar)}. Take its mean.")
    return scalar.reshape(()) if scalar.ndim else scalar


def validate_prediction(output: Any, image_count: int, hook: str = "predict") -> Prediction:
    """Convert the `output` of the method's `hook` to a `Prediction` on the host."""
    prediction = output if isinstance(output, Prediction) else Prediction(output)
    clusters = None if prediction.clusters is None else torch.as_tensor(prediction.clusters).cpu()
    if clusters is None or clusters.shape != (image_count,) or clusters.is_floating_point():
        actual = _describe_value(clusters)
        raise GbdError(f"`{hook}` must return one integer for each of the {image_count} images, not {actual}.")
    columns = {name: torch.as_tensor(values).cpu() for name, values in prediction.columns.items()}
    for name, values in columns.items():
        if name in ("id", "path", "prediction") or values.shape != (image_count,):
            raise GbdError(
                f"The column {name!r} of `{hook}` needs an unreserved name and a number for each of the "
                f"{image_count} images. It is {_describe_value(values)}."
            )
    embedding = None if prediction.embedding is None else torch.as_tensor(prediction.embedding).cpu()
    if embedding is not None and embedding.shape[:-1] != (image_count,):
        raise GbdError(f"The embedding of `{hook}` must be [{image_count}, D], not {_describe_value(embedding)}.")
    return Prediction(clusters, columns, embedding)


def validate_batch_rows(output: Any, shape: torch.Size, image_count: int) -> Tensor:
    """Convert the `output` of a method's `sample_batches` to rows of `shape` [steps, B] on the host."""
    rows = torch.as_tensor(output).cpu()
    if rows.shape not in (shape, (shape.numel(),)) or rows.is_floating_point() or rows.dtype == torch.bool:
        expected = f"integers of shape {list(shape)} or [{shape.numel()}]"
        raise GbdError(f"`sample_batches` must return {expected}, not {_describe_value(rows)}.")
    if rows.min() < 0 or rows.max() >= image_count:
        actual = f"{int(rows.min())} to {int(rows.max())}"
        raise GbdError(f"`sample_batches` must return rows from 0 to {image_count - 1}, not from {actual}.")
    return rows.long().reshape(shape)


def require_finite(features: Tensor) -> Tensor:
    """Return `features` if they are finite. An argmax would silently put non-finite ones into one cluster."""
    if not features.isfinite().all():
        raise GbdError("The features are not finite. Check the --backbone, or try a lower --set lr=0.01.")
    return features


def explain_error(error: Exception, plugins: Sequence[Component]) -> Exception:
    """Wrap `error` in a `GbdError` if the user can fix it: out of memory, or an exception in a run with `plugins`."""
    if isinstance(error, torch.OutOfMemoryError | MemoryError) or "can't allocate memory" in str(error):
        message = (
            "Out of memory. Use a smaller batch (--set batch_size=64), fewer trained blocks (--set blocks=1) "
            "or a smaller --backbone."
        )
    elif plugins and not isinstance(error, GbdError | OSError):
        plugin_paths = {str(file.path) for plugin in plugins for file in plugin.files.values()}
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename in plugin_paths]
        locations = "".join(f"\n  {frame.filename}, line {frame.lineno}: {frame.line}" for frame in frames[-3:])
        names = ", ".join(plugin.name for plugin in plugins)
        message = f"The run with {names} failed. {type(error).__name__}: {error}{locations}"
    else:
        return error
    wrapped_error = GbdError(message)
    wrapped_error.__cause__ = error
    return wrapped_error


def _describe_value(value: object) -> str:
    if isinstance(value, Tensor):
        return f"{value.dtype} of shape {list(value.shape)}"
    return "None" if value is None else f"a {type(value).__name__}"
