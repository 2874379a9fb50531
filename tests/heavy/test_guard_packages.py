import subprocess

import pytest

pytestmark = pytest.mark.heavy


@pytest.mark.parametrize("guard", ["--guard", "--guard-all"])
def test_training_with_workers_gives_the_same_results(segdbg, jobs, guard):
    script = segdbg.script("""
        import numpy, torch
        torch.manual_seed(0)
        rows = torch.utils.data.TensorDataset(torch.randn(45, 7), torch.randn(45, 1))
        model = torch.nn.Linear(7, 1)
        for inputs, wanted in torch.utils.data.DataLoader(rows, batch_size=9, num_workers=2):
            (model(inputs) - wanted).square().mean().backward()
        print(f"{numpy.linalg.norm(model.weight.grad.numpy()):.3f}")
    """)
    bare = subprocess.run(["python", script], capture_output=True, text=True, check=True)
    guarded = segdbg("run", guard, "--", "python", script)
    assert (guarded.returncode, guarded.stdout, guarded.stderr) == (0, bare.stdout, bare.stderr)


def test_an_array_that_outlives_its_mapping(segdbg, jobs):
    script = segdbg.script("""
        import mmap, numpy
        pages = mmap.mmap(-1, 80)
        values = numpy.ndarray(10, float, pages)
        pages.close()
        values[3] = 1
    """)
    report = segdbg.crash("python", script, options=["--guard"])
    error = report["memory_error"]
    made, freed = (
        next(frame["line"] for frame in error[event]["frames"] if frame["kind"] == "python")
        for event in ("allocated", "freed")
    )
    assert (error["kind"], error["size"], error["offset"]) == ("use-after-free", 80, 24)
    assert (made, freed, report["python_location"]["line"]) == (2, 4, 5)
