import django.utils.timezone
from django.conf import settings
from django.db import migrations, models

import seawall.ids


class Migration(migrations.Migration):
    dependencies = [
        ("seawall_relay", "0004_format_3"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.CreateModel(
            name="Endpoint",
            fields=[
                (
                    "id",
                    models.UUIDField(
                        default=seawall.ids.new_id, editable=False, primary_key=True, serialize=False
                    ),
                ),
                ("owner", models.CharField(max_length=255)),
                ("host", models.CharField(max_length=255)),
                ("stored_types", models.TextField(verbose_name="types")),
                ("description", models.CharField(blank=True, max_length=255)),
                ("sealed", models.TextField()),
                ("sealed_by", models.CharField(db_index=True, max_length=16)),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("disabled_at", models.DateTimeField(null=True)),
                ("disabled_because", models.CharField(blank=True, max_length=300)),
                ("failures", models.PositiveIntegerField(default=0)),
                ("failing_since", models.DateTimeField(null=True)),
                ("failed_at", models.DateTimeField(null=True)),
                ("probe_at", models.DateTimeField(null=True)),
                ("look_at", models.DateTimeField(null=True)),
            ],
            options={
                "verbose_name": "webhook endpoint",
                "ordering": ["-id"],
                "default_permissions": ["view"],
            },
        ),
        migrations.CreateModel(
            name="Message",
            fields=[
                (
                    "id",
                    models.UUIDField(
                        default=seawall.ids.new_id, editable=False, primary_key=True, serialize=False
                    ),
                ),
                ("owner", models.CharField(max_length=255)),
                ("type", models.CharField(max_length=255)),
                ("key", models.CharField(blank=True, max_length=255, verbose_name="idempotency key")),
                ("digest", models.CharField(max_length=64)),
                ("body", models.BinaryField()),
                ("endpoint_count", models.PositiveIntegerField(default=0)),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
            ],
            options={
                "ordering": ["-id"],
                "default_permissions": [],
            },
        ),
        migrations.CreateModel(
            name="Webhook",
            fields=[
                (
                    "id",
                    models.UUIDField(
                        default=seawall.ids.new_id, editable=False, primary_key=True, serialize=False
                    ),
                ),
                ("source", models.CharField(max_length=64)),
                ("type", models.CharField(blank=True, max_length=255)),
                ("provider_id", models.CharField(blank=True, max_length=255, verbose_name="provider's id")),
                ("digest", models.CharField(blank=True, max_length=64)),
                ("order_key", models.CharField(blank=True, max_length=255)),
                ("stored_headers", models.JSONField(default=dict)),
                ("stored_body", models.BinaryField()),
                ("received_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("job_id", models.UUIDField(null=True)),
                ("delivery_id", models.UUIDField(null=True)),
                ("handled_at", models.DateTimeField(null=True)),
            ],
            options={
                "verbose_name": "received webhook",
                "ordering": ["-id"],
                "default_permissions": ["view"],
            },
        ),
        migrations.AddField(
            model_name="delivery",
            name="endpoint_id",
            field=models.UUIDField(null=True),
        ),
        migrations.AddField(
            model_name="delivery",
            name="message_id",
            field=models.UUIDField(null=True),
        ),
        migrations.AddIndex(
            model_name="delivery",
            index=models.Index(
                condition=models.Q(("endpoint_id__isnull", False)),
                fields=["endpoint_id", "state", "awaits_recovery", "id"],
                name="seawall_delivery_endpoint",
            ),
        ),
        migrations.AddIndex(
            model_name="delivery",
            index=models.Index(
                condition=models.Q(("message_id__isnull", False)),
                fields=["message_id"],
                name="seawall_delivery_message",
            ),
        ),
        migrations.AddIndex(
            model_name="endpoint",
            index=models.Index(fields=["owner", "id"], name="seawall_endpoint_owner"),
        ),
        migrations.AddIndex(
            model_name="endpoint",
            index=models.Index(
                condition=models.Q(("look_at__isnull", False)),
                fields=["look_at"],
                name="seawall_endpoint_parked",
            ),
        ),
        migrations.AddConstraint(
            model_name="message",
            constraint=models.UniqueConstraint(
                condition=models.Q(("key", ""), _negated=True),
                fields=("key", "owner"),
                name="seawall_message_key",
            ),
        ),
        migrations.AddIndex(
            model_name="delivery",
            index=models.Index(
                condition=models.Q(("upstream", "(webhooks)"), _negated=True),
                fields=["id"],
                name="seawall_delivery_list",
            ),
        ),
        migrations.AddIndex(
            model_name="webhook",
            index=models.Index(fields=["source", "id"], name="seawall_webhook_list_source"),
        ),
        migrations.AddIndex(
            model_name="webhook",
            index=models.Index(fields=["type", "id"], name="seawall_webhook_list_type"),
        ),
        migrations.AddIndex(
            model_name="webhook",
            index=models.Index(
                condition=models.Q(("handled_at", None)), fields=["id"], name="seawall_webhook_unhandled"
            ),
        ),
        migrations.AddConstraint(
            model_name="webhook",
            constraint=models.UniqueConstraint(
                condition=models.Q(("provider_id", ""), _negated=True),
                fields=("provider_id", "source"),
                name="seawall_webhook_id",
            ),
        ),
        migrations.AddConstraint(
            model_name="webhook",
            constraint=models.UniqueConstraint(
                condition=models.Q(("digest", ""), _negated=True),
                fields=("digest", "source"),
                name="seawall_webhook_digest",
            ),
        ),
    ]
