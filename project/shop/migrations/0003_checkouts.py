from django.db import migrations, models

STATUSES = [("new", "New"), ("charged", "Charged"), ("refunded", "Refunded")]


class Migration(migrations.Migration):
    dependencies = [("seawall_shop", "0002_seed")]
    operations = [
        migrations.CreateModel(
            "Stock",
            [
                ("sku", models.SlugField(primary_key=True, serialize=False)),
                ("units", models.PositiveIntegerField()),
            ],
        ),
        migrations.RunSQL(
            "INSERT INTO seawall_shop_stock (sku, units) VALUES ('DOCK-7', 500)", migrations.RunSQL.noop
        ),
        migrations.AddField("payment", "city", models.CharField(default="Lyon", max_length=40)),
        migrations.AddField("payment", "job_id", models.UUIDField(null=True)),
        # The payments that exist were complete as soon as they were made.
        migrations.AddField("payment", "status", models.CharField(default="charged", max_length=10)),
        migrations.AlterField(
            "payment", "status", models.CharField(choices=STATUSES, default="new", max_length=10)
        ),
    ]
