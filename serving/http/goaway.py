"""Ending a connection without failing a call, in the two steps of RFC 9113, section 6.8.

A first GOAWAY lets every stream through, since some may be crossing it. The second, after a grace period and once no
call is open, names the last that was served.
"""

from hyperframe.frame import GoAwayFrame

ANY_STREAM = 2**31 - 1
GRACE_SECONDS = 1.0


def goaway(last_stream: int) -> bytes:
    return GoAwayFrame(0, last_stream_id=last_stream).serialize()
