/* Queued work. It runs as late as it may: when a wait needs it, and then nothing else does. */
#include "work.h"
#include <stdlib.h>

enum { CAPACITY = 1024 };

static struct item {
    ticket own;
    ticket after[3];
    CUcontext context;
    bool legacy, blocking; /* the kind of its stream */
    bool needed, polled;
    struct work work;
} queue[CAPACITY];
static size_t queued;

static __thread struct CUstream_st per_thread;
__thread CUstream default_stream = CU_STREAM_LEGACY;

/* Each context has its own, which waits only for that context's streams. */
static CUstream legacy_of(CUcontext context)
{
    if (!context->legacy && !(context->legacy = calloc(1, sizeof *context->legacy)))
        abort();
    context->legacy->context = context;
    return context->legacy;
}

static bool is_legacy(CUstream stream)
{
    return stream == legacy_of(stream->context);
}

CUstream stream_named(CUstream handle)
{
    handle = handle ?: default_stream;
    per_thread.context = current_context();
    return handle == CU_STREAM_LEGACY       ? legacy_of(current_context())
           : handle == CU_STREAM_PER_THREAD ? &per_thread
                                            : handle;
}

static int compare_ticket(const void *work, const void *item)
{
    ticket wanted = *(const ticket *)work, own = ((const struct item *)item)->own;
    return (wanted > own) - (wanted < own);
}

static struct item *item_of(ticket work)
{
    return bsearch(&work, queue, queued, sizeof *queue, compare_ticket);
}

bool is_pending(ticket work)
{
    return item_of(work);
}

static void need(ticket work)
{
    struct item *item = item_of(work);
    if (item)
        item->needed = true;
}

static void run_needed(void)
{
    size_t kept = 0;
    for (size_t i = 0; i < queued; i++)
        if (!queue[i].needed)
            queue[kept++] = queue[i];
        else if (queue[i].work.run)
            queue[i].work.run(&queue[i].work);
    queued = kept;
}

void finish_work(ticket work)
{
    need(work);
    for (size_t i = queued; i-- > 0;) {
        struct item *item = &queue[i];
        for (size_t j = 0; item->needed && item->legacy && j < i; j++)
            queue[j].needed |= queue[j].blocking && queue[j].context == item->context;
        for (size_t j = 0; item->needed && j < sizeof item->after / sizeof *item->after; j++)
            need(item->after[j]);
    }
    run_needed();
}

void finish_all_work(void)
{
    for (size_t i = 0; i < queued; i++)
        queue[i].needed = true;
    run_needed();
}

void finish_context(CUcontext context)
{
    for (size_t i = 0; i < queued; i++)
        queue[i].needed = queue[i].context == context;
    finish_work(NO_WORK);
}

/* Work is not ready when first asked about and has ended by the next time, so that polling ends. */
CUresult poll_work(ticket work)
{
    struct item *item = item_of(work);
    if (item && !item->polled) {
        item->polled = true;
        return CUDA_ERROR_NOT_READY;
    }
    finish_work(work);
    return CUDA_SUCCESS;
}

static ticket last_blocking_work(CUcontext context)
{
    size_t i = queued;
    while (i > 0 && !(queue[i - 1].blocking && queue[i - 1].context == context))
        i--;
    return i ? queue[i - 1].own : NO_WORK;
}

/* Could new work in this stream start at once? */
bool stream_is_ready(CUstream handle)
{
    CUstream stream = stream_named(handle);
    if (is_legacy(stream))
        return last_blocking_work(stream->context) == NO_WORK;
    return !is_pending(stream->last) &&
           (stream->non_blocking || !is_pending(legacy_of(stream->context)->last));
}

static ticket append(CUstream handle, const struct work *work, ticket awaited)
{
    static ticket last_ticket;
    CUstream stream = stream_named(handle), legacy = legacy_of(stream->context);
    if (queued == CAPACITY)
        finish_work(queue[0].own);
    queue[queued++] = (struct item){
        .own = ++last_ticket,
        .after = {stream->last, stream->non_blocking ? NO_WORK : legacy->last, awaited},
        .context = stream->context,
        .legacy = stream == legacy,
        .blocking = !stream->non_blocking,
        .work = *work,
    };
    return stream->last = last_ticket;
}

ticket queue_work(CUstream stream, const struct work *work)
{
    ticket own = append(stream, work, NO_WORK);
    if (work->function)
        finish_unprompted(own);
    return own;
}

/* Orders the rest of the stream after `awaited`. The marker ends with all that comes before it. */
ticket queue_marker(CUstream stream, ticket awaited)
{
    if (stream_is_ready(stream) && !is_pending(awaited))
        return NO_WORK;
    return append(stream, &(struct work){0}, awaited);
}

/* What a wait for the stream waits for. That of the legacy stream covers every blocking one, but
 * not the other way round. */
ticket end_of_stream(CUstream handle)
{
    CUstream stream = stream_named(handle);
    if (is_legacy(stream) && last_blocking_work(stream->context) > stream->last)
        return queue_marker(handle, NO_WORK);
    return stream->last;
}
