"""Measure us and our peers on the same work, and rewrite this device's table in docs/speed.md.

On a GPU it first runs the tests that need one. It ends within 6 minutes, or 8 on a GPU.
"""

import argparse
import sys
import time

from benchmarks import table
from benchmarks.jobs import ROOT, Job
from nnet_gpu import device

CPU_SECONDS, GPU_SECONDS = 350, 470


def cpu_jobs() -> list[Job]:
    update = "benchmarks.update_step --device cpu"
    return [
        Job(f"{update} --threads 1 --peers eager eager-nchw", 40),
        Job(f"{update} --peers eager eager-nchw jax", 60),
        Job("benchmarks.training --device cpu", 80),
        Job("benchmarks.other_agents --device cpu", 70),
        Job("benchmarks.emulators", 50),
        Job("benchmarks.scaling --device cpu", 60),
        Job(f"{update} --network custom --peers eager jax", 50),
        Job(f"{update} --network impala --peers eager jax --rounds 3", 90),
        Job(f"{update} --peers compiled", 150),
    ]


def gpu_jobs() -> list[Job]:
    update = "benchmarks.update_step --device cuda --rounds 3"
    return [
        Job("pytest -m gpu -q -n auto --maxprocesses 8", 180),
        Job(f"{update} --batch 32 256 --peers eager graph jax", 60),
        Job(f"{update} --batch 32 256 --peers compiled", 100),
        Job(f"{update} --precision bf16 --peers graph jax", 40),
        Job(f"{update} --network impala --peers graph", 40),
        Job(f"{update} --network custom --peers graph", 30),
        Job("benchmarks.training --device cuda", 80),
        Job("benchmarks.other_agents --device cuda", 30),
        Job("benchmarks.emulators --envs 64", 20),
        Job("benchmarks.scaling --device cuda", 70),
        Job(f"{update} --precision bf16 --peers compiled", 70),
    ]


def run_within(jobs: list[Job], seconds: float) -> tuple[bool, list[dict]]:
    """Each job has its own limit, and gets less if the whole is running out."""
    end, passed = time.monotonic() + seconds, True
    rows: list[dict] = []
    for job in jobs:
        left = int(end - time.monotonic())
        if left > 0:
            ended_well, reported = job._replace(seconds=min(job.seconds, left)).run()
        else:
            ended_well, reported = False, [{"skipped": f"no time was left for `{job.command}`"}]
        passed, rows = passed and ended_well, rows + reported
    return passed, rows


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("--device", default="auto", choices=["auto", "cpu", "cuda"])
    args = parser.parse_args()
    try:
        place = device.find(args.device)
    except device.DeviceError as error:
        parser.error(str(error))
    jobs, seconds = (gpu_jobs(), GPU_SECONDS) if place.is_gpu else (cpu_jobs(), CPU_SECONDS)
    passed, rows = run_within(jobs, seconds)
    text = table.markdown(rows, table.describe_machine(place))
    print(f"\n{text}")
    table.rewrite(ROOT / "docs" / "speed.md", "gpu" if place.is_gpu else "cpu", text)
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
