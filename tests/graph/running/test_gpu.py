"""What someone with a GPU gets, from a mocked device list and a made trace."""

import json
import os
from pathlib import Path

import pytest
import tensorflow as tf

from support.builders import dense, flat_device, graph_file, v1
from support.random_models import write
from support.tools import cost_result, error, process, result, run
from tfgauge import common
from tfgauge.commands.cost import calibration, prediction
from tfgauge.core.request import Request
from tfgauge.graph.running import traces

NAME = "GPU (Model 9)"


@pytest.fixture
def with_gpu(monkeypatch):
    gpu = tf.config.PhysicalDevice("/physical_device:GPU:0", "GPU")
    monkeypatch.setattr(tf.config, "list_physical_devices", lambda kind: [gpu])
    monkeypatch.setattr(
        tf.config.experimental,
        "get_device_details",
        lambda device: {"device_name": "Model 9"},
    )


def gpu_device_file():
    device = json.loads(Path(flat_device()).read_text())
    device["machine"] |= {"device": NAME, "cores": 8}
    device["intra_op_threads"] = 1
    Path("gpu.json").write_text(json.dumps(device))
    return "gpu.json"


def test_results_name_their_device_and_are_not_compared(with_gpu):
    path = graph_file(dense)
    on_gpu = run("model_prof", path, "--steps", 9, "--json", "gpu.json")
    on_cpu = run(
        "model_prof", path, "--steps", 9, "--json", "cpu.json", "--cpu"
    )
    assert f"Device:   {NAME}" in on_gpu.out
    assert "Device:   CPU" in on_cpu.out
    assert json.loads(Path("gpu.json").read_text())["machine"]["device"] == NAME
    args = "cpu.json gpu.json --max_increase latency=1%".split()
    compared = run("compare_runs", *args)
    assert "different devices" in compared.out and compared.status == 1
    assert NAME in run("html_report", "gpu.json", "-o", "-").out


def test_cpu_hides_the_gpu_and_has_its_own_calibration(with_gpu):
    on_gpu = common.session_config(Request())
    on_cpu = common.session_config(Request(cpu_only=True))
    assert "GPU" not in on_gpu.device_count
    assert dict(on_cpu.device_count) == {"CPU": 1, "GPU": 0}
    assert calibration.cache_path(on_gpu) != calibration.cache_path(on_cpu)


def test_the_graph_is_still_fused_and_its_memory_is_the_gpus(with_gpu):
    def build():
        x = v1.placeholder(tf.float32, [2, 4], "x")
        return tf.nn.relu(tf.nn.bias_add(x @ tf.ones([4, 4]), tf.range(4.0)))

    args = graph_file(build), "--memory_report", "--device", gpu_device_file()
    done = run("cost_analysis", *args, "--static")
    assert "FusedMatMul" in done.out
    assert "device:GPU:0" in done.out
    assert f"calibrated on the {NAME}" in done.out


def test_a_run_is_on_the_kind_of_device_that_is_predicted(with_gpu):
    path = graph_file(dense)
    assert cost_result(path)["machine"]["device"] == "CPU"
    args = path, "--cpu", "--device", gpu_device_file()
    assert "is of a GPU" in error("cost_analysis", *args)


def test_a_gpu_runs_one_kernel_at_a_time():
    device = json.loads(Path(gpu_device_file()).read_text())
    assert prediction._ops_at_once(device) == 1
    device["machine"]["device"] = "CPU"
    assert prediction._ops_at_once(device) == 8


def gpu_trace(copy="MemcpyH2D"):
    """Laid out as TensorFlow records one: a launch of 3 us, a kernel of 7 and
    a copy of 5, with 1000 bytes on the GPU and 300 pinned on the host."""
    run_meta = v1.RunMetadata()

    def add(device, name, micros, label=""):
        listing = run_meta.step_stats.dev_stats.add(device=device)
        return listing.node_stats.add(
            node_name=name, op_end_rel_micros=micros, timeline_label=label
        )

    launch = add(
        "/job:localhost/replica:0/task:0/device:GPU:0",
        "layer/product",
        3,
        "layer/product = MatMul(x, layer/w)",
    )
    for allocator, size in ("GPU_0_bfc", 1000), ("gpu_host_bfc", 300):
        memory = launch.memory.add(allocator_name=allocator)
        memory.allocation_records.add(alloc_micros=1, alloc_bytes=size)
    add("/device:GPU:0/stream:all", "layer/product:MatMul", 7)
    add("/device:GPU:0/stream:12", "layer/product:MatMul", 7)
    add("/device:GPU:0/memcpy", copy, 5)
    add("/device:GPU:0/stream:7", copy, 5)
    return run_meta


def test_memory_is_by_device():
    assert traces.allocator_peaks(gpu_trace()) == {"GPU:0": 1000, "CPU:0": 300}
    assert traces.allocator_peak(gpu_trace(), NAME) == 1000


@pytest.mark.parametrize(
    ("copy", "direction"),
    [("MEMCPYHtoD", "HtoD"), ("MemcpyH2D", "HtoD"), ("MemcpyD2H", "DtoH")],
)
def test_copies_are_named_by_direction(copy, direction):
    usage = traces.usage_by_op(gpu_trace(copy))[f"memcpy/{direction}"]
    assert usage.time_us == 5


def test_copies_are_charged():
    args = "-o", "layer/product", "--run_meta", write(gpu_trace(), "run_meta")
    found = result("model_prof", graph_file(dense), *args)
    times = {layer["name"]: layer["time_us"] for layer in found["layers"]}
    assert times == {"layer": 3 + 7, "memcpy": 5}
    assert found["machine"]["device"].startswith("GPU")


@pytest.mark.slow
def test_a_calling_program_keeps_its_gpus(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,1")
    Path("mine.py").write_text(
        "import os\nopen('seen', 'w').write(os.environ['CUDA_VISIBLE_DEVICES'])"
    )
    path = graph_file(dense)
    common.load_model(Request(path, cpu_only=True))
    assert os.environ["CUDA_VISIBLE_DEVICES"] == "0,1"
    result("model_prof", path, "--cpu", "--import", "mine.py")
    assert Path("seen").read_text() == "0,1"
    process("model_prof", path, "--cpu", "--import", "mine.py")
    assert Path("seen").read_text() == "-1"
