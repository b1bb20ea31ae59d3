from django.db import migrations, models

# The indexes that served one state each. Those that are added here serve several.
REPLACED = [
    *("scheduled", "queued", "paused", "waiting", "blocked", "promoted", "limit_running", "running"),
    *("failed", "succeeded", "cancelled", "list_waiting", "list_scheduled", "list_queued", "list_paused"),
    *("list_blocked", "list_succeeded", "list_cancelled"),
]


class Migration(migrations.Migration):
    dependencies = [
        ("seawall_jobs", "0001_initial"),
    ]

    operations = [
        migrations.AddField(
            model_name="attempt",
            name="stored_result",
            field=models.TextField(blank=True, db_default=""),
        ),
        *(migrations.RemoveIndex(model_name="job", name=f"seawall_job_{name}") for name in REPLACED),
        migrations.AddIndex(
            model_name="job",
            index=models.Index(
                condition=models.Q(
                    ("state", "waiting"),
                    ("state", "queued"),
                    ("state", "paused"),
                    ("state", "blocked"),
                    _connector="OR",
                ),
                fields=["state", "queue", "-priority", "run_at", "id"],
                name="seawall_job_line",
            ),
        ),
        migrations.AddIndex(
            model_name="job",
            index=models.Index(
                condition=models.Q(
                    models.Q(("limit_key", ""), _negated=True),
                    models.Q(
                        ("state", "queued"), ("state", "blocked"), ("state", "running"), _connector="OR"
                    ),
                ),
                fields=["limit_key", "state", "promoted", "-priority", "run_at", "id"],
                name="seawall_job_limit",
            ),
        ),
        migrations.AddIndex(
            model_name="job",
            index=models.Index(
                condition=models.Q(("state", "scheduled")), fields=["state", "run_at"], name="seawall_job_due"
            ),
        ),
        migrations.AddIndex(
            model_name="job",
            index=models.Index(
                condition=models.Q(("state", "succeeded"), ("state", "cancelled"), _connector="OR"),
                fields=["state", "finished_at"],
                name="seawall_job_finished",
            ),
        ),
        migrations.AddIndex(
            model_name="job",
            index=models.Index(fields=["state", "id"], name="seawall_job_list_state"),
        ),
    ]
