"""What `branchbook ask` does, with LangChain: `python -m tests.bench.peers.langchain_ask URL MODEL LANES DATABASE`.

It streams every lane at once, prices the replies at rates that it is told, keeps them in SQLite and prints them.
"""

import asyncio
import json
import sqlite3
import sys

from langchain_openai import ChatOpenAI

USD_PER_MILLION = {"input_tokens": 1.75, "output_tokens": 14}


async def run_lane(model):
    texts, usage = [], None
    # Adding the chunks up with +, as the guide does, would take longer.
    async for chunk in model.astream("Hi"):
        texts.append(chunk.text)
        usage = chunk.usage_metadata or usage
    cost = sum(usage[name] * rate for name, rate in USD_PER_MILLION.items()) / 1e6
    return {"text": "".join(texts), "cost_usd": cost}


async def ask(url, model_id, lanes):
    model = ChatOpenAI(model=model_id, base_url=url, api_key="key", stream_usage=True, use_responses_api=False)
    return await asyncio.gather(*(run_lane(model) for _ in range(lanes)))


def main(url, model_id, lanes, path):
    replies = asyncio.run(ask(url, model_id, int(lanes)))
    with sqlite3.connect(path) as database:
        database.execute("CREATE TABLE IF NOT EXISTS replies (text, cost_usd)")
        database.executemany("INSERT INTO replies VALUES (:text, :cost_usd)", replies)
    print(json.dumps({"replies": replies}))


if __name__ == "__main__":
    main(*sys.argv[1:])
