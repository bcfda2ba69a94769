/* A bounded pool of large buffers. Fresh memory costs a page fault for each page, which takes
 * longer than most kernels. Calls must not overlap; the extension makes them under the GIL. */
#ifndef OPC_BUFFERS_H
#define OPC_BUFFERS_H

#include <stddef.h>

enum { OPC_PAGE = 4096 };

typedef struct opc_buffer {
    char *data; /* Aligned to a page. */
    size_t bytes;
    struct opc_buffer *newer, *older;
} opc_buffer;

/* At least `bytes`, or NULL if there is no memory. */
opc_buffer *opc_buffer_take(size_t bytes);
void opc_buffer_give_back(opc_buffer *buffer);

void opc_empty_pool(void);
size_t opc_pooled_bytes(void);
size_t opc_pool_limit(void); /* A sixteenth of the machine's memory, and at most 1 GiB. */

#endif
