"""Linear algebra. Where factors are not unique, the function under test gives something that is."""

import numpy as np
import scipy.linalg
from ops.harness import Record, call, integers, normal, raises

from mycena import ops
from mycena.ops.linalg.decompositions import eigh
from mycena.ops.linalg.solving import solve_triangular

SQUARE, TALL, WIDE, SIDES = normal(2, 3, 3) * 0.5 + 2 * np.eye(3), normal(4, 3), normal(2, 3), normal(3, 2)
SINGULAR = np.array([[1.0, 2, 3], [2, 4, 6], [1, 0, 1]])


def matrices(function, reference, samples, edges=(), invalid=(), name=""):
    return Record(function, reference, samples, edges, invalid, name, tolerance=8)


def gram(x):
    return x @ x.mT


def signless(values, *vectors):
    """The values, and the vectors with their signs taken from the first's first row."""
    return values, *(each * vectors[0][..., :1, :] for each in vectors)


def svd(x):
    u, values, v = np.linalg.svd(x, False)
    return signless(values, u, v.mT)


def eig(x):
    values, vectors = np.linalg.eig(x)
    order = np.argsort(abs(values))
    return abs(values[order]), abs(vectors[:, order])


def reflections(x, scales):
    result = np.eye(len(x))
    for vector, scale in zip((np.tril(x, -1) + np.eye(*x.shape)).T, scales):
        result = result @ (np.eye(len(x)) - scale * np.outer(vector, vector))
    return result


def lu_solve(sides, packed, pivots):
    return scipy.linalg.lu_solve((packed, pivots - 1), sides)


RECORDS = [
    matrices(
        ops.inverse,
        np.linalg.inv,
        [call(SQUARE)],
        [call(normal(0, 2, 2))],
        [raises(ValueError, "Singular", SINGULAR), raises(ValueError, "square", TALL)],
    ),
    matrices(
        ops.matrix_solve,
        lambda x, sides, adjoint=False: np.linalg.solve(x.mT if adjoint else x, sides),
        [call(SQUARE, SIDES, True)],
        invalid=[raises(ValueError, "do not fit", SQUARE, TALL)],
    ),
    matrices(
        solve_triangular,
        lambda x, sides, upper, unit=False: scipy.linalg.solve_triangular(x, sides, 0, not upper, unit),
        [call(SQUARE[0], SIDES, False)],
        [call(normal(150, 150) * 0.05, normal(150, 2), upper, True) for upper in (False, True)],
    ),
    matrices(ops.det, np.linalg.det, [call(SQUARE), call(SINGULAR)]),
    matrices(ops.slogdet, lambda x: tuple(np.linalg.slogdet(x)), [call(-SQUARE)]),
    matrices(
        lambda x, upper=False: ops.cholesky(x + x.mT, upper),
        lambda x, upper=False: np.linalg.cholesky(x + x.mT, upper=upper),
        [call(SQUARE)],
        [call(SQUARE, True)],
        [raises(ValueError, "positive definite", -SQUARE)],
        "cholesky",
    ),
    matrices(ops.cholesky_inverse, lambda x, upper: np.linalg.inv(gram(np.triu(x).mT)), [call(SQUARE, True)]),
    matrices(
        ops.qr,
        lambda x, mode="reduced": tuple(np.linalg.qr(x, mode)),
        [call(TALL), call(WIDE)],
        [call(TALL, "complete")],
    ),
    matrices(lambda x: signless(*ops.svd(x)), svd, [call(TALL), call(WIDE)], name="svd"),
    matrices(
        lambda x: signless(*eigh(x + x.mT)),
        lambda x: signless(*np.linalg.eigh(x + x.mT)),
        [call(SQUARE[0])],
        name="eigh",
    ),
    matrices(
        lambda x: tuple(ops.abs(part).to(x.dtype) for part in ops.eig(x)),
        eig,
        [call(normal(3, 3))],
        name="eig",
    ),
    matrices(
        ops.pinv,
        lambda x, hermitian=False, rtol=1e-6: np.linalg.pinv(x, hermitian=hermitian, rtol=rtol),
        [call(TALL), call(np.eye(2, 3))],
        [call(SINGULAR), call(SQUARE, hermitian=True), call(TALL, rtol=0.6)],
    ),
    matrices(ops.matrix_exp, scipy.linalg.expm, [call(normal(3, 3))]),
    matrices(
        ops.matrix_power,
        np.linalg.matrix_power,
        [call(integers(-2, 3, 3, 3), 5)],
        [call(SQUARE, -2), call(SQUARE, 0)],
    ),
    matrices(
        ops.matrix_norm,
        lambda x, order, axis=(-2, -1), keepdims=False: np.linalg.norm(x, order, axis, keepdims),
        [call(SQUARE, "nuc", (2, 0), True)],
        [call(TALL, 2), call(TALL, -2)],
    ),
    matrices(ops.cond, np.linalg.cond, [call(SQUARE.astype(np.float32))], [call(SQUARE, 1)]),
    matrices(
        ops.lu_solve,
        lu_solve,
        [call(SIDES.astype(np.float32), SQUARE[0].astype(np.float32), np.array([3, 3, 3], np.int32))],
        invalid=[raises(ValueError, "from 1 to 3", SIDES, SQUARE[0], np.array([0, 1, 2]))],
    ),
    matrices(
        ops.ormqr,
        lambda x, scales, other, left=True, transpose=False: (
            reflections(x, scales) @ other if left else other @ reflections(x, scales).T
        ),
        [call(TALL * 0.3, normal(3) * 0.5, normal(4, 2))],
        [call(TALL, normal(2), normal(2, 4), False, True)],
    ),
]
