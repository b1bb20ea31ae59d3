from django.db import migrations, models
from django.db.models import Q

# The indexes that served one state each. Those that are added here serve several.
REPLACED = [
    *("scheduled", "queued", "paused", "waiting", "blocked", "promoted", "limit_running", "running"),
    *("failed", "succeeded", "cancelled", "list_waiting", "list_scheduled", "list_queued", "list_paused"),
    *("list_blocked", "list_cancelled"),
]


def _in_any(*states: str) -> Q:
    return Q(*(("state", state) for state in states), _connector=Q.OR)


def _add(name: str, fields: list[str], condition: Q) -> migrations.AddIndex:
    index = models.Index(fields=fields, condition=condition, name=f"seawall_job_{name}")
    return migrations.AddIndex("job", index)


class Migration(migrations.Migration):
    dependencies = [
        ("seawall_jobs", "0001_initial"),
    ]

    operations = [
        migrations.AddField("attempt", "stored_result", models.TextField(blank=True, db_default="")),
        *(migrations.RemoveIndex("job", f"seawall_job_{name}") for name in REPLACED),
        _add(
            "line",
            ["state", "queue", "-priority", "run_at", "id"],
            _in_any("waiting", "queued", "paused", "blocked"),
        ),
        _add(
            "limit",
            ["limit_key", "state", "promoted", "-priority", "run_at", "id"],
            ~Q(limit_key="") & _in_any("queued", "blocked", "running"),
        ),
        _add("due", ["state", "run_at"], Q(state="scheduled")),
        _add("finished", ["state", "finished_at"], _in_any("succeeded", "cancelled")),
        _add(
            "list_state",
            ["state", "id"],
            _in_any("waiting", "scheduled", "queued", "paused", "blocked", "running", "failed", "cancelled"),
        ),
    ]
