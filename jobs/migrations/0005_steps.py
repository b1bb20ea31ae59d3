import django.db.models.deletion
import django.db.models.functions.datetime
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("seawall_jobs", "0004_keys"),
    ]

    operations = [
        migrations.CreateModel(
            name="Event",
            fields=[
                ("name", models.CharField(max_length=255, primary_key=True, serialize=False)),
                ("stored_value", models.TextField()),
                (
                    "emitted_at",
                    models.DateTimeField(db_default=django.db.models.functions.datetime.Now(), db_index=True),
                ),
                ("is_announced", models.BooleanField(default=False)),
            ],
            options={
                "default_permissions": (),
                "indexes": [
                    models.Index(
                        condition=models.Q(("is_announced", False)), fields=["name"], name="seawall_event_new"
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="Step",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("position", models.PositiveIntegerField()),
                (
                    "kind",
                    models.CharField(
                        choices=[("run", "Run"), ("sleep", "Sleep"), ("wait", "Wait")], max_length=10
                    ),
                ),
                ("name", models.CharField(max_length=255)),
                ("started_at", models.DateTimeField(db_default=django.db.models.functions.datetime.Now())),
                ("wake_at", models.DateTimeField(null=True)),
                ("finished_at", models.DateTimeField(null=True)),
                ("timed_out", models.BooleanField(db_default=False, default=False)),
                ("stored_result", models.TextField(blank=True, db_default="", default="")),
                ("stored_error", models.TextField(blank=True, db_default="", default="")),
                ("stored_undo", models.TextField(blank=True, db_default="", default="")),
                ("undo_job_id", models.UUIDField(null=True)),
                (
                    "job",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="steps",
                        to="seawall_jobs.job",
                    ),
                ),
            ],
            options={
                "ordering": ["position"],
                "default_permissions": (),
                "indexes": [
                    models.Index(
                        condition=models.Q(("finished_at", None), ("kind", "wait")),
                        fields=["name"],
                        name="seawall_step_waiting",
                    ),
                    models.Index(
                        condition=models.Q(("undo_job_id__isnull", False)),
                        fields=["undo_job_id"],
                        name="seawall_step_undo",
                    ),
                ],
                "constraints": [
                    models.UniqueConstraint(fields=("job", "position"), name="seawall_step_once")
                ],
            },
        ),
    ]
