"""Lets the agent see the stack and the last exception of a program that has never heard of ezpz.

This runs in whichever Python the command starts, so it imports nothing of ours.
"""

import _thread
import faulthandler
import os
import signal
import sys

AGENT_FOLDER = os.path.dirname(os.path.dirname(__file__))


def install() -> None:
    descriptor, _, inode = os.environ.get("EZPZ_AGENT_PIPE", "").partition(":")
    try:
        if os.fstat(int(descriptor)).st_ino != int(inode):
            return
    except (OSError, ValueError):
        return
    pipe, pid, previous = int(descriptor), os.getpid(), sys.excepthook

    def report(kind, error, trace) -> None:  # type: ignore[no-untyped-def]
        # A program may call the hook itself, for an error that it survives.
        fatal = error is getattr(sys, "last_value", None) and not (trace and trace.tb_frame.f_back)
        while trace and trace.tb_frame.f_code.co_filename.startswith(AGENT_FOLDER):
            trace = trace.tb_next
        previous(kind, error.with_traceback(trace), trace)
        if fatal and os.getpid() == pid and not sys.flags.inspect:
            import contextlib
            import traceback

            text = "".join(traceback.format_exception(kind, error, trace, chain=False))
            with contextlib.suppress(OSError), open(pipe, "wb", closefd=False) as notes:
                notes.write(b"\0raised " + text.replace("\0", "").encode(errors="replace") + b"\0")

    sys.excepthook = report
    faulthandler.enable(2)
    faulthandler.register(signal.SIGURG, pipe)
    os.write(pipe, b"\0python %d\0" % pid)
    announced = _thread.allocate_lock()
    announced.acquire()
    _thread.start_new_thread(show_stack_on_request, (pipe, _thread.get_ident(), announced))
    announced.acquire(timeout=5)  # or the program could take the GIL for good before it has run


def show_stack_on_request(pipe: int, main_thread: int, announced: _thread.LockType) -> None:
    """A thread's job, because a signal to the main thread aborts torch's wait for its store."""
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals() - {signal.SIGURG})
    try:
        if sys.platform == "linux":
            # If the GIL is never free, the agent signals this thread; no frame can change then.
            os.write(pipe, b"\0thread %d\0" % _thread.get_native_id())
        announced.release()
        while os.read(pipe, 64):
            frame, text = sys._current_frames().get(main_thread), ""
            while frame:
                code = frame.f_code
                text += f'File "{code.co_filename}", line {frame.f_lineno} in {code.co_name}\n'
                frame = frame.f_back
            os.write(pipe, text.encode(errors="replace"))
    except OSError:  # the program has closed it
        return


def step_aside() -> None:
    """Leave the search path as the user set it, and run the sitecustomize that we hid."""
    folder = os.path.dirname(__file__)
    sys.path[:] = [entry for entry in sys.path if entry != folder]
    rest = [
        entry for entry in os.environ.pop("PYTHONPATH", "").split(os.pathsep) if entry != folder
    ]
    if rest:
        os.environ["PYTHONPATH"] = os.pathsep.join(rest)
    this = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, this)


if __name__ == "sitecustomize":
    try:
        step_aside()
    finally:
        install()
