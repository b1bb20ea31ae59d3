import gc
import signal
from importlib import import_module

import pytest
from django.conf import settings as django_settings
from hypothesis import HealthCheck
from hypothesis import settings as hypothesis_settings

from tests.support.databases import migrated_copy
from tests.support.servers import PostgresServer, RedisServer
from tests.support.site import Site

# The same examples on every run, and no verdict that depends on how busy the machine is.
hypothesis_settings.register_profile(
    "seawall", derandomize=True, database=None, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
hypothesis_settings.load_profile("seawall")

# A shell has its background jobs ignore Ctrl+C, and the processes that the tests start would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


# Fixtures that start processes for several tests. Without a group, every xdist worker would start its own.
SHARED_PROCESSES = {
    "tests/cache_app/test_cluster.py": "peers",
    "tests/cache_app/test_public_pages.py": "base",
    "tests/inbound/": "serve",
    "tests/seawall/test_sql.py": "database",
}
# A test starts real processes if it has one of these fixtures, imported names or folders.
PROCESS_FIXTURES = {"site", "own_redis", "postgres_server", "migrated_sqlite", "sqlite_url", "serve"}
PROCESS_NAMES = {"Site", "Peer", "Process", "Child", "subprocess", "deployed", "empty_site", "migrated_copy"}
PROCESS_FOLDERS = ("tests/acceptance/", "tests/adoption/", "tests/drill/")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        has_fixture = PROCESS_FIXTURES.intersection(item.fixturenames)
        if has_fixture or PROCESS_NAMES & vars(item.module).keys() or item.nodeid.startswith(PROCESS_FOLDERS):
            item.add_marker(pytest.mark.processes)
        for place, fixture in SHARED_PROCESSES.items():
            is_user = item.nodeid.startswith(place) and fixture in item.fixturenames
            if is_user and not item.get_closest_marker("xdist_group"):
                item.add_marker(pytest.mark.xdist_group(fixture))


@pytest.fixture(scope="session", autouse=True)
def _load_the_views():
    """DRF's views keep the settings that were in force at their import, which must not be some test's."""
    import_module(django_settings.ROOT_URLCONF)
    gc.freeze()  # Collections then skip all that has been imported.


def caches_on(server):
    return {"default": {"BACKEND": "django_redis.cache.RedisCache", "LOCATION": server.url}}


@pytest.fixture(scope="session")
def redis_server():
    with RedisServer() as server:
        yield server


@pytest.fixture
def redis(redis_server, settings):
    """A client of the shared Redis, which is empty and which CACHES points at."""
    with redis_server.client() as client:
        client.flushall()
        settings.CACHES = caches_on(redis_server)
        yield client


@pytest.fixture
def own_redis(settings):
    """A Redis that CACHES points at, for this test to kill or freeze."""
    with RedisServer() as server:
        settings.CACHES = caches_on(server)
        yield server


@pytest.fixture(scope="session")
def postgres_server():
    with PostgresServer() as server:
        yield server


@pytest.fixture(scope="session")
def migrated_sqlite(tmp_path_factory):
    file = tmp_path_factory.mktemp("migrated") / "db.sqlite3"
    Site(file.parent, f"sqlite:///{file}", redis=False).run("migrate")
    return file


@pytest.fixture(scope="session")
def migrated_postgres(postgres_server, tmp_path_factory):
    url = postgres_server.create_database()
    Site(tmp_path_factory.mktemp("migrated"), url, redis=False).run("migrate")
    return url


@pytest.fixture
def sqlite_url(request, tmp_path):
    """A migrated SQLite database for this test alone."""
    return migrated_copy(request, "sqlite", tmp_path)


@pytest.fixture
def postgres_url(postgres_server, migrated_postgres):
    """A migrated PostgreSQL database for this test alone."""
    url = postgres_server.create_database(template=migrated_postgres)
    yield url
    postgres_server.drop_database(url)


@pytest.fixture(params=["sqlite", "postgres"])
def database_url(request):
    return request.getfixturevalue(f"{request.param}_url")


@pytest.fixture
def site(request, tmp_path):
    """A migrated site: on SQLite, unless the test also asks for `database_url` or `postgres_url`."""
    asked = (name for name in ("database_url", "postgres_url") if name in request.fixturenames)
    with Site(tmp_path / "site", request.getfixturevalue(next(asked, "sqlite_url"))) as site:
        yield site
