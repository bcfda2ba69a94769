/* Orders work across streams, by what each has done to each resource. */
#include "gpu.h"

/* A queue's last work on a resource, and its last write to it, which may be 0 for none. */
struct Use {
    Queue *queue;
    uint64_t used, written;
    Use *next;
};

/* A HIP event goes on reading the stream that it was recorded on. So for a stream that another
 * library may destroy, one of opc's own waits for it, and the event is recorded there. */
static int relay(Queue *queue, opc_event event) {
    Context *context = queue->context;
    uint64_t hash = (uintptr_t)queue->stream * UINT64_C(0x9E3779B97F4A7C15);
    opc_stream *own = &context->relays[(hash >> 32) % RELAYS];
    if (!*own && CALL(context, create_stream, own, OPC_STREAM_NON_BLOCKING) < 0) return -1;
    return CALL(context, wait, *own, event, 0) < 0 ? -1 : CALL(context, record, event, *own);
}

int record_progress(Queue *queue) {
    Context *context = queue->context;
    opc_event *event = &queue->handles->event;
    if (queue->recorded == queue->issued) return 0;
    if (!*event && CALL(context, create_event, event, OPC_EVENT_DISABLE_TIMING) < 0) return -1;
    if (CALL(context, record, *event, queue->stream) < 0) return -1;
    bool is_hip = context->driver->calls.vendor == OPC_VENDOR_HIP;
    if (queue->is_transient && is_hip && relay(queue, *event) < 0) return -1;
    queue->recorded = queue->issued;
    return 0;
}

static int has_finished(Queue *queue, uint64_t count) {
    if (queue->finished >= count) return 1;
    if (queue->recorded < count && record_progress(queue) < 0) return -1;
    opc_status status = STATUS_OF(queue->context, query, queue->handles->event);
    if (OPC_RESULT_OF(status) == OPC_NOT_READY) return 0;
    if (status) return raise_status(queue->context->driver, status);
    queue->finished = queue->recorded;
    return 1;
}

int finish_queue(Queue *queue) {
    uint64_t count = queue->issued;
    if (CALL_SLOWLY(queue->context, finish_stream, queue->stream) < 0) return -1;
    queue->finished = Py_MAX(queue->finished, count);
    return 0;
}

static int wait_for(Queue *queue, Queue *other, uint64_t count) {
    int is_done = has_finished(other, count);
    if (is_done) return Py_MIN(is_done, 0);
    return CALL(queue->context, wait, queue->stream, other->handles->event, 0);
}

static void drop(Use **link) {
    Use *use = *link;
    *link = use->next;
    Py_DECREF(use->queue);
    PyMem_Free(use);
}

/* Weights may meet any number of streams in their life. */
static int drop_finished(Resource *resource) {
    for (Use **link = &resource->uses; *link;) {
        int is_done = has_finished((*link)->queue, (*link)->used);
        if (is_done < 0) return -1;
        if (is_done) drop(link);
        else link = &(*link)->next;
    }
    return 0;
}

int order_use(Queue *queue, Resource *resource, Access access) {
    bool is_new = true;
    for (Use *use = resource->uses; use; use = use->next) {
        uint64_t count = access == WRITE ? use->used : use->written;
        if (use->queue == queue) is_new = false;
        else if (wait_for(queue, use->queue, count) < 0) return -1;
    }
    if (is_new && access == READ && drop_finished(resource) < 0) return -1;
    /* For a write too, which may leave a part as it is. */
    return merge_faults(&queue->unchecked, resource->faults);
}

void note_use(Queue *queue, Resource *resource, Access access) {
    Use *own = NULL;
    for (Use **link = &resource->uses; *link;) {
        if ((*link)->queue == queue) own = *link;
        if (*link != own && access == WRITE) drop(link);
        else link = &(*link)->next;
    }
    if (access == WRITE) assign_faults(&resource->faults, queue->unchecked);
    if (!own) {
        if (!(own = PyMem_Malloc(sizeof *own))) { /* Work that is over needs no record. */
            STATUS_OF(queue->context, finish_stream, queue->stream);
            return;
        }
        *own = (Use){(Queue *)Py_NewRef(queue), .next = resource->uses};
        resource->uses = own;
    }
    own->used = queue->issued;
    if (access == WRITE) own->written = queue->issued;
}

int is_idle(const Resource *resource, const Queue *besides) {
    for (const Use *use = resource->uses; use; use = use->next) {
        int is_done = use->queue == besides ? 1 : has_finished(use->queue, use->used);
        if (is_done <= 0) return is_done;
    }
    return 1;
}

/* No other thread may know of the resource. */
int wait_until_idle(Resource *resource) {
    for (const Use *use = resource->uses; use; use = use->next) {
        Queue *queue = use->queue;
        int is_done = has_finished(queue, use->used);
        if (is_done < 0) return -1;
        if (is_done) continue;
        uint64_t count = queue->recorded;
        if (CALL_SLOWLY(queue->context, finish_event, queue->handles->event) < 0) return -1;
        queue->finished = Py_MAX(queue->finished, count);
    }
    return 0;
}

void forget_uses(Resource *resource) {
    while (resource->uses) drop(&resource->uses);
    assign_faults(&resource->faults, NULL);
}
