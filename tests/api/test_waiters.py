"""The limit on long polls, streams and synchronous requests is shared among the keys."""

from contextlib import ExitStack

from tests.support.site import wait_until


def test_a_lone_key_has_the_whole_limit_and_every_other_name_its_reserve(site):
    site.start_api(WORKUP_MAX_WAITING_CLIENTS="20", WORKUP_API_KEYS="a:first a:spare b:second c:third:admin")
    jobs = {}
    for key in ("first", "spare", "second", "third"):
        site.http.headers["Authorization"] = f"Bearer {key}"
        jobs[key] = site.submit(prompt="x")["id"]

    def listen(streams, key):
        path, headers = f"/v1/jobs/{jobs[key]}/events", {"Authorization": f"Bearer {key}"}
        return streams.enter_context(site.http.stream("GET", path, headers=headers)).status_code

    with ExitStack() as others:
        with ExitStack() as firsts:
            assert [listen(firsts, "first") for _ in range(21)] == [200] * 20 + [429]
            assert listen(firsts, "spare") == 429
            for key in ("second", "third"):
                assert [listen(others, key) for _ in range(3)] == [200, 200, 429]
        wait_until(lambda: listen(others, "second") == 200)
