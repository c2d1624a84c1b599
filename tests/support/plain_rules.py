"""Update rules straight from their formulas: float64, one weight, no hvbench code. Each yields the weight in turn."""

import numpy as np
from numpy.linalg import norm
from scipy.linalg import fractional_matrix_power

B1, B2, DECAY = 0.8, 0.95, 0.1


def heavy_ball(w, gradients, rates, nesterov=False):
    b = 0
    for g, rate in zip(gradients, rates, strict=True):
        g = g + DECAY * w
        b = B1 * b + g
        yield (w := w - rate * (g + B1 * b if nesterov else b))


def nesterov(w, gradients, rates):
    return heavy_ball(w, gradients, rates, nesterov=True)


def _moments(gradients, ahead=False):
    m = v = 0
    for t, g in enumerate(gradients, 1):
        m, v = B1 * m + (1 - B1) * g, B2 * v + (1 - B2) * g**2
        yield (B1 * m + (1 - B1) * g if ahead else m) / (1 - B1**t) / (np.sqrt(v / (1 - B2**t)) + 1e-8)


def adamw(w, gradients, rates, ahead=False):
    for direction, rate in zip(_moments(gradients, ahead), rates, strict=True):
        yield (w := w - rate * (direction + DECAY * w))


def nadamw(w, gradients, rates):
    return adamw(w, gradients, rates, ahead=True)


def lamb(w, gradients, rates):
    for direction, rate in zip(_moments(gradients), rates, strict=True):
        u = direction + DECAY * w
        yield (w := w - rate * (norm(w) / norm(u) if norm(w) and norm(u) else 1) * u)


def adafactor(w, gradients, rates):
    m = rows = columns = v = 0
    for t, (g, rate) in enumerate(zip(gradients, rates, strict=True), 1):
        d, square = B2 * (1 - B2 ** (t - 1)) / (1 - B2**t), g**2 + 1e-30
        if g.ndim == 1:
            v = d * v + (1 - d) * square
        else:
            rows = d * rows + (1 - d) * square.mean(-1, keepdims=True)
            columns = d * columns + (1 - d) * square.mean(-2, keepdims=True)
            v = rows * columns / rows.mean(-2, keepdims=True)
        x = g / np.sqrt(v)
        m = B1 * m + (1 - B1) * rate * x / max(1, np.sqrt(np.mean(x**2)))
        yield (w := w - m - rate * DECAY * w)


def schedule_free_adamw(x, gradients, rates):
    z, v, weights = x, 0, []
    for t, (g, rate) in enumerate(zip(gradients, rates, strict=True), 1):
        v = B2 * v + (1 - B2) * g**2
        z = z - rate * np.sqrt(1 - B2**t) * (g / (np.sqrt(v) + 1e-8) + DECAY * x)
        weights.append(t**0.75 * max(rates[:t]) ** 2)
        x = x + weights[-1] / sum(weights) * (z - x)
        yield B1 * x + (1 - B1) * z


def muon(w, gradients, rates):
    """The iteration acts on each singular value alone."""
    if w.ndim == 1:
        yield from adamw(w, gradients, rates)
        return
    m = 0
    for g, rate in zip(gradients, rates, strict=True):
        m = B1 * m + (1 - B1) * g
        x = (B1 * m + (1 - B1) * g).reshape(-1, w.shape[-1])
        left, s, right = np.linalg.svd(x / (norm(x) + 1e-7), full_matrices=False)
        for _ in range(5):
            s = 3.4445 * s - 4.7750 * s**3 + 2.0315 * s**5
        scale = max(1, np.sqrt(x.shape[1] / x.shape[0]))
        yield (w := w - rate * (scale * ((left * s) @ right).reshape(w.shape) + DECAY * w))


SHAMPOO = {"block_size": 4, "graft_steps": 3, "root_every_steps": 2, "damping": 1e-3}


def shampoo(w, gradients, rates):
    rows, columns = w.reshape(-1, w.shape[-1]).shape
    heights, widths = (-(-size // -(-size // SHAMPOO["block_size"])) for size in (rows, columns))
    blocks = [
        np.s_[i : i + heights, j : j + widths] for i in range(0, rows, heights) for j in range(0, columns, widths)
    ]
    lefts, rights, roots, m, v = [0] * len(blocks), [0] * len(blocks), None, 0, 0

    def root(matrix, degree):
        damped = matrix + SHAMPOO["damping"] * norm(matrix, 2) * np.eye(len(matrix))
        return fractional_matrix_power(damped, -1 / degree).real

    for t, (g, rate) in enumerate(zip(gradients, rates, strict=True), 1):
        matrix, v = g.reshape(rows, columns), B2 * v + (1 - B2) * (g / norm(g)) ** 2
        step, direction = g / norm(g) / (np.sqrt(v) + 1e-8), np.zeros((rows, columns))
        for n, block in enumerate(blocks):
            lefts[n] = B2 * lefts[n] + (1 - B2) * matrix[block] @ matrix[block].T
            rights[n] = B2 * rights[n] + (1 - B2) * matrix[block].T @ matrix[block]
            if roots:
                direction[block] = roots[n][0] @ matrix[block] @ roots[n][1]
        step = (direction.reshape(w.shape) * norm(step) / norm(direction) if roots else step) + DECAY * w
        m = B1 * m + (1 - B1) * step
        if t >= SHAMPOO["graft_steps"] and (t - SHAMPOO["graft_steps"]) % SHAMPOO["root_every_steps"] == 0:
            pairs = zip(lefts, rights, strict=True)
            roots = [(root(a, 4), root(b, 4)) if rows > 1 else (np.eye(1), root(b, 2)) for a, b in pairs]
        yield (w := w - rate * (B1 * m + (1 - B1) * step))
