"""The token estimate and the carry cap against the plain Python loops that give the same results.

python -m benches.text
"""

import json
import timeit
from functools import partial

from benches.corpus import built_in
from threadkeep import cap_carry, estimate_tokens

CHINESE = "我们先读取 config.toml，再运行测试。如果失败，就把日志的最后二十行发给我。"


def estimate_text(text):
    cjk = sum(1 for character in text if "\u2e80" <= character <= "\u9fff" or "\uff00" <= character <= "\uffef")
    return cjk + (len(text) - cjk + 3) // 4


def estimate_messages(messages):
    total = 0
    for message in messages:
        calls = [call["function"] for call in message.get("tool_calls", ())]
        total += estimate_text(message["content"] + "".join(call["name"] + call["arguments"] for call in calls))
    return total


def cap(entries, limit=65_536):
    kept, length = [], 1
    for entry in reversed(entries):
        length += len(json.dumps(entry, ensure_ascii=False, separators=(",", ":"))) + 1
        if length > limit:
            break
        kept.append(entry)
    return kept[::-1]


def carry(count, results):
    return [
        {"id": f"call_{n}", "name": "read", "arguments": {"path": f"src/{n}.py", "lines": [1, 80]}, "result": result}
        for n, result in zip(range(count), results, strict=False)
    ]


def cases():
    messages = built_in()[:1000]
    results = [message["content"] for message in messages if message["role"] == "tool"]
    chinese = [{"role": "user", "content": CHINESE * (1 + n % 9)} for n in range(1000)]
    return {
        "estimate: 1,000 messages": (estimate_messages, estimate_tokens, messages),
        "estimate: 1,000 in Chinese": (estimate_messages, estimate_tokens, chinese),
        "estimate: one short string": (estimate_text, estimate_tokens, CHINESE),
        "estimate: a long Chinese one": (estimate_text, estimate_tokens, CHINESE * 1000),
        "carry: 10 short entries": (cap, cap_carry, carry(10, ["ok"] * 10)),
        "carry: 2,000 short entries": (cap, cap_carry, carry(2000, ["ok"] * 2000)),
        "carry: entries with results": (cap, cap_carry, carry(300, results)),
        "carry: entries in Chinese": (cap, cap_carry, carry(300, [CHINESE * 10] * 300)),
    }


def best_us(work):
    number = max(1, int(0.005 / timeit.timeit(work, number=1)))
    return 1e6 * min(timeit.repeat(work, number=number, repeat=9)) / number


def main():
    print(f"{'':30}{'Python, µs':>12}{'Rust, µs':>12}{'ratio':>8}")
    for name, (plain, native, value) in cases().items():
        assert plain(value) == native(value), name
        slow, fast = best_us(partial(plain, value)), best_us(partial(native, value))
        print(f"{name:30}{slow:12.1f}{fast:12.2f}{slow / fast:8.1f}")


if __name__ == "__main__":
    main()
