"""Turn a gaudi_config.json of optimum-habana, old or present, into a spec."""

from typing import Any

from quantbench.errors import BadSpec
from quantbench.importers import Imported
from quantbench.record import plain_key
from quantbench.schema.spec_reader import decode_spec, parse_spec

_WHAT = "Gaudi configuration"
# Each setting's present key, and the key that it had with Habana Mixed Precision.
_MIXED = "use_torch_autocast", "use_habana_mixed_precision"
_LISTS = {
    "bf16": ("autocast_bf16_ops", "hmp_bf16_ops"),
    "fp32": ("autocast_fp32_ops", "hmp_fp32_ops"),
}
_FUSED = {"fused_adam": "use_fused_adam", "fused_clip_norm": "use_fused_clip_norm"}
_WHY_NOT = {
    "hmp_opt_level": "it has no successor: autocast goes by the two lists of operators alone",
    "hmp_is_verbose": "it has no successor: the result says how each variant ran",
    "use_dynamic_shapes": "each shape of the sweep is compiled and timed by itself",
}
_BOOKKEEPING = ("optimum_version", "transformers_version")


def import_gaudi(content: bytes | str) -> Imported:
    written = {plain_key(key): value for key, value in decode_spec(content, _WHAT).items()}
    known = {*_MIXED, *_FUSED.values(), *_WHY_NOT, *(x for keys in _LISTS.values() for x in keys)}
    if known.isdisjoint(written):
        raise BadSpec(
            f"It has none of the keys of a {_WHAT}, such as use_fused_adam.",
            "Is it the right file?",
        )
    old = [key for _, key in (_MIXED, *_LISTS.values()) if key in written]
    refused = {
        key: _WHY_NOT.get(key, "optimum-habana has no such key")
        for key in written
        if key in _WHY_NOT or key not in (*known, *_BOOKKEEPING)
    }
    for present, earlier in (_MIXED, *_LISTS.values()):
        if written.get(present) is not None and earlier in written:
            refused[earlier] = f"{present} replaces it"
    is_mixed = _value(written, bool, *_MIXED)
    options: dict[str, Any] = {"mode": "lazy", "graphs": False}
    options |= {name: bool(_value(written, bool, key)) for name, key in _FUSED.items()}
    if lists := _operator_lists(written, refused):
        options["operators"] = lists
    spec: dict[str, Any] = {
        "variants": ["fp32", "bf16"] if is_mixed else ["fp32"],
        "runtimes": ["torch-hpu"],
        "sweep": {"options": {"torch-hpu": options}},
    }
    parse_spec(spec)
    notes = [
        "To compare settings, give a list, such as mode: [lazy, eager] or graphs: [false, true]."
    ]
    if old:
        notes.append(
            f"Today's optimum-habana drops {', '.join(old)} without a word, and runs in fp32. "
            "Here they became autocast."
        )
    if lists and not is_mixed:
        notes.append("Its mixed precision is off. Add the variant bf16 to use its operators.")
    if options["fused_adam"] or options["fused_clip_norm"]:
        notes.append("The fused settings act in fine-tuning, and with workload: training.")
    return Imported(spec=spec, not_honoured=refused, notes=tuple(notes))


def _operator_lists(written: dict[str, Any], refused: dict[str, str]) -> dict[str, list[str]]:
    """Those that would act on a Gaudi. What would not is added to `refused`."""
    lists = {name: _value(written, list, *keys) or [] for name, keys in _LISTS.items()}
    parse_spec(
        {"runtimes": ["torch-hpu"], "sweep": {"options": {"torch-hpu": {"operators": lists}}}}
    )
    given = {
        name: key
        for name, keys in _LISTS.items()
        for key in keys[::-1]
        if written.get(key) is not None
    }
    if len(given) == 1:
        refused |= dict.fromkeys(given.values(), "optimum-habana ignores a list without the other")
        return {}
    if both := [name for name in lists["fp32"] if name in lists["bf16"]]:
        lists["fp32"] = [name for name in lists["fp32"] if name not in both]
        refused[f"{given['fp32']}: {', '.join(both)}"] = "the bf16 list has it too, and comes first"
    for name, key in given.items():
        if not lists[name]:
            refused[key] = "here an empty list leaves Gaudi's own"
    if lists["fp32"] and not lists["bf16"]:
        refused[given["fp32"]] = "Gaudi's own bf16 list would overrule it"
        return {}
    return {name: operators for name, operators in lists.items() if operators}


def _value(written: dict[str, Any], kind: type, *keys: str) -> Any:
    """Of the first of these keys that is set."""
    for key in keys:
        if (value := written.get(key)) is not None:
            if not isinstance(value, kind):
                wanted = "true or false" if kind is bool else "a list of operators"
                raise BadSpec(f"The {_WHAT}'s {key} cannot be {value!r:.60}.", f"Give {wanted}.")
            return value
    return None
