/* A GPU library that pinwatch does not hook, as OptiX is. It is built without lines. */
#include <stddef.h>

/* Writes all of `scratch` between two calls of the driver. Returns whether either failed. */
int accel_build(void *device, char *scratch, size_t length);
