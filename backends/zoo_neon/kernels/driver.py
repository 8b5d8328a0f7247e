"""Walks a job's stages on every thread that turns up, with no Python between them.

Each thread has a share of a stage's tasks, so that its data stays in its own cache. It takes from the front of its
share, and then from the back of the others'. A stage ends when its tasks are done, whichever threads did them.
"""

import sys
from collections.abc import Callable
from typing import Any

from llvmlite import ir

from zoo_neon import cpu
from zoo_neon.contracts.driver import CallEntry, Driver, Job, Patch, TaskEntry
from zoo_neon.kernels.numba_internals import subroutine
from zoo_neon.kernels.staging import invoke, read, unrolled, write
from zoo_neon.vectors import simd
from zoo_neon.vectors.simd import pointer
from zoo_neon.vectors.values import I8, I32, I64, VOID, Value, builder, call

# The mailbox, by byte: how many jobs were ever posted, the open one, its stages, and the helpers that are inside it.
POSTED, JOB, FIRST_STAGE, STOP_STAGE, VISITORS = 0, 8, 16, 24, 128
IDLE_SPINS = 20_000  # a few tenths of a millisecond, and then a helper goes back to sleep
PATIENT_SPINS = 2_000  # after these, the thread that we wait for may need our core
FROM_BACK = 1 << 32  # a share's counter has the tasks taken from its back above those taken from its front
FLUSH_DENORMALS = 0x8040 if cpu.X86 else 1 << 24  # FTZ and DAZ in MXCSR, or FZ in FPCR
YIELD_EVERY = 256  # spins


@unrolled
def observe(address: Value) -> Value:
    return Value(builder().load_atomic(pointer(address, I64), "seq_cst", 8))


@unrolled
def add(address: Value, amount: Value) -> Value:
    """Gives the value from before."""
    return Value(builder().atomic_rmw("add", pointer(address, I64), amount.llvm, "seq_cst"))


@unrolled
def pause(spins: Value) -> None:
    if cpu.X86:
        call("llvm.x86.sse2.pause", VOID)
    elif cpu.ARM:
        call("llvm.aarch64.isb", VOID, simd.constant(I32, 15))
    with builder().if_then(((spins > PATIENT_SPINS) & (spins & (YIELD_EVERY - 1)).equals(0)).llvm, likely=False):
        call("SwitchToThread" if sys.platform == "win32" else "sched_yield", I32)


def _set_float_mode(mode: Value) -> None:
    if cpu.X86:
        simd.store(slot := simd.stack_memory(8), mode)
        call("llvm.x86.sse.ldmxcsr", VOID, Value(pointer(slot, I8)))
    elif cpu.ARM:
        call("llvm.aarch64.set.fpcr", VOID, mode)


@unrolled
def flush_denormals(thread: Value) -> Value:
    """They cost a hundred cycles each on some CPUs. Gives this thread's mode from before."""
    mode = Value(ir.Constant(I64, 0))
    if cpu.X86:
        call("llvm.x86.sse.stmxcsr", VOID, Value(pointer(slot := simd.stack_memory(8), I8)))
        mode = simd.load(slot, I32).convert("zext", I64)
    elif cpu.ARM:
        mode = call("llvm.aarch64.get.fpcr", I64)
    _set_float_mode(mode | FLUSH_DENORMALS)
    return mode


restore_float_mode = unrolled(_set_float_mode)


def _entry_reader(kind: Any) -> Callable[..., Any]:
    """Reads one entry of a table of these named tuples."""
    count = len(kind._fields)

    def read_entry(table: Value, index: Value) -> Any:
        return kind._make(simd.load(table + 8 * (index * count + field), I64) for field in range(count))

    return unrolled(read_entry)


read_job, read_task, read_call, read_patch = map(_entry_reader, (Job, TaskEntry, CallEntry, Patch))


@subroutine
def run_task(job: Job, index: int, thread: int, last_opening: int) -> int:
    """Leaves out its opening calls if this thread's last task began with the same, whose results are still there."""
    task, following = read_task(job.tasks, index), read_task(job.tasks, index + 1)
    local = job.local + thread * job.local_bytes
    for number in range(task.first_call, following.first_call):
        entry = read_call(job.calls, number)
        if entry.opens and task.opening == last_opening:
            continue
        row = entry.first_row
        while row < entry.stop_row:
            stop = min(row + entry.block, entry.stop_row)
            invoke(entry.kernel, entry.arguments, row, stop, entry.first_column, entry.stop_column, local)
            row = stop
    return task.opening


@subroutine
def work(job: Job, thread: int, first_stage: int, stop_stage: int) -> None:
    mode = flush_denormals(thread)
    for stage in range(first_stage, stop_stage):
        first = read(job.stages + 8 * stage)
        count = read(job.stages + 8 * stage + 8) - first
        finished, opening = 0, -1
        for turn in range(job.threads):
            owner = (thread + turn) % job.threads
            front = (count * owner + job.threads - 1) // job.threads
            back = (count * (owner + 1) + job.threads - 1) // job.threads
            counter = job.counters + owner * job.counters_pitch + 8 * stage
            taken = observe(counter)
            while taken % FROM_BACK + taken // FROM_BACK < back - front:
                taken = add(counter, FROM_BACK if turn else 1)
                if taken % FROM_BACK + taken // FROM_BACK < back - front:
                    task = back - 1 - taken // FROM_BACK if turn else front + taken % FROM_BACK
                    opening = run_task(job, first + task, thread, opening)
                    finished += 1
                    taken = observe(counter)
        done, spins = job.counters + job.threads * job.counters_pitch + 8 * stage, 0
        if finished:
            add(done, finished)
        while observe(done) < count:
            spins += 1
            pause(spins)
    restore_float_mode(mode)


@subroutine
def lead(mailbox: int, address: int, first_stage: int, stop_stage: int) -> None:
    job = read_job(address, 0)
    for index in range(job.patch_count):
        patch = read_patch(job.patches, index)
        write(patch.argument, read(patch.array) + patch.offset)
    for at in range(0, (job.threads + 1) * job.counters_pitch, 8):
        write(job.counters + at, 0)
    if mailbox:
        write(mailbox + FIRST_STAGE, first_stage)
        write(mailbox + STOP_STAGE, stop_stage)
        add(mailbox + JOB, address)
        add(mailbox + POSTED, 1)
    work(job, 0, first_stage, stop_stage)
    if mailbox:
        add(mailbox + JOB, -address)
        spins = 0
        while observe(mailbox + VISITORS):  # the job's memory may be freed once we return
            spins += 1
            pause(spins)


@subroutine
def assist(mailbox: int, thread: int) -> None:
    seen, spins = -1, 0
    while spins < IDLE_SPINS:
        spins += 1
        pause(spins)
        posted = observe(mailbox + POSTED)
        if posted != seen:
            seen = posted
            add(mailbox + VISITORS, 1)
            address = observe(mailbox + JOB)
            if address and thread < read_job(address, 0).threads:
                work(read_job(address, 0), thread, read(mailbox + FIRST_STAGE), read(mailbox + STOP_STAGE))
                spins = 0
            add(mailbox + VISITORS, -1)


def driver(spec: Driver) -> Callable[..., None]:
    def entry(mailbox: int, job: int, thread: int, first_stage: int, stop_stage: int) -> None:
        if thread:
            assist(mailbox, thread)
        else:
            lead(mailbox, job, first_stage, stop_stage)

    return entry
