from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("seawall_outbound", "0001_initial"),
    ]

    operations = [
        migrations.CreateModel(
            name="SharedToken",
            fields=[
                ("name", models.CharField(max_length=64, primary_key=True, serialize=False)),
                ("encrypted", models.TextField(default="")),
                ("written_at", models.DateTimeField()),
            ],
            options={
                "default_permissions": (),
            },
        ),
    ]
