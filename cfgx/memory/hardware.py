"""The machine that a job is meant for."""

import re
from typing import NamedTuple

from cfgx.base.findings import CfgxError

GB = 10**9
GIB = 2**30
USUAL_NODE = 8
"""GPUs."""
_LARGEST = 10**18


class Gpu(NamedTuple):
    """The GPU that a job is to run on."""

    name: str
    memory: int
    """Bytes."""
    bf16: bool = True
    fp8: bool = False


class Hardware(NamedTuple):
    """What the user says of the machine. A part that is None is not checked."""

    gpu: Gpu | None = None
    host_memory: int | None = None
    """Bytes on each node."""
    parameters: int | None = None
    """The model's size, where the user gives it."""

    def holds(self, *, gpu: int = 0, host: int = 0) -> bool:
        """Whether so many bytes fit on a GPU, and on a node's host."""
        fits_gpu = self.gpu is None or gpu <= self.gpu.memory
        return fits_gpu and (self.host_memory is None or host <= self.host_memory)


class _Card(NamedTuple):
    """A known model of GPU, in each size that it is sold in."""

    sizes: tuple[int, ...]
    """As the maker names them. A bare name stands for the first."""
    bf16: bool = True
    fp8: bool = False
    unit: int = GIB
    """The newest cards are named in decimal gigabytes, and so are those whose ECC takes a share."""


CARDS = {
    "p100": _Card((16, 12), bf16=False),
    "p40": _Card((24,), bf16=False, unit=GB),
    "v100": _Card((32, 16), bf16=False),
    "t4": _Card((16,), bf16=False, unit=GB),
    "rtx2080ti": _Card((11,), bf16=False),
    "rtx8000": _Card((48,), bf16=False),
    "titanrtx": _Card((24,), bf16=False),
    "a10": _Card((24,), unit=GB),
    "a10g": _Card((24,), unit=GB),
    "a30": _Card((24,)),
    "a40": _Card((48,), unit=GB),
    "a100": _Card((80, 40)),
    "a800": _Card((80, 40)),
    "a4000": _Card((16,)),
    "a5000": _Card((24,)),
    "a6000": _Card((48,)),
    "rtx3090": _Card((24,)),
    "rtx3090ti": _Card((24,)),
    "l4": _Card((24,), fp8=True, unit=GB),
    "l20": _Card((48,), fp8=True, unit=GB),
    "l40": _Card((48,), fp8=True, unit=GB),
    "l40s": _Card((48,), fp8=True, unit=GB),
    "rtx4090": _Card((24,), fp8=True),
    "rtx5090": _Card((32,), fp8=True),
    "rtx6000ada": _Card((48,), fp8=True),
    "rtx5000ada": _Card((32,), fp8=True),
    "rtx5880ada": _Card((48,), fp8=True),
    "rtxpro6000": _Card((96,), fp8=True),
    "h20": _Card((96, 141), fp8=True),
    "h100": _Card((80, 94), fp8=True),
    "h800": _Card((80, 94), fp8=True),
    "h200": _Card((141,), fp8=True),
    "gh200": _Card((96, 144), fp8=True),
    "b200": _Card((180,), fp8=True),
    "gb200": _Card((186,), fp8=True),
    "gb300": _Card((288,), fp8=True, unit=GB),
    "b300": _Card((288,), fp8=True, unit=GB),
    "mi100": _Card((32,)),
    "mi210": _Card((64,)),
    "mi250": _Card((64,)),  # one of the card's two dies, as a rank sees it
    "mi250x": _Card((64,)),
    "mi300x": _Card((192,), fp8=True),
    "mi325x": _Card((256,), fp8=True),
}
_NUMBER = r"(\d+(?:\.\d*)?|\.\d+)"
_FILLER = (
    r"nvidia|amd|tesla|quadro|geforce|instinct|rtx|sxm\d?|pcie|hbm\de?|generation|active|dgxs?"
    r"|\b(?:oam|oem|vf|ac|ls)\b|blackwell|(?:max-q |workstation |server )+edition"
)
_SPELLINGS = {
    r"(h[18]00)[\s-]*nvl": r"\1 94g",
    r"nvl": "",
    r"gh200[\s-]+(?:120|240|480)\s*gb?": "gh200",  # that is the memory of its host
    r"h20[\s-]*3e": "h20 141g",
    r"v100s": "v100",
    r"(4090|5090|5880 ada)\s*d\b": r"\1",
    r"mi250x\s*/\s*mi250": "mi250x",
}
"""What nvidia-smi and rocm-smi print, in the table's terms."""


def parse_hardware(
    gpu: str | None = None, host_memory: str | int | None = None, parameters: str | float | None = None
) -> Hardware:
    """From `--gpu`, `--host-memory` and `--parameters`. An integer `host_memory` counts bytes."""
    return Hardware(
        None if gpu is None else _gpu(str(gpu)),
        None if host_memory is None else _host_memory(host_memory),
        None if parameters is None else _parameters(str(parameters)),
    )


def _gpu(text: str) -> Gpu:
    if (memory := _size(text)) is not None:
        # Nothing is known of the card, so no precision is ruled out.
        return Gpu(f"{text.strip()} GPU", memory, bf16=True, fp8=True)
    spelled = re.sub(_FILLER, " ", text.lower().replace("_", " "))
    for pattern, meaning in _SPELLINGS.items():
        spelled = re.sub(pattern, meaning, spelled)
    sized = re.fullmatch(r"(.*?)(?:[\s:-]+(\d{1,3})(?:\s*gi?b?)?)?[\s-]*", spelled, re.DOTALL)
    word, size = sized.groups() if sized else (spelled, None)
    word = re.sub(r"[\s-]", "", word)
    name = next((name for name in CARDS if name.replace("rtx", "") == word), None)
    if name is None:
        from difflib import get_close_matches

        close = get_close_matches(word, CARDS, n=1, cutoff=0.7)
        guess = f"Did you mean {close[0]}? " if close else ""
        hint = f"{guess}Give its memory, such as --gpu 80GB, or one of {', '.join(CARDS)}."
        raise CfgxError("invalid-option", f"--gpu {text!r} is not a GPU that cfgx knows", hint=hint)
    card = CARDS[name]
    gigabytes = int(size) if size else card.sizes[0]
    if gigabytes not in card.sizes:
        made = " or ".join(f"{name}-{each}g" for each in card.sizes)
        hint = f"Write {made}, or the memory alone, such as --gpu {gigabytes or 80}GB."
        raise CfgxError("invalid-option", f"--gpu {text!r}: no {name} has {gigabytes} GB", hint=hint)
    return Gpu(f"{name}-{gigabytes}g", gigabytes * card.unit, card.bf16, card.fp8)


def _host_memory(value: str | int) -> int:
    size = value if isinstance(value, int) else _size(str(value))
    if size is None or not 0 < size < _LARGEST:
        hint = "Give each node's memory with its unit, such as 64GB, 512GiB or 2TB."
        raise CfgxError("invalid-option", f"--host-memory {value!r} is not a memory size", hint=hint)
    return size


def _size(text: str) -> int | None:
    found = re.fullmatch(_NUMBER + r"\s*([kmgt])(i?)b?", text.strip().lower())
    if found is None:
        return None
    size = float(found[1]) * (1024 if found[3] else 1000) ** ("kmgt".index(found[2]) + 1)
    return round(size) if 1 <= size < _LARGEST else None


def _parameters(text: str) -> int:
    found = re.fullmatch(
        _NUMBER + r"(e\+?\d{1,2})?\s*([kmbt]?)", re.sub(r"[_,](?=\d{3})", "", text.strip().lower())
    )
    count = float(found[1] + (found[2] or "")) * 1000 ** " kmbt".index(found[3] or " ") if found else 0
    # A bare 7 or 9.88 lacks its unit.
    if not 1000 <= count < _LARGEST:
        hint = "Write, for example, 9.88B, 350M or 7e9."
        raise CfgxError("invalid-option", f"--parameters {text!r} is not a model size", hint=hint)
    return round(count)


def amount(size: float) -> str:
    """Bytes in decimal units, to about three figures. It rounds up, as a need should."""
    units = ((10**12, "TB"), (GB, "GB"), (10**6, "MB"))
    unit, name = next(((unit, name) for unit, name in units if size >= unit), (1000, "kB"))
    steps = 100 if name == "TB" else 10
    if size >= 100 * unit:
        steps = 1
    return f"{-(-round(size) * steps // unit) / steps:g} {name}" if size else "0"


def count(parameters: float) -> str:
    unit, name = next(
        ((u, n) for u, n in ((10**12, "T"), (10**9, "B"), (10**6, "M")) if parameters >= u), (1000, "K")
    )
    return f"{float(f'{parameters / unit:.3g}'):g}{name}"
