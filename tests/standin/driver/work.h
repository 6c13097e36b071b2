/* Work for the device, and the streams that order it. */
#ifndef STANDIN_WORK_H
#define STANDIN_WORK_H

#include "driver.h"

/* Memory as the device reaches it. It is resolved when the work is issued. */
struct side {
    char *storage;
    size_t pitch;
    int pin; /* to go through instead of the present pages */
};

struct work {
    void (*run)(const struct work *work); /* null in a marker, which only orders other work */
    struct side to, from;
    size_t width, height;
    unsigned pattern; /* of a memset or a fill, four bytes that repeat */
    CUhostFn function;
    void *data;
};

#define REPEATED(byte) ((unsigned char)(byte) * 0x01010101u)

/* Names a queued piece of work. Later work has a higher ticket. */
typedef unsigned long ticket;
enum { NO_WORK = 0 };

struct CUstream_st {
    CUcontext context;
    bool non_blocking;
    ticket last;
    unsigned long capture; /* see graph.c */
};

/* queue.c */

/* What a null stream means in the present call. */
extern __thread CUstream default_stream;

CUstream stream_named(CUstream handle);
ticket queue_work(CUstream stream, const struct work *work);
ticket queue_marker(CUstream stream, ticket awaited);
ticket end_of_stream(CUstream stream);
bool stream_is_ready(CUstream stream);
bool is_pending(ticket work);
void finish_work(ticket work);
void finish_context(CUcontext context);
CUresult poll_work(ticket work);

/* graph.c */

enum timing { NOW, LATER };

CUgraph capture_of(CUstream stream);
CUresult refuse_in_capture(CUstream stream);
CUresult issue(CUstream stream, const struct work *work, enum timing timing);

/* copy.c, memset.c, kernel.c, host_function.c */

bool find_side(struct side *side, struct block **block, CUdeviceptr start, size_t pitch,
               const struct work *work);
bool describe_launch(struct work *work, const CUDA_KERNEL_NODE_PARAMS *launch);
void run_memset(const struct work *work);
void finish_unprompted(ticket work);

#endif
