"""Rewrites that make a frozen model cheaper without changing its logits or gradients.

A rule takes a node, and whether it is the sole reader of its inputs. It returns a node of the
same value, or None where it does not apply.
"""

import collections
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from tfadv.graph.lowering import affine, lower, reshape, transpose
from tfadv.graph.program import Node, nodes

Rule = Callable[[Node, bool], Node | None]

RISING = ("Relu", "Relu6", "Elu", "Selu")
ELEMENTWISE = (*RISING, "LeakyRelu", "Tanh", "Sigmoid", "AddV2", "Mul", "affine")
VIEWS = ("reshape", "transpose")


def fold(root: Node) -> Node:
    """The graph in channels_last with folded weights. It still has the model's feature maps."""
    return rewrite(root, lower, merge_views, sink_view, fold_affine, fold_padding)


def optimise(root: Node) -> Node:
    return rewrite(
        rewrite(fold(root), pool_first), merge_views, sink_view, widen_narrow, pool_in_blocks
    )


def rewrite(root: Node, *rules: Rule) -> Node:
    """Apply the rules all over the graph until none applies."""
    while True:
        order = nodes(root)
        readers = collections.Counter(parent for node in order for parent in node.parents)
        new: dict[Node, Node] = {}
        changed: set[Node] = set()
        for old in order:
            inputs = tuple(new[v] if isinstance(v, Node) else v for v in old.inputs)
            node = replace(old, inputs=inputs)
            sole = all(readers[p] == 1 and p not in changed for p in old.parents)
            new[old] = next(filter(None, (rule(node, sole) for rule in rules)), node)
            if new[old] is not node:
                changed.add(old)
        if not changed:
            return root
        root = new[root]


def merge_views(node: Node, _sole: bool) -> Node | None:
    """Join two reshapes or two transposes, and drop one that does nothing."""
    if node.op not in VIEWS:
        return None
    (x,) = node.inputs
    if node.op == "reshape":
        if x.shape == node.shape:
            return x
        return reshape(x.inputs[0], node.shape) if x.op == "reshape" else None
    order = node.attrs["order"]
    if list(order) == sorted(order):
        return x
    if x.op == "transpose":
        return transpose(x.inputs[0], [x.attrs["order"][axis] for axis in order])
    return None


def sink_view(node: Node, _sole: bool) -> Node | None:
    """Move a reshape or transpose past an elementwise node, so that it meets its inverse."""
    if node.op not in ELEMENTWISE or len(node.parents) != len(node.inputs):
        return None
    view = node.parents[0]
    if view.op not in VIEWS:
        return None
    inner = view.inputs[0].shape
    if any((p.op, p.inputs and p.inputs[0].shape) != (view.op, inner) for p in node.parents):
        return None
    if any(parent.attrs != view.attrs for parent in node.parents):
        return None
    moved = replace(node, inputs=tuple(p.inputs[0] for p in node.parents), shape=inner)
    if node.op == "affine":
        constants = list(node.attrs.values())
        if view.op == "transpose":
            constants = [c.transpose(np.argsort(view.attrs["order"])) for c in constants]
        elif _per_channel(node) and inner[-1] == node.shape[-1]:
            constants = [c.ravel() for c in constants]
        else:
            return None
        moved = affine(moved.inputs[0], *constants)
    return replace(view, inputs=(moved,))


def fold_affine(node: Node, sole: bool) -> Node | None:
    """Fold a bias or a batch normalisation into the weights before it."""
    if node.op != "affine" or not sole:
        return None
    (x,) = node.inputs
    scale = node.attrs["scale"]
    shift = node.attrs["shift"]
    if x.op == "affine":
        return affine(x.inputs[0], x.attrs["scale"] * scale, x.attrs["shift"] * scale + shift)
    if "kernel" not in x.attrs or not _per_channel(node):
        return None
    kernel = x.attrs["kernel"] * scale.ravel()
    bias = x.attrs["bias"] * scale.ravel()
    return replace(x, attrs={**x.attrs, "kernel": kernel, "bias": bias + shift.ravel()})


def fold_padding(node: Node, _sole: bool) -> Node | None:
    """Let a convolution add the zeros around its input itself, which saves a copy each way."""
    if "pads" not in node.attrs or node.inputs[0].op != "Pad":
        return None
    x, widths = node.inputs[0].inputs
    pads = np.add(node.attrs["pads"], widths[1:3])
    if widths[[0, 3]].any() or (node.attrs["kernel"].shape[:2] <= pads.T).any():
        return None
    return replace(node, inputs=(x,), attrs=node.attrs | {"pads": tuple(map(tuple, pads.tolist()))})


def pool_first(node: Node, sole: bool) -> Node | None:
    """Pool before an activation that never falls, which then sees a fraction of the values."""
    if node.op != "pool" or not sole or node.inputs[0].op not in RISING:
        return None
    activation = node.inputs[0]
    return replace(activation, inputs=(replace(node, inputs=activation.inputs),), shape=node.shape)


def widen_narrow(node: Node, _sole: bool) -> Node | None:
    """Turn a convolution over a narrow strip, such as (1024, 2), into a 1-D one.

    The strip's width joins the channels, so the long axis is the one that is vectorised. A small
    image with too few channels to fill a vector gains too, despite the zeros that it multiplies.
    """
    if node.op != "conv" or node.attrs["strides"][1] != 1:
        return None
    (x,) = node.inputs
    kernel = node.attrs["kernel"]
    (samples, length, width, channels) = x.shape
    (_, out_length, out_width, filters) = node.shape
    thin = min(channels, filters) < 16 and width <= 16 and width * max(channels, filters) <= 256
    if length == 1 or not (thin or width <= min(kernel.shape[1], 2)):
        return None
    along, (before, _) = node.attrs["pads"]
    band = np.zeros((len(kernel), width, channels, out_width, filters), np.float32)
    for source, target in np.ndindex(width, out_width):
        if 0 <= (tap := source - target + before) < kernel.shape[1]:
            band[:, source, :, target] = kernel[:, tap]
    attrs = {
        "kernel": band.reshape(1, len(kernel), width * channels, out_width * filters),
        "bias": np.tile(node.attrs["bias"], out_width),
        "strides": node.attrs["strides"][::-1],
        "pads": ((0, 0), along),
    }
    line = reshape(x, (samples, 1, length, width * channels))
    wide = Node("conv", (line,), (samples, 1, out_length, out_width * filters), attrs)
    return reshape(wide, node.shape)


def pool_in_blocks(node: Node, sole: bool) -> Node | None:
    """Reorder a widened convolution's outputs, so that pooling compares long runs of values."""
    if node.op != "pool" or not sole or node.inputs[0].op != "reshape":
        return None
    (samples, length, width, channels) = node.inputs[0].shape
    (conv,) = node.inputs[0].inputs
    taps = node.attrs["window"][2]
    kept = node.shape[2]
    if conv.op != "conv" or conv.shape != (samples, 1, length, width * channels):
        return None
    if kept == 1 or kept * taps != width or node.shape[3] != channels:
        return None
    order = np.arange(width * channels).reshape(kept, taps, channels).swapaxes(0, 1).ravel()
    weights = {name: conv.attrs[name][..., order] for name in ("kernel", "bias")}
    blocks = reshape(
        replace(conv, attrs=conv.attrs | weights), (samples, length, taps, kept * channels)
    )
    shape = (samples, node.shape[1], 1, kept * channels)
    return reshape(Node("pool", (blocks,), shape, node.attrs | {"shape": shape}), node.shape)


def _per_channel(node: Node) -> bool:
    return bool(node.attrs["scale"].size == node.attrs["scale"].shape[-1])
