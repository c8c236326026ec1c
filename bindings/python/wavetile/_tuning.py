"""Choosing among a function's configurations, by the tuner and its records."""

import ast
import contextvars
import functools
import json
import os
import sys
from typing import Any, NamedTuple

from wavetile import _native
from wavetile._call import Call

#: Arguments to tune a kernel with before its first call, from TileLang's `set_autotune_inputs`.
EXAMPLE_INPUTS: contextvars.ContextVar[tuple[Any, ...]] = contextvars.ContextVar("EXAMPLE_INPUTS", default=())


class Candidate(NamedTuple):
    """One configuration, and what became of it."""

    config: dict[str, Any]
    #: Nanoseconds or modelled cycles, as the tuning's `basis` says.
    cost: int | None
    #: Why it was ruled out.
    rejection: str | None


class Tuning(NamedTuple):
    """What tuning found."""

    #: The best comes first, and those that were ruled out last.
    candidates: list[Candidate]
    #: What they were ranked by.
    basis: str
    #: How many of them this process ran. The others came from the records.
    tried: int

    @property
    def best(self) -> dict[str, Any]:
        return self.candidates[0].config


def values_of(settings: dict[str, str]) -> dict[str, Any]:
    return {name: ast.literal_eval(text) for name, text in settings.items()}


@functools.cache
def _scratch() -> Any:
    import tempfile

    return tempfile.TemporaryDirectory(prefix="wavetile-")


def _records() -> Any:
    """The file of records. With no cache, it lasts as long as the process."""
    return _native.default_records() or os.path.join(_scratch().name, "tuning.json")


def _is_recorded(name: str) -> bool:
    try:
        with open(_records()) as file:
            return any(record["function"] == name for record in json.load(file)["records"])
    except (OSError, ValueError, KeyError, TypeError):
        return False


def _choices(call: Call) -> list[dict[str, str]]:
    """The distinct configurations, less what the call itself gives."""
    # TileLang lets a configuration have hints for its passes.
    given = {*call.defines, *call.spelled, "pass_configs"}
    choices = [
        tuple(item for item in config if item[0] not in given) for config in call.native().configurations()
    ]
    return [dict(choice) for choice in dict.fromkeys(choices)]


def _show(name: str, done: int, count: int) -> None:
    """Progress, on a terminal."""
    if sys.stderr is not None and sys.stderr.isatty():
        line = f"tuning `{name}`: tried {done} of {count} candidates"
        print(line if done < count else " " * len(line), end="\r", file=sys.stderr, flush=True)


def _run(call: Call, choices: list[dict[str, str]], benchmarking: bool, bundle: str | None = None) -> Tuning:
    configs = ", ".join(
        "{" + ", ".join(f"{name!r}: {text}" for name, text in choice.items()) + "}" for choice in choices
    )
    # A definition is no part of the scripts, so a candidate has one entry in the cache, whoever tries it.
    expression = f"_wavetile_.language.autotune({call.expression}, _configs_)"
    narrowed = call.but(expression=expression, defines=call.defines | {"_configs_": f"[{configs}]"}).native()
    candidates, basis, tried = narrowed.tune(
        call.site,
        call.values | call.defaults,
        benchmarking,
        _records(),
        bundle,
        functools.partial(_show, call.name),
    )
    return Tuning([Candidate(values_of(config), cost, why) for config, cost, why in candidates], basis, tried)


def tuned(call: Call, is_eager: bool) -> tuple[Call, bool]:
    """The call with its best configuration, and whether that depends on its dynamic sizes.

    Candidates are run if `is_eager`. Otherwise only an earlier tuning run moves it from the first.
    """
    if not is_eager and not _is_recorded(call.name):
        return call, False
    choices = _choices(call)
    # Nothing can be copied from a fake tensor, or while a graph is captured.
    if len(choices) == 1 or call.is_fake or (call.framework and call.framework.is_capturing()):
        return call.but(tuned=choices[0]), len(choices) > 1
    best = _run(call, choices, is_eager).best
    return call.but(tuned={name: repr(value) for name, value in best.items()}), True


def tune(call: Call, group: Any) -> Tuning:
    """Runs the candidates that have no record. The ranks of a process group each take a share."""
    choices = _choices(call)
    if group is None:
        return _run(call, choices, True)
    distributed = sys.modules["torch"].distributed
    rank, ranks = distributed.get_rank(group), distributed.get_world_size(group)
    bundle, tried = os.path.join(_scratch().name, "share.wtb"), 0
    share: bytes | Exception
    try:
        # Each checks its candidates' outputs against the first one's.
        tried = _run(call, choices[:1] + choices[1 + rank :: ranks], True, bundle).tried
        with open(bundle, "rb") as file:
            share = file.read()
    except Exception as error:
        # The others must hear of it, or they would wait for ever.
        share = error
    shares: list[Any] = [None] * ranks
    distributed.all_gather_object(shares, share, group)
    for share in shares:
        if isinstance(share, Exception):
            raise share
        with open(bundle, "wb") as written:
            written.write(share)
        _native.merge_records(bundle, _records())
    # No rank reads a file that another is still adding to, so all choose alike.
    distributed.barrier(group)
    whole = _run(call, choices, True)
    return whole._replace(tried=whole.tried + tried)
