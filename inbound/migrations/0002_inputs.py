from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("seawall_inbound", "0001_initial")]

    operations = [
        migrations.AddField(model_name="idempotencykey", name="inputs", field=models.JSONField(null=True)),
    ]
