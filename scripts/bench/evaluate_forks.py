"""Does a model fork when it should, only then, and does each child do its own task?

Runs the model-labelled requests of fork_requests.jsonl through `forkagent run`, each in an empty folder. The half
named `aside` is kept from all tuning and training. A result counts only if it is written out in full.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

REQUESTS = Path(__file__).with_name("fork_requests.jsonl")
FORKAGENT = Path(sys.executable).with_name("forkagent")
NUMBER = re.compile(r"\d[\d,]*(?:\.\d+)?")


@dataclass(frozen=True)
class Request:
    half: str
    fork: bool
    prompt: str
    results: list[float]


@dataclass(frozen=True)
class Outcome:
    request: Request
    answer: str
    children: list[str]  # their final answers

    @property
    def answered(self) -> bool:
        return bool(self.answer) and self._results_in(self.answer) == set(self.request.results)

    @property
    def on_task(self) -> int:
        """The children that gave just one of the results, and one that no sibling gave."""
        found = [self._results_in(words) for words in self.children]
        return sum(len(own) == 1 and sum(own <= other for other in found) == 1 for own in found)

    @property
    def right(self) -> bool:
        wanted = len(self.request.results) if self.request.fork else 0
        return self.answered and len(self.children) == self.on_task == wanted

    def _results_in(self, text: str) -> set[float]:
        written = (number.replace(",", "") for number in NUMBER.findall(text))
        return {float(number) if "." in number else int(number) for number in written} & set(self.request.results)


def run(request: Request, model: str, flags: list[str]) -> Outcome:
    with tempfile.TemporaryDirectory() as home, tempfile.TemporaryDirectory() as folder:
        done = subprocess.run(
            [FORKAGENT, "run", request.prompt, "--json", "--model", model, "--max-turns", "6", *flags],
            cwd=folder,
            env=os.environ | {"FORKAGENT_HOME": home},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
    events: list[dict[str, Any]] = [json.loads(line) for line in done.stdout.splitlines()]
    if not any(event["type"] == "charge" for event in events):
        sys.exit(f"The model gave no reply, so nothing can be measured:\n{done.stderr}")
    children = {event["agent"]: "" for event in events if event["type"] == "agent" and event.get("parent")}
    for event in events:
        if event["type"] == "message" and event["kind"] == "reply" and event["agent"] in children:
            children[event["agent"]] = " ".join(block.get("text", "") for block in event["content"])
    return Outcome(request, events[-1]["text"] if events[-1].get("status") == "done" else "", list(children.values()))


def summarise(half: str, outcomes: list[Outcome]) -> None:
    should = [outcome for outcome in outcomes if outcome.request.fork]
    should_not = [outcome for outcome in outcomes if not outcome.request.fork]
    singles = [outcome for outcome in should_not if outcome.request.results]
    rates = {
        "Forked, a child for each task": [len(o.children) == len(o.request.results) for o in should],
        "Forked and answered rightly": [o.right for o in should],
        "Needless forks": [bool(o.children) for o in should_not],
        "Children that did just their own task": [n < o.on_task for o in should for n in range(len(o.children))],
        "Single calculations answered rightly": [o.answered for o in singles],
    }
    print(f"\nThe half named {half}:")
    for name, hits in rates.items():
        share = f"{sum(hits) / len(hits):.0%}" if hits else "-"
        print(f"  {name:<40}{sum(hits):>3} of {len(hits):<3}{share:>5}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other options are passed on to `forkagent run`.")
    parser.add_argument("--model", required=True)
    parser.add_argument("--half", choices=("aside", "tuning"), default="aside")
    options, flags = parser.parse_known_args()
    outcomes = []
    for line in REQUESTS.read_text().splitlines():
        request = Request(**json.loads(line))
        if request.half == options.half:
            outcome = run(request, options.model, flags)
            outcomes.append(outcome)
            print(f"{'right' if outcome.right else 'WRONG'}  {request.prompt!r}", flush=True)
            if not outcome.right:
                print(f"       children: {outcome.children}\n       answer: {outcome.answer!r}")
    summarise(options.half, outcomes)


if __name__ == "__main__":
    main()
