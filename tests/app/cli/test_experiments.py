import json
import signal
import threading
from collections import Counter

from tests.support.mock_provider import MockResponse
from tests.support.workspace_fixtures import get_sent_messages, wait_until


def write_prompt_file(tmp_path, row_count):
    path = tmp_path / "set.csv"
    path.write_text("prompt\n" + "".join(f"Row {row}\n" for row in range(row_count)))
    return path


def count_requests_by_prompt(provider):
    return Counter(get_sent_messages(request)[-1][1] for request in provider.requests)


def test_repeat_then_replay(cli, provider):
    repeated = cli.run_json("ask", "Hi", "-m", "chat/oak", "-m", "ant/elm", "--repeat", 2)
    assert [reply["model"] for reply in repeated["replies"]] == ["chat/oak"] * 2 + ["ant/elm"] * 2
    assert [lane["ttft_ms"]["count"] for lane in repeated["statistics"]] == [2, 2]
    out, err = cli.run("replay", repeated["notebook"], "-m", "goo/yew")
    assert "1 call, about $" in err and "Original: chat/oak" in out


def test_a_dry_run_and_a_bad_file_send_nothing(cli, provider):
    table = b"id,question\n1,Why?\n2,How?\n"
    assert '"id", "question"' in cli.run("batch", "-", "-m", "chat/oak", piped=table, status=2)[1]
    dry_run = cli.run_json("batch", "-", "-m", "chat/oak", "--column", "question", "--dry-run", piped=table)
    assert (dry_run["quote"]["calls"], dry_run["replies"], provider.requests) == (2, [], [])


def test_after_a_kill_two_resumes_at_once_repeat_no_call(cli, provider, tmp_path):
    provider.set_responses(
        "oak", *[MockResponse("Hi")] * 3, *[MockResponse("Half", ending="hang")] * 2, MockResponse("Hi", delay=0.1)
    )
    with cli.start("batch", write_prompt_file(tmp_path, 12), "-m", "chat/oak", "--concurrency", 2) as first:
        wait_until(lambda: len(provider.requests) == 5, 60)
        first.kill()
    [item] = cli.run_json("resume")
    assert (item["state"], item["progress"]["done"], item["progress"]["waiting"]) == ("unfinished", 3, 7)
    processes = [cli.start("resume", item["experiment"], "--json") for _ in range(2)]
    for process in processes:
        replies = json.loads(process.communicate(timeout=60)[0])["replies"]
        assert Counter(reply["status"] for reply in replies) == {"complete": 10, "interrupted": 2}
    assert list(count_requests_by_prompt(provider).values()) == [1] * 12


def test_ctrl_c_reports_progress_and_the_same_command_resumes(cli, provider, tmp_path):
    resume_event = threading.Event()
    provider.set_responses(
        "oak", MockResponse("Slow to end", resume_event=resume_event, interval=0.2), MockResponse("Hi")
    )
    command = "batch", write_prompt_file(tmp_path, 4), "-m", "chat/oak", "--concurrency", 1
    with cli.start(*command, "--json") as first:
        wait_until(lambda: provider.requests, 60)
        first.send_signal(signal.SIGINT)
        resume_event.set()
        out, err = first.communicate(timeout=60)
    assert (first.returncode, json.loads(out)["progress"]["done"], b"branchbook resume" in err) == (1, 1, True)
    assert cli.run_json(*command)["notebook"] == json.loads(out)["notebook"]
    assert list(count_requests_by_prompt(provider).values()) == [1] * 4
