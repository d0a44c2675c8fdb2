"""The operator classes that have settings, or arithmetic of their own."""

import pytest
from spellings.tables import assert_agree, ours_evaluated, rows, theirs_evaluated

import mycena as ms
from mycena import Tensor, ops


def evaluated(expression):
    return ours_evaluated(f"ops.{expression}", ops=ops, T=Tensor)


@rows("""
ApproximateEqual(0.5)(v, p) <> abs(v - p) < 0.5; IsClose(0, 0.5)(v, p) <> abs(v - p) < 0.5
Logit()(p) <> np.log(p / (1 - p)); NanToNum(7)(gaps) <> np.nan_to_num(gaps, nan=7)
SquaredDifference()(v, 1) <> (v - 1) ** 2; DivNoNan()(v, i) <> np.where(i, v / i, 0)
MulNoNan()(gaps[1], j) <> [np.nan, 0, np.nan]
CompareAndBitpack()(b.reshape(3, 8), 0) <> np.packbits(b > 0)[:, None]
FillV2()(T([2]), v[0]) <> v[[0, 0]]; LogSpace(3, 2)(T(0.0), T(2.0)) <> [1, 2, 4]; TensorToTuple()(j) <> j
RaggedRange(ms.int64)(j, j * 0 + 3, j * 0 + 2) <> ([0, 1, 3, 4], [2, 0, 2, 2]); Range()(1, 7, 2) <> [1, 3, 5]
SplitV([1, -1], 1, 2)(m) <> (m[:, :1], m[:, 1:]); Meshgrid("ij")((v, w)) <> np.meshgrid(v, w, indexing="ij")
Roll(1, 0)(m) <> np.roll(m, 1, 0); InvertPermutation()((2, 0, 1)) <> (1, 2, 0)
ParallelConcat()([v, w]) <> [*v, *w]
UnravelIndex()(i, T([2, 4])) <> np.unravel_index(i, (2, 4)); ReverseSequence(1)(m, j * 0 + 4) <> m[:, ::-1]
Tril(1)(m) <> np.tril(m, 1); Triu(1)(m) <> np.triu(m, 1); TrilIndices(3, 4, 1)() <> np.tril_indices(3, 1, 4)
TriuIndices(3, 4, 1)() <> np.triu_indices(3, 1, 4); DiagPart()(ops.diag(m)) <> m
FillDiagonal(0.0)(s) <> s - np.diag(np.diag(s)); MatrixDiagPartV3()(m, T(1), T(0.0)) <> np.diag(m, 1)
TridiagonalMatMul()(*s[:, None], m) <> (np.diag(s[0, :2], 1) + np.diag(s[1]) + np.diag(s[2, 1:], -1)) @ m
TensorScatterElements(0, "add")(w, j, w * 0 + 1) <> w + [1, 0, 2]
IndexPut(1)(w, v[:1], [j]) <> w + v[0] * np.r_[1, 0, 2]
InplaceAdd((0,))(w, v[:1]) <> w + [v[0], 0, 0]; InplaceUpdateV2()(w, 1, v[:1]) <> [w[0], v[0], w[2]]
ScatterMul()(w, j, w * 0 + 2) <> w * [2, 1, 4]; ScatterNdSub()(w, j[:, None], w * 0 + 1) <> w - [1, 0, 2]
CountNonZero([0])(i) <> 4; EqualCount()(i, i.flip(0)) <> [1]
EuclideanNorm()(m, T([1])) <> np.linalg.norm(m, axis=1)
LpNorm(1, 1, epsilon=3.0)(m) <> abs(m).sum(1).clip(3); ReduceStd(1)(m) <> (m.std(1, ddof=1), m.mean(1))
SquareSumAll()(v, p) <> (v @ v, p @ p); CumSum(True, True)(j, 0) <> [2, 2, 0]
CumProd(True)(i, 0) <> [1, 3, 0, 0, 0]
CumulativeLogsumexp()(v, T(0)) <> np.logaddexp.accumulate(v); SegmentSum()(w, j) <> [w[1], 0, w[0] + w[2]]
SegmentProd()(w, j) <> [w[1], 1, w[0] * w[2]]; SegmentMean()(m, j) <> [m[1], m[1] * 0, (m[0] + m[2]) / 2]
SegmentMax()(w, j) <> [w[1], 0, w[::2].max()]; SegmentMin()(w, j) <> [w[1], 0, w[::2].min()]
Sort(0, True)(m) <> (-np.sort(-m, 0), (-m).argsort(0)); TopK()(i, 1) <> ([7], [2])
Median(True)(s)[0] <> np.median(s)
Quantile(1, ignore_nan=True)(gaps[::2], 0.5) <> [2.5, 2.5]
UpperBound()(T([[0, 3]]), i[None]) <> [[2, 1, 2, 2, 1]]
LowerBound()(T([[0, 3]]), i[None]) <> [[1, 0, 2, 1, 1]]; Bucketize([0.0, 3.0])(i) <> np.digitize(i, [0, 3])
ListDiff()(i, j) <> ([3, 7, 3, 1], [0, 2, 3, 4]); SubAndFilter()(i, 3, 1) <> ([2, 2, 0], [0, 3, 4])
Bincount()(i, T(4), p) <> np.bincount(i, p)[:4]; Bincount()(i, T(4), p[:0]) <> [1, 1, 0, 2]
Histogram(2)(v) <> np.histogram(v, 2)[0]; HistogramFixedWidth(2)(i, T([1, 5])) <> [2, 3]
ConfusionMatrix(3)(j, j * 0, j + 1) <> [[1, 0, 0], [0, 0, 0], [6, 0, 0]]; Einsum("ij,jk")((m, n)) <> m @ n
ConjugateTranspose()(z, (1, 0)) <> z.T.conj(); Cholesky(True)(s @ s.T) <> np.linalg.cholesky(s @ s.T).T
Svd(compute_uv=False)(m) <> (np.linalg.svd(m)[1], [0], [0]); Eig()(ops.diag(p)) <> (np.sort(p), 0)
Qr(True)(n) <> np.linalg.qr(n, "complete"); MatrixInverse(True)(n[:3]) <> np.linalg.inv(n[:3].T)
MatrixTriangularSolve(True, True)(s + n[:3], m) <> np.linalg.solve(np.tril(s + n[:3]).T, m)
Lstsq(l2_regularizer=2.0)(n, n) <> np.linalg.solve(n.T @ n + 2 * np.eye(3), n.T @ n)
MatrixSolveLs(False)(n, n, T(2.0)) <> np.eye(3); MatrixLogarithm()(ops.matrix_exp(s / 4)) <> s / 4
NuclearNorm()(m) <> np.linalg.norm(m, "nuc"); FFTWithSize(2, False, True)(b) <> np.fft.rfft2(b)
FFTWithSize(1, True, True, "ortho", True, (7,))(z) <> np.fft.irfft(z, 7, norm="ortho")
FFTWithSize(1, True, False)(z) <> np.fft.ifft(z); HammingWindow(False)(T(4)) <> np.hamming(4)
STFT(4, 1, 4, False, True, True)(v, ops.ones(4)) <> np.fft.rfft([v[:4], v[1:]]).T; Betainc()(2, 1, p) <> p**2
Randperm(3, 9)(T([1])) <> [0, 9, 9]; Multinomial()(T([[0.0, 1.0]]), 2) <> [[1, 1]]
Bernoulli()(w, 1.0) <> [1] * 3
ComputeAccidentalHits()(T([[7], [3]]), i)[:2] <> ([0, 1, 1], [2, 0, 3])
PyFunc(lambda x: x + 1, [v.dtype], [(5,)], [v.dtype], [(5,)])([v]) <> [v + 1]
NoRepeatNGram(2)(T([1, 2, 0, 1, 0, 1]), w) < -9 <> [1, 0, 1]; mixed_precision_cast(ms.float16, (v, i))[1] <> i
Cross()(n, n * n) <> np.cross(n, n * n); Cdist(1.0)(m, m) <> abs(m[:, None] - m).sum(2)
""")
def test_agrees_with_numpy(ours, theirs):
    assert_agree(evaluated(ours), theirs_evaluated(theirs))


@rows("""
SplitV([1, 2], 0, 3)(m) <> size_splits; InvertPermutation()((1, 1)) <> permutation; DiagPart()(m) <> twice
CompareAndBitpack()(m, 0) <> multiple of 8; MatrixLogarithm()(T([[1.0, 1], [0, 1]])) <> eigenvectors
Randperm(2)(T([3])) <> max_length; ParameterizedTruncatedNormal()((5,), p, p, p, v - 9) <> in order
""")
def test_bad_input(ours, theirs):
    with pytest.raises(ValueError, match=theirs):
        evaluated(ours)


@rows("""
TruncatedNormal()((9999,)) <> -2, -0.64, 0.64, 2; UniformInt(1)((9999,), T(2), T(5)) <> 2, 2, 4, 4
ParameterizedTruncatedNormal()((1, 9999), T(1.0), T(2.0), T(1.0), T(3.0)) <> 1, 1.43, 2.39, 3
""")
def test_extremes_and_quartiles(ours, theirs):
    ms.set_seed(0)
    found = ops.quantile(evaluated(ours).float(), Tensor([0, 0.25, 0.75, 1])).tolist()
    assert found == pytest.approx(theirs_evaluated(theirs), abs=0.04)


def test_dividing_by_zero_leaves_no_nan_in_the_gradient():
    gradients = ms.grad(ops.DivNoNan(), (0, 1))(Tensor([1.0, 1.0]), Tensor([0.0, 2.0]))
    assert_agree(gradients, ([0, 0.5], [0, -0.25]))


def test_the_gradient_of_betainc_is_the_density():
    assert_agree(ms.grad(lambda x: ops.Betainc()(2, 3, x))(Tensor(0.5)), 12 * 0.5**3)


def test_edit_distance():
    def sparse(*words):
        places = [[row, column] for row, word in enumerate(words) for column in range(len(word))]
        return Tensor(places), Tensor(list("".join(words).encode())), (len(words), 9)

    assert_agree(
        ops.EditDistance(False)(*sparse("kitten", "ab", ""), *sparse("sitting", "", "xyz")), [3, 2, 3]
    )
    assert_agree(ops.EditDistance()(*sparse("ac"), *sparse("abcd")), [0.5])


def test_switches_follow_tensors(mode):
    function = mode(lambda x: ops.switch(x > 0, x, x * 2))
    assert [function(Tensor(x)).item() for x in (3, -3)] == [3, -6]
    assert ops.switch_layer(Tensor(1), (ops.neg, ops.square)) is ops.square


def test_checks(mode):
    finite, positive = mode(lambda x: ops.CheckNumerics()(x)), mode(lambda x: ops.Assert(1)(x[0] > 0, [x]))
    assert finite(ops.ones(2)).tolist() == [1, 1] and positive(ops.ones(2)) is None
    with pytest.raises(RuntimeError, match="NaN or an infinity"):
        finite(Tensor([1.0, float("inf")]))
    with pytest.raises(RuntimeError, match=r"\[\[-1.0\]\]"):
        positive(-ops.ones(2))


class Scale(ops.PrimitiveWithInfer):
    @ops.prim_attr_register
    def __init__(self, factor, offset=1):
        self.init_prim_io_names(["x"], ["y"])

    def infer_value(self, x):
        return x * self.factor + self.offset


def test_a_users_class(mode):
    scale = Scale(2).shard(((1,),)).set_device("CPU").del_prim_attr("output_names")
    assert repr(scale) == "Prim[Scale]<factor=2, offset=1, input_names=['x']>"
    assert mode(lambda x: scale(x))(ops.ones(1)).tolist() == [3]
    with pytest.raises(NotImplementedError, match=r"ops\.Custom"):
        ops.PrimitiveWithCheck("Mine")(1)
