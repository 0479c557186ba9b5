"""Value numbering: expressions that are written alike get the same number."""

from tirx.ir import Expr, Node, Var, fold
from tirx.ir.dtype import float_key


class Numbering:
    """An expression's number is higher than those of its parts."""

    def __init__(self) -> None:
        self._by_node: dict[Node, int] = {}
        self._by_shape: dict[object, int] = {}

    def __call__(self, expr: Expr) -> int:
        known = self._by_node.get(expr)
        return fold(expr, self._number, self._by_node) if known is None else known

    def _number(self, node: Node, parts: list[int]) -> int:
        shape: object
        if isinstance(node, Var):
            shape = id(node)
        elif not node.DATA:
            shape = (type(node), *parts)
        else:
            data = [getattr(node, name) for name in node.DATA]
            shape = (type(node), *parts, *[float_key(x) if type(x) is float else x for x in data])
        return self._by_shape.setdefault(shape, len(self._by_shape))
