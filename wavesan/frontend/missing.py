"""Recognizes the errors of libraries that need a real GPU's software."""

import re
import traceback

# Other packages say that one of these is missing only in the text of their errors.
_PART_OF_ROCM = re.compile(
    r"\b(hipcc|hipconfig|rocm-smi|amd-smi|amdsmi|ROCM_HOME|ROCM_PATH|ROCm version file"
    r"|lib(?:hip|roc|hsa|amd_|rccl|MIOpen|torch_hip|c10_hip)[\w-]*\.so)"
)
_NVIDIAS_DRIVER = re.compile(r"CUDA driver version is insufficient|no NVIDIA driver|no CUDA-capable device")


def missing_part(error: BaseException) -> str:
    """What a real GPU's machine has, and the error says that this one lacks; empty for any other error."""
    text = "".join(traceback.format_exception_only(type(error), error))
    if part := _PART_OF_ROCM.search(text):
        return f"{part[0]}, a part of ROCm that this program needs"
    return "code that is compiled for NVIDIA's GPUs" if _NVIDIAS_DRIVER.search(text) else ""
