import os
import ssl
from typing import Any

from requests.utils import DEFAULT_CA_BUNDLE_PATH
from urllib3.util import create_urllib3_context

from outbound.config import TLSConfig
from outbound.errors import UnreadableCertificate


def new_context(tls: TLSConfig, verify: Any, cert: Any) -> ssl.SSLContext:
    """Loading a CA bundle takes 30 ms, so callers keep the result.

    `cert` is the call's own certificate, None for the configured one, or False for none.
    """
    context = create_urllib3_context(cert_reqs=ssl.CERT_REQUIRED if verify else ssl.CERT_NONE)
    from_environment = os.environ.get("REQUESTS_CA_BUNDLE") or os.environ.get("CURL_CA_BUNDLE")
    # A Session of another's making passes the variable's value as if the caller had chosen it.
    chosen = None if verify in (True, from_environment) else verify
    ca = chosen or tls.ca or from_environment or DEFAULT_CA_BUNDLE_PATH
    loading = f"the CA bundle {ca}"
    try:
        if verify:
            context.load_verify_locations(*((None, ca) if os.path.isdir(ca) else (ca, None)))
        loading = f"the client certificate {cert or tls.certificate}"
        if cert:
            context.load_cert_chain(*(cert if isinstance(cert, tuple) else (cert,)), password="")  # type: ignore[misc]
        elif cert is None and tls.certificate:
            password = tls.key_password.get_secret_value() if tls.key_password else ""
            context.load_cert_chain(tls.certificate, tls.key, password)
    except OSError as error:
        raise UnreadableCertificate(f"Cannot load {loading}: {error}") from error
    return context
