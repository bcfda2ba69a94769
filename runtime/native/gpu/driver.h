/* A vendor's driver, opened at run time. All that differs between HIP and CUDA is behind this.
 *
 * The Python extension and every exported library compile these same files. */
#ifndef OPC_DRIVER_H
#define OPC_DRIVER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "entry_points.h"

typedef enum { OPC_VENDOR_HIP, OPC_VENDOR_CUDA } opc_vendor;

typedef unsigned opc_result; /* A vendor's enum, in which 0 is success. */
typedef void *opc_stream, *opc_event, *opc_module, *opc_function, *opc_address;
typedef const void *opc_source;
typedef void *opc_context; /* What is current on a thread. On HIP, a device's number. */
typedef struct {
    _Alignas(16) char bytes[OPC_PROPERTIES_BYTES];
} opc_properties;

#define OPC_NUMBER_BOTH(name, ...) OPC_CALL_##name,
#define OPC_NUMBER_ONE(result, name, ...) OPC_CALL_##name,
enum { OPC_ENTRY_POINTS(OPC_NUMBER_BOTH, OPC_NUMBER_ONE, OPC_NUMBER_ONE) OPC_CALLS };

#define OPC_MEMBER_BOTH(name, hip, cuda, ...) opc_result (*name)(__VA_ARGS__);
#define OPC_MEMBER_ONE(result, name, symbol, ...) result (*name)(__VA_ARGS__);
typedef struct {
    opc_vendor vendor;
    void *library; /* It stays open, as drivers do not survive being closed. */
    union {
        struct {
            OPC_ENTRY_POINTS(OPC_MEMBER_BOTH, OPC_MEMBER_ONE, OPC_MEMBER_ONE)
        };
        void *entry_points[OPC_CALLS];
    };
} opc_driver;

/* 0 for success. A failure is above 0, and holds the vendor's result and the call that gave it. */
typedef int opc_status;

#define OPC_CALL(driver, name, ...)                                                                \
    opc_status_of(driver, OPC_CALL_##name, (driver)->name(__VA_ARGS__))
#define OPC_RESULT_OF(status) ((opc_result)(status) / OPC_CALLS)

opc_status opc_status_of(const opc_driver *driver, int call, opc_result result);
/* Of a failure: the function's name, and the vendor's message. */
const char *opc_failed_symbol(const opc_driver *driver, opc_status status);
const char *opc_failure_text(const opc_driver *driver, opc_status status);

/* loader.c. Each list of files ends with null. */

/* Opens the first to be found of the libraries with these `names`, or gives null and says why.
 * A name may be a whole path. `bundled` has the path of each HIP in a Python package. */
void *opc_open_library(opc_vendor vendor, const char *const *names, const char *const *bundled,
                       char *problem, size_t bytes);

/* The file of a HIP runtime in this process, other than that library, which may be null. */
const char *opc_other_hip(void *library);

/* driver.c */

/* Fills in the entry points. Gives the symbol of one that the library lacks, or else null. */
const char *opc_bind_driver(opc_driver *driver, opc_vendor vendor, void *library);

/* Such as "gfx942" or "sm_90". */
opc_status opc_find_architecture(const opc_driver *driver, int device, char *name, size_t bytes);

/* On CUDA it is the primary one, which PyTorch and other users of the CUDA runtime share. */
opc_status opc_context_of(const opc_driver *driver, int device, opc_context *context);
opc_status opc_get_context(const opc_driver *driver, opc_context *context);
opc_status opc_set_context(const opc_driver *driver, opc_context context);

opc_status opc_is_capturing(const opc_driver *driver, opc_stream stream, bool *is_capturing);

/* A program's kernels on one device. */
typedef struct {
    opc_module module;
    opc_function *functions;
} opc_code;

/* `entries` ends with null. Even after a failure, the code is to be unloaded. */
opc_status opc_load_code(const opc_driver *driver, opc_code *code, const void *image,
                         const char *const *entries);
opc_status opc_unload_code(const opc_driver *driver, opc_code *code);

/* What one run of a host plan launches, and where. */
typedef struct {
    const opc_driver *driver;
    const opc_code *code;
    opc_stream stream;
    bool has_launched; /* Since the last fetch. */
} opc_launcher;

/* These two do the driver's part of `launch_grid` and `fetch` in abi.h. */
opc_status opc_launch(opc_launcher *launcher, int entry, const void *parameter, int64_t blocks,
                      int threads);
opc_status opc_fetch(opc_launcher *launcher, int *fault, const int *device_fault, void *to,
                     const void *from, size_t bytes);

#endif
