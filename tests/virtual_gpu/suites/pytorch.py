import copy
import io
import math
import threading

import numpy as np
import pytest
import torch
import tvm
import tvm_ffi
from tvm.script import tirx as TVM

import tirx
from tirx.script import tirx as T
from tirx.stencil import PARALLEL, Field, computation, interval, stencil

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
CUDA = torch.device("cuda:0")


@TVM.prim_func
def gather(table: TVM.Buffer((2,), "uint64"), Y: TVM.Buffer((2,), "float32")):
    TVM.device_entry()
    TVM.cta_id([1])
    t = TVM.thread_id([2])
    pointer: TVM.let[TVM.handle("float32")] = TVM.reinterpret(TVM.handle("float32").ty, table[t])
    Y[t] = TVM.decl_buffer((1,), "float32", data=pointer)[0]


def doubling(dtype):
    @T.function
    def double(X: T.Tensor((4,), dtype), Y: T.Tensor((4,), "float32")):
        T.device_entry(launch=T.cuda.LaunchConfig(grid=1, block=4))
        Y[T.cuda.thread_idx("x")] = T.float32(X[T.cuda.thread_idx("x")]) * 2

    return tirx.compile(double)


def test_the_device():
    properties = torch.cuda.get_device_properties("cuda")
    assert (properties.multi_processor_count, torch.cuda.get_device_capability()) == (148, (10, 0))
    assert "simulated" in torch.cuda.get_device_name(0) and torch.cuda.device_count() == 1
    with pytest.raises(tirx.TirxError, match="no `cuda:1`"):
        torch.ones(1, device="cuda:1")


def test_results_are_where_a_gpu_would_have_them():
    x = torch.randn(4, 4, device="cuda", generator=torch.Generator("cuda").manual_seed(0))
    with torch.device("cuda"):
        made = [torch.ones(2), torch.nn.Linear(2, 2).weight]
    made += [x @ x.T, x[1:].t(), x.max(0).indices, torch.zeros_like(x), x.new_ones(1), x.half()]
    made += [torch.arange(3).to(x), torch.tensor([1], device=0), copy.deepcopy(x), x[x > 0]]
    thread = threading.Thread(target=lambda: made.append(torch.ones(1).cuda()))
    thread.start()
    thread.join()
    assert [each.device for each in made] == [CUDA] * 13 and "device='cuda:0'" in repr(x)
    on_host = [x.cpu(), torch.zeros_like(x, device="cpu"), torch.ones(4).copy_(x[0]), torch.ones(1)]
    assert not any(each.is_cuda for each in on_host)
    assert torch.empty(2, device="cuda").isnan().all()


def test_a_move_is_a_copy():
    array = np.ones(3, "float32")
    x = torch.as_tensor(array, device="cuda")
    before, pinned = x.cpu(), torch.ones(3, pin_memory=True)
    x += pinned.cuda(non_blocking=True).add_(1)
    assert (array[0], before[0], pinned[0], x[0].item()) == (1, 1, 1, 3) and x.cuda() is x
    assert not torch.empty(0).set_(x.untyped_storage().cpu()).is_cuda


def test_what_a_gpu_refuses_is_refused():
    x = torch.ones(3, device="cuda")
    with pytest.raises(TypeError, match=r"call `.cpu\(\)`"):
        np.asarray(x)
    with pytest.raises(RuntimeError, match="one device"):
        x + torch.ones(3)
    assert (x * torch.tensor(2.0))[torch.tensor([0])].item() == 2


def test_what_cannot_be_stood_in_for_says_so(tmp_path):
    from torch.utils import cpp_extension

    for action, words in (
        (torch.cuda.CUDAGraph, "CUDA graph"),
        (torch.autocast("cuda").__enter__, "autocast"),
        (torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]).start, "clock"),
        (lambda: cpp_extension.load("k", ["k.cu"], build_directory=tmp_path), "CUDA extension"),
    ):
        with pytest.raises(tirx.TirxError, match=words):
            action()


def test_streams_and_events():
    side, start = torch.cuda.Stream(), torch.cuda.Event(enable_timing=True)
    with torch.cuda.stream(side):
        assert torch.cuda.current_stream() == side != torch.cuda.default_stream()
        start.record()
    with tvm_ffi.use_torch_stream(torch.cuda.stream(side)):
        assert tvm_ffi.get_raw_stream(tvm.cuda(0)) == side.cuda_stream
    assert torch.accelerator.current_stream().cuda_stream == 0
    assert math.isnan(start.elapsed_time(side.record_event()))


def test_training_through_a_kernel():
    double = doubling("float32")

    class Double(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            double(x, y := torch.empty_like(x))
            return y

        @staticmethod
        def backward(ctx, gradient):
            assert gradient.is_cuda
            double(gradient.contiguous(), y := torch.empty(4, device=gradient.device))
            return y

    layer = torch.nn.Linear(1, 4, bias=False).cuda()
    before, optimizer = layer.weight.detach().clone(), torch.optim.Adam(layer.parameters(), lr=1)
    (3 * Double.apply(torch.compile(layer)(torch.ones(1, device="cuda")))).sum().backward()
    optimizer.step()
    assert layer.weight.grad.tolist() == [[6]] * 4
    torch.testing.assert_close(layer.weight, before - 1)


@pytest.mark.parametrize("devices", ["cuda", None])
def test_a_kernel_as_a_custom_operator(devices):
    double = doubling("float32")

    @torch.library.custom_op(f"mine::double_{devices}", mutates_args=(), device_types=devices)
    def operator(x: torch.Tensor) -> torch.Tensor:
        y = torch.empty(4, device=x.device)
        assert double(x, y).device == "cuda" and y.is_cuda
        return y

    operator.register_autograd(lambda ctx, gradient: operator(gradient.contiguous()))
    x = torch.ones(4, device="cuda", requires_grad=True)
    operator(x).sum().backward()
    assert x.grad.tolist() == [2] * 4 and operator(x).is_cuda
    if devices:
        with pytest.raises(NotImplementedError):
            operator(x.cpu())
        operator.register_kernel("cpu")(lambda x: -x)
        assert (operator(x.cpu())[0], operator(x)[0].item()) == (-1, 2)


def test_a_loader_may_pin_its_batches():
    (batch,) = torch.utils.data.DataLoader([torch.ones(2)], pin_memory=True)
    assert batch.cuda(non_blocking=True).sum().item() == 2


def test_a_saved_tensor_comes_back_where_it_was():
    torch.save([torch.ones(1).cuda(), torch.ones(1)], file := io.BytesIO())
    assert [each.is_cuda for each in torch.load(io.BytesIO(file.getvalue()))] == [True, False]
    assert not torch.load(io.BytesIO(file.getvalue()), map_location="cpu")[0].is_cuda


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize("dtype", ["bfloat16", "float8_e4m3fn", "float8_e5m2", "float16"])
def test_narrow_floats_reach_our_kernels(dtype, device):
    x = torch.tensor([1, -2, 0.5, 3], device=device).to(getattr(torch, dtype))
    doubling(dtype)(x, y := torch.zeros(4, device=device))
    assert y.tolist() == [2, -4, 1, 6]


def test_a_narrow_product_is_summed_as_by_the_simulated_tensor_cores():
    a, b = torch.zeros(2, 48, dtype=torch.bfloat16).cuda(), torch.ones(48).bfloat16().cuda()
    a[0, 0], a[0, 16], a[0, 32] = 2**30, 1, -(2**30)  # the 1 is lost in the sum of the steps
    a[1, 0], a[1, 15], a[1, 16] = 2**30, -(2**30), 1
    assert (a @ b).tolist() == [0, 1] and (a @ b).dtype == torch.bfloat16
    assert torch.mm(a, a.T, out_dtype=torch.float32).dtype == torch.float32


def test_a_stencil_runs_on_the_gpu():
    @stencil
    def shift(a: Field[np.float32], b: Field[np.float32]):
        with computation(PARALLEL), interval(...):
            b[0, 0, 0] = a[1, 0, 0]

    a, b = torch.rand(3, 2, 2).cuda(), torch.zeros(2, 2, 2).cuda()
    assert shift(a, b).device == "cuda" and torch.equal(b, a[1:])


def test_memory_is_shared_with_tvm_in_both_directions():
    x = torch.arange(6.0, device="cuda")
    theirs = tvm_ffi.from_dlpack(x[2:])
    assert theirs.device == tvm.cuda(0) and theirs.data_ptr() == x.data_ptr() + 8
    torch.from_dlpack(theirs).add_(1)
    assert x.tolist() == [0, 1, 3, 4, 5, 6]
    made = tvm.runtime.tensor(np.ones(2, "float32"), tvm.cuda(0))
    assert torch.from_dlpack(made).mul_(3).is_cuda and made.numpy()[0] == 3


def test_pointers_kept_in_a_tensor_lead_to_their_tensors():
    a, b = torch.tensor([1.0, 2.0]).cuda(), torch.tensor([3.0]).cuda()
    table = torch.tensor([a[1:].data_ptr(), b.data_ptr()], dtype=torch.uint64).cuda()
    built = tvm.compile(tvm.IRModule({"main": gather}), target="cuda", tir_pipeline="tirx")
    for run in (built, compiled := tirx.compile(gather, check=False), compiled):
        run(table, y := torch.empty(2, device="cuda"))
        assert y.tolist() == [2, 3]
    with pytest.raises(ValueError, match="device_type"):
        built(table.cpu(), y.cpu())


def test_a_tensor_s_memory_goes_with_its_last_view():
    before = torch.cuda.memory_allocated()
    view = torch.ones(1000, device="cuda")[1:]
    assert view.data_ptr() and torch.cuda.memory_allocated() == before + 4000
    del view
    assert torch.cuda.memory_allocated() == before
