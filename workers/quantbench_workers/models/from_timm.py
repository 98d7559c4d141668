"""Export a timm model to ONNX, with its own preprocessing. Only timm's own code runs."""

import re
from pathlib import Path
from typing import Any

from quantbench.client.torch_export import export_checked
from quantbench.errors import BadModel
from quantbench.extras import needing
from quantbench.files.archives import Files
from quantbench.schema.assets import Inspected, ModelSummary
from quantbench.schema.options.preprocessing import ImageProcessor
from quantbench_workers.models.companions import CONFIG, settings_in
from quantbench_workers.models.onnx_file import inspect_onnx
from quantbench_workers.process import progress

_WEIGHTS = "model.safetensors"
_EXPORT_IT = "Build it yourself, export it with quantbench.export_module, and bring that file."
# timm's other arguments can name a file to unpickle, or a repository to fetch.
_ARGUMENTS = re.compile(
    r"img_size|patch_size|in_chans|num_classes|global_pool|output_stride|embed_dim|depths?"
    r"|num_heads|mlp_ratio|window_size|class_token|reg_tokens|fc_norm|init_values|drop\w*_rate"
)


def is_timm(config: Any) -> bool:
    return isinstance(config, dict) and (
        config.get("model_type") == "timm_wrapper"
        or ("architecture" in config and "model_type" not in config)
    )


def inspect_timm(files: Files, filename: str, scratch: Path) -> Inspected[ModelSummary]:
    with needing("hub", "A timm model"):
        import timm
        import torch
        from safetensors.torch import load_file
    config = settings_in(files, CONFIG)
    name, arguments = str(config.get("architecture")), config.get("model_args") or {}
    if not (is_plain_name(name) and timm.is_model(name)):
        raise BadModel(f"'{filename}' is a {name:.60}, which timm does not know.", _EXPORT_IT)
    if odd := [str(key) for key in arguments if not _ARGUMENTS.fullmatch(str(key))]:
        raise BadModel(f"'{filename}' sets '{odd[0]:.60}', which is not passed on.", _EXPORT_IT)
    progress.report("Loading the model")
    try:
        stated = config.get("pretrained_cfg") or config
        settings: dict[str, Any] = timm.data.resolve_data_config(stated)  # type: ignore[attr-defined, no-untyped-call]
        count = config.get(
            "num_classes", stated.get("num_classes", len(config.get("id2label", ())))
        )
        usual = {"num_classes": count, "in_chans": settings["input_size"][0]}
        usual |= {"img_size": settings["input_size"][1:]} if stated.get("fixed_input_size") else {}
        usual |= {"global_pool": config["global_pool"]} if config.get("global_pool") else {}
        model = timm.create_model(name, pretrained=False, exportable=True, **usual | arguments)
        weights = load_file(files[_WEIGHTS])
        model.load_state_dict({key.removeprefix("timm_model."): x for key, x in weights.items()})
        facts = {
            "task": "classes" if count else "embedding",
            "classes": _class_names(config, count),
            "pictures": _preprocessing(settings),
            "rounds_crop": True,
        }
    except Exception as error:  # timm's errors share no narrower base class
        raise BadModel(f"timm cannot load '{filename}': {error!s:.300}", _EXPORT_IT) from error

    class Named(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = model

        def forward(self, pixel_values: torch.Tensor) -> dict[str, torch.Tensor]:
            return {"logits" if count else "embedding": self.model(pixel_values)}

    progress.report("Exporting to ONNX")
    generator = torch.Generator().manual_seed(0)
    batches = (torch.randn(n, *settings["input_size"], generator=generator) for n in (2, 3))
    (scratch / "export").mkdir()
    path = scratch / "export" / "model.onnx"
    found = inspect_onnx(
        export_checked(Named(), [{"pixel_values": x} for x in batches], path, {}), filename
    )
    return found.model_copy(update={"summary": found.summary.model_copy(update=facts)})


def facts_of_module(module: Any) -> dict[str, Any]:
    """The preprocessing and class names of a timm model in memory. Of any other, nothing."""
    if not isinstance(stated := getattr(module, "pretrained_cfg", None), dict):
        return {}
    import timm

    settings = timm.data.resolve_data_config(stated)  # type: ignore[attr-defined, no-untyped-call]
    classes = _class_names(stated, stated.get("num_classes") or 0)
    return {"pictures": _preprocessing(settings), "rounds_crop": True, "classes": classes}


def is_plain_name(name: object) -> bool:
    """One of timm's own models, and no place to get one from."""
    return bool(re.fullmatch(r"\w[\w.]*", str(name)))


def _class_names(config: dict[str, Any], count: int) -> tuple[str, ...]:
    from timm.data.imagenet_info import ImageNetInfo, infer_imagenet_subset

    names = config.get("label_names") or list((config.get("id2label") or {}).values())
    if not names and (subset := infer_imagenet_subset({"num_classes": count})):
        describe = ImageNetInfo(subset).index_to_description
        names = [describe(number, detailed=False) for number in range(count)]
    return tuple(map(str, names))


def _preprocessing(settings: dict[str, Any]) -> ImageProcessor:
    sides = settings["input_size"][1:]
    resize = [int(side / settings["crop_pct"]) for side in sides]
    keeps_shape = settings["crop_mode"] != "squash" and sides[0] == sides[1]
    return ImageProcessor(
        resize=tuple(resize[:1] if keeps_shape else resize),
        crop=sides,
        interpolation=settings["interpolation"],
        mean=settings["mean"],
        std=settings["std"],
    )
