"""The operators as methods. Each is a function of `ops`, or an overload that leads to one."""

from mycena import ops
from mycena.common import overloads
from mycena.common.data import Handle
from mycena.common.overloads import converter, renaming, with_dim
from mycena.ir import dtypes
from mycena.ops import elementwise, in_place, reductions, scattering, sorting
from mycena.ops.in_place import storing


class Methods(Handle):
    """The part of `Tensor` that only spells operators."""

    # Conversions and new tensors

    detach = ops.stop_gradient
    astype = overloads.astype
    to = overloads.to
    type_as = ops.type_as
    move_to = ops.move_to
    to_coo = ops.dense_to_sparse_coo
    to_csr = ops.dense_to_sparse_csr
    bool = converter(dtypes.bool_)
    byte = converter(dtypes.uint8)
    short = converter(dtypes.int16)
    int = converter(dtypes.int32)
    long = converter(dtypes.int64)
    half = converter(dtypes.float16)
    bfloat16 = converter(dtypes.bfloat16)
    float = converter(dtypes.float32)
    double = converter(dtypes.float64)
    fill = fills = ops.full_like
    new_full = overloads.new_full
    new_ones = overloads.new_ones
    new_zeros = overloads.new_zeros
    new_empty = overloads.new_empty

    # Shapes

    reshape = overloads.reshape
    view = overloads.view
    resize = overloads.resize
    flatten = overloads.flatten
    transpose = overloads.transpose
    permute = overloads.permute
    repeat = overloads.repeat
    repeat_interleave = renaming(overloads.repeat_interleave, axis="dim")
    sum_to_size = overloads.sum_to_size
    reshape_as = view_as = ops.view_as
    expand = broadcast_to = overloads.broadcast_to
    movedim = moveaxis = ops.movedim
    tile = renaming(ops.tile, reps="dims")
    split = renaming(ops.split, dim="axis", split_size="split_size_or_sections")
    squeeze = with_dim(ops.squeeze)
    narrow = with_dim(ops.narrow)
    chunk = with_dim(ops.chunk)
    tensor_split = with_dim(ops.tensor_split)
    ravel = ops.ravel
    t = ops.t
    swapaxes = ops.swapaxes
    swapdims = ops.swapdims
    expand_dims = ops.expand_dims
    unsqueeze = ops.unsqueeze
    expand_as = renaming(ops.expand_as, x="other")
    unbind = ops.unbind
    vsplit = ops.vsplit
    hsplit = ops.hsplit
    dsplit = ops.dsplit
    flip = ops.flip
    fliplr = ops.fliplr
    flipud = ops.flipud
    reverse = ops.reverse
    reverse_sequence = ops.reverse_sequence
    roll = ops.roll
    rot90 = ops.rot90
    fold = ops.fold
    unfold = ops.unfold
    col2im = ops.col2im

    # Reading parts

    select = overloads.select
    gather = overloads.gather
    choose = overloads.choose
    diag = overloads.diag
    trace = overloads.trace
    take = renaming(overloads.take, index="indices")
    diagonal = renaming(ops.diagonal, axis1="dim1", axis2="dim2")
    index_select = with_dim(ops.index_select)
    gather_elements = ops.gather_elements
    gather_nd = ops.gather_nd
    masked_select = ops.masked_select
    nonzero = ops.nonzero
    argwhere = ops.argwhere
    diagflat = ops.diagflat
    tril = ops.tril
    triu = ops.triu

    # Copies with parts changed

    itemset = overloads.itemset
    fill_diagonal = overloads.fill_diagonal
    scatter_add = overloads.scatter_add
    index_add = overloads.index_add
    index_copy = overloads.index_copy
    scatter = renaming(overloads.scatter, axis="dim")
    index_fill = renaming(overloads.index_fill, axis="dim")
    index_put = scattering.index_put
    masked_scatter = scattering.masked_scatter
    scatter_sub = ops.tensor_scatter_sub
    scatter_mul = ops.tensor_scatter_mul
    scatter_div = ops.tensor_scatter_div
    scatter_max = ops.tensor_scatter_max
    scatter_min = ops.tensor_scatter_min
    masked_fill = ops.masked_fill
    inplace_update = ops.inplace_update
    diagonal_scatter = ops.diagonal_scatter
    select_scatter = with_dim(ops.select_scatter)
    slice_scatter = with_dim(ops.slice_scatter)

    # Elementwise

    add = elementwise.add_method
    sub = subtract = ops.subtract
    mul = multiply = ops.mul
    div = divide = ops.div
    true_divide = ops.true_divide
    floor_divide = ops.floor_divide
    remainder = renaming(ops.remainder, divisor="other")
    fmod = ops.fmod
    neg = negative = ops.neg
    positive = ops.positive
    abs = absolute = ops.abs
    sign = ops.sign
    sgn = ops.sgn
    signbit = ops.signbit
    copysign = ops.copysign
    addcmul = ops.addcmul
    addcdiv = ops.addcdiv
    lerp = ops.lerp
    pow = ops.pow
    float_power = ops.float_power
    square = ops.square
    sqrt = ops.sqrt
    rsqrt = ops.rsqrt
    reciprocal = inv = ops.reciprocal
    hypot = ops.hypot
    exp = ops.exp
    expm1 = ops.expm1
    log = ops.log
    log1p = ops.log1p
    log2 = ops.log2
    log10 = ops.log10
    logaddexp = ops.logaddexp
    logaddexp2 = ops.logaddexp2
    logit = ops.logit
    xlogy = ops.xlogy
    xdivy = ops.xdivy
    erf = ops.erf
    erfc = ops.erfc
    sin = ops.sin
    cos = ops.cos
    tan = ops.tan
    asin = arcsin = ops.asin
    acos = arccos = ops.acos
    atan = arctan = ops.atan
    atan2 = arctan2 = ops.atan2
    sinh = ops.sinh
    cosh = ops.cosh
    tanh = ops.tanh
    asinh = arcsinh = ops.asinh
    acosh = arccosh = ops.acosh
    atanh = arctanh = ops.atanh
    sinc = ops.sinc
    deg2rad = ops.deg2rad
    rad2deg = ops.rad2deg
    floor = ops.floor
    ceil = ops.ceil
    trunc = ops.trunc
    round = elementwise.round_method
    frac = ops.frac
    equal = eq = ops.equal
    not_equal = ne = ops.not_equal
    less = lt = ops.less
    less_equal = le = ops.less_equal
    greater = gt = ops.greater
    greater_equal = ge = ops.greater_equal
    isnan = ops.isnan
    isinf = ops.isinf
    isposinf = ops.isposinf
    isneginf = ops.isneginf
    isfinite = ops.isfinite
    isclose = ops.isclose
    logical_and = ops.logical_and
    logical_or = ops.logical_or
    logical_xor = ops.logical_xor
    logical_not = ops.logical_not
    bitwise_and = ops.bitwise_and
    bitwise_or = ops.bitwise_or
    bitwise_xor = ops.bitwise_xor
    bitwise_not = invert = ops.bitwise_not
    bitwise_left_shift = ops.bitwise_left_shift
    bitwise_right_shift = ops.bitwise_right_shift
    maximum = ops.maximum
    minimum = ops.minimum
    fmax = ops.fmax
    fmin = ops.fmin
    where = elementwise.where_method
    clamp = clip = ops.clamp
    nan_to_num = ops.nan_to_num
    heaviside = ops.heaviside
    relu = ops.relu
    sigmoid = ops.sigmoid
    hardshrink = ops.hardshrink
    soft_shrink = ops.soft_shrink
    approximate_equal = ops.approximate_equal
    gcd = ops.gcd
    lcm = ops.lcm
    ldexp = ops.ldexp
    nextafter = ops.nextafter
    real = ops.real
    imag = ops.imag
    conj = ops.conj
    angle = ops.angle
    isreal = ops.isreal
    erfinv = ops.erfinv
    lgamma = ops.lgamma
    digamma = ops.digamma
    mvlgamma = ops.mvlgamma
    i0 = ops.i0
    igamma = ops.igamma
    igammac = ops.igammac

    # Reductions

    sum = reductions.sum_method
    prod = reductions.prod_method
    mean = reductions.mean_method
    var = reductions.var_method
    std = reductions.std_method
    max = reductions.max_method
    min = reductions.min_method
    argmax = reductions.argmax_method
    argmin = reductions.argmin_method
    any = reductions.any_method
    all = reductions.all_method
    amax = ops.amax
    amin = ops.amin
    aminmax = ops.aminmax
    nansum = with_dim(ops.nansum)
    nanmean = with_dim(ops.nanmean)
    count_nonzero = with_dim(ops.count_nonzero, "keep_dims")
    logsumexp = ops.logsumexp
    norm = ops.norm
    cov = ops.cov
    renorm = ops.renorm
    unsorted_segment_max = ops.unsorted_segment_max
    unsorted_segment_min = ops.unsorted_segment_min
    unsorted_segment_prod = ops.unsorted_segment_prod
    ptp = overloads.ptp
    argmax_with_value = overloads.argmax_with_value
    argmin_with_value = overloads.argmin_with_value
    allclose = overloads.allclose

    # Scans, sorting and searching

    cumsum = with_dim(overloads.cumsum)
    softmax = with_dim(overloads.softmax)
    sort = with_dim(overloads.sort)
    argsort = with_dim(overloads.argsort)
    log_softmax = with_dim(ops.log_softmax)
    cummax = with_dim(ops.cummax)
    cummin = with_dim(ops.cummin)
    logcumsumexp = with_dim(ops.logcumsumexp)
    diff = with_dim(ops.diff)
    median = with_dim(ops.median)
    nanmedian = with_dim(ops.nanmedian)
    quantile = with_dim(ops.quantile)
    nanquantile = with_dim(ops.nanquantile)
    kthvalue = with_dim(sorting.kthvalue)
    cumprod = ops.cumprod
    msort = ops.msort
    topk = ops.topk
    top_k = ops.top_k
    unique_consecutive = ops.unique_consecutive
    unique_with_pad = ops.unique_with_pad
    bincount = ops.bincount
    histc = ops.histc
    searchsorted = overloads.searchsorted
    unique = overloads.unique

    # Products and linear algebra

    matmul = ops.matmul
    mm = ops.mm
    bmm = ops.bmm
    mv = ops.mv
    dot = ops.dot
    inner = ops.inner
    outer = ops.outer
    ger = ops.ger
    cross = ops.cross
    addmm = ops.addmm
    addmv = ops.addmv
    addr = ops.addr
    addbmm = ops.addbmm
    baddbmm = ops.baddbmm
    adjoint = ops.adjoint
    inverse = ops.inverse
    det = ops.det
    logdet = ops.logdet
    slogdet = ops.slogdet
    matrix_determinant = ops.matrix_determinant
    log_matrix_determinant = ops.log_matrix_determinant
    matrix_power = ops.matrix_power
    cholesky = ops.cholesky
    cholesky_inverse = ops.cholesky_inverse
    cholesky_solve = ops.cholesky_solve
    lu_solve = ops.lu_solve
    lstsq = ops.lstsq
    eigvals = ops.eigvals
    svd = ops.svd
    geqrf = ops.geqrf
    orgqr = ops.orgqr
    ormqr = renaming(ops.ormqr, input2="tau", input3="other")
    qr = overloads.qr
    triangular_solve = overloads.triangular_solve

    # Random numbers

    bernoulli = overloads.bernoulli
    cauchy = overloads.cauchy
    log_normal = overloads.log_normal
    uniform = in_place.uniform
    multinomial = ops.multinomial
    random_categorical = ops.random_categorical

    # Writing in place

    zero_ = ops.zero_
    put_ = ops.put_
    clamp_ = ops.clamp_
    tanh_ = ops.tanh_
    normal_ = ops.normal_
    uniform_ = ops.uniform_
    bernoulli_ = ops.bernoulli_
    exponential_ = ops.exponential_
    random_ = ops.random_
    sigmoid_ = ops.inplace_sigmoid
    scatter_ = overloads.scatter_
    scatter_add_ = overloads.scatter_add_
    index_add_ = overloads.index_add_
    add_ = storing(add)
    sub_ = storing(sub)
    mul_ = storing(mul)
    div_ = storing(div)
    floor_divide_ = storing(floor_divide)
    remainder_ = storing(ops.remainder)
    exp_ = storing(exp)
    log_ = storing(log)
    floor_ = storing(floor)
    sign_ = storing(sign)
    erfinv_ = ops.erfinv_
    addmm_ = storing(addmm)
    masked_fill_ = storing(masked_fill)
    masked_scatter_ = storing(masked_scatter)
    fill_diagonal_ = storing(fill_diagonal)
    index_copy_ = storing(index_copy)
    index_fill_ = storing(index_fill)
    index_put_ = storing(index_put)
