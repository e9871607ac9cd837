"""Two ranks on one GPU, which ask for nccl."""

import os
import sys

import torch
from kernels import copy
from torch import distributed

child = os.fork()
rank = 0 if child else 1
distributed.init_process_group("nccl", f"file://{sys.argv[1]}", rank=rank, world_size=2)
x = torch.full((64,), rank + 1.0, device="cuda")

gathered = torch.empty(128, device="cuda")
distributed.all_gather(list(gathered.chunk(2)), x)
copy[(2,)](gathered, gathered, 128)
assert gathered[::64].tolist() == [2, 3]

theirs = torch.empty_like(x)
for work in [distributed.isend(x * 5, 1 - rank), distributed.irecv(theirs, 1 - rank)]:
    work.wait()
assert theirs[0] == 5 * (2 - rank)

(summed,) = distributed.all_reduce(x.clone(), async_op=True).get_future().wait()
assert summed.is_cuda and summed[0] == 3
distributed.barrier()
distributed.destroy_process_group()
sys.exit(child and os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
