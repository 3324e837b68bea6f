"""Sharing stages of numbered jobs between threads, with no Python from the first job to the last.

Threads claim jobs in order from one counter, and a job starts once every job of the earlier stages is done. No job
belongs to one thread, so the caller finishes alone if the helpers are late or busy, and no result depends on them.
A process has one crew of helpers. They start when first needed, again after a fork, and sleep between calls.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir

from runtime.backends.cpu.builtins import Builtin, is_above, stock_of
from runtime.backends.cpu.language import INT, POINTER, Function, Int, View, aligned_zeros

JOB = "pppii"  # job(table, scratch, call, argument, number); `call` holds the addresses of the vector and the result
_SPINS, _SLEEP_US = 200_000, 20
_PIXELS_A_THREAD = 512  # with less to do, waking a thread costs more than it saves
_C_INT = ir.IntType(32)
_STOCK, _HELPERS, _IS_LONG, _SCRATCH, _SCRATCH_FLOATS, _STAGES, _HEADER = range(7)  # the words of a plan
_STAGE_WORDS = 4
_VECTOR, _RESULT, _PLAN, _CLAIMED, _DONE, _CALL_WORDS = 0, 1, 2, 8, 16, 24  # of a call: counters are a line apart
_PROCESS, _SIZE, _BUSY, _CALL, _SEATED, _INSIDE, _SEMAPHORE, _CREW_WORDS = *range(7), 16  # of the crew


class Stage(NamedTuple):
    job: int  # the address of its code
    table: np.ndarray
    argument: int
    count: int  # type: ignore[assignment]
    keep: object  # all that its code and its table need


def threads_for(pixels: int, most: int) -> int:
    """For a network on this many."""
    return max(1, min(most, pixels // _PIXELS_A_THREAD))


def plan_of(
    stages: Sequence[Stage], shape: tuple[int, ...], threads: int, is_long: bool, scratch_floats: int = 0
) -> tuple[np.ndarray, object]:
    """What `run` is bound to. Other Python threads go on during a long call. Calls with scratch must take turns."""
    stock, scratch = stock_of(shape, np.float32), aligned_zeros((threads, scratch_floats))
    words = [id(stock), threads - 1, is_long, scratch.ctypes.data, scratch_floats, len(stages)]
    words += [word for job, table, *numbers, _ in stages for word in (job, table.ctypes.data, *numbers)]
    return np.array(words, np.int64), (stock, scratch, stages)


def write_runner(module: ir.Module) -> None:
    """Add `run(vector[, out])`, which does every stage and gives `out`, or a new float32 array."""
    crew = ir.GlobalVariable(module, kind := ir.ArrayType(INT, _CREW_WORDS), "crew")
    crew.initializer, crew.linkage, crew.align, crew.type = kind(None), "internal", 64, POINTER
    work = _work(module)
    hire, share = _hire(module, crew, _help(module, crew, work)), _share(module, crew, work)
    f = Builtin(module, "run")
    b, call, helpers = f.ir, f.stack(2 * _CALL_WORDS), f.plan.word(_HELPERS)
    result = f.given_or_new(1, f.plan.address(_STOCK))
    for word, value in ((_VECTOR, f.array(0)), (_RESULT, f.data(result)), (_PLAN, f.plan)):
        call.set_word(word, value.pointer)
    for word in (_CLAIMED, _DONE):
        call.set_word(word, INT(0))
    with b.if_then(is_above(helpers, 0)):
        hire(helpers)
    with f.letting_threads_run(is_above(f.plan.word(_IS_LONG), 0)), b.if_else(is_above(helpers, 0)) as (many, one):
        with many:
            share(call, helpers)
        with one:
            work(call, 0)
    b.ret(result.pointer)


def _work(module: ir.Module) -> Function:
    """`work(call, seat)` returns when every job is done, by whichever thread."""
    f = Function(module, "work", "pi")
    b, (call, seat) = f.ir, f.arguments
    plan, claimed, done = call.address(_PLAN), _place(call, _CLAIMED), _place(call, _DONE)
    scratch = plan.address(_SCRATCH).shifted(seat * plan.word(_SCRATCH_FLOATS))

    def stage(index: Int, so_far: list[Any]) -> list[Any]:
        words, first = plan.shifted(2 * (index * _STAGE_WORDS + _HEADER)), Int(f, so_far[0])
        end = first + words.word(3)
        claim, attempt, job, wait = (b.append_basic_block() for _ in range(4))
        b.branch(claim)
        with b.goto_block(claim):
            b.cbranch((number := _atomic(f, claimed)).below(end), attempt, wait)
        with b.goto_block(attempt):
            won = b.cmpxchg(claimed, number.value, (number + 1).value, "monotonic")
            b.cbranch(b.extract_value(won, 1), job, claim)
        with b.goto_block(job):
            f.call_at(words.word(0), words.address(1), scratch, call, words.word(2), number - first)
            b.atomic_rmw("add", done, INT(1), "release")
            b.branch(claim)
        b.position_at_end(wait)
        _wait_for(f, done, ">=", end.value)
        return [end.value]

    f.fold(plan.word(_STAGES), [INT(0)], stage)
    return f.end()


def _share(module: ir.Module, place: Any, work: Function) -> Function:
    f = Function(module, "share", "pi")
    b, (call, helpers), crew = f.ir, f.arguments, View(f, place)
    is_ours = b.extract_value(b.cmpxchg(_place(crew, _BUSY), INT(0), INT(1), "seq_cst"), 1)
    with b.if_then(is_ours):
        _set(crew, _SEATED, INT(0))
        _set(crew, _CALL, b.ptrtoint(call.pointer, INT))
        with f.loop(helpers):
            f.external("sem_post", _C_INT, _place(crew, _SEMAPHORE))
    work(call, 0)
    with b.if_then(is_ours):
        _set(crew, _CALL, INT(0))
        _wait_for(f, _place(crew, _INSIDE), "==", INT(0))  # the call lies on this thread's stack
        _set(crew, _BUSY, INT(0))
    return f.end()


def _help(module: ir.Module, place: Any, work: Function) -> Function:
    """A helper's life. One that wakes late finds no call, or joins a later one if that has a seat."""
    f = Function(module, "help", "p")
    b, crew = f.ir, View(f, place)
    b.branch(sleep := b.append_basic_block())
    b.position_at_end(sleep)
    f.external("sem_wait", _C_INT, _place(crew, _SEMAPHORE))
    b.atomic_rmw("add", _place(crew, _INSIDE), INT(1), "seq_cst")
    with b.if_then(is_above(address := _atomic(f, _place(crew, _CALL)), 0)):
        call = View(f, b.inttoptr(address.value, POINTER))
        taken = Int(f, b.atomic_rmw("add", _place(crew, _SEATED), INT(1), "seq_cst"))
        with b.if_then(taken.below(call.address(_PLAN).word(_HELPERS))):
            work(call, taken + 1)
    b.atomic_rmw("sub", _place(crew, _INSIDE), INT(1), "seq_cst")
    b.branch(sleep)
    return f


def _hire(module: ir.Module, place: Any, helper: Function) -> Function:
    """Its caller holds the interpreter's lock. A thread that cannot start is done without."""
    f = Function(module, "hire", "i")
    b, (helpers,), crew, thread = f.ir, f.arguments, View(f, place), f.stack(2)
    process = b.sext(f.external("getpid", _C_INT), INT)
    with b.if_then(b.icmp_signed("!=", process, crew.word(_PROCESS).value)):
        for word in range(_SEMAPHORE):
            crew.set_word(word, process if word == _PROCESS else INT(0))
        f.external("sem_init", _C_INT, _place(crew, _SEMAPHORE), _C_INT(0), _C_INT(0))
    with b.if_then(is_above(missing := helpers - crew.word(_SIZE), 0)):
        with f.loop(missing):
            f.external("pthread_create", _C_INT, thread.pointer, POINTER(None), helper.address, POINTER(None))
        crew.set_word(_SIZE, helpers.value)
    return f.end()


def _wait_for(f: Function, place: Any, comparison: str, wanted: Any) -> None:
    """A long wait sleeps. Under real-time scheduling, a yield would never let a thread of lower priority finish."""
    b, before = f.ir, f.ir.block
    look, pause, leave = (b.append_basic_block() for _ in range(3))
    b.branch(look)
    b.position_at_end(look)
    spins = Int(f, b.phi(INT))
    b.cbranch(b.icmp_signed(comparison, _atomic(f, place).value, wanted), leave, pause)
    b.position_at_end(pause)
    with b.if_then(is_above(spins, _SPINS), likely=False):
        f.external("usleep", _C_INT, _C_INT(_SLEEP_US))
    spins.value.add_incoming(INT(0), before)
    spins.value.add_incoming((spins + 1).value, b.block)
    b.branch(look)
    b.position_at_end(leave)


def _place(words: View, index: int) -> Any:
    return words.shifted(2 * index).pointer


def _atomic(f: Function, place: Any) -> Int:
    return Int(f, f.ir.load_atomic(place, "seq_cst", 8, typ=INT))


def _set(words: View, index: int, value: Any) -> None:
    words.code.ir.atomic_rmw("xchg", _place(words, index), value, "seq_cst")
