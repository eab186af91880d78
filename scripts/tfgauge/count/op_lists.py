"""Ops by what they cost: a fixed amount an element, nothing, or unknown.

A function such as exp, tanh or a comparison counts as one operation. Where
tfprof has a figure for an op, this is the same figure.
"""

import functools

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
    SparseDenseCwiseMul LinSpace""",
    2: """Rsqrt SquaredDifference LeakyRelu LeakyReluGrad ClipByValue Xlogy
    Xlog1py EluGrad SeluGrad SqrtGrad ApproximateEqual QuantizeV2 Dequantize
    Requantize QuantizeDownAndShrinkRange UniformQuantize UniformDequantize
    UniformRequantize BatchNormWithGlobalNormalization
    QuantizedBatchNormWithGlobalNormalization""",
    3: """SigmoidGrad TanhGrad InvGrad ReciprocalGrad SoftplusGrad
    SoftsignGrad Cross CumulativeLogsumexp AdjustContrastv2""",
    4: "RsqrtGrad",
    5: """Softmax LogSoftmax SparseSoftmax FakeQuantWithMinMaxArgs
    FakeQuantWithMinMaxVars FakeQuantWithMinMaxVarsPerChannel
    QuantizeAndDequantize QuantizeAndDequantizeV2 QuantizeAndDequantizeV3
    QuantizeAndDequantizeV4""",
    9: """ResizeBilinear QuantizedResizeBilinear CropAndResize
    FusedBatchNormGrad FusedBatchNormGradV2 FusedBatchNormGradV3""",
    35: "ResizeBicubic",
})  # fmt: skip

# FLOPs for each element of the first input.
PER_FIRST_INPUT = _by_op({
    1: """Mean SegmentSum SegmentMean SegmentMax SegmentMin SegmentProd
    SegmentSumV2 UnsortedSegmentSum UnsortedSegmentMax UnsortedSegmentMin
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

# Ops that store, move, pick, convert, decode or draw values.
_FREE = any_of(r"""
    Const HostConst Placeholder\w* NoOp ControlTrigger (Ref)?Identity IdentityN
    (Ref)?(Enter|Exit|Merge|Switch|NextIteration|Select) _SwitchN LoopCond
    ToBool StopGradient PreventGradient Snapshot DeepCopy Copy(Host)?
    GuaranteeConst EnsureShape CheckNumerics\w* Assert Print\w* FakeParam
    Debug\w*Identity\w* (Temporary|DestroyTemporary)?Variable(V2|Shape)?
    VarHandleOp ReadVariableOp Assign AssignVariableOp \w*IsInitializedOp
    IsVariableInitialized DisableCopyOnRead DestroyResourceOp Optional\w+ Shape
    ShapeN Size Rank (Quantized)?Reshape Squeeze ExpandDims
    (Conjugate)?Transpose Cast Bitcast (Quantized|Parallel)?Concat(V2)? Pack
    Unpack Split SplitV Slice Tile (Resource)?StridedSlice(Assign|Grad)?
    TensorStridedSliceUpdate (Mirror)?Pad(V2|Grad)? BroadcastTo
    Reverse(V2|Sequence)? Roll Fill Empty ZerosLike OnesLike OneHot Range
    Select(V2)? Where Unique\w* ListDiff (Resource|Ragged)?Gather(V2|Nd)?
    ScatterNd (Resource|Tensor)?Scatter(Nd)?Update InplaceUpdate
    (Parallel)?Dynamic(Stitch|Partition) SpaceTo\w+ BatchToSpace\w* DepthToSpace
    Extract(Image|Volume)Patches (Matrix)?Diag(Part)?(V\d)? MatrixSetDiag(V\d)?
    MatrixBandPart ResizeNearestNeighbor Real Imag Complex Tensor(Array|List)\w*
    EmptyTensorList Stack(Push|Pop|Close)?(V2)?
    Sparse(ToDense|Reshape|Reorder|Concat|Slice|Split|FillEmptyRows\w*|Cross\w*)
    Ragged(Tensor\w+|Range|Cross) \w*SetOperation (Des|S)erialize\w+
    (Stateless|Stateful)?(Random\w+|(Parameterized)?TruncatedNormal\w*) Rng\w+
    \w*CandidateSampler Decode\w+ Encode\w+ Parse\w+ AsString String\w+
    \w*HashTable\w* LookupTable\w+ InitializeTable\w* \w*Queue\w* \w*Summary\w*
    Save\w* Restore\w* CudnnRNN(Params|Canonical)\w+ Timestamp
""")

# Ops whose work is a function or a program that can't be seen into.
OPAQUE = any_of(r"""
    \w*PyFunc\w* \w*PartitionedCall XlaCallModule XlaLaunch\w* SymbolicGradient
    BatchFunction RemoteCall For ReduceDataset IteratorGetNext\w*
    DatasetToSingleElement TRTEngineOp
""")


@functools.cache
def is_free(op: str) -> bool:
    return _FREE.fullmatch(op) is not None
