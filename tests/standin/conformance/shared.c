/* Device memory that one process shares with another by an IPC handle. */
#include "conformance.h"
#include <sys/socket.h>
#include <sys/wait.h>

#define LENGTH (64 * MIB)

static int channel;
static CUipcMemHandle handle;

/* The two processes take turns, and the handle goes along. */
static void await_turn(void)
{
    if (read(channel, &handle, sizeof handle) != sizeof handle)
        exit(1);
}

static void end_turn(void)
{
    if (write(channel, &handle, sizeof handle) != sizeof handle)
        exit(1);
}

static void take_turns(void)
{
    end_turn();
    await_turn();
}

static CUdeviceptr export_new_block(int byte)
{
    CUdeviceptr block;
    MUST(cuMemAlloc(&block, LENGTH));
    MUST(cuMemsetD8(block, byte, LENGTH));
    MUST(cuCtxSynchronize());
    MUST(cuIpcGetMemHandle(&handle, block));
    return block;
}

static const char *compared_to_handle(CUipcMemHandle other)
{
    return memcmp(&other, &handle, sizeof handle) ? "other handle" : "same handle";
}

static CUresult open_handle(CUdeviceptr *mapping, CUipcMemHandle opened)
{
    return cuIpcOpenMemHandle(mapping, opened, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
}

static void owner(void)
{
    CUipcMemHandle other;
    CUdeviceptr address;
    fact("IPC export pinned memory", "%d", cuIpcGetMemHandle(&other, (CUdeviceptr)pinned(MIB)));
    MUST(cuMemAllocManaged(&address, MIB, CU_MEM_ATTACH_GLOBAL));
    fact("IPC export managed memory", "%d", cuIpcGetMemHandle(&other, address));
    MUST(cuMemAllocAsync(&address, MIB, NULL));
    fact("IPC export stream-ordered memory", "%d", cuIpcGetMemHandle(&other, address));
    CUdeviceptr block = export_new_block(OLD);
    MUST(cuIpcGetMemHandle(&other, block + MIB));
    fact("IPC export an inner address", "%s", compared_to_handle(other));
    fact("IPC open in the owner", "%d", open_handle(&address, handle));
    take_turns();

    fact("IPC the owner reads the peer's byte", "%d", device_byte(block + 1));
    fact("IPC free while the peer has it open", "%d", cuMemFree(block));
    CUdeviceptr next = export_new_block(NEW);
    fact("IPC export again", "%s, %s", sameness((void *)block, (void *)next),
         compared_to_handle(other));
    take_turns();
    MUST(cuMemFree(next));
    take_turns();
}

static size_t free_memory(void)
{
    size_t available, total;
    MUST(cuMemGetInfo(&available, &total));
    return available;
}

static void peer(void)
{
    await_turn();
    CUipcMemHandle old_handle = handle;
    CUdeviceptr old, again, fresh;
    MUST(open_handle(&old, handle));
    fact("IPC mapping", "byte %d; %s", device_byte(old), state_of((void *)old));
    MUST(open_handle(&again, handle));
    fact("IPC open twice", "%s", sameness((void *)old, (void *)again));
    MUST(cuIpcCloseMemHandle(again));
    fact("IPC byte after one of two closes", "%d", device_byte(old));
    fact("IPC memset past the end", "%d", cuMemsetD8(old + 1, NEW, LENGTH));
    MUST(cuMemsetD8(old + 1, FROM_DEVICE, 1));
    MUST(cuCtxSynchronize());
    take_turns();

    fact("IPC byte of a block that its owner freed", "%d", device_byte(old));
    CUresult result = open_handle(&fresh, handle);
    fact("IPC open the new handle beside the old", "%d; byte %d", result,
         result ? 0 : device_byte(fresh));
    if (!result)
        MUST(cuIpcCloseMemHandle(fresh));
    take_turns();

    size_t before = free_memory();
    EFFECT("IPC close", cuIpcCloseMemHandle(old), (void *)old);
    fact("IPC the close gives the memory back", "%d", free_memory() >= before + LENGTH);
    fact("IPC close twice", "%d", cuIpcCloseMemHandle(old));
    fact("IPC open the handle of a freed block", "%d", open_handle(&old, old_handle));
    end_turn();
}

void shared_memory(void)
{
    int ends[2], status;
    if (socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends))
        exit(1);
    bool is_owner = fork() != 0;
    channel = ends[is_owner];
    close(ends[!is_owner]);
    start_driver();
    is_owner ? owner() : peer();
    if (is_owner && (wait(&status) < 0 || status))
        exit(1);
}
