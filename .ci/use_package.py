"""What a user does after installing. `package` runs it in an empty folder."""

import importlib.resources
import json
import multiprocessing
import subprocess
import sys
from pathlib import Path

import agents
import nnet_gpu
import nnet_tools
from nnet_gpu.kernels import sources

SHORT = "--learning-starts 40 --batch-size 4 --eval-episodes 1 --max-episode-frames 100"
COMMANDS = [
    "doctor",
    f"train --config pong.yaml -n 240 --workers 2 --run-dir pong {SHORT}",
    "train --resume pong -n 280",
    "play pong --q-values --seconds 1 --out pong.gif",
    "evaluate pong --episodes 2 --json",
    "plot pong --out curves.pdf",
    "explain pong --seconds 1 --out why.gif",
    "report pong --seconds 1 --out report.html",
    "sweep --env CartPole-v1 --seed 0 1 -n 200 --eval-episodes 1 --sweep-dir study",
    "train --agent td3 --env Pendulum-v1 -n 220 --learning-starts 200 --eval-episodes 1",
]
WITH_EXTRAS = [
    "export pong --out pong.onnx",
    "play runs/Pendulum-v1-td3-seed0 --seconds 1 --out pendulum.mp4",
]


def run(command: str) -> None:
    print("nnet-gpu", command, flush=True)
    words = command.split()
    program = Path(sys.executable).with_name("nnet-gpu")
    done = subprocess.run([program, *words], capture_output=True, text=True)
    if done.returncode or done.stderr:
        sys.exit(f"{done.stdout}{done.stderr}It warned or failed, with status {done.returncode}.")
    if "--out" in words:
        assert Path(words[-1]).stat().st_size > 1000


def learn(seed: int) -> bytes:
    with agents.DoubleDQN("pong", seed=seed, learning_starts=20, batch_size=4, workers=2) as agent:
        return b"".join(each.tobytes() for each in agent.learn(120).online.get_state().values())


def main() -> None:
    for module in (nnet_gpu, nnet_tools):
        assert Path(module.__file__).resolve().is_relative_to(Path(sys.prefix).resolve())
    for package in ("nnet_gpu", "replay", "agents"):
        kernels = list(Path(str(importlib.resources.files(package))).rglob("*.cu"))
        assert kernels
        assert all("__global__" in sources.with_includes(path) for path in kernels)
    Path("pong.yaml").write_text("env: pong\n", encoding="utf-8")
    shipped = Path(agents.__file__).with_name("pretrained").glob("*.safetensors")
    for name in sorted({path.name.partition(".")[0] for path in shipped}):
        run(f"play pretrained/{name} --seconds 1 --out {name}.webm")
    for command in COMMANDS + WITH_EXTRAS * ("--extras" in sys.argv):
        run(command)
    assert Path("pong/curve.png").exists()
    assert json.loads(Path("pong/config.json").read_bytes())["cpu_backend"] == "compiled"
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert pool.apply(learn, [0]) == learn(0)


if __name__ == "__main__":
    main()
