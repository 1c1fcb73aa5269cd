from tests.providers.resolver.config_fixtures import ALL, GPT, MAX_OPUS, MINI, OPUS, ROUTED, format_config


def test_resolve(cli, home):
    (home / "config.toml").write_text(format_config(ALL))
    assert cli.run_json("resolve", "opus", "4.6", "--current", GPT) == {
        "outcome": "switch",
        "models": [MAX_OPUS],
        "line": "Switched to Opus 4.6 on your Claude Max plan",
    }
    assert cli.run_json("resolve", "go back", "--current", "flash", "--previous", "gpt mini")["models"] == [MINI]
    output, _ = cli.run("resolve", "opus with my key", status=2)
    assert all(expected_text in output for expected_text in (OPUS, ROUTED, "Opus 4.6 on OpenRouter", "$5 in, $25 out"))
    missing = cli.run_json("resolve", "Grok", status=2)
    assert (missing["outcome"], missing["models"], "xAI" in missing["line"]) == ("none", [], True)


def test_ask_resolves_model_queries_and_sends_nothing_if_one_is_ambiguous(cli, provider):
    _, error = cli.run("ask", "Hi", "-m", "local oak", "-m", "Anthropic elm or Google yew", status=2)
    assert ("ant/elm or goo/yew" in error, provider.requests) == (True, [])
    replies = cli.run_json("ask", "Hi", "-m", "local oak", "-m", "elm on Anthropic")["replies"]
    assert [reply["model"] for reply in replies] == ["oll/oak", "ant/elm"]
