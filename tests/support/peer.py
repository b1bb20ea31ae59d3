"""Another process of the same site, which runs the code that a test sends it."""

import ast
import json
import os
import subprocess
import sys
import traceback
from textwrap import dedent

import psutil

from tests.support import preloaded


class Peer:
    """It has only the apps that it is given, so it starts quickly."""

    def __init__(self, redis_url, seawall=None, *, database_url=None, apps=(), caches=None):
        options = [redis_url, seawall or {}, database_url, list(apps), caches]
        self._popen = preloaded.popen(
            [sys.executable, "-m", __name__, json.dumps(options)],
            cwd=preloaded.CHECKOUT,
            env=os.environ | {"PYTHONPATH": preloaded.CHECKOUT},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        self.process = psutil.Process(self._popen.pid)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()

    def send(self, code):
        """Start running `code`. Its last line, if it is an expression, gives the answer."""
        print(json.dumps(dedent(code)), file=self._popen.stdin, flush=True)
        return self

    def answer(self):
        succeeded, value = json.loads(self._popen.stdout.readline())
        assert succeeded, value
        return value

    def ask(self, code):
        return self.send(code).answer()

    def kill(self):
        self._popen.kill()
        self._popen.communicate()


def _serve(redis_url, seawall, database_url, apps, caches):
    import dj_database_url
    import django
    from django.conf import settings

    settings.configure(
        SEAWALL=seawall,
        CACHES=caches or {"default": {"BACKEND": "django_redis.cache.RedisCache", "LOCATION": redis_url}},
        DATABASES={"default": dj_database_url.parse(database_url)} if database_url else {},
        INSTALLED_APPS=apps,
    )
    django.setup()
    names = {}
    for line in sys.stdin:
        try:
            module = ast.parse(json.loads(line))
            last = module.body.pop().value if isinstance(module.body[-1], ast.Expr) else ast.Constant(None)
            exec(compile(module, "<test>", "exec"), names)
            expression = ast.fix_missing_locations(ast.Expression(last))
            answer = [True, eval(compile(expression, "<test>", "eval"), names)]
        except BaseException:
            answer = [False, traceback.format_exc()]
        print(json.dumps(answer, default=repr), flush=True)


if __name__ == "__main__":
    _serve(*json.loads(sys.argv[1]))
