"""A second seccomp filter, for what a command could do outside its files that Landlock does not govern."""

import errno
import platform

from forkcli.sandbox import seccomp
from forkcli.sandbox.seccomp import ALLOW, AND, ERRNO, IF_AT_LEAST, IF_EQUAL, LOAD, RETURN, Step

# On x86-64, and on ARM64 and RISC-V, which share their numbers and lack the oldest calls.
_NUMBERS = {
    "socket": (41, 198), "seccomp": (317, 277), "ioctl": (16, 29), "fcntl": (72, 25), "chmod": (90, None),
    "fchmod": (91, 52), "fchmodat": (268, 53), "chown": (92, None), "lchown": (94, None), "fchown": (93, 55),
    "fchownat": (260, 54), "utimensat": (280, 88), "utime": (132, None), "utimes": (235, None),
    "futimesat": (261, None), "setxattr": (188, 5), "lsetxattr": (189, 6), "fsetxattr": (190, 7),
    "removexattr": (197, 14), "lremovexattr": (198, 15), "fremovexattr": (199, 16), "kill": (62, 129),
    "tkill": (200, 130), "tgkill": (234, 131), "rt_sigqueueinfo": (129, 138), "rt_tgsigqueueinfo": (297, 240),
    "prlimit64": (302, 261), "sched_setaffinity": (203, 122), "sched_setattr": (314, 274),
    "sched_setparam": (142, 118), "sched_setscheduler": (144, 119), "setpriority": (141, 140),
    "ioprio_set": (251, 30), "shmget": (29, 194), "shmat": (30, 196), "shmctl": (31, 195), "semget": (64, 190),
    "semop": (65, 193), "semtimedop": (220, 192), "semctl": (66, 191), "msgget": (68, 186), "msgsnd": (69, 189),
    "msgrcv": (70, 188), "msgctl": (71, 187), "mq_open": (240, 180), "mq_unlink": (241, 181), "add_key": (248, 217),
    "request_key": (249, 218), "keyctl": (250, 219), "pidfd_send_signal": (424, 424), "fchmodat2": (452, 452),
    "setxattrat": (463, 463),
}  # fmt: skip
_METADATA = ("chmod", "fchmod", "fchmodat", "chown", "lchown", "fchown", "fchownat", "utimensat")
_SIGNALS = ("kill", "tkill", "tgkill", "rt_sigqueueinfo", "rt_tgsigqueueinfo")
_PRIORITIES = ("setpriority", "ioprio_set")
_ON_A_PROCESS = ("prlimit64", "sched_setaffinity", "sched_setattr", "sched_setparam", "sched_setscheduler")
_ATTRIBUTES = ("setxattr", "lsetxattr", "fsetxattr", "removexattr", "lremovexattr", "fremovexattr")
_SHARED_WITH_THE_USER = (
    "shmget", "shmat", "shmctl", "semget", "semop", "semtimedop", "semctl", "msgget", "msgsnd", "msgrcv", "msgctl",
    "mq_open", "mq_unlink", "add_key", "request_key", "keyctl",
)  # fmt: skip
_WITH_A_SUBSTITUTE = ("utime", "utimes", "futimesat", "fchmodat2", "pidfd_send_signal")

_ASK_SUPERVISOR = 0x7FC00000
_NEW_LISTENER = 8
_F_SETOWN, _F_SETOWN_EX = 8, 15
_IOCTL_GROUP, _TERMINALS_AND_PIPES = 0xFF00, 0x5400
_FICLONE, _FICLONERANGE = 0x40049409, 0x4020940D


def numbers() -> dict[str, int]:
    column = 0 if platform.machine() == "x86_64" else 1
    return {name: number for name, row in _NUMBERS.items() if (number := row[column]) is not None}


def program(*, network: bool, signals_scoped: bool) -> bytes:
    """It goes on top of `seccomp.program`, which refuses other instruction sets."""
    known = numbers()

    def send(names: tuple[str, ...], label: str) -> list[Step]:
        return [Step(IF_EQUAL, known[name], then=label) for name in names if name in known]

    return seccomp.assemble(
        [
            Step(LOAD, seccomp.CALL),
            Step(IF_AT_LEAST, known["setxattrat"], then="absent"),  # and every call that is newer than this filter
            *send(_WITH_A_SUBSTITUTE, "absent"),
            *send(_ATTRIBUTES, "unsupported"),
            *send(_SHARED_WITH_THE_USER, "refuse"),
            *send(("socket",), "allow" if network else "refuse"),
            *send(_METADATA + _PRIORITIES, "ask"),
            *send(_SIGNALS, "allow" if signals_scoped else "ask"),
            *send(_ON_A_PROCESS, "process"),
            *send(("fcntl",), "fcntl"),
            *send(("seccomp",), "seccomp"),
            Step(IF_EQUAL, known["ioctl"], otherwise="allow"),
            # Many ioctls change a file that is open only for reading, such as those of chattr.
            Step(LOAD, seccomp.SECOND_ARGUMENT),
            Step(IF_EQUAL, _FICLONE, then="allow"),
            Step(IF_EQUAL, _FICLONERANGE, then="allow"),
            Step(AND, _IOCTL_GROUP),
            Step(IF_EQUAL, _TERMINALS_AND_PIPES, then="allow"),
            Step(RETURN, ERRNO | errno.ENOTTY),
            Step(LOAD, seccomp.FIRST_ARGUMENT, label="process"),
            Step(IF_EQUAL, 0, then="allow", otherwise="ask"),  # 0 is the caller
            # A descriptor sends signals to whichever process is named as its owner.
            Step(LOAD, seccomp.SECOND_ARGUMENT, label="fcntl"),
            Step(IF_EQUAL, _F_SETOWN, then="refuse"),
            Step(IF_EQUAL, _F_SETOWN_EX, then="refuse", otherwise="allow"),
            # A listener of its own could take the place of a supervisor that was killed.
            Step(LOAD, seccomp.SECOND_ARGUMENT, label="seccomp"),
            Step(AND, _NEW_LISTENER),
            Step(IF_EQUAL, 0, then="allow"),
            Step(RETURN, ERRNO | errno.EACCES, label="refuse"),
            Step(RETURN, ERRNO | errno.ENOSYS, label="absent"),
            Step(RETURN, ERRNO | errno.EOPNOTSUPP, label="unsupported"),
            Step(RETURN, _ASK_SUPERVISOR, label="ask"),
            Step(RETURN, ALLOW, label="allow"),
        ]
    )
