/* Calls the library `timed` in a loop. TENSORS is tensors[0], tensors[1] and so on. */
#include "timed.h"

size_t workspace_size(const opc_tensor *const *tensors) {
    size_t bytes = 0;
    timed_workspace_size(TENSORS, &bytes);
    return bytes;
}

int repeat(int calls, const opc_tensor *const *tensors, void *workspace, size_t bytes) {
    int status = OPC_OK;
    while (!status && calls--) status = timed(TENSORS, workspace, bytes, NULL);
    return status;
}
