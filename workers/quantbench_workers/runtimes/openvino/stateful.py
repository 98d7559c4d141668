"""Turn a decoder's cache into OpenVINO's own state, which its attention kernel appends to in place.

As it reads ONNX, every step would take the cache in, and give a longer copy out.
"""

from typing import Any

import numpy as np

BEAMS = "beam_idx"  # the kernel is only chosen for a cache that could be reordered
_PLAIN = {"do_rotary": False, "softcap": 0, "smooth_softmax": False, "kv_cache_bit_width": 0}


def with_cache_as_state(graph: Any) -> Any | None:
    """None unless every layer attends in a plain GroupQueryAttention."""
    import openvino
    from openvino import opset13 as ops

    nodes = [x for x in graph.get_ordered_ops() if x.get_type_name() == "GroupQueryAttention"]
    if 2 * len(nodes) != len(graph.get_results()) - 1 or not all(map(_is_plain, nodes)):
        return None
    beams = ops.parameter([-1], np.int32, name=BEAMS)
    beams.output(0).set_names({BEAMS})
    pasts = {each.get_node().get_name() for node in nodes for each in node.input_values()[3:5]}
    masks: dict[int, Any] = {}
    sinks = [sink for node in nodes for sink in _replace(node, beams, masks)]
    inputs = [each for each in graph.get_parameters() if each.get_name() not in pasts]
    logits = graph.output("logits").get_node()
    return openvino.Model([logits], sinks, [*inputs, beams], "stateful")


def _is_plain(node: Any) -> bool:
    settings, inputs = node.get_attributes(), node.input_values()
    further = (each.get_partial_shape() for each in inputs[7:])
    return (
        all(settings.get(name, value) == value for name, value in _PLAIN.items())
        and all(each.get_node().get_type_name() == "Parameter" for each in inputs[3:5])
        and all(shape.is_static and 0 in shape.to_shape() for shape in further)
    )


def _replace(node: Any, beams: Any, masks: dict[int, Any]) -> list[Any]:
    """Give the nodes that write the state."""
    from openvino import opset13 as ops
    from openvino.op.util import Variable, VariableInfo

    (query, key, value, past_key, past_value, _, total), settings = (
        node.input_values()[:7],
        node.get_attributes(),
    )
    heads, shared = settings["num_heads"], settings["kv_num_heads"]
    size = past_key.get_partial_shape()[3].get_length()
    empty = ops.concat([ops.shape_of(beams), ops.constant([shared, 0, size], np.int64)], 0)
    sinks, whole = [], []
    for new, past in ((key, past_key), (value, past_value)):
        info = VariableInfo()
        info.data_shape, info.data_type = past.get_partial_shape(), past.get_element_type()
        info.variable_id = past.get_any_name()
        variable = Variable(info)
        before = ops.read_value(ops.broadcast(ops.constant(0, info.data_type), empty), variable)
        longer = ops.concat([ops.gather(before, beams, 0), new], 2)
        sinks.append(ops.assign(longer, variable))
        whole.append(
            longer if heads == shared else _for_each_head(longer, heads // shared, heads, size)
        )
    if (window := settings["local_window_size"]) not in masks:
        masks[window] = _mask(query, total, window)
    scale = ops.constant(settings["scale"] or size**-0.5, query.get_element_type())
    attended = ops.scaled_dot_product_attention(query, *whole, masks[window], scale)
    merged = ops.reshape(ops.transpose(attended, [0, 2, 1, 3]), [0, 0, heads * size], True)
    node.output(0).replace(merged.output(0))
    return sinks


def _for_each_head(states: Any, repeats: int, heads: int, size: int) -> Any:
    from openvino import opset13 as ops

    ones = ops.constant(np.ones((1, 1, repeats, 1, 1)), states.get_element_type())
    return ops.reshape(ops.multiply(ops.unsqueeze(states, 2), ones), [0, heads, -1, size], True)


def _mask(query: Any, total: Any, window: int) -> Any:
    from openvino import opset13 as ops

    def number(value: int) -> Any:
        return ops.constant(value, np.int64)

    end = ops.convert(ops.reduce_max(ops.reshape(total, [-1], False), [0]), np.int64)
    start = ops.subtract(end, ops.gather(ops.shape_of(query), 2, 0))
    rows, columns = (ops.range(first, end, number(1), "i64") for first in (start, number(0)))
    distance = ops.subtract(ops.unsqueeze(rows, 1), columns)
    seen = ops.logical_and(
        ops.greater_equal(distance, number(0)),
        ops.less(distance, number(window if window > 0 else 2**30)),
    )
    kind = query.get_element_type()
    return ops.unsqueeze(
        ops.select(seen, ops.constant(0, kind), ops.constant(-np.inf, kind)), [0, 1]
    )
