"""The README's first example and the walk in getting-started.md, run as they are written."""

import shlex
import socket
import subprocess
import sys

from tests.support.docs import examples
from tests.support.servers import CHECKOUT, free_port
from tests.support.waiting import eventually

WALK = "getting-started.md"


def shell(site, web, script):
    """What `script` prints, with this site in place of the one that `scripts/run` starts."""
    script = script.replace("scripts/seawall", shlex.join([sys.executable, str(CHECKOUT / "manage.py")]))
    script = script.replace("http://127.0.0.1:8000", web.url)
    return subprocess.check_output(
        ["sh", "-ec", script], cwd=site.folder, env=site.env, text=True, timeout=90
    )


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def test_the_readmes_read_outlives_its_upstream(site):
    port = str(free_port())
    start, read = (script.replace("9000", port) for script in examples("README.md", "sh"))
    subprocess.run(["sh", "-ec", start.replace("scripts/run", "")], cwd=site.folder, check=True)
    site.write("docs/README.md", "The index")
    output = shell(site, site.web(), f"trap 'kill $UPSTREAM || true' EXIT\n{read}")
    assert output.count("HTTP/1.1 200 OK") == 2
    assert output.index("fwd=miss") < output.index("fwd=stale")


def test_the_walk_prints_what_the_page_shows(site):
    port = free_port()
    site.write("partner.py", examples(WALK, "python")[0].replace("9000", str(port)))
    site.configure(examples(WALK, "toml")[0].replace("9000", str(port)))
    web = site.web()
    site.worker(concurrency=1)

    def start_partner():
        process = site.start("partner", "partner.py")
        process.wait_until(lambda: is_listening(port))
        return process

    def run(section):
        [script] = examples(WALK, "sh", section)
        return shell(site, web, f'[ ! -f auth ] || AUTH=$(cat auth)\n{script}echo "$AUTH" > auth')

    def follow(section, until=""):
        """Run a section's commands until they print `until`. Compare the lines without ids or times."""
        printed = eventually(lambda: until in (output := run(section)) and output, 60, every=0.5)
        [shown] = examples(WALK, "text", section)
        for line in shown.splitlines():
            if line.startswith(("HTTP/", "cache-status:", "idempotent-replayed:", '{"USB')):
                assert line in printed
        return printed

    partner = start_partner()
    follow("Read through the relay")
    partner.kill()
    follow("Read while the partner is down", until="fwd=stale")
    assert "pending" in follow("Write while the partner is down")

    partner = start_partner()
    partner.wait_for_log("order: sku=USB-64")
    follow("Let the partner recover", until="The upstream answered 201")
    assert '"state":"delivered"' in follow("Send the order again")
    assert partner.log.count("order:") == 1
