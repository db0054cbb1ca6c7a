import pytest

from tests.api.events import all_events, listening, path_of, text_of, up_to_text
from tests.support import stored
from tests.support.leases import expire_leases
from tests.support.site import ENDLESS_JOB, LONG_JOB, Site, wait_until

SOME = {**LONG_JOB, "max_new_tokens": 500}


def kinds(events):
    return [event.kind for event in events]


def test_a_job_streams_its_states_and_pieces_that_join_to_its_text(live):
    events = all_events(live, job := live.submit(**SOME))
    done = live.read(job)
    assert kinds(events)[-3:] == ["text", "state", "end"]
    assert events[-1].data == events[-2].data == done
    assert text_of(events, job) == done["result"]["text"]
    assert "reset" not in kinds(events)


def test_a_workup_streams_each_stage_after_the_one_before_it_has_ended(live):
    events = all_events(live, workup := live.submit("/v1/workups", case="Chest pain."))
    done = live.read(workup)
    assert events[-1].data == done
    told = [
        (event.data["stage"], event.kind)
        for event in events[:-1]
        if event.kind == "text" or event.data["status"] == "succeeded"
    ]
    stages = ["hpi", "pe", "ddx", "cdf"]
    assert told == sorted(told, key=lambda each: (stages.index(each[0]), each[1] == "state"))
    assert [text_of(events, job) for job in done["jobs"]] == [job["result"]["text"] for job in done["jobs"]]


def test_resuming_from_any_event_repeats_nothing_and_drops_nothing(live):
    events = all_events(live, workup := live.submit("/v1/workups", case="Fever and a cough."))
    jobs = events[-1].data["jobs"]
    for place in range(1, len(events)):
        joined = events[:place] + all_events(live, workup, after=events[place - 1])
        assert [text_of(joined, job) for job in jobs] == [job["result"]["text"] for job in jobs]
        states = [(event.data["id"], event.data["status"]) for event in joined if event.kind == "state"]
        assert len(states) == len(set(states))
        assert {(job["id"], "succeeded") for job in jobs} <= set(states)
        assert "reset" not in kinds(joined)


def test_characters_of_several_tokens_and_odd_line_breaks_arrive_whole(live):
    text = "5 µg 🫀\u2028\x85\r\n" * 20 + "end"
    events = all_events(live, job := live.submit(stage="base", prompt="hi", choices=[text], max_new_tokens=1000))
    assert text_of(events, job) == text
    assert "reset" not in kinds(events)


@pytest.mark.parametrize(("method", "action"), [("POST", "/cancel"), ("DELETE", "")])
def test_the_text_of_a_job_that_does_not_succeed_is_withdrawn(api_site, method, action):
    api_site.start_worker()
    job = api_site.submit(**ENDLESS_JOB)
    with listening(api_site, job) as stream:
        events = up_to_text(stream)
        api_site.http.request(method, f"/v1/jobs/{job['id']}{action}")
        events += stream
    assert kinds(events)[-3:] == ["reset", "state", "end"]
    assert events[-1].data["status"] == "cancelled"


def test_erased_text_is_not_served(live):
    job = live.job(**{**LONG_JOB, "max_new_tokens": 5})
    piece = next(event for event in all_events(live, job) if event.kind == "text")
    live.http.delete(f"/v1/jobs/{job['id']}")
    fresh, resumed = all_events(live, job), all_events(live, job, after=piece)
    assert (kinds(fresh), kinds(resumed)) == (["state", "end"], ["reset", "state", "end"])
    assert fresh[0].data["result"] is fresh[1].data["result"] is None


def test_an_id_that_is_not_this_streams_is_refused(live):
    job, other = (live.job(**{**LONG_JOB, "max_new_tokens": 1}) for _ in range(2))
    own = all_events(live, job)[0].id
    for bad in ["7", all_events(live, other)[0].id, f"{own}-0.0.0", f"{own}9", own[:9] + "0." + "9" * 5000 + ".0"]:
        response = live.http.get(path_of(job), headers={"Last-Event-ID": bad})
        assert response.status_code == 400
        assert "Last-Event-ID" in response.json()["detail"]
    assert live.http.get("/v1/workups/none/events").status_code == 404


def test_a_stream_needs_its_owners_key_and_a_waiter_slot_which_it_always_releases(site):
    site.start_api(WORKUP_MAX_WAITING_CLIENTS="1", WORKUP_API_KEYS="a:first b:second")
    site.http.headers["Authorization"] = "Bearer first"
    job = site.submit(**LONG_JOB)
    assert site.http.get(path_of(job), headers={"Authorization": "Bearer second"}).status_code == 404
    assert site.http.get(path_of(job), headers={"Authorization": ""}).status_code == 401
    with listening(site, job) as stream:
        assert next(stream).data["status"] == "queued"
        refused = site.http.get(path_of(job))
        assert (refused.status_code, refused.json()["code"]) == (429, "too_many_waiting")
    for _ in range(2):
        wait_until(lambda: site.http.head(path_of(job)).status_code == 200)
    site.http.post(f"/v1/jobs/{job['id']}/cancel")
    for _ in range(2):
        wait_until(lambda: "event: end" in site.http.get(path_of(job)).text)


def test_text_that_another_engine_writes_differently_is_reset_and_the_stream_survives_redis(idle):
    job = idle.submit(**LONG_JOB)
    stored.claim(idle.db, job["id"])
    with listening(idle, job) as stream:
        stored.write_live_text(idle, job["id"], "take µ twice")
        events = up_to_text(stream)
        stored.write_live_text(idle, job["id"], "take once")
        events += up_to_text(stream)
        idle.kill(idle.redis)
        stored.succeed(idle.db, job["id"], "take once daily")
        events += stream
    assert kinds(events) == ["state", "text", "reset", "text", "text", "state", "end"]
    assert text_of(events, job) == "take once daily"


def test_an_outage_of_the_database_closes_the_stream_and_its_last_id_goes_on_afterwards(
    postgres, tmp_path, tiny_mistral
):
    name = (url := postgres.new_database()).rpartition("/")[2]
    with Site(tmp_path / "site", tiny_mistral, WORKUP_DATABASE_URL=url) as site:
        site.start_api()
        job = site.submit(**LONG_JOB)
        stored.claim(site.db, job["id"])
        stored.write_live_text(site, job["id"], "take")
        with listening(site, job) as stream:
            events = up_to_text(stream)
            postgres.run(f"ALTER DATABASE {name} ALLOW_CONNECTIONS false")
            postgres.run(f"SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = '{name}'")
            assert list(stream) == []
        assert site.http.get(path_of(job)).json()["code"] == "database_unavailable"
        postgres.run(f"ALTER DATABASE {name} ALLOW_CONNECTIONS true")
        stored.succeed(site.db, job["id"], "take once")
        events += all_events(site, job, after=events[-1])
    assert kinds(events) == ["state", "text", "text", "state", "end"]
    assert text_of(events, job) == "take once"


def test_a_job_whose_worker_is_killed_goes_on_without_repeating_or_dropping_a_character(site):
    workers = [site.start_worker(wait=False) for _ in range(2)]
    site.start_api()
    for worker in workers:
        site.worker_ready(worker)
    job = site.submit(**{**LONG_JOB, "max_new_tokens": 1000, "do_sample": True, "temperature": 1})
    with listening(site, job) as stream:
        events = up_to_text(stream)
        holder = site.read(job)["worker"]
        site.kill(killed := next(worker for worker in workers if holder.startswith(f"workup-{worker.pid}@")))
        expire_leases(site, killed)
        events += stream
    done = events[-1].data
    assert done["attempts"] >= 2
    assert "reset" not in kinds(events)
    assert text_of(events, job) == done["result"]["text"]
