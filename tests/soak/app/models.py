from django.db import models


class Effect(models.Model):
    label = models.TextField()  # Not unique, so that a repeat shows.


class Price(models.Model):
    version = models.IntegerField(default=0)


class Account(models.Model):
    """Each change counts its version up, and enqueues an ordered and a debounced job with the new one."""

    version = models.IntegerField(default=0)


class Run(models.Model):
    """A run of a job with a key. The ids give their order."""

    job = models.TextField()
    key = models.IntegerField()
    version = models.IntegerField()
