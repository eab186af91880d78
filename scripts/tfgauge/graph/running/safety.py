"""Refuse to run a graph that could write files or open connections."""

import functools
from collections.abc import Iterable, Iterator

from tfgauge.base import files, tensor_types
from tfgauge.base.errors import UserError, name_a_few, worded
from tfgauge.readers.protos import op_types, walk
from tfgauge.readers.protos.nodes import (
    GraphDef,
    Node,
    Nodes,
    attr,
    constant_array,
    data_inputs,
    dtype_of,
    functions_of,
    node_of,
)
from tfgauge.readers.protos.op_types import any_of, op_def
from tfgauge.readers.protos.walk import reach

# Ops that have state, or take strings, handles or functions, and are harmless.
#
# None of them writes a file, reads one by its path, calls Python or uses the
# network. The functions that one calls are checked on their own. Each is listed
# by name, so that an op which a later TensorFlow adds is refused until someone
# has looked at it.

_NAMES = """
    AccumulatorApplyGradient AccumulatorNumAccumulated AccumulatorSetGlobalStep
    AccumulatorTakeGradient AddManySparseToTensorsMap AddSparseToTensorsMap
    AllCandidateSampler AnonymousHashTable AnonymousIterator AnonymousIteratorV2
    AnonymousIteratorV3 AnonymousMemoryCache AnonymousMutableDenseHashTable
    AnonymousMutableHashTable AnonymousMutableHashTableOfTensors
    AnonymousRandomSeedGenerator AnonymousSeedGenerator AsString Assert
    AssertCardinalityDataset AssertNextDataset AssertPrevDataset
    AssignAddVariableOp AssignSubVariableOp AssignVariableOp AudioSummary
    AudioSummaryV2 AutoShardDataset Barrier BarrierClose BarrierIncompleteSize
    BarrierInsertMany BarrierReadySize BarrierTakeMany Batch BatchDataset
    BatchDatasetV2 BatchFunction CSRSparseMatrixComponents
    CSRSparseMatrixToDense CSRSparseMatrixToSparseTensor Case CheckNumerics
    CheckNumericsV2 ChooseFastestBranchDataset ChooseFastestDataset
    CompositeTensorVariantFromComponents CompositeTensorVariantToComponents
    ConcatenateDataset ConditionalAccumulator ConsumeMutexLock Copy CopyHost
    CudnnRNN CudnnRNNBackprop CudnnRNNBackpropV2 CudnnRNNBackpropV3 CudnnRNNV2
    CudnnRNNV3 DataFormatDimMap DataFormatVecPermute DatasetCardinality
    DatasetToSingleElement DebugIdentity DebugNanCount DebugNumericSummary
    DecodeAndCropJpeg DecodeBase64 DecodeBmp DecodeCSV DecodeCompressed
    DecodeGif DecodeImage DecodeJSONExample DecodeJpeg DecodeJxl DecodePaddedRaw
    DecodePng DecodeRaw DecodeWav DecodeWebP DeepCopy DeleteIterator
    DeleteMemoryCache DeleteRandomSeedGenerator DeleteSeedGenerator
    DenseToDenseSetOperation DenseToSparseBatchDataset DenseToSparseSetOperation
    DeserializeManySparse DestroyResourceOp DestroyTemporaryVariable DeviceIndex
    DirectedInterleaveDataset DisableCopyOnRead DummyMemoryCache
    DummySeedGenerator Einsum Empty EncodeBase64 EncodeJpeg Enter ExtractGlimpse
    ExtractGlimpseV2 ExtractJpegShape FIFOQueue FIFOQueueV2 FakeQueue
    FilterByLastComponentDataset FilterDataset FinalizeDataset Fingerprint
    FlatMapDataset For GatherNd GeneratorDataset GlobalShuffleDataset
    GroupByReducerDataset GroupByWindowDataset GuaranteeConst HashTable
    HashTableV2 HistogramSummary If IgnoreErrorsDataset
    ImageProjectiveTransformV2 ImageProjectiveTransformV3 ImageSummary
    IndexFlatMapDataset InitializeTable InitializeTableFromDataset
    InitializeTableV2 InterleaveDataset Iterator IteratorGetDevice
    IteratorGetNext IteratorGetNextAsOptional IteratorGetNextSync IteratorV2
    LearnedUnigramCandidateSampler LegacyParallelInterleaveDatasetV2 ListDataset
    LogUniformCandidateSampler LookupTableExport LookupTableExportV2
    LookupTableFind LookupTableFindV2 LookupTableImport LookupTableImportV2
    LookupTableInsert LookupTableInsertV2 LookupTableRemoveV2 LookupTableSize
    LookupTableSizeV2 MakeIterator MapAndBatchDataset MapClear MapDataset
    MapDefun MapIncompleteSize MapPeek MapSize MapStage MapUnstage
    MapUnstageNoKey MaxIntraOpParallelismDataset MergeSummary ModelDataset
    Multinomial MutableDenseHashTable MutableDenseHashTableV2 MutableHashTable
    MutableHashTableOfTensors MutableHashTableOfTensorsV2 MutableHashTableV2
    MutexLock MutexV2 NonDeterministicInts NonSerializableDataset
    OneShotIterator OptimizeDataset OptimizeDatasetV2 OptionalGetValue
    OptionalHasValue OptionsDataset OrderedMapClear OrderedMapIncompleteSize
    OrderedMapPeek OrderedMapSize OrderedMapStage OrderedMapUnstage
    OrderedMapUnstageNoKey PaddedBatchDataset PaddedBatchDatasetV2
    PaddingFIFOQueue PaddingFIFOQueueV2 ParallelBatchDataset
    ParallelFilterDataset ParallelInterleaveDataset ParallelInterleaveDatasetV2
    ParallelInterleaveDatasetV3 ParallelInterleaveDatasetV4 ParallelMapDataset
    ParallelMapDatasetV2 ParameterizedTruncatedNormal ParseExample
    ParseExampleDataset ParseExampleDatasetV2 ParseExampleV2
    ParseSequenceExample ParseSequenceExampleV2 ParseSingleExample
    ParseSingleSequenceExample ParseTensor PartitionedCall PrefetchDataset
    PreventGradient Print PrintV2 PriorityQueue PriorityQueueV2
    PrivateThreadPoolDataset QueueClose QueueCloseV2 QueueDequeue
    QueueDequeueMany QueueDequeueManyV2 QueueDequeueUpTo QueueDequeueUpToV2
    QueueDequeueV2 QueueEnqueue QueueEnqueueMany QueueEnqueueManyV2
    QueueEnqueueV2 QueueIsClosed QueueIsClosedV2 QueueSize QueueSizeV2
    RaggedCross RaggedTensorFromVariant RaggedTensorToTensor
    RaggedTensorToVariantGradient RandomCrop RandomDataset RandomDatasetV2
    RandomGamma RandomPoisson RandomPoissonV2 RandomShuffle RandomShuffleQueue
    RandomShuffleQueueV2 RandomStandardNormal RandomUniform RandomUniformInt
    RangeDataset ReadVariableOp RebatchDataset RebatchDatasetV2 ReduceDataset
    ReduceJoin RefEnter RegexFullMatch RegexReplace RepeatDataset
    ResourceAccumulatorApplyGradient ResourceAccumulatorNumAccumulated
    ResourceAccumulatorSetGlobalStep ResourceAccumulatorTakeGradient
    ResourceApplyAdaMax ResourceApplyAdadelta ResourceApplyAdagrad
    ResourceApplyAdagradDA ResourceApplyAdagradV2 ResourceApplyAdam
    ResourceApplyAdamWithAmsgrad ResourceApplyAddSign
    ResourceApplyCenteredRMSProp ResourceApplyFtrl ResourceApplyFtrlV2
    ResourceApplyGradientDescent ResourceApplyKerasMomentum
    ResourceApplyMomentum ResourceApplyPowerSign ResourceApplyProximalAdagrad
    ResourceApplyProximalGradientDescent ResourceApplyRMSProp
    ResourceConditionalAccumulator ResourceCountUpTo ResourceGather
    ResourceGatherNd ResourceScatterAdd ResourceScatterDiv ResourceScatterMax
    ResourceScatterMin ResourceScatterMul ResourceScatterNdAdd
    ResourceScatterNdMax ResourceScatterNdMin ResourceScatterNdSub
    ResourceScatterNdUpdate ResourceScatterSub ResourceScatterUpdate
    ResourceSparseApplyAdadelta ResourceSparseApplyAdagrad
    ResourceSparseApplyAdagradDA ResourceSparseApplyAdagradV2
    ResourceSparseApplyCenteredRMSProp ResourceSparseApplyFtrl
    ResourceSparseApplyFtrlV2 ResourceSparseApplyKerasMomentum
    ResourceSparseApplyMomentum ResourceSparseApplyProximalAdagrad
    ResourceSparseApplyProximalGradientDescent ResourceSparseApplyRMSProp
    ResourceStridedSliceAssign RngReadAndSkip RngSkip SampleDistortedBoundingBox
    SampleDistortedBoundingBoxV2 SamplingDataset ScalarSummary ScaleAndTranslate
    ScaleAndTranslateGrad ScanDataset ScatterNd ScatterNdAdd ScatterNdMax
    ScatterNdMin ScatterNdNonAliasingAdd ScatterNdSub ScatterNdUpdate
    ShardDataset ShardedFilename ShardedFilespec ShuffleAndRepeatDataset
    ShuffleAndRepeatDatasetV2 ShuffleDataset ShuffleDatasetV2 ShuffleDatasetV3
    SkipDataset SlidingWindowDataset SparseAccumulatorApplyGradient
    SparseAccumulatorTakeGradient SparseConditionalAccumulator SparseCrossV2
    SparseMatrixAdd SparseMatrixMatMul SparseMatrixMul SparseMatrixNNZ
    SparseMatrixOrderingAMD SparseMatrixSoftmax SparseMatrixSoftmaxGrad
    SparseMatrixSparseCholesky SparseMatrixSparseMatMul SparseMatrixTranspose
    SparseTensorSliceDataset SparseToSparseSetOperation Stack StackClose
    StackCloseV2 StackPop StackPopV2 StackPush StackPushV2 StackV2 Stage
    StageClear StagePeek StageSize StatefulPartitionedCall
    StatefulRandomBinomial StatefulStandardNormal StatefulStandardNormalV2
    StatefulTruncatedNormal StatefulUniform StatefulUniformFullInt
    StatefulUniformInt StatelessCase StatelessIf StatelessRandomGetAlg
    StatelessWhile StaticRegexFullMatch StaticRegexReplace StringFormat
    StringJoin StringLength StringLower StringNGrams StringSplit StringSplitV2
    StringStrip StringToHashBucket StringToHashBucketFast
    StringToHashBucketStrong StringToNumber StringUpper Substr SymbolicGradient
    TakeDataset TakeManySparseFromTensorsMap TakeWhileDataset TemporaryVariable
    TensorArray TensorArrayClose TensorArrayCloseV2 TensorArrayCloseV3
    TensorArrayConcat TensorArrayConcatV2 TensorArrayConcatV3 TensorArrayGather
    TensorArrayGatherV2 TensorArrayGatherV3 TensorArrayGrad TensorArrayGradV2
    TensorArrayGradV3 TensorArrayGradWithShape TensorArrayPack TensorArrayRead
    TensorArrayReadV2 TensorArrayReadV3 TensorArrayScatter TensorArrayScatterV2
    TensorArrayScatterV3 TensorArraySize TensorArraySizeV2 TensorArraySizeV3
    TensorArraySplit TensorArraySplitV2 TensorArraySplitV3 TensorArrayUnpack
    TensorArrayV2 TensorArrayV3 TensorArrayWrite TensorArrayWriteV2
    TensorArrayWriteV3 TensorDataset TensorListConcat TensorListConcatLists
    TensorListConcatV2 TensorListElementShape TensorListGather TensorListGetItem
    TensorListLength TensorListPopBack TensorListPushBack
    TensorListPushBackBatch TensorListResize TensorListScatterIntoExistingList
    TensorListSetItem TensorListStack TensorMapErase TensorMapHasKey
    TensorMapInsert TensorMapLookup TensorMapSize TensorMapStackKeys
    TensorScatterAdd TensorScatterMax TensorScatterMin TensorScatterSub
    TensorScatterUpdate TensorSliceDataset TensorSummary TensorSummaryV2
    ThreadPoolDataset ThreadUnsafeUnigramCandidateSampler Timestamp
    TruncatedNormal Unbatch UnbatchDataset UnbatchGrad UnicodeDecode
    UnicodeDecodeWithOffsets UnicodeTranscode UniformCandidateSampler
    UniformQuantizedConvolution UniformQuantizedConvolutionHybrid UniqueDataset
    UnsortedSegmentJoin Unstage UnwrapDatasetVariant VarHandleOp
    VarIsInitializedOp Variable VariableShape VariableV2 WeightedFlatMapDataset
    While WindowDataset WrapDatasetVariant XlaCallModule XlaConv XlaConvV2
    XlaDequantize XlaDot XlaDotV2 XlaEinsum XlaGather XlaIf XlaReduce
    XlaReduceWindow XlaScatter XlaSelectAndScatter XlaSharding XlaSvd
    XlaVariadicReduce XlaVariadicReduceV2 XlaVariadicSort XlaWhile ZipDataset
    _Arg _DeviceArg _DeviceRetval _FusedBatchNormEx _FusedBatchNormGradEx
    _FusedConv2D _FusedConv3D _FusedDepthwiseConv2dNative _FusedMatMul
    _FusedQuantizedConv2D _FusedQuantizedDepthwiseConv2D _MklEinsum
    _MklFusedBatchMatMulV2 _MklFusedBatchNorm _MklFusedBatchNormEx
    _MklFusedBatchNormGrad _MklFusedConv2D _MklFusedDepthwiseConv2dNative
    _MklFusedInstanceNorm _MklFusedMatMul _MklNativeFusedBatchNorm
    _MklNativeFusedBatchNormEx _MklNativeFusedBatchNormGrad
    _MklNativeFusedConv2D _MklNativeFusedConv3D
    _MklNativeFusedDepthwiseConv2dNative _MklNativeFusedMatMul
    _MklNativePadWithFusedConv2D _MklNativeSparseMatrixMatMul
    _MklPadWithFusedConv2D _MklQuantizedConv2D _MklQuantizedConv2DAndRelu
    _MklQuantizedConv2DAndReluAndRequantize _MklQuantizedConv2DAndRequantize
    _MklQuantizedConv2DPerChannel _MklQuantizedConv2DWithBias
    _MklQuantizedConv2DWithBiasAndRelu
    _MklQuantizedConv2DWithBiasAndReluAndRequantize
    _MklQuantizedConv2DWithBiasAndRequantize
    _MklQuantizedConv2DWithBiasSignedSumAndReluAndRequantize
    _MklQuantizedConv2DWithBiasSumAndRelu
    _MklQuantizedConv2DWithBiasSumAndReluAndRequantize
    _MklQuantizedDepthwiseConv2D _MklQuantizedDepthwiseConv2DWithBias
    _MklQuantizedDepthwiseConv2DWithBiasAndRelu
    _MklQuantizedDepthwiseConv2DWithBiasAndReluAndRequantize
    _ParallelConcatStart _QuantizedMatMul _ReadVariablesOp _Retval
    _ScopedAllocator _ScopedAllocatorConcat _ScopedAllocatorSplit
    _UnaryOpsComposition _VarHandlesOp
"""
HARMLESS = frozenset(_NAMES.split())


# A graph is a program: run only the ops that are known to stay inside the run.
#
# An op is harmless if it is listed in HARMLESS, or if its definition
# shows that it has no means to do harm: no state, and no string, handle or
# function to work on. An op that reads a file may run if its path is a known,
# local one.

_PYTHON = "calls back into Python"
_NETWORK = "uses the network"
_WRITES = "writes files"
# These only explain a refusal. An op is refused for not being harmless.
_KNOWN_EFFECTS = {
    _WRITES: any_of(r"""
        Write\w+ Save\w* MergeV2Checkpoints Create\w+Writer ImportEvent
        \w*DatasetToTFRecord Snapshot\w+ DistributedSave CacheDataset\w*
        Debug\w+ DumpTensor CalibrationStatisticsSaver
    """),
    _PYTHON: any_of(r"\w*PyFunc\w*"),
    _NETWORK: any_of(r"""
        \w*Rpc\w* \w*DataService\w+ RegisterDataset\w* RemoteCall Collective\w+
        _?Nccl\w+ _?(Host)?(Send|Recv)
    """),
    "runs a graph that can't be checked": any_of("DatasetFromGraph"),
    "ends the process": any_of("Abort"),
}
# Ops that read files, with the inputs that hold the paths. The others have
# their path in an attribute.
_PATH_INPUTS = {
    "ReadFile": [0],
    "MatchingFiles": [0],
    "Restore": [0],
    "RestoreSlice": [0],
    "RestoreV2": [0],
    "InitializeTableFromTextFile": [1],
    "InitializeTableFromTextFileV2": [1],
    "LoadAndRemapMatrix": [0],
    "GenerateVocabRemapping": [0, 1],
    "TextLineDataset": [0],
    "TFRecordDataset": [0],
    "TFRecordDatasetV2": [0],
    "FixedLengthRecordDataset": [0],
    "FixedLengthRecordDatasetV2": [0],
    "CSVDataset": [0],
    "CSVDatasetV2": [0],
    "ImmutableConst": [],
    "FixedUnigramCandidateSampler": [],
    "DecodeProtoV2": [],
    "EncodeProto": [],
}
# Ops that hold a string or hand it on, and never change it.
_KEEP_PATHS = {
    *op_types.PLACEHOLDERS,
    *op_types.VARIABLES,
    *op_types.ASSIGNS,
    *op_types.ALIASES,
    *op_types.MERGES,
    *"""
    Const ReadVariableOp IdentityN Reshape Squeeze ExpandDims StridedSlice Pack
    Unpack GatherV2 TensorListFromTensor TensorListGetItem
    """.split(),
}
_OPAQUE_TYPES = (
    tensor_types.STRING,
    tensor_types.RESOURCE,
    tensor_types.VARIANT,
)


@functools.cache
def has_means_to_harm(op: str) -> bool:
    """By its definition: has it state, or a string, a handle or a function?"""
    definition = op_def(op)
    if definition is None or definition.is_stateful:
        return True
    if any(arg.type in _OPAQUE_TYPES for arg in definition.input_arg):
        return True
    for attribute in definition.attr:
        is_a_choice = attribute.HasField("allowed_values")  # such as a padding
        is_free_text = "string" in attribute.type and not is_a_choice
        if "func" in attribute.type or is_free_text:
            return True
    return False


def _writes_by_its_settings(node: Node) -> bool:
    """Printing and debugging ops can be pointed at a file or a server."""
    if node.op == "PrintV2":
        return "://" in attr(node, "output_stream")
    if node.op in ("Copy", "CopyHost"):
        return bool(attr(node, "debug_ops_spec"))
    return node.op.startswith("Debug") and bool(attr(node, "debug_urls"))


def is_harmless(node: Node) -> bool:
    if _writes_by_its_settings(node):
        return False
    return node.op in HARMLESS or not has_means_to_harm(node.op)


def _effect_of(node: Node) -> str:
    if _writes_by_its_settings(node):
        return _WRITES
    for effect, pattern in _KNOWN_EFFECTS.items():
        if pattern.fullmatch(node.op):
            return effect
    return "is not known to be harmless"


def _strings_of(node: Node) -> Iterator[bytes]:
    for value in node.attr.values():
        yield value.s
        yield from value.list.s
        yield from value.tensor.string_val


def _sources_of_paths(reader: Node, nodes: Nodes) -> list[Node] | None:
    """The nodes that a reader's paths come from or pass through, or None if
    one may be put together at run time."""
    writes = walk.variable_writes(nodes)

    def sources(name: str) -> list[str]:
        if name not in nodes:
            return []
        carriers = [
            node_of(tensor)
            for tensor in data_inputs(nodes[name])
            if node_of(tensor) not in nodes
            or dtype_of(nodes, tensor) in _OPAQUE_TYPES
        ]
        return carriers + [write.name for write in writes.get(name, [])]

    tensors = [reader.input[place] for place in _PATH_INPUTS[reader.op]]
    names = reach(map(node_of, tensors), sources)
    if any(
        name not in nodes or nodes[name].op not in _KEEP_PATHS for name in names
    ):
        return None
    return [nodes[name] for name in names]


def _why_not_read(node: Node, nodes: Nodes, fed: list[bytes]) -> str | None:
    """Why an op that reads files may not run, if it may not."""
    sources = _sources_of_paths(node, nodes)
    if sources is None:
        return "reads a path that is known only at run time"
    paths = list(_strings_of(node))
    for source in sources:
        if source.op == "Const":
            paths += constant_array(source).flat
        elif source.op in op_types.PLACEHOLDERS | op_types.VARIABLES:
            paths += fed
    for path in paths:
        text = path[:200].decode(errors="replace")
        is_inline = text.startswith(("local://", "bytes://"))  # of a descriptor
        if files.is_remote(text) and not is_inline:
            return f"may use the network to read {text}"
    return None


def _why_refused(node: Node, nodes: Nodes, fed: list[bytes]) -> str | None:
    if node.op in _PATH_INPUTS:
        return _why_not_read(node, nodes, fed)
    return None if is_harmless(node) else _effect_of(node)


def check(
    nodes: Iterable[Node],
    graph: GraphDef,
    fed: Iterable[bytes] = (),
    other_way: str = "choose other outputs",
) -> None:
    """Refuse these nodes unless they and their functions are harmless.

    `graph` has the functions, and `fed` the strings that will be fed, or
    loaded into variables.
    """
    named = {node.name: node for node in nodes}
    functions = functions_of(named.values(), graph)
    function_names = {function.signature.name for function in functions}
    fed = list(fed)
    reasons = []

    def check_body(body: Iterable[Node], sources: Nodes) -> None:
        for node in body:
            if node.op in function_names:
                continue
            if why := _why_refused(node, sources, fed):
                reasons.append(f"{node.name} ({node.op}) {why}")

    check_body(named.values(), named)
    for function in functions:
        # Its inputs are not among the nodes, so its paths stay unknown.
        check_body(function.node_def, sources={})
    if reasons:
        raise UserError(
            f"This graph was not run: {name_a_few(reasons, 3)}.",
            worded(
                "Pass {--allow_side_effects} if you trust it, or {other_way}.",
                other_way=other_way,
            ),
        )
