"""`pkc serve` as its own process, with the real clients."""

import concurrent.futures
import contextlib
import http.client
import json
import os
import signal
import socket
import subprocess
import sys
import threading
import time
import urllib.parse
from unittest import mock

import gguf_files
import openai
import pytest
import uvicorn

from pkc import cli
from pkc.llm import LLM
from pkc.llm.server import app, guards

pytestmark = pytest.mark.filterwarnings("ignore:deprecated")  # as the client calls /v1/completions
KEY, QUEUE, CONTEXT = "a-key", 24, 200_000
TEMPLATE = "{% for m in messages %}{{ m.role + ': ' + m.content + eos_token }}{% endfor %}assistant:"
ENDLESS = {"prompt": "the", "max_tokens": 50_000, "ignore_eos": True}
CHAT = [{"role": "user", "content": "the secret rain"}]


class Client:
    def __init__(self, url):
        self.url = url
        self.api = openai.OpenAI(base_url=self.url, api_key=KEY, max_retries=0)

    def send(self, path, body=None, **headers):
        connection = http.client.HTTPConnection(urllib.parse.urlsplit(self.url).netloc)
        body = json.dumps(body) if isinstance(body, dict) else body
        connection.request("GET" if body is None else "POST", path, body, {"Authorization": f"Bearer {KEY}"} | headers)
        return connection

    def ask(self, *request, **headers):
        with contextlib.closing(self.send(*request, **headers)) as connection:
            response = connection.getresponse()
            return response.status, json.load(response)

    def wait_for_queue(self, length):
        deadline = time.monotonic() + 30
        while self.ask("/health")[1]["queue"] != length:
            assert time.monotonic() < deadline
            time.sleep(0.01)


class Server(Client):
    def __init__(self, path, *options):
        command = [sys.executable, "-m", "pkc", "serve", path, "--port=0", f"--queue={QUEUE}", "--threads=1", *options]
        self.process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        super().__init__(next(line.split()[-1] for line in self.process.stdout if line.startswith("Serving")))


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    values = {"tokenizer.chat_template": TEMPLATE, "qwen2.context_length": CONTEXT}
    return gguf_files.changed(tmp_path_factory.mktemp("served"), "qwen2", values)


@pytest.fixture(scope="module")
def llm(path):
    return LLM(path)


@pytest.fixture(scope="module")
def server(path):
    server = Server(path, f"--api-key={KEY}")
    yield server
    server.process.kill()


def check_completions(server, llm):
    assert [each.id for each in server.api.models.list()] == ["model.gguf"]
    request = {
        "model": "model.gguf",
        "prompt": ["the rain", "a"],
        "n": 2,
        "max_tokens": 30,
        "logprobs": 3,
        "top_p": 0.9,
    }
    whole = server.api.completions.create(**request, frequency_penalty=0, suffix=None)
    expected = llm.generate(
        ["the rain", "the rain", "a", "a"], seed=[whole.seed, whole.seed + 1] * 2, max_tokens=30, top_p=0.9
    )
    assert whole.system_fingerprint == llm.fingerprint
    assert [(c.text, c.token_ids, c.logprobs.token_logprobs, c.finish_reason, c.seed) for c in whole.choices] == [
        (each.text, each.tokens, each.logprobs, each.finish_reason, each.seed) for each in expected
    ]
    assert all(len(top) in (3, 4) for top in whole.choices[0].logprobs.top_logprobs)
    assert whole.usage.prompt_tokens == len(llm.encode("the rain") + llm.encode("a"))
    assert whole.usage.completion_tokens == sum(len(each.tokens) for each in expected)

    request |= {"seed": 1, "echo": True, "stop": ["e", "ab"]}
    whole = server.api.completions.create(**request)
    *chunks, last = server.api.completions.create(**request, stream=True, stream_options={"include_usage": True})
    assert last.usage == whole.usage and not last.choices
    for choice in whole.choices:
        own = [chunk.choices[0] for chunk in chunks if chunk.choices[0].index == choice.index]
        assert "".join(each.text for each in own) == choice.text
        assert [each.finish_reason for each in own] == [None] * (len(own) - 1) + [choice.finish_reason]
        for name, column in choice.logprobs:
            assert [value for each in own for value in getattr(each.logprobs, name)] == column


def check_echo_scores_the_prompt(server, llm):
    tokens = llm.encode("the rain " * 20)
    for _ in range(2):  # the second could come from the cache
        (choice,) = server.api.completions.create(
            model="model", prompt=tokens, max_tokens=0, echo=True, logprobs=1
        ).choices
        assert choice.logprobs.token_logprobs == [None, *llm.score(tokens[:1], tokens[1:])]
        assert choice.text == "".join(choice.logprobs.tokens) == "the rain " * 20
        assert all(
            choice.text.startswith(*each)
            for each in zip(choice.logprobs.tokens, choice.logprobs.text_offset, strict=True)
        )
    assert server.api.completions.create(model="model", prompt=tokens).usage.prompt_tokens_details.cached_tokens >= 16


def check_chat(server, llm):
    (expected,) = llm.chat(CHAT, seed=5, max_tokens=25)
    request = {"model": "model.gguf", "seed": 5, "max_completion_tokens": 25, "logprobs": True, "top_logprobs": 2}
    assert (
        server.ask("/v1/chat/completions", request | {"messages": CHAT, "tools": [], "top_k": -1, "seed": -1})[0] == 200
    )
    (choice,) = server.api.chat.completions.create(messages=CHAT, **request).choices
    assert choice.message.content == expected.text
    assert [each.logprob for each in choice.logprobs.content] == expected.logprobs
    parts = [{"role": "user", "content": [{"type": "text", "text": CHAT[0]["content"]}]}]
    with server.api.chat.completions.stream(messages=parts, **request) as stream:
        (streamed,) = stream.current_completion_snapshot.choices if stream.until_done() else ()
    assert (streamed.message.role, streamed.message.content) == ("assistant", expected.text)
    assert streamed.logprobs.content == choice.logprobs.content


def check_many_clients_and_bad_ones(server, llm):
    def ask(number):
        request = {"prompt": "the rain " * (1 + number % 7), "seed": number, "max_tokens": 20}
        assert server.ask("/v1/completions", request | {"top_k": -2})[0] == 400
        return server.ask("/v1/completions", request)[1]["choices"][0]["token_ids"]

    with concurrent.futures.ThreadPoolExecutor(16) as pool:
        found = list(pool.map(ask, range(32)))
    expected = llm.generate(["the rain " * (1 + number % 7) for number in range(32)], seed=range(32), max_tokens=20)
    assert found == [each.tokens for each in expected]


def check_refusals(server, llm):
    for changes, status, cause in [
        ({"frequency_penalty": 0.5}, 400, "frequency_penalty"),
        ({"logit_bias": {"5": 1}}, 400, "logit_bias"),
        ({"suffix": "x"}, 400, "suffix: pkc does not support"),
        ({"stream_options": {"include_usage": True}}, 400, "stream_options"),
        ({"max_tokens": 10**5, "logprobs": 20}, 400, "alternatives"),
        ({"best_of": 3}, 400, "best_of"),
        ({"n": 17}, 400, "n:"),
        ({"n": 13, "prompt": ["a", "b"]}, 400, f"at most {QUEUE}"),
        ({"temperature": -1}, 400, "temperature"),
        ({"seed": 2**70}, 400, "seed"),
        ({"stop": ""}, 400, "stop"),
        ({"prompt": []}, 400, "at least one token"),
        ({"prompt": [10**6]}, 400, "tokens from 0"),
        ({"prompt": "\ud800"}, 400, ""),
        ({"max_tokens": CONTEXT}, 400, "context"),
        ({"model": "/etc/passwd"}, 404, "only the model"),
    ]:
        found, body = server.ask("/v1/completions", {"prompt": "the secret"} | changes)
        assert found == status and cause in body["error"]["message"], changes
    assert server.ask("/v1/chat/completions", {"messages": CHAT, "tools": [{}]})[0] == 400
    assert server.ask("/v1/chat/completions", {"messages": []})[0] == 400
    assert [server.ask("/v1/completions", body)[0] for body in (b"{", b"[]", b"\xff", b"[" * 10**5)] == [400] * 4
    assert server.ask("/v1/completions", b"", **{"Content-Length": str(10**9)})[0] == 413
    assert server.ask("/v1/models", Authorization="Bearer wrong")[0] == 401
    assert server.ask("/health", Authorization="")[0] == 200


def check_a_full_queue_and_clients_that_leave(server, llm):
    clients = [server.send("/v1/completions", ENDLESS | {"n": QUEUE // 2, "stream": each}) for each in (True, False)]
    server.wait_for_queue(QUEUE)
    assert server.ask("/v1/completions", {"prompt": "a"})[0] == 429
    for each in clients:
        each.close()
    server.wait_for_queue(0)
    assert server.ask("/v1/completions", {"prompt": "a"})[0] == 200


def check_sigterm_lets_replies_finish(server, llm):
    stream = server.api.completions.create(
        model="model", prompt="a", max_tokens=600, stream=True, extra_body={"ignore_eos": True}
    )
    server.process.send_signal(signal.SIGTERM)
    assert sum(len(chunk.choices[0].token_ids) for chunk in stream) == 600
    assert server.process.wait(30) == 0
    assert server.process.stdout.read() == ""  # so no prompt was logged


def test_a_server_from_its_start_to_its_end(server, llm):
    """One test, since a server takes seconds to start, and each worker of pytest would start its own."""
    for name, check in globals().copy().items():
        if name.startswith("check_"):
            check(server, llm)


@contextlib.contextmanager
def in_this_process(engine):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        running = uvicorn.Server(uvicorn.Config(app.make_app(engine, ["model"], KEY, QUEUE), log_level="critical"))
        thread = threading.Thread(target=running.run, args=([listener],))
        thread.start()
        try:
            yield Client(f"http://127.0.0.1:{listener.getsockname()[1]}/v1")
        finally:
            running.should_exit = True
            thread.join()


def test_it_outlives_a_failed_step_and_a_client_that_does_not_read(llm, monkeypatch):
    (expected,) = llm.generate("the rain", seed=0, max_tokens=16)
    monkeypatch.setattr(guards, "STALL_SECONDS", 0.2)
    with in_this_process(llm._engine) as server:
        with mock.patch.object(llm._engine.scheduler.runner, "run", side_effect=MemoryError):
            assert server.ask("/v1/completions", {"prompt": "the rain"})[0] == 500
        with contextlib.closing(
            server.send("/v1/completions", ENDLESS | {"n": 10, "max_tokens": 5000, "logprobs": 20, "stream": True})
        ):
            server.wait_for_queue(10)
            server.wait_for_queue(0)
        assert (
            server.ask("/v1/completions", {"prompt": "the rain", "seed": 0})[1]["choices"][0]["text"] == expected.text
        )


def test_another_address_needs_a_key(path, capsys, monkeypatch):
    monkeypatch.delenv("PKC_API_KEY", raising=False)
    for options, cause in [(["--host=0.0.0.0"], "needs --api-key"), (["--host="], "needs"), (["--api-key="], "empty")]:
        with pytest.raises(SystemExit, match="2"):
            cli.main(["serve", str(path), *options])
        assert cause in capsys.readouterr().err


@pytest.mark.needs_all_draws
def test_with_no_key_it_answers_no_web_page(path):
    server = Server(path)
    try:
        assert server.url.startswith("http://127.0.0.1:")
        assert server.ask("/v1/models", Origin="http://localhost:3000")[0] == 200
        assert server.ask("/v1/models", Origin="https://example.com")[0] == 403
        assert server.ask("/v1/models", Host="example.com")[0] == 403
    finally:
        server.process.kill()


@pytest.mark.needs_clients
def test_lm_eval(path, llm, tmp_path, monkeypatch):
    from lm_eval.api.instance import Instance
    from lm_eval.models.openai_completions import LocalCompletionsAPI

    monkeypatch.setitem(os.environ, "OPENAI_API_KEY", KEY)
    llm.tokenizer.save_pretrained(tmp_path)
    server = Server(path)
    try:
        client = LocalCompletionsAPI(f"{server.url}/completions", model="model", tokenizer=str(tmp_path), batch_size=2)
        (greedy,) = llm.generate("the", temperature=0, max_tokens=8)
        pairs = [("the rain", " in a town"), ("a", " rain")]
        scores = client.loglikelihood([Instance("loglikelihood", {}, pair, 0) for pair in pairs])
        for (start, rest), (score, is_greedy) in zip(pairs, scores, strict=True):
            assert score == sum(llm.score(start, llm.encode(start + rest)[len(llm.encode(start)) :])) and not is_greedy
        options = {"until": ["never"], "max_gen_toks": 8, "do_sample": False}
        assert client.generate_until([Instance("generate_until", {}, ("the", options), 0)]) == [greedy.text]
    finally:
        server.process.kill()
