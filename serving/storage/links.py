"""Where a path in a model leads, worked out from the text of its symbolic links.

The disk cannot say: a download is moved when it is whole, so a link that leaves its folder and comes back by the
folder's present name would then lead elsewhere.
"""

from collections.abc import Mapping

from serving.storage.errors import DownloadError

_MOST_HOPS = 40  # As in Linux.


def follow(name: str, links: Mapping[str, str]) -> str:
    """The same place, by a path with no link or dots. `links` has each link's target under such a path."""
    reached: list[str] = []
    ahead, hops = name.split("/")[::-1], 0
    while ahead:
        if (step := ahead.pop()) in ("", "."):
            continue
        target = links.get("/".join([*reached, step]))
        if (step == ".." and not reached) or (target and target.startswith("/")):
            raise DownloadError(f"the path {name!r} leads outside the model's folder")
        if step == "..":
            reached.pop()
        elif target is None:
            reached.append(step)
        elif (hops := hops + 1) > _MOST_HOPS:
            raise DownloadError(f"the path {name!r} leads into a loop of links")
        else:
            ahead += target.split("/")[::-1]
    return "/".join(reached)


def follow_parent(name: str, links: Mapping[str, str]) -> str:
    """The same, but a link at the end is itself meant."""
    parent, _, last = name.rpartition("/")
    return f"{follow(parent, links)}/{last}".lstrip("/")
