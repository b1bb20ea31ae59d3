import gc

from django.apps import AppConfig


class ProjectApp(AppConfig):
    name = "project"
    label = "seawall_project"

    def ready(self) -> None:
        # Celery's guide imports this in __init__.py, but that runs before the settings can be read.
        import project.celery  # noqa: F401

        # What is loaded by now lives as long as the process. Left to the garbage collector, it is
        # walked in every full collection and at exit, and copied into each of a worker's children.
        gc.freeze()
