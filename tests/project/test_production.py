import secrets

import requests

from tests.support.versions import is_older


def test_the_production_settings_pass_the_deploy_check_and_work_behind_a_proxy(site):
    site.env |= {"SEAWALL_HTTPS": "true", "SECRET_KEY": secrets.token_hex(32), "ALLOWED_HOSTS": "api.example"}
    web = site.web(wait=False)
    checked = site.run("check", "--deploy", "--fail-level", "INFO", check=False)
    if is_older("urllib3", "2.6"):
        assert "seawall_outbound.W003" in checked.stderr
        assert "identified 1 issue " in checked.stderr
    else:
        assert "no issues" in checked.stdout, checked.stderr

    def get(path, **headers):
        headers = {"Host": "api.example"} | headers
        return requests.get(web.url + path, headers=headers, allow_redirects=False, timeout=30)

    web.wait_for_log("Uvicorn running")
    assert get("/health/live").status_code == 200
    assert get("/admin/login/").headers["Location"] == "https://api.example/admin/login/"
    page = get("/admin/login/", **{"X-Forwarded-Proto": "https"})
    assert page.status_code == 200
    assert "Secure" in page.headers["Set-Cookie"]
    assert page.headers["Strict-Transport-Security"] == "max-age=31536000; includeSubDomains"
