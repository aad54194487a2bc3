"""A tensor's graph, as text for Graphviz."""

from typing import Any

from nnet_gpu.autograd import Tensor
from nnet_gpu.module import Module


def to_dot(tensor: Tensor, module: Module | None = None) -> str:
    """The ops that lead to `tensor`. Call it before `backward`, which frees them.

    Pass the module to have its parameters named. Draw the text with `dot -Tsvg`.
    """
    names = {id(v): name for name, v in module.variables().items()} if module else {}
    nodes = nodes_of(tensor)
    numbers = {id(node): number for number, node in enumerate(nodes)}
    lines = ["digraph {", "  node [fontname=Helvetica, style=filled, fillcolor=white]"]
    for number, node in enumerate(nodes):
        title = type(node.op).__name__ if node.op else names.get(id(node), type(node).__name__)
        title = title.replace("\\", "\\\\").replace('"', '\\"')
        look = (
            "shape=box"
            if node.op
            else f"fillcolor={'lightblue' if node.requires_grad else 'gray90'}"
        )
        lines.append(f'  n{number} [label="{title}\\n{node.shape} {node.dtype}", {look}]')
        lines += [f"  n{numbers[id(source)]} -> n{number}" for source in sources_of(node)]
    return "\n".join([*lines, "}\n"])


def nodes_of(*roots: Tensor) -> list[Tensor]:
    """Every tensor of the graph, once."""
    nodes, seen = list(roots), set(map(id, roots))
    for node in nodes:
        for source in sources_of(node):
            if id(source) not in seen:
                seen.add(id(source))
                nodes.append(source)
    return nodes


def sources_of(tensor: Tensor) -> list[Any]:
    return [x for x in tensor.op._inputs if isinstance(x, Tensor)] if tensor.op else []
