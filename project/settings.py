"""Django's settings, from `seawall.toml` and the variables in docs/reference/running.md."""

# The file is checked against the schemas that have been imported. Importing the relay's schema also imports
# those of `jobs` and `outbound`.
import cache_app.config  # noqa: F401
import relay.config  # noqa: F401
from project import config_copies, environment, logs, openapi, redis_urls, site_apps
from project.data_folder import DataFolder
from seawall.config.file import read

DATA_FOLDER = DataFolder(environment.path("SEAWALL_DATA_DIR", ".seawall"))

SEAWALL_FILE = _file = environment.path("SEAWALL_CONFIG", "seawall.toml")
if environment.text(config_copies.VARIABLE):
    SEAWALL = read(environment.path(config_copies.VARIABLE, ""))
else:
    SEAWALL = read(_file) if environment.text("SEAWALL_CONFIG") or _file.exists() else {}
if _drain_delay := environment.seconds("SEAWALL_DRAIN_DELAY"):
    # The right delay depends on the load balancer, which the deployment knows and the file may not.
    SEAWALL.setdefault("server", {}).setdefault("drain_delay", _drain_delay)
if _flower_url := environment.text("SEAWALL_FLOWER_URL"):
    SEAWALL.setdefault("jobs", {}).setdefault("flower_url", _flower_url)

SECRET_KEY = environment.text("SECRET_KEY") or DATA_FOLDER.secret("secret-key", size=32)
DEBUG = environment.flag("DEBUG")
ALLOWED_HOSTS = environment.words("ALLOWED_HOSTS") or ["localhost", "127.0.0.1", "[::1]"]
CSRF_TRUSTED_ORIGINS = environment.words("CSRF_TRUSTED_ORIGINS")

if environment.flag("SEAWALL_HTTPS"):
    SECURE_PROXY_SSL_HEADER = ("HTTP_X_FORWARDED_PROTO", "https")
    SECURE_SSL_REDIRECT = SESSION_COOKIE_SECURE = CSRF_COOKIE_SECURE = True
    SECURE_HSTS_SECONDS = 365 * 86400
    SECURE_HSTS_INCLUDE_SUBDOMAINS = True
    # `preload` lets anyone have the domain built into browsers for good. That is for its owner to choose.
    SILENCED_SYSTEM_CHECKS = ["security.W021"]

# Seawall's apps come before the admin, so that their templates win.
INSTALLED_APPS = [
    "project",
    "seawall",
    "cache_app",
    "outbound",
    "inbound",
    "jobs",
    "health",
    "relay",
    "dashboard",
    "django.contrib.admin",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.messages",
    "django.contrib.sessions",
    "django.contrib.staticfiles",
    "rest_framework",
    "knox",
    "drf_spectacular",
    "drf_spectacular_sidecar",
]
INSTALLED_APPS += site_apps.make_importable(SEAWALL.get("apps", ()), _file, taken=INSTALLED_APPS)

MIDDLEWARE = [
    "cache_app.middleware.OutputCacheMiddleware",
    "django.middleware.security.SecurityMiddleware",
    "whitenoise.middleware.WhiteNoiseMiddleware",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
    "seawall.problems.ProblemMiddleware",
]

ROOT_URLCONF = "project.urls"
WSGI_APPLICATION = "project.wsgi.application"

DATABASES = {"default": environment.database(DATA_FOLDER)}
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"

_redis_url = redis_urls.redis_url(DATA_FOLDER)
CACHES = {"default": redis_urls.cache(_redis_url)}
_broker_url = environment.text("BROKER_URL") or _redis_url
CELERY_BROKER_URL = redis_urls.broker_url(_broker_url)
CELERY_BROKER_TRANSPORT_OPTIONS = redis_urls.broker_options(_broker_url)
CELERY_TASK_QUEUE_MAX_PRIORITY = 9  # Without it, RabbitMQ's queues ignore priorities.
# Schedules are stored in the database. The default scheduler would keep a file in the working directory.
CELERY_BEAT_SCHEDULER = "celery.beat:Scheduler"

REST_FRAMEWORK = {
    "DEFAULT_AUTHENTICATION_CLASSES": [
        "dashboard.authentication.BearerAuthentication",
        "rest_framework.authentication.SessionAuthentication",
    ],
    "DEFAULT_SCHEMA_CLASS": "drf_spectacular.openapi.AutoSchema",
}
SPECTACULAR_SETTINGS = openapi.SETTINGS

LOGIN_URL = "admin:login"
AUTH_PASSWORD_VALIDATORS = [
    {"NAME": "django.contrib.auth.password_validation.MinimumLengthValidator"},
    {"NAME": "django.contrib.auth.password_validation.CommonPasswordValidator"},
]

TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "APP_DIRS": True,
        "OPTIONS": {
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
            ]
        },
    }
]

STATIC_URL = "static/"
WHITENOISE_USE_FINDERS = True  # Served from the apps' own folders, so there is no collectstatic step.

TIME_ZONE = "UTC"

LOGGING = logs.settings()
LOGGING_CONFIG = "project.logs.configure"
