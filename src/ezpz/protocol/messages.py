"""Every message between the supervisor and an agent, and their JSON form.

Run folders keep events in this form, so a field may be added with a default, but never renamed.
"""

import enum
import json
from collections.abc import Callable
from typing import Any, NamedTuple, get_args

from ezpz.protocol.wire import ProtocolError


class Place(NamedTuple):
    file: str
    line: int
    function: str


Stack = tuple[Place, ...]  # outermost first


class Collective(NamedTuple):
    """An entry of torch's flight recorder, or what NCCL's watchdog said of one."""

    group: str  # the backend and the group's name, such as nccl:0
    number: int
    name: str
    size: int  # elements of input; -1 if unknown
    dtype: str = ""
    done: bool | None = False  # None if its own record cannot tell
    place: Place | None = None
    p2p: bool = False  # a send or a receive, which the group's other ranks do not enter


class Kind(str, enum.Enum):
    """Why a rank failed."""

    ERROR = "error"
    HARDWARE = "hardware"
    PORT = "port"  # the rendezvous port was taken
    SHUTDOWN = "shutdown"  # it crashed as Python shut down, with its work done
    HIDDEN = "hidden"  # Python failed, and the wrapper around it ended with status 0
    # These ranks only suffered from another rank, or from the network.
    LOST = "lost"
    TIMEOUT = "timeout"
    NETWORK = "network"
    MISMATCH = "mismatch"  # another rank's collective did not fit its own, or the other way round


class Reason(str, enum.Enum):
    """What a failure's cause was read from."""

    ERROR = "error"  # an exception, or a signal that killed the rank
    INTERRUPT = "interrupt"  # KeyboardInterrupt
    STATUS = "status"  # the exit status alone
    MESSAGE = "message"  # sys.exit("words")


OWN_FAULTS = frozenset({Kind.ERROR, Kind.HARDWARE, Kind.PORT})
SUFFERED = frozenset({Kind.LOST, Kind.TIMEOUT, Kind.NETWORK, Kind.MISMATCH})


class Activity(enum.IntEnum):
    """What a rank's main thread is doing."""

    COMPUTE = 0
    DATA = 1  # it waits for a DataLoader
    RANKS = 2  # it waits for other ranks; on a GPU, a collective is in flight
    FILES = 3


class Spot(NamedTuple):
    """A line at which a rank spends time. Times are in seconds."""

    activity: Activity
    place: str
    for_workers: bool  # it waits for a loader's workers there
    regular: float = 0
    paused: float = 0  # in pauses: unusually long times without a collective
    pauses: int = 0
    visits: int = 0  # the regular stretches in which it was seen
    longest: float = 0  # of the pauses; `paused` leaves it out


class Steps(NamedTuple):
    """A rank's time since its start-up."""

    samples: int
    stretches: int  # how often its collectives were seen to have moved on
    spent: tuple[float, ...]  # seconds for each Activity
    regular: tuple[float, ...]  # the same, without pauses and checkpoints
    spots: tuple[Spot, ...]  # the largest
    worker: str = ""  # where its loader's first worker mostly is
    worker_busy: float = 0  # the seconds for which that worker was loading
    # Each of its groups, with the seconds that it waited there. On a GPU that is all the time
    # with a collective in flight. The world's label is empty.
    groups: tuple[tuple[str, float], ...] = ()


class Gpu(NamedTuple):
    """Use is in percent, and memory in MiB. -1 is not known."""

    use: int = -1
    memory: int = -1
    readings: int = 0  # of its use; they begin again when the node's first rank leaves start-up
    summed_use: int = 0
    peak: int = -1
    total: int = -1
    first: int = -1  # its memory at the first reading
    early_readings: int = 0  # the two sums until they began again
    early_use: int = 0


# From an agent to the supervisor.


class Hello(NamedTuple):
    rank: int  # an agent is known by its first rank
    purpose: str  # CONTROL, OUTPUT or GUARD
    commands: int  # how many it has received before


CONTROL, OUTPUT, GUARD = "control", "output", "guard"


class Started(NamedTuple):
    rank: int
    ranks: int
    host: str
    pmix: bool = False  # Slurm serves PMIx to these ranks
    serves_mpi: bool = False  # of a resident: its launcher gives tasks an MPI world
    gpu: str = ""  # as common/gpu_record.py describes it


class Rendezvous(NamedTuple):
    """`setup_torch` has arrived at the rendezvous, or has joined the others."""

    rank: int
    joined: bool


class Stopping(NamedTuple):
    """`should_stop` has told the rank's program to save and stop."""

    rank: int


class Warned(NamedTuple):
    """A warning signal has reached the rank's program, which may save and leave early."""

    rank: int


class Failed(NamedTuple):
    """Sent as soon as it is known, which may be long before the rank ends."""

    rank: int
    kind: Kind
    status: int
    cause: str
    stack: Stack = ()
    details: tuple[tuple[str, str], ...] = ()  # lines for the verdict, each with its label
    collective: Collective | None = None  # the one that timed out
    late: bool = False  # it came after the rank was told to stop
    waited: int = 0  # seconds for other ranks, just before it failed
    pending: bool = False  # its threads or exit handlers still run, and it is sent again at its end
    reason: Reason = Reason.ERROR
    ambiguous: bool = False  # the program, or a peer's GPU, can cause this hardware error too


class Lingering(NamedTuple):
    """The rank's Python has had an error for some seconds, and has not ended."""

    rank: int
    is_wrapped: bool  # a script or another program started it


class Writing(NamedTuple):
    """One of the agent's ranks is saving; or with no `what`, none is any more."""

    rank: int
    writer: int = 0
    what: str = ""


class TimedOut(NamedTuple):
    """NCCL's watchdog has logged a timeout or an error. The rank may live on for a while."""

    rank: int
    collective: Collective | None


class Aborted(NamedTuple):
    """The rank printed what MPI prints when it is aborted."""

    rank: int


class Ended(NamedTuple):
    rank: int
    status: int  # negative for a signal
    stopped: bool
    entered: int | None = None  # collectives, as its Python ended


class Snapshot(NamedTuple):
    """What a rank is doing. It answers `TakeSnapshot`, and follows a Python's failure."""

    rank: int
    python: bool
    stack: Stack = ()
    device: str = ""  # cpu or gpu; empty if torch is not imported
    left_group: bool = False  # it has destroyed its process group, or Python is shutting down
    still: int | None = None  # seconds since it last moved
    failing: Failed | None = None  # an error that it will not survive
    handling: Failed | None = None  # one that it may survive
    collectives: tuple[Collective, ...] | None = None  # None without a flight recorder
    members: tuple[tuple[str, tuple[int, ...]], ...] = ()  # of groups smaller than the world
    worker: Stack = ()  # of the loader worker that it waits for
    addresses: tuple[str, ...] = ()  # its node's
    entered: int | None = None  # collectives, in all groups
    may_wait: bool = False  # its line calls a native `wait`, such as that of an `irecv`
    peer: int | None = None  # of the `send` or `recv` that it is in
    thread_error: str = ""  # the latest that ended one of its other threads


class Waiting(NamedTuple):
    """The rank has waited in one collective for one of the config's `report_waits`."""

    rank: int
    seconds: float
    sure: bool = True  # else it has stood still, and only the ranks' records together can tell


class Usage(NamedTuple):
    """A rank's figures so far, with its workers'. Each replaces the last. Sizes are in MiB."""

    rank: int
    seconds: float = 0  # since its start
    ended: bool = False
    cpu: float = 0  # seconds
    cores: float = 0  # busy since the last message
    running: float = 0  # the share of the time since start-up for which its main thread had a CPU
    starved: float = 0  # and for which it waited for one
    memory: int = 0
    peak: int = 0
    growth: float = 0  # a minute; 0 unless it is steady
    loading: bool = False  # it may still be starting up
    limit: int = 0  # of memory on its node
    is_jobs_limit: bool = False  # else it is all that the node has
    node_memory: int = 0  # how much of the limit is taken; 0 if only the ranks' sum tells
    on_gpu: bool = False
    entered: int = 0  # collectives
    pace: float = 0  # collectives a second, of late
    recent: tuple[float, ...] = ()  # the share of each Activity, of late
    steps: Steps | None = None
    gpus: tuple[Gpu, ...] = ()  # its node's, from the first rank there
    # Only older records hold these.
    container: str = ""  # the list or dictionary that explains its growth
    container_place: str = ""  # the one line that adds to it


def usage_interval(world_size: int, age: float) -> float:
    """Return the seconds between a rank's messages: 2, later 10, and 50 a second at most."""
    return max(min(max(age / 30, 2), 10), world_size / 50)


class Signalled(NamedTuple):
    """The scheduler or the launcher signalled the agent."""

    rank: int
    signal: int


class Notice(NamedTuple):
    """A warning for the user. Equal ones are shown once."""

    rank: int
    text: str
    names_rank: bool = False  # the rank and its host are put in front


class Finished(NamedTuple):
    """The agent's last event: its ranks are gone, and their output is delivered."""

    rank: int


class AgentKilled(NamedTuple):
    """From the guard of an agent that did not finish. So the node is alive."""

    rank: int
    stderr: str  # what the agent had not yet read of its first rank's


class Grouped(NamedTuple):
    """The rank's program has a default process group, in which it has this number."""

    rank: int
    as_rank: int


class Wrote(NamedTuple):
    """The rank's program has overwritten a file, or writes a table that may hold metrics."""

    rank: int
    path: str
    folder: int  # its inode
    start: int | None = None  # of a table: its size before


class OfWorker(NamedTuple):
    """News of a rank that a project's own launcher has started, inside ours."""

    rank: int  # ours
    world_size: int
    local_size: int
    start: int  # counts up as the launcher starts its workers again
    event: Any  # an Event, with the worker's rank


class Exited(NamedTuple):
    """From a resident, which is known by its node's number: the agent of a `Start` has ended."""

    rank: int
    number: int
    status: int


# From the supervisor to an agent.


class Ack(NamedTuple):
    records: int  # received from this agent for this purpose, over all connections


class Stop(NamedTuple):
    signal: int  # SIGKILL ends everything at once
    grace: float
    after_saves: bool = False  # the signal is ours, not the user's, and so it waits for them


class Hold(NamedTuple):
    """Look for saves, as the job is about to be stopped."""

    is_saving: bool  # some rank of the job is


class AllEnded(NamedTuple):
    """No rank is left that could need what another has left running. A resident may go."""


class SendSignal(NamedTuple):
    signal: int


class TakeSnapshot(NamedTuple):
    final: bool  # the job is about to be ended, so its ranks may be disturbed


class Input(NamedTuple):
    text: str  # bytes as Latin-1; empty at the end


class Start(NamedTuple):
    """To a resident: fork an agent."""

    number: int
    config: list[str]  # an encoded AgentConfig
    env: tuple[tuple[str, str | None], ...] = ()  # changes to the resident's; None removes one
    node: int | None = None  # its place in a trial, which has only some of the residents
    shares_imports: bool = True


class Kill(NamedTuple):
    """To a resident: kill the agent of this `Start`."""

    number: int


Event = (
    Started
    | Rendezvous
    | Stopping
    | Warned
    | Failed
    | Lingering
    | Writing
    | TimedOut
    | Aborted
    | Ended
    | Snapshot
    | Waiting
    | Usage
    | Signalled
    | Notice
    | Finished
    | AgentKilled
    | Grouped
    | Wrote
    | OfWorker
    | Exited
)
Command = Stop | Hold | AllEnded | SendSignal | TakeSnapshot | Input | Start | Kill
Message = Hello | Event | Ack | Command

_TYPES = {kind.__name__: kind for kind in get_args(Message)}


def as_stack(places: Any) -> Stack:
    return tuple(map(Place._make, places))


def as_collective(fields: Any) -> Collective:
    collective = Collective(*fields)
    return collective._replace(place=collective.place and Place._make(collective.place))


def as_steps(fields: Any) -> Steps:
    samples, stretches, spent, regular, spots, *rest = fields
    spots = tuple(Spot(Activity(activity), *more) for activity, *more in spots)
    steps = Steps(samples, stretches, tuple(spent), tuple(regular), spots, *rest)
    return steps._replace(groups=tuple((label, seconds) for label, seconds in steps.groups))


# JSON has only lists; these fields get their types back.
_READERS: dict[str, Callable[[Any], Any]] = {
    "kind": Kind,
    "reason": Reason,
    "stack": as_stack,
    "worker": as_stack,
    "details": lambda lines: tuple((label, text) for label, text in lines),
    "collective": as_collective,
    "collectives": lambda entries: tuple(map(as_collective, entries)),
    "members": lambda groups: tuple((name, tuple(ranks)) for name, ranks in groups),
    "addresses": tuple,
    "recent": tuple,
    "steps": as_steps,
    "gpus": lambda gpus: tuple(Gpu(*gpu) for gpu in gpus),  # older records have fewer fields
    "failing": lambda fields: from_json(fields),
    "handling": lambda fields: from_json(fields),
    "event": lambda fields: from_json(fields),
}


def to_json(message: Message) -> dict[str, Any]:
    fields = {
        name: to_json(value) if isinstance(value, Failed) or name == "event" else value
        for name, value in message._asdict().items()
    }
    return {"type": type(message).__name__, **fields}


def from_json(fields: Any) -> Message:
    try:
        kind = _TYPES[fields["type"]]
        values = {
            name: value if value is None or name not in _READERS else _READERS[name](value)
            for name, value in fields.items()
            if name in kind._fields  # an older run folder may hold more
        }
        message: Message = kind(**values)
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise ProtocolError(f"not a message: {error!r}") from None
    return message


def encode(message: Message) -> bytes:
    return json.dumps(to_json(message), separators=(",", ":")).encode()


def decode(record: bytes) -> Message:
    try:
        return from_json(json.loads(record))
    except (ValueError, RecursionError) as error:
        raise ProtocolError(str(error)) from None
