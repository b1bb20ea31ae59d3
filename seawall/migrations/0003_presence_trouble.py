from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("seawall", "0002_operating")]

    operations = [
        migrations.AddField(
            model_name="presence",
            name="trouble",
            field=models.TextField(blank=True, db_default=""),
        ),
    ]
