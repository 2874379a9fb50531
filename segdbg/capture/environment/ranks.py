"""Which launch of a distributed job a process belongs to, and its rank, from the launchers' variables."""

import zlib
from collections.abc import Mapping

# Innermost first: srun may start mpirun or torchrun, and their children inherit srun's variables.
_RANKS = ("RANK", "OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK", "MV2_COMM_WORLD_RANK")
_MPI_JOBS = ("PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid", "PMI_KVSNAME", "PMI_JOBID")
_FIRST_SPECIAL_STEP = 0xFFFFFFF0  # Slurm numbers its batch, extern and interactive steps from the top


def job_and_rank(environ: Mapping[str, str]) -> tuple[str | None, int | None]:
    """The job's id is the same in every rank of one launch."""
    ranks = [_number(environ.get(name)) for name in _RANKS]
    task = _number(environ.get("SLURM_PROCID"))
    if task or _slurm_step(environ) is not None:  # a batch script's shell has SLURM_PROCID=0 and no step
        ranks.append(task)
    return _job(environ), next((rank for rank in ranks if rank is not None), None)


def _job(environ: Mapping[str, str]) -> str | None:
    slurm = environ.get("SLURM_JOB_ID") or environ.get("SLURM_JOBID")
    mpi = next((environ[name] for name in _MPI_JOBS if environ.get(name)), None)
    if mpi and mpi.startswith("slurm.pmix."):  # only the job and step again
        mpi = None
    elif mpi and not mpi.isdecimal():
        mpi = _without_host(mpi)
    step = _slurm_step(environ)
    if slurm and step is not None and not mpi:  # mpirun makes a step only for its ranks on other nodes
        slurm += f".{step}"
    # Launchers' ids are all kept: `--rdzv-id 1` is the same in every Slurm job, and one step may launch twice.
    return "/".join(filter(None, (slurm, mpi, _torchrun_job(environ)))) or None


def _torchrun_job(environ: Mapping[str, str]) -> str | None:
    run = environ.get("TORCHELASTIC_RUN_ID")
    if run and run != "none":
        return run
    if _number(environ.get("RANK")) is None:
        return None
    # Each agent makes a log folder with a random name, which is the launch's own if there is only one agent.
    folders = environ.get("TORCHELASTIC_ERROR_FILE", "").split("/")
    if environ.get("GROUP_WORLD_SIZE") == "1" and len(folders) >= 4 and folders[-4].startswith("none_"):
        return folders[-4].removeprefix("none_")
    address, port = environ.get("MASTER_ADDR"), environ.get("MASTER_PORT")
    return _without_host(f"{address}:{port}") if address and port else None


def _without_host(name: str) -> str:
    """A checksum, for an id that names another machine: redaction knows only this one's name."""
    return f"{zlib.crc32(name.encode(errors='replace')):08x}"


def _slurm_step(environ: Mapping[str, str]) -> int | None:
    step = _number(environ.get("SLURM_STEP_ID") or environ.get("SLURM_STEPID"))
    return step if step is not None and step < _FIRST_SPECIAL_STEP else None


def _number(text: str | None) -> int | None:
    return int(text) if text and text.isdecimal() and len(text) <= 10 else None
