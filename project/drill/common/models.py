from django.db import models


class Effect(models.Model):
    """The side effect of one job or payment. Drills count these rows."""

    kind = models.CharField(max_length=40)
    name = models.CharField(max_length=40)

    class Meta:
        db_table = "effect"

    def __str__(self) -> str:
        return f"{self.kind} {self.name}"
