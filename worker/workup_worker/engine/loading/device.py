"""Chooses the device, and says why a GPU that the machine has cannot be used."""

import subprocess

import torch

from workup.errors import SetupError

# The oldest Linux driver for each major version of CUDA.
_MIN_DRIVER_VERSION = {12: 525, 13: 580}
_OLDER_BUILD = "install torch's CUDA 12.6 build (for the image, set WORKUP_CUDA=cu126 and build it again)"
# CUDA 12.6 has no kernels for a later generation than Hopper.
_NEWEST_IN_OLDER_BUILD = 9


def choose_device(wanted: str) -> tuple[str, str | None]:
    """Returns the device, and a warning if `auto` had to skip a GPU."""
    wanted = wanted.strip().lower()
    gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0
    present = ["cuda"] * bool(gpus) + [f"cuda:{index}" for index in range(gpus)]
    present += ["mps"] * torch.backends.mps.is_available() + ["cpu"]
    device, trouble = present[0] if wanted == "auto" else wanted, None
    if not gpus and wanted.startswith(("auto", "cuda")):
        trouble = _why_no_gpu()
    elif device in present and device.startswith("cuda"):
        trouble = _why_not_this_gpu(device)
    if trouble and wanted == "auto":
        return "cpu", f"The worker runs on the CPU. {trouble}"
    if trouble:
        raise SetupError(f"WORKUP_DEVICE is {wanted}, but it cannot be used. {trouble}")
    if device not in present:
        raise SetupError(
            f"WORKUP_DEVICE is {wanted}, but torch {torch.__version__} finds only {', '.join(present)}. "
            "Choose one of those or auto, or install the driver and a torch build for that device."
        )
    return device, None


def driver_version() -> str | None:
    """Returns the version of NVIDIA's driver, if one is loaded."""
    return next(iter(_query_nvidia_smi("driver_version")), None)


def _query_nvidia_smi(field: str) -> list[str]:
    """Returns a version number from nvidia-smi for each card."""
    command = ["nvidia-smi", f"--query-gpu={field}", "--format=csv,noheader"]
    try:
        found = subprocess.run(command, capture_output=True, text=True, timeout=30, check=True).stdout.split()
    except (OSError, subprocess.SubprocessError):
        return []
    return [each for each in found if each.partition(".")[0].isdigit()]


def _major(number: str) -> int:
    return int(number.partition(".")[0])


def _why_no_gpu() -> str | None:
    if (driver := driver_version()) is None:
        return None
    if torch.version.cuda is None:
        return f"NVIDIA's driver {driver} is loaded, but torch {torch.__version__} has no CUDA. Install a CUDA build."
    least = _MIN_DRIVER_VERSION.get(_major(torch.version.cuda), 0)
    if _major(driver) >= least:
        return f"NVIDIA's driver {driver} is loaded, but torch finds no GPU. Check CUDA_VISIBLE_DEVICES and nvidia-smi."
    newest = max(map(_major, _query_nvidia_smi("compute_cap")), default=0)
    older_build_works = _major(driver) >= _MIN_DRIVER_VERSION[12] and newest <= _NEWEST_IN_OLDER_BUILD
    remedy = f"Update the driver, or {_OLDER_BUILD}." if older_build_works else "Update the driver."
    return f"NVIDIA's driver is {driver}, and torch's CUDA {torch.version.cuda} needs {least} or later. {remedy}"


def _why_not_this_gpu(device: str) -> str | None:
    major, minor = torch.cuda.get_device_capability(device)
    built = [divmod(int(name[3:].rstrip("af")), 10) for name in torch.cuda.get_arch_list() if name.startswith("sm_")]
    # Machine code runs only on its own generation, from its own minor version on.
    if not built or any((major, 0) <= each <= (major, minor) for each in built):
        return None
    card = f"{torch.cuda.get_device_name(device)} (sm_{major}{minor})"
    if (major, minor) < min(built):
        return f"The {card} is too old for torch's CUDA {torch.version.cuda}. Use a newer card, or {_OLDER_BUILD}."
    return (
        f"The {card} is too new for torch's CUDA {torch.version.cuda}, which has no kernels for it. "
        f"Update the driver to {max(_MIN_DRIVER_VERSION.values())} or later, and install torch's newest CUDA build "
        "(for the image, unset WORKUP_CUDA and build it again)."
    )
