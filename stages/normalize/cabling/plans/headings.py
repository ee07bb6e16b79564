"""Finds the columns of a plan from its headings."""

import re
from collections.abc import Sequence

from msgspec import Struct

from stages.normalize.cabling.plans.workbooks import MAX_COLUMNS

_NEAR = "start|source|src|from|local|a"
_FAR = "end|destination|dest|dst|target|to|remote|peer|neighbor|neighbour|z|b"
_FAR_SIDES = frozenset(_FAR.split("|"))
_HEADING = re.compile(
    rf"(?:fields)?(?:side|termination(?=[ab].))?(?P<side>{_NEAR}|{_FAR})?(?:side|end)?"
    r"(?:(?P<place>rack|(?:device)?location)|(?P<height>r?u|uheight)|(?P<name>name)"
    r"|(?P<device>(?:node|device|system|host|switch|switchhost|hostswitch)(?:name)?)|(?P<adapter>hca|adapter)"
    r"|(?:(?:hca|switch)?port|interface|termination)(?:(?P<label>name)|(?P<number>number|num|no)|(?P<port>))"
    r"|(?P<type>type))?(?:[12]|(?P<suffix>[abz]))?"
).fullmatch
_ROLES = ("place", "height", "name", "device", "adapter", "label", "number", "port", "type")

# A column's index, and whether its heading says that it is of the far end, the near end, or neither.
_Column = tuple[int, bool | None]


class Columns(Struct, frozen=True):
    """The indexes of the near device, the near port, the far device and the far port, then of each end's location."""

    ends: tuple[int, int, int, int]
    locations: tuple[list[tuple[int, str]], list[tuple[int, str]]]
    # Of the columns that say what kind of thing an end is.
    types: list[int]
    # By end, 0 for the near one, the adapter's column if that is not the port's.
    adapters: dict[int, int]


def columns_of(row: Sequence[str]) -> Columns | None:
    roles = _near_end_first(_by_role(row))
    devices, names = roles.get("device", []), roles.get("name", [])
    candidates = _ports(roles)
    # NetBox has a device and a name for each end, and the name is that of the port.
    if not candidates and len(devices) == 2 and all(is_far is not None for _, is_far in names):
        ports, names = _pair(names), []
    else:
        ports = _pair(candidates)
    if not ports or not (ends := _devices(sorted([*devices, *names]) if len(devices) < 2 else devices, roles, ports)):
        return None
    near, far = _locations(roles)
    # NVIDIA's own sample has `Name` where the far end's `U` belongs.
    if (ends[1] - 1, None) in names and len(far) == 1 and len(near) == 2:
        far.append((ends[1] - 1, "U"))
    types = [index for index, is_far in roles.get("type", ()) if is_far is not None]
    adapters = {
        int(index > ends[1] if is_far is None else is_far): index
        for index, is_far in roles.get("adapter", ())
        if index not in ports
    }
    return Columns((ends[0], ports[0], ends[1], ports[1]), (near, far), types, adapters)


def _locations(roles: dict[str, list[_Column]]) -> tuple[list[tuple[int, str]], list[tuple[int, str]]]:
    """Of the columns that do not say their end, the first half is of the near one."""
    near, far = list[tuple[int, str]](), list[tuple[int, str]]()
    for role, prefix in (("place", ""), ("height", "U")):
        unsided = [index for index, is_far in roles.get(role, ()) if is_far is None]
        for index, is_far in roles.get(role, ()):
            is_later = is_far is None and unsided.index(index) * 2 >= len(unsided)
            (far if is_far or is_later else near).append((index, prefix))
    return near, far


def _ports(roles: dict[str, list[_Column]]) -> list[_Column]:
    """`Port Name`, `HCA` and `Port No` are the port, unless both ends have one without them."""
    columns = sorted(column for role in ("label", "adapter", "number", "port") for column in roles.get(role, ()))
    for role in ("label", "adapter", "number"):
        rest = [column for column in columns if column not in roles.get(role, ())]
        # Two neighbours that do not say their ends are of the same one.
        if (pair := _pair(rest)) and not (pair[1] == pair[0] + 1 and (pair[1], None) in rest):
            columns = rest
    return columns


def _by_role(row: Sequence[str]) -> dict[str, list[_Column]]:
    roles: dict[str, list[_Column]] = {}
    for index, cell in enumerate(row[:MAX_COLUMNS]):
        if found := _HEADING(re.sub(r"[^a-z0-9]", "", cell.lower())):
            side = found["side"] or found["suffix"]
            role = next((key for key in _ROLES if found[key] is not None), "bare")
            if side or role != "bare":
                roles.setdefault(role, []).append((index, side in _FAR_SIDES if side else None))
    return roles


def _near_end_first(roles: dict[str, list[_Column]]) -> dict[str, list[_Column]]:
    """Headings that do not say their end follow the order of the devices, and a cable is the same from either end."""
    orders = ([far for _, far in roles.get(role, ()) if far is not None] for role in ("device", "name", "bare"))
    if [True, False] not in orders:
        return roles
    return {
        role: [(index, None if is_far is None else not is_far) for index, is_far in columns]
        for role, columns in roles.items()
    }


def _pair(columns: Sequence[_Column]) -> tuple[int, int] | None:
    """A heading that does not say its end belongs to the near one the first time, and to the far one the second."""
    unsided = (index for index, is_far in columns if is_far is None)
    near, far = (next((index for index, is_far in columns if is_far is end), None) for end in (False, True))
    near, far = (next(unsided, None) if index is None else index for index in (near, far))
    return None if near is None or far is None else (near, far)


def _devices(
    columns: Sequence[_Column], roles: dict[str, list[_Column]], ports: tuple[int, int]
) -> tuple[int, int] | None:
    """Among more than two that are headed `Name`, a device's is the one before its port."""
    if len(columns) > 2 and all(is_far is None for _, is_far in columns):
        near, far = ([index for index, _ in columns if index < port][-1:] for port in ports)
        if near and near != far:
            return near[0], far[0]
    # `Source` and `Destination` by themselves name the devices, unless other columns do.
    return _pair(columns) or _pair([*columns, *roles.get("bare", ())])
