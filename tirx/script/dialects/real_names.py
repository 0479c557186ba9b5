"""The public names of classic TVM (0.19, and some from before and after) and of the reference.

They tell a real name that we lack from a typo. One that ends in `*` stands for all that begin so.
"""

from fnmatch import fnmatchcase

# By the module's name under `tvm`.
_IN_MODULE = {
    "": """
        ConstantMemoryPools ConstantPoolInfo DataType DataTypeCode IRModule Object PoolInfo
        PoolInfoProperties TVMError WorkspaceMemoryPools WorkspacePoolInfo all any arith
        auto_scheduler autotvm base build build_config cl codegen comm_reducer compile compute const
        container contrib convert cpu create_schedule cuda decl_buffer decl_tensor_intrin device
        device_from_target dlight driver error exec exp expr ext_dev extern ffi generic
        get_global_func gpu hexagon hybrid if_then_else indexdiv indexmod instrument intrin ir
        ir_builder ir_pass lower make max meta_schedule metal micro min module mtl nd ndarray opencl
        parser placeholder prim reduce_axis register_extension register_func register_global_func
        register_object relax relay rocm rpc runtime scan schedule script select stmt sum support
        sym target te tensor testing thread_axis tir topi transform utils var vpi vulkan
    """,
    "driver": """
        build build_module lower tvmc
    """,
    "ir": """
        AnyType Array Attrs BaseExpr BaseFunc CallEffectKind CallingConv Constant
        ConstantMemoryPools ConstantPoolInfo Constructor DictAttrs DummyGlobalInfo EnvFunc Expr
        FuncType FunctionType GlobalInfo GlobalTypeVar GlobalVar IRModule IncompleteType Location
        Map MissingType Node Op PointerType PoolInfo PoolInfoProperties PrimExpr PrimType Range
        RegionStmt RelayExpr RelayRefType SequentialSpan SourceLoc SourceName Span Stmt StringType
        TensorAffineType TensorRegion TensorType Tuple TupleAffineType TupleGetItem TupleType Type
        TypeCall TypeConstraint TypeData TypeKind TypeRelation TypeVar VDevice WorkspaceMemoryPools
        WorkspacePoolInfo adt affine_type analysis assert_structural_equal attrs base const
        container diagnostics expr function global_info instrument is_prim_expr is_prim_var
        json_compact load_json location make_node memory_pools module op prim
        register_intrin_lowering register_op_attr reinfer_type save_json stmt stmt_seq
        structural_equal structural_hash supply tensor_type transform type type_relation
    """,
    "nd": """
        DataType DataTypeCode Device NDArray NDArrayBase TVMArray TVMArrayHandle array cl cpu cuda
        device empty ext_dev from_dlpack gpu hexagon metal mtl numpyasarray opencl rocm vpi vulkan
        webgpu
    """,
    "runtime": """
        DataType DataTypeCode Device Executable Module NDArray Object ObjectGeneric ObjectPath
        ObjectPathPair ObjectTypes PackedFunc Report Scriptable ShapeTuple String Tensor cl const
        container convert convert_to_object cpu cuda device disco empty enabled executor ext_dev
        from_dlpack gpu load_module load_param_dict load_param_dict_from_file load_static_library
        metal module mtl name_transforms ndarray num_threads object object_generic object_path
        opencl packed_func params profiler_vm profiling relax_vm rocm save_param_dict
        save_param_dict_to_file script_printer support system_lib tensor vm vpi vulkan
    """,
    "script": """
        asscript from_source highlight ir ir_builder ir_module parser printer relax tir ty
    """,
    "script.ir": """
        IRModuleFrame Range decl_function def_function dummy_global_info entry frame ir ir_module
        lookup_vdevice module_attrs module_get_attr module_global_infos module_set_attr parser
        pyfunc vdevice
    """,
    "target": """
        GenericFunc Target TargetKind VirtualDevice arm_cpu bifrost codegen compilation_config
        create cuda datatype detect_target generic_func get_native_generic_func hexagon
        intel_graphics intrin list_tags make_compilation_config mali override_native_generic_func
        rasp riscv_cpu rocm stm32 tag target virtual_device x86
    """,
    "te": """
        AXIS_SEPARATOR ComputeOp ExternOp HybridOp IterVar PlaceholderOp ScanOp SpecializedCondition
        TensorComputeOp TensorSlice autodiff decl_tensor_intrin extern extern_primfunc gradient
        hybrid tag tag_scope tensor_intrin trace
    """,
    "te.schedule": """
        AXIS_SEPARATOR AutoInline* Buffer CreateAttachPath CreateReadGraph Fuse InferBound IterVar
        PostDFSOrder Scan* ScheduleOps SchedulePostProcToPrimFunc Singleton SpecializedCondition
        Split VerifyCompactBuffer
    """,
    "testing": """
        CompareBeforeAfter DEFAULT_TEST_TARGETS ErrorTest Feature FrontendTestModule IS_IN_CI
        SKIP_SLOW_TESTS TVMError after_initializer assert_allclose assert_prim_expr_equal
        auto_scheduler autotvm call_* check_* codegen cudnn device_enabled device_test
        disable_span_filling echo enable_span_filling enabled_targets exclude_targets fast_summation
        fetch_model_from_url fixture generate_ref_data get_dtype_range graph_executor hexagon
        identity_after identity_cpp initializer install_request_hook is_ampere_or_newer
        known_failing_targets load_model local_run main nop nvcc object_use_count parameter
        parameters parametrize_targets plugin popen_pool register_ffi relay requires_* rocm rpc_run
        run_check_signal runner skip_* slow_summation strtobool terminate_self test_* timeout_job
        tir uses_* usmp utils xfail_parameterizations
    """,
    "tir": """
        Add Allocate AllocateConst And Any AssertStmt AttrStmt BijectiveLayout Block
        BlockDependenceInfo BlockRealize BlockScope Broadcast Buffer BufferLoad BufferRealize
        BufferRegion BufferStore Call CallEffectKind Cast CommReducer DataProducer DeclBuffer Div EQ
        Evaluate FloatImm FloorDiv FloorMod For ForKind GE GT IfThenElse IndexMap IntImm IterVar LE
        LT Layout Let LetStmt Load MatchBufferRegion Max Min Mod Mul NE Not Or Prefetch PrimExpr
        PrimFunc ProducerLoad ProducerRealize ProducerStore Ramp Reduce Schedule ScheduleError
        ScheduleState Select SeqStmt Shuffle SizeVar Stmt StmtSRef Store StringImm Sub TVM*
        TensorIntrin Var While abs acos acosh add address_of all analysis any asin asinh assume atan
        atan2 atanh bijective_layout bitwise_and bitwise_not bitwise_or bitwise_xor
        block_dependence_info block_scope buffer build call_* ceil ceildiv clz comm_reducer const
        convert copysign cos cosh create_barriers data_layout decl_buffer div dp4a
        end_profile_intrinsic erf exp exp10 exp2 expr floor floordiv floormod fmod function generic
        get_active_lane_mask get_vscale_expr hypot if_then_else indexdiv indexmod infinity
        ir_builder isfinite isinf isnan isnullptr layout ldexp likely log log10 log1p log2
        lookup_param make_filled_simdgroup_matrix max max_value min min_value mma_fill mma_store
        multiply nearbyint nextafter op popcount pow power ptx_* q_multiply_shift
        q_multiply_shift_per_axis reinterpret ret round rsqrt schedule shift_left shift_right
        sigmoid simdgroup_* sin sinh sqrt start_profile_intrinsic stmt stmt_functor stmt_list
        stmt_seq subtract sum tan tanh tensor_intrin trace transform trunc truncdiv truncmod tvm_*
        type_annotation undef usmp vectorcombine vectorhigh vectorlow vscale
    """,
    "transform": """
        ApplyPassToFunction ModulePass Pass PassContext PassInfo PrintIR Sequential module_pass
    """,
}

# By the class of ours that stands in for theirs.
_IN_CLASS = {
    "ir.expr.Expr": """
        axis buffer combiner equal expr_ty source name name_hint type_annotation
    """,
    "ir.expr.Tensor": """
        READ WRITE access_ptr axis_separators buffer_type data_alignment elem_offset
        get_flattened_buffer is_scalar offset_factor offset_of vload vstore
    """,
    "ir.expr.TensorType": """
        data_alignment dtype effective_layout has_default_layout is_scalar
    """,
    "ir.function.Function": """
        buffer_map checked_type ret_type specialize struct_info
    """,
    "ir.function.IRModule": """
        with_attrs without_attr
        astext attrs clone get_attr get_constructor get_global_type_var get_global_type_vars
        get_type global_infos global_type_var_map_ global_var_map_ import_from_std
        replace_global_vars source_map type_definitions update update_func update_global_info
        with_attr
    """,
    "ir.node.Node": """
        handle id_ is_ legacy_repr span
    """,
    "ir.stmt.Stmt": """
        alloc_buffers annotations attr_key block body buffer buffer_var condition dest dtype
        else_case extent extents indices init iter_values iter_vars kind loop_var match_buffers min
        name_hint node predicate reads seq then_case thread_binding value var writes
    """,
    "ir.target.Target": """
        attrs canon_* current device_name export features from_device get_kind_attr
        get_target_device_type host keys l2_cache_size_bytes libs list_kinds mattr max_* mcpu model
        supports_* tag target_or_current thread_warp_size vtcm_capacity with_host
    """,
    "runtime.Device": """
        MASK2STR STR2MASK api_version available_global_memory compute_version create_raw_stream
        device_id device_name device_type driver_version free_raw_stream kDL* kOpenGL
        l2_cache_size_bytes max_* multi_processor_count set_raw_stream texture_spatial_limit
        total_global_memory warp_size
    """,
    "runtime.Tensor": """
        is_view to_dlpack
    """,
    "te.building.Built": """
        clear_imports export_library format from_module get_property_mask implements_function
        import_module ir_module_by_target is_binary_serializable is_device_module is_dso_exportable
        is_runnable name save type_key
    """,
    "te.schedule.Schedule": """
        create_group groups keep_schedule_record primitive_record schedule_record stage_map
    """,
    "te.stage.Stage": """
        all_iter_vars attach_ivar attach_stage attach_type axis_separators env_threads group
        is_output iter_var_attrs layout_transforms num_child_stages origin_op relations
        rolling_buffer scope tensorize transform_layout
    """,
    "te.tensors.Axis": """
        CommReduce DataPar Opaque Ordered Parallelized Tensorized ThreadIndex Unrolled Vectorized
        iter_type thread_tag
    """,
    "te.tensors.Operation": """
        attrs init inputs same_as scan_axis spatial_axis_ state_placeholder tag update
    """,
    "te.tensors.Tensor": """
        axis equal value_index
    """,
}


def names_in(module: str) -> list[str]:
    """Those of `tvm.<module>`, or none if they are not known."""
    return _IN_MODULE.get(module, "").split()


def is_in_module(module: str, name: str) -> bool:
    return any(fnmatchcase(name, each) for each in names_in(module))


def is_in_class(ours: type, name: str) -> bool:
    keys = (f"{each.__module__}.{each.__name__}".removeprefix("tirx.") for each in ours.__mro__)
    return any(fnmatchcase(name, each) for key in keys for each in _IN_CLASS.get(key, "").split())
