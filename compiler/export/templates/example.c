/* Calls @name@ once, on zeros. */
@includes@#include <stdio.h>
#include <stdlib.h>

#include "@name@.h"

static void require(int status) {
    if (status == OPC_OK) return;
    fprintf(stderr, "error %d: %s\n", status, @name@_last_error());
    exit(EXIT_FAILURE);
}

@allocator@

/* Gives a tensor memory, whatever its strides. */
static void provide(opc_tensor *tensor) {
    int64_t elements = 1, before = 0;
    for (int axis = 0; axis < tensor->ndim; axis++) {
        int64_t steps = tensor->shape[axis] > 0 ? tensor->shape[axis] - 1 : 0;
        int64_t reach = steps * (tensor->strides ? tensor->strides[axis] : elements);
        elements += llabs(reach);
        before += reach < 0 ? -reach : 0;
    }
    tensor->data = allocate(elements * tensor->dtype.lanes * tensor->dtype.bits / 8);
    tensor->byte_offset = before * tensor->dtype.lanes * tensor->dtype.bits / 8;
}

int main(void) {
    opc_tensor tensors[] = {
@tensors@
    };
    require(@name@_load());
@output_shapes@
    for (int k = 0; k < @count@; k++) provide(&tensors[k]);

    size_t bytes;
@workspace_size@
    void *workspace = bytes ? allocate(bytes) : NULL;
@run@
    require(@name@_check(NULL));
    printf("@name@ ran, with %zu bytes of workspace\n", bytes);

    release(workspace);
    for (int k = 0; k < @count@; k++) release(tensors[k].data);
    require(@name@_unload());
    return 0;
}
