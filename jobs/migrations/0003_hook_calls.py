from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("seawall_jobs", "0002_indexes"),
    ]

    operations = [
        migrations.AddField(
            "attempt", "checkpoint_digest", models.CharField(blank=True, db_default="", max_length=64)
        ),
        migrations.AddField(
            "job", "cancelled_by", models.CharField(blank=True, db_default="", default="", max_length=255)
        ),
        migrations.CreateModel(
            name="HookCall",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("name", models.CharField(blank=True, max_length=255)),
                ("succeeded_at", models.DateTimeField(null=True)),
                ("retry_at", models.DateTimeField(null=True)),
                ("failures", models.PositiveIntegerField(default=0)),
                ("error", models.TextField(blank=True)),
                ("traceback", models.TextField(blank=True)),
                (
                    "job",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=models.CASCADE,
                        related_name="hook_calls",
                        to="seawall_jobs.job",
                    ),
                ),
            ],
            options={
                "ordering": ["id"],
                "default_permissions": (),
                "indexes": [
                    models.Index(
                        condition=models.Q(retry_at__isnull=False),
                        fields=["retry_at"],
                        name="seawall_hook_call_due",
                    )
                ],
                "constraints": [
                    models.UniqueConstraint(fields=("job", "name"), name="seawall_hook_call_once")
                ],
            },
        ),
    ]
