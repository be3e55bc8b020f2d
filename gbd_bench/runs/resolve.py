"""Resolve a run's options to its components, its `ResolvedRun` and its `RunSpec`, before any work starts."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_type_hints

from pydantic import BaseModel, ValidationError

from gbd_bench.core.errors import GbdError, make_unknown_name_error, make_validation_error
from gbd_bench.core.logging import logger
from gbd_bench.core.settings import Settings, get_published_values
from gbd_bench.core.task import Task
from gbd_bench.datasets.manifest import load_manifest
from gbd_bench.datasets.precomputed_features import load_features
from gbd_bench.methods.registry import TITLES
from gbd_bench.models.loading.names import get_public_name
from gbd_bench.runs.options import FLAGS, IMAGE_OPTIONS, TRAINING_OPTIONS, RunOptions
from gbd_bench.runs.plugins.digests import LIBRARY_SOURCE_KEY, digest_library
from gbd_bench.runs.plugins.registry import find_plugin
from gbd_bench.runs.result import SPLIT_FILE, read_result
from gbd_bench.runs.spec import BENCHMARK_BACKBONE, DEFAULT_IMAGE_SIZE, SMALL_BACKBONE, Conditions, RunSpec, digest_json
from gbd_bench.splits.split import Split, read_split
from gbd_bench.training import CHECKPOINT_FILE
from gbd_bench.training.callbacks import Callback, TensorBoardCallback
from gbd_bench.training.component import Component

if TYPE_CHECKING:  # Modules that need torch are imported lazily, because a method that reads no image does not need it.
    from torch import Tensor

    from gbd_bench.training.resolved_run import ResolvedRun

_ALL_BLOCKS = 1000  # As `adapters`, this is clamped to the backbone's depth.
_MAX_DISPLAY_NAME_LENGTH = 100
_ROLE_BY_PREFIX = {"": "method", "scan.": "layer", "layer.": "layer", "adapter.": "adapter", "augment.": "augment"}


def resolve_components(options: RunOptions) -> dict[str, Component]:
    """Load the classes, by role, and validate every setting. This needs no weights, so it fails fast."""
    settings_by_role = _group_settings_by_role(options)
    components = _find_components(options)
    _require_compatible_options(options, components["method"])
    if options.adapter:
        settings_by_role["method"] = {"blocks": 0, "adapters": _ALL_BLOCKS} | settings_by_role["method"]
    get_display_names(components)
    for role, component in components.items():
        components[role] = _apply_settings(component, _get_recipe_settings(component, options) | settings_by_role[role])
    if "adapter" in components and options.views:
        raise GbdError("Adapters change the blocks whose output a view bank caches. Drop --views.")
    for role, settings in settings_by_role.items():
        if settings and role not in components:
            flag = "--scan or --layer" if role == "layer" else FLAGS[role]
            raise GbdError(f"The {role} setting {next(iter(settings))!r} has no effect without {flag}.")
    return components


def resolve_run(options: RunOptions, components: dict[str, Component] | None = None) -> ResolvedRun:
    """Choose the hardware and load the weights. Pass `components` if `resolve_components` has already been called."""
    from gbd_bench.features.rotations import get_rotation_count
    from gbd_bench.methods.base import REFERENCE_EPOCHS
    from gbd_bench.models.backbones.precomputed import PrecomputedBackbone
    from gbd_bench.models.loading.loader import Backbone, load_backbone
    from gbd_bench.models.runtime.device import choose_hardware
    from gbd_bench.training.resolved_run import ResolvedRun

    components = components or resolve_components(options)
    hardware = choose_hardware(options.device, options.precision)
    if options.views and options.augment:
        logger.warning("The view bank is off: it would bypass the augmentation.")
    epochs = (options.epochs or REFERENCE_EPOCHS) if _is_trainable(components["method"]) else 0
    callbacks: tuple[Callback, ...] = (TensorBoardCallback(epochs),) if options.tensorboard else ()
    if options.features:
        if get_rotation_count(components["method"].settings) > 1:
            raise GbdError("With --features there are no images to rotate. Drop --set turns.")
        table = load_features(options.features)
        backbone: Backbone = PrecomputedBackbone(table.width, table.digest)
    else:
        backbone = load_backbone(options.backbone, hardware.device, options.image_size)
    resolved_run = ResolvedRun(
        components,
        backbone,
        hardware,
        epochs=epochs,
        initial_weights=_read_initial_weights(options.start_from, backbone.digest) if options.start_from else None,
        callbacks=callbacks + options.callbacks,
        views=None if options.augment else options.views,
        **options.model_dump(include={"seed", "clusters", "compile", "predict_every", "save_embeddings"}),
    )
    if resolved_run.is_trainable:
        backbone.require_blocks(resolved_run.training_settings.blocks, "layer" in components)
    return resolved_run


def build_run_spec(
    options: RunOptions, components: dict[str, Component], task: Task, resolved_run: ResolvedRun | None
) -> RunSpec:
    """Specify the run on `task`. `resolved_run` is None for a method that reads no image."""
    hierarchy_text = task.hierarchy.serialise() if task.hierarchy else "None"
    sources = {role: component.source_digest for role, component in components.items() if component.source_digest}
    fields: dict[str, Any] = {
        **{role: component.name for role, component in components.items() if role != "adapter" or options.adapter},
        "task": digest_json([list(task.content_hashes), task.labels.tolist(), task.class_count, hierarchy_text]),
        "seed": options.seed,
        "clusters": 1,
        "sources": sources | {LIBRARY_SOURCE_KEY: digest_library(components.values())},
        "settings": {
            role: {"name": component.name, "source": sources.get(role), **component.settings.model_dump(mode="json")}
            for role, component in components.items()
        },
    }
    if resolved_run:
        backbone = resolved_run.backbone
        fields |= {
            "backbone": get_public_name(options.backbone),  # Results are published, so they contain no local path.
            "weights": backbone.digest,
            "image_size": None if backbone.image_size == DEFAULT_IMAGE_SIZE else backbone.image_size,
            "precision": resolved_run.hardware.precision,
            "epochs": resolved_run.epochs,
            "views": resolved_run.views,
            "predict_every": resolved_run.predict_every,
            "clusters": task.class_count or task.known_class_count,
            "clusters_from": "estimate" if resolved_run.clusters else "split",
            "extra_supervision": resolved_run.method_class.extra_supervision,
            "recipe": options.recipe if resolved_run.is_trainable else "default",
            "overrides": _find_overrides(resolved_run, options),
        }
        if isinstance(resolved_run.clusters, int):
            fields |= {"clusters": resolved_run.clusters, "clusters_from": "user"}
        if options.features:
            fields |= {"features": backbone.digest, "backbone": None, "weights": None}
    if options.start_from:
        previous = read_result(options.start_from)
        fields |= {"start_from": Conditions(**previous.get_conditions()).label, "start": previous.identity}
        # A run on another task saw labels that are hidden from this one.
        fields["extra_supervision"] |= previous.extra_supervision or previous.task != fields["task"]
    return RunSpec(**fields)


def attach_features(task: Task, split: Split, features: str | None, ids: list[str]) -> Task:
    """Return `task`, whose images are `ids`, with its rows of the precomputed table `features`, if there is one."""
    if not features:
        return task
    table = load_features(features)
    if split.test_ids and table.features.key is None:
        raise GbdError(
            f"{split.name} has test images, so the row order of an array without ids is ambiguous. Give --features "
            "a DataFrame or a file with `id` or `path`, and `features`, for the training and the test images."
        )
    return replace(task, features=table.select_by_id(load_manifest(split.dataset), ids))


def require_unseen_test_images(split: Split, start_from: Path | None) -> None:
    """Raise unless the run in `start_from` held out every test image of `split`.

    That run passed the same check, so by induction no run in its chain trained on one of them.
    """
    if not (start_from and split.test_ids):
        return
    record, split_path = read_result(start_from).split, start_from / SPLIT_FILE
    unverified_ids = set(split.test_ids)
    if record.dataset == split.dataset and split_path.is_file():  # Only a frozen split has no file, and no test part.
        source_split = read_split(split_path)
        if source_split.identity == record.identity:
            unverified_ids -= set(source_split.test_ids)
    if unverified_ids:
        raise GbdError(
            f"{len(unverified_ids):,} of the {len(split.test_ids):,} test images of {split.name} are not in the test "
            f"part of the run in {start_from}, so it or a run that it started from may have trained on them. "
            "Give --start-from a run on a split with the same test part."
        )


def get_display_names(components: dict[str, Component]) -> dict[str, str]:
    """Return the `display_name` of each class that defines one itself, by role. Raise if one is invalid."""
    names = {}
    for role, component in components.items():
        if (name := vars(component.cls).get("display_name")) is None:
            continue
        subject = f"The `display_name` of {component.name}"
        if not (isinstance(name, str) and name.isprintable() and 0 < len(name.strip()) <= _MAX_DISPLAY_NAME_LENGTH):
            raise GbdError(f"{subject} must be one line of 1 to {_MAX_DISPLAY_NAME_LENGTH} characters, not {name!r}.")
        if name.strip().casefold() in {title.casefold() for title in (*TITLES, *TITLES.values(), "scan", "linear")}:
            raise GbdError(f"{subject}, {name!r}, is the name of a built-in class. Choose another.")
        names[role] = name.strip()
    return names


def get_setting_names(options: RunOptions) -> set[str]:
    """Return the names that `--set` accepts with `options`."""
    return {
        prefix + name
        for role, component in _find_components(options).items()
        for prefix in _ROLE_BY_PREFIX
        if _ROLE_BY_PREFIX[prefix] == role
        for name in _get_settings_class(component).model_fields
    }


def drop_unsupported_options(options: RunOptions) -> RunOptions:
    """Reset the options and settings that the method does not support, for a sweep over different methods."""
    defaults = {name: getattr(RunOptions(), name) for name in _list_unsupported_options(_find_method(options))}
    options = options.model_copy(update=defaults)
    setting_names = get_setting_names(options)
    settings = {name: value for name, value in options.settings.items() if name in setting_names}
    views = None if "adapter" in _find_components(options) else options.views
    options = options.model_copy(update={"settings": settings, "views": views})
    resolve_components(options)
    return options


def _require_compatible_options(options: RunOptions, method: Component) -> None:
    if flags := [FLAGS.get(name, name) for name in _list_unsupported_options(method) if getattr(options, name)]:
        raise GbdError(
            f"{method.name} trains nothing, so it does not support {', '.join(flags)}. "
            "Drop that, or choose a method that trains, such as --method simgcd."
        )
    if options.features and _is_trainable(method):
        raise GbdError(
            f"{method.name} trains a backbone's blocks, so it cannot use --features. "
            "Choose --method scout or kmeans, or give a --backbone."
        )
    if options.features and (options.image_size or options.backbone not in (BENCHMARK_BACKBONE, SMALL_BACKBONE)):
        raise GbdError("--features replaces the backbone. Drop --backbone and --image-size.")
    if options.layer and (options.scan or options.scan_variant):
        raise GbdError("--layer replaces SCAN, so it cannot be combined with --scan.")


def _read_initial_weights(run_directory: Path, backbone_digest: str) -> dict[str, Tensor]:
    """Return the checkpoint's tensors of the run that `--start-from` names, which must have the same backbone."""
    from gbd_bench.training.checkpoint import read_checkpoint

    result, checkpoint = read_result(run_directory), read_checkpoint(run_directory)
    if checkpoint is None or checkpoint.identity != result.identity:
        raise GbdError(f"{run_directory} holds no {CHECKPOINT_FILE} of its run. Give --start-from a run that trained.")
    if result.weights != backbone_digest:
        raise GbdError(
            f"The run in {run_directory} had another backbone or image size: {result.backbone} at "
            f"{result.image_size or DEFAULT_IMAGE_SIZE} px. Give this run the same."
        )
    return checkpoint.tensors


def _get_recipe_settings(component: Component, options: RunOptions) -> dict[str, Any]:
    """Return the values that `options.recipe` substitutes for the defaults of `component`."""
    return get_published_values(_get_settings_class(component)) if options.recipe == "published" else {}


def _find_overrides(resolved_run: ResolvedRun, options: RunOptions) -> dict[str, Any]:
    """Return the settings that differ from `options.recipe`, by their `--set` names."""
    overrides: dict[str, Any] = {}
    for role, component in resolved_run.components.items():
        is_scan = role == "layer" and not component.source_digest
        prefix = "scan." if is_scan else f"{role}.".removeprefix("method.")
        baseline = _get_recipe_settings(component, options)
        values = component.settings.model_dump(mode="json", exclude_defaults=True)
        values |= component.settings.model_dump(mode="json", include=set(baseline))
        overrides |= {prefix + name: value for name, value in values.items() if (name, value) not in baseline.items()}
    if "adapters" in overrides:
        overrides["adapters"] = resolved_run.adapter_count
    return overrides


def _get_settings_class(component: Component) -> type[BaseModel]:
    try:
        settings_class = get_type_hints(component.cls).get("settings", Settings)
    except NameError as error:
        raise GbdError(f"An annotation of {component.name} cannot be read: {error}.") from None
    if not (isinstance(settings_class, type) and issubclass(settings_class, BaseModel)):
        raise GbdError(f"{component.name} must annotate `settings` with a subclass of gbd_bench.Settings.")
    return settings_class


def _is_trainable(method: Component) -> bool:
    from gbd_bench.methods.base import TrainingSettings

    return issubclass(_get_settings_class(method), TrainingSettings)


def _list_unsupported_options(method: Component) -> tuple[str, ...]:
    if not method.cls.reads_images:
        return TRAINING_OPTIONS + IMAGE_OPTIONS
    return () if _is_trainable(method) else TRAINING_OPTIONS


def _find_method(options: RunOptions) -> Component:
    """Find `options.method` and, if it is a plug-in, check that it implements the required hooks."""
    method = find_plugin("method", options.method)
    if method.source_digest is None:
        return method
    from gbd_bench.methods.base import Method

    if not issubclass(method.cls, Method):
        raise GbdError(f"{method.name} must be a subclass of gbd_bench.Method.")
    if method.cls.loss is not Method.loss and not _is_trainable(method):
        hint = "Annotate `settings: TrainingSettings` on the class, or a subclass of that."
        raise GbdError(f"{method.name} has a `loss`, but would not train. {hint}")
    for hook in ("loss", "predict") if _is_trainable(method) else ("predict",):
        if getattr(method.cls, hook) is getattr(Method, hook):
            raise GbdError(f"{method.name} must define `{hook}`.")
    return method


def _find_components(options: RunOptions) -> dict[str, Component]:
    """Return the components by role, without their settings."""
    method = _find_method(options)
    default_count = getattr(_get_settings_class(method).model_fields.get("adapters"), "default", None)
    has_adapters = default_count is not None and options.settings.get("adapters", options.adapter or default_count)
    adapter = (options.adapter or "linear") if has_adapters else None
    names = {"layer": options.layer_name, "adapter": adapter, "augment": options.augment}
    return {"method": method} | {role: find_plugin(role, name) for role, name in names.items() if name}


def _group_settings_by_role(options: RunOptions) -> dict[str, dict[str, Any]]:
    settings_by_role: dict[str, dict[str, Any]] = {role: {} for role in _ROLE_BY_PREFIX.values()}
    for key, value in options.settings.items():
        name = key.rpartition(".")[2]
        if (prefix := key.removesuffix(name)) not in _ROLE_BY_PREFIX:
            raise make_unknown_name_error("group of settings", prefix, filter(None, _ROLE_BY_PREFIX))
        settings_by_role[_ROLE_BY_PREFIX[prefix]][name] = value
    return settings_by_role


def _apply_settings(component: Component, values: dict[str, Any]) -> Component:
    settings_class = _get_settings_class(component)
    if unknown_names := [name for name in values if name not in settings_class.model_fields]:
        raise make_unknown_name_error(f"setting of {component.name}:", unknown_names[0], settings_class.model_fields)
    try:
        return replace(component, settings=settings_class(**values))
    except ValidationError as error:
        raise make_validation_error(f"A setting of {component.name}", error) from None
