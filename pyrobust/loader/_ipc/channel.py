"""Messages between the supervisor and one worker, over a socket that nobody else writes to."""

from __future__ import annotations

import array
import collections
import contextlib
import errno
import os
import socket
import struct

_LENGTH = struct.Struct("Q")
_READ_BYTES = 1 << 17
_FD_SPACE = socket.CMSG_SPACE(4 * 16)
# As plain integers: arithmetic on the enums costs more than the system call.
_NO_SIGNAL, _DONT_WAIT = int(socket.MSG_NOSIGNAL), int(socket.MSG_DONTWAIT)
_CLOSE_ON_EXEC, _FDS_LOST = int(socket.MSG_CMSG_CLOEXEC), int(socket.MSG_CTRUNC)


class Channel:
    """A message that its sender's death cut short is never given out."""

    def __init__(self, end: socket.socket) -> None:
        end.setblocking(True)  # whatever socket.setdefaulttimeout says
        self._socket = end
        self._received = bytearray()
        self._scratch = [memoryview(bytearray(_READ_BYTES))]
        self.unsent = bytearray()
        self.fds: collections.deque[int] = collections.deque()  # in the order of their messages
        self.fd = end.fileno()
        self.may_have_more = False  # a read stops at a message that carries a descriptor

    def send(self, message: bytes, *fds: int) -> None:
        """Waits until the message is sent."""
        data = _LENGTH.pack(len(message)) + message
        if fds:
            rights = (socket.SOL_SOCKET, socket.SCM_RIGHTS, array.array("i", fds))
            data = data[self._socket.sendmsg([data], [rights], _NO_SIGNAL) :]
        if data:
            self._socket.sendall(data, _NO_SIGNAL)

    def post(self, message: bytes) -> None:
        """Never waits. What does not fit stays in ``unsent`` for ``flush``."""
        self.unsent += _LENGTH.pack(len(message)) + message
        self.flush()

    def flush(self) -> None:
        try:
            del self.unsent[: self._socket.send(self.unsent, _NO_SIGNAL | _DONT_WAIT)]
        except BlockingIOError:
            pass
        except ConnectionError:  # the reading side finds out why
            self.unsent.clear()

    def receive(self, wait: bool) -> list[bytearray] | None:
        """The messages that one read completes, or None if there was nothing to read.

        Raises EOFError once the other side has gone.
        """
        flags = _CLOSE_ON_EXEC if wait else _CLOSE_ON_EXEC | _DONT_WAIT
        try:
            size, rights, flags, _ = self._socket.recvmsg_into(self._scratch, _FD_SPACE, flags)
        except BlockingIOError:
            return None
        except ConnectionError:
            raise EOFError from None
        self.may_have_more = bool(rights)
        for *_, data in rights:
            self.fds.extend(array.array("i", data))
        if flags & _FDS_LOST:
            raise OSError(errno.EMFILE, os.strerror(errno.EMFILE))
        if not size:
            raise EOFError
        received, messages = self._received, []
        received += self._scratch[0][:size]
        while len(received) >= _LENGTH.size:
            end = _LENGTH.size + _LENGTH.unpack_from(received)[0]
            if len(received) < end:
                break
            messages.append(received[_LENGTH.size : end])
            del received[:end]
        return messages

    def close_copy(self) -> None:
        """In a forked child, whose parent goes on using it."""
        self._socket.close()

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)  # forked processes hold copies of this end
        self._socket.close()
        while self.fds:
            os.close(self.fds.pop())
