"""For each CUDA rule: its cases, the damage that each does, and the finding that it should get."""

from harness.cuda_cases import (
    ALREADY_REGISTERED,
    LEAKED,
    OK,
    REFUSED,
    WRONG,
    Case,
    Program,
    correct,
    faulty,
    verified,
)

CRASH, CRASH_IN_SEND, CRASH_IN_RECV = "CRASH", "CRASH in MPI_Send", "CRASH in MPI_Recv"

_PINNED = {"allocation": "allocate-pinned", "release": "free-pinned"}
_DEVICE = {"allocation": "allocate-device", "release": "free-device"}
_SHARED = {"allocation": "allocate", "export": "export", "mapping": "open", "release": "free"}

STALE_IPC_HANDLE = Program(
    "stale_ipc_handle",
    "stale-ipc-handle",
    [
        faulty("read-old-mapping", WRONG, **_SHARED, use="read"),
        faulty("write-old-mapping", WRONG, **_SHARED, use="write"),
        faulty("kernel-on-old-mapping", WRONG, "likely", **_SHARED, use="launch"),
        faulty(
            "library-keeps-mapping",
            WRONG,
            **{**_SHARED, "export": "send", "mapping": "receive"},
            use="receive",
        ),
        *correct("read-new-mapping", "write-new-mapping", "kernel-on-new-mapping"),
        *correct("library-checks-handle"),
    ],
)

RETAINED_BY_PEER = Program(
    "retained_by_peer",
    "retained-by-peer",
    [
        faulty("never-closed", LEAKED, "latent", **_SHARED),
        *correct("closed-first", "closed-late"),
    ],
)

MEMORY_KIND_CHANGED = Program(
    "memory_kind_changed",
    "memory-kind-changed",
    [
        faulty(
            "to-device-unheard",
            CRASH_IN_SEND,
            "likely",
            allocation="allocate-host",
            first_use="first-as-host",
            release="free-host",
            reallocation="allocate-device",
            use="then-as-device",
        ),
        faulty(
            "to-host-unheard",
            CRASH_IN_SEND,
            "likely",
            allocation="allocate-device",
            first_use="first-as-device",
            release="free-device",
            reallocation="allocate-host",
            use="then-as-host",
        ),
        *correct("to-device-checked", "to-host-checked"),
    ],
)

LIBRARY_REGISTRATION = Program(
    "library_registration",
    "stale-cuda-registration",
    [
        faulty(
            "library-keeps-it",
            ALREADY_REGISTERED,
            registration="send",
            release="free",
            use="register",
        ),
        *correct("library-ends-it"),
    ],
)

WRONG_RELEASE = Program(
    "wrong_release",
    "wrong-release",
    [
        faulty("pinned-by-heap-free", CRASH, allocation="allocate-pinned", release="free"),
        faulty("pinned-by-cuda-free", LEAKED, allocation="allocate-pinned", release="cuda-free"),
        faulty(
            "pinned-by-inner-address", LEAKED, allocation="allocate-pinned", release="free-host"
        ),
        faulty("device-by-free-host", LEAKED, allocation="allocate-device", release="free-host"),
        faulty("device-by-heap-free", CRASH, **_DEVICE),
        faulty("managed-by-free-host", LEAKED, allocation="allocate-managed", release="free-host"),
        faulty("registered-by-free-host", LEAKED, registration="register", release="free-host"),
        *correct("each-by-its-own", "probing-release", "null-pointers"),
    ],
)

USE_AFTER_RELEASE = Program(
    "use_after_release",
    "use-after-release",
    [
        faulty("pinned-send", CRASH_IN_SEND, **_PINNED, use="send"),
        faulty("pinned-receive", CRASH_IN_RECV, **_PINNED, use="receive"),
        faulty("pinned-upload", CRASH, **_PINNED, use="upload"),
        faulty("small-pinned-send", OK, **_PINNED, use="send"),
        faulty("device-send", CRASH_IN_SEND, **_DEVICE, use="send"),
        faulty("device-copy", REFUSED, **_DEVICE, use="copy"),
        faulty("device-memset", REFUSED, **_DEVICE, use="memset"),
        faulty("device-kernel", OK, "likely", **_DEVICE, use="launch"),
        faulty(
            "managed-send",
            CRASH_IN_SEND,
            allocation="allocate-managed",
            release="free-managed",
            use="send",
        ),
        faulty(
            "stream-ordered-memset",
            REFUSED,
            allocation="allocate-async",
            release="free-async",
            use="memset",
        ),
        faulty("unmapped-memset", REFUSED, allocation="map", release="unmap", use="memset"),
        *correct("pinned-allocated-again", "device-allocated-again", "handle-released-first"),
    ],
)

OUT_OF_BOUNDS = Program(
    "out_of_bounds",
    "out-of-bounds",
    [
        faulty("pinned-receive", WRONG, allocation="allocate-pinned", use="receive"),
        faulty("pinned-send", CRASH_IN_SEND, allocation="allocate-pinned", use="send"),
        faulty("pinned-download", REFUSED, allocation="allocate-pinned", use="download"),
        faulty("device-send", CRASH_IN_SEND, allocation="allocate-device", use="send"),
        faulty("device-copy", REFUSED, allocation="allocate-device", use="copy"),
        faulty("device-memset", REFUSED, allocation="allocate-device", use="memset"),
        faulty("pitched-memset", REFUSED, allocation="allocate-pitched", use="memset-rows"),
        *correct("messages-to-the-end", "copies-to-the-end"),
    ],
)


def _sent_early(name: str, queued: str = "download", level: str = "confirmed") -> Case:
    return faulty(name, WRONG, level, transfer=queued, use="send")


UNSYNCHRONIZED_GPU_WORK = Program(
    "unsynchronized_gpu_work",
    "unsynchronized-gpu-work",
    [
        _sent_early("download"),
        _sent_early("device-copy", "device-copy"),
        _sent_early("pinned-memset", "memset"),
        _sent_early("device-memset", "device-memset"),
        _sent_early("packing-kernel", "pack", "latent"),
        faulty("upload", WRONG, transfer="upload", use="receive"),
        _sent_early("other-stream-waited"),
        _sent_early("blocking-copy-elsewhere"),
        _sent_early("event-recorded-early"),
        _sent_early("query-not-ready"),
        _sent_early("other-context-waited"),
        _sent_early("graph-launched", "graph-launch"),
        *correct("download-waited", "device-copy-waited", "pinned-memset-waited"),
        *correct("device-memset-waited", "packing-kernel-waited", "upload-waited", "graph-waited"),
    ],
)

PER_THREAD_STREAM = Program(
    "per_thread_stream",
    "unsynchronized-gpu-work",
    [
        _sent_early("blocking-copy"),
        _sent_early("other-thread-queued"),
        *correct("own-stream-waited", "own-blocking-copy", "legacy-stream-waited"),
        *correct("other-thread-waited"),
    ],
)

LATE_COPY = Program(
    "late_copy",
    "unsynchronized-gpu-work",
    [_sent_early("second-line", "second-line"), *correct("second-line-waited")],
)

HIDDEN_BY_NEIGHBOUR = Program(
    "hidden_by_neighbour",
    "unsynchronized-gpu-work",
    [
        *map(_sent_early, ["small-download-after", "small-upload-after", "many-downloads-after"]),
        *map(_sent_early, ["managed-argument-before", "host-function-before"]),
        _sent_early("host-function-after"),
        *correct("flag-polled"),
    ],
)

STREAM_OVERLAP = Program(
    "stream_overlap",
    "overlapping-buffers",
    [
        faulty("memset-over-download", WRONG, transfer="download", use="memset"),
        verified(faulty("memset-over-kernel", WRONG, "likely", transfer="pack", use="memset")),
        verified(faulty("kernel-over-download", WRONG, transfer="download", use="fill")),
        verified(faulty("kernel-over-kernel", WRONG, "likely", transfer="pack", use="fill")),
        verified(
            faulty("piece-of-a-pool", WRONG, "likely", transfer="read-piece", use="fill-piece")
        ),
        *correct("memset-after-download", "memset-after-kernel", "kernel-after-download"),
        *correct("kernel-after-kernel", "piece-in-order", "both-read", "halves-of-a-block"),
    ],
)

STREAM_FREE = Program(
    "stream_free",
    "freed-in-flight",
    [
        faulty("under-download", WRONG, allocation="allocate", transfer="download", release="free"),
        verified(faulty("under-kernel", WRONG, "likely", transfer="pack", release="free")),
        *correct("after-download", "after-kernel"),
    ],
)

STALE_KERNEL_ARGUMENT = Program(
    "stale_kernel_argument",
    "stale-cuda-registration",
    [
        faulty(
            "old-registration",
            WRONG,
            "likely",
            registration="register",
            release="unmap",
            use="fill",
        ),
        *correct("new-registration"),
    ],
)

SYNCHRONIZED = Program(
    "synchronized",
    "unsynchronized-gpu-work",
    [
        *correct("device-waited", "event-waited", "event-joins-streams", "event-queried"),
        *correct("stream-queried", "legacy-stream-waited", "blocking-copy-waits"),
        *correct("device-free-waits", "pinned-free-waits", "host-function-signals"),
        *correct("pageable-download", "upload-and-send", "download-beside-message"),
        *correct("stream-ordered-free", "capture-runs-nothing", "kernel-overlaps-exchange"),
        *correct("block-syncs-memops", "context-syncs-memops"),
    ],
)

MODIFIED_IN_FLIGHT = Program(
    "modified_in_flight",
    "modified-in-flight",
    [
        verified(faulty("refilled", WRONG, transfer="upload", completion="upload")),
        verified(faulty("pool-reuses-early", WRONG, transfer="upload", completion="upload")),
        *correct("refilled-after-wait", "pool-tracks-use", "pageable-refilled"),
        *correct("overwritten-in-stream"),
    ],
)


def _freed(name: str, kind: str, request: str, outcome: str = WRONG) -> Case:
    return faulty(
        name, outcome, allocation=f"allocate-{kind}", transfer=request, release=f"free-{kind}"
    )


FREED_IN_FLIGHT = Program(
    "freed_in_flight",
    "freed-in-flight",
    [
        _freed("pinned-send", "pinned", "send"),
        _freed("pinned-receive", "pinned", "receive"),
        # Whichever call first makes progress.
        _freed("pinned-receive-unmapped", "pinned", "small-receive", "CRASH in MPI_*"),
        _freed("device-send", "device", "send"),
        _freed("device-receive", "device", "receive"),
        *correct("pinned-waited", "device-waited", "freed-under-copy"),
    ],
)

PINNED_GROWTH = Program(
    "pinned_growth",
    "pinned-growth",
    [
        faulty("blocks", LEAKED, "latent", allocation="allocate"),
        faulty("few-large-blocks", LEAKED, "latent", allocation="allocate-frame"),
        faulty("registrations", LEAKED, "latent", registration="register"),
        faulty("events", LEAKED, "latent", creation="event"),
        faulty("streams", LEAKED, "latent", creation="stream"),
        *correct("blocks-freed", "registrations-ended", "events-destroyed", "streams-destroyed"),
        *correct("pool-levels-off", "freed-at-exit"),
    ],
)

PROGRAMS = [value for value in list(globals().values()) if isinstance(value, Program)]

DEVICE_MESSAGES = Program("device_messages", "stale-ipc-handle", [])
"""Not among the PROGRAMS, since its outcomes depend on the MPI library."""
