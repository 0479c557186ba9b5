"""Real TIRx names that this compiler does not implement. A file that uses one is not wrong."""

from types import ModuleType

from tirx.diagnostics.python_errors import real_attributes
from tirx.script.dialects.real_names import is_in_class, is_in_module

_IN_T = """
    AlreadyEmitted Any Bind Call CallEffectKind CallFFIKernelAttr DataTypeImm Func FuncType
    GenericConst IRModuleFrame Lambda Let LetAnnotation MISSING MemoryScope Missing
    MissingType Op Opaque Prim Range String StringImm StringType TensorLoad TensorRegion
    TensorRegionType Tuple Type Var abi_field_get abi_field_set add_to_parent alloc_workspace at_
    call_cpacked call_cpacked_lowered call_ffi_kernel call_global_var_ call_intrin call_kernel
    call_llvm_intrin call_llvm_pure_intrin call_packed_lowered call_spirv_pure_glsl450
    check_well_formed_ compute_scope cpu_parallel_barrier decl_function decl_mutable_cell_
    device_context device_scope expose_script_op expose_script_type external_kernel frame
    frame_scope free_workspace gpu_active_thread_selector gpu_fill_fragment gpu_load_matrix_sync
    gpu_mma_sync gpu_store_matrix_sync gpu_thread_allreduce index_map ir ir_builder
    kernel_replace_point llvm_lookup_intrinsic_id make_node metal module_attrs module_get_attr
    module_global_infos module_member_ module_set_attr nki nvshmem op opencl parallel_launch
    prefetch ptx_legacy pyfunc region resolve_global_info_ resolve_global_info_args s_tir
    set_mutable_cell_ stack_make_dltensor stack_make_shape static_handle
    supports_mutable_declarations target throw_last_error tile tmem utils vscale webgpu
    with_at_group_
"""

_IN_CUDA = """
    CudaTcgen05Namespace CudaWgmmaNamespace IketNamespace NVSHMEMGetMemNBINamespace NVSHMEMNamespace
    NVSHMEMPutMemNBINamespace NVSHMEMPutMemSignalNBINamespace PTXLegacyNamespace PTXNamespace
    STIRNamespace bmma_sync iket_official_event mma_fill mma_store
"""

_IN_CLASSIC = """
    BufferLoad BufferRegion CommReducer Else If IterVar LetStmt ProducerLoad Reduce SizeVar Then
    While allocate_const arg buffer_store buffer_var call_tir comm_reducer create_barriers dp4a
    end_profile_intrinsic func_name iter_var load lookup_param make_filled_simdgroup_matrix mma_fill
    mma_store preflattened_buffer ptr q_multiply_shift q_multiply_shift_per_axis realize
    start_profile_intrinsic store type_annotation vectorcombine vectorhigh vectorlow
"""
_CLASSIC_FAMILIES = ("tvm_", "ptx_", "simdgroup_", "TVM", "anylist_", "e4m3_float8", "e5m2_float8")


def is_unsupported_classic(name: str) -> bool:
    return name in _IN_CLASSIC.split() or name.startswith(_CLASSIC_FAMILIES)


def is_unsupported(namespace: str, name: str) -> bool:
    if namespace == "T":
        return name in _IN_T.split()
    if namespace in ("te", "tir"):
        return is_in_module(namespace, name)
    if namespace == "T.cuda.iket":
        return name == "official_event"
    return namespace == "T.trn" or (namespace == "T.cuda" and name in _IN_CUDA.split())


def _is_real_attribute(owner: object, name: str) -> bool:
    if isinstance(owner, ModuleType):
        package, _, path = owner.__name__.partition(".")
        return package == "tirx" and is_in_module(path, name)
    return is_in_class(owner if isinstance(owner, type) else type(owner), name)


real_attributes.append(_is_real_attribute)
