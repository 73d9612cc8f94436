"""old_kernel.py COMMAND...: runs it as on RHEL 8's Linux 4.18, by refusing what came later."""

import ctypes
import errno
import os
import sys

ALLOW, FAIL_WITH = 0x7FFF0000, 0x50000
LATER_CALLS = range(424, 512)  # from pidfd_send_signal on, and alike on every architecture
AT_LEAST, MASKED_EQUAL = 5, 7


class Comparison(ctypes.Structure):
    _fields_ = [
        ("argument", ctypes.c_uint),
        ("operator", ctypes.c_int),
        ("first", ctypes.c_uint64),
        ("second", ctypes.c_uint64),
    ]


LATER_ARGUMENTS = {
    b"madvise": Comparison(2, AT_LEAST, 20),  # MADV_COLD, MADV_POPULATE_READ, MADV_COLLAPSE
    b"userfaultfd": Comparison(0, MASKED_EQUAL, 1, 1),  # UFFD_USER_MODE_ONLY
}


def forbid_later_calls():
    seccomp = ctypes.CDLL("libseccomp.so.2")
    seccomp.seccomp_init.restype = ctypes.c_void_p
    rules = ctypes.c_void_p(seccomp.seccomp_init(ALLOW))
    for number in LATER_CALLS:
        assert seccomp.seccomp_rule_add(rules, FAIL_WITH | errno.ENOSYS, number, 0) == 0
    for name, comparison in LATER_ARGUMENTS.items():
        number = seccomp.seccomp_syscall_resolve_name(name)
        action = FAIL_WITH | errno.EINVAL
        assert (
            seccomp.seccomp_rule_add_array(rules, action, number, 1, ctypes.byref(comparison)) == 0
        )
    assert seccomp.seccomp_load(rules) == 0


def on_an_old_kernel(command):
    return [sys.executable, __file__, *map(str, command)]


if __name__ == "__main__":
    forbid_later_calls()
    os.execvp(sys.argv[1], sys.argv[1:])
