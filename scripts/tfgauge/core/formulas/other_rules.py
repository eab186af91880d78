"""The ops that count toward FLOPs, and have no multiply-adds."""

import math

from tfgauge.core.formulas import op_lists
from tfgauge.core.formulas.rules import Cost, Op, rule
from tfgauge.readers.protos.op_types import op_def

# Ops that cost a fixed amount for each element; op_lists.py has the amounts.


@rule(*op_lists.ELEMENTWISE, floats_only=True)
def elementwise(op: Op) -> Cost:
    return Cost(other=op.out_size() * op_lists.ELEMENTWISE[op.type])


@rule(*op_lists.PER_FIRST_INPUT, floats_only=True)
def per_first_input(op: Op) -> Cost:
    return Cost(other=op.size(0) * op_lists.PER_FIRST_INPUT[op.type])


@rule(*op_lists.ONE_PER_SECOND_INPUT, floats_only=True)
def one_per_second_input(op: Op) -> Cost:
    return Cost(other=op.size(1))


@rule(*op_lists.SCATTERS, floats_only=True)
def scatter(op: Op) -> Cost:
    """One for each element of the updates."""
    return Cost(other=op.size(2))


@rule(*op_lists.OPTIMIZER_UPDATES)
def optimizer_update(op: Op) -> Cost:
    names = [arg.name for arg in op_def(op.type).input_arg]
    gradient = names.index("grad" if "grad" in names else "delta")
    return Cost(other=op.size(gradient) * op_lists.OPTIMIZER_UPDATES[op.type])


@rule("_UnaryOpsComposition")
def composed_functions(op: Op) -> Cost:
    names = [name.decode() for name in op.attr("op_names")]
    each = sum(op_lists.ELEMENTWISE.get(name, 1) for name in names)
    return Cost(other=op.out_size() * each)


# Reductions.


@rule("Bincount DenseBincount", floats_only=True)
def bincount(op: Op) -> Cost:
    """One sum for each value."""
    return Cost(other=op.size(0))


@rule("RaggedBincount SparseBincount", floats_only=True)
def bincount_of_rows(op: Op) -> Cost:
    return Cost(other=op.size(1))


@rule("Sum Prod Max Min ArgMax ArgMin BiasAddGrad", floats_only=True)
def reduction(op: Op) -> Cost:
    return Cost(other=max(0, op.size(0) - op.out_size()))


@rule("AddN AccumulateNV2", floats_only=True)
def add_n(op: Op) -> Cost:
    return Cost(other=op.out_size() * (len(op.inputs) - 1))


@rule("L2Loss")
def l2_loss(op: Op) -> Cost:
    return Cost(other=max(0, 3 * op.size(0) - 1))


@rule("SparseSegmentSum SparseSegmentMean SparseSegmentSqrtN", floats_only=True)
@rule(
    "SparseSegmentSumWithNumSegments SparseSegmentMeanWithNumSegments",
    "SparseSegmentSqrtNWithNumSegments",
    "SparseSegmentSumGrad SparseSegmentMeanGrad SparseSegmentSqrtNGrad",
    "SparseSegmentSumGradV2 SparseSegmentMeanGradV2 SparseSegmentSqrtNGradV2",
)
def sparse_segments(op: Op) -> Cost:
    rows_picked = op.size(1)
    return Cost(other=rows_picked * math.prod(op.input(0)[1:]))


# Windows over an image.


def _window_size(op: Op, sizes_input: int) -> int:
    """The V2 ops take their window as an input, and not as an attribute."""
    return int(math.prod(op.attr("ksize") or op.value(sizes_input)))


@rule("MaxPool AvgPool MaxPool3D AvgPool3D MaxPoolWithArgmax", floats_only=True)
@rule("QuantizedMaxPool QuantizedAvgPool")
@rule("MaxPoolV2", reads=1, floats_only=True)
def pool(op: Op) -> Cost:
    return Cost(other=op.out_size() * _window_size(op, 1))


@rule("MaxPoolGrad MaxPool3DGrad MaxPoolGradWithArgmax")
@rule("MaxPoolGradV2", reads=3)
def max_pool_gradient(op: Op) -> Cost:
    """It finds each maximum again, and adds a gradient to it."""
    return Cost(other=op.size(1) * (_window_size(op, 3) + 1))


@rule("AvgPoolGrad AvgPool3DGrad")
def average_pool_gradient(op: Op) -> Cost:
    return Cost(other=2 * op.size(1) * math.prod(op.attr("ksize")))


@rule("Dilation2D")
def dilation(op: Op) -> Cost:
    """A sum and a comparison for each place in the window."""
    return Cost(other=2 * op.out_size() * math.prod(op.input(1)[:2]))


@rule("ResizeArea", floats_only=True)
def resize_area(op: Op) -> Cost:
    """Weigh and add each pixel of the finer grid, then scale each result."""
    return Cost(other=2 * max(op.size(0), op.out_size()) + op.out_size())


@rule("NonMaxSuppression", *(f"NonMaxSuppressionV{v}" for v in range(2, 6)))
def non_max_suppression(op: Op) -> Cost:
    """Nominal: each score, and 12 for the overlap of two boxes that stay."""
    return Cost(other=op.size(1) + 12 * math.comb(op.out_size(), 2))


@rule("CombinedNonMaxSuppression")
def combined_non_max_suppression(op: Op) -> Cost:
    """Nominal, as above, with each image's output taken to be full."""
    images, kept = op.output(1)
    return Cost(other=op.size(1) + 12 * images * math.comb(kept, 2))


# Half the width of each kernel, in pixels.
_KERNEL_RADII = {
    "box": 0.5,
    "triangle": 1,
    "lanczos1": 1,
    "gaussian": 1.5,
    "keyscubic": 2,
    "mitchellcubic": 2,
    "lanczos3": 3,
    "lanczos5": 5,
}


@rule("ScaleAndTranslate")
def scale_and_translate(op: Op) -> Cost:
    """A weighted sum down the rows, then one along them. Against aliasing, the
    kernel is widened by as much as the image shrinks."""
    batch, height, width, channels = op.input(0)
    _, new_height, new_width, _ = op.output()

    def taps(size: int, new_size: int) -> int:
        widening = max(1, size / new_size) if op.attr("antialias") else 1
        radius = _KERNEL_RADII[op.attr("kernel_type").lower()]
        return min(size, math.ceil(2 * radius * widening))

    down = new_height * width * taps(height, new_height)
    along = new_height * new_width * taps(width, new_width)
    return Cost(other=2 * batch * channels * (down + along))


@rule("ImageProjectiveTransformV2 ImageProjectiveTransformV3")
def projective_transform(op: Op) -> Cost:
    """14 to find each pixel's source, and 9 a value as in bilinear resizing."""
    pixels = math.prod(op.output()[:-1])
    blending = 9 if op.attr("interpolation") == "BILINEAR" else 0
    return Cost(other=14 * pixels + blending * op.out_size())


# Connectionist temporal classification. Both figures are nominal.


@rule("CTCLoss CTCLossV2")
def ctc_loss(op: Op) -> Cost:
    """A softmax and its gradient; then, at each time step, a forward and a
    backward recursion of 10 operations over each label and each blank."""
    steps, batch, _ = op.input(0)
    states = 2 * op.size(2) + batch
    return Cost(other=6 * op.size(0) + 2 * 10 * steps * states)


@rule("CTCBeamSearchDecoder")
def ctc_beam_search(op: Op) -> Cost:
    """A softmax, and for each beam a sum and a comparison with each class."""
    return Cost(other=op.size(0) * (5 + 2 * op.attr("beam_width")))


# Normalization.


@rule("FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3 _FusedBatchNormEx")
def batch_norm(op: Op) -> Cost:
    """Scale and shift; in training, also the mean and the variance."""
    per_element = 6 if op.attr("is_training") else 2
    channels = op.size(1)
    return Cost(other=per_element * op.size(0) + 6 * channels)


@rule("LRN LRNGrad")
def local_response_norm(op: Op) -> Cost:
    """A square, the sum over the window, then scale, bias, power and divide."""
    per_element = 1 + 2 * op.attr("depth_radius") + 4
    passes = 2 if op.type == "LRNGrad" else 1
    return Cost(other=passes * op.size(0) * per_element)


# Signals.


def _fft_flops(points: int, real: bool) -> float:
    flops = 5 * points * math.log2(max(points, 1))
    return flops / 2 if real else flops


@rule("FFT FFT2D FFT3D IFFT IFFT2D IFFT3D IRFFT IRFFT2D IRFFT3D")
@rule("RFFT RFFT2D RFFT3D", reads=1)
def fft(op: Op) -> Cost:
    rank = {"2D": 2, "3D": 3}.get(op.type[-2:], 1)
    transforms = math.prod(op.output()[:-rank])
    if op.type.startswith("RFFT"):  # whose output is only half the spectrum
        points = int(op.value(1).prod())
    else:
        points = math.prod(op.output()[-rank:])
    each = _fft_flops(points, real="RFFT" in op.type)
    return Cost(other=round(transforms * each))


@rule("FFTND IFFTND RFFTND IRFFTND", reads=1)
def fft_over_axes(op: Op) -> Cost:
    lengths = op.value(1)
    axes = {axis % len(op.input(0)) for axis in op.value(2).flat}
    others = [n for axis, n in enumerate(op.input(0)) if axis not in axes]
    each = _fft_flops(int(lengths.prod()), real="RFFT" in op.type)
    return Cost(other=round(math.prod(others) * each))


@rule("AudioSpectrogram")
def spectrogram(op: Op) -> Cost:
    """For each frame: the window, a real FFT, and 3 for each magnitude."""
    *frames, bins = op.output()
    transform = _fft_flops(2 * (bins - 1), real=True)
    each = op.attr("window_size") + transform + 3 * bins
    return Cost(other=round(math.prod(frames) * each))


@rule("Mfcc")
def mfcc(op: Op) -> Cost:
    """For each frame: a root and two weighted sums for each bin, a logarithm
    for each filter, and the cosine transform as a product."""
    *frames, bins = op.input(0)
    filters = op.attr("filterbank_channel_count")
    coefficients = op.attr("dct_coefficient_count")
    each = 5 * bins + filters + 2 * filters * coefficients
    return Cost(other=math.prod(frames) * each)


# Matrix factorizations and solvers, which count toward FLOPs.
#
# The figures are the textbook ones, to their leading term (Golub and Van Loan,
# Matrix Computations). Those of the iterative methods, for singular values and
# eigenvalues, are typical and not exact.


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
