"""Two processes, each with tensors at the same addresses. The child's kernel races."""

import os
import sys

import torch
from kernels import total

child = os.fork()
x, out = torch.full((256,), 2.0 if child else 3.0, device="cuda"), torch.zeros(1, device="cuda")
total[(4,)](x, out, True)
if not child:
    total[(4,)](torch.arange(256.0, device="cuda"), out, False)
    os._exit(0)
os.waitpid(child, 0)
total[(4,)](x, out, True)
print(torch.cuda.get_device_name(), out.item(), getattr(sys, "customized", False), "msgspec" in sys.modules)
