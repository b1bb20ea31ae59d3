import asyncio
from collections import Counter

import psutil
import requests

from seawall.processes.descriptors import raise_descriptor_limit
from tests.inbound.reports import Reports, install
from tests.support.waiting import eventually


def test_a_thousand_simultaneous_slow_requests_leave_the_process_bounded_and_answering(
    site, postgres_url, postgres_server
):
    raise_descriptor_limit(4096)
    install(site)
    web = Reports(site.web())
    server = psutil.Process(web.process.pid)
    memory, statuses = server.memory_info().rss, Counter()

    async def client():
        reader, writer = await asyncio.open_connection("127.0.0.1", web.port)
        writer.write(
            b"GET /reports/connected?id=surge HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n"
        )
        answer = await reader.read()
        writer.close()
        statuses[int(answer.split()[1]), b"retry-after" in answer.lower()] += 1

    def look():
        eventually(lambda: statuses.total() == 1000 - 28 - 256, timeout=25)
        web.wait_for("surge held", 25)
        with postgres_server.connect() as connection:
            count = "SELECT count(*) FROM pg_stat_activity WHERE datname = %s"
            [connections] = connection.execute(count, [postgres_url.rpartition("/")[2]]).fetchone()
        probes = [
            requests.get(f"{web.process.url}/health/{it}", timeout=10).status_code for it in ("live", "ready")
        ]
        seen = probes, server.num_threads(), connections, server.memory_info().rss - memory
        web.open("surge")
        return seen

    async def surge():
        seen, *_ = await asyncio.gather(asyncio.to_thread(look), *(client() for _ in range(1000)))
        return seen

    probes, threads, connections, growth = asyncio.run(surge())
    assert statuses == {(200, False): 284, (503, True): 716}
    assert probes == [200, 200]
    assert threads <= 28 + 20
    assert 25 <= connections <= 25 + 6
    assert growth < 60 * 2**20
