"""Find the layer whose features other models are likeliest to share."""

import itertools

from tfadv.graph.program import Node, nodes

_DEPTH = 1 / 3  # Of the layers with weights. In ResNet-50 this is `layer2.1`, as BFA has it.


def feature_layer(root: Node) -> Node | None:
    """The hidden node about a third of the way up that every path to `root` runs through."""
    order = nodes(root)
    last_reader = {parent: i for i, node in enumerate(order) for parent in node.parents}
    depths = list(itertools.accumulate(int("kernel" in node.attrs) for node in order))
    misses: dict[Node, float] = {}
    reach = 0  # The last node that reads any of those so far.
    for i, (node, depth) in enumerate(zip(order[:-1], depths, strict=False)):
        if reach == i and 0 < depth < depths[-1] and node.shape[:1] == root.shape[:1]:
            misses[node] = abs(depth / depths[-1] - _DEPTH)
        reach = max(reach, last_reader[node])
    # Of a layer's nodes the last wins, which is past its activation.
    return min(reversed(misses), key=misses.__getitem__, default=None)
