"""Layers that were not eligible, or were eligible and not picked."""

from pydantic import JsonValue

from quantbench.analysis.findings.case import Case, FindingKind, named
from quantbench.analysis.profiles import GOOD_SPEEDUP
from quantbench.schema.result import Finding, LayerTime, Profile
from quantbench.text import plural

KIND = FindingKind("sparse-not-chosen", "Layers stayed dense", is_cause=True)

_TELLING_SHARE = 0.05
_NOT_PICKED = "it was eligible, but its dense kernel was faster"
_NOT_ELIGIBLE = "the runtime has no sparse kernel for this kind of layer, in this precision"
_WHAT_HELPS = (
    "Sparse kernels win in fp16 and int8, on layers with about 256 channels or more, and at "
    "larger batch sizes. On torch-cuda only linear layers and 1×1 convolutions have any."
)


def find(case: Case) -> Finding | None:
    return _by_the_profile(case) or _by_the_log(case)


def _by_the_profile(case: Case) -> Finding | None:
    gain = case.focus.sparsity_gain if case.focus else None
    gains_little = bool(gain and gain.value < GOOD_SPEEDUP and not case.lacks_sparse_kernels)
    if not ((case.may_disappoint or gains_little) and (profile := case.profile)):
        return None
    unpruned = {
        name: reason
        for step in case.variant.steps
        if step.step == "prune"
        for name, reason in step.skipped.items()
    }
    passed_over = {
        layer.layer: _NOT_PICKED if _use(layer) == "eligible" else _NOT_ELIGIBLE
        for layer in profile.layers
        if layer.sparse and _use(layer) in ("eligible", "ineligible")
    }
    why = unpruned | passed_over
    dense = [layer for layer in profile.layers if layer.weights and layer.layer in why]
    ms = sum(layer.ms_of("integer", "float") for layer in dense)
    if ms < _TELLING_SHARE * profile.ms:
        return None
    slowest = max(dense, key=lambda layer: layer.ms).layer
    counts, lists = _eligible_and_chosen(profile) if passed_over else ("", {})
    return case.finding(
        KIND,
        f"{counts}{ms / profile.ms:.0%} of the time goes to layers that stayed dense. "
        f"The costliest is {slowest}: {why[slowest]}.",
        _WHAT_HELPS
        if slowest in passed_over
        else "Only convolutions and MatMuls whose input channels come in fours can be pruned.",
        {
            "layers": {layer.layer: why[layer.layer] for layer in dense},
            "share_of_time": ms / profile.ms,
            **lists,
        },
        explains_ms=None if case.lacks_sparse_kernels else ms / 2,
    )


def _by_the_log(case: Case) -> Finding | None:
    """For a target that has no profile of its layers, but whose build said what it chose."""
    observed = next((each.observed for each in case.measurements if each.observed), {})
    observed = case.focus.observed if case.focus else observed
    eligible, chosen = observed.get("sparse_eligible"), observed.get("sparse_chosen")
    has_profile = case.profile and any(map(_use, case.profile.layers))
    if has_profile or not (isinstance(eligible, list) and isinstance(chosen, list)):
        return None
    if not (left := [str(name) for name in eligible if name not in chosen]):
        return None
    return case.finding(
        KIND,
        f"Of {plural(len(eligible), 'eligible layer')}, {len(chosen)} got a sparse kernel. "
        f"For the others a dense kernel was faster: {named(left)}.",
        _WHAT_HELPS,
        {"eligible": eligible, "chosen": chosen},
    )


def _use(layer: LayerTime) -> str | None:
    return layer.product.sparse if layer.product else None


def _eligible_and_chosen(profile: Profile) -> tuple[str, dict[str, JsonValue]]:
    eligible = [x.layer for x in profile.layers if _use(x) in ("eligible", "chosen")]
    chosen = [x.layer for x in profile.layers if _use(x) == "chosen"]
    words = f"Of {plural(len(eligible), 'eligible layer')}, {len(chosen)} got a sparse kernel. "
    return words, {"eligible": [*eligible], "chosen": [*chosen]}
