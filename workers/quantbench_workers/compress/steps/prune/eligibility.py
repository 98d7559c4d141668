"""Which layers can take the 2:4 pattern, and which of those a GPU would run faster for it."""

from collections.abc import Sequence

import numpy as np

from quantbench.schema.options.steps import Prune
from quantbench_workers.graph.layers import Kind, Layer


def obstacle_to_pruning(layer: Layer) -> str | None:
    if not layer.is_linear:
        what = "an embedding table" if layer.kind is Kind.TABLE else f"this {layer.node.op_type}"
        return f"no sparse kernel exists for {what}"
    if (channels := layer.row_length // layer.kernel_area) % 4:
        each = " in each group" if layer.groups > 1 else ""
        return f"its input channels ({channels}{each}) are not a multiple of 4"
    if not np.isfinite(layer.rows()).all():
        return "its weights hold NaN or infinity"
    return None


def of_no_use_to_a_gpu(layers: Sequence[Layer], config: Prune) -> dict[str, str]:
    """Layers that pruning would cost accuracy and gain nothing."""
    useless = {}
    for layer in layers:
        _, outputs, inputs, _ = layer.by_input_channel().shape
        unit = 8 if layer.kind is Kind.CONVOLUTION else 16  # by apex's ASP, and by cuSPARSELt
        if inputs % 16 or outputs % unit:
            useless[layer.name] = (
                f"a GPU's sparse kernels need multiples of 16 inputs and {unit} outputs, "
                f"and it has {inputs} and {outputs}"
            )
    by_default = config.method == "admm" and len(useless) < len(layers)
    skips = by_default if config.only_accelerable is None else config.only_accelerable
    return useless if skips else {}
