"""The reports below have the form that IREE's drivers print. Only llvmpipe's comes from a real device."""

import pytest

from sharkbench.errors import RequestError
from sharkbench.machine.gpu import Device, describe_device
from sharkbench.runtime.device import choose_device, list_devices


def vulkan(name, vendor, matrices="no", subgroups=(32, 32, 32)):
    size, least, most = subgroups
    report = (
        f"name: {name}\ntype: discrete_gpu\nvendor_id: {vendor:#06x}\nfeatures: cooperativeMatrix={matrices}\n"
        f"subgroup: size={size} minSubgroupSize={least} maxSubgroupSize={most}\n"
    )
    return describe_device("vulkan", 0, "GPU-0", f"{name} (driver)", report)


@pytest.mark.parametrize(
    ("capability", "architecture"),
    [("7.5", "sm_75"), ("8.6", "sm_86"), ("8.8", "sm_87"), ("9.0", "sm_80"), ("10.0", "sm_80"), ("13.0", "sm_121")],
)
def test_an_unknown_cuda_card_gets_the_nearest_architecture(capability, architecture):
    device = describe_device("cuda", 0, "GPU-0", "card", f"\n- gpu-compute-capability: {capability}\n")
    assert (device.architecture, device.can_run("sm_75")) == (architecture, True)


@pytest.mark.parametrize(
    ("described", "architecture"),
    [
        (("NVIDIA H100", 0x10DE, "yes"), "sm_80"),
        (("Tesla T4", 0x10DE, "yes"), "sm_75"),
        (("NVIDIA GeForce GTX 1080", 0x10DE), "sm_60"),
        (("AMD Radeon RX 9070 XT", 0x1002, "yes", (64, 32, 64)), "rdna4"),
        (("AMD Radeon RX 7900 XTX", 0x1002, "yes", (64, 32, 64)), "rdna3"),
        (("AMD Radeon RX 6800", 0x1002, "no", (64, 32, 64)), "rdna2"),
        (("AMD Radeon RX 580", 0x1002, "no", (64, 64, 64)), "adreno"),
        (("Intel(R) Arc(tm) A770", 0x8086, "yes", (32, 8, 32)), "sm_60"),
    ],
)
def test_an_unknown_vulkan_card_gets_the_nearest_architecture(described, architecture):
    device = vulkan(*described)
    assert (device.architecture, str(device)) == (architecture, described[0])


def test_mesas_device_is_found_and_is_called_software():
    (device,) = (each for each in list_devices("vulkan") if "llvmpipe" in each.name)
    assert (device.is_software, str(device).endswith("a software device")) == (True, True)


@pytest.mark.parametrize(
    ("target", "own", "runs", "refuses"),
    [
        ("cuda", "sm_86", "sm_80", "sm_89"),
        ("vulkan", "rdna3", "gfx1030", "gfx1201"),
        ("vulkan", "llvmpipe", "vp_android_baseline_2022", "sm_80"),
        ("rocm", "gfx1101", "gfx1101", "gfx1100"),
    ],
)
def test_what_a_device_can_run(target, own, runs, refuses):
    device = Device(target, 0, "", "", own)
    assert (device.can_run(runs), device.can_run(refuses)) == (True, False)


def test_a_card_runs_more_than_the_architecture_that_it_is_mapped_to():
    hopper = describe_device("cuda", 0, "GPU-0", "H100", "\n- gpu-compute-capability: 9.0\n")
    assert (hopper.can_run("sm_89"), hopper.can_run("sm_120")) == (True, False)
    assert [vulkan(name, 0x10DE, "yes").can_run("sm_89") for name in ("RTX 4090", "Tesla T4")] == [True, False]


def test_choosing_among_several():
    names = {"llvmpipe": "llvmpipe", "GeForce GTX 1080": "sm_60", "GeForce RTX 3090": "sm_80"}
    devices = [Device("vulkan", n, f"GPU-{n}", *each, n == 0) for n, each in enumerate(names.items())]
    wishes = [(None, None), (0, None), ("2", None), ("rtx", None), (1080, None), (None, "sm_80"), ("geforce", "sm_75")]
    assert [choose_device(devices, *wish).index for wish in wishes] == [1, 0, 2, 2, 1, 2, 2]
    assert choose_device(devices, 1, "sm_80") is None
    with pytest.raises(RequestError, match=r"no --device 3\. Choose from: 0: llvmpipe, a software device"):
        choose_device(devices, 3, None)
