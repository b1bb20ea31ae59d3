from contextlib import suppress

from django.apps import AppConfig
from django.conf import settings
from django.core import checks
from django.utils.module_loading import autodiscover_modules, import_string

from jobs.checks import check_setup


class JobsApp(AppConfig):
    name = "jobs"
    label = "seawall_jobs"
    verbose_name = "Jobs"
    default_auto_field = "django.db.models.BigAutoField"

    def ready(self) -> None:
        checks.register(check_setup)
        # Not only in workers: cancelling a job in the admin calls its failure hook.
        autodiscover_modules("tasks")
        for backend in getattr(settings, "TASKS", {}).values():
            # Importing Seawall's backend declares a job, which a worker needs even if it imports no task.
            with suppress(ImportError):  # The Tasks API reports that.
                import_string(backend.get("BACKEND", ""))
