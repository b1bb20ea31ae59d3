from tests.support.waiting import eventually


def test_beyond_the_threads_and_the_queue_requests_are_refused_at_once_and_probes_answered(web, clients):
    with web.busy("flood", threads=4):
        flood = [clients.submit(web.get, "context") for _ in range(30)]
        eventually(lambda: sum(future.done() for future in flood) == 26, 20)
        assert web.get("/health/live").text == "Healthy"
        assert web.get("/health/ready").status_code == 200
        assert web.counts["threads"] <= 4
    responses = [future.result() for future in flood]
    assert sorted(response.status_code for response in responses) == [200] * 4 + [503] * 26
    refusal = next(response for response in responses if not response.ok)
    assert (refusal.headers["Retry-After"], refusal.json()["code"]) == ("1", "overloaded")
    assert web.process.log.count("server.queue is full") <= 3


def test_one_view_can_neither_take_every_thread_nor_keep_others_out_of_the_queue(web, clients):
    flood = [clients.submit(web.get, "hold?gate=hog") for _ in range(20)]
    try:
        eventually(lambda: sum(future.done() for future in flood) == 12, 20)
        assert web.counts["hog"] == 3
        assert web.get("context").ok
    finally:
        web.open("hog")
    assert sorted(future.result().status_code for future in flood) == [200] * 7 + [503] * 13


def test_a_request_that_gets_no_thread_by_its_deadline_is_refused_and_never_runs(hasty_web):
    with hasty_web.busy("stuck", threads=2):
        assert hasty_web.post("hold?gate=never").status_code == 503
    assert hasty_web.get("context").ok
    assert hasty_web.counts["never"] == 0


def test_parked_requests_free_their_threads_keep_their_places_and_run_again(asgi, clients):
    logged = len(asgi.process.log)
    before = asgi.counts["inbound.parked"]
    parked = [clients.submit(asgi.get, "crowded?gate=key") for _ in range(7)]
    asgi.wait_for("inbound.parked", before + 7)
    assert asgi.get("context").ok
    parked.append(clients.submit(asgi.get, "crowded?gate=key"))
    asgi.wait_for("inbound.parked", before + 8)
    assert asgi.get("context").status_code == 503
    asgi.open("key")
    assert [future.result().text for future in parked] == ["eased"] * 8
    assert "Service Unavailable: /sample/crowded" not in asgi.process.log[logged:]


def test_a_parked_request_ends_at_its_deadline(hasty_asgi):
    assert hasty_asgi.get("crowded?gate=shut").json()["code"] == "deadline"


def test_a_write_is_never_run_again(web):
    assert web.post("crowded?gate=write").status_code == 503
    assert web.counts["write"] == 1


def test_a_request_is_not_parked_for_ever(asgi):
    asgi.open("again")
    assert asgi.get("crowded?gate=again&always").status_code == 503
    assert asgi.counts["again"] == 10
