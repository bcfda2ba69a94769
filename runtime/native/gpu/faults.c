/* The words in which kernels report a bad index, and the check that looks at them. */
#include "gpu.h"

/* A set of words, as a list that never changes, so that queues and resources can share it. */
struct Faults {
    size_t references;
    Buffer *word;
    Faults *rest;
};

void assign_faults(Faults **faults, Faults *others) {
    Faults *old = *faults;
    if ((*faults = others)) others->references++;
    while (old && !--old->references) {
        Faults *rest = old->rest;
        Py_DECREF(old->word);
        PyMem_Free(old);
        old = rest;
    }
}

static int prepend(Faults **faults, Buffer *word) {
    Faults *head = PyMem_Malloc(sizeof *head);
    if (!head) return PyErr_NoMemory(), -1;
    *head = (Faults){1, (Buffer *)Py_NewRef(word), *faults};
    *faults = head;
    return 0;
}

int add_fault_word(Faults **faults, Buffer *word) {
    for (const Faults *each = *faults; each; each = each->rest) {
        if (each->word == word) return 0;
    }
    return prepend(faults, word);
}

int merge_faults(Faults **faults, Faults *others) {
    static uint64_t mark;
    if (!others || others == *faults) return 0;
    if (!*faults) return assign_faults(faults, others), 0;
    mark++;
    for (const Faults *each = *faults; each; each = each->rest) each->word->mark = mark;
    for (; others; others = others->rest) {
        if (others->word->mark != mark && prepend(faults, others->word) < 0) return -1;
    }
    return 0;
}

static int clear(Queue *queue, Buffer *word) {
    return CALL(queue->context, fill, word->block->address, 0, sizeof(int), queue->stream);
}

Buffer *new_fault_word(Queue *queue) {
    Buffer *word = take_memory(queue, sizeof(int), NULL);
    if (!word) return NULL;
    if (clear(queue, word) < 0) Py_CLEAR(word);
    return word;
}

/* It needs no record of its uses, which would keep its queue alive: what a kernel writes holds
 * the word, and the kernel's module holds the queue. */
Buffer *shared_fault_word(Queue *queue) {
    if (queue->fault_word) return queue->fault_word;
    Buffer *word = new_fault_word(queue);
    if (!word) return NULL;
    if (queue->fault_word) { /* Another thread has made one meanwhile. */
        queue->issued++;
        note_use(queue, uses_of(word), WRITE);
        Py_DECREF(word);
        return queue->fault_word;
    }
    forget_uses(uses_of(word));
    return queue->fault_word = word;
}

static int download(Queue *queue, const Faults *words, int *values) {
    int status = 0;
    for (; words && status == 0; words = words->rest) {
        char *word = words->word->block->address;
        status = CALL_SLOWLY(queue->context, download, values++, word, sizeof(int), queue->stream);
    }
    return status;
}

static int check(Queue *queue, const Faults *words, int *values) {
    int status = download(queue, words, values);
    /* Even after a failure, since a copy may be under way. */
    if (finish_queue(queue) < 0 || status < 0) return -1;
    bool has_fault = false;
    for (; words; words = words->rest) {
        if (!*values++) continue;
        if (clear(queue, words->word) < 0) return -1;
        has_fault = true;
    }
    if (!has_fault) return 0;
    return finish_queue(queue) < 0 ? -1 : raise_from_python("raise_bad_index", NULL, NULL);
}

int check_faults(Queue *queue) {
    size_t count = 0;
    for (const Faults *each = queue->unchecked; each; each = each->rest) count++;
    int *values = PyMem_Calloc(count, sizeof *values);
    if (!values) return PyErr_NoMemory(), -1;
    Faults *words = queue->unchecked;
    queue->unchecked = NULL;
    int status = check(queue, words, values);
    assign_faults(&words, NULL);
    PyMem_Free(values);
    return status;
}
