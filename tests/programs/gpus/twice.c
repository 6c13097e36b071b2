/* Stands before the real driver and shows its first GPU twice, with a context for each. The code
 * that measures pairs then meets the real driver's rules, though it crosses no link. */
int cuCtxCreate_v2(void **context, unsigned flags, int device);

int cuDeviceGetCount(int *count) { return *count = 2, 0; }
int cuDeviceGet(int *device) { return *device = 0, 0; }

int cuDevicePrimaryCtxRetain(void **context, int device) {
    return cuCtxCreate_v2(context, 0, device);
}
