"""A CPU makes the choices of other machines, so that their code runs in every test run."""

import multiprocessing
import shlex
import signal
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode

from lightning_det import Predictor, gpu_diagnosis, host, machine
from lightning_det.configuration.training import command_line
from lightning_det.errors import UserError
from lightning_det.machine import AMPERE_GPU, APPLE_GPU, CPU, TURING_GPU
from lightning_det.training.plugins import SharedBatchNorm
from tests.probe import PROBE, TRUST, Probe, at_step
from tests.support import detector_of, disturb, read_json, stored
from tests.test_losses import FAMILIES

MACHINES = {
    "ampere": (AMPERE_GPU, "bf16-mixed", "fused"),
    "turing": (TURING_GPU, "16-mixed", "foreach"),
    "mac": (APPLE_GPU.on("darwin"), "32-true", None),
    "windows": (AMPERE_GPU.on("win32"), "bf16-mixed", "fused"),
}
RECIPES = {
    "paper": ["+experiment=smt_yolov5", "model.dyhead.blocks=1"],
    "paper_adamw": ["+experiment=yolov7", "optimizer.name=adamw", "optimizer.lr=0.001"],
    "demo": ["+experiment=yolov8n", "recipe=demo"],
    "quick": ["+experiment=aerial_n", "recipe=quick", "data.crop_size=32", "data.crops_per_image=1"],
    "aerial": ["+experiment=aerial_n", "data.crop_size=32", "data.crops_per_image=1"],
}


def cases():
    for name in MACHINES:
        for recipe in RECIPES:
            # Each spawned worker imports torch anew.
            yield pytest.param(name, recipe, marks=[pytest.mark.slow] if name in ("mac", "windows") else [])


@pytest.mark.parametrize(("name", "recipe"), list(cases()))
def test_a_machine_fits_validates_stops_resumes_and_predicts(name, recipe, cli, scenes, pretend):
    choices, precision, kernel = MACHINES[name]
    pretend(choices)
    workers = 1 if choices.start_method == "fork" or recipe in ("paper", "quick") else 0
    words = [*RECIPES[recipe], "model.width=0.125", "data.image_size=64", "data.batch_size=4", "plots=false"]
    words += [f"data.root={scenes}", f"data.workers={workers}", "trainer.max_epochs=4", "trainer.max_time=null"]
    started = []

    def stop(module):
        started.extend(type(child).__name__ for child in multiprocessing.active_children())
        signal.raise_signal(signal.SIGINT)

    at_step(4, stop)
    assert "Resume with" in cli.refused("train", *words, "trainer.check_val_every_n_epoch=1", PROBE, "output_dir=run")
    before = stored("run")
    # An accelerator is not made to wait in every batch, so it stops at the epoch's end.
    assert before["clock"]["steps"] == 6 and "val/ap" in before["callbacks"]["History"]["rows"][0]
    assert not workers or f"{choices.start_method.title()}Process" in started
    Probe.act = None
    cli("train", "resume=run/checkpoints/last.ckpt", TRUST)

    after, record = stored("run"), read_json("run/run.json")
    assert (record["precision"], record["steps"], record["finished"]) == (precision, 12, True)
    assert ("scale" in after.get("Autocast", {})) == (precision == "16-mixed")
    group = after["optimizer_states"][0]["param_groups"][0]
    if recipe.startswith("paper"):
        assert [flag for flag in ("fused", "foreach") if group[flag]] == ([kernel] if kernel else [])
    # The scaler passes over updates until its scale fits.
    if precision != "16-mixed":
        kernels = [name for name, value in after["state_dict"].items() if value.ndim == 4]
        assert not torch.equal(after["state_dict"][kernels[0]], before["state_dict"][kernels[0]])
    found = Predictor.load("run/checkpoints/best.ckpt", confidence=1e-6)(np.zeros((64, 64, 3), np.uint8))
    assert len(found) and np.isfinite(found.boxes).all()


@pytest.mark.parametrize(("name", "tolerance"), [("ampere", 0.02), ("turing", 0.02), ("mac", 1e-3)])
def test_an_update_is_clipped_to_the_same_size_on_every_machine(name, tolerance, train, pretend):
    pretend(MACHINES[name][0].on("linux"))
    start = []

    def prepare(module):
        start.extend(parameter.detach().clone() for parameter in module.detector.parameters())
        if scaler := getattr(module.trainer.precision_plugin, "scaler", None):
            scaler._init_scale = 16.0

    at_step(0, prepare)
    still = ["schedule.warmup_epochs=0", "schedule.warmup_steps=0", "schedule.nominal_batch=null"]
    plain = ["optimizer.momentum=0", "optimizer.weight_decay=0", "optimizer.lr=1", "schedule.warmup_momentum=null"]
    train(*still, *plain, "precision=auto", "trainer.gradient_clip_val=0.01", "trainer.max_steps=1", "output_dir=run")
    weights = stored("run")["state_dict"]
    names = [name for name, _ in detector_of("model.width=0.125", "model.levels=[3,4]").named_parameters()]
    moves = [(weights[f"detector.{name}"] - before).flatten() for name, before in zip(names, start, strict=True)]
    assert torch.cat(moves).norm() == pytest.approx(0.01, rel=tolerance)


def test_a_run_from_a_gpu_resumes_with_this_machines_optimiser(train):
    with machine.choices_of(AMPERE_GPU):
        train("trainer.max_epochs=1", "optimizer.name=adamw", "output_dir=run")
    assert stored("run")["optimizer_states"][0]["param_groups"][0]["fused"]
    train("resume=run/checkpoints/last.ckpt", TRUST, "trainer.max_epochs=2")
    assert not stored("run")["optimizer_states"][0]["param_groups"][0]["fused"]


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("name", [*FAMILIES, "smt_yolov5", "dms_yolov5", "smt_yolov8n"])
def test_cudas_autocast_keeps_features_in_16_bits_and_boxes_in_32(name, dtype, monkeypatch):
    """Fake CUDA tensors have no values, but go through CUDA's own autocast rules and device checks."""
    words = f"+experiment={name}", "model.width=0.125"
    detector = detector_of(*words).requires_grad_(False)
    monkeypatch.setitem(machine._known, "cuda:0", AMPERE_GPU)
    with FakeTensorMode(allow_non_fake_inputs=True):
        for layer in detector.modules():
            for store in (layer._parameters, layer._buffers):
                for key, value in store.items():
                    if value is not None:
                        store[key] = torch.empty(value.shape, dtype=value.dtype, device="cuda:0")
        images = torch.empty(2, 3, 64, 64, dtype=torch.uint8, device="cuda:0")
        earlier = torch.get_autocast_dtype("cuda")
        torch.set_autocast_dtype("cuda", dtype)
        torch.set_autocast_enabled("cuda", True)
        try:
            features = detector.features(images)
            prediction = detector.head(features)
        finally:
            torch.set_autocast_enabled("cuda", False)
            torch.set_autocast_dtype("cuda", earlier)
    assert {x.dtype for x in features} == {dtype} and prediction.boxes.device.type == "cuda"
    assert prediction.boxes.dtype == prediction.class_logits.dtype == torch.float32


@pytest.mark.parametrize("words", [["+experiment=aerial_pretrained"], ["+experiment=smt_yolov5", "model.width=0.125"]])
def test_shared_batch_norm_leaves_the_network_the_same(words):
    detector, images = disturb(detector_of(*words)), torch.rand(1, 3, 64, 64)
    expected, names = detector(images).class_logits, list(detector.state_dict())
    plugin = SharedBatchNorm()
    shared = plugin.apply(detector)
    norms = [layer for layer in shared.modules() if isinstance(layer, torch.nn.modules.batchnorm._BatchNorm)]
    assert norms and all(isinstance(norm, torch.nn.SyncBatchNorm) for norm in norms)
    assert list(shared.state_dict()) == names
    for network in (shared, shared.fused(), plugin.revert(shared)):
        torch.testing.assert_close(network(images).class_logits, expected, rtol=1e-4, atol=1e-4)


def test_sync_batchnorm_uses_that_converter(train):
    layers = []
    at_step(
        0,
        lambda module: layers.extend(
            type(layer).__name__
            for layer in module.trainer._accelerator_connector._layer_sync.apply(
                detector_of("+experiment=aerial_pretrained")
            ).modules()
        ),
    )
    train("trainer.max_steps=1", "trainer.sync_batchnorm=true")
    assert "SyncBatchNormAct" in layers


def test_a_printed_command_suits_the_shell():
    words = [r"resume=C:\My runs\a\last.ckpt", "trust=[a,b]", r"output_dir=C:\runs"]
    assert command_line(words, windows=True).endswith(
        r' "resume=C:\My runs\a\last.ckpt" "trust=[a,b]" output_dir=C:\runs'
    )
    assert shlex.split(command_line(words, windows=False))[-3:] == words


def test_only_a_pinning_machine_copies_without_waiting(monkeypatch):
    tensor = SimpleNamespace(to=lambda device, non_blocking: non_blocking)
    monkeypatch.setitem(machine._known, "cuda:0", AMPERE_GPU)
    assert machine.to_device(tensor, "cuda:0") and not machine.to_device(tensor, "mps")


def pretend_cuda(monkeypatch, major=None, built_for=("sm_75", "sm_90"), version="13.0", driver=""):
    """`major` is the compute capability of a GPU that torch sees, and `driver` what nvidia-smi prints."""
    monkeypatch.setattr(machine, "_known", {})
    monkeypatch.setattr(torch.cuda, "is_available", lambda: major is not None)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: int(major is not None))
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: SimpleNamespace(major=major, minor=5, name="G"))
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: list(built_for))
    monkeypatch.setattr(torch.version, "cuda", version)
    monkeypatch.setattr(gpu_diagnosis.shutil, "which", lambda name: name)
    monkeypatch.setattr(gpu_diagnosis.subprocess, "run", lambda *_, **__: SimpleNamespace(returncode=0, stdout=driver))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    gpu_diagnosis.warn_of_unusable_gpu.cache_clear()


@pytest.mark.parametrize(("major", "precision"), [(7, "fp16"), (8, "bf16"), (12, "bf16")])
def test_a_gpu_is_chosen_with_the_precision_of_its_generation(major, precision, monkeypatch):
    pretend_cuda(monkeypatch, major)
    for accelerator in ("auto", "cuda"):
        chosen = machine.machine_for_accelerator(accelerator)
        assert (chosen.device_type, chosen.training_precision, machine.hardware_name(chosen)) == (
            "cuda",
            precision,
            "G",
        )
    with pytest.raises(UserError, match="has 1 cuda devices"):
        machine.choose_device("cuda:1")


def test_gpu_means_apples_on_a_mac(monkeypatch):
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    assert machine.machine_for_accelerator("gpu").name == "Apple GPU"


@pytest.mark.parametrize(
    ("state", "advice"),
    [
        (
            {"version": None, "driver": "NVIDIA GeForce RTX 3060 Ti, 531.79\n"},
            "RTX 3060 Ti (driver 531.79), but this build",
        ),
        ({"driver": "NVIDIA GeForce RTX 3060 Ti, 531.79\n"}, "needs a driver for CUDA 13.0"),
        ({"major": 6}, "too old for this build"),
    ],
)
def test_a_gpu_that_torch_cannot_use_is_named_with_the_fix(state, advice, monkeypatch, cli):
    pretend_cuda(monkeypatch, **state)
    for accelerator in ("auto", "cuda"):
        # The missing data ends the command just after the machine is chosen.
        printed = cli.refused("train", "data.root=missing", f"trainer.accelerator={accelerator}")
        assert advice in printed and "pip uninstall torch" in printed


def test_a_machine_without_a_gpu_gets_no_warning(monkeypatch, cli):
    pretend_cuda(monkeypatch)
    assert "WARNING" not in cli.refused("train", "data.root=missing")


def test_workers_follow_the_cores_that_are_free():
    assert [CPU.loader_workers(cores) for cores in (2, 16)] == [0, 2]
    assert [AMPERE_GPU.loader_workers(cores) for cores in (1, 6, 64)] == [1, 5, 8]


def test_a_containers_memory_limit_counts(monkeypatch, tmp_path):
    (tmp_path / "job/step").mkdir(parents=True)
    (tmp_path / "job/memory.max").write_text("12345\n")
    (tmp_path / "job/step/memory.max").write_text("max\n")
    (tmp_path / "cgroup").write_text("0::/job/step\n")
    monkeypatch.setattr(host, "CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(host, "CGROUP_MEMBERSHIP", tmp_path / "cgroup")
    assert host.available_memory() == 12345
    monkeypatch.setattr(host, "CGROUP_MEMBERSHIP", tmp_path / "none")
    assert host.available_memory() > 12345


def test_a_run_can_be_started_from_a_thread(train):
    with ThreadPoolExecutor(1) as thread:
        assert len(thread.submit(train, "trainer.max_epochs=1").result()) == 3
