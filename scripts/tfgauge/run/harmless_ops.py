"""Ops that have state, or take strings, handles or functions, and are harmless.

None of them writes a file, reads one by its path, calls Python or uses the
network. The functions that one calls are checked on their own. Each is listed
by name, so that an op which a later TensorFlow adds is refused until someone
has looked at it.
"""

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
