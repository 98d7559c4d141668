"""Transpose constants with numpy. TVM's own folding compiles a kernel for each, which is slow."""

from typing import Any

from tvm import relax
from tvm.ir import GenericConst


def fold_transposes(module: Any) -> Any:
    module["main"] = _Folder().visit_expr(module["main"])
    return module


@relax.expr_functor.mutator
class _Folder(relax.PyExprMutator):  # type: ignore[misc]
    def visit_call_(self, call: Any) -> Any:
        call = self.visit_expr_post_order(call)
        if getattr(call.op, "name", "") != "relax.permute_dims":
            return call
        [source] = call.args
        if not isinstance(source, GenericConst):
            return call
        axes = call.attrs.axes and list(map(int, call.attrs.axes))
        array = source.value.numpy()
        return relax.const(array.transpose(axes).copy(), array.dtype.name)
