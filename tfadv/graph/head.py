"""Find the logits behind a softmax or a sigmoid in a traced graph."""

import tensorflow as tf

_SAME_VALUES = ("Identity", "Reshape", "Squeeze", "ExpandDims", "Cast", "EnsureShape")


def producer(tensor: tf.Tensor) -> tf.Operation:
    """The operation that computed a tensor's values, looking through changes of shape."""
    while tensor.op.type in _SAME_VALUES:
        tensor = tensor.op.inputs[0]
    return tensor.op


def cut(output: tf.Tensor, width: int) -> tf.Tensor | None:
    """The input of the head that makes `output`, of `width` numbers a sample; None without one."""
    op = producer(output)
    if op.type == "Log" and width > 1:
        op = producer(op.inputs[0])
    if op.type == "Sigmoid" or (op.type == "Softmax" and op.inputs[0].shape[-1] == width):
        source = op.inputs[0]
    elif op.type == "RealDiv" and _is_softmax(*map(producer, op.inputs)):
        source = producer(op.inputs[0]).inputs[0]
    else:
        return None
    earlier = cut(source, width) if width > 1 else None  # Some models apply softmax twice.
    return source if earlier is None else earlier


def _is_softmax(above: tf.Operation, below: tf.Operation) -> bool:
    return above.type == "Exp" and below.type == "Sum" and producer(below.inputs[0]) is above
