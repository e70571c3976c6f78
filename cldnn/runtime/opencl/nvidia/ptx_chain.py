"""Joins the PTX of several launches into one kernel, which runs them in turn.

Every work group of every launch has a ticket, numbered in order. The chain's groups draw tickets until
there are none. Before it works on one, a group waits until all those of earlier launches are done. Only a
group that is running draws a ticket, so the wait always ends, however few groups the device holds at once.
Both counters wrap to zero at their last use, ready for the next run.

A launch that needs nothing from those just before it waits only for what they wait for. On Hopper, groups
have their weights fetched into the second-level cache before they wait.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate, starmap

COUNTER_BYTES = 256
"""Of the last argument, which starts as zeros. Each counter has a cache line."""
_WARP = 32

_MODULE = re.compile(
    r"\s*(?P<head>\.version .*\n\.target .*\n\.address_size 64\n)\s*(?:\.visible )?\.entry (?P<name>\w+)"
    r"\([^)]*\)\s*(?:\.(?:reqntid|minnctapersm) .*\s*)*\{(?P<body>[\s\S]*)\}\s*"
)
_LOCAL_ARRAY = re.compile(r"\.shared \.align (\d+) \.b8 ([\w$]+)\[(\d+)\];")
_BARRIER = re.compile(r"\b(bar|barrier)\.sync\s+0;")
# More functions, other ways to synchronise or to end, and anything else about the grid.
_UNCHAINABLE = re.compile(
    r"\.(entry|func|shared\s+\.)|\b(call|exit|atom|red|bar|barrier|mbarrier)\b"
    r"|%(ctaid\.[yz]|nctaid|envreg(?![03]\b)|gridid|n?cluster)"
)

_KERNEL = """//
// A chain of kernels
//
{head}
.entry chain(
{parameters}
)
.reqntid {group_size}, 1, 1
.minnctapersm {groups_per_unit}
{{
.shared .align {alignment} .b8 $memory[{local_bytes}];
.reg .pred %leads, %test;
.reg .b32 %item, %ticket, %group, %seen, %first, %end, %last, %offset, %bytes;
.reg .b64 %counters, %address, %wide;
ld.param.u64 %counters, [chain_param_{counters}];
mov.u32 %item, %tid.x;
setp.eq.u32 %leads, %item, 0;
selp.u32 %seen, 0, 0x7fffffff, %leads;
ld.param.u32 %last, {last_draw};
@%leads atom.relaxed.gpu.global.inc.u32 %ticket, [%counters], %last;
@%leads st.shared.u32 [$memory], %ticket;
bar.sync 0;
ld.shared.u32 %ticket, [$memory];
{links}
ret;
}}
\0"""
_LINK = """
$next{number}:
ld.param.u32 %end, {end};
setp.ge.u32 %test, %ticket, %end;
@%test bra.uni $after{number};
{load_first}
sub.u32 %group, %ticket, %first;
{prefetches}
{load_awaited}
$wait{number}:
setp.lt.u32 %test, %seen, %first;
@%test ld.acquire.gpu.global.u32 %seen, [%counters+128];
@%test bra $wait{number};
bar.sync 0;
{idlers}
{{
{body}
}}
$done{number}:
ld.param.u32 %last, {last_draw};
@%leads atom.relaxed.gpu.global.inc.u32 %ticket, [%counters], %last;
bar.sync 0;
ld.param.u32 %last, {last_ticket};
@%leads red.release.gpu.global.inc.u32 [%counters+128], %last;
@%leads st.shared.u32 [$memory], %ticket;
bar.sync 0;
ld.shared.u32 %ticket, [$memory];
bra.uni $next{number};
$after{number}:
"""
# Each item takes a piece. The groups' first items take the first pieces, so that all groups share the work.
_PREFETCH = """
sub.u32 %offset, %end, %first;
mad.lo.u32 %offset, %item, %offset, %group;
setp.lt.u32 %test, %offset, {pieces};
@!%test bra $fetched{label};
mul.lo.u32 %offset, %offset, {piece};
sub.u32 %bytes, {nbytes}, %offset;
min.u32 %bytes, %bytes, {piece};
ld.param.u64 %address, [chain_param_{argument}];
cvt.u64.u32 %wide, %offset;
add.u64 %address, %address, %wide;
cp.async.bulk.prefetch.L2.global [%address], %bytes;
$fetched{label}:
"""
_PIECE_BYTES, _PREFETCH_ALIGNMENT = 2**13, 16
_IDLERS = "setp.ge.u32 %test, %item, {group_size};\n@%test bra.uni $done{number};"


@dataclass(frozen=True)
class Code:
    """A kernel's instructions, with its local arrays laid out in the memory that a chain's links share."""

    head: str
    name: str
    body: str
    group_size: int
    local_bytes: int
    alignment: int


@dataclass(frozen=True)
class Link:
    code: Code
    arguments: tuple[int, ...]
    """Positions among the chain's arguments."""
    waits: bool = True
    prefetches: tuple[tuple[int, int], ...] = ()
    """Such positions, each with a number of bytes."""


def code_of(binary: bytes, group_size: int) -> Code | None:
    """None if the kernel must have a launch of its own."""
    text, _, _ = re.sub(r"//.*|\0", "", binary.decode(errors="replace")).partition(".metadata_section")
    arrays, text = _LOCAL_ARRAY.findall(text), _LOCAL_ARRAY.sub("", text)
    module = _MODULE.fullmatch(text)
    if not module or group_size % _WARP or _UNCHAINABLE.search(_BARRIER.sub("", module["body"])):
        return None
    body, end = module["body"], 0
    for alignment, name, nbytes in arrays:
        start = end + -end % int(alignment)
        body = re.sub(rf"(?<![\w$]){re.escape(name)}(?![\w$])", f"$memory+{start}", body)
        end = start + int(nbytes)
    # The chain's group may be the larger, and keeps the first barrier for itself.
    body = _BARRIER.sub(rf"\1.sync 1, {group_size};", body).replace("%ntid.x", str(group_size))
    body = re.sub(r"%envreg[03]\b", "0", body).replace("%ctaid.x", "%group")
    # These loads may assume that nothing changes their memory while the kernel runs.
    body = re.sub(r"\.nc\b", "", body).replace("ldu.", "ld.")
    alignment = max((int(alignment) for alignment, _, _ in arrays), default=1)
    return Code(module["head"], module["name"], body, group_size, end, alignment)


def tickets_for(link_groups: Iterable[int], most_groups: int) -> tuple[int, list[int]]:
    """The groups to launch, and the last argument but one: where links end, and where counters wrap."""
    ends = list(accumulate(link_groups))
    groups = max(1, min(ends[-1], most_groups))
    return groups, [*ends, max(ends[-1] - 1, 0), ends[-1] + groups - 1]


def chain_of(links: Sequence[Link], value_bytes: Sequence[int], groups_per_unit: int) -> str:
    """For groups of the largest size. `value_bytes` has each argument's size, or 0 for a pointer."""
    codes, tickets = [link.code for link in links], len(value_bytes)
    group_size = max(code.group_size for code in codes)
    *ends, last_ticket, last_draw = (f"[chain_param_{tickets}+{4 * at}]" for at in range(len(links) + 2))
    lasts = {"last_ticket": last_ticket, "last_draw": last_draw}

    def parameter(number: int, nbytes: int) -> str:
        kinds = {0: ".u64 .ptr .global .align 1 {}", 4: ".u32 {}"}
        return ".param " + kinds.get(nbytes, f".align 4 .b8 {{}}[{nbytes}]").format(f"chain_param_{number}")

    def load_first(number: int) -> str:
        return f"ld.param.u32 %first, {ends[number - 1]};" if number else "mov.u32 %first, 0;"

    def text_of(number: int, link: Link) -> str:
        own, awaited = link.code, max((at for at in range(number + 1) if links[at].waits), default=0)
        body = re.sub(
            rf"\b{own.name}_param_(\d+)",
            lambda found: f"chain_param_{link.arguments[int(found[1])]}",
            own.body,
        )
        return _LINK.format(
            number=number,
            load_first=load_first(number),
            prefetches="".join(_prefetch(number, *each) for each in link.prefetches if "sm_90" in own.head),
            load_awaited=load_first(awaited) * (awaited != number),
            end=ends[number],
            idlers=_IDLERS.format(group_size=own.group_size, number=number) * (own.group_size < group_size),
            body=re.sub(r"\bret(\.uni)?;", f"bra $done{number};", body),
            **lasts,
        )

    return _KERNEL.format(
        head=max((code.head for code in codes), key=len),  # sm_90a has all that sm_90 has.
        parameters=",\n".join(starmap(parameter, enumerate([*value_bytes, 4 * (len(links) + 2), 0]))),
        group_size=group_size,
        groups_per_unit=groups_per_unit,
        alignment=max(4, *(code.alignment for code in codes)),
        local_bytes=max(4, *(code.local_bytes for code in codes)),
        counters=tickets + 1,
        links="".join(text_of(number, link) for number, link in enumerate(links)),
        **lasts,
    )


def _prefetch(link: int, argument: int, nbytes: int) -> str:
    nbytes -= nbytes % _PREFETCH_ALIGNMENT
    pieces, label = -(-nbytes // _PIECE_BYTES), f"{link}_{argument}"
    return _PREFETCH.format(label=label, argument=argument, nbytes=nbytes, pieces=pieces, piece=_PIECE_BYTES)
