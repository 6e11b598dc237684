"""A hash of what a traced function computes, whatever its nodes happen to be called."""

import functools
import hashlib
from collections.abc import Iterable, Mapping
from typing import Any

import tensorflow as tf

from tfadv.graph.freeze import Traced
from tfadv.graph.program import ordered

_VARYING = {"token", "shared_name", "seed", "seed2", "config_proto"}  # From process to process.


def graph_digest(function: Traced) -> bytes:
    """Of its operations and constants. The values of its variables are left out."""
    definition = function.graph.as_graph_def()
    library = {called.signature.name: called for called in definition.library.function}

    @functools.cache
    def of_function(name: str) -> bytes:
        called = library[name]
        arguments = {each.name: b"%d" % i for i, each in enumerate(called.signature.input_arg)}
        results = [called.ret[each.name] for each in called.signature.output_arg]
        return of_nodes(called.node_def, arguments, results)

    def of_attribute(value: Any) -> bytes:
        called = [value.func] if value.HasField("func") else value.list.func
        if called:
            return b"".join(of_function(each.name) for each in called)
        return value.SerializeToString(deterministic=True)

    def of_nodes(nodes: Iterable[Any], given: Mapping[str, bytes], results: list[str]) -> bytes:
        named = {node.name: node for node in nodes if node.name not in given}
        digests = dict(given)

        def inputs(name: str) -> list[str]:
            edges = named[name].input if name in named else results if name == "" else []
            return [edge for edge in edges if edge[0] != "^"]

        def of_edge(edge: str) -> bytes:
            name, _, output = edge.partition(":")
            return digests[name] + output.encode()

        for name in ordered("", lambda name: [edge.partition(":")[0] for edge in inputs(name)]):
            if name in given:
                continue
            parts = list(map(of_edge, inputs(name)))
            if (node := named.get(name)) is not None:
                keys = sorted(key for key in node.attr if key[0] != "_" and key not in _VARYING)
                parts.append(of_function(node.op) if node.op in library else node.op.encode())
                parts += [of_attribute(node.attr[key]) for key in keys]
            digests[name] = hashlib.sha256(b"".join(parts)).digest()
        return digests[""]

    captured = {
        inside.op.name: tf.io.serialize_tensor(outside).numpy()
        for outside, inside in function.graph.captures
        if outside.dtype not in (tf.resource, tf.variant)
    }
    return of_nodes(definition.node, captured, [output.name for output in function.outputs])
