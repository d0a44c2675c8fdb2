"""Special functions, against SciPy's own formulas for what Mycena compiles."""

import numpy as np
from ops.harness import SPECIAL, Record, call, raises, uniform
from scipy import special

from mycena import ops

MIXED = np.array([-7.3, -2.5, -0.4, 0.01, 0.7, 1.3, 3.5, 9.9, 10.1, 250])
POSITIVE = uniform(0.3, 4, 5)


RECORDS = [
    Record(
        ops.lgamma, special.gammaln, [call(MIXED)], [call(np.delete(SPECIAL, -2)), call(np.array([1.0, 2]))]
    ),
    Record(ops.digamma, special.digamma, [call(MIXED[[0, 2, 4, 6, 9]])], [call(SPECIAL), call(MIXED)]),
    Record(
        ops.polygamma,
        special.polygamma,
        [call(2, MIXED[[0, 2, 4, 6, 9]])],
        [call(1, MIXED), call(7, MIXED)],
        [raises(ValueError, "'n'", -1, MIXED)],
        floor=0,
    ),
    Record(ops.mvlgamma, special.multigammaln, [call(POSITIVE.astype(np.float32) + 1, 3)]),
    Record(
        ops.erfinv,
        special.erfinv,
        [call(np.array([-0.99, -0.6, -1e-3, 0.02, 0.3, 0.5, 0.9]))],
        [call(SPECIAL), call(1 - np.logspace(-7, -1, 19))],
        floor=0,
    ),
    Record(lambda x: ops.igamma(2.5, x), lambda x: special.gammainc(2.5, x), [call(POSITIVE)], name="igamma"),
    Record(lambda q: ops.zeta(2.5, q), lambda q: special.zeta(2.5, q), [call(POSITIVE)], name="zeta"),
    Record(ops.bessel_i1e, special.i1e, [call(POSITIVE - 2)]),
]
