import os
import re
import signal
import socket
import subprocess
import sysconfig
import venv

import psutil
import pytest
import requests

from tests.support.environments import build_wheel
from tests.support.processes import Process
from tests.support.servers import free_port
from tests.support.site import clean_environment


def install_wheel(folder):
    """A new environment with Seawall's wheel in it, which borrows this one's dependencies."""
    folder.mkdir()
    wheel = build_wheel(folder)
    venv.create(folder / "venv", symlinks=True)
    [packages] = folder.glob("venv/lib/python*/site-packages")
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    pip = [folder / "venv/bin/python", "-m", "pip", "install", "--no-index", "--no-deps", "--no-compile"]
    subprocess.run([*pip, "--ignore-installed", wheel], check=True, timeout=60)
    return folder / "venv/bin/seawall"


def web_process(up):
    """A forked process has a name of its own, and any other has a command line of its own."""
    [web] = (
        it for it in psutil.Process(up.pid).children() if it.name() == "web" or "uvicorn" in it.cmdline()
    )
    return web


def answers(url):
    try:
        return requests.get(url, timeout=5).ok
    except (requests.ConnectionError, requests.Timeout):  # The port stays open while a web process starts.
        return False


def log_in_to_admin(url, password):
    with requests.Session() as browser:
        form = browser.get(url, timeout=30)
        fields = {
            "username": "admin",
            "password": password,
            "csrfmiddlewaretoken": browser.cookies["csrftoken"],
        }
        return browser.post(form.url, fields, timeout=30)


@pytest.mark.timeout(240)
def test_the_wheel_runs_a_whole_site_in_an_empty_folder(tmp_path, request):
    seawall = install_wheel(tmp_path / "wheel")
    folder = tmp_path / "my site"
    folder.mkdir()
    env = clean_environment() | {"FLOWER_ADDRESS": "", "FLOWER_BASIC_AUTH": "other:login"}
    env.pop("PYTHONPATH", None)
    port, flower_port = free_port(), free_port()
    url, flower = f"http://127.0.0.1:{port}", f"http://127.0.0.1:{flower_port}"
    command = [seawall, "up", f"--port={port}", f"--flower-port={flower_port}"]
    up = Process(command, tmp_path / "up.log", cwd=folder, env=env)
    request.addfinalizer(lambda: (up.kill(), print(up.log)))

    up.wait_for_log("Ctrl.C stops everything", timeout=150)
    assert os.listdir(folder) == [".seawall"]
    assert requests.get(f"{url}/health/ready", timeout=10).status_code == 200

    # The admin takes the printed password, and has its styles with DEBUG off.
    page = log_in_to_admin(url, re.search(r"password (\w+) \(shown only this once", up.log)[1])
    assert page.url == f"{url}/admin/"
    styles = re.findall(r'href="(/static/[^"]+\.css)"', page.text)
    assert styles
    for style in styles:
        assert requests.get(url + style, timeout=10).headers["Content-Type"].startswith("text/css")

    # Flower needs its login, and knows the worker.
    password = (folder / ".seawall/flower-password").read_text().strip()
    assert requests.get(flower, timeout=10).status_code == 401
    assert requests.get(flower, auth=("other", "login"), timeout=10).status_code == 401
    workers = f"{flower}/api/workers?refresh=1"
    up.wait_until(lambda: requests.get(workers, auth=("admin", password), timeout=30).json())

    # Nothing listens beyond loopback, and no command line shows the password.
    listening = {
        tuple(connection.laddr)
        for child in up.children()
        for connection in child.net_connections("tcp")
        if connection.status == psutil.CONN_LISTEN
    }
    assert listening == {("127.0.0.1", port), ("127.0.0.1", flower_port)}
    assert not any(password in " ".join(child.cmdline()) for child in up.children())

    second = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True, timeout=60)
    assert second.returncode == 1
    assert re.fullmatch(rf"Seawall is already running on .*\(process {up.pid}\).*\n", second.stderr)

    web_process(up).kill()
    up.wait_for_log("web was killed by signal 9. Starting it again")
    up.wait_until(lambda: answers(f"{url}/health/live"))

    assert up.stop(signal.SIGTERM) == 0
    stopped = re.findall(r"(\w+) stopped\.", up.log)
    assert sorted(stopped[:-1]) == ["beat", "flower", "web", "worker"]
    assert stopped[-1] == "redis"
    assert up.survivors() == []
    assert "Traceback" not in up.log
    assert "does not require authentication" not in up.log


def test_a_crash_loop_ends_the_launcher_with_an_error(site):
    broken = site.write("bin/redis-server", "#!/bin/sh\necho out of order\nexit 3\n")
    broken.chmod(0o755)
    del site.env["REDIS_URL"]
    up = site.up(wait=False, env={"PATH": f"{broken.parent}:{site.env['PATH']}"})
    assert up.wait(60) == 1
    assert up.log.count("redis  | out of order") == 5
    assert "redis exited with status 3, and has died 5 times in a row" in up.log.splitlines()[-1]


def test_a_busy_port_gets_one_line(site):
    with socket.create_server(("127.0.0.1", 0)) as busy:
        port = busy.getsockname()[1]
        result = site.run("up", "--port", free_port(), "--flower-port", port, check=False)
    assert result.returncode == 1
    assert result.stdout + result.stderr == f"Port {port} is in use. Choose another with --flower-port.\n"


def test_a_wrong_configuration_gets_its_message_and_no_traceback(site):
    site.configure("[server]\nthread = 4")
    result = site.run("up", check=False)
    assert result.returncode == 1
    assert "server.thread" in result.stderr
    assert "Traceback" not in result.stderr
    assert not (site.folder / ".seawall").exists()
