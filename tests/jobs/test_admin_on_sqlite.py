"""An operator's Chromium, while an atomic job holds SQLite's only write lock."""

from selenium.webdriver import Keys

from tests.jobs.deployment import deployed
from tests.support.browser import chromium
from tests.support.databases import migrated_copy
from tests.support.waiting import eventually

USER = "__import__('django.contrib.auth').contrib.auth.get_user_model()"
AUDITED = "list(__import__('seawall.models').models.AuditRecord.objects.values_list('action', flat=True))"


def test_the_job_can_be_cancelled_and_any_other_action_says_that_the_database_is_busy(request, tmp_path):
    url = migrated_copy(request, "sqlite", tmp_path)
    with deployed(tmp_path / "site", f"{url}?timeout=1") as live, chromium() as browser:
        live.worker(wait=False)
        web = live.site.web()
        live.ask(f"{USER}.objects.create_superuser('ada', password='correct horse')")

        def see(words):
            eventually(lambda: words in browser.execute_script("return document.body?.innerText ?? ''"), 30)

        def click(words):
            browser.find_element("xpath", f"//button[starts-with(normalize-space(), '{words}')]").click()

        browser.get(f"{web.url}/admin/seawall_jobs/queue/")
        browser.find_element("name", "username").send_keys("ada", Keys.TAB, "correct horse", Keys.ENTER)
        see("Pause")

        older = live.ask("post.using(delay=600).enqueue('older').id")
        job = live.ask("post.enqueue('undone', 'gate').id")
        live.wait_at("gate")
        click("Pause")
        see("Nothing has changed.")
        busy = browser.current_window_handle

        browser.switch_to.new_window("tab")
        browser.get(f"{web.url}/admin/seawall_jobs/job/")
        browser.find_element("id", "action-toggle").click()
        browser.find_element("css selector", "option[value=cancel]").click()
        browser.find_element("name", "index").click()
        see("Cancel 2 jobs?")
        click("Yes, cancel")
        see("cancelled.")
        live.wait_for("cancelled", job, older)
        assert [live.job(each)["cancelled_by"] for each in (job, older)] == ["operator ada"] * 2
        assert (live.entries("undone"), live.ask(AUDITED)) == ([], ["jobs.cancel"] * 2)

        job = live.ask("post.enqueue('undone', 'second').id")
        live.wait_at("second")
        browser.get(f"{web.url}/admin/seawall_jobs/job/{job}/change/")
        click("Cancel")
        see("Cancel 1 job?")
        click("Yes, cancel")
        see("Cancelled by ada")
        assert live.entries("undone") == []

        browser.switch_to.window(busy)
        click("Try again")
        see("The queue default is paused.")
