"""The ops that cost a fixed amount for each element, and the free ones."""

from tfgauge.readers.protos.op_types import any_of

# Ops by what they cost: a fixed amount an element, or unknown.
#
# A function such as exp, tanh or a comparison counts as one operation. Where
# tfprof has a figure for an op, this is the same figure.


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


# The ops that do no floating-point arithmetic.
#
# They store, move, pick, convert, decode or draw values, or work on integers,
# booleans or strings alone. Each is listed by name, so that an op which a later
# TensorFlow adds is unknown, and not free, until someone has looked at it.

_NAMES = """
    AddManySparseToTensorsMap AddSparseToTensorsMap All AllCandidateSampler
    AnonymousHashTable AnonymousMemoryCache AnonymousMutableDenseHashTable
    AnonymousMutableHashTable AnonymousMutableHashTableOfTensors
    AnonymousRandomSeedGenerator AnonymousSeedGenerator Any AsString Assert
    Assign AssignVariableOp AudioSummary AudioSummaryV2 Barrier BarrierClose
    BarrierIncompleteSize BarrierInsertMany BarrierReadySize BarrierTakeMany
    BatchMatrixBandPart BatchMatrixDiag BatchMatrixDiagPart BatchMatrixSetDiag
    BatchToSpace BatchToSpaceND Bitcast BitwiseAnd BitwiseOr BitwiseXor
    BroadcastArgs BroadcastGradientArgs BroadcastTo CSRSparseMatrixComponents
    CSRSparseMatrixToDense CSRSparseMatrixToSparseTensor Cast CheckNumerics
    CheckNumericsV2 CloseSummaryWriter Complex
    CompositeTensorVariantFromComponents CompositeTensorVariantToComponents
    ComputeAccidentalHits Concat ConcatOffset ConcatV2 ConjugateTranspose Const
    ConsumeMutexLock ControlTrigger Copy CopyHost CountUpTo
    CreateSummaryDbWriter CreateSummaryFileWriter CudnnRNNCanonicalToParams
    CudnnRNNCanonicalToParamsV2 CudnnRNNParamsSize CudnnRNNParamsToCanonical
    CudnnRNNParamsToCanonicalV2 DataFormatDimMap DataFormatVecPermute
    DebugGradientIdentity DebugGradientRefIdentity DebugIdentity DebugIdentityV2
    DebugIdentityV3 DecodeAndCropJpeg DecodeBase64 DecodeBmp DecodeCSV
    DecodeCompressed DecodeGif DecodeImage DecodeJSONExample DecodeJpeg
    DecodeJxl DecodePaddedRaw DecodePng DecodeProtoV2 DecodeRaw DecodeWav
    DecodeWebP DeepCopy DeleteMemoryCache DeleteRandomSeedGenerator
    DeleteSeedGenerator DenseToCSRSparseMatrix DenseToDenseSetOperation
    DenseToSparseSetOperation DepthToSpace DeserializeManySparse
    DeserializeSparse DestroyResourceOp DestroyTemporaryVariable DeviceIndex
    Diag DiagPart DisableCopyOnRead DummyMemoryCache DummySeedGenerator
    DynamicPartition DynamicStitch EditDistance Empty EmptyTensorList
    EmptyTensorMap EncodeBase64 EncodeJpeg EncodeJpegVariableQuality EncodePng
    EncodeProto EncodeWav EnsureShape Enter Exit ExpandDims
    ExperimentalStatsAggregatorSummary ExtractImagePatches ExtractJpegShape
    ExtractVolumePatches FIFOQueue FIFOQueueV2 FakeParam FakeQueue Fill
    Fingerprint FixedUnigramCandidateSampler FlushSummaryWriter Gather GatherNd
    GatherV2 GuaranteeConst HashTable HashTableV2 HistogramSummary HostConst
    Identity IdentityN Imag ImageSummary ImmutableConst InitializeTable
    InitializeTableFromTextFile InitializeTableFromTextFileV2 InitializeTableV2
    InplaceUpdate Invert InvertPermutation IsVariableInitialized
    LearnedUnigramCandidateSampler LeftShift ListDiff LogUniformCandidateSampler
    LogicalAnd LogicalNot LogicalOr LookupTableExport LookupTableExportV2
    LookupTableFind LookupTableFindV2 LookupTableImport LookupTableImportV2
    LookupTableInsert LookupTableInsertV2 LookupTableRemoveV2 LookupTableSize
    LookupTableSizeV2 LoopCond MapClear MapIncompleteSize MapPeek MapSize
    MapStage MapUnstage MapUnstageNoKey MatchingFiles MatrixBandPart MatrixDiag
    MatrixDiagPart MatrixDiagPartV2 MatrixDiagPartV3 MatrixDiagV2 MatrixDiagV3
    MatrixSetDiag MatrixSetDiagV2 MatrixSetDiagV3 Merge MergeSummary
    MergeV2Checkpoints MirrorPad MirrorPadGrad MutableDenseHashTable
    MutableDenseHashTableV2 MutableHashTable MutableHashTableOfTensors
    MutableHashTableOfTensorsV2 MutableHashTableV2 MutexLock MutexV2
    NextIteration NoOp NonDeterministicInts OneHot OnesLike OptionalFromValue
    OptionalGetValue OptionalHasValue OptionalNone OrderedMapClear
    OrderedMapIncompleteSize OrderedMapPeek OrderedMapSize OrderedMapStage
    OrderedMapUnstage OrderedMapUnstageNoKey Pack Pad PadV2 PaddingFIFOQueue
    PaddingFIFOQueueV2 ParallelConcat ParallelDynamicStitch
    ParameterizedTruncatedNormal ParseExample ParseExampleV2
    ParseSequenceExample ParseSequenceExampleV2 ParseSingleExample
    ParseSingleSequenceExample ParseTensor Placeholder PlaceholderV2
    PlaceholderWithDefault PopulationCount PreventGradient Print PrintV2
    PriorityQueue PriorityQueueV2 QuantizedConcat QuantizedConcatV2
    QuantizedReshape QueueClose QueueCloseV2 QueueDequeue QueueDequeueMany
    QueueDequeueManyV2 QueueDequeueUpTo QueueDequeueUpToV2 QueueDequeueV2
    QueueEnqueue QueueEnqueueMany QueueEnqueueManyV2 QueueEnqueueV2
    QueueIsClosed QueueIsClosedV2 QueueSize QueueSizeV2 RaggedCross
    RaggedFillEmptyRows RaggedFillEmptyRowsGrad RaggedGather RaggedRange
    RaggedTensorFromVariant RaggedTensorToSparse RaggedTensorToTensor
    RaggedTensorToVariant RaggedTensorToVariantGradient RandomCrop RandomGamma
    RandomIndexShuffle RandomPoisson RandomPoissonV2 RandomShuffle
    RandomShuffleQueue RandomShuffleQueueV2 RandomStandardNormal RandomUniform
    RandomUniformInt Range Rank ReadFile ReadVariableOp Real ReduceJoin RefEnter
    RefExit RefIdentity RefMerge RefNextIteration RefSelect RefSwitch
    RegexFullMatch RegexReplace Reshape ResizeNearestNeighbor ResourceCountUpTo
    ResourceGather ResourceGatherNd ResourceScatterNdUpdate
    ResourceScatterUpdate ResourceStridedSliceAssign Restore RestoreSlice
    RestoreV2 Reverse ReverseSequence ReverseV2 RightShift RngReadAndSkip
    RngSkip Roll SampleDistortedBoundingBox SampleDistortedBoundingBoxV2 Save
    SaveSlices SaveV2 ScalarSummary ScatterNd ScatterNdUpdate ScatterUpdate
    Select SelectV2 SerializeManySparse SerializeSparse SerializeTensor SetSize
    Shape ShapeN ShardedFilename ShardedFilespec Size Slice Snapshot SobolSample
    SpaceToBatch SpaceToBatchND SpaceToDepth SparseAddGrad SparseConcat
    SparseCross SparseCrossHashed SparseCrossV2 SparseFillEmptyRows
    SparseFillEmptyRowsGrad SparseMatrixNNZ SparseMatrixTranspose
    SparseMatrixZeros SparseReorder SparseReshape SparseSlice SparseSliceGrad
    SparseSplit SparseTensorToCSRSparseMatrix SparseToDense
    SparseToSparseSetOperation Split SplitV Squeeze Stack StackClose
    StackCloseV2 StackPop StackPopV2 StackPush StackPushV2 StackV2 Stage
    StageClear StagePeek StageSize StatefulRandomBinomial StatefulStandardNormal
    StatefulStandardNormalV2 StatefulTruncatedNormal StatefulUniform
    StatefulUniformFullInt StatefulUniformInt
    StatelessParameterizedTruncatedNormal StatelessRandomBinomial
    StatelessRandomGammaV2 StatelessRandomGammaV3 StatelessRandomGetAlg
    StatelessRandomGetKeyCounter StatelessRandomGetKeyCounterAlg
    StatelessRandomNormal StatelessRandomNormalV2 StatelessRandomPoisson
    StatelessRandomUniform StatelessRandomUniformFullInt
    StatelessRandomUniformFullIntV2 StatelessRandomUniformInt
    StatelessRandomUniformIntV2 StatelessRandomUniformV2
    StatelessSampleDistortedBoundingBox StatelessShuffle
    StatelessTruncatedNormal StatelessTruncatedNormalV2 StaticRegexFullMatch
    StaticRegexReplace StatsAggregatorSetSummaryWriter StatsAggregatorSummary
    StopGradient StridedSlice StridedSliceAssign StridedSliceGrad StringFormat
    StringJoin StringLength StringLower StringNGrams StringSplit StringSplitV2
    StringStrip StringToHashBucket StringToHashBucketFast
    StringToHashBucketStrong StringToNumber StringUpper Substr SummaryWriter
    Switch TakeManySparseFromTensorsMap TemporaryVariable TensorArray
    TensorArrayClose TensorArrayCloseV2 TensorArrayCloseV3 TensorArrayConcat
    TensorArrayConcatV2 TensorArrayConcatV3 TensorArrayGather
    TensorArrayGatherV2 TensorArrayGatherV3 TensorArrayGrad TensorArrayGradV2
    TensorArrayGradV3 TensorArrayGradWithShape TensorArrayPack TensorArrayRead
    TensorArrayReadV2 TensorArrayReadV3 TensorArrayScatter TensorArrayScatterV2
    TensorArrayScatterV3 TensorArraySize TensorArraySizeV2 TensorArraySizeV3
    TensorArraySplit TensorArraySplitV2 TensorArraySplitV3 TensorArrayUnpack
    TensorArrayV2 TensorArrayV3 TensorArrayWrite TensorArrayWriteV2
    TensorArrayWriteV3 TensorListConcat TensorListConcatLists TensorListConcatV2
    TensorListElementShape TensorListFromTensor TensorListGather
    TensorListGetItem TensorListLength TensorListPopBack TensorListPushBack
    TensorListPushBackBatch TensorListReserve TensorListResize TensorListScatter
    TensorListScatterIntoExistingList TensorListScatterV2 TensorListSetItem
    TensorListSplit TensorListStack TensorMapErase TensorMapHasKey
    TensorMapInsert TensorMapLookup TensorMapSize TensorMapStackKeys
    TensorScatterUpdate TensorStridedSliceUpdate TensorSummary TensorSummaryV2
    ThreadUnsafeUnigramCandidateSampler Tile Timestamp ToBool Transpose
    TruncatedNormal UnicodeDecode UnicodeDecodeWithOffsets UnicodeEncode
    UnicodeScript UnicodeTranscode UniformCandidateSampler Unique UniqueV2
    UniqueWithCounts UniqueWithCountsV2 Unpack UnravelIndex UnsortedSegmentJoin
    Unstage VarHandleOp VarIsInitializedOp Variable VariableShape VariableV2
    Where WriteAudioSummary WriteFile WriteGraphSummary WriteHistogramSummary
    WriteImageSummary WriteRawProtoSummary WriteScalarSummary WriteSummary
    XlaBroadcastHelper XlaConcatND XlaDynamicSlice XlaDynamicUpdateSlice
    XlaGather XlaOptimizationBarrier XlaPad XlaReducePrecision
    XlaRemoveDynamicDimensionSize XlaReplicaId XlaRngBitGenerator XlaSetBound
    XlaSetDynamicDimensionSize XlaSharding XlaSplitND ZerosLike _Arg
    _ArrayToList _CopyFromGpuToHost _CopyFromHostToGpu _DeviceArg _DeviceRetval
    _EagerConst _HostCast _HostRecv _HostSend _ListToArray _MklConcat
    _MklConcatV2 _MklConjugateTranspose _MklQuantizedConcatV2 _MklTranspose
    _ParallelConcatStart _ParallelConcatUpdate _ReadVariablesOp _Recv _Retval
    _ScopedAllocator _ScopedAllocatorConcat _ScopedAllocatorSplit _Send _SwitchN
    _TensorToHashBucketFast _VarHandlesOp
"""
FREE = frozenset(_NAMES.split())
