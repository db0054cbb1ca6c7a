"""Classifies errors from libraries. While jobs run, a message may quote their text, so only its type is passed on."""

from workup.errors import JobError

_NO_MEMORY = ("out of memory", "can't allocate memory", "Cannot allocate memory", "ALLOC_FAILED", "MemoryError")
# CUDA's messages for a fault inside a running kernel.
_KERNEL_FAULTS = (
    *("illegal memory access", "illegal instruction", "misaligned address", "unspecified launch failure"),
    *("device-side assert", "invalid program counter", "hardware stack error"),
)


def mentions_out_of_memory(text: str) -> bool:
    return any(phrase in text for phrase in _NO_MEMORY)


def is_out_of_memory(error: BaseException) -> bool:
    return mentions_out_of_memory(f"{type(error).__name__}: {error}")


def is_fatal_device_error(error: BaseException) -> bool:
    """After such an error every later CUDA call fails too, and only a new process can use the device."""
    from_cuda = type(error).__name__ == "AcceleratorError" or str(error).startswith("Triton Error [CUDA]")
    return from_cuda and not is_out_of_memory(error)


def is_kernel_fault(error: BaseException) -> bool:
    return any(phrase in str(error) for phrase in _KERNEL_FAULTS)


def first_line(error: BaseException) -> str:
    """Use this only for errors during loading, when the message cannot contain patient text."""
    return (str(error).strip().splitlines() or [type(error).__name__])[0][:300].rstrip(".")


def as_job_error(error: Exception) -> JobError:
    """Re-raises an error that has broken the device, because that is no job's fault."""
    if isinstance(error, JobError):
        return error.with_traceback(None)
    if is_fatal_device_error(error):
        raise error
    if is_out_of_memory(error):
        return JobError(
            "out_of_memory", "The device ran out of memory for this job. Shorten its prompt, or lower max_new_tokens."
        )
    return JobError("generation_failed", f"The model could not run this job ({type(error).__name__}).")
