"""Choosing among a function's configurations, by the tuner and its records."""

import ast
import contextlib
import contextvars
import functools
import json
import os
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

from wavetile import _native, _reference
from wavetile._call import PendingCall, Reach, parameters_of
from wavetile._errors import CompileError
from wavetile._reference import Checks
from wavetile._terms import called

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


class Options(NamedTuple):
    """What `_native.Compilable.tune` is told."""

    benchmarking: bool
    #: Whether a candidate is taken to be right at sizes where it was not checked.
    is_trusted: bool
    records: Any
    #: Gets the best candidate, with the records.
    bundle: str | None
    progress: Callable[[int, int], None]
    #: A name for the records, and what says what is wrong with a candidate's outputs in place of the tuner.
    judge: tuple[str, Callable[[list[_native.Array]], str | None]] | None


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


def _choices(call: PendingCall) -> list[dict[str, str]]:
    """The distinct configurations, less what the call itself gives."""
    # TileLang lets a configuration have hints for its passes.
    given = {*call.defines, *call.objects, "pass_configs"}
    choices = [
        tuple(item for item in config if item[0] not in given) for config in call.native().configurations()
    ]
    return [dict(choice) for choice in dict.fromkeys(choices)]


def _show(name: str, done: int, count: int) -> None:
    """Progress, on a terminal."""
    if sys.stderr is not None and sys.stderr.isatty():
        line = f"tuning `{name}`: tried {done} of {count} candidates"
        print(line if done < count else " " * len(line), end="\r", file=sys.stderr, flush=True)


def _first(call: PendingCall, choices: list[dict[str, str]]) -> PendingCall:
    """The call with the first configuration that the front end takes."""
    for choice in choices:
        with contextlib.suppress(CompileError):
            call.but(tuned=choice).translate()
            return call.but(tuned=choice)
    return call.but(tuned=choices[0])


def supplied(call: PendingCall, checks: Checks | None, examples: tuple[Any, ...] = ()) -> PendingCall:
    """The call with the arguments that are supplied for tuning, if any are."""
    if checks is None or not (examples or checks.supply_prog or checks.supply_type or checks.is_judged):
        return call
    plan = _first(call, _choices(call)).plan()
    examples = examples or _reference.examples(checks, call, plan)
    return call.given(parameters_of(plan, call.defaults), examples, {}) if examples else call


def _judge(call: PendingCall, choices: list[dict[str, str]], checks: Checks) -> Any:
    from wavetile._function import Kernel

    first = _first(call, choices)
    return _reference.judge(
        checks, call, first.plan(), lambda *inputs: Kernel._of(first, False, None)(*inputs)
    )


def _run(
    call: PendingCall,
    choices: list[dict[str, str]],
    checks: Checks | None,
    benchmarking: bool,
    bundle: str | None = None,
) -> Tuning:
    """With no `checks`, the function is the library's, whose configurations are right at every size."""
    configs = call.host.term([values_of(choice) for choice in choices], is_copy=True)
    narrowed = call.but(function=called("autotune", call.function, configs)).native()
    is_trusted, judge = checks is None or checks.skip_check or not benchmarking, None
    if checks and (checks.is_judged or checks.skip_check):
        judge = checks.identity, (lambda _: None) if is_trusted else _judge(call, choices, checks)
    progress = functools.partial(_show, call.name)
    options = Options(benchmarking, is_trusted, _records(), bundle, progress, judge)
    candidates, basis, tried = narrowed.tune(call.site, call.arguments, options)
    return Tuning([Candidate(values_of(config), cost, why) for config, cost, why in candidates], basis, tried)


def _with_best(call: PendingCall, tuning: Tuning, reach: Reach) -> PendingCall:
    return call.but(tuned={name: repr(value) for name, value in tuning.best.items()}, reach=reach)


def _is_copyable(call: PendingCall) -> bool:
    """Nothing can be copied from a fake tensor, or while a graph is captured."""
    return not call.is_fake and not (call.framework and call.framework.is_capturing())


def recorded(call: PendingCall, checks: Checks | None) -> PendingCall:
    """The call with the configuration that earlier tuning ranked best, or the first. Nothing is run."""
    if not _is_recorded(call.name):
        return call
    choices = _choices(call)
    if len(choices) == 1 or not _is_copyable(call):
        return call.but(tuned=choices[0], reach=Reach.BUCKET if len(choices) > 1 else Reach.ALL)
    return _with_best(call, _run(call, choices, checks, False), Reach.BUCKET)


def tuned(call: PendingCall, checks: Checks | None, examples: tuple[Any, ...] = ()) -> PendingCall:
    """The call with its best configuration that is right at its sizes. The library's is only looked up."""
    if checks is None:
        return recorded(call, None)
    choices = _choices(call)
    if choices == [{}] or (len(choices) == 1 and not checks.is_judged):
        return call.but(tuned=choices[0])
    reach = Reach.BUCKET if checks.skip_check else Reach.EXACT
    if not _is_copyable(call):
        if checks.is_judged and checks.ref_prog and not call.is_fake:
            raise call.refusal(
                "no candidate can be checked while a graph is captured; call it once beforehand"
            )
        return call.but(tuned=choices[0], reach=reach)
    trial = supplied(call, checks, examples)
    tuning = _run(trial, choices, checks, True)
    if trial is not call and call.layouts and reach is Reach.EXACT:
        tuning = _run(call, choices, checks, True)
    return _with_best(call, tuning, reach)


def tune(call: PendingCall, checks: Checks | None, group: Any) -> Tuning:
    """Runs the candidates that have no record. The ranks of a process group each take a share."""
    call, choices = supplied(call, checks), _choices(call)
    if group is None:
        return _run(call, choices, checks, True)
    distributed = sys.modules["torch"].distributed
    rank, ranks = distributed.get_rank(group), distributed.get_world_size(group)
    bundle, tried = os.path.join(_scratch().name, "share.wtb"), 0
    share: bytes | Exception
    try:
        # Each checks its candidates' outputs against the first one's.
        tried = _run(call, choices[:1] + choices[1 + rank :: ranks], checks, True, bundle).tried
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
    whole = _run(call, choices, checks, True)
    return whole._replace(tried=whole.tried + tried)
