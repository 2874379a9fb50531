"""The ranks of an MPI job. The argument says what rank 1 does while the others reduce."""

import os
import sys
import time

from mpi4py import MPI

world = MPI.COMM_WORLD
world.Barrier()
os.write(1, b"ready\n")
while sys.argv[1] == "goes on":
    world.allreduce(1)
    world.Barrier()
if world.rank != 1:
    world.allreduce(1)  # REDUCES
elif sys.argv[1] == "is slow":
    time.sleep(600)  # SLEEPS
else:
    world.Barrier()  # WAITS
