import pytest

from cfgx.base.findings import CfgxError
from cfgx.memory.hardware import GIB, parse_hardware


@pytest.mark.parametrize(
    ("text", "name", "memory", "bf16", "fp8"),
    [
        ("a100-80g", "a100-80g", 80 * GIB, True, False),
        ("NVIDIA A100-SXM4-40GB", "a100-40g", 40 * GIB, True, False),
        ("Tesla V100-PCIE-16GB", "v100-16g", 16 * GIB, False, False),
        ("NVIDIA H100 80GB HBM3", "h100-80g", 80 * GIB, True, True),
        ("h100_nvl", "h100-94g", 94 * GIB, True, True),
        ("RTX 4090", "rtx4090-24g", 24 * GIB, True, True),
        ("80GB", "80GB GPU", 80 * 10**9, True, True),
    ],
)
def test_a_gpu_is_known_by_its_usual_spellings(text, name, memory, bf16, fp8):
    assert parse_hardware(gpu=text).gpu == (name, memory, bf16, fp8)


@pytest.mark.parametrize(
    ("option", "text", "value"),
    [
        ("host_memory", "64GB", 64 * 10**9),
        ("host_memory", "64 GiB", 64 * GIB),
        ("host_memory", "1.5T", 1500 * 10**9),
        ("parameters", "9.88B", 9_880_000_000),
        ("parameters", "350m", 350_000_000),
        ("parameters", "7e9", 7 * 10**9),
        ("parameters", "1,300,000", 1_300_000),
    ],
)
def test_sizes(option, text, value):
    assert getattr(parse_hardware(**{option: text}), option) == value


@pytest.mark.parametrize("option", ["gpu", "host_memory", "parameters"])
@pytest.mark.parametrize("text", ["", "7", "0GB", "-4GB", "nan", "1e999", "9" * 400, "a100-64g", "many"])
def test_what_is_no_size_is_refused_by_its_option(option, text):
    with pytest.raises(CfgxError, match="--" + option.replace("_", "-")):
        parse_hardware(**{option: text})


@pytest.mark.parametrize(
    ("printed", "name"),
    [
        ("NVIDIA H200 NVL", "h200-141g"),
        ("NVIDIA H100 NVL", "h100-94g"),
        ("NVIDIA H100 80GB HBM3", "h100-80g"),
        ("NVIDIA H20-3e", "h20-141g"),
        ("NVIDIA GH200 480GB", "gh200-96g"),
        ("NVIDIA GH200 144G HBM3e", "gh200-144g"),
        ("NVIDIA A100 80GB PCIe", "a100-80g"),
        ("NVIDIA A800 40GB Active", "a800-40g"),
        ("NVIDIA B300 SXM6 AC", "b300-288g"),
        ("NVIDIA RTX 6000 Ada Generation", "rtx6000ada-48g"),
        ("NVIDIA RTX A6000", "a6000-48g"),
        ("NVIDIA RTX PRO 6000 Blackwell Max-Q Workstation Edition", "rtxpro6000-96g"),
        ("NVIDIA GeForce RTX 4090 D", "rtx4090-24g"),
        ("NVIDIA TITAN RTX", "titanrtx-24g"),
        ("Quadro RTX 8000", "rtx8000-48g"),
        ("Tesla V100S-PCIE-32GB", "v100-32g"),
        ("Tesla V100-DGXS-16GB", "v100-16g"),
        ("Tesla V100-SXM2-32GB-LS", "v100-32g"),
        ("AMD Instinct MI250X/MI250", "mi250x-64g"),
    ],
)
def test_a_name_as_the_driver_prints_it(printed, name):
    assert parse_hardware(printed).gpu.name == name
