"""What `tirx.run_ptx` asks of the driver. These need no GPU, and say nothing of what one does."""

import numpy as np
import pytest
from cuda.bindings import driver as bindings

import tirx

PTX = """.version 9.4
.target sm_90a
.address_size 64
.entry k(.param .align 64 .b8 map[128], .param .u64 rows, .param .u32 count) { ret; }
"""


def launch(**options):
    array = np.ones((6, 64), np.float64)
    tensor_map = tirx.TensorMap(array, (60, 6), (512,), (8, 4), swizzle=64, nan_fill=True)
    options = {"grid": (4, 4), "block": 32, "device": "cuda"} | options
    return tirx.run_ptx(PTX, tensor_map, array[2:], -3, **options)


def test_a_map_is_encoded_over_the_copy_that_a_view_of_its_array_shares(driver):
    assert launch().device == "cuda"
    ((data_type, rank, address, *rest),) = driver.maps
    assert (data_type, rank) == (bindings.CUtensorMapDataType.CU_TENSOR_MAP_DATA_TYPE_FLOAT64, 2)
    assert rest == [[60, 6], [512], [8, 4], [1, 1], 0, 2, 0, 1]
    rows, count = np.uint64(address + 1024), np.int32(-3)
    (made,) = driver.launches
    assert made.args == [b"\1" * 128, rows.tobytes(), count.tobytes()]
    assert made.geometry.cluster == (1, 1, 1) and not driver.allowed and not driver.leaked


def test_a_large_cluster_and_its_shared_memory_are_asked_for(driver):
    launch(cluster=(4, 4), shared_bytes=99_000)
    assert [each.geometry.cluster for each in driver.launches] == [(4, 4, 1)]
    assert driver.allowed == {
        "MAX_DYNAMIC_SHARED_SIZE_BYTES": 99_000,
        "NON_PORTABLE_CLUSTER_SIZE_ALLOWED": 1,
    }


def test_ptx_that_is_newer_than_the_driver_is_tried_as_the_driver_s_version(driver):
    driver.refusals = [b"line 1; fatal   : Unsupported .version 9.4; current version is '9.0'"]
    launch()
    assert [image[:12] for image in driver.images] == [".version 9.4", ".version 9.0"]


def test_refusals_come_with_the_driver_s_words(driver):
    driver.refusals = [b"line 4; error   : Illegal modifier"]
    with pytest.raises(tirx.TirxError, match=r"ptx-assembler.*line 4; error   : Illegal modifier"):
        launch()
    driver.statuses["cuLaunchKernelEx"] = bindings.CUresult.CUDA_ERROR_INVALID_VALUE
    with pytest.raises(tirx.TirxError, match=r"gpu-error.*`k`: CUDA_ERROR_INVALID_VALUE"):
        launch()
    with pytest.raises(tirx.TirxError, match=r"launch-limit.*not whole clusters of 3"):
        launch(cluster=3)
