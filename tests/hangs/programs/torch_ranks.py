"""The ranks of a torch job. The argument says what rank 1 does while the others reduce."""

import os
import sys
import time

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
dist.barrier()
os.write(1, b"ready\n")
while sys.argv[1] == "goes on":
    dist.all_reduce(torch.ones(3))
    dist.barrier()
if dist.get_rank() != 1:
    dist.all_reduce(torch.ones(3))  # REDUCES
elif sys.argv[1] == "is slow":
    time.sleep(600)  # SLEEPS
else:
    dist.barrier()  # WAITS
