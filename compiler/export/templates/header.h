/* @name@: the graph @title@, compiled by opc @version@.
 * It holds code for @targets@.
 *
@ports@
 *
 * Ask for the workspace with @name@_workspace_size, and then call @name@. The caller owns the
 * tensors and the workspace. Each function returns 0 or one of OPC_ERROR_; none prints, aborts or
 * exits. Any thread may call any of them, but two calls that may run at once each need a workspace
 * of their own.
 */
#ifndef OPC_HEADER_@name@
#define OPC_HEADER_@name@

@common@

#ifdef __cplusplus
extern "C" {
#endif

/* Sets each result's device, ndim, dtype and sizes, and its strides to C order unless they are
 * null. Its shape must point to room for its sizes. No tensor needs data. */
@output_shapes@;

/* Checks all but the tensors' contents, and gives the bytes of workspace that a call needs. They
 * also serve any call in which no axis is longer, and no int is on the other side of 0 or further
 * from it, whatever the strides. To ask before allocating, leave every tensor's data null. */
@workspace_size@;

/* Makes the same checks, and runs the graph. If a check fails, nothing is written.
 *
 * What is written must not overlap itself, another tensor or the workspace, except as listed at
 * the top. The workspace is on the tensors' device, at any alignment; it may be null if 0 bytes are
 * needed. On the CPU `stream` is ignored, and the work is done on return. On a GPU the tensors are
 * on the current device, and the work is queued on `stream`, a hipStream_t or cudaStream_t; null is
 * the default stream.
 *
 * After an error that is listed at the top, what is updated in place holds what had been stored,
 * and the results are unspecified. */
@run@;

/* Starts the threads and packs the weights, or loads the kernels and constants onto the current
 * GPU. After it, a call never allocates. Unless it says so at the top, it does not synchronise
 * either, so a GPU graph can capture it. Without this, calls load what they need. */
int @name@_load(void);

/* Waits for running work, and releases everything on every device. A later call loads it again.
 * Call this before dlclose, and before resetting a GPU. Bad indices that no check has
 * reported are forgotten, and GPU graphs that captured a call must not be launched again. */
int @name@_unload(void);

/* Waits for `stream`, and returns, once, any error that its work has met. After OPC_ERROR_INDEX
 * what that work wrote is unspecified, but no memory outside the tensors was touched. On the CPU,
 * where the call returns that error itself, this repeats it for the thread's last run. A bad index
 * in a GPU graph goes to the next check on that device, whatever its stream. */
int @name@_check(void *stream);

/* Why this thread's last failed call failed, or "". It lasts until its next failure. */
const char *@name@_last_error(void);

#ifdef __cplusplus
}
#endif

#endif
