"""Bringing a matrix's singular values near 1, by five Newton-Schulz iterations."""

import tensorflow as tf

from hvbench.optim.base import l2_norm

_FIRST, _THIRD, _FIFTH = 3.4445, -4.7750, 2.0315
_ONE_BY_ONE = (1, 1, 1, 1, 1)
# Iterations in a group need only the small Gram matrix. One group of five would lose too many of float32's digits.
_IN_GROUPS = (2, 3)
# From this side on, a symmetric product is cheaper in strips that leave out most of its lower half.
_LEAST_SIDE_FOR_STRIPS = 512
_STRIPS = 4


def orthogonalised(matrix: tf.Tensor, has_exact_products: bool) -> tf.Tensor:
    """The result is the same either way, but only products in true float32 are exact enough for the shortcuts."""
    is_tall = matrix.shape[0] > matrix.shape[1]
    matrix = matrix / (l2_norm(matrix) + 1e-7)
    for iterations in _cheapest_groups(matrix.shape) if has_exact_products else _ONE_BY_ONE:
        gram = _symmetric_product(matrix, matrix, is_tall)
        multiplier = _multiplier(gram, iterations)
        matrix = matrix @ multiplier if is_tall else multiplier @ matrix
    return matrix


def orthogonalising_flops(rows: int, columns: int) -> float:
    """The arithmetic of `orthogonalised` on a CPU, without what symmetry saves."""
    return _flops(rows, columns, _cheapest_groups((rows, columns)))


def _flops(rows: int, columns: int, groups: tuple[int, ...]) -> float:
    side = min(rows, columns)
    small_products = sum(4 * iterations - 3 for iterations in groups)
    return 2.0 * side * (2 * len(groups) * rows * columns + small_products * side**2)


def _cheapest_groups(shape: tuple[int, int]) -> tuple[int, ...]:
    return min(_ONE_BY_ONE, _IN_GROUPS, key=lambda groups: _flops(shape[0], shape[1], groups))


def _multiplier(gram: tf.Tensor, iterations: int) -> tf.Tensor:
    """What this many iterations multiply a matrix by. All the matrices here are polynomials of its Gram matrix."""
    step = _FIRST * tf.eye(gram.shape[0]) + _THIRD * gram + _FIFTH * _symmetric_product(gram, gram)
    if iterations == 1:
        return step
    next_gram = _symmetric_product(_symmetric_product(step, gram), step)
    return _symmetric_product(_multiplier(next_gram, iterations - 1), step)


def _symmetric_product(left: tf.Tensor, right: tf.Tensor, of_columns: bool = False) -> tf.Tensor:
    """The dot products of their rows, or of their columns, where those are known to make a symmetric matrix."""
    side = left.shape[1 if of_columns else 0]
    if side < _LEAST_SIDE_FOR_STRIPS or side % _STRIPS:
        return tf.matmul(left, right, transpose_a=of_columns, transpose_b=not of_columns)
    if of_columns:
        left = tf.transpose(left)
        right = tf.transpose(right)
    height = side // _STRIPS
    uppers: list[tf.Tensor] = []
    strips = []
    for start in range(0, side, height):
        # An earlier strip holds this one's part left of the diagonal, as columns.
        mirrored = [
            tf.transpose(upper[:, start - number * height :][:, :height]) for number, upper in enumerate(uppers)
        ]
        uppers.append(tf.matmul(left[start : start + height], right[start:], transpose_b=True))
        strips.append(tf.concat([*mirrored, uppers[-1]], axis=1))
    return tf.concat(strips, axis=0)
