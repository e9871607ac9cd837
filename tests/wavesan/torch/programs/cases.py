"""A torch user's test suite, which test_plugin.py runs with --wavesan. A case that must fail says why."""

import copy as copying
import io
import subprocess

import pytest
import torch
import triton
from kernels import copy, fill_rows, first_of_each, idle, own_address, scatter, talk, total
from torch.nn import functional

assert torch.cuda.is_available() and torch.version.hip


def expect(finding):
    return lambda test: test


def ramp(n=256):
    return torch.arange(n, device="cuda", dtype=torch.float32)


def test_the_device_is_an_mi355x():
    properties = torch.cuda.get_device_properties(0)
    assert ("MI355X" in properties.name, properties.warp_size, torch.cuda.device_count()) == (True, 64, 1)
    active = triton.runtime.driver.active
    assert active.get_current_target().arch == properties.gcnArchName.split(":")[0] == "gfx950"
    assert active.get_active_torch_device() == ramp().device == torch.device("cuda", 0)
    assert active.utils.get_device_properties(0)["multiprocessor_count"] == properties.multi_processor_count


def test_operators_compute_what_the_cpus_do():
    def work(x):
        out = x.new_empty(0)
        torch.add(x.t(), 2, out=out)
        out[out > 9] = -1
        return out % 3, out.nonzero(), x.cumsum(1).unique(), x[[2, 0]], x.new_zeros(2).set_(x).conj() @ x.t()

    x = torch.arange(12.0).view(3, 4)
    for ours, theirs in zip(work(x.cuda()), work(x), strict=True):
        assert ours.is_cuda and torch.equal(ours.cpu(), theirs)


def test_an_operator_whose_type_only_a_gpu_has():
    counts = torch.histc(torch.tensor([0, 2, 2], device="cuda", dtype=torch.int32), 3, 0, 2)
    assert (counts.dtype, counts.tolist()) == (torch.int32, [1, 0, 2])


def test_layers_train_as_on_the_cpu():
    layers = torch.nn.LSTM(4, 4), torch.nn.GRU(4, 4), torch.nn.Conv1d(2, 2, 3, groups=2)
    for layer in (*layers, torch.nn.TransformerEncoderLayer(4, 2, 8, dropout=0)):
        x, gradients = torch.randn(3, 2, 4), []
        for model, device in ((copying.deepcopy(layer).cuda(), "cuda"), (layer, "cpu")):
            model(x.to(device))[0].sin().sum().backward()
            gradients.append([each.grad.cpu() for each in model.parameters()])
        torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)


def test_half_precision_is_accumulated_in_float32():
    x, upstream = torch.randn(2, 2000, 16, device="cuda").half()
    gradients = []
    for dtype in (torch.float16, torch.float32):
        weight = torch.ones(16, device="cuda", dtype=dtype, requires_grad=True)
        functional.layer_norm(x.to(dtype), (16,), weight).backward(upstream.to(dtype))
        gradients.append(weight.grad)
    torch.testing.assert_close(gradients[0], gradients[1].half(), atol=0, rtol=1e-3)
    assert x.softmax(1, dtype=torch.float32).dtype == torch.mm(x, x[:16], out_dtype=torch.float32).dtype
    sums = torch.ones(16, 16, device="cuda")
    torch.addmm(sums, x.t(), x, out_dtype=torch.float32, out=sums)
    torch.testing.assert_close(sums, 1 + x.t().float() @ x.float())
    with torch.autocast("cuda", torch.bfloat16):
        assert (ramp(4).view(2, 2) @ ramp(4).view(2, 2)).dtype == torch.bfloat16


def test_long_sums_are_as_exact_as_a_gpus():
    bias = torch.zeros(2, device="cuda", requires_grad=True)
    x = torch.randn(100_000, 2, device="cuda")
    functional.layer_norm(x, (2,), bias=bias).backward(torch.full_like(x, 0.1))
    assert bias.grad.tolist() == pytest.approx([10_000] * 2, rel=1e-6)


def test_devices_do_not_mix():
    with pytest.raises(RuntimeError, match="same device"):
        ramp() + torch.ones(256)
    with pytest.raises(ValueError, match="cpu tensor"):
        copy[(4,)](torch.ones(256), ramp(), 256)
    with pytest.raises(RuntimeError, match="invalid device ordinal"):
        torch.zeros(1, device="cuda:1")


def test_generators_are_apart_from_the_cpus():
    torch.manual_seed(5)
    before = torch.get_rng_state()
    first = torch.rand(3, device="cuda")
    assert torch.equal(torch.get_rng_state(), before)
    assert torch.equal(first, torch.rand(3, device="cuda", generator=torch.Generator("cuda").manual_seed(5)))
    assert not torch.equal(first, torch.rand(3, device="cuda"))


def test_generators_may_share_a_state():
    first, second = torch.Generator("cuda").manual_seed(5), torch.Generator("cuda")
    alone = first.clone_state()
    second.graphsafe_set_state(first.graphsafe_get_state())
    for each in (first, second, first):
        assert torch.rand(1, device="cuda", generator=each) == torch.rand(1, device="cuda", generator=alone)


def test_the_old_tensor_types():
    x = torch.cuda.LongTensor([1, 2])
    assert (x.is_cuda, x.dtype, x.tolist()) == (True, torch.int64, [1, 2])
    assert isinstance(x.cpu().type(torch.cuda.HalfTensor), torch.cuda.HalfTensor)
    assert not isinstance(x, torch.cuda.HalfTensor) and torch.cuda.FloatTensor(2, 3).shape == (2, 3)
    torch.set_default_tensor_type("torch.cuda.DoubleTensor")
    made = torch.ones(1)
    torch.set_default_tensor_type(torch.FloatTensor)
    assert (made.type(), torch.ones(1).type()) == ("torch.cuda.DoubleTensor", "torch.FloatTensor")


def test_a_storage_is_resized():
    x, before = ramp(), torch.cuda.memory_allocated()
    x.untyped_storage().resize_(8)
    assert torch.cuda.memory_allocated() == before - 1016
    x.untyped_storage().resize_(1024)
    copy[(4,)](ramp(), x[2:], 254)
    assert x[:4].tolist() == [0, 1, 1, 2]


def test_layers_that_would_choose_a_gpus_own_code():
    layer = torch.nn.TransformerEncoderLayer(4, 2, 8, batch_first=True)
    model, x = torch.nn.TransformerEncoder(layer, 1).eval(), torch.randn(2, 3, 4)
    padding, targets = torch.tensor([[0, 0, 1], [0, 0, 0]]).bool(), torch.tensor([[1], [2], [3]])
    losses = []
    for device, wrap in (("cpu", lambda model: model), ("cuda", torch.nn.DataParallel)):
        with torch.no_grad():
            scores = wrap(model.to(device))(x, src_key_padding_mask=padding).log_softmax(2)
        losses.append(functional.ctc_loss(scores, targets.to(device), [2] * 3, [1] * 3).item())
    assert losses[1] == pytest.approx(losses[0], rel=1e-5)


def test_the_profiler_times_the_device(capfd):
    with torch.profiler.profile() as profile:
        ramp().sin()
    assert "aten::sin" in profile.key_averages().table()
    assert "Failed to record" not in capfd.readouterr().err


def test_rocms_tools_describe_the_gpu():
    def output(*command):
        return " ".join(subprocess.check_output(command, text=True).split())

    assert output("rocm_agent_enumerator") == "gfx950"
    for fact in ("Name: gfx950", "Device Type: GPU", "Compute Unit: 256", "Wavefront Size: 64(0x40)"):
        assert fact in output("rocminfo")


@expect("sparse, quantized or nested")
def test_a_sparse_gradient_is_a_gap():
    table = torch.nn.Embedding(4, 2, sparse=True, device="cuda")
    with pytest.raises(NotImplementedError):
        table(ramp(2).long()).sum().backward()


def test_memory_is_counted_and_tensors_are_saved():
    before = torch.cuda.memory_allocated()
    x = ramp(1000)
    assert torch.cuda.memory_allocated() == before + 4000
    file = io.BytesIO()
    torch.save(x, file)
    assert torch.equal(torch.load(io.BytesIO(file.getvalue())), x)


def test_a_custom_operator_with_a_backward_kernel():
    @torch.library.custom_op("cases::increment", mutates_args=(), device_types="cuda")
    def increment(x: torch.Tensor) -> torch.Tensor:
        out = torch.empty_like(x)
        copy[(4,)](x.contiguous(), out, 256)
        return out

    increment.register_autograd(lambda context, upstream: increment(upstream))
    x = ramp().requires_grad_()
    increment(x).sum().backward()
    assert x.grad.tolist() == [2] * 256


def test_a_launch_costs_only_what_it_touches():
    huge = torch.empty(2**33, device="cuda")
    copy[(4,)](ramp(), huge[-256:], 256)
    assert torch.equal(huge[-256:], ramp() + 1)


def test_a_table_of_pointers():
    tensors, out = [ramp() + 3, ramp() + 5], torch.empty(2, device="cuda")
    first_of_each[(2,)](torch.tensor([each.data_ptr() for each in tensors], device="cuda"), out)
    assert out.tolist() == [3, 5]


@expect("out-of-bounds")
def test_a_pointer_to_a_freed_tensor():
    first_of_each[(1,)](torch.tensor([ramp().data_ptr()], device="cuda"), ramp())


def test_a_store_inside_a_strided_view():
    whole = torch.zeros(4, 32, device="cuda")
    fill_rows[(4,)](whole[:, 8:24], 32, 16)
    assert whole.sum() == 7 * 4 * 16


@expect("out-of-bounds")
def test_a_store_between_the_rows_of_a_view():
    fill_rows[(3,)](torch.zeros(4, 32, device="cuda")[:, 8:24], 32, 17)


def test_a_load_may_leave_its_view():
    copy[(4,)](ramp()[:1], ramp(), 256)


@expect("uninitialized-read")
def test_empty_is_unwritten():
    half = torch.empty(128, 2, device="cuda")
    half[:, 0] = 1
    total[(4,)](half, torch.zeros(1, device="cuda"), True)


def test_operators_and_kernels_write_it():
    x = torch.empty(2, 64, 2, device="cuda")
    x[0, :, 0], x[0, :, 1] = 1, 2
    copy[(2,)](ramp(), x[1], 128)
    total[(4,)](x, torch.zeros(1, device="cuda"), True)


@expect("race")
def test_a_side_stream_does_not_wait_for_the_default_one():
    x = ramp()
    with torch.cuda.stream(torch.cuda.Stream()):
        copy[(4,)](x, torch.empty_like(x), 256)


@expect("race")
def test_two_operators_race():
    x, side = ramp(), torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        x.mul_(2)
    x.sum()


@pytest.mark.parametrize("wait", ["wait_stream", "wait_event", "synchronize", "item", "event"])
def test_ordered_streams(wait):
    x, side = ramp(), torch.cuda.Stream()
    event = torch.cuda.current_stream().record_event()
    {
        "wait_stream": lambda: side.wait_stream(torch.cuda.current_stream()),
        "wait_event": lambda: side.wait_event(event),
        "synchronize": torch.cuda.synchronize,
        "item": x[0].item,
        "event": event.synchronize,
    }[wait]()
    with torch.cuda.stream(side):
        copy[(4,)](x, x, 256)


def use_aside_and_free(protect):
    x, side = ramp(), torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        copy[(4,)](x, torch.empty_like(x), 256)
    kept = protect(x, side)
    del x
    return kept, ramp()


@expect("race")
def test_freed_memory_is_reused_while_another_stream_reads_it():
    use_aside_and_free(lambda x, side: x.record_stream(torch.cuda.current_stream()))


def test_freed_memory_that_is_safe_to_reuse():
    use_aside_and_free(lambda x, side: x.record_stream(side))
    use_aside_and_free(lambda x, side: side.synchronize())
    use_aside_and_free(lambda x, side: torch.cuda.current_stream().wait_stream(side))
    use_aside_and_free(lambda x, side: x[:1])


def test_streams_may_share_a_storage():
    x = torch.zeros(4, 32, device="cuda")
    torch.cuda.synchronize()
    for part in x.chunk(2, dim=1):
        with torch.cuda.stream(torch.cuda.Stream()):
            fill_rows[(4,)](part.add_(1), 32, 16)


def test_autograd_orders_its_own_streams():
    x, side = ramp().requires_grad_(), torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        y = x.exp2()
    torch.cuda.current_stream().wait_stream(side)
    (y * y).sum().backward()
    copy[(4,)](x.grad, x.grad, 256)


def test_a_graph_runs_only_when_it_is_replayed():
    x, graph = ramp(), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        x.add_(1)
        y = x * 2
        copy[(4,)](y, y, 256)
    assert x[0] == 0
    for count in (1, 2):
        graph.replay()
        assert torch.equal(y, 2 * (ramp() + count) + 1)


@expect("race")
def test_every_configuration_is_checked():
    configs = [triton.Config({"ATOMIC": atomic}) for atomic in (True, False)]
    triton.autotune(configs, key=[], cache_results=True)(total)[(4,)](ramp(), ramp(1))


def test_a_benchmark_loop():
    x = ramp()
    for _ in range(200):
        out = torch.empty_like(x)
        copy[(4,)](x, out, 256)
    assert torch.equal(out, x + 1)
    assert triton.testing.do_bench(lambda: copy[(4,)](x, out, 256)) > 0
    copy[(4,)](x.neg_(), out, 256)
    assert torch.equal(out, x + 1)
    for _ in range(6):
        address = torch.empty(1, dtype=torch.int64, device="cuda")
        own_address[(1,)](address)
        assert address.item() == address.data_ptr()


@expect("race")
def test_a_repeat_with_other_data_is_checked():
    places, target = torch.arange(2, device="cuda"), ramp().int()
    for _ in range(6):
        scatter[(2,)](places, target)
    scatter[(2,)](places.zero_(), target)


def test_kernels_with_no_work():
    idle[(1,)](ramp())
    copy[(1,)](ramp(), ramp(), 0)


def test_a_warmed_up_kernel():
    x = ramp()
    kernel = copy.warmup(x, x, 256, grid=(4,))
    kernel[(4, 1, 1)](x, x, 256, 64)
    assert x[0] == 1 and 0 < kernel.n_regs < 32


@expect("trap")
def test_print_and_assert(capsys):
    talk[(1,)](ramp()[3:].int(), num_warps=1, debug=True)
    assert "seen: 3" in capsys.readouterr().out
    with pytest.raises(RuntimeError, match="launch failure"):
        talk[(1,)](ramp().int(), num_warps=1, debug=True)


@expect("the C++ extension fused")
def test_an_extension_is_a_gap_even_if_the_error_is_caught():
    from torch.utils.cpp_extension import load

    with pytest.raises(NotImplementedError):
        load("fused", ["fused.cu"])
