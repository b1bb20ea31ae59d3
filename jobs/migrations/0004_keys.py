from typing import Any

from django.db import migrations, models


def give_fair_keys(apps: Any, schema_editor: Any) -> None:
    """Those that can still run take turns by name, as new jobs do."""
    jobs = apps.get_model("seawall_jobs", "Job").objects.using(schema_editor.connection.alias)
    jobs.exclude(state="succeeded").update(fair_key=models.F("name"))


class Migration(migrations.Migration):
    dependencies = [
        ("seawall_jobs", "0003_hook_calls"),
    ]

    operations = [
        migrations.CreateModel(
            name="Line",
            fields=[
                ("name", models.CharField(max_length=500, primary_key=True, serialize=False)),
                ("length", models.BigIntegerField()),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.AddField(
            model_name="job",
            name="expires_at",
            field=models.DateTimeField(null=True),
        ),
        migrations.AddField(
            model_name="job",
            name="fair_key",
            field=models.CharField(blank=True, db_default="", default="", max_length=255),
        ),
        migrations.AddField(
            model_name="job",
            name="holds_others",
            field=models.BooleanField(db_default=False, default=False),
        ),
        migrations.AddField(
            model_name="job",
            name="line",
            field=models.CharField(blank=True, db_default="", default="", max_length=500),
        ),
        migrations.AddField(
            model_name="job",
            name="place",
            field=models.BigIntegerField(null=True),
        ),
        migrations.AddIndex(
            model_name="job",
            index=models.Index(
                condition=models.Q(("state", "queued")),
                fields=["queue", "-priority", "fair_key", "run_at", "id"],
                name="seawall_job_fair",
            ),
        ),
        migrations.AddIndex(
            model_name="job",
            index=models.Index(
                condition=models.Q(
                    models.Q(("line", ""), _negated=True),
                    models.Q(("state", "succeeded"), _negated=True),
                    models.Q(("state", "cancelled"), _negated=True),
                ),
                fields=["line", "place"],
                name="seawall_job_place",
            ),
        ),
        migrations.AddIndex(
            model_name="job",
            index=models.Index(
                condition=models.Q(
                    ("holds_others", True),
                    models.Q(
                        ("state", "succeeded"), ("state", "cancelled"), ("place", None), _connector="OR"
                    ),
                ),
                fields=["id"],
                name="seawall_job_holding",
            ),
        ),
        migrations.AddIndex(
            model_name="job",
            index=models.Index(
                condition=models.Q(("expires_at__isnull", False)),
                fields=["expires_at"],
                name="seawall_job_expiry",
            ),
        ),
        migrations.AddIndex(
            model_name="job",
            index=models.Index(
                condition=models.Q(("line", ""), _negated=True),
                fields=["line", "id"],
                name="seawall_job_list_line",
            ),
        ),
        migrations.AddIndex(
            model_name="job",
            index=models.Index(
                condition=models.Q(
                    models.Q(("fair_key", ""), _negated=True),
                    models.Q(("fair_key", models.F("name")), _negated=True),
                ),
                fields=["fair_key", "id"],
                name="seawall_job_list_fair",
            ),
        ),
        migrations.RunPython(give_fair_keys, migrations.RunPython.noop),
    ]
