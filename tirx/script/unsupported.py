"""Real TIRx names that this compiler does not implement. A file that uses one is not wrong."""

import re

_NARROW_FLOATS = re.compile(r"float[468]_e\dm\d\w*")

_IN_T = """
    Add AlreadyEmitted And Any Axis Bind BitwiseAnd BitwiseNot BitwiseOr BitwiseXor Call
    CallEffectKind CallFFIKernelAttr ComposeLayout DataTypeImm Div EQ FloatImm FloorDiv FloorMod
    Func FuncType GE GT GenericConst IRModuleFrame IntImm Iter LE LShift LT Lambda Layout Let
    LetAnnotation MISSING Max MemoryScope Min Missing MissingType Mod Mul NE NoneType Not Op Opaque
    Optional Or Prim PrimType Ptr R RShift Range Shuffle String StringImm StringType Sub TensorLoad
    TensorMap TensorRegion TensorRegionType ThreadScope Tuple Type Var abi_field_get abi_field_set
    add_to_parent alloc_scalar alloc_workspace assume assume_aligned assume_always at_ broadcast
    call_cpacked call_cpacked_lowered call_extern call_ffi_kernel call_global_var_ call_intrin
    call_kernel call_llvm_intrin call_llvm_pure_intrin call_packed call_packed_lowered
    call_pure_extern call_spirv_pure_glsl450 check_well_formed_ compute_scope cpu_parallel_barrier
    decl_function decl_mutable_cell_ decl_scalar device_context device_scope dtype emit
    expose_script_op expose_script_type external_kernel frame frame_scope free_workspace func_ret
    func_ret_type_ get_active_lane_mask gpu_active_thread_selector gpu_dp4a gpu_fill_fragment
    gpu_load_matrix_sync gpu_mma_sync gpu_store_matrix_sync gpu_thread_allreduce gpu_thread_filter
    gpu_thread_invariant gpu_warp_activemask handle handle_add_byte_offset if_then_else_
    ignore_loop_partition index_map ir ir_builder isnullptr jit kernel_replace_point
    launch_thread llvm_lookup_intrinsic_id make_node masked_load masked_store meta_class metal
    module_attrs module_get_attr module_global_infos module_member_ module_set_attr nki nvshmem op
    opencl parallel_launch parser_protocol prefetch ptr ptx_legacy pyfunc ramp
    region resolve_global_info_ resolve_global_info_args s_tir set_mutable_cell_ setattr_ smem
    stack_alloca stack_make_dltensor stack_make_shape static_assert static_handle
    supports_mutable_declarations target tensor_data_ptr tensor_indices tensor_store
    throw_last_error tile tmem trn undef unpack_ utils vector_combine vector_high vector_low void
    vscale webgpu with_at_group_
"""

_IN_CUDA = """
    AccessPolicyWindow Axis BackendConfig CudaTcgen05Namespace CudaWgmmaNamespace IketNamespace
    KernelAttributes LaunchCompletionEvent MemSyncDomainMap NVSHMEMGetMemNBINamespace
    NVSHMEMNamespace NVSHMEMPutMemNBINamespace NVSHMEMPutMemSignalNBINamespace PTXLegacyNamespace
    PTXNamespace ProgrammaticEvent STIRNamespace TCGen05InstrDescriptorAttrs
    TCGen05InstrDescriptorBlockScaledAttrs TensorMapEncodeTiledAttr ThreadScope bfloat1622float2
    bfloat162float bmma_sync clock64 cluster_cta_id cluster_dim cluster_id cluster_sync cta_max
    cta_min cta_pair_id cta_reduce cta_sum decl_tmem elect_sync fadd2_rn
    fdividef ffs_u32 float22bfloat162_rn float22bfloat162_rn_from_float2 float22half2 float2_x
    float2_y float8tohalf8 float_as_uint fmul2_rn fp8x4_e4m3_from_float4 get_tmem_addr
    grid_sync half2float half8tofloat8 hmax2 hmin2 iket iket_mark iket_official_event iket_range_end
    iket_range_pop iket_range_push iket_range_start iket_sentinel_token layout make_float2
    mbarrier_wait_acquire_cluster mma_fill mma_store mov_sreg nano_sleep printf
    reduce_add_sync_u32 reduce_min_sync_u32 runtime_instr_desc sm100_2sm_leader_smem_addr
    smem_addr_from_uint64 tcgen05 tcgen05_encode_instr_descriptor
    tcgen05_encode_instr_descriptor_block_scaled tcgen05_encode_matrix_descriptor
    tensormap_encode_tiled thread_in_warpgroup tile timer_end timer_finalize timer_init timer_start
    trap_when_assert_failed uint_as_float wait_until warp_in_warpgroup warp_max warp_min warp_reduce
    warp_sum warpgroup_id warpgroup_sync wgmma wgmma_encode_matrix_descriptor wgmma_noop_barrier
"""


def is_unsupported(namespace: str, name: str) -> bool:
    if namespace == "T":
        return name in _IN_T.split() or bool(_NARROW_FLOATS.fullmatch(name))
    return namespace == "T.cuda" and name in _IN_CUDA.split()
