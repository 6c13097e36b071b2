/* A device's handle is its number plus one. Links are PCIe 4.0 x16, and 1.0 while idle. */
#include <stdio.h>
#include <string.h>

#include "mock.h"

enum { INVALID_ARGUMENT = 2, NOT_SUPPORTED = 3, NOT_FOUND = 6, TOO_SMALL = 7, NO_DRIVER = 9 };
enum { NVLINKS = 4, P2P_NOT_SUPPORTED = 5 };

typedef struct {
    char short_address[16];
    unsigned numbers[5];
    char address[32];
} PciInfo;

static int locate(PciInfo *info, const char *address) {
    return snprintf(info->address, sizeof info->address, "0000%.*s", ADDRESS_LENGTH, address), 0;
}

int nvmlInit_v2(void) { return is_faulty(__func__) ? NO_DRIVER : 0; }
int nvmlShutdown(void) { return 0; }
int nvmlSystemGetDriverVersion(char *text, int room) { return snprintf(text, room, "1.0"), 0; }
int nvmlDeviceGetCount_v2(int *count) { return *count = gpu_count(), 0; }
int nvmlDeviceGetHandleByIndex_v2(int gpu, long *handle) { return *handle = gpu + 1, 0; }
int nvmlDeviceGetPciInfo_v3(long handle, PciInfo *to) { return locate(to, gpu_address(handle - 1)); }
int nvmlDeviceGetMaxPcieLinkGeneration(long handle, int *most) { return *most = 4, !handle; }
int nvmlDeviceGetMaxPcieLinkWidth(long handle, int *most) { return *most = 16, !handle; }

int nvmlDeviceGetHandleByPciBusId_v2(const char *address, long *handle) {
    for (int gpu = 0; gpu < gpu_count(); gpu++)
        if (!strncmp(address, gpu_address(gpu), ADDRESS_LENGTH)) return *handle = gpu + 1, 0;
    return NOT_FOUND;
}

int nvmlDeviceGetUUID(long handle, char *text, int room) {
    return snprintf(text, room, "GPU-00000000-0000-0000-0000-%012lx", handle - 1), 0;
}

int nvmlDeviceGetComputeRunningProcesses_v3(long handle, int *count) {
    return handle == 1 && has_trait("busy") ? (*count = 2, TOO_SMALL) : 0;
}

int nvmlDeviceGetCurrPcieLinkGeneration(long handle, int *generation) {
    return *generation = !is_copying[handle - 1] ? 1 : has_trait("stuck") ? 3 : 4, 0;
}

int nvmlDeviceGetCurrPcieLinkWidth(long handle, int *lanes) {
    return *lanes = 16, !handle;
}

/* "nvlink-bridge" joins GPUs 0 and 1, "nvlink-switch" all, and "nvlink-hidden" none that is seen. */
int nvmlDeviceGetNvLinkState(long handle, int link, int *is_active) {
    *is_active = handle <= 2 || !has_trait("nvlink-bridge");
    return !has_trait("nvlink") ? NOT_SUPPORTED : link < NVLINKS ? 0 : INVALID_ARGUMENT;
}

int nvmlDeviceGetNvLinkRemotePciInfo_v2(long handle, int link, PciInfo *end) {
    (void)link;
    return locate(end, has_trait("nvlink-bridge") ? gpu_address(2 - handle) : "0000:EE:00.0");
}

int nvmlDeviceGetP2PStatus(long from, long to, int capability, int *status) {
    (void)capability;
    return *status = has_trait("nvlink-switch") ? 0 : P2P_NOT_SUPPORTED, from == to;
}
