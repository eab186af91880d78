"""Matrix factorizations and solvers, which count toward FLOPs.

The figures are the textbook ones, to their leading term (Golub and Van Loan,
Matrix Computations). Those of the iterative methods, for singular values and
eigenvalues, are typical and not exact.
"""

import math

from tfgauge.formulas.rules import Cost, Op, rule


def _for_each_matrix(op: Op, flops: float) -> Cost:
    return Cost(other=math.prod(op.input(0)[:-2]) * round(flops))


def _long_and_short_side(op: Op) -> tuple[int, int]:
    rows, columns = op.input(0)[-2:]
    return max(rows, columns), min(rows, columns)


# FLOPs over n**3, for an n x n matrix.
_CUBES = {
    "Cholesky": 1 / 3,
    "Lu": 2 / 3,
    "MatrixDeterminant": 2 / 3,
    "LogMatrixDeterminant": 2 / 3,
    "MatrixInverse": 2,
}


@rule(*_CUBES)
def square_factorization(op: Op) -> Cost:
    return _for_each_matrix(op, _CUBES[op.type] * op.input(0)[-1] ** 3)


@rule("MatrixSolve")
def solve(op: Op) -> Cost:
    """An LU factorization, and two triangular solves."""
    size, columns = op.input(1)[-2:]
    return _for_each_matrix(op, 2 / 3 * size**3 + 2 * size**2 * columns)


@rule("MatrixTriangularSolve")
def triangular_solve(op: Op) -> Cost:
    return Cost(other=op.out_size() * op.input(0)[-1])


@rule("MatrixSolveLs")
def least_squares(op: Op) -> Cost:
    """By the normal equations."""
    long, short = _long_and_short_side(op)
    columns = op.input(1)[-1]
    factoring = long * short**2 + short**3 / 3
    return _for_each_matrix(
        op, factoring + 2 * short * columns * (long + short)
    )


@rule("Qr")
def qr(op: Op) -> Cost:
    """Householder reflections, and as much again to form Q."""
    long, short = _long_and_short_side(op)
    return _for_each_matrix(op, 2 * 2 * short**2 * (long - short / 3))


@rule("Svd")
def svd(op: Op) -> Cost:
    long, short = _long_and_short_side(op)
    if op.attr("compute_uv"):
        return _for_each_matrix(op, 14 * long * short**2 + 8 * short**3)
    return _for_each_matrix(op, 4 * long * short**2 - 4 / 3 * short**3)


@rule("SelfAdjointEigV2")
def symmetric_eigenvalues(op: Op) -> Cost:
    cubes = 9 if op.attr("compute_v") else 4 / 3
    return _for_each_matrix(op, cubes * op.input(0)[-1] ** 3)


@rule("Eig")
def eigenvalues(op: Op) -> Cost:
    cubes = 25 if op.attr("compute_v") else 10
    return _for_each_matrix(op, cubes * op.input(0)[-1] ** 3)
