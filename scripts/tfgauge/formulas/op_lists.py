"""Ops by what they cost: a fixed amount an element, or unknown.

A function such as exp, tanh or a comparison counts as one operation. Where
tfprof has a figure for an op, this is the same figure.
"""

from tfgauge.graphdef.op_types import any_of


def _by_op(ops_by_cost: dict[int, str]) -> dict[str, int]:
    """{2: "A B"} as {"A": 2, "B": 2}."""
    return {op: cost for cost, ops in ops_by_cost.items() for op in ops.split()}


# FLOPs for each element of the output.
ELEMENTWISE = _by_op({
    1: """Abs Acos Acosh Add AddV2 Angle Asin Asinh Atan Atan2 Atanh BiasAdd
    BiasAddV1 Ceil ComplexAbs Conj Cos Cosh Digamma Div DivNoNan Elu Equal
    Erf Erfc Erfinv Exp Expm1 Floor FloorDiv FloorMod Greater GreaterEqual
    Igamma Igammac Inv IsFinite IsInf IsNan Less LessEqual Lgamma Log Log1p
    Maximum Minimum Mod Mul MulNoNan Ndtri Neg NotEqual Polygamma Pow
    RealDiv Reciprocal Relu Relu6 ReluGrad Relu6Grad Rint Round Selu Sigmoid
    Sign Sin Sinh Softplus Softsign Sqrt Square Sub Tan Tanh TruncateDiv
    TruncateMod Xdivy Zeta BesselI0 BesselI0e BesselI1 BesselI1e Betainc
    Cumsum Cumprod QuantizedAdd QuantizedBiasAdd QuantizedMul QuantizedRelu
    QuantizedRelu6 QuantizedReluX SparseDenseCwiseAdd SparseDenseCwiseDiv
    SparseDenseCwiseMul LinSpace BesselJ0 BesselJ1 BesselK0 BesselK0e BesselK1
    BesselK1e BesselY0 BesselY1 Dawsn Expint FresnelCos FresnelSin Spence
    IgammaGradA RandomGammaGrad NextAfter UniformQuantizedAdd""",
    2: """Rsqrt SquaredDifference LeakyRelu LeakyReluGrad ClipByValue Xlogy
    Xlog1py EluGrad SeluGrad SqrtGrad ApproximateEqual QuantizeV2 Dequantize
    Requantize QuantizeDownAndShrinkRange UniformQuantize UniformDequantize
    UniformRequantize BatchNormWithGlobalNormalization
    QuantizedBatchNormWithGlobalNormalization UniformQuantizedClipByValue
    _MklSwish""",
    3: """_MklFusedMish SigmoidGrad TanhGrad InvGrad ReciprocalGrad SoftplusGrad
    SoftsignGrad Cross CumulativeLogsumexp AdjustContrastv2""",
    4: "RsqrtGrad",
    5: """Softmax LogSoftmax SparseSoftmax FakeQuantWithMinMaxArgs
    FakeQuantWithMinMaxVars FakeQuantWithMinMaxVarsPerChannel
    QuantizeAndDequantize QuantizeAndDequantizeV2 QuantizeAndDequantizeV3
    QuantizeAndDequantizeV4""",
    7: "_MklLayerNorm _MklFusedInstanceNorm",
    9: """ResizeBilinear QuantizedResizeBilinear CropAndResize
    FusedBatchNormGrad FusedBatchNormGradV2 FusedBatchNormGradV3""",
    35: "ResizeBicubic",
})  # fmt: skip

# FLOPs for each element of the first input.
PER_FIRST_INPUT = _by_op({
    1: """Mean SegmentSum SegmentMean SegmentMax SegmentMin SegmentProd
    SegmentSumV2 SegmentMaxV2 SegmentMinV2 SegmentProdV2
    UnsortedSegmentSum UnsortedSegmentMax UnsortedSegmentMin
    UnsortedSegmentProd TopK TopKV2 InTopK InTopKV2 NthElement Bucketize
    ResizeNearestNeighborGrad FractionalMaxPool FractionalAvgPool Multinomial
    StatelessMultinomial CTCGreedyDecoder""",
    2: """EuclideanNorm RequantizationRange FakeQuantWithMinMaxArgsGradient
    FakeQuantWithMinMaxVarsGradient""",
    6: "SparseSoftmaxCrossEntropyWithLogits",
    8: "SoftmaxCrossEntropyWithLogits",
    12: "ResizeBilinearGrad",
    48: "ResizeBicubicGrad",
})  # fmt: skip

ONE_PER_SECOND_INPUT = """
    AssignAdd AssignSub AssignAddVariableOp AssignSubVariableOp UpperBound
    LowerBound SparseReduceSum SparseReduceMax SparseTensorDenseAdd
    SparseReduceSumSparse SparseReduceMaxSparse
""".split()

_SCATTER_KINDS = """
    Scatter ScatterNd ResourceScatter ResourceScatterNd TensorScatter
""".split()
SCATTERS = [
    kind + step
    for kind in _SCATTER_KINDS
    for step in ("Add", "Sub", "Mul", "Div", "Min", "Max")
]

# FLOPs for each element of the gradient, by optimizer and then by op.
_OPTIMIZERS = _by_op({
    2: "GradientDescent",
    4: "Momentum KerasMomentum",
    6: "Adagrad ProximalGradientDescent",
    7: "AdagradV2",
    9: "AdaMax AddSign PowerSign",
    11: "RMSProp ProximalAdagrad AdagradDA",
    12: "Adam",
    13: "AdamWithAmsgrad",
    16: "Adadelta CenteredRMSProp Ftrl FtrlV2",
})  # fmt: skip
OPTIMIZER_UPDATES = {
    kind + optimizer: cost
    for kind in ("Apply", "SparseApply", "ResourceApply", "ResourceSparseApply")
    for optimizer, cost in _OPTIMIZERS.items()
}

# Ops whose work is a function or a program that can't be seen into.
OPAQUE = any_of(r"""
    \w*PyFunc\w* \w*PartitionedCall XlaCallModule XlaLaunch\w* SymbolicGradient
    BatchFunction RemoteCall For ReduceDataset IteratorGetNext\w*
    DatasetToSingleElement TRTEngineOp
""")
