"""The package as users get it: in a new environment, away from the checkout.

It needs `python3.11` to `python3.13` on the path. A git URL installs the last commit.
"""

import json
import os
import socket
import subprocess
import sys
import time
import urllib.request
from contextlib import suppress
from pathlib import Path

import pytest

from lsp_client import editor
from support import ROOT

pytestmark = pytest.mark.install
UV = Path(sys.executable).with_name("uv")
# All that there is on macOS.
WITHOUT_CUDA = ["numpy", "ml_dtypes", "rich", "pygments", "pygls", "platformdirs", "filelock"]
WITHOUT_CUDA += ["ipython", "wrapt"]


def call(*line, status=0, **options):
    done = subprocess.run(line, capture_output=True, encoding="utf-8", timeout=600, **options)
    said = done.stdout + done.stderr
    assert done.returncode == status and "Traceback" not in said, said
    return " ".join(said.split())


def wheel(folder):
    call(UV, "build", "--wheel", "--out-dir", folder, ROOT)
    return next(folder.glob("*.whl"))


def environment(folder, version, *packages):
    call(UV, "venv", "--python", f"python{version}", folder / "env", cwd=folder)
    call(UV, "pip", "install", "--python", folder / "env", *packages, cwd=folder)
    assert version in call(folder / "env/bin/python", "--version")
    return folder / "env/bin"


def notebooks_served(program, folder):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    flags = ["--no-browser", "--allow-root", "--ip=127.0.0.1", f"--port={port}"]
    flags += ["--IdentityProvider.token=test", "--ServerApp.port_retries=0"]
    env = os.environ | {f"JUPYTER_{k}_DIR": str(folder / k) for k in ("CONFIG", "DATA", "RUNTIME")}
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    url = f"http://127.0.0.1:{port}/api/contents/notebooks?token=test"
    with subprocess.Popen([program, "lab", *flags], cwd=folder, env=env, process_group=0) as lab:
        try:
            for _ in range(600):
                assert lab.poll() is None
                with suppress(OSError), direct.open(url) as reply:
                    return sorted(each["name"] for each in json.load(reply)["content"])
                time.sleep(0.2)
        finally:
            os.killpg(lab.pid, 9)


@pytest.mark.parametrize(
    ("version", "source"), [("3.11", "git"), ("3.12", "wheel"), ("3.13", "git")]
)
def test_the_commands_work_when_installed(version, source, tmp_path):
    url = f"git+{ROOT.as_uri()}" if source == "git" else wheel(tmp_path).as_uri()
    extras = "lab,tvm" if source == "wheel" else "lab"
    programs = environment(tmp_path, version, f"tirx-studio[{extras}] @ {url}")
    tirx = programs / "tirx"
    assert notebooks_served(tirx, tmp_path) == sorted(
        p.name for p in ROOT.glob("notebooks/*.ipynb")
    )

    assert "tirx-studio" in call(programs / "jupyter-labextension", "list")

    tour = tmp_path / "tirx-tour"
    assert "PTX beside source" in call(tirx, "explore", "examples/softmax.py", cwd=tour)
    call(tirx, "explore", "examples/tile_mma.py", "-o", "page.html", cwd=tour)
    assert '"title":"SASS"' in (tour / "page.html").read_text("utf-8")
    assert "No errors" in call(tirx, "check", "examples", cwd=tour)
    if "tvm" in extras:
        assert "matches the expected" in call(
            tirx, "explore", "examples/apache_tvm/transpose.py", cwd=tour
        )
    with editor(tour, "--trust", python=programs / "python") as server:
        text = (tour / "examples/softmax.py").read_text().replace("/ total", "/ totl")
        assert [each["code"] for each in server.edit(text, until=bool)] == ["undefined-name"]


def test_what_is_missing_is_named_and_the_rest_works(tmp_path):
    programs = environment(tmp_path, "3.11", *WITHOUT_CUDA)
    call(UV, "pip", "install", "--python", programs.parent, "--no-deps", wheel(tmp_path))

    def tirx(*args, status=0):
        env = os.environ | {"PATH": str(programs), "CC": ""}
        return call(programs / "tirx", *args, status=status, cwd=ROOT / "examples", env=env)

    said = tirx("doctor")
    assert "✓ Simulator" in said and said.count("✗") == 7
    assert all(word in said for word in ("nvidia-cuda-nvrtc", "gcc", "driver", "apache-tvm-tirx"))
    assert "No errors" in tirx("check", ".")
    (note,) = json.loads(tirx("check", "apache_tvm", "--format", "json"))
    assert note["code"] == "not-analysed" and 'pip install "apache-tvm' in note["message"]
    assert "pip install" in tirx("explore", "apache_tvm/transpose.py", status=1)
    assert "Simulated" in tirx("run", "softmax.py") + tirx("run", "front_ends/diffusion.py")
    assert "__global__" in tirx("emit", "softmax.py", "--to", "cuda")
    assert "pip install" in tirx("emit", "softmax.py", "--to", "ptx", status=1)
    said = tirx("explore", "softmax.py")
    assert "CUDA beside source" in said and "Simulated" in said and "pip install" in said
    assert "gcc" in tirx("run", "front_ends/diffusion.py", "--device", "cpu", status=1)
    assert "driver" in tirx("run", "softmax.py", "--device", "cuda", status=1)
    assert "[lab]" in tirx("lab", "--folder", tmp_path / "tour", status=1)


def test_the_hook_for_pre_commit(tmp_path):
    (project := tmp_path / "project").joinpath("old").mkdir(parents=True)
    right = (ROOT / "examples/softmax.py").read_text()
    (project / "pyproject.toml").write_text('[tool.tirx]\nexclude = ["old/"]\n')
    (project / "old/k.py").write_text(wrong := right.replace("/ total", "/ totl"))
    (project / "k.py").write_text(right)
    revision = call("git", "rev-parse", "HEAD", cwd=ROOT)
    repository = {"repo": str(ROOT), "rev": revision, "hooks": [{"id": "tirx-check"}]}
    (project / ".pre-commit-config.yaml").write_text(json.dumps({"repos": [repository]}))
    call("git", "init", cwd=project)
    call("git", "add", ".", cwd=project)
    line = [sys.executable, "-m", "pre_commit", "run", "--all-files"]
    env = os.environ | {"PRE_COMMIT_HOME": str(tmp_path / "home")}
    assert "Passed" in call(*line, cwd=project, env=env)
    (project / "k.py").write_text(wrong)
    said = call(*line, cwd=project, env=env, status=1)
    assert "--> k.py" in said and "old/k.py" not in said


@pytest.mark.parametrize("torch", ["2.10.0", "2.14.1"])  # built for CUDA 12, and for CUDA 13
def test_it_can_be_installed_beside_pytorch(torch, tmp_path):
    """Resolving is enough: the packages are several gigabytes."""
    (wanted := tmp_path / "wanted.in").write_text(f"{wheel(tmp_path)}\ntorch=={torch}")
    chosen = call(UV, "pip", "compile", "--python-version", "3.12", wanted, cwd=tmp_path)
    assert "nvidia-cuda-nvrtc==13." in chosen
    assert ("nvidia-cuda-nvrtc-cu12" in chosen) == (torch == "2.10.0")


def test_our_nvrtc_is_used_where_cuda_12_s_is_loaded_as_pytorch_loads_it(tmp_path):
    theirs = ["nvidia-cuda-nvrtc-cu12==12.8.93", "nvidia-cuda-runtime-cu12==12.8.90"]
    programs = environment(tmp_path, "3.11", wheel(tmp_path), "numpy==2.0.2", *theirs)
    script = """if True:
        import ctypes, nvidia, tirx
        ctypes.CDLL(f"{nvidia.__path__[0]}/cuda_nvrtc/lib/libnvrtc.so.12", ctypes.RTLD_GLOBAL)
        print(tirx.compile(tirx.load("tuned/rmsnorm.py").kernel).source("ptx"))
    """
    assert "release 13." in call(programs / "python", "-c", script, cwd=ROOT / "examples")
