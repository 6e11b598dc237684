"""The operations that a model file may not hold: those that touch files, or run other code."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

UNSAFE = re.compile(
    r"WriteFile|ReadFile|MatchingFiles.*|ImmutableConst|Save(V2|Slices)?|MergeV2Checkpoints"
    r"|.*PyFunc.*|Abort|.*Rpc.*|Debug.*|Create.*Writer|.*Dataset.*|.*Reader(V2)?|.*ToTFRecord"
)
_STARTING = ("legacy_init_op", "saved_model_main_op", "table_initializer")


def unsafe_operations(meta_graph: Any) -> set[str]:
    """Those that loading a SavedModel or calling it could run. Its own saving is not among them."""
    found = set()
    for node in _reachable(meta_graph):
        writes = node.op == "PrintV2" and node.attr["output_stream"].s.startswith(b"file:")
        if writes or UNSAFE.fullmatch(node.op):
            found.add(node.op)
    return found - {each.signature.name for each in meta_graph.graph_def.library.function}


def _reachable(meta_graph: Any) -> Iterator[Any]:
    nodes = {node.name: node for node in meta_graph.graph_def.node}
    functions = {each.signature.name: each for each in meta_graph.graph_def.library.function}
    edges = [
        out.name for each in meta_graph.signature_def.values() for out in each.outputs.values()
    ]
    edges.append(meta_graph.saver_def.restore_op_name)
    for key in set(_STARTING) & set(meta_graph.collection_def):
        edges += meta_graph.collection_def[key].node_list.value
    called = list(meta_graph.object_graph_def.concrete_functions)
    while edges or called:
        inner: Iterable[Any]
        if edges:
            node = nodes.pop(edges.pop().lstrip("^").partition(":")[0], None)
            inner = [] if node is None else [node]
            edges += [] if node is None else node.input
        else:
            function = functions.pop(called.pop(), None)
            inner = [] if function is None else function.node_def
        for node in inner:
            yield node
            values = node.attr.values()
            called += [
                node.op,
                *(f.name for value in values for f in (value.func, *value.list.func)),
            ]
